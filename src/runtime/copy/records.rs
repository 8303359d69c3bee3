//! The hot path: each fetched record is admitted, converted and encoded into its batch.

use std::collections::HashSet;

use smallvec::SmallVec;
use tracing::warn;

use super::Worker;
use super::batches::{Batches, Blocked, Way};
use super::inputs::{Input, Reader};
use super::waits::Concern;
use crate::bridge::{Admission, MAX_MESSAGES_A_RECORD, PartitionId, Side};
use crate::config::{Connector, ErrorPolicy};
use crate::convert::message::{Converter, Messages, property};
use crate::kafka::{ErrorCode, Fetched, Item, ItemKind};
use crate::model::{BadRecord, Message, Record};
use crate::observe::WorkerMonitor;
use crate::runtime::fault::{Fault, Verdict, judge};
use crate::runtime::restored::is_restored_from_target;
use crate::runtime::tables::{self, Outbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// More records may be waiting.
    Busy,
    /// Nothing can be taken until an event arrives.
    Stalled,
}

/// What became of the item at the front.
enum Step {
    Taken,
    /// It is gone, and is not to be counted.
    Passed,
    /// It stays at the front, and is offered again.
    Held(Hold),
}

enum Hold {
    Blocked(Blocked),
    /// The record's leader epoch must be committed first.
    NewEpoch,
    Judged(Verdict),
    Unreadable(ErrorCode, String),
}

impl From<Blocked> for Hold {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl From<Verdict> for Hold {
    fn from(verdict: Verdict) -> Self {
        Self::Judged(verdict)
    }
}

impl Worker<'_> {
    /// Takes a few hundred records at most, so that receipts and the group never wait long.
    pub(super) fn take_records(&mut self) -> Pace {
        self.member.fetch(&mut self.fetched);
        let mut pace = if self.fetched.front().is_some() { Pace::Busy } else { Pace::Stalled };
        let (mut taken, mut awaits_registry) = (0, false);
        for _ in 0..Fetched::AT_ONCE {
            let Some(item) = self.fetched.front() else { break };
            let Some(id) = self.inputs.reading(item) else {
                self.fetched.advance();
                continue;
            };
            let input = &mut self.inputs.by_id[id];
            let reader = &mut self.inputs.readers[input.reader];
            let (connector, monitor) = (&*self.crew.connector, self.monitor);
            let batches = &mut self.batches;
            match (Taking { connector, monitor, batches, id, input }).item(item, reader) {
                Step::Taken => taken += 1,
                Step::Passed => {}
                Step::Held(hold) => {
                    let offset = item.offset();
                    awaits_registry = matches!(hold, Hold::Judged(Verdict::Retry(_)));
                    pace = self.hold(id, offset, hold);
                    break;
                }
            }
            self.fetched.advance();
            if self.batches.delivery.has_actions() {
                self.act();
            }
        }
        self.monitor.received(taken);
        if !awaits_registry {
            self.waits.clear(Concern::Registry);
        }
        pace
    }

    /// Shows each partition that has records waiting its next one, so that one commit serves all
    /// the epochs that are new, and not one each in turn.
    fn enter_epochs_ahead(&mut self) {
        let delivery = &mut self.batches.delivery;
        if delivery.is_committing() {
            return;
        }
        let mut seen = HashSet::new();
        for item in self.fetched.iter() {
            let Some(id) = self.inputs.reading(item) else { continue };
            if seen.insert(id)
                && item.kind() == ItemKind::Record
                && delivery.position(id) == Some(item.offset())
            {
                delivery.admit(id, item.offset(), item.leader_epoch());
            }
        }
    }

    #[cold]
    fn hold(&mut self, id: PartitionId, offset: i64, hold: Hold) -> Pace {
        let verdict = match hold {
            Hold::Blocked(Blocked::Wait) => return Pace::Stalled,
            Hold::NewEpoch => {
                self.enter_epochs_ahead();
                return Pace::Stalled;
            }
            Hold::Blocked(Blocked::Schema(target, schema)) => self.register(target, schema),
            Hold::Judged(verdict) => verdict,
            Hold::Unreadable(code, why) => {
                let input = &mut self.inputs.by_id[id];
                match judge(Fault::Kafka(self.member.fetch_error(&input.at, offset, code, &why))) {
                    Verdict::Retry(cause) => {
                        // librdkafka fetches again by itself.
                        input.motion.fetch_error = cause;
                        self.fetched.advance();
                        return Pace::Busy;
                    }
                    verdict => verdict,
                }
            }
        };
        let at = &self.inputs.by_id[id].at;
        match verdict {
            Verdict::Retry(_) => self.accept(Concern::Registry, verdict),
            // All before the record comes first, with whatever recovery that takes.
            _ if !self.batches.delivery.drain(id) => {}
            Verdict::Stop(cause) => self.fail(format!("stopped at {at} offset {offset}: {cause}")),
            Verdict::Bad(bad) => {
                self.monitor.bad(bad.kind);
                self.fail(format!(
                    "stopped at the bad record of {at} offset {offset}: {bad}. To go on past such \
                     records, set errors.policy to dead-letter or skip"
                ));
            }
        }
        Pace::Stalled
    }
}

