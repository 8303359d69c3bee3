//! Numbers, booleans and UUIDs, and the schemas that need no registry.

use std::sync::Arc;

use super::{Endianness, Format, JsonSchemaType, Side};
use crate::model::{BadRecord, Schema, SchemaKind};

/// Pulsar wants an Avro record as a JSON topic's schema. One with no fields fits any document.
const ANY_JSON: &str = r#"{"type":"record","name":"Json","namespace":"kafka2pulsar","fields":[]}"#;

/// The schema of `kind`, under the name that Pulsar's Java client gives it.
pub(super) fn schema(kind: SchemaKind, origin: &str) -> Arc<Schema> {
    let (name, data) = match kind {
        SchemaKind::String => ("String", ""),
        SchemaKind::Boolean => ("Boolean", ""),
        SchemaKind::Float => ("Float", ""),
        SchemaKind::Double => ("Double", ""),
        SchemaKind::Json => ("Json", ANY_JSON),
        _ => (kind.java_name(), ""),
    };
    Schema::new(kind, name, data, origin)
}

/// What `format` declares, unless its records tell. BYTES is no kind.
pub(super) fn kind_of(format: Format, json: JsonSchemaType) -> Option<SchemaKind> {
    Some(match format {
        Format::Bytes | Format::Avro | Format::Protobuf | Format::Glue => return None,
        Format::String | Format::LossyString | Format::Uuid => SchemaKind::String,
        Format::Short => SchemaKind::Int16,
        Format::Int => SchemaKind::Int32,
        Format::Long => SchemaKind::Int64,
        Format::Float => SchemaKind::Float,
        Format::Double => SchemaKind::Double,
        Format::Boolean => SchemaKind::Boolean,
        Format::JsonSchema | Format::Json | Format::Variant => match json {
            JsonSchemaType::Json => SchemaKind::Json,
            JsonSchemaType::String => SchemaKind::String,
            JsonSchemaType::Bytes => return None,
        },
    })
}

/// The bytes in a number of `format`.
pub(super) fn width_of(format: Format) -> Option<usize> {
    match format {
        Format::Boolean => Some(1),
        Format::Short => Some(2),
        Format::Int | Format::Float => Some(4),
        Format::Long | Format::Double => Some(8),
        _ => None,
    }
}

/// A number or boolean as Pulsar has it: big-endian.
#[inline]
pub(super) fn read_number<'a>(
    side: Side,
    format: Format,
    order: Endianness,
    bytes: &'a [u8],
    scratch: &'a mut [u8; 8],
) -> Result<&'a [u8], BadRecord> {
    let width = width_of(format).unwrap_or_default();
    if bytes.len() != width {
        let cause = format!(
            "the {side} has {} bytes, and the format {} takes {width}. Check \
             {side}DeserializationClass",
            bytes.len(),
            format.name()
        );
        return Err(BadRecord::new("wrong_length", cause));
    }
    if format == Format::Boolean && bytes[0] > 1 {
        let cause = format!("the {side} is neither 0 nor 1, so it is no boolean");
        return Err(BadRecord::new("invalid_boolean", cause));
    }
    if order == Endianness::Big {
        return Ok(bytes);
    }
    let swapped = &mut scratch[..width];
    swapped.copy_from_slice(bytes);
    swapped.reverse();
    Ok(swapped)
}

/// As lenient as Java's `UUID.fromString`, which lets a group lack its leading zeros.
pub(super) fn is_uuid(text: &[u8]) -> bool {
    let is_hex = |group: &[u8]| !group.is_empty() && group.iter().all(u8::is_ascii_hexdigit);
    let mut groups = text.split(|&byte| byte == b'-');
    let fits = |width| groups.next().is_some_and(|group| group.len() <= width && is_hex(group));
    [8, 4, 4, 4, 12].into_iter().all(fits) && groups.next().is_none()
}
