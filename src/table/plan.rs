//! What follows from a connector's file: the topics that are read and written, and their names.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::{JoinTable, OperatorSettings, TableSettings};
use crate::convert::format::{Format, Formats, KeyValueEncoding};
use crate::model::{ErrorPolicy, Metadata};

const PREFIX: &str = "__kafka2pulsar";
/// Kafka allows a topic's name 249 characters.
const LONGEST_GROUP: usize = 200;

#[derive(Clone, Debug)]
pub struct Plan {
    pub settings: TableSettings,
    pub group: String,
    pub formats: Formats,
    pub metadata: Metadata,
    pub errors: ErrorPolicy,
    pub max_consecutive: Option<u32>,
    pub names: Names,
    /// The left table comes last, as it does among records of equal timestamp.
    pub feeds: Vec<Feed>,
}

/// One topic as one table. A topic that is joined twice is read twice.
#[derive(Clone, Debug)]
pub struct Feed {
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

#[derive(Clone, Debug)]
pub struct Names {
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
            outbox_group: format!("{group}-outbox"),
            stem,
        }
    }

    pub fn transactional_id(&self, task: impl Display) -> String {
        format!("{}-task-{task}", self.stem)
    }
}

impl Plan {
    pub fn with_max_consecutive(self, max_consecutive: Option<u32>) -> Self {
        Self { max_consecutive, ..self }
    }

    pub fn new(
        settings: TableSettings,
        (group, topics): (&str, &[String]),
        (formats, metadata): (&Formats, Metadata),
        errors: ErrorPolicy,
    ) -> Self {
        let mut feeds = Vec::new();
        match &settings.operator {
            OperatorSettings::Changelog(_) => {
                feeds.extend(BTreeSet::from_iter(topics).into_iter().map(|topic| Feed {
                    topic: topic.clone(),
                    table: 0,
                    formats: formats.clone(),
                    is_shared: false,
                    is_primary: true,
                    reports_bad_records: true,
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
                        formats: Formats { key, value, ..formats.clone() },
                        is_shared: table.foreign_key.is_some(),
                        is_primary: feeds.iter().all(|feed: &Feed| feed.topic != table.topic),
                        reports_bad_records: !join.tables().take(index).any(reads_alike),
                    });
                }
                feeds.rotate_left(1);
            }
        }
        let (names, formats) = (Names::of(group), formats.clone());
        Self {
            settings,
            group: group.into(),
            formats,
            metadata,
            errors,
            max_consecutive: None,
            names,
            feeds,
        }
    }

    /// Each once, in the order in which records of equal timestamp are taken.
    pub fn input_topics(&self) -> Vec<String> {
        self.feeds.iter().filter(|feed| feed.is_primary).map(|feed| feed.topic.clone()).collect()
    }

    /// Whether `task` copies the offset of a feed's partition to the group, and counts its records.
    pub fn speaks_for(&self, task: i32, feed: usize, partition: i32) -> bool {
        self.feeds[feed].is_primary && self.task_of(partition) == task
    }

    /// The formats of what reaches Pulsar.
    pub fn output_formats(&self) -> Formats {
        let mut formats = self.formats.clone();
        match &self.settings.operator {
            OperatorSettings::Changelog(it) if !it.primary_key.is_empty() => {
                formats.key = Format::String;
            }
            OperatorSettings::Join(join) if !join.is_avro() => formats.value = Format::Json,
            _ => {}
        }
        formats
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
    pub fn owner_id(&self) -> u64 {
        let values: Vec<_> = self.fingerprint().into_iter().map(|(_, value)| value).collect();
        xxhash_rust::xxh3::xxh3_64(values.join("\n").as_bytes())
    }

    /// The settings that stored rows depend on, by name. Both are stored, so neither may be
    /// reworded.
    pub fn fingerprint(&self) -> Vec<(String, String)> {
        let formats = &self.formats;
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
                add("the envelope", &changelog.envelope.to_string());
            }
            OperatorSettings::Join(join) => {
                add("the operator", &format!("{} join", join.kind));
                let is_raw = formats.key_value_encoding == KeyValueEncoding::None;
                add("the message key", if is_raw { "Kafka's bytes" } else { "decoded" });
                for (index, table) in join.tables().enumerate() {
                    let mut add = |name, value| add(&format!("the {name} of table {index}"), value);
                    add("topic", &table.topic);
                    add("foreign key", table.foreign_key.as_deref().unwrap_or_default());
                    add("key format", table.key_format.name());
                    add("value format", rows(table.value_format));
                    add("envelope", &table.envelope.to_string());
                }
            }
        }
        entries
    }
}
