//! A member of a consumer group. Its partitions arrive paused, and are read only from an offset
//! that its owner gives.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::buffers::FetchSize;
use super::client::{self, Client, Notice, list_of};
use super::settings::KafkaClientSettings;
use super::{Buffers, Committed, Error, ErrorCode, Fetched, Probe, TopicPartition, ffi};

pub type Commit = (TopicPartition, Committed);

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
    Committed(Result<(), Error>),
    Error(Error),
}

pub struct Member {
    client: Arc<Client>,
    fetch_size: FetchSize,
    /// The partitions of a revocation that is not answered yet.
    revoking: Option<Vec<TopicPartition>>,
}

impl Member {
    /// The calling thread is unparked when records or events arrive.
    pub fn new(
        settings: &KafkaClientSettings,
        group_id: &str,
        buffers: Buffers,
    ) -> Result<Self, Error> {
        let client = Client::new(settings, group_id, buffers.paced(), std::thread::current())?;
        client.context().defers_rebalances.store(true, Ordering::Relaxed);
        let fetch_size = FetchSize::new(buffers, client.fetch_bytes);
        client.handle.set_fetch_bytes(fetch_size.bytes());
        Ok(Self { client: Arc::new(client), fetch_size, revoking: None })
    }

    /// For questions from other threads, over this member's connections.
    pub fn probe(&self) -> Probe {
        Probe { client: self.client.clone(), serves_events: false }
    }

    pub fn subscribe(&self, topics: &[&str]) -> Result<(), Error> {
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
            events.push(self.event(notice));
        }
        events
    }

    pub fn has_events(&self) -> bool {
        self.client.handle.events_waiting() > 0
    }

    fn event(&mut self, notice: Notice) -> GroupEvent {
        match notice {
            Notice::Assign(partitions) => match self.accept(&partitions) {
                Ok(()) => GroupEvent::Assigned(partitions),
                Err(error) => GroupEvent::Error(Error::Refused(error.to_string())),
            },
            Notice::Revoke(partitions) => {
                self.revoking = Some(partitions.clone());
                GroupEvent::Revoked { partitions, lost: self.is_assignment_lost() }
            }
            Notice::Committed(result) => GroupEvent::Committed(match result.as_deref() {
                Ok([]) => Ok(()),
                Ok([(at, code), ..]) => Err(self.client.error(&format!("commit {at}"), *code)),
                Err(code) => Err(self.client.error("commit offsets", *code)),
            }),
            Notice::Error(code, reason) => {
                let what = format!("Kafka at {}: {reason}", self.client.servers);
                GroupEvent::Error(Error::Failed { code, what })
            }
        }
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

    /// Reads paused partitions from an offset each. With the leader epoch of the record before it,
    /// librdkafka moves back to where the log diverged, if it did. On failure all stay paused.
    pub fn read(&self, from: &[(&TopicPartition, i64, Option<i32>)]) -> Result<(), Error> {
        let mut list = list_of(from.iter().map(|&(at, offset, _)| (at, Offset::Offset(offset))));
        ffi::set_leader_epochs(&mut list, from.iter().map(|&(_, _, epoch)| epoch));
        let consumer = self.client.consumer();
        let list =
            self.client.checked("seek", consumer.seek_partitions(list, Duration::from_secs(5)))?;
        list.elements().iter().try_for_each(|entry| self.client.checked("seek", entry.error()))?;
        self.client.checked("resume partitions", consumer.resume(&list))
    }

    /// Fills `fetched`, which must be empty, with what has arrived.
    pub fn fetch(&mut self, fetched: &mut Fetched) {
        self.client.records.take(fetched);
        let (taken, bytes, is_end) = fetched.measure();
        if self.fetch_size.observe(taken, bytes, self.client.records.waiting(), is_end) {
            self.client.handle.set_fetch_bytes(self.fetch_size.bytes());
        }
    }

    /// The outcome comes as [`GroupEvent::Committed`].
    pub fn commit(&self, commits: &[Commit]) -> Result<(), Error> {
        let started = self.client.handle.commit(&commit_list(commits));
        started.map_err(|code| self.client.error("commit offsets", code))
    }

    /// The start of the partition's log, as of the last fetch.
    pub fn log_start(&self, at: &TopicPartition) -> Option<i64> {
        self.client.handle.cached_log_start(at)
    }

    pub fn fetch_error(
        &self,
        at: &TopicPartition,
        offset: i64,
        code: ErrorCode,
        why: &str,
    ) -> Error {
        let servers = &self.client.servers;
        Error::Failed {
            code,
            what: format!("cannot read {at} at offset {offset} on Kafka at {servers}: {why}"),
        }
    }

    /// Leaves the group, so that the others need not wait for our session to expire.
    pub fn leave(mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        self.events();
        self.client.context().defers_rebalances.store(false, Ordering::Relaxed);
        let _ = self.release();
        let consumer = self.client.consumer();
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
        self.client.context().defers_rebalances.store(false, Ordering::Relaxed);
        let _ = self.release();
    }
}

fn commit_list(commits: &[Commit]) -> TopicPartitionList {
    let list =
        list_of(commits.iter().map(|(at, committed)| (at, Offset::Offset(committed.offset))));
    for (mut entry, (_, committed)) in list.elements().into_iter().zip(commits) {
        if !committed.metadata.is_empty() {
            entry.set_metadata(&committed.metadata);
        }
    }
    list
}
