//! Messages encoded one after another into the payload of one frame.

use super::Compressor;
use super::frame::{ENVELOPE_BYTES, Envelope, Frame, HEADER_BYTES, encode_send};
use crate::model::{Key, Message, varint};

/// Protobuf tags of `SingleMessageMetadata`.
mod tag {
    const fn varint(field: u8) -> u8 {
        field << 3
    }
    const fn sized(field: u8) -> u8 {
        field << 3 | 2
    }
    pub const KEY: u8 = sized(2);
    pub const PAYLOAD_SIZE: u8 = varint(3);
    pub const EVENT_TIME: u8 = varint(5);
    pub const KEY_IS_BASE64: u8 = varint(6);
    pub const SEQUENCE_ID: u8 = varint(8);
    pub const NULL_VALUE: u8 = varint(9);
    pub const NULL_KEY: u8 = varint(10);
}

/// A batch being filled. It is reused: sealing empties it and keeps its buffer.
#[derive(Debug, Default)]
pub struct Batch {
    plain: Vec<u8>,
    messages: usize,
    lowest_sequence_id: u64,
    highest_sequence_id: u64,
    shared_key: SharedKey,
    key_text: String,
}

/// The key of every message so far. Key_Shared subscriptions see only a key on the envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum SharedKey {
    #[default]
    Keyless,
    Text,
    Base64,
    Mixed,
}

impl Batch {
    /// An upper bound on the bytes that `message` adds to a batch.
    #[inline]
    fn size_bound(message: &Message<'_>) -> usize {
        const FIXED_FIELDS: usize = 48;
        FIXED_FIELDS
            + message.properties.size()
            + message.key.text().map_or(0, str::len)
            + message.payload.map_or(0, <[u8]>::len)
    }

    /// An upper bound on the frame, less the producer's name, of a batch of `bytes` and `message`.
    #[inline]
    pub fn frame_size_bound(bytes: usize, message: &Message<'_>) -> usize {
        let envelope = HEADER_BYTES + ENVELOPE_BYTES + message.key.text().map_or(0, str::len);
        envelope + bytes + Self::size_bound(message)
    }

    pub fn messages(&self) -> usize {
        self.messages
    }

    pub fn bytes(&self) -> usize {
        self.plain.len()
    }

    /// Whether every message so far has this key.
    #[inline]
    pub fn is_all_of(&self, key: Key<'_>) -> bool {
        match (self.shared_key, key) {
            (SharedKey::Keyless, Key::Absent | Key::Null) => true,
            (SharedKey::Text, Key::Text(text)) | (SharedKey::Base64, Key::Base64(text)) => {
                self.key_text == text
            }
            _ => false,
        }
    }

    #[inline]
    pub fn push(&mut self, message: &Message<'_>, sequence_id: u64) {
        if self.messages == 0 {
            self.lowest_sequence_id = sequence_id;
            self.shared_key = match message.key {
                Key::Absent | Key::Null => SharedKey::Keyless,
                Key::Text(_) => SharedKey::Text,
                Key::Base64(_) => SharedKey::Base64,
            };
            self.key_text.clear();
            self.key_text.push_str(message.key.text().unwrap_or(""));
        } else if !self.is_all_of(message.key) {
            self.shared_key = SharedKey::Mixed;
        }
        self.messages += 1;
        self.highest_sequence_id = sequence_id;

        let out = &mut self.plain;
        out.reserve(Self::size_bound(message));
        out.extend_from_slice(&[0; 4]);
        let start = out.len();
        put_metadata(out, message, sequence_id);
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        out.extend_from_slice(message.payload.unwrap_or_default());
    }

    pub fn seal(&mut self, envelope: Envelope<'_>, compressor: &mut Compressor) -> Frame {
        let (codec, payload) = compressor.compress(&self.plain);
        let mut metadata = envelope.metadata(self.lowest_sequence_id);
        metadata.highest_sequence_id = Some(self.highest_sequence_id);
        metadata.num_messages_in_batch = Some(self.messages as i32);
        metadata.compression = Some(codec as i32);
        metadata.uncompressed_size = Some(self.plain.len() as u32);
        if matches!(self.shared_key, SharedKey::Text | SharedKey::Base64) {
            metadata.partition_key = Some(self.key_text.clone());
            metadata.partition_key_b64_encoded = Some(self.shared_key == SharedKey::Base64);
        }
        let frame = encode_send(envelope.producer_id, &metadata, payload);
        self.clear();
        frame
    }

    pub fn clear(&mut self) {
        self.plain.clear();
        self.messages = 0;
    }

    /// Frees the buffer of an empty batch, if it has grown past `bytes`.
    pub fn release_buffer_over(&mut self, bytes: usize) {
        if self.plain.is_empty() && self.plain.capacity() > bytes {
            self.plain = Vec::new();
        }
    }
}

