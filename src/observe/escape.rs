//! Users' text inside JSON and log lines.

use std::borrow::Cow;

use crate::model::text::printable;

/// JSON leaves some characters raw that act on a terminal. They occur only inside its strings.
pub fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_ascii() && c != '\x7f'
            || printable(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8()
        {
            inert.push(c);
        } else {
            inert += &format!("\\u{:04x}", u32::from(c));
        }
    }
    inert
}

/// The value of `name=value`, quoted as in JSON where it could be read as something else.
pub(super) fn field_value(text: &str) -> Cow<'_, str> {
    let is_special = |c: char| c.is_whitespace() || "\"=\\".contains(c);
    if text.is_empty() || text.contains(is_special) || printable(text) != text {
        return inert_json(&serde_json::Value::from(text).to_string()).into();
    }
    text.into()
}
