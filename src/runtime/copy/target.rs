//! What a worker knows about one Pulsar topic: its shape, size limits and schema versions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::events::Task;
use super::targets::Setup;
use crate::bridge::Side;
use crate::model::{Schema, TopicName};
use crate::wire::SchemaVersion;

/// A limit that a refusal taught is forgotten after this long, as the operator may have raised it.
const LEARNT_LIMIT_LIFE: Duration = Duration::from_secs(300);

/// What is known of a target that changes how it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TargetTraits {
    /// Pulsar compacts it, so an empty value would delete its key.
    pub is_compacted: bool,
    /// It or its Kafka topic is compacted, on a broker that fails to compact compressed batches.
    pub forbids_compression: bool,
    pub has_key_shared: bool,
}

pub struct Target {
    pub topic: TopicName,
    pub side: Side,
    pub setup: Arc<Setup>,
    /// Runs while the target is written.
    pub tending: Option<Task>,
    /// See [`Client::dialled_owner`](crate::pulsar::Client::dialled_owner), of its first partition.
    pub addresses: Vec<String>,
    /// Zero is a topic that is not partitioned.
    pub partitions: Option<u32>,
    pub traits: TargetTraits,
    /// The question under way, and when it was asked.
    pub counting: Option<(Task, Instant)>,
    pub count_at: Instant,
    /// What producers open with, so that the topic never seems to be without a schema.
    pub opening_schema: Option<Arc<Schema>>,
    /// The request for a schema's version.
    pub registering: Option<Task>,
    pub refused_schemas: Vec<(Arc<Schema>, String)>,
    pub schema_failures: u32,
    /// By the schema's address, which holding the schema keeps unique.
    versions: HashMap<usize, (Arc<Schema>, SchemaVersion)>,
    /// The least room that any of its brokers has given a producer.
    broker_room: usize,
    /// The room under the smallest frame that was refused for its size, and when that was.
    refused: Option<(usize, Instant)>,
}

impl Target {
    pub fn new(topic: TopicName, side: Side, setup: Arc<Setup>) -> Self {
        Self {
            topic,
            side,
            setup,
            tending: None,
            addresses: Vec::new(),
            partitions: None,
            traits: TargetTraits::default(),
            counting: None,
            count_at: Instant::now(),
            opening_schema: None,
            registering: None,
            refused_schemas: Vec::new(),
            schema_failures: 0,
            versions: HashMap::new(),
            broker_room: usize::MAX,
            refused: None,
        }
    }

    /// The topic behind one of its partitions.
    pub fn partition(&self, index: u32) -> TopicName {
        self.topic.partition(index, self.partitions.unwrap_or(0))
    }

    /// The most bytes of a frame, beside the producer's name.
    #[inline]
    pub fn frame_room(&self) -> usize {
        self.refused.map_or(self.broker_room, |(room, _)| room.min(self.broker_room))
    }

    /// Whether [`Self::frame_room`] is only known to be too much.
    pub fn has_refused(&self) -> bool {
        self.refused.is_some()
    }

    /// Half of what was refused, so that a few refusals find a size that passes.
    #[inline]
    pub fn batch_room(&self) -> usize {
        self.refused.map_or(self.broker_room, |(room, _)| (room / 2).min(self.broker_room))
    }

    /// `is_only` starts afresh: the broker may have come back with a higher limit.
    pub fn see_broker_room(&mut self, room: usize, is_only: bool) {
        self.broker_room = if is_only { room } else { room.min(self.broker_room) };
    }

    pub fn see_refusal(&mut self, room: usize) {
        self.refused = Some((room.min(self.frame_room()), Instant::now()));
    }

    pub fn forget_old_refusal(&mut self) {
        self.refused.take_if(|(_, time)| time.elapsed() > LEARNT_LIMIT_LIFE);
    }

    pub fn suggest_schema(&mut self, schema: Option<Arc<Schema>>) {
        self.opening_schema = self.opening_schema.take().or(schema);
    }

    pub fn version_of(&self, schema: &Arc<Schema>) -> Option<&SchemaVersion> {
        self.versions.get(&Arc::as_ptr(schema).addr()).map(|(_, version)| version)
    }

    pub fn see_version(&mut self, schema: Arc<Schema>, version: SchemaVersion) {
        self.opening_schema = Some(schema.clone());
        self.versions.insert(Arc::as_ptr(&schema).addr(), (schema, version));
    }

    /// A topic that was deleted and made anew numbers its schemas afresh.
    pub fn forget_versions(&mut self) {
        self.versions.clear();
        self.registering = None;
    }
}
