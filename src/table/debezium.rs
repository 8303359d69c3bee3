//! Debezium's envelope around a row.

use super::row::Row;
use super::shape::Shapes;
use super::value::Value;
use crate::record::BadRecord;

pub struct Event<'a> {
    pub action: Action<'a>,
    /// When the database made the change.
    pub time_ms: Option<u64>,
}

pub enum Action<'a> {
    Create { after: Row<'a> },
    Update { before: Option<Row<'a>>, after: Row<'a> },
    Delete { before: Option<Row<'a>> },
}

/// Takes off the wrapper that Kafka Connect's JSON converter adds under `schemas.enable`.
pub fn payload(value: Value) -> Value {
    match value {
        Value::Json(_) => {
            value.field("schema").and_then(|_| value.field("payload")).unwrap_or(value)
        }
        Value::Avro(_) => value,
    }
}

/// `None` is a tombstone that a converter has spelled as a null.
pub fn read<'a>(whole: &Row<'a>, shapes: &mut Shapes) -> Result<Option<Event<'a>>, BadRecord> {
    let envelope = payload(whole.value()?);
    if envelope.is_null() {
        return Ok(None);
    }
    let invalid = |cause: String| BadRecord::new("invalid_envelope", cause);
    let mut image = |name: &str| match envelope.filled_field(name) {
        Some(row) if row.has_fields() => whole.part(row, shapes).map(Some),
        Some(other) => Err(invalid(format!("`{name}` is not a row but {}", other.excerpt()))),
        None => Ok(None),
    };
    let no_after = || invalid("the Debezium event has no `after`".into());
    let op = envelope.field("op");
    let op =
        op.ok_or_else(|| invalid("the value has no `op`, so it is no Debezium event".into()))?;
    let action = match op.string().as_deref() {
        Some(b"c" | b"r") => Action::Create { after: image("after")?.ok_or_else(no_after)? },
        Some(b"u") => Action::Update {
            before: image("before")?,
            after: image("after")?.ok_or_else(no_after)?,
        },
        Some(b"d") => Action::Delete { before: image("before")? },
        Some(b"t") => {
            let cause = "the source table was truncated, which cannot be followed row by row";
            return Err(BadRecord::new("unknown_kind", cause));
        }
        _ => {
            let cause = format!("Debezium's `op` is {}, not c, r, u or d", op.excerpt());
            return Err(BadRecord::new("unknown_kind", cause));
        }
    };
    let time = envelope.field("source").and_then(|source| source.field("ts_ms"));
    let time_ms = time.and_then(|time| std::str::from_utf8(&time.to_json()).ok()?.parse().ok());
    Ok(Some(Event { action, time_ms }))
}
