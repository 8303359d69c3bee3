//! Every key of a connector's file. These types are the one source of the parser, the JSON Schema
//! and the manual's key reference, so their comments are written for users.
//!
//! [`super::shape`] reads four extensions: `x-refused` (why a key cannot be honoured), `x-alias`
//! (a second name), `x-shorthand` (the key that a section given as a single value stands for) and
//! `x-verbatim` (text that is not trimmed).

mod tables;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

pub use self::tables::*;
use crate::convert::format::{Endianness, JsonSchemaType, KeyValueEncoding};
use crate::model::{Guarantee, Start};
use crate::pulsar::settings::PulsarOptions;
use crate::wire::Routing;

pub const COMMIT_INTERVAL_MS: i32 = 1000;

/// A value that is never looked at.
type Unused = Option<serde_json::Value>;

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct File {
    /// Names the connector in logs and metrics. Defaults to the file's name without its ending.
    pub name: Option<String>,
    /// A label of the metrics. It does not qualify `topicName`.
    #[serde_inline_default("public".into())]
    pub tenant: String,
    /// A label of the metrics. It does not qualify `topicName`.
    #[serde_inline_default("default".into())]
    pub namespace: String,
    /// Required. The Pulsar topic to write. `{topic}` stands for the Kafka topic, and `{1}` for the
    /// first group of `topicPattern`.
    pub topic_name: Option<String>,
    /// What a crash may cost. Defaults to `ATLEAST_ONCE`, and to `EFFECTIVELY_ONCE` for a
    /// `changelog` or `join`. A `non-persistent://` target allows only `ATMOST_ONCE`.
    pub processing_guarantees: Option<Guarantee>,
    /// How many members of the Kafka group this process runs, a thread each.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 256))]
    pub parallelism: u32,
    /// The Java connector that the file was written for: `KafkaBytesSource`, the default, or
    /// `KafkaStringSource`, which sends values as UTF-8 text. The package may be left out.
    pub class_name: Option<String>,
    /// Beats `producerConfig.batchBuilder`.
    pub batch_builder: Option<BatchBuilder>,
    /// Values for keys of `configs`, which they beat. A map in place of a value means the
    /// environment variable that has the key's name.
    #[serde(rename = "secrets")]
    #[schemars(extend("type" = "object"))]
    _secrets: Unused,
    /// What to read from Kafka, and how.
    pub configs: Option<Configs>,
    /// Where Pulsar is, and how to log in.
    #[serde(default)]
    pub pulsar: PulsarOptions,
    /// Lets a login go unencrypted to a system that the file has TLS settings for, and silences the
    /// warnings about such connections.
    #[serde(default)]
    pub allow_clear_login: bool,
    /// How messages are sent.
    #[serde(default)]
    pub producer_config: Producer,
    /// Creates a missing target through `pulsar.adminUrl`, with deduplication if the guarantee
    /// needs it. A topic that exists is left as it is. `{}` takes the defaults.
    pub create_topic: Option<CreateTopic>,
    /// Holds the subscription `kafka2pulsar` on a target whose messages nothing else would keep, and
    /// on the dead-letter topic. False removes it.
    #[serde_inline_default(true)]
    pub keep_messages: bool,
    /// What becomes of a record that can never be sent.
    #[serde(default)]
    pub errors: Errors,
    /// Turns upserts into a changelog with retractions. `{}` takes the defaults.
    pub changelog: Option<Changelog>,
    /// Joins `configs.topic`, the left table, with other topics. Not together with `changelog`.
    pub join: Option<Join>,
    #[serde(rename = "batchSourceConfig")]
    #[schemars(extend("x-refused" = "Kafka is read as a stream, not in scheduled batches"))]
    _batch_source_config: Unused,
    #[serde(flatten)]
    _worker: WorkerKeys,
}

impl File {
    pub fn is_table(&self) -> bool {
        self.changelog.is_some() || self.join.is_some()
    }
}

/// Keys that matter only to a Pulsar Functions worker, or to an editor.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "they are only accepted")]
struct WorkerKeys {
    #[serde(rename = "$schema")]
    schema: Unused,
    archive: Unused,
    source_type: Unused,
    schema_type: Unused,
    serde_class_name: Unused,
    resources: Unused,
    runtime_flags: Unused,
    custom_runtime_options: Unused,
    log_topic: Unused,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Configs {
    /// Required. Kafka brokers, each as `host:port`.
    pub bootstrap_servers: Option<Vec<String>>,
    /// Required. The consumer group, whose committed offsets are the connector's position.
    pub group_id: Option<String>,
    /// The Kafka topic. Give exactly one of `topic`, `topics` and `topicPattern`.
    pub topic: Option<String>,
    /// Several Kafka topics.
    pub topics: Option<Vec<String>>,
    /// A regular expression that a topic's whole name must match. Topics made later are picked up.
    /// Names that start with `__` never match.
    pub topic_pattern: Option<String>,
    /// Where a group with no offsets at all starts. With `none` it stops. Later topics, later
    /// partitions and offsets out of range always start at the earliest.
    #[serde(default)]
    pub auto_offset_reset: Start,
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
    /// `key` hashes keys as the Java connector does, and sends a keyless record to its Kafka
    /// partition modulo the target's count. `partition` does the latter for every record.
    #[serde(default)]
    pub routing: Routing,
    /// Changes nothing: offsets are committed only once Pulsar has confirmed their records.
    pub auto_commit_enabled: Option<bool>,
    /// The longest that a confirmed record waits for its offset to be committed. More than 1000
    /// acts as 1000.
    #[serde_inline_default(COMMIT_INTERVAL_MS)]
    pub auto_commit_interval_ms: i32,
    /// How long Kafka waits for a silent member before it hands its partitions on.
    #[serde_inline_default(30000)]
    #[schemars(range(min = 1))]
    pub session_timeout_ms: u32,
    /// Must be below `sessionTimeoutMs`.
    #[serde_inline_default(3000)]
    #[schemars(range(min = 1))]
    pub heartbeat_interval_ms: u32,
    /// Kafka's `fetch.min.bytes`.
    #[schemars(range(min = 1))]
    pub fetch_min_bytes: Option<u32>,
    /// Kafka's `security.protocol`.
    pub security_protocol: Option<String>,
    /// Kafka's `sasl.mechanism`.
    pub sasl_mechanism: Option<String>,
    /// Kafka's `sasl.jaas.config`.
    pub sasl_jaas_config: Option<String>,
    /// Kafka's `ssl.enabled.protocols`.
    pub ssl_enabled_protocols: Option<Vec<String>>,
    /// Kafka's `ssl.endpoint.identification.algorithm`. Empty means unset here, and so does not
    /// turn the host name check off.
    pub ssl_endpoint_identification_algorithm: Option<String>,
    /// Kafka's `ssl.truststore.location`.
    pub ssl_truststore_location: Option<String>,
    /// Kafka's `ssl.truststore.password`.
    pub ssl_truststore_password: Option<String>,
    /// Properties of the Kafka client, by Java's names or librdkafka's, and of the schema
    /// registry's client. The keys above beat them.
    #[serde(default)]
    pub consumer_config_properties: BTreeMap<String, String>,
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
    /// `time`. Defaults to the Kafka topic's retention.
    #[schemars(extend("x-shorthand" = "time"))]
    pub retention: Option<Retention>,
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
