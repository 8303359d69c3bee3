//! Rows, as they come from a record or from the store.

use std::borrow::Cow;
use std::rc::Rc;

use super::operator::Datum;
use super::settings::Envelope;
use super::shape::{Shape, Shapes};
use super::value::Value;
use super::{event, json};
use crate::convert::format::Format;
use crate::convert::format::avro::datum::{self, AvroValue};
use crate::model::BadRecord;

/// A checked Avro record, or with no shape a JSON document.
#[derive(Clone)]
pub struct Row<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub shape: Option<Rc<Shape>>,
}

impl<'a> Row<'a> {
    pub fn json(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { bytes: bytes.into(), shape: None }
    }

    pub fn read(datum: Datum<'a>, format: Format, shapes: &mut Shapes) -> Result<Self, BadRecord> {
        if format != Format::Avro {
            return Ok(Self::json(datum.bytes));
        }
        let no_record = || BadRecord::new("invalid_row", "an Avro row must be a record");
        let shape = shapes.of(datum.schema.ok_or_else(no_record)?);
        if !check_avro(&shape, datum.bytes)?.is_record() {
            return Err(no_record());
        }
        Ok(Self { bytes: datum.bytes.into(), shape: Some(shape) })
    }

    pub fn value(&self) -> Result<Value<'_>, BadRecord> {
        Ok(match &self.shape {
            None => Value::json(&self.bytes),
            Some(shape) => Value::Avro(AvroValue::checked(shape.avro()?, &self.bytes)),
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
        let bytes = match self.bytes {
            Cow::Borrowed(whole) => whole[start..][..bytes.len()].into(),
            Cow::Owned(_) => bytes.to_vec().into(),
        };
        Ok(Self { bytes, shape })
    }

    /// For a stored row, which the first release kept in Connect's wrapper.
    pub fn unwrapped(&self) -> Row<'_> {
        let wrapped = self.shape.is_none().then(|| event::unwrap(&self.bytes, Envelope::None));
        let bytes = wrapped.flatten().map_or(&*self.bytes, |(_, payload)| payload);
        Row { bytes: bytes.into(), shape: self.shape.clone() }
    }

    /// This row with other values in some fields. Avro keeps its schema version if that can hold
    /// them, and else takes `fallback`. `None` if neither can.
    pub fn with_fields(
        &self,
        fields: &[(&str, Value)],
        fallback: Option<&Rc<Shape>>,
    ) -> Result<Option<Row<'static>>, BadRecord> {
        let record = match self.value()? {
            Value::Json(object) => return Ok(Some(Row::json(json::overlay(object, fields)))),
            Value::Avro(record) => record,
        };
        let fields = fields.iter().map(|&(name, value)| match value {
            Value::Avro(value) => Some((name, value)),
            Value::Json(_) => None,
        });
        let Some(fields) = fields.collect::<Option<Vec<_>>>() else { return Ok(None) };
        for shape in self.shape.iter().chain(fallback) {
            let mut bytes = Vec::new();
            if datum::overlay(record, &fields, shape.avro()?, &mut bytes).is_some() {
                return Ok(Some(Row { bytes: bytes.into(), shape: Some(shape.clone()) }));
            }
        }
        Ok(None)
    }

    pub fn datum(&self) -> Datum<'_> {
        Datum { bytes: &self.bytes, schema: self.shape.as_ref().map(|shape| &shape.schema) }
    }
}

pub fn check_avro<'a>(shape: &'a Shape, bytes: &'a [u8]) -> Result<AvroValue<'a>, BadRecord> {
    AvroValue::check(shape.avro()?, bytes).map_err(|invalid| {
        BadRecord::new("invalid_row", format!("the data under {} {invalid}", shape.schema.origin))
    })
}
