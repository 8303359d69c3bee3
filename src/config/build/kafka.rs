//! The keys that say what to read from Kafka.

use std::time::Duration;

use itertools::Itertools;
use regex::{Regex, RegexSet};

use super::client::ClientKeys;
use crate::config::Source;
use crate::config::keys::{COMMIT_INTERVAL_MS, Configs, Override};
use crate::config::report::ProblemReport;
use crate::config::shape::Kind;
use crate::model::{Pattern, Topics};

pub const PROPERTIES: &str = "configs/consumerConfigProperties";

/// Properties that the Java connector always overrides, with the keys that do set them.
const OVERRIDDEN: [(&str, &str); 13] = [
    ("bootstrap.servers", "bootstrapServers"),
    ("metadata.broker.list", "bootstrapServers"),
    ("group.id", "groupId"),
    ("fetch.min.bytes", "fetchMinBytes"),
    ("enable.auto.commit", "autoCommitEnabled"),
    ("auto.commit.enable", "autoCommitEnabled"),
    ("auto.commit.interval.ms", "autoCommitIntervalMs"),
    ("session.timeout.ms", "sessionTimeoutMs"),
    ("heartbeat.interval.ms", "heartbeatIntervalMs"),
    ("auto.offset.reset", "autoOffsetReset"),
    ("key.deserializer", "keyDeserializationClass"),
    ("value.deserializer", "valueDeserializationClass"),
    ("value.deserializer.encoding", "raw.charset"),
];

/// The charset of string keys. The first beats the second.
pub const KEY_ENCODINGS: [&str; 2] = ["key.deserializer.encoding", "deserializer.encoding"];

/// Names the format of the records that `glue` does not read.
pub const SECONDARY: &str = "secondaryDeserializer";

pub fn source(
    configs: &Configs,
    topics: Option<Topics>,
    allows_clear_login: bool,
    report: &mut ProblemReport,
) -> Option<Source> {
    let group_id = report.require("configs/groupId", configs.group_id.clone(), "a consumer group");
    if configs.heartbeat_interval_ms >= configs.session_timeout_ms {
        let (heartbeat, session) = (configs.heartbeat_interval_ms, configs.session_timeout_ms);
        let message = format!("{heartbeat} must be below sessionTimeoutMs, which is {session}");
        report.error("configs/heartbeatIntervalMs", message);
    }
    let commit_interval = commit_interval(configs, report);
    let mut keys = client_keys(configs);
    keys.properties.retain(|name, _| !KEY_ENCODINGS.contains(&&**name) && name != SECONDARY);
    keys.drop_overridden(&OVERRIDDEN, report);
    let client = keys.client(allows_clear_login, report);
    let start = configs.auto_offset_reset;
    Some(Source { client, group_id: group_id?, topics: topics?, start, commit_interval })
}

/// Java checks the interval only when it uses it.
fn commit_interval(configs: &Configs, report: &mut ProblemReport) -> Duration {
    let given = configs.auto_commit_interval_ms;
    if given <= 0 && configs.auto_commit_enabled != Some(false) {
        report.error("configs/autoCommitIntervalMs", "must be above 0");
    }
    let milliseconds = if given > 0 { given } else { COMMIT_INTERVAL_MS };
    Duration::from_millis(milliseconds.unsigned_abs().into())
}

pub fn client_keys(it: &Configs) -> ClientKeys {
    let reach = (&it.bootstrap_servers, &it.security);
    let mut keys = ClientKeys::new(Kind::Source, reach, &it.consumer_config_properties);
    keys.keys.extend([
        ("fetch.min.bytes", "fetchMinBytes", it.fetch_min_bytes.map(|bytes| bytes.to_string())),
        ("session.timeout.ms", "sessionTimeoutMs", Some(it.session_timeout_ms.to_string())),
        (
            "heartbeat.interval.ms",
            "heartbeatIntervalMs",
            Some(it.heartbeat_interval_ms.to_string()),
        ),
    ]);
    keys
}

