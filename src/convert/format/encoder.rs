//! The way back: one side's payload to the bytes that Kafka had.

use std::collections::HashMap;
use std::sync::Arc;

use super::framing::{unframe_header, write_prefix};
use super::layout::Layout;
use super::{
    Catalog, Charset, ConvertError, Declared, Endianness, Format, Formats, Side, json, primitive,
    registration,
};
use crate::model::{Header, Schema, SchemaId, SchemaIds, SchemaLookup};

#[derive(Debug)]
pub struct Encoder {
    side: Side,
    format: Format,
    charset: Charset,
    endianness: Endianness,
    catalog: Catalog<Layout>,
    ids: Option<Arc<dyn SchemaIds>>,
    /// What `ids` has given, by Pulsar's schema.
    given: HashMap<Option<Arc<Schema>>, SchemaId>,
}

impl Encoder {
    pub fn new(
        formats: &Formats,
        side: Side,
        registry: Option<Arc<dyn SchemaLookup>>,
        topic: &str,
    ) -> Self {
        let format = formats.of(side);
        let catalog = Catalog::new(registry, topic, side, format);
        Self {
            side,
            format,
            charset: formats.charset_of(side),
            endianness: formats.endianness,
            catalog,
            ids: None,
            given: HashMap::new(),
        }
    }

    pub fn with_ids(self, ids: Option<Arc<dyn SchemaIds>>) -> Self {
        Self { ids, ..self }
    }

    /// `schema_id` is the property of that name, and `headers` are the record's own: where they
    /// hold the id, the body has no prefix.
    pub fn write(
        &mut self,
        payload: Option<&[u8]>,
        declared: &Declared,
        schema_id: Option<&str>,
        headers: &[Header<'_>],
    ) -> Result<Option<Vec<u8>>, ConvertError> {
        let side = self.side;
        if self.format.needs_registry() {
            // A null that has a schema id was the null branch of a union.
            if payload.is_none() && schema_id.is_none() {
                return Ok(None);
            }
            return self.write_registered(payload, declared, schema_id, headers).map(Some);
        }
        let Some(payload) = payload else { return Ok(None) };
        let is_text = matches!(
            self.format,
            Format::String | Format::LossyString | Format::Uuid | Format::Variant
        );
        let is_number = primitive::width_of(self.format).is_some();
        Ok(Some(if is_text && self.charset != Charset::Utf8 {
            let text = str::from_utf8(payload).map_err(|_| format!("the {side} is not UTF-8"))?;
            self.charset.encode(text)?
        } else if is_number && self.endianness == Endianness::Little {
            payload.iter().rev().copied().collect()
        } else {
            payload.into()
        }))
    }

    fn write_registered(
        &mut self,
        payload: Option<&[u8]>,
        declared: &Declared,
        schema_id: Option<&str>,
        headers: &[Header<'_>],
    ) -> Result<Vec<u8>, ConvertError> {
        let Self { side, format, .. } = *self;
        let in_header = unframe_header(side, format, headers)?;
        let id = match (&in_header, schema_id) {
            (Some(framed), _) => framed.id,
            (None, Some(text)) => text.parse()?,
            (None, None) => {
                if format == Format::JsonSchema && json::check(payload.unwrap_or_default()).is_err()
                {
                    return Err(format!(
                        "its {side} is not JSON, so it cannot be framed as json-schema. Use a file \
                         whose {side}DeserializationClass fits it"
                    )
                    .into());
                }
                self.id_of(declared)?
            }
        };
        let misfit = |problem: &str| format!("the {side} does not fit schema id {id}: {problem}");
        let layout = self.layout(id)?;
        let mut output = Vec::new();
        if in_header.is_none() {
            let indexes = match (&*layout, declared.schema()) {
                (Layout::Protobuf(file), Some(schema)) => {
                    file.indexes_of(schema).ok_or_else(|| misfit("it has no such message"))?
                }
                // The key of a tombstone that came before any value.
                (Layout::Protobuf(file), None) => file.only_indexes().ok_or_else(|| {
                    format!(
                        "it is a tombstone without a Pulsar schema, so nothing says which of the \
                         messages of schema id {id} its {side} is. Start after it with --since"
                    )
                })?,
                _ => &[],
            };
            write_prefix(id, indexes, &mut output);
        }
        match layout {
            Layout::Avro(avro) => avro.write(payload, declared, &mut output).map_err(misfit)?,
            _ => output.extend_from_slice(payload.ok_or_else(|| misfit("it is null"))?),
        }
        Ok(output)
    }

    fn id_of(&mut self, declared: &Declared) -> Result<SchemaId, String> {
        let (side, schema) = (self.side, declared.schema().cloned());
        if let Some(id) = self.given.get(&schema) {
            return Ok(*id);
        }
        let ids = self.ids.as_ref().ok_or_else(|| format!("it has no __kafka_{side}_schema_id"))?;
        let id = ids.id_of(side == Side::Key, registration((side, self.format), declared)?)?;
        self.given.insert(schema, id);
        Ok(id)
    }

    fn layout(&mut self, id: SchemaId) -> Result<&mut Layout, ConvertError> {
        let format = self.format;
        self.catalog.get(id, |schema| Layout::new(format, schema, ""))
    }
}
