//! A Kafka record to the Pulsar messages that carry it.

use std::sync::Arc;

use super::headers::HeaderWriter;
use super::key_value::{self, KeyPlace, PairSchemas};
use super::{ConvertError, property};
use crate::convert::format::{Charset, Declared, Decoder, Formats, Side};
use crate::model::{
    BadRecord, HeaderForm, Key, Message, Messages, Metadata, Properties, Record, Schema,
    SchemaKind, SchemaLookup,
};

const DEAD_LETTER_METADATA: Metadata = Metadata {
    topic: true,
    partition: true,
    offset: true,
    schema_id: false,
    timestamp_type: false,
    headers: Some(HeaderForm::List),
};

/// Converts the records of one Kafka topic on one thread. It never blocks, and once its buffers
/// have grown and its schemas are known, it neither allocates nor locks.
#[derive(Debug)]
pub struct Converter {
    metadata: Metadata,
    key_place: KeyPlace,
    /// The charset of a `string` key.
    text_key: Option<Charset>,
    key: Decoder,
    value: Decoder,
    pair_schemas: PairSchemas,
    header_writer: HeaderWriter,
    properties: Properties,
    key_text: String,
    inline_payload: Vec<u8>,
}

impl Converter {
    /// The calling thread is unparked when a [`ConvertError::Pending`] record is worth another try.
    pub fn new(
        formats: &Formats,
        metadata: Metadata,
        registry: Option<Arc<dyn SchemaLookup>>,
        kafka_topic: &str,
    ) -> Self {
        let decoder = |side| Decoder::new(formats, side, registry.clone(), kafka_topic);
        Self {
            metadata,
            key_place: formats.key_place(),
            text_key: formats.has_string_key().then_some(formats.key_charset),
            key: decoder(Side::Key),
            value: decoder(Side::Value),
            pair_schemas: PairSchemas::default(),
            header_writer: HeaderWriter::default(),
            properties: Properties::default(),
            key_text: String::new(),
            inline_payload: Vec::new(),
        }
    }

    /// Gives tombstones the value schema of `last`, the target's, until a value shows another.
    #[inline]
    pub fn resume_from(&mut self, last: &Arc<Schema>) {
        self.value.resume_from(|| match (self.key_place, last.kind) {
            (KeyPlace::Pair(_), SchemaKind::KeyValue) => {
                key_value::split_pair_schema(last).ok().map(|(_, [_, value])| value)
            }
            (KeyPlace::Pair(_), _) | (_, SchemaKind::KeyValue) => None,
            _ => Some(Declared::Schema(last.clone())),
        });
    }

    /// Checks the whole record, so that taking its messages cannot fail.
    #[inline(always)]
    pub fn convert<'a>(&'a mut self, record: &Record<'a>) -> Result<Converted<'a>, ConvertError> {
        let value = self.value.read(record.value, record.headers)?;
        let mut schema = value.declared.schema();
        let mut key_schema_id = None;
        let mut key_bytes = record.key;
        if let KeyPlace::Pair(encoding) = self.key_place {
            if record.key.is_none() && value.payload.is_some() {
                self.key.presume_schema()?;
            }
            let key = self.key.read(record.key, record.headers)?;
            (key_bytes, key_schema_id) = (key.payload, key.schema_id);
            schema = self.pair_schemas.get(key.declared, value.declared, encoding);
        }

        let properties = &mut self.properties;
        write_origin(self.metadata, record, properties);
        if self.metadata.schema_id {
            if let Some(id) = key_schema_id {
                properties.push(property::KEY_SCHEMA_ID, id);
            }
            if let Some(id) = value.schema_id {
                properties.push(property::VALUE_SCHEMA_ID, id);
            }
        }
        if let Some(form) = self.metadata.headers {
            self.header_writer.write(form, record.headers, properties);
        }
        let key = self.key_place.message_key(key_bytes, self.text_key, &mut self.key_text);
        self.key_place.mark_binary(key, self.metadata, properties);
        Ok(Converted {
            key,
            key_place: self.key_place,
            key_bytes,
            value: value.payload,
            line_ends: value.line_ends,
            inline_payload: &mut self.inline_payload,
            shared_size: properties.size(),
            properties,
            event_time_ms: event_time(record),
            schema,
        })
    }

    /// The record as Kafka has it, with the cause among its properties.
    pub fn dead_letter<'a>(&'a mut self, record: &Record<'a>, bad: &BadRecord) -> Message<'a> {
        write_origin(DEAD_LETTER_METADATA, record, &mut self.properties);
        self.header_writer.write(HeaderForm::List, record.headers, &mut self.properties);
        self.properties.push(property::ERROR, &bad.cause);
        self.properties.push(property::ERROR_CAUSE, bad.kind);
        let key = KeyPlace::Text.message_key(record.key, Some(Charset::Utf8), &mut self.key_text);
        KeyPlace::Text.mark_binary(key, DEAD_LETTER_METADATA, &mut self.properties);
        Message {
            key,
            payload: record.value,
            properties: &self.properties,
            event_time_ms: event_time(record),
            schema: None,
        }
    }
}

/// The messages of one record: one, or one a line.
#[derive(Debug)]
pub struct Converted<'a> {
    key: Key<'a>,
    key_place: KeyPlace,
    key_bytes: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    line_ends: Option<&'a [usize]>,
    inline_payload: &'a mut Vec<u8>,
    properties: &'a mut Properties,
    /// Of the properties that all the messages have.
    shared_size: usize,
    event_time_ms: Option<u64>,
    schema: Option<&'a Arc<Schema>>,
}

impl Messages for Converted<'_> {
    /// Zero for a value of only blank lines.
    #[inline]
    fn len(&self) -> usize {
        self.line_ends.map_or(1, <[usize]>::len)
    }

    #[inline(always)]
    fn get(&mut self, index: usize) -> Message<'_> {
        let mut payload = self.value;
        if let (Some(lines), Some(ends)) = (self.value, self.line_ends) {
            let start = index.checked_sub(1).map_or(0, |previous| ends[previous]);
            payload = Some(&lines[start..ends[index]]);
            self.properties.truncate(self.shared_size);
            self.properties.push(property::LINE, itoa::Buffer::new().format(index));
        }
        Message {
            key: self.key,
            payload: self.key_place.payload(self.key_bytes, payload, self.inline_payload),
            properties: self.properties,
            event_time_ms: self.event_time_ms,
            schema: self.schema,
        }
    }
}

/// Starts `properties` afresh.
#[inline]
pub fn write_origin(metadata: Metadata, record: &Record<'_>, properties: &mut Properties) {
    // In the Java connector's form, a header of the same name takes the property's place.
    let is_free = |name: &str| {
        metadata.headers != Some(HeaderForm::Java)
            || record.headers.iter().all(|header| header.name != name.as_bytes())
    };
    properties.clear();
    if metadata.topic && is_free(property::TOPIC) {
        properties.push(property::TOPIC, record.topic);
    }
    if metadata.partition && is_free(property::PARTITION) {
        properties.push(property::PARTITION, itoa::Buffer::new().format(record.partition));
    }
    if metadata.offset && is_free(property::OFFSET) {
        properties.push(property::OFFSET, itoa::Buffer::new().format(record.offset));
    }
    if let (true, Some(timestamp)) = (metadata.timestamp_type, record.timestamp) {
        properties.push(property::TIMESTAMP_TYPE, timestamp.kind.into());
    }
}

pub fn event_time(record: &Record<'_>) -> Option<u64> {
    u64::try_from(record.timestamp?.unix_ms).ok()
}
