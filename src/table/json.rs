//! Slices of JSON text that is already known to be well formed. Other text gives wrong slices,
//! never a panic.
//!
//! `serde_json` with `RawValue` checks the text again, and takes 1.5 times as long for a field.

use std::borrow::Cow;

use super::value::Value;
pub use crate::convert::format::json::quote;

/// An object's members in order: each name with its quotes, and each value.
pub fn members(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = object.strip_prefix(b"{").unwrap_or_default();
    std::iter::from_fn(move || {
        let name = take_value(&mut rest).filter(|name| name.starts_with(b"\""))?;
        Some((name, take_value(&mut rest)?))
    })
}

pub fn items(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = array.strip_prefix(b"[").unwrap_or_default();
    std::iter::from_fn(move || take_value(&mut rest))
}

/// `object` with other values for some members. Those that it lacks come last.
pub fn overlay(object: &[u8], fields: &[(&str, Value)]) -> Vec<u8> {
    let separate = |out: &mut Vec<u8>| out.extend((out.len() > 1).then_some(b','));
    let mut out = vec![b'{'];
    for (quoted, value) in members(object) {
        separate(&mut out);
        out.extend_from_slice(quoted);
        out.push(b':');
        let new = fields.iter().find(|(name, _)| is_named(quoted, name));
        out.extend_from_slice(&new.map_or(value.into(), |(_, new)| new.to_json()));
    }
    for (name, value) in fields.iter().filter(|(name, _)| member(object, name).is_none()) {
        separate(&mut out);
        quote(name, &mut out);
        out.push(b':');
        out.extend_from_slice(&value.to_json());
    }
    out.push(b'}');
    out
}

/// The value of the member `name`. Of a repeated name the last counts, as in most parsers.
pub fn member<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    members(object).filter(|(quoted, _)| is_named(quoted, name)).last().map(|(_, value)| value)
}

pub fn is_named(quoted: &[u8], name: &str) -> bool {
    *unquote(quoted) == *name.as_bytes()
}

/// A string's characters. One with a lone surrogate has none, and stays as it is spelled.
pub fn unquote(quoted: &[u8]) -> Cow<'_, [u8]> {
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default();
    if !inner.contains(&b'\\') {
        return Cow::Borrowed(inner);
    }
    serde_json::from_slice::<String>(quoted).map_or(inner.into(), |text| text.into_bytes().into())
}

/// Takes the next value, or member name, and the punctuation before it.
fn take_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = rest.iter().position(|&byte| byte > b' ' && byte != b',' && byte != b':')?;
    let text = &rest[start..];
    let length = match text[0] {
        b'"' => string_length(text)?,
        b'{' | b'[' => container_length(text)?,
        b'}' | b']' => return None,
        _ => text.iter().position(|&byte| byte <= b' ' || matches!(byte, b',' | b'}' | b']'))?,
    };
    let (value, after) = text.split_at(length);
    *rest = after;
    Some(value)
}

fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn container_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match text.get(at)? {
            b'"' => at += string_length(&text[at..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &[u8] = br#"{ "a" : [1, {"id": "]"}], "q\"": "\\" ,"i\u0064":-1.5e3,"z":null }"#;

    #[test]
    fn finds_members_past_nesting_escapes_and_spaces() {
        assert_eq!(member(OBJECT, "a"), Some(&br#"[1, {"id": "]"}]"#[..]));
        assert_eq!(member(OBJECT, "q\""), Some(&br#""\\""#[..]));
        assert_eq!(member(OBJECT, "id"), Some(&b"-1.5e3"[..]));
        assert_eq!(member(OBJECT, "z"), Some(&b"null"[..]));
        assert_eq!(member(OBJECT, "y"), None);
        assert_eq!(member(br#"["id",1]"#, "id"), None);
    }

    #[test]
    fn text_that_is_cut_short_has_no_more_members() {
        for end in 0..OBJECT.len() {
            assert!(members(&OBJECT[..end]).count() <= 4);
        }
    }
}
