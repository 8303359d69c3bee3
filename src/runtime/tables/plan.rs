//! What follows from a connector's file: the topics that are read and written, and their names.

use std::fmt::Display;

use super::error::TaskError;
use crate::config::{Connector, Source};
use crate::convert::format::{Format, Formats, KeyValueEncoding};
use crate::kafka::settings::KafkaClientSettings;
use crate::kafka::{self, ErrorCode, TopicInfo, TopicLayout};
use crate::model::{Start, Topics};
use crate::table::{JoinTable, OperatorSettings, TableSettings};

const PREFIX: &str = "__kafka2pulsar";
/// Kafka allows a topic's name 249 characters.
const LONGEST_GROUP: usize = 200;

pub(super) const HINT: &str = "To start afresh from the earliest offsets, stop every instance and \
                               run `kafka2pulsar offsets FILE --to earliest`";

pub(super) struct Plan<'a> {
    pub connector: &'a Connector,
    pub settings: &'a TableSettings,
    pub names: Names,
    /// The left table comes last, as it does among records of equal timestamp.
    pub feeds: Vec<Feed>,
}

/// One topic as one table. A topic that is joined twice is read twice.
pub(super) struct Feed {
    pub topic: String,
    pub table: usize,
    pub formats: Formats,
    /// Every task reads every partition, as a `foreignKey` needs.
    pub is_shared: bool,
    /// It speaks for its topic in the group's offsets and the metrics.
    pub is_primary: bool,
    /// No earlier table reads the topic in the same way, and so finds the same records bad.
    pub reports_bad_records: bool,
}

pub(super) struct Names {
    stem: String,
    pub state: String,
    pub outbox: String,
    pub outbox_group: String,
}

impl Names {
    pub fn of(group: &str) -> Self {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let mut legal: String =
            group.chars().take(LONGEST_GROUP).map(|c| if is_legal(c) { c } else { '-' }).collect();
        if legal != group {
            legal += &format!("-{:016x}", xxhash_rust::xxh3::xxh3_64(group.as_bytes()));
        }
        let stem = format!("{PREFIX}-{legal}");
        Self {
            state: format!("{stem}-state"),
            outbox: format!("{stem}-outbox"),
            outbox_group: outbox_group(group),
            stem,
        }
    }

    pub fn transactional_id(&self, task: impl Display) -> String {
        format!("{}-task-{task}", self.stem)
    }
}

pub fn outbox_group(group: &str) -> String {
    format!("{group}-outbox")
}

impl<'a> Plan<'a> {
    pub fn of(connector: &'a Connector) -> Result<Self, String> {
        let settings = connector.table.as_ref().ok_or("the file has no `changelog` or `join`")?;
        let mut feeds = Vec::new();
        match &settings.operator {
            OperatorSettings::Changelog(_) => {
                let Topics::Named(topics) = &connector.source.topics else {
                    return Err("a changelog cannot read a `topicPattern`".into());
                };
                let topics: std::collections::BTreeSet<_> = topics.iter().cloned().collect();
                feeds.extend(topics.into_iter().map(|topic| {
                    let formats = connector.formats.clone();
                    Feed {
                        topic,
                        table: 0,
                        formats,
                        is_shared: false,
                        is_primary: true,
                        reports_bad_records: true,
                    }
                }));
            }
            OperatorSettings::Join(join) => {
                for (index, table) in join.tables().enumerate() {
                    let (key, value) = (table.key_format, table.value_format);
                    let reads_alike = |other: &JoinTable| {
                        (&other.topic, other.key_format, other.value_format, other.envelope)
                            == (&table.topic, key, value, table.envelope)
                    };
                    feeds.push(Feed {
                        topic: table.topic.clone(),
                        table: index,
                        formats: Formats { key, value, ..connector.formats.clone() },
                        is_shared: table.foreign_key.is_some(),
                        is_primary: feeds.iter().all(|feed: &Feed| feed.topic != table.topic),
                        reports_bad_records: !join.tables().take(index).any(reads_alike),
                    });
                }
                feeds.rotate_left(1);
            }
        }
        Ok(Self { connector, settings, names: Names::of(&connector.source.group_id), feeds })
    }

    pub fn group(&self) -> &str {
        &self.connector.source.group_id
    }

    pub fn client(&self) -> &KafkaClientSettings {
        &self.connector.source.client
    }

    pub fn cannot(&self, action: &str, code: ErrorCode, why: impl Display) -> kafka::Error {
        kafka::Error::cannot(action, self.client().bootstrap_servers(), code, why)
    }

    pub fn input_topics(&self) -> Vec<String> {
        self.feeds.iter().filter(|feed| feed.is_primary).map(|feed| feed.topic.clone()).collect()
    }

