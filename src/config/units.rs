//! Numbers and sizes as people write them.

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
