//! `changelog-producer: lookup`: each change against the row that is stored for its key.

use std::borrow::Cow;

use super::primary_key::PrimaryKey;
use super::slot::{Entries, Slot};
use super::source_keys::Known;
use super::{Changelog, Outputs, Step, retraction};
use crate::model::BadRecord;
use crate::table::key::{Key, no_key};
use crate::table::moved;
use crate::table::operator::{Applied, Change, RowKind, TableResult};
use crate::table::row::Row;
use crate::table::settings::Envelope;
use crate::table::store::{RowId, Store};

/// The database's key of an event, and what is known of its row.
struct Source {
    key: RowId,
    known: Known,
}

impl Changelog {
    pub(super) fn look_up(
        &mut self,
        Step { kind, row, before }: Step,
        store: &mut Store,
        outputs: &mut Outputs,
    ) -> TableResult<Applied> {
        let source = self.source_of(outputs.key, store)?;
        let (RowKind::Insert | RowKind::UpdateAfter, Some(after)) = (kind, &row) else {
            return self.delete(row, source, store, outputs);
        };
        let after = &self.with_whole_key(after.clone(), source.as_ref(), store)?;
        let key = self.key_of(Some(after), outputs.key)?;
        let is_event = self.settings.envelope == Envelope::Debezium;
        let former = match (&source, self.settings.unique_kafka_key) {
            _ if is_event && kind == RowKind::UpdateAfter => {
                self.former_key(before.as_ref(), &key, source.as_ref(), store)?
            }
            (Some(Source { known: Known::Row(known), .. }), is_unique) if *known != *key => {
                is_unique.ok_or_else(second_row)?.then(|| known.clone())
            }
            _ => None,
        };
        let is_update = former.is_some();
        let former = former.filter(|former| *former != *key);
        let is_shared = match (&self.source_keys, &source) {
            (Some(keys), Some(source)) => keys.is_shared(&source.key, store)?,
            _ => false,
        };
        let applied = self.upsert(after.clone(), &key, former.as_deref(), store, outputs)?;
        if let (Some(keys), Some(source), Applied::Done) = (&mut self.source_keys, source, applied)
        {
            match &source.known {
                _ if is_shared => {}
                Known::Row(known) if *known == *key => {}
                Known::Row(_) if !is_update => keys.mark_shared(&source.key, store),
                Known::Row(known) => {
                    keys.unbind(&source.key, known, store);
                    keys.bind(&source.key, &key, store);
                }
                Known::Replaced | Known::NoRow | Known::Unknown => {
                    keys.bind(&source.key, &key, store)
                }
            }
        }
        Ok(applied)
    }

