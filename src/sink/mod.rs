//! A sink's decisions: what to ask of Pulsar, what to write to Kafka, when to commit and what to
//! acknowledge. There is no I/O and no clock here.
//!
//! Its owner calls [`Sink::handle`] with what happens, [`Sink::take`] to have messages written, and
//! carries out what [`Sink::poll_command`] gives. If Kafka's producer fails, the owner starts again
//! with a new `Sink`: Pulsar still has all that was not acknowledged.

mod caution;
mod checkpoint;
mod flow;
mod head;
mod input;
mod protocol;
#[cfg(test)]
mod simulation;
mod spans;
mod taking;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotmap::SlotMap;

pub use self::caution::Caution;
pub use self::checkpoint::{Checkpoint, Proof};
pub use self::head::{Head, Next};
use self::input::{Input, Link};
pub use self::protocol::*;
use self::spans::{InFlight, Span, SpanId, Transaction};
use crate::model::rules::Rule;
use crate::model::{Backoff, Guarantee, Properties};
use crate::wire::Position;

const ACKNOWLEDGEMENT_INTERVAL: Duration = Duration::from_millis(50);
/// Permits that have brought nothing for this long are those of an idle partition.
const PROMISE_LIFETIME: Duration = Duration::from_millis(100);
/// An input that has waited for this long gives up its entries, if others need the room.
const LONG_WAIT: Duration = Duration::from_secs(1);

pub struct Sink {
    guarantee: Guarantee,
    limits: Limits,
    inputs: Vec<Input>,
    /// The input that is taken from next.
    turn: InputId,
    first_to_ask: usize,
    spans: SlotMap<SpanId, Span>,
    in_flight: InFlight,
    target_bytes: Vec<usize>,
    /// Once it holds a record.
    transaction: Option<Transaction>,
    is_committing: bool,
    /// The bytes that recent permits may bring, and since when they are counted.
    promised: (usize, Instant),
    queued_bytes: usize,
    caution: Caution,
    /// The record that was written last is a suspect.
    is_probing: bool,
    is_ending: bool,
    has_failed: bool,
    properties: Properties,
    commands: VecDeque<Command>,
}

impl Sink {
    pub fn new(now: Instant, guarantee: Guarantee, limits: Limits, caution: Caution) -> Self {
        Self {
            guarantee,
            limits,
            inputs: Vec::new(),
            turn: 0,
            first_to_ask: 0,
            spans: SlotMap::default(),
            in_flight: InFlight::default(),
            target_bytes: Vec::new(),
            transaction: None,
            is_committing: false,
            promised: (0, now),
            queued_bytes: 0,
            caution,
            is_probing: false,
            is_ending: false,
            has_failed: false,
            properties: Properties::default(),
            commands: VecDeque::new(),
        }
    }

    pub fn add(&mut self, now: Instant, settings: InputSettings) -> InputId {
        self.target_bytes.resize(self.target_bytes.len().max(settings.target + 1), 0);
        let doubt = self.caution.doubts.remove(&settings.name).unwrap_or_default();
        self.inputs.push(Input::new(now, settings, doubt));
        self.inputs.len() - 1
    }

    /// For a partition that is gone. What was written of it is still committed.
    pub fn remove(&mut self, now: Instant, id: InputId) {
        self.handle(now, Event::Broken(id));
        self.inputs[id].link = Link::Removed;
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        let is_at_most_once = self.guarantee == Guarantee::AtMostOnce;
        match event {
            Event::Subscribed { input, done, proof } => self.subscribed(input, done, proof),
            Event::Delivered { input, position, owed, body } => {
                let cost = self.inputs[input].deliver(position, owed, body);
                self.promised.0 = self.promised.0.saturating_sub(cost);
            }
            Event::Active(input, is_active) => self.inputs[input].is_active = is_active,
            Event::Overflowed(input) => self.inputs[input].link = Link::Spent,
            Event::Broken(input) => {
                let input = &mut self.inputs[input];
                input.link = Link::Down(now + input.backoff.next_delay());
                // It all comes again, but for what was acknowledged ahead.
                input.keep_through(input.acknowledgements.done.filter(|_| is_at_most_once));
                if !is_at_most_once {
                    input.head = None;
                }
            }
            Event::Acknowledged(input, position) => {
                let input = &mut self.inputs[input];
                (input.acknowledgements.done, input.backoff) = (Some(position), Backoff::default());
            }
            Event::Measured { input, last, done } => {
                let input = &mut self.inputs[input];
                // Another consumer of the subscription has had the rest.
                while let Some((first, _)) =
                    input.chunks.oldest_open().filter(|it| Some(it.0) <= done && !is_at_most_once)
                {
                    input.chunks.abandon(first);
                }
                input.watch_chunks(now, last);
                if input.is_active
                    && input.queue.is_empty()
                    && Some(last) > input.received.max(done)
                {
                    input.flow.doubt();
                }
            }
            Event::Confirmed { tag, records } => {
                self.caution.has_receipt = true;
                self.confirmed(now, tag, records);
            }
            Event::Committed => self.committed(now),
            Event::Timeout => self.plan(now),
        }
    }

    fn subscribed(&mut self, id: InputId, done: Option<Position>, proof: Option<Proof>) {
        let input = &mut self.inputs[id];
        input.link = Link::Open;
        input.skip =
            input.stored.filter(|it| done < Some(it.position) && Rule::SkipStoredPosition.holds());
        let is_another =
            |it: &mut Checkpoint| proof != Some(it.proof) && Rule::ProveStoredPosition.holds();
        if let Some(unproven) = input.skip.take_if(is_another) {
            input.stored = None;
            self.commands.push_back(Command::Notify(id, SinkNotice::Unproven(unproven.position)));
        }
    }

