//! Which formats a connector reads, and how.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formats {
    pub key: Format,
    pub value: Format,
    pub key_value_encoding: KeyValueEncoding,
    pub key_charset: Charset,
    pub value_charset: Charset,
    pub line_delimiter: Option<String>,
    pub endianness: Endianness,
    pub json_schema_type: JsonSchemaType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Bytes,
    String,
    /// The value of Java's `KafkaStringSource`: what is not UTF-8 becomes U+FFFD.
    LossyString,
    Uuid,
    Short,
    Int,
    Long,
    Float,
    Double,
    Boolean,
    Avro,
    Protobuf,
    JsonSchema,
    Json,
    Variant,
}

impl Format {
    pub fn needs_registry(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf | Self::JsonSchema)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyValueEncoding {
    Auto,
    Separated,
    Inline,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endianness {
    Big,
    Little,
}

/// The Pulsar schema that the JSON formats declare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonSchemaType {
    Json,
    String,
    Bytes,
}
