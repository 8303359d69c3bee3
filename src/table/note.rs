//! What operators keep beside their rows. Each kind of note is stored under its byte.

use super::store::{StateKey, Store, StoreError};

/// A changelog row's sequence, where the row itself does not hold all of it.
pub const SEQUENCE: u8 = b's';
/// The primary key that came under a Kafka key, and the reverse.
pub const ROW_OF_KEY: u8 = b'k';
pub const KEY_OF_ROW: u8 = b'r';
/// Present if those two were kept from the first row on.
pub const KEYS_ARE_NOTED: u8 = b'a';
/// A deleted row that is about to come back under another key.
pub const MOVED: u8 = b'v';
/// The key in Connect's wrapper that a row first came under.
pub const FIRST_SPELLING: u8 = b'w';
/// How far a join has brought rows that were stored as they were spelled up to date.
pub const UPGRADE: u8 = b'u';
/// The tables of a join that have met a left row.
pub const MET: u8 = b'm';

pub fn has_rows(store: &Store) -> Result<bool, StoreError> {
    Ok(!store.scan(&StateKey::rows(), &StateKey::rows(), 1)?.is_empty())
}
