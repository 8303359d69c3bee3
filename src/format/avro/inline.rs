//! One self-contained schema from a registered one and its references.
//!
//! The schema is edited as JSON, because an Avro library drops the attributes it does not know.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::defaults::{Field, Shape};
use super::name::{qualify, split};
use crate::registry::RegisteredSchema;

/// Types inside types, through references. It keeps the walk within a thread's stack.
const MAX_DEPTH: usize = 200;

type Object = Map<String, Value>;

/// Every named type of a schema and its references, by full name.
pub(super) struct Definitions(HashMap<String, Object>);

impl Definitions {
    /// Also returns the schema itself.
    pub(super) fn parse(registered: &RegisteredSchema) -> Result<(Value, Self), String> {
        let parse = |text: &str| match Shape::of_primitive(text.trim()) {
            Some(_) => Ok(Value::from(text.trim())),
            None => serde_json::from_str(&without_comments(text))
                .map_err(|error| format!("it is not JSON: {error}")),
        };
        let root = parse(&registered.text)?;
        let mut definitions = Self(HashMap::new());
        definitions.collect(&root, "");
        for reference in &registered.references {
            let schema = parse(&reference.text)
                .map_err(|error| format!("its reference {:?}: {error}", reference.name))?;
            definitions.collect(&schema, "");
        }
        Ok((root, definitions))
    }

    fn collect(&mut self, schema: &Value, enclosing: &str) {
        match schema {
            Value::Array(items) => items.iter().for_each(|item| self.collect(item, enclosing)),
            Value::Object(object) => {
                let name = defined_name(object, enclosing);
                if let Some(name) = &name {
                    self.0.entry(name.clone()).or_insert_with(|| object.clone());
                }
                let enclosing = name.as_deref().map_or(enclosing, |name| split(name).0);
                for inner in ["type", "items", "values"].iter().filter_map(|key| object.get(*key)) {
                    self.collect(inner, enclosing);
                }
                for field in object.get("fields").and_then(Value::as_array).into_iter().flatten() {
                    self.collect(&field["type"], enclosing);
                }
            }
            _ => {}
        }
    }

    /// `schema` with each named type defined at its first use, and named after that. Invalid
    /// defaults are removed and invalid namespaces mended. All else is kept, in its order.
    pub(super) fn inline(&self, schema: &Value) -> Result<Value, String> {
        let mut schema = schema.clone();
        Inliner { definitions: self, defined: HashMap::new(), depth: 0 }.visit(&mut schema, "")?;
        Ok(schema)
    }
}

/// Java's parser takes comments, and some registries keep a schema's text as they were given it.
fn without_comments(text: &str) -> Cow<'_, str> {
    static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)("(?:[^"\\]|\\.)*")|//[^\r\n]*|/\*.*?\*/"#).expect("the pattern is valid")
    });
    STRING_OR_COMMENT.replace_all(text, "$1")
}

struct Inliner<'a> {
    definitions: &'a Definitions,
    defined: HashMap<String, Shape>,
    depth: usize,
}

