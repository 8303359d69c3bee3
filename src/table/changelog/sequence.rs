//! The order of one key's rows, by their sequence fields.

use std::cmp::Ordering;

use crate::record::BadRecord;
use crate::table::json;
use crate::table::value::Value;

pub fn is_present(row: Value, fields: &[String], may_hold_placeholders: bool) -> bool {
    let mut values = fields.iter().filter_map(|name| row.filled_field(name));
    values.any(|value| !(may_hold_placeholders && value.is_placeholder()))
}

/// A JSON object of the row's sequence fields.
pub fn of(row: Value, fields: &[String]) -> Vec<u8> {
    let mut object = vec![b'{'];
    for (name, value) in fields.iter().filter_map(|name| Some((name, row.field(name)?))) {
        if object.len() > 1 {
            object.push(b',');
        }
        json::quote(name, &mut object);
        object.push(b':');
        object.extend(value.to_json().iter());
    }
    object.push(b'}');
    object
}

/// Refuses a row that has no place in the order even where nothing is stored, or every later row
/// of its key would be the bad one.
pub fn is_older(row: Value, stored: Option<Value>, fields: &[String]) -> Result<bool, BadRecord> {
    let mut order = Ordering::Equal;
    for name in fields {
        let new = Rank::of(row.field(name), name)?;
        let old =
            Rank::of(stored.and_then(|stored| stored.field(name)), name).unwrap_or(Rank::Null);
        let is_comparable = std::mem::discriminant(&new) == std::mem::discriminant(&old);
        if order.is_eq() && !is_comparable && new != Rank::Null && old != Rank::Null {
            let cause = format!("the sequence field {name:?} has another type in the stored row");
            return Err(BadRecord::new("invalid_sequence", cause));
        }
        order = order.then_with(|| new.cmp(&old));
    }
    Ok(order.is_lt())
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Null,
    Number(Number),
    Text(Vec<u8>),
}

impl Rank {
    fn of(value: Option<Value>, name: &str) -> Result<Self, BadRecord> {
        let Some(value) = value.filter(|value| !value.is_null()) else { return Ok(Self::Null) };
        let rank = match value.string() {
            Some(text) => Some(Self::Text(text.into_owned())),
            None => Number::parse(&value.to_json()).map(Self::Number),
        };
        rank.ok_or_else(|| {
            let found = value.excerpt();
            let cause = format!("the sequence field {name:?} is {found}, not a number or a string");
            BadRecord::new("invalid_sequence", cause)
        })
    }
}

/// A decimal number, exactly: log positions and nanoseconds do not fit a double.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Number {
    Negative(std::cmp::Reverse<Magnitude>),
    Zero,
    Positive(Magnitude),
}

/// The power of ten of the first digit, and the digits from the first to the last that is not 0.
type Magnitude = (i64, Vec<u8>);

impl Number {
    fn parse(text: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(text).ok()?;
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).collect();
        if !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        let Some(first) = digits.iter().position(|&digit| digit != b'0') else {
            return Some(Self::Zero);
        };
        digits.truncate(digits.iter().rposition(|&digit| digit != b'0')? + 1);
        digits.drain(..first);
        let power = exponent.parse::<i64>().ok()?.checked_add(whole.len() as i64 - first as i64)?;
        Some(if text.starts_with('-') {
            Self::Negative(std::cmp::Reverse((power, digits)))
        } else {
            Self::Positive((power, digits))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        Number::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn numbers_compare_by_value_with_no_digit_lost() {
        let ascending =
            "-1e3 -10.5 -10 -0.01 0 1e-9 0.5 9 10 9007199254740992 9007199254740993 1E+400";
        assert!(ascending.split(' ').map(number).is_sorted_by(|a, b| a < b));
        assert_eq!(number("1.50e2"), number("150"));
        assert_eq!(number("-0.0"), number("0"));
        assert_eq!(Number::parse(b"true"), None);
        assert_eq!(Number::parse(b"[1]"), None);
    }
}
