//! Topics that hold the workings of Kafka or of a tool on it, which mean nothing in Pulsar.

use std::sync::LazyLock;

use regex::Regex;

use crate::kafka::TopicSettings;

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("these are sound")
}

static REGISTRY: LazyLock<Regex> =
    LazyLock::new(|| whole("_schemas|_schema_encoders|_dek_registry_keys"));
static MIRROR_MAKER: LazyLock<Regex> =
    LazyLock::new(|| whole(r"mm2-.*\.internal|.*\.checkpoints\.internal"));
static CONNECT: LazyLock<Regex> =
    LazyLock::new(|| whole("(.*[-_.])?connect([-_.].*)?[-_.](configs?|offsets?|status(es)?)"));
/// What follows the application's id.
static STREAMS: LazyLock<Regex> = LazyLock::new(|| {
    whole(
        "-(.+-(changelog|repartition|subscription-(registration|response)-topic)|\
         KTABLE-FK-JOIN-SUBSCRIPTION-.*-topic)",
    )
});

/// Users' topics can have such names too, so where a name is not enough the cluster must agree.
pub struct Cluster<'a> {
    pub topics: &'a [String],
    pub groups: &'a [String],
}

impl Cluster<'_> {
    /// Whose `topic` is, if it is internal.
    pub fn owner_of(&self, topic: &str, settings: Option<&TopicSettings>) -> Option<&'static str> {
        let is_of =
            |group: &String| topic.strip_prefix(group).is_some_and(|it| STREAMS.is_match(it));
        let has_mirror_maker = || self.topics.iter().any(|it| MIRROR_MAKER.is_match(it));
        Some(match topic {
            _ if topic.starts_with("__") => "Kafka or a tool on it",
            _ if topic.starts_with("_confluent") => "Confluent's services",
            _ if REGISTRY.is_match(topic) => "the schema registry",
            "connect-configs" | "connect-offsets" | "connect-status" => "Kafka Connect",
            _ if CONNECT.is_match(topic) && settings.is_some_and(TopicSettings::is_compacted) => {
                "Kafka Connect"
            }
            _ if MIRROR_MAKER.is_match(topic) => "MirrorMaker",
            _ if topic.rsplit('.').next() == Some("heartbeats") && has_mirror_maker() => {
                "MirrorMaker"
            }
            // Streams compacts its changelogs.
            _ if topic.ends_with("-changelog") && settings.is_some_and(|it| !it.is_compacted()) => {
                return None;
            }
            _ if self.groups.iter().any(is_of) => "Kafka Streams",
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_users_have_too_needs_more_evidence() {
        let (topics, groups) = (["mm2-status.a.internal".to_owned()], ["app".to_owned()]);
        let [bare, busy] =
            [Cluster { topics: &[], groups: &[] }, Cluster { topics: &topics, groups: &groups }];
        for topic in ["heartbeats", "a.heartbeats", "app-store-changelog", "app-x-repartition"] {
            assert!(bare.owner_of(topic, None).is_none() && busy.owner_of(topic, None).is_some());
        }
        for topic in [
            "app-changelog",
            "apple-x-changelog",
            "device-connect-status",
            "my-heartbeats",
            "_users",
        ] {
            assert_eq!(busy.owner_of(topic, None), None, "{topic}");
        }
    }
}
