//! The Pulsar topics that some connectors need, with every mistake in their names.

use std::collections::BTreeMap;

use crate::bridge::Output;
use crate::commands::kafka::Kafka;
use crate::commands::{Error, Result};
use crate::config::{Connector, CopySettings};
use crate::model::{Guarantee, TopicInfo, TopicName};
use crate::pulsar::admin::NewTopic;
use crate::runtime::creation::{self, SourceRetention};

pub struct Planned {
    /// The index of a connector that reaches its cluster.
    pub connector: usize,
    pub topic: TopicName,
    pub wanted: NewTopic,
}

/// One Kafka topic's need of a Pulsar topic.
struct Claim<'a> {
    connector: (usize, &'a Connector),
    settings: &'a CopySettings,
    source: TopicInfo,
    output: Output,
    kept: SourceRetention,
}

/// Adds to `mistakes` what must be mended before anything is made.
pub fn plan(connectors: &[Connector], mistakes: &mut Vec<String>) -> Result<Vec<Planned>> {
    if let Some(Connector { name, .. }) = connectors.iter().find(|it| it.pulsar.admin_url.is_none())
    {
        return Err(Error::Usage(format!(
            "{name}: apply needs Pulsar's admin API. Set pulsar.adminUrl, or pass --pulsar-admin-url"
        )));
    }
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (index, connector) in connectors.iter().enumerate() {
        let kafka = Kafka::of(connector)?;
        let sources = kafka.topics(&connector.inputs())?;
        if sources.is_empty() {
            mistakes.push(format!("no Kafka topic matches the topicPattern of {}", connector.name));
        }
        let in_kafka = kafka.settings_of(&Vec::from_iter(sources.iter().map(|it| &*it.name)))?;
        for (source, in_kafka) in sources.into_iter().zip(in_kafka) {
            let kept =
                SourceRetention::of(connector, std::slice::from_ref(&source), in_kafka.as_slice());
            let written = [
                (Output::Target, connector.target_of(&source.name).map(Some)),
                (Output::DeadLetters, connector.dead_letter_topic_of(&source.name)),
            ];
            for (output, topic) in written {
                let unnamed =
                    |why| mistakes.push(format!("topic {} has no target: {why}", source.name));
                let topic = topic.or_else(|why| {
                    connector.is_chosen(&source.name).then_some(why).map_or(Ok(None), Err)
                });
                let Ok(Some(topic)) = topic.map_err(unnamed) else { continue };
                let (settings, source) = (&**connector.settings_of(&source.name), source.clone());
                let claim = Claim { connector: (index, connector), settings, source, output, kept };
                claims.entry((&connector.pulsar.admin_url, topic)).or_default().push(claim);
            }
        }
    }
    // A target is planned for all its sources, also where only some are chosen.
    claims.retain(|_, all| all.iter().any(|it| it.connector.1.is_chosen(&it.source.name)));
    let planned = claims.into_iter().map(|((_, topic), claims)| {
        mistakes.extend(claims.iter().find_map(|it| claims[0].collision(it, &topic)));
        Planned { connector: claims[0].connector.0, wanted: wanted(&claims), topic }
    });
    Ok(planned.collect())
}

fn wanted(claims: &[Claim]) -> NewTopic {
    let deduplicates = |it: &&Claim| it.connector.1.guarantee == Guarantee::EffectivelyOnce;
    let Claim { connector: (_, connector), settings, output, .. } =
        claims.iter().find(deduplicates).unwrap_or(&claims[0]);
    let partitions = claims.iter().filter_map(|it| {
        creation::most_partitions(it.connector.1, std::slice::from_ref(&it.source))
    });
    let kept = claims.iter().map(|it| it.kept).reduce(SourceRetention::and).unwrap_or_default();
    let file = settings.create_topic.clone().unwrap_or_default();
    creation::new_topic((connector, &file), *output, partitions.max().unwrap_or(0), kept)
}

impl Claim<'_> {
    /// Topics may share a target, as long as one topic can serve both.
    fn collision(&self, other: &Self, topic: &TopicName) -> Option<String> {
        let creation = |it: &Self| it.settings.create_topic.clone().unwrap_or_default();
        let schema = |it: &Self| {
            let fixed = it.connector.1.output_formats(it.settings).fixed_schema().flatten();
            fixed.map(|schema| schema.kind)
        };
        let takes_any =
            creation(self).schema_compatibility.is_some_and(|it| it == "ALWAYS_COMPATIBLE");
        let why = match self.output {
            _ if self.output != other.output => "one with records and one with dead letters",
            Output::DeadLetters => return None,
            _ if creation(self) != creation(other) => "with different createTopic settings",
            _ if !takes_any && schema(self).zip(schema(other)).is_some_and(|(a, b)| a != b) => {
                "with schemas of different types"
            }
            Output::Target => return None,
        };
        Some(format!(
            "{} and {} would both write {topic}, {why}. Give one another topicName or \
             errors.deadLetterTopic in `overrides`",
            self.source.name, other.source.name
        ))
    }
}
