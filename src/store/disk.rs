//! The local copy of a task's state, in `fjall`.
//!
//! Changes arrive as whole sorted files, and there is no journal to replay. Every file is checked on
//! opening, so a damaged directory gives an error, and never a state with a hole in it.

use std::cell::RefCell;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use fjall::config::{
    BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry,
    PartitioningPolicy, PinningPolicy,
};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, Slice};
use quick_cache::unsync::{Cache, DefaultLifecycle};

use super::checksums;
use crate::table::{Disk, Keys, StoreError};

/// Holds the filters and indexes of a few of the files that we write.
const SMALLEST_ROOMY_SHARD: usize = 2 << 20;

pub struct FjallDisk {
    state: Keyspace,
    /// Rows that were read since the last write. Even from a cached block, `fjall` finds one only
    /// after a look at the filter of every newer file.
    rows: RefCell<Cache<Slice, Slice, RowBytes, foldhash::fast::RandomState>>,
    _database: Database,
}

#[derive(Clone)]
struct RowBytes;

impl RowBytes {
    const OVERHEAD: usize = 100;
}

impl quick_cache::Weighter<Slice, Slice> for RowBytes {
    fn weight(&self, key: &Slice, value: &Slice) -> u64 {
        (key.len() + value.len() + Self::OVERHEAD) as u64
    }
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
                error.into()
            }
            fjall::Error::Unrecoverable | fjall::Error::Storage(fjall::LsmError::Unrecoverable) => {
                Self::damaged()
            }
            other => Self::Disk(format!("{other:?}")),
        }
    }
}

impl FjallDisk {
    pub fn open(directory: &Path, cache_bytes: usize) -> Result<Self, StoreError> {
        checksums::verify(directory)?;
        let (row_bytes, block_bytes) = (cache_bytes / 4, cache_bytes / 4 * 3);
        let (count, hasher) = (row_bytes / (2 * RowBytes::OVERHEAD), Default::default());
        let rows =
            Cache::with(count, row_bytes as u64, RowBytes, hasher, DefaultLifecycle::default());
        guarded(|| {
            let database = Database::builder(directory)
                .cache_size(block_bytes as u64)
                .worker_threads(1)
                .max_cached_files(Some(64))
                .open()?;
            let state = database.keyspace("state", || options(block_bytes))?;
            Ok(Self { state, rows: rows.into(), _database: database })
        })
    }
}

impl Disk for FjallDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>, StoreError> {
        let mut rows = self.rows.borrow_mut();
        if let Some(value) = rows.get(key) {
            return Ok(Some(value.clone()));
        }
        // A copy, as the value would keep its whole block.
        let value = guarded(|| self.state.get(key))?.map(|value| Slice::new(&value));
        Ok(value.inspect(|value| rows.insert(Slice::new(key), value.clone())))
    }

    fn keys(&self, prefix: &[u8], after: &[u8]) -> Keys<'_> {
        let (_, end) = fjall::util::prefix_to_range(prefix);
        let mut entries = self.state.range((Bound::Excluded(Slice::new(after)), end));
        Box::new(std::iter::from_fn(move || {
            guarded(|| entries.next().map(|entry| entry.key()).transpose()).transpose()
        }))
    }

    fn write(&self, changes: Vec<(Slice, Option<Slice>)>) -> Result<(), StoreError> {
        self.rows.borrow_mut().clear();
        guarded(|| {
            let mut file = self.state.start_ingestion()?;
            for (key, value) in changes {
                match value {
                    Some(value) => file.write(key, value)?,
                    None => file.write_tombstone(key)?,
                }
            }
            file.finish()
        })
    }
}

/// A lookup needs each file's filter and index. A whole one is the quickest to search, but one that
/// is neither pinned nor cached is read again for every row, which is ten times as slow. So they
/// are whole only where they are sure to stay in memory, and are otherwise cut into blocks.
fn options(cache_bytes: usize) -> KeyspaceCreateOptions {
    // `fjall` pins nothing of a file that we write until it has merged that, and caches only what
    // fits a shard, of which it makes four for each core.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let are_cut = cache_bytes / (4 * cores) < SMALLEST_ROOMY_SHARD;
    let by_level = || PartitioningPolicy::new([are_cut, are_cut, are_cut, true]);
    let bloom = FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(12.0));
    KeyspaceCreateOptions::default()
        .filter_policy(FilterPolicy::all(bloom))
        .filter_block_partitioning_policy(by_level())
        .index_block_partitioning_policy(by_level())
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
}

/// `fjall` answers some kinds of damage with a panic.
fn guarded<T>(work: impl FnOnce() -> fjall::Result<T>) -> Result<T, StoreError> {
    let result = catch_unwind(AssertUnwindSafe(work));
    Ok(result.map_err(|_| StoreError::damaged())??)
}
