//! Putting chunked messages together again.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use pulsar::proto::MessageMetadata;

use super::entry::{Content, Position, Stored};
use super::frame::Malformed;
use super::unpack::{MAX_PAYLOAD_BYTES, unpack};

pub struct Chunk {
    pub(super) position: Position,
    /// Every chunk repeats all of its message but the payload.
    pub head: Stored,
    pub(super) metadata: MessageMetadata,
    pub(super) bytes: Bytes,
}

/// The unfinished messages of one partition.
#[derive(Default)]
pub struct Chunks {
    /// The one that grew last is last.
    open: Vec<Open>,
    /// The uuids of those that were let go for want of room.
    dropped: HashSet<String>,
    /// The latest that were completed.
    finished: VecDeque<Finished>,
}

/// A client that has lost its receipts sends the chunks again, and deduplication drops only the last.
struct Finished {
    uuid: String,
    /// Tells it from the message of a restarted producer that has the same uuid.
    publish_time: u64,
    end: Position,
}

struct Open {
    producer: String,
    uuid: String,
    /// Where its first chunk is, and its latest.
    first: Position,
    latest: Position,
    head: Stored,
    next_chunk: i32,
    bytes: Vec<u8>,
}

impl Chunks {
    /// Producers that died in mid-message must not pile up.
    const MAX_OPEN: usize = 256;
    /// Java's default for a producer's messages that await a receipt.
    const MAX_FINISHED: usize = 1000;

    /// The messages that `content` holds or completes.
    pub fn messages(&mut self, content: Content) -> Result<Vec<Stored>, Malformed> {
        match content {
            Content::Messages(messages) => Ok(messages),
            Content::Chunk(chunk) => Ok(Vec::from_iter(self.add(*chunk)?)),
        }
    }

    /// For reading again from before the open ones. What was finished may still be sent again.
    pub fn start_over(&mut self) {
        *self = Self { finished: std::mem::take(&mut self.finished), ..Self::default() };
    }

    /// The first and the latest chunk of the oldest message that has begun and not ended.
    pub fn oldest_open(&self) -> Option<(Position, Position)> {
        self.open.iter().filter(|it| it.next_chunk > 0).map(|it| (it.first, it.latest)).min()
    }

    /// Gives up the message that begins at `first`, and returns as much as there is of it.
    pub fn abandon(&mut self, first: Position) -> Option<Stored> {
        let open = self.open.remove(self.open.iter().position(|it| it.first == first)?);
        Some(open.head.with_bytes(open.bytes.into()))
    }

