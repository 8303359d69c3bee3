//! Reads one partition, entry by entry, up to where it ended when it was opened.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;

use super::consumer::{Consumer, Kind};
use super::{Content, Entry, Position, Session, patiently};
use crate::pulsar::frame::{Incoming, Malformed, decode_body};
use crate::pulsar::{Error, TopicName};

/// A broker that owes us entries and sends none for this long is asked afresh.
const SILENCE: Duration = Duration::from_secs(10);
const MAX_PERMITS: i64 = 1000;

#[derive(Clone, Copy)]
pub struct ReadOptions {
    /// The first entry to read, or any position before it.
    pub from: Position,
    /// Reads what compaction left, in place of what it has gone over.
    pub compacted: bool,
    /// About how much is fetched ahead.
    pub buffer_bytes: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self { from: Position::EARLIEST, compacted: false, buffer_bytes: 4 << 20 }
    }
}

/// Leaves nothing behind on the broker, and takes up where it was when the connection breaks.
pub struct Reader {
    session: Session,
    topic: TopicName,
    /// `from` moves on with each entry.
    options: ReadOptions,
    last: Position,
    /// `None` between a break and the next attempt.
    link: Option<Link>,
}

impl Session {
    /// `topic` is one partition, or has none.
    pub fn read(&self, topic: &TopicName, options: ReadOptions) -> Result<Reader, Error> {
        let link = patiently(|| Link::open(self, topic, options))?;
        let (session, topic) = (self.clone(), topic.clone());
        Ok(Reader { session, topic, options, last: link.last, link: Some(link) })
    }
}

impl Reader {
    pub fn last(&self) -> Position {
        self.last
    }

    /// For a progress bar.
    pub fn entries_ahead(&self) -> Option<u64> {
        self.link.as_ref()?.consumer.backlog()
    }

    pub fn next(&mut self) -> Result<Option<Entry>, Error> {
        while self.last.entry >= 0 && self.options.from <= self.last {
            let Some((position, body)) = patiently(|| self.receive())? else { break };
            let unreadable = |Malformed(why)| {
                Error::Refused(format!("entry {position} of {} cannot be read: {why}", self.topic))
            };
            let (metadata, payload) = decode_body(body).map_err(unreadable)?;
            if let Some(link) = &mut self.link {
                link.permits -= i64::from(metadata.num_messages_in_batch().max(1));
            }
            if position > self.last {
                break;
            } else if position >= self.options.from {
                let publish_time_ms = metadata.publish_time;
                let content = Content::decode(metadata, payload).map_err(unreadable)?;
                self.options.from = position.next();
                return Ok(Some(Entry { position, publish_time_ms, content }));
            }
        }
        self.options.from = self.last.next();
        Ok(None)
    }

    /// `None` if the broker has nothing from here on.
    fn receive(&mut self) -> Result<Option<(Position, Bytes)>, Error> {
        loop {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => Link::open(&self.session, &self.topic, self.options)?,
            };
            if link.is_exhausted {
                return Ok(None);
            }
            if let Some(delivery) = link.receive(&self.topic, self.options.buffer_bytes)? {
                self.link = Some(link);
                return Ok(Some(delivery));
            }
        }
    }
}

enum Delivery {
    Entry(Position, Bytes),
    /// The broker closed the consumer, or sent more than we hold: subscribe again.
    Interrupted,
    Failed(Error),
}

struct Link {
    consumer: Consumer,
    last: Position,
    is_exhausted: bool,
    deliveries: mpsc::Receiver<Delivery>,
    queued_bytes: Arc<AtomicUsize>,
    /// Granted, less the messages that we have taken. Each permit may bring a whole entry.
    permits: i64,
    /// The most permits to have out. It starts low, since sizes are not known yet.
    window: i64,
}

impl Link {
    fn open(session: &Session, topic: &TopicName, options: ReadOptions) -> Result<Self, Error> {
        let name = format!("kafka2pulsar-reader-{}", uuid::Uuid::new_v4().simple());
        let kind = Kind::Passing { from: options.from, compacted: options.compacted };
        let consumer = Consumer::subscribe(session, topic, &name, kind)?;
        let (last, done) = consumer.last_and_done()?;
        // The cursor does not count what compaction keeps.
        let is_exhausted = !options.compacted && done.is_some_and(|done| done >= last);

        let (sender, deliveries) = mpsc::channel();
        let queued_bytes = Arc::<AtomicUsize>::default();
        let (queued, mut sender) = (queued_bytes.clone(), Some(sender));
        let most_bytes = 4 * options.buffer_bytes;
        consumer.listen(Box::new(move |frame| {
            let Some(delivery) = delivery(frame, &queued, most_bytes) else { return };
            // After anything but an entry, what follows would have a gap before it.
            let sender = if matches!(delivery, Delivery::Entry(..)) {
                sender.clone()
            } else {
                sender.take()
            };
            sender.map(|sender| sender.send(delivery));
        }))?;
        Ok(Self { consumer, last, is_exhausted, deliveries, queued_bytes, permits: 0, window: 1 })
    }

    /// `None` when the link is of no more use.
    fn receive(
        &mut self,
        topic: &TopicName,
        buffer_bytes: usize,
    ) -> Result<Option<(Position, Bytes)>, Error> {
        if self.permits <= self.window / 2 {
            self.consumer.permit(u32::try_from(self.window - self.permits).unwrap_or(u32::MAX));
            self.permits = self.window;
        }
        match self.deliveries.recv_timeout(SILENCE) {
            Ok(Delivery::Entry(position, body)) => {
                self.queued_bytes.fetch_sub(body.len(), Ordering::Relaxed);
                let fitting = (buffer_bytes / body.len().max(1)) as i64;
                self.window = fitting.clamp(1, (2 * self.window).min(MAX_PERMITS));
                Ok(Some((position, body)))
            }
            Ok(Delivery::Interrupted) => Ok(None),
            Ok(Delivery::Failed(error)) => Err(error),
            Err(_) => Err(Error::Unreachable(format!("Pulsar sends no more of {topic}"))),
        }
    }
}

fn delivery(
    frame: Result<Incoming, Error>,
    queued: &AtomicUsize,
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
    if queued.fetch_add(body.len(), Ordering::Relaxed) > most_bytes {
        return Some(Delivery::Interrupted);
    }
    Some(Delivery::Entry(Position::from_wire(&message.message_id), body))
}
