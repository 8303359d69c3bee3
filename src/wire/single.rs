//! A message sent outside a batch: in one frame, or in chunks.

use prost::Message as _;
use pulsar::proto::{KeyValue, MessageMetadata};

use super::Compressor;
use super::frame::{ENVELOPE_BYTES, Envelope, Frame, HEADER_BYTES, encode_send};
use crate::model::{Key, Message};

/// A compressed message with its metadata, not yet addressed.
pub struct Single<'a> {
    metadata: MessageMetadata,
    payload: &'a [u8],
}

impl<'a> Single<'a> {
    const CHUNK_FIELDS_BYTES: usize = 64;
    /// Metadata that leaves a chunk less room than this would be repeated without end.
    const MIN_CHUNK_BYTES: usize = 64;

    pub fn new(message: &Message<'a>, compressor: &'a mut Compressor) -> Self {
        let plain = message.payload.unwrap_or_default();
        let (codec, payload) = compressor.compress(plain);
        let property =
            |(key, value): (&str, &str)| KeyValue { key: key.into(), value: value.into() };
        let metadata = MessageMetadata {
            properties: message.properties.iter().map(property).collect(),
            partition_key: message.key.text().map(str::to_owned),
            partition_key_b64_encoded: matches!(message.key, Key::Base64(_)).then_some(true),
            null_partition_key: (message.key == Key::Null).then_some(true),
            null_value: message.payload.is_none().then_some(true),
            event_time: message.event_time_ms,
            compression: Some(codec as i32),
            // Always written: compaction takes a zero here as the sign of a tombstone.
            uncompressed_size: Some(plain.len() as u32),
            ..Default::default()
        };
        Self { metadata, payload }
    }

    /// An upper bound on the frame's size, less the producer's name.
    pub fn size(&self) -> usize {
        self.overhead() + self.payload.len()
    }

    /// Whether it can go in frames of `limit`.
    pub fn fits(&self, limit: usize, may_chunk: bool) -> bool {
        self.size() <= limit || may_chunk && self.chunk_capacity(limit).is_some()
    }

    fn overhead(&self) -> usize {
        HEADER_BYTES + ENVELOPE_BYTES + self.metadata.encoded_len()
    }

    /// The payload bytes that a chunk of `limit` holds. Every chunk repeats key and properties.
    pub fn chunk_capacity(&self, limit: usize) -> Option<usize> {
        let capacity = limit.checked_sub(self.overhead() + Self::CHUNK_FIELDS_BYTES)?;
        (capacity >= Self::MIN_CHUNK_BYTES).then_some(capacity)
    }

    fn address(&mut self, envelope: Envelope<'_>, sequence_id: u64) {
        let address = envelope.metadata(sequence_id);
        self.metadata.producer_name = address.producer_name;
        self.metadata.sequence_id = address.sequence_id;
        self.metadata.publish_time = address.publish_time;
        self.metadata.schema_version = address.schema_version;
    }

    pub fn into_frame(mut self, envelope: Envelope<'_>, sequence_id: u64) -> Frame {
        self.address(envelope, sequence_id);
        encode_send(envelope.producer_id, &self.metadata, self.payload)
    }

    /// `sequence_id` is told whether a chunk is the last. Each call takes a new uuid: some
    /// consumers lose a message whose chunks come again under the old one.
    pub fn into_chunks(
        mut self,
        envelope: Envelope<'_>,
        capacity: usize,
        sequence_id: impl Fn(bool) -> u64,
    ) -> Vec<Frame> {
        let count = self.payload.len().div_ceil(capacity);
        self.metadata.uuid = Some(uuid::Uuid::new_v4().simple().to_string());
        self.metadata.num_chunks_from_msg = Some(count as i32);
        self.metadata.total_chunk_msg_size = Some(self.payload.len() as i32);
        let chunks = self.payload.chunks(capacity).enumerate();
        chunks
            .map(|(index, chunk)| {
                self.address(envelope, sequence_id(index + 1 == count));
                self.metadata.chunk_id = Some(index as i32);
                encode_send(envelope.producer_id, &self.metadata, chunk)
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Properties;
    use crate::wire::Compression;
    use crate::wire::frame::tests::{ENVELOPE, opened};

    #[test]
    fn frames_stay_within_their_bounds_and_chunks_hold_the_payload() {
        let mut properties = Properties::default();
        properties.push("name", "value");
        let payload: Vec<u8> = (0..5000).map(|n| n as u8).collect();
        let message = Message {
            key: Key::Text("key"),
            payload: Some(&payload),
            properties: &properties,
            event_time_ms: Some(u64::MAX),
            schema: None,
        };
        let name = ENVELOPE.producer_name.len();
        let mut compressor = Compressor::new(Compression::None);

        let single = Single::new(&message, &mut compressor);
        let bound = single.size() + name;
        assert!(single.into_frame(ENVELOPE, u64::MAX).size <= bound);

        let single = Single::new(&message, &mut compressor);
        assert_eq!(single.chunk_capacity(200), None);
        let capacity = single.chunk_capacity(1000).unwrap();
        let chunks = single.into_chunks(ENVELOPE, capacity, |last| 8 + u64::from(last));
        assert!(chunks.iter().all(|chunk| chunk.size <= 1000 + name));
        let chunks: Vec<_> = chunks.iter().map(opened).collect();
        let ids: Vec<_> = chunks.iter().map(|(_, metadata, _)| metadata.sequence_id).collect();
        assert_eq!(ids, [8, 8, 8, 8, 8, 8, 9]);
        assert_eq!(chunks.into_iter().flat_map(|chunk| chunk.2).collect::<Vec<_>>(), payload);
    }
}
