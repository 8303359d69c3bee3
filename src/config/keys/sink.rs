//! The keys of a sink's file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{Errors, Retention, Routing, Security, Unused};
use crate::convert::format::Endianness;
use crate::pulsar::settings::PulsarOptions;

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SinkFile {
    /// Names the sink in logs and metrics. Defaults to the file's name without its ending.
    pub name: Option<String>,
    /// A label of the metrics, and part of the subscription's default name.
    #[serde_inline_default("public".into())]
    pub tenant: String,
    /// The same.
    #[serde_inline_default("default".into())]
    pub namespace: String,
    /// The Pulsar topics to read.
    #[serde(default)]
    pub inputs: Vec<String>,
    /// A namespace and a regular expression for whole names in it, as in
    /// `persistent://public/default/orders-.*`. Topics made later are picked up.
    pub topics_pattern: Option<String>,
    /// More inputs, each with a section that may say `regexPattern: true`.
    #[serde(default)]
    pub input_specs: BTreeMap<String, InputSpec>,
    /// More inputs. The values have no effect.
    #[serde(default)]
    pub topic_to_schema_type: BTreeMap<String, Unused>,
    /// The same.
    #[serde(default)]
    pub topic_to_serde_class_name: BTreeMap<String, Unused>,
    /// The subscription, which is the sink's position. Defaults to `TENANT/NAMESPACE/NAME`.
    pub source_subscription_name: Option<String>,
    /// Where a new subscription starts. Topics and partitions made later start at the earliest.
    #[serde(default)]
    pub source_subscription_position: SubscriptionPosition,
    /// What a crash may cost. `MANUAL` is `ATLEAST_ONCE`.
    #[serde(default)]
    pub processing_guarantees: SinkGuarantee,
    /// How many threads share the partitions. Under `EFFECTIVELY_ONCE`, its value at the first run
    /// fixes the number of tasks, which all instances then share.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 256))]
    pub parallelism: u32,
    /// `KafkaBytesSink`, if it is given.
    pub class_name: Option<String>,
    /// With `maxMessageRetries`, the same as `errors.policy: dead-letter` with this topic.
    pub dead_letter_topic: Option<String>,
    /// See `deadLetterTopic`. Outages are waited out, and a bad message is tried once.
    pub max_message_retries: Option<i32>,
    /// As for a source.
    #[serde(rename = "secrets")]
    #[schemars(extend("type" = "object"))]
    _secrets: Unused,
    /// What to write to Kafka, and how.
    pub configs: Option<SinkConfigs>,
    /// As for a source.
    #[serde(default)]
    pub pulsar: PulsarOptions,
    /// As for a source.
    #[serde(default)]
    pub allow_clear_login: bool,
    /// Creates a missing Kafka topic. `{}` takes the defaults.
    pub create_topic: Option<CreateKafkaTopic>,
    /// As for a source. `deadLetterTopic` defaults to the input with `-NAME-dlq` added.
    #[serde(default)]
    pub errors: Errors,
    /// Writes messages that a source has read from a Kafka topic of the target's name. It is for
    /// two topics that only share a name.
    #[serde(default)]
    pub allow_loop: bool,
    /// The most that the sink writes in this process, as in `5000/s` or `20MiB/s`.
    pub rate_limit: Option<String>,
    /// Copies nothing. The subscription keeps its place.
    #[serde(default)]
    pub paused: bool,
    #[serde(rename = "transformFunction")]
    #[schemars(extend("x-refused" = "it is Java code, which cannot run here"))]
    _transform_function: Unused,
    #[serde(flatten)]
    _worker: WorkerKeys,
}

