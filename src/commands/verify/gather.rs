//! Reads both sides of a connector, and leaves a trace of each message.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use indicatif::ProgressBar;

use super::sorter::Sorter;
use super::trace::{Digest, Kind, Trace};
use crate::commands::convert::{Converters, SizeLimit};
use crate::commands::kafka::Kafka;
use crate::commands::letters::{Closed, Decision};
use crate::commands::origin::{Traced, Tracer, is_native, lacking};
use crate::commands::servers::Servers;
use crate::commands::{Error, RecordId, Result};
use crate::config::{Connector, CopySettings};
use crate::convert::message::Converted;
use crate::kafka::Partition;
use crate::model::{BadRecord, ErrorPolicy, HeaderForm, Message, Messages, Record, TopicName};
use crate::pulsar::reader::{Chunks, Position, ReadOptions};
use crate::runtime::echo::Echo;

pub const TRACES_IN_MEMORY: usize = 1 << 19;
const PROGRESS_STEP: u64 = 256;
/// How far the clocks of Kafka's producers may be ahead of the bridge's.
const CLOCK_SKEW_MS: u64 = 60_000;

/// What is compared of a partition.
pub fn range(partition: &Partition) -> Range<i64> {
    let Partition { start, committed, resume, stable_end, .. } = *partition;
    start..committed.map_or(start, |_| resume.min(stable_end))
}

/// A message's place in its Kafka partition: offset, then line.
type Step = (i64, u32);

/// What one Pulsar partition holds.
#[derive(Default)]
struct Holding {
    first_publish_ms: Option<u64>,
    first_position: Option<Position>,
    /// The lowest publish time of the messages that did not come from Kafka.
    first_native_ms: Option<u64>,
    /// The first step and the highest so far, of each Kafka partition.
    lanes: HashMap<usize, (Step, Step)>,
}

impl Holding {
    fn takes_in_order(&mut self, partition: usize, step: Step) -> bool {
        let (_, highest) = self.lanes.entry(partition).or_insert((step, step));
        *highest = step.max(*highest);
        step == *highest
    }

    /// Retention takes only from the front, and nothing is published before it is made.
    fn may_have_lost(&self, partition: usize, step: Step, record: &Record) -> bool {
        let made_ms = record.timestamp.and_then(|time| u64::try_from(time.unix_ms).ok());
        let is_newer = made_ms.zip(self.first_publish_ms);
        let is_newer = is_newer.is_some_and(|(made, first)| made > first + CLOCK_SKEW_MS);
        !is_newer && self.lanes.get(&partition).is_none_or(|(first, _)| step < *first)
    }
}

/// What the partitions of one Pulsar topic hold. Several Kafka partitions share it.
type Holdings = Rc<[Holding]>;

pub struct Gatherer<'a> {
    connector: &'a Connector,
    servers: &'a Servers,
    partitions: &'a [Partition],
    progress: &'a ProgressBar,
    sorter: Sorter,
    /// For each Kafka partition.
    settings: Vec<&'a CopySettings>,
    targets: Vec<Holdings>,
    dead_letters: Vec<Holdings>,
    closed: Vec<Rc<Closed>>,
    /// The highest offset that has an open letter.
    last_letters: Vec<i64>,
    /// The publish time from which Pulsar is read.
    from_ms: Option<i64>,
    pub messages_read: u64,
    pub without_origin: u64,
}

impl<'a> Gatherer<'a> {
    pub fn new(
        connector: &'a Connector,
        servers: &'a Servers,
        partitions: &'a [Partition],
        progress: &'a ProgressBar,
        from_ms: Option<i64>,
    ) -> Self {
        Self {
            connector,
            servers,
            partitions,
            progress,
            sorter: Sorter::new(TRACES_IN_MEMORY),
            settings: partitions.iter().map(|it| &**connector.settings_of(&it.at.topic)).collect(),
            targets: vec![Holdings::default(); partitions.len()],
            dead_letters: vec![Holdings::default(); partitions.len()],
            closed: vec![Rc::default(); partitions.len()],
            last_letters: vec![-1; partitions.len()],
            from_ms,
            messages_read: 0,
            without_origin: 0,
        }
    }

