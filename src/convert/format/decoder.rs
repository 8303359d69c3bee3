//! One side of a topic's records, key or value, to a payload and its schema.

use std::sync::Arc;

use super::framing::{Framed, MessageIndexes, unframe};
use super::layout::Layout;
use super::text::{TextReader, invalid_json};
use super::{Catalog, ConvertError, Endianness, Format, Formats, Side, glue, json, primitive};
use crate::model::{BadRecord, Header, Schema, SchemaLookup};

/// The schema that a side declares to Pulsar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declared {
    /// Only records tell, and all so far were null.
    Unknown,
    Bytes,
    Schema(Arc<Schema>),
}

impl Declared {
    /// What is known before any record.
    pub fn of(formats: &Formats, side: Side) -> Self {
        let format = formats.of(side);
        match primitive::kind_of(format, formats.json_schema_type) {
            Some(kind) => Self::Schema(primitive::schema(
                kind,
                &format!("the {} {side} schema", format.name()),
            )),
            None if matches!(format, Format::Avro | Format::Protobuf | Format::Glue) => {
                Self::Unknown
            }
            None => Self::Bytes,
        }
    }

    pub fn schema(&self) -> Option<&Arc<Schema>> {
        match self {
            Self::Schema(schema) => Some(schema),
            Self::Unknown | Self::Bytes => None,
        }
    }

    /// Touches no reference count while the schema stays the same.
    #[inline]
    fn set(&mut self, schema: Option<&Arc<Schema>>) {
        match (&*self, schema) {
            (Self::Schema(current), Some(schema)) if Arc::ptr_eq(current, schema) => {}
            (_, Some(schema)) => *self = Self::Schema(schema.clone()),
            (_, None) => *self = Self::Bytes,
        }
    }
}

/// A key or value as Pulsar takes it.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// `None` is null.
    pub payload: Option<&'a [u8]>,
    /// Where each line of the payload ends, if it was split.
    pub line_ends: Option<&'a [usize]>,
    /// A null declares the schema last used.
    pub declared: &'a Declared,
    /// The registry's id, as text.
    pub schema_id: Option<&'a str>,
}

#[derive(Debug)]
pub struct Decoder {
    side: Side,
    format: Format,
    endianness: Endianness,
    declared: Declared,
    text: TextReader,
    number: [u8; 8],
    /// Each id's text and layout.
    catalog: Catalog<(String, Layout)>,
    /// What a JSON schema declares.
    of_json: Declared,
    unpacked: Vec<u8>,
    secondary: Option<Box<Decoder>>,
}

impl Decoder {
    pub fn new(
        formats: &Formats,
        side: Side,
        registry: Option<Arc<dyn SchemaLookup>>,
        topic: &str,
    ) -> Self {
        let format = formats.of(side);
        let with = |format| Formats { key: format, value: format, ..formats.clone() };
        let secondary = formats.secondary.filter(|it| format == Format::Glue && *it != format);
        Self {
            of_json: Declared::of(&with(Format::JsonSchema), side),
            unpacked: Vec::new(),
            secondary: secondary
                .map(|it| Self::new(&with(it), side, registry.clone(), topic).into()),
            side,
            format,
            endianness: formats.endianness,
            declared: Declared::of(formats, side),
            text: TextReader::new(formats, side),
            number: [0; 8],
            catalog: Catalog::new(registry, topic, side, format),
        }
    }

