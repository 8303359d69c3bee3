//! Where a change stands among those of its key, by the sequence fields.

use std::cmp::Ordering;

use tracing::warn;

use super::order::{Order, Rank, Unit};
use crate::model::BadRecord;
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::connect::Type;
use crate::table::event::Context;
use crate::table::json;
use crate::table::value::Value;

/// A value for each sequence field.
#[derive(Clone, Debug, Default)]
pub struct Sequence(Vec<Position>);

#[derive(Clone, Debug)]
struct Position {
    /// `None` where the field is missing.
    json: Option<Vec<u8>>,
    unit: Unit,
    /// It comes from Debezium's envelope, and not from the row.
    is_outside_row: bool,
}

impl Position {
    fn find(value: Option<Value>, of: Option<&Type>, name: &str) -> Self {
        let (found, of) = match value.and_then(|value| value.field(name)) {
            Some(found) => (Some(found), of.and_then(|of| of.field(name))),
            None => (
                value.and_then(|value| name.split('.').try_fold(value, Value::field)),
                of.and_then(|of| name.split('.').try_fold(of, Type::field)),
            ),
        };
        let unit = match found {
            Some(Value::Avro(value)) => value.logical_names().find_map(Unit::of_name),
            Some(Value::Json(_)) => of.and_then(|of| {
                of.scale().map(Unit::Decimal).or_else(|| Unit::of_name(of.name.as_deref()?))
            }),
            None => None,
        };
        let json = found.map(|found| found.to_json().into_owned());
        Self { json, unit: unit.unwrap_or(Unit::Unknown), is_outside_row: false }
    }

    fn is_zero_decimal(&self) -> bool {
        matches!(self.unit, Unit::Decimal(_)) && self.json.as_deref() == Some(b"\"AA==\"")
    }

    /// A value whose schema was not kept is taken to have the unit of `other`.
    fn rank(&self, other: Option<&Self>) -> Option<Rank> {
        let unit = other.filter(|_| self.unit == Unit::Unknown).unwrap_or(self).unit;
        Rank::of(self.json.as_deref().unwrap_or(b"null"), unit)
    }
}

impl Sequence {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// That of a delete, which happens at `stored` unless it brings its own. Debezium fills the
    /// columns that the database did not log, so there each field counts by itself.
    pub fn of_delete(mut self, stored: Option<&Self>, is_debezium: bool) -> Option<Self> {
        let is_absent = |it: &Position| match it.json.as_deref().map(Value::Json) {
            Some(value) if is_debezium => value.is_unlogged() || it.is_zero_decimal(),
            value => value.is_none_or(Value::is_null),
        };
        if self.0.iter().all(is_absent) {
            return stored.cloned();
        }
        for (new, old) in self.0.iter_mut().zip(stored.iter().flat_map(|stored| &stored.0)) {
            if is_debezium && is_absent(new) {
                new.clone_from(old);
            }
        }
        Some(self)
    }

    /// Whether the stored row alone would not give it back.
    pub fn needs_note(&self) -> bool {
        self.0.iter().any(|it| it.is_outside_row || it.unit != Unit::Unknown)
    }
}

/// Reads and compares sequences by the fields that the file names.
pub struct Sequencer {
    fields: Vec<String>,
    has_missed_field: bool,
    has_compared_bytes: bool,
}

impl Sequencer {
    pub fn new(fields: Vec<String>) -> Self {
        Self { fields, has_missed_field: false, has_compared_bytes: false }
    }

    /// A dotted name is a path into the row, or else into Debezium's envelope.
    pub fn of(&self, row: Option<Value>, context: &Context) -> Result<Sequence, BadRecord> {
        let position = |name: &String| {
            let in_row = Position::find(row, context.row_type(), name);
            let Some(envelope) = context.envelope.as_ref() else { return Ok(in_row) };
            if in_row.json.is_some() || !name.contains('.') {
                return Ok(in_row);
            }
            let of = context.payload_type.as_deref();
            Ok(Position {
                is_outside_row: true,
                ..Position::find(Some(envelope.value()?), of, name)
            })
        };
        self.fields.iter().map(position).collect::<Result<_, _>>().map(Sequence)
    }

