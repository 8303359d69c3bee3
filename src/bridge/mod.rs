//! What is in flight and what may be committed: a state machine with no I/O and no clock.
//!
//! Its owner reports what happened by calling methods, and carries out the [`Action`]s that result.
//! Three invariants hold, `ATMOST_ONCE` aside:
//!
//! 1. An offset is committed only when every output of every earlier record has a receipt.
//! 2. A receipt counts only for what the broker is known to have stored.
//! 3. When in doubt, a record is repeated and never dropped.
//!
//! There is one way to recover, whatever failed: the partition is paused, what is in flight
//! settles, missing producers are opened, a commit proves that the partition is still ours, and
//! Kafka is read again from the first record without a receipt. No frame is ever sent twice.

mod checkpoint;
mod commits;
mod destination;
mod frames;
mod partition;
mod producer;
mod records;
mod rules;
#[cfg(test)]
mod simulation;
mod window;

use std::collections::VecDeque;

use slotmap::SlotMap;

pub use checkpoint::{Checkpoint, Generation, LaterFormat};
pub use destination::Destination;
pub use frames::{Failure, Receipt};
pub use partition::{Assignment, Stored};
pub use records::{Admission, Interrupted, MAX_MESSAGES_A_RECORD, Side, Slot};
pub use window::ReadBack;

use crate::model::Guarantee;
use partition::Partition;
use producer::Producer;

slotmap::new_key_type! {
    /// One assignment of a Kafka partition. Events for an earlier assignment find nothing.
    pub struct PartitionId;
    /// One opening of a Pulsar producer. Events for an earlier opening find nothing.
    pub struct ProducerId;
}

/// A Pulsar topic, numbered from zero in the order of [`Delivery::add_target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetId(pub usize);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub guarantee: Guarantee,
    /// Whether a record can give several messages, which then need ids of their own.
    pub splits_records: bool,
    /// Keeps routing by the Pulsar partition count first seen.
    pub pins_partition_count: bool,
    /// Opens producers only once a record has shown which schema they need.
    pub peeks: bool,
    /// Seeds the choice of generations.
    pub seed: u64,
}

/// An encoded frame, of which the state machine knows only this much.
#[derive(Debug)]
pub struct Frame<F> {
    pub body: F,
    pub size: usize,
    pub lowest_sequence_id: u64,
    pub is_chunk: bool,
}

#[derive(Debug)]
pub enum Action<F> {
    /// Answer with [`Delivery::loaded`].
    Load(PartitionId),
    /// Answer with [`Delivery::count_pulsar_partitions`], from a question asked after now.
    Count(TargetId),
    /// Stop reading the partition.
    Pause(PartitionId),
    /// Forget the records held of it, and read from this offset.
    Read {
        partition: PartitionId,
        offset: i64,
        leader_epoch: Option<i32>,
    },
    /// Answer with [`Delivery::opened`]. `failures` counts the target's since its last receipt.
    Open {
        producer: ProducerId,
        target: TargetId,
        index: u32,
        name: ProducerName,
        failures: u32,
        /// If the producer's mark is above this id, the answer must have its frames from there on.
        read_back_above: Option<u64>,
    },
    /// Close the producer, and drop its unsealed batch.
    Close(ProducerId),
    /// Seal the producer's batch now.
    Seal(ProducerId),
    Send(ProducerId, F),
    /// Answer with [`Delivery::commit_ended`].
    Commit(Vec<(PartitionId, Checkpoint)>),
    /// The partition is no longer known here.
    Released(PartitionId),
    Report(PartitionId, Report),
    /// The target stored a frame and kept no mark.
    DeduplicationOff(TargetId),
}

/// What makes a producer's name unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerName {
    /// The Kafka partition whose lane it is. A shared producer has none.
    pub lane_of: Option<PartitionId>,
    pub generation: Generation,
}

/// What an operator may want to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// These offsets gave no record. That is loss only as far as they are below the log's start.
    Gap {
        from: i64,
        to: i64,
    },
    /// Retention removed these offsets before they were read.
    Expired {
        from: i64,
        to: i64,
    },
    TopicRecreated,
    Truncated {
        offset: i64,
    },
    /// The broker may have stored a frame past one that it refused.
    StoredPastRefusal,
    /// The broker's mark covers a message that could not be read back.
    Hole {
        offset: i64,
    },
    Rerouted {
        pulsar_partitions: u32,
    },
    /// `ATMOST_ONCE` gave up on at most this many messages.
    Dropped {
        messages: usize,
    },
}

#[derive(Debug, Default)]
struct Target {
    /// Zero is a topic that is not partitioned.
    partitions: Option<u32>,
    is_being_recounted: bool,
    /// The producer of each Pulsar partition, where Kafka partitions share them.
    shared: Vec<Option<ProducerId>>,
    deduplication: Proof,
    failures: u32,
    has_given_receipt: bool,
}

/// Whether a target is known to deduplicate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Proof {
    #[default]
    Missing,
    /// This lane had a receipt, and is being reopened to look for its mark.
    Sought(PartitionId, usize),
    Found,
}

/// The messages and bytes that are sealed and have no receipt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: usize,
    pub bytes: usize,
}

impl std::ops::SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.messages -= other.messages;
        self.bytes -= other.bytes;
    }
}

pub struct Delivery<F> {
    settings: Settings,
    partitions: SlotMap<PartitionId, Partition>,
    producers: SlotMap<ProducerId, Producer<F>>,
    targets: Vec<Target>,
    actions: VecDeque<Action<F>>,
    commits: commits::Commits,
    load: Load,
    dice: fastrand::Rng,
}

impl<F> Delivery<F> {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            partitions: SlotMap::with_key(),
            producers: SlotMap::with_key(),
            targets: Vec::new(),
            actions: VecDeque::new(),
            commits: commits::Commits::default(),
            load: Load::default(),
            dice: fastrand::Rng::with_seed(settings.seed),
        }
    }

    pub fn add_target(&mut self) -> TargetId {
        self.targets.push(Target::default());
        TargetId(self.targets.len() - 1)
    }

    /// The next thing to do. Commits come last, so that one serves all that wanted it.
    pub fn next_action(&mut self) -> Option<Action<F>> {
        self.actions.pop_front().or_else(|| self.start_commit())
    }

    /// Whether records must wait until [`Self::next_action`] has been served.
    #[inline]
    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    #[inline]
    pub fn load(&self) -> Load {
        self.load
    }

    pub fn has_written(&self, target: TargetId) -> bool {
        self.targets[target.0].has_given_receipt
    }

    fn deduplicates(&self) -> bool {
        self.settings.guarantee == Guarantee::EffectivelyOnce
    }

    fn repeats_blindly(&self) -> bool {
        self.settings.guarantee == Guarantee::AtLeastOnce
    }

    fn commits_first(&self) -> bool {
        self.settings.guarantee == Guarantee::AtMostOnce
    }

    fn new_generation(&mut self) -> Generation {
        Generation(self.dice.u64(..))
    }

    fn partition_ids(&self) -> Vec<PartitionId> {
        self.partitions.keys().collect()
    }
}
