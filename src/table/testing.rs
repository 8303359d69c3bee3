//! An operator with its store and log, which tests feed, restart and read as JSON.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use fastrand::Rng;
use fjall::Slice;
use serde_json::Value as Json;

use super::shape::avro_schema;
use super::{
    Change, Datum, Disk, Keys, Operator, OperatorSettings, Output, StateKey, Store, StoreError,
    TableError, new_operator,
};
use crate::convert::format::avro::testing::datum;
pub use crate::convert::format::avro::testing::record;
use crate::convert::format::{Format, Formats};
use crate::model::{Header, Properties, Schema};

#[derive(Clone, Debug)]
pub struct Payload {
    pub bytes: Vec<u8>,
    pub schema: Option<Arc<Schema>>,
}

impl Payload {
    pub fn text(text: impl ToString) -> Self {
        Self { bytes: text.to_string().into_bytes(), schema: None }
    }

    /// Written by Apache's library.
    pub fn avro(schema: &Json, value: &Json) -> Self {
        let bytes = datum(schema, value);
        let schema = Some(avro_schema(schema, "a test's schema".into()));
        Self { bytes, schema }
    }

    fn datum(&self) -> Datum<'_> {
        Datum { bytes: &self.bytes, schema: self.schema.as_ref() }
    }
}

/// Avro is read by Apache's library, and must have no byte to spare.
pub fn as_json(Datum { mut bytes, schema }: Datum) -> Json {
    let Some(schema) = schema else { return serde_json::from_slice(bytes).unwrap() };
    let schema = apache_avro::Schema::parse_str(str::from_utf8(&schema.data).unwrap()).unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    let value = reader.read_value(&mut bytes).unwrap();
    assert!(bytes.is_empty());
    value.try_into().unwrap()
}

#[derive(Clone, Debug, Default)]
pub struct Input {
    pub table: usize,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    pub headers: Vec<(String, Option<String>)>,
    pub time_ms: u64,
    pub offset: usize,
}

impl Input {
    pub fn of(table: usize, key: &str, value: impl Into<Option<Payload>>) -> Self {
        Self { table, key: Some(Payload::text(key)), value: value.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub key: String,
    pub kind: Option<&'static str>,
    pub value: Option<Json>,
    pub headers: Vec<(String, Option<String>)>,
    pub time_ms: u64,
    /// Of the input that caused it.
    pub offset: usize,
}

impl Seen {
    fn of(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            key: text(output.key.unwrap().bytes),
            kind: output.kind.map(|kind| kind.name()),
            value: output.value.map(as_json),
            headers: output.headers.iter().map(|it| (text(it.name), it.value.map(text))).collect(),
            time_ms: output.time_ms.unwrap(),
            offset: output.origin.iter().next().map_or(0, |(_, offset)| offset.parse().unwrap()),
        }
    }
}

/// What a compacted state topic holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log(pub BTreeMap<Vec<u8>, Vec<u8>>);

impl Log {
    /// A line for each record: its key, a space and its value, both in base64.
    pub fn from_sample(text: &str) -> Self {
        let decode = |text| base64_simd::STANDARD.decode_to_vec(text).unwrap();
        let records = text.lines().map(|line| line.split_once(' ').unwrap());
        Self(records.map(|(key, value)| (decode(key), decode(value))).collect())
    }

    /// The rest is in the format of the first release, which passes over notes.
    pub fn without_notes(&self) -> Self {
        let note = StateKey::note(0, &[]);
        let mut rest = self.clone();
        rest.0.retain(|key, _| !key.starts_with(&note[..note.len() - 1]));
        rest
    }

    pub fn append(&mut self, store: &mut Store) {
        let appended = store.log_changes(|key, value| {
            match value {
                Some(value) => self.0.insert(key.to_vec(), value.to_vec()),
                None => self.0.remove(key),
            };
            Ok::<(), ()>(())
        });
        appended.unwrap();
    }

    pub fn replay_into(&self, mut store: Store) -> Store {
        self.0.iter().for_each(|(key, value)| store.replay(key, Some(value)).unwrap());
        store
    }
}

/// Clones share their contents, so one outlasts its store.
#[derive(Clone, Default)]
pub struct MemoryDisk(Rc<RefCell<BTreeMap<Slice, Slice>>>);

impl Disk for MemoryDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>, StoreError> {
        Ok(self.0.borrow().get(key).cloned())
    }

    fn keys(&self, prefix: &[u8], after: &[u8]) -> Keys<'_> {
        let entries = self.0.borrow();
        let keys = entries.keys().filter(|key| key.starts_with(prefix) && ***key > *after);
        Box::new(Vec::from_iter(keys.cloned().map(Ok)).into_iter())
    }

    fn write(&self, changes: Vec<(Slice, Option<Slice>)>) -> Result<(), StoreError> {
        for (key, value) in changes {
            match value {
                Some(value) => self.0.borrow_mut().insert(key, value),
                None => self.0.borrow_mut().remove(&key),
            };
        }
        Ok(())
    }
}

