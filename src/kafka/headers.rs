//! A record's headers as Kafka encodes them: a count, then each name and value after its length.

use smallvec::SmallVec;

use crate::model::{Header, varint};

/// Appends the headers, or gives `None` if they are malformed. Kafka's older formats have none.
#[inline]
pub fn read<'a>(mut encoded: &'a [u8], headers: &mut SmallVec<[Header<'a>; 16]>) -> Option<()> {
    if encoded.is_empty() {
        return Some(());
    }
    for _ in 0..usize::try_from(varint::read(&mut encoded)?).ok()? {
        let name = take_nullable(&mut encoded)??;
        headers.push(Header { name, value: take_nullable(&mut encoded)? });
    }
    encoded.is_empty().then_some(())
}

#[inline]
fn take_nullable<'a>(encoded: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::read(encoded)? {
        -1 => Some(None),
        length => encoded.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREE: &[u8] = b"\x06\x06a\0b\x04hi\x02n\x01\x00\x00";

    fn parsed(encoded: &[u8]) -> Option<Vec<Header<'_>>> {
        let mut headers = SmallVec::new();
        read(encoded, &mut headers).map(|()| headers.to_vec())
    }

    #[test]
    fn null_empty_and_a_nul_in_a_name_all_survive() {
        let expected = vec![
            Header { name: b"a\0b", value: Some(b"hi") },
            Header { name: b"n", value: None },
            Header { name: b"", value: Some(b"") },
        ];
        assert_eq!(parsed(THREE), Some(expected));
        assert_eq!(parsed(b"\x00"), Some(vec![]));
        assert_eq!(parsed(b""), Some(vec![]));
    }

    #[test]
    fn malformed_headers_are_refused() {
        for cut in 1..THREE.len() {
            assert_eq!(parsed(&THREE[..cut]), None, "cut at {cut}");
        }
        let (negative_count, null_name, left_over) = (b"\x01", b"\x02\x01\x00", b"\x00\x00");
        let huge_count = b"\xfe\xff\xff\xff\x0f\x00\x00";
        for encoded in [&negative_count[..], null_name, left_over, huge_count] {
            assert_eq!(parsed(encoded), None, "{encoded:?}");
        }
    }
}
