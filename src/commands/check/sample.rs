//! Reads a few records of every topic at once, and converts them as a run would.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::source::Source;
use super::{Findings, Level};
use crate::commands::convert::settled;
use crate::commands::evidence::Evidence;
use crate::commands::{Result, sample};
use crate::config::{Connector, CopySettings};
use crate::convert::format::{Format, Side};
use crate::convert::message::{ConvertError, Converted, Converter};
use crate::kafka::{Partition, StandaloneConsumer};
use crate::model::{ErrorPolicy, Messages, Record};
use crate::registry::Registry;
use crate::runtime::echo::{Echo, source_loop};
use crate::wire::{Compressor, Single};

const PARTITIONS_A_TOPIC: usize = 8;

/// Notes the schemas that it meets in `sources`. It reads what it cannot convert too, as that is
/// the only proof of the right to read.
pub fn check(
    (connector, registry): (&Connector, Option<&Registry>),
    consumer: &StandaloneConsumer,
    partitions: &[Partition],
    sources: &mut [Source],
    report: &mut Findings,
) -> Result<()> {
    let can_convert =
        connector.table.is_none() && registry.is_some() == connector.registry.is_some();
    let mut samplers = HashMap::new();
    for source in sources.iter_mut().filter(|_| can_convert) {
        samplers.insert(source.topic.clone(), Sampler::new(connector, registry, source));
    }
    let chosen = choose(partitions);
    let span = |it: &&Partition| {
        (it.at.clone(), newest_of(it).unwrap_or(it.resume).min(it.resume)..it.stable_end)
    };
    let spans = Vec::from_iter(chosen.iter().map(span));
    let failures = sample::spread(consumer, &spans, |index, record| {
        if let Some(sampler) = samplers.get_mut(record.topic) {
            sampler.convert(record, record.offset >= chosen[index].resume, report);
        }
        Ok(())
    })?;
    failures.into_values().for_each(|error| report.error(error));
    let mut samplers = Vec::from_iter(samplers.into_values());
    samplers.sort_by(|a, b| a.source.topic.cmp(&b.source.topic));
    samplers.iter().for_each(|sampler| sampler.report_framing(report));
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
    connector: &'a Connector,
    converter: Converter,
    compressor: Compressor,
    settings: &'a CopySettings,
    source: &'a mut Source,
    /// Of each side that is read as text, which takes any bytes without a word.
    evidence: Vec<(Side, Evidence)>,
    /// One failure a topic says enough, and the next might wait for the registry again.
    has_failed: bool,
}

impl<'a> Sampler<'a> {
    fn new(connector: &'a Connector, registry: Option<&Registry>, source: &'a mut Source) -> Self {
        let (converter, settings) =
            (connector.converter(registry, &source.topic), connector.settings_of(&source.topic));
        let compressor = Compressor::new(settings.producer.compression);
        let registry = registry.cloned().map(Registry::believing_misses);
        let is_text = |side: &Side| {
            matches!(settings.formats.of(*side), Format::String | Format::LossyString)
        };
        let evidence = [Side::Key, Side::Value].into_iter().filter(is_text);
        let evidence =
            evidence.map(|it| (it, Evidence::new(it, registry.as_ref(), &source.topic))).collect();
        Self { connector, converter, compressor, settings, source, evidence, has_failed: false }
    }

    fn report_framing(&self, report: &mut Findings) {
        for (side, evidence) in &self.evidence {
            let (what, format) = match evidence.registered() {
                Some(format) => (format!("are {} from the registry", format.name()), format.name()),
                None if evidence.may_be_registered() => (
                    "start with a schema id, as Avro or Protobuf from a registry does".into(),
                    "their format, with schema.registry.url",
                ),
                None => continue,
            };
            report.warn(
                format!("the {side}s of topic {} {what}, and are read as string", self.source.topic),
                format!("set {side}DeserializationClass to {format}, or to bytes to copy them as they are"),
            );
        }
    }

    /// A record that is not ahead of the group tells only of its schema.
    fn convert(&mut self, record: &Record, is_ahead: bool, report: &mut Findings) {
        let Self { converter, compressor, source, evidence, has_failed: false, .. } = self else {
            return;
        };
        match Echo::of(self.connector, record) {
            Some(Echo::Looped(_)) if is_ahead => {
                let why = self
                    .connector
                    .target_of(record.topic)
                    .map_or_else(|why| why, |it| source_loop(&it));
                self.has_failed = true;
                return report.error(format!("{} would stop the connector: {why}", record.place()));
            }
            Some(_) => return,
            None => {}
        }
        if let Err(error) = evidence.iter_mut().try_for_each(|(_, it)| it.see(record)) {
            evidence.clear();
            report.error(error);
        }
        let mut note = |mut messages: Converted| {
            let schema = (messages.len() > 0).then(|| messages.get(0).schema.cloned());
            source.schemas.extend(schema.flatten().filter(|it| !source.schemas.contains(it)));
            for index in (0..messages.len()).filter(|_| is_ahead) {
                let message = messages.get(index);
                let size = Single::new(&message, compressor).size();
                if source.largest.as_ref().is_none_or(|it| it.0 < size) {
                    source.largest = Some((size, record.place()));
                }
                if message.looks_like_tombstone() {
                    source.empty_value = Some(record.place());
                }
            }
        };
        // A registry that fails is reported, and not waited for.
        let converted = settled(|| match converter.convert(record).map(&mut note) {
            Err(ConvertError::Pending { waiting_for: Some(why) }) => Err(ConvertError::Fatal(why)),
            other => other,
        });
        match converted {
            Err(error) => report.error(error),
            Ok(Err(bad)) if is_ahead => {
                let why = (&*bad.cause, "check the key's and the value's format");
                report_bad(&self.settings.errors, &record.place(), why, report);
            }
            Ok(_) => return,
        }
        self.has_failed = true;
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
