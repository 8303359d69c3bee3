//! A Pulsar schema as a registry takes it.

use serde_json::Value;

use super::{Declared, Format, Side, protobuf};
use crate::model::{Registration, Schema, SchemaFile, SchemaKind, SchemaType};

/// `None` for JSON Schema: what Pulsar stores for JSON is an Avro schema, and is not translated.
pub fn registration(
    (side, format): (Side, Format),
    declared: &Declared,
) -> Result<Option<Registration>, String> {
    if format == Format::JsonSchema {
        return Ok(None);
    }
    let misfit = |what: &str| {
        format!(
            "its {side} has {what}, so it cannot be framed as {}. Use a file whose \
             {side}DeserializationClass is bytes to write it as it is",
            format.name()
        )
    };
    let schema = declared.schema().ok_or_else(|| misfit("no schema that says what it holds"))?;
    let found = match format {
        Format::Protobuf if schema.kind == SchemaKind::ProtobufNative => {
            Some(protobuf::registration(schema)?)
        }
        Format::Avro => of_avro(schema),
        _ => None,
    };
    found.map(Some).ok_or_else(|| misfit(&format!("a schema of type {}", schema.kind.java_name())))
}

fn of_avro(schema: &Schema) -> Option<Registration> {
    let root: Value = match schema.kind {
        SchemaKind::Avro => serde_json::from_slice(&schema.data).ok()?,
        SchemaKind::String => "string".into(),
        SchemaKind::Boolean => "boolean".into(),
        SchemaKind::Int32 => "int".into(),
        SchemaKind::Int64 => "long".into(),
        SchemaKind::Float => "float".into(),
        SchemaKind::Double => "double".into(),
        _ => return None,
    };
    let name = root["name"].as_str().map(|name| match root["namespace"].as_str() {
        Some(namespace) if !namespace.is_empty() && !name.contains('.') => {
            format!("{namespace}.{name}")
        }
        _ => name.into(),
    });
    // Some registries know a schema again only by its very text.
    let text = match schema.kind {
        SchemaKind::Avro => String::from_utf8_lossy(&schema.data).into(),
        _ => root.to_string(),
    };
    let file = SchemaFile { path: String::new(), text, imports: Vec::new() };
    Some(Registration { kind: SchemaType::Avro, name, files: vec![file] })
}
