//! One value within a row's bytes.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::schema::{AvroSchema, Kind, Node, NodeId};
use crate::table::codec::{Malformed, Reader};
use crate::table::json::quote;

const MAX_DEPTH: usize = 100;
/// Nulls and empty records take no bytes, so a few bytes could claim any number of them.
const MAX_EMPTY_VALUES: usize = 1 << 20;
const MAX_DECIMAL_BYTES: usize = 512;
const MAX_DECIMAL_SCALE: u64 = 1000;

/// Bytes that are known to hold one value of a type that is not a union.
#[derive(Clone, Copy, Debug)]
pub struct AvroValue<'a> {
    pub(super) schema: &'a AvroSchema,
    pub node: NodeId,
    pub bytes: &'a [u8],
}

impl<'a> AvroValue<'a> {
    /// Checks that `bytes` hold one value of the schema, and nothing more.
    pub fn check(schema: &'a AvroSchema, bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut walker = Walker::new(schema, bytes);
        let value = walker.value(AvroSchema::ROOT, 0)?;
        if walker.rest.0.is_empty() { Ok(value) } else { Err(Malformed) }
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
        Reader(self.bytes).signed().unwrap_or_default()
    }

    /// The content of `bytes`, a `string` or a `fixed`.
    pub(super) fn content(&self) -> &'a [u8] {
        let mut rest = Reader(self.bytes);
        if !matches!(self.node().kind, Kind::Fixed(_)) {
            let _length = rest.signed();
        }
        rest.0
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
        let scale = node.decimal_scale().filter(|&scale| scale <= MAX_DECIMAL_SCALE);
        if let (Some(scale), ..=MAX_DECIMAL_BYTES) = (scale, content.len()) {
            write_decimal(content, scale as usize, out);
        } else if let (Some("uuid"), Ok(id)) =
            (node.logical_type(), uuid::Uuid::from_slice(content))
        {
            quote(&id.to_string(), out);
        } else {
            quote(&BASE64_STANDARD.encode(content), out);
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

/// `unscaled` is a big-endian two's complement integer.
fn write_decimal(unscaled: &[u8], scale: usize, out: &mut Vec<u8>) {
    let is_negative = unscaled.first().is_some_and(|&byte| byte >= 0x80);
    let mut digits = vec![0_u8; scale + 1];
    let mut multiply_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += u32::from(*digit) * factor;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        while carry > 0 {
            digits.push((carry % 10) as u8);
            carry /= 10;
        }
    };
    for &byte in unscaled {
        multiply_add(256, if is_negative { !byte } else { byte }.into());
    }
    if is_negative {
        multiply_add(1, 1);
        out.push(b'-');
    }
    for (place, digit) in digits.iter().enumerate().rev() {
        if place + 1 == scale {
            out.push(b'.');
        }
        out.push(b'0' + digit);
    }
}

struct Walker<'a> {
    schema: &'a AvroSchema,
    rest: Reader<'a>,
    empty_values: usize,
}

impl<'a> Walker<'a> {
    fn new(schema: &'a AvroSchema, bytes: &'a [u8]) -> Self {
        Self { schema, rest: Reader(bytes), empty_values: 0 }
    }

    fn value(&mut self, node: NodeId, depth: usize) -> Result<AvroValue<'a>, Malformed> {
        require(depth <= MAX_DEPTH)?;
        let start = self.rest.0;
        match &self.schema.nodes[node].kind {
            Kind::Null => {}
            Kind::Boolean => require(self.rest.byte()? <= 1)?,
            Kind::Int => require(i32::try_from(self.rest.signed()?).is_ok())?,
            Kind::Long => _ = self.rest.number()?,
            Kind::Float => _ = self.rest.take(4)?,
            Kind::Double => _ = self.rest.take(8)?,
            Kind::Bytes => _ = self.bytes()?,
            Kind::String => _ = self.string()?,
            Kind::Fixed(size) => _ = self.rest.take(*size)?,
            Kind::Enum(symbols) => _ = self.pick(symbols)?,
            Kind::Union(branches) => {
                let branch = *self.pick(branches)?;
                return self.value(branch, depth + 1);
            }
            Kind::Record(fields) => {
                for field in fields {
                    self.value(field.node, depth + 1)?;
                }
            }
            kind @ (Kind::Array(_) | Kind::Map(_)) => self.entries(kind, depth, |_, _| {})?,
        }
        let bytes = &start[..start.len() - self.rest.0.len()];
        self.empty_values += usize::from(bytes.is_empty());
        require(self.empty_values <= MAX_EMPTY_VALUES)?;
        Ok(AvroValue { schema: self.schema, node, bytes })
    }

    fn entries(
        &mut self,
        kind: &Kind,
        depth: usize,
        mut each: impl FnMut(Option<&'a str>, AvroValue<'a>),
    ) -> Result<(), Malformed> {
        let (&Kind::Array(item) | &Kind::Map(item)) = kind else { return Ok(()) };
        loop {
            let count = self.rest.signed()?;
            match count {
                0 => return Ok(()),
                ..0 => _ = self.rest.signed()?,
                1.. => {}
            }
            for _ in 0..count.unsigned_abs() {
                let key = matches!(kind, Kind::Map(_)).then(|| self.string()).transpose()?;
                each(key, self.value(item, depth + 1)?);
            }
        }
    }

    fn pick<'s, T>(&mut self, choices: &'s [T]) -> Result<&'s T, Malformed> {
        usize::try_from(self.rest.signed()?).ok().and_then(|at| choices.get(at)).ok_or(Malformed)
    }

    fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.rest.signed()?;
        self.rest.take(length as u64)
    }

    fn string(&mut self) -> Result<&'a str, Malformed> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }
}

fn require(holds: bool) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed) }
}
