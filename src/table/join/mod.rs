//! One table enriched from others, by equal keys or by foreign keys.

mod matches;
mod result;
mod stored;
#[cfg(test)]
mod tests;
mod upgrade;

use std::borrow::Cow;
use std::sync::Arc;

use matches::Matches;
use result::Results;
use smallvec::SmallVec;
use stored::{FanOut, Headers, JoinRow, StoredKey, Trigger};
use upgrade::Upgrade;

use super::codec::Malformed;
use super::event::{Action, Context, EventReader};
use super::json::quote;
use super::key::{Key, holds_binary_keys, no_key};
use super::operator::{Applied, Change, Datum, Emit, Operator, Output, TableResult};
use super::row::Row;
use super::schema_ids::emit_without;
use super::settings::{Envelope, HeadersFrom, JoinKind, JoinSettings, JoinTable};
use super::shape::Shapes;
use super::store::{RowId, StateKey, Store, StoreError, Stored};
use super::wrapped_keys::{first_spelling, with_key};
use super::{moved, spelling};
use crate::convert::format::{Format, Side};
use crate::model::{BadRecord, Schema};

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
    events: EventReader,
    matches: Matches,
    upgrade: Upgrade,
    takes_binary_keys: bool,
    is_fanning_out: bool,
}

impl Operator for Join {
    fn is_busy(&self) -> bool {
        self.is_fanning_out || !self.upgrade.is_done()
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
        let Change { table, headers, origin, .. } = *change;
        let first_key =
            if self.is_foreign(table) { None } else { first_spelling(change, true, store)? };
        let change = &with_key(change, first_key.as_deref());
        let JoinTable { key_format, envelope, .. } = self.tables[table];
        let (action, context) = self.read(change)?;
        // Debezium's tombstone repeats the delete before it, unless compaction has removed that.
        let is_echo = matches!(action, Action::Tombstone) && envelope == Envelope::Debezium;
        let row = match action {
            Action::NoRow => return Ok(Applied::NoRow),
            Action::Create { after } | Action::Update { after, .. } => Some(after),
            Action::Tombstone | Action::Delete { .. } => None,
        };
        let time_ms = context.time_ms.or(change.time_ms);
        let key = Key::of(change, key_format, envelope, &mut self.shapes).ok_or_else(no_key)?;
        let is_foreign = self.is_foreign(table);
        if is_foreign || !self.takes_binary_keys {
            key.check_is_text()?;
        }
        let text = self.text_of(table, &key)?;
        let id = RowId::of(&text);

        let place = StateKey::row(table, &id);
        let old = if is_foreign && row.is_some() { None } else { store.get(&place)? };
        if is_echo && old.is_none() {
            return Ok(Applied::Done);
        }
        let upsert = row.map(|row| self.completed(change, row, &context, &place, store));
        let upsert = upsert.transpose()?;
        if upsert.is_some() {
            self.note_key(table, &text);
            self.upgrade.mark(store);
        } else if let Some(old) = self.row_in(&old, store)? {
            moved::keep(change, &key, &old, store);
        }
        let key = StoredKey { bytes: key.sent, shape: key.shape.as_ref().map(|it| it.keep(store)) };
        let new = upsert.as_ref().map(|(row, references)| {
            let shape = row.shape.as_ref().map(|shape| shape.keep(store));
            if let Some(shape) = shape {
                self.results.note_schema(table, shape, store);
            }
            let (headers, references) = (headers.into(), references.clone());
            JoinRow { key, value: &row.bytes, shape, time_ms, headers, references }
        });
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
        self.matches.settle(store);
        Ok(Applied::Done)
    }

    fn resume(&mut self, store: &mut Store, emit: Emit) -> Result<(), StoreError> {
        if !self.is_fanning_out {
            return self.upgrade_page(store, emit);
        }
        let entry = store.get(&StateKey::fan_out())?.ok_or(Malformed)?;
        let fan_out = FanOut::read(entry.reader())?;
        self.fan_out(fan_out.trigger(), &fan_out.id, fan_out.after, store, emit)
    }
}

impl Join {
    pub fn new(settings: JoinSettings, store: &Store) -> Result<Self, StoreError> {
        let tables: Vec<_> = settings.tables().cloned().collect();
        Ok(Self {
            kind: settings.kind,
            headers_from: settings.headers_from(),
            is_avro: settings.is_avro(),
            shapes: Shapes::default(),
            results: Results::new(&settings, store)?,
            events: EventReader::new(&settings.rows),
            matches: Matches::open(&tables, store)?,
            upgrade: Upgrade::open(store)?,
            takes_binary_keys: holds_binary_keys(settings.left.key_format, store)?,
            is_fanning_out: store.get(&StateKey::fan_out())?.is_some(),
            tables,
        })
    }

    fn is_foreign(&self, table: usize) -> bool {
        self.tables[table].foreign_key.is_some()
    }

    fn meets_by_key(&self) -> bool {
        (1..self.tables.len()).any(|table| !self.is_foreign(table))
    }

    /// Whether two spellings of a key are two rows of `table`. A key that meets no other has no
    /// need of a common spelling.
    fn keeps_spelling(&self, table: usize) -> bool {
        !self.is_foreign(table) && (self.upgrade.keeps_spelling || !self.meets_by_key())
    }

