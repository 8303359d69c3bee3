//! How a Kafka topic is copied: all that an entry of `overrides` may change.

use std::collections::BTreeMap;

use super::Echoes;
use crate::convert::format::{Endianness, Format, Formats, KeyValueEncoding, Side};
use crate::model::{Batching, ErrorPolicy, Metadata, Retention, TopicName, TopicTemplate};
use crate::wire::{Compression, KeyHash, Routing};

#[derive(Debug)]
pub struct CopySettings {
    pub formats: Formats,
    pub metadata: Metadata,
    pub target: TopicTemplate,
    pub routing: Routing,
    pub producer: ProducerSettings,
    pub create_topic: Option<CreateTopic>,
    pub errors: ErrorPolicy,
    pub max_consecutive: Option<u32>,
    pub echoes: Echoes,
}

impl CopySettings {
    pub fn dead_letter_topic(&self) -> Option<&TopicTemplate> {
        if let ErrorPolicy::DeadLetter(topic) = &self.errors { Some(topic) } else { None }
    }

    /// A hash of all that decides a record's lane and sequence ids. This is committed to Kafka, so
    /// the text that is hashed must never be reworded.
    pub(super) fn fingerprint(&self, target: &TopicName, has_lanes: bool) -> u64 {
        let is_swapped = self.routing != Routing::Partition
            && self.formats.endianness == Endianness::Little
            && matches!(
                self.formats.key,
                Format::Short | Format::Int | Format::Long | Format::Float | Format::Double
            );
        self.hash(target, has_lanes, (self.routing, is_swapped))
    }

    /// The first release left out the byte order of keys, and had only one hash for them.
    pub(super) fn first_fingerprint(&self, target: &TopicName, has_lanes: bool) -> u64 {
        let is_by_key = self.routing != Routing::Partition;
        let routing = if is_by_key { Routing::Key(KeyHash::Murmur3) } else { Routing::Partition };
        self.hash(target, has_lanes, (routing, false))
    }

    fn hash(&self, target: &TopicName, has_lanes: bool, (by, is_swapped): (Routing, bool)) -> u64 {
        let formats = &self.formats;
        let routing = match (by, formats.key_value_encoding) {
            (Routing::Partition, _) => "partition",
            (Routing::Key(_), KeyValueEncoding::Auto) => "key",
            (Routing::Key(_), KeyValueEncoding::Separated) => "separated key",
            (Routing::Key(_), KeyValueEncoding::Inline) => "inline key",
            (Routing::Key(_), KeyValueEncoding::None) => "binary key",
        };
        let read_as =
            |side| format!("{} {}", formats.of(side).name(), formats.charset_of(side).name());
        let key = if by == Routing::Partition { String::new() } else { read_as(Side::Key) };
        let lines = formats.delimiter_of(Side::Value).map(|it| read_as(Side::Value) + " " + it);
        let lines = lines.unwrap_or_default();
        let order = if is_swapped { "\nlittle-endian" } else { "" };
        let hash = match by {
            Routing::Partition | Routing::Key(KeyHash::Murmur3) => "",
            Routing::Key(KeyHash::Java) => "\njava",
            Routing::Key(KeyHash::Go) => "\ngo",
            Routing::Key(KeyHash::Boost) => "\nboost",
        };
        let text = format!("{target}\n{has_lanes}\n{routing}\n{key}\n{lines}{order}{hash}");
        xxhash_rust::xxh3::xxh3_64(text.as_bytes())
    }
}

#[derive(Clone, Debug)]
pub struct ProducerSettings {
    pub compression: Compression,
    /// Whether the file names the codec, which then holds for a compacted target too.
    pub is_compression_chosen: bool,
    /// `None` sends each message alone.
    pub batching: Option<Batching>,
    pub chunking: bool,
    pub initial_subscription: Option<String>,
    /// `maxPendingMessages` and its kin: a cap on unconfirmed messages, beside the byte budget.
    pub max_pending_messages: Option<usize>,
    /// Shown in the broker's statistics for each producer.
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CreateTopic {
    /// Zero makes a topic that is not partitioned.
    pub partitions: OrKafka<u32>,
    pub retention: Option<OrKafka<Retention>>,
    pub compaction: Option<OrKafka<bool>>,
    /// A name of Pulsar's `SchemaCompatibilityStrategy`.
    pub schema_compatibility: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OrKafka<T> {
    Given(T),
    #[default]
    AsInKafka,
}

impl<T> OrKafka<T> {
    pub fn or(self, in_kafka: T) -> T {
        if let Self::Given(given) = self { given } else { in_kafka }
    }
}
