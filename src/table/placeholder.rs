//! What Debezium writes for a large column that an update left alone, and the database did not log.

use openssl::hash::{MessageDigest, hash};
use regex::bytes::Regex;
use serde_json::{Value as Json, json};

use super::row::Row;
use super::value::Value;
use crate::model::{BadRecord, varint};

pub struct Placeholder {
    /// Matches the bytes of every row that holds a spelling, JSON or Avro. `None`: there are none.
    hint: Option<Regex>,
    /// What a column of each type holds, in canonical JSON.
    spellings: Vec<String>,
}

impl Placeholder {
    pub fn new(marker: &[u8]) -> Self {
        let text = String::from_utf8_lossy(marker).into_owned();
        let hstore = json!({ &text: &text });
        // Binary columns have one spelling for each `binary.handling.mode`.
        let mut strings = vec![
            text,
            base64_simd::STANDARD.encode_to_string(marker),
            base64_simd::URL_SAFE.encode_to_string(marker),
            hex::encode(marker),
        ];
        strings.extend(name_based_uuid(marker));
        strings.push(hstore.to_string());
        // An array of numbers has one for each of Java's signed bytes.
        let integers: Vec<_> = marker.iter().map(|byte| byte.cast_signed()).collect();
        let reals: Vec<_> = integers.iter().map(|&number| f64::from(number)).collect();

        let alone_or_listed = strings.iter().flat_map(|text| [json!(text), json!([text])]);
        let spellings = alone_or_listed.chain([hstore, json!(integers), json!(reals)]);
        Self {
            hint: (!marker.is_empty()).then(|| hint(marker, &strings, &integers)),
            spellings: spellings.map(|json| json.to_string()).collect(),
        }
    }

    /// The names of the fields that hold it.
    pub fn fields_in(&self, row: &Row) -> Result<Vec<String>, BadRecord> {
        if !self.hint.as_ref().is_some_and(|hint| hint.is_match(&row.bytes)) {
            return Ok(Vec::new());
        }
        let marked = row.value()?.fields().into_iter().filter(|(_, value)| self.is(*value));
        Ok(marked.map(|(name, _)| name.into_owned()).collect())
    }

    /// `row`, with the values of `stored` in the fields that [`Self::fields_in`] has named.
    pub fn fill<'a>(
        &self,
        row: Row<'a>,
        names: &[String],
        stored: Option<&Row>,
    ) -> Result<Row<'a>, BadRecord> {
        let Some(first) = names.first() else { return Ok(row) };
        let stored = stored.map(Row::value).transpose()?;
        let mut fields = Vec::new();
        for name in names {
            let value = stored.and_then(|stored| stored.field(name)).filter(|it| !self.is(*it));
            fields.push((name.as_str(), value.ok_or_else(|| unavailable(name))?));
        }
        row.with_fields(&fields, None)?.ok_or_else(|| unavailable(first))
    }

    /// `after`, with what the same event's `before` has logged of its unavailable fields.
    pub fn fill_from_before<'a>(&self, after: Row<'a>, before: &Row) -> Result<Row<'a>, BadRecord> {
        let mut names = self.fields_in(&after)?;
        if !names.is_empty() {
            let before = before.value()?;
            let is_logged = |value: Value| !value.is_unlogged() && !self.is(value);
            names.retain(|name| before.field(name).is_some_and(is_logged));
        }
        self.fill(after, &names, Some(before))
    }

    fn is(&self, value: Value) -> bool {
        let mut text = Vec::new();
        value.write_canonical(&mut text).is_ok()
            && self.spellings.iter().any(|spelling| spelling.as_bytes() == text)
    }
}

fn unavailable(field: &str) -> BadRecord {
    let cause = format!(
        "the field {field:?} holds Debezium's placeholder for an unchanged value, and no stored row \
         gives that value. Have the database log whole rows (on PostgreSQL, REPLICA IDENTITY FULL), \
         or set `unavailable.value.placeholder` to none to take the placeholder as data"
    );
    BadRecord::new("invalid_row", cause)
}

/// As Java's `UUID.nameUUIDFromBytes`.
fn name_based_uuid(name: &[u8]) -> Option<String> {
    let digest = hash(MessageDigest::md5(), name).ok()?;
    Some(uuid::Builder::from_md5_bytes((*digest).try_into().ok()?).into_uuid().to_string())
}

fn hint(marker: &[u8], strings: &[String], integers: &[i8]) -> Regex {
    // The start is enough to pass over nearly every other row.
    let integers = &integers[..integers.len().min(8)];
    let mut varints = Vec::new();
    integers.iter().for_each(|&number| varint::write(number.into(), &mut varints));
    let floats = integers.iter().flat_map(|&number| f32::from(number).to_le_bytes()).collect();
    let doubles = integers.iter().flat_map(|&number| f64::from(number).to_le_bytes()).collect();
    let quoted = |text: &String| Json::from(text.as_str()).to_string().into_bytes();
    let texts = strings.iter().flat_map(|text| [text.clone().into_bytes(), quoted(text)]);
    let literals = texts.chain([marker.to_vec(), varints, floats, doubles]);
    let escape =
        |bytes: Vec<u8>| bytes.iter().take(32).map(|byte| format!(r"\x{byte:02x}")).collect();
    let mut patterns: Vec<String> = literals.map(escape).collect();
    patterns.push(integers.iter().map(i8::to_string).collect::<Vec<_>>().join(r"(?:\.0)?\s*,\s*"));
    Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("the pattern is valid")
}
