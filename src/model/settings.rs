//! The plain settings, which mean the same in every layer.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TopicName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[expect(clippy::enum_variant_names, reason = "these are the names that the field uses")]
pub enum Guarantee {
    #[serde(rename = "ATLEAST_ONCE")]
    AtLeastOnce,
    #[serde(rename = "EFFECTIVELY_ONCE")]
    EffectivelyOnce,
    #[serde(rename = "ATMOST_ONCE")]
    AtMostOnce,
}

#[derive(Clone, Debug)]
pub enum Topics {
    Named(Vec<String>),
    /// Anchored at both ends.
    Pattern(regex::Regex),
}

impl Topics {
    /// None for a pattern.
    pub fn names(&self) -> &[String] {
        if let Self::Named(names) = self { names } else { &[] }
    }

    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            Self::Pattern(pattern) => !is_internal(topic) && pattern.is_match(topic),
        }
    }
}

/// Kafka's own topics, and the state and outbox topics of tables, start with two underscores.
fn is_internal(topic: &str) -> bool {
    topic.starts_with("__")
}

// Where a group with no offsets at all starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    // Nowhere: it must have offsets.
    #[serde(rename = "none")]
    Committed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Batching {
    #[default(Duration::from_millis(5))]
    pub max_delay: Duration,
    pub max_messages: Option<usize>,
    pub max_bytes: Option<usize>,
    /// A batch holds only consecutive messages of one key. `None`: if the target's consumers need
    /// it.
    pub key_based: Option<bool>,
}

/// In Pulsar's units, where -1 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub minutes: i64,
    pub megabytes: i64,
}

/// A Pulsar topic name that may hold `{topic}` and `{1}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTemplate(pub String);

impl TopicTemplate {
    pub fn expand(&self, kafka_topic: &str, topics: &Topics) -> Result<TopicName, String> {
        let group = match topics {
            Topics::Pattern(pattern) => pattern.captures(kafka_topic).and_then(|all| all.get(1)),
            Topics::Named(_) => None,
        };
        let group = group.map_or("", |group| group.as_str());
        self.0.replace("{topic}", kafka_topic).replace("{1}", group).parse()
    }
}

#[derive(Clone, Debug)]
pub enum ErrorPolicy {
    Stop,
    /// Holds the partition at the record, and tries it again.
    Pause,
    Skip,
    DeadLetter(TopicTemplate),
}
