//! Avro from a registry. A record's bytes are copied; a top-level primitive becomes Pulsar's own
//! type, and a top-level union its branch.

mod defaults;
mod inline;
pub mod name;
mod scalar;
#[cfg(test)]
mod tests;
pub mod wrapper;

use std::sync::Arc;

use serde_json::Value;

use self::inline::Definitions;
use self::scalar::Scalar;
use super::{Declared, primitive};
use crate::registry::RegisteredSchema;
use crate::schema::{Schema, SchemaKind};
use crate::varint;

/// How the bodies of one registered schema become payloads.
#[derive(Debug)]
pub(super) struct AvroLayout {
    is_union: bool,
    branches: Vec<Branch>,
}

#[derive(Debug)]
struct Branch {
    body: Body,
    schema: Option<Arc<Schema>>,
}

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
        let is_union = root.is_array();
        let branches = root.as_array().map_or(std::slice::from_ref(&root), Vec::as_slice);
        let branch = |schema| Ok(Branch::new(&definitions.inline(schema)?, is_union, origin));
        Ok(Self { is_union, branches: branches.iter().map(branch).collect::<Result<_, String>>()? })
    }

    /// `None` is Avro's null.
    #[inline]
    pub(super) fn read<'a>(
        &'a self,
        mut body: &'a [u8],
        scratch: &'a mut [u8; 8],
    ) -> Result<Option<Typed<'a>>, &'static str> {
        let index = if self.is_union { varint::read(&mut body) } else { Some(0) };
        let branch = index
            .and_then(|index| self.branches.get(usize::try_from(index).ok()?))
            .ok_or("it names no branch of the union")?;
        let payload = match branch.body {
            Body::Null if body.is_empty() => return Ok(None),
            Body::Null => return Err("bytes follow its null"),
            Body::Copied => body,
            Body::Scalar(scalar) => {
                scalar.read(body, scratch).ok_or("it is not one value of the schema's type")?
            }
        };
        Ok(Some((payload, branch.schema.as_ref())))
    }

    /// The reverse of [`Self::read`]. The branch is the one that `declared` was made from.
    pub(super) fn write(
        &self,
        payload: Option<&[u8]>,
        declared: &Declared,
        output: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let is_settled = !self.is_union || payload.is_none() || *declared == Declared::Unknown;
        let wanted = (!is_settled).then(|| declared.schema().map(|schema| type_of(schema)));
        let mut fitting = self.branches.iter().zip(0..).filter(|(branch, _)| {
            (branch.body == Body::Null) == payload.is_none()
                && wanted.as_ref().is_none_or(|it| *it == branch.schema.as_deref().map(type_of))
        });
        let (Some((branch, index)), None) = (fitting.next(), fitting.next()) else {
            return Err("the message's schema picks out no one type of the registered schema");
        };
        if self.is_union {
            varint::write(index, output);
        }
        let payload = payload.unwrap_or_default();
        match branch.body {
            Body::Null | Body::Copied => output.extend_from_slice(payload),
            Body::Scalar(scalar) => scalar.write(payload, output).ok_or("its length is wrong")?,
        }
        Ok(())
    }

    /// The schema of the first branch that is not null.
    pub(super) fn first_schema(&self) -> Option<&Arc<Schema>> {
        self.branches.iter().find(|branch| branch.body != Body::Null)?.schema.as_ref()
    }
}

impl Branch {
    fn new(schema: &Value, in_union: bool, origin: &str) -> Self {
        let mut bare = schema;
        while let Some(inner) = bare.get("type") {
            bare = inner;
        }
        let type_name = bare.as_str().unwrap_or("union");
        match (type_name, Scalar::from_name(type_name)) {
            ("null", _) => Self { body: Body::Null, schema: None },
            // Confluent writes top-level bytes with no length before them.
            ("bytes", _) if !in_union => Self { body: Body::Copied, schema: None },
            (_, Some(scalar)) => Self {
                body: Body::Scalar(scalar),
                schema: scalar.kind().map(|kind| primitive::schema(kind, origin)),
            },
            (_, None) => {
                let name = schema["name"].as_str().unwrap_or(type_name);
                let schema = Schema {
                    kind: SchemaKind::Avro,
                    name: name.rsplit('.').next().unwrap_or(name).to_owned(),
                    data: schema.to_string().into_bytes(),
                    properties: Default::default(),
                    origin: origin.to_owned(),
                };
                Self { body: Body::Copied, schema: Some(Arc::new(schema)) }
            }
        }
    }
}

/// What tells a union's branches apart, however the broker has spelt the schema.
fn type_of(schema: &Schema) -> (SchemaKind, Option<String>) {
    let json: Value = serde_json::from_slice(&schema.data).unwrap_or_default();
    let name = json.as_object().and_then(|object| inline::defined_name(object, ""));
    (schema.kind, name.or_else(|| Some(json["type"].as_str()?.to_owned())))
}
