//! Blocking questions to Kafka, and reading without joining a group.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer, ConsumerGroupMetadata};

use super::client::{Client, list_of};
use super::settings::KafkaClientSettings;
use super::{
    Buffers, Committed, Error, ErrorCode, Fetched, TopicInfo, TopicPartition, WakingQueue,
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Each call makes one attempt of a few seconds. Retrying is the caller's choice.
#[derive(Clone)]
pub struct Probe {
    pub(super) client: Arc<Client>,
    /// A member's events are served by its own thread, never by a probe that shares its client.
    pub(super) serves_events: bool,
}

impl Probe {
    /// `group_id` is its own group, which it never joins. The calling thread is unparked when
    /// records arrive.
    pub fn new(
        settings: &KafkaClientSettings,
        group_id: &str,
        buffers: Buffers,
    ) -> Result<Self, Error> {
        let client = Client::new(settings, group_id, buffers, std::thread::current())?;
        Ok(Self { client: Arc::new(client), serves_events: true })
    }

    /// Serves logs and token refreshes, and reports a refused login.
    pub fn serve(&self) -> Result<(), Error> {
        if !self.serves_events {
            return Ok(());
        }
        self.client.serve();
        while self.client.next_notice().is_some() {}
        self.client.take_refusal().map_or(Ok(()), Err)
    }

    fn ask<T>(&self, action: &str, ask: impl FnOnce() -> Result<T, ErrorCode>) -> Result<T, Error> {
        self.serve()?;
        ask().or_else(|code| self.serve().and(Err(self.client.error(action, code))))
    }

    /// The names of all topics that we may see, sorted.
    pub fn topic_names(&self) -> Result<Vec<String>, Error> {
        let metadata = self
            .ask("list topics", || coded(self.client.consumer().fetch_metadata(None, TIMEOUT)))?;
        let mut names: Vec<_> =
            metadata.topics().iter().map(|topic| topic.name().to_owned()).collect();
        names.sort();
        Ok(names)
    }

    /// Those of the topics that exist, sorted by name. It never creates one.
    pub fn describe(&self, names: &[impl AsRef<str>]) -> Result<Vec<TopicInfo>, Error> {
        let mut names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let described =
            self.ask("describe topics", || self.client.handle.describe_topics(&names, TIMEOUT))?;
        let mut topics = Vec::new();
        for topic in described {
            match topic {
                Ok(topic) => topics.push(topic),
                Err((_, ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopic)) => {}
                Err((name, code)) => {
                    return Err(self.client.error(&format!("describe topic {name}"), code));
                }
            }
        }
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// The topics that a connector reads today.
    pub fn describe_matching(
        &self,
        topics: &crate::config::Topics,
    ) -> Result<Vec<TopicInfo>, Error> {
        match topics {
            crate::config::Topics::Named(names) => self.describe(names),
            pattern => {
                let mut names = self.topic_names()?;
                names.retain(|name| pattern.includes(name));
                self.describe(&names)
            }
        }
    }

    /// The first offset that each partition still holds, in the order asked.
    pub fn starts(&self, partitions: &[TopicPartition]) -> Result<Vec<i64>, Error> {
        self.edges(partitions, Offset::Beginning)
    }

    /// The offset after the last one that can be read. An open transaction holds it back, unless
    /// `isolation.level` is `read_uncommitted`.
    pub fn ends(&self, partitions: &[TopicPartition]) -> Result<Vec<i64>, Error> {
        self.edges(partitions, Offset::End)
    }

    /// The first offset of each partition whose timestamp is at least `unix_ms`, if there is one.
    pub fn offsets_at(
        &self,
        partitions: &[TopicPartition],
        unix_ms: i64,
    ) -> Result<Vec<Option<i64>>, Error> {
        self.list_offsets(partitions, Offset::Offset(unix_ms.max(0)))
    }

    fn edges(&self, partitions: &[TopicPartition], edge: Offset) -> Result<Vec<i64>, Error> {
        let offsets: Option<_> = self.list_offsets(partitions, edge)?.into_iter().collect();
        offsets.ok_or_else(|| self.client.error("list offsets", ErrorCode::OffsetNotAvailable))
    }

    fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        time: Offset,
    ) -> Result<Vec<Option<i64>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        self.ask("list offsets", || {
            let asked = list_of(partitions.iter().map(|at| (at, time)));
            let answers = coded(self.client.consumer().offsets_for_times(asked, TIMEOUT))?;
            let mut offsets = HashMap::new();
            for answer in answers.elements() {
                coded(answer.error())?;
                if let Offset::Offset(offset) = answer.offset() {
                    offsets.insert(TopicPartition::of(&answer), offset);
                }
            }
            Ok(partitions.iter().map(|at| offsets.get(at).copied()).collect())
        })
    }

    /// The offsets that this client's own group has in these partitions.
    pub fn own_committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<HashMap<TopicPartition, Committed>, Error> {
        if partitions.is_empty() {
            return Ok(HashMap::new());
        }
        self.ask("read the group's offsets", || {
            let asked = list_of(partitions.iter().map(|at| (at, Offset::Invalid)));
            let answers = coded(self.client.consumer().committed_offsets(asked, TIMEOUT))?;
            let mut offsets = HashMap::new();
            for answer in answers.elements() {
                coded(answer.error())?;
                if let Offset::Offset(offset) = answer.offset() {
                    let committed = Committed { offset, metadata: answer.metadata().into() };
                    offsets.insert(TopicPartition::of(&answer), committed);
                }
            }
            Ok(offsets)
        })
    }

    /// For a request to the coordinator of any group. Once librdkafka has dropped a broker that it
    /// knew as one, it waits for it for good. So a new client asks for a member, which lives long,
    /// and for any other from its first time-out.
    fn ask_coordinator<T>(
        &self,
        action: &str,
        ask: impl FnOnce(&Client) -> Result<T, ErrorCode>,
    ) -> Result<T, Error> {
        if !self.serves_events || self.client.has_lost_coordinator.load(Ordering::Relaxed) {
            self.serve()?;
            let fresh =
                Self::new(&self.client.settings, &self.client.group_id, Buffers::within(0))?;
            return fresh.ask_coordinator(action, ask);
        }
        self.ask(action, || {
            ask(&self.client).inspect_err(|code| {
                let is_silence = *code == ErrorCode::OperationTimedOut;
                self.client.has_lost_coordinator.fetch_or(is_silence, Ordering::Relaxed);
            })
        })
    }

    /// Every offset that `group` has, in any topic.
    pub fn committed(&self, group: &str) -> Result<HashMap<TopicPartition, Committed>, Error> {
        let action = format!("read the offsets of group {group}");
        self.ask_coordinator(&action, |client| match client.handle.group_offsets(group, TIMEOUT) {
            Err(ErrorCode::GroupIdNotFound) => Ok(HashMap::new()),
            offsets => Ok(offsets?.into_iter().collect()),
        })
    }

    /// Zero for a group that does not exist.
    pub fn members(&self, group: &str) -> Result<usize, Error> {
        self.ask_coordinator(&format!("describe group {group}"), |client| {
            match client.handle.group_members(group, TIMEOUT) {
                Err(ErrorCode::GroupIdNotFound) => Ok(0),
                members => members,
            }
        })
    }

    /// Commits for this client's own group from outside, which Kafka allows only while it has no
    /// members. The offsets get no metadata, so a bridge starts a new generation at them.
    pub fn commit(&self, offsets: &[(TopicPartition, i64)]) -> Result<(), Error> {
        let action = format!("commit offsets of group {}", self.client.group_id);
        let list = list_of(offsets.iter().map(|(at, offset)| (at, Offset::Offset(*offset))));
        self.ask(&action, || coded(self.client.consumer().commit(&list, CommitMode::Sync)))?;
        // librdkafka hides the failure of some partitions.
        let partitions: Vec<_> = offsets.iter().map(|(at, _)| at.clone()).collect();
        let stored = self.own_committed(&partitions)?;
        match offsets
            .iter()
            .all(|(at, offset)| stored.get(at).is_some_and(|it| it.offset == *offset))
        {
            true => Ok(()),
            false => Err(self.client.error(&action, ErrorCode::Partial)),
        }
    }

    /// Committing takes the same right as joining. Kafka checks it first, and then refuses a
    /// partition of `topic` that does not exist, so nothing is stored.
    pub fn may_join(&self, topic: &str) -> bool {
        let nowhere = TopicPartition { topic: topic.into(), partition: i32::MAX };
        let list = list_of([(&nowhere, Offset::Offset(0))]);
        coded(self.client.consumer().commit(&list, CommitMode::Sync))
            != Err(ErrorCode::GroupAuthorizationFailed)
    }

    /// Reads these partitions from these offsets, in place of any before. An offset that is out of
    /// range becomes the partition's first.
    pub fn read(&self, from: &[(TopicPartition, i64)]) -> Result<(), Error> {
        self.read_into(from, std::iter::repeat(&self.client.records))
    }

    /// Like [`Self::read`], with a queue for each partition. Each queue may fill the buffers.
    pub fn read_apart(&self, from: &[(TopicPartition, i64)]) -> Result<Vec<WakingQueue>, Error> {
        let queues: Vec<_> = from.iter().map(|_| self.client.handle.new_queue()).collect();
        self.read_into(from, queues.iter())?;
        Ok(queues)
    }

    fn read_into<'a>(
        &self,
        from: &[(TopicPartition, i64)],
        queues: impl Iterator<Item = &'a WakingQueue>,
    ) -> Result<(), Error> {
        self.ask("read partitions", || {
            // Stopping a partition undoes its diversion, later and on librdkafka's own thread. That
            // thread answers in order, so the stop is over once it has named the assignment.
            coded(self.client.consumer().unassign())?;
            coded(self.client.consumer().assignment())?;
            from.iter()
                .zip(queues)
                .try_for_each(|((at, _), queue)| self.client.handle.divert(at, queue))?;
            let list = list_of(from.iter().map(|(at, offset)| (at, Offset::Offset(*offset))));
            coded(self.client.consumer().assign(&list))
        })
    }

    /// Adds what has arrived to `fetched`. If that leaves it empty, waits up to `patience`.
    pub fn fetch(&self, fetched: &mut Fetched, patience: Duration) -> Result<(), Error> {
        self.serve()?;
        self.client.records.take(fetched);
        if fetched.front().is_none() && !patience.is_zero() {
            std::thread::park_timeout(patience);
            self.client.records.take(fetched);
        }
        Ok(())
    }

    /// Pausing only spares fetches. A failure to resume would show as silence.
    pub fn set_paused<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        is_paused: bool,
    ) {
        let list = list_of(partitions.into_iter().map(|at| (at, Offset::Invalid)));
        let consumer = self.client.consumer();
        let _ = if is_paused { consumer.pause(&list) } else { consumer.resume(&list) };
    }

    /// What a transaction needs to commit offsets in the name of the member that owns this client.
    pub fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
        self.client.consumer().group_metadata()
    }
}

fn coded<T>(result: rdkafka::error::KafkaResult<T>) -> Result<T, ErrorCode> {
    result.map_err(|error| super::client::code_of(&error))
}
