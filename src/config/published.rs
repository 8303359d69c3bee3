//! Writes the JSON Schema and the manual's key reference from the types of [`super::keys`], and
//! fails when the copies in the repository differ. To bring them up to date:
//!
//! ```text
//! UPDATE_GENERATED=1 cargo test --lib published
//! ```

use std::path::Path;

use serde_json::{Map, Value, json};

use super::shape::{Key, Kind, Shape};
use crate::model::text::folded;

const REFERENCE_STARTS: &str = "<!-- The rest is generated from src/config/keys/. -->\n";
const VARIABLE: &str = r"\$\{";

#[test]
fn the_json_schema_is_current() {
    let of_kind = |kind: Kind, branch: &str| {
        let mut file = schema_of(kind.file());
        // A file may hold the keys of `configs` with no wrapper.
        for name in kind.configs().names() {
            file["properties"][name] =
                json!({"$ref": format!("#/{branch}/properties/configs/properties/{name}")});
        }
        file
    };
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "kafka2pulsar connector",
        "if": {"anyOf": Kind::SIGNS_OF_A_SINK.map(|name| json!({"required": [name]}))},
        "then": of_kind(Kind::Sink, "then"),
        "else": of_kind(Kind::Source, "else"),
    });
    compare("schemas/connector.schema.json", |_| format!("{schema:#}\n"));
}

#[test]
fn the_key_reference_is_current() {
    compare("docs/configuration.md", |page| {
        let (written, _) = page.split_once(REFERENCE_STARTS).expect("the page has its marker");
        let [source, sink] =
            [Kind::Source, Kind::Sink].map(|kind| reference(kind, kind.file(), ""));
        format!("{written}{REFERENCE_STARTS}{source}\n## Keys of a sink\n{sink}")
    });
}

fn compare(path: &str, generate: impl FnOnce(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let found = std::fs::read_to_string(&path).unwrap_or_default();
    let wanted = generate(&found);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, wanted).unwrap();
    } else {
        let hint = "run `UPDATE_GENERATED=1 cargo test --lib published`";
        assert!(found == wanted, "{} is out of date: {hint}", path.display());
    }
}

/// Allows the loose spellings that the parser does, so that an editor underlines only mistakes.
fn schema_of(shape: &Shape) -> Value {
    let or_text = |strict: Value, spellings: &str| {
        let pattern = format!("^({spellings})?$|{VARIABLE}");
        json!({"anyOf": [strict, {"type": ["string", "null"], "pattern": pattern}]})
    };
    match shape {
        Shape::Text | Shape::Verbatim => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Integer { min, max } => or_text(
            json!({"type": "integer", "minimum": min, "maximum": max}),
            r"[-+]?[0-9_]+(\.0)?",
        ),
        Shape::Boolean => or_text(
            json!({"type": "boolean"}),
            &any_case(&["true", "false", "yes", "no", "on", "off"]),
        ),
        Shape::Choice(choices) => or_text(json!({"enum": choices}), &any_case(choices)),
        Shape::List(item) => json!({"type": ["array", "string", "null"], "items": schema_of(item)}),
        Shape::Section { keys, shorthand } => {
            let names = |key: &Key| [Some(key.name.clone()), key.alias.clone()];
            let properties: Map<_, _> = keys
                .iter()
                .flat_map(|key| {
                    names(key).into_iter().flatten().map(|name| (name, key_schema(key)))
                })
                .collect();
            let mut types = vec!["object", "null"];
            types.extend(shorthand.as_ref().map(|_| "string"));
            json!({"type": types, "additionalProperties": false, "properties": properties})
        }
        Shape::Properties | Shape::OpenMap => {
            json!({"type": ["object", "string", "null"], "maxLength": 0})
        }
        Shape::ByTopic(item) => {
            json!({"type": ["object", "null"], "additionalProperties": schema_of(item)})
        }
        Shape::TextOrMap => json!({"type": ["string", "object", "null"]}),
        Shape::Ignored => json!({"description": "Accepted, and has no effect."}),
        Shape::Refused { why } => {
            json!({"type": "null", "description": format!("Not supported: {why}.")})
        }
    }
}