    /// With `has_all_letters`, open letters count even if their records are older than the ranges.
    pub fn read_pulsar(&mut self, has_all_letters: bool) -> Result<()> {
        let (connector, partitions) = (self.connector, self.partitions);
        let is_compared = |index: &usize| !range(&partitions[*index]).is_empty();
        for (topic, sources) in self.grouped(|topic| connector.target_of(topic).map(Some))? {
            if !sources.iter().any(is_compared) {
                continue;
            }
            let without_origin = self.without_origin;
            let partitions = self.servers.partitions(&topic)?;
            let holdings = self.read_topic(&partitions, &sources, (Kind::Message, false))?;
            let without_origin = self.without_origin - without_origin;
            let is_untraced = holdings.iter().all(|holding| holding.lanes.is_empty());
            let is_mirrored =
                sources.iter().any(|it| connector.is_mirrored(&self.partitions[*it].at.topic));
            if is_mirrored {
                // The mirror's own report is about those.
                self.without_origin -= without_origin;
            } else if without_origin > 0 && is_untraced && self.from_ms.is_none() {
                return Err(
                    format!("{topic} cannot be verified: {}", lacking(without_origin)).into()
                );
            }
            sources.iter().for_each(|index| self.targets[*index] = holdings.clone());
        }
        for (topic, sources) in self.grouped(|topic| connector.dead_letter_topic_of(topic))? {
            if !has_all_letters && !sources.iter().any(is_compared) {
                continue;
            }
            let closed = Rc::new(Closed::read(connector, self.servers, &topic)?);
            sources.iter().for_each(|index| self.closed[*index] = closed.clone());
            let partitions = self.servers.pulsar.partitions(&topic)?.unwrap_or_default();
            let holdings =
                self.read_topic(&partitions, &sources, (Kind::DeadLetter, has_all_letters))?;
            sources.iter().for_each(|index| self.dead_letters[*index] = holdings.clone());
        }
        Ok(())
    }

