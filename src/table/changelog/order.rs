//! The order of two values of a sequence field, by what they mean.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use jiff::{Timestamp, civil};

use crate::table::{connect, json};

/// Parsing takes more than linear time. PostgreSQL's longest number is shorter.
const MAX_DIGITS: usize = 160_000;

/// What a schema says of a value, beyond what its JSON shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Unknown,
    /// A string is a decimal of this scale, in base64.
    Decimal(i64),
    /// A number counts seconds to this many decimal places.
    Seconds(i64),
    Days,
}

impl Unit {
    /// From Avro's logical type, or the name that Connect or Debezium gives a type.
    pub fn of_name(name: &str) -> Option<Self> {
        let temporal = ["io.debezium.time.", "org.apache.kafka.connect.data."].into_iter();
        let name = temporal.filter_map(|it| name.strip_prefix(it)).next().unwrap_or(name);
        Some(match name.trim_start_matches("local-") {
            "Timestamp" | "Time" | "timestamp-millis" | "time-millis" => Self::Seconds(3),
            "MicroTimestamp" | "MicroTime" | "timestamp-micros" | "time-micros" => Self::Seconds(6),
            "NanoTimestamp" | "NanoTime" | "timestamp-nanos" => Self::Seconds(9),
            "Date" | "date" => Self::Days,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Known(Ordering),
    /// Strings of no known meaning, which only their bytes put in order.
    ByBytes(Ordering),
    /// Strings that their bytes put in one order, and a likely meaning in another.
    Ambiguous,
    OtherType,
}

#[derive(Debug)]
pub enum Rank {
    Null,
    Number(BigDecimal),
    Text(String),
}

impl Rank {
    /// `None` if the JSON `value` has no place in an order.
    pub fn of(value: &[u8], unit: Unit) -> Option<Self> {
        let number = |text: &[u8]| parse_number(text, 0).map(Self::Number);
        match (value.first()?, unit) {
            (b'n', _) => Some(Self::Null),
            (b'"', Unit::Decimal(scale)) => number(&connect::decimal_number(value, scale)?),
            (b'"', _) => Some(Self::Text(String::from_utf8_lossy(&json::unquote(value)).into())),
            (b'{', _) => match json::members(value).next()? {
                // MongoDB's extended JSON.
                (b"\"$date\"", date) if !date.starts_with(b"{\"$date") => Self::of(date, unit),
                (name, digits) if name.starts_with(b"\"$number") => number(&json::unquote(digits)),
                _ => number(&connect::variable_scale_number(value)?),
            },
            (_, Unit::Seconds(places)) => parse_number(value, places).map(Self::Number),
            _ => number(value),
        }
    }

    pub fn compare(&self, other: &Self) -> Order {
        match (self, other) {
            (Self::Null, Self::Null) => Order::Known(Ordering::Equal),
            (Self::Null, _) => Order::Known(Ordering::Less),
            (_, Self::Null) => Order::Known(Ordering::Greater),
            (Self::Number(one), Self::Number(other)) => Order::Known(one.cmp(other)),
            (Self::Text(one), Self::Text(other)) => compare_texts(one, other),
            _ => Order::OtherType,
        }
    }
}

fn compare_texts(one: &str, other: &str) -> Order {
    if one == other {
        return Order::Known(Ordering::Equal);
    }
    if let (Some(one), Some(other)) = (Meaning::of(one), Meaning::of(other)) {
        let is_alike = std::mem::discriminant(&one) == std::mem::discriminant(&other);
        return if is_alike { Order::Known(one.cmp(&other)) } else { Order::Ambiguous };
    }
    let by_bytes = one.cmp(other);
    let is_padded = one.ends_with('=') || other.ends_with('=');
    let by_meaning = match [one, other].map(|text| base64_simd::STANDARD.decode_to_vec(text)) {
        [Ok(one), Ok(other)] if is_padded => (one.len(), one).cmp(&(other.len(), other)),
        _ if one.len() == other.len() => by_bytes,
        _ => with_numbers_whole(one).cmp(with_numbers_whole(other)).then(by_bytes),
    };
    if by_meaning == by_bytes { Order::ByBytes(by_bytes) } else { Order::Ambiguous }
}

/// Pieces that put `v9` before `v10`.
fn with_numbers_whole(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let pieces = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    pieces.map(|piece| {
        let significant = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
        let first = if piece[0].is_ascii_digit() { b'0' } else { piece[0] };
        (first, significant.len(), significant)
    })
}

/// What a string spells.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Meaning {
    Number(BigDecimal),
    Instant(Timestamp),
    LocalTime(civil::DateTime),
    /// PostgreSQL's `16/B374D848`, or Debezium's `["24023119","24023255"]`.
    LogPosition(Vec<Option<u64>>),
}

impl Meaning {
    fn of(text: &str) -> Option<Self> {
        let time = |text: &str| {
            text.parse().map(Self::Instant).or_else(|_| text.parse().map(Self::LocalTime)).ok()
        };
        match text.as_bytes() {
            // As Java writes a decimal. Without the sign it may as well be hexadecimal.
            bytes if text.contains("E+") || text.contains("E-") => {
                parse_number(bytes, 0).map(Self::Number)
            }
            [b'0'..=b'9', _, _, _, b'-', ..] => time(text),
            [b'0'..=b'9', _, b':', ..] => time(&format!("1970-01-01T{text}")),
            [b'[', ..] => {
                let parts: Vec<Option<&str>> = serde_json::from_str(text).ok()?;
                let numbers = parts.into_iter().map(|part| part.map(str::parse).transpose());
                numbers.collect::<Result<_, _>>().ok().map(Self::LogPosition)
            }
            bytes => match text.split_once('/') {
                Some((high, low)) => {
                    let half = |half| u32::from_str_radix(half, 16).ok().map(|it| Some(it.into()));
                    Some(Self::LogPosition(vec![half(high)?, half(low)?]))
                }
                None if text.contains(['e', 'E']) => None,
                None => parse_number(bytes, 0).map(Self::Number),
            },
        }
    }
}

/// Exactly: log positions and nanoseconds do not fit a double. It is divided by ten `places` times.
fn parse_number(text: &[u8], places: i64) -> Option<BigDecimal> {
    let is_plain = text.iter().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte));
    let text = str::from_utf8(text).ok().filter(|_| is_plain && text.len() <= MAX_DIGITS)?;
    let (digits, scale) = text.parse::<BigDecimal>().ok()?.into_bigint_and_scale();
    Some(BigDecimal::new(digits, i64::from(i32::try_from(scale).ok()?) + places))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> BigDecimal {
        parse_number(text.as_bytes(), 0).unwrap()
    }

