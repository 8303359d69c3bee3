//! A Pulsar schema, as formats produce it and the broker stores it.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schema {
    pub kind: SchemaKind,
    pub name: String,
    pub data: Vec<u8>,
    pub properties: BTreeMap<String, String>,
    /// Where it came from, for error messages: "value schema id 7". Never sent.
    pub origin: String,
}

impl Schema {
    /// With no properties.
    pub fn new(kind: SchemaKind, name: &str, data: impl Into<Vec<u8>>, origin: &str) -> Arc<Self> {
        let (name, data, origin) = (name.into(), data.into(), origin.into());
        Arc::new(Self { kind, name, data, properties: BTreeMap::new(), origin })
    }
}

/// The discriminants are Pulsar's wire numbers. BYTES is absent: it is the lack of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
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
    pub fn from_wire(number: i32) -> Option<Self> {
        Self::from_repr(number.try_into().ok()?)
    }

    /// The name in Pulsar's Java `SchemaType`, its admin API and KeyValue properties.
    pub fn java_name(self) -> &'static str {
        self.into()
    }
}