pub fn topics(configs: &Configs, report: &mut ProblemReport) -> Option<Topics> {
    const PATH: &str = "configs/excludeTopics";
    let each = configs.exclude_topics.iter().enumerate();
    let each =
        each.filter_map(|(index, it)| report.check(&format!("{PATH}/{index}"), whole_name(it)));
    let excluded = RegexSet::new(Vec::from_iter(each).iter().map(Regex::as_str));
    let excluded = report.check(PATH, excluded.map_err(|_| "is too complex. Use fewer patterns"));
    Some(match (chosen_topics(configs, report)?, excluded?) {
        (Topics::Pattern(pattern), excluded) => Topics::Pattern(Pattern { excluded, ..pattern }),
        (Topics::Named(mut names), excluded) => {
            names.retain(|name| !excluded.is_match(name));
            if names.is_empty() && !excluded.is_empty() {
                report.error(PATH, "leaves no topic to copy");
                return None;
            }
            Topics::Named(names)
        }
    })
}

/// The topics of an entry of `overrides`.
pub fn overridden_topics(
    keys: &Override,
    of_file: Option<&Topics>,
    report: &mut ProblemReport,
) -> Option<Topics> {
    let topics = match (&keys.topics, &keys.topic_pattern) {
        (Some(names), None) => named("topics", names, report)?,
        (None, Some(text)) => matching("topicPattern", text, report)?,
        _ if report.is_faulty("topicPattern") => return None,
        _ => {
            report.error("topics", "give one of `topics` and `topicPattern`");
            return None;
        }
    };
    let is_unread = |name: &&String| of_file.is_some_and(|read| !read.includes(name));
    if let Some(name) = topics.names().iter().find(is_unread) {
        report.warning("topics", format!("the file does not read `{name}`"));
    }
    Some(topics)
}

fn named(path: &str, topics: &[String], report: &mut ProblemReport) -> Option<Topics> {
    let each = topics.iter().enumerate();
    let each =
        each.filter_map(|(index, it)| report.check(&format!("{path}/{index}"), topic_name(it)));
    let names = each.unique().collect();
    report.require(path, topics.first(), "at least one Kafka topic")?;
    Some(Topics::Named(names))
}

fn matching(path: &str, pattern: &str, report: &mut ProblemReport) -> Option<Topics> {
    let included = report.check(path, whole_name(pattern))?;
    Some(Topics::Pattern(Pattern { included, excluded: RegexSet::empty() }))
}

fn chosen_topics(configs: &Configs, report: &mut ProblemReport) -> Option<Topics> {
    match (&configs.topic, &configs.topics, &configs.topic_pattern) {
        (Some(topic), None, None) => {
            Some(Topics::Named(vec![report.check("configs/topic", topic_name(topic))?]))
        }
        (None, Some(topics), None) => named("configs/topics", topics, report),
        (None, None, Some(pattern)) => matching("configs/topicPattern", pattern, report),
        (None, None, None) => {
            if !report.is_faulty("configs/topics") && !report.is_faulty("configs/topicPattern") {
                report.error("configs/topic", "missing. Give it, `topics` or `topicPattern`");
            }
            None
        }
        (.., pattern) => {
            let path = if pattern.is_some() { "configs/topicPattern" } else { "configs/topics" };
            report.error(path, "give only one of `topic`, `topics` and `topicPattern`");
            None
        }
    }
}

/// Checks the name of a Kafka topic.
pub fn topic_name(name: &str) -> Result<String, String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.len() <= 249 && !matches!(name, "" | "." | "..") && name.chars().all(is_legal) {
        return Ok(name.to_owned());
    }
    let hint = if name.contains([',', '*', '^']) {
        ". Several topics go in `topics` or `topicPattern`"
    } else {
        ""
    };
    Err(format!(
        "{name:?} is not a Kafka topic: names have up to 249 letters, digits and ._-{hint}"
    ))
}

pub fn whole_name(pattern: &str) -> Result<Regex, String> {
    // Alone first, or the brackets added here could pair with stray ones in the pattern.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("not a regular expression: {cause}")
    })
}
