//! One self-contained schema from a registered one and its references.
//!
//! The schema is edited as JSON, because an Avro library drops the attributes it does not know.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;

use super::defaults::{Field, Shape};
use super::definitions::{Definitions, Object};
use super::name::{mend_namespace, qualify, split};
use crate::model::text::some_of;

/// Types inside types, through references. It keeps the walk within a thread's stack.
const MAX_DEPTH: usize = 200;

/// What had to change, beyond references, for Pulsar to take a schema.
#[derive(Debug, Default)]
pub(super) struct Mends {
    /// The fields and enums that lost their default.
    pub defaults: BTreeSet<String>,
    /// As the registry spells them.
    pub namespaces: BTreeSet<String>,
}

/// `schema` with each named type defined at its first use, and named after that. Invalid defaults
/// are removed and invalid namespaces mended. All else is kept, in its order.
pub(super) fn inline(schema: &Value, definitions: &Definitions) -> Result<(Value, Mends), String> {
    let mut schema = schema.clone();
    let mut inliner =
        Inliner { definitions, defined: HashMap::new(), depth: 0, mends: Mends::default() };
    inliner.visit(&mut schema, "")?;
    Ok((schema, inliner.mends))
}

struct Inliner<'a> {
    definitions: &'a Definitions,
    defined: HashMap<&'a str, Shape>,
    depth: usize,
    mends: Mends,
}

impl<'a> Inliner<'a> {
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
            Value::Object(_) => self.visit_unnamed(schema, enclosing)?,
            _ => {
                let (name, definition) = self
                    .definitions
                    .written_at(schema)
                    .ok_or("it has a number, a boolean or a null in place of a type")?;
                match self.defined.get(name) {
                    Some(shape) => {
                        *schema = mend(name).into();
                        shape.clone()
                    }
                    None => self.visit_definition(name, definition.clone(), schema)?,
                }
            }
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
        let definitions = self.definitions;
        let (full_name, definition) = definitions
            .named(&qualify(name, enclosing))
            .or_else(|| definitions.named(name))
            .ok_or_else(|| format!("neither it nor a reference defines the type {name:?}"))?;
        if let Some(shape) = self.defined.get(full_name) {
            *slot = mend(name).into();
            return Ok(shape.clone());
        }
        // Moved from where it was written, the type must not take the namespace around it.
        let mut definition = definition.clone();
        definition.insert("namespace".into(), split(full_name).0.into());
        self.visit_definition(full_name, definition, slot)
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

    fn visit_definition(
        &mut self,
        name: &'a str,
        mut object: Object,
        slot: &mut Value,
    ) -> Result<Shape, String> {
        if mend(name) != name {
            self.mends.namespaces.insert(split(name).0.to_owned());
        }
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
            self.mends.defaults.insert(split(name).1.to_owned());
        }
        let shape = match object.get_mut("fields") {
            Some(Value::Array(fields)) => {
                self.defined.insert(name, Shape::Recursive);
                let fields = fields.iter_mut().map(|field| self.visit_field(field, name));
                Shape::Record(fields.collect::<Result<_, _>>()?)
            }
            _ => Shape::Text,
        };
        self.defined.insert(name, shape.clone());
        *slot = object.into();
        Ok(shape)
    }

    fn visit_field(&mut self, field: &mut Value, record: &str) -> Result<Field, String> {
        let malformed = || format!("a field of {record:?} lacks its name or type");
        let name = field["name"].as_str().ok_or_else(malformed)?.to_owned();
        let field = field.as_object_mut().ok_or_else(malformed)?;
        let shape = self.visit(field.get_mut("type").ok_or_else(malformed)?, split(record).0)?;
        let has_default = field.get("default").is_some_and(|it| shape.accepts_field_default(it));
        if !has_default && field.shift_remove("default").is_some() {
            self.mends.defaults.insert(format!("{}.{name}", split(record).1));
        }
        Ok(Field { name, shape, has_default })
    }
}

fn mend(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((namespace, name)) => format!("{}.{name}", mend_namespace(namespace)),
        None => name.to_owned(),
    }
}

impl Mends {
    /// A sentence for each kind of change, to follow the schema's name.
    pub(super) fn describe(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.defaults.is_empty() {
            sentences.push(format!(
                "goes to Pulsar without the default of {}, which does not fit the type, or the \
                 first branch of the union. Pulsar counts such a field as required when it compares \
                 versions. Correct the schema, or set ALWAYS_COMPATIBLE on the target",
                first_few(&self.defaults)
            ));
        }
        if let Some(first) = self.namespaces.first() {
            sentences.push(format!(
                "goes to Pulsar with another spelling of the namespace {}, such as {:?}: Pulsar \
                 takes only letters, digits and `_`, and no digit first",
                first_few(&self.namespaces),
                mend_namespace(first)
            ));
        }
        sentences
    }
}

fn first_few(names: &BTreeSet<String>) -> String {
    some_of(names.iter().map(|name| format!("{name:?}")))
}
