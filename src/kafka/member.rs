//! A member of a consumer group. Its partitions arrive paused, and are read only from an offset
//! that its owner gives.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Client, Notice, list_of};
use super::settings::KafkaClientSettings;
use super::{Error, ErrorCode, Fetched, StandaloneConsumer};
use crate::model::{Committed, Position, TopicPartition};

pub type Commit = (TopicPartition, Committed);

/// The coordinator writes a commit as one batch, of at most 1 MB by default.
pub(super) const COMMITS_AT_ONCE: usize = 500;
/// An empty group waits 3 s for more members, by default.
const JOIN_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub struct CommitError {
    /// The first one.
    pub error: Error,
    /// `None` if any may have failed.
    pub partitions: Option<Vec<TopicPartition>>,
}

#[derive(Debug)]
pub enum GroupEvent {
    /// These are ours now, beside those that we had.
    Assigned(Vec<TopicPartition>),
    /// The group waits until [`Member::release`] is called. Lost partitions have another owner
    /// already, and cannot be committed.
    Revoked {
        partitions: Vec<TopicPartition>,
        lost: bool,
    },
    Committed(Result<(), CommitError>),
    Error(Error),
}

pub struct Member {
    client: Arc<Client>,
    consumer: StandaloneConsumer,
    /// It has a `group.instance.id`, and so keeps its place through a restart.
    is_static: bool,
    /// It has subscribed, and the group has not answered yet.
    is_joining: bool,
    /// The partitions of a revocation that is not answered yet.
    revoking: Option<Vec<TopicPartition>>,
    /// Halved whenever Kafka may have found a commit too large.
    commits_at_once: usize,
    /// How many requests of the commit under way lack an answer, and how the others fared.
    committing: (usize, Result<(), CommitError>),
}

impl Member {
    /// `number` is among the group's members in this process. The calling thread is unparked when
    /// records or events arrive.
    pub fn new(
        settings: &KafkaClientSettings,
        (group_id, number): (&str, usize),
        memory: usize,
    ) -> Result<Self, Error> {
        let id = settings.instance_id(number);
        let settings = settings.with(id.as_deref().map(|id| ("group.instance.id", id)).as_slice());
        let client = Arc::new(Client::new(&settings, group_id, memory)?);
        client.context().own.defers_rebalances.store(true, Ordering::Relaxed);
        Ok(Self {
            consumer: StandaloneConsumer::beside(&client)?,
            client,
            is_static: id.is_some(),
            is_joining: false,
            revoking: None,
            commits_at_once: COMMITS_AT_ONCE,
            committing: (0, Ok(())),
        })
    }

    /// For questions from other threads.
    pub fn consumer(&self) -> StandaloneConsumer {
        self.consumer.clone()
    }

    /// Tells how many partitions it reads.
    pub fn pace_fetches(&self, partitions: usize) {
        self.client.pace_fetches(partitions);
    }

    pub fn subscribe(&mut self, topics: &[&str]) -> Result<(), Error> {
        self.is_joining = !topics.is_empty();
        if topics.is_empty() {
            self.client.consumer().unsubscribe();
            return Ok(());
        }
        self.client.checked("join the group", self.client.consumer().subscribe(topics))
    }

    /// Must be called regularly: it is what keeps the member in its group.
    pub fn events(&mut self) -> Vec<GroupEvent> {
        self.client.serve();
        let mut events: Vec<_> =
            self.client.take_refusal().map(GroupEvent::Error).into_iter().collect();
        while let Some(notice) = self.client.next_notice() {
            events.extend(self.event(notice));
        }
        events
    }

    /// Whether librdkafka has given this client up. Only a new member can join the group then.
    pub fn is_spent(&self) -> bool {
        self.client.consumer().client().fatal_error().is_some()
    }

    pub fn has_events(&self) -> bool {
        self.client.handle.events_waiting() > 0
    }

    fn event(&mut self, notice: Notice) -> Option<GroupEvent> {
        self.is_joining &= !matches!(notice, Notice::Assign(_));
        Some(match notice {
            Notice::Assign(partitions) => match self.accept(&partitions) {
                Ok(()) => GroupEvent::Assigned(partitions),
                Err(error) => GroupEvent::Error(Error::Refused(error.to_string())),
            },
            Notice::Revoke(partitions) => {
                self.revoking = Some(partitions.clone());
                GroupEvent::Revoked { partitions, lost: self.is_assignment_lost() }
            }
            Notice::Committed(result) => {
                self.committing.0 = self.committing.0.saturating_sub(1);
                match result {
                    Ok(all) => {
                        all.into_iter().for_each(|(at, code)| self.fail_commit(Some(at), code))
                    }
                    Err(code) => self.fail_commit(None, code),
                }
                GroupEvent::Committed(self.commit_outcome()?)
            }
            Notice::Error(code, reason) => {
                // rdkafka passes on the cause of a fatal error as if it were an ordinary one.
                let fatal = self.client.consumer().client().fatal_error();
                let (code, reason) = match fatal {
                    Some((
                        code @ (ErrorCode::UnreleasedInstanceId | ErrorCode::FencedInstanceId),
                        why,
                    )) => (code, why),
                    Some((_, why)) => (ErrorCode::Fatal, why),
                    None => (code, reason),
                };
                let what = format!("Kafka at {}: {reason}", self.client.servers);
                GroupEvent::Error(Error::Failed { code, what })
            }
        })
    }

    pub fn is_assignment_lost(&self) -> bool {
        self.client.consumer().assignment_lost()
    }

