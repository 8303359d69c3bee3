//! A payload as JSON, decoded by its Pulsar schema as a consumer would. For people to read.

use std::error::Error;

use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::avro::datum::{AvroSchema, AvroValue};
use super::json::BYTE_ORDER_MARK;
use super::protobuf;
use crate::model::{Schema, SchemaKind};

/// Text as a string, and other bytes as `{"base64": ...}`.
fn bytes_as_json(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(
        |_| json!({"base64": base64_simd::STANDARD.encode_to_string(bytes)}),
        Value::from,
    )
}

/// A payload that does not fit its schema is `{"base64": ..., "error": ...}`.
pub fn payload_as_json(payload: Option<&[u8]>, schema: Option<&Schema>) -> Box<RawValue> {
    let Some(payload) = payload else { return Box::default() };
    let undecoded = |error: Box<dyn Error>| {
        to_raw_value(
            &json!({"base64": base64_simd::STANDARD.encode_to_string(payload), "error": error.to_string()}),
        )
    };
    decode(payload, schema).or_else(undecoded).unwrap_or_default()
}

/// Why a consumer could not read the payload by its schema, if it could not.
pub fn misfit(payload: &[u8], schema: &Schema) -> Option<String> {
    decode(payload, Some(schema)).err().map(|error| error.to_string())
}

fn decode(payload: &[u8], schema: Option<&Schema>) -> Result<Box<RawValue>, Box<dyn Error>> {
    let Some(schema) = schema else { return Ok(to_raw_value(&bytes_as_json(payload))?) };
    let value = match schema.kind {
        SchemaKind::String | SchemaKind::KeyValue => bytes_as_json(payload),
        SchemaKind::Boolean => (u8::from_be_bytes(payload.try_into()?) != 0).into(),
        SchemaKind::Int16 => i16::from_be_bytes(payload.try_into()?).into(),
        SchemaKind::Int32 => i32::from_be_bytes(payload.try_into()?).into(),
        SchemaKind::Int64 => i64::from_be_bytes(payload.try_into()?).into(),
        SchemaKind::Float => real(f32::from_be_bytes(payload.try_into()?)),
        SchemaKind::Double => real(f64::from_be_bytes(payload.try_into()?)),
        SchemaKind::Json => {
            let text = str::from_utf8(payload.strip_prefix(BYTE_ORDER_MARK).unwrap_or(payload))?;
            // Raw, so that no digit is lost. A line break in JSON is only ever whitespace.
            return Ok(RawValue::from_string(text.replace(['\n', '\r'], " "))?);
        }
        SchemaKind::Avro => {
            let (schema, mut text) = (AvroSchema::parse(&schema.data)?, Vec::new());
            let value = AvroValue::check(&schema, payload);
            value.map_err(|invalid| format!("it {invalid}"))?.write_json(&mut text);
            return Ok(RawValue::from_string(String::from_utf8(text)?)?);
        }
        SchemaKind::ProtobufNative => {
            let message = DynamicMessage::decode(protobuf::descriptor_of(schema)?, payload)?;
            let options = SerializeOptions::new().use_proto_field_name(true);
            message.serialize_with_options(serde_json::value::Serializer, &options)?
        }
    };
    Ok(to_raw_value(&value)?)
}

/// In its shortest spelling. JSON has no number for NaN and the infinities, so they are strings.
fn real(number: impl std::fmt::Debug) -> Value {
    let text = format!("{number:?}");
    text.parse::<f64>().ok().filter(|it| it.is_finite()).map_or(text.into(), Value::from)
}
