//! What a changelog keeps in the store for one key.

use xxhash_rust::xxh3::xxh3_64;

use super::sequence::{Sequence, Sequencer};
use crate::table::codec::Malformed;
use crate::table::event::Context;
use crate::table::note;
use crate::table::operator::TableResult;
use crate::table::row::Row;
use crate::table::shape::{Shapes, put_shape_id, read_shape_id};
use crate::table::store::{RowId, StateKey, Store, Stored};

const LIVE: u8 = 0;
/// What follows is a JSON object of the sequence fields at which the row was deleted.
const DELETED: u8 = 1;

/// The entries of one key, which a [`Slot`] borrows.
pub struct Entries {
    id: RowId,
    row: Option<Stored>,
    note: Option<Stored>,
}

pub struct Slot<'a> {
    entries: &'a Entries,
    /// As it was sent.
    pub live: Option<Row<'a>>,
    /// Of the live row, or of its delete.
    pub sequence: Option<Sequence>,
}

impl Entries {
    pub fn get(key: &[u8], has_sequence: bool, store: &Store) -> TableResult<Self> {
        let id = RowId::of(key);
        let row = store.get(&StateKey::row(0, &id))?;
        let note = if has_sequence && row.is_some() { store.get(&note_of(&id))? } else { None };
        Ok(Self { id, row, note })
    }

    pub fn is_live(&self) -> bool {
        self.row.as_ref().is_some_and(|entry| entry.reader().byte() == Ok(LIVE))
    }

    pub fn read(
        &self,
        sequencer: &Sequencer,
        shapes: &mut Shapes,
        store: &Store,
    ) -> TableResult<Slot<'_>> {
        let Some(mut reader) = self.row.as_ref().map(Stored::reader) else {
            return Ok(Slot { entries: self, live: None, sequence: None });
        };
        let state @ (LIVE | DELETED) = reader.byte()? else { return Err(Malformed.into()) };
        let shape = shapes.load(read_shape_id(&mut reader)?, store)?;
        let row = Row { bytes: reader.0.into(), shape };
        let mut sequence = sequencer.of(Some(row.unwrapped().value()?), &Context::default())?;
        // A version that keeps no notes may have replaced the row since.
        if let Some(mut note) = self.note.as_ref().map(Stored::reader)
            && note.array()? == xxh3_64(&row.bytes).to_be_bytes()
        {
            sequencer.read_note(note, &mut sequence)?;
        }
        Ok(Slot { entries: self, live: (state == LIVE).then_some(row), sequence: Some(sequence) })
    }
}

impl Slot<'_> {
    pub fn put(&self, row: &Row, sequence: &Sequence, sequencer: &Sequencer, store: &mut Store) {
        self.write(LIVE, row, sequence, sequencer, store);
    }

    /// A delete that has a sequence is remembered, so that a late row cannot undo it.
    pub fn delete(&self, sequence: Option<&Sequence>, sequencer: &Sequencer, store: &mut Store) {
        match sequence.filter(|sequence| !sequence.is_empty()) {
            Some(sequence) => {
                let row = Row::json(sequencer.as_row(sequence));
                self.write(DELETED, &row, sequence, sequencer, store);
            }
            None if self.entries.row.is_some() => store.delete(&StateKey::row(0, &self.entries.id)),
            None => {}
        }
    }

    fn write(
        &self,
        state: u8,
        row: &Row,
        sequence: &Sequence,
        sequencer: &Sequencer,
        store: &mut Store,
    ) {
        let id = &self.entries.id;
        let shape = row.shape.as_ref().map(|shape| shape.keep(store));
        store.put(&StateKey::row(0, id), |out| {
            out.push(state);
            put_shape_id(shape, out);
            out.extend_from_slice(&row.bytes);
        });
        if sequence.needs_note() {
            store.put(&note_of(id), |out| {
                out.extend(xxh3_64(&row.bytes).to_be_bytes());
                sequencer.write_note(sequence, out);
            });
        } else if self.entries.note.is_some() {
            store.delete(&note_of(id));
        }
    }
}

fn note_of(id: &RowId) -> StateKey {
    StateKey::note(note::SEQUENCE, id.as_stored())
}
