//! A Pulsar schema as a registry takes it.

use serde_json::{Value, json};

use super::avro::name::qualify;
use super::{Declared, Format, Side, protobuf};
use crate::model::{Registration, Schema, SchemaFile, SchemaKind, SchemaType};

pub fn registration(
    (side, format): (Side, Format),
    declared: &Declared,
) -> Result<Registration, String> {
    if format == Format::JsonSchema {
        return Ok(of_json(declared.schema().map(|it| &**it)));
    }
    let misfit = |what: &str| {
        format!(
            "its {side} has {what}, so it cannot be framed as {}. Make bytes the {side}'s format \
             to write it as it is",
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
    found.ok_or_else(|| misfit(&format!("a schema of type {}", schema.kind.java_name())))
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
    let name = full_name(&root);
    // Some registries know a schema again only by its very text.
    let text = match schema.kind {
        SchemaKind::Avro => String::from_utf8_lossy(&schema.data).into(),
        _ => root.to_string(),
    };
    let file = SchemaFile { path: String::new(), text, imports: Vec::new() };
    Some(Registration { kind: SchemaType::Avro, name, files: vec![file] })
}

/// Pulsar checks no document against what it stores for JSON, which is an Avro schema. So only the
/// name is carried over, to a JSON Schema that takes any document.
fn of_json(schema: Option<&Schema>) -> Registration {
    let name = schema.and_then(|it| full_name(&serde_json::from_slice(&it.data).ok()?));
    let mut root = json!({"$schema": "http://json-schema.org/draft-07/schema#"});
    if let Some(name) = &name {
        root["title"] = name.as_str().into();
    }
    let file = SchemaFile { path: String::new(), text: root.to_string(), imports: Vec::new() };
    Registration { kind: SchemaType::Json, name, files: vec![file] }
}

fn full_name(root: &Value) -> Option<String> {
    Some(qualify(root["name"].as_str()?, root["namespace"].as_str().unwrap_or_default()))
}
