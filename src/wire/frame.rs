//! Frames on the wire: a command, then for messages a checksum, metadata and a payload.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message as _;
use prost::encoding::{int32, message};
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandSend, MessageMetadata};

const CHECKSUM_MAGIC: u16 = 0x0e01;
const BROKER_METADATA_MAGIC: u16 = 0x0e02;
const TRUSTED_CLAIM_BYTES: usize = 8 << 20;
/// The magic number, the checksum and the metadata's length.
pub(super) const HEADER_BYTES: usize = 10;
/// Bounds what an [`Envelope`] adds to the metadata, the producer's name aside.
pub(super) const ENVELOPE_BYTES: usize = 72;

/// Builds a `BaseCommand` from its type and the one field that goes with it.
macro_rules! command {
    ($kind:ident, $field:ident: $value:expr) => {
        ::pulsar::proto::BaseCommand {
            r#type: ::pulsar::proto::base_command::Type::$kind as i32,
            $field: Some($value),
            ..Default::default()
        }
    };
}
pub(crate) use command;

/// The broker's name for one of a topic's schemas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaVersion(Arc<[u8]>);

impl SchemaVersion {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

pub fn encode_command(command: &BaseCommand) -> Bytes {
    let length = command.encoded_len();
    let mut frame = Vec::with_capacity(8 + length);
    frame.put_u32(4 + length as u32);
    frame.put_u32(length as u32);
    command.encode_raw(&mut frame);
    frame.into()
}

/// Who sends a frame, and the schema version of all that is in it.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub producer_id: u64,
    pub producer_name: &'a str,
    pub schema_version: Option<&'a SchemaVersion>,
}

impl Envelope<'_> {
    pub(super) fn metadata(&self, sequence_id: u64) -> MessageMetadata {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        MessageMetadata {
            producer_name: self.producer_name.to_owned(),
            sequence_id,
            publish_time: now.as_millis() as u64,
            schema_version: self.schema_version.map(|version| version.as_bytes().to_vec()),
            ..Default::default()
        }
    }
}

/// A message or a batch, ready for the socket.
#[derive(Clone, Debug)]
pub struct Frame {
    pub bytes: Bytes,
    /// What the broker holds against its size limits: all but the command.
    pub size: usize,
    pub lowest_sequence_id: u64,
}

/// The broker checks the command's ids while it runs and the metadata's when it recovers, so both
/// are filled from one source.
pub(super) fn encode_send(producer_id: u64, metadata: &MessageMetadata, payload: &[u8]) -> Frame {
    let send = CommandSend {
        producer_id,
        sequence_id: metadata.sequence_id,
        num_messages: metadata.num_messages_in_batch,
        highest_sequence_id: metadata.highest_sequence_id,
        is_chunk: metadata.chunk_id.map(|_| true),
        ..Default::default()
    };
    // Two fields written directly: a whole `BaseCommand` is over 4 KiB.
    let kind = Type::Send as i32;
    let command_length = int32::encoded_len(1, &kind) + message::encoded_len(6, &send);
    let metadata_length = metadata.encoded_len();
    let size = HEADER_BYTES + metadata_length + payload.len();

    let mut frame = Vec::with_capacity(8 + command_length + size);
    frame.put_u32((4 + command_length + size) as u32);
    frame.put_u32(command_length as u32);
    int32::encode(1, &kind, &mut frame);
    message::encode(6, &send, &mut frame);
    frame.put_u16(CHECKSUM_MAGIC);
    frame.put_u32(0);
    let checked_from = frame.len();
    frame.put_u32(metadata_length as u32);
    metadata.encode_raw(&mut frame);
    frame.put_slice(payload);
    let checksum = crc32c::crc32c(&frame[checked_from..]);
    frame[checked_from - 4..checked_from].copy_from_slice(&checksum.to_be_bytes());
    Frame { bytes: frame.into(), size, lowest_sequence_id: metadata.sequence_id }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a malformed frame: {0}")]
pub struct Malformed(pub String);

impl From<prost::DecodeError> for Malformed {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}

/// A frame from the broker.
#[derive(Debug)]
pub struct Incoming {
    pub command: Box<BaseCommand>,
    /// What follows the command. See [`decode_body`].
    pub body: Bytes,
}

/// Takes one frame off the front of `buffer`, if it is all there.
pub fn decode(buffer: &mut BytesMut, max_bytes: usize) -> Result<Option<Incoming>, Malformed> {
    let Some(length) = buffer.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize) else {
        return Ok(None);
    };
    if length > max_bytes {
        return Err(Malformed(format!("it claims {length} bytes, and the limit is {max_bytes}")));
    }
    if buffer.len() < 4 + length {
        // The buffer grows with what arrives, and not on a claim alone.
        buffer.reserve((4 + length - buffer.len()).min(buffer.len().max(TRUSTED_CLAIM_BYTES)));
        return Ok(None);
    }
    buffer.advance(4);
    let mut body = buffer.split_to(length).freeze();
    let command = Box::new(BaseCommand::decode(take_sized(&mut body)?)?);
    Ok(Some(Incoming { command, body }))
}

