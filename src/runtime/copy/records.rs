//! The hot path: each fetched record is admitted, converted and offered to the bridge.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tracing::warn;

use super::Worker;
use super::held::Hold;
use super::inputs::{Input, Inputs, Reader};
use super::target::Target;
use crate::bridge::{
    Admission, Bridge, MAX_MESSAGES_A_RECORD, Offered, Output, PartitionId, Refusal,
};
use crate::config::Connector;
use crate::convert::message::{ConvertError, Converter, property};
use crate::kafka::{Fetched, Item, ItemKind};
use crate::model::{BadRecord, Continuity, Handling, Messages, Record, TopicName};
use crate::observe::WorkerMonitor;
use crate::runtime::echo::{Echo, source_loop};
use crate::runtime::throttle::Allowance;
use crate::table::Outbox;

impl Worker<'_> {
    /// Takes a few hundred records at most, so that receipts and the group never wait long.
    /// Returns whether more may be waiting.
    pub(super) fn take_records(&mut self) -> bool {
        self.member.fetch(&mut self.queue.fetched);
        self.queue.wake(&mut self.bridge);
        let (mut received, mut is_busy) = (Received::default(), false);
        let mut turns = Fetched::AT_ONCE + self.queue.parked_partitions();
        while turns > 0 {
            turns -= 1;
            if self.bridge.has_commands() {
                // A command may release the partition.
                received.report(&self.inputs, self.monitor);
                self.run_commands();
            }
            // A worker that is ending takes only what settles its frames in flight.
            if self.allowance.resumes_at().is_some() && self.ending_since.is_none() {
                received.report(&self.inputs, self.monitor);
                return false;
            }
            let inputs = &mut self.inputs;
            let Some((id, item)) = self.queue.next(&self.bridge, |item| inputs.reading(item))
            else {
                break;
            };
            if received.partition != id {
                received.report(inputs, self.monitor);
                received.partition = id;
            }
            let (offset, input) = (item.offset(), &mut inputs.by_id[id]);
            let reader = &mut inputs.readers[input.reader];
            let (connector, monitor) = (&*self.run.connector, self.monitor);
            let (bridge, targets) = (&mut self.bridge, &mut self.targets[..]);
            let allowance = &mut self.allowance;
            let mut offer =
                Offer { connector, monitor, allowance, bridge, targets, id, input, is_peek: false };
            let offered = match offer.item(item, reader) {
                Ok(is_counted) => {
                    received.records += u64::from(is_counted);
                    if offer.input.held.is_some() {
                        self.end_hold(id);
                    }
                    Offered::Done
                }
                Err(hold) => self.hold(id, offset, hold),
            };
            is_busy |= offered == Offered::Done;
            if !self.queue.settle(&mut self.bridge, id, offered) {
                is_busy = false;
                break;
            }
        }
        received.report(&self.inputs, self.monitor);
        is_busy || turns == 0
    }
}

/// Records come in runs of one partition, and the monitor's lock is taken once a run.
#[derive(Default)]
struct Received {
    partition: PartitionId,
    records: u64,
}

impl Received {
    fn report(&mut self, inputs: &Inputs, monitor: &WorkerMonitor) {
        if let Some(topic) = inputs.topic_of(self.partition) {
            monitor.received(topic, std::mem::take(&mut self.records));
        }
    }
}

/// One fetched item on its way into the bridge, with the parts of the worker that it needs.
struct Offer<'a> {
    connector: &'a Connector,
    monitor: &'a WorkerMonitor,
    allowance: &'a mut Allowance,
    bridge: &'a mut Bridge,
    targets: &'a mut [Target],
    id: PartitionId,
    input: &'a mut Input,
    /// Only the record's schema is wanted.
    is_peek: bool,
}

