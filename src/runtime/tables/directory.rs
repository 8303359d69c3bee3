//! The directory that holds a task's local copy of its state.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tracing::warn;

use crate::table::StoreError;

const TEMPORARY_PREFIX: &str = "kafka2pulsar-state-";
const LOCK: &str = "lock";

/// Ours alone until it is dropped.
pub(super) struct Directory {
    path: PathBuf,
    pub is_temporary: bool,
    _lock: File,
}

impl Directory {
    /// With no `wanted` path, or one that a stalled instance still holds, a temporary one.
    pub fn claim(wanted: Option<PathBuf>) -> Result<Self, String> {
        let failed = |path: &Path, error: io::Error| {
            let cause = match error.into() {
                error @ StoreError::OutOfFiles(_) => error.to_string(),
                error => format!("{error}. Give --state-dir a writable directory"),
            };
            format!("cannot keep state in {}: {cause}", path.display())
        };
        if let Some(path) = wanted {
            match lock(&path, LOCK).map_err(|error| failed(&path, error))? {
                Some(lock) => return Ok(Self { path, is_temporary: false, _lock: lock }),
                None => {
                    warn!("{} is in use, so a temporary directory takes its place", path.display())
                }
            }
        }
        let parent = std::env::temp_dir();
        Self::temporary(&parent).map_err(|error| failed(&parent, error))
    }

    fn temporary(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let path = parent.join(format!("{TEMPORARY_PREFIX}{}", uuid::Uuid::new_v4().simple()));
        // Under its final name, the file is never seen unlocked while we live.
        let lock = lock(&path, "new-lock")?.ok_or(io::ErrorKind::WouldBlock)?;
        fs::rename(path.join("new-lock"), path.join(LOCK))?;
        Ok(Self { path, is_temporary: true, _lock: lock })
    }

    pub fn store(&self) -> PathBuf {
        self.path.join("store")
    }

    /// The store must be closed.
    pub fn clear(&self) -> Result<(), String> {
        let store = self.store();
        match fs::remove_dir_all(&store).or_else(|error| fs::remove_file(&store).or(Err(error))) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(format!("cannot remove {}: {error}", store.display()))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if self.is_temporary {
            // What stays is removed by the next run.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// `None` if another holds it. Rows are users' data, so nobody else may list the directory.
fn lock(directory: &Path, name: &str) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let file = File::create(directory.join(name))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// A process that is killed leaves its temporary directories behind, unlocked.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let lock = entry.path().join(LOCK);
        let is_ours =
            entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) && lock.is_file();
        if is_ours && File::open(lock).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_only_the_temporary_directories_that_nobody_holds() {
        let parent = tempfile::tempdir().unwrap();
        let held = Directory::temporary(parent.path()).unwrap();
        let abandoned = parent.path().join(format!("{TEMPORARY_PREFIX}old"));
        let unrelated = parent.path().join("other");
        for path in [&abandoned, &unrelated] {
            lock(path, LOCK).unwrap();
        }
        drop(Directory::temporary(parent.path()).unwrap());
        assert!(held.path.exists() && unrelated.exists());
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 2);
    }
}
