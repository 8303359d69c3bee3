//! What a broker stores in one place: a message, a batch or a chunk.

use std::sync::Arc;

use bytes::Bytes;
use pulsar::proto::{KeyValue, MessageIdData, MessageMetadata};

use super::chunks::Chunk;
use super::frame::Malformed;
use super::unpack::unpack;
use super::{Members, SchemaVersion};
use crate::model::{Key, Message, Properties, Schema};

/// An entry's place in one partition. Ledgers ascend with gaps; entries count from 0 in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{ledger}:{entry}")]
pub struct Position {
    pub ledger: i64,
    pub entry: i64,
}

impl Position {
    pub const EARLIEST: Self = Self { ledger: -1, entry: -1 };
    pub const LATEST: Self = Self { ledger: i64::MAX, entry: i64::MAX };

    pub fn next(self) -> Self {
        Self { entry: self.entry + 1, ..self }
    }

    pub fn from_wire(id: &MessageIdData) -> Self {
        Self { ledger: id.ledger_id.cast_signed(), entry: id.entry_id.cast_signed() }
    }

    pub fn wire(self) -> MessageIdData {
        let (ledger_id, entry_id) = (self.ledger.cast_unsigned(), self.entry.cast_unsigned());
        MessageIdData { ledger_id, entry_id, ..Default::default() }
    }
}

/// A message's place in one partition. That of a chunked message is its last chunk's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MessageId {
    pub position: Position,
    /// `None` outside a batch.
    pub index: Option<u32>,
}

impl MessageId {
    /// Appends it as Java's client prints it. A topic without partitions has the number -1.
    #[inline]
    pub fn write(self, partition: i32, output: &mut Vec<u8>) {
        let (Position { ledger, entry }, mut digits) = (self.position, itoa::Buffer::new());
        output.extend_from_slice(digits.format(ledger).as_bytes());
        for number in [entry, partition.into()].into_iter().chain(self.index.map(i64::from)) {
            output.push(b':');
            output.extend_from_slice(digits.format(number).as_bytes());
        }
    }

    pub fn text(self, partition: i32) -> String {
        let mut text = Vec::new();
        self.write(partition, &mut text);
        String::from_utf8_lossy(&text).into()
    }

    /// The reverse of [`Self::write`], with the partition.
    pub fn parse(text: &[u8]) -> Option<(Self, i32)> {
        let mut parts = str::from_utf8(text).ok()?.splitn(4, ':');
        let (ledger, entry) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let (partition, index) = (parts.next()?.parse().ok()?, parts.next().map(str::parse));
        Some((
            Self { position: Position { ledger, entry }, index: index.transpose().ok()? },
            partition,
        ))
    }
}

/// An entry as the broker sent it.
pub struct RawEntry {
    pub position: Position,
    pub metadata: MessageMetadata,
    /// Still compressed.
    pub payload: Bytes,
}

impl RawEntry {
    pub fn content(self) -> Result<Content, Malformed> {
        let schema_version = self.schema_version();
        let mut members = match self.unpack()? {
            Unpacked::Marker => return Ok(Content::Messages(Vec::new())),
            Unpacked::Alone(message) => return Ok(Content::Messages(vec![message])),
            Unpacked::Chunk(chunk) => return Ok(Content::Chunk(chunk)),
            Unpacked::Batch(members) => members,
        };
        let (mut messages, mut properties) = (Vec::new(), Properties::default());
        while !members.is_empty() {
            let member = members.peek(&mut properties)?;
            messages.extend(member.message.map(|message| Stored {
                key: message.key.into(),
                payload: message.payload.map(|payload| members.share(payload)),
                properties: message.properties.clone(),
                event_time_ms: message.event_time_ms,
                schema_version: schema_version.clone(),
                index: Some(members.index()),
            }));
            members.pass(member.size);
        }
        Ok(Content::Messages(messages))
    }

    /// Decompresses it, and leaves a batch's messages where they are.
    pub fn unpack(self) -> Result<Unpacked, Malformed> {
        let (schema_version, Self { position, mut metadata, payload }) =
            (self.schema_version(), self);
        Ok(if !metadata.encryption_keys.is_empty() {
            return Err(Malformed("its messages are encrypted".into()));
        } else if metadata.marker_type.is_some() {
            Unpacked::Marker
        } else if metadata.num_chunks_from_msg() > 1 {
            let head = Stored::alone(&mut metadata, Bytes::new(), schema_version);
            Unpacked::Chunk(Box::new(Chunk { position, head, metadata, bytes: payload }))
        } else if metadata.num_messages_in_batch.is_some() {
            Unpacked::Batch(Members::unpack(&metadata, payload)?)
        } else {
            let payload = unpack(&metadata, payload)?;
            Unpacked::Alone(Stored::alone(&mut metadata, payload, schema_version))
        })
    }

    pub fn schema_version(&self) -> Option<SchemaVersion> {
        self.metadata.schema_version.as_deref().filter(|it| !it.is_empty()).map(SchemaVersion::new)
    }
}

pub enum Unpacked {
    /// The broker's own, with no message.
    Marker,
    Alone(Stored),
    Batch(Members),
    Chunk(Box<Chunk>),
}

pub struct Entry {
    pub position: Position,
    pub publish_time_ms: u64,
    pub content: Content,
}

pub enum Content {
    Messages(Vec<Stored>),
    Chunk(Box<Chunk>),
}