/// The parts of a worker that one record needs.
struct Taking<'a> {
    connector: &'a Connector,
    monitor: &'a WorkerMonitor,
    batches: &'a mut Batches,
    id: PartitionId,
    input: &'a mut Input,
}

impl Taking<'_> {
    #[inline]
    fn item(self, item: &Item, reader: &mut Reader) -> Step {
        let (id, offset) = (self.id, item.offset());
        let is_end = match item.kind() {
            ItemKind::Record => false,
            ItemKind::End => true,
            ItemKind::Error(code, why) => return Step::Held(Hold::Unreadable(code, why)),
        };
        let delivery = &mut self.batches.delivery;
        if !self.input.continuity.vouches_for(item, delivery.position(id).unwrap_or(offset)) {
            delivery.interrupt(id);
            return Step::Passed;
        }
        if is_end {
            self.input.has_read = delivery.reach(id, offset);
            return Step::Passed;
        }
        if self.batches.is_full() {
            return Step::Held(Blocked::Wait.into());
        }
        let admission = self.batches.delivery.admit(id, offset, item.leader_epoch());
        match admission {
            Admission::Take | Admission::Peek => self.input.has_read = true,
            Admission::Wait => return Step::Held(Hold::NewEpoch),
            Admission::Drop => return Step::Passed,
        }
        if offset > self.batches.delivery.max_offset() {
            let cause = "the offset is too high for a sequence id of a split record";
            return Step::Held(Verdict::Stop(cause.into()).into());
        }
        let mut headers = SmallVec::new();
        if item.headers(&mut headers).is_err() {
            return Step::Held(Hold::Unreadable(ErrorCode::BadMessage, "malformed headers".into()));
        }
        let mut messages_taken = self.input.messages_taken;
        let record = item.record(&self.input.at.topic, &headers);
        let mut sending = Sending {
            batches: self.batches,
            id,
            input: self.input,
            messages_taken: &mut messages_taken,
            is_peek: admission == Admission::Peek,
        };
        let sent = match reader {
            // A rollback wrote it, from the very target that it would go to.
            Reader::Records(_) if is_restored_from_target(self.connector, &record) => Ok(()),
            Reader::Records(converter) => match sending.record(&record, converter) {
                Err(Hold::Judged(Verdict::Bad(bad))) => {
                    sending.bad_record(&record, bad, converter, self.connector, self.monitor)
                }
                sent => sent,
            },
            Reader::Outbox(outbox) => sending.pack(&record, outbox),
        };
        self.input.messages_taken = if sent.is_ok() { 0 } else { messages_taken };
        match sent {
            Err(hold) => Step::Held(hold),
            Ok(()) if admission == Admission::Peek => {
                self.batches.delivery.peeked(id);
                Step::Passed
            }
            Ok(()) => {
                self.batches.delivery.advance(id);
                // The stage has counted the records that a pack came from.
                if offset < self.input.counted_until || matches!(reader, Reader::Outbox(_)) {
                    return Step::Passed;
                }
                self.input.counted_until = offset + 1;
                Step::Taken
            }
        }
    }
}

/// One admitted record on its way into batches.
struct Sending<'a> {
    batches: &'a mut Batches,
    id: PartitionId,
    input: &'a Input,
    messages_taken: &'a mut usize,
    /// Only its schema is wanted.
    is_peek: bool,
}

