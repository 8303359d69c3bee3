//! The `changelog` and `join` sections, and what they ask of the rest of the file.

use super::kafka::topic_name;
use crate::config::keys::{self, Configs, File};
use crate::config::report::ProblemReport;
use crate::convert::format::{Format, Formats};
use crate::model::{Guarantee, Topics};
use crate::table::{
    ChangelogSettings, JoinSettings, JoinTable, OperatorSettings, RowSettings, TableSettings,
};

pub fn settings(
    file: &File,
    configs: &Configs,
    topics: Option<&Topics>,
    formats: Option<&Formats>,
    report: &mut ProblemReport,
) -> Option<TableSettings> {
    let section = match (&file.changelog, &file.join) {
        (None, None) => return None,
        (Some(_), None) => "changelog",
        (None, Some(_)) => "join",
        (Some(_), Some(_)) => {
            report.error("join", "a file has `changelog` or `join`, not both");
            return None;
        }
    };
    check_delivery(file, configs, section, report);
    let names = input_topics(file, topics?, section, report)?;
    let formats = formats?;
    let settings = match (&file.changelog, &file.join) {
        (Some(keys), _) => TableSettings {
            tasks: keys.table.tasks,
            operator: OperatorSettings::Changelog(changelog(keys, report)),
        },
        (_, keys) => {
            let keys = keys.as_ref()?;
            let operator = OperatorSettings::Join(join(keys, names.first()?, formats, report)?);
            TableSettings { tasks: keys.table.tasks, operator }
        }
    };
    for mistake in settings.mistakes(formats) {
        let table = mistake.with.map(|index| format!("/with/{index}")).unwrap_or_default();
        let key = mistake.key.map(|key| format!("/{key}")).unwrap_or_default();
        let path = format!("{section}{table}{key}");
        if !report.is_faulty(&path) {
            report.add(crate::config::Severity::Error, &path, mistake.message);
        }
    }
    Some(settings)
}

pub fn joined_formats(settings: &TableSettings) -> Vec<Format> {
    let OperatorSettings::Join(join) = &settings.operator else { return Vec::new() };
    join.tables().flat_map(|it| [it.key_format, it.value_format]).collect()
}

fn check_delivery(file: &File, configs: &Configs, section: &str, report: &mut ProblemReport) {
    if file.processing_guarantees == Some(Guarantee::AtMostOnce) {
        let message = format!(
            "a {section} needs ATLEAST_ONCE or EFFECTIVELY_ONCE: one lost message would leave a wrong row for good"
        );
        report.error("processingGuarantees", message);
    }
    if configs.topic_configs.routing == keys::Routing::Partition {
        let message = format!("a {section} needs `key`, to keep each key's changes in order");
        report.error("configs/routing", message);
    }
}

fn input_topics<'a>(
    file: &File,
    topics: &'a Topics,
    section: &str,
    report: &mut ProblemReport,
) -> Option<&'a [String]> {
    let Topics::Named(names) = topics else {
        report.error("configs/topicPattern", format!("a {section} needs its topics named"));
        return None;
    };
    if names.len() > 1 && file.join.is_some() {
        report.error("configs/topics", "a join has one left table. List the others in `join.with`");
    } else if names.len() > 1 && file.topic_name.iter().any(|name| name.contains("{topic}")) {
        report.error("topicName", "a changelog of several topics has one target, so no {topic}");
    }
    Some(names)
}

fn changelog(keys: &keys::Changelog, report: &mut ProblemReport) -> ChangelogSettings {
    ChangelogSettings {
        producer: keys.changelog_producer,
        primary_key: keys.primary_key.clone(),
        rowkind_field: keys.rowkind_field.clone(),
        envelope: keys.envelope,
        sequence_fields: keys.sequence_fields.clone(),
        preserve_on_retract: keys.preserve_on_retract.clone(),
        row_deduplicate: keys.row_deduplicate,
        ignore_delete: keys.ignore_delete,
        ignore_update_before: keys.ignore_update_before,
        unique_kafka_key: keys.unique_kafka_key,
        tombstone_on_delete: keys.tombstone_on_delete,
        rows: rows("changelog", &keys.table, report),
    }
}

fn rows(section: &str, keys: &keys::Table, report: &mut ProblemReport) -> RowSettings {
    let placeholder = if keys.placeholder == "none" { "" } else { &keys.placeholder };
    let bytes = placeholder.strip_prefix("hex:").map_or(Ok(placeholder.into()), |digits| {
        hex::decode(digits).map_err(|_| "pairs of hexadecimal digits must follow `hex:`".to_owned())
    });
    let path = format!("{section}/unavailable.value.placeholder");
    let placeholder = report.check(&path, bytes).unwrap_or_default();
    RowSettings { placeholder, decimals: keys.decimal_format }
}

fn join(
    keys: &keys::Join,
    topic: &str,
    formats: &Formats,
    report: &mut ProblemReport,
) -> Option<JoinSettings> {
    let left = JoinTable {
        topic: topic.to_owned(),
        alias: keys.alias.as_deref().unwrap_or(topic).to_owned(),
        foreign_key: None,
        key_format: formats.key,
        value_format: formats.value,
        envelope: keys.envelope,
    };
    let with = keys.with.iter().enumerate();
    let with: Vec<_> = with.map(|(index, keys)| other_table(keys, index, &left, report)).collect();
    Some(JoinSettings {
        kind: keys.kind,
        left,
        allows_incomplete: keys.allow_incomplete,
        rows: rows("join", &keys.table, report),
        with: with.into_iter().collect::<Option<_>>()?,
        headers_from: keys.headers_from,
    })
}

fn other_table(
    keys: &keys::JoinTable,
    index: usize,
    left: &JoinTable,
    report: &mut ProblemReport,
) -> Option<JoinTable> {
    let path = |key: &str| format!("join/with/{index}/{key}");
    let mut format = |key: &str, name: &Option<String>, default: Format| {
        report.check(&path(key), name.as_deref().map_or(Ok(default), Format::from_name))
    };
    let key_format =
        format("keyDeserializationClass", &keys.key_deserialization_class, left.key_format);
    let value_format =
        format("valueDeserializationClass", &keys.value_deserialization_class, left.value_format);
    let topic = report.require(&path("topic"), keys.topic.as_deref(), "the table's Kafka topic")?;
    let topic = report.check(&path("topic"), topic_name(topic))?;
    Some(JoinTable {
        alias: keys.alias.clone().unwrap_or_else(|| topic.clone()),
        topic,
        foreign_key: keys.foreign_key.clone(),
        key_format: key_format?,
        value_format: value_format?,
        envelope: keys.envelope.unwrap_or(left.envelope),
    })
}
