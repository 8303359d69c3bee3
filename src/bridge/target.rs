//! A Pulsar topic: its settings, size limits and schema versions, and its share of the budget.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_more::{AddAssign, SubAssign};

use super::{Bridge, PartitionId, ProducerId, TargetId};
use crate::model::rules::Rule;
use crate::model::{Batching, Guarantee, Schema};
use crate::wire::{Compression, Routing, SchemaVersion};

/// A limit that a refusal taught is forgotten after this long, as the operator may have raised it.
const LEARNT_LIMIT_LIFE: Duration = Duration::from_secs(300);

/// How one target is written.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub guarantee: Guarantee,
    /// Whether a record can give several messages, which then need ids of their own.
    pub splits_records: bool,
    /// Keeps routing by the Pulsar partition count first seen.
    pub pins_partition_count: bool,
    pub routing: Routing,
    pub batching: Option<Batching>,
    pub chunking: bool,
    pub compression: Compression,
    /// The file names the codec, so [`TargetTraits::forbids_compression`] does not apply.
    pub is_compression_chosen: bool,
}

/// What the servers show of a target that changes how it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TargetTraits {
    /// Pulsar compacts it, so an empty value would delete its key.
    pub is_compacted: bool,
    /// It or its Kafka topic is compacted, on a broker that fails to compact compressed batches.
    pub forbids_compression: bool,
    pub has_key_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign, SubAssign)]
pub struct Amount {
    pub messages: usize,
    pub bytes: usize,
}

/// Whether a target is known to deduplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    Missing,
    /// This lane had a receipt, and is being reopened to look for its last sequence id.
    Sought(PartitionId, usize),
    Found,
}

#[derive(Debug)]
pub(super) struct Target {
    pub settings: Settings,
    pub traits: TargetTraits,
    /// Zero is a topic that is not partitioned.
    pub partitions: Option<u32>,
    pub is_being_recounted: bool,
    /// How many assigned Kafka partitions are copied to it.
    pub sources: usize,
    /// The producer of each Pulsar partition, where Kafka partitions share them.
    pub shared: Vec<Option<ProducerId>>,
    pub deduplication: Proof,
    /// `None` until it is asked, and false until the broker allows it.
    pub may_read_back: Option<bool>,
    /// All that has no receipt, sealed or not.
    pub pending: Amount,
    /// Since its last receipt.
    pub failures: u32,
    pub last_receipt: Option<Instant>,
    /// By the schema's address, which holding the schema keeps unique.
    pub versions: HashMap<usize, (Arc<Schema>, SchemaVersion)>,
    /// The least room that any of its brokers has given a producer.
    pub broker_room: usize,
    /// The room under the smallest frame that was refused for its size, and when that was.
    pub refused: Option<(usize, Instant)>,
}

impl Target {
    /// The most bytes of a frame, beside the producer's name.
    #[inline]
    pub fn frame_room(&self) -> usize {
        self.refused.map_or(self.broker_room, |(room, _)| room.min(self.broker_room))
    }

    /// Half of what was refused, so that a few refusals find a size that passes.
    #[inline]
    pub fn batch_room(&self) -> usize {
        self.refused.map_or(self.broker_room, |(room, _)| (room / 2).min(self.broker_room))
    }

    pub fn forget_old_refusal(&mut self, now: Instant) {
        self.refused.take_if(|(_, time)| now - *time > LEARNT_LIMIT_LIFE);
    }

    pub fn compression(&self) -> Compression {
        match self.traits.forbids_compression && !self.settings.is_compression_chosen {
            true => Compression::None,
            false => self.settings.compression,
        }
    }

    pub fn version_of(&self, schema: &Arc<Schema>) -> Option<&SchemaVersion> {
        self.versions.get(&Arc::as_ptr(schema).addr()).map(|(_, version)| version)
    }

    pub fn register(&mut self, schema: Arc<Schema>, version: SchemaVersion) {
        self.versions.insert(Arc::as_ptr(&schema).addr(), (schema, version));
    }
}

impl Bridge {
    pub fn add_target(&mut self, settings: Settings) -> TargetId {
        self.targets.push(Target {
            settings,
            traits: TargetTraits::default(),
            partitions: None,
            is_being_recounted: false,
            sources: 0,
            shared: Vec::new(),
            deduplication: Proof::Missing,
            may_read_back: None,
            pending: Amount::default(),
            failures: 0,
            last_receipt: None,
            versions: HashMap::new(),
            broker_room: usize::MAX,
            refused: None,
        });
        TargetId(self.targets.len() - 1)
    }

    pub fn has_written(&self, target: TargetId) -> bool {
        self.targets[target.0].last_receipt.is_some()
    }

    /// A target may hold an even share of the budget, or as much as all leave free. So a busy one
    /// gets half, and those that are stuck leave room for the rest.
    ///
    /// It is asked before each message, whatever its size, so one larger than the budget passes.
    #[inline]
    pub(super) fn is_full(&self, target: TargetId) -> bool {
        let (own, budget) = (self.targets[target.0].pending, self.limits.budget);
        let mut all = self.sealed;
        all += self.unsealed;
        let is_over = |own: usize, all: usize, budget: usize| match Rule::ShareBudget.holds() {
            true => own + all >= budget && own * self.targets_in_use >= budget,
            false => all >= budget,
        };
        is_over(own.bytes, all.bytes, budget.bytes)
            || is_over(own.messages, all.messages, budget.messages)
    }
}
