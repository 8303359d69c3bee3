//! What the Kafka topics behind a target keep, which the target is then to keep too.

use std::time::Duration;

use crate::bridge::Output;
use crate::config::Connector;
use crate::kafka::{Error, StandaloneConsumer, TopicSettings};
use crate::model::{Retention, TopicInfo, TopicName};

/// The default keeps for ever, as is safe while Kafka's settings are not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceRetention {
    /// The longest of any topic. `None` is for ever.
    pub time: Option<Duration>,
    /// Of all partitions together. `None` is no limit.
    pub bytes: Option<u64>,
    pub is_compacted: bool,
}

impl SourceRetention {
    /// Blocks. `kafka_topic` is one of the topics that are copied to `target`.
    pub fn ask(
        consumer: &StandaloneConsumer,
        connector: &Connector,
        (target, output): (&TopicName, Output),
        kafka_topic: &str,
    ) -> Result<Self, Error> {
        let is_only_source = connector.table.is_none()
            && output == Output::Target
            && connector.target.0.contains("{topic}");
        let topics = match is_only_source {
            true => consumer.describe(&[kafka_topic])?,
            false => sources_of(consumer, connector, (target, output))?,
        };
        Self::of(consumer, connector, &topics)
    }

    fn of(
        consumer: &StandaloneConsumer,
        connector: &Connector,
        topics: &[TopicInfo],
    ) -> Result<Self, Error> {
        let names: Vec<_> = topics.iter().map(|topic| &topic.name).collect();
        let settings: Vec<_> =
            consumer.topic_settings(&names)?.into_iter().collect::<Result<_, _>>()?;
        let times: Option<Vec<_>> = settings.iter().map(TopicSettings::retention_time).collect();
        let sizes = topics.iter().zip(&settings).map(|(topic, settings)| {
            settings.retention_bytes()?.checked_mul(topic.partitions.unsigned_abs().into())
        });
        let total = sizes.reduce(|a, b| a?.checked_add(b?)).flatten();
        Ok(Self {
            time: times.and_then(|times| times.into_iter().max()),
            // A table's output may be many times its input.
            bytes: total.filter(|_| connector.table.is_none()),
            is_compacted: settings.iter().any(TopicSettings::is_compacted),
        })
    }

    /// Blocks. Keeps messages for as long as `other`, which writes to `target` too, needs them.
    pub fn shared_with(self, other: &Connector, target: &TopicName) -> Result<Self, Error> {
        let consumer = other.source.consumer(0)?;
        let theirs =
            Self::of(&consumer, other, &sources_of(&consumer, other, (target, Output::Target))?)?;
        Ok(Self {
            time: self.time.zip(theirs.time).map(|(a, b)| a.max(b)),
            bytes: self.bytes.zip(theirs.bytes).and_then(|(a, b)| a.checked_add(b)),
            is_compacted: self.is_compacted || theirs.is_compacted,
        })
    }

    /// Rounded up to Pulsar's units, in which the size is that of one partition.
    pub fn for_pulsar(&self, partitions: u32) -> Retention {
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

/// Also those that other members read.
fn sources_of(
    consumer: &StandaloneConsumer,
    connector: &Connector,
    (target, output): (&TopicName, Output),
) -> Result<Vec<TopicInfo>, Error> {
    let mut topics = consumer.describe_matching(&connector.inputs())?;
    topics.retain(|topic| {
        let written = match output {
            Output::Target => connector.target_of(&topic.name).ok(),
            Output::DeadLetters => connector.dead_letter_topic_of(&topic.name).ok().flatten(),
        };
        written.as_ref() == Some(target)
    });
    Ok(topics)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pulsar_never_keeps_less_than_kafka() {
        let in_pulsar = |millis: Option<u64>, bytes, partitions| {
            let time = millis.map(Duration::from_millis);
            let kept = SourceRetention { time, bytes, is_compacted: false }.for_pulsar(partitions);
            (kept.minutes, kept.megabytes)
        };
        assert_eq!(in_pulsar(None, None, 0), (-1, -1));
        assert_eq!(in_pulsar(Some(0), Some(0), 0), (1, 1));
        assert_eq!(in_pulsar(Some(60_001), Some(9 << 20), 2), (2, 5));
        assert_eq!(in_pulsar(Some(u64::MAX), Some(u64::MAX), 1), (-1, -1));
    }
}
