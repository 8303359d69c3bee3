//! Compares what a sink's inputs hold with what Kafka holds, by the ids in the records' last headers.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_128;

use super::gather::{TRACES_IN_MEMORY, no_room};
use super::sorter::Sorter;
use super::trace::{Digest, Kind, Trace};
use super::{Audit, PartitionReport, Request, Tally, VerifyReport, compare, each_record};
use crate::commands::kafka::retrying;
use crate::commands::sink::SinkServers;
use crate::commands::{Error, Result};
use crate::config::{Routes, SinkConnector};
use crate::convert::message::{OwnedRecord, property};
use crate::kafka::{OffsetRange, Reader};
use crate::model::text::some_of;
use crate::model::{ErrorPolicy, Header, Start};
use crate::pulsar::reader::Position;
use crate::runtime::echo::provenance;
use crate::runtime::sink::Input;
use crate::runtime::tables::own_reader;
use crate::wire::MessageId;

/// How long a running sink may go without gaining, and an open transaction may hide records.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);
const INDEX_BITS: u32 = 20;
const ENTRY_BITS: u32 = 27;

pub fn check_applies_to_sink(sink: &SinkConnector, request: Request) -> Result<()> {
    let Routes::OfFile(routes) = &sink.routes else { return Ok(()) };
    Err(Error::Usage(if !routes.settings.carries_topic || !routes.settings.carries_message_id {
        format!(
            "verify needs the origin headers, which {} does not write. Keep topic and message-id in configs.metadata",
            sink.name
        )
    } else if request.repair {
        format!(
            "{} is a sink, which --repair does not apply to. `offsets` makes it copy again",
            sink.name
        )
    } else {
        return Ok(());
    }))
}

/// One input, as far as it is compared.
struct Compared<'a> {
    input: &'a Input,
    from: Position,
    last: Position,
    done: Option<Position>,
    /// The lowest id that Kafka has.
    first_copy: Option<MessageId>,
    /// Each ledger's number here. A trace has no room for its own.
    ledgers: Vec<i64>,
}

impl Compared<'_> {
    fn offset_of(&mut self, MessageId { position, index }: MessageId) -> Result<i64> {
        let known = self.ledgers.iter().rposition(|it| *it == position.ledger);
        let ledger = known.unwrap_or(self.ledgers.len()) as i64;
        self.ledgers.extend(known.is_none().then_some(position.ledger));
        let index = i64::from(index.unwrap_or(0));
        if ledger >> (63 - ENTRY_BITS - INDEX_BITS) != 0
            || position.entry >> ENTRY_BITS != 0
            || index >> INDEX_BITS != 0
        {
            return Err(format!(
                "{} is too long to verify at once. Pass --since",
                self.input.partition
            )
            .into());
        }
        Ok((ledger << ENTRY_BITS | position.entry) << INDEX_BITS | index)
    }

    fn id_at(&self, offset: i64) -> MessageId {
        let (ledger, entry) =
            (offset >> (ENTRY_BITS + INDEX_BITS), offset >> INDEX_BITS & ((1 << ENTRY_BITS) - 1));
        let index = Some((offset & ((1 << INDEX_BITS) - 1)) as u32);
        MessageId { position: Position { ledger: self.ledgers[ledger as usize], entry }, index }
    }

    fn includes(&self, id: MessageId) -> bool {
        (self.from..=self.last).contains(&id.position)
    }
}

struct Job<'a> {
    sink: &'a SinkConnector,
    servers: &'a SinkServers,
    request: Request,
    inputs: Vec<Compared<'a>>,
    /// By topic and partition, as a record's headers name them.
    indexes: HashMap<Vec<u8>, HashMap<i32, usize>>,
    sorter: Sorter,
    messages_read: u64,
}

