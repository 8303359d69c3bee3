//! Which row each key of the database stands for, where `primary-key` names other columns.
//!
//! An update may change those columns, and a delete may leave them out. Debezium's Kafka key then
//! is all that leads to the stored row.

use crate::table::note::{self, has_rows};
use crate::table::store::{RowId, StateKey, Store, StoreError};

const ONE: u8 = 0;
const SEVERAL: u8 = 1;

pub enum Known {
    /// The primary key of its row.
    Row(Vec<u8>),
    /// A row of another key has taken its primary key since, as when two rows swap theirs.
    Replaced,
    NoRow,
    /// Several rows have come under it, or the state has rows whose keys were not noted.
    Unknown,
}

pub struct SourceKeys {
    /// Whether every stored row has been noted.
    is_complete: bool,
    is_saved: bool,
}

impl SourceKeys {
    pub fn open(store: &Store) -> Result<Self, StoreError> {
        let is_saved = store.get(&complete())?.is_some();
        Ok(Self { is_complete: is_saved || !has_rows(store)?, is_saved })
    }

    pub fn find(&self, key: &RowId, store: &Store) -> Result<Known, StoreError> {
        let Some(entry) = store.get(&row_of(key))? else {
            return Ok(if self.is_complete { Known::NoRow } else { Known::Unknown });
        };
        let mut reader = entry.reader();
        if reader.byte()? == SEVERAL {
            return Ok(Known::Unknown);
        }
        let owner = store.get(&key_of(&RowId::of(reader.0)))?;
        let is_owner = owner.is_some_and(|owner| owner.reader().0 == key.as_stored());
        Ok(if is_owner { Known::Row(reader.0.to_vec()) } else { Known::Replaced })
    }

    pub fn bind(&mut self, key: &RowId, primary_key: &[u8], store: &mut Store) {
        if self.is_complete && !std::mem::replace(&mut self.is_saved, true) {
            store.put(&complete(), |_| {});
        }
        store.put(&row_of(key), |out| out.extend([ONE].iter().chain(primary_key)));
        store.put(&key_of(&RowId::of(primary_key)), |out| out.extend(key.as_stored()));
    }

    /// For a key that is only for partitioning, as `message.key.columns` may make it.
    pub fn mark_shared(&self, key: &RowId, store: &mut Store) {
        store.put(&row_of(key), |out| out.push(SEVERAL));
    }

    pub fn is_shared(&self, key: &RowId, store: &Store) -> Result<bool, StoreError> {
        Ok(store.get(&row_of(key))?.is_some_and(|entry| entry.reader().0 == [SEVERAL]))
    }

    pub fn unbind(&self, key: &RowId, primary_key: &[u8], store: &mut Store) {
        store.delete(&row_of(key));
        store.delete(&key_of(&RowId::of(primary_key)));
    }
}

fn row_of(key: &RowId) -> StateKey {
    StateKey::note(note::ROW_OF_KEY, key.as_stored())
}

fn key_of(row: &RowId) -> StateKey {
    StateKey::note(note::KEY_OF_ROW, row.as_stored())
}

fn complete() -> StateKey {
    StateKey::note(note::KEYS_ARE_NOTED, &[])
}
