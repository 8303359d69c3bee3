//! All that is kept of one message, or of one that should exist.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::convert::message::property;
use crate::model::{Header, Key, Message};

/// The order of the fields is the order of sorting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trace {
    /// An index into the partitions being verified.
    pub partition: u32,
    pub offset: i64,
    pub kind: Kind,
    pub line: u32,
    /// Of a copy: a later record of its partition came before it.
    /// Of what is due: retention may have taken it from Pulsar.
    pub flagged: bool,
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
pub enum Kind {
    /// What a Kafka record gives when it is converted now.
    DueMessage,
    /// The dead letter of a record that is bad, may be too large, or may have been bad once.
    DueDeadLetter,
    /// Such a record, under a policy that leaves nothing in Pulsar.
    DueNothing,
    /// A record that is bad now under `stop`. It was committed, so it must have had a copy.
    DueUnknown,
    /// A record that `restore --native` made of a message which the target still holds.
    Restored,
    /// The same of a mirror.
    Mirrored,
    /// A record whose dead letter was dropped.
    Dropped,
    Message,
    DeadLetter,
}

/// Hashes of a message's parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest {
    pub value: u64,
    pub key: u32,
    pub properties: u32,
    /// Zero for none.
    pub event_time: u32,
}

impl Digest {
    pub fn of(message: &Message) -> Self {
        // Java's client stores properties in any order. A dead letter's cause may be reworded.
        // The first release did not mark a binary key, and the key's own hash covers that.
        use property::{BINARY_KEY, ERROR, ERROR_CAUSE, LATE};
        let is_compared = |(name, _): &(&[u8], &[u8])| {
            [ERROR, ERROR_CAUSE, LATE, BINARY_KEY].iter().all(|it| it.as_bytes() != *name)
        };
        let properties = message.properties.iter_bytes().filter(is_compared);
        let pair = |(name, value)| xxh3_64_with_seed(value, xxh3_64(name)) as u32;
        let event_time = message.event_time_ms.filter(|time| *time > 0);
        Self {
            value: message.payload.map_or(0, xxh3_64),
            key: match message.key {
                Key::Absent | Key::Null => 0,
                Key::Text(text) => xxh3_64_with_seed(text.as_bytes(), 1) as u32,
                Key::Base64(text) => xxh3_64_with_seed(text.as_bytes(), 2) as u32,
            },
            properties: properties.map(pair).fold(0, u32::wrapping_add),
            event_time: event_time.map_or(0, |time| xxh3_64(&time.to_le_bytes()) as u32),
        }
    }

    /// The same of a record, whose headers are in order.
    pub fn of_record<'a>(
        [key, value]: [Option<&[u8]>; 2],
        headers: impl Iterator<Item = Header<'a>>,
        timestamp_ms: Option<i64>,
    ) -> Self {
        let header = |hash, Header { name, value }| {
            let named = xxh3_64_with_seed(name, hash);
            value.map_or(!named, |value| xxh3_64_with_seed(value, named))
        };
        Self {
            value: value.map_or(0, xxh3_64),
            key: key.map_or(0, xxh3_64) as u32,
            properties: headers.fold(0, header) as u32,
            event_time: timestamp_ms.map_or(0, |time| xxh3_64(&time.to_le_bytes()) as u32),
        }
    }

    /// The names of the parts in which a copy differs from what is due.
    pub fn differences(self, copy: Self) -> impl Iterator<Item = &'static str> {
        let parts = [
            ("key", self.key != copy.key),
            ("value", self.value != copy.value),
            ("headers", self.properties != copy.properties),
            ("event time", self.event_time != copy.event_time),
        ];
        parts.into_iter().filter_map(|(name, differs)| differs.then_some(name))
    }
}

impl Trace {
    pub const BYTES: usize = 38;
    pub fn of(partition: usize, offset: i64, kind: Kind, digest: Digest) -> Self {
        Self { partition: partition as u32, offset, kind, line: 0, flagged: false, digest }
    }

    pub fn write(&self, out: &mut impl BufMut) {
        out.put_u32(self.partition);
        out.put_i64(self.offset);
        out.put_u8(self.kind as u8);
        out.put_u32(self.line);
        out.put_u8(self.flagged.into());
        out.put_u64(self.digest.value);
        out.put_u32(self.digest.key);
        out.put_u32(self.digest.properties);
        out.put_u32(self.digest.event_time);
    }

    pub fn read(bytes: &mut impl Buf) -> Self {
        Self {
            partition: bytes.get_u32(),
            offset: bytes.get_i64(),
            kind: Kind::from_repr(bytes.get_u8().into()).expect("we wrote this kind"),
            line: bytes.get_u32(),
            flagged: bytes.get_u8() != 0,
            digest: Digest {
                value: bytes.get_u64(),
                key: bytes.get_u32(),
                properties: bytes.get_u32(),
                event_time: bytes.get_u32(),
            },
        }
    }
}