/// The metadata and the still compressed payload of a message frame, its checksum verified.
pub fn decode_body(mut body: Bytes) -> Result<(MessageMetadata, Bytes), Malformed> {
    if body.starts_with(&BROKER_METADATA_MAGIC.to_be_bytes()) {
        body.advance(2);
        take_sized(&mut body)?;
    }
    if body.starts_with(&CHECKSUM_MAGIC.to_be_bytes()) {
        body.advance(2);
        if body.try_get_u32().ok() != Some(crc32c::crc32c(&body)) {
            return Err(Malformed("its checksum is wrong".into()));
        }
    }
    let metadata = MessageMetadata::decode(take_sized(&mut body)?)?;
    Ok((metadata, body))
}

/// Takes a part that its length precedes.
pub fn take_sized(bytes: &mut Bytes) -> Result<Bytes, Malformed> {
    match bytes.try_get_u32() {
        Ok(length) if length as usize <= bytes.len() => Ok(bytes.split_to(length as usize)),
        _ => Err(Malformed("a part is longer than the whole".into())),
    }
}

/// Runs every decoder of frames and entries over arbitrary bytes.
#[cfg(any(test, feature = "internals"))]
pub fn fuzz(bytes: &[u8]) {
    let mut buffer = BytesMut::from(bytes);
    while let Ok(Some(incoming)) = decode(&mut buffer, 1 << 20) {
        let _ = decode_body(incoming.body);
    }
    if let Ok((metadata, payload)) = decode_body(Bytes::copy_from_slice(bytes)) {
        let entry = super::RawEntry { position: super::Position::EARLIEST, metadata, payload };
        let _ = entry.content().and_then(|it| super::Chunks::default().messages(it));
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const ENVELOPE: Envelope<'_> =
        Envelope { producer_id: 7, producer_name: "bridge", schema_version: None };

    pub fn opened(frame: &Frame) -> (CommandSend, MessageMetadata, Bytes) {
        let incoming = decode(&mut BytesMut::from(&frame.bytes[..]), 1 << 24).unwrap().unwrap();
        assert_eq!(incoming.body.len(), frame.size);
        let (metadata, payload) = decode_body(incoming.body).unwrap();
        (incoming.command.send.unwrap(), metadata, payload)
    }

    #[test]
    fn a_frame_is_decoded_only_when_whole_and_intact() {
        let frame = encode_send(7, &ENVELOPE.metadata(41), b"payload");
        let (send, metadata, payload) = opened(&frame);
        assert_eq!((send.producer_id, send.sequence_id, metadata.sequence_id), (7, 41, 41));
        assert_eq!(payload, "payload");

        for cut in 0..frame.bytes.len() {
            assert!(decode(&mut BytesMut::from(&frame.bytes[..cut]), 1000).unwrap().is_none());
        }
        let mut damaged = BytesMut::from(&frame.bytes[..]);
        *damaged.last_mut().unwrap() ^= 1;
        assert!(decode_body(decode(&mut damaged, 1000).unwrap().unwrap().body).is_err());
    }

    #[test]
    fn an_absurd_length_is_refused_before_it_is_buffered() {
        assert!(decode(&mut BytesMut::from(&b"HTTP/1.1 400"[..]), 1 << 20).is_err());
    }

    #[test]
    fn a_large_frame_takes_memory_only_as_it_arrives() {
        let mut buffer = BytesMut::from(&(400u32 << 20).to_be_bytes()[..]);
        assert!(decode(&mut buffer, 512 << 20).unwrap().is_none());
        assert!(buffer.capacity() <= 2 * TRUSTED_CLAIM_BYTES);
    }

    #[test]
    fn mutated_frames_never_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let frame = encode_send(7, &ENVELOPE.metadata(41), b"payload");
        for _ in 0..2000 {
            let mut bytes = frame.bytes.to_vec();
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            fuzz(&bytes);
        }
    }
}
