//! The directory that holds a task's local copy of its state.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempDir};
use tracing::warn;

use crate::table::StoreError;

const TEMPORARY_PREFIX: &str = "kafka2pulsar-state-";
/// Rows are users' data, so nobody else may list the directory.
const PRIVATE: u32 = 0o700;
const LOCK: &str = "lock";

/// Ours alone until it is dropped.
pub struct Directory {
    path: PathBuf,
    /// Removes the directory. What it cannot is removed by the next run.
    temporary: Option<TempDir>,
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
                Some(lock) => return Ok(Self { path, temporary: None, _lock: lock }),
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
        let private = Permissions::from_mode(PRIVATE);
        let made =
            Builder::new().prefix(TEMPORARY_PREFIX).permissions(private).tempdir_in(parent)?;
        let path = made.path().to_owned();
        // Under its final name, the file is never seen unlocked while we live.
        let lock = lock(&path, "new-lock")?.ok_or(io::ErrorKind::WouldBlock)?;
        fs::rename(path.join("new-lock"), path.join(LOCK))?;
        Ok(Self { path, temporary: Some(made), _lock: lock })
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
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

/// `None` if another holds it.
fn lock(directory: &Path, name: &str) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(directory)?;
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
