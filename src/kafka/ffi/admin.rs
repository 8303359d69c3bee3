//! Admin requests over a consumer's own connections.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerContext;

use super::{Handle, Owned, c, check, slice, text};
use crate::kafka::{ErrorCode, GroupMember, TopicLayout};
use crate::model::{Committed, Position, TopicInfo, TopicPartition};

type Described = Result<TopicLayout, (String, ErrorCode)>;
type Outcome = Result<Owned<c::rd_kafka_event_t>, ErrorCode>;
type Configs = Result<HashMap<String, String>, ErrorCode>;

/// Sends a request with these options, whose result is to go to this queue.
trait Start: FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t) {}
impl<F: FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t)> Start for F {}

/// # Safety
/// `entry` is one that librdkafka made.
unsafe fn place(entry: &c::rd_kafka_topic_partition_t) -> TopicPartition {
    let topic = unsafe { text(entry.topic) }.unwrap_or_default();
    TopicPartition { topic, partition: entry.partition }
}

/// # Safety
/// `list` is null, or lives for `'a`.
unsafe fn entries<'a>(
    list: *const c::rd_kafka_topic_partition_list_t,
) -> &'a [c::rd_kafka_topic_partition_t] {
    unsafe { list.as_ref().and_then(|list| slice(list.elems, list.cnt as usize)) }.unwrap_or(&[])
}

/// # Safety
/// `list` gives an array of `owner`'s, which lives for `'a`, and its length.
unsafe fn items<'a, O, T>(
    owner: *const O,
    list: unsafe extern "C" fn(*const O, *mut usize) -> *mut T,
) -> &'a [T] {
    let mut count = 0;
    unsafe { slice(list(owner, &mut count), count) }.unwrap_or_default()
}

