//! Zigzag varints, as Kafka's records, Avro and Confluent's message indexes write them.

/// Takes one from the front of `bytes`.
#[inline]
pub fn read(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == 9 && byte > 1 {
            return None;
        }
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    None
}

pub fn write(value: i64, output: &mut Vec<u8>) {
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)).cast_unsigned(), output);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_round_trip_and_overflow_is_refused() {
        for value in [0, -1, 1, 64, i64::MIN, i64::MAX] {
            let mut bytes = Vec::new();
            write(value, &mut bytes);
            assert_eq!(read(&mut &bytes[..]), Some(value));
        }
        assert_eq!(read(&mut &[0x80, 0x01][..]), Some(64));
        assert_eq!(read(&mut &[0xff; 11][..]), None);
        assert_eq!(read(&mut &[0x80][..]), None);
    }
}
