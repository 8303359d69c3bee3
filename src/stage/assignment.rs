//! What a task is given, and starting it again after each fault that passes.

use std::path::Path;
use std::time::{Duration, Instant};

use tracing::warn;

use super::admin::OwnTopics;
use super::directory::Directory;
use super::halt::Halt;
use super::plan::Plan;
use super::status::Status;
use super::task::Task;
use crate::kafka::{Probe, TopicInfo};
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
pub(super) struct Assignment<'a> {
    pub number: i32,
    pub plan: &'a Plan<'a>,
    pub topics: &'a OwnTopics,
    /// Shares the group member's client. Commits fail once that member has lost its place.
    pub member: &'a Probe,
    pub registry: Option<&'a Registry>,
    pub state_dir: Option<&'a Path>,
    pub budget: Budget,
    pub monitor: &'a WorkerMonitor,
    pub status: &'a Status,
}

impl Assignment<'_> {
    pub fn run(&self) -> Result<(), String> {
        let wanted = self
            .state_dir
            .map(|all| all.join(&self.plan.names.state).join(self.number.to_string()));
        let directory = Directory::claim(wanted)?;
        let (mut discards, mut pause) = (0, Duration::ZERO);
        loop {
            let started = Instant::now();
            let (Ok(halt) | Err(halt)) = Task::open(self, &directory).map(Task::run);
            if started.elapsed() > HEALTHY_RUN {
                (discards, pause) = (0, Duration::ZERO);
            }
            let store = directory.store();
            match halt {
                Halt::Stopped => return Ok(()),
                Halt::Fatal(cause) => return Err(cause),
                Halt::Discard(cause) if discards == MAX_DISCARDS => {
                    return Err(format!("cannot keep state in {}: {cause}", store.display()));
                }
                Halt::Discard(cause) => {
                    warn!(
                        "discarding the local state in {}, to rebuild it from Kafka: {cause}",
                        store.display()
                    );
                    discards += 1;
                    directory.clear()?;
                }
                Halt::Retry(cause) => {
                    self.monitor.reconnected();
                    pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
                    let waited = self.status.wait_for(Some(cause));
                    if waited.and_then(|()| self.status.pause(pause)).is_err() {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// The input topic of each feed.
    pub fn describe_inputs(&self, probe: &Probe) -> Result<Vec<TopicInfo>, Halt> {
        let found = probe.describe(&self.plan.input_topics())?;
        let describe = |name: &String| {
            let topic = found.iter().find(|topic| topic.name == *name).cloned();
            let servers = self.plan.client().bootstrap_servers();
            topic.ok_or_else(|| Halt::Retry(format!("Kafka at {servers} has no topic {name}")))
        };
        self.plan.feeds.iter().map(|feed| describe(&feed.topic)).collect()
    }

    /// A write to a topic that has been replaced would land beside state that is not there.
    pub fn check_own_topics(&self, probe: &Probe) -> Result<(), Halt> {
        let OwnTopics { state, outbox, .. } = self.topics;
        let found = probe.describe(&[&state.name, &outbox.name])?;
        match [state, outbox].into_iter().find(|topic| !found.contains(topic)) {
            Some(topic) => {
                Err(Halt::unfollowable(format!("topic {} was deleted or changed", topic.name)))
            }
            None => Ok(()),
        }
    }
}
