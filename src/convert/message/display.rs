//! A message's key and value as JSON, for people to read.

use serde_json::value::RawValue;

use super::key_value::{Encoding, read_halves, split_pair_schema};
use crate::convert::format::payload_as_json;
use crate::model::{Message, SchemaKind};

impl Message<'_> {
    /// The key and the value, decoded by the message's schema. Bytes that are not text are
    /// `{"base64": ...}`, and so is what does not fit its schema, with an `"error"` beside it.
    pub fn to_json(self) -> Result<(Box<RawValue>, Box<RawValue>), String> {
        let key = self.key.to_bytes()?;
        let mut halves = [key.as_deref(), self.payload];
        let mut schemas = [None, self.schema.cloned()];
        if let Some(pair) = self.schema.filter(|schema| schema.kind == SchemaKind::KeyValue) {
            let (encoding, parts) = split_pair_schema(pair)?;
            schemas = parts.map(|part| part.schema().cloned());
            if let (Encoding::Inline, Some(payload)) = (encoding, self.payload) {
                halves = read_halves(payload)?;
            }
        }
        let shown = |half: usize| payload_as_json(halves[half], schemas[half].as_deref());
        Ok((shown(0), shown(1)))
    }
}