    /// Picks them from those that were `found`. One that is missing is waited for.
    pub fn topic_of_each_feed(&self, found: &[TopicLayout]) -> Result<Vec<TopicInfo>, TaskError> {
        let pick = |Feed { topic: name, .. }: &Feed| {
            let topic = found.iter().find(|topic| topic.info.name == *name);
            let servers = self.client().bootstrap_servers();
            let missing = || TaskError::Retry(format!("Kafka at {servers} has no topic {name}"));
            topic.map(|topic| topic.info.clone()).ok_or_else(missing)
        };
        self.feeds.iter().map(pick).collect()
    }

    /// Whether a record that an input has lost stops the table.
    pub fn needs_whole_inputs(&self) -> bool {
        matches!(&self.settings.operator, OperatorSettings::Join(join) if !join.allows_incomplete)
    }

    /// Whether one row can hang on records of several partitions, which must then wait for each
    /// other.
    pub fn orders_partitions(&self) -> bool {
        match &self.settings.operator {
            OperatorSettings::Changelog(it) => !it.primary_key.is_empty() || self.feeds.len() > 1,
            OperatorSettings::Join(_) => true,
        }
    }

    pub fn task_of(&self, partition: i32) -> i32 {
        partition % self.settings.tasks as i32
    }

    /// Keeps a connector from delivering the outputs of another that has the same group. It is
    /// stored in each pack.
    pub fn owner_mark(&self) -> u64 {
        let values: Vec<_> = self.fingerprint().into_iter().map(|(_, value)| value).collect();
        xxhash_rust::xxh3::xxh3_64(values.join("\n").as_bytes())
    }

    /// The settings that stored rows depend on, by name. Both are stored, so neither may be
    /// reworded.
    pub fn fingerprint(&self) -> Vec<(String, String)> {
        let formats = &self.connector.formats;
        let rows = |format| match format {
            Format::Json | Format::JsonSchema | Format::Variant => "json",
            other => other.name(),
        };
        let mut entries = vec![("the topics".to_owned(), self.input_topics().join(", "))];
        let mut add = |name: &str, value: &str| entries.push((name.to_owned(), value.to_owned()));
        match &self.settings.operator {
            OperatorSettings::Changelog(changelog) => {
                add("the operator", if self.settings.keeps_rows() { "lookup" } else { "input" });
                add(
                    "the key",
                    &match &changelog.primary_key[..] {
                        [] => format!("the Kafka key, as {}", formats.key.name()),
                        fields => serde_json::Value::from(fields).to_string(),
                    },
                );
                add("the value format", rows(formats.value));
                add("the envelope", changelog.envelope.name());
            }
            OperatorSettings::Join(join) => {
                add("the operator", &format!("{} join", join.kind.name()));
                let is_raw = formats.key_value_encoding == KeyValueEncoding::None;
                add("the message key", if is_raw { "Kafka's bytes" } else { "decoded" });
                for (index, table) in join.tables().enumerate() {
                    let mut add = |name, value| add(&format!("the {name} of table {index}"), value);
                    add("topic", &table.topic);
                    add("foreign key", table.foreign_key.as_deref().unwrap_or_default());
                    add("key format", table.key_format.name());
                    add("value format", rows(table.value_format));
                    add("envelope", table.envelope.name());
                }
            }
        }
        entries
    }
}

/// What the ordinary bridge reads in place of the user's topics.
pub fn bridge_source(connector: &Connector) -> Source {
    let names = Names::of(&connector.source.group_id);
    Source {
        client: committed_only(&connector.source.client),
        group_id: names.outbox_group,
        topics: Topics::Named(vec![names.outbox]),
        start: Start::Earliest,
        commit_interval: connector.source.commit_interval,
    }
}

/// The user's `isolation.level` is for the inputs. Our own topics mean nothing without commits.
pub(super) fn committed_only(client: &KafkaClientSettings) -> KafkaClientSettings {
    client.with(&[("isolation.level", "read_committed")])
}

/// An end, a question and a partition whose queue has run dry all wait behind the fetch in progress.
pub(super) fn fetching_promptly(client: &KafkaClientSettings) -> KafkaClientSettings {
    client.with(&[("fetch.wait.max.ms", "50")])
}

/// The Kafka topic that `{topic}` stands for in the target's name.
pub fn target_topic(connector: &Connector) -> &str {
    match &connector.source.topics {
        Topics::Named(topics) => topics.first().map_or("", String::as_str),
        Topics::Pattern(_) => "",
    }
}

/// Each once, in the order in which records of equal timestamp are taken.
pub fn input_topics(connector: &Connector) -> Vec<String> {
    Plan::of(connector).map(|plan| plan.input_topics()).unwrap_or_default()
}

/// The formats of what reaches Pulsar.
pub fn output_formats(connector: &Connector) -> Formats {
    let mut formats = connector.formats.clone();
    match connector.table.as_ref().map(|table| &table.operator) {
        Some(OperatorSettings::Changelog(it)) if !it.primary_key.is_empty() => {
            formats.key = Format::String;
        }
        Some(OperatorSettings::Join(join)) if !join.is_avro() => formats.value = Format::Json,
        _ => {}
    }
    formats
}
