//! The messages of a batch, read where they lie.

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use pulsar::proto::MessageMetadata;

use super::frame::Malformed;
use super::unpack::unpack;
use crate::model::{Key, Message, Properties};

/// A message takes far more memory than the few bytes that an empty one has in a batch.
const MAX_MESSAGES_A_BATCH: u32 = 1_000_000;

/// What is left of a batch.
pub struct Members {
    rest: Bytes,
    /// How much of `rest` has been passed.
    passed: usize,
    index: u32,
    count: u32,
    event_time_ms: Option<u64>,
}

/// One message of a batch.
pub struct Member<'a> {
    /// `None` if compaction has removed it. It has no schema yet.
    pub message: Option<Message<'a>>,
    /// For [`Members::pass`].
    pub size: usize,
}

impl Members {
    /// `metadata` is that of a batch.
    pub(super) fn unpack(metadata: &MessageMetadata, payload: Bytes) -> Result<Self, Malformed> {
        let count = metadata.num_messages_in_batch().max(0).cast_unsigned();
        if count > MAX_MESSAGES_A_BATCH {
            let limit = MAX_MESSAGES_A_BATCH;
            return Err(Malformed(format!("it holds {count} messages, and the limit is {limit}")));
        }
        let (rest, event_time_ms) = (unpack(metadata, payload)?, metadata.event_time);
        Ok(Self { rest, passed: 0, index: 0, count, event_time_ms })
    }

    /// That of the next message.
    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn is_empty(&self) -> bool {
        self.index == self.count
    }

    /// The next message, whose properties replace those in `properties`.
    #[inline]
    pub fn peek<'a>(&'a self, properties: &'a mut Properties) -> Result<Member<'a>, Malformed> {
        let mut rest = &self.rest[self.passed..];
        let (before, overrun) =
            (rest.len(), || Malformed("a message is longer than its batch".into()));
        let length = rest.split_off(..4).and_then(|it| it.try_into().ok()).ok_or_else(overrun)?;
        let mut fields =
            rest.split_off(..u32::from_be_bytes(length) as usize).ok_or_else(overrun)?;

        properties.clear();
        let (mut key, mut numbers) = (None, [None; 11]);
        while !fields.is_empty() {
            if properties.take_usual(&mut fields).is_some() {
                continue;
            }
            match decode_key(&mut fields)? {
                (1, WireType::LengthDelimited) => {
                    let mut pair = take_delimited(&mut fields)?;
                    let mut parts = [""; 2];
                    while !pair.is_empty() {
                        match decode_key(&mut pair)? {
                            (tag @ (1 | 2), WireType::LengthDelimited) => {
                                parts[tag as usize - 1] = take_text(&mut pair)?;
                            }
                            (tag, kind) => {
                                skip_field(kind, tag, &mut pair, DecodeContext::default())?
                            }
                        }
                    }
                    properties.push(parts[0], parts[1]);
                }
                (2, WireType::LengthDelimited) => key = Some(take_text(&mut fields)?),
                (tag @ 3..=10, WireType::Varint) => {
                    numbers[tag as usize] = Some(decode_varint(&mut fields)?);
                }
                (tag, kind) => skip_field(kind, tag, &mut fields, DecodeContext::default())?,
            }
        }
        // By their tags in `SingleMessageMetadata`.
        let [_, _, _, size, is_removed, event_time_ms, is_base64, _, _, is_null, has_null_key] =
            numbers;
        let is_set = |flag: Option<u64>| flag.is_some_and(|it| it != 0);
        let payload = rest.split_off(..size.unwrap_or(0) as usize).ok_or_else(overrun)?;
        let message = Message {
            key: match key {
                _ if is_set(has_null_key) => Key::Null,
                Some(text) if is_set(is_base64) => Key::Base64(text),
                Some(text) => Key::Text(text),
                None => Key::Absent,
            },
            payload: (!is_set(is_null)).then_some(payload),
            properties,
            event_time_ms: event_time_ms.or(self.event_time_ms),
            schema: None,
        };
        Ok(Member { message: (!is_set(is_removed)).then_some(message), size: before - rest.len() })
    }

    #[inline]
    pub fn pass(&mut self, size: usize) {
        (self.passed, self.index) = (self.passed + size, self.index + 1);
    }

    /// A payload of [`Self::peek`], without a copy.
    pub(super) fn share(&self, payload: &[u8]) -> Bytes {
        self.rest.slice_ref(payload)
    }
}

#[inline]
fn take_delimited<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = decode_varint(bytes)? as usize;
    bytes.split_off(..length).ok_or_else(|| Malformed("a field is longer than its message".into()))
}

#[inline]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    str::from_utf8(take_delimited(bytes)?)
        .map_err(|_| Malformed("a key or a property is not UTF-8".into()))
}
