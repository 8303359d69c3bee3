//! Blocking questions to Kafka, and reading without joining a group.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::client::{Client, list_of};
use super::member::{COMMITS_AT_ONCE, Commit, commit_list};
use super::settings::KafkaClientSettings;
use super::{Error, ErrorCode, Fetched, GroupMember, WakingQueue};
use crate::model::{Committed, Position, TopicPartition};

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// Each call makes one attempt of a few seconds. Retrying is the caller's choice.
#[derive(Clone)]
pub struct StandaloneConsumer {
    pub(super) client: Arc<Client>,
    /// See [`Self::ask_coordinator`].
    for_coordinators: Arc<Mutex<Option<Box<StandaloneConsumer>>>>,
    /// The client of the member that this asks for.
    pub(super) member: Option<Arc<Client>>,
}

impl StandaloneConsumer {
    /// `group_id` is its own group, which it never joins. The calling thread is unparked when
    /// records arrive.
    pub fn new(
        settings: &KafkaClientSettings,
        group_id: &str,
        memory: usize,
    ) -> Result<Self, Error> {
        let client = Client::new(settings, group_id, memory)?;
        Ok(Self { client: Arc::new(client), for_coordinators: Arc::default(), member: None })
    }

    /// Kafka answers one request of a connection at a time, so a member's questions get connections
    /// of their own, where they wait behind no fetch.
    pub(super) fn beside(member: &Arc<Client>) -> Result<Self, Error> {
        let consumer =
            Self::new(&member.settings.without("group.instance.id"), &member.group_id, 0)?;
        Ok(Self { member: Some(member.clone()), ..consumer })
    }

    /// Another client of the same group, with these of librdkafka's properties.
    pub fn sibling(&self, memory: usize, overrides: &[(&str, &str)]) -> Result<Self, Error> {
        Self::new(&self.client.settings.with(overrides), &self.client.group_id, memory)
    }

    pub fn settings(&self) -> &KafkaClientSettings {
        &self.client.settings
    }

    /// Serves logs, and reports a refused login.
    pub fn serve(&self) -> Result<(), Error> {
        self.client.serve();
        while self.client.next_notice().is_some() {}
        self.client.take_refusal().map_or(Ok(()), Err)
    }

    pub(super) fn ask<T>(
        &self,
        action: &str,
        ask: impl FnOnce() -> Result<T, ErrorCode>,
    ) -> Result<T, Error> {
        self.serve()?;
        ask().or_else(|code| self.serve().and(Err(self.client.error(action, code))))
    }

    /// The offsets that this client's own group has in these partitions.
    pub fn own_committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<HashMap<TopicPartition, Committed>, Error> {
        let mut offsets = HashMap::new();
        for some in in_requests(partitions) {
            offsets.extend(self.committed_at_once(some)?);
        }
        Ok(offsets)
    }

