//! `fjall` writes a checksum of each manifest and of each table's file, and checks neither when it
//! opens. One wrong bit in a manifest can drop a table's rows without an error.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use memchr::memmem;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::table::StoreError;
use crate::table::codec::Reader;

/// Reads the whole of a closed database. One that does not exist yet is sound.
pub(super) fn verify(database: &Path) -> Result<(), StoreError> {
    for keyspace in paths_in(&database.join("keyspaces"))? {
        let manifest = manifest(&keyspace)?;
        for table in paths_in(&keyspace.join("tables"))? {
            // A crash leaves files that no manifest lists. A listed one is missed on opening.
            if !is_listed(&table, &manifest)? {
                fs::remove_file(table)?;
            }
        }
    }
    Ok(())
}

/// The file `current` holds the number and the checksum of the manifest that is in force.
fn manifest(keyspace: &Path) -> Result<Vec<u8>, StoreError> {
    let current = fs::read(keyspace.join("current"))?;
    let mut current = Reader(&current);
    let (Ok(number), Ok(checksum)) = (current.array(), current.array()) else {
        return Err(StoreError::damaged());
    };
    let manifest = fs::read(keyspace.join(format!("v{}", u64::from_le_bytes(number))))?;
    match xxh3_128(&manifest) == u128::from_le_bytes(checksum) {
        true => Ok(manifest),
        false => Err(StoreError::damaged()),
    }
}

/// A manifest has each table's number, a zero, and the checksum of its file.
fn is_listed(table: &Path, manifest: &[u8]) -> io::Result<bool> {
    let number = table.file_name().and_then(|name| name.to_str()?.parse::<u64>().ok());
    let Some(number) = number else { return Ok(false) };
    let entry = [&number.to_le_bytes()[..], &[0], &checksum_of(table)?.to_le_bytes()].concat();
    Ok(memmem::find(manifest, &entry).is_some())
}

fn checksum_of(path: &Path) -> io::Result<u128> {
    let mut hasher = Xxh3Default::new();
    io::copy(&mut BufReader::with_capacity(256 << 10, File::open(path)?), &mut hasher)?;
    Ok(hasher.digest128())
}

fn paths_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