pub fn verify_sink(sink: &SinkConnector, request: Request) -> Result<VerifyReport> {
    let (servers, began) = (&SinkServers::whole(sink)?, Timestamp::now());
    let (mut indexes, mut inputs) = (HashMap::<_, HashMap<_, _>>::new(), Vec::new());
    for input in &servers.topics.inputs {
        indexes
            .entry(input.route.input.to_string().into_bytes())
            .or_default()
            .insert(input.number, inputs.len());
        inputs.push(await_sink(sink, servers, input, request)?);
    }
    let mut job = Job {
        sink,
        servers,
        request,
        inputs,
        indexes,
        sorter: Sorter::new(TRACES_IN_MEMORY),
        messages_read: 0,
    };
    job.read_kafka()?;
    job.read_letters()?;
    (0..job.inputs.len()).try_for_each(|index| job.read_pulsar(index))?;

    let Job { inputs, sorter, messages_read, .. } = job;
    let partitions = compare_all(&inputs, sorter.sorted().map_err(no_room)?)?;
    let mut total = Tally::default();
    partitions.iter().for_each(|report| total += report.tally);
    // Pulsar deletes what is acknowledged, unless something keeps it. A mirror's source vouches for it.
    let is_vacuous = total.compared == 0
        && total.gone_from_pulsar > 0
        && matches!(sink.routes, Routes::OfFile(_));
    let must_prove = request.strict || request.scope.since.is_some();
    let unproven =
        inputs.iter().zip(&partitions).filter_map(|(compared, PartitionReport { tally, .. })| {
            (must_prove && tally.compared == 0 && tally.not_due > 0)
                .then_some(&compared.input.partition)
        });
    let (unproven, mut problems) = (Vec::from_iter(unproven), Vec::new());
    if is_vacuous {
        problems.push(
            "Pulsar no longer holds any message that the sink has written. To verify later ones, \
             give its inputs a retention"
                .into(),
        );
    }
    if !unproven.is_empty() {
        problems.push(format!(
            "Kafka has none of the messages of {}. That is right only if they all came before the \
             subscription. A --since after them leaves them out",
            some_of(unproven)
        ));
    }
    Ok(VerifyReport {
        name: sink.name.clone(),
        ok: total.is_ok(request.strict) && problems.is_empty(),
        audit: Audit::new(
            began,
            (&sink.subscription, &servers.finder.kafka, &sink.pulsar),
            request,
        ),
        total,
        messages_read,
        without_origin: 0,
        problems,
        repair: None,
        partitions,
    })
}

/// Waits while the sink gains on the partition's present end.
fn await_sink<'a>(
    sink: &SinkConnector,
    servers: &SinkServers,
    input: &'a Input,
    request: Request,
) -> Result<Compared<'a>> {
    let (mut found, mut gained_at) = (servers.standing(sink, input)?, Instant::now());
    let last = found.standing.last;
    while found.is_in_use && !found.standing.has_passed(last) && gained_at.elapsed() < STALL_TIMEOUT
    {
        std::thread::sleep(POLL);
        let before = std::mem::replace(&mut found, servers.standing(sink, input)?).standing.done;
        if found.standing.done > before {
            gained_at = Instant::now();
        }
    }
    let since = request.scope.since.map(|time| servers.pulsar().start_at(&input.partition, time));
    let (from, done) = (since.transpose()?.unwrap_or(Position::EARLIEST), found.standing.done);
    Ok(Compared { input, from, last, done, first_copy: None, ledgers: Vec::new() })
}

