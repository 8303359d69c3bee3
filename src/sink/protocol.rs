//! What a [`Sink`](super::Sink) is told, and what it asks for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Checkpoint, Proof};
use crate::convert::message::ConvertError;
use crate::model::{BadRecord, ErrorPolicy, Handling, Message, Properties};
use crate::wire::{MessageId, Position, SchemaVersion};

/// One Pulsar partition, numbered in the order in which they were added.
pub type InputId = usize;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of records that Kafka has not confirmed.
    pub budget: usize,
    /// The bytes of entries that have come and are not taken.
    pub prefetch: usize,
}

pub struct InputSettings {
    /// What it is known by from one start to the next.
    pub name: Arc<str>,
    /// Inputs with the same number write the same Kafka topic.
    pub target: usize,
    pub policy: ErrorPolicy,
    pub max_consecutive: Option<u32>,
    pub bad_run: BadRun,
    pub stored: Option<Checkpoint>,
}

#[derive(Debug)]
pub enum Event {
    /// `proof` is of the entry that [`Command::Subscribe`] asked about, if that is still there.
    Subscribed {
        input: InputId,
        done: Option<Position>,
        proof: Option<Proof>,
    },
    /// In `owed`, a batch's messages that are not acknowledged have their bits set. Empty is all.
    Delivered {
        input: InputId,
        position: Position,
        owed: Vec<i64>,
        body: Bytes,
    },
    /// Whether the broker delivers to this consumer, and not to another of the subscription.
    Active(InputId, bool),
    /// More came than there was room for, so the consumer's later deliveries are lost.
    Overflowed(InputId),
    /// The consumer is gone, or was never made.
    Broken(InputId),
    Acknowledged(InputId, Position),
    /// The partition's last entry, and the last that the subscription has behind it.
    Measured {
        input: InputId,
        last: Position,
        done: Option<Position>,
    },
    /// Kafka has stored so many records of that tag.
    Confirmed {
        tag: usize,
        records: u32,
    },
    Committed,
    Timeout,
}

#[derive(Debug)]
pub enum Command {
    /// In place of any consumer that the input has.
    Subscribe {
        input: InputId,
        prove: Option<Position>,
    },
    Permit(InputId, u32),
    /// That entry and all before it. Dead letters must be stored first.
    Acknowledge(InputId, Position),
    /// Adds these to the transaction, and commits it. Dead letters must be stored first.
    Commit(Vec<(InputId, Checkpoint)>),
    Notify(InputId, SinkNotice),
}

#[derive(Debug)]
pub enum SinkNotice {
    Bad(MessageId, BadRecord, Handling),
    /// The sink is ending, for a fault that is not the message's.
    Failed(MessageId, String),
    Waiting(String),
    Resumed,
    /// The topic is another than the one whose position was stored.
    Unproven(Position),
}

/// An input's bad messages in a row, which were passed.
#[derive(Clone, Copy, Debug, Default)]
pub struct BadRun {
    pub(super) length: u32,
    /// Its first and its last. One of those may come again, and has been counted.
    ends: Option<(MessageId, MessageId)>,
}

impl BadRun {
    pub(super) fn with(self, bad: MessageId) -> Self {
        match self.ends {
            Some((first, last)) if bad > last => {
                Self { length: self.length.saturating_add(1), ends: Some((first, bad)) }
            }
            Some((first, _)) if bad >= first => self,
            // One from before its first follows a rewind of the subscription.
            _ => Self { length: 1, ends: Some((bad, bad)) },
        }
    }
}

/// One message on its way to Kafka. It has no schema yet.
#[derive(Clone, Copy)]
pub struct Taken<'a> {
    pub id: MessageId,
    pub message: Message<'a>,
    pub schema_version: Option<&'a SchemaVersion>,
    pub publish_time_ms: u64,
}

/// Where messages go.
pub trait Output {
    /// Whether a message with these properties is left out, as Kafka has it already.
    fn passes_over(&self, input: InputId, properties: &Properties) -> bool;

    /// Returns the memory that the record takes until [`Event::Confirmed`] names `tag`.
    fn write(
        &mut self,
        input: InputId,
        taken: &Taken<'_>,
        tag: usize,
    ) -> Result<usize, ConvertError>;

    fn write_letter(
        &mut self,
        input: InputId,
        taken: &Taken<'_>,
        bad: &BadRecord,
    ) -> Result<(), ConvertError>;
}

/// What has become of an input's messages since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub received: u64,
    pub written: u64,
    pub written_bytes: u64,
    /// Skipped, because Kafka had them already.
    pub replayed: u64,
    /// The longest that a written one waited for Kafka.
    pub latency: Duration,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_run_counts_no_replay_and_starts_anew_after_a_rewind() {
        let mut run = BadRun::default();
        let lengths = [5, 6, 5, 6, 7, 1, 2].map(|entry| {
            run = run.with(MessageId { position: Position { ledger: 1, entry }, index: None });
            run.length
        });
        assert_eq!(lengths, [1, 2, 2, 2, 3, 1, 2]);
    }
}
