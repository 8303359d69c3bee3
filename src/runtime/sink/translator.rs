//! The messages of one Pulsar topic to records that its Kafka topic will take. A run, `preview`,
//! `check` and `verify` all go through it.

use std::sync::Arc;

use tracing::warn;

use super::Target;
use crate::config::{Echoes, Route, Routes, SinkConnector};
use crate::convert::message::{ConvertError, OwnedRecord, Provenance, Restorer, property};
use crate::model::{BadRecord, Message, Properties, Schema, SchemaIds, SchemaLookup};
use crate::pulsar::reader::Session;
use crate::registry::Registrar;
use crate::sink::Taken;
use crate::wire::SchemaVersion;

/// How far our idea of the present may be from a broker's.
const CLOCK_MARGIN_MS: i64 = 10 * 60_000;

pub struct Translator {
    route: Arc<Route>,
    input_name: String,
    target: Target,
    record_bytes: Option<usize>,
    /// Then only the broker can tell whether a record fits.
    compresses: bool,
    restorer: Restorer,
    session: Session,
    /// `None` is a type that is only bytes to us.
    schemas: Vec<(SchemaVersion, Option<Arc<Schema>>)>,
    /// Whether the topic is yet to be asked if it has a schema at all.
    may_be_typed: bool,
    now_ms: i64,
    has_told_of_age: bool,
}

impl Translator {
    pub fn new(
        sink: &SinkConnector,
        (route, target): (&Arc<Route>, &Target),
        session: &Session,
        registrar: Option<Arc<Registrar>>,
    ) -> Self {
        let registries = (
            registrar.clone().map(|it| it as Arc<dyn SchemaLookup>),
            registrar.map(|it| it as Arc<dyn SchemaIds>),
        );
        let Route { kafka_topic, settings, .. } = &**route;
        let restorer = Restorer::new(&settings.formats, settings.carried, &registries, kafka_topic);
        let is_lenient = matches!(sink.routes, Routes::OfFile(_));
        Self {
            route: route.clone(),
            input_name: route.input.to_string(),
            target: target.clone(),
            record_bytes: sink.producer.record_bytes,
            compresses: sink
                .producer
                .properties
                .iter()
                .any(|(name, codec)| *name == "compression.type" && codec != "none"),
            restorer: if is_lenient { restorer.lenient() } else { restorer },
            session: session.clone(),
            schemas: Vec::new(),
            may_be_typed: is_lenient,
            now_ms: jiff::Timestamp::now().as_millisecond(),
            has_told_of_age: false,
        }
    }

    pub fn see(&mut self, target: &Target) {
        (self.target, self.now_ms) = (target.clone(), jiff::Timestamp::now().as_millisecond());
    }

    /// A topic that is made anew counts its versions anew.
    pub fn forget_schemas(&mut self) {
        self.schemas.clear();
    }

    /// Whether a source read the message from the very topic that it would go to.
    #[inline]
    fn is_echo(&self, properties: &Properties) -> bool {
        properties.get(property::TOPIC) == Some(&self.route.kafka_topic)
    }

    #[inline]
    pub fn passes_over(&self, properties: &Properties) -> bool {
        self.route.settings.echoes == Echoes::PassOver && self.is_echo(properties)
    }

    /// Replaces all of `record`. `number` is that of the message's partition. Returns the Kafka
    /// partition, unless the key decides.
    #[inline]
    pub fn translate(
        &mut self,
        taken: &Taken<'_>,
        number: i32,
        record: &mut OwnedRecord,
    ) -> Result<Option<i32>, ConvertError> {
        if self.route.settings.echoes == Echoes::Stop && self.is_echo(taken.message.properties) {
            return Err(ConvertError::Fatal(format!(
                "a source read it from Kafka topic {}, which the sink writes, so it would go round \
                 for ever. To copy both ways, remove the sink and set `mirror: true` in the source. \
                 If the two topics only share a name, set `allowLoop: true`",
                self.route.kafka_topic
            )));
        }
        let schema = self.find_schema(taken.schema_version)?;
        let settings = &self.route.settings;
        let message =
            Message { schema: schema.and_then(|it| self.schemas[it].1.as_ref()), ..taken.message };
        let from = Provenance {
            topic: settings.carries_topic.then_some(&self.input_name),
            id: settings.carries_message_id.then_some((taken.id, number)),
        };
        self.restorer.restore(&message, from, record)?;
        // Pulsar's clients take an event time of 0 for none.
        let timestamp =
            record.timestamp_ms.filter(|it| *it > 0).unwrap_or(taken.publish_time_ms.cast_signed());
        record.timestamp_ms = Some(timestamp);
        let is_by_key = settings.routes_by_key && record.key.is_some();
        self.check(record, timestamp)?;
        Ok((!is_by_key).then(|| number.max(0) % self.target.layout.info.partitions))
    }

