//! The row that a `-U` or `-D` carries.

use crate::record::BadRecord;
use crate::table::row::Row;
use crate::table::value::Value;
use crate::table::{avro, json};

/// The stored row, with the `preserved` fields that `incoming` has.
pub fn of<'a>(
    stored: &Row<'a>,
    incoming: Option<&Row>,
    preserved: &[String],
    may_hold_placeholders: bool,
    buffer: &'a mut Vec<u8>,
) -> Result<Row<'a>, BadRecord> {
    let Some(incoming) = incoming else { return Ok(stored.clone()) };
    let new = incoming.value()?;
    let fields = preserved.iter().filter_map(|name| Some((name.as_str(), new.field(name)?)));
    let fields: Vec<_> =
        fields.filter(|(_, value)| !(may_hold_placeholders && value.is_placeholder())).collect();
    let old = stored.value()?;
    if fields.is_empty() || !old.has_fields() {
        return Ok(stored.clone());
    }
    let old = match old {
        Value::Avro(record) => record,
        Value::Json(object) => {
            overlay_json(object, &fields, buffer);
            return Ok(Row { bytes: buffer, shape: None });
        }
    };
    let fields = fields.iter().filter_map(|&(name, value)| match value {
        Value::Avro(value) => Some((name, value)),
        Value::Json(_) => None,
    });
    let fields: Vec<_> = fields.collect();
    // The stored row's own version changes least. The incoming one has room for a newer field.
    for shape in [&stored.shape, &incoming.shape].into_iter().flatten() {
        buffer.clear();
        if avro::overlay(old, &fields, shape.avro()?, buffer).is_some() {
            return Ok(Row { bytes: buffer, shape: Some(shape.clone()) });
        }
    }
    let cause = "no retraction can be written: the stored row's schema cannot hold the preserved \
                 fields, and this row's schema cannot hold the stored row";
    Err(BadRecord::new("invalid_row", cause))
}

fn overlay_json(object: &[u8], fields: &[(&str, Value)], out: &mut Vec<u8>) {
    let separate = |out: &mut Vec<u8>| out.extend((out.len() > 1).then_some(b','));
    out.push(b'{');
    for (quoted, value) in json::members(object) {
        separate(out);
        out.extend_from_slice(quoted);
        out.push(b':');
        let new = fields.iter().find(|(name, _)| json::is_named(quoted, name));
        out.extend_from_slice(&new.map_or(value.into(), |(_, new)| new.to_json()));
    }
    for (name, value) in fields.iter().filter(|(name, _)| json::member(object, name).is_none()) {
        separate(out);
        json::quote(name, out);
        out.push(b':');
        out.extend_from_slice(&value.to_json());
    }
    out.push(b'}');
}

/// Whether two rows hold the same values, whatever their spelling, schema version or kind.
pub fn are_equal(old: &Row, new: &Row, kind_field: Option<&str>) -> Result<bool, BadRecord> {
    let version = |row: &Row| row.shape.as_ref().map(|shape| shape.id);
    if old.bytes == new.bytes && version(old) == version(new) {
        return Ok(true);
    }
    let (mut old_text, mut new_text) = (Vec::new(), Vec::new());
    // JSON that repeats a key has no canonical form, and counts as changed.
    if old.value()?.write_canonical(&mut old_text).is_err()
        || new.value()?.write_canonical(&mut new_text).is_err()
    {
        return Ok(false);
    }
    Ok(match kind_field {
        None => old_text == new_text,
        Some(name) => {
            let counts = |member: &(&[u8], &[u8])| !json::is_named(member.0, name);
            json::members(&old_text).filter(counts).eq(json::members(&new_text).filter(counts))
        }
    })
}
