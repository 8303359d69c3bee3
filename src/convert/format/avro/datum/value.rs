//! One value within a row's bytes.

use std::io::Write;

use super::schema::{AvroSchema, Kind, Node, NodeId};
use super::walker::{Invalid, Walker};
use crate::convert::format::decimal;
use crate::convert::format::json::quote;
use crate::model::varint;

/// Bytes that are known to hold one value of a type that is not a union.
#[derive(Clone, Copy, Debug)]
pub struct AvroValue<'a> {
    pub(super) schema: &'a AvroSchema,
    pub node: NodeId,
    pub bytes: &'a [u8],
}

impl<'a> AvroValue<'a> {
    /// Checks that `bytes` hold one value of the schema, and nothing more.
    pub fn check(schema: &'a AvroSchema, bytes: &'a [u8]) -> Result<Self, Invalid> {
        Walker::check(schema, bytes)
    }

    /// For bytes that have passed `check`, under a schema whose root is not a union.
    pub fn checked(schema: &'a AvroSchema, bytes: &'a [u8]) -> Self {
        Self { schema, node: AvroSchema::ROOT, bytes }
    }

    pub(super) fn node(&self) -> &'a Node {
        &self.schema.nodes[self.node]
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node().kind, Kind::Null)
    }

    pub fn is_record(&self) -> bool {
        matches!(self.node().kind, Kind::Record(_))
    }

    /// The name of its type, for an error message.
    pub fn type_name(&self) -> &'a str {
        self.node().attributes.get("type").and_then(|name| name.as_str()).unwrap_or("union")
    }

    /// Its logical type, and its name in Kafka Connect.
    pub fn logical_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let attributes = &self.node().attributes;
        ["logicalType", "connect.name"].into_iter().filter_map(|key| attributes.get(key)?.as_str())
    }

    /// A record's fields. Any other value has none.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let fields = if let Kind::Record(fields) = &self.node().kind { &fields[..] } else { &[] };
        let mut walker = Walker::new(self.schema, self.bytes);
        fields
            .iter()
            .map_while(move |field| Some((&*field.name, walker.value(field.node, 0).ok()?)))
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        self.fields().find(|field| field.0 == name).map(|field| field.1)
    }

    /// An array's items, or a map's keys and values.
    pub(super) fn entries(&self) -> Vec<(Option<&'a str>, Self)> {
        let mut entries = Vec::new();
        let walked =
            Walker::new(self.schema, self.bytes)
                .entries(&self.node().kind, 0, |key, value| entries.push((key, value)));
        debug_assert!(walked.is_ok());
        entries
    }

    pub(super) fn integer(&self) -> i64 {
        varint::read(&mut { self.bytes }).unwrap_or_default()
    }

    /// The content of `bytes`, a `string` or a `fixed`.
    pub(super) fn content(&self) -> &'a [u8] {
        let mut rest = self.bytes;
        if !matches!(self.node().kind, Kind::Fixed(_)) {
            let _length = varint::read(&mut rest);
        }
        rest
    }

    /// A string, or an enum's symbol.
    pub fn text(&self) -> Option<&'a str> {
        match &self.node().kind {
            Kind::String => std::str::from_utf8(self.content()).ok(),
            Kind::Enum(symbols) => symbols.get(self.integer() as usize).map(String::as_str),
            _ => None,
        }
    }

    pub(super) fn float(&self) -> f32 {
        f32::from_le_bytes(self.bytes.try_into().unwrap_or_default())
    }

    fn double(&self) -> f64 {
        f64::from_le_bytes(self.bytes.try_into().unwrap_or_default())
    }

    /// Plain JSON: a union is its branch, a decimal a number, and other bytes are base64.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match &self.node().kind {
            Kind::Null | Kind::Union(_) => out.extend(b"null"),
            Kind::Boolean => out.extend(if self.bytes == [0] { "false" } else { "true" }.bytes()),
            Kind::Int | Kind::Long => {
                out.extend(itoa::Buffer::new().format(self.integer()).bytes())
            }
            Kind::Float => write_float(self.float(), out),
            Kind::Double => write_float(self.double(), out),
            Kind::String | Kind::Enum(_) => quote(self.text().unwrap_or_default(), out),
            Kind::Bytes | Kind::Fixed(_) => self.write_binary(out),
            Kind::Array(_) => write_entries(*b"[]", self.entries(), out),
            Kind::Map(_) => {
                // Sorted, and of a repeated key the last, as a reader would see it.
                let entries: std::collections::BTreeMap<_, _> =
                    self.entries().into_iter().collect();
                write_entries(*b"{}", entries, out);
            }
            Kind::Record(_) => {
                write_entries(*b"{}", self.fields().map(|(name, value)| (Some(name), value)), out);
            }
        }
    }

    fn write_binary(&self, out: &mut Vec<u8>) {
        let (node, content) = (self.node(), self.content());
        if let Some(scale) = node.decimal_scale {
            decimal::write(content, scale, out);
        } else if let (Some("uuid"), Ok(id)) =
            (node.logical_type(), uuid::Uuid::from_slice(content))
        {
            quote(&id.to_string(), out);
        } else {
            quote(&base64_simd::STANDARD.encode_to_string(content), out);
        }
    }
}

fn write_entries<'a>(
    [open, close]: [u8; 2],
    entries: impl IntoIterator<Item = (Option<&'a str>, AvroValue<'a>)>,
    out: &mut Vec<u8>,
) {
    out.push(open);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if let Some(key) = key {
            quote(key, out);
            out.push(b':');
        }
        value.write_json(out);
    }
    out.push(close);
}

/// JSON has no number for what is not finite, so that becomes a string, in Java's spelling.
pub fn write_float(number: impl Copy + Into<f64> + std::fmt::Debug, out: &mut Vec<u8>) {
    match number.into() {
        f64::INFINITY => quote("Infinity", out),
        f64::NEG_INFINITY => quote("-Infinity", out),
        wide if wide.is_nan() => quote("NaN", out),
        _ => write!(out, "{number:?}").expect("a Vec takes any text"),
    }
}
