//! One fetched message, read where it lies in librdkafka's buffer.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use smallvec::SmallVec;

use super::{Code, bytes, c, slice, text};
use crate::kafka::{Error, ErrorCode, headers};
use crate::model::{Header, Record, Timestamp, TimestampKind, TopicPartition};

/// A record, the end of a partition, or an error in reading one.
pub struct Item(pub(super) NonNull<c::rd_kafka_message_t>);

// SAFETY: a message is not tied to a thread.
unsafe impl Send for Item {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    Record,
    /// The item's offset is that of the next record to be written.
    End,
    Error,
}

/// The start of librdkafka's `rd_kafka_msg_t` (`rdkafka_msg.h`), as a consumer fills it.
#[repr(C)]
struct PrivateMessage {
    public: c::rd_kafka_message_t,
    link: [*const c_void; 2],
    flags: c_int,
    timestamp_type: c_int,
    timestamp: i64,
    parsed_headers: *const c_void,
    status: c_int,
    broker_id: i32,
    headers: PrivateBytes,
}

#[repr(C)]
struct PrivateBytes {
    length: i32,
    bytes: *const u8,
}

/// The start of librdkafka's `rd_kafka_op_t` (`rdkafka_op.h`).
#[repr(C)]
struct PrivateOp {
    link: [*const c_void; 2],
    kind: c_int,
    event_kind: c_int,
    flags: c_int,
    version: i32,
}

impl Item {
    #[inline]
    pub(super) fn message(&self) -> &c::rd_kafka_message_t {
        // SAFETY: we own the message until we are dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn kind(&self) -> ItemKind {
        match self.message().err {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => ItemKind::Record,
            Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => ItemKind::End,
            _ => ItemKind::Error,
        }
    }

    /// What an item of [`ItemKind::Error`] says, or one whose headers cannot be read.
    #[cold]
    pub fn error(&self, servers: &str) -> Error {
        let action = format!("read {} at offset {}", self.topic_partition(), self.offset());
        if self.kind() != ItemKind::Error {
            return Error::cannot(&action, servers, ErrorCode::BadMessage, "malformed headers");
        }
        // SAFETY: a message with an error has a text, which lives as long as it does.
        let why = unsafe { text(c::rd_kafka_message_errstr(self.message())) }.unwrap_or_default();
        Error::cannot(&action, servers, self.message().err.into(), why)
    }

    /// Kafka's topic names are ASCII. Empty for an error that belongs to no topic.
    #[inline]
    pub fn topic(&self) -> &[u8] {
        let topic = self.message().rkt;
        // SAFETY: the message holds a reference to its topic.
        if topic.is_null() { &[] } else { unsafe { bytes(c::rd_kafka_topic_name(topic)) } }
    }

    #[inline]
    pub fn partition(&self) -> i32 {
        self.message().partition
    }

    #[inline]
    pub fn is_of(&self, at: &TopicPartition) -> bool {
        self.partition() == at.partition && self.topic() == at.topic.as_bytes()
    }

    pub fn topic_partition(&self) -> TopicPartition {
        let topic = String::from_utf8_lossy(self.topic()).into_owned();
        TopicPartition { topic, partition: self.partition() }
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.message().offset
    }

    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is alive.
        let epoch = unsafe { c::rd_kafka_message_leader_epoch(self.message()) };
        (epoch >= 0).then_some(epoch)
    }

    /// Appends the record's headers, and says whether they could be read. librdkafka's own call
    /// allocates and copies for each, and cuts a name at a NUL.
    #[inline]
    pub fn headers<'a>(&'a self, headers: &mut SmallVec<[Header<'a>; 16]>) -> bool {
        headers::read(self.encoded_headers(), headers).is_some()
    }

    #[inline]
    fn encoded_headers(&self) -> &[u8] {
        // SAFETY: each message of a consumer is the start of that structure, and its headers lie
        // in the buffer that it keeps alive. A message without any has a null pointer there.
        unsafe {
            let private = self.0.cast::<PrivateMessage>().as_ref();
            let length = usize::try_from(private.headers.length).unwrap_or(0);
            slice(private.headers.bytes, length).unwrap_or_default()
        }
    }

    /// The bytes of its key, value and headers.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.message().key_len + self.message().len + self.encoded_headers().len()
    }

    /// A number that changes whenever the partition is sought or paused, by us or by librdkafka.
    #[inline]
    pub fn fetch_version(&self) -> i32 {
        // SAFETY: each message of a consumer points to the operation that it is a part of.
        unsafe { (*self.message()._private.cast::<PrivateOp>()).version }
    }

    /// The item as a record of `topic`, which the caller has as text already.
    #[inline]
    pub fn record<'a>(&'a self, topic: &'a str, headers: &'a [Header<'a>]) -> Record<'a> {
        use c::rd_kafka_timestamp_type_t::*;
        let message = self.message();
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive, and its key and payload live as long as it does.
        let (unix_ms, key, value) = unsafe {
            (
                c::rd_kafka_message_timestamp(message, &mut kind),
                slice(message.key.cast(), message.key_len),
                slice(message.payload.cast(), message.len),
            )
        };
        let kind = match kind {
            RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => None,
            RD_KAFKA_TIMESTAMP_CREATE_TIME => Some(TimestampKind::CreateTime),
            RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => Some(TimestampKind::LogAppendTime),
        };
        let timestamp = kind.filter(|_| unix_ms >= 0).map(|kind| Timestamp { unix_ms, kind });
        Record {
            topic,
            partition: message.partition,
            offset: message.offset,
            timestamp,
            key,
            value,
            headers,
        }
    }
}

impl Drop for Item {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message, and `Fetched` keeps its consumer alive.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
