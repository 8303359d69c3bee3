//! The names of the properties that the bridge adds.

/// No header may pose as one of these.
pub const RESERVED_PREFIX: &str = "__kafka_";

pub const TOPIC: &str = "__kafka_topic";
pub const PARTITION: &str = "__kafka_partition";
pub const OFFSET: &str = "__kafka_offset";
pub const TIMESTAMP_TYPE: &str = "__kafka_timestamp_type";
pub const KEY_SCHEMA_ID: &str = "__kafka_key_schema_id";
pub const VALUE_SCHEMA_ID: &str = "__kafka_value_schema_id";
/// On a key of a text format that is not text. Only Java's client shows that a key is binary.
pub const BINARY_KEY: &str = "__kafka_binary_key";
pub const LINE: &str = "__kafka_line";
pub const ERROR: &str = "__kafka_error";
pub const ERROR_CAUSE: &str = "__kafka_error_cause";
/// On a copy that a command made after later records had been copied. It names the command.
pub const LATE: &str = "__kafka_late";

pub const HEADERS: &str = "__kafka_headers";
pub const NULL_HEADERS: &str = "__kafka_null_headers";
pub const BASE64_HEADERS: &str = "__kafka_base64_headers";
/// Goes before a header's name that has the reserved prefix, under `headers`.
pub const HEADER_PREFIX: &str = "__kafka_header.";

/// The last two headers of a sink's record, and properties of its dead letters.
pub const PULSAR_TOPIC: &str = "__pulsar_topic";
pub const PULSAR_MESSAGE_ID: &str = "__pulsar_message_id";
pub const PULSAR_ERROR: &str = "__pulsar_error";
pub const PULSAR_ERROR_CAUSE: &str = "__pulsar_error_cause";
/// Of the message in a sink's dead letter, in base64. The letter itself has no schema.
pub const PULSAR_SCHEMA_VERSION: &str = "__pulsar_schema_version";