    /// Its place among `schemas`.
    #[inline]
    fn find_schema(
        &mut self,
        version: Option<&SchemaVersion>,
    ) -> Result<Option<usize>, ConvertError> {
        let Some(version) = version else {
            if self.may_be_typed {
                let latest = self.ask_schema(None)?.flatten();
                let is_needed = self.route.settings.formats.value.needs_registry();
                (self.restorer.is_topic_typed, self.may_be_typed) =
                    (is_needed && latest.is_some(), false);
            }
            return Ok(None);
        };
        if let Some(place) = self.schemas.iter().rposition(|(known, _)| known == version) {
            return Ok(Some(place));
        }
        let gone = "its schema is no longer stored with the topic, so nothing says what its bytes \
                    mean. Upload that schema's versions again, in their order";
        let schema =
            self.ask_schema(Some(version))?.ok_or_else(|| BadRecord::new("schema_gone", gone))?;
        self.schemas.push((version.clone(), schema.map(Arc::new)));
        Ok(Some(self.schemas.len() - 1))
    }

    #[cold]
    fn ask_schema(
        &self,
        version: Option<&SchemaVersion>,
    ) -> Result<Option<Option<Schema>>, ConvertError> {
        let asked =
            self.session.once(async |client| client.any_schema(&self.route.input, version).await);
        asked.map_err(|error| super::of_pulsar(error).into())
    }

    /// Kafka would refuse the record's whole batch.
    #[inline]
    fn check(&mut self, record: &OwnedRecord, timestamp_ms: i64) -> Result<(), BadRecord> {
        let (Target { max_bytes, tolerance_ms: [before, after], .. }, topic) =
            (&self.target, &self.route.kafka_topic);
        let (size, age_ms) = (record.size(), self.now_ms.saturating_sub(timestamp_ms));
        if let Some(limit) = self.record_bytes.filter(|limit| size > *limit) {
            let cause = format!(
                "its record is too large: {size} bytes, and maxRequestSize is {limit}. Raise that"
            );
            return Err(BadRecord::new("too_large", cause));
        }
        if let Some(limit) = max_bytes.filter(|limit| size > *limit && !self.compresses) {
            return Err(BadRecord::new(
                "too_large",
                format!(
                    "its record is too large: {size} bytes, and Kafka topic {topic} takes at most {limit}. \
                 Raise the topic's max.message.bytes"
                ),
            ));
        }
        if self.target.is_compacted && record.key.is_none() {
            let cause =
                format!("it has no key, and Kafka topic {topic} is compacted, which needs one");
            return Err(BadRecord::new("no_key", cause));
        }
        // What is nearer the limit is left to the broker and its clock.
        if age_ms.saturating_sub(CLOCK_MARGIN_MS) > *before
            || age_ms.saturating_add(CLOCK_MARGIN_MS) < -after
        {
            let side = if age_ms > 0 { "before" } else { "after" };
            return Err(BadRecord::new(
                "invalid_timestamp",
                format!(
                    "its time of {timestamp_ms} ms since 1970 is further from the present than Kafka \
                 topic {topic} allows. Check the unit of its event time, or raise the topic's \
                 message.timestamp.{side}.max.ms"
                ),
            ));
        }
        if !self.has_told_of_age
            && self.target.retention.is_some_and(|it| it.as_millis() < age_ms.max(0) as u128)
        {
            self.has_told_of_age = true;
            warn!(
                "{} has messages that are older than the retention of Kafka topic {topic}, which will \
                 soon delete their records. To keep them, raise its retention.ms",
                self.input_name
            );
        }
        Ok(())
    }
}
