//! Every key of a connector's file. These types are the one source of the parser, the JSON Schema
//! and the manual's key reference, so their comments are written for users.
//!
//! [`super::shape`] reads four extensions: `x-refused` (why a key cannot be honoured), `x-alias`
//! (a second name), `x-shorthand` (the key that a section given as a single value stands for) and
//! `x-verbatim` (text that is not trimmed).

mod sink;
mod tables;
mod topics;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

pub use self::sink::*;
pub use self::tables::*;
pub use self::topics::*;
use crate::model::{Guarantee, Start};
use crate::pulsar::settings::PulsarOptions;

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
    /// Other settings for some of the topics. The first entry that matches a topic lies over the
    /// file, key by key.
    #[serde(default)]
    pub overrides: Vec<Override>,
    /// The most that the connector reads from Kafka in this process: records, as in `5000/s`, or
    /// their uncompressed bytes, as in `20MiB/s`.
    pub rate_limit: Option<String>,
    /// Copies nothing. The group keeps its offsets.
    #[serde(default)]
    pub paused: bool,
    /// Also copies to the Kafka topic what others publish to its target from now on.
    #[serde(default)]
    pub mirror: bool,
    /// Copies records that a sink has read from a Pulsar topic of the target's name. It is for two
    /// topics that only share a name.
    #[serde(default)]
    pub allow_loop: bool,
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
    /// Topics to leave out, each a regular expression that must match a whole name.
    #[serde(default)]
    pub exclude_topics: Vec<String>,
    /// Where a group with no offsets at all starts. With `none` it stops. Later topics, later
    /// partitions and offsets out of range always start at the earliest.
    #[serde(default)]
    pub auto_offset_reset: Start,
    #[serde(flatten)]
    pub topic_configs: TopicConfigs,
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
    #[serde(flatten)]
    pub security: Security,
    /// Properties of the Kafka client, by Java's names or librdkafka's, and of the schema
    /// registry's client. The keys above beat them.
    #[serde(default)]
    pub consumer_config_properties: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Security {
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
}
