//! Sizes as people write them.

/// Bytes, from text such as `96MiB` or `1.5 GB`. A bare number is refused, as it could mean either
/// bytes or Pulsar's megabytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if text.contains(char::is_alphabetic) => Ok(size.as_u64()),
        _ => Err(format!("{text:?} is not a size with its unit, such as 96MiB or 10GB")),
    }
}
