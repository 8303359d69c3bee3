//! Settings that contradict each other, or that a table's formats cannot meet.

use super::settings::*;
use crate::convert::format::{Format, Formats};

const MAX_TASKS: u32 = 1024;
const MAX_TABLES: usize = 64;
const PRESERVE: &str = "changelog-producer.preserve-sequence-on-retract";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// The index in `join.with` of the table that `key` belongs to.
    pub with: Option<usize>,
    /// The key at fault, within the section. `None`: the section as a whole.
    pub key: Option<&'static str>,
    pub message: String,
}

#[derive(Default)]
struct Mistakes {
    with: Option<usize>,
    found: Vec<Mistake>,
}

impl Mistakes {
    fn add(&mut self, key: impl Into<Option<&'static str>>, message: impl Into<String>) {
        self.found.push(Mistake { with: self.with, key: key.into(), message: message.into() });
    }
}

impl TableSettings {
    pub fn mistakes(&self, formats: &Formats) -> Vec<Mistake> {
        let mut mistakes = Mistakes::default();
        if !(1..=MAX_TASKS).contains(&self.tasks) {
            mistakes.add("tasks", format!("`tasks` must be from 1 to {MAX_TASKS}"));
        }
        if formats.line_delimiter.is_some() {
            mistakes.add(None, "a table has one row a record: remove `raw.line-delimiter`");
        }
        match &self.operator {
            OperatorSettings::Changelog(settings) => changelog(settings, formats, &mut mistakes),
            OperatorSettings::Join(settings) => join(settings, &mut mistakes),
        }
        mistakes.found
    }
}

fn has_fields(format: Format) -> bool {
    matches!(format, Format::Json | Format::JsonSchema | Format::Variant | Format::Avro)
}

fn changelog(settings: &ChangelogSettings, formats: &Formats, mistakes: &mut Mistakes) {
    if !has_fields(formats.value) {
        mistakes.add(
            None,
            "a changelog needs rows with fields: set `valueDeserializationClass` to json, \
             json-schema, variant or avro",
        );
    }
    if settings.envelope == Envelope::Debezium && settings.rowkind_field.is_some() {
        mistakes.add("rowkind.field", "Debezium's envelope gives the kind: remove `rowkind.field`");
    }
    if settings.producer == ChangelogProducer::Input {
        for (key, is_set) in [
            (PRESERVE, !settings.preserve_on_retract.is_empty()),
            ("sequence.field", !settings.sequence_fields.is_empty()),
            ("changelog-producer.row-deduplicate", settings.row_deduplicate),
        ] {
            if is_set {
                let cause = "needs the stored row, which only `changelog-producer: lookup` keeps";
                mistakes.add(key, format!("`{key}` {cause}"));
            }
        }
    }
    for (key, fields) in [
        ("primary-key", &settings.primary_key),
        ("sequence.field", &settings.sequence_fields),
        (PRESERVE, &settings.preserve_on_retract),
    ] {
        for (index, field) in fields.iter().enumerate() {
            if field.is_empty() {
                mistakes.add(key, format!("`{key}` has an empty field name"));
            } else if fields[..index].contains(field) {
                mistakes.add(key, format!("`{key}` lists {field:?} twice"));
            }
        }
    }
}

fn join(settings: &JoinSettings, mistakes: &mut Mistakes) {
    if !(1..MAX_TABLES).contains(&settings.with.len()) {
        mistakes.add("with", format!("`with` must list from 1 to {} tables", MAX_TABLES - 1));
    }
    let is_outer = matches!(settings.kind, JoinKind::Right | JoinKind::Full);
    if is_outer && settings.with.len() > 1 {
        mistakes.add("with", "a right or full join takes exactly one other table");
    }
    if settings.headers_from == Some(HeadersFrom::Right) && settings.with.len() > 1 {
        mistakes.add("headersFrom", "`right` needs exactly one other table: use `all`");
    }
    let has_foreign_key = settings.with.iter().any(|table| table.foreign_key.is_some());
    if has_foreign_key && !has_fields(settings.left.value_format) {
        mistakes.add(None, "`foreignKey` names a field, so the left rows must be JSON or Avro");
    }
    for (index, table) in settings.tables().enumerate() {
        mistakes.with = index.checked_sub(1);
        join_table(table, settings.is_avro(), mistakes);
        if settings.tables().take(index).any(|earlier| earlier.alias == table.alias) {
            mistakes.add("as", format!("two tables are named {:?}: set `as`", table.alias));
        }
        if index > 0 && is_outer && table.foreign_key.is_some() {
            mistakes.add("foreignKey", "only inner and left joins take a `foreignKey`");
        }
        if is_outer && table.key_format != settings.left.key_format {
            mistakes.add(
                "keyDeserializationClass",
                "in a right or full join either key becomes the message key, so both tables need \
                 the same key format",
            );
        }
    }
}

fn join_table(table: &JoinTable, is_avro_join: bool, mistakes: &mut Mistakes) {
    let is_text = matches!(table.value_format, Format::String | Format::LossyString | Format::Uuid);
    if !has_fields(table.value_format) && (!is_text || table.envelope == Envelope::Debezium) {
        mistakes.add(
            "valueDeserializationClass",
            "a joined table's values must be json, json-schema, variant or avro, or string where \
             there is no envelope",
        );
    }
    if matches!(table.key_format, Format::Protobuf | Format::Glue) {
        let format = table.key_format.name();
        mistakes
            .add("keyDeserializationClass", format!("a joined table's keys cannot be {format}"));
    }
    if table.foreign_key.as_deref() == Some("") {
        mistakes.add("foreignKey", "`foreignKey` is empty");
    }
    let is_avro_name = table.alias.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && table.alias.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if table.alias.is_empty() {
        mistakes.add("as", "`as` is empty");
    } else if is_avro_join && !is_avro_name {
        let hint = "set `as` to a name of letters, digits and `_`";
        mistakes.add("as", format!("{:?} cannot name an Avro field: {hint}", table.alias));
    }
}
