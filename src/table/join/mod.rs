//! One table enriched from others, by equal keys or by foreign keys.

mod result;
mod stored;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use result::Results;
use smallvec::SmallVec;
use stored::{FanOut, Headers, JoinRow, StoredKey, Trigger};

use super::codec::Malformed;
use super::debezium::{self, Action};
use super::json::quote;
use super::operator::{Applied, Change, Datum, Emit, Operator, Output, TableResult};
use super::row::{Key, Row, no_key};
use super::settings::{Envelope, HeadersFrom, JoinKind, JoinSettings, JoinTable};
use super::shape::{Shape, Shapes};
use super::store::{RowId, StateKey, Store, StoreError, Stored};
use crate::format::Format;
use crate::record::BadRecord;
use crate::schema::Schema;

const LEFT: usize = 0;
/// How much of a fan-out one call emits.
const PAGE_ROWS: usize = if cfg!(test) { 3 } else { 512 };
const PAGE_BYTES: usize = 1 << 20;

/// For each table, the entry or the row that takes part in one result.
type Entries = SmallVec<[Option<Stored>; 4]>;
type Rows<'a> = Vec<Option<JoinRow<'a>>>;
type References = SmallVec<[Option<RowId>; 2]>;

pub struct Join {
    kind: JoinKind,
    headers_from: HeadersFrom,
    is_avro: bool,
    tables: Vec<JoinTable>,
    shapes: Shapes,
    results: Results,
    is_busy: bool,
}

/// A new row, in the form that results hold it.
struct Upsert<'a> {
    value: Cow<'a, [u8]>,
    shape: Option<Rc<Shape>>,
    references: References,
}

enum Incoming<'a> {
    Upsert(Upsert<'a>),
    Delete,
    /// Debezium's tombstone repeats the delete before it, unless compaction has removed that.
    DeleteIfStored,
}

impl Operator for Join {
    fn is_busy(&self) -> bool {
        self.is_busy
    }

    fn lacks_schema(&self, table: usize) -> bool {
        self.results.lacks_schema(table)
    }

    fn expect_schema(&mut self, table: usize, schema: &Arc<Schema>, store: &mut Store) {
        let whole = self.shapes.of(schema);
        let Ok(avro) = whole.avro() else { return };
        let row = match self.tables[table].envelope {
            Envelope::None => avro.is_record().then(|| whole.clone()),
            Envelope::Debezium => {
                avro.record_field("after").and_then(|node| self.shapes.part(&whole, node).ok())
            }
        };
        if let Some(shape) = row.filter(|_| self.lacks_schema(table)) {
            self.results.note_schema(table, shape.keep(store), store);
        }
    }

    fn apply(&mut self, change: &Change, store: &mut Store, emit: Emit) -> TableResult<Applied> {
        let Change { table, headers, mut time_ms, origin, .. } = *change;
        let JoinTable { key_format, envelope, .. } = self.tables[table];
        let key = Key::of(change, key_format, envelope, &mut self.shapes).ok_or_else(no_key)?;
        let id = RowId::of(&key.text()?);
        let incoming = self.read(change, &mut time_ms)?;

        let place = StateKey::row(table, &id);
        let is_foreign = self.is_foreign(table);
        let is_upsert = matches!(incoming, Incoming::Upsert(_));
        let old = if is_foreign && is_upsert { None } else { store.get(&place)? };
        let key = StoredKey { bytes: key.sent, shape: key.shape.map(|shape| shape.keep(store)) };
        let new = match &incoming {
            Incoming::DeleteIfStored if old.is_none() => return Ok(Applied::Done),
            Incoming::Delete | Incoming::DeleteIfStored => None,
            Incoming::Upsert(Upsert { value, shape, references }) => {
                let shape = shape.as_ref().map(|shape| shape.keep(store));
                if let Some(shape) = shape {
                    self.results.note_schema(table, shape, store);
                }
                let (headers, references) = (headers.into(), references.clone());
                Some(JoinRow { key, value, shape, time_ms, headers, references })
            }
        };
        match &new {
            Some(row) => store.put(&place, |out| row.write(out)),
            None if old.is_some() => store.delete(&place),
            None => {}
        }

        let trigger = Trigger { table, time_ms, headers, origin };
        if is_foreign {
            let first = StateKey::referrers(table, &id);
            self.fan_out(trigger, &id, &first, store, emit)?;
        } else {
            let old = JoinRow::read(&old)?;
            if table == LEFT {
                self.reindex(&id, old.as_ref(), new.as_ref(), store);
            }
            self.update(trigger, &id, key, [old, new], store, emit)?;
        }
        Ok(Applied::Done)
    }

    fn resume(&mut self, store: &mut Store, emit: Emit) -> Result<(), StoreError> {
        let entry = store.get(&StateKey::fan_out())?.ok_or(Malformed)?;
        let fan_out = FanOut::read(entry.reader())?;
        self.fan_out(fan_out.trigger(), &fan_out.id, fan_out.after, store, emit)
    }
}

