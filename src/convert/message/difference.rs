//! Where two schemas differ, in words. A broker that refuses one only prints both, whole.

use serde_json::Value;

use super::key_value::split_pair_schema;
use crate::model::{Schema, SchemaKind};

/// The first difference that can make Avro's rules refuse `ours` after `stored`.
pub fn difference(stored: &Schema, ours: &Schema) -> Option<String> {
    match (stored.kind, ours.kind) {
        (SchemaKind::KeyValue, SchemaKind::KeyValue) => {
            let ((_, stored), (_, ours)) =
                (split_pair_schema(stored).ok()?, split_pair_schema(ours).ok()?);
            let mut halves = ["key", "value"].into_iter().zip(stored.iter().zip(&ours));
            halves.find_map(|(side, (stored, ours))| {
                Some(format!("in the {side}, {}", difference(stored.schema()?, ours.schema()?)?))
            })
        }
        (a, b) if a != b => {
            Some(format!("the topic's type is {}, and ours is {}", a.java_name(), b.java_name()))
        }
        _ => {
            let [stored, ours] = [stored, ours].map(|it| serde_json::from_slice(&it.data).ok());
            in_type("", &stored?, &ours?)
        }
    }
}

fn name_of(kind: &Value) -> String {
    match kind {
        Value::Array(branches) => itertools::join(branches.iter().map(name_of), " or "),
        Value::Object(it) => it.get("name").or(it.get("type")).map(name_of).unwrap_or_default(),
        // A named type is spelt in full or in short.
        name => name.as_str().unwrap_or_default().rsplit('.').next().unwrap_or_default().into(),
    }
}

/// `path` leads to the field that has these types.
fn in_type(path: &str, stored: &Value, ours: &Value) -> Option<String> {
    let place = if path.is_empty() { "the schema".into() } else { format!("field `{path}`") };
    let (was, is) = (name_of(stored), name_of(ours));
    if was != is {
        return Some(format!("{place} is {was} in the topic, and {is} in ours"));
    }
    if let (Value::Array(stored), Value::Array(ours)) = (stored, ours) {
        return stored.iter().zip(ours).find_map(|(stored, ours)| in_type(path, stored, ours));
    }
    let both = |name: &str| stored.get(name).zip(ours.get(name));
    if let Some((stored, ours)) = both("items").or(both("values")) {
        return in_type(path, stored, ours);
    }
    if let Some(name) =
        ["symbols", "size"].into_iter().find(|name| both(name).is_some_and(|(a, b)| a != b))
    {
        return Some(format!("{place} differs in its {name}"));
    }
    let (stored, ours) = both("fields")?;
    in_fields(path, stored.as_array()?, ours.as_array()?)
}

fn in_fields(path: &str, stored: &[Value], ours: &[Value]) -> Option<String> {
    let find =
        |all: &'_ [Value], field: &Value| all.iter().position(|it| it["name"] == field["name"]);
    let path_of = |field: &Value| {
        format!(
            "{path}{}{}",
            if path.is_empty() { "" } else { "." },
            field["name"].as_str().unwrap_or_default()
        )
    };
    let alone = |these: &[Value], those: &[Value], whose: &str| {
        let field =
            these.iter().find(|it| find(those, it).is_none() && it.get("default").is_none())?;
        Some(format!("field `{}` is only in {whose}, and has no default", path_of(field)))
    };
    let changed = |field: &Value| {
        in_type(&path_of(field), &stored[find(stored, field)?]["type"], &field["type"])
    };
    alone(ours, stored, "ours")
        .or_else(|| alone(stored, ours, "the topic's"))
        .or_else(|| ours.iter().find_map(changed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_field_is_named_at_any_depth() {
        let record =
            |fields: &str| format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#);
        let field = |name: &str, kind: &str| format!(r#"{{"name":"{name}","type":{kind}}}"#);
        let nested = |kind| field("a", &format!(r#"["null",{}]"#, record(&field("b", kind))));
        let (int, long) = (r#""int""#, r#""long""#);
        for (stored, ours, expected) in [
            (nested(int), nested(long), Some("field `a.b` is int in the topic, and long in ours")),
            (String::new(), field("n", int), Some("field `n` is only in ours, and has no default")),
            (
                field("n", int),
                String::new(),
                Some("field `n` is only in the topic's, and has no default"),
            ),
            (String::new(), field("n", r#""int","default":0"#), None),
        ] {
            let [stored, ours] =
                [stored, ours].map(|it| Schema::new(SchemaKind::Avro, "R", record(&it), ""));
            assert_eq!(difference(&stored, &ours).as_deref(), expected);
        }
    }
}