/// Flags are written only when true: some Java clients take their mere presence as true.
#[inline]
fn put_metadata(out: &mut Vec<u8>, message: &Message<'_>, sequence_id: u64) {
    out.extend_from_slice(message.properties.encoded());
    match message.key {
        Key::Absent => {}
        Key::Null => put_varint(out, tag::NULL_KEY, 1),
        Key::Text(key) => put_text(out, tag::KEY, key),
        Key::Base64(key) => {
            put_text(out, tag::KEY, key);
            put_varint(out, tag::KEY_IS_BASE64, 1);
        }
    }
    put_varint(out, tag::PAYLOAD_SIZE, message.payload.map_or(0, <[u8]>::len) as u64);
    if let Some(event_time) = message.event_time_ms {
        put_varint(out, tag::EVENT_TIME, event_time);
    }
    put_varint(out, tag::SEQUENCE_ID, sequence_id);
    if message.payload.is_none() {
        put_varint(out, tag::NULL_VALUE, 1);
    }
}

#[inline(always)]
fn put_text(out: &mut Vec<u8>, tag: u8, text: &str) {
    put_varint(out, tag, text.len() as u64);
    out.extend_from_slice(text.as_bytes());
}

#[inline(always)]
fn put_varint(out: &mut Vec<u8>, tag: u8, number: u64) {
    if number < 0x80 {
        return out.extend_from_slice(&[tag, number as u8]);
    }
    out.push(tag);
    varint::write_unsigned(number, out);
}

#[cfg(test)]
mod tests {
    use prost::Message as _;
    use pulsar::proto::SingleMessageMetadata;

    use super::*;
    use crate::model::Properties;
    use crate::wire::Compression;
    use crate::wire::frame::take_sized;
    use crate::wire::frame::tests::{ENVELOPE, opened};

    #[test]
    fn hand_written_metadata_is_what_protobuf_reads() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut batch = Batch::default();
        for _ in 0..500 {
            let mut properties = Properties::default();
            for _ in 0..rng.usize(..4) {
                properties.push(&"n".repeat(rng.usize(..200)), &"é".repeat(rng.usize(..200)));
            }
            let (text, payload) = ("k".repeat(rng.usize(..200)), vec![7; rng.usize(..300)]);
            let keys = [Key::Absent, Key::Null, Key::Text(&text), Key::Base64(&text)];
            let message = Message {
                key: keys[rng.usize(..4)],
                payload: rng.bool().then_some(&payload),
                properties: &properties,
                event_time_ms: rng.bool().then(|| rng.u64(..)),
                schema: None,
            };
            let sequence_id = rng.u64(..) >> rng.u32(1..64);
            batch.push(&message, sequence_id);
            assert!(batch.bytes() <= Batch::size_bound(&message));

            let frame = batch.seal(ENVELOPE, &mut Compressor::new(Compression::None));
            let (_, envelope, mut rest) = opened(&frame);
            let read = SingleMessageMetadata::decode(take_sized(&mut rest).unwrap()).unwrap();
            assert!(read.properties.iter().map(|p| (&*p.key, &*p.value)).eq(properties.iter()));
            assert_eq!(read.partition_key.as_deref(), message.key.text());
            assert_eq!(envelope.partition_key, read.partition_key);
            assert_eq!(read.partition_key_b64_encoded(), matches!(message.key, Key::Base64(_)));
            assert_eq!(read.null_partition_key, (message.key == Key::Null).then_some(true));
            assert_eq!(read.null_value, message.payload.is_none().then_some(true));
            assert_eq!(read.event_time, message.event_time_ms);
            assert_eq!(read.sequence_id, Some(sequence_id));
            assert_eq!(read.payload_size as usize, rest.len());
            assert_eq!(rest, message.payload.unwrap_or_default());
        }
    }

    #[test]
    fn a_mixed_batch_spans_its_ids_and_has_no_key() {
        let properties = Properties::default();
        let mut batch = Batch::default();
        for (key, sequence_id) in [("a", 5), ("b", 8), ("a", 9)] {
            let key = Key::Text(key);
            let message = Message {
                key,
                payload: None,
                properties: &properties,
                event_time_ms: None,
                schema: None,
            };
            batch.push(&message, sequence_id);
        }
        let (send, envelope, _) =
            opened(&batch.seal(ENVELOPE, &mut Compressor::new(Compression::Lz4)));
        assert_eq!((send.sequence_id, send.highest_sequence_id(), send.num_messages()), (5, 9, 3));
        assert_eq!((envelope.highest_sequence_id(), envelope.partition_key), (9, None));
    }
}
