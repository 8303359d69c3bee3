//! The row that a `-U` or `-D` carries.

use crate::model::BadRecord;
use crate::table::json;
use crate::table::row::Row;

/// The stored row, with the `preserved` fields that `incoming` has.
pub fn of<'a>(
    stored: &Row<'a>,
    incoming: Option<&Row>,
    preserved: &[String],
    may_be_unlogged: bool,
) -> Result<Row<'a>, BadRecord> {
    let Some(incoming) = incoming else { return Ok(stored.clone()) };
    let new = incoming.value()?;
    let fields = preserved.iter().filter_map(|name| Some((name.as_str(), new.field(name)?)));
    let fields: Vec<_> = fields.filter(|(_, it)| !(may_be_unlogged && it.is_unlogged())).collect();
    if fields.is_empty() || !stored.value()?.has_fields() {
        return Ok(stored.clone());
    }
    // The stored row's own version changes least. The incoming one has room for a newer field.
    stored.unwrapped().with_fields(&fields, incoming.shape.as_ref())?.ok_or_else(|| {
        let cause = "no retraction can be written: the stored row's schema cannot hold the preserved \
                     fields, and this row's schema cannot hold the stored row";
        BadRecord::new("invalid_row", cause)
    })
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
