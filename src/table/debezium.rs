//! Debezium's envelope around a row.

use super::event::Action;
use super::row::Row;
use super::shape::Shapes;
use super::value::Value;
use crate::convert::format::json;
use crate::model::BadRecord;

/// What an event does, and when the database did it.
pub fn read<'a>(
    event: &Row<'a>,
    shapes: &mut Shapes,
) -> Result<(Action<'a>, Option<u64>), BadRecord> {
    let envelope = event.value()?;
    let mut image = |name: &str| {
        let Some(image) = envelope.filled_field(name) else { return Ok(None) };
        if image.has_fields() {
            return event.part(image, shapes).map(Some);
        }
        // MongoDB's connector writes a document as a string of JSON.
        match image.string().filter(|text| json::check(text).is_ok()) {
            Some(text) if Value::json(&text).has_fields() => Ok(Some(Row::json(text.into_owned()))),
            _ => Err(invalid(format!("`{name}` is not a row but of type {}", image.type_name()))),
        }
    };
    let no_after = || {
        let is_patch = ["updateDescription", "patch"].iter().any(|it| envelope.field(it).is_some());
        let hint = if is_patch { ": set `capture.mode` to change_streams_update_full" } else { "" };
        invalid(format!("the Debezium event has no `after`{hint}"))
    };
    let Some(op) = envelope.field("op") else {
        let cause = "the value has no `op`, so it is no Debezium event";
        return is_notice(envelope).then_some((Action::NoRow, None)).ok_or(invalid(cause.into()));
    };
    let action = match op.string().as_deref() {
        Some(b"c" | b"r") => Action::Create { after: image("after")?.ok_or_else(no_after)? },
        Some(b"u") => Action::Update {
            before: image("before")?,
            after: image("after")?.ok_or_else(no_after)?,
        },
        Some(b"d") => Action::Delete { before: image("before")? },
        Some(b"m") => Action::NoRow,
        Some(b"t") => {
            let cause = "the source table was truncated, which cannot be followed row by row";
            return Err(BadRecord::new("unknown_kind", cause));
        }
        _ => {
            let cause =
                format!("Debezium's `op`, of type {}, is not c, r, u, d or m", op.type_name());
            return Err(BadRecord::new("unknown_kind", cause));
        }
    };
    let time = envelope.field("source").and_then(|source| source.field("ts_ms"));
    let time_ms = time.and_then(|time| str::from_utf8(&time.to_json()).ok()?.parse().ok());
    // Some connectors write 0 where they do not know the time, as in a snapshot.
    Ok((action, time_ms.filter(|&time| time > 0)))
}

/// Whether it is a heartbeat, the start or end of a transaction, or a change of schema.
fn is_notice(envelope: Value) -> bool {
    let fields = envelope.fields();
    let has = |wanted: &str| fields.iter().any(|(name, _)| name == wanted);
    let is_heartbeat = has("ts_ms") && fields.iter().all(|(name, _)| name.starts_with("ts_"));
    let is_transaction = has("status") && has("event_count") && has("data_collections");
    is_heartbeat || is_transaction || (has("source") && has("ddl"))
}

fn invalid(cause: String) -> BadRecord {
    BadRecord::new("invalid_envelope", cause)
}
