//! Avro schemas and data for tests.

use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::Value as Json;

/// An Avro record's schema. A field whose type starts with "null" defaults to that.
pub fn record(name: &str, fields: &[(&str, Json)]) -> Json {
    let field = |(name, kind): &(&str, Json)| match kind[0] == "null" {
        true => serde_json::json!({"name": name, "type": kind, "default": null}),
        false => serde_json::json!({"name": name, "type": kind}),
    };
    let fields: Vec<_> = fields.iter().map(field).collect();
    serde_json::json!({"type": "record", "name": name, "fields": fields})
}

/// Written by Apache's library.
pub fn datum(schema: &Json, value: &Json) -> Vec<u8> {
    let parsed = apache_avro::Schema::parse_str(&schema.to_string()).unwrap();
    let value = Avro::try_from(value.clone()).unwrap().resolve(&parsed).unwrap();
    GenericDatumWriter::builder(&parsed).build().unwrap().write_value_to_vec(value).unwrap()
}
