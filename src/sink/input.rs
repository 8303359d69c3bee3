//! One Pulsar partition: its consumer, what has come, and what may be acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::caution::Doubt;
use super::flow::Flow;
use super::head::Head;
use super::{BadRun, Checkpoint, InputSettings, Progress, SpanId};
use crate::model::rules::Rule;
use crate::model::{Backoff, ErrorPolicy};
use crate::wire::frame::{Malformed, decode_body};
use crate::wire::{Chunks, Position, RawEntry};

/// What an entry costs beside its bytes.
const BYTES_AN_ENTRY: usize = 600;
/// How long the rest of a chunked message may take to be published.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    /// Until then. All that the last consumer brought must be settled first.
    Down(Instant),
    Opening,
    Open,
    /// Deliveries were dropped. It is replaced once those before them are acknowledged.
    Spent,
    /// Its partition is no longer an input.
    Removed,
}

pub(super) struct Delivery {
    pub position: Position,
    pub owed: Vec<i64>,
    pub body: Bytes,
    pub entry: Result<RawEntry, Malformed>,
}

/// Why its next message waits.
pub(super) struct Hold {
    pub since: Instant,
    pub retry_at: Instant,
    pub backoff: Backoff,
    pub is_told: bool,
}

/// A chunked message that is being waited for.
struct Unfinished {
    latest: Position,
    since: Instant,
    /// Where the partition ended when the time was up.
    end: Option<Position>,
}

#[derive(Default)]
pub(super) struct Acknowledgements {
    pub due: Option<Position>,
    pub sent: Option<Position>,
    pub done: Option<Position>,
    pub rests_until: Option<Instant>,
}

pub(super) struct Input {
    pub name: Arc<str>,
    pub target: usize,
    pub policy: ErrorPolicy,
    pub max_consecutive: Option<u32>,
    pub link: Link,
    pub backoff: Backoff,
    pub is_active: bool,
    pub flow: Flow,
    pub queue: VecDeque<Delivery>,
    pub queued_bytes: usize,
    /// The last entry that this consumer brought, and the last that has been taken whole.
    pub received: Option<Position>,
    pub passed: Option<Position>,
    pub head: Option<Head>,
    pub hold: Option<Hold>,
    /// Since when its Kafka topic has had its whole share of the budget.
    pub crowded_since: Option<Instant>,
    pub chunks: Chunks,
    unfinished: Option<Unfinished>,
    /// Oldest first.
    pub spans: VecDeque<SpanId>,
    pub taken: Option<Checkpoint>,
    /// What Kafka is known to have, and that once it is proved to be of this topic.
    pub stored: Option<Checkpoint>,
    pub skip: Option<Checkpoint>,
    pub acknowledgements: Acknowledgements,
    pub doubt: Doubt,
    pub bad_run: BadRun,
    pub progress: Progress,
}

impl Input {
    pub fn new(now: Instant, settings: InputSettings, doubt: Doubt) -> Self {
        let InputSettings { name, target, policy, max_consecutive, bad_run, stored } = settings;
        Self {
            name,
            target,
            policy,
            max_consecutive,
            link: Link::Down(now),
            backoff: Backoff::default(),
            is_active: true,
            flow: Flow::default(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            received: None,
            passed: None,
            head: None,
            hold: None,
            crowded_since: None,
            chunks: Chunks::default(),
            unfinished: None,
            spans: VecDeque::new(),
            taken: None,
            stored,
            skip: None,
            acknowledgements: Acknowledgements::default(),
            doubt,
            bad_run,
            progress: Progress::default(),
        }
    }

    /// For a new consumer, which starts at the first entry that is not acknowledged.
    pub fn start_over(&mut self) {
        (self.link, self.is_active, self.hold) = (Link::Opening, true, None);
        (self.flow, self.acknowledgements) = Default::default();
        self.chunks.start_over();
        (self.received, self.passed, self.taken, self.unfinished) = (None, None, None, None);
    }

    /// Returns what it costs.
    pub fn deliver(&mut self, position: Position, owed: Vec<i64>, body: Bytes) -> usize {
        let entry = decode_body(body.clone()).map(|(metadata, payload)| RawEntry {
            position,
            metadata,
            payload,
        });
        let messages = match (&entry, owed.is_empty()) {
            (Ok(entry), true) => entry.metadata.num_messages_in_batch().max(1).cast_unsigned(),
            (_, false) => owed.iter().map(|word| word.count_ones()).sum(),
            (Err(_), true) => 1,
        };
        let cost = body.len() + BYTES_AN_ENTRY;
        self.flow.arrived(messages, cost);
        // A consumer that becomes the active one again is sent all that is not acknowledged.
        if self.link == Link::Open && Some(position) > self.received {
            (self.received, self.queued_bytes) = (Some(position), self.queued_bytes + cost);
            self.queue.push_back(Delivery { position, owed, body, entry });
        }
        cost
    }

    pub fn pop(&mut self) -> Option<Delivery> {
        let delivery = self.queue.pop_front()?;
        self.queued_bytes -= delivery.body.len() + BYTES_AN_ENTRY;
        Some(delivery)
    }

    /// Drops the entries that came after `last`.
    pub fn keep_through(&mut self, last: Option<Position>) {
        self.queue.retain(|it| Some(it.position) <= last);
        self.queued_bytes = self.queue.iter().map(|it| it.body.len() + BYTES_AN_ENTRY).sum();
        self.received = self.received.min(last);
    }

    pub fn is_drained(&self) -> bool {
        self.head.is_none() && self.queue.is_empty() && self.spans.is_empty()
    }

    /// What may be acknowledged once Kafka has all that has been taken.
    pub fn acknowledgeable(&self) -> Option<Position> {
        match self.chunks.oldest_open() {
            Some((first, _)) if Rule::AcknowledgeBeforeOpenChunks.holds() => {
                (first.entry > 0).then(|| Position { entry: first.entry - 1, ..first })
            }
            _ => self.passed,
        }
    }

    /// `last` is where the partition ends now.
    pub fn watch_chunks(&mut self, now: Instant, last: Position) {
        let latest = self.chunks.oldest_open().map(|(_, latest)| latest);
        self.unfinished.take_if(|it| Some(it.latest) != latest);
        if let Some(latest) = latest {
            let it = self.unfinished.get_or_insert(Unfinished { latest, since: now, end: None });
            it.end = it.end.or((now - it.since >= CHUNK_TIMEOUT).then_some(last));
        }
    }

    /// The first and the latest chunk of a message whose rest is not among all that was published
    /// in time.
    pub fn overdue_chunks(&self) -> Option<(Position, Position)> {
        let Unfinished { latest, end, .. } = self.unfinished.as_ref()?;
        let is_past = end.is_some() && self.passed >= *end;
        self.chunks.oldest_open().filter(|open| is_past && open.1 == *latest)
    }
}
