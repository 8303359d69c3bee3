//! An entry of `overrides`, laid over its file. Both have been made to fit their types.

use serde_json::Value;

use crate::convert::format::Format;

/// The keys by which an entry chooses its topics.
const CHOICE: [&str; 2] = ["topics", "topicPattern"];
/// An entry that gives one of a group replaces them all.
const RIVALS: [&[&str]; 2] = [
    &["/configs/metadata", "/configs/copyHeadersEnabled"],
    &[
        "/batchBuilder",
        "/producerConfig/batchBuilder",
        "/producerConfig/batchingConfig/batchBuilder",
    ],
];
const ONLY_FOR_TEXT: [&str; 2] = ["/configs/raw.charset", "/configs/raw.line-delimiter"];

/// The file as it is for the topics of `entry`.
pub fn overlaid(file: &Value, entry: &Value) -> Value {
    let mut file = file.clone();
    let is_given = |path: &&str| entry.pointer(path).is_some();
    let replaced = RIVALS.into_iter().filter(|group| group.iter().any(is_given));
    replaced.flatten().for_each(|path| remove(&mut file, path));
    let format = entry["configs"]["valueDeserializationClass"].as_str().map(Format::from_name);
    if format.is_some_and(|it| !matches!(it, Ok(Format::String | Format::Variant))) {
        ONLY_FOR_TEXT.iter().for_each(|path| remove(&mut file, path));
    }
    // `kafka` is a time and a size, so half of it cannot be inherited.
    let is_kafkas = |it: &Value| {
        let time = it["createTopic"]["retention"]["time"].as_str();
        time.is_some_and(|time| time.eq_ignore_ascii_case("kafka"))
    };
    if is_given(&"/createTopic/retention") && (is_kafkas(&file) || is_kafkas(entry)) {
        remove(&mut file, "/createTopic/retention");
    }
    let sections = entry.as_object().into_iter().flatten();
    for (name, value) in sections.filter(|(name, _)| !CHOICE.contains(&name.as_str())) {
        lay_over(&mut file[name], value);
    }
    file
}

fn lay_over(under: &mut Value, over: &Value) {
    match over {
        Value::Object(keys) if under.is_object() => {
            keys.iter().for_each(|(name, value)| lay_over(&mut under[name], value));
        }
        _ => under.clone_from(over),
    }
}

fn remove(file: &mut Value, path: &str) {
    let (section, key) = path.rsplit_once('/').unwrap_or_default();
    if let Some(Value::Object(keys)) = file.pointer_mut(section) {
        keys.shift_remove(key);
    }
}
