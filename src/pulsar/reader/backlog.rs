//! What an idle subscription has not acknowledged.
//!
//! Only deliveries show single acknowledgements, so the backlog is received once, and nothing is
//! acknowledged. Whatever they leave in doubt counts as owed.

use std::collections::HashMap;
use std::time::Duration;

use super::{Position, Session, retrying};
use crate::model::TopicName;
use crate::pulsar::Error;

/// A broker says nothing of entries that it leaves out, so silence may be the end or a stall.
const SILENCE: Duration = Duration::from_secs(2);

pub struct Backlog {
    /// All before it is acknowledged.
    pub from: Position,
    /// With the bits of the messages that are owed, or none for a whole entry.
    delivered: HashMap<Position, Vec<i64>>,
    /// Up to here, an entry that was not delivered is acknowledged.
    known_through: Position,
}

impl Backlog {
    /// That of a subscription which has acknowledged nothing.
    pub fn whole() -> Self {
        Self {
            from: Position::EARLIEST,
            delivered: HashMap::new(),
            known_through: Position::EARLIEST,
        }
    }

    /// `index` is the message's place in its batch.
    pub fn owes(&self, position: Position, index: usize) -> bool {
        match self.delivered.get(&position) {
            Some(bits) if bits.is_empty() => true,
            Some(bits) => bits.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1),
            None => position > self.known_through,
        }
    }
}

impl Session {
    /// The subscription must exist. Fails with `ConsumerBusy` while anyone consumes it.
    pub fn backlog(&self, topic: &TopicName, name: &str) -> Result<Backlog, Error> {
        retrying(|| {
            let consumer = self.durable(topic, name)?;
            let (last, done) = consumer.last_and_done()?;
            let done = done.unwrap_or(Position::EARLIEST);
            let from = if done == Position::EARLIEST { done } else { done.next() };
            let mut backlog = Backlog { from, delivered: HashMap::new(), known_through: done };
            let deliveries = consumer.deliveries()?;
            consumer.permit(i32::MAX.cast_unsigned());
            while backlog.known_through < last && last.entry >= 0 {
                let Ok(delivery) = deliveries.recv_timeout(SILENCE) else { break };
                let closed =
                    || Error::Unreachable(format!("Pulsar closed our consumer of {topic}"));
                let message = delivery?.ok_or_else(closed)?;
                backlog.known_through = Position::from_wire(&message.message_id);
                backlog.delivered.insert(backlog.known_through, message.ack_set);
            }
            Ok(backlog)
        })
    }
}