    /// Pausing comes first, and the offset is concrete: a fetch or an offset query that librdkafka
    /// began by itself could move the position after our seek.
    fn accept(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        for at in partitions {
            self.client
                .handle
                .divert(at, &self.client.records)
                .map_err(|code| self.client.error(&format!("read {at}"), code))?;
        }
        self.pause(partitions)?;
        let list = list_of(partitions.iter().map(|at| (at, Offset::Offset(0))));
        self.client.checked("take partitions", client::assign(self.client.consumer(), &list))
    }

    /// Lets the rebalance go on. No commit may be under way: Kafka would take it from us even
    /// after the partition has gone to another member.
    pub fn release(&mut self) -> Result<(), Error> {
        let Some(partitions) = self.revoking.take() else { return Ok(()) };
        let list = list_of(partitions.iter().map(|at| (at, Offset::Invalid)));
        self.client.checked("give up partitions", client::unassign(self.client.consumer(), &list))
    }

    /// Stops fetching, and drops what librdkafka holds of these partitions.
    pub fn pause(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        let list = list_of(partitions.iter().map(|at| (at, Offset::Invalid)));
        self.client.checked("pause partitions", self.client.consumer().pause(&list))
    }

    /// Reads paused partitions from a position each. On failure all stay paused.
    pub fn read(&self, from: &[(&TopicPartition, Position)]) -> Result<(), Error> {
        self.client.seek(from)
    }

    /// A broker's thread in librdkafka sleeps for up to a second after [`Self::read`], unless it has
    /// a request. The call that this returns makes one, and blocks.
    pub fn waker(&self, partitions: &[&TopicPartition]) -> impl FnOnce() + Send + use<> {
        let list = list_of(partitions.iter().map(|at| (*at, Offset::End)));
        let client = self.client.clone();
        move || drop(client.consumer().offsets_for_times(list, Duration::from_secs(1)))
    }

    /// Adds what has arrived to `fetched`, as far as the buffers go.
    pub fn fetch(&self, fetched: &mut Fetched) {
        self.client.take(&self.client.records, fetched);
    }

    /// The outcome comes as [`GroupEvent::Committed`].
    pub fn commit(&mut self, commits: &[Commit]) -> Result<(), CommitError> {
        for some in commits.chunks(self.commits_at_once) {
            match self.client.handle.commit(&commit_list(some)) {
                Ok(()) => self.committing.0 += 1,
                Err(code) => self.fail_commit(None, code),
            }
        }
        self.commit_outcome().unwrap_or(Ok(()))
    }

    fn fail_commit(&mut self, at: Option<TopicPartition>, code: ErrorCode) {
        if self.committing.1.is_ok() {
            let what = at.as_ref().map_or("offsets".into(), ToString::to_string);
            let error = self.client.error(&format!("commit {what}"), code);
            self.committing.1 = Err(CommitError { error, partitions: Some(Vec::new()) });
        }
        if let Err(CommitError { partitions, .. }) = &mut self.committing.1 {
            match (partitions.as_mut(), at) {
                (Some(partitions), Some(at)) => partitions.push(at),
                _ => *partitions = None,
            }
        }
    }

    /// Once every request has its answer.
    fn commit_outcome(&mut self) -> Option<Result<(), CommitError>> {
        let (unanswered, outcome) = &mut self.committing;
        let outcome = (*unanswered == 0).then(|| std::mem::replace(outcome, Ok(())))?;
        let code = outcome.as_ref().err().and_then(|it| it.error.code());
        if let Some(ErrorCode::Unknown | ErrorCode::InvalidCommitOffsetSize) = code {
            self.commits_at_once = self.commits_at_once.div_ceil(2).max(16);
        }
        Some(outcome)
    }

    /// The start of the partition's log, as of the last fetch.
    pub fn log_start(&self, at: &TopicPartition) -> Option<i64> {
        self.client.handle.cached_log_start(at)
    }

    /// Leaves the group, so that the others need not wait for our session to expire.
    pub fn leave(mut self, timeout: Duration) {
        self.events();
        // A request to join that is under way would leave a member behind, until its session ends.
        let answer_by = Instant::now() + JOIN_TIMEOUT;
        while self.is_joining
            && self.client.context().last_error().is_none()
            && Instant::now() < answer_by
        {
            std::thread::park_timeout(Duration::from_millis(10));
            self.events();
        }
        let deadline = Instant::now() + timeout;
        self.client.context().own.defers_rebalances.store(false, Ordering::Relaxed);
        let _ = self.release();
        let consumer = self.client.consumer();
        // librdkafka closes a member that holds nothing without telling the group, whose next
        // rebalance, and the commits behind it, would then wait for that member's session.
        if !self.is_static && consumer.assignment().is_ok_and(|held| held.count() == 0) {
            consumer.unsubscribe();
        }
        if consumer.close_queue().is_ok() {
            while !consumer.closed() && Instant::now() < deadline {
                drop(consumer.poll(Duration::from_millis(10)));
            }
        }
        // Destroying a client waits for brokers that may never answer.
        std::thread::spawn(move || drop(self));
    }
}

impl Drop for Member {
    /// A rebalance left unanswered would keep the client from closing.
    fn drop(&mut self) {
        self.client.context().own.defers_rebalances.store(false, Ordering::Relaxed);
        let _ = self.release();
    }
}

pub(super) fn commit_list(commits: &[Commit]) -> TopicPartitionList {
    let list =
        list_of(commits.iter().map(|(at, committed)| (at, Offset::Offset(committed.offset))));
    for (mut entry, (_, committed)) in list.elements().into_iter().zip(commits) {
        if !committed.metadata.is_empty() {
            entry.set_metadata(&committed.metadata);
        }
    }
    list
}
