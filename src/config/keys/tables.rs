//! The keys of `changelog` and `join`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use crate::table::{ChangelogProducer, DecimalFormat, Envelope, HeadersFrom, JoinKind};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Changelog {
    /// `lookup` keeps each key's row, to retract it later. `input` keeps nothing, and passes kinds
    /// on as they come.
    #[serde(default)]
    pub changelog_producer: ChangelogProducer,
    /// The fields that identify a row. Defaults to the Kafka key.
    #[serde(default)]
    pub primary_key: Vec<String>,
    /// The field that holds `+I`, `-U`, `+U` or `-D`. Without it every value is an upsert.
    #[serde(rename = "rowkind.field")]
    pub rowkind_field: Option<String>,
    /// With `debezium`, row and kind come from Debezium's change event.
    #[serde(default)]
    pub envelope: Envelope,
    /// The fields that order one key's rows, such as `version` or Debezium's `source.lsn`. A row
    /// older than the stored one emits nothing.
    #[serde(default, rename = "sequence.field")]
    pub sequence_fields: Vec<String>,
    /// Fields that a retraction takes from the incoming row, not the stored one.
    #[serde(default, rename = "changelog-producer.preserve-sequence-on-retract")]
    #[schemars(extend("x-alias" = "changelog-producer.preserve-field-on-retract"))]
    pub preserve_on_retract: Vec<String>,
    /// An unchanged row emits nothing.
    #[serde(default, rename = "changelog-producer.row-deduplicate")]
    pub row_deduplicate: bool,
    /// Drops incoming `-D` and `-U`.
    #[serde(default)]
    pub ignore_delete: bool,
    /// Drops incoming `-U`.
    #[serde(default)]
    pub ignore_update_before: bool,
    /// Whether the Kafka key identifies a row too, so that a new `primary-key` under it retracts
    /// the old one. Unset, only Debezium's updates do that.
    pub unique_kafka_key: Option<bool>,
    /// Sends a tombstone after each `-D`, so that compaction removes the key. Defaults to whether
    /// the target is known to be compacted.
    pub tombstone_on_delete: Option<bool>,
    #[serde(flatten)]
    pub table: Table,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
pub struct Table {
    /// What Debezium writes for a large value that an update left alone. The stored row's value
    /// takes its place. `hex:` starts one in hexadecimal, and `none` turns this off.
    #[serde_inline_default(crate::table::DEFAULT_PLACEHOLDER.into())]
    #[serde(rename = "unavailable.value.placeholder")]
    pub placeholder: String,
    /// `numeric` writes the decimals of rows in Connect's `schema` wrapper as JSON numbers.
    #[serde(default, rename = "decimal.format")]
    pub decimal_format: DecimalFormat,
    /// How many instances can share the work. Above 1, equal keys must be in equal partitions.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 1024))]
    pub tasks: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    /// `right` and `full` take exactly one other table, and no `foreignKey`.
    #[serde(default, rename = "type")]
    pub kind: JoinKind,
    /// The left row's field in a result. Defaults to its topic's name.
    #[serde(rename = "as")]
    pub alias: Option<String>,
    /// With `debezium`, the left table's rows come from Debezium's change events.
    #[serde(default)]
    pub envelope: Envelope,
    /// Whose headers a result carries. Defaults to `left` or `right` for those types, and else to
    /// `trigger`.
    pub headers_from: Option<HeadersFrom>,
    #[serde(flatten)]
    pub table: Table,
    /// Goes on although an input that is not compacted has lost records, whose rows are then
    /// missing.
    #[serde(default)]
    pub allow_incomplete: bool,
    /// Required. The other tables.
    #[serde(default)]
    pub with: Vec<JoinTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinTable {
    /// Required. The table's Kafka topic.
    pub topic: Option<String>,
    /// The row's field in a result. Defaults to the topic's name.
    #[serde(rename = "as")]
    pub alias: Option<String>,
    /// The field of the left row that holds this table's key. Without it, equal keys join.
    pub foreign_key: Option<String>,
    /// Defaults to the left table's.
    pub key_deserialization_class: Option<String>,
    /// Defaults to the left table's.
    pub value_deserialization_class: Option<String>,
    /// Defaults to the left table's.
    pub envelope: Option<Envelope>,
}