    /// A primary key that an update left alone may be a placeholder too. The Kafka key then leads
    /// to the row that has its value.
    fn with_whole_key<'a>(
        &mut self,
        row: Row<'a>,
        source: Option<&Source>,
        store: &Store,
    ) -> TableResult<Row<'a>> {
        let Some(fields) = &self.primary_key else { return Ok(row) };
        let unavailable = self.events.placeholder.fields_in(&row)?;
        if !fields.has_any_of(&unavailable) {
            return Ok(row);
        }
        let entries = match source {
            Some(Source { known: Known::Row(key), .. }) => Some(self.entries(key, store)?),
            _ => None,
        };
        let slot = entries.as_ref().map(|it| self.slot(it, store)).transpose()?;
        let stored = slot.as_ref().and_then(|slot| slot.live.as_ref()).map(Row::unwrapped);
        Ok(self.events.placeholder.fill(row, &unavailable, stored.as_ref())?)
    }

    /// `former` is the primary key that the row had until now, if that is another.
    fn upsert(
        &mut self,
        row: Row,
        key: &[u8],
        former: Option<&[u8]>,
        store: &mut Store,
        outputs: &mut Outputs,
    ) -> TableResult<Applied> {
        let entries = self.entries(key, store)?;
        let former_entries = former.map(|key| self.entries(key, store)).transpose()?;
        let slot = self.slot(&entries, store)?;
        let former_slot = former_entries.as_ref().map(|it| self.slot(it, store)).transpose()?;

        let sequence = self.sequencer.of(Some(row.value()?), outputs.context)?;
        self.sequencer.warn_of_missing(&sequence);
        for slot in former_slot.iter().chain([&slot]) {
            if self.sequencer.is_older(&sequence, slot.sequence.as_ref())? {
                return Ok(Applied::Stale);
            }
        }
        let waiting = moved::find(outputs.change, &mut self.shapes, store)?;
        let undeleted = self.undeleted(outputs.change, store)?;
        let undeleted = undeleted.as_ref().map(|it| self.slot(it, store)).transpose()?;
        let own_slot = former_slot.as_ref().or(undeleted.as_ref()).unwrap_or(&slot);
        let own_row = waiting.as_ref().map(|it| &it.row).or(own_slot.live.as_ref());
        let row = self.completed(row, own_row, outputs.context)?;
        if let (Some(old), None, true) = (&slot.live, former, self.settings.row_deduplicate)
            && retraction::are_equal(
                &old.unwrapped(),
                &row,
                self.settings.rowkind_field.as_deref(),
            )?
        {
            // The row stays as it was sent, but a late one must not pass for newer than this.
            if sequence.needs_note() {
                slot.put(old, &sequence, &self.sequencer, store);
            }
            return Ok(Applied::Done);
        }
        let preserved = &self.settings.preserve_on_retract;
        let retract = |old| retraction::of(old, Some(&row), preserved, false);
        let left = former_slot.as_ref().and_then(|it| it.live.as_ref()).map(retract).transpose()?;
        let replaced = slot.live.as_ref().map(retract).transpose()?;

        if let Some(former_slot) = &former_slot {
            left.iter().for_each(|old| outputs.push(former, Some(RowKind::Delete), Some(old)));
            former_slot.delete(Some(&sequence), &self.sequencer, store);
        }
        let mut kind = RowKind::Insert;
        if let Some(old) = &replaced {
            outputs.push(Some(key), Some(RowKind::UpdateBefore), Some(old));
            kind = RowKind::UpdateAfter;
        }
        outputs.push(Some(key), Some(kind), Some(&row));
        slot.put(&row, &sequence, &self.sequencer, store);
        waiting.iter().for_each(|waiting| store.delete(&waiting.place));
        if let Some(fields) = &mut self.primary_key {
            fields.compare(outputs.key, key, store);
        }
        Ok(Applied::Done)
    }

    fn delete(
        &mut self,
        row: Option<Row>,
        source: Option<Source>,
        store: &mut Store,
        outputs: &mut Outputs,
    ) -> TableResult<Applied> {
        let is_debezium = self.settings.envelope == Envelope::Debezium;
        let known = source.as_ref().map(|source| &source.known);
        let key = match (&self.primary_key, known) {
            (_, Some(Known::Row(key))) => key.clone(),
            (_, Some(Known::Replaced)) => return Ok(Applied::Done),
            (Some(fields), _) if is_debezium => {
                match self.logged_key(fields, row.as_ref(), store)? {
                    Some(key) => key,
                    None if matches!(known, Some(Known::NoRow)) => return Ok(Applied::Done),
                    None => fields.in_key(outputs.key)?.into_owned(),
                }
            }
            _ => self.key_of(row.as_ref(), outputs.key)?.into_owned(),
        };
        let entries = self.entries(&key, store)?;
        let slot = self.slot(&entries, store)?;
        let incoming = row.as_ref().map(Row::value).transpose()?;
        let sequence = self.sequencer.of(incoming, outputs.context)?;
        let sequence = sequence.of_delete(slot.sequence.as_ref(), is_debezium);
        if let Some(sequence) = &sequence
            && self.sequencer.is_older(sequence, slot.sequence.as_ref())?
        {
            return Ok(Applied::Stale);
        }
        if let Some(old) = &slot.live {
            let preserved = &self.settings.preserve_on_retract;
            let row = row.filter(|_| !preserved.is_empty());
            let row = row.map(|row| self.events.with_decimals(row, outputs.context)).transpose()?;
            let retracted = retraction::of(old, row.as_ref(), preserved, is_debezium)?;
            outputs.push(Some(&key), Some(RowKind::Delete), Some(&retracted));
            outputs.key.iter().for_each(|key| moved::keep(outputs.change, key, old, store));
        }
        slot.delete(sequence.as_ref(), &self.sequencer, store);
        if let (Some(keys), Some(Source { key: source_key, known: Known::Row(_) })) =
            (&self.source_keys, &source)
        {
            keys.unbind(source_key, &key, store);
        }
        Ok(Applied::Done)
    }

    /// The row of an insert's former key in the database, if its delete is still to come.
    fn undeleted(&self, change: &Change, store: &Store) -> TableResult<Option<Entries>> {
        let Some(former) = moved::former_key(change) else { return Ok(None) };
        let key = match self.source_of(Some(&former), store)? {
            Some(Source { known: Known::Row(key), .. }) => Some(key.into()),
            Some(_) => None,
            None => self.key_of(None, Some(&former)).ok(),
        };
        Ok(key.map(|key| self.entries(&key, store)).transpose()?.filter(Entries::is_live))
    }

    fn key_of<'a>(
        &self,
        row: Option<&'a Row>,
        key: Option<&'a Key>,
    ) -> Result<Cow<'a, [u8]>, BadRecord> {
        match (&self.primary_key, row) {
            (Some(fields), Some(row)) => fields.of(row.value()?),
            (Some(fields), None) => fields.in_key(key),
            (None, _) => {
                let key = key.ok_or_else(no_key)?;
                if !self.takes_binary_keys {
                    key.check_is_text()?;
                }
                key.whole_text()
            }
        }
    }

    /// `None` where the Kafka key is not needed to find the row, or there is none.
    fn source_of(&self, key: Option<&Key>, store: &Store) -> TableResult<Option<Source>> {
        let (Some(keys), Some(fields), Some(key)) = (&self.source_keys, &self.primary_key, key)
        else {
            return Ok(None);
        };
        // Under a primary key, a Kafka key need not be readable.
        let (Ok(None), Ok(text)) = (fields.in_fields_of(key), key.whole_text()) else {
            return Ok(None);
        };
        let key = RowId::of(&text);
        Ok(Some(Source { known: keys.find(&key, store)?, key }))
    }

    /// The primary key that the row of a Debezium update had before it.
    fn former_key(
        &self,
        before: Option<&Row>,
        key: &[u8],
        source: Option<&Source>,
        store: &Store,
    ) -> TableResult<Option<Vec<u8>>> {
        let Some(fields) = &self.primary_key else { return Ok(None) };
        match source.map(|source| &source.known) {
            Some(Known::Row(former)) => Ok(Some(former.clone())),
            Some(Known::Replaced) => Ok(None),
            None | Some(Known::NoRow) => self.logged_key(fields, before, store),
            Some(Known::Unknown) => match self.logged_key(fields, before, store)? {
                None if !self.entries(key, store)?.is_live() => {
                    let cause = "the update may have changed `primary-key`, and neither its `before` \
                                 nor its Kafka key tells from what. Have the database log whole rows \
                                 (on PostgreSQL, REPLICA IDENTITY FULL)";
                    Err(BadRecord::new("missing_key", cause).into())
                }
                former => Ok(former),
            },
        }
    }

    /// The primary key in Debezium's `before`. A zero or an empty text counts only if a row has it.
    fn logged_key(
        &self,
        fields: &PrimaryKey,
        before: Option<&Row>,
        store: &Store,
    ) -> TableResult<Option<Vec<u8>>> {
        let Some(before) = before.map(Row::value).transpose()? else { return Ok(None) };
        let Ok(key) = fields.of(before) else { return Ok(None) };
        let counts = fields.is_logged_in(before) || self.entries(&key, store)?.is_live();
        Ok(counts.then(|| key.into_owned()))
    }

    fn entries(&self, key: &[u8], store: &Store) -> TableResult<Entries> {
        Entries::get(key, !self.settings.sequence_fields.is_empty(), store)
    }

    fn slot<'a>(&mut self, entries: &'a Entries, store: &Store) -> TableResult<Slot<'a>> {
        entries.read(&self.sequencer, &mut self.shapes, store)
    }
}

/// A new snapshot or a replay looks just like a second row under a key that is only for
/// partitioning. A wrong guess would leave a stale row, or delete a live one.
fn second_row() -> BadRecord {
    let cause = "its Kafka key stands for a row with another `primary-key`. Set `unique-kafka-key` \
                 to true if it replaces that row, or to false if rows share Kafka keys";
    BadRecord::new("ambiguous_key", cause)
}
