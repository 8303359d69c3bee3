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