impl Inliner<'_> {
    fn visit(&mut self, schema: &mut Value, enclosing: &str) -> Result<Shape, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("its types nest deeper than {MAX_DEPTH}"));
        }
        let shape = match schema {
            Value::String(name) => match Shape::of_primitive(name) {
                Some(shape) => shape,
                None => {
                    let name = name.clone();
                    self.visit_name(&name, schema, enclosing)?
                }
            },
            Value::Array(branches) => {
                let shapes = branches.iter_mut().map(|branch| self.visit(branch, enclosing));
                let shapes = shapes.collect::<Result<Vec<_>, _>>()?;
                Shape::Union(shapes.into_iter().next().map(Rc::new))
            }
            Value::Object(object) => match defined_name(object, enclosing) {
                Some(name) if self.defined.contains_key(&name) => {
                    *schema = mend(&name).into();
                    self.defined[&name].clone()
                }
                Some(name) => self.visit_definition(name, object)?,
                None => self.visit_unnamed(schema, enclosing)?,
            },
            other => return Err(format!("{other} is not a type")),
        };
        self.depth -= 1;
        Ok(shape)
    }

    fn visit_name(
        &mut self,
        name: &str,
        slot: &mut Value,
        enclosing: &str,
    ) -> Result<Shape, String> {
        let (full_name, definition) = [qualify(name, enclosing), name.to_owned()]
            .iter()
            .find_map(|candidate| self.definitions.0.get_key_value(candidate))
            .ok_or_else(|| format!("neither it nor a reference defines the type {name:?}"))?;
        if let Some(shape) = self.defined.get(full_name) {
            *slot = mend(name).into();
            return Ok(shape.clone());
        }
        // Moved from where it was written, the type must not take the namespace around it.
        let mut definition = definition.clone();
        definition.insert("namespace".into(), split(full_name).0.into());
        let shape = self.visit_definition(full_name.clone(), &mut definition)?;
        *slot = definition.into();
        Ok(shape)
    }

    fn visit_unnamed(&mut self, schema: &mut Value, enclosing: &str) -> Result<Shape, String> {
        match schema["type"].as_str() {
            Some("array") => Ok(Shape::Array(self.visit(&mut schema["items"], enclosing)?.into())),
            Some("map") => Ok(Shape::Map(self.visit(&mut schema["values"], enclosing)?.into())),
            _ => {
                let shape = self.visit(&mut schema["type"], enclosing)?;
                // Java reads {"type": "Name"}, but not a definition in that place.
                if !schema["type"].is_string() {
                    *schema = schema["type"].take();
                }
                Ok(shape)
            }
        }
    }

    fn visit_definition(&mut self, name: String, object: &mut Object) -> Result<Shape, String> {
        if let Some(Value::String(name)) = object.get_mut("name") {
            *name = mend(name);
        }
        if let Some(Value::String(namespace)) = object.get_mut("namespace") {
            *namespace = mend_namespace(namespace);
        }
        if let (Some(Value::Array(symbols)), Some(default)) =
            (object.get("symbols"), object.get("default"))
            && !symbols.contains(default)
        {
            object.shift_remove("default");
        }
        let shape = match object.get_mut("fields") {
            Some(Value::Array(fields)) => {
                self.defined.insert(name.clone(), Shape::Recursive);
                let fields = fields.iter_mut().map(|field| self.visit_field(field, &name));
                Shape::Record(fields.collect::<Result<_, _>>()?)
            }
            _ => Shape::Text,
        };
        self.defined.insert(name, shape.clone());
        Ok(shape)
    }

    fn visit_field(&mut self, field: &mut Value, record: &str) -> Result<Field, String> {
        let malformed = || format!("a field of {record:?} lacks its name or type");
        let name = field["name"].as_str().ok_or_else(malformed)?.to_owned();
        let field = field.as_object_mut().ok_or_else(malformed)?;
        let shape = self.visit(field.get_mut("type").ok_or_else(malformed)?, split(record).0)?;
        let has_default = field.get("default").is_some_and(|it| shape.accepts_field_default(it));
        if !has_default {
            field.shift_remove("default");
        }
        Ok(Field { name, shape, has_default })
    }
}

/// The full name of the record, enum or fixed that `object` defines.
pub(super) fn defined_name(object: &Object, enclosing: &str) -> Option<String> {
    let text = |key: &str| object.get(key)?.as_str();
    matches!(text("type")?, "record" | "error" | "enum" | "fixed").then_some(())?;
    Some(qualify(text("name")?, text("namespace").unwrap_or(enclosing)))
}

fn mend(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((namespace, name)) => format!("{}.{name}", mend_namespace(namespace)),
        None => name.to_owned(),
    }
}

/// Registries take `my-db.2024` as a namespace, and Pulsar 4.2 does not: it becomes `my_db._2024`.
fn mend_namespace(namespace: &str) -> String {
    let mend_part = |part: &str| {
        let lead = if part.starts_with(char::is_numeric) { "_" } else { "" };
        lead.to_owned() + &part.replace(|c: char| !c.is_alphanumeric(), "_")
    };
    namespace.split('.').map(mend_part).collect::<Vec<_>>().join(".")
}
