//! An operator's output as a Pulsar message.

use std::sync::Arc;

use crate::convert::format::{Charset, Declared, Format, Formats, Side};
use crate::convert::message::{HeaderWriter, KeyPlace, PairSchemas};
use crate::model::{Header, HeaderForm, Message, Metadata, Properties};
use crate::table::{Datum, Output};

const ROW_KIND: &str = "__rowkind";

pub(super) struct Finisher {
    key_place: KeyPlace,
    text_key: Option<Charset>,
    metadata: Metadata,
    key: Declaration,
    value: Declaration,
    pair_schemas: PairSchemas,
    header_writer: HeaderWriter,
    properties: Properties,
    key_text: String,
    inline_payload: Vec<u8>,
}

/// The schema of one side. A null declares the one last used.
struct Declaration {
    is_avro: bool,
    declared: Declared,
}

impl Declaration {
    fn new(formats: &Formats, side: Side) -> Self {
        Self { is_avro: formats.of(side) == Format::Avro, declared: Declared::of(formats, side) }
    }

    fn follow(&mut self, datum: Option<Datum>) {
        let Some(Datum { schema, .. }) = datum.filter(|_| self.is_avro) else { return };
        if !self.declared.schema().zip(schema).is_some_and(|(old, new)| Arc::ptr_eq(old, new)) {
            self.declared = schema.cloned().map_or(Declared::Bytes, Declared::Schema);
        }
    }
}

impl Finisher {
    pub fn new(formats: &Formats, metadata: Metadata) -> Self {
        Self {
            key_place: formats.key_place(),
            text_key: formats.has_string_key().then_some(Charset::Utf8),
            metadata,
            key: Declaration::new(formats, Side::Key),
            value: Declaration::new(formats, Side::Value),
            pair_schemas: PairSchemas::default(),
            header_writer: HeaderWriter::default(),
            properties: Properties::default(),
            key_text: String::new(),
            inline_payload: Vec::new(),
        }
    }

    /// Whether messages carry Kafka's own key bytes, undecoded.
    pub fn takes_raw_keys(&self) -> bool {
        self.key_place == KeyPlace::Binary
    }

    pub fn declares_keys(&self) -> bool {
        matches!(self.key_place, KeyPlace::Pair(_))
    }

    /// For keys that are not stored, and so do not bring their schema.
    pub fn declare_key(&mut self, declared: &Declared) {
        self.key.declared.clone_from(declared);
    }

    pub fn finish<'a>(&'a mut self, output: &Output<'a>) -> Message<'a> {
        self.write_properties(output);
        self.key.follow(output.key);
        self.value.follow(output.value);
        let key_bytes = output.key.map(|key| key.bytes);
        let value_bytes = output.value.map(|value| value.bytes);
        let (key, value) = (&self.key.declared, &self.value.declared);
        let message_key = self.key_place.message_key(key_bytes, self.text_key, &mut self.key_text);
        self.key_place.mark_binary(message_key, self.metadata, &mut self.properties);
        Message {
            key: message_key,
            payload: self.key_place.payload(key_bytes, value_bytes, &mut self.inline_payload),
            properties: &self.properties,
            event_time_ms: output.time_ms,
            schema: match self.key_place {
                KeyPlace::Pair(encoding) => self.pair_schemas.get(key, value, encoding),
                KeyPlace::Text | KeyPlace::Binary => value.schema(),
            },
        }
    }

    fn write_properties(&mut self, output: &Output) {
        let has_header = |name: &[u8]| output.headers.iter().any(|header| header.name == name);
        self.properties.clear();
        // In the Java connector's form, a header of the same name takes the property's place.
        let is_free =
            |name: &[u8]| self.metadata.headers != Some(HeaderForm::Java) || !has_header(name);
        self.properties.extend(output.origin, is_free);
        if let Some(kind) = output.kind {
            self.properties.push(ROW_KIND, kind.name());
        }
        let Some(form) = self.metadata.headers else { return };
        if output.kind.is_some() && has_header(ROW_KIND.as_bytes()) {
            let others = output.headers.iter().filter(|header| header.name != ROW_KIND.as_bytes());
            let others: Vec<Header> = others.copied().collect();
            self.header_writer.write(form, &others, &mut self.properties);
        } else {
            self.header_writer.write(form, output.headers, &mut self.properties);
        }
    }
}
