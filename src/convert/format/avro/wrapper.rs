//! Inside a KeyValue, Pulsar's Java client reads an Avro schema only if it is a record. So an
//! enum, array, map or fixed is declared as a record's one field, which has the same bytes.

use std::borrow::Cow;

use serde_json::{Value, json};

/// It has no namespace, which the types inside it would inherit.
const NAME: &str = "Kafka2PulsarWrapper";

/// The Avro schema `text` as a record.
pub fn wrap(text: &[u8]) -> Cow<'_, [u8]> {
    match serde_json::from_slice::<Value>(text) {
        Ok(schema) if schema.get("fields").is_none() => {
            let fields = [json!({"name": "value", "type": schema})];
            let record = json!({"type": "record", "name": NAME, "fields": fields});
            record.to_string().into_bytes().into()
        }
        _ => text.into(),
    }
}

/// The reverse of [`wrap`].
pub fn unwrap(text: &[u8]) -> Cow<'_, [u8]> {
    match serde_json::from_slice::<Value>(text) {
        Ok(schema) if schema["name"] == NAME => {
            schema["fields"][0]["type"].to_string().into_bytes().into()
        }
        _ => text.into(),
    }
}