impl Offer<'_> {
    /// Returns whether it was a record that the metrics have not counted.
    #[inline]
    fn item(&mut self, item: &Item, reader: &mut Reader) -> Result<bool, Hold> {
        let (id, offset) = (self.id, item.offset());
        let is_end = match item.kind() {
            ItemKind::Record => false,
            ItemKind::End => true,
            ItemKind::Error => return Err(self.unreadable(item)),
        };
        self.input.cursor.next_offset = self.bridge.position(id).unwrap_or(offset);
        if self.input.cursor.check(item.fetch_version(), offset) == Continuity::Doubted {
            self.bridge.interrupt(id);
            return Ok(false);
        }
        if is_end {
            self.input.has_read = self.bridge.reach(id, offset);
            return Ok(false);
        }
        if self.input.held.as_ref().is_some_and(|held| held.retry_at > Instant::now()) {
            return Err(Hold::Wait);
        }
        self.is_peek = match self.bridge.admit(id, offset, item.leader_epoch()) {
            Admission::Take => false,
            Admission::Peek => true,
            Admission::Wait => return Err(Hold::Wait),
            Admission::Full => return Err(Hold::Full),
            Admission::Drop => return Ok(false),
        };
        self.input.has_read = true;
        if offset > self.bridge.max_offset(id) {
            return Err(stop("the offset is too high for a sequence id of a split record"));
        }
        let mut headers = SmallVec::new();
        if !item.headers(&mut headers) {
            return Err(self.unreadable(item));
        }
        let Self { connector, monitor, is_peek, .. } = *self;
        let (bridge, targets, input) = (&mut *self.bridge, &mut *self.targets, &*self.input);
        let mut output = RecordOutput { bridge, targets, id, input, is_peek };
        let record = item.record(&input.at.topic, &headers);
        let mut longer_streak = None;
        let echo = Echo::of(connector, &record);
        match reader {
            Reader::Records(_) if matches!(echo, Some(Echo::Looped(_))) => {
                return Err(stop(source_loop(&output.targets[input.assignment.target.0].topic)));
            }
            Reader::Records(_) if echo.is_some() => {}
            Reader::Records(converter) => match output.record(&record, converter) {
                Err(Hold::Error(ConvertError::Bad(bad))) => {
                    let settings = output.targets[input.assignment.target.0].settings.clone();
                    let is_new = offset >= input.counted_until && !is_peek;
                    let streak = input.streak.with(offset, input.counted_until);
                    let is_limited = is_new && settings.max_consecutive.is_some();
                    let handling = settings
                        .errors
                        .handling(streak.length(), settings.max_consecutive.filter(|_| is_new));
                    output.bad_record(&record, (bad, handling), converter, monitor)?;
                    longer_streak = is_limited.then_some(streak);
                }
                sent => sent?,
            },
            Reader::Outbox(outbox) => output.pack(&record, outbox)?,
        }
        if is_peek {
            self.bridge.peeked(id);
            return Ok(false);
        }
        self.bridge.advance(id);
        // Count each record once: not when it is read again after a failure, and not from a
        // table's outbox, as the table counted its inputs.
        let is_new = offset >= self.input.counted_until && matches!(reader, Reader::Records(_));
        if is_new {
            self.allowance.spend(&record);
        }
        if let Some(streak) = longer_streak {
            self.input.streak = streak;
        }
        self.input.counted_until = self.input.counted_until.max(offset + 1);
        Ok(is_new)
    }

    fn unreadable(&self, item: &Item) -> Hold {
        Hold::Unreadable(item.error(self.connector.source.client.bootstrap_servers()).into())
    }
}

/// Where an admitted record's messages go.
struct RecordOutput<'a> {
    bridge: &'a mut Bridge,
    targets: &'a mut [Target],
    id: PartitionId,
    input: &'a Input,
    is_peek: bool,
}

