//! A record's Kafka key, and the texts that it is known by.

use std::borrow::Cow;
use std::rc::Rc;

use super::operator::{Change, Datum};
use super::row::check_avro;
use super::settings::Envelope;
use super::shape::{Shape, Shapes};
use super::store::{StateKey, Store, StoreError};
use super::value::Value;
use super::{event, spelling};
use crate::convert::format::Format;
use crate::convert::format::avro::datum::write_float;
use crate::convert::format::json::check;
use crate::model::{BadRecord, SchemaKind};

pub struct Key<'a> {
    pub bytes: &'a [u8],
    /// What outputs carry.
    pub sent: &'a [u8],
    /// Only an Avro key has one.
    pub shape: Option<Rc<Shape>>,
    format: Format,
    envelope: Envelope,
}

impl<'a> Key<'a> {
    pub fn of(
        change: &Change<'a>,
        format: Format,
        envelope: Envelope,
        shapes: &mut Shapes,
    ) -> Option<Self> {
        let datum = change.key?;
        let shape = datum.schema.filter(|_| format == Format::Avro).map(|schema| shapes.of(schema));
        let key = Self::new(datum.bytes, shape, format, envelope);
        Some(Self { sent: change.raw_key.unwrap_or(datum.bytes), ..key })
    }

    pub fn new(
        bytes: &'a [u8],
        shape: Option<Rc<Shape>>,
        format: Format,
        envelope: Envelope,
    ) -> Self {
        Self { bytes, sent: bytes, shape, format, envelope }
    }

    /// `string` is the default, so a number or an Avro key may be under it by oversight. Its bytes
    /// would meet nothing, and would change with the id of the key's schema.
    pub fn check_is_text(&self) -> Result<(), BadRecord> {
        if self.format != Format::String || is_text(self.bytes) {
            return Ok(());
        }
        let cause = "the key is binary, but its format is `string`. Set `keyDeserializationClass` to \
                     its format, such as avro or long, or to bytes to compare keys as they are";
        Err(BadRecord::new("invalid_text", cause))
    }

    /// What the key is compared by, with keys and fields of other tables.
    pub fn common_text(&self) -> Result<Cow<'_, [u8]>, BadRecord> {
        self.text().map(spelling::common)
    }

    /// The same, but a string stays as it is spelled.
    pub fn text(&self) -> Result<Cow<'_, [u8]>, BadRecord> {
        self.text_by(Value::key_text)
    }

    /// What tells the key from others of its own topic.
    pub fn whole_text(&self) -> Result<Cow<'_, [u8]>, BadRecord> {
        self.text_by(Value::whole_text)
    }

    fn text_by<'k>(
        &'k self,
        text_of: impl FnOnce(Value<'k>) -> Result<Option<Cow<'k, [u8]>>, BadRecord>,
    ) -> Result<Cow<'k, [u8]>, BadRecord> {
        let structure = match self.envelope {
            Envelope::Debezium => self.fields()?,
            Envelope::None => None,
        };
        match structure.map_or_else(|| self.value(), |structure| Ok(Some(structure)))? {
            Some(value) => text_of(value)?.ok_or_else(no_key),
            None => Ok(self.scalar_text()),
        }
    }

    /// The key as a structure. A `string` key counts if its text is a JSON object.
    pub fn fields(&self) -> Result<Option<Value<'_>>, BadRecord> {
        let is_object = || {
            self.format == Format::String
                && self.bytes.starts_with(b"{")
                && check(self.bytes).is_ok()
        };
        let value = self.value()?.or_else(|| is_object().then(|| Value::json(self.bytes)));
        let payload = |value| match value {
            Value::Json(text) => {
                event::unwrap(text, self.envelope).map_or(value, |it| Value::Json(it.1))
            }
            Value::Avro(_) => value,
        };
        Ok(value.map(payload).filter(|value| value.has_fields()))
    }

    fn value(&self) -> Result<Option<Value<'_>>, BadRecord> {
        Ok(match (&self.shape, self.format) {
            (Some(shape), _) if shape.schema.kind == SchemaKind::Avro => {
                Some(Value::Avro(check_avro(shape, self.bytes)?))
            }
            (_, Format::Json | Format::JsonSchema | Format::Variant) => {
                Some(Value::json(self.bytes))
            }
            _ => None,
        })
    }

    /// Formats have checked each number's length, and made it big-endian.
    fn scalar_text(&self) -> Cow<'_, [u8]> {
        use SchemaKind as Kind;
        let mut text = Vec::new();
        let bits = || self.bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let mut integer = |number: i64| text.extend(itoa::Buffer::new().format(number).bytes());
        match (self.format, self.shape.as_ref().map(|shape| shape.schema.kind)) {
            (Format::Short, _) => integer((bits() as i16).into()),
            (Format::Int, _) | (_, Some(Kind::Int32)) => integer((bits() as i32).into()),
            (Format::Long, _) | (_, Some(Kind::Int64)) => integer(bits() as i64),
            (Format::Float, _) | (_, Some(Kind::Float)) => {
                write_float(f32::from_bits(bits() as u32), &mut text);
            }
            (Format::Double, _) | (_, Some(Kind::Double)) => {
                write_float(f64::from_bits(bits()), &mut text);
            }
            (Format::Boolean, _) | (_, Some(Kind::Boolean)) => {
                text.extend((bits() != 0).to_string().bytes());
            }
            _ => return self.bytes.into(),
        }
        text.into()
    }

    pub fn datum(&self) -> Datum<'_> {
        Datum { bytes: self.sent, schema: self.shape.as_ref().map(|shape| &shape.schema) }
    }
}

pub fn no_key() -> BadRecord {
    BadRecord::new("missing_key", "the record has no key, and a table finds its rows by key")
}

fn is_text(key: &[u8]) -> bool {
    str::from_utf8(key).is_ok_and(|text| !text.contains('\0'))
}

/// Whether the first table's rows were stored under binary `string` keys, as the first release allowed.
/// Such a state goes on taking them, since another format would mean starting afresh.
pub fn holds_binary_keys(format: Format, store: &Store) -> Result<bool, StoreError> {
    const SAMPLE: usize = 100;
    let prefix = StateKey::rows();
    let is_binary = |place: &[u8]| match StateKey::row_in(place) {
        // A length and the key, or else a mark and the key's digest.
        Some((0, [length, key @ ..])) => usize::from(*length) == key.len() && !is_text(key),
        _ => false,
    };
    let holds = format == Format::String
        && store.scan(&prefix, &prefix, SAMPLE)?.iter().any(|place| is_binary(place));
    if holds {
        tracing::warn!(
            "the state has binary keys under the format `string`, so keys are compared as bytes. If \
             they are Avro or must meet other spellings, set `keyDeserializationClass` and start afresh"
        );
    }
    Ok(holds)
}
