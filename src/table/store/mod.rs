//! A task's state: recent changes in memory, over an optional store on disk.
//!
//! The store is a cache of a log that the caller keeps. Changes are handed out for that log
//! first, and reach the disk only when the caller can say how far into the log they go.

mod index;
mod keys;

use std::cell::RefCell;
use std::io;

use fjall::Slice;
use foldhash::HashMap;
use index::RecentIndex;
pub use keys::{RowId, StateKey};

use super::codec::{Malformed, Reader};

/// The first byte of every value.
const VERSION: u8 = 1;
/// What the maps and the allocator add to an entry's own bytes.
const ENTRY_OVERHEAD: usize = 130;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The disk's copy is of no more use. The log can replace it.
    #[error("{0}")]
    Disk(String),
    /// No file can be opened, which says nothing about the disk's copy.
    #[error("{0}. Raise the limit on open files, as with `ulimit -n`")]
    OutOfFiles(io::Error),
    /// The log itself holds what cannot be read.
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl StoreError {
    pub fn damaged() -> Self {
        Self::Disk("its files are damaged".into())
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        // These have no `ErrorKind`, and the same numbers on every Unix.
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        match error.raw_os_error() {
            Some(ENFILE | EMFILE) => Self::OutOfFiles(error),
            _ => Self::Disk(error.to_string()),
        }
    }
}

pub type Keys<'a> = Box<dyn Iterator<Item = Result<Slice, StoreError>> + 'a>;

pub trait Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>, StoreError>;
    /// Those that start with `prefix` and follow `after`, in order.
    fn keys(&self, prefix: &[u8], after: &[u8]) -> Keys<'_>;
    /// All or nothing. `changes` ascend by key.
    fn write(&self, changes: Vec<(Slice, Option<Slice>)>) -> Result<(), StoreError>;
}

/// A value of the known version.
#[derive(Clone, Debug)]
pub struct Stored(Slice);

impl Stored {
    pub fn reader(&self) -> Reader<'_> {
        Reader(&self.0[1..])
    }
}

struct Change {
    /// `None` hides what the disk has.
    value: Option<Slice>,
    /// The number of its last change, if that was made here and not replayed.
    change: Option<u64>,
}

#[derive(Default)]
pub struct Store {
    disk: Option<Box<dyn Disk>>,
    recent: HashMap<Slice, Change>,
    recent_index: RefCell<RecentIndex>,
    recent_bytes: usize,
    /// The newest value of each key that the log lacks. Their numbers follow `logged`.
    unlogged: Vec<(Slice, Option<Slice>)>,
    logged: u64,
    unlogged_bytes: usize,
    buffer: Vec<u8>,
}

impl Store {
    pub fn on(disk: impl Disk + 'static) -> Self {
        Self { disk: Some(Box::new(disk)), ..Self::default() }
    }

    pub fn get(&self, key: &StateKey) -> Result<Option<Stored>, StoreError> {
        let value = match (self.recent.get(&**key), &self.disk) {
            (Some(entry), _) => entry.value.clone(),
            (None, Some(disk)) => disk.get(key)?,
            (None, None) => None,
        };
        match value {
            Some(value) if value.first() != Some(&VERSION) => Err(Malformed.into()),
            value => Ok(value.map(Stored)),
        }
    }

    pub fn put(&mut self, key: &StateKey, write: impl FnOnce(&mut Vec<u8>)) {
        self.buffer.clear();
        self.buffer.push(VERSION);
        write(&mut self.buffer);
        self.set(key, Some(Slice::new(&self.buffer)), false);
    }

    pub fn delete(&mut self, key: &StateKey) {
        self.set(key, None, false);
    }