    #[inline(always)]
    pub fn read<'a>(
        &'a mut self,
        bytes: Option<&'a [u8]>,
        headers: &[Header<'a>],
    ) -> Result<Part<'a>, ConvertError> {
        let Self { side, format, .. } = *self;
        let (payload, line_ends) = match (bytes, format) {
            (None, _) | (_, Format::Bytes) => (bytes, None),
            (Some(bytes), Format::Glue) if self.secondary.is_some() && !glue::claims(bytes) => {
                return self.read_secondary(bytes, headers);
            }
            (Some(bytes), Format::Avro | Format::Protobuf | Format::JsonSchema | Format::Glue) => {
                return self.read_registered(bytes, headers);
            }
            (
                Some(bytes),
                Format::String | Format::LossyString | Format::Uuid | Format::Variant,
            ) => {
                let (text, line_ends) = self.text.read(bytes)?;
                (Some(text), line_ends)
            }
            (Some(bytes), Format::Json) => (Some(checked_json(side, bytes)?), None),
            (
                Some(bytes),
                Format::Short
                | Format::Int
                | Format::Long
                | Format::Float
                | Format::Double
                | Format::Boolean,
            ) => {
                let (order, scratch) = (self.endianness, &mut self.number);
                (Some(primitive::read_number(side, format, order, bytes, scratch)?), None)
            }
        };
        Ok(Part { payload, line_ends, declared: &self.declared, schema_id: None })
    }

    fn read_secondary<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &[Header<'a>],
    ) -> Result<Part<'a>, ConvertError> {
        let secondary = self.secondary.as_mut().expect("the caller has seen it");
        let part = secondary.read(Some(bytes), headers)?;
        self.declared.set(part.declared.schema());
        Ok(part)
    }

    fn read_registered<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &[Header<'a>],
    ) -> Result<Part<'a>, ConvertError> {
        let Self { side, format, .. } = *self;
        let mut framed = match format {
            Format::Glue => {
                let (id, body) = glue::unframe(side, bytes, &mut self.unpacked)?;
                Framed { id, indexes: MessageIndexes::new(), body }
            }
            _ => unframe(side, format, bytes, headers)?,
        };
        let id = framed.id;
        let (id_text, layout) = self.catalog.get(id, |schema| {
            let origin = format!("{side} schema id {id}");
            let layout = Layout::new(format, schema, &origin)?;
            layout.changes().iter().for_each(|change| tracing::warn!("{origin} {change}"));
            Ok((id.to_string(), layout))
        })?;
        let misfit = |kind, problem: &str| {
            BadRecord::new(kind, format!("the {side} does not fit schema id {id}: {problem}"))
        };
        let payload = match layout {
            Layout::Json => {
                let document = checked_json(side, framed.body)?;
                self.declared.set(self.of_json.schema());
                Some(document)
            }
            Layout::Protobuf(file) => {
                if format == Format::Glue {
                    let indexes = file.read_rank(&mut framed.body);
                    framed.indexes = indexes.ok_or_else(|| {
                        misfit("invalid_framing", "it names none of its messages")
                    })?;
                }
                let schema = file.schema_at(&framed.indexes).ok_or_else(|| {
                    let problem = format!("no message has the indexes {:?}", framed.indexes);
                    misfit("invalid_framing", &problem)
                })?;
                self.declared.set(Some(schema));
                Some(framed.body)
            }
            Layout::Avro(avro) => {
                let read = avro.read(framed.body, &mut self.number);
                let read = read.map_err(|problem| misfit("invalid_avro", problem))?;
                match read {
                    Some((_, schema)) => self.declared.set(schema),
                    None if self.declared == Declared::Unknown => {
                        self.declared.set(avro.first_schema());
                    }
                    None => {}
                }
                read.map(|(payload, _)| payload)
            }
        };
        Ok(Part { payload, line_ends: None, declared: &self.declared, schema_id: Some(id_text) })
    }

    /// Takes the schema that an earlier run last used, unless a record has shown one.
    #[inline]
    pub fn resume_from(&mut self, last: impl FnOnce() -> Option<Declared>) {
        if matches!(self.declared, Declared::Unknown) {
            self.declared = last().unwrap_or(Declared::Unknown);
        }
    }

    /// Settles on a schema before any record has shown one: the subject's latest, or else BYTES.
    /// A KeyValue needs one for a null key, or its value could not be read.
    #[inline]
    pub fn presume_schema(&mut self) -> Result<(), ConvertError> {
        if matches!(self.declared, Declared::Unknown) {
            let origin = format!("the latest {} schema", self.side);
            let latest = self.catalog.latest()?;
            let layout = latest.and_then(|schema| Layout::new(self.format, &schema, &origin).ok());
            self.declared.set(layout.and_then(|mut layout| layout.first_schema()).as_ref());
        }
        Ok(())
    }
}

fn checked_json(side: Side, bytes: &[u8]) -> Result<&[u8], BadRecord> {
    json::check(bytes)
        .map(|()| bytes)
        .map_err(|error| invalid_json(format_args!("the {side}"), error))
}
