//! One thread's own table of schemas by id, in front of the registry client that threads share.

use std::collections::HashMap;
use std::sync::Arc;

use super::{ConvertError, Format, Side};
use crate::model::{
    Answer, BadRecord, Query, RegisteredSchema, SchemaId, SchemaLookup, SchemaType,
};

/// Keeps what was made from each schema, a `T`, for one side of one topic. It never blocks.
#[derive(Debug)]
pub struct Catalog<T> {
    registry: Option<Arc<dyn SchemaLookup>>,
    side: Side,
    format: Format,
    subject: String,
    made: Vec<T>,
    places: HashMap<SchemaId, usize>,
    /// Most records have the schema of the one before.
    recent: Option<(SchemaId, usize)>,
}

impl<T> Catalog<T> {
    pub fn new(
        registry: Option<Arc<dyn SchemaLookup>>,
        topic: &str,
        side: Side,
        format: Format,
    ) -> Self {
        let (made, places, subject) = (Vec::new(), HashMap::new(), side.subject(topic));
        Self { registry, side, format, subject, made, places, recent: None }
    }

    /// `make` is called once an id, with a schema of the format's type. Its failure is fatal.
    #[inline]
    pub fn get(
        &mut self,
        id: SchemaId,
        make: impl FnOnce(&RegisteredSchema) -> Result<T, String>,
    ) -> Result<&mut T, ConvertError> {
        let place = match self.recent {
            Some((recent, place)) if recent == id => place,
            _ => self.find_or_make(id, make)?,
        };
        Ok(&mut self.made[place])
    }

    #[cold]
    fn find_or_make(
        &mut self,
        id: SchemaId,
        make: impl FnOnce(&RegisteredSchema) -> Result<T, String>,
    ) -> Result<usize, ConvertError> {
        if !self.places.contains_key(&id) {
            let origin = self.origin(id);
            let schema = self.ask(Some(id))?.ok_or_else(|| self.unknown(id))?;
            self.check(&schema, &origin)?;
            let made = make(&schema).map_err(|error| {
                ConvertError::Fatal(format!(
                    "{origin} is unusable: {error}. Set {}DeserializationClass to bytes to copy \
                     its records as they are",
                    self.side
                ))
            })?;
            self.places.insert(id, self.made.len());
            self.made.push(made);
        }
        let place = self.places[&id];
        self.recent = Some((id, place));
        Ok(place)
    }

    fn unknown(&self, id: SchemaId) -> BadRecord {
        let side = self.side;
        if id == SchemaId::Number(0) {
            let cause = format!(
                "the {side} starts with five zero bytes, as Apicurio's 8-byte id does, and only \
                 Confluent's framing is supported. Have the producer write 4-byte ids, or set \
                 {side}DeserializationClass to bytes to copy it as it is"
            );
            return BadRecord::new("invalid_framing", cause);
        }
        let origin = self.origin(id);
        let place = if self.format == Format::Glue {
            "the region and the account"
        } else {
            "schema.registry.url"
        };
        let cause = format!("the registry does not know {origin}. Check {place}");
        BadRecord::new("unknown_schema", cause)
    }

    /// The subject's latest schema, if it has one of the format's type.
    pub(super) fn latest(&self) -> Result<Option<Arc<RegisteredSchema>>, ConvertError> {
        // In Glue, nothing ties a topic's keys to a schema's name.
        if self.format == Format::Glue {
            return Ok(None);
        }
        Ok(self.ask(None)?.filter(|schema| self.check(schema, "").is_ok()))
    }

    /// How errors speak of a schema.
    pub(super) fn origin(&self, id: SchemaId) -> String {
        format!("{} schema id {id}", self.side)
    }

    fn ask(&self, id: Option<SchemaId>) -> Result<Option<Arc<RegisteredSchema>>, ConvertError> {
        let registry = self.registry.as_ref().ok_or_else(|| {
            ConvertError::Fatal(format!(
                "the format {} needs schema.registry.url in consumerConfigProperties",
                self.format.name()
            ))
        })?;
        match registry.lookup(&Query { subject: self.subject.clone(), id }) {
            Answer::Found(schema) => Ok(Some(schema)),
            Answer::Unknown => Ok(None),
            Answer::Pending { waiting_for } => Err(ConvertError::Pending { waiting_for }),
            Answer::Refused(cause) => Err(ConvertError::Fatal(cause)),
        }
    }

    fn check(&self, schema: &RegisteredSchema, origin: &str) -> Result<(), BadRecord> {
        let (side, format) = (self.side, self.format.name());
        let actual = match &schema.kind {
            SchemaType::Avro => Format::Avro.name(),
            SchemaType::Protobuf => Format::Protobuf.name(),
            SchemaType::Json => Format::JsonSchema.name(),
            _ => "of an unknown type",
        };
        let is_known = !matches!(schema.kind, SchemaType::Other(_));
        if actual != format && !(is_known && self.format == Format::Glue) {
            let cause = format!("{origin} is {actual}, but {side}DeserializationClass is {format}");
            return Err(BadRecord::new("wrong_schema_type", cause));
        }
        match &schema.opaque_rule {
            None => Ok(()),
            Some(rule) => Err(BadRecord::new(
                "encrypted",
                format!(
                    "{origin} has {rule}, which encrypts or re-encodes its records, and Pulsar's \
                     consumers could not undo it. Set {side}DeserializationClass to bytes to copy \
                     them as they are"
                ),
            )),
        }
    }
}
