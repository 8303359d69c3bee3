//! The way back: one side's payload to the bytes that Kafka is to have.

use std::collections::HashMap;
use std::sync::Arc;

use super::framing::{unframe_header, write_prefix};
use super::layout::Layout;
use super::{
    Catalog, Charset, ConvertError, Declared, Endianness, Format, Formats, JsonSchemaType, Side,
    json, primitive, registration,
};
use crate::model::{BadRecord, Header, SchemaId, SchemaIds, SchemaKind, SchemaLookup};

/// A caller that keeps fetching schemas anew must not make the table grow for ever.
const MAX_FRAMINGS: usize = 1000;

/// What is asked for schemas, and for their ids.
pub type Registries = (Option<Arc<dyn SchemaLookup>>, Option<Arc<dyn SchemaIds>>);

#[derive(Debug)]
pub struct Encoder {
    side: Side,
    format: Format,
    charset: Charset,
    endianness: Endianness,
    /// Then a payload may be several documents.
    has_lines: bool,
    catalog: Catalog<Layout>,
    ids: Option<Arc<dyn SchemaIds>>,
    /// By the address of Pulsar's schema, and the id that the bridge recorded.
    framings: HashMap<(usize, Option<SchemaId>), Framing>,
}

#[derive(Debug)]
struct Framing {
    id: SchemaId,
    prefix: Vec<u8>,
    /// Held so that its address is not reused.
    _declared: Declared,
}

impl Encoder {
    /// Without `ids`, only a message that says its schema id can be framed for a registry.
    pub fn new(formats: &Formats, side: Side, (registry, ids): Registries, topic: &str) -> Self {
        let format = formats.of(side);
        Self {
            side,
            format,
            charset: formats.charset_of(side),
            endianness: formats.endianness,
            has_lines: formats.delimiter_of(side).is_some(),
            catalog: Catalog::new(registry, topic, side, format),
            ids,
            framings: HashMap::new(),
        }
    }

    /// Whether the format is one for a topic of that schema.
    #[inline]
    pub fn fits(&self, declared: &Declared) -> bool {
        use Format::{Avro, Bytes, Json, JsonSchema, LossyString, Protobuf, Uuid, Variant};
        let kind = declared.schema().map(|schema| schema.kind);
        match self.format {
            _ if *declared == Declared::Unknown => true,
            Bytes => true,
            Format::String | LossyString | Uuid | Json | JsonSchema | Variant => {
                matches!(kind, None | Some(SchemaKind::String | SchemaKind::Json))
            }
            Avro => !matches!(
                kind,
                None | Some(SchemaKind::Json | SchemaKind::Int16 | SchemaKind::ProtobufNative)
            ),
            Protobuf => kind == Some(SchemaKind::ProtobufNative),
            number => kind == primitive::kind_of(number, JsonSchemaType::Json),
        }
    }

