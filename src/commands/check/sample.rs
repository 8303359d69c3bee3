//! Reads a few records of every topic at once, and converts them as a run would.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::ControlFlow;

use super::source::Source;
use super::{Findings, Level};
use crate::commands::convert::settled;
use crate::config::Connector;
use crate::convert::message::{ConvertError, Converted, Converter};
use crate::kafka::{Error, Found, OffsetRange, Partition, Reader, StandaloneConsumer};
use crate::model::{ErrorPolicy, Messages, Record};
use crate::registry::Registry;
use crate::wire::Compressor;

const PARTITIONS_A_TOPIC: usize = 8;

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
    let next = chosen.iter().map(|it| (*it, Some(it.resume)));
    let newest = chosen.iter().map(|it| (*it, newest_of(it)));
    for places in [Vec::from_iter(next), Vec::from_iter(newest)] {
        let range = |(it, from): (&Partition, Option<i64>)| {
            Some((OffsetRange::new(&it.at, from?, it.stable_end), it.resume))
        };
        let (ranges, resumes): (Vec<_>, Vec<_>) = places.into_iter().filter_map(range).unzip();
        let mut reader = Reader::open(consumer, &ranges)?;
        let mut visit = |Found { range, record, .. }: Found| {
            if let Some(sampler) = samplers.get_mut(record.topic) {
                sampler.convert(&record, record.offset >= resumes[range], report);
            }
            Ok::<_, Error>(ControlFlow::Break(()))
        };
        while reader.wait(&mut visit)? {}
        reader.failures.into_iter().for_each(|(_, error)| report.error(error));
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

struct Sampler<'a> {
    converter: Converter,
    compressor: Compressor,
    policy: &'a ErrorPolicy,
    source: &'a mut Source,
}

impl<'a> Sampler<'a> {
    fn new(connector: &'a Connector, registry: Option<&Registry>, source: &'a mut Source) -> Self {
        let converter = connector.converter(registry, &source.topic);
        let compressor = Compressor::new(connector.producer.compression);
        Self { converter, compressor, policy: &connector.errors, source }
    }

    /// A record that is not ahead of the group tells only of its schema.
    fn convert(&mut self, record: &Record, is_ahead: bool, report: &mut Findings) {
        let Self { converter, compressor, source, .. } = self;
        let mut note = |mut messages: Converted| {
            let schema = (messages.len() > 0).then(|| messages.get(0).schema.cloned());
            source.schemas.extend(schema.flatten().filter(|it| !source.schemas.contains(it)));
            for index in (0..messages.len()).filter(|_| is_ahead) {
                let message = messages.get(index);
                let Some(payload) = message.payload else { continue };
                let size = compressor.compress(payload).1.len();
                if source.largest.as_ref().is_none_or(|it| it.0 < size) {
                    source.largest = Some((size, record.place()));
                }
                if payload.is_empty() && message.key.text().is_some() {
                    source.empty_value = Some(record.place());
                }
            }
        };
        // A registry that fails is reported, and not waited for.
        let converted = settled(|| match converter.convert(record).map(&mut note) {
            Err(ConvertError::Pending { waiting_for: Some(why) }) => Err(ConvertError::Fatal(why)),
            other => other,
        });
        let failure = match converted {
            Err(error) => return report.error(error),
            Ok(Err(bad)) if is_ahead => bad,
            Ok(_) => return,
        };
        let hint = "check the key's and the value's format";
        report_bad(self.policy, &record.place(), (&failure.to_string(), hint), report);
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
