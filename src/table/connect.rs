//! What Kafka Connect's JSON converter writes: a `schema` beside each `payload`.

use std::rc::Rc;

use serde::Deserialize;

use super::json;
use crate::convert::format::decimal;
use crate::model::BadRecord;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const VARIABLE_SCALE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
const RECENT_TYPES: usize = 8;

/// The schema and the payload, if `document` is the converter's wrapper and nothing more.
pub fn unwrap(document: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut schema, mut payload) = (None, None);
    for (name, value) in json::members(document) {
        match name {
            b"\"schema\"" => schema = Some(value),
            b"\"payload\"" => payload = Some(value),
            _ => return None,
        }
    }
    let is_schema = |schema: &&[u8]| *schema == b"null" || json::member(schema, "type").is_some();
    schema.filter(is_schema).zip(payload)
}

/// As much of a schema as gives a value a meaning that its JSON does not show.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Type {
    pub name: Option<String>,
    field: Option<String>,
    parameters: serde_json::Value,
    fields: Vec<Type>,
    items: Option<Box<Type>>,
    keys: Option<Box<Type>>,
    values: Option<Box<Type>>,
}

/// Spares parsing the schema that every record repeats.
#[derive(Default)]
pub struct Types(Vec<(Vec<u8>, Rc<Type>)>);

impl Types {
    pub fn of(&mut self, schema: &[u8]) -> Rc<Type> {
        if let Some((_, known)) = self.0.iter().find(|(text, _)| text == schema) {
            return known.clone();
        }
        let parsed: Rc<Type> = Rc::new(serde_json::from_slice(schema).unwrap_or_default());
        self.0.truncate(RECENT_TYPES - 1);
        self.0.insert(0, (schema.to_vec(), parsed.clone()));
        parsed
    }
}

impl Type {
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.fields.iter().find(|field| field.field.as_deref() == Some(name))
    }

    /// Only a decimal of one scale has it.
    pub fn scale(&self) -> Option<i64> {
        let scale = || self.parameters["scale"].as_str()?.parse().ok();
        (self.name.as_deref() == Some(DECIMAL)).then(scale)?
    }

    /// The name of the first field that is a decimal, or holds one.
    pub fn decimal_field(&self) -> Option<&str> {
        self.fields.iter().find(|field| field.has_decimals())?.field.as_deref()
    }

    pub fn has_decimals(&self) -> bool {
        let inner = [&self.items, &self.keys, &self.values].into_iter().flatten().map(|it| &**it);
        matches!(self.name.as_deref(), Some(DECIMAL | VARIABLE_SCALE_DECIMAL))
            || self.fields.iter().chain(inner).any(Self::has_decimals)
    }

    /// Appends `value`, which is of this type and lies in `field`, with its decimals as numbers.
    pub fn write_with_numbers(
        &self,
        value: &[u8],
        field: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), BadRecord> {
        let not_decimal = || {
            let cause = format!(
                "the field {field:?} is a decimal by its schema, but has no scale, or is not at \
                 most {} bytes in base64",
                decimal::MAX_BYTES
            );
            BadRecord::new("invalid_row", cause)
        };
        let write = |of: Option<&Self>, value: &[u8], field: &str, out: &mut Vec<u8>| match of {
            Some(of) => of.write_with_numbers(value, field, out),
            None => {
                out.extend_from_slice(value);
                Ok(())
            }
        };
        match (self.name.as_deref(), value.first()) {
            (Some(DECIMAL), Some(b'"')) => {
                let number = self.scale().and_then(|scale| decimal_number(value, scale));
                out.extend(number.ok_or_else(not_decimal)?);
            }
            (Some(VARIABLE_SCALE_DECIMAL), Some(b'{')) => {
                out.extend(variable_scale_number(value).ok_or_else(not_decimal)?);
            }
            (_, Some(b'{')) => {
                write_list(*b"{}", json::members(value), out, |(name, value), out| {
                    out.extend(name.iter().chain(b":"));
                    // A map's keys are a row's data, so errors do not name them.
                    let of = self.field(&String::from_utf8_lossy(&json::unquote(name)));
                    let field = of.and_then(|of| of.field.as_deref()).unwrap_or(field);
                    write(of.or(self.values.as_deref()), value, field, out)
                })?
            }
            (_, Some(b'[')) => write_list(*b"[]", json::items(value), out, |item, out| {
                // A map whose keys are not strings is a list of pairs.
                if self.keys.is_none() || !item.starts_with(b"[") {
                    return write(self.items.as_deref(), item, field, out);
                }
                let halves = json::items(item).zip([&self.keys, &self.values]);
                write_list(*b"[]", halves, out, |(half, of), out| {
                    write(of.as_deref(), half, field, out)
                })
            })?,
            _ => out.extend_from_slice(value),
        }
        Ok(())
    }
}

fn write_list<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<(), BadRecord>,
) -> Result<(), BadRecord> {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// The JSON number that a JSON string of base64 stands for.
pub fn decimal_number(quoted: &[u8], scale: i64) -> Option<Vec<u8>> {
    let unscaled = base64_simd::STANDARD.decode_to_vec(json::unquote(quoted)).ok()?;
    let mut number = Vec::new();
    (1..=decimal::MAX_BYTES).contains(&unscaled.len()).then(|| {
        decimal::write(&unscaled, scale, &mut number);
        number
    })
}

/// The same for Debezium's `{"scale": 2, "value": "Atvv"}`.
pub fn variable_scale_number(object: &[u8]) -> Option<Vec<u8>> {
    let scale = str::from_utf8(json::member(object, "scale")?).ok()?.parse().ok()?;
    decimal_number(json::member(object, "value").filter(|it| it.starts_with(b"\""))?, scale)
}
