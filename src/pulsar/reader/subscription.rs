//! Durable subscriptions: whether one exists, and putting one in a given place.

use std::time::Duration;

use itertools::Itertools;
use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::InitialPosition;
use pulsar::proto::{self, CommandSubscribe, MessageIdData};

use super::consumer::BlockingConsumer;
use super::{Position, ReadOptions, Session, TIMEOUT, refusal, retrying};
use crate::model::{Backoff, TopicName};
use crate::pulsar::Error;
use crate::pulsar::consumer::{Standing, durable, failover, is_in_use, passing};
use crate::pulsar::subscriber::held_by_another;
use crate::wire::frame::command;

const COLLISIONS: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
const MAX_COLLISIONS: usize = 10;
const ACKS_AT_ONCE: usize = 10_000;
/// The name and the priority of a consumer that only asks. Any other is preferred to it.
const ONLOOKER: (&str, i32) = ("kafka2pulsar-onlooker", i32::MAX);

/// Consecutive entries of one ledger.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: Position,
    last: Position,
}

/// A batch of which a subscription is to receive only some messages.
#[derive(Debug)]
pub struct PartlyRead(MessageIdData);

impl PartlyRead {
    /// `is_read` has an item for each message of the batch.
    pub fn new(position: Position, is_read: &[bool]) -> Self {
        // Java's `BitSet`, in which a message that is still owed is set.
        let word = |some: &[bool]| some.iter().rfold(0, |word, read| word << 1 | i64::from(!read));
        let (ack_set, size) = (is_read.chunks(64).map(word).collect(), is_read.len() as i32);
        Self(MessageIdData { ack_set, batch_size: Some(size), ..position.wire() })
    }
}

/// The entries that a subscription is not to receive.
#[derive(Debug, Default)]
pub struct Placement {
    /// This one, and all before it.
    pub through: Option<Position>,
    first_owed: Option<Position>,
    beyond: Vec<Run>,
    pub partly_read: Vec<PartlyRead>,
}

impl Placement {
    pub fn after(through: Option<Position>) -> Self {
        Self { through, ..Self::default() }
    }

    /// Takes each entry of the partition in turn.
    pub fn push(&mut self, position: Position, is_done: bool) {
        match self.beyond.last_mut() {
            _ if !is_done => self.first_owed = self.first_owed.or(Some(position)),
            _ if self.first_owed.is_none() => self.through = Some(position),
            Some(run) if run.last.next() == position => run.last = position,
            _ => self.beyond.push(Run { first: position, last: position }),
        }
    }

    /// Whether a subscription that has all up to `done` behind it starts where this would.
    pub fn starts_after(&self, done: Position) -> bool {
        Some(done) >= self.through && self.first_owed.is_none_or(|owed| done < owed)
    }
}

impl Session {
    /// Needs no admin rights: a broker refuses a reader the name of a durable subscription.
    pub fn has_subscription(&self, topic: &TopicName, name: &str) -> Result<bool, Error> {
        let mut pauses = COLLISIONS;
        for _ in 0..MAX_COLLISIONS {
            match retrying(|| self.subscribe(topic, &passing(name, Position::EARLIEST))) {
                Ok(_) => return Ok(false),
                Err(error) if refusal::is_name_taken(&error) => break,
                // Somebody else may be asking the same.
                Err(error) if is_in_use(&error) => std::thread::sleep(pauses.next_delay()),
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// The last entry that a subscription, which must exist, has wholly behind it, if the broker
    /// says. Fails with `ConsumerBusy` while anyone consumes it.
    pub fn idle_at(&self, topic: &TopicName, name: &str) -> Result<Option<Position>, Error> {
        Ok(retrying(|| self.durable(topic, name)?.last_and_done())?.1)
    }

    /// Where a sink's subscription stands, and whether it has consumers. `None` if it does not exist.
    pub fn standing(
        &self,
        topic: &TopicName,
        name: &str,
    ) -> Result<Option<(Standing, bool)>, Error> {
        if !self.has_subscription(topic, name)? {
            return Ok(None);
        }
        let look = || match self.durable(topic, name) {
            Err(error) if is_in_use(&error) => {
                match self.subscribe(topic, &failover(name, topic, ONLOOKER)) {
                    // Another look may be under way.
                    Err(error) if is_in_use(&error) && !error.says("different type") => {
                        Err(Error::Unreachable(error.to_string()))
                    }
                    Err(error) if is_in_use(&error) => {
                        Err(Error::Refused(held_by_another(topic, name)))
                    }
                    onlooker => Ok((onlooker?.standing()?, true)),
                }
            }
            only => Ok((only?.standing()?, false)),
        };
        retrying(look).map(Some)
    }

    /// Creates a sink's subscription after the last message, unless it exists.
    pub fn subscribe_at_latest(&self, topic: &TopicName, name: &str) -> Result<(), Error> {
        let initial_position = Some(InitialPosition::Latest as i32);
        let request = CommandSubscribe { initial_position, ..failover(name, topic, ONLOOKER) };
        match retrying(|| self.subscribe_durable(topic, &request)) {
            Err(error) if is_in_use(&error) => Ok(()),
            subscribed => subscribed.map(drop),
        }
    }

    /// Whether the broker keeps acknowledgements inside a batch. One that does not takes them
    /// without a word, so a reader acknowledges `batch`, and sees how it is then delivered.
    pub fn acknowledges_inside(
        &self,
        topic: &TopicName,
        batch: &PartlyRead,
    ) -> Result<bool, Error> {
        let from = Position::from_wire(&batch.0);
        retrying(|| {
            let reader =
                self.subscribe_reader(topic, ReadOptions { from, ..Default::default() })?;
            reader.acknowledge(AckType::Individual, vec![batch.0.clone()])?;
            let deliveries = reader.deliveries()?;
            reader.permit(1);
            let silent = || Error::Unreachable(format!("Pulsar sends nothing of {topic}"));
            let message = deliveries.recv_timeout(TIMEOUT).map_err(|_| silent())??;
            Ok(!message.ok_or_else(silent)?.ack_set.is_empty())
        })
    }

    /// Creates the subscription, or with `rewinds` takes it back to the start, then acknowledges
    /// what it is not to receive. Stopped at any point, it has skipped nothing more than `placement` says.
    pub fn place(
        &self,
        topic: &TopicName,
        name: &str,
        placement: &Placement,
        rewinds: bool,
    ) -> Result<(), Error> {
        if rewinds {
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
            if let Some(through) = placement.through {
                consumer.acknowledge(AckType::Cumulative, vec![through.wire()])?;
            }
            let each = |run: &Run| {
                let ledger = run.first.ledger;
                (run.first.entry..=run.last.entry)
                    .map(move |entry| Position { ledger, entry }.wire())
            };
            let parts = placement.partly_read.iter().map(|it| it.0.clone());
            let ids = placement.beyond.iter().flat_map(each).chain(parts).chunks(ACKS_AT_ONCE);
            ids.into_iter()
                .try_for_each(|some| consumer.acknowledge(AckType::Individual, some.collect_vec()))
        })
    }

    pub(super) fn durable(&self, topic: &TopicName, name: &str) -> Result<BlockingConsumer, Error> {
        self.subscribe_durable(topic, &durable(name))
    }

    fn subscribe_durable(
        &self,
        topic: &TopicName,
        request: &CommandSubscribe,
    ) -> Result<BlockingConsumer, Error> {
        // The broker forgets the reader of `has_subscription` a moment after it says so.
        self.subscribe(topic, request).map_err(|error| match refusal::is_name_taken(&error) {
            true => Error::Unreachable(error.to_string()),
            false => error,
        })
    }
}
