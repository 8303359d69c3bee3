//! A record that is to be written to Kafka. Its buffers can serve one record after another.

use super::{KafkaHeader, kafka_headers};
use crate::model::{Message, Reuse};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnedRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub timestamp_ms: Option<i64>,
}

impl OwnedRecord {
    /// The record in a dead letter, which needs no format to read.
    pub fn of_letter(letter: &Message<'_>) -> Result<Self, String> {
        let headers = kafka_headers(letter.properties.iter()).map_err(|error| error.to_string())?;
        let header = |KafkaHeader { name, value }| (name.into_bytes(), value);
        Ok(Self {
            key: letter.key.to_bytes()?,
            value: letter.payload.map(Vec::from),
            headers: headers.into_iter().map(header).collect(),
            timestamp_ms: letter.event_time_ms.and_then(|time| time.try_into().ok()),
        })
    }

    /// No less than it takes in a batch of its own.
    #[inline]
    pub fn size(&self) -> usize {
        const LENGTH_BYTES: usize = 5;
        const BATCH_BYTES: usize = 61 + 4 * LENGTH_BYTES;
        let size = |part: &Option<Vec<u8>>| LENGTH_BYTES + part.as_ref().map_or(0, Vec::len);
        let headers =
            self.headers.iter().map(|(name, value)| LENGTH_BYTES + name.len() + size(value));
        BATCH_BYTES + size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

/// Replaces a record's headers, and allocates only where they outgrow the former ones.
pub(super) struct HeaderSlots<'a> {
    headers: &'a mut Vec<(Vec<u8>, Option<Vec<u8>>)>,
    used: usize,
}

impl<'a> HeaderSlots<'a> {
    pub fn new(headers: &'a mut Vec<(Vec<u8>, Option<Vec<u8>>)>) -> Self {
        Self { headers, used: 0 }
    }

    /// Adds a header with an empty value.
    #[inline]
    pub fn push(&mut self, name: &[u8]) -> &mut Vec<u8> {
        if self.used == self.headers.len() {
            self.headers.push(Default::default());
        }
        let (slot, value) = &mut self.headers[self.used];
        self.used += 1;
        slot.reset();
        slot.extend_from_slice(name);
        emptied(value)
    }

    #[inline]
    pub fn push_nullable(&mut self, name: &str, value: Option<&[u8]>) {
        self.push(name.as_bytes()).extend_from_slice(value.unwrap_or_default());
        if value.is_none() {
            self.headers[self.used - 1].1 = None;
        }
    }
}

impl Drop for HeaderSlots<'_> {
    fn drop(&mut self) {
        self.headers.truncate(self.used);
    }
}

#[inline]
pub(super) fn emptied(part: &mut Option<Vec<u8>>) -> &mut Vec<u8> {
    let bytes = part.get_or_insert_default();
    bytes.reset();
    bytes
}
