//! Avro from a registry. A record's bytes are copied; a top-level primitive becomes Pulsar's own
//! type, and a top-level union its branch.

pub mod datum;
mod defaults;
mod definitions;
mod inline;
pub mod name;
mod scalar;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod wrapper;

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::Value;

use self::definitions::{Definitions, defined_name};
use self::inline::inline;
use self::scalar::Scalar;
use super::{Declared, primitive};
use crate::model::{RegisteredSchema, Schema, SchemaKind, varint};

/// How the bodies of one registered schema become payloads.
#[derive(Debug)]
pub(super) struct AvroLayout {
    /// What the schemas of a union's branches are made from. Any other schema is one branch.
    union: Option<Box<Union>>,
    branches: Vec<Branch>,
    /// How Pulsar's schema differs from the registered one.
    pub(super) changes: Vec<String>,
}

#[derive(Debug)]
struct Union {
    branches: Vec<Value>,
    definitions: Definitions,
    origin: String,
}

#[derive(Debug)]
struct Branch {
    body: Body,
    /// `None` is BYTES, or null.
    of_type: Option<Type>,
    /// Made on first use, because each branch of a union repeats the types that they share.
    schema: OnceCell<Option<Arc<Schema>>>,
}

/// What tells a union's branches apart, however the broker has spelt the schema.
type Type = (SchemaKind, Option<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Body {
    Null,
    Copied,
    Scalar(Scalar),
}

/// A payload and its schema, which BYTES lacks.
type Typed<'a> = (&'a [u8], Option<&'a Arc<Schema>>);

impl AvroLayout {
    pub(super) fn new(registered: &RegisteredSchema, origin: &str) -> Result<Self, String> {
        let (root, definitions) = Definitions::parse(registered)?;
        let (whole, mends) = inline(&root, &definitions)?;
        let changes = mends.describe();
        let (Value::Array(branches), Value::Array(inlined)) = (root, &whole) else {
            let branch = Branch::new(&whole, false, origin);
            branch.schema.get_or_init(|| Some(pulsar_schema(&whole, origin)));
            return Ok(Self { union: None, branches: vec![branch], changes });
        };
        Ok(Self {
            union: Some(Box::new(Union { branches, definitions, origin: origin.into() })),
            branches: inlined.iter().map(|branch| Branch::new(branch, true, origin)).collect(),
            changes,
        })
    }

    /// For a writer that puts the length before top-level bytes, as Avro itself does.
    pub(super) fn with_sized_bytes(mut self) -> Self {
        for branch in
            self.branches.iter_mut().filter(|it| it.of_type.is_none() && it.body == Body::Copied)
        {
            branch.body = Body::Scalar(Scalar::Bytes);
        }
        self
    }

    #[inline]
    fn schema_of(&self, index: usize) -> Result<Option<&Arc<Schema>>, &'static str> {
        let cell = &self.branches[index].schema;
        if let (None, Some(union)) = (cell.get(), &self.union) {
            // The union as a whole has been inlined, so only the depth can be at fault.
            let (schema, _) = inline(&union.branches[index], &union.definitions)
                .map_err(|_| "the types of its branch of the union nest too deep")?;
            cell.get_or_init(|| Some(pulsar_schema(&schema, &union.origin)));
        }
        Ok(cell.get().and_then(Option::as_ref))
    }

    /// `None` is Avro's null.
    #[inline]
    pub(super) fn read<'a>(
        &'a self,
        mut body: &'a [u8],
        scratch: &'a mut [u8; 8],
    ) -> Result<Option<Typed<'a>>, &'static str> {
        let index = if self.union.is_some() { varint::read(&mut body) } else { Some(0) };
        let index = index
            .and_then(|index| usize::try_from(index).ok())
            .filter(|&index| index < self.branches.len())
            .ok_or("it names no branch of the union")?;
        let payload = match self.branches[index].body {
            Body::Null if body.is_empty() => return Ok(None),
            Body::Null => return Err("bytes follow its null"),
            Body::Copied => body,
            Body::Scalar(scalar) => {
                scalar.read(body, scratch).ok_or("it is not one value of the schema's type")?
            }
        };
        Ok(Some((payload, self.schema_of(index)?)))
    }

    /// The reverse of [`Self::read`]. The branch is the one that `declared` was made from.
    pub(super) fn write(
        &self,
        payload: Option<&[u8]>,
        declared: &Declared,
        output: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let is_settled =
            self.union.is_none() || payload.is_none() || *declared == Declared::Unknown;
        let wanted = (!is_settled).then(|| declared.schema().map(|schema| type_of(schema)));
        let mut fitting = self.branches.iter().zip(0..).filter(|(branch, _)| {
            (branch.body == Body::Null) == payload.is_none()
                && wanted.as_ref().is_none_or(|it| *it == branch.of_type)
        });
        let (Some((branch, index)), None) = (fitting.next(), fitting.next()) else {
            return Err("the message's schema picks out no one type of the registered schema");
        };
        if self.union.is_some() {
            varint::write(index, output);
        }
        let payload = payload.unwrap_or_default();
        match branch.body {
            Body::Null | Body::Copied => output.extend_from_slice(payload),
            Body::Scalar(scalar) => scalar.write(payload, output).ok_or("its length is wrong")?,
        }
        Ok(())
    }

    /// Whether one of its branches has that schema.
    pub(super) fn gives(&self, declared: &Declared) -> bool {
        let parsed = |schema: &Schema| datum::AvroSchema::parse(&schema.data).ok();
        let is_it = |index| match (self.schema_of(index), declared.schema()) {
            (Ok(Some(ours)), Some(theirs)) if ours.kind == SchemaKind::Avro => {
                parsed(ours).zip(parsed(theirs)).is_some_and(|(a, b)| a.is_written_like(&b))
            }
            (Ok(ours), theirs) => ours.map(|it| it.kind) == theirs.map(|it| it.kind),
            (Err(_), _) => false,
        };
        (0..self.branches.len())
            .any(|index| self.branches[index].body != Body::Null && is_it(index))
    }

    /// The schema of the first branch that is not null.
    pub(super) fn first_schema(&self) -> Option<&Arc<Schema>> {
        self.schema_of(self.branches.iter().position(|branch| branch.body != Body::Null)?).ok()?
    }
}

