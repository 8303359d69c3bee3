//! Upserts and deletes in; inserts, retractions and updates out.

mod lookup;
mod order;
mod primary_key;
mod retraction;
mod sequence;
mod slot;
mod source_keys;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use primary_key::PrimaryKey;
use sequence::Sequencer;
use source_keys::SourceKeys;

use super::event::{Action, Context, EventReader};
use super::key::{Key, holds_binary_keys};
use super::operator::{Applied, Change, Datum, Emit, Operator, Output, RowKind, TableResult};
use super::row::Row;
use super::schema_ids::emit_without;
use super::settings::{ChangelogProducer, ChangelogSettings, Envelope};
use super::shape::Shapes;
use super::store::{Store, StoreError};
use super::value::Value;
use super::wrapped_keys::{first_spelling, with_key};
use crate::convert::format::{Declared, Format, Formats, Side};
use crate::model::{BadRecord, Schema};

pub struct Changelog {
    settings: ChangelogSettings,
    key_format: Format,
    value_format: Format,
    /// For the JSON documents that MongoDB's events hold, when the events are Avro.
    document_schema: Option<Arc<Schema>>,
    takes_binary_keys: bool,
    shapes: Shapes,
    events: EventReader,
    primary_key: Option<PrimaryKey>,
    sequencer: Sequencer,
    /// Only under a `primary-key`, and where the Kafka key may identify a row too.
    source_keys: Option<SourceKeys>,
}

/// What a record asks for.
struct Step<'a> {
    kind: RowKind,
    /// `None` deletes by the Kafka key.
    row: Option<Row<'a>>,
    /// Only a Debezium update may have it.
    before: Option<Row<'a>>,
}

/// What the outputs of one record share.
struct Outputs<'a, 'e> {
    change: &'a Change<'a>,
    key: Option<&'a Key<'a>>,
    context: &'a Context<'a>,
    document_schema: Option<Arc<Schema>>,
    has_primary_key: bool,
    tombstone_on_delete: bool,
    emit: Emit<'e>,
}

impl Outputs<'_, '_> {
    fn push(&mut self, primary_key: Option<&[u8]>, kind: Option<RowKind>, row: Option<&Row>) {
        let Change { headers, origin, value: incoming, .. } = *self.change;
        let key = match self.has_primary_key {
            true => primary_key.map(|bytes| Datum { bytes, schema: None }),
            false => self.key.map(Key::datum),
        };
        let value = row.map(Row::datum);
        let has_records_schema = value.zip(incoming).is_some_and(|(value, incoming)| {
            let schemas = value.schema.zip(incoming.schema);
            std::ptr::eq(value.bytes, incoming.bytes)
                || schemas.is_some_and(|(a, b)| a.data == b.data)
        });
        let other_sides: &[_] = match (self.has_primary_key, has_records_schema) {
            (true, true) => &[Side::Key],
            (true, false) => &[Side::Key, Side::Value],
            (false, true) => &[],
            (false, false) => &[Side::Value],
        };
        let value =
            value.map(|it| Datum { schema: it.schema.or(self.document_schema.as_ref()), ..it });
        let time_ms = self.context.time_ms.or(self.change.time_ms);
        emit_without(other_sides, Output { key, value, kind, headers, time_ms, origin }, self.emit);
        if kind == Some(RowKind::Delete) && self.tombstone_on_delete {
            self.push(primary_key, None, None);
        }
    }
}