impl Content {
    /// The messages that this is or is part of. That of a chunk has no payload.
    pub fn heads(&self) -> &[Stored] {
        match self {
            Self::Messages(messages) => messages,
            Self::Chunk(chunk) => std::slice::from_ref(&chunk.head),
        }
    }

    /// False for all chunks but a message's last.
    pub fn ends_its_messages(&self) -> bool {
        !matches!(self, Self::Chunk(chunk) if chunk.metadata.chunk_id() + 1 < chunk.metadata.num_chunks_from_msg())
    }

    /// False for all chunks but a message's first.
    pub fn begins_its_messages(&self) -> bool {
        !matches!(self, Self::Chunk(chunk) if chunk.metadata.chunk_id() > 0)
    }
}

/// One message as Pulsar holds it.
#[derive(Clone, Debug)]
pub struct Stored {
    key: StoredKey,
    /// `None` is a null value.
    pub payload: Option<Bytes>,
    pub properties: Properties,
    pub event_time_ms: Option<u64>,
    pub schema_version: Option<SchemaVersion>,
    /// Its place in its batch.
    pub index: Option<u32>,
}

#[derive(Clone, Debug)]
enum StoredKey {
    Absent,
    Null,
    Text(String),
    Base64(String),
}

impl From<Key<'_>> for StoredKey {
    fn from(key: Key<'_>) -> Self {
        match key {
            Key::Absent => Self::Absent,
            Key::Null => Self::Null,
            Key::Text(text) => Self::Text(text.into()),
            Key::Base64(text) => Self::Base64(text.into()),
        }
    }
}

impl Stored {
    #[cfg(test)]
    pub fn with_payload(payload: impl Into<Bytes>) -> Self {
        Self::alone(&mut MessageMetadata::default(), payload.into(), None)
    }

    pub(super) fn with_bytes(self, payload: Bytes) -> Self {
        Self { payload: Some(payload), ..self }
    }

    /// A message outside a batch has its own fields in the envelope.
    fn alone(
        envelope: &mut MessageMetadata,
        payload: Bytes,
        schema_version: Option<SchemaVersion>,
    ) -> Self {
        let mut properties = Properties::default();
        for KeyValue { key, value } in &envelope.properties {
            properties.push(key, value);
        }
        Self {
            key: match envelope.partition_key.take() {
                _ if envelope.null_partition_key() => StoredKey::Null,
                Some(key) if envelope.partition_key_b64_encoded() => StoredKey::Base64(key),
                Some(key) => StoredKey::Text(key),
                None => StoredKey::Absent,
            },
            payload: (!envelope.null_value()).then_some(payload),
            properties,
            event_time_ms: envelope.event_time,
            schema_version,
            index: None,
        }
    }

    /// `position` is that of its entry.
    pub fn id(&self, position: Position) -> MessageId {
        MessageId { position, index: self.index }
    }

    /// The timestamp of its record in Kafka.
    pub fn time_ms(&self, publish_time_ms: u64) -> i64 {
        self.event_time_ms
            .filter(|it| it.cast_signed() > 0)
            .unwrap_or(publish_time_ms)
            .cast_signed()
    }

    pub fn message<'a>(&'a self, schema: Option<&'a Arc<Schema>>) -> Message<'a> {
        Message {
            key: match &self.key {
                StoredKey::Absent => Key::Absent,
                StoredKey::Null => Key::Null,
                StoredKey::Text(key) => Key::Text(key),
                StoredKey::Base64(key) => Key::Base64(key),
            },
            payload: self.payload.as_deref(),
            properties: &self.properties,
            event_time_ms: self.event_time_ms,
            schema,
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use prost::Message as _;
    use pulsar::proto::SingleMessageMetadata;

    use super::*;

    fn batch(members: &[(SingleMessageMetadata, &[u8])]) -> (MessageMetadata, Vec<u8>) {
        let mut payload = Vec::new();
        for (single, bytes) in members {
            let single =
                SingleMessageMetadata { payload_size: bytes.len() as i32, ..single.clone() };
            payload.put_u32(single.encoded_len() as u32);
            payload.extend(single.encode_to_vec());
            payload.extend(*bytes);
        }
        let count = Some(members.len() as i32);
        (MessageMetadata { num_messages_in_batch: count, ..Default::default() }, payload)
    }

    #[test]
    fn a_batch_keeps_null_and_empty_apart_and_hides_what_was_compacted() {
        let plain = SingleMessageMetadata::default();
        let null = SingleMessageMetadata { null_value: Some(true), ..plain.clone() };
        let removed = SingleMessageMetadata { compacted_out: Some(true), ..plain.clone() };
        let (metadata, payload) =
            batch(&[(plain.clone(), b"a"), (null, b""), (removed, b""), (plain, b"")]);

        let decode = |payload: &[u8]| {
            let (metadata, payload) = (metadata.clone(), payload.to_vec().into());
            RawEntry { position: Position::EARLIEST, metadata, payload }.content()
        };

        let content = decode(&payload).unwrap();
        let payloads: Vec<_> = content.heads().iter().map(|it| it.payload.as_deref()).collect();
        assert_eq!(payloads, [Some(&b"a"[..]), None, Some(b"")]);

        for cut in 0..payload.len() {
            assert!(decode(&payload[..cut]).is_err());
        }
    }
}
