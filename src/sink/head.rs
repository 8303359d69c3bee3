//! The entry whose messages are being taken.

use bytes::Bytes;

use super::input::Delivery;
use super::{Proof, Taken};
use crate::model::{BadRecord, Key, Message, Properties};
use crate::wire::frame::Malformed;
use crate::wire::{
    Chunks, Members, MessageId, Position, RawEntry, SchemaVersion, Stored, Unpacked,
};

pub struct Head {
    pub position: Position,
    pub proof: Proof,
    publish_time_ms: u64,
    schema_version: Option<SchemaVersion>,
    owed: Vec<i64>,
    /// As the broker sent it, for a dead letter.
    body: Bytes,
    rest: Rest,
}

enum Rest {
    Nothing,
    Alone(Stored),
    Batch(Members),
    Unreadable(BadRecord),
    /// The chunks that there are of a message, which were taken long ago.
    Unfinished(Stored),
}

/// What comes next in an entry.
pub struct Next<'a> {
    /// `None` if it is acknowledged, or compaction has removed it.
    pub taken: Option<Taken<'a>>,
    /// Why it is bad, whatever the formats. Its message then holds the bytes that there are.
    pub fault: Option<BadRecord>,
    /// For [`Head::pass`]. `None` if nothing can follow it.
    pub size: Option<usize>,
}

impl Head {
    /// For a command, which reads outside the subscription.
    pub fn of(
        entry: RawEntry,
        chunks: &mut Chunks,
        passes_over: impl Fn(&Properties) -> bool,
    ) -> Self {
        let (position, owed, body) = (entry.position, Vec::new(), Bytes::new());
        Self::open(Delivery { position, owed, body, entry: Ok(entry) }, chunks, passes_over)
    }

    /// A chunk is added to `chunks`, unless `passes_over` its message.
    pub(super) fn open(
        delivery: Delivery,
        chunks: &mut Chunks,
        passes_over: impl Fn(&Properties) -> bool,
    ) -> Self {
        let Delivery { position, owed, body, entry } = delivery;
        let metadata = entry.as_ref().ok().map(|it| &it.metadata);
        let is_encrypted = metadata.is_some_and(|it| !it.encryption_keys.is_empty());
        let (proof, publish_time_ms) =
            metadata.map(|it| (Proof::of(it), it.publish_time)).unwrap_or_default();
        let schema_version = entry.as_ref().ok().and_then(|it| it.schema_version());
        let rest = entry.and_then(|entry| {
            Ok(match entry.unpack()? {
                Unpacked::Marker => Rest::Nothing,
                Unpacked::Alone(message) => Rest::Alone(message),
                Unpacked::Batch(members) => Rest::Batch(members),
                Unpacked::Chunk(chunk) if passes_over(&chunk.head.properties) => Rest::Nothing,
                Unpacked::Chunk(chunk) => chunks.add(*chunk)?.map_or(Rest::Nothing, Rest::Alone),
            })
        });
        let rest = rest.unwrap_or_else(|why| Rest::Unreadable(unreadable(why, is_encrypted)));
        Self { position, proof, publish_time_ms, schema_version, owed, body, rest }
    }

    /// `latest` is where the last of its chunks is.
    pub fn unfinished(latest: Position, part: Stored) -> Self {
        let (proof, publish_time_ms, owed, body) = Default::default();
        let (schema_version, rest) = (part.schema_version.clone(), Rest::Unfinished(part));
        Self { position: latest, proof, publish_time_ms, schema_version, owed, body, rest }
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(self.rest, Rest::Unfinished(_))
    }

    /// How many of a batch's messages have been passed.
    pub fn passed(&self) -> u32 {
        if let Rest::Batch(members) = &self.rest { members.index() } else { 0 }
    }

    pub fn is_empty(&self) -> bool {
        match &self.rest {
            Rest::Batch(members) => members.is_empty(),
            rest => matches!(rest, Rest::Nothing),
        }
    }

    #[inline]
    pub fn next<'a>(&'a self, properties: &'a mut Properties) -> Next<'a> {
        let taken = |index, message| Taken {
            id: MessageId { position: self.position, index },
            message,
            schema_version: self.schema_version.as_ref(),
            publish_time_ms: self.publish_time_ms,
        };
        let whole = |index, fault| {
            let (key, payload, properties) = (Key::Absent, Some(&self.body[..]), Properties::NONE);
            let message = Message { key, payload, properties, event_time_ms: None, schema: None };
            Next { taken: Some(taken(index, message)), fault: Some(fault), size: None }
        };
        let alone = |message: &'a Stored, fault| Next {
            taken: Some(taken(None, message.message(None))),
            fault,
            size: None,
        };
        match &self.rest {
            Rest::Batch(members) => match (members.index(), members.peek(properties)) {
                (index, Ok(member)) => {
                    let message = member.message.filter(|_| self.owes(index));
                    Next {
                        taken: message.map(|it| taken(Some(index), it)),
                        fault: None,
                        size: Some(member.size),
                    }
                }
                (index, Err(why)) => whole(Some(index), unreadable(why, false)),
            },
            Rest::Alone(message) => alone(message, None),
            Rest::Unreadable(fault) => whole(None, fault.clone()),
            Rest::Unfinished(part) => alone(
                part,
                Some(BadRecord::new(
                    "incomplete_chunks",
                    "it is in chunks, and the rest of them has not come. Its producer probably stopped while it sent them, and so never had it confirmed. Or it sent the first of them twice, and the message was copied before this start",
                )),
            ),
            Rest::Nothing => Next { taken: None, fault: None, size: None },
        }
    }

    #[inline]
    pub fn pass(&mut self, size: Option<usize>) {
        match (&mut self.rest, size) {
            (Rest::Batch(members), Some(size)) => members.pass(size),
            _ => self.rest = Rest::Nothing,
        }
    }

    fn owes(&self, index: u32) -> bool {
        let word = self.owed.get(index as usize / 64);
        self.owed.is_empty() || word.is_some_and(|word| word >> (index % 64) & 1 == 1)
    }
}

fn unreadable(Malformed(why): Malformed, is_encrypted: bool) -> BadRecord {
    match is_encrypted {
        true => BadRecord::new(
            "encrypted",
            "it is encrypted, and a sink has no keys. Publish it without encryption, or to a topic that the sink does not read",
        ),
        false => BadRecord::new("unreadable_entry", format!("its entry cannot be read: {why}")),
    }
}
