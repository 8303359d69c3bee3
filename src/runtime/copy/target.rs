//! What a worker has asked Pulsar about one topic.

use std::sync::Arc;
use std::time::Instant;

use super::events::Task;
use super::targets::Setup;
use crate::bridge::Output;
use crate::config::CopySettings;
use crate::model::{ErrorPolicy, Schema, TopicName};

pub struct Target {
    pub topic: TopicName,
    pub output: Output,
    /// Kafka topics with other settings have a `Target` of their own for the same topic.
    pub settings: Arc<CopySettings>,
    pub setup: Arc<Setup>,
    /// Runs while the target is written.
    pub tending: Option<Task>,
    /// See [`Client::dialled_owner`](crate::pulsar::Client::dialled_owner), of its first partition.
    pub owner: Option<String>,
    /// Zero is a topic that is not partitioned.
    pub partitions: Option<u32>,
    /// The question under way, and when it was asked.
    pub counting: Option<(Task, Instant)>,
    pub count_at: Instant,
    /// What producers open with, so that the topic never seems to be without a schema.
    pub opening_schema: Option<Arc<Schema>>,
    /// The request for a schema's version.
    pub registering: Option<Task>,
    pub refused_schemas: Vec<(Arc<Schema>, String)>,
    pub schema_failures: u32,
}

impl Target {
    pub fn new(
        (topic, output): (TopicName, Output),
        settings: Arc<CopySettings>,
        setup: Arc<Setup>,
    ) -> Self {
        Self {
            topic,
            output,
            settings,
            setup,
            tending: None,
            owner: None,
            partitions: None,
            counting: None,
            count_at: Instant::now(),
            opening_schema: None,
            registering: None,
            refused_schemas: Vec::new(),
            schema_failures: 0,
        }
    }

    /// The topic behind one of its partitions.
    pub fn partition(&self, index: u32) -> TopicName {
        self.topic.partition(index, self.partitions.unwrap_or(0))
    }

    pub fn pauses(&self) -> bool {
        matches!(self.settings.errors, ErrorPolicy::Pause)
    }

    pub fn suggest_schema(&mut self, schema: Option<Arc<Schema>>) {
        self.opening_schema = self.opening_schema.take().or(schema);
    }
}