    /// The message that `chunk` completes.
    pub fn add(
        &mut self,
        Chunk { position, head, metadata, bytes }: Chunk,
    ) -> Result<Option<Stored>, Malformed> {
        if self.dropped.remove(metadata.uuid()) && metadata.chunk_id() > 0 {
            return Err(Malformed(format!(
                "more than {} such messages, or {MAX_PAYLOAD_BYTES} bytes, are unfinished at once",
                Self::MAX_OPEN
            )));
        }
        // Apache's clients start a uuid with the producer's name, and their threads interleave
        // messages. Ours has one at a time, and sends one that it never finished again whole.
        let interleaves = metadata.uuid().starts_with(&metadata.producer_name);
        let is_resent = |it: &Finished| {
            it.publish_time == metadata.publish_time
                && it.uuid == metadata.uuid()
                && it.end < position
        };
        if self.finished.iter().any(is_resent) {
            return Ok(None);
        }
        let held = self.open.iter().position(|open| {
            open.producer == metadata.producer_name
                && (!interleaves || open.uuid == metadata.uuid())
        });
        let mut open = match held.map(|index| self.open.remove(index)) {
            // A producer that has restarted may use a uuid again, for another message.
            Some(open) if open.uuid == metadata.uuid() && metadata.chunk_id() > 0 => open,
            _ => Open {
                producer: metadata.producer_name.clone(),
                uuid: metadata.uuid().to_owned(),
                first: position,
                latest: position,
                head,
                next_chunk: 0,
                bytes: Vec::new(),
            },
        };
        if metadata.chunk_id() == open.next_chunk {
            open.bytes.extend_from_slice(&bytes);
            open.first = if open.next_chunk == 0 { position } else { open.first };
            (open.latest, open.next_chunk) = (position, open.next_chunk + 1);
        }
        if open.bytes.len() > MAX_PAYLOAD_BYTES {
            return Err(Malformed(format!("its chunks exceed {MAX_PAYLOAD_BYTES} bytes")));
        }
        if open.next_chunk == metadata.num_chunks_from_msg() {
            if interleaves {
                let (uuid, publish_time) = (open.uuid, metadata.publish_time);
                self.finished.truncate(Self::MAX_FINISHED - 1);
                self.finished.push_front(Finished { uuid, publish_time, end: position });
            }
            return Ok(Some(open.head.with_bytes(unpack(&metadata, open.bytes.into())?)));
        }
        self.open.push(open);
        while self.open.len() > Self::MAX_OPEN
            || self.open.iter().map(|it| it.bytes.len()).sum::<usize>() > MAX_PAYLOAD_BYTES
        {
            self.dropped.insert(self.open.remove(0).uuid);
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::RawEntry;

    /// One of a message's two chunks.
    fn entry(producer: &str, uuid: &str, index: i32, bytes: &'static str) -> RawEntry {
        let metadata = MessageMetadata {
            producer_name: producer.into(),
            uuid: Some(uuid.into()),
            chunk_id: Some(index),
            num_chunks_from_msg: Some(2),
            ..Default::default()
        };
        RawEntry { position: Position::EARLIEST, metadata, payload: bytes.into() }
    }

    fn chunk(producer: &str, uuid: &str, index: i32, bytes: &'static str) -> Content {
        entry(producer, uuid, index, bytes).content().unwrap()
    }

    #[test]
    fn chunks_that_are_sent_again_leave_nothing_open() {
        let mut chunks = Chunks::default();
        let mut add = |entry_id, publish_time, index| {
            let mut it = entry("java", "java-0", index, "a");
            (it.position.entry, it.metadata.publish_time) = (entry_id, publish_time);
            (chunks.messages(it.content().unwrap()).unwrap().len(), chunks.oldest_open().is_some())
        };
        let whole = [(0, true), (1, false)];
        assert_eq!([add(0, 1, 0), add(1, 1, 1)], whole);
        assert_eq!(add(2, 1, 0), (0, false));
        assert_eq!([add(0, 1, 0), add(1, 1, 1)], whole, "the same entries, read again");
        assert_eq!([add(3, 2, 0), add(4, 2, 1)], whole, "a restarted producer's");
    }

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
            ("java", "java-0", 0, "before a restart"),
            ("java", "java-0", 0, "c0"),
            ("java", "java-1", 0, "d0"),
            ("java", "java-0", 1, "c1"),
            ("java", "java-1", 1, "d1"),
        ];
        let mut chunks = Chunks::default();
        let mut payloads = Vec::new();
        for (producer, uuid, index, bytes) in sent {
            let messages = chunks.messages(chunk(producer, uuid, index, bytes)).unwrap();
            payloads.extend(messages.into_iter().flat_map(|it| it.payload));
        }
        assert_eq!(payloads, ["a0a1", "b0b1", "c0c1", "d0d1"]);
    }

    #[test]
    fn a_message_that_was_let_go_is_an_error_only_if_it_goes_on() {
        let mut chunks = Chunks::default();
        for name in (0..=Chunks::MAX_OPEN).map(|number| number.to_string()) {
            assert!(chunks.messages(chunk(&name, &name, 0, "a")).unwrap().is_empty());
        }
        assert_eq!(chunks.messages(chunk("1", "1", 1, "b")).unwrap().len(), 1);
        assert!(chunks.messages(chunk("0", "0", 1, "b")).is_err());
    }
}