impl Operator for Changelog {
    fn apply(&mut self, change: &Change, store: &mut Store, emit: Emit) -> TableResult<Applied> {
        let envelope = self.settings.envelope;
        let stores_by_kafka_key =
            self.primary_key.is_none() && self.settings.producer == ChangelogProducer::Lookup;
        let first_key = if stores_by_kafka_key {
            first_spelling(change, !self.ignores(RowKind::Delete), store)?
        } else {
            None
        };
        let change = &with_key(change, first_key.as_deref());
        let (action, context) =
            self.events.read(change.value, self.value_format, envelope, &mut self.shapes)?;
        let (kind, row, before) = match action {
            Action::NoRow => return Ok(Applied::NoRow),
            Action::Tombstone if envelope == Envelope::Debezium => return Ok(Applied::Done),
            Action::Tombstone => (RowKind::Delete, None, None),
            Action::Create { after } => (self.kind_of(&after)?, Some(after), None),
            Action::Update { before, after } => (RowKind::UpdateAfter, Some(after), before),
            Action::Delete { before } => (RowKind::Delete, before, None),
        };
        if self.ignores(kind) {
            return Ok(Applied::Done);
        }
        let key = Key::of(change, self.key_format, envelope, &mut self.shapes);
        let mut outputs = Outputs {
            change,
            key: key.as_ref(),
            context: &context,
            document_schema: self.document_schema.clone(),
            has_primary_key: self.primary_key.is_some(),
            tombstone_on_delete: self.settings.tombstone_on_delete == Some(true),
            emit,
        };
        let step = Step { kind, row, before };
        match self.settings.producer {
            ChangelogProducer::Lookup => self.look_up(step, store, &mut outputs),
            ChangelogProducer::Input => {
                self.pass_on(step, store, &mut outputs)?;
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
        let primary_key = PrimaryKey::open(&settings.primary_key, store)?;
        let follows_source_keys = primary_key.is_some()
            && (settings.envelope == Envelope::Debezium || settings.unique_kafka_key == Some(true));
        let as_json = Formats { value: Format::Json, ..formats.clone() };
        let document_schema = Declared::of(&as_json, Side::Value).schema().cloned();
        Ok(Self {
            key_format: formats.key,
            value_format: formats.value,
            document_schema: document_schema.filter(|_| formats.value == Format::Avro),
            takes_binary_keys: primary_key.is_none() && holds_binary_keys(formats.key, store)?,
            shapes: Shapes::default(),
            events: EventReader::new(&settings.rows),
            primary_key,
            sequencer: Sequencer::new(settings.sequence_fields.clone()),
            source_keys: follows_source_keys.then(|| SourceKeys::open(store)).transpose()?,
            settings,
        })
    }

    fn kind_of(&self, row: &Row) -> Result<RowKind, BadRecord> {
        let Some(name) = &self.settings.rowkind_field else { return Ok(RowKind::Insert) };
        let field = row.value()?.field(name);
        let text = field.and_then(Value::string).unwrap_or_default();
        let is_named = |kind: &RowKind| text.eq_ignore_ascii_case(kind.name().as_bytes());
        RowKind::ALL.into_iter().find(is_named).ok_or_else(|| {
            let found = field.map_or("missing".into(), |it| format!("of type {}", it.type_name()));
            BadRecord::new("unknown_kind", format!("{name:?} is {found}, and not +I, -U, +U or -D"))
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
        Step { kind, row, before }: Step,
        store: &mut Store,
        outputs: &mut Outputs,
    ) -> Result<(), BadRecord> {
        let is_debezium = self.settings.envelope == Envelope::Debezium;
        let retracts =
            is_debezium && kind == RowKind::UpdateAfter && !self.ignores(RowKind::UpdateBefore);
        let steps = [retracts.then_some((RowKind::UpdateBefore, before)), Some((kind, row))];
        // Either both outputs go out, or the record is bad.
        let mut ready = [None, None];
        for ((kind, row), place) in steps.into_iter().flatten().zip(&mut ready) {
            if is_debezium && row.is_none() {
                let cause = "the Debezium event has no `before` to retract: have the database log \
                             whole rows, or use `changelog-producer: lookup`";
                return Err(BadRecord::new("invalid_envelope", cause));
            }
            let primary_key = match (&self.primary_key, &row) {
                (None, _) => None,
                (Some(fields), Some(row)) => {
                    let is_before = matches!(kind, RowKind::UpdateBefore | RowKind::Delete);
                    if is_debezium && is_before {
                        fields.check_is_known(row.value()?, outputs.key)?;
                    }
                    Some(fields.of(row.value()?)?)
                }
                (Some(fields), None) => {
                    fields.in_key(outputs.key).ok().or_else(|| outputs.key?.text().ok())
                }
            };
            let primary_key = primary_key.map(|text| text.into_owned());
            let row = row.map(|row| self.completed(row, None, outputs.context)).transpose()?;
            *place = Some((kind, primary_key, row));
        }
        for (kind, primary_key, row) in ready.into_iter().flatten() {
            if let (Some(fields), Some(text), Some(_)) = (&mut self.primary_key, &primary_key, &row)
            {
                fields.compare(outputs.key, text, store);
            }
            outputs.push(primary_key.as_deref(), row.as_ref().map(|_| kind), row.as_ref());
        }
        Ok(())
    }

    /// The row as it goes out.
    fn completed<'a>(
        &mut self,
        row: Row<'a>,
        stored: Option<&Row>,
        context: &Context,
    ) -> Result<Row<'a>, BadRecord> {
        let unavailable = self.events.placeholder.fields_in(&row)?;
        let stored = stored.filter(|_| !unavailable.is_empty()).map(Row::unwrapped);
        let row = self.events.placeholder.fill(row, &unavailable, stored.as_ref())?;
        self.events.with_decimals(row, context)
    }
}