    fn committed_at_once(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<HashMap<TopicPartition, Committed>, Error> {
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

    /// For a request to the coordinator of any group. A client whose request failed must go.
    /// librdkafka keeps the request, and frees it twice if the coordinator comes back after its
    /// time-out. It also goes on asking a coordinator that has moved or left the cluster.
    fn ask_coordinator<T>(
        &self,
        action: &str,
        ask: impl FnOnce(&Client) -> Result<T, ErrorCode>,
    ) -> Result<T, Error> {
        let idle = self.for_coordinators.lock().take();
        let asker = idle.map_or_else(|| self.sibling(0, &[]).map(Box::new), Ok)?;
        let answer = asker.ask(action, || ask(&asker.client));
        if !answer.as_ref().is_err_and(Error::is_retriable) {
            *self.for_coordinators.lock() = Some(asker);
        }
        answer
    }

    /// `None` if no broker has told.
    pub fn cluster_id(&self) -> Option<String> {
        rdkafka::consumer::Consumer::client(self.client.consumer()).fetch_cluster_id(TIMEOUT)
    }

    /// Those that the login may describe.
    pub fn groups(&self) -> Result<Vec<String>, Error> {
        self.ask("list groups", || self.client.handle.groups(TIMEOUT))
    }

    /// Every offset that `group` has, in any topic.
    pub fn committed(&self, group: &str) -> Result<HashMap<TopicPartition, Committed>, Error> {
        let action = format!("read the offsets of group {group}");
        self.ask_coordinator(&action, |client| match client.handle.group_offsets(group, TIMEOUT) {
            Err(ErrorCode::GroupIdNotFound) => Ok(HashMap::new()),
            offsets => Ok(offsets?.into_iter().collect()),
        })
    }

    /// None for a group that does not exist.
    pub fn members(&self, group: &str) -> Result<Vec<GroupMember>, Error> {
        self.ask_coordinator(&format!("describe group {group}"), |client| {
            match client.handle.group_members(group, TIMEOUT) {
                Err(ErrorCode::GroupIdNotFound) => Ok(Vec::new()),
                members => members,
            }
        })
    }

    /// Commits for this client's own group from outside, which Kafka allows only while it has no
    /// members. See [`Committed::placed`].
    pub fn commit(&self, offsets: &[(TopicPartition, i64)]) -> Result<(), Error> {
        let placed = offsets.iter().map(|(at, offset)| (at.clone(), Committed::placed(*offset)));
        self.commit_with_metadata(&placed.collect::<Vec<_>>())
    }

    pub fn commit_with_metadata(&self, commits: &[Commit]) -> Result<(), Error> {
        commits.chunks(COMMITS_AT_ONCE).try_for_each(|some| self.commit_at_once(some))
    }

    fn commit_at_once(&self, offsets: &[Commit]) -> Result<(), Error> {
        let action = format!("commit offsets of group {}", self.client.group_id);
        let list = commit_list(offsets);
        self.ask(&action, || coded(self.client.consumer().commit(&list, CommitMode::Sync)))?;
        // librdkafka hides the failure of some partitions.
        let partitions: Vec<_> = offsets.iter().map(|(at, _)| at.clone()).collect();
        let stored = self.own_committed(&partitions)?;
        match offsets.iter().all(|(at, committed)| stored.get(at) == Some(committed)) {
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

    /// Reads these partitions from these positions, in place of any before. An offset that is out
    /// of range becomes the partition's first.
    pub(super) fn read(&self, from: &[(TopicPartition, Position)]) -> Result<(), Error> {
        self.read_into(from, std::iter::repeat(&self.client.records))
    }

    /// Like [`Self::read`], with a queue for each partition. Each queue may fill the buffers.
    pub fn read_apart(
        &self,
        from: &[(TopicPartition, Position)],
    ) -> Result<Vec<WakingQueue>, Error> {
        let queues: Vec<_> = from.iter().map(|_| self.client.handle.new_queue()).collect();
        self.read_into(from, queues.iter())?;
        Ok(queues)
    }

    fn read_into<'a>(
        &self,
        from: &[(TopicPartition, Position)],
        queues: impl Iterator<Item = &'a WakingQueue>,
    ) -> Result<(), Error> {
        // librdkafka checks an epoch on a seek, and not on an assignment.
        let to_check: Vec<_> =
            from.iter().filter_map(|(at, it)| it.leader_epoch.and(Some((at, *it)))).collect();
        self.ask("read partitions", || {
            // Stopping a partition undoes its diversion, later and on librdkafka's own thread. That
            // thread answers in order, so a stop or start is over once it has named the assignment.
            let consumer = self.client.consumer();
            coded(consumer.unassign())?;
            coded(consumer.assignment())?;
            from.iter()
                .zip(queues)
                .try_for_each(|((at, _), queue)| self.client.handle.divert(at, queue))?;
            self.set_paused(to_check.iter().map(|(at, _)| *at), true);
            let list = list_of(from.iter().map(|(at, it)| (at, Offset::Offset(it.offset))));
            coded(consumer.assign(&list))?;
            coded(consumer.assignment()).map(drop)
        })?;
        if to_check.is_empty() { Ok(()) } else { self.client.seek(&to_check) }
    }

    /// Reads a partition from another position. The caller drops what it has fetched of it.
    pub fn seek(&self, at: &TopicPartition, position: Position) -> Result<(), Error> {
        self.set_paused([at], true);
        self.client.seek(&[(at, position)])
    }

    /// Adds what has arrived in a queue of [`Self::read_apart`] to `fetched`.
    pub fn take(&self, queue: &WakingQueue, fetched: &mut Fetched) {
        self.client.take(queue, fetched);
    }

    /// Pausing only spares fetches. A failure to resume would show as silence.
    pub(super) fn set_paused<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        is_paused: bool,
    ) {
        let list = list_of(partitions.into_iter().map(|at| (at, Offset::Invalid)));
        let consumer = self.client.consumer();
        let _ = if is_paused { consumer.pause(&list) } else { consumer.resume(&list) };
    }
}

/// librdkafka takes quadratic time to match an answer with a long list.
pub(super) fn in_requests(partitions: &[TopicPartition]) -> std::slice::Chunks<'_, TopicPartition> {
    partitions.chunks(partitions.len().div_ceil(16).max(250))
}

pub(super) fn coded<T>(result: rdkafka::error::KafkaResult<T>) -> Result<T, ErrorCode> {
    result.map_err(|error| super::client::code_of(&error))
}
