//! What the first records would become. Nothing is sent, committed or joined.

mod sample;

use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::convert::{Converters, route};
use super::kafka::{Kafka, Partition};
use super::servers::Servers;
use super::{Place, Result};
use crate::config::{Connector, ErrorPolicy, NewPartitions, Topics};
use crate::message::Message;
use crate::pulsar::{Compressor, Single, TopicName};
use crate::record::{BadRecord, Record};

/// One Kafka record, and what comes of it.
#[derive(Serialize)]
pub struct Previewed {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub messages: Vec<Shown>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad: Option<Bad>,
}

#[derive(Serialize)]
pub struct Bad {
    pub cause: String,
    /// What the error policy does about it.
    pub fate: String,
}

#[derive(Serialize)]
pub struct Shown {
    pub target: String,
    /// `None` where the target has no partitions, or their number is not known.
    pub target_partition: Option<usize>,
    pub key: Box<RawValue>,
    pub value: Box<RawValue>,
    pub schema: ShownSchema,
    pub event_time: Option<String>,
    pub properties: Map<String, Value>,
}

#[derive(Serialize)]
pub struct ShownSchema {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub name: Option<String>,
}

pub fn preview(connector: &Connector, from: Place, count: usize) -> Result<Vec<Previewed>> {
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    let partitions = kafka.partitions()?;
    let mut viewer = Viewer::new(connector, &servers, &partitions);
    let mut converters = Converters::new(connector, servers.registry.clone());
    let mut preview = |record: &Record| {
        let outcome = converters.convert(record, |mut messages| {
            (0..messages.len()).map(|index| viewer.show(record, messages.get(index))).collect()
        })?;
        viewer.previewed(record, outcome)
    };
    let sample = sample::oldest(&kafka, &partitions, from, count)?;
    sample.iter().map(|sampled| sampled.with_record(&mut preview)).collect()
}

/// The messages of a record, or why it has none.
type Outcome = std::result::Result<Vec<std::result::Result<Shown, BadRecord>>, BadRecord>;

struct Viewer<'a> {
    connector: &'a Connector,
    servers: &'a Servers,
    partitions: &'a [Partition],
    partition_counts: HashMap<TopicName, Option<usize>>,
    /// `None` if Pulsar does not answer. A preview is of use without it.
    size_limit: Option<usize>,
}

impl<'a> Viewer<'a> {
    fn new(connector: &'a Connector, servers: &'a Servers, partitions: &'a [Partition]) -> Self {
        let size_limit = servers.pulsar.max_message_bytes().inspect_err(|error| {
            tracing::warn!("{error}; the target's partitions and size limit are not known");
        });
        Self {
            connector,
            servers,
            partitions,
            partition_counts: HashMap::new(),
            size_limit: size_limit.ok(),
        }
    }

    fn previewed(&self, record: &Record, outcome: Outcome) -> Result<Previewed> {
        let (messages, bad) = match outcome.and_then(|shown| shown.into_iter().collect()) {
            Ok(messages) => (messages, None),
            Err(BadRecord { cause, .. }) => {
                (Vec::new(), Some(Bad { cause, fate: self.fate(record)? }))
            }
        };
        let Record { topic, partition, offset, .. } = *record;
        Ok(Previewed { topic: topic.to_owned(), partition, offset, messages, bad })
    }

    fn fate(&self, record: &Record) -> Result<String> {
        Ok(
            match (
                self.connector.dead_letter_topic_of(self.named_after(record))?,
                &self.connector.errors,
            ) {
                (Some(topic), _) => format!("goes to {topic}"),
                (None, ErrorPolicy::Skip) => "is skipped".into(),
                (None, _) => "stops the connector".into(),
            },
        )
    }

    /// The Kafka topic that stands for `{topic}`. In a join that is the left one.
    fn named_after<'r>(&'r self, record: &Record<'r>) -> &'r str {
        match &self.connector.source.topics {
            Topics::Named(names) if names.len() == 1 => &names[0],
            _ => record.topic,
        }
    }

    fn show(&mut self, record: &Record, message: Message) -> std::result::Result<Shown, BadRecord> {
        let unshowable = |cause| BadRecord::new("preview", cause);
        self.check_size(&message)?;
        let target = self.connector.target_of(self.named_after(record)).map_err(unshowable)?;
        let count = self.partition_count(&target, record);
        let (key, value) = message.to_json().map_err(unshowable)?;
        let time = |unix_ms: u64| {
            jiff::Timestamp::from_millisecond(unix_ms.cast_signed())
                .map_or(unix_ms.to_string(), |it| it.to_string())
        };
        Ok(Shown {
            target: target.to_string(),
            target_partition: count
                .map(|count| route(self.connector.routing, message.key, record.partition, count)),
            key,
            value,
            schema: ShownSchema {
                kind: message.schema.map_or("BYTES", |schema| schema.kind.java_name()),
                name: message.schema.map(|schema| schema.name.clone()),
            },
            event_time: message.event_time_ms.map(time),
            properties: message
                .properties
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        })
    }

    fn check_size(&self, message: &Message) -> std::result::Result<(), BadRecord> {
        let Some(limit) = self.size_limit.filter(|_| !self.connector.producer.chunking) else {
            return Ok(());
        };
        let size =
            Single::new(message, &mut Compressor::new(self.connector.producer.compression)).size();
        match size > limit {
            true => Err(BadRecord::new(
                "too_large",
                format!(
                    "it takes {size} bytes, and Pulsar's limit is {limit}. Set producerConfig.chunkingEnabled"
                ),
            )),
            false => Ok(()),
        }
    }

    fn partition_count(&mut self, target: &TopicName, record: &Record) -> Option<usize> {
        self.size_limit?;
        if let Some(known) = self.partition_counts.get(target) {
            return *known;
        }
        let to_be_created =
            self.connector.create_topic.as_ref().map(|create| match create.partitions {
                NewPartitions::Count(count) => count as usize,
                NewPartitions::AsInKafka => self
                    .partitions
                    .iter()
                    .filter(|it| it.at.topic == self.named_after(record))
                    .count(),
            });
        let count = match self.servers.pulsar.partitions(target) {
            Ok(Some(topics)) => {
                topics.first().filter(|first| *first != target).map(|_| topics.len())
            }
            Ok(None) => to_be_created.filter(|count| *count > 0),
            Err(error) => {
                tracing::warn!("{error}; the partitions of {target} are not known");
                None
            }
        };
        *self.partition_counts.entry(target.clone()).or_insert(count)
    }
}
