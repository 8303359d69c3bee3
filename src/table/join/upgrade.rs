//! Brings up to date a state whose keys and rows were stored as they were spelled.
//!
//! The first release kept `{"id":7}` apart from `7`, a row in Connect's wrapper, and `null` as a row. The
//! rows are gone through a page at a time, like a fan-out, so the work can be committed and resumed.

use std::collections::VecDeque;

use super::stored::{JoinRow, StoredKey, Trigger};
use super::{Join, LEFT, Outcome, PAGE_BYTES, PAGE_ROWS, read_rows};
use crate::convert::format::Format;
use crate::model::Properties;
use crate::table::codec::Malformed;
use crate::table::event::Action;
use crate::table::key::Key;
use crate::table::note::{self, has_rows};
use crate::table::operator::{Datum, Emit};
use crate::table::row::Row;
use crate::table::settings::{Envelope, JoinKind};
use crate::table::spelling;
use crate::table::store::{RowId, StateKey, Store, StoreError};

const SCANNED_ROWS: usize = PAGE_ROWS * 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Looks for rows that meet by equal keys as those are spelled.
    Inspect,
    /// Emits no results, which would be wrong until both sides have moved.
    Rewrite,
    Resend,
    Done,
}

pub struct Upgrade {
    pass: Pass,
    /// Equal keys have met as they are spelled, and so stay as they are: all versions then agree.
    pub keeps_spelling: bool,
    has_changed: bool,
    /// The store's key of the last row that this pass has seen.
    after: Vec<u8>,
    waiting: VecDeque<Vec<u8>>,
    is_saved: bool,
}

