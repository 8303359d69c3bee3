//! What a broker stores in one place: a message, a batch or a chunk.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use pulsar::proto::{KeyValue, MessageIdData, MessageMetadata, SingleMessageMetadata};

use super::chunks::Chunk;
use super::unpack::unpack;
use crate::model::{Key, Message, Properties, Schema};
use crate::wire::SchemaVersion;
use crate::wire::frame::{Malformed, take_sized};

/// A message takes far more memory than the few bytes that an empty one has in a batch.
const MAX_MESSAGES_A_BATCH: i32 = 1_000_000;

/// An entry's place in one partition. Ledgers ascend with gaps; entries count from 0 in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{ledger}:{entry}")]
pub struct Position {
    pub ledger: i64,
    pub entry: i64,
}

impl Position {
    pub const EARLIEST: Self = Self { ledger: -1, entry: -1 };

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

/// An entry as the broker sent it.
pub struct RawEntry {
    pub position: Position,
    pub metadata: MessageMetadata,
    /// Still compressed.
    pub payload: Bytes,
}

impl RawEntry {
    /// `None` if it cannot be read.
    pub fn content(self) -> Option<Content> {
        Content::decode(self.metadata, self.payload).ok()
    }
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

    /// False for all chunks but a message's first.
    pub fn begins_its_messages(&self) -> bool {
        !matches!(self, Self::Chunk(chunk) if chunk.metadata.chunk_id() > 0)
    }

    pub(super) fn decode(mut metadata: MessageMetadata, payload: Bytes) -> Result<Self, Malformed> {
        if !metadata.encryption_keys.is_empty() {
            return Err(Malformed("its messages are encrypted".into()));
        }
        if metadata.marker_type.is_some() {
            return Ok(Self::Messages(Vec::new()));
        }
        if metadata.num_chunks_from_msg() > 1 {
            let head = Stored::alone(&mut metadata, Bytes::new());
            return Ok(Self::Chunk(Box::new(Chunk { head, metadata, bytes: payload })));
        }
        let mut payload = unpack(&metadata, payload)?;
        let Some(count) = metadata.num_messages_in_batch else {
            return Ok(Self::Messages(vec![Stored::alone(&mut metadata, payload)]));
        };
        if count > MAX_MESSAGES_A_BATCH {
            let limit = MAX_MESSAGES_A_BATCH;
            return Err(Malformed(format!("it holds {count} messages, and the limit is {limit}")));
        }
        let schema_version = schema_version(&metadata);
        let mut messages = Vec::new();
        for _ in 0..count {
            let mut single = SingleMessageMetadata::decode(take_sized(&mut payload)?)?;
            let size =
                usize::try_from(single.payload_size).ok().filter(|size| *size <= payload.len());
            let size =
                size.ok_or_else(|| Malformed("a message is longer than its batch".into()))?;
            let bytes = payload.split_to(size);
            if !single.compacted_out() {
                single.event_time = single.event_time.or(metadata.event_time);
                messages.push(Stored::new(single, bytes, schema_version.clone()));
            }
        }
        Ok(Self::Messages(messages))
    }
}

fn schema_version(metadata: &MessageMetadata) -> Option<SchemaVersion> {
    metadata.schema_version.as_deref().filter(|bytes| !bytes.is_empty()).map(SchemaVersion::new)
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
}

#[derive(Clone, Debug)]
enum StoredKey {
    Absent,
    Null,
    Text(String),
    Base64(String),
}

impl Stored {
    fn new(
        single: SingleMessageMetadata,
        payload: Bytes,
        schema_version: Option<SchemaVersion>,
    ) -> Self {
        let mut properties = Properties::default();
        for KeyValue { key, value } in &single.properties {
            properties.push(key, value);
        }
        let (is_base64, is_null) =
            (single.partition_key_b64_encoded(), single.null_partition_key());
        Self {
            payload: (!single.null_value()).then_some(payload),
            event_time_ms: single.event_time,
            key: match single.partition_key {
                _ if is_null => StoredKey::Null,
                Some(key) if is_base64 => StoredKey::Base64(key),
                Some(key) => StoredKey::Text(key),
                None => StoredKey::Absent,
            },
            properties,
            schema_version,
        }
    }

    #[cfg(test)]
    pub fn with_payload(payload: impl Into<Bytes>) -> Self {
        Self::new(SingleMessageMetadata::default(), payload.into(), None)
    }

    /// A message outside a batch has its own fields in the envelope.
    fn alone(envelope: &mut MessageMetadata, payload: Bytes) -> Self {
        let single = SingleMessageMetadata {
            properties: std::mem::take(&mut envelope.properties),
            partition_key: envelope.partition_key.take(),
            partition_key_b64_encoded: envelope.partition_key_b64_encoded,
            null_partition_key: envelope.null_partition_key,
            null_value: envelope.null_value,
            event_time: envelope.event_time,
            ..Default::default()
        };
        Self::new(single, payload, schema_version(envelope))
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

        let content = Content::decode(metadata.clone(), payload.clone().into()).unwrap();
        let payloads: Vec<_> = content.heads().iter().map(|it| it.payload.as_deref()).collect();
        assert_eq!(payloads, [Some(&b"a"[..]), None, Some(b"")]);

        for cut in 0..payload.len() {
            assert!(Content::decode(metadata.clone(), payload[..cut].to_vec().into()).is_err());
        }
    }
}
