//! Reads a few records of every topic at once, and converts them as a run would.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::source::Source;
use super::{Findings, Level};
use crate::config::{Connector, ErrorPolicy};
use crate::convert::message::{ConvertError, Converter};
use crate::kafka::{Error, Fetched, Item, ItemKind, Partition, StandaloneConsumer, TopicPartition};
use crate::registry::Registry;
use crate::wire::Compressor;

const PARTITIONS_A_TOPIC: usize = 8;
/// From the last partition that answered.
const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// Notes the schemas that it meets in `sources`. It reads what it cannot convert too, as that is
/// the only proof of the right to read.
pub fn check(
    (connector, registry): (&Connector, Option<&Registry>),
    consumer: &StandaloneConsumer,
    partitions: &[Partition],
    sources: &mut [Source],
    report: &mut Findings,
) -> Result<(), Error> {
    let can_convert =
        connector.table.is_none() && registry.is_some() == connector.registry.is_some();
    let mut samplers = HashMap::new();
    for source in sources.iter_mut().filter(|_| can_convert) {
        samplers.insert(source.topic.clone(), Sampler::new(connector, registry, source));
    }
    let chosen = choose(partitions);
    let next: BTreeMap<_, _> = chosen.iter().map(|it| (it.at.clone(), it.resume)).collect();
    let newest = chosen.iter().filter_map(|it| Some((it.at.clone(), newest_of(it)?))).collect();
    for places in [next.clone(), newest] {
        read_one_of_each(consumer, places, report, |at, item, report| {
            if let Some(sampler) = samplers.get_mut(&at.topic) {
                sampler.convert(item, item.offset() >= next[at], report);
            }
        })?;
    }
    Ok(())
}

/// A few partitions of each topic, those with the most to copy first.
fn choose(partitions: &[Partition]) -> Vec<&Partition> {
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_by_key(|it| (&it.at.topic, Reverse(newest_of(it).map(|last| last - it.resume))));
    let topics = sorted.chunk_by(|a, b| a.at.topic == b.at.topic);
    topics.flat_map(|topic| topic.iter().take(PARTITIONS_A_TOPIC)).copied().collect()
}

/// One of the last offsets, if there is any. The very last may be a transaction's marker.
fn newest_of(partition: &Partition) -> Option<i64> {
    let Partition { start, stable_end, .. } = *partition;
    (stable_end > start).then(|| start.max(stable_end - 2))
}

fn read_one_of_each(
    consumer: &StandaloneConsumer,
    mut awaited: BTreeMap<TopicPartition, i64>,
    report: &mut Findings,
    mut look_at: impl FnMut(&TopicPartition, &Item, &mut Findings),
) -> Result<(), Error> {
    let places: Vec<_> = awaited.clone().into_iter().collect();
    consumer.read(&places)?;
    let (mut fetched, mut heard) = (Fetched::default(), Instant::now());
    while let Some(silent) = awaited.keys().next() {
        if heard.elapsed() > TIMEOUT {
            report.error(format!("Kafka sent nothing of {silent} in {} s", TIMEOUT.as_secs()));
            break;
        }
        consumer.fetch(&mut fetched, PAUSE)?;
        while let Some(item) = fetched.front() {
            let at = item.topic_partition();
            if awaited.remove(&at).is_some() {
                // Its backlog would take the place of the others in each fetch.
                consumer.set_paused([&at], true);
                match item.kind() {
                    ItemKind::Record => look_at(&at, item, report),
                    ItemKind::End => {}
                    ItemKind::Error(_, why) => report.error(format!("cannot read {at}: {why}")),
                }
                heard = Instant::now();
            }
            fetched.advance();
        }
    }
    // A pause outlasts the assignment.
    consumer.read(&places[..0])?;
    consumer.set_paused(places.iter().map(|(at, _)| at), false);
    Ok(())
}

struct Sampler<'a> {
    converter: Converter,
    compressor: Compressor,
    policy: &'a ErrorPolicy,
    source: &'a mut Source,
}

impl<'a> Sampler<'a> {
    fn new(connector: &'a Connector, registry: Option<&Registry>, source: &'a mut Source) -> Self {
        let converter = Converter::new(
            &connector.formats,
            connector.metadata,
            registry.map(Registry::lookups),
            &source.topic,
            std::thread::current(),
        );
        let compressor = Compressor::new(connector.producer.compression);
        Self { converter, compressor, policy: &connector.errors, source }
    }

    /// A record that is not ahead of the group tells only of its schema.
    fn convert(&mut self, item: &Item, is_ahead: bool, report: &mut Findings) {
        let mut headers = SmallVec::new();
        if item.headers(&mut headers).is_err() {
            return;
        }
        let record = item.record(&self.source.topic, &headers);
        let place = || format!("{} offset {}", item.topic_partition(), item.offset());
        let failure = loop {
            match self.converter.convert(&record) {
                Ok(mut messages) => {
                    let schema = (messages.len() > 0).then(|| messages.get(0).schema.cloned());
                    let schemas = &mut self.source.schemas;
                    schemas.extend(schema.flatten().filter(|schema| !schemas.contains(schema)));
                    for index in (0..messages.len()).filter(|_| is_ahead) {
                        let message = messages.get(index);
                        let Some(payload) = message.payload else { continue };
                        let size = self.compressor.compress(payload).1.len();
                        if self.source.largest.as_ref().is_none_or(|it| it.0 < size) {
                            self.source.largest = Some((size, place()));
                        }
                        if payload.is_empty() && message.key.text().is_some() {
                            self.source.empty_value = Some(place());
                        }
                    }
                    return;
                }
                Err(ConvertError::Pending { waiting_for: None }) => {
                    std::thread::park_timeout(PAUSE)
                }
                Err(
                    ConvertError::Pending { waiting_for: Some(why) } | ConvertError::Fatal(why),
                ) => {
                    return report.error(why);
                }
                Err(ConvertError::Bad(bad)) if is_ahead => break bad,
                Err(ConvertError::Bad(_)) => return,
            }
        };
        let hint = "check the key's and the value's format";
        report_bad(self.policy, &place(), (&failure.to_string(), hint), report);
    }
}

/// Says what `policy` would make of the bad record at `place`.
pub fn report_bad(
    policy: &ErrorPolicy,
    place: &str,
    (cause, hint): (&str, &str),
    report: &mut Findings,
) {
    let other_hint = ", or set errors.policy: dead-letter";
    let (level, fate, other_hint) = match policy {
        ErrorPolicy::Stop => (Level::Error, "stop the connector", other_hint),
        ErrorPolicy::Pause => (Level::Error, "pause its partition", other_hint),
        ErrorPolicy::Skip => (Level::Warning, "be skipped", other_hint),
        ErrorPolicy::DeadLetter(_) => (Level::Warning, "become a dead letter", ""),
    };
    report.add(
        level,
        &format!("{place} would {fate}: {cause}"),
        Some(format!("{hint}{other_hint}")),
    );
}