impl RecordOutput<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>, converter: &mut Converter) -> Result<(), Hold> {
        if record.value.is_none()
            && let Some(last) = &self.targets[self.input.assignment.target.0].opening_schema
        {
            converter.resume_from(last);
        }
        let mut messages = converter.convert(record).map_err(Hold::Error)?;
        if messages.len() > MAX_MESSAGES_A_RECORD {
            let (lines, limit) = (messages.len(), MAX_MESSAGES_A_RECORD);
            let cause =
                format!("it has {lines} lines, and a record may have {limit}. Split it in Kafka");
            return Err(Hold::Error(BadRecord::new("too_many_lines", cause).into()));
        }
        self.send(Output::Target, &mut messages)
    }

    #[cold]
    fn bad_record(
        &mut self,
        record: &Record<'_>,
        (bad, handling): (BadRecord, Handling),
        converter: &mut Converter,
        monitor: &WorkerMonitor,
    ) -> Result<(), Hold> {
        let fate = match handling {
            Handling::Stopped | Handling::Paused => return Err(Hold::Error(bad.into())),
            Handling::Excessive(excess) => return Err(Hold::Streak(bad, excess)),
            _ if self.is_peek => return Ok(()),
            Handling::Skipped => "skipped",
            Handling::DeadLettered => {
                let mut letter = converter.dead_letter(record, &bad);
                self.send(Output::DeadLetters, &mut letter).map_err(|hold| match hold {
                    Hold::Error(ConvertError::Bad(why)) => {
                        stop(format!("it is bad ({bad}), and cannot be a dead letter: {why}"))
                    }
                    other => other,
                })?;
                "dead-lettered"
            }
        };
        if record.offset >= self.input.counted_until {
            let (Record { topic, partition, offset, .. }, cause) = (*record, bad.kind);
            monitor.bad(&bad.place(record));
            monitor.count(topic, |it| it.skipped += u64::from(handling == Handling::Skipped));
            warn!(
                topic,
                partition,
                offset,
                cause,
                "{fate} the bad record of {} offset {offset}: {bad}",
                self.input.at
            );
        }
        Ok(())
    }

    fn pack(&mut self, record: &Record<'_>, outbox: &mut Outbox) -> Result<(), Hold> {
        let mut pack = outbox.read(record).map_err(stop)?;
        let output = if pack.is_dead_letter { Output::DeadLetters } else { Output::Target };
        if output == Output::DeadLetters && self.input.assignment.dead_letters.is_none() {
            return Err(stop(
                "the outbox still holds dead letters. Set errors.policy back to dead-letter until \
                 they are delivered",
            ));
        }
        match self.send(output, &mut pack) {
            // Leaving a result out would leave the table wrong for good. A large message has a
            // pack to itself.
            Err(Hold::Error(ConvertError::Bad(why))) => {
                let names = [property::TOPIC, property::PARTITION, property::OFFSET];
                let origin = pack.get(0).properties.iter().filter(|it| names.contains(&it.0));
                let origin: String =
                    origin.map(|(name, value)| format!(" {name}={value}")).collect();
                Err(stop(format!("the result{origin} cannot be sent: {why}")))
            }
            sent => sent,
        }
    }

    #[inline]
    fn send(&mut self, output: Output, messages: &mut impl Messages) -> Result<(), Hold> {
        let target = self.input.assignment.target_of(output);
        if self.is_peek {
            let first = (messages.len() > 0).then(|| messages.get(0).schema.map(Arc::clone));
            self.targets[target.0].suggest_schema(first.flatten());
            return Ok(());
        }
        self.bridge.offer(self.id, output, messages).map_err(|refusal| match refusal {
            Refusal::Wait => Hold::Wait,
            Refusal::Full => Hold::Full,
            Refusal::UnknownSchema(schema) => Hold::UnknownSchema(target, schema),
            Refusal::EmptyValue => empty_value(&self.targets[target.0].topic),
            Refusal::TooLarge { bytes, limit, may_chunk } => {
                too_large(&self.targets[target.0].topic, bytes, limit, may_chunk)
            }
        })
    }
}

fn stop(cause: impl Into<String>) -> Hold {
    Hold::Error(ConvertError::Fatal(cause.into()))
}

#[cold]
fn empty_value(topic: &TopicName) -> Hold {
    let cause = format!(
        "its value is empty, and compaction of {topic} would take it for a tombstone and delete its \
         key. Write a null value to delete a key, or use a target that is not compacted"
    );
    Hold::Error(BadRecord::new("empty_value", cause).into())
}

#[cold]
fn too_large(topic: &TopicName, bytes: usize, limit: Option<usize>, may_chunk: bool) -> Hold {
    let hint = match may_chunk {
        true => "Chunks do not help, as each repeats the key and properties. Raise",
        false => "Set producerConfig.chunkingEnabled, or raise",
    };
    let limit = limit.map_or("has refused that size".into(), |it| format!("takes at most {it}"));
    let cause = format!(
        "its message is too large: {bytes} bytes, and {topic} {limit}. {hint} Pulsar's maxMessageSize"
    );
    Hold::Error(BadRecord::new("too_large", cause).into())
}