    fn plan(&mut self, now: Instant) {
        self.commit_if_due(now);
        if now - self.promised.1 >= PROMISE_LIFETIME {
            self.promised = (0, now);
        }
        // What is left of a spent consumer's entries must not keep the others from reading.
        self.queued_bytes = self.inputs.iter().map(|it| it.queued_bytes).sum();
        let competing =
            self.inputs.iter().filter(|it| it.link != Link::Spent || it.queue.len() > 1);
        let queued = competing.map(|it| it.queued_bytes).sum();
        let count = self.inputs.len();
        // When there is room for only a few grants, it must not always be the same inputs'.
        self.first_to_ask += 1;
        for id in (0..count).cycle().skip(self.first_to_ask % count.max(1)).take(count) {
            self.acknowledge(now, id);
            self.steer(now, id, queued);
        }
    }

    fn acknowledge(&mut self, now: Instant, id: InputId) {
        let input = &mut self.inputs[id];
        let state = &mut input.acknowledgements;
        let is_ahead = self.guarantee == Guarantee::AtMostOnce;
        if is_ahead && !self.is_ending {
            state.due = state.due.max(input.received);
        }
        let is_rested = is_ahead || self.is_ending || state.rests_until.is_none_or(|it| it <= now);
        if let Some(due) = state.due.filter(|_| state.due > state.sent && state.sent == state.done)
            && is_rested
            && matches!(input.link, Link::Open | Link::Spent)
        {
            (state.sent, state.rests_until) = (Some(due), Some(now + ACKNOWLEDGEMENT_INTERVAL));
            self.commands.push_back(Command::Acknowledge(id, due));
        }
    }

    /// Subscribes, asks for more, or makes room. `queued` is what all inputs hold.
    fn steer(&mut self, now: Instant, id: InputId, queued: usize) {
        let (prefetch, count) = (self.limits.prefetch, self.inputs.len());
        let (input, share) = (&mut self.inputs[id], prefetch.div_ceil(2 * count.min(8)));
        let has_room = queued + self.promised.0 < prefetch && !self.is_ending;
        let is_acknowledged = input.acknowledgements.done >= input.acknowledgements.due;
        let is_due = match input.link {
            Link::Down(until) => until <= now,
            Link::Spent => is_acknowledged,
            _ => false,
        };
        let waits_since = input.hold.as_ref().map(|it| it.since).or(input.crowded_since);
        if is_due && has_room && input.is_drained() {
            if self.guarantee == Guarantee::AtMostOnce {
                input.stored = input.taken.or(input.stored);
            }
            input.start_over();
            let prove = input.stored.map(|it| it.position);
            self.commands.push_back(Command::Subscribe { input: id, prove });
        } else if !matches!(input.link, Link::Open | Link::Spent) {
        } else if waits_since.is_some_and(|since| now - since > LONG_WAIT) {
            if queued >= prefetch / 2 && count > 1 && input.queue.len() > 1 {
                let first = input.queue.front().map(|it| it.position);
                input.keep_through(first.max(input.acknowledgements.due));
                input.link = Link::Spent;
            }
        } else if input.link == Link::Open
            && has_room
            && input.queued_bytes < share
            && let Some((permits, bytes)) = input.flow.grant(share)
        {
            self.promised.0 += bytes;
            self.commands.push_back(Command::Permit(id, permits));
        }
    }

    pub fn poll_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    /// Whether it needs [`Event::Timeout`] and Kafka's receipts promptly.
    pub fn is_busy(&self) -> bool {
        !self.spans.is_empty()
            || self.inputs.iter().any(|it| {
                it.acknowledgements.due > it.acknowledgements.sent && it.link == Link::Open
            })
    }

    /// Takes no more, and settles what it has taken.
    pub fn end(&mut self) {
        self.is_ending = true;
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending
    }

    pub fn has_ended(&self) -> bool {
        let is_settled = |input: &Input| {
            let state = &input.acknowledgements;
            let is_connected = matches!(input.link, Link::Open | Link::Spent);
            let next = input
                .head
                .as_ref()
                .map(|it| it.position)
                .or(input.queue.front().map(|it| it.position));
            let owes =
                self.guarantee == Guarantee::AtMostOnce && next.is_some() && next <= state.done;
            (!is_connected || state.done >= state.due) && (self.has_failed || !owes)
        };
        self.is_ending && self.spans.is_empty() && self.inputs.iter().all(is_settled)
    }

    /// For the next start, by [`InputSettings::name`].
    pub fn bad_runs(&self) -> impl Iterator<Item = (Arc<str>, BadRun)> {
        self.inputs.iter().map(|it| (it.name.clone(), it.bad_run))
    }

    pub fn take_progress(&mut self, id: InputId) -> Progress {
        std::mem::take(&mut self.inputs[id].progress)
    }

    /// Whether Kafka has yet to confirm records of this input.
    pub fn awaits_kafka(&self, id: InputId) -> bool {
        self.inputs[id].spans.iter().any(|span| self.spans[*span].unconfirmed > 0)
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.in_flight.bytes
    }

    /// As of the last [`Event::Timeout`].
    pub fn bytes_queued(&self) -> usize {
        self.queued_bytes
    }
}