    #[test]
    fn numbers_compare_by_value_with_no_digit_lost() {
        let ascending =
            "-1e3 -10.5 -10 -0.01 0 1e-9 0.5 9 10 9007199254740992 9007199254740993 1E+400";
        assert!(ascending.split(' ').map(number).is_sorted_by(|a, b| a < b));
        assert_eq!(number("1.50e2"), number("150"));
        assert_eq!(number("-0.0"), number("0"));
        assert_eq!(parse_number(b"true", 0), None);
        assert_eq!(parse_number(b"[1]", 0), None);
    }

    #[test]
    fn strings_compare_by_what_they_spell() {
        let (known, by_bytes) = (Order::Known(Ordering::Less), Order::ByBytes(Ordering::Less));
        for (earlier, later, order) in [
            ("9", "10", known),
            ("-2", "-1.5", known),
            ("2026-03-01T09:00:00Z", "2026-03-01T09:00:00.250000Z", known),
            ("2026-03-01T10:00:00+02:00", "2026-03-01T09:00:00Z", known),
            ("2026-03-01T09:00:00", "2026-03-01 09:00:01", known),
            ("2026-02-28", "2026-03-01T00:00", known),
            ("09:00:00Z", "09:00:00.5Z", known),
            ("0/FF00", "0/10000", known),
            (r#"[null,"99"]"#, r#"["99","100"]"#, known),
            (r#"["99","100"]"#, r#"["100","101"]"#, known),
            ("00000027:00000758:0005", "00000027:0000075a:0001", by_bytes),
            ("01e5", "0200", by_bytes),
            ("2026-03-01T09:00:00Z", "infinity", by_bytes),
            ("ada", "grace", by_bytes),
            ("v9", "v10", Order::Ambiguous),
            ("Aw==", "AMg=", Order::Ambiguous),
            ("2026-03-01T09:00:00", "2026-03-01T09:00:00Z", Order::Ambiguous),
        ] {
            assert_eq!(compare_texts(earlier, later), order, "{earlier} {later}");
        }
    }
}