pub struct Rig {
    settings: OperatorSettings,
    formats: Formats,
    operator: Box<dyn Operator>,
    store: Store,
    pub log: Log,
    /// Restarts the operator now and then, also in the middle of a change.
    chaos: Option<Rng>,
    has_disk: bool,
}

impl Rig {
    pub fn new(settings: OperatorSettings, key: Format, value: Format) -> Self {
        let (formats, store) = (Formats::new(key, value), Store::default());
        let operator = new_operator(&settings, &formats, &store).unwrap();
        Self {
            settings,
            formats,
            operator,
            store,
            log: Log::default(),
            chaos: None,
            has_disk: false,
        }
    }

    pub fn with_chaos(mut self, seed: u64) -> Self {
        (self.chaos, self.has_disk) = (Some(Rng::with_seed(!seed)), seed.is_multiple_of(2));
        if self.has_disk {
            self.store = Store::on(MemoryDisk::default());
        }
        self
    }

    pub fn with_log(mut self, log: Log) -> Self {
        self.log = log;
        self.restart();
        self
    }

    fn restart(&mut self) {
        match self.has_disk {
            true => self.store.spill(|_| {}).unwrap(),
            false => self.store = self.log.replay_into(Store::default()),
        }
        self.operator = new_operator(&self.settings, &self.formats, &self.store).unwrap();
    }

    fn commit(&mut self) {
        self.log.append(&mut self.store);
        if self.chaos.as_mut().is_some_and(|rng| rng.u8(..12) == 0) {
            self.restart();
        }
    }

    /// Stops after the first page of outputs. An error is the kind of a bad record, which must
    /// have emitted and changed nothing.
    pub fn start(&mut self, input: &Input) -> Result<Vec<Seen>, &'static str> {
        let headers = input.headers.iter().map(|(name, value)| Header {
            name: name.as_bytes(),
            value: value.as_deref().map(str::as_bytes),
        });
        let mut origin = Properties::default();
        origin.push("offset", &input.offset.to_string());
        let change = Change {
            table: input.table,
            key: input.key.as_ref().map(Payload::datum),
            raw_key: None,
            value: input.value.as_ref().map(Payload::datum),
            headers: &headers.collect::<Vec<_>>(),
            time_ms: Some(input.time_ms),
            origin: &origin,
        };
        let mut seen = Vec::new();
        match self.operator.apply(&change, &mut self.store, &mut |it| seen.push(Seen::of(it))) {
            Ok(_) => self.commit(),
            Err(TableError::Store(error)) => panic!("{error}"),
            Err(TableError::Bad(bad)) => {
                assert_eq!((seen.len(), self.store.unlogged_bytes()), (0, 0), "{bad}");
                return Err(bad.kind);
            }
        }
        Ok(seen)
    }

    pub fn finish(&mut self) -> Vec<Seen> {
        let mut seen = Vec::new();
        while self.operator.is_busy() {
            self.operator.resume(&mut self.store, &mut |it| seen.push(Seen::of(it))).unwrap();
            self.commit();
        }
        seen
    }

    pub fn push(&mut self, input: &Input) -> Result<Vec<Seen>, &'static str> {
        Ok([self.start(input)?, self.finish()].concat())
    }

    /// Each output as "KEY KIND VALUE", or the kind of the bad record.
    pub fn lines(&mut self, input: &Input) -> Vec<String> {
        self.push(input).map_or_else(|kind| vec![kind.to_owned()], |seen| lines(&seen))
    }
}

pub fn lines(seen: &[Seen]) -> Vec<String> {
    let line = |Seen { key, kind, value, .. }: &Seen| {
        let mut value = value.clone();
        value.iter_mut().for_each(Json::sort_all_objects);
        let value = value.map_or("tombstone".into(), |value| value.to_string());
        let words = [Some(&**key), *kind, Some(&value)];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    seen.iter().map(line).collect()
}

/// Debezium's events for a row that is created, and whose `id` then changes from 1 to 2.
pub fn key_change() -> [Input; 3] {
    let key = |id: u8| format!(r#"{{"id":{id}}}"#);
    let event = |id, op, bio: Option<&str>, header: Option<(&str, u8)>| {
        let after = bio.map(|bio| serde_json::json!({"id": id, "code": "a", "bio": bio}));
        let event = Payload::text(serde_json::json!({"op": op, "after": after}));
        let headers = header.map(|(name, other)| (name.into(), Some(key(other))));
        Input { headers: Vec::from_iter(headers), ..Input::of(0, &key(id), event) }
    };
    [
        event(1, "c", Some("long"), None),
        event(1, "d", None, Some(("__debezium.newkey", 2))),
        event(2, "c", Some(super::DEFAULT_PLACEHOLDER), Some(("__debezium.oldkey", 1))),
    ]
}
