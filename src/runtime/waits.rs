//! What a thread is waiting for, for the log and the readiness probe.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tracing::{Level, debug, info};

use crate::bridge::{PartitionId, TargetId};
use crate::model::{Awaited, RunError};
use crate::observe::logs;
use crate::sink::InputId;

/// A shorter wait is the ordinary cost of a rebalance or of a topic that moves.
const WORTH_TELLING: Duration = Duration::from_millis(300);
const REMINDER: Duration = Duration::from_secs(30);
/// How long `--until-caught-up` may go unserved.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub fn gave_up(cause: &str) -> String {
    format!("gave up after {} s: {cause}", STALL_TIMEOUT.as_secs())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    MetadataRefresh,
    Group,
    Leader,
    Fetch,
    Overdue,
    MissingTopics,
    Load,
    Seek,
    Commit,
    /// The partition's next record.
    Record(PartitionId),
    Target(TargetId),
    Producers(TargetId),
    Schema(TargetId),
    Receipts,
    /// A sink's consumer of one partition, that partition's next message, and its records.
    Consumer(InputId),
    Message(InputId),
    Confirmation,
    /// A table's task: its next record, or its transaction.
    Task,
    /// Lasts until there is progress, so what starts well and fails, over and over, waits all along.
    Restart,
    CatchUp,
    /// The checks that need no partition.
    StartCheck,
}

impl Operation {
    fn awaited(self) -> Option<Awaited> {
        match self {
            Self::Overdue | Self::CatchUp | Self::StartCheck => None,
            Self::Group => Some(Awaited::Group),
            Self::Record(_) | Self::Message(_) => Some(Awaited::Registry),
            Self::Target(_)
            | Self::Producers(_)
            | Self::Schema(_)
            | Self::Receipts
            | Self::Consumer(_) => Some(Awaited::Pulsar),
            _ => Some(Awaited::Kafka),
        }
    }
}

#[derive(Default)]
pub struct Waits {
    waits: Vec<Wait>,
    latest: Option<String>,
    has_told: bool,
}

struct Wait {
    operation: Operation,
    cause: RunError,
    since: Instant,
    tell_at: Option<Instant>,
}

impl Waits {
    pub fn set(&mut self, operation: Operation, cause: String) {
        self.set_error(operation, RunError::retry(cause));
    }

    pub fn set_error(&mut self, operation: Operation, cause: RunError) {
        debug!("waiting: {cause}");
        self.latest = Some(cause.text.clone());
        self.add(operation, cause, Some(Instant::now() + WORTH_TELLING));
    }

    /// For a wait that is ordinary, or has been logged already.
    pub fn set_quietly(&mut self, operation: Operation, cause: RunError) {
        self.add(operation, cause, None);
    }

    fn add(&mut self, operation: Operation, cause: RunError, tell_at: Option<Instant>) {
        let cause = RunError { awaited: cause.awaited.or(operation.awaited()), ..cause };
        match self.waits.iter_mut().find(|wait| wait.operation == operation) {
            Some(wait) => wait.cause = cause,
            None => self.waits.push(Wait { operation, cause, since: Instant::now(), tell_at }),
        }
    }

    pub fn set_or_clear(&mut self, operation: Operation, cause: Option<String>) {
        match cause {
            Some(cause) => self.set(operation, cause),
            None => self.clear(operation),
        }
    }

    pub fn has(&self, operation: Operation) -> bool {
        self.cause_of(operation).is_some()
    }

    pub fn cause_of(&self, operation: Operation) -> Option<&str> {
        self.waits.iter().find(|wait| wait.operation == operation).map(|wait| &*wait.cause.text)
    }

    pub fn clear(&mut self, operation: Operation) {
        self.retain(|other| other != operation);
    }

    pub fn retain(&mut self, mut lasts: impl FnMut(Operation) -> bool) {
        self.waits.retain(|wait| lasts(wait.operation));
    }

    /// Logs what is news, and returns the cause of the oldest wait.
    pub fn announce(&mut self) -> Option<String> {
        let now = Instant::now();
        // Many partitions and targets may wait for one thing.
        let mut told = HashSet::new();
        for wait in self.waits.iter_mut().filter(|wait| wait.tell_at.is_some_and(|at| at <= now)) {
            if told.insert(wait.cause.text.clone()) {
                logs::run_error(Level::WARN, "waiting: ", &wait.cause);
            }
            (wait.tell_at, self.has_told) = (Some(now + REMINDER), true);
        }
        if self.waits.is_empty() && std::mem::take(&mut self.has_told) {
            info!("no longer waiting");
        }
        self.longer_than(WORTH_TELLING).map(String::from)
    }

    pub fn awaited(&self) -> impl Iterator<Item = Awaited> {
        let lasting = self.waits.iter().filter(|wait| wait.since.elapsed() >= WORTH_TELLING);
        lasting.filter_map(|wait| wait.cause.awaited)
    }

    pub fn longer_than(&self, time: Duration) -> Option<&str> {
        // Any other wait says why records are overdue, or a check is slow.
        let waits = self.waits.iter().filter(|wait| wait.since.elapsed() >= time);
        waits
            .min_by_key(|wait| {
                matches!(
                    wait.operation,
                    Operation::Overdue | Operation::StartCheck | Operation::CatchUp
                )
            })
            .map(|wait| &*wait.cause.text)
    }

    /// The cause of the oldest wait, or else of the last one that ended.
    pub fn latest(&self) -> Option<&str> {
        self.longer_than(Duration::ZERO).or(self.latest.as_deref())
    }
}
