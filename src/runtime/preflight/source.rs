//! Kafka's side: the login, the topics, the group, and a few records.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Report;
use crate::config::{Connector, ErrorPolicy, Topics};
use crate::kafka::{
    Buffers, Error, Fetched, Item, ItemKind, Partition, Probe, TopicInfo, TopicPartition,
};
use crate::message::{ConvertError, Converter};
use crate::registry::Registry;
use crate::schema::Schema;
use crate::stage;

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
    if connector.table.is_some() {
        sources.push(Source::new(connector, stage::target_topic(connector)));
    } else if let Topics::Named(names) = &connector.source.topics {
        sources.extend(names.iter().map(|name| Source::new(connector, name)));
    }
    if let Err(error) = look(connector, registry, &mut sources, &mut report) {
        report.error(error);
    }
    sources
}

impl Source {
    fn new(connector: &Connector, topic: &str) -> Self {
        let fixed = stage::output_formats(connector).fixed_schema().flatten();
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
    let mut topics = match probe.describe_matching(&source.topics) {
        // The first question also pays for the connection and the login.
        Err(Error::Failed { .. }) => probe.describe_matching(&source.topics)?,
        first_try => first_try?,
    };
    report.ok(format!("Kafka at {} answers", source.client.bootstrap_servers()));
    if let Topics::Pattern(_) = source.topics {
        sources.extend(topics.iter().map(|topic| Source::new(connector, &topic.name)));
        if topics.is_empty() {
            let cure = "check topicPattern, which must match a whole name, and the login's rights";
            report.warn("no Kafka topic matches the pattern", cure);
        }
    }
    let mut names: Vec<_> = sources.iter().map(|source| source.topic.clone()).collect();
    if connector.table.is_some() {
        names = stage::input_topics(connector);
        topics = probe.describe(&names)?;
        match stage::missing_rights(connector) {
            Ok(missing) => missing.iter().for_each(|line| report.error(line)),
            Err(why) => report.error(why),
        }
    }
    if topics.first().is_some_and(|topic| !probe.may_join(&topic.name)) {
        report.error(format!(
            "Kafka at {} denies Read on group {}. Grant it to the connector's user",
            source.client.bootstrap_servers(),
            source.group_id
        ));
    }
    for name in names {
        if !topics.iter().any(|topic| topic.name == name) {
            let cure = "create it, or correct its name. A run waits for it";
            report.warn(format!("the Kafka topic {name} does not exist"), cure);
        }
    }
    let can_convert =
        connector.table.is_none() && registry.is_some() == connector.registry.is_some();
    let all: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    let partitions = probe.positions(source, &all)?;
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
        let spans = spans_to_sample(topic, &partitions, report);
        let next = spans.iter().map(|span| (span.at.clone(), span.next)).collect();
        let newest =
            spans.iter().filter_map(|span| Some((span.at.clone(), span.newest?))).collect();
        for places in [next, newest] {
            read_one_of_each(&probe, places, report, |item, report| {
                let is_ahead =
                    spans.iter().any(|it| item.is_of(&it.at) && item.offset() >= it.next);
                if let Some(sampler) = &mut sampler {
                    sampler.convert(item, is_ahead, report);
                }
            })?;
        }
    }
    Ok(())
}

/// Where one partition is sampled.
struct Span {
    at: TopicPartition,
    /// The next offset to be copied.
    next: i64,
    /// One of the last, if the partition holds any record.
    newest: Option<i64>,
}

/// A few partitions, those with the most to copy first.
fn spans_to_sample(topic: &TopicInfo, partitions: &[Partition], report: &mut Report) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut expired = 0;
    for partition in partitions.iter().filter(|it| topic.has(&it.at)) {
        let Partition { ref at, start, stable_end: end, committed, resume, .. } = *partition;
        expired += committed.map_or(0, |offset| (start - offset).max(0));
        // The very last offset may be a transaction's marker.
        let newest = (end > start).then(|| start.max(end - 2));
        spans.push(Span { at: at.clone(), next: resume, newest });
    }
    if expired > 0 {
        report.warn(
            format!("Kafka removed {expired} records of {} before they were copied", topic.name),
            "they cannot be had again. Raise the topic's retention to outlast a stop",
        );
    }
    spans.sort_by_key(|span| Reverse(span.newest.map(|newest| newest - span.next)));
    spans.truncate(SAMPLED_PARTITIONS);
    spans
}

/// Reading is also the only proof of the right to read.
fn read_one_of_each(
    probe: &Probe,
    places: Vec<(TopicPartition, i64)>,
    report: &mut Report,
    mut look_at: impl FnMut(&Item, &mut Report),
) -> Result<(), Error> {
    probe.read(&places)?;
    let mut awaited = places;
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
    /// A record that is not ahead of the group tells only of its schema.
    fn convert(&mut self, item: &Item, is_ahead: bool, report: &mut Report) {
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
                Err(ConvertError::Bad(bad)) if is_ahead => break bad,
                Err(ConvertError::Bad(_)) => return,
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