impl Sending<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>, converter: &mut Converter) -> Result<(), Hold> {
        if record.value.is_none()
            && let Some(last) = &self.batches.targets[self.input.assignment.target.0].opening_schema
        {
            converter.resume_from(last);
        }
        let mut messages = converter.convert(record).map_err(|it| judge(Fault::Convert(it)))?;
        if messages.len() > MAX_MESSAGES_A_RECORD {
            let (lines, limit) = (messages.len(), MAX_MESSAGES_A_RECORD);
            return Err(judge(Fault::TooManyLines { lines, limit }).into());
        }
        self.send(Side::Target, &mut messages)
    }

    #[cold]
    fn bad_record(
        &mut self,
        record: &Record<'_>,
        bad: BadRecord,
        converter: &mut Converter,
        connector: &Connector,
        monitor: &WorkerMonitor,
    ) -> Result<(), Hold> {
        let fate = match connector.errors {
            ErrorPolicy::Stop | ErrorPolicy::Pause => return Err(Verdict::Bad(bad).into()),
            _ if self.is_peek => return Ok(()),
            ErrorPolicy::Skip => "skipped",
            ErrorPolicy::DeadLetter(_) => {
                let mut letter = converter.dead_letter(record, &bad);
                self.send(Side::DeadLetters, &mut letter).map_err(|hold| {
                    must_be_sent(hold, &format!("it is bad ({bad}), and cannot be a dead letter"))
                })?;
                "dead-lettered"
            }
        };
        if record.offset >= self.input.counted_until {
            monitor.bad(bad.kind);
            warn!("{fate} the bad record of {} offset {}: {bad}", self.input.at, record.offset);
        }
        Ok(())
    }

    fn pack(&mut self, record: &Record<'_>, outbox: &mut Outbox) -> Result<(), Hold> {
        let mut outputs = outbox.read(record).map_err(|error| Verdict::Stop(error.to_string()))?;
        let side = if outputs.is_dead_letter() { Side::DeadLetters } else { Side::Target };
        if side == Side::DeadLetters && self.input.assignment.dead_letters.is_none() {
            let cause = "the outbox still holds dead letters. Set errors.policy back to \
                         dead-letter until they are delivered";
            return Err(Verdict::Stop(cause.into()).into());
        }
        // Leaving a result out would leave the table wrong for good.
        match self.send(side, &mut outputs) {
            // A large message has a pack to itself.
            Err(hold @ Hold::Judged(Verdict::Bad(_))) => {
                let origin = [property::TOPIC, property::PARTITION, property::OFFSET];
                let origin =
                    outputs.get(0).properties.iter().filter(|(name, _)| origin.contains(name));
                let origin: String =
                    origin.map(|(name, value)| format!(" {name}={value}")).collect();
                Err(must_be_sent(hold, &format!("the result{origin} cannot be sent")))
            }
            sent => sent,
        }
    }

    #[inline]
    fn send(&mut self, side: Side, outputs: &mut impl Outputs) -> Result<(), Hold> {
        let Self { id, input: Input { assignment, at, .. }, .. } = *self;
        let target = assignment.target_of(side);
        if self.is_peek {
            let first = (outputs.len() > 0).then(|| outputs.get(0).schema.cloned()).flatten();
            self.batches.targets[target.0].suggest_schema(first);
            return Ok(());
        }
        let way = Way { partition: id, kafka_partition: at.partition, side, target };
        // A record goes whole or not at all, so sizes are judged before its first message is taken.
        if *self.messages_taken == 0 {
            for index in 0..outputs.len() {
                self.batches.check(way, &outputs.get(index))?;
            }
        }
        if !self.batches.delivery.turn_to(id, side) {
            return Err(Blocked::Wait.into());
        }
        for index in *self.messages_taken..outputs.len() {
            if index > *self.messages_taken && self.batches.is_full() {
                *self.messages_taken = index;
                return Err(Blocked::Wait.into());
            }
            let added = self.batches.add(way, &outputs.get(index), index);
            added.inspect_err(|_| *self.messages_taken = index)?;
        }
        Ok(())
    }
}

fn must_be_sent(hold: Hold, what: &str) -> Hold {
    match hold {
        Hold::Judged(Verdict::Bad(bad)) => Verdict::Stop(format!("{what}: {bad}")).into(),
        other => other,
    }
}

/// The messages that one Kafka record gives.
trait Outputs {
    fn len(&self) -> usize;
    fn get(&mut self, index: usize) -> Message<'_>;
}

impl Outputs for Messages<'_> {
    #[inline]
    fn len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn get(&mut self, index: usize) -> Message<'_> {
        self.get(index)
    }
}

impl Outputs for tables::Outputs<'_> {
    fn len(&self) -> usize {
        self.len()
    }

    fn get(&mut self, index: usize) -> Message<'_> {
        self.get(index)
    }
}

impl Outputs for Message<'_> {
    fn len(&self) -> usize {
        1
    }

    fn get(&mut self, _: usize) -> Message<'_> {
        *self
    }
}
