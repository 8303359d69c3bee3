//! Durable subscriptions: whether one exists, and putting one in a given place.

use itertools::Itertools;
use pulsar::proto;
use pulsar::proto::command_ack::AckType;

use super::consumer::BlockingConsumer;
use super::{Position, Session, refusal, retrying};
use crate::model::TopicName;
use crate::pulsar::Error;
use crate::pulsar::consumer::{durable, is_in_use, passing};
use crate::wire::frame::command;

const ACKS_AT_ONCE: usize = 10_000;

/// Consecutive entries of one ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub first: Position,
    pub last: Position,
}

/// The entries that a subscription is not to receive.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// This one, and all before it.
    pub through: Option<Position>,
    pub beyond: Vec<Run>,
}

impl Session {
    /// Needs no admin rights: a broker refuses a reader the name of a durable subscription.
    pub fn has_subscription(&self, topic: &TopicName, name: &str) -> Result<bool, Error> {
        match retrying(|| self.subscribe(topic, &passing(name, Position::EARLIEST))) {
            Ok(_) => Ok(false),
            Err(error) if refusal::is_name_taken(&error) || is_in_use(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Fails with `ConsumerBusy` while anyone consumes the subscription, which must exist.
    pub fn ensure_idle(&self, topic: &TopicName, name: &str) -> Result<(), Error> {
        retrying(|| self.subscribe(topic, &durable(name))).map(drop)
    }

    /// Creates the subscription or takes it back to the start, then acknowledges what it is not to
    /// receive. Stopped at any point, it has skipped nothing more than `placement` says.
    pub fn place(
        &self,
        topic: &TopicName,
        name: &str,
        placement: &Placement,
        exists: bool,
    ) -> Result<(), Error> {
        if exists {
            retrying(|| {
                self.durable(topic, name)?.request(|consumer_id, request_id| {
                    command!(Seek, seek: proto::CommandSeek {
                        consumer_id,
                        request_id,
                        message_id: Some(Position::EARLIEST.wire()),
                        message_publish_time: None,
                    })
                })
            })?;
        }
        retrying(|| {
            let consumer = self.durable(topic, name)?;
            let acknowledge = |how, entries: &[_]| {
                self.runtime.block_on(consumer.inner.acknowledge(how, entries))
            };
            if let Some(through) = placement.through {
                acknowledge(AckType::Cumulative, &[through])?;
            }
            let each = |run: &Run| {
                let ledger = run.first.ledger;
                (run.first.entry..=run.last.entry).map(move |entry| Position { ledger, entry })
            };
            let entries = placement.beyond.iter().flat_map(each).chunks(ACKS_AT_ONCE);
            entries
                .into_iter()
                .try_for_each(|some| acknowledge(AckType::Individual, &some.collect_vec()))
        })
    }

    fn durable(&self, topic: &TopicName, name: &str) -> Result<BlockingConsumer, Error> {
        // The broker forgets the reader of `has_subscription` a moment after it says so.
        self.subscribe(topic, &durable(name)).map_err(|error| {
            match refusal::is_name_taken(&error) {
                true => Error::Unreachable(error.to_string()),
                false => error,
            }
        })
    }
}
