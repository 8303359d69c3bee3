//! What the `changelog` and `join` sections of a connector's file mean.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::convert::format::Format;

pub const DEFAULT_PLACEHOLDER: &str = "__debezium_unavailable_value";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableSettings {
    /// How many instances can share the work. At least 1.
    pub tasks: u32,
    pub operator: OperatorSettings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperatorSettings {
    Changelog(ChangelogSettings),
    Join(JoinSettings),
}

/// The default is what an empty `changelog` section means.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChangelogSettings {
    pub producer: ChangelogProducer,
    /// Empty: the Kafka key.
    pub primary_key: Vec<String>,
    pub rowkind_field: Option<String>,
    pub envelope: Envelope,
    pub sequence_fields: Vec<String>,
    pub preserve_on_retract: Vec<String>,
    pub row_deduplicate: bool,
    pub ignore_delete: bool,
    pub ignore_update_before: bool,
    /// Whether the Kafka key identifies a row, beside `primary_key`. `None`: not known.
    pub unique_kafka_key: Option<bool>,
    /// `None`: whether the target is known to be compacted.
    pub tombstone_on_delete: Option<bool>,
    pub rows: RowSettings,
}

/// How the rows of Kafka Connect and Debezium are read.
#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct RowSettings {
    /// What stands for a value that an update left alone. Empty: nothing does.
    #[default(DEFAULT_PLACEHOLDER.into())]
    pub placeholder: Vec<u8>,
    pub decimals: DecimalFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DecimalFormat {
    #[default]
    Base64,
    Numeric,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangelogProducer {
    #[default]
    Lookup,
    Input,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Envelope {
    #[default]
    None,
    Debezium,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinSettings {
    pub kind: JoinKind,
    /// `configs.topic`, `configs`' formats, `join.as` and `join.envelope`. It has no foreign key.
    pub left: JoinTable,
    pub with: Vec<JoinTable>,
    /// `None`: what suits `kind`.
    pub headers_from: Option<HeadersFrom>,
    pub allows_incomplete: bool,
    pub rows: RowSettings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinTable {
    pub topic: String,
    /// The table's field in a result.
    pub alias: String,
    /// The field of the left row that holds this table's key.
    pub foreign_key: Option<String>,
    pub key_format: Format,
    pub value_format: Format,
    pub envelope: Envelope,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JoinKind {
    #[default]
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HeadersFrom {
    Trigger,
    Left,
    Right,
    All,
}

impl TableSettings {
    pub fn keeps_rows(&self) -> bool {
        match &self.operator {
            OperatorSettings::Changelog(changelog) => {
                changelog.producer == ChangelogProducer::Lookup
            }
            OperatorSettings::Join(_) => true,
        }
    }
}

impl JoinSettings {
    /// The left table, then the others.
    pub fn tables(&self) -> impl Iterator<Item = &JoinTable> + Clone {
        std::iter::once(&self.left).chain(&self.with)
    }

    pub fn headers_from(&self) -> HeadersFrom {
        self.headers_from.unwrap_or(match self.kind {
            JoinKind::Inner | JoinKind::Full => HeadersFrom::Trigger,
            JoinKind::Left => HeadersFrom::Left,
            JoinKind::Right => HeadersFrom::Right,
        })
    }

    pub fn is_avro(&self) -> bool {
        self.tables().all(|table| table.value_format == Format::Avro)
    }
}