fn key_schema(key: &Key) -> Value {
    let mut schema = schema_of(&key.shape);
    if let Some(description) = description(key) {
        schema["description"] = description.into();
    }
    if let Some(default) = default(key) {
        schema["default"] = default.clone();
    }
    schema
}

fn any_case(words: &[impl AsRef<str>]) -> String {
    let letter = |c: char| format!("[{c}{}]", c.to_ascii_uppercase());
    let word = |word: &str| {
        let parts = word.split(['-', '_']).map(|part| folded(part).chars().map(letter).collect());
        parts.collect::<Vec<String>>().join("[-_]?")
    };
    words.iter().map(|it| word(it.as_ref())).collect::<Vec<_>>().join("|")
}

fn description(key: &Key) -> Option<String> {
    Some(key.schema["description"].as_str()?.replace('\n', " "))
}

fn default(key: &Key) -> Option<&Value> {
    Some(&key.schema["default"]).filter(|it| it.is_string() || it.is_number() || it.is_boolean())
}

fn reference(kind: Kind, section: &Shape, path: &str) -> String {
    let title = if path.is_empty() { "Top level".into() } else { format!("`{path}`") };
    let title = if kind == Kind::Sink { format!("{title} of a sink") } else { title };
    let mut table =
        format!("\n### {title}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n");
    let (mut ignored, mut refused, mut below) = (Vec::new(), String::new(), String::new());
    for key in section.keys() {
        let name = &key.name;
        let inner_path = format!("{path}.{name}");
        let inner_path = inner_path.trim_start_matches('.');
        match &key.shape {
            Shape::Ignored => ignored.push(format!("`{name}`")),
            Shape::Refused { why } => refused += &format!("\n`{name}` is refused: {why}.\n"),
            shape => table += &row(key, shape),
        }
        match &key.shape {
            Shape::List(item) if !item.keys().is_empty() => {
                below += &reference(kind, item, &format!("{inner_path}[]"));
            }
            Shape::ByTopic(item) if !item.keys().is_empty() => {
                below += &reference(kind, item, &format!("{inner_path}.TOPIC"));
            }
            Shape::Section { .. }
                if kind == Kind::Sink
                    && description(key).is_some_and(|it| it.starts_with("As for a source")) => {}
            // An override's sections are those of the file.
            Shape::Section { .. } if path == "overrides[]" => {}
            Shape::Section { .. } => below += &reference(kind, &key.shape, inner_path),
            _ => {}
        }
    }
    if !ignored.is_empty() {
        table += &format!("\nAccepted, with no effect: {}.\n", ignored.join(", "));
    }
    table + &refused + &below
}

fn row(key: &Key, shape: &Shape) -> String {
    let alias = key.alias.as_ref().map(|alias| format!(" or `{alias}`")).unwrap_or_default();
    let default = default(key).map(|it| format!("`{}`", it.to_string().trim_matches('"')));
    let meaning = description(key).unwrap_or_else(|| panic!("{} has no comment", key.name));
    let (name, value, default) = (&key.name, value_name(shape), default.unwrap_or_default());
    format!("| `{name}`{alias} | {value} | {default} | {meaning} |\n")
}

fn value_name(shape: &Shape) -> String {
    match shape {
        Shape::Integer { min, max } if *max < i32::MAX.into() => format!("{min} to {max}"),
        Shape::Integer { .. } => "number".into(),
        Shape::Boolean => "boolean".into(),
        Shape::Choice(choices) => format!("`{}`", choices.join("`, `")),
        Shape::List(item) if matches!(**item, Shape::Choice(_)) => {
            format!("list of {}", value_name(item))
        }
        Shape::List(_) => "list".into(),
        Shape::Section { .. } => "section".into(),
        Shape::Properties | Shape::OpenMap | Shape::ByTopic(_) => "map".into(),
        Shape::TextOrMap => "text or map".into(),
        Shape::Text | Shape::Verbatim | Shape::Ignored | Shape::Refused { .. } => "text".into(),
    }
}
