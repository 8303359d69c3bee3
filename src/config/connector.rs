//! What a connector's file means, once it has been checked.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bridge::{Checkpoint, Destination, LaterFormat};
use crate::convert::format::{Endianness, Format, Formats, KeyValueEncoding, Side};
use crate::kafka::settings::KafkaClientSettings;
use crate::model::{Batching, Guarantee, Metadata, Retention, Start, TopicName, Topics};
use crate::pulsar::keeping::KeepMessages;
use crate::pulsar::settings::PulsarSettings;
use crate::registry::RegistrySettings;
use crate::table::TableSettings;
use crate::wire::{Compression, Routing};

#[derive(Clone, Debug)]
pub struct Connector {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
    /// Group members in this process.
    pub parallelism: usize,
    pub guarantee: Guarantee,
    pub source: Source,
    pub formats: Formats,
    pub registry: Option<RegistrySettings>,
    pub metadata: Metadata,
    pub target: TopicTemplate,
    pub routing: Routing,
    pub producer: ProducerSettings,
    pub pulsar: PulsarSettings,
    pub create_topic: Option<CreateTopic>,
    /// Whether the bridge holds a subscription where nothing else would keep its messages.
    pub keep_messages: bool,
    pub errors: ErrorPolicy,
    pub table: Option<TableSettings>,
}

impl Connector {
    /// The Pulsar topic that `kafka_topic` is copied to.
    pub fn target_of(&self, kafka_topic: &str) -> Result<TopicName, String> {
        self.target.expand(kafka_topic, &self.source.topics)
    }

    pub fn keeping(&self) -> KeepMessages {
        KeepMessages::new(self.keep_messages, self.producer.initial_subscription.as_deref())
    }

    /// A hash of all that decides a record's lane and sequence ids.
    pub fn fingerprint(&self, target: &TopicName) -> u64 {
        let is_swapped = self.routing == Routing::Key
            && self.formats.endianness == Endianness::Little
            && matches!(
                self.formats.key,
                Format::Short | Format::Int | Format::Long | Format::Float | Format::Double
            );
        self.hash(target, self.has_lanes(), if is_swapped { "\nlittle-endian" } else { "" })
    }

    /// A commit's checkpoint, as this release would have written it. The first release named no
    /// destination, and left the byte order of keys out of the fingerprint.
    pub fn checkpoint_in(
        &self,
        metadata: &str,
        target: &TopicName,
    ) -> Result<Option<Checkpoint>, LaterFormat> {
        let mut checkpoint = Checkpoint::parse(metadata)?;
        if let Some(Checkpoint { fingerprint, .. }) = &mut checkpoint
            && Destination::parse(metadata) == Destination::Unrecorded
            && *fingerprint == self.hash(target, self.has_lanes(), "")
        {
            *fingerprint = self.fingerprint(target);
        }
        Ok(checkpoint)
    }

    /// Whether a commit is known to be for another topic than `target`. Of the first release's
    /// commits, only the fingerprint can tell.
    pub fn has_other_target(&self, metadata: &str, target: &TopicName) -> bool {
        match (Destination::parse(metadata), Checkpoint::parse(metadata)) {
            (Destination::Unrecorded, Ok(Some(checkpoint))) => {
                [false, true].iter().all(|it| checkpoint.fingerprint != self.hash(target, *it, ""))
            }
            (stored, _) => stored.is_other_topic_than(&self.destination(target, None, false)),
        }
    }

    /// `owner` is the address that the target's broker is dialled at, if that is known.
    pub fn destination(
        &self,
        target: &TopicName,
        owner: Option<&str>,
        was_written: bool,
    ) -> Destination {
        let hosts = self.pulsar.service.iter().map(|it| format!("{}:{}", it.host, it.port));
        let mut addresses: Vec<_> = hosts.collect();
        addresses.splice(1..1, owner.map(String::from));
        Destination::new(&target.to_string(), &addresses, was_written)
    }

    fn has_lanes(&self) -> bool {
        self.guarantee == Guarantee::EffectivelyOnce
    }

    /// This is committed to Kafka, so the text that is hashed must never be reworded.
    fn hash(&self, target: &TopicName, has_lanes: bool, byte_order: &str) -> u64 {
        let formats = &self.formats;
        let routing = match (self.routing, formats.key_value_encoding) {
            (Routing::Partition, _) => "partition",
            (Routing::Key, KeyValueEncoding::Auto) => "key",
            (Routing::Key, KeyValueEncoding::Separated) => "separated key",
            (Routing::Key, KeyValueEncoding::Inline) => "inline key",
            (Routing::Key, KeyValueEncoding::None) => "binary key",
        };
        let read_as =
            |side| format!("{} {}", formats.of(side).name(), formats.charset_of(side).name());
        let key = if self.routing == Routing::Key { read_as(Side::Key) } else { String::new() };
        let lines = formats.delimiter_of(Side::Value).map(|it| read_as(Side::Value) + " " + it);
        let lines = lines.unwrap_or_default();
        let text = format!("{target}\n{has_lanes}\n{routing}\n{key}\n{lines}{byte_order}");
        xxhash_rust::xxh3::xxh3_64(text.as_bytes())
    }

    /// Where the bad records of `kafka_topic` go, under `errors.policy: dead-letter`.
    pub fn dead_letter_topic_of(&self, kafka_topic: &str) -> Result<Option<TopicName>, String> {
        match &self.errors {
            ErrorPolicy::Stop | ErrorPolicy::Pause | ErrorPolicy::Skip => Ok(None),
            ErrorPolicy::DeadLetter(topic) => {
                topic.expand(kafka_topic, &self.source.topics).map(Some)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub client: KafkaClientSettings,
    pub group_id: String,
    pub topics: Topics,
    pub start: Start,
    /// The longest that a confirmed record waits for its offset to be committed.
    pub commit_interval: Duration,
}

/// A Pulsar topic name that may hold `{topic}` and `{1}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTemplate(pub String);

impl TopicTemplate {
    pub fn expand(&self, kafka_topic: &str, topics: &Topics) -> Result<TopicName, String> {
        let group = match topics {
            Topics::Pattern(pattern) => pattern.captures(kafka_topic).and_then(|all| all.get(1)),
            Topics::Named(_) => None,
        };
        let group = group.map_or("", |group| group.as_str());
        self.0.replace("{topic}", kafka_topic).replace("{1}", group).parse()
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

#[derive(Clone, Debug)]
pub enum ErrorPolicy {
    Stop,
    /// Holds the partition at the record, and tries it again.
    Pause,
    Skip,
    DeadLetter(TopicTemplate),
}

#[derive(Clone, Debug)]
pub struct CreateTopic {
    pub partitions: NewPartitions,
    pub retention: Option<Retention>,
    /// A name of Pulsar's `SchemaCompatibilityStrategy`.
    pub schema_compatibility: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewPartitions {
    /// Zero makes a topic that is not partitioned.
    Count(u32),
    AsInKafka,
}
