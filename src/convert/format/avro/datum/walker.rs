//! Finds where each value ends, and refuses bytes that would cost far more than their length.

use super::schema::{AvroSchema, Kind, NodeId};
use super::value::AvroValue;
use crate::convert::format::decimal;
use crate::model::varint;

const MAX_DEPTH: usize = 100;
/// Nulls and empty records take no bytes, so a few bytes could claim any number of them. Each byte
/// allows one more, as a union's null has a byte of its own.
const MAX_EMPTY_VALUES: usize = 1 << 20;
/// What JSON takes from the schema: the names of fields and symbols, and a decimal's zeros.
const MAX_TEXT_FROM_SCHEMA: usize = 64 << 20;

/// What is wrong with a value, in words that follow its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("is not one Avro value of its schema")]
    Malformed,
    #[error("nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error(
        "holds over {MAX_EMPTY_VALUES} values that take no bytes, such as nulls or empty records"
    )]
    TooManyEmptyValues,
    #[error("repeats over {} MiB of its schema's names", MAX_TEXT_FROM_SCHEMA >> 20)]
    TooMuchText,
    #[error("holds a decimal of over {} bytes", decimal::MAX_BYTES)]
    LongDecimal,
}

pub(super) struct Walker<'a> {
    schema: &'a AvroSchema,
    rest: &'a [u8],
    empty_values_left: usize,
    text_left: usize,
    longest_decimal: usize,
}

impl<'a> Walker<'a> {
    /// For bytes that have been checked.
    pub(super) fn new(schema: &'a AvroSchema, bytes: &'a [u8]) -> Self {
        let any = usize::MAX;
        Self { schema, rest: bytes, empty_values_left: any, text_left: any, longest_decimal: any }
    }

    pub(super) fn check(schema: &'a AvroSchema, bytes: &'a [u8]) -> Result<AvroValue<'a>, Invalid> {
        let mut walker = Self {
            schema,
            rest: bytes,
            empty_values_left: MAX_EMPTY_VALUES + bytes.len(),
            text_left: MAX_TEXT_FROM_SCHEMA,
            longest_decimal: decimal::MAX_BYTES,
        };
        let value = walker.value(AvroSchema::ROOT, 0)?;
        require(walker.rest.is_empty()).map(|()| value)
    }

    pub(super) fn value(&mut self, node: NodeId, depth: usize) -> Result<AvroValue<'a>, Invalid> {
        if depth > MAX_DEPTH {
            return Err(Invalid::TooDeep);
        }
        let start = self.rest;
        match &self.schema.nodes[node].kind {
            Kind::Null => {}
            Kind::Boolean => require(self.take(1)?[0] <= 1)?,
            Kind::Int => require(i32::try_from(self.integer()?).is_ok())?,
            Kind::Long => _ = self.integer()?,
            Kind::Float => _ = self.take(4)?,
            Kind::Double => _ = self.take(8)?,
            Kind::Bytes => {
                let length = self.integer()?;
                self.binary(node, length as u64)?;
            }
            Kind::Fixed(size) => self.binary(node, *size)?,
            Kind::String => _ = self.string()?,
            Kind::Enum(symbols) => {
                let symbol = self.pick(symbols)?;
                self.count_text(symbol.len())?;
            }
            Kind::Union(branches) => {
                let branch = *self.pick(branches)?;
                return self.value(branch, depth + 1);
            }
            Kind::Record(fields) => {
                for field in fields {
                    self.count_text(field.name.len())?;
                    self.value(field.node, depth + 1)?;
                }
            }
            kind @ (Kind::Array(_) | Kind::Map(_)) => self.entries(kind, depth, |_, _| {})?,
        }
        let bytes = &start[..start.len() - self.rest.len()];
        if bytes.is_empty() {
            let left = self.empty_values_left.checked_sub(1);
            self.empty_values_left = left.ok_or(Invalid::TooManyEmptyValues)?;
        }
        Ok(AvroValue { schema: self.schema, node, bytes })
    }

    pub(super) fn entries(
        &mut self,
        kind: &Kind,
        depth: usize,
        mut each: impl FnMut(Option<&'a str>, AvroValue<'a>),
    ) -> Result<(), Invalid> {
        let (&Kind::Array(item) | &Kind::Map(item)) = kind else { return Ok(()) };
        loop {
            let count = self.integer()?;
            match count {
                0 => return Ok(()),
                ..0 => _ = self.integer()?,
                1.. => {}
            }
            for _ in 0..count.unsigned_abs() {
                let key = matches!(kind, Kind::Map(_)).then(|| self.string()).transpose()?;
                each(key, self.value(item, depth + 1)?);
            }
        }
    }

    fn binary(&mut self, node: NodeId, length: u64) -> Result<(), Invalid> {
        let content = self.take(length)?;
        match self.schema.nodes[node].decimal_scale {
            Some(_) if content.len() > self.longest_decimal => Err(Invalid::LongDecimal),
            Some(scale @ 0..=decimal::MAX_PLAIN_SCALE) => self.count_text(scale as usize),
            _ => Ok(()),
        }
    }

    fn count_text(&mut self, length: usize) -> Result<(), Invalid> {
        self.text_left = self.text_left.checked_sub(length).ok_or(Invalid::TooMuchText)?;
        Ok(())
    }

    fn pick<'s, T>(&mut self, choices: &'s [T]) -> Result<&'s T, Invalid> {
        let index = usize::try_from(self.integer()?).ok();
        index.and_then(|index| choices.get(index)).ok_or(Invalid::Malformed)
    }

    fn integer(&mut self) -> Result<i64, Invalid> {
        varint::read(&mut self.rest).ok_or(Invalid::Malformed)
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], Invalid> {
        let length = usize::try_from(length).ok();
        length.and_then(|length| self.rest.split_off(..length)).ok_or(Invalid::Malformed)
    }

    fn string(&mut self) -> Result<&'a str, Invalid> {
        let length = self.integer()?;
        simdutf8::basic::from_utf8(self.take(length as u64)?).map_err(|_| Invalid::Malformed)
    }
}

fn require(holds: bool) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::Malformed) }
}
