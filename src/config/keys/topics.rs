//! The keys that an entry of `overrides` may set for its topics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::Unused;
use crate::convert::format::{Endianness, JsonSchemaType, KeyValueEncoding};
use crate::wire::KeyHash;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "its sections are read once they lie over the file's")]
pub struct Override {
    /// The Kafka topics that it is for. Give this or `topicPattern`.
    #[schemars(extend("x-alias" = "topic"))]
    pub topics: Option<Vec<String>>,
    /// A regular expression that a topic's whole name must match.
    pub topic_pattern: Option<String>,
    /// As at the top level. `{1}` is the first group of this entry's `topicPattern`, or of the
    /// file's if that has none.
    pub topic_name: Option<String>,
    /// The keys of `configs` from `keyDeserializationClass` to `keyHash`.
    configs: Option<TopicConfigs>,
    /// As at the top level.
    producer_config: Option<Producer>,
    /// As at the top level.
    create_topic: Option<CreateTopic>,
    /// As at the top level.
    errors: Option<Errors>,
    /// As at the top level.
    mirror: Option<bool>,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicConfigs {
    /// The format of keys: a deserializer's class, or a short name such as `long`.
    #[serde_inline_default("string".into())]
    pub key_deserialization_class: String,
    /// The format of values: a deserializer's class, or a short name such as `avro`.
    #[serde_inline_default("bytes".into())]
    pub value_deserialization_class: String,
    /// How key and value are combined. `AUTO` makes a `string` key the message key, and any other
    /// a `SEPARATED` KeyValue. `NONE` makes the key's bytes a binary message key.
    #[serde(default)]
    pub key_value_encoding: KeyValueEncoding,
    /// The Pulsar schema that `json`, `json-schema` and `variant` declare.
    #[serde(default)]
    pub json_schema_type: JsonSchemaType,
    /// The charset of a `variant` or `string` value in Kafka, by its Java name. Defaults to UTF-8.
    #[serde(rename = "raw.charset")]
    pub charset: Option<String>,
    /// Splits a `variant` or `string` value into a message a line. `\n`, `\r`, `\t` and `\\` are
    /// escapes however the value is quoted.
    #[serde(rename = "raw.line-delimiter")]
    #[schemars(extend("x-verbatim" = true))]
    pub line_delimiter: Option<String>,
    /// The byte order of the number formats in Kafka.
    #[serde(default, rename = "raw.endianness")]
    pub endianness: Endianness,
    /// What messages carry as properties. Defaults to `topic`, `partition`, `offset`, `schema-id`
    /// and `header-list`; `[]` is nothing. `multi-headers` is another name for `header-list`.
    pub metadata: Option<Vec<MetadataEntry>>,
    /// Gives the Java connector's properties in place of `metadata`: none, or origin and headers in
    /// base64.
    pub copy_headers_enabled: Option<bool>,
    /// `key` hashes keys, and sends a keyless record to its Kafka
    /// partition modulo the target's count. `partition` does the latter for every record.
    #[serde(default)]
    pub routing: Routing,
    /// The hash of `routing: key`. Give that of the producers that will move to Pulsar, and each key
    /// stays in its partition. `java` is the default of Pulsar's Java client, `go` of Go's, and
    /// `boost` of Python's and C++'s. `murmur3` is Pulsar IO's.
    #[serde(default)]
    pub key_hash: KeyHash,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    #[default]
    Key,
    Partition,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MetadataEntry {
    Topic,
    Partition,
    Offset,
    SchemaId,
    TimestampType,
    HeaderList,
    MultiHeaders,
    Headers,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Producer {
    /// The codec of each batch. Defaults to `LZ4`. Pulsar before 4.2 can fail to compact compressed
    /// batches, so the default is `NONE` for a compacted topic there, and for a `changelog` or
    /// `join`.
    pub compression_type: Option<Compression>,
    /// `KEY_BASED` batches only consecutive records of one key, for `Key_Shared` consumers. It is
    /// the default while `pulsar.adminUrl` shows such a subscription.
    pub batch_builder: Option<BatchBuilder>,
    /// A subscription made with the producer, so that Pulsar keeps messages until a consumer comes.
    pub initial_subscription_name: Option<String>,
    /// Sends a record over the broker's size limit in chunks. Otherwise it is a bad record.
    #[serde(default)]
    pub chunking_enabled: bool,
    /// Caps unconfirmed messages. With 0 only `--memory-limit` does.
    #[serde(default)]
    pub max_pending_messages: u32,
    /// Beats `maxPendingMessages`, unless it is 0.
    #[serde(default)]
    pub max_pending_messages_across_partitions: u32,
    /// When a batch is sent. A number of 0 or less means the default.
    #[serde(default)]
    pub batching_config: Batching,
    #[serde(rename = "cryptoConfig")]
    #[schemars(extend("x-refused" = "messages would reach Pulsar unencrypted"))]
    _crypto_config: Unused,
    #[serde(rename = "useThreadLocalProducers")]
    _use_thread_local_producers: Unused,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Compression {
    Lz4,
    None,
    Zlib,
    Zstd,
    Snappy,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum BatchBuilder {
    Default,
    KeyBased,
}

#[derive(Deserialize, JsonSchema, smart_default::SmartDefault)]
#[serde(default, rename_all = "camelCase")]
pub struct Batching {
    /// False sends each message alone.
    #[default(true)]
    pub enabled: bool,
    /// The longest that a message waits for its batch to fill.
    #[default(crate::model::Batching::default().max_delay.as_millis() as i32)]
    pub batching_max_publish_delay_ms: i32,
    /// The most messages in a batch. With this and `batchingMaxBytes` unset, a batch is full at
    /// 2,000 messages or 512 KiB, and under `EFFECTIVELY_ONCE` grows on while it waits for a
    /// receipt.
    pub batching_max_messages: i32,
    /// The most bytes in a batch, before compression.
    pub batching_max_bytes: i32,
    /// Beats both other `batchBuilder` keys.
    pub batch_builder: Option<BatchBuilder>,
    #[serde(rename = "roundRobinRouterBatchingPartitionSwitchFrequency")]
    _switch_frequency: Unused,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateTopic {
    /// A number up to 10,000, or `kafka` for as many as the Kafka topic has. 0 makes a topic without
    /// partitions.
    #[serde_inline_default("kafka".into())]
    pub partitions: String,
    /// The topic's own rule for new versions of its schema.
    pub schema_compatibility: Option<Compatibility>,
    /// How much Pulsar keeps of what every subscription has acknowledged. A single value stands for
    /// `time`, and `kafka` for the Kafka topic's time and size. Defaults to at least those.
    #[schemars(extend("x-shorthand" = "time"))]
    pub retention: Option<Retention>,
    /// Whether Pulsar compacts the topic: `true`, `false`, or `kafka` for as Kafka does. Defaults to
    /// the namespace's policy.
    pub compaction: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Compatibility {
    AlwaysCompatible,
    AlwaysIncompatible,
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

#[derive(Deserialize, JsonSchema)]
pub struct Retention {
    /// A time with its unit, such as `7d`. Defaults to `infinite`.
    pub time: Option<String>,
    /// A size with its unit, such as `10GiB`. Defaults to `infinite`.
    pub size: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Errors {
    /// `stop` delivers all before the record and fails. `pause` holds its partition there, and
    /// tries again. `skip` logs and counts it. `dead-letter` sends it whole to `deadLetterTopic`.
    #[serde(default)]
    pub policy: Policy,
    /// Defaults to `topicName` with `-dlq` added. Takes `{topic}` and `{1}` too.
    pub dead_letter_topic: Option<String>,
    /// Under `skip` or `dead-letter`, how many bad records of one partition may come in a row. The
    /// next stops the connector. No limit by default.
    #[schemars(range(min = 1))]
    pub max_consecutive: Option<u32>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    #[default]
    Stop,
    Pause,
    Skip,
    DeadLetter,
}
