//! Decimals as Avro and Kafka Connect write them: an unscaled integer in bytes, and a scale.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

/// Room for PostgreSQL's longest number. Finding the digits takes more than linear time.
pub const MAX_BYTES: usize = 1 << 16;
/// A larger scale is written as an exponent, and not as that many zeros.
pub const MAX_PLAIN_SCALE: i64 = 1000;

/// Appends the exact JSON number. `unscaled` is big-endian two's complement.
pub fn write(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) {
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    let text = match scale {
        0..=MAX_PLAIN_SCALE => BigDecimal::new(unscaled, scale).to_plain_string(),
        _ => format!("{unscaled}E{}", -i128::from(scale)),
    };
    out.extend(text.bytes());
}
