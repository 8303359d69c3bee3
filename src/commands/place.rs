//! A place in a Kafka partition, as users name it.

use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

const TIME_FORMS: &str = "a time such as 2026-03-01T09:30:00Z, 2026-03-01 or \"15m ago\"";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Earliest,
    Latest,
    /// Where the connector would go on.
    Committed,
    Offset(i64),
    /// The first record with at least this timestamp.
    Time {
        unix_ms: i64,
    },
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.to_lowercase().as_str(), text.parse()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            ("committed", _) => Ok(Self::Committed),
            (_, Ok(offset @ 0..)) => Ok(Self::Offset(offset)),
            _ => parse_time(text)
                .map(|unix_ms| Self::Time { unix_ms })
                .map_err(|_| format!("write earliest, latest, an offset, or {TIME_FORMS}")),
        }
    }
}

/// Milliseconds since 1970. A time without a zone is in UTC.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let ago = || {
        let span = humantime::parse_duration(text.strip_suffix("ago")?.trim()).ok()?;
        let then = SystemTime::now().checked_sub(span)?.duration_since(UNIX_EPOCH);
        i64::try_from(then.unwrap_or_default().as_millis()).ok()
    };
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(in_utc);
    let unix_ms = time.map(Timestamp::as_millisecond).or_else(ago);
    unix_ms.ok_or_else(|| format!("write {TIME_FORMS}"))
}

pub fn time_text(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms).unwrap_or_default().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_an_offset_and_a_time_without_a_zone_is_utc() {
        assert_eq!("20260301".parse(), Ok(Place::Offset(20_260_301)));
        for text in
            ["1970-01-02", "1970-01-02 00:00", "1970-01-02T00:00:00Z", "1970-01-02T02:00+02:00"]
        {
            assert_eq!(text.parse(), Ok(Place::Time { unix_ms: 86_400_000 }), "{text}");
        }
        let back = parse_time("0s ago").unwrap() - parse_time("1h ago").unwrap();
        assert!((3_500_000..=3_600_000).contains(&back));
        for text in ["-1", "01/02/2026", "15m", ""] {
            assert!(text.parse::<Place>().is_err(), "{text}");
        }
    }
}
