use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use fjall::Slice;

use super::*;
use crate::table::codec::Malformed;
use crate::table::testing::Log;
use crate::table::{Disk, RowId, StateKey, Store, StoreError};

fn open(directory: &Path) -> Result<Store, StoreError> {
    Ok(Store::on(FjallDisk::open(directory, 1 << 20)?))
}

fn key(foreign: u8, left: u8) -> StateKey {
    StateKey::referrer(1, &RowId::of(&[foreign]), &RowId::of(&[left]))
}

fn value_of(store: &Store, key: &StateKey) -> Result<Option<u8>, StoreError> {
    Ok(store.get(key)?.map(|stored| stored.reader().0[0]))
}

#[test]
fn memory_and_disk_together_act_as_one_map() {
    let (directory, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(1));
    let mut store = open(directory.path()).unwrap();
    let (mut model, mut log) = (BTreeMap::new(), Log::default());
    for step in 1..=3000 {
        let (foreign, left, value) = (rng.u8(253..), rng.u8(..30), rng.u8(..));
        if rng.bool() {
            store.put(&key(foreign, left), |out| out.push(value));
            model.insert((foreign, left), value);
        } else {
            store.delete(&key(foreign, left));
            model.remove(&(foreign, left));
        }
        if step % 150 == 0 {
            log.append(&mut store);
            assert_eq!(log.0.len(), model.len());
            store.spill(|_| {}).unwrap();
        }
        if step % 900 == 0 {
            drop(store);
            store = open(directory.path()).unwrap();
        }
        let (foreign, left, limit) = (rng.u8(253..), rng.u8(..30), rng.usize(1..8));
        let found = value_of(&store, &key(foreign, left)).unwrap();
        assert_eq!(found.as_ref(), model.get(&(foreign, left)));
        let prefix = StateKey::referrers(1, &RowId::of(&[foreign]));
        let found = store.scan(&prefix, &key(foreign, left), limit).unwrap();
        let expected = model.range((foreign, left + 1)..=(foreign, u8::MAX)).take(limit);
        let expected: Vec<_> = expected.map(|(at, _)| Slice::new(&key(at.0, at.1))).collect();
        assert_eq!(found, expected, "step {step}");
    }
}

#[test]
fn rows_are_listed_in_order_from_memory_and_disk() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path()).unwrap();
    let row = |id| StateKey::row(0, &RowId::of(&[id]));
    [1, 3, 5].into_iter().for_each(|id| store.put(&row(id), |_| {}));
    Log::default().append(&mut store);
    store.spill(|_| {}).unwrap();
    [7, 6, 4, 2].into_iter().for_each(|id| store.put(&row(id), |_| {}));
    store.delete(&row(3));
    let found = store.scan(&StateKey::rows(), &row(1), 3).unwrap();
    assert_eq!(found, [2, 4, 5].map(|id| Slice::new(&row(id))));
}

#[test]
fn an_entry_of_another_version_is_refused() {
    let mut store = Store::default();
    assert_eq!(store.replay(&key(1, 1), Some(&[2])), Err(Malformed));
    assert_eq!(store.replay(b"unknown", Some(&[1])), Err(Malformed));
}

#[test]
fn a_directory_of_a_later_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let disk = FjallDisk::open(directory.path(), 1 << 20).unwrap();
    disk.write(vec![(Slice::new(&StateKey::place()), Some(Slice::new(&[2])))]).unwrap();
    let found = Store::on(disk).get(&StateKey::place());
    assert!(matches!(found, Err(StoreError::Malformed(_))));
}

/// The other keys are in the operators' samples.
#[test]
fn keys_are_those_of_format_1() {
    assert_eq!([&*StateKey::keys_differ(), &*StateKey::place()], [b"zk", b"zp"]);
    let row = |length| StateKey::row(2, &RowId::of(&vec![b'a'; length])).to_vec();
    assert_eq!(row(254), [b"r\x02\xfe".as_slice(), &[b'a'; 254]].concat());
    let digest = openssl::sha::sha256(&[b'a'; 255]);
    assert_eq!(row(255), [b"r\x02\xff".as_slice(), &digest].concat());
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Three writes, of which each adds ten rows and moves the place on.
fn fill(directory: &Path) {
    let mut store = open(directory).unwrap();
    for round in 1..=3 {
        (0..10).for_each(|left| store.put(&key(round, left), |out| out.push(left)));
        Log::default().append(&mut store);
        store.spill(|out| out.push(round)).unwrap();
    }
}

#[test]
fn one_wrong_bit_in_a_manifest_or_a_table_is_found_on_opening() {
    let directory = tempfile::tempdir().unwrap();
    fill(directory.path());
    let keyspace = directory.path().join("keyspaces/1");
    let newest = std::fs::read(keyspace.join("current")).unwrap()[0];
    let flipped = |path: &Path, byte: usize| {
        let sound = std::fs::read(path).unwrap();
        let mut damaged = sound.clone();
        damaged[byte] ^= 1;
        std::fs::write(path, damaged).unwrap();
        let is_refused = open(directory.path()).is_err();
        std::fs::write(path, sound).unwrap();
        is_refused
    };
    let manifest = keyspace.join(format!("v{newest}"));
    for byte in 0..manifest.metadata().unwrap().len() {
        assert!(flipped(&manifest, byte as usize), "byte {byte}");
    }
    for table in files(&keyspace.join("tables")) {
        assert!(flipped(&table, 40), "{}", table.display());
    }
    assert_eq!(value_of(&open(directory.path()).unwrap(), &key(1, 2)).unwrap(), Some(2));
}

#[test]
fn a_damaged_directory_gives_an_error_or_an_earlier_state() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().skip(40).step_by(97).take(50).for_each(|byte| *byte ^= 4),
        Vec::clear,
    ];
    let original = tempfile::tempdir().unwrap();
    fill(original.path());
    let files = files(original.path());
    for (victim, damage) in
        files.iter().flat_map(|file| (0..4).map(move |n| (file, damages.get(n).copied())))
    {
        let copy = tempfile::tempdir().unwrap();
        for file in files.iter().filter(|file| *file != victim || damage.is_some()) {
            let path = copy.path().join(file.strip_prefix(original.path()).unwrap());
            let mut bytes = std::fs::read(file).unwrap();
            damage.iter().filter(|_| file == victim).for_each(|damage| damage(&mut bytes));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
        let Ok(store) = open(copy.path()) else { continue };
        let Ok(place) = value_of(&store, &StateKey::place()) else { continue };
        for (round, left) in (1..=3).flat_map(|round| (0..10).map(move |left| (round, left))) {
            let expected = (Some(round) <= place).then_some(left);
            let found = value_of(&store, &key(round, left)).unwrap_or(expected);
            assert_eq!(found, expected, "{}", victim.display());
        }
    }
}
