//! The plain settings, which mean the same in every layer.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "these are the names that the field uses")]
pub enum Guarantee {
    AtMostOnce,
    AtLeastOnce,
    EffectivelyOnce,
}

#[derive(Clone, Debug)]
pub enum Topics {
    Named(Vec<String>),
    /// Anchored at both ends.
    Pattern(regex::Regex),
}

impl Topics {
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

/// Where a group with no offsets at all starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Nowhere: it must have offsets.
    Committed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    pub max_delay: Duration,
    pub max_messages: Option<usize>,
    pub max_bytes: Option<usize>,
    /// A batch holds only consecutive messages of one key. `None`: if the target's consumers need
    /// it.
    pub key_based: Option<bool>,
}

impl Default for Batching {
    fn default() -> Self {
        Self {
            max_delay: Duration::from_millis(5),
            max_messages: None,
            max_bytes: None,
            key_based: None,
        }
    }
}

/// In Pulsar's units, where -1 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub minutes: i64,
    pub megabytes: i64,
}
