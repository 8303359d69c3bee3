//! Writes YAML with comments, in which text stays text for any reader.

use serde_json::{Map, Value};

use crate::model::text::printable;
use crate::observe::inert_json;

const WIDTH: usize = 100;

pub fn comment(text: &str, indent: usize) -> String {
    let start = format!("{:indent$}# ", "");
    let options = textwrap::Options::new(WIDTH).initial_indent(&start).subsequent_indent(&start);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

pub fn keys(section: &Map<String, Value>, indent: usize) -> String {
    let line = |(name, value): (&String, &Value)| {
        let start = format!("{:indent$}{}:", "", scalar(name));
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                format!("{start}\n{}", keys(inner, indent + 2))
            }
            Value::String(text) => format!("{start} {}\n", scalar(text)),
            Value::Array(items) if start.len() + json(value).len() >= WIDTH => {
                let item = |item| format!("{:indent$}  - {}\n", "", json(item));
                format!("{start}\n{}", String::from_iter(items.iter().map(item)))
            }
            Value::Array(items) => {
                format!("{start} [{}]\n", Vec::from_iter(items.iter().map(json)).join(", "))
            }
            _ => format!("{start} {}\n", json(value)),
        }
    };
    section.iter().map(line).collect()
}

/// A section as an item of a list.
pub fn item(section: &Map<String, Value>, indent: usize) -> String {
    format!("{:indent$}- {}\n", "", keys(section, indent + 2).trim())
}

/// Plain only if that cannot be read as anything else.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "null", "true", "false"]
            .contains(&&*text.to_lowercase());
    if is_word { text.into() } else { json(&text.into()) }
}

/// JSON is YAML too.
fn json(value: &Value) -> String {
    inert_json(&value.to_string())
}
