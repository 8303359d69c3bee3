//! Numbers, sizes and rates as people write them.

use crate::model::RateLimit;

pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// `5000/s` or `20MiB/s`. Bits are refused, as is a bare number, which could mean either.
pub fn parse_rate(text: &str) -> Result<RateLimit, String> {
    let amount = text.rsplit_once('/').filter(|(_, unit)| unit.trim() == "s").map(|it| it.0.trim());
    let rate = amount.and_then(|amount| match parse_whole(amount.trim_end_matches("records")) {
        Some(records) => records.try_into().ok().map(RateLimit::Records),
        None => parse_size(amount).ok().filter(|_| amount.ends_with('B')).map(RateLimit::Bytes),
    });
    match rate {
        Some(RateLimit::Records(0) | RateLimit::Bytes(0)) => {
            Err("must be above 0. To copy nothing, set `paused: true`".into())
        }
        rate => rate.ok_or_else(|| format!("{text:?} is not a rate such as 5000/s or 20MiB/s")),
    }
}

/// Templating tools such as Helm print a whole number as `3.0` or `1e+06`.
pub fn parse_whole(text: &str) -> Option<i64> {
    const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let text = text.trim().replace('_', "");
    // In much of the world, 1.000 is a thousand.
    let float = text.parse::<f64>().ok().filter(|_| !text.ends_with(".000"));
    let whole = float.filter(|it| it.fract() == 0.0 && it.abs() < EXACT_BELOW);
    text.parse().ok().or(whole.map(|it| it as i64))
}

/// Bytes, from text such as `96MiB` or `1.5 GB`. A bare number is refused, as it could mean either
/// bytes or Pulsar's megabytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if text.contains(char::is_alphabetic) => Ok(size.as_u64()),
        _ => Err(format!("{text:?} is not a size with its unit, such as 96MiB or 10GB")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_counts_only_where_it_is_plainly_whole() {
        for (text, number) in
            [("3.0", 3), ("1e+06", 1_000_000), ("1.048576e+06", 1 << 20), ("1_0", 10)]
        {
            assert_eq!(parse_whole(text), Some(number), "{text}");
        }
        for text in ["1.5", "30.000", "1,000", "10.0.0", "1e300", "NaN", "inf", ""] {
            assert_eq!(parse_whole(text), None, "{text}");
        }
    }
}