    /// Appends to `output`, and returns false for a null. `schema_id` is the property of that name,
    /// and `headers` are the record's own: where they hold the id, the body has no prefix.
    #[inline]
    pub fn write(
        &mut self,
        (payload, declared): (Option<&[u8]>, &Declared),
        (schema_id, headers): (Option<&str>, &[Header<'_>]),
        output: &mut Vec<u8>,
    ) -> Result<bool, ConvertError> {
        let Self { side, format, .. } = *self;
        let is_registered = format.needs_registry();
        if let Some(payload) = payload.filter(|_| format != Format::Bytes) {
            self.check(payload)?;
        }
        match payload {
            // A null that has a schema id was the null branch of a union.
            None if !is_registered || schema_id.is_none() => return Ok(false),
            _ if is_registered => {
                self.write_registered((payload, declared), (schema_id, headers), output)?
            }
            Some(number)
                if self.endianness == Endianness::Little
                    && primitive::width_of(format).is_some() =>
            {
                output.extend(number.iter().rev());
            }
            Some(text) if self.charset != Charset::Utf8 && format.is_text() => {
                let text =
                    str::from_utf8(text).map_err(|_| unfit(format!("the {side} is not UTF-8")))?;
                output.extend(self.charset.encode(text).map_err(unfit)?);
            }
            _ => output.extend_from_slice(payload.unwrap_or_default()),
        }
        Ok(true)
    }

    /// Pulsar stores any bytes under any schema, and Kafka's consumers would fail at them.
    fn check(&self, payload: &[u8]) -> Result<(), BadRecord> {
        let (side, format, length) = (self.side, self.format, payload.len());
        let name = format.name();
        match (format, primitive::width_of(format)) {
            (_, Some(width)) if width != length => Err(unfit(format!(
                "its {side} has {length} bytes, and the format {name} takes {width}"
            ))),
            (Format::Json | Format::JsonSchema | Format::Variant, _)
                if !self.has_lines && json::check(payload).is_err() =>
            {
                Err(unfit(format!("its {side} is not JSON, so it cannot be written as {name}")))
            }
            _ => Ok(()),
        }
    }

    fn write_registered(
        &mut self,
        (payload, declared): (Option<&[u8]>, &Declared),
        (schema_id, headers): (Option<&str>, &[Header<'_>]),
        output: &mut Vec<u8>,
    ) -> Result<(), ConvertError> {
        let Self { side, format, .. } = *self;
        if format == Format::Glue {
            return Err(format!("its {side} is in the format glue, which is only read").into());
        }
        let in_header = unframe_header(side, format, headers)?.map(|it| it.id);
        let recorded = in_header.or(schema_id.map(str::parse).transpose().map_err(unfit)?);
        let address = match declared {
            Declared::Unknown => 0,
            Declared::Bytes => 1,
            Declared::Schema(schema) => Arc::as_ptr(schema).addr(),
        };
        // A null has only the schema that happened to come before it.
        let key = (if payload.is_some() { address } else { 0 }, recorded);
        let framing = match self.framings.get(&key) {
            Some(framing) => framing,
            None => {
                let framing = self.framing(
                    if payload.is_some() { declared } else { &Declared::Unknown },
                    recorded,
                )?;
                if self.framings.len() == MAX_FRAMINGS {
                    self.framings.clear();
                }
                &*self.framings.entry(key).or_insert(framing)
            }
        };
        let id = framing.id;
        let misfit =
            |problem: &str| unfit(format!("the {side} does not fit schema id {id}: {problem}"));
        match in_header {
            None => output.extend_from_slice(&framing.prefix),
            Some(named) if named == id => {}
            Some(named) => {
                return Err(misfit(&format!("its header names schema id {named}")).into());
            }
        }
        match self.layout(id)? {
            Layout::Avro(avro) => avro.write(payload, declared, output).map_err(misfit)?,
            _ => output.extend_from_slice(payload.ok_or_else(|| misfit("it is null"))?),
        }
        Ok(())
    }

    #[cold]
    fn framing(
        &mut self,
        declared: &Declared,
        recorded: Option<SchemaId>,
    ) -> Result<Framing, ConvertError> {
        let Self { side, format, .. } = *self;
        let id = match (recorded, self.ids.clone()) {
            (Some(id), None) => id,
            (Some(id), Some(_)) if self.is_same(id, declared)? => id,
            (_, Some(ids)) => ids
                .id_of(side == Side::Key, registration((side, format), declared).map_err(unfit)?)?,
            (None, None) => return Err(format!("it has no __kafka_{side}_schema_id").into()),
        };
        let indexes = match (self.layout(id)?, declared.schema()) {
            (Layout::Protobuf(file), Some(schema)) => file.indexes_of(schema).ok_or_else(|| {
                unfit(format!("the {side} does not fit schema id {id}: it has no such message"))
            })?,
            // The key of a tombstone that came before any value.
            (Layout::Protobuf(file), None) => file.only_indexes().ok_or_else(|| {
                unfit(format!(
                    "it is a tombstone without a Pulsar schema, so nothing says which of the \
                     messages of schema id {id} its {side} is. Start after it"
                ))
            })?,
            _ => &[],
        };
        let mut prefix = Vec::new();
        write_prefix(id, indexes, &mut prefix);
        Ok(Framing { id, prefix, _declared: declared.clone() })
    }

    /// The registry may be another than the one whose id was recorded.
    fn is_same(&mut self, id: SchemaId, declared: &Declared) -> Result<bool, ConvertError> {
        match self.layout(id) {
            Ok(layout) => Ok(*declared == Declared::Unknown || layout.gives(declared)),
            Err(ConvertError::Bad(_)) if *declared != Declared::Unknown => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn layout(&mut self, id: SchemaId) -> Result<&mut Layout, ConvertError> {
        let format = self.format;
        self.catalog.get(id, |schema| Layout::new(format, schema, ""))
    }
}

/// A message that the file's formats cannot write.
pub fn unfit(cause: impl Into<String>) -> BadRecord {
    BadRecord::new("wrong_format", cause)
}
