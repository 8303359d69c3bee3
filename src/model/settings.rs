//! The plain settings, which mean the same in every layer.

use std::time::Duration;

use regex::{Regex, RegexSet};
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
    Pattern(Pattern),
}

/// Each expression is anchored at both ends.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub included: Regex,
    pub excluded: RegexSet,
}

/// What it includes, as the file has it.
impl std::fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let anchored = self.included.as_str();
        let bare = anchored.strip_prefix("^(?:").and_then(|it| it.strip_suffix(")$"));
        formatter.write_str(bare.unwrap_or(anchored))
    }
}

impl Topics {
    /// None for a pattern.
    pub fn names(&self) -> &[String] {
        if let Self::Named(names) = self { names } else { &[] }
    }

    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            Self::Pattern(Pattern { included, excluded }) => {
                !is_internal(topic) && included.is_match(topic) && !excluded.is_match(topic)
            }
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
#[derive(Clone, Debug)]
pub struct TopicTemplate {
    pub text: String,
    /// Its first group is `{1}`.
    pattern: Option<Regex>,
}

impl TopicTemplate {
    pub fn new(text: &str, pattern: Option<&Regex>) -> Self {
        Self { text: text.into(), pattern: pattern.filter(|_| text.contains("{1}")).cloned() }
    }

    pub fn expand(&self, kafka_topic: &str) -> Result<TopicName, String> {
        let group = self.pattern.as_ref().and_then(|it| it.captures(kafka_topic)?.get(1));
        let group = group.map_or("", |group| group.as_str());
        self.text.replace("{topic}", kafka_topic).replace("{1}", group).parse()
    }

    /// The one topic that it names, if it has no placeholder.
    pub fn fixed(&self) -> Option<TopicName> {
        self.text.parse().ok().filter(|_| !self.text.contains('{'))
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self { text: format!("{}{suffix}", self.text), pattern: self.pattern.clone() }
    }
}

/// How much a connector reads from Kafka in a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateLimit {
    Records(u64),
    Bytes(u64),
}
