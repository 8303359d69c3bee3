//! What a connector's file means, once it has been checked.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bridge::{Checkpoint, Destination, LaterFormat};
use crate::convert::format::{Endianness, Format, Formats, KeyValueEncoding, Side};
use crate::convert::message::Converter;
use crate::kafka::settings::KafkaClientSettings;
use crate::kafka::{self, StandaloneConsumer};
use crate::model::{
    Batching, ErrorPolicy, Guarantee, Metadata, Retention, Start, TopicName, TopicTemplate, Topics,
};
use crate::pulsar::keeping::KeepMessages;
use crate::pulsar::settings::PulsarSettings;
use crate::registry::{Registry, RegistrySettings};
use crate::table::Plan;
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
    pub table: Option<Plan>,
}

impl Connector {
    /// The Pulsar topic that `kafka_topic` is copied to.
    pub fn target_of(&self, kafka_topic: &str) -> Result<TopicName, String> {
        self.target.expand(self.named_after(kafka_topic), &self.source.topics)
    }

    /// What `{topic}` stands for. A table has one target, whichever topic a record is of.
    pub fn named_after<'a>(&'a self, kafka_topic: &'a str) -> &'a str {
        let left = self.source.topics.names().first().filter(|_| self.table.is_some());
        left.map_or(kafka_topic, String::as_str)
    }

    /// What is copied to Pulsar: the user's topics, or a table's outbox.
    pub fn copied(&self) -> Source {
        let Some(Plan { names, .. }) = &self.table else { return self.source.clone() };
        Source {
            // The user's `isolation.level` is for the inputs.
            client: self.source.client.with(&[("isolation.level", "read_committed")]),
            group_id: names.outbox_group.clone(),
            topics: Topics::Named(vec![names.outbox.clone()]),
            start: Start::Earliest,
            commit_interval: self.source.commit_interval,
        }
    }

    /// The user's topics, a join's other tables among them.
    pub fn inputs(&self) -> Topics {
        let of_table = self.table.as_ref().map(|plan| Topics::Named(plan.input_topics()));
        of_table.unwrap_or_else(|| self.source.topics.clone())
    }

    /// The formats of what reaches Pulsar.
    pub fn output_formats(&self) -> Formats {
        self.table.as_ref().map_or_else(|| self.formats.clone(), Plan::output_formats)
    }

    pub fn converter(&self, registry: Option<&Registry>, kafka_topic: &str) -> Converter {
        Converter::new(&self.formats, self.metadata, registry.map(Registry::lookups), kafka_topic)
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
                topic.expand(self.named_after(kafka_topic), &self.source.topics).map(Some)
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

impl Source {
    /// A client that asks for this group, and fetches within `memory`.
    pub fn consumer(&self, memory: usize) -> Result<StandaloneConsumer, kafka::Error> {
        StandaloneConsumer::new(&self.client, &self.group_id, memory)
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
