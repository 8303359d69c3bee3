//! A row whose key in the database changes. Debezium sends that as a delete and an insert, each
//! with the other's key in a header. The insert may hold placeholders, so the deleted row waits.

use xxhash_rust::xxh3::xxh3_64;

use super::codec::Encode;
use super::key::Key;
use super::note;
use super::operator::Change;
use super::row::Row;
use super::settings::Envelope;
use super::shape::{Shapes, put_shape_id, read_shape_id};
use super::store::{StateKey, Store, StoreError};
use crate::convert::format::Format;

/// An insert may have come first, or to another task, so rows wait in a bounded number of places.
const PLACES: u64 = 4096;

/// The key that the row of an insert had.
pub fn former_key<'a>(change: &Change<'a>) -> Option<Key<'a>> {
    let text = header(change, "__debezium.oldkey")?;
    Some(Key::new(text, None, Format::String, Envelope::Debezium))
}

/// Keeps the row that `change` deletes, if an insert is to follow.
pub fn keep(change: &Change, key: &Key, row: &Row, store: &mut Store) {
    let moves = header(change, "__debezium.newkey").is_some();
    let Some(Ok(text)) = moves.then(|| key.common_text()) else { return };
    let shape = row.shape.as_ref().map(|shape| shape.keep(store));
    store.put(&place(change.table, &text), |out| {
        out.put_bytes(&text);
        put_shape_id(shape, out);
        out.extend_from_slice(&row.bytes);
    });
}

/// A row that waits for an insert.
pub struct Waiting {
    pub row: Row<'static>,
    /// To be deleted once the insert is applied.
    pub place: StateKey,
}

pub fn find(
    change: &Change,
    shapes: &mut Shapes,
    store: &Store,
) -> Result<Option<Waiting>, StoreError> {
    let key = former_key(change);
    let Some(Ok(text)) = key.as_ref().map(Key::common_text) else { return Ok(None) };
    let place = place(change.table, &text);
    let Some(entry) = store.get(&place)? else { return Ok(None) };
    let mut reader = entry.reader();
    if *reader.bytes()? != *text {
        return Ok(None);
    }
    let shape = shapes.load(read_shape_id(&mut reader)?, store)?;
    Ok(Some(Waiting { row: Row { bytes: reader.0.to_vec().into(), shape }, place }))
}

fn header<'a>(change: &Change<'a>, name: &str) -> Option<&'a [u8]> {
    change.headers.iter().rfind(|header| header.name == name.as_bytes())?.value
}

fn place(table: usize, key: &[u8]) -> StateKey {
    let [high, low] = ((xxh3_64(key) % PLACES) as u16).to_be_bytes();
    StateKey::note(note::MOVED, &[table as u8, high, low])
}