    /// The Kafka partitions of each Pulsar topic.
    fn grouped(
        &self,
        pulsar_topic: impl Fn(&str) -> Result<Option<TopicName>, String>,
    ) -> Result<BTreeMap<TopicName, Vec<usize>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            if let Some(topic) = pulsar_topic(&partition.at.topic)? {
                groups.entry(topic).or_default().push(index);
            }
        }
        Ok(groups)
    }

    fn read_topic(
        &mut self,
        topics: &[TopicName],
        sources: &[usize],
        kind: (Kind, bool),
    ) -> Result<Holdings> {
        let partitions = self.partitions;
        let tracer = Tracer::new(
            self.connector,
            sources.iter().map(|&index| (index, &partitions[index].at)),
        );
        topics.iter().map(|topic| self.read_partition(topic, &tracer, kind)).collect()
    }

    fn read_partition(
        &mut self,
        topic: &TopicName,
        tracer: &Tracer,
        (kind, has_older): (Kind, bool),
    ) -> Result<Holding> {
        let pulsar = &self.servers.pulsar;
        let from =
            self.from_ms.map_or(Ok(Position::EARLIEST), |time| pulsar.start_at(topic, time))?;
        let mut reader = pulsar.read(topic, ReadOptions { from, ..ReadOptions::default() })?;
        let (mut holding, mut chunks) = (Holding::default(), Chunks::default());
        while let Some(entry) = reader.next()? {
            holding.first_publish_ms.get_or_insert(entry.publish_time_ms);
            holding.first_position.get_or_insert(entry.position);
            let messages = chunks.messages(entry.content)?;
            self.progress.inc(messages.len() as u64);
            for stored in messages {
                let traced = tracer.trace(&stored.properties);
                self.without_origin += u64::from(traced == Traced::NoOrigin);
                if traced == Traced::NoOrigin && is_native(&stored.properties) {
                    let first = holding.first_native_ms.get_or_insert(entry.publish_time_ms);
                    *first = entry.publish_time_ms.min(*first);
                }
                self.messages_read += 1;
                let Traced::Ours { partition, offset, line, is_late } = traced else { continue };
                if kind == Kind::DeadLetter {
                    let record = RecordId::of_copy(&stored, None);
                    if record.is_some_and(|it| self.closed[partition].decision_on(&it).is_some()) {
                        continue;
                    }
                    self.last_letters[partition] = offset.max(self.last_letters[partition]);
                }
                let is_reordered = !is_late && !holding.takes_in_order(partition, (offset, line));
                let Range { start, end } = range(&self.partitions[partition]);
                if offset < end && (offset >= start || has_older) {
                    let trace = Trace::of(
                        partition,
                        offset,
                        kind,
                        self.digest(partition, &stored.message(None)),
                    );
                    self.sorter
                        .push(Trace { line, flagged: is_reordered, ..trace })
                        .map_err(no_room)?;
                }
            }
        }
        Ok(holding)
    }

    /// The Java connector sets no event time, and may have written the first part of the topic.
    fn digest(&self, partition: usize, message: &Message) -> Digest {
        let is_java = self.settings[partition].metadata.headers == Some(HeaderForm::Java);
        Digest::of(&Message {
            event_time_ms: message.event_time_ms.filter(|_| !is_java),
            ..*message
        })
    }

    /// All partitions are read together, so that none waits for another's fetches.
    pub fn read_kafka(&mut self, kafka: &Kafka, allow_expired: bool) -> Result<()> {
        if self.partitions.iter().all(|partition| range(partition).is_empty()) {
            return Ok(());
        }
        let in_pulsar = self.servers.pulsar.max_message_bytes()?;
        let mut seen = 0;
        let mut converters = Converters::new(self.connector, self.servers.registry.clone());
        let ranges: Vec<_> = self.partitions.iter().map(|it| (it.at.clone(), range(it))).collect();
        let mut due = Vec::new();
        kafka.scan(&ranges, |partition, record| {
            let limit = SizeLimit::of(self.settings[partition], in_pulsar);
            let is_large = converters
                .convert(record, |it| self.due_messages(partition, record, it, limit, &mut due))?;
            let is_bad = is_large.unwrap_or(true);
            if is_bad || (!due.is_empty() && self.may_have_dead_letter(partition, record.offset)) {
                // The cause is not compared.
                let bad = BadRecord::new("unknown", "");
                let letter = converters.of(record.topic).dead_letter(record, &bad);
                let trace = self.due_if_bad(partition, record, &letter);
                due.push(Trace { flagged: trace.flagged && is_bad, ..trace });
            }
            if self.is_dropped(partition, record) {
                due.push(Trace::of(partition, record.offset, Kind::Dropped, Digest::default()));
            }
            let original = self.held_original(partition, record);
            due.extend(
                original.map(|kind| Trace::of(partition, record.offset, kind, Digest::default())),
            );
            for trace in due.drain(..) {
                let flagged = trace.flagged && allow_expired;
                self.sorter.push(Trace { flagged, ..trace }).map_err(no_room)?;
            }
            // The bar reads the clock each time.
            seen += 1;
            if seen % PROGRESS_STEP == 0 {
                self.progress.inc(PROGRESS_STEP);
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Returns whether one may have been too large to send.
    fn due_messages(
        &self,
        partition: usize,
        record: &Record,
        mut messages: Converted,
        limit: SizeLimit,
        due: &mut Vec<Trace>,
    ) -> bool {
        let mut is_large = false;
        for index in 0..messages.len() {
            let (message, line) = (messages.get(index), index as u32);
            is_large |= limit.may_bar(&message);
            let count = self.targets[partition].len() as u32;
            let routed =
                self.settings[partition].routing.partition_of(message.key, record.partition, count)
                    as usize;
            let (holding, offset) = (&self.targets[partition][routed], record.offset);
            let flagged = holding.may_have_lost(partition, (offset, line), record);
            let trace =
                Trace::of(partition, offset, Kind::DueMessage, self.digest(partition, &message));
            due.push(Trace { line, flagged, ..trace });
        }
        is_large
    }

    fn is_dropped(&self, partition: usize, record: &Record) -> bool {
        let closed = &self.closed[partition];
        !closed.is_empty() && closed.decision_on(&RecordId::of(record)) == Some(Decision::Dropped)
    }

    /// Retention takes from the front, so a native message that is as old vouches for it.
    fn held_original(&self, partition: usize, record: &Record) -> Option<Kind> {
        let holdings = &self.targets[partition];
        match Echo::of(self.connector, record)? {
            Echo::Restored { publish_time_ms } => {
                let mut firsts = holdings.iter().filter_map(|it| it.first_native_ms);
                firsts.any(|first| first <= publish_time_ms).then_some(Kind::Restored)
            }
            Echo::Mirrored(original) | Echo::Looped(original) => {
                let (id, number) = original?;
                let first = holdings.get(number.max(0) as usize)?.first_position?;
                (first <= id.position).then_some(Kind::Mirrored)
            }
        }
    }

    /// A record that is good now may have been bad when it was copied.
    fn may_have_dead_letter(&self, partition: usize, offset: i64) -> bool {
        offset <= self.last_letters[partition]
    }

    fn due_if_bad(&self, partition: usize, record: &Record, letter: &Message) -> Trace {
        let may_have_lost = |it: &Holding| it.may_have_lost(partition, (record.offset, 0), record);
        let (kind, holdings) = match self.settings[partition].errors {
            ErrorPolicy::DeadLetter(_) => (Kind::DueDeadLetter, &self.dead_letters[partition]),
            ErrorPolicy::Skip => (Kind::DueNothing, &self.dead_letters[partition]),
            ErrorPolicy::Stop | ErrorPolicy::Pause => (Kind::DueUnknown, &self.targets[partition]),
        };
        let flagged = holdings.is_empty() || holdings.iter().any(may_have_lost);
        Trace {
            flagged,
            ..Trace::of(partition, record.offset, kind, self.digest(partition, letter))
        }
    }

    pub fn sorted(self) -> Result<impl Iterator<Item = Result<Trace>> + use<>> {
        Ok(self.sorter.sorted().map_err(no_room)?.map(|trace| trace.map_err(no_room)))
    }
}

pub fn no_room(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    format!(
        "cannot use a temporary file in {}: {error}. Point TMPDIR at a disk with room",
        folder.display()
    )
    .into()
}
