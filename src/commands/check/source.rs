//! Kafka's side: the login, the topics, the group, and a few records.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::{Findings, group, rights, sample, table};
use crate::config::Connector;
use crate::kafka::{Error, Partition, StandaloneConsumer, TopicSettings};
use crate::model::{Schema, TopicInfo, Topics};
use crate::pulsar::Client;
use crate::registry::Registry;

/// A Kafka topic, and the schemas that its messages are known to have.
pub struct Source {
    pub topic: String,
    /// Zero if it is missing, or Kafka does not say.
    pub partitions: u32,
    pub schemas: Vec<Arc<Schema>>,
    /// Of the sampled records ahead of the group: the largest payload once compressed, and where.
    pub largest: Option<(usize, String)>,
    /// Where one of them has a key and an empty value.
    pub empty_value: Option<String>,
    /// `None` if Kafka does not say.
    pub in_kafka: Option<TopicSettings>,
}

/// Named topics are returned even if Kafka is down, so that their targets are still checked.
pub fn check(
    connector: &Connector,
    registry: Option<&Registry>,
    pulsar: (&Client, &Handle),
    mut report: Findings,
) -> Vec<Source> {
    let inputs = connector.chosen_inputs();
    let names = inputs.names().iter().map(|name| connector.named_after(name));
    let mut sources: Vec<_> = names.map(|name| Source::new(connector, name)).collect();
    sources.dedup_by(|a, b| a.topic == b.topic);
    if let Err(error) = look(connector, registry, pulsar, &mut sources, &mut report) {
        report.error(error);
    }
    sources
}

impl Source {
    fn new(connector: &Connector, topic: &str) -> Self {
        let fixed = connector.output_formats(connector.settings_of(topic)).fixed_schema().flatten();
        Self {
            topic: topic.into(),
            partitions: 0,
            schemas: fixed.into_iter().collect(),
            largest: None,
            empty_value: None,
            in_kafka: None,
        }
    }
}

fn look(
    connector: &Connector,
    registry: Option<&Registry>,
    pulsar: (&Client, &Handle),
    sources: &mut Vec<Source>,
    report: &mut Findings,
) -> Result<(), Error> {
    let source = &connector.source;
    let (consumer, inputs) = (source.consumer(8 << 20)?, connector.chosen_inputs());
    let topics = match consumer.describe_matching(&inputs) {
        // The first question also pays for the connection and the login.
        Err(Error::Failed { .. }) => consumer.describe_matching(&inputs)?,
        first_try => first_try?,
    };
    report.ok(format!("Kafka at {} answers", source.client.bootstrap_servers()));
    if let Topics::Pattern(_) = inputs {
        sources.extend(topics.iter().map(|topic| Source::new(connector, &topic.name)));
        if topics.is_empty() {
            let hint = "check topicPattern, which must match a whole name, and the login's rights";
            report.warn("no Kafka topic matches the pattern", hint);
        }
    }
    if has_rights(connector, &consumer, &topics, report) {
        group::check(connector, pulsar, report).unwrap_or_else(|error| report.error(error));
        if let Some(plan) = &connector.table {
            table::check(plan, &consumer, report).unwrap_or_else(|error| report.error(error));
        }
    }
    for name in inputs.names() {
        if !topics.iter().any(|topic| topic.name == *name) {
            let hint = "create it, or correct its name. A run waits for it";
            report.warn(format!("the Kafka topic {name} does not exist"), hint);
        }
    }
    let names = Vec::from_iter(sources.iter().map(|source| &source.topic));
    let mut in_kafka = consumer.topic_settings(&names).unwrap_or_default().into_iter();
    for source in sources.iter_mut() {
        source.in_kafka = in_kafka.next().and_then(Result::ok);
        let found = topics.iter().find(|topic| topic.name == source.topic);
        source.partitions = found.map_or(0, |topic| topic.partitions.unsigned_abs());
    }
    let partitions = positions(connector, &consumer, &topics, report)?;
    report_expired(&partitions, report);
    let sampled = sample::check((connector, registry), &consumer, &partitions, sources, report);
    sampled.unwrap_or_else(|error| report.error(error));
    Ok(())
}

/// Reports those that are missing. The right to read a topic shows only when it is read.
fn has_rights(
    connector: &Connector,
    consumer: &StandaloneConsumer,
    topics: &[TopicInfo],
    report: &mut Findings,
) -> bool {
    let source = &connector.source;
    let mut missing = Vec::new();
    if let Some(Err(error)) =
        connector.table.as_ref().map(|it| rights::try_all(it, consumer, &mut missing))
    {
        missing.push(error.with_hint());
    }
    if topics.first().is_some_and(|topic| !consumer.may_join(&topic.name)) {
        missing.push(format!(
            "Kafka at {} denies Read on group {}. Grant it to the connector's user",
            source.client.bootstrap_servers(),
            source.group_id
        ));
    }
    missing.iter().for_each(|line| report.error(line));
    missing.is_empty()
}

/// Of the partitions that Kafka can serve. The first of a topic that it cannot is reported.
fn positions(
    connector: &Connector,
    consumer: &StandaloneConsumer,
    topics: &[TopicInfo],
    report: &mut Findings,
) -> Result<Vec<Partition>, Error> {
    let all: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    let (mut served, mut reported) = (Vec::new(), None);
    for (at, log) in all.iter().zip(consumer.logs(&all)?) {
        match log {
            Ok(_) => served.push(at.clone()),
            Err(error) if reported.replace(&at.topic) != Some(&at.topic) => report.error(error),
            Err(_) => {}
        }
    }
    consumer.positions(&connector.source.group_id, connector.source.start, &served)
}

fn report_expired(partitions: &[Partition], report: &mut Findings) {
    for topic in partitions.chunk_by(|a, b| a.at.topic == b.at.topic) {
        let lost = |it: &Partition| it.committed.map_or(0, |offset| (it.start - offset).max(0));
        let (expired, name) = (topic.iter().map(lost).sum::<i64>(), &topic[0].at.topic);
        if expired > 0 {
            report.fail(
                format!("Kafka removed {expired} records of {name} before they were copied"),
                "they cannot be had again. Raise the topic's retention to outlast a stop",
            );
        }
    }
}
