//! Kafka's side: the login, the topics, the group, and a few records.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Report;
use crate::config::{Connector, ErrorPolicy, Topics};
use crate::kafka::{
    Buffers, Committed, Error, Fetched, Item, ItemKind, Probe, TopicInfo, TopicPartition,
};
use crate::message::{ConvertError, Converter};
use crate::registry::Registry;
use crate::schema::Schema;
use crate::table::OperatorSettings;

const SAMPLED_PARTITIONS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// A Kafka topic, and the schemas that its messages are known to have.
pub struct Source {
    pub topic: String,
    pub schemas: Vec<Arc<Schema>>,
}

/// Named topics are returned even if Kafka is down, so that their targets are still checked.
pub fn check(
    connector: &Connector,
    registry: Option<&Registry>,
    mut report: Report,
) -> Vec<Source> {
    let mut sources = Vec::new();
    if let Topics::Named(names) = &connector.source.topics {
        sources.extend(names.iter().map(|name| Source::new(connector, name)));
    }
    if let Err(error) = look(connector, registry, &mut sources, &mut report) {
        report.error(error);
    }
    sources
}

impl Source {
    /// A table's schema is its stage's to make, and is not known here.
    fn new(connector: &Connector, topic: &str) -> Self {
        let fixed =
            connector.formats.fixed_schema().flatten().filter(|_| connector.table.is_none());
        Self { topic: topic.into(), schemas: fixed.into_iter().collect() }
    }
}

fn look(
    connector: &Connector,
    registry: Option<&Registry>,
    sources: &mut Vec<Source>,
    report: &mut Report,
) -> Result<(), Error> {
    let source = &connector.source;
    let probe = Probe::new(&source.client, &source.group_id, Buffers::within(8 << 20))?;
    let mut topics = probe.describe_matching(&source.topics)?;
    let committed = probe.committed(&source.group_id)?;
    report.ok(format!("Kafka at {} answers", source.client.bootstrap_servers()));
    if let Topics::Pattern(_) = source.topics {
        sources.extend(topics.iter().map(|topic| Source::new(connector, &topic.name)));
        if topics.is_empty() {
            let cure = "check topicPattern, which must match a whole name, and the login's rights";
            report.warn("no Kafka topic matches the pattern", cure);
        }
    }
    let joined = match connector.table.as_ref().map(|table| &table.operator) {
        Some(OperatorSettings::Join(join)) => join.with.iter().map(|it| &it.topic).collect(),
        _ => Vec::new(),
    };
    topics.extend(probe.describe(&joined)?);
    for name in sources.iter().map(|source| &source.topic).chain(joined) {
        if !topics.iter().any(|topic| topic.name == *name) {
            let cure = "create it, or correct its name. A run waits for it";
            report.warn(format!("the Kafka topic {name} does not exist"), cure);
        }
    }
    let can_convert =
        connector.table.is_none() && registry.is_some() == connector.registry.is_some();
    for topic in &topics {
        let source = sources.iter_mut().find(|source| source.topic == topic.name);
        let mut sampler = source.filter(|_| can_convert).map(|source| Sampler {
            converter: Converter::new(
                &connector.formats,
                connector.metadata,
                registry.cloned(),
                &topic.name,
                std::thread::current(),
            ),
            policy: &connector.errors,
            source,
        });
        let [next, last] = places_to_read(&probe, topic, &committed, report)?;
        for places in [next, last] {
            read_one_of_each(&probe, &places, report, |item, report| {
                if let Some(sampler) = &mut sampler {
                    sampler.convert(item, report);
                }
            })?;
        }
    }
    Ok(())
}

/// In a few partitions, the next record to be copied, and one of the newest.
fn places_to_read(
    probe: &Probe,
    topic: &TopicInfo,
    committed: &HashMap<TopicPartition, Committed>,
    report: &mut Report,
) -> Result<[Vec<(TopicPartition, i64)>; 2], Error> {
    let partitions: Vec<_> = topic.each_partition().collect();
    let (starts, ends) = (probe.starts(&partitions)?, probe.ends(&partitions)?);
    let mut spans = Vec::new();
    let mut expired = 0;
    for ((at, start), end) in partitions.into_iter().zip(starts).zip(ends) {
        let position = committed.get(&at).map_or(start, |it| it.offset);
        expired += (start - position).max(0);
        spans.push((at, if (start..=end).contains(&position) { position } else { start }, end));
    }
    if expired > 0 {
        report.warn(
            format!("Kafka removed {expired} records of {} before they were copied", topic.name),
            "they cannot be had again. Raise the topic's retention to outlast a stop",
        );
    }
    spans.sort_by_key(|(_, next, end)| next >= end);
    spans.truncate(SAMPLED_PARTITIONS);
    // The very last offset may be a transaction's marker.
    let newest = spans.iter().filter(|(_, next, end)| end - next > 1);
    let newest = newest.map(|(at, next, end)| (at.clone(), (end - 2).max(next + 1))).collect();
    Ok([spans.into_iter().map(|(at, next, _)| (at, next)).collect(), newest])
}

/// Reading is also the only proof of the right to read.
fn read_one_of_each(
    probe: &Probe,
    places: &[(TopicPartition, i64)],
    report: &mut Report,
    mut look_at: impl FnMut(&Item, &mut Report),
) -> Result<(), Error> {
    probe.read(places)?;
    let mut awaited: Vec<_> = places.iter().collect();
    let mut fetched = Fetched::default();
    let deadline = Instant::now() + PATIENCE;
    while let Some((silent, _)) = awaited.first() {
        if Instant::now() > deadline {
            report.error(format!("Kafka sent nothing of {silent} in {} s", PATIENCE.as_secs()));
            break;
        }
        probe.fetch(&mut fetched, PAUSE)?;
        while let Some(item) = fetched.front() {
            if let Some(index) = awaited.iter().position(|(at, _)| item.is_of(at)) {
                let (at, _) = awaited.swap_remove(index);
                match item.kind() {
                    ItemKind::Record => look_at(item, report),
                    ItemKind::End => {}
                    ItemKind::Error(_, why) => report.error(format!("cannot read {at}: {why}")),
                }
            }
            fetched.advance();
        }
    }
    Ok(())
}

struct Sampler<'a> {
    converter: Converter,
    policy: &'a ErrorPolicy,
    source: &'a mut Source,
}

impl Sampler<'_> {
    fn convert(&mut self, item: &Item, report: &mut Report) {
        let mut headers = SmallVec::new();
        if item.headers(&mut headers).is_err() {
            return;
        }
        let record = item.record(&self.source.topic, &headers);
        let failure = loop {
            match self.converter.convert(&record) {
                Ok(mut messages) => {
                    let schema = (messages.len() > 0).then(|| messages.get(0).schema.cloned());
                    let schemas = &mut self.source.schemas;
                    schemas.extend(schema.flatten().filter(|schema| !schemas.contains(schema)));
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
                Err(ConvertError::Bad(bad)) => break bad,
            }
        };
        let (fate, other_cure) = match self.policy {
            ErrorPolicy::Stop => ("stop the connector", ", or set errors.policy: dead-letter"),
            ErrorPolicy::Skip => ("be skipped", ", or set errors.policy: dead-letter"),
            ErrorPolicy::DeadLetter(_) => ("become a dead letter", ""),
        };
        report.warn(
            format!("{} offset {} would {fate}: {failure}", item.topic_partition(), item.offset()),
            format!("check the key's and the value's format{other_cure}"),
        );
    }
}
