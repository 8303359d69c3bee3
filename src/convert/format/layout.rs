//! What a registered schema means for the bodies written with it.

use std::sync::Arc;

use super::avro::AvroLayout;
use super::protobuf::ProtobufLayout;
use super::{Declared, Format};
use crate::model::{RegisteredSchema, Schema, SchemaType};

#[derive(Debug)]
pub(super) enum Layout {
    Avro(AvroLayout),
    Protobuf(ProtobufLayout),
    Json,
}

impl Layout {
    pub(super) fn new(
        format: Format,
        schema: &RegisteredSchema,
        origin: &str,
    ) -> Result<Self, String> {
        match schema.kind {
            SchemaType::Avro => {
                let layout = AvroLayout::new(schema, origin)?;
                Ok(Self::Avro(if format == Format::Glue {
                    layout.with_sized_bytes()
                } else {
                    layout
                }))
            }
            SchemaType::Protobuf => ProtobufLayout::new(schema, origin).map(Self::Protobuf),
            _ => Ok(Self::Json),
        }
    }

    /// How Pulsar's schema differs from the registered one, in sentences that follow its name.
    pub(super) fn changes(&self) -> &[String] {
        match self {
            Self::Avro(avro) => &avro.changes,
            Self::Protobuf(_) | Self::Json => &[],
        }
    }

    /// Whether some body of this schema has that one in Pulsar.
    pub(super) fn gives(&mut self, declared: &Declared) -> bool {
        match self {
            Self::Avro(avro) => avro.gives(declared),
            Self::Protobuf(file) => declared.schema().is_some_and(|schema| file.gives(schema)),
            Self::Json => true,
        }
    }

    /// The schema to declare for a null, when no record has told better.
    pub(super) fn first_schema(&mut self) -> Option<Arc<Schema>> {
        match self {
            Self::Avro(avro) => avro.first_schema().cloned(),
            Self::Protobuf(file) => file.schema_at(&[0]).cloned(),
            Self::Json => None,
        }
    }
}
