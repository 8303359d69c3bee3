//! Admin requests over a consumer's own connections.

use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use rdkafka::consumer::ConsumerContext;

use super::{Handle, Owned, bytes, c, check, slice};
use crate::kafka::{Committed, ErrorCode, TopicInfo, TopicPartition};

type Described = Result<TopicInfo, (String, ErrorCode)>;

impl<C: ConsumerContext + 'static> Handle<C> {
    /// Runs one admin request, and returns the event that holds its result.
    fn admin(
        &self,
        timeout: Duration,
        start: impl FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> Result<Owned<c::rd_kafka_event_t>, ErrorCode> {
        let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
        let any = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        // SAFETY: the client is alive, and we are given the queue, the options and the event.
        unsafe {
            let queue = Owned::new(c::rd_kafka_queue_new(self.client()), c::rd_kafka_queue_destroy);
            let options = c::rd_kafka_AdminOptions_new(self.client(), any);
            let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy);
            let (queue, options) = queue.zip(options).ok_or(ErrorCode::Fail)?;
            let mut why = [0; 256];
            check(c::rd_kafka_AdminOptions_set_request_timeout(
                options.get(),
                millis,
                why.as_mut_ptr(),
                why.len(),
            ))?;
            start(options.get(), queue.get());
            let event = c::rd_kafka_queue_poll(queue.get(), millis.saturating_add(1000));
            let event =
                Owned::new(event, c::rd_kafka_event_destroy).ok_or(ErrorCode::OperationTimedOut)?;
            check(c::rd_kafka_event_error(event.get()))?;
            Ok(event)
        }
    }

    /// Each topic's id and partition count, or its name and why Kafka does not describe it.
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
            let mut count = 0;
            let result = c::rd_kafka_event_DescribeTopics_result(event.get());
            let described = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let described = slice(described, count).unwrap_or_default().iter().map(|&topic| {
                let name = String::from_utf8_lossy(bytes(c::rd_kafka_TopicDescription_name(topic)))
                    .into_owned();
                if let Err(code) =
                    check(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)))
                {
                    return Err((name, code));
                }
                let id = c::rd_kafka_TopicDescription_topic_id(topic);
                let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
                let mut partitions = 0;
                c::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
                let id = u128::from(high) << 64 | u128::from(low);
                Ok(TopicInfo { name, id, partitions: partitions as i32 })
            });
            Ok(described.collect())
        }
    }

    /// How many members `group` has, under either group protocol.
    pub fn group_members(&self, group: &str, timeout: Duration) -> Result<usize, ErrorCode> {
        let group = CString::new(group).map_err(|_| ErrorCode::InvalidGroupId)?;
        // SAFETY: the name is copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                let names = &mut group.as_ptr();
                c::rd_kafka_DescribeConsumerGroups(self.client(), names, 1, options, queue);
            })?;
            let mut count = 0;
            let result = c::rd_kafka_event_DescribeConsumerGroups_result(event.get());
            let groups = c::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let group = *slice(groups, count).and_then(<[_]>::first).ok_or(ErrorCode::Fail)?;
            check(c::rd_kafka_error_code(c::rd_kafka_ConsumerGroupDescription_error(group)))?;
            Ok(c::rd_kafka_ConsumerGroupDescription_member_count(group))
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
            let event = self.admin(timeout, |options, queue| {
                c::rd_kafka_ListConsumerGroupOffsets(
                    self.client(),
                    &mut request.get(),
                    1,
                    options,
                    queue,
                );
            })?;
            let mut count = 0;
            let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(event.get());
            let groups = c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
            let group = *slice(groups, count).and_then(<[_]>::first).ok_or(ErrorCode::Fail)?;
            check(c::rd_kafka_error_code(c::rd_kafka_group_result_error(group)))?;
            let list = c::rd_kafka_group_result_partitions(group).as_ref();
            let entries = list.and_then(|list| slice(list.elems, list.cnt as usize));
            let mut offsets = Vec::new();
            for entry in entries.unwrap_or_default() {
                check(entry.err)?;
                if entry.offset >= 0 {
                    let topic = String::from_utf8_lossy(bytes(entry.topic)).into_owned();
                    let metadata = slice(entry.metadata.cast::<u8>(), entry.metadata_size);
                    let metadata =
                        String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
                    let at = TopicPartition { topic, partition: entry.partition };
                    offsets.push((at, Committed { offset: entry.offset, metadata }));
                }
            }
            Ok(offsets)
        }
    }
}