impl<C: ConsumerContext + 'static> Handle<C> {
    /// Runs one admin request, and returns the event that holds its result.
    fn admin(&self, timeout: Duration, start: impl Start) -> Outcome {
        self.admin_within(timeout, timeout + Duration::from_secs(1), start)
    }

    /// librdkafka must never time such a request out itself: see
    /// `StandaloneConsumer::ask_coordinator`.
    fn admin_to_coordinator(&self, timeout: Duration, start: impl Start) -> Outcome {
        self.admin_within(Duration::from_secs(3600), timeout, start)
    }

    fn admin_within(
        &self,
        request_timeout: Duration,
        wait: Duration,
        start: impl Start,
    ) -> Outcome {
        let millis = |time: Duration| i32::try_from(time.as_millis()).unwrap_or(i32::MAX);
        let any = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        // SAFETY: the client is alive, and we are given the queue, the options and the event.
        unsafe {
            let queue = Owned::new(c::rd_kafka_queue_new(self.client()), c::rd_kafka_queue_destroy);
            let options = c::rd_kafka_AdminOptions_new(self.client(), any);
            let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy);
            let (queue, options) = queue.zip(options).ok_or(ErrorCode::Fail)?;
            let mut why = [0; 256];
            let (limit, why) = (millis(request_timeout), why.as_mut_ptr());
            check(c::rd_kafka_AdminOptions_set_request_timeout(options.get(), limit, why, 256))?;
            start(options.get(), queue.get());
            let event = c::rd_kafka_queue_poll(queue.get(), millis(wait));
            let event =
                Owned::new(event, c::rd_kafka_event_destroy).ok_or(ErrorCode::OperationTimedOut)?;
            check(c::rd_kafka_event_error(event.get()))?;
            Ok(event)
        }
    }

    /// Each topic's layout, or its name and why Kafka does not describe it.
    pub fn describe_topics(
        &self,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Described>, ErrorCode> {
        let names: Result<Vec<_>, _> = names.iter().map(|name| CString::new(*name)).collect();
        let names = names.map_err(|_| ErrorCode::InvalidTopic)?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names are copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let topics =
                c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics =
                Owned::new(topics, c::rd_kafka_TopicCollection_destroy).ok_or(ErrorCode::Fail)?;
            let event = self.admin(timeout, |options, queue| {
                c::rd_kafka_DescribeTopics(self.client(), topics.get(), options, queue);
            })?;
            let result = c::rd_kafka_event_DescribeTopics_result(event.get());
            let described = items(result, c::rd_kafka_DescribeTopics_result_topics);
            let described = described.iter().map(|&topic| {
                let name = text(c::rd_kafka_TopicDescription_name(topic)).unwrap_or_default();
                if let Err(code) =
                    check(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)))
                {
                    return Err((name, code));
                }
                let id = c::rd_kafka_TopicDescription_topic_id(topic);
                let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
                let partitions = items(topic, c::rd_kafka_TopicDescription_partitions);
                let (mut leaders, mut replicas) = (vec![None; partitions.len()], 0);
                for &partition in partitions {
                    let number = c::rd_kafka_TopicPartitionInfo_partition(partition);
                    let leader = c::rd_kafka_TopicPartitionInfo_leader(partition);
                    if let Some(known) =
                        leaders.get_mut(number as usize).filter(|_| !leader.is_null())
                    {
                        *known = Some(c::rd_kafka_Node_id(leader)).filter(|id| *id >= 0);
                    }
                    let held = items(partition, c::rd_kafka_TopicPartitionInfo_replicas);
                    replicas = replicas.max(held.len());
                }
                let id = u128::from(high) << 64 | u128::from(low);
                let info = TopicInfo { name, id, partitions: leaders.len() as i32 };
                Ok(TopicLayout { info, leaders, replicas })
            });
            Ok(described.collect())
        }
    }

    /// Each topic's settings, by its name.
    pub fn describe_configs(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<HashMap<String, Configs>, ErrorCode> {
        // SAFETY: names and resources are copied, and all that is read belongs to `event`, which
        // outlives it.
        unsafe {
            let resource = |name: &&str| {
                let name = CString::new(*name).ok()?;
                let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
                let resource = c::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                Owned::new(resource, c::rd_kafka_ConfigResource_destroy)
            };
            let resources: Option<Vec<_>> = topics.iter().map(resource).collect();
            let resources = resources.ok_or(ErrorCode::InvalidTopic)?;
            let mut pointers: Vec<_> = resources.iter().map(Owned::get).collect();
            let event = self.admin(timeout, |options, queue| {
                let (first, count) = (pointers.as_mut_ptr(), pointers.len());
                c::rd_kafka_DescribeConfigs(self.client(), first, count, options, queue);
            })?;
            let result = c::rd_kafka_event_DescribeConfigs_result(event.get());
            let found = items(result, c::rd_kafka_DescribeConfigs_result_resources);
            let configs = |resource| {
                check(c::rd_kafka_ConfigResource_error(resource))?;
                let entries = items(resource, c::rd_kafka_ConfigResource_configs);
                let pair = |&entry| {
                    let name = text(c::rd_kafka_ConfigEntry_name(entry));
                    name.zip(text(c::rd_kafka_ConfigEntry_value(entry)))
                };
                Ok(entries.iter().filter_map(pair).collect())
            };
            let named = |&it| Some((text(c::rd_kafka_ConfigResource_name(it))?, configs(it)));
            Ok(found.iter().filter_map(named).collect())
        }
    }

    /// The ends of `partitions`, past any open transaction: an admin request is `read_uncommitted`,
    /// whatever the consumer is.
    pub fn high_watermarks(
        &self,
        partitions: &TopicPartitionList,
        timeout: Duration,
    ) -> Result<HashMap<TopicPartition, Result<Position, ErrorCode>>, ErrorCode> {
        // SAFETY: the list is copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                c::rd_kafka_ListOffsets(self.client(), partitions.ptr(), options, queue);
            })?;
            let result = c::rd_kafka_event_ListOffsets_result(event.get());
            let infos = items(result, c::rd_kafka_ListOffsets_result_infos);
            let answers = infos.iter().filter_map(|&info| {
                let entry = c::rd_kafka_ListOffsetsResultInfo_topic_partition(info).as_ref()?;
                let epoch = c::rd_kafka_topic_partition_get_leader_epoch(entry);
                let leader_epoch = (epoch >= 0).then_some(epoch);
                let end =
                    check(entry.err).map(|()| Position { offset: entry.offset, leader_epoch });
                (!end.is_ok_and(|end| end.offset < 0)).then(|| (place(entry), end))
            });
            Ok(answers.collect())
        }
    }

    /// Every group's id. It fails if any broker does not answer.
    pub fn groups(&self, timeout: Duration) -> Result<Vec<String>, ErrorCode> {
        // SAFETY: all that is read belongs to `event`, which outlives it.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                c::rd_kafka_ListConsumerGroups(self.client(), options, queue);
            })?;
            let result = c::rd_kafka_event_ListConsumerGroups_result(event.get());
            let errors = items(result, c::rd_kafka_ListConsumerGroups_result_errors);
            errors.iter().try_for_each(|&error| check(c::rd_kafka_error_code(error)))?;
            let groups = items(result, c::rd_kafka_ListConsumerGroups_result_valid).iter();
            Ok(groups
                .filter_map(|&it| text(c::rd_kafka_ConsumerGroupListing_group_id(it)))
                .collect())
        }
    }

    /// The members of `group`, under either group protocol.
    pub fn group_members(
        &self,
        group: &str,
        timeout: Duration,
    ) -> Result<Vec<GroupMember>, ErrorCode> {
        let group = CString::new(group).map_err(|_| ErrorCode::InvalidGroupId)?;
        // SAFETY: the name is copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let event = self.admin_to_coordinator(timeout, |options, queue| {
                let names = &mut group.as_ptr();
                c::rd_kafka_DescribeConsumerGroups(self.client(), names, 1, options, queue);
            })?;
            let result = c::rd_kafka_event_DescribeConsumerGroups_result(event.get());
            let groups = items(result, c::rd_kafka_DescribeConsumerGroups_result_groups);
            let group = *groups.first().ok_or(ErrorCode::Fail)?;
            check(c::rd_kafka_error_code(c::rd_kafka_ConsumerGroupDescription_error(group)))?;
            let member = |index| {
                let member = c::rd_kafka_ConsumerGroupDescription_member(group, index);
                let assignment = c::rd_kafka_MemberDescription_assignment(member);
                let partitions = entries(c::rd_kafka_MemberAssignment_partitions(assignment));
                GroupMember {
                    id: text(c::rd_kafka_MemberDescription_consumer_id(member)).unwrap_or_default(),
                    client_id: text(c::rd_kafka_MemberDescription_client_id(member))
                        .unwrap_or_default(),
                    host: text(c::rd_kafka_MemberDescription_host(member)).unwrap_or_default(),
                    instance_id: text(c::rd_kafka_MemberDescription_group_instance_id(member)),
                    partitions: partitions.iter().map(|entry| place(entry)).collect(),
                }
            };
            Ok((0..c::rd_kafka_ConsumerGroupDescription_member_count(group)).map(member).collect())
        }
    }

    /// Every offset that `group` has, in any topic.
    pub fn group_offsets(
        &self,
        group: &str,
        timeout: Duration,
    ) -> Result<Vec<(TopicPartition, Committed)>, ErrorCode> {
        let group = CString::new(group).map_err(|_| ErrorCode::InvalidGroupId)?;
        // SAFETY: the request is copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let request = c::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), ptr::null());
            let request = Owned::new(request, c::rd_kafka_ListConsumerGroupOffsets_destroy)
                .ok_or(ErrorCode::Fail)?;
            let event = self.admin_to_coordinator(timeout, |options, queue| {
                let requests = &mut request.get();
                c::rd_kafka_ListConsumerGroupOffsets(self.client(), requests, 1, options, queue);
            })?;
            let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(event.get());
            let groups = items(result, c::rd_kafka_ListConsumerGroupOffsets_result_groups);
            let group = *groups.first().ok_or(ErrorCode::Fail)?;
            check(c::rd_kafka_error_code(c::rd_kafka_group_result_error(group)))?;
            let mut offsets = Vec::new();
            for entry in entries(c::rd_kafka_group_result_partitions(group)) {
                check(entry.err)?;
                if entry.offset >= 0 {
                    let metadata = slice(entry.metadata.cast::<u8>(), entry.metadata_size);
                    let metadata =
                        String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
                    offsets.push((place(entry), Committed { offset: entry.offset, metadata }));
                }
            }
            Ok(offsets)
        }
    }
}
