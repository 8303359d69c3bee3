//! Which formats a connector reads, and how.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::Charset;
use crate::model::text::near_miss;

#[derive(Clone, Debug, PartialEq, Eq, Default)]
pub struct Formats {
    pub key: Format,
    pub value: Format,
    pub key_value_encoding: KeyValueEncoding,
    pub key_charset: Charset,
    pub value_charset: Charset,
    pub line_delimiter: Option<String>,
    pub endianness: Endianness,
    pub json_schema_type: JsonSchemaType,
    /// What reads the records that `glue` does not.
    pub secondary: Option<Format>,
}

impl Formats {
    /// These two formats, with every other setting at its default.
    #[cfg(any(test, feature = "internals"))]
    pub fn new(key: Format, value: Format) -> Self {
        Self { key, value, ..Self::default() }
    }

    pub fn of(&self, side: Side) -> Format {
        match side {
            Side::Key => self.key,
            Side::Value => self.value,
        }
    }

    /// Every format that may read a key or a value.
    pub fn all(&self) -> impl Iterator<Item = Format> + use<> {
        let has_glue = [self.key, self.value].contains(&Format::Glue);
        [self.key, self.value].into_iter().chain(self.secondary.filter(|_| has_glue))
    }

    pub fn charset_of(&self, side: Side) -> Charset {
        match side {
            Side::Key => self.key_charset,
            Side::Value => self.value_charset,
        }
    }

    /// The delimiter, if it splits this side.
    pub fn delimiter_of(&self, side: Side) -> Option<&str> {
        let is_text = matches!(self.value, Format::String | Format::LossyString | Format::Variant);
        let splits = side == Side::Value && is_text;
        self.line_delimiter.as_deref().filter(|delimiter| splits && !delimiter.is_empty())
    }
}

/// Which half of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Key,
    Value,
}

impl Side {
    /// The subject that Confluent's serializers register this side of `topic` under.
    pub fn subject(self, topic: &str) -> String {
        format!("{topic}-{self}")
    }

    /// The header in which they may write this side's schema id.
    pub fn id_header(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, VariantArray, Default)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    #[default]
    Bytes,
    String,
    /// The value of Java's `KafkaStringSource`: what is not UTF-8 becomes U+FFFD.
    #[strum(serialize = "string")]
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
    /// Each schema says whether it is Avro, Protobuf or JSON.
    Glue,
}

const KAFKA: &str = "org.apache.kafka.common.serialization";

/// Package, class and format.
const CLASSES: [(&str, &str, Format); 20] = [
    (KAFKA, "ByteArrayDeserializer", Format::Bytes),
    (KAFKA, "ByteBufferDeserializer", Format::Bytes),
    (KAFKA, "BytesDeserializer", Format::Bytes),
    (KAFKA, "StringDeserializer", Format::String),
    (KAFKA, "UUIDDeserializer", Format::Uuid),
    (KAFKA, "ShortDeserializer", Format::Short),
    (KAFKA, "IntegerDeserializer", Format::Int),
    (KAFKA, "LongDeserializer", Format::Long),
    (KAFKA, "FloatDeserializer", Format::Float),
    (KAFKA, "DoubleDeserializer", Format::Double),
    (KAFKA, "BooleanDeserializer", Format::Boolean),
    ("io.confluent.kafka.serializers", "KafkaAvroDeserializer", Format::Avro),
    ("io.confluent.kafka.serializers.protobuf", "KafkaProtobufDeserializer", Format::Protobuf),
    ("io.confluent.kafka.serializers.json", "KafkaJsonSchemaDeserializer", Format::JsonSchema),
    ("io.confluent.kafka.serializers", "KafkaJsonDeserializer", Format::Json),
    ("org.apache.kafka.connect.json", "JsonDeserializer", Format::Json),
    ("org.springframework.kafka.support.serializer", "JsonDeserializer", Format::Json),
    ("org.springframework.kafka.support.serializer", "JacksonJsonDeserializer", Format::Json),
    (
        "com.amazonaws.services.schemaregistry.deserializers",
        "GlueSchemaRegistryKafkaDeserializer",
        Format::Glue,
    ),
    (
        "com.amazonaws.services.schemaregistry.deserializers.avro",
        "AWSKafkaAvroDeserializer",
        Format::Glue,
    ),
];

