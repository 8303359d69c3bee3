//! Upserts and deletes in; inserts, retractions and updates out.

mod retraction;
mod sequence;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use tracing::warn;

use super::codec::Malformed;
use super::debezium::{self, Action};
use super::operator::{Applied, Change, Datum, Emit, Operator, Output, RowKind, TableResult};
use super::row::{Key, Row, no_key};
use super::settings::{ChangelogProducer, ChangelogSettings, Envelope};
use super::shape::{Shapes, put_shape_id, read_shape_id};
use super::store::{RowId, StateKey, Store, StoreError, Stored};
use super::value::Value;
use crate::format::{Format, Formats};
use crate::record::BadRecord;

const LIVE: u8 = 0;
/// What follows is a JSON object of the sequence fields at which the row was deleted.
const DELETED: u8 = 1;

pub struct Changelog {
    settings: ChangelogSettings,
    key_format: Format,
    value_format: Format,
    shapes: Shapes,
    /// A bare Kafka key stands for a primary key of one field until a row shows otherwise.
    keys_differ: bool,
    has_missed_sequence: bool,
}

/// One step that a record asks for.
struct Step<'a> {
    kind: RowKind,
    /// `None` deletes by the Kafka key.
    row: Option<Row<'a>>,
}

/// What the outputs of one record share.
struct Outputs<'a, 'e> {
    change: &'a Change<'a>,
    time_ms: Option<u64>,
    tombstone_on_delete: bool,
    emit: Emit<'e>,
}

impl Outputs<'_, '_> {
    fn push(&mut self, key: Option<Datum>, kind: Option<RowKind>, value: Option<Datum>) {
        let Change { headers, origin, .. } = *self.change;
        (self.emit)(Output { key, value, kind, headers, time_ms: self.time_ms, origin });
        if kind == Some(RowKind::Delete) && self.tombstone_on_delete {
            self.push(key, None, None);
        }
    }
}

impl Operator for Changelog {
    fn apply(&mut self, change: &Change, store: &mut Store, emit: Emit) -> TableResult<Applied> {
        let tombstone_on_delete = self.settings.tombstone_on_delete == Some(true);
        let mut outputs = Outputs { change, time_ms: change.time_ms, tombstone_on_delete, emit };
        let mut steps = self.read(change.value, &mut outputs.time_ms)?;
        for step in &mut steps {
            step.take_if(|step| self.ignores(step.kind));
        }
        let (format, envelope) = (self.key_format, self.settings.envelope);
        let key = Key::of(change, format, envelope, &mut self.shapes);
        match (self.settings.producer, steps) {
            (ChangelogProducer::Lookup, [_, Some(step)]) => {
                self.look_up(&step, key.as_ref(), store, &mut outputs)
            }
            (ChangelogProducer::Lookup, [_, None]) => Ok(Applied::Done),
            (ChangelogProducer::Input, steps) => {
                self.pass_on(&steps, key.as_ref(), store, &mut outputs)?;
                Ok(Applied::Done)
            }
        }
    }
}

impl Changelog {
    pub fn new(
        settings: ChangelogSettings,
        formats: &Formats,
        store: &Store,
    ) -> Result<Self, StoreError> {
        let keys_differ = store.get(&StateKey::keys_differ())?.is_some();
        Ok(Self {
            settings,
            key_format: formats.key,
            value_format: formats.value,
            shapes: Shapes::default(),
            keys_differ,
            has_missed_sequence: false,
        })
    }