impl Branch {
    fn new(schema: &Value, in_union: bool, origin: &str) -> Self {
        let mut bare = schema;
        while let Some(inner) = bare.get("type") {
            bare = inner;
        }
        let type_name = bare.as_str().unwrap_or("union");
        let primitive = |body, kind: Option<SchemaKind>| Self {
            body,
            of_type: kind.map(|kind| (kind, None)),
            schema: kind.map(|kind| primitive::schema(kind, origin)).into(),
        };
        match (type_name, type_name.parse::<Scalar>().ok()) {
            ("null", _) => primitive(Body::Null, None),
            // Confluent writes top-level bytes with no length before them.
            ("bytes", _) if !in_union => primitive(Body::Copied, None),
            (_, Some(scalar)) => primitive(Body::Scalar(scalar), scalar.kind()),
            (_, None) => Self {
                body: Body::Copied,
                of_type: Some((SchemaKind::Avro, name_of(schema))),
                schema: OnceCell::new(),
            },
        }
    }
}

fn pulsar_schema(schema: &Value, origin: &str) -> Arc<Schema> {
    let name = schema["name"].as_str().or(schema["type"].as_str()).unwrap_or("union");
    Schema::new(SchemaKind::Avro, name::split(name).1, schema.to_string(), origin)
}

fn type_of(schema: &Schema) -> Type {
    (schema.kind, name_of(&serde_json::from_slice(&schema.data).unwrap_or_default()))
}

/// The full name of a named type, and else `array` or `map`.
fn name_of(schema: &Value) -> Option<String> {
    let defined = schema.as_object().and_then(|object| defined_name(object, ""));
    defined.or_else(|| Some(schema.as_str().or(schema["type"].as_str())?.to_owned()))
}