/// Keys that matter only to a Pulsar Functions worker, or that ask for less than a sink gives.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "they are only accepted")]
struct WorkerKeys {
    #[serde(rename = "$schema")]
    schema: Unused,
    archive: Unused,
    sink_type: Unused,
    resources: Unused,
    runtime_flags: Unused,
    custom_runtime_options: Unused,
    log_topic: Unused,
    retain_ordering: Unused,
    retain_key_ordering: Unused,
    auto_ack: Unused,
    cleanup_subscription: Unused,
    timeout_ms: Unused,
    negative_ack_redelivery_delay_ms: Unused,
    topic_to_schema_properties: Unused,
    transform_function_class_name: Unused,
    transform_function_config: Unused,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "most are only accepted")]
pub struct InputSpec {
    /// Whether the entry's name is a pattern.
    #[serde(default)]
    #[schemars(extend("x-alias" = "isRegexPattern"))]
    pub regex_pattern: bool,
    #[schemars(extend("x-refused" = "a sink does not decrypt messages"))]
    crypto_config: Unused,
    #[schemars(extend("x-refused" = "it is Java code, which cannot run here"))]
    message_payload_processor_config: Unused,
    schema_type: Unused,
    serde_class_name: Unused,
    schema_properties: Unused,
    consumer_properties: Unused,
    receiver_queue_size: Unused,
    pool_messages: Unused,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
pub enum SubscriptionPosition {
    #[default]
    Latest,
    Earliest,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SinkGuarantee {
    #[default]
    AtleastOnce,
    EffectivelyOnce,
    AtmostOnce,
    Manual,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SinkConfigs {
    /// Required. Kafka brokers, each as `host:port`.
    pub bootstrap_servers: Option<Vec<String>>,
    /// Required. The Kafka topic. `{topic}` stands for the Pulsar topic's own name.
    pub topic: Option<String>,
    /// The format of keys: a serializer's class, or a short name such as `long`.
    #[serde_inline_default("bytes".into())]
    pub key_serializer_class: String,
    /// The format of values: a serializer's class, or a short name such as `avro`.
    #[serde_inline_default("bytes".into())]
    pub value_serializer_class: String,
    /// The charset of a `variant` or `string` value in Kafka, by its Java name. Defaults to UTF-8.
    #[serde(rename = "raw.charset")]
    pub charset: Option<String>,
    /// The byte order of the number formats in Kafka.
    #[serde(default, rename = "raw.endianness")]
    pub endianness: Endianness,
    /// What records carry as headers. Defaults to `topic`, `message-id` and `header-list`; `[]` is
    /// nothing.
    pub metadata: Option<Vec<SinkMetadataEntry>>,
    /// Gives the Java sink's headers in place of `metadata`: none, or each property as it is.
    pub copy_headers_enabled: Option<bool>,
    /// `key` puts a key where Java's producer does, and a keyless message in its Pulsar partition
    /// modulo the topic's count. `partition` does the latter for every message.
    #[serde(default)]
    pub routing: Routing,
    /// Always acts as `all`.
    pub acks: Option<String>,
    /// The most bytes in a batch. Defaults to the topic's limit, up to 1 MB.
    #[schemars(range(min = 1))]
    pub batch_size: Option<u32>,
    /// A larger record is bad. Defaults to the topic's `max.message.bytes`.
    #[schemars(range(min = 1))]
    pub max_request_size: Option<u32>,
    #[serde(flatten)]
    pub security: Security,
    /// Properties of the Kafka client, and of the schema registry's. The keys above beat them.
    #[serde(default)]
    pub producer_config_properties: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SinkMetadataEntry {
    Topic,
    MessageId,
    HeaderList,
    MultiHeaders,
    Headers,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
pub struct CreateKafkaTopic {
    /// A number up to 10,000, or `pulsar` for as many as the input has.
    #[serde_inline_default("pulsar".into())]
    pub partitions: String,
    /// As for a source. Defaults to `infinite`, as Kafka would at once delete a backlog that is
    /// older than its retention.
    #[schemars(extend("x-shorthand" = "time"))]
    pub retention: Option<Retention>,
    /// Whether Kafka compacts the topic.
    #[serde(default)]
    pub compaction: bool,
}