    /// The record's step, after the retraction that only a Debezium update brings.
    fn read<'a>(
        &mut self,
        value: Option<Datum<'a>>,
        time_ms: &mut Option<u64>,
    ) -> Result<[Option<Step<'a>>; 2], BadRecord> {
        let step = |kind, row| Some(Step { kind, row });
        let row =
            value.map(|row| Row::read(row, self.value_format, &mut self.shapes)).transpose()?;
        let row = match (row, self.settings.envelope) {
            (None, Envelope::None) => return Ok([None, step(RowKind::Delete, None)]),
            (None, Envelope::Debezium) => return Ok([None, None]),
            (Some(row), Envelope::None) => return Ok([None, step(self.kind_of(&row)?, Some(row))]),
            (Some(row), Envelope::Debezium) => row,
        };
        let Some(event) = debezium::read(&row, &mut self.shapes)? else { return Ok([None, None]) };
        *time_ms = event.time_ms.or(*time_ms);
        Ok(match event.action {
            Action::Create { after } => [None, step(RowKind::Insert, Some(after))],
            Action::Update { before, after } => {
                [step(RowKind::UpdateBefore, before), step(RowKind::UpdateAfter, Some(after))]
            }
            Action::Delete { before } => [None, step(RowKind::Delete, before)],
        })
    }

    fn kind_of(&self, row: &Row) -> Result<RowKind, BadRecord> {
        let Some(name) = &self.settings.rowkind_field else { return Ok(RowKind::Insert) };
        let field = row.value()?.field(name);
        let text = field.and_then(Value::string).unwrap_or_default();
        let is_named = |kind: &RowKind| text.eq_ignore_ascii_case(kind.name().as_bytes());
        RowKind::ALL.into_iter().find(is_named).ok_or_else(|| {
            let found = field.map_or("missing".into(), Value::excerpt);
            BadRecord::new("unknown_kind", format!("{name:?} is {found}, not +I, -U, +U or -D"))
        })
    }

    fn ignores(&self, kind: RowKind) -> bool {
        match kind {
            RowKind::Insert | RowKind::UpdateAfter => false,
            RowKind::UpdateBefore => {
                self.settings.ignore_delete || self.settings.ignore_update_before
            }
            RowKind::Delete => self.settings.ignore_delete,
        }
    }

    fn pass_on(
        &mut self,
        steps: &[Option<Step>; 2],
        key: Option<&Key>,
        store: &mut Store,
        outputs: &mut Outputs,
    ) -> Result<(), BadRecord> {
        let mut primary_keys = [None, None];
        for (step, primary_key) in steps.iter().zip(&mut primary_keys) {
            *primary_key = match step {
                Some(Step { row: None, .. }) if self.settings.envelope == Envelope::Debezium => {
                    let cause = "the Debezium event has no `before` to retract: have the database \
                                 log whole rows, or use `changelog-producer: lookup`";
                    return Err(BadRecord::new("invalid_envelope", cause));
                }
                _ if self.settings.primary_key.is_empty() => None,
                Some(Step { row: Some(row), .. }) => Some(self.primary_key(row.value()?)?),
                Some(Step { row: None, .. }) => {
                    self.primary_key_in(key).ok().or_else(|| key?.text().ok())
                }
                None => None,
            };
        }
        for (step, primary_key) in steps.iter().zip(&primary_keys) {
            let Some(Step { kind, row }) = step else { continue };
            if let (Some(text), Some(_)) = (primary_key, row) {
                self.compare_keys(key, text, store);
            }
            let key = self.output_key(key, primary_key.as_deref());
            outputs.push(key, row.as_ref().map(|_| *kind), row.as_ref().map(Row::datum));
        }
        Ok(())
    }

    fn look_up(
        &mut self,
        step: &Step,
        key: Option<&Key>,
        store: &mut Store,
        outputs: &mut Outputs,
    ) -> TableResult<Applied> {
        let incoming = step.row.as_ref().map(Row::value).transpose()?;
        let key_text = match incoming {
            _ if self.settings.primary_key.is_empty() => key.ok_or_else(no_key)?.whole_text()?,
            Some(row) => self.primary_key(row)?,
            None => self.primary_key_in(key)?,
        };
        let output_key = self.output_key(key, Some(&key_text));
        let place = StateKey::row(0, &RowId::of(&key_text));
        let entry = store.get(&place)?;
        let stored = entry.as_ref().map(|entry| self.read_entry(entry, store)).transpose()?;
        let is_upsert = matches!(step.kind, RowKind::Insert | RowKind::UpdateAfter);

        let fields = &self.settings.sequence_fields;
        let may_hold_placeholders = !is_upsert && self.settings.envelope == Envelope::Debezium;
        if let (Some(row), true, false) = (incoming, is_upsert, self.has_missed_sequence)
            && let Some(name) = fields.iter().find(|name| row.field(name).is_none())
        {
            self.has_missed_sequence = true;
            warn!("a row has no top-level field {name:?}, so `sequence.field` ranks it lowest");
        }
        // A delete that brings no sequence happens at the stored one.
        let ordered = incoming
            .filter(|row| is_upsert || sequence::is_present(*row, fields, may_hold_placeholders));
        let previous = stored.as_ref().map(|(_, row)| row.value()).transpose()?;
        if let Some(row) = ordered
            && sequence::is_older(row, previous, fields)?
        {
            return Ok(Applied::Stale);
        }
        let live = stored.as_ref().filter(|(state, _)| *state == LIVE).map(|(_, row)| row);
        let new_row = step.row.as_ref().filter(|_| is_upsert);
        if let (Some(old), Some(new), true) = (live, new_row, self.settings.row_deduplicate)
            && retraction::are_equal(old, new, self.settings.rowkind_field.as_deref())?
        {
            return Ok(Applied::Done);
        }
        if let Some(old) = live {
            let mut buffer = Vec::new();
            let preserved = &self.settings.preserve_on_retract;
            let row = retraction::of(
                old,
                step.row.as_ref(),
                preserved,
                may_hold_placeholders,
                &mut buffer,
            )?;
            let kind = if is_upsert { RowKind::UpdateBefore } else { RowKind::Delete };
            outputs.push(output_key, Some(kind), Some(row.datum()));
        }

        if let Some(row) = new_row {
            let kind = if live.is_some() { RowKind::UpdateAfter } else { RowKind::Insert };
            outputs.push(output_key, Some(kind), Some(row.datum()));
            put_entry(store, &place, LIVE, row);
            self.compare_keys(key, &key_text, store);
        } else if let (Some(row), false) = (ordered.or(previous), fields.is_empty()) {
            put_entry(
                store,
                &place,
                DELETED,
                &Row { bytes: &sequence::of(row, fields), shape: None },
            );
        } else if entry.is_some() {
            store.delete(&place);
        }
        Ok(Applied::Done)
    }

    fn read_entry<'a>(
        &mut self,
        entry: &'a Stored,
        store: &Store,
    ) -> Result<(u8, Row<'a>), StoreError> {
        let mut reader = entry.reader();
        let state @ (LIVE | DELETED) = reader.byte()? else { return Err(Malformed.into()) };
        let shape = self.shapes.load(read_shape_id(&mut reader)?, store)?;
        Ok((state, Row { bytes: reader.0, shape }))
    }

    fn output_key<'a>(
        &self,
        key: Option<&'a Key>,
        primary_key: Option<&'a [u8]>,
    ) -> Option<Datum<'a>> {
        if self.settings.primary_key.is_empty() {
            key.map(Key::datum)
        } else {
            primary_key.map(|bytes| Datum { bytes, schema: None })
        }
    }

    /// One field as text, or a JSON array of several.
    fn primary_key<'a>(&self, row: Value<'a>) -> Result<Cow<'a, [u8]>, BadRecord> {
        let missing = |name: &str| {
            BadRecord::new("missing_key", format!("the primary key {name:?} is missing or null"))
        };
        let field = |name: &str| row.filled_field(name).ok_or_else(|| missing(name));
        if let [name] = &self.settings.primary_key[..] {
            return field(name)?.whole_text()?.ok_or_else(|| missing(name));
        }
        let mut array = Vec::new();
        for name in &self.settings.primary_key {
            array.push(if array.is_empty() { b'[' } else { b',' });
            field(name)?.write_canonical(&mut array)?;
        }
        array.push(b']');
        Ok(array.into())
    }

    /// The primary key that the Kafka key of a delete gives.
    fn primary_key_in<'a>(&self, key: Option<&'a Key>) -> Result<Cow<'a, [u8]>, BadRecord> {
        let key = key.ok_or_else(no_key)?;
        let text = match key.fields()? {
            Some(fields) => self.primary_key(fields).ok(),
            None if self.settings.primary_key.len() == 1 && !self.keys_differ => Some(key.text()?),
            None => None,
        };
        text.ok_or_else(|| {
            let fields = self.settings.primary_key.join(", ");
            let cause = format!("the delete has no row, and its Kafka key does not give {fields}");
            BadRecord::new("missing_key", cause)
        })
    }

    fn compare_keys(&mut self, key: Option<&Key>, primary_key: &[u8], store: &mut Store) {
        if self.keys_differ || self.settings.primary_key.len() != 1 {
            return;
        }
        if key.is_some_and(|key| !key.text().is_ok_and(|text| *text == *primary_key)) {
            self.keys_differ = true;
            store.put(&StateKey::keys_differ(), |_| {});
        }
    }
}

fn put_entry(store: &mut Store, place: &StateKey, state: u8, row: &Row) {
    let shape = row.shape.as_ref().map(|shape| shape.keep(store));
    store.put(place, |out| {
        out.push(state);
        put_shape_id(shape, out);
        out.extend_from_slice(row.bytes);
    });
}