impl Join {
    pub fn new(settings: JoinSettings, store: &Store) -> Result<Self, StoreError> {
        Ok(Self {
            kind: settings.kind,
            headers_from: settings.headers_from(),
            is_avro: settings.is_avro(),
            tables: settings.tables().cloned().collect(),
            shapes: Shapes::default(),
            results: Results::new(&settings, store)?,
            is_busy: store.get(&StateKey::fan_out())?.is_some(),
        })
    }

    fn is_foreign(&self, table: usize) -> bool {
        self.tables[table].foreign_key.is_some()
    }

    fn read<'a>(
        &mut self,
        change: &Change<'a>,
        time_ms: &mut Option<u64>,
    ) -> Result<Incoming<'a>, BadRecord> {
        let JoinTable { value_format, envelope, .. } = self.tables[change.table];
        let Some(value) = change.value else {
            let is_echo = envelope == Envelope::Debezium;
            return Ok(if is_echo { Incoming::DeleteIfStored } else { Incoming::Delete });
        };
        if matches!(value_format, Format::String | Format::LossyString | Format::Uuid) {
            let mut quoted = Vec::with_capacity(value.bytes.len() + 2);
            quote(&String::from_utf8_lossy(value.bytes), &mut quoted);
            let references = References::new();
            return Ok(Incoming::Upsert(Upsert { value: quoted.into(), shape: None, references }));
        }
        let mut row = Row::read(value, value_format, &mut self.shapes)?;
        if envelope == Envelope::Debezium {
            let Some(event) = debezium::read(&row, &mut self.shapes)? else {
                return Ok(Incoming::DeleteIfStored);
            };
            *time_ms = event.time_ms.or(*time_ms);
            row = match event.action {
                Action::Create { after } | Action::Update { after, .. } => after,
                Action::Delete { .. } => return Ok(Incoming::Delete),
            };
        }
        let fields = row.value()?;
        let mut references = References::new();
        for other in self.tables[1..].iter().filter(|_| change.table == LEFT) {
            let field = other.foreign_key.as_ref().and_then(|name| fields.field(name));
            let text = field.map(|field| field.key_text()).transpose()?.flatten();
            references.push(text.map(|text| RowId::of(&text)));
        }
        Ok(Incoming::Upsert(if self.is_avro {
            Upsert { value: row.bytes.into(), shape: row.shape, references }
        } else {
            let mut text = Vec::with_capacity(row.bytes.len());
            fields.write_canonical(&mut text)?;
            Upsert { value: text.into(), shape: None, references }
        }))
    }

    fn reindex(&self, id: &RowId, old: Option<&JoinRow>, new: Option<&JoinRow>, store: &mut Store) {
        for table in 1..self.tables.len() {
            let (old, new) = (reference(old, table), reference(new, table));
            if old == new {
                continue;
            }
            if let Some(foreign) = old {
                store.delete(&StateKey::referrer(table, foreign, id));
            }
            if let Some(foreign) = new {
                store.put(&StateKey::referrer(table, foreign, id), |_| {});
            }
        }
    }

    /// The rows that the other tables have for the key `id`, but for the table `skip`.
    fn partners(
        &self,
        id: &RowId,
        left: Option<&JoinRow>,
        skip: usize,
        store: &Store,
    ) -> Result<Entries, StoreError> {
        let entry = |table| {
            let id = if self.is_foreign(table) { reference(left, table) } else { Some(id) };
            match id.filter(|_| table != LEFT && table != skip) {
                Some(id) => store.get(&StateKey::row(table, id)),
                None => Ok(None),
            }
        };
        (0..self.tables.len()).map(entry).collect()
    }

    fn has_result(&self, is_present: impl Fn(usize) -> bool) -> bool {
        match self.kind {
            JoinKind::Inner => (0..self.tables.len()).all(is_present),
            JoinKind::Left => is_present(LEFT),
            JoinKind::Right => is_present(1),
            JoinKind::Full => is_present(LEFT) || is_present(1),
        }
    }

    /// Emits what follows from a change to a row that has the result's own key.
    fn update(
        &mut self,
        trigger: Trigger,
        id: &RowId,
        key: StoredKey,
        [old, new]: [Option<JoinRow>; 2],
        store: &Store,
        emit: Emit,
    ) -> Result<(), StoreError> {
        let table = trigger.table;
        let left_entry = if table == LEFT { None } else { store.get(&StateKey::row(LEFT, id))? };
        let stored_left = JoinRow::read(&left_entry)?;
        let left = if table == LEFT { new.as_ref().or(old.as_ref()) } else { stored_left.as_ref() };
        let entries = self.partners(id, left, table, store)?;
        let mut rows = read_rows(&entries)?;
        rows[LEFT] = stored_left;
        let others_time = rows.iter().flatten().filter_map(|row| row.time_ms).max();
        let time_ms = trigger.time_ms.max(others_time);

        // A left row's old foreign keys are not looked up, so it may have had a result.
        let uses_foreign_keys = table == LEFT && (0..rows.len()).any(|at| self.is_foreign(at));
        let is_delete = new.is_none();
        rows[table] = old;
        let had_result =
            self.has_result(|at| rows[at].is_some()) || (uses_foreign_keys && rows[LEFT].is_some());
        let old_key = result_key(&rows).filter(|_| had_result);
        rows[table] = new;

        if self.has_result(|at| rows[at].is_some()) {
            let new_key = result_key(&rows).unwrap_or(key);
            // Equal keys may be spelled differently, and Pulsar compacts by spelling.
            if let Some(old_key) = old_key.filter(|old| old.bytes != new_key.bytes) {
                self.emit(Outcome::Ended(old_key), trigger, &rows, time_ms, store, emit)?;
            }
            return self.emit(Outcome::Joined(new_key), trigger, &rows, time_ms, store, emit);
        }
        let meets_all = is_delete && (0..rows.len()).all(|at| at == table || rows[at].is_some());
        if had_result || meets_all {
            let key = old_key.or(rows[LEFT].as_ref().map(|left| left.key)).unwrap_or(key);
            self.emit(Outcome::Ended(key), trigger, &rows, time_ms, store, emit)?;
        }
        Ok(())
    }

    /// Updates one page of the left rows that refer to the row `id` of the trigger's table.
    fn fan_out(
        &mut self,
        trigger: Trigger,
        id: &RowId,
        after: &[u8],
        store: &mut Store,
        emit: Emit,
    ) -> Result<(), StoreError> {
        let prefix = StateKey::referrers(trigger.table, id);
        let referrers = store.scan(&prefix, after, PAGE_ROWS)?;
        let mut bytes = 0;
        for (done, referrer) in (1..).zip(&referrers) {
            let left_id = RowId::from_stored(&referrer[prefix.len()..]);
            let left_entry = store.get(&StateKey::row(LEFT, &left_id))?;
            let left = JoinRow::read(&left_entry)?.ok_or(Malformed)?;
            let entries = self.partners(&left_id, Some(&left), LEFT, store)?;
            let mut rows = read_rows(&entries)?;
            let key = left.key;
            rows[LEFT] = Some(left);
            if self.has_result(|at| rows[at].is_some()) {
                self.emit(Outcome::Joined(key), trigger, &rows, trigger.time_ms, store, emit)?;
            } else if self.has_result(|at| at == trigger.table || rows[at].is_some()) {
                self.emit(Outcome::Ended(key), trigger, &rows, trigger.time_ms, store, emit)?;
            }
            let sources = entries.iter().chain([&left_entry]).flatten();
            bytes += sources.map(|entry| entry.reader().0.len()).sum::<usize>();
            if done == PAGE_ROWS || bytes > PAGE_BYTES {
                store.put(&StateKey::fan_out(), |out| FanOut::write(trigger, id, referrer, out));
                self.is_busy = true;
                return Ok(());
            }
        }
        if std::mem::take(&mut self.is_busy) {
            store.delete(&StateKey::fan_out());
        }
        Ok(())
    }

    fn emit(
        &mut self,
        outcome: Outcome,
        trigger: Trigger,
        rows: &Rows,
        time_ms: Option<u64>,
        store: &Store,
        emit: Emit,
    ) -> Result<(), StoreError> {
        let tables = match self.headers_from {
            HeadersFrom::Trigger => trigger.table..=trigger.table,
            HeadersFrom::Left => LEFT..=LEFT,
            HeadersFrom::Right => 1..=1,
            HeadersFrom::All => LEFT..=rows.len() - 1,
        };
        let mut headers = Headers::new();
        for table in tables {
            match &rows[table] {
                _ if table == trigger.table => headers.extend_from_slice(trigger.headers),
                Some(row) => headers.extend_from_slice(&row.headers),
                None => {}
            }
        }
        let (key, value) = match outcome {
            Outcome::Joined(key) => (key, Some(self.results.write(rows, &mut self.shapes, store)?)),
            Outcome::Ended(key) => (key, None),
        };
        let shape = self.shapes.load(key.shape, store)?;
        let key = Datum { bytes: key.bytes, schema: shape.as_ref().map(|shape| &shape.schema) };
        emit(Output {
            key: Some(key),
            value,
            kind: None,
            headers: &headers,
            time_ms,
            origin: trigger.origin,
        });
        Ok(())
    }
}

enum Outcome<'a> {
    Joined(StoredKey<'a>),
    Ended(StoredKey<'a>),
}

fn reference<'a>(left: Option<&'a JoinRow>, table: usize) -> Option<&'a RowId> {
    left?.references.get(table - 1)?.as_ref()
}

fn read_rows(entries: &Entries) -> Result<Rows<'_>, Malformed> {
    entries.iter().map(JoinRow::read).collect()
}

/// The left row's key, or the right's where there is no left row.
fn result_key<'a>(rows: &[Option<JoinRow<'a>>]) -> Option<StoredKey<'a>> {
    rows.iter().flatten().next().map(|row| row.key)
}
