//! Putting chunked messages together again.

use bytes::Bytes;
use pulsar::proto::MessageMetadata;

use super::entry::{Content, MAX_PAYLOAD_BYTES, Stored, decompress};
use crate::pulsar::frame::Malformed;

pub struct Chunk {
    /// Every chunk repeats all of its message but the payload.
    pub(super) head: Stored,
    pub(super) metadata: MessageMetadata,
    pub(super) bytes: Bytes,
}

/// The unfinished messages of one partition. A producer has one at a time, and one that it never
/// finished was not confirmed, so it is sent again whole.
#[derive(Default)]
pub struct Chunks {
    /// The one that grew last is last.
    open: Vec<Open>,
}

struct Open {
    producer: String,
    uuid: String,
    next_chunk: i32,
    bytes: Vec<u8>,
}

impl Chunks {
    /// Producers that died in mid-message must not pile up.
    const MAX_OPEN: usize = 256;

    /// The messages that `content` holds or completes.
    pub fn messages(&mut self, content: Content) -> Result<Vec<Stored>, Malformed> {
        match content {
            Content::Messages(messages) => Ok(messages),
            Content::Chunk(chunk) => Ok(Vec::from_iter(self.add(*chunk)?)),
        }
    }

    fn add(
        &mut self,
        Chunk { mut head, metadata, bytes }: Chunk,
    ) -> Result<Option<Stored>, Malformed> {
        let held = self.open.iter().position(|open| open.producer == metadata.producer_name);
        let mut open = match held.map(|index| self.open.remove(index)) {
            Some(open) if open.uuid == metadata.uuid() => open,
            _ => Open {
                producer: metadata.producer_name.clone(),
                uuid: metadata.uuid().to_owned(),
                next_chunk: 0,
                bytes: Vec::new(),
            },
        };
        if metadata.chunk_id() == open.next_chunk {
            open.bytes.extend_from_slice(&bytes);
            open.next_chunk += 1;
        }
        if open.bytes.len() > MAX_PAYLOAD_BYTES {
            return Err(Malformed(format!("its chunks exceed {MAX_PAYLOAD_BYTES} bytes")));
        }
        if open.next_chunk == metadata.num_chunks_from_msg() {
            head.payload = Some(decompress(&metadata, open.bytes.into())?);
            return Ok(Some(head));
        }
        if self.open.len() == Self::MAX_OPEN {
            let Open { producer, .. } = self.open.remove(0);
            tracing::warn!("leaving out a chunked message that producer {producer} did not finish");
        }
        self.open.push(open);
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_repeated_and_abandoned_chunks_give_each_message_once() {
        let sent = [
            ("p", "abandoned", 0, "x"),
            ("p", "a", 0, "a0"),
            ("q", "trimmed", 1, "y"),
            ("q", "b", 0, "b0"),
            ("p", "a", 0, "a0"),
            ("p", "a", 1, "a1"),
            ("q", "b", 1, "b1"),
            ("q", "b", 1, "b1"),
        ];
        let mut chunks = Chunks::default();
        let mut payloads = Vec::new();
        for (producer, uuid, index, bytes) in sent {
            let metadata = MessageMetadata {
                producer_name: producer.into(),
                uuid: Some(uuid.into()),
                chunk_id: Some(index),
                num_chunks_from_msg: Some(2),
                ..Default::default()
            };
            let content = Content::decode(metadata, bytes.into()).unwrap();
            payloads
                .extend(chunks.messages(content).unwrap().into_iter().flat_map(|it| it.payload));
        }
        assert_eq!(payloads, ["a0a1", "b0b1"]);
    }
}