    fn text_of<'a>(&self, table: usize, key: &'a Key) -> Result<Cow<'a, [u8]>, BadRecord> {
        if self.keeps_spelling(table) { key.text() } else { key.common_text() }
    }

    fn row_in<'a>(
        &mut self,
        entry: &'a Option<Stored>,
        store: &Store,
    ) -> Result<Option<Row<'a>>, StoreError> {
        let Some(row) = JoinRow::read(entry)? else { return Ok(None) };
        Ok(Some(Row { bytes: row.value.into(), shape: self.shapes.load(row.shape, store)? }))
    }

    fn read<'a>(&mut self, change: &Change<'a>) -> Result<(Action<'a>, Context<'a>), BadRecord> {
        let JoinTable { value_format, envelope, .. } = self.tables[change.table];
        let is_text = matches!(value_format, Format::String | Format::LossyString | Format::Uuid);
        let Some(value) = change.value.filter(|_| is_text) else {
            return self.events.read(change.value, value_format, envelope, &mut self.shapes);
        };
        let text = str::from_utf8(value.bytes).map_err(|error| {
            let at = error.valid_up_to();
            let cause = format!("the value is not valid UTF-8 at byte {at}. Set raw.charset");
            BadRecord::new("invalid_text", cause)
        })?;
        let mut quoted = Vec::with_capacity(text.len() + 2);
        quote(text, &mut quoted);
        Ok((Action::Create { after: Row::json(quoted) }, Context::default()))
    }

    /// A new row in the form that results hold it, and the rows that it refers to.
    fn completed<'a>(
        &mut self,
        change: &Change,
        mut row: Row<'a>,
        context: &Context,
        place: &StateKey,
        store: &mut Store,
    ) -> TableResult<(Row<'a>, References)> {
        if !self.is_avro {
            let mut text = Vec::with_capacity(row.bytes.len());
            row.value()?.write_canonical(&mut text)?;
            row = Row::json(text);
        } else if row.shape.is_none() {
            let cause = "the row is a JSON document, which an Avro result cannot hold. Have this \
                         table's connector write JSON";
            return Err(BadRecord::new("invalid_row", cause).into());
        }
        let unavailable = self.events.placeholder.fields_in(&row)?;
        let waiting = moved::find(change, &mut self.shapes, store)?;
        if !unavailable.is_empty() {
            // The delete under a row's former key may be still to come.
            let former = moved::former_key(change);
            let former = former.as_ref().and_then(|key| self.text_of(change.table, key).ok());
            let former = former.map(|text| StateKey::row(change.table, &RowId::of(&text)));
            let entry = store.get(former.as_ref().unwrap_or(place))?;
            let stored = self.row_in(&entry, store)?;
            let own_row = waiting.as_ref().map(|it| &it.row).or(stored.as_ref());
            row = self.events.placeholder.fill(row, &unavailable, own_row)?;
        }
        // A key's decimal stays in base64, so that of a foreign key is taken before it changes.
        let references = self.references_of(change.table, &row)?;
        let row = self.events.with_decimals(row, context)?;
        waiting.iter().for_each(|waiting| store.delete(&waiting.place));
        Ok((row, references))
    }

    fn references_of(&mut self, table: usize, row: &Row) -> Result<References, BadRecord> {
        let mut references = References::new();
        for (index, other) in self.tables.iter().enumerate().skip(1).filter(|_| table == LEFT) {
            let Some(name) = &other.foreign_key else {
                references.push(None);
                continue;
            };
            let field = row.value()?.field(name);
            let text =
                field.map(|field| field.key_text()).transpose()?.flatten().map(spelling::common);
            match (field, &text) {
                (None, _) => self.matches.note_missing_field(index),
                (_, Some(text)) => self.matches.note_key(index, true, text),
                (Some(_), None) => {}
            }
            references.push(text.map(|text| RowId::of(&text)));
        }
        Ok(references)
    }

    fn note_key(&mut self, table: usize, text: &[u8]) {
        for other in 1..self.tables.len() {
            if other == table || (table == LEFT && !self.is_foreign(other)) {
                self.matches.note_key(other, table == LEFT, text);
            }
        }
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
        self.matches.note_rows(&rows);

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
            self.matches.note_rows(&rows);
            if self.has_result(|at| rows[at].is_some()) {
                self.emit(Outcome::Joined(key), trigger, &rows, trigger.time_ms, store, emit)?;
            } else if self.has_result(|at| at == trigger.table || rows[at].is_some()) {
                self.emit(Outcome::Ended(key), trigger, &rows, trigger.time_ms, store, emit)?;
            }
            let sources = entries.iter().chain([&left_entry]).flatten();
            bytes += sources.map(|entry| entry.reader().0.len()).sum::<usize>();
            if done == PAGE_ROWS || bytes > PAGE_BYTES {
                store.put(&StateKey::fan_out(), |out| FanOut::write(trigger, id, referrer, out));
                self.is_fanning_out = true;
                return Ok(());
            }
        }
        if std::mem::take(&mut self.is_fanning_out) {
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
        let Trigger { origin, .. } = trigger;
        let output =
            Output { key: Some(key), value, kind: None, headers: &headers, time_ms, origin };
        emit_without(&[Side::Key, Side::Value], output, emit);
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