impl Job<'_> {
    /// The input that has that message, if it is to be compared.
    fn find(&self, topic: &[u8], (id, number): (MessageId, i32)) -> Option<usize> {
        self.indexes
            .get(topic)?
            .get(&number)
            .copied()
            .filter(|index| self.inputs[*index].includes(id))
    }

    fn read_kafka(&mut self) -> Result<()> {
        let (consumer, targets) =
            (own_reader(&self.servers.finder.kafka, 32 << 20)?, &self.servers.topics.targets);
        let all = Vec::from_iter(targets.values().flat_map(|it| it.layout.info.each_partition()));
        // All that has been acknowledged lies below these, also behind another's open transaction.
        let logs = retrying(|| consumer.all_logs(&all))?;
        let each = all.iter().zip(logs).filter(|(_, log)| log.start < log.end);
        let ranges = Vec::from_iter(each.map(|(at, log)| OffsetRange::new(at, log.start, log.end)));
        let mut highest = HashMap::new();
        Reader::open(&consumer, &ranges)?.read_all(|found| {
            let record = found.record;
            let (Some(topic), Some(origin @ (id, _))) = provenance(&record) else {
                return Ok(ControlFlow::Continue(()));
            };
            if let Some(index) = self
                .find(topic, origin)
                .filter(|it| self.inputs[*it].input.route.kafka_topic == record.topic)
            {
                let (compared, highest) = (
                    &mut self.inputs[index],
                    highest.entry((index, record.partition)).or_insert(id),
                );
                (*highest, compared.first_copy) =
                    (id.max(*highest), compared.first_copy.into_iter().chain([id]).min());
                let time = record
                    .timestamp
                    .map(|it| it.unix_ms)
                    .filter(|_| targets[record.topic].keeps_timestamps);
                let digest = Digest::of_record(
                    [record.key, record.value],
                    record.headers.iter().copied(),
                    time,
                );
                let trace = Trace::of(index, compared.offset_of(id)?, Kind::Message, digest);
                self.sorter.push(Trace { flagged: id < *highest, ..trace }).map_err(no_room)?;
            }
            Ok::<_, Error>(ControlFlow::Continue(()))
        })
    }

    fn read_letters(&mut self) -> Result<()> {
        let servers = self.servers;
        for topic in
            servers.topics.inputs.iter().filter_map(|it| it.route.dead_letter_topic()).unique()
        {
            servers.servers.each_message(
                &servers.pulsar().partitions(&topic)?.unwrap_or_default(),
                |letter, _| {
                    let [topic, id] = [property::PULSAR_TOPIC, property::PULSAR_MESSAGE_ID]
                        .map(|it| letter.properties.get(it).unwrap_or_default().as_bytes());
                    let Some((index, (id, _))) =
                        MessageId::parse(id).and_then(|it| Some((self.find(topic, it)?, it)))
                    else {
                        return Ok(());
                    };
                    let trace = Trace::of(
                        index,
                        self.inputs[index].offset_of(id)?,
                        Kind::DeadLetter,
                        Digest::default(),
                    );
                    self.sorter.push(trace).map_err(no_room)
                },
            )?;
        }
        Ok(())
    }

    fn read_pulsar(&mut self, index: usize) -> Result<()> {
        let Self { sink, servers, request, inputs, sorter, messages_read, .. } = self;
        let compared = &mut inputs[index];
        let (input, first_copy, range) =
            (compared.input, compared.first_copy, (compared.from, compared.last));
        let target = &servers.topics.targets[&input.route.kafka_topic];
        // Nothing records where a subscription began, but the first record that Kafka has.
        let may_begin_later = sink.start == Start::Latest || request.scope.allow_expired;
        let if_bad = match input.route.settings.errors {
            ErrorPolicy::DeadLetter(_) => Kind::DueDeadLetter,
            ErrorPolicy::Skip => Kind::DueNothing,
            ErrorPolicy::Stop | ErrorPolicy::Pause => Kind::DueUnknown,
        };
        // Of a compacted topic, only each key's last record is sure to be there.
        let mut last_of_key = HashMap::new();
        servers.each_record(sink, input, range, |id, record| {
            *messages_read += 1;
            let (offset, flagged) = (
                compared.offset_of(id)?,
                may_begin_later && first_copy.is_none_or(|first| id < first),
            );
            let trace = |kind, digest| Trace { flagged, ..Trace::of(index, offset, kind, digest) };
            let due = match record {
                Err(_) if flagged => Some(trace(Kind::DueUnknown, Digest::default())),
                Err(_) => Some(trace(if_bad, Digest::default())),
                Ok((OwnedRecord { key, value, headers, timestamp_ms }, _)) => {
                    let headers = headers
                        .iter()
                        .map(|(name, value)| Header { name, value: value.as_deref() });
                    let time = timestamp_ms.filter(|_| target.keeps_timestamps);
                    let due = trace(
                        Kind::DueMessage,
                        Digest::of_record([key.as_deref(), value.as_deref()], headers, time),
                    );
                    match key.as_ref().filter(|_| target.is_compacted) {
                        None => Some(due),
                        Some(key) => {
                            let last = Trace { flagged: flagged || value.is_none(), ..due };
                            last_of_key
                                .insert(xxh3_128(key), last)
                                .map(|it| Trace { flagged: true, ..it })
                        }
                    }
                }
            };
            due.into_iter().try_for_each(|due| sorter.push(due)).map_err(no_room)?;
            Ok(ControlFlow::Continue(()))
        })?;
        last_of_key.into_values().try_for_each(|due| sorter.push(due)).map_err(no_room)
    }
}

fn compare_all(
    inputs: &[Compared],
    traces: impl Iterator<Item = io::Result<Trace>>,
) -> Result<Vec<PartitionReport>> {
    let blank = |it: &Compared| PartitionReport {
        topic: it.input.route.input.to_string(),
        topic_id: None,
        partition: it.input.number.max(0),
        target: it.input.route.kafka_topic.clone(),
        from: 0,
        to: 0,
        tally: Tally::default(),
        examples: Vec::new(),
        missing: Default::default(),
    };
    let mut reports = Vec::from_iter(inputs.iter().map(blank));
    each_record(traces.map(|it| it.map_err(no_room)), |traces| {
        let (compared, report) =
            (&inputs[traces[0].partition as usize], &mut reports[traces[0].partition as usize]);
        let (id, known) = (compared.id_at(traces[0].offset), report.examples.len());
        if Some(id.position) > compared.done && traces.iter().all(|it| it.kind < Kind::Message) {
            return report.tally.uncopied += 1;
        }
        // Letters are written at least once, and Kafka may have refused a record that looks good.
        if traces.iter().any(|it| it.kind == Kind::DeadLetter)
            && traces.iter().all(|it| it.kind != Kind::Message)
        {
            return report.tally.dead_letters += 1;
        }
        compare::compare(traces, &mut report.tally, &mut report.examples);
        for example in &mut report.examples[known..] {
            (example.offset, example.message_id) =
                (id.position.entry, Some(id.text(compared.input.number)));
        }
    })?;
    for PartitionReport { tally, .. } in &mut reports {
        tally.not_due = std::mem::take(&mut tally.before_pulsar);
        tally.gone_from_pulsar = std::mem::take(&mut tally.gone_from_kafka);
    }
    Ok(reports)
}
