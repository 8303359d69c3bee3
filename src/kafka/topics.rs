//! What Kafka says about topics: which exist, where their partitions are, and what they keep.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::consumer::Consumer;

use super::standalone::{TIMEOUT, coded};
use super::{Error, ErrorCode, StandaloneConsumer};
use crate::model::{TimestampKind, TopicInfo, TopicPartition, Topics};

#[derive(Clone, Debug)]
pub struct TopicLayout {
    pub info: TopicInfo,
    /// The broker that leads each partition, if any does.
    pub leaders: Vec<Option<i32>>,
    /// The most that any partition has.
    pub replicas: usize,
}

pub fn most_replicas(topics: &[TopicLayout]) -> usize {
    topics.iter().map(|topic| topic.replicas).max().unwrap_or(1)
}

/// A topic's settings as they are in force, the broker's defaults included.
#[derive(Clone, Debug)]
pub struct TopicSettings(HashMap<String, String>);

impl TopicSettings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn timestamp_kind(&self) -> TimestampKind {
        match self.get("message.timestamp.type") {
            Some("LogAppendTime") => TimestampKind::LogAppendTime,
            _ => TimestampKind::CreateTime,
        }
    }

    pub fn is_compacted(&self) -> bool {
        self.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// Of a batch of records, once compressed.
    pub fn max_message_bytes(&self) -> Option<usize> {
        self.get("max.message.bytes")?.parse().ok()
    }

    /// How long a record is kept. `None` is for ever.
    pub fn retention_time(&self) -> Option<Duration> {
        self.limit("retention.ms").map(Duration::from_millis)
    }

    /// How much each partition keeps. `None` is no limit.
    pub fn retention_bytes(&self) -> Option<u64> {
        self.limit("retention.bytes")
    }

    /// A topic that is only compacted has these settings too, to no effect.
    fn limit(&self, name: &str) -> Option<u64> {
        let deletes = self.get("cleanup.policy").is_none_or(|policy| policy.contains("delete"));
        self.get(name).filter(|_| deletes)?.parse().ok()
    }
}

impl StandaloneConsumer {
    /// Those of the topics that exist, sorted by name. It never creates one.
    pub fn describe(&self, names: &[impl AsRef<str>]) -> Result<Vec<TopicInfo>, Error> {
        Ok(self.layouts(names)?.into_iter().map(|layout| layout.info).collect())
    }

    /// Like [`Self::describe`], with leaders and replicas.
    pub fn layouts(&self, names: &[impl AsRef<str>]) -> Result<Vec<TopicLayout>, Error> {
        let mut names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let described =
            self.ask("describe topics", || self.client.handle.describe_topics(&names, TIMEOUT))?;
        let mut topics = Vec::new();
        for topic in described {
            match topic {
                Ok(topic) => topics.push(topic),
                Err((_, ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopic)) => {}
                Err((name, code)) => {
                    return Err(self.client.error(&format!("describe topic {name}"), code));
                }
            }
        }
        topics.sort_by(|a, b| a.info.name.cmp(&b.info.name));
        Ok(topics)
    }

    /// The partitions of those of the topics that exist.
    pub fn partitions(&self, topics: &Topics) -> Result<Vec<TopicPartition>, Error> {
        Ok(self.describe_matching(topics)?.iter().flat_map(TopicInfo::each_partition).collect())
    }

    /// The topics that a connector reads today.
    pub fn describe_matching(&self, topics: &Topics) -> Result<Vec<TopicInfo>, Error> {
        if let Topics::Named(names) = topics {
            return self.describe(names);
        }
        self.describe(&Vec::from_iter(self.topic_names()?.iter().filter(|it| topics.includes(it))))
    }

    /// All that the login may describe, Kafka's own among them.
    pub fn topic_names(&self) -> Result<Vec<String>, Error> {
        let metadata = self
            .ask("list topics", || coded(self.client.consumer().fetch_metadata(None, TIMEOUT)))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().into()).collect())
    }

    /// Each topic's settings, in the order asked. That takes the right DescribeConfigs, which
    /// reading a topic does not.
    pub fn topic_settings(
        &self,
        names: &[impl AsRef<str>],
    ) -> Result<Vec<Result<TopicSettings, Error>>, Error> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        let found = self.ask("read the settings of topics", || {
            self.client.handle.describe_configs(&names, TIMEOUT)
        })?;
        let settings = |name: &&str| {
            let found = found.get(*name).cloned().unwrap_or(Err(ErrorCode::Partial));
            let action = || format!("read the settings of topic {name}");
            found.map(TopicSettings).map_err(|code| self.client.error(&action(), code))
        };
        Ok(names.iter().map(settings).collect())
    }
}