    pub fn warn_of_missing(&mut self, sequence: &Sequence) {
        let mut named = self.fields.iter().zip(&sequence.0);
        if !self.has_missed_field
            && let Some((name, _)) = named.find(|(_, position)| position.json.is_none())
        {
            self.has_missed_field = true;
            warn!("a row has no field {name:?}, so `sequence.field` ranks it lowest");
        }
    }

    /// Refuses a sequence that has no place in the order even where nothing is stored, or every
    /// later row of its key would be the bad one.
    pub fn is_older(
        &mut self,
        sequence: &Sequence,
        stored: Option<&Sequence>,
    ) -> Result<bool, BadRecord> {
        let mut ordering = Ordering::Equal;
        for (index, (name, new)) in self.fields.iter().zip(&sequence.0).enumerate() {
            let bad = |problem: &str| {
                BadRecord::new("invalid_sequence", format!("the sequence field {name:?} {problem}"))
            };
            let old = stored.map(|stored| &stored.0[index]);
            let new_rank = new.rank(old).ok_or_else(|| {
                let of_type = Value::Json(new.json.as_deref().unwrap_or_default()).type_name();
                bad(&format!("is of type {of_type}, and spells no number, time or string"))
            })?;
            if ordering.is_ne() {
                continue;
            }
            let old_rank = old.and_then(|old| old.rank(Some(new))).unwrap_or(Rank::Null);
            let order = match (new.unit, old.map_or(Unit::Unknown, |old| old.unit)) {
                (Unit::Days, Unit::Seconds(_)) | (Unit::Seconds(_), Unit::Days) => Order::OtherType,
                _ => new_rank.compare(&old_rank),
            };
            ordering = match order {
                Order::Known(ordering) => ordering,
                Order::ByBytes(ordering) => {
                    if !std::mem::replace(&mut self.has_compared_bytes, true) {
                        warn!(
                            "the sequence field {name:?} holds strings that spell no number or \
                             time, so rows are put in order by its bytes"
                        );
                    }
                    ordering
                }
                Order::Ambiguous => {
                    return Err(bad(
                        "is a string whose order against the stored row's cannot be known. Use a \
                         number, a time with its zone, or text of one length",
                    ));
                }
                Order::OtherType => return Err(bad("has another type in the stored row")),
            };
        }
        Ok(ordering.is_lt())
    }

    /// A JSON object of the fields, which stands for a row that was deleted.
    pub fn as_row(&self, sequence: &Sequence) -> Vec<u8> {
        let named = self.fields.iter().zip(&sequence.0);
        let fields = named.filter_map(|(name, it)| Some((&**name, Value::Json(it.json.as_ref()?))));
        json::overlay(b"{}", &fields.collect::<Vec<_>>())
    }

    pub fn write_note(&self, sequence: &Sequence, out: &mut Vec<u8>) {
        for (name, position) in self.fields.iter().zip(&sequence.0) {
            let (tag, number) = match position.unit {
                Unit::Unknown => (0, 0),
                Unit::Decimal(scale) => (1, scale),
                Unit::Seconds(places) => (2, places),
                Unit::Days => (3, 0),
            };
            out.put_bytes(name.as_bytes());
            out.put_optional(position.json.as_deref());
            out.push(tag);
            out.put_signed(number);
        }
    }

    /// A field that the note lacks was named after it was written, and keeps its value.
    pub fn read_note(&self, mut note: Reader, sequence: &mut Sequence) -> Result<(), Malformed> {
        while !note.0.is_empty() {
            let (name, json) = (note.text()?, note.optional()?.map(Vec::from));
            let unit = match (note.byte()?, note.signed()?) {
                (0, _) => Unit::Unknown,
                (1, scale) => Unit::Decimal(scale),
                (2, places) => Unit::Seconds(places),
                (3, _) => Unit::Days,
                _ => return Err(Malformed),
            };
            if let Some(index) = self.fields.iter().position(|field| field == name) {
                sequence.0[index] = Position { json, unit, is_outside_row: true };
            }
        }
        Ok(())
    }
}
