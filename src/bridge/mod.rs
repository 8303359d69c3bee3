//! The decisions of a copy: what to batch, send, wait for and commit. It has no I/O and no clock.
//!
//! Its owner passes on what happened to [`Bridge::handle`], offers records in the order that a
//! [`Queue`] gives, and carries out what [`Bridge::poll_command`] returns. Three invariants hold,
//! `ATMOST_ONCE` aside:
//!
//! 1. An offset is committed only when every output of every earlier record has a receipt.
//! 2. A receipt counts only for what the broker is known to have stored.
//! 3. When in doubt, a record is repeated and never dropped.
//!
//! There is one way to recover, whatever failed: the partition is paused, what is in flight
//! settles, missing producers are opened, a commit proves that the partition is still ours, and
//! Kafka is read again from the first record without a receipt. No frame is ever sent twice.

mod batching;
mod checkpoint;
mod commits;
mod destination;
mod framer;
mod frames;
mod partition;
mod producer;
mod protocol;
mod queue;
mod records;
#[cfg(test)]
mod simulation;
mod target;
#[cfg(test)]
mod tests;
mod timers;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use slotmap::SlotMap;

pub use batching::Refusal;
pub use checkpoint::{Checkpoint, Generation, LaterFormat};
pub use destination::Destination;
pub use framer::CompressionJob;
pub use frames::{Failure, Receipt};
pub use partition::{Assignment, Stored};
pub use producer::Opened;
pub use protocol::{Command, Event, Notice, ProducerName};
pub use queue::{Offered, Queue, Records};
pub use records::{Admission, MAX_MESSAGES_A_RECORD, Output};
pub use target::{Amount, Settings, TargetTraits};
pub use window::ReadBack;

use partition::Partition;
use producer::Producer;
use target::Target;

slotmap::new_key_type! {
    /// One assignment of a Kafka partition. Events for an earlier assignment find nothing.
    pub struct PartitionId;
    /// One opening of a Pulsar producer. Events for an earlier opening find nothing.
    pub struct ProducerId;
}

/// A Pulsar topic, numbered from zero in the order of [`Bridge::add_target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetId(pub usize);

/// What a whole group member shares. All else is in each target's [`Settings`].
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For batches, and for frames that have no receipt.
    pub budget: Amount,
    /// A batch is full at this size, unless its settings say otherwise.
    pub full_batch: Amount,
    /// A lane is pipelined once more frames than this wait that could not grow.
    pub short_frames: usize,
    /// A batch of this size is compressed on another thread.
    pub compression_job_bytes: usize,
    pub commit_interval: Duration,
}

pub struct Bridge {
    limits: Limits,
    /// As of the last event.
    now: Instant,
    partitions: SlotMap<PartitionId, Partition>,
    producers: SlotMap<ProducerId, Producer>,
    targets: Vec<Target>,
    /// How many targets the assigned partitions have, dead-letter topics aside.
    targets_in_use: usize,
    commands: VecDeque<Command>,
    commits: commits::Commits,
    framer: framer::Framer,
    /// Batches by the time they began. Some have been sealed since.
    begun: VecDeque<(Instant, ProducerId)>,
    unsealed: Amount,
    /// What is sealed and has no receipt.
    sealed: Amount,
    /// Messages that were left out because Pulsar has them.
    replayed: BTreeMap<PartitionId, u64>,
    next_scan: Instant,
    rng: fastrand::Rng,
}

impl Bridge {
    /// `seed` seeds the choice of generations.
    pub fn new(now: Instant, limits: Limits, seed: u64) -> Self {
        Self {
            limits,
            now,
            partitions: SlotMap::with_key(),
            producers: SlotMap::with_key(),
            targets: Vec::new(),
            targets_in_use: 0,
            commands: VecDeque::new(),
            commits: commits::Commits::new(now),
            framer: framer::Framer::default(),
            begun: VecDeque::new(),
            unsealed: Amount::default(),
            sealed: Amount::default(),
            replayed: BTreeMap::new(),
            next_scan: now,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        self.now = now;
        match event {
            Event::Timeout => self.on_timeout(),
            Event::Idle => self.seal_due(true),
            Event::Loaded(id, stored) => self.loaded(id, stored),
            Event::TopicId(id, topic_id) => self.see_topic_id(id, topic_id),
            Event::Committed { failed } => self.commit_ended(&failed),
            Event::Counted(id, count, traits) => self.counted(id, count, traits),
            Event::Registered(id, schema, version) => self.targets[id.0].register(schema, version),
            Event::MayReadBack(id, answer) => self.targets[id.0].may_read_back = answer,
            Event::Opened(id, opened) => self.opened(id, opened),
            Event::Compressed(job) => self.compressed(job),
            Event::Receipt(id, receipt) => self.receive(id, receipt),
            Event::Throttled(id) => self.throttled(id),
            Event::Failed(id, failure) => self.fail(id, failure),
        }
    }

    /// The next thing to do. Commits come last, so that one serves all that wanted it.
    pub fn poll_command(&mut self) -> Option<Command> {
        self.commands.pop_front().or_else(|| self.start_commit())
    }

    /// Whether records must wait until [`Self::poll_command`] has been served.
    #[inline]
    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// The bytes that are sealed and have no receipt.
    pub fn bytes_in_flight(&self) -> usize {
        self.sealed.bytes
    }

    /// How many messages were left out because Pulsar has them, since this was last asked.
    pub fn take_replayed(&mut self) -> BTreeMap<PartitionId, u64> {
        std::mem::take(&mut self.replayed)
    }

    fn notify(&mut self, id: PartitionId, notice: Notice) {
        self.commands.push_back(Command::Notify(id, notice));
    }

    fn new_generation(&mut self) -> Generation {
        Generation(self.rng.u64(..))
    }

    fn partition_ids(&self) -> Vec<PartitionId> {
        self.partitions.keys().collect()
    }
}
