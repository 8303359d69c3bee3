//! A row, or a value within one, whether it is JSON or Avro.

use std::borrow::Cow;
use std::cell::RefCell;

use super::json;
use crate::convert::format::avro::datum::AvroValue;
use crate::convert::format::json::{BYTE_ORDER_MARK, Canonicaliser};
use crate::model::BadRecord;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// Well-formed text with no space around it.
    Json(&'a [u8]),
    Avro(AvroValue<'a>),
}

impl<'a> Value<'a> {
    pub fn json(document: &'a [u8]) -> Self {
        Self::Json(document.strip_prefix(BYTE_ORDER_MARK).unwrap_or(document).trim_ascii())
    }

    pub fn is_null(self) -> bool {
        match self {
            Self::Json(text) => text == b"null",
            Self::Avro(value) => value.is_null(),
        }
    }

    pub fn has_fields(self) -> bool {
        match self {
            Self::Json(text) => text.starts_with(b"{"),
            Self::Avro(value) => value.is_record(),
        }
    }

    pub fn field(self, name: &str) -> Option<Self> {
        match self {
            Self::Json(object) => json::member(object, name).map(Self::Json),
            Self::Avro(record) => record.field(name).map(Self::Avro),
        }
    }

    pub fn fields(self) -> Vec<(Cow<'a, str>, Self)> {
        match self {
            Self::Json(object) => {
                let name = |quoted| String::from_utf8_lossy(&json::unquote(quoted)).into_owned();
                json::members(object).map(|it| (name(it.0).into(), Self::Json(it.1))).collect()
            }
            Self::Avro(record) => {
                record.fields().map(|it| (it.0.into(), Self::Avro(it.1))).collect()
            }
        }
    }

    /// The field, unless it is missing or null.
    pub fn filled_field(self, name: &str) -> Option<Self> {
        self.field(name).filter(|value| !value.is_null())
    }

    /// Whether it is what Debezium writes for a column that the database did not log: a null, or
    /// the type's zero where the column allows no null.
    pub fn is_unlogged(self) -> bool {
        let text = self.to_json();
        let is_zero = text.starts_with(b"0") && text.iter().all(|byte| b"0.".contains(byte));
        is_zero || matches!(&*text, b"null" | b"\"\"") || text.starts_with(b"\"1970-01-01")
    }

    fn sole_field(self) -> Option<Self> {
        fn sole<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
            items.next().filter(|_| items.next().is_none())
        }
        match self {
            Self::Json(object) => sole(json::members(object)).map(|field| Self::Json(field.1)),
            Self::Avro(record) => sole(record.fields()).map(|field| Self::Avro(field.1)),
        }
    }

    /// The characters of a string.
    pub fn string(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Json(text) => text.starts_with(b"\"").then(|| json::unquote(text)),
            Self::Avro(value) => value.text().map(|text| text.as_bytes().into()),
        }
    }

    /// The value as JSON text, in any spelling.
    pub fn to_json(self) -> Cow<'a, [u8]> {
        match self {
            Self::Json(text) => text.into(),
            Self::Avro(value) => {
                let mut text = Vec::new();
                value.write_json(&mut text);
                text.into()
            }
        }
    }

    /// Appends the one spelling that equal values share.
    pub fn write_canonical(self, out: &mut Vec<u8>) -> Result<(), BadRecord> {
        thread_local! {
            static CANONICALISER: RefCell<Canonicaliser> = RefCell::default();
        }
        let written = CANONICALISER.with_borrow_mut(|it| it.write(&self.to_json(), out));
        written.map_err(|error| {
            BadRecord::new("invalid_json", format!("the row is not valid JSON: {error}"))
        })
    }

    /// What a join compares keys by: a structure of one field counts as that field.
    pub fn key_text(mut self) -> Result<Option<Cow<'a, [u8]>>, BadRecord> {
        while let Some(field) = self.sole_field() {
            self = field;
        }
        self.whole_text()
    }

    /// A string's characters, or else the value's JSON. A null has none.
    pub fn whole_text(self) -> Result<Option<Cow<'a, [u8]>>, BadRecord> {
        if let Some(text) = self.string() {
            return Ok(Some(text));
        }
        let text = self.to_json();
        Ok(match text.first() {
            Some(b'n') => None,
            Some(b'"') => Some(json::unquote(&text).into_owned().into()),
            Some(b'{' | b'[') => {
                let mut canonical = Vec::new();
                Value::Json(&text).write_canonical(&mut canonical)?;
                Some(canonical.into())
            }
            _ => Some(text),
        })
    }

    /// For an error message, which never quotes a value.
    pub fn type_name(self) -> &'a str {
        match self {
            Self::Avro(value) => value.type_name(),
            Self::Json([b'{', ..]) => "object",
            Self::Json([b'[', ..]) => "array",
            Self::Json([b'"', ..]) => "string",
            Self::Json([b't' | b'f', ..]) => "boolean",
            Self::Json([b'n', ..]) => "null",
            Self::Json(_) => "number",
        }
    }
}
