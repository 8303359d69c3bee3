//! What Kafka has yet to confirm or commit, and so what Pulsar may be told.

use std::time::{Duration, Instant};

use slotmap::KeyData;

use super::{Command, InputId, Sink};
use crate::model::Guarantee;
use crate::model::rules::Rule;
use crate::wire::{MessageId, Position};

/// Nothing is written during a commit, so under load they are rare.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(500);
/// A trickle, or the end of a backlog, waits only this long.
const SHORTEST_TRANSACTION: Duration = Duration::from_millis(25);
const TRICKLE_RECORDS: u32 = 500;

slotmap::new_key_type! { pub(super) struct SpanId; }

/// Consecutive messages of one entry, whose records share a tag.
#[derive(Clone, Copy)]
pub(super) struct Span {
    input: InputId,
    taken_at: Instant,
    /// Of those that gave records.
    pub first: MessageId,
    pub last: MessageId,
    pub records: u32,
    pub unconfirmed: u32,
    pub bytes: usize,
    is_committed: bool,
    /// What may be acknowledged once it and all before it are done.
    pub acknowledges: Option<Position>,
}

/// Of the spans that are not wholly confirmed.
#[derive(Clone, Copy, Default)]
pub(super) struct InFlight {
    pub records: u32,
    pub bytes: usize,
}

pub(super) struct Transaction {
    began: Instant,
    last_write: Instant,
    records: u32,
}

impl Span {
    pub fn new(now: Instant, input: InputId, position: Position) -> Self {
        let id = MessageId { position, index: None };
        let (records, unconfirmed, bytes, is_committed, acknowledges) = Default::default();
        Self {
            input,
            taken_at: now,
            first: id,
            last: id,
            records,
            unconfirmed,
            bytes,
            is_committed,
            acknowledges,
        }
    }

    #[inline]
    pub fn add(&mut self, id: MessageId, bytes: usize) {
        if self.records == 0 {
            self.first = id;
        }
        (self.last, self.records, self.bytes) = (id, self.records + 1, self.bytes + bytes);
    }
}

impl Sink {
    pub(super) fn add_span(&mut self, now: Instant, id: SpanId, span: Span) {
        let input = &mut self.inputs[span.input];
        if span.records > 0 {
            self.in_flight.records += span.records;
            self.in_flight.bytes += span.bytes;
            self.target_bytes[input.target] += span.bytes;
            if self.guarantee == Guarantee::EffectivelyOnce {
                let open = self.transaction.get_or_insert(Transaction {
                    began: now,
                    last_write: now,
                    records: 0,
                });
                (open.last_write, open.records) = (now, open.records + span.records);
            }
        } else if let Some(before) = input.spans.back() {
            // Messages that give no record must not pile up behind one that Kafka sits on.
            let before = &mut self.spans[*before].acknowledges;
            *before = span.acknowledges.max(*before);
            self.spans.remove(id);
            return;
        }
        self.spans[id] = Span { unconfirmed: span.records, ..span };
        input.spans.push_back(id);
        self.settle(now, span.input);
    }

    pub(super) fn confirmed(&mut self, now: Instant, tag: usize, records: u32) {
        let id = SpanId::from(KeyData::from_ffi(tag as u64));
        let Some(span) = self.spans.get_mut(id).filter(|it| it.unconfirmed > 0) else { return };
        span.unconfirmed = span.unconfirmed.saturating_sub(records);
        if span.unconfirmed == 0 {
            self.in_flight.records -= span.records;
            self.in_flight.bytes -= span.bytes;
            self.target_bytes[self.inputs[span.input].target] -= span.bytes;
            let input = span.input;
            self.settle(now, input);
        }
    }

    pub(super) fn commit_if_due(&mut self, now: Instant) {
        let Some(Transaction { began, last_write, records }) = self.transaction else { return };
        let is_quiet = records < TRICKLE_RECORDS || now - last_write >= SHORTEST_TRANSACTION;
        let limit = if is_quiet { SHORTEST_TRANSACTION } else { LONGEST_TRANSACTION };
        if self.is_ending || now - began >= limit {
            let written = self.inputs.iter().enumerate().filter(|(_, it)| !it.spans.is_empty());
            let positions = written.filter_map(|(id, input)| Some((id, input.taken?)));
            self.commands.push_back(Command::Commit(positions.collect()));
            (self.transaction, self.is_committing) = (None, true);
        }
    }

    pub(super) fn committed(&mut self, now: Instant) {
        self.is_committing = false;
        self.spans.values_mut().for_each(|span| span.is_committed = true);
        for id in 0..self.inputs.len() {
            let input = &mut self.inputs[id];
            if !input.spans.is_empty() {
                input.stored = input.taken;
                self.settle(now, id);
            }
        }
    }

    fn settle(&mut self, now: Instant, id: InputId) {
        let (input, is_transactional) =
            (&mut self.inputs[id], self.guarantee == Guarantee::EffectivelyOnce);
        for span in input
            .spans
            .iter()
            .map(|id| &self.spans[*id])
            .take(usize::from(!Rule::AcknowledgeAfterReceipt.holds()))
        {
            input.acknowledgements.due = input.acknowledgements.due.max(span.acknowledges);
        }
        while let Some(&first) = input.spans.front().filter(|id| self.spans[**id].unconfirmed == 0)
        {
            let span = self.spans[first];
            let is_open = is_transactional && span.records > 0 && !span.is_committed;
            if !is_open || !Rule::AcknowledgeAfterCommit.holds() {
                input.acknowledgements.due = input.acknowledgements.due.max(span.acknowledges);
            }
            if is_open {
                break;
            }
            input.spans.pop_front();
            self.spans.remove(first);
            let progress = &mut input.progress;
            progress.written += u64::from(span.records);
            progress.written_bytes += span.bytes as u64;
            progress.latency = progress.latency.max(now - span.taken_at);
        }
    }
}
