//! Records through the converter, and back, with a registry whose answers are given.

mod conversion;
mod round_trip;

use std::sync::Arc;

use super::*;
use crate::convert::format::{Formats, framing};
use crate::model::{
    Answer, HeaderForm, Key, Message, Messages, Metadata, Properties, Query, Record,
    RegisteredSchema, Schema, SchemaId, SchemaLookup, SchemaType, Timestamp, TimestampKind,
};

const RECORD: i32 = 1;
const UNION: i32 = 2;
const RAW_BYTES: i32 = 3;
const LONG: i32 = 4;
const PROTOBUF: i32 = 5;
const JSON: i32 = 6;
const ENCRYPTED: i32 = 7;
const LIST: i32 = 8;
const UNKNOWN: i32 = 9;

const ALL_METADATA: Metadata = Metadata {
    topic: true,
    partition: true,
    offset: true,
    schema_id: true,
    timestamp_type: true,
    headers: Some(HeaderForm::List),
};

/// Any other look-up stays pending.
#[derive(Debug)]
struct Answers(Vec<(Query, Answer)>);

impl SchemaLookup for Answers {
    fn lookup(&self, query: &Query) -> Answer {
        let given = self.0.iter().find(|(asked, _)| asked == query);
        given.map_or(Answer::Pending { waiting_for: None }, |(_, answer)| answer.clone())
    }
}

/// The latest key schema of the topic `t` is `LONG`, and the topic `keyless` has none.
fn registry() -> Arc<dyn SchemaLookup> {
    let record = r#"{"type":"record","name":"a.R","fields":[{"name":"n","type":"int"}]}"#;
    let twin = record.replace("a.R", "b.R");
    let union = format!(
        r#"["null","boolean","int","long","float","double","string","bytes",{record},{twin},
            {{"type":"array","items":"a.R"}}]"#
    );
    let list = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;
    let proto =
        "syntax = 'proto3'; message A { int32 n = 1; } message B { message C { int32 n = 1; } }";
    let avro = |text: &str| RegisteredSchema::new(SchemaType::Avro, text, &[]);
    let found = |schema| Answer::Found(Arc::new(schema));
    let by_id = [
        (RECORD, found(avro(record))),
        (UNION, found(avro(&union))),
        (RAW_BYTES, found(avro(r#""bytes""#))),
        (LONG, found(avro(r#"{"type":"long","logicalType":"timestamp-millis"}"#))),
        (PROTOBUF, found(RegisteredSchema::new(SchemaType::Protobuf, proto, &[]))),
        (JSON, found(RegisteredSchema::new(SchemaType::Json, "{}", &[]))),
        (ENCRYPTED, found(RegisteredSchema { opaque_rule: Some("a rule".into()), ..avro(record) })),
        (LIST, found(avro(list))),
        (UNKNOWN, Answer::Unknown),
    ];
    let query = |subject: &str, id: Option<i32>| Query {
        subject: subject.into(),
        id: id.map(SchemaId::Number),
    };
    let mut answers = vec![
        (query("t-key", None), found(avro(r#""long""#))),
        (query("keyless-key", None), Answer::Unknown),
    ];
    for subject in ["t-key", "t-value"] {
        answers
            .extend(by_id.iter().map(|(id, answer)| (query(subject, Some(*id)), answer.clone())));
    }
    Arc::new(Answers(answers))
}

fn converter(formats: &Formats) -> Converter {
    Converter::new(formats, ALL_METADATA, Some(registry()), "t")
}

fn framed(id: i32, indexes: &[u32], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    framing::write_prefix(SchemaId::Number(id), indexes, &mut bytes);
    [&bytes, body].concat()
}

fn record<'a>(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Record<'a> {
    let timestamp = Some(Timestamp { unix_ms: 1234, kind: TimestampKind::CreateTime });
    Record { topic: "t", partition: 2, offset: 40, timestamp, key, value, headers: &[] }
}

/// A message that outlives the converter's buffers.
#[derive(Debug)]
struct Stored {
    key_kind: Key<'static>,
    key_text: String,
    payload: Option<Vec<u8>>,
    properties: Properties,
    event_time_ms: Option<u64>,
    schema: Option<Arc<Schema>>,
}

impl Stored {
    fn new(message: Message<'_>) -> Self {
        Self {
            key_kind: with_text(message.key, ""),
            key_text: message.key.text().unwrap_or_default().into(),
            payload: message.payload.map(Vec::from),
            properties: message.properties.clone(),
            event_time_ms: message.event_time_ms,
            schema: message.schema.cloned(),
        }
    }

    fn message(&self) -> Message<'_> {
        Message {
            key: with_text(self.key_kind, &self.key_text),
            payload: self.payload.as_deref(),
            properties: &self.properties,
            event_time_ms: self.event_time_ms,
            schema: self.schema.as_ref(),
        }
    }
}

fn with_text<'a>(key: Key<'_>, text: &'a str) -> Key<'a> {
    match key {
        Key::Absent => Key::Absent,
        Key::Null => Key::Null,
        Key::Text(_) => Key::Text(text),
        Key::Base64(_) => Key::Base64(text),
    }
}

fn convert(converter: &mut Converter, record: &Record<'_>) -> Result<Vec<Stored>, ConvertError> {
    let mut messages = converter.convert(record)?;
    Ok((0..messages.len()).map(|index| Stored::new(messages.get(index))).collect())
}
