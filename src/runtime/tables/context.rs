//! What a task is given, and starting it again after each fault that passes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tracing::warn;

use super::checkpoint::is_recreated;
use super::directory::Directory;
use super::error::TaskError;
use super::own_topics::OwnTopics;
use super::plan::Plan;
use super::status::Status;
use super::task::Task;
use crate::kafka::{StandaloneConsumer, TopicInfo, TopicPartition};
use crate::model::Backoff;
use crate::observe::WorkerMonitor;
use crate::registry::Registry;

/// After running this long, a task's earlier faults are forgotten.
const HEALTHY_RUN: Duration = Duration::from_secs(60);
/// A store that fails this often in a row has a bad or full disk.
const MAX_DISCARDS: u32 = 3;

/// A task's share of memory, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub kafka: usize,
    pub transaction: usize,
    pub recent: usize,
    pub block_cache: usize,
}

impl Budget {
    pub fn of(memory_limit: usize, tasks: u32) -> Self {
        let share = |bytes: usize| bytes / tasks as usize;
        Self {
            kafka: share(memory_limit),
            transaction: (share(memory_limit) / 4).clamp(256 << 10, 16 << 20),
            recent: share(64 << 20).max(2 << 20),
            block_cache: share(32 << 20).max(1 << 20),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TaskContext<'a> {
    pub number: i32,
    pub plan: &'a Plan<'a>,
    pub topics: &'a OwnTopics,
    /// Shares the group member's client. Commits fail once that member has lost its place.
    pub member: &'a StandaloneConsumer,
    pub registry: Option<&'a Registry>,
    pub state_dir: Option<&'a Path>,
    pub budget: Budget,
    pub monitor: &'a WorkerMonitor,
    pub status: &'a Status,
    pub until_caught_up: bool,
    /// Stands in for a `tombstone-on-delete` that the file does not set.
    pub sends_tombstones: bool,
    /// Takes the first records that Kafka is found to have removed before they were read.
    pub loss: &'a OnceLock<String>,
}

impl TaskContext<'_> {
    pub fn run(&self) -> Result<(), String> {
        let mut held = BTreeSet::new();
        let outcome = self.keep_running(&mut held);
        // The lag of a task that has failed is still the last that is known.
        for at in held.iter().filter(|_| outcome.is_ok()) {
            self.monitor.lag(&at.topic, at.partition, None);
        }
        outcome
    }

    /// `held` takes the partitions whose lag this task reports.
    fn keep_running(&self, held: &mut BTreeSet<TopicPartition>) -> Result<(), String> {
        let wanted = self
            .state_dir
            .map(|all| all.join(&self.plan.names.state).join(self.number.to_string()));
        let directory = Directory::claim(wanted)?;
        let (mut discards, mut backoff, mut compresses) = (0, Backoff::default(), true);
        loop {
            let started = Instant::now();
            let (Ok(task_error) | Err(task_error)) =
                Task::open(self, &directory, held, compresses).map(Task::run);
            if started.elapsed() > HEALTHY_RUN {
                discards = 0;
                backoff.reset();
            }
            let store = directory.store();
            match task_error {
                TaskError::Stopped => return Ok(()),
                TaskError::Uncompress(cause) if compresses => {
                    warn!("{cause}. Trying without compression");
                    compresses = false;
                }
                TaskError::Uncompress(cause) | TaskError::Fatal(cause) => return Err(cause),
                TaskError::Discard(cause) if discards == MAX_DISCARDS => {
                    return Err(format!("cannot keep state in {}: {cause}", store.display()));
                }
                TaskError::Discard(cause) => {
                    warn!(
                        "discarding the local state in {}, to rebuild it from Kafka: {cause}",
                        store.display()
                    );
                    discards += 1;
                    directory.clear()?;
                }
                TaskError::Retry(cause) => {
                    self.monitor.reconnected();
                    let waited = self.status.failed(cause);
                    if waited.and_then(|()| self.status.pause(backoff.next_delay())).is_err() {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// The input topic of each feed.
    pub fn describe_inputs(
        &self,
        consumer: &StandaloneConsumer,
    ) -> Result<Vec<TopicInfo>, TaskError> {
        self.plan.topic_of_each_feed(&consumer.layouts(&self.plan.input_topics())?)
    }

    /// Whether this task copies the offset of a feed's partition, and counts its records.
    pub fn speaks_for(&self, feed: usize, at: &TopicPartition) -> bool {
        self.plan.feeds[feed].is_primary && self.plan.task_of(at.partition) == self.number
    }

    /// Its partitions of the state topic and of the outbox.
    pub fn own_partitions(&self) -> [TopicPartition; 2] {
        let names = [&self.plan.names.state, &self.plan.names.outbox];
        names.map(|topic| TopicPartition { topic: topic.clone(), partition: self.number })
    }

    /// A write to a topic that has been replaced would land beside state that is not there.
    pub fn check_own_topics(&self, consumer: &StandaloneConsumer) -> Result<(), TaskError> {
        let OwnTopics { state, outbox, .. } = self.topics;
        let found = consumer.describe(&[&state.name, &outbox.name])?;
        let is_same = |old: &TopicInfo, new: &TopicInfo| {
            (&old.name, old.partitions) == (&new.name, new.partitions)
                && !is_recreated(old.id, new.id)
        };
        match [state, outbox].into_iter().find(|old| !found.iter().any(|new| is_same(old, new))) {
            Some(topic) => {
                Err(TaskError::unfollowable(format!("topic {} was deleted or changed", topic.name)))
            }
            None => Ok(()),
        }
    }
}
