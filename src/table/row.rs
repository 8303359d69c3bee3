//! Rows and keys, as they come from a record or from the store.

use std::borrow::Cow;
use std::rc::Rc;

use super::avro::{AvroValue, write_float};
use super::operator::{Change, Datum};
use super::settings::Envelope;
use super::shape::{Shape, Shapes};
use super::value::Value;
use crate::format::Format;
use crate::record::BadRecord;
use crate::schema::SchemaKind;

/// A checked Avro record, or with no shape a JSON document.
#[derive(Clone)]
pub struct Row<'a> {
    pub bytes: &'a [u8],
    pub shape: Option<Rc<Shape>>,
}

impl<'a> Row<'a> {
    pub fn read(datum: Datum<'a>, format: Format, shapes: &mut Shapes) -> Result<Self, BadRecord> {
        if format != Format::Avro {
            return Ok(Self { bytes: datum.bytes, shape: None });
        }
        let no_record = || BadRecord::new("invalid_row", "an Avro row must be a record");
        let shape = shapes.of(datum.schema.ok_or_else(no_record)?);
        if !check_avro(&shape, datum.bytes)?.is_record() {
            return Err(no_record());
        }
        Ok(Self { bytes: datum.bytes, shape: Some(shape) })
    }

    pub fn value(&self) -> Result<Value<'_>, BadRecord> {
        Ok(match &self.shape {
            None => Value::json(self.bytes),
            Some(shape) => Value::Avro(AvroValue::checked(shape.avro()?, self.bytes)),
        })
    }

    /// A value found within this row, as a row of its own.
    pub fn part(&self, value: Value, shapes: &mut Shapes) -> Result<Self, BadRecord> {
        let (bytes, shape) = match (value, &self.shape) {
            (Value::Avro(value), Some(whole)) => {
                (value.bytes, Some(shapes.part(whole, value.node)?))
            }
            (Value::Avro(AvroValue { bytes, .. }) | Value::Json(bytes), _) => (bytes, None),
        };
        let start = bytes.as_ptr().addr() - self.bytes.as_ptr().addr();
        Ok(Self { bytes: &self.bytes[start..][..bytes.len()], shape })
    }

    pub fn datum(&self) -> Datum<'_> {
        Datum { bytes: self.bytes, schema: self.shape.as_ref().map(|shape| &shape.schema) }
    }
}

fn check_avro<'a>(shape: &'a Shape, bytes: &'a [u8]) -> Result<AvroValue<'a>, BadRecord> {
    AvroValue::check(shape.avro()?, bytes).map_err(|_| {
        let cause = "are not one Avro value of that schema, or nest more than 100 deep";
        BadRecord::new("invalid_row", format!("the bytes under {} {cause}", shape.schema.origin))
    })
}

/// A record's Kafka key.
pub struct Key<'a> {
    bytes: &'a [u8],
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
        Some(Self {
            bytes: datum.bytes,
            sent: change.raw_key.unwrap_or(datum.bytes),
            shape,
            format,
            envelope,
        })
    }

    /// What the key is compared by, with keys and fields of other tables.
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
                && serde_json::from_slice::<serde::de::IgnoredAny>(self.bytes).is_ok()
        };
        let value = self.value()?.or_else(|| is_object().then(|| Value::json(self.bytes)));
        let value = match self.envelope {
            Envelope::Debezium => value.map(super::debezium::payload),
            Envelope::None => value,
        };
        Ok(value.filter(|value| value.has_fields()))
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
