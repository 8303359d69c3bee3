//! Pulsar messages to Kafka records, for sinks and for `restore`.

use std::sync::Arc;

use smallvec::SmallVec;
use tracing::warn;

use super::key_value::{Encoding, KeyPlace, read_halves, split_pair_schema};
use super::owned::{HeaderSlots, OwnedRecord, emptied};
use super::{HeadersError, headers, property};
use crate::convert::format::{ConvertError, Declared, Encoder, Formats, Registries, Side, unfit};
use crate::model::{BadRecord, Header, HeaderForm, Key, Message, Reuse, Schema, SchemaKind};
use crate::wire::MessageId;

/// Whether a message holds a record as Kafka has it, with the cause of its failure.
pub fn is_dead_letter(message: &Message<'_>) -> bool {
    message.schema.is_none() && message.properties.get(property::ERROR).is_some()
}

/// Which of a message's properties become headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carried {
    Nothing,
    /// Those that a source wrote in this form.
    Written(HeaderForm),
    /// What a source wrote as `header-list` or `headers`, and then all that others added.
    Restored,
    /// Each as it is, the bridge's own too.
    Verbatim,
}

/// Where a message is, for the last headers of its record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Provenance<'a> {
    pub topic: Option<&'a str>,
    /// With the number of its partition.
    pub id: Option<(MessageId, i32)>,
}

/// The reverse of a [`super::Converter`], for one Kafka topic.
#[derive(Debug)]
pub struct Restorer {
    formats: Formats,
    /// `None`: each message's schema says where its key is, and formats that do not fit give way.
    place: Option<KeyPlace>,
    carried: Carried,
    encoders: [Encoder; 2],
    has_warned: [bool; 2],
    /// Of the message before.
    shape: Option<Shape>,
    key_bytes: Vec<u8>,
    /// A message without a schema is then bad, where a format would otherwise give way.
    pub is_topic_typed: bool,
}

/// What a schema says of a message's key and value.
#[derive(Debug)]
struct Shape {
    schema: Option<Arc<Schema>>,
    pair: Option<Encoding>,
    declared: [Declared; 2],
}

impl Restorer {
    /// For a topic that a source with these formats writes.
    pub fn new(formats: &Formats, carried: Carried, registries: &Registries, topic: &str) -> Self {
        let encoder = |side| Encoder::new(formats, side, registries.clone(), topic);
        Self {
            formats: formats.clone(),
            place: Some(formats.key_place()),
            carried,
            encoders: [Side::Key, Side::Value].map(encoder),
            has_warned: [false; 2],
            shape: None,
            key_bytes: Vec::new(),
            is_topic_typed: false,
        }
    }

    /// For any topic. The Java sink ignores its formats, so its file may name wrong ones.
    pub fn lenient(self) -> Self {
        Self { place: None, ..self }
    }

