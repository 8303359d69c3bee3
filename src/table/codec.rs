//! The few primitives that every stored format is built from.

use crate::model::varint;

/// Stored bytes that end early, or hold something that their format does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its bytes are not in a format that this version of kafka2pulsar writes")]
pub struct Malformed;

pub trait Encode {
    /// Seven bits a byte, lowest first.
    fn put_number(&mut self, number: u64);
    /// Zigzag, as in Avro.
    fn put_signed(&mut self, number: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_optional(&mut self, bytes: Option<&[u8]>);
    fn put_optional_number(&mut self, number: Option<u64>);
}

impl Encode for Vec<u8> {
    fn put_number(&mut self, number: u64) {
        varint::write_unsigned(number, self);
    }

    fn put_signed(&mut self, number: i64) {
        varint::write(number, self);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn put_optional(&mut self, bytes: Option<&[u8]>) {
        self.put_number(bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
        self.extend_from_slice(bytes.unwrap_or_default());
    }

    fn put_optional_number(&mut self, number: Option<u64>) {
        self.put_number(number.map_or(0, |number| number.saturating_add(1)));
    }
}

/// What is left to read.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(length).map_err(|_| Malformed)?;
        self.0.split_off(..length).ok_or(Malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N as u64)?.try_into().map_err(|_| Malformed)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    pub fn number(&mut self) -> Result<u64, Malformed> {
        varint::read_unsigned(&mut self.0).ok_or(Malformed)
    }

    /// A signed number that must fit a smaller type.
    pub fn narrow<T: TryFrom<i64>>(&mut self) -> Result<T, Malformed> {
        T::try_from(self.signed()?).map_err(|_| Malformed)
    }

    pub fn signed(&mut self) -> Result<i64, Malformed> {
        varint::read(&mut self.0).ok_or(Malformed)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.number()?;
        self.take(length)
    }

    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        std::str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }

    pub fn optional(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.optional_number()?.map(|length| self.take(length)).transpose()
    }

    pub fn optional_number(&mut self) -> Result<Option<u64>, Malformed> {
        Ok(self.number()?.checked_sub(1))
    }

    /// A count, then that many items.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}