    /// Takes one change that is read back from the log.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        if !keys::is_known(key) || value.is_some_and(|value| value.first() != Some(&VERSION)) {
            return Err(Malformed);
        }
        self.set(key, value.map(Slice::new), true);
        Ok(())
    }

    fn set(&mut self, key: &[u8], value: Option<Slice>, is_logged: bool) {
        let key = Slice::new(key);
        let size = |value: &Option<Slice>| value.as_ref().map_or(0, |value| value.len());
        if keys::is_index(&key) {
            self.recent_index.get_mut().set(key.clone(), value.is_some(), self.recent.len());
        }
        let entry = self.recent.entry(key.clone()).or_insert_with(|| {
            self.recent_bytes += key.len() + ENTRY_OVERHEAD;
            Change { value: None, change: None }
        });
        self.recent_bytes = self.recent_bytes + size(&value) - size(&entry.value);
        if !is_logged {
            self.unlogged_bytes += size(&value);
            match entry.change.and_then(|number| number.checked_sub(self.logged)) {
                Some(index) => {
                    let replaced = &mut self.unlogged[index as usize].1;
                    self.unlogged_bytes -= size(replaced);
                    replaced.clone_from(&value);
                }
                None => {
                    self.unlogged_bytes += key.len();
                    entry.change = Some(self.logged + self.unlogged.len() as u64);
                    self.unlogged.push((key, value.clone()));
                }
            }
        }
        entry.value = value;
    }

    /// Up to `limit` keys that start with `prefix` and follow `after`, in order.
    pub fn scan(
        &self,
        prefix: &[u8],
        after: &[u8],
        limit: usize,
    ) -> Result<Vec<Slice>, StoreError> {
        let mut keys = self.scan_recent(prefix, after, limit);
        let Some(disk) = &self.disk else { return Ok(keys) };
        let last_needed = keys.get(limit - 1).cloned();
        let enough = keys.len() + limit;
        for key in disk.keys(prefix, after) {
            let key = key?;
            if keys.len() == enough || last_needed.as_ref().is_some_and(|last| key > *last) {
                break;
            }
            if !self.recent.contains_key(&key) {
                keys.push(key);
            }
        }
        keys.sort();
        keys.truncate(limit);
        Ok(keys)
    }

    /// Only index keys are kept in order. Any other prefix costs a walk over all that is recent.
    fn scan_recent(&self, prefix: &[u8], after: &[u8], limit: usize) -> Vec<Slice> {
        if keys::is_index(prefix) {
            let mut index = self.recent_index.borrow_mut();
            let keys = index.after(after);
            return keys.take_while(|key| key.starts_with(prefix)).take(limit).cloned().collect();
        }
        let live = self.recent.iter().filter(|(_, entry)| entry.value.is_some());
        let live =
            live.map(|(key, _)| key).filter(|key| key.starts_with(prefix) && ***key > *after);
        let mut keys: Vec<_> = live.collect();
        if keys.len() > limit {
            keys.select_nth_unstable(limit);
            keys.truncate(limit);
        }
        keys.sort_unstable();
        keys.into_iter().cloned().collect()
    }

    /// Hands out the newest value of each key that has changed since the last call. After an
    /// error the store is ahead of its log, and must be dropped.
    pub fn log_changes<E>(
        &mut self,
        mut log: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.unlogged_bytes = 0;
        self.logged += self.unlogged.len() as u64;
        self.unlogged.drain(..).try_for_each(|(key, value)| log(&key, value.as_deref()))
    }

    pub fn unlogged_bytes(&self) -> usize {
        self.unlogged_bytes
    }

    /// The memory that `spill` would free.
    pub fn recent_bytes(&self) -> usize {
        self.recent_bytes
    }

    /// Moves all changes to the disk, with `place`, in one atomic write.
    pub fn spill(&mut self, place: impl FnOnce(&mut Vec<u8>)) -> Result<(), StoreError> {
        assert!(self.unlogged.is_empty(), "the disk must never be ahead of the log");
        let mut value = vec![VERSION];
        place(&mut value);
        self.set(&StateKey::place(), Some(value.into()), true);
        let Some(disk) = &self.disk else { return Ok(()) };
        let mut changes: Vec<_> = self.recent.drain().map(|(key, new)| (key, new.value)).collect();
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.recent_index.take();
        self.recent_bytes = 0;
        disk.write(changes)
    }
}