impl Format {
    /// Takes a short name in any letter case, or a class with or without its package. A class of
    /// another package is refused: it may frame its bytes in another way.
    pub fn from_name(name: &str) -> Result<Self, String> {
        let (package, class) = name.rsplit_once('.').map_or((None, name), |(p, c)| (Some(p), c));
        let by_short_name = Self::VARIANTS.iter().find(|it| it.name().eq_ignore_ascii_case(name));
        let by_class = CLASSES.iter().find(|known| {
            known.1.eq_ignore_ascii_case(class) && package.is_none_or(|package| package == known.0)
        });
        by_short_name.copied().or(by_class.map(|known| known.2)).ok_or_else(|| {
            let known = Self::names().into_iter().chain(CLASSES.map(|known| known.1));
            let meant = reader_of(class).or_else(|| near_miss(class, known, 2));
            let nearest = meant.map_or(String::new(), |meant| {
                let class = CLASSES.iter().find(|known| known.1 == meant);
                let package = class.map_or(String::new(), |known| format!("{}.", known.0));
                format!(" Did you mean {package}{meant}?")
            });
            format!(
                "{name:?} is not a known format.{nearest} The formats are {}, or the class of \
                 their Kafka or Confluent deserializer",
                Self::names().join(", ")
            )
        })
    }

    /// Like [`Self::from_name`], for the class of a serializer.
    pub fn from_serializer(name: &str) -> Result<Self, String> {
        let reader = name.strip_suffix("Serializer").map(|it| format!("{it}Deserializer"));
        if name.eq_ignore_ascii_case(Self::Glue.name()) || name.starts_with("com.amazonaws.") {
            return Err("AWS Glue's framing is only read, by sources".into());
        }
        Self::from_name(reader.as_deref().unwrap_or(name)).map_err(|_| {
            let names = Self::names().into_iter().filter(|it| *it != Self::Glue.name()).join(", ");
            format!(
                "{name:?} is not a known format. The formats are {names}, or the class of their \
                 Kafka or Confluent serializer"
            )
        })
    }

    /// The short names.
    pub fn names() -> Vec<&'static str> {
        Self::VARIANTS.iter().map(|format| format.name()).dedup().collect()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether Kafka has it in a charset.
    pub fn is_text(self) -> bool {
        matches!(self, Self::String | Self::LossyString | Self::Uuid | Self::Variant)
    }

    pub fn needs_registry(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf | Self::JsonSchema | Self::Glue)
    }
}

/// The name of the format that reads what a serializer, a Streams serde or a Connect converter
/// writes.
fn reader_of(class: &str) -> Option<&'static str> {
    let mut endings = ["Serializer", "Serde", "Converter"].into_iter();
    let written = endings.find_map(|ending| class.strip_suffix(ending))?;
    let written = written.trim_start_matches("Specific").trim_start_matches("Generic");
    let reads = |known: &&(&str, &str, Format)| {
        let read = known.1.trim_end_matches("Deserializer");
        read == written || read.strip_prefix("Kafka") == Some(written)
    };
    CLASSES.iter().find(reads).map(|known| known.1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum KeyValueEncoding {
    #[default]
    Auto,
    Separated,
    Inline,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Endianness {
    #[default]
    #[serde(rename = "big-endian")]
    Big,
    #[serde(rename = "little-endian")]
    Little,
}

// The Pulsar schema that the JSON formats declare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum JsonSchemaType {
    #[default]
    Json,
    String,
    Bytes,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_is_named_by_class_or_short_name() {
        for name in ["long", "LONG", "LongDeserializer", &format!("{KAFKA}.LongDeserializer")] {
            assert_eq!(Format::from_name(name), Ok(Format::Long), "{name}");
        }
    }

    #[test]
    fn a_class_that_writes_is_refused_with_the_one_that_reads() {
        for (writer, reader) in [
            (&*format!("{KAFKA}.StringSerializer"), ".StringDeserializer?"),
            ("KafkaProtobufSerializer", ".KafkaProtobufDeserializer?"),
            ("io.confluent.connect.avro.AvroConverter", ".KafkaAvroDeserializer?"),
            ("SpecificAvroSerde", ".KafkaAvroDeserializer?"),
        ] {
            assert!(Format::from_name(writer).unwrap_err().contains(reader), "{writer}");
        }
    }

    #[test]
    fn a_class_of_another_package_is_refused_with_the_nearest_name() {
        let error = Format::from_name("com.acme.KafkaAvroDeserializer").unwrap_err();
        assert!(error.contains("mean io.confluent.kafka.serializers.KafkaAvroDeserializer?"));
        assert!(error.contains("json-schema, json, variant"));
    }
}
