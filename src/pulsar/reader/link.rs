//! One subscription of a reader: its permits, what has arrived, and where the broker has its cursor.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::consumer::BlockingConsumer;
use super::{Position, RawEntry, ReadOptions, Session, unreadable};
use crate::model::TopicName;
use crate::pulsar::Error;
use crate::wire::frame::{Incoming, decode_body};

/// After a silence this long, the broker is asked whether it still owes us entries.
const POLL: Duration = Duration::from_secs(2);
/// A broker that answers but sends nothing may be keeping to a dispatch rate.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const MAX_PERMITS: i64 = 1000;

pub(super) enum Arrival {
    Entry(Box<RawEntry>),
    /// The broker has nothing from here on.
    End,
    /// The link is of no more use, and a new one will do.
    Interrupted,
}

enum Delivery {
    Entry(Position, Bytes),
    /// The broker closed the consumer, or sent more than we hold.
    Interrupted,
    Failed(Error),
}

/// What has arrived and has not been taken.
#[derive(Default)]
struct Queued {
    entries: AtomicUsize,
    bytes: AtomicUsize,
}

pub(super) struct Link {
    pub consumer: BlockingConsumer,
    pub last: Position,
    /// The last entry that the cursor had behind it at the start, if the broker says.
    pub done: Option<Position>,
    pub has_delivered: bool,
    is_exhausted: bool,
    deliveries: mpsc::Receiver<Delivery>,
    queued: Arc<Queued>,
    /// How many entries, from the one taken last, came before the cursor was last seen unmoved.
    vouched: usize,
    buffer_bytes: usize,
    /// Granted, less the messages that we have taken. Each permit may bring a whole entry.
    permits: i64,
    /// The most permits to have out. It starts low, since sizes are not known yet.
    window: i64,
}

impl Link {
    pub fn open(session: &Session, topic: &TopicName, options: ReadOptions) -> Result<Self, Error> {
        let ReadOptions { compacted, buffer_bytes, .. } = options;
        let consumer = session.subscribe_reader(topic, options)?;
        let (last, done) = consumer.last_and_done()?;
        // The cursor does not count what compaction keeps.
        let is_exhausted = !compacted && done.is_some_and(|done| done >= last);

        let (sender, deliveries) = mpsc::channel();
        let queued = Arc::<Queued>::default();
        let (shared, mut sender) = (queued.clone(), Some(sender));
        let listener = move |frame| {
            let Some(delivery) = delivery(frame, &shared, 4 * buffer_bytes) else { return };
            // After anything but an entry, what follows would have a gap before it.
            let is_entry = matches!(delivery, Delivery::Entry(..));
            let sender = if is_entry { sender.clone() } else { sender.take() };
            sender.map(|sender| sender.send(delivery));
        };
        consumer.inner.connection.listen(consumer.inner.id, Box::new(listener))?;
        Ok(Self {
            consumer,
            last,
            done,
            has_delivered: false,
            is_exhausted,
            deliveries,
            queued,
            vouched: 0,
            buffer_bytes,
            permits: 0,
            window: 1,
        })
    }

    pub fn receive(&mut self, topic: &TopicName) -> Result<Arrival, Error> {
        if self.is_exhausted {
            return Ok(Arrival::End);
        }
        if self.permits <= self.window / 2 {
            self.consumer.permit(u32::try_from(self.window - self.permits).unwrap_or(u32::MAX));
            self.permits = self.window;
        }
        self.vouched = self.vouched.saturating_sub(1);
        let started = Instant::now();
        while started.elapsed() < LONGEST_SILENCE {
            match self.deliveries.recv_timeout(POLL) {
                Ok(Delivery::Entry(position, body)) => return self.take(topic, position, body),
                Ok(Delivery::Failed(error)) => return Err(error),
                Ok(Delivery::Interrupted) | Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Ok(Arrival::Interrupted);
                }
                Err(_) if self.consumer.last_and_done()?.1 != self.done => {
                    return Err(moved(topic));
                }
                Err(_) => {}
            }
        }
        Err(Error::Unreachable(format!("Pulsar sends no more of {topic}")))
    }

    fn take(
        &mut self,
        topic: &TopicName,
        position: Position,
        body: Bytes,
    ) -> Result<Arrival, Error> {
        self.queued.entries.fetch_sub(1, Ordering::Relaxed);
        self.queued.bytes.fetch_sub(body.len(), Ordering::Relaxed);
        let fitting = (self.buffer_bytes / body.len().max(1)) as i64;
        self.window = fitting.clamp(1, (2 * self.window).min(MAX_PERMITS));
        let (metadata, payload) =
            decode_body(body).map_err(|why| unreadable(topic, position, why))?;
        self.permits -= i64::from(metadata.num_messages_in_batch().max(1));
        Ok(Arrival::Entry(Box::new(RawEntry { position, metadata, payload })))
    }

    /// Whether the broker may have moved the cursor before it sent the entry that was taken last.
    /// We acknowledge nothing, so only a message TTL or retention moves it.
    pub fn was_moved(&mut self) -> Result<bool, Error> {
        if self.vouched == 0 {
            let arrived = self.queued.entries.load(Ordering::Relaxed);
            if self.consumer.last_and_done()?.1 != self.done {
                return Ok(true);
            }
            self.vouched = 1 + arrived;
        }
        Ok(false)
    }
}

/// Worth another attempt, as a new cursor can be put back.
pub(super) fn moved(topic: &TopicName) -> Error {
    Error::Unreachable(format!("Pulsar moved our reader of {topic} ahead, as a message TTL does"))
}

fn delivery(
    frame: Result<Incoming, Error>,
    queued: &Queued,
    most_bytes: usize,
) -> Option<Delivery> {
    let Incoming { command, body } = match frame {
        Ok(incoming) => incoming,
        Err(error) => return Some(Delivery::Failed(error)),
    };
    let Some(message) = &command.message else {
        return command.close_consumer.is_some().then_some(Delivery::Interrupted);
    };
    // Permits count messages, so a run of large ones after small ones can outgrow any window.
    if queued.bytes.fetch_add(body.len(), Ordering::Relaxed) > most_bytes {
        return Some(Delivery::Interrupted);
    }
    queued.entries.fetch_add(1, Ordering::Relaxed);
    Some(Delivery::Entry(Position::from_wire(&message.message_id), body))
}
