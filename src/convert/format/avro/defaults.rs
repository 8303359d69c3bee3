//! Which defaults Java's Avro accepts.
//!
//! Registries store schemas with invalid defaults. Pulsar stores one too, and then fails every
//! later registration on that topic, so they are removed. No record's bytes depend on them.

use std::rc::Rc;

use serde_json::Value;

/// As much of a type as decides whether a default fits it.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Real,
    Text,
    Array(Rc<Shape>),
    Map(Rc<Shape>),
    /// Pulsar 4.0 holds a default to the first branch.
    Union(Option<Rc<Shape>>),
    Record(Rc<[Field]>),
    /// A record, seen from inside itself.
    Recursive,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    pub shape: Shape,
    pub has_default: bool,
}

impl Shape {
    pub(super) fn of_primitive(name: &str) -> Option<Self> {
        Some(match name {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" => Self::Int,
            "long" => Self::Long,
            "float" | "double" => Self::Real,
            "string" | "bytes" => Self::Text,
            _ => return None,
        })
    }

    pub(super) fn accepts_field_default(&self, default: &Value) -> bool {
        match (self, default.as_str()) {
            // JSON has no other way to spell these, so Java takes any number in quotes here.
            (Self::Real, Some("NaN" | "Infinity" | "-Infinity")) => true,
            (Self::Real, Some(text)) => text.parse().is_ok_and(f64::is_finite),
            _ => self.accepts(default),
        }
    }

    fn accepts(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Null, Value::Null)
            | (Self::Boolean, Value::Bool(_))
            | (Self::Real, Value::Number(_))
            | (Self::Text, Value::String(_)) => true,
            (Self::Int, _) => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            (Self::Long, _) => value.is_i64(),
            (Self::Array(item), Value::Array(items)) => items.iter().all(|one| item.accepts(one)),
            (Self::Map(item), Value::Object(items)) => items.values().all(|one| item.accepts(one)),
            (Self::Union(Some(first)), _) => first.accepts(value),
            (Self::Record(fields), Value::Object(given)) => fields.iter().all(|field| {
                given.get(&field.name).map_or(field.has_default, |one| field.shape.accepts(one))
            }),
            _ => false,
        }
    }
}
