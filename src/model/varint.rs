//! Varints. Kafka's records, Avro and Confluent's message indexes write them with a zigzag.

/// Takes one from the front of `bytes`.
#[inline]
pub fn read(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = read_unsigned(bytes)?;
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

#[inline]
pub fn read_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

pub fn write(value: i64, output: &mut Vec<u8>) {
    write_unsigned(((value << 1) ^ (value >> 63)).cast_unsigned(), output);
}

/// Protobuf's kind, without the zigzag. One word is stored and cut, which is cheaper than a loop.
#[inline(always)]
pub fn write_unsigned(value: u64, output: &mut Vec<u8>) {
    let length = prost::encoding::encoded_len_varint(value);
    if length > 8 {
        return prost::encoding::encode_varint(value, output);
    }
    // Spreads the bits, 28, 14 and then 7 at a time, until each byte has seven.
    let word = value & 0x0fff_ffff | (value & !0x0fff_ffff) << 4;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    let word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    let continued = 0x0080_8080_8080_8080 >> (8 * (8 - length));
    let end = output.len() + length;
    output.extend_from_slice(&(word | continued).to_le_bytes());
    output.truncate(end);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_written_as_protobuf_writes_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for shift in 0..64 {
            for value in [1 << shift, (1 << shift) - 1, rng.u64(..) >> shift] {
                let (mut ours, mut theirs) = (vec![9], vec![9]);
                write_unsigned(value, &mut ours);
                prost::encoding::encode_varint(value, &mut theirs);
                assert_eq!(ours, theirs, "{value}");
            }
        }
    }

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
