//! Pulsar messages back to the Kafka record that they came from.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::key_value::{Encoding, KeyPlace, read_halves, split_pair_schema};
use super::{KafkaHeader, headers, kafka_headers, property};
use crate::convert::format::{ConvertError, Declared, Encoder, Formats, Side};
use crate::model::{
    Header, HeaderForm, Key, Message, Metadata, SchemaIds, SchemaKind, SchemaLookup,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub timestamp_ms: Option<i64>,
}

impl OwnedRecord {
    /// The record in a dead letter, which needs no format to read.
    pub fn of_letter(letter: &Message<'_>) -> Result<Self, String> {
        let (key, value) = (letter.key.to_bytes()?, letter.payload.map(Vec::from));
        let headers = kafka_headers(letter.properties.iter()).map_err(|error| error.to_string())?;
        Ok(Self::new(key, value, headers, letter))
    }

    fn new(
        key: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        headers: Vec<KafkaHeader>,
        message: &Message<'_>,
    ) -> Self {
        let headers = headers.into_iter().map(|it| (it.name.into_bytes(), it.value)).collect();
        let timestamp_ms = message.event_time_ms.and_then(|time| time.try_into().ok());
        Self { key, value, headers, timestamp_ms }
    }
}

/// Whether a message holds a record as Kafka has it, with the cause of its failure.
pub fn is_dead_letter(message: &Message<'_>) -> bool {
    message.schema.is_none() && message.properties.iter().any(|(name, _)| name == property::ERROR)
}

/// The reverse of a [`super::Converter`] with the same settings.
#[derive(Debug)]
pub struct Restorer {
    formats: Formats,
    header_form: Option<HeaderForm>,
    registry: Option<Arc<dyn SchemaLookup>>,
    ids: Option<Arc<dyn SchemaIds>>,
    /// For the key and the value of each Kafka topic, which decides the registry's context.
    encoders: HashMap<String, [Encoder; 2]>,
}

/// A key or value as Pulsar has it.
struct Half<'a> {
    payload: Option<Cow<'a, [u8]>>,
    declared: Declared,
}

impl Restorer {
    pub fn new(
        formats: &Formats,
        metadata: Metadata,
        registry: Option<Arc<dyn SchemaLookup>>,
    ) -> Self {
        let (formats, header_form) = (formats.clone(), metadata.headers);
        Self { formats, header_form, registry, ids: None, encoders: HashMap::new() }
    }

    /// Without `ids`, only a message that says its schema id can be framed for a registry.
    pub fn with_ids(self, ids: Option<Arc<dyn SchemaIds>>) -> Self {
        Self { ids, ..self }
    }

    /// `lines` are all the messages of one record, in order, each with the schema of its version.
    pub fn restore(&mut self, lines: &[Message<'_>]) -> Result<OwnedRecord, ConvertError> {
        let first = lines.first().ok_or_else(|| "there is no message to restore".to_owned())?;
        if is_dead_letter(first) {
            return Ok(OwnedRecord::of_letter(first)?);
        }
        let properties: Vec<_> = first.properties.iter().collect();
        let property = |name| properties.iter().find(|it| it.0 == name).map(|it| it.1);
        let headers = self.header_form.map(|form| headers::read(form, &properties)).transpose();
        let headers = headers.map_err(|error| error.to_string())?.unwrap_or_default();

        let [key, value] = self.joined_halves(first, &lines[1..])?;
        let borrowed = headers
            .iter()
            .map(|it| Header { name: it.name.as_bytes(), value: it.value.as_deref() });
        let borrowed: Vec<_> = borrowed.collect();
        let write = |encoder: &mut Encoder, half: Half<'_>, id| {
            encoder.write(half.payload.as_deref(), &half.declared, property(id), &borrowed)
        };
        let key_is_raw = match self.formats.key_place() {
            KeyPlace::Text => matches!(first.key, Key::Base64(_)),
            KeyPlace::Binary => true,
            KeyPlace::Pair(_) => false,
        };
        let [key_encoder, value_encoder] = self.encoders(property(property::TOPIC));
        let key = match key_is_raw {
            true => key.payload.map(Cow::into_owned),
            false => write(key_encoder, key, property::KEY_SCHEMA_ID)?,
        };
        let value = write(value_encoder, value, property::VALUE_SCHEMA_ID)?;
        Ok(OwnedRecord::new(key, value, headers, first))
    }

    fn encoders(&mut self, topic: Option<&str>) -> &mut [Encoder; 2] {
        let topic = topic.unwrap_or_default();
        let encoder = |side| {
            Encoder::new(&self.formats, side, self.registry.clone(), topic)
                .with_ids(self.ids.clone())
        };
        self.encoders.entry(topic.into()).or_insert_with(|| [Side::Key, Side::Value].map(encoder))
    }

    fn joined_halves<'a>(
        &self,
        first: &Message<'a>,
        more: &[Message<'a>],
    ) -> Result<[Half<'a>; 2], String> {
        let [key, mut value] = self.halves(first)?;
        for line in more {
            let delimiter = self.formats.delimiter_of(Side::Value);
            let delimiter =
                delimiter.ok_or("it has several lines, but raw.line-delimiter is not set")?;
            let [_, next] = self.halves(line)?;
            let joined = value.payload.get_or_insert_default().to_mut();
            joined.extend_from_slice(delimiter.as_bytes());
            joined.extend_from_slice(&next.payload.unwrap_or_default());
        }
        Ok([key, value])
    }

    fn halves<'a>(&self, message: &Message<'a>) -> Result<[Half<'a>; 2], String> {
        let pair_schema = message.schema.filter(|schema| schema.kind == SchemaKind::KeyValue);
        let pair = pair_schema.map(|schema| split_pair_schema(schema)).transpose()?;
        let place = self.formats.key_place();
        let [key_declared, value_declared] = match (place, pair, message.schema) {
            (KeyPlace::Pair(wanted), Some((found, parts)), _) if wanted == found => parts,
            (KeyPlace::Pair(_), _, None) => [Declared::Unknown, Declared::Unknown],
            (KeyPlace::Text | KeyPlace::Binary, None, schema) => {
                [Declared::Bytes, schema.cloned().map_or(Declared::Bytes, Declared::Schema)]
            }
            _ => return Err("its schema is not what this file's keyValueEncoding gives".into()),
        };
        let [key, value] = match (place, message.payload) {
            (KeyPlace::Pair(Encoding::Inline), Some(pair)) => {
                read_halves(pair)?.map(|half| half.map(Cow::Borrowed))
            }
            (_, payload) => [message.key.to_bytes()?.map(Cow::Owned), payload.map(Cow::Borrowed)],
        };
        Ok([
            Half { payload: key, declared: key_declared },
            Half { payload: value, declared: value_declared },
        ])
    }
}
