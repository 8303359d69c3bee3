//! A key in Connect's wrapper holds its schema, so its bytes change when a key column is altered.
//!
//! A row keeps the key that it first came under. Its later changes then find it, and compaction in
//! Pulsar sees one key.

use super::operator::{Change, Datum};
use super::store::{RowId, StateKey, Store, StoreError};
use super::{connect, note};
use crate::convert::format::json::check;

/// The key that `change`'s row first came under, if that is another. It is forgotten at a tombstone
/// that `deletes` the row.
pub fn first_spelling(
    change: &Change,
    deletes: bool,
    store: &mut Store,
) -> Result<Option<Vec<u8>>, StoreError> {
    let Some((key, payload)) = change.key.and_then(|it| Some((it.bytes, payload_of(it.bytes)?)))
    else {
        return Ok(None);
    };
    let id = [&[change.table as u8], RowId::of(payload).as_stored()].concat();
    let place = StateKey::note(note::FIRST_SPELLING, &id);
    let first = store.get(&place)?.map(|entry| entry.reader().0.to_vec());
    match (&first, change.value) {
        (None, Some(_)) => store.put(&place, |out| out.extend(key)),
        (Some(_), None) if deletes => store.delete(&place),
        _ => {}
    }
    Ok(first.filter(|first| first != key))
}

pub fn with_key<'a>(change: &Change<'a>, key: Option<&'a [u8]>) -> Change<'a> {
    let Some((bytes, own)) = key.zip(change.key) else { return *change };
    Change { key: Some(Datum { bytes, ..own }), raw_key: None, ..*change }
}

fn payload_of(key: &[u8]) -> Option<&[u8]> {
    let may_be_wrapped = key.starts_with(br#"{"schema""#) || key.starts_with(br#"{"payload""#);
    (may_be_wrapped && check(key).is_ok()).then(|| Some(connect::unwrap(key)?.1))?
}