impl Upgrade {
    pub fn open(store: &Store) -> Result<Self, StoreError> {
        let entry = store.get(&place())?;
        let ([pass, keeps_spelling, has_changed], after) = match &entry {
            Some(entry) => {
                let mut reader = entry.reader();
                (reader.array()?, reader.0.to_vec())
            }
            None if has_rows(store)? => ([Pass::Inspect as u8, 0, 0], StateKey::rows().to_vec()),
            None => ([Pass::Done as u8, 0, 0], Vec::new()),
        };
        let passes = [Pass::Inspect, Pass::Rewrite, Pass::Resend, Pass::Done];
        Ok(Self {
            pass: *passes.get(usize::from(pass)).ok_or(Malformed)?,
            keeps_spelling: keeps_spelling != 0,
            has_changed: has_changed != 0,
            after,
            waiting: VecDeque::new(),
            is_saved: entry.is_some(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.pass == Pass::Done
    }

    /// A new state is marked with its first row, or it would pass for an old one.
    pub fn mark(&mut self, store: &mut Store) {
        if !self.is_saved {
            self.save(store);
        }
    }

    fn save(&mut self, store: &mut Store) {
        self.is_saved = true;
        store.put(&place(), |out| {
            out.extend([self.pass as u8, self.keeps_spelling.into(), self.has_changed.into()]);
            out.extend(&self.after);
        });
    }

    fn end_pass(&mut self) {
        self.pass = match self.pass {
            Pass::Inspect => Pass::Rewrite,
            Pass::Rewrite if self.has_changed => {
                tracing::info!("stored rows or keys were read anew, so every result is sent again");
                Pass::Resend
            }
            _ => Pass::Done,
        };
        self.after = StateKey::rows().to_vec();
        self.waiting.clear();
    }
}

fn place() -> StateKey {
    StateKey::note(note::UPGRADE, &[])
}

impl Join {
    pub(super) fn upgrade_page(&mut self, store: &mut Store, emit: Emit) -> Result<(), StoreError> {
        if self.upgrade.waiting.is_empty() {
            let places = store.scan(&StateKey::rows(), &self.upgrade.after, SCANNED_ROWS)?;
            self.upgrade.waiting.extend(places.iter().map(|place| place.to_vec()));
        }
        let has_nothing_to_inspect = self.upgrade.keeps_spelling || !self.meets_by_key();
        if self.upgrade.waiting.is_empty()
            || (self.upgrade.pass == Pass::Inspect && has_nothing_to_inspect)
        {
            self.upgrade.end_pass();
        }
        let mut bytes = 0;
        for _ in 0..PAGE_ROWS {
            let Some(place) = self.upgrade.waiting.pop_front() else { break };
            let (table, id) = StateKey::row_in(&place).ok_or(Malformed)?;
            let id = RowId::from_stored(id);
            let entry = store.get(&StateKey::row(table, &id))?;
            if let Some(row) = JoinRow::read(&entry)?.filter(|_| table < self.tables.len()) {
                bytes += row.value.len();
                match self.upgrade.pass {
                    Pass::Inspect => self.inspect(table, &id, &row, store)?,
                    Pass::Rewrite => self.rewrite(table, &id, &row, store, emit)?,
                    Pass::Resend => bytes += self.resend(table, &id, &row, store, emit)?,
                    Pass::Done => {}
                }
            }
            self.upgrade.after = place;
            if bytes > PAGE_BYTES {
                break;
            }
        }
        self.upgrade.save(store);
        Ok(())
    }

    fn inspect(
        &mut self,
        table: usize,
        id: &RowId,
        row: &JoinRow,
        store: &Store,
    ) -> Result<(), StoreError> {
        if table == LEFT && self.common_id(table, id, row.key, store)? != *id {
            let partners = self.partners(id, None, LEFT, store)?;
            let mut by_key = (1..partners.len()).filter(|&at| !self.is_foreign(at));
            self.upgrade.keeps_spelling |= by_key.all(|at| partners[at].is_some());
        }
        Ok(())
    }

    /// Where a row belongs that is stored under `id`, if its key is not taken as it is spelled.
    fn common_id(
        &mut self,
        table: usize,
        id: &RowId,
        key: StoredKey,
        store: &Store,
    ) -> Result<RowId, StoreError> {
        let shape = self.shapes.load(key.shape, store)?;
        let table = &self.tables[table];
        let key = Key::new(key.bytes, shape, table.key_format, table.envelope);
        let text = key.text().ok().filter(|text| RowId::of(text) == *id);
        Ok(text.map_or(id.clone(), |text| RowId::of(&spelling::common(text))))
    }

    fn rewrite(
        &mut self,
        table: usize,
        id: &RowId,
        old: &JoinRow,
        store: &mut Store,
        emit: Emit,
    ) -> Result<(), StoreError> {
        let new_id = match self.keeps_spelling(table) {
            true => id.clone(),
            false => self.common_id(table, id, old.key, store)?,
        };
        let mut value = None;
        let new = self.reread(table, old, &mut value, store)?;
        let is_same = |new: &JoinRow| new.value == old.value && new.references == old.references;
        if new_id == *id && new.as_ref().is_some_and(is_same) {
            return Ok(());
        }
        self.upgrade.has_changed = true;
        store.delete(&StateKey::row(table, id));
        self.reindex(id, Some(old), None, store);
        let Some(new) = new else { return self.end(table, old, store, emit) };

        // Of two spellings of one key, the later row stays.
        let place = StateKey::row(table, &new_id);
        let entry = store.get(&place)?;
        let rival = JoinRow::read(&entry)?;
        match &rival {
            Some(rival) if rival.time_ms > new.time_ms => return self.end(table, old, store, emit),
            Some(rival) => self.end(table, rival, store, emit)?,
            None => {}
        }
        store.put(&place, |out| new.write(out));
        self.reindex(&new_id, rival.as_ref(), Some(&new), store);
        Ok(())
    }

    /// The row as its record would be read today. `None`: it would be a delete.
    fn reread<'a>(
        &mut self,
        table: usize,
        old: &JoinRow<'a>,
        value: &'a mut Option<Row<'a>>,
        store: &Store,
    ) -> Result<Option<JoinRow<'a>>, StoreError> {
        let (format, envelope) = (self.tables[table].value_format, self.tables[table].envelope);
        if matches!(format, Format::Json | Format::JsonSchema | Format::Variant)
            && envelope == Envelope::None
        {
            let stored = Some(Datum { bytes: old.value, schema: None });
            match self.events.read(stored, format, envelope, &mut self.shapes) {
                Ok((Action::Tombstone, _)) => return Ok(None),
                Ok((Action::Create { after }, context)) if context.payload_type.is_some() => {
                    let references = self.references_of(table, &after).map_err(|_| Malformed)?;
                    let row = self.events.with_decimals(after.clone(), &context).unwrap_or(after);
                    let value = &value.insert(row).bytes;
                    return Ok(Some(JoinRow { value, references, ..old.clone() }));
                }
                _ => {}
            }
        }
        let row = Row { bytes: old.value.into(), shape: self.shapes.load(old.shape, store)? };
        let mut new = old.clone();
        for (reference, other) in new.references.iter_mut().zip(&self.tables[1..]) {
            let field = other.foreign_key.as_ref().and_then(|name| row.value().ok()?.field(name));
            if let Some(text) = field.and_then(|field| field.key_text().ok()?)
                && *reference == Some(RowId::of(&text))
            {
                *reference = Some(RowId::of(&spelling::common(text)));
            }
        }
        Ok(Some(new))
    }

    /// Whether a row of `table` may give a result its key.
    fn gives_keys(&self, table: usize) -> bool {
        table == LEFT || matches!(self.kind, JoinKind::Right | JoinKind::Full)
    }

    /// Ends whatever result had the key of `row`.
    fn end(
        &mut self,
        table: usize,
        row: &JoinRow,
        store: &Store,
        emit: Emit,
    ) -> Result<(), StoreError> {
        if !self.gives_keys(table) {
            return Ok(());
        }
        let (origin, rows) = (Properties::default(), vec![None; self.tables.len()]);
        let trigger = trigger_of(table, row, &origin);
        self.emit(Outcome::Ended(row.key), trigger, &rows, row.time_ms, store, emit)
    }

    /// Gives the bytes of the rows that it has joined.
    fn resend(
        &mut self,
        table: usize,
        id: &RowId,
        row: &JoinRow,
        store: &Store,
        emit: Emit,
    ) -> Result<usize, StoreError> {
        if !self.gives_keys(table) {
            return Ok(0);
        }
        if table != LEFT
            && let Some(left) = JoinRow::read(&store.get(&StateKey::row(LEFT, id))?)?
        {
            if left.key.bytes != row.key.bytes {
                self.end(table, row, store, emit)?;
            }
            return Ok(0);
        }
        let entries = self.partners(id, Some(row).filter(|_| table == LEFT), table, store)?;
        let mut rows = read_rows(&entries)?;
        rows[table] = Some(row.clone());
        self.matches.note_rows(&rows);
        let outcome = match self.has_result(|at| rows[at].is_some()) {
            true => Outcome::Joined(row.key),
            false => Outcome::Ended(row.key),
        };
        let origin = Properties::default();
        let time_ms = rows.iter().flatten().filter_map(|row| row.time_ms).max();
        self.emit(outcome, trigger_of(table, row, &origin), &rows, time_ms, store, emit)?;
        Ok(rows.iter().flatten().map(|row| row.value.len()).sum())
    }
}

fn trigger_of<'a>(table: usize, row: &'a JoinRow, origin: &'a Properties) -> Trigger<'a> {
    Trigger { table, time_ms: row.time_ms, headers: &row.headers, origin }
}
