//! Which Kafka record a message came from, by its properties.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::config::{Connector, CopySettings};
use crate::convert::message::{event_time, property};
use crate::model::{Properties, Record, TopicPartition, Topics};
use crate::pulsar::reader::Stored;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin<'a> {
    pub topic: Option<&'a str>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// Where the record was split into lines.
    pub line: Option<u32>,
    /// See [`property::LATE`].
    pub is_late: bool,
}

impl<'a> Origin<'a> {
    pub fn of(properties: &'a Properties) -> Self {
        let mut origin = Self::default();
        let is = |name: &[u8], wanted: &str| name == wanted.as_bytes();
        for (name, value) in properties.iter_bytes() {
            let text = || str::from_utf8(value).unwrap_or_default();
            match name {
                _ if is(name, property::TOPIC) => origin.topic = Some(text()),
                _ if is(name, property::PARTITION) => {
                    origin.partition = text().parse().ok().filter(|it| *it >= 0)
                }
                _ if is(name, property::OFFSET) => {
                    origin.offset = text().parse().ok().filter(|it| *it >= 0)
                }
                _ if is(name, property::LINE) => origin.line = text().parse().ok(),
                _ => origin.is_late |= is(name, property::LATE),
            }
        }
        origin
    }
}

/// One Kafka record. Its timestamp tells it from that of a topic which has been made anew.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[display("{topic} partition {partition} offset {offset}")]
pub struct RecordId {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970, or zero for none.
    pub timestamp: u64,
}

impl RecordId {
    pub fn of(record: &Record) -> Self {
        let Record { topic, partition, offset, .. } = *record;
        Self { topic: topic.into(), partition, offset, timestamp: event_time(record).unwrap_or(0) }
    }

    /// `implied_topic` stands in where the message names none.
    pub fn of_copy(message: &Stored, implied_topic: Option<&str>) -> Option<Self> {
        let Origin { topic, partition, offset, .. } = Origin::of(&message.properties);
        let (topic, timestamp) =
            (topic.or(implied_topic)?.into(), message.event_time_ms.unwrap_or(0));
        Some(Self { topic, partition: partition?, offset: offset?, timestamp })
    }
}

/// Whether a message was published to Pulsar directly, as far as its properties tell.
pub fn is_native(properties: &Properties) -> bool {
    !properties.iter_bytes().any(|(name, _)| name.starts_with(property::RESERVED_PREFIX.as_bytes()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traced {
    /// `partition` is the number that the [`Tracer`] was given for it.
    Ours {
        partition: usize,
        offset: i64,
        line: u32,
        is_late: bool,
    },
    /// From a Kafka partition that it was not given.
    Foreign,
    NoOrigin,
}

pub struct Tracer<'a> {
    indexes: HashMap<(&'a str, i32), usize>,
    /// The topic that messages need not name, as no other goes to their target.
    implied_topic: Option<&'a str>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        connector: &Connector,
        partitions: impl IntoIterator<Item = (usize, &'a TopicPartition)>,
    ) -> Self {
        let mut partitions = partitions.into_iter().peekable();
        let first = partitions.peek().map(|(_, at)| at.topic.as_str());
        Self {
            indexes: partitions.map(|(index, at)| ((&*at.topic, at.partition), index)).collect(),
            implied_topic: first.filter(|it| !connector.settings_of(it).metadata.topic),
        }
    }

    pub fn trace(&self, properties: &Properties) -> Traced {
        let Origin { topic, partition, offset, line, is_late } = Origin::of(properties);
        let (Some(topic), Some(partition), Some(offset)) =
            (topic.or(self.implied_topic), partition, offset)
        else {
            return Traced::NoOrigin;
        };
        let ours =
            |&partition| Traced::Ours { partition, offset, line: line.unwrap_or(0), is_late };
        self.indexes.get(&(topic, partition)).map_or(Traced::Foreign, ours)
    }
}

pub fn refuse_tables(connector: &Connector, command: &str) -> Result<()> {
    match connector.table {
        None => Ok(()),
        Some(_) => Err(Error::Usage(format!(
            "{} is a changelog or join, whose messages are not copies of records, so {command} does \
             not apply to it",
            connector.name
        ))),
    }
}

pub fn require_origin(connector: &Connector, command: &str) -> Result<()> {
    refuse_tables(connector, command)?;
    connector.all_settings().try_for_each(|it| require_origin_of(connector, it, command))
}

fn require_origin_of(connector: &Connector, settings: &CopySettings, command: &str) -> Result<()> {
    if settings.target.text.starts_with("non-persistent://") {
        return Err(Error::Usage(format!(
            "{command} has nothing to read: {} keeps no messages",
            settings.target.text
        )));
    }
    let is_topic_implied = settings.target.text.contains("{topic}")
        || matches!(&connector.source.topics, Topics::Named(names) if names.len() == 1);
    let metadata = settings.metadata;
    if metadata.partition && metadata.offset && (metadata.topic || is_topic_implied) {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "{command} needs the origin properties, which {} does not write. Keep topic, partition and \
         offset in configs.metadata, or set copyHeadersEnabled to true",
        connector.name
    )))
}

pub fn lacking(count: u64) -> String {
    format!(
        "messages lack the origin properties {}, {} and {} ({count} of them)",
        property::TOPIC,
        property::PARTITION,
        property::OFFSET
    )
}
