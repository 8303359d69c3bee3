//! The named types of a registered schema and its references.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::defaults::Shape;
use super::name::{qualify, split};
use crate::model::RegisteredSchema;

/// Each type within a namespace holds a copy of it.
const MAX_NAME_BYTES: usize = 1000;

pub(super) type Object = Map<String, Value>;

/// Each definition is moved out of the type around it, and its number here is left in its place.
/// So all of them together take no more room than the text.
#[derive(Debug, Default)]
pub(super) struct Definitions {
    all: Vec<(String, Object)>,
    /// Of two definitions of one name, the first.
    by_name: HashMap<String, usize>,
}

impl Definitions {
    /// Also returns what is left of the schema itself.
    pub(super) fn parse(registered: &RegisteredSchema) -> Result<(Value, Self), String> {
        let mut definitions = Self::default();
        let root = definitions.add(&registered.text)?;
        for reference in &registered.references {
            let added = definitions.add(&reference.text);
            added.map_err(|error| format!("its reference {:?}: {error}", reference.name))?;
        }
        Ok((root, definitions))
    }

    /// The full name and the definition that `place` once held.
    pub(super) fn written_at(&self, place: &Value) -> Option<(&str, &Object)> {
        self.numbered(place.as_u64()? as usize)
    }

    pub(super) fn named(&self, full_name: &str) -> Option<(&str, &Object)> {
        self.numbered(*self.by_name.get(full_name)?)
    }

    fn numbered(&self, number: usize) -> Option<(&str, &Object)> {
        self.all.get(number).map(|(name, definition)| (name.as_str(), definition))
    }

    fn add(&mut self, text: &str) -> Result<Value, String> {
        let mut schema = match Shape::of_primitive(text.trim()) {
            Some(_) => Value::from(text.trim()),
            None => serde_json::from_str(&without_comments(text))
                .map_err(|error| format!("it is not JSON: {error}"))?,
        };
        self.move_out(&mut schema, "")?;
        Ok(schema)
    }

    fn move_out(&mut self, schema: &mut Value, enclosing: &str) -> Result<(), String> {
        match schema {
            Value::Array(branches) => {
                branches.iter_mut().try_for_each(|branch| self.move_out(branch, enclosing))?;
            }
            Value::Object(object) => {
                let Some(name) = defined_name(object, enclosing) else {
                    return self.move_out_inner(object, enclosing);
                };
                if name.len() > MAX_NAME_BYTES {
                    return Err(format!("a type's full name is over {MAX_NAME_BYTES} bytes long"));
                }
                let number = self.all.len();
                self.by_name.entry(name.clone()).or_insert(number);
                self.all.push(Default::default());
                self.move_out_inner(object, split(&name).0)?;
                self.all[number] = (name, std::mem::take(object));
                *schema = number.into();
            }
            // It is no type, and must not pass for a definition's number.
            Value::Number(_) => *schema = Value::Null,
            _ => {}
        }
        Ok(())
    }

    fn move_out_inner(&mut self, object: &mut Object, enclosing: &str) -> Result<(), String> {
        for key in ["type", "items", "values"] {
            if let Some(inner) = object.get_mut(key) {
                self.move_out(inner, enclosing)?;
            }
        }
        let fields = object.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
        fields
            .filter_map(|field| field.get_mut("type"))
            .try_for_each(|of| self.move_out(of, enclosing))
    }
}

/// The full name of the record, enum or fixed that `object` defines.
pub(super) fn defined_name(object: &Object, enclosing: &str) -> Option<String> {
    let text = |key: &str| object.get(key)?.as_str();
    matches!(text("type")?, "record" | "error" | "enum" | "fixed").then_some(())?;
    Some(qualify(text("name")?, text("namespace").unwrap_or(enclosing)))
}

/// Java's parser takes comments, and some registries keep a schema's text as they were given it.
fn without_comments(text: &str) -> Cow<'_, str> {
    static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)("(?:[^"\\]|\\.)*")|//[^\r\n]*|/\*.*?\*/"#).expect("the pattern is valid")
    });
    if !text.contains("//") && !text.contains("/*") {
        return text.into();
    }
    STRING_OR_COMMENT.replace_all(text, "$1")
}
