//! A Pulsar schema, as formats produce it and the broker stores it.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schema {
    pub kind: SchemaKind,
    pub name: String,
    pub data: Vec<u8>,
    pub properties: BTreeMap<String, String>,
    /// Where it came from, for error messages: "value schema id 7". Never sent.
    pub origin: String,
}

/// The discriminants are Pulsar's wire numbers. BYTES is absent: it is the lack of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaKind {
    String = 1,
    Json = 2,
    Avro = 4,
    Boolean = 5,
    Int16 = 7,
    Int32 = 8,
    Int64 = 9,
    Float = 10,
    Double = 11,
    KeyValue = 15,
    ProtobufNative = 20,
}

impl SchemaKind {
    const ALL: [Self; 11] = [
        Self::String,
        Self::Json,
        Self::Avro,
        Self::Boolean,
        Self::Int16,
        Self::Int32,
        Self::Int64,
        Self::Float,
        Self::Double,
        Self::KeyValue,
        Self::ProtobufNative,
    ];

    pub fn from_wire(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as i32 == number)
    }

    /// The name in Pulsar's Java `SchemaType`, its admin API and KeyValue properties.
    pub fn java_name(self) -> &'static str {
        match self {
            Self::String => "STRING",
            Self::Json => "JSON",
            Self::Avro => "AVRO",
            Self::Boolean => "BOOLEAN",
            Self::Int16 => "INT16",
            Self::Int32 => "INT32",
            Self::Int64 => "INT64",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::KeyValue => "KEY_VALUE",
            Self::ProtobufNative => "PROTOBUF_NATIVE",
        }
    }
}
