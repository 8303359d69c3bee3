//! What a target is to be like, by the file and by the Kafka topics behind it. A run and `apply`
//! both ask here.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bridge::Output;
use crate::config::{Connector, CreateTopic, OrKafka};
use crate::kafka::{Error, StandaloneConsumer, TopicSettings};
use crate::model::{Guarantee, Retention, TopicInfo, TopicName};
use crate::pulsar::admin::{NewTopic, Wanted};

/// Creating more at once would only make each take longer, and none be ready for a long time.
pub const TOPICS_AT_ONCE: usize = 8;

/// The Kafka topics behind each Pulsar topic.
pub type Sources = BTreeMap<(TopicName, Output), Vec<TopicInfo>>;

/// It leaves out a topic whose target has no valid name.
pub fn sources(connector: &Connector, topics: &[TopicInfo]) -> Sources {
    let mut sources = Sources::new();
    for topic in topics {
        let target = connector.target_of(&topic.name).ok().map(|it| (it, Output::Target));
        let letters = connector.dead_letter_topic_of(&topic.name).ok().flatten();
        for key in target.into_iter().chain(letters.map(|it| (it, Output::DeadLetters))) {
            sources.entry(key).or_default().push(topic.clone());
        }
    }
    sources
}

/// Blocks. Those of one Pulsar topic.
pub fn ask_sources(
    consumer: &StandaloneConsumer,
    connector: &Connector,
    written: &(TopicName, Output),
) -> Result<Vec<TopicInfo>, Error> {
    let topics = consumer.describe_matching(&connector.inputs())?;
    Ok(sources(connector, &topics).remove(written).unwrap_or_default())
}

/// What `partitions: kafka` stands for: the most of any source, or those of a table's first.
pub fn most_partitions(connector: &Connector, sources: &[TopicInfo]) -> Option<u32> {
    let counted = sources.iter().filter(|it| connector.named_after(&it.name) == it.name);
    counted.map(|it| it.partitions.unsigned_abs()).max()
}

pub fn new_topic(
    (connector, file): (&Connector, &CreateTopic),
    output: Output,
    kafka_partitions: u32,
    kept: SourceRetention,
) -> NewTopic {
    let is_target = output == Output::Target;
    let partitions = if is_target { file.partitions.or(kafka_partitions) } else { 0 };
    let retention = match file.retention {
        None if !connector.keep_messages => None,
        Some(OrKafka::Given(retention)) => Some(Wanted::Retention(retention)),
        Some(OrKafka::AsInKafka) if kept.is_known => {
            Some(Wanted::Retention(kept.for_pulsar(partitions)))
        }
        _ => Some(Wanted::RetentionOfAtLeast(kept.for_pulsar(partitions))),
    };
    let deduplicates = connector.guarantee == Guarantee::EffectivelyOnce;
    let policies = [
        Some(Wanted::StaysWhileIdle),
        retention,
        // Compaction would keep only a key's last dead letter.
        compaction(file, kept).filter(|_| is_target).map(Wanted::Compaction),
        file.schema_compatibility.clone().filter(|_| is_target).map(Wanted::SchemaStrategy),
        deduplicates.then_some(Wanted::Deduplication),
    ];
    NewTopic { partitions, policies: policies.into_iter().flatten().collect() }
}

/// `None` leaves it to the namespace.
pub fn compaction(file: &CreateTopic, kept: SourceRetention) -> Option<bool> {
    let choice = file.compaction.filter(|it| kept.is_known || *it != OrKafka::AsInKafka);
    choice.map(|it| it.or(kept.are_all_compacted))
}

/// The default keeps for ever, as is safe while Kafka's settings are not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceRetention {
    /// The longest of any topic. `None` is for ever.
    pub time: Option<Duration>,
    /// Of all partitions together. `None` is no limit.
    pub bytes: Option<u64>,
    pub is_any_compacted: bool,
    /// Otherwise compaction in Pulsar would hide records that Kafka keeps.
    pub are_all_compacted: bool,
    pub is_known: bool,
}

impl SourceRetention {
    /// Blocks.
    pub fn ask(
        consumer: &StandaloneConsumer,
        connector: &Connector,
        topics: &[TopicInfo],
    ) -> Result<Self, Error> {
        let names: Vec<_> = topics.iter().map(|topic| &topic.name).collect();
        let settings: Result<Vec<_>, _> = consumer.topic_settings(&names)?.into_iter().collect();
        Ok(Self::of(connector, topics, &settings?))
    }

    /// `settings` are those of `topics`.
    pub fn of(connector: &Connector, topics: &[TopicInfo], settings: &[TopicSettings]) -> Self {
        let times: Option<Vec<_>> = settings.iter().map(TopicSettings::retention_time).collect();
        let sizes = topics.iter().zip(settings).map(|(topic, settings)| {
            settings.retention_bytes()?.checked_mul(topic.partitions.unsigned_abs().into())
        });
        let total = sizes.reduce(|a, b| a?.checked_add(b?)).flatten();
        Self {
            time: times.and_then(|times| times.into_iter().max()),
            // A table's output may be many times its input.
            bytes: total.filter(|_| connector.table.is_none()),
            is_any_compacted: settings.iter().any(TopicSettings::is_compacted),
            are_all_compacted: settings.iter().all(TopicSettings::is_compacted),
            is_known: !settings.is_empty(),
        }
    }

    /// For a target that another connector writes too.
    pub fn and(self, other: Self) -> Self {
        Self {
            time: self.time.zip(other.time).map(|(a, b)| a.max(b)),
            bytes: self.bytes.zip(other.bytes).and_then(|(a, b)| a.checked_add(b)),
            is_any_compacted: self.is_any_compacted || other.is_any_compacted,
            are_all_compacted: self.are_all_compacted && other.are_all_compacted,
            is_known: self.is_known && other.is_known,
        }
    }

    /// Rounded up to Pulsar's units, in which the size is that of one partition.
    fn for_pulsar(&self, partitions: u32) -> Retention {
        let limit = |amount: Option<u128>| {
            amount.and_then(|it| i32::try_from(it.max(1)).ok()).map_or(-1, i64::from)
        };
        let a_megabyte_each = u128::from(partitions.max(1)) << 20;
        Retention {
            minutes: limit(self.time.map(|time| time.as_millis().div_ceil(60_000))),
            megabytes: limit(self.bytes.map(|bytes| u128::from(bytes).div_ceil(a_megabyte_each))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pulsar_never_keeps_less_than_kafka() {
        let in_pulsar = |millis: Option<u64>, bytes, partitions| {
            let time = millis.map(Duration::from_millis);
            let kept = SourceRetention { time, bytes, ..SourceRetention::default() };
            let kept = kept.for_pulsar(partitions);
            (kept.minutes, kept.megabytes)
        };
        assert_eq!(in_pulsar(None, None, 0), (-1, -1));
        assert_eq!(in_pulsar(Some(0), Some(0), 0), (1, 1));
        assert_eq!(in_pulsar(Some(60_001), Some(9 << 20), 2), (2, 5));
        assert_eq!(in_pulsar(Some(u64::MAX), Some(u64::MAX), 1), (-1, -1));
    }
}
