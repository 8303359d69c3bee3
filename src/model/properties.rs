//! A message's properties, in the form that a batch carries them, so that it takes them in one copy.

use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

use super::Reuse;

/// Protobuf tags: of `SingleMessageMetadata.properties`, and of the two fields of each.
const PROPERTY: u8 = 1 << 3 | 2;
const NAME: u8 = 1 << 3 | 2;
const VALUE: u8 = 2 << 3 | 2;

/// Ordered names and values, all text, in one buffer that is reused from record to record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(Vec<u8>);

impl Properties {
    pub const NONE: &Self = &Self(Vec::new());

    #[inline]
    pub fn clear(&mut self) {
        self.0.reset();
    }

    #[inline]
    pub fn encoded(&self) -> &[u8] {
        &self.0
    }

    /// The bytes that these take in a message's metadata.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Drops what was added since [`Self::size`] was `size`.
    pub fn truncate(&mut self, size: usize) {
        self.0.truncate(size);
    }

    #[inline(always)]
    pub fn push(&mut self, name: &str, value: &str) {
        self.begin(name.as_bytes(), value.len());
        self.0.extend_from_slice(value.as_bytes());
    }

    /// Takes a property from the front of a batch's metadata, if it is short, ASCII, and encoded as
    /// we would. Nearly all are, and need no decoding.
    #[inline(always)]
    pub fn take_usual(&mut self, fields: &mut &[u8]) -> Option<()> {
        let [PROPERTY, length, NAME, name, ..] = **fields else { return None };
        let (whole, rest) = fields.split_at_checked(2 + usize::from(length))?;
        let [VALUE, value, text @ ..] = whole.get(4 + usize::from(name)..)? else { return None };
        (text.len() == usize::from(*value) && whole.is_ascii()).then(|| {
            self.0.extend_from_slice(whole);
            *fields = rest;
        })
    }

    /// Adds those of `other` whose names are wanted.
    pub fn extend(&mut self, other: &Self, is_wanted: impl Fn(&[u8]) -> bool) {
        for (name, value) in other.iter_bytes().filter(|(name, _)| is_wanted(name)) {
            self.begin(name, value.len());
            self.0.extend_from_slice(value);
        }
    }

    #[inline]
    pub fn push_base64(&mut self, name: &str, bytes: &[u8]) {
        self.begin(name.as_bytes(), base64_simd::STANDARD.encoded_length(bytes.len()));
        base64_simd::STANDARD.encode_append(bytes, &mut self.0);
    }

    /// Writes all of a property but its value.
    #[inline(always)]
    fn begin(&mut self, name: &[u8], value_length: usize) {
        // Nearly every property is short enough for its three lengths to take a byte each.
        let Ok(length @ ..0x80) = u8::try_from(4 + name.len() + value_length) else {
            return self.begin_long(name, value_length);
        };
        self.0.extend_from_slice(&[PROPERTY, length, NAME, name.len() as u8]);
        self.0.extend_from_slice(name);
        self.0.extend_from_slice(&[VALUE, value_length as u8]);
    }

    fn begin_long(&mut self, name: &[u8], value_length: usize) {
        let field = |length: usize| 1 + encoded_len_varint(length as u64) + length;
        self.put_length(PROPERTY, field(name.len()) + field(value_length));
        self.put_length(NAME, name.len());
        self.0.extend_from_slice(name);
        self.put_length(VALUE, value_length);
    }

    fn put_length(&mut self, tag: u8, length: usize) {
        self.0.push(tag);
        encode_varint(length as u64, &mut self.0);
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.iter_bytes().find(|(given, _)| *given == name.as_bytes())?;
        str::from_utf8(value).ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        let text = |bytes| str::from_utf8(bytes).expect("only text is pushed");
        self.iter_bytes().map(move |(name, value)| (text(name), text(value)))
    }

    /// As [`Self::iter`], for a caller that only copies.
    #[inline]
    pub fn iter_bytes(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let mut property = take_field(&mut rest)?;
            Some((take_field(&mut property)?, take_field(&mut property)?))
        })
    }
}

#[inline(always)]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match **bytes {
        [_, length @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            length.into()
        }
        _ => bytes.split_off_first().and_then(|_| decode_varint(bytes).ok())?,
    };
    bytes.split_off(..length as usize)
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn what_is_pushed_is_read_back_on_both_sides_of_a_one_byte_length() {
        for length in (0..140).chain([20_000]) {
            let (text, bytes) = ("t".repeat(length), vec![0xfb; length]);
            let mut properties = Properties::default();
            properties.push("é", &text);
            properties.push(&text, "");
            properties.push_base64("", &bytes);
            let expected =
                [("é", &*text), (&text, ""), ("", &base64_simd::STANDARD.encode_to_string(&bytes))];
            assert_eq!(properties.iter().collect::<Vec<_>>(), expected);

            let mut copy = Properties::default();
            copy.extend(&properties, |name| name != "é".as_bytes());
            assert_eq!(copy.iter().collect::<Vec<_>>(), expected[1..]);
        }
    }
}
