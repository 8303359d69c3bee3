//! A record to the messages that it causes: decoding, the operator, and finishing.

use std::sync::Arc;

use super::finisher::Finisher;
use crate::convert::format::{Decoder, Part, Side};
use crate::convert::message::{ConvertError, event_time, property, write_origin};
use crate::model::{Message, Metadata, Properties, Record, SchemaLookup};
use crate::table::{
    Applied, Change, Datum, Operator, OperatorSettings, Plan, Store, StoreError, TableError,
    new_operator,
};

pub(super) type Sink<'a> = &'a mut dyn FnMut(Message);
type Lookups = Option<Arc<dyn SchemaLookup>>;

#[derive(derive_more::From)]
pub(super) enum PushError {
    #[from]
    Convert(ConvertError),
    Store(StoreError),
}

struct Decoders {
    table: usize,
    key: Decoder,
    value: Decoder,
}

pub(super) struct Pipeline {
    pub store: Store,
    operator: Box<dyn Operator>,
    /// One for each feed.
    decoders: Vec<Decoders>,
    finisher: Finisher,
    metadata: Metadata,
    origin: Properties,
    keys: KeyUse,
    has_asked_for_schemas: bool,
}

/// Whose key an output has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyUse {
    Incoming,
    Stored,
    /// The Kafka key matters only to a tombstone, and need not be readable.
    Primary,
}

impl Pipeline {
    /// The calling thread is unparked when a pending record is worth another try.
    pub fn new(plan: &Plan, registry: Lookups, store: Store) -> Result<Self, StoreError> {
        let decoders = plan.feeds.iter().map(|feed| {
            let decoder = |side| Decoder::new(&feed.formats, side, registry.clone(), &feed.topic);
            Decoders { table: feed.table, key: decoder(Side::Key), value: decoder(Side::Value) }
        });
        let Plan { formats, metadata, settings, .. } = plan;
        Ok(Self {
            operator: new_operator(&settings.operator, formats, &store)?,
            store,
            decoders: decoders.collect(),
            finisher: Finisher::new(&plan.output_formats(), *metadata),
            // Which headers an output carries is the operator's to say.
            metadata: Metadata { headers: None, ..*metadata },
            origin: Properties::default(),
            keys: match &plan.settings.operator {
                OperatorSettings::Changelog(it) if it.primary_key.is_empty() => KeyUse::Incoming,
                OperatorSettings::Changelog(_) => KeyUse::Primary,
                OperatorSettings::Join(_) => KeyUse::Stored,
            },
            has_asked_for_schemas: false,
        })
    }

    /// Must not be called while `is_busy`. After a `Convert` error, no row has changed.
    pub fn push(&mut self, feed: usize, record: &Record, sink: Sink) -> Result<Applied, PushError> {
        if !self.has_asked_for_schemas {
            self.ask_for_schemas()?;
        }
        let decoders = &mut self.decoders[feed];
        let value = decoders.value.read(record.value, record.headers)?;
        let declares_key = self.keys == KeyUse::Incoming && self.finisher.declares_keys();
        if declares_key && record.key.is_none() {
            decoders.key.presume_schema()?;
        }
        let key = match decoders.key.read(record.key, record.headers) {
            Err(ConvertError::Bad(_))
                if self.keys == KeyUse::Primary && value.payload.is_some() =>
            {
                None
            }
            key => Some(key?),
        };
        if let (true, Some(key)) = (declares_key, key) {
            self.finisher.declare_key(key.declared);
        }

        write_origin(self.metadata, record, &mut self.origin);
        let key_id = (property::KEY_SCHEMA_ID, key.and_then(|key| key.schema_id));
        for (name, id) in [key_id, (property::VALUE_SCHEMA_ID, value.schema_id)] {
            if let (true, Some(id)) = (self.metadata.schema_id, id) {
                self.origin.push(name, id);
            }
        }
        let change = Change {
            table: decoders.table,
            key: key.and_then(datum),
            raw_key: record.key.filter(|_| self.finisher.takes_raw_keys()),
            value: datum(value),
            headers: record.headers,
            time_ms: event_time(record),
            origin: &self.origin,
        };
        let finisher = &mut self.finisher;
        let applied = self
            .operator
            .apply(&change, &mut self.store, &mut |output| sink(finisher.finish(&output)));
        applied.map_err(|error| match error {
            TableError::Bad(bad) => PushError::Convert(bad.into()),
            TableError::Store(error) => PushError::Store(error),
        })
    }

    /// An Avro result names the type of every table, also of one that has had no row yet.
    fn ask_for_schemas(&mut self) -> Result<(), ConvertError> {
        for Decoders { table, value, .. } in &mut self.decoders {
            if !self.operator.lacks_schema(*table) {
                continue;
            }
            // The answer is only a hint, so a registry that will not give it stops nothing.
            if let Err(pending @ ConvertError::Pending { .. }) = value.presume_schema() {
                return Err(pending);
            }
            if let Some(schema) = value.read(None, &[])?.declared.schema() {
                self.operator.expect_schema(*table, schema, &mut self.store);
            }
        }
        self.has_asked_for_schemas = true;
        Ok(())
    }

    pub fn is_busy(&self) -> bool {
        self.operator.is_busy()
    }

    pub fn resume(&mut self, sink: Sink) -> Result<(), StoreError> {
        self.operator.resume(&mut self.store, &mut |output| sink(self.finisher.finish(&output)))
    }
}

fn datum(part: Part<'_>) -> Option<Datum<'_>> {
    Some(Datum { bytes: part.payload?, schema: part.declared.schema() })
}

/// A connector's operator over empty state in memory. It writes nothing anywhere.
pub struct Preview {
    pipeline: Pipeline,
    topics: Vec<String>,
    /// How many feeds have had the record that is pending.
    fed: usize,
}

impl Preview {
    pub fn new(plan: &Plan, registry: Lookups) -> Result<Self, String> {
        let pipeline = Pipeline::new(plan, registry, Store::default());
        let topics = plan.feeds.iter().map(|feed| feed.topic.clone()).collect();
        Ok(Self { pipeline: pipeline.map_err(|error| error.to_string())?, topics, fed: 0 })
    }

    /// After [`ConvertError::Pending`], the same record must come next.
    pub fn push(
        &mut self,
        record: &Record,
        sink: &mut dyn FnMut(Message),
    ) -> Result<(), ConvertError> {
        let fatal = |error: StoreError| ConvertError::Fatal(error.to_string());
        for feed in std::mem::take(&mut self.fed)..self.topics.len() {
            if self.topics[feed] != record.topic {
                continue;
            }
            match self.pipeline.push(feed, record, sink) {
                Ok(_) => {}
                Err(PushError::Store(error)) => return Err(fatal(error)),
                Err(PushError::Convert(error)) => {
                    self.fed = if matches!(error, ConvertError::Pending { .. }) { feed } else { 0 };
                    return Err(error);
                }
            }
            while self.pipeline.is_busy() {
                self.pipeline.resume(sink).map_err(fatal)?;
            }
        }
        Ok(())
    }
}