    /// `lines` are all the messages of one record, in order, each with the schema of its version.
    /// Replaces all of `record`.
    pub fn restore_lines(
        &mut self,
        lines: &[Message<'_>],
        record: &mut OwnedRecord,
    ) -> Result<(), ConvertError> {
        let (first, more) =
            lines.split_first().ok_or_else(|| "there is no message to restore".to_owned())?;
        if is_dead_letter(first) {
            *record = OwnedRecord::of_letter(first)?;
            return Ok(());
        }
        let (mut key_bytes, mut joined) = (Vec::new(), None);
        if !more.is_empty() {
            let delimiter = self.formats.delimiter_of(Side::Value).map(String::from);
            let delimiter = delimiter.ok_or_else(|| {
                "it has several lines, but raw.line-delimiter is not set".to_owned()
            })?;
            let mut value_of = |line| {
                let place = self.place_of(line)?;
                Ok::<_, BadRecord>(
                    halves(line, place, &mut key_bytes)?[1].unwrap_or_default().to_vec(),
                )
            };
            let values: Vec<_> = lines.iter().map(&mut value_of).collect::<Result<_, _>>()?;
            joined = Some(values.join(delimiter.as_bytes()));
        }
        self.write((first, joined.as_deref()), Provenance::default(), record)
    }

    /// Replaces all of `record`.
    #[inline]
    pub fn restore(
        &mut self,
        message: &Message<'_>,
        from: Provenance<'_>,
        record: &mut OwnedRecord,
    ) -> Result<(), ConvertError> {
        self.write((message, None), from, record)
    }

    #[inline]
    fn write(
        &mut self,
        (message, joined): (&Message<'_>, Option<&[u8]>),
        from: Provenance<'_>,
        record: &mut OwnedRecord,
    ) -> Result<(), ConvertError> {
        self.write_headers(message, from, record)?;
        record.timestamp_ms = message.event_time_ms.and_then(|time| time.try_into().ok());
        let place = self.place_of(message)?;
        let [key, value] = halves(message, place, &mut self.key_bytes)?;
        let shape = self.shape.as_ref().expect("finding the place has set it");
        let declared = match (place, shape.pair) {
            (KeyPlace::Pair(_), None) => &[Declared::Unknown, Declared::Unknown],
            _ => &shape.declared,
        };
        let is_key_raw = match place {
            KeyPlace::Text => matches!(message.key, Key::Base64(_)),
            KeyPlace::Binary => true,
            KeyPlace::Pair(_) => false,
        };
        let OwnedRecord { key: key_output, value: value_output, headers, .. } = record;
        let sides = [(Side::Key, key, key_output), (Side::Value, joined.or(value), value_output)];
        for (side, payload, output) in sides {
            let (format, declared) = (self.formats.of(side), &declared[side as usize]);
            let (mut schema_id, mut id_headers) = (None, SmallVec::<[Header; 1]>::new());
            if format.needs_registry() {
                schema_id = message
                    .properties
                    .get([property::KEY_SCHEMA_ID, property::VALUE_SCHEMA_ID][side as usize]);
                let named = headers.iter().filter(|(name, _)| name == side.id_header().as_bytes());
                id_headers
                    .extend(named.map(|(name, value)| Header { name, value: value.as_deref() }));
            }
            let encoder = &mut self.encoders[side as usize];
            let is_stray = self.is_topic_typed && message.schema.is_none();
            let mut is_raw = side == Side::Key && is_key_raw;
            if !is_raw
                && self.place.is_none()
                && !encoder.fits(declared)
                && schema_id.is_none()
                && !is_stray
            {
                is_raw = true;
                if !std::mem::replace(&mut self.has_warned[side as usize], true) {
                    let kind = declared.schema().map_or("BYTES", |it| it.kind.java_name());
                    warn!(
                        "{side}SerializerClass is {}, which does not fit the schema {kind} of {}. Its \
                         {side}s are written as they are, as the Java sink writes them",
                        format.name(),
                        from.topic.unwrap_or("the topic"),
                    );
                }
            }
            let is_present = match is_raw {
                true => payload.map(|bytes| emptied(output).extend_from_slice(bytes)).is_some(),
                false => {
                    encoder.write((payload, declared), (schema_id, &id_headers), emptied(output))?
                }
            };
            if !is_present {
                *output = None;
            }
        }
        Ok(())
    }

    #[inline]
    fn write_headers(
        &self,
        message: &Message<'_>,
        from: Provenance<'_>,
        record: &mut OwnedRecord,
    ) -> Result<(), BadRecord> {
        let (mut slots, properties) = (HeaderSlots::new(&mut record.headers), message.properties);
        let reserved =
            |(name, _): &(&[u8], &[u8])| name.starts_with(property::RESERVED_PREFIX.as_bytes());
        let describes_headers = || {
            let mut ours = properties.iter_bytes().filter(reserved);
            ours.any(|(name, _)| {
                name.ends_with(b"_headers") || name.starts_with(property::HEADER_PREFIX.as_bytes())
            })
        };
        let invalid = |why: HeadersError| BadRecord::new("invalid_headers", why.to_string());
        match self.carried {
            Carried::Nothing => {}
            Carried::Written(HeaderForm::List) => {
                let push = |name: &str, value: Option<&[u8]>| slots.push_nullable(name, value);
                headers::each_listed(properties.iter_bytes(), push).map_err(invalid)?;
            }
            Carried::Verbatim => properties
                .iter_bytes()
                .for_each(|(name, value)| slots.push(name).extend_from_slice(value)),
            Carried::Restored if !describes_headers() => {
                let others = properties.iter_bytes().filter(|it| !reserved(it));
                others.for_each(|(name, value)| slots.push(name).extend_from_slice(value));
            }
            carried => {
                let properties = Vec::from_iter(properties.iter());
                let headers = match carried {
                    Carried::Written(form) => headers::read(form, &properties),
                    _ => headers::read_any(&properties),
                };
                for header in headers.map_err(invalid)? {
                    slots.push_nullable(&header.name, header.value.as_deref());
                }
            }
        }
        if let Some(topic) = from.topic {
            slots.push(property::PULSAR_TOPIC.as_bytes()).extend_from_slice(topic.as_bytes());
        }
        if let Some((id, partition)) = from.id {
            id.write(partition, slots.push(property::PULSAR_MESSAGE_ID.as_bytes()));
        }
        Ok(())
    }

    /// Where the message has its key. It also makes `shape` that of the message.
    #[inline]
    fn place_of(&mut self, message: &Message<'_>) -> Result<KeyPlace, BadRecord> {
        let is_its =
            |it: &Shape| it.schema.as_ref().map(Arc::as_ptr) == message.schema.map(Arc::as_ptr);
        let pair = match &self.shape {
            Some(shape) if is_its(shape) => shape.pair,
            _ => self.shape.insert(Shape::of(message.schema).map_err(unfit)?).pair,
        };
        // A source sends a tombstone without a schema until a value has shown one.
        let is_early_tombstone = || {
            message.schema.is_none()
                && message.payload.is_none()
                && (!self.formats.key.needs_registry()
                    || message.properties.get(property::KEY_SCHEMA_ID).is_some())
                && message.properties.get(property::TOPIC).is_some()
        };
        Ok(match (self.place, pair) {
            (None, Some(encoding)) => KeyPlace::Pair(encoding),
            (None, None) if self.formats.has_string_key() => KeyPlace::Text,
            (None, None) if is_early_tombstone() => KeyPlace::Pair(Encoding::Separated),
            (None, None) => KeyPlace::Binary,
            (Some(place @ KeyPlace::Pair(wanted)), Some(found)) if wanted == found => place,
            (Some(place @ KeyPlace::Pair(_)), None) if message.schema.is_none() => place,
            (Some(place @ (KeyPlace::Text | KeyPlace::Binary)), None) => place,
            _ => return Err(unfit("its schema is not what this file's keyValueEncoding gives")),
        })
    }
}

impl Shape {
    fn of(schema: Option<&Arc<Schema>>) -> Result<Self, String> {
        let (pair, declared) = match schema {
            Some(pair) if pair.kind == SchemaKind::KeyValue => {
                split_pair_schema(pair).map(|(encoding, parts)| (Some(encoding), parts))?
            }
            _ => {
                (None, [Declared::Bytes, schema.cloned().map_or(Declared::Bytes, Declared::Schema)])
            }
        };
        Ok(Self { schema: schema.cloned(), pair, declared })
    }
}

/// The key and the value as Pulsar has them. A binary key is decoded into `buffer`.
#[inline]
fn halves<'a>(
    message: &Message<'a>,
    place: KeyPlace,
    buffer: &'a mut Vec<u8>,
) -> Result<[Option<&'a [u8]>; 2], BadRecord> {
    Ok(match (place, message.payload, message.key) {
        (KeyPlace::Pair(Encoding::Inline), Some(pair), _) => read_halves(pair).map_err(unfit)?,
        (_, payload, Key::Base64(text)) => {
            buffer.reset();
            let decoded = base64_simd::STANDARD.decode_append(text, buffer);
            decoded.map_err(|_| unfit("its key is marked as base64, and is not"))?;
            [Some(buffer), payload]
        }
        (_, payload, key) => [key.text().map(str::as_bytes), payload],
    })
}
