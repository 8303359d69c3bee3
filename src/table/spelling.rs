//! The ways in which Kafka Connect and Debezium spell one key.

use std::borrow::Cow;

use super::connect;
use super::json::quote;
use super::value::Value;
use crate::convert::format::json::check;

/// MongoDB's key, in the wrapper, takes three.
const MAX_LAYERS: usize = 8;

/// What all spellings of a key have in common. `7`, `"7"`, `{"id":7}`, the same in Connect's
/// wrapper, and `Struct{id=7}` all give `7`, and a key of several fields its canonical JSON.
pub fn common(mut text: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    for _ in 0..MAX_LAYERS {
        match inner(&text) {
            Some(inner) if inner != *text => text = inner.into(),
            _ => break,
        }
    }
    text
}

fn inner(text: &[u8]) -> Option<Vec<u8>> {
    if !matches!(text.first()?, b'{' | b'"') {
        return struct_as_json(text);
    }
    check(text).ok()?;
    let payload = connect::unwrap(text).map_or(text, |(_, payload)| payload);
    Some(Value::json(payload).key_text().ok()??.into_owned())
}

/// The JSON of what Connect's `StringConverter` makes of a structure: `Struct{id=7,region=eu}`.
/// That shows no types, so what looks like a number or a boolean is taken for one.
pub fn struct_as_json(text: &[u8]) -> Option<Vec<u8>> {
    let mut rest = str::from_utf8(text.strip_prefix(b"Struct{")?.strip_suffix(b"}")?).ok()?;
    let mut object = Vec::new();
    while !rest.is_empty() {
        let name = field_name(rest)?;
        let (value, others) = split_value(&rest[name.len() + 1..]);
        rest = others;
        object.push(if object.is_empty() { b'{' } else { b',' });
        quote(name, &mut object);
        object.push(b':');
        let is_number = value.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            && value.ends_with(|c: char| c.is_ascii_digit())
            && check(value.as_bytes()).is_ok();
        if is_number || matches!(value, "true" | "false") {
            object.extend(value.bytes());
        } else {
            quote(value, &mut object);
        }
    }
    (!object.is_empty()).then(|| [object, b"}".into()].concat())
}

/// The name that `text` starts with, if `=` follows it.
fn field_name(text: &str) -> Option<&str> {
    let end = text.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == '$'))?;
    (end > 0 && text[end..].starts_with('=')).then(|| &text[..end])
}

/// Nothing is escaped, so a value ends at the first comma outside braces that a name follows.
fn split_value(text: &str) -> (&str, &str) {
    let mut depth = 0_usize;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            b',' if depth == 0 && field_name(&text[at + 1..]).is_some() => {
                return (&text[..at], &text[at + 1..]);
            }
            _ => {}
        }
    }
    (text, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_key_comes_to_one_text() {
        let wrapped = r#"{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"field":"id"}],"optional":false,"name":"db.public.t.Key"},"payload":{"id":7}}"#;
        for (text, expected) in [
            ("7", "7"),
            (r#""7""#, "7"),
            (r#"{"id": 7}"#, "7"),
            (wrapped, "7"),
            (r#"{"schema":{"type":"int64","optional":false},"payload":7}"#, "7"),
            (r#"{"schema":null,"payload":"a"}"#, "a"),
            ("Struct{id=7}", "7"),
            ("Struct{key=Struct{id=7}}", "7"),
            ("Struct{name=Lovelace, Ada}", "Lovelace, Ada"),
            ("Struct{region=eu,id=7,zip=01234}", r#"{"id":7,"region":"eu","zip":"01234"}"#),
            (r#"{"region": "eu", "id": 7}"#, r#"{"id":7,"region":"eu"}"#),
            (r#"{"id":"{\"$oid\": \"5d5\"}"}"#, "5d5"),
            (r#"{"id":"\"ada\""}"#, "ada"),
            (r#"{"schema":"shop","payload":1}"#, r#"{"payload":1,"schema":"shop"}"#),
            ("Struct{}", "Struct{}"),
            ("{tenant}:7", "{tenant}:7"),
            (r#"{"id":null}"#, r#"{"id":null}"#),
        ] {
            assert_eq!(str::from_utf8(&common(text.as_bytes().into())), Ok(expected), "{text}");
        }
    }
}
