//! A self-contained schema text as a graph of types.

use std::collections::HashMap;

use serde_json::{Map, Value as Json};

use crate::convert::format::avro::name::{qualify, split};

pub type NodeId = usize;

#[derive(Debug)]
pub struct AvroSchema {
    pub(super) nodes: Vec<Node>,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    pub kind: Kind,
    pub full_name: Option<String>,
    /// Only a decimal has one.
    pub decimal_scale: Option<i64>,
    /// The type's JSON object, less the types within it.
    pub attributes: Map<String, Json>,
}

#[derive(Debug, PartialEq, Default)]
pub(super) enum Kind {
    #[default]
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(u64),
    Enum(Vec<String>),
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Vec<Field>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Field {
    pub name: String,
    pub node: NodeId,
    pub attributes: Map<String, Json>,
}

impl Node {
    pub fn logical_type(&self) -> Option<&str> {
        self.attributes.get("logicalType")?.as_str()
    }
}

impl AvroSchema {
    pub const ROOT: NodeId = 0;

    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let json = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        let mut parser = Parser::default();
        parser.parse(json, "")?;
        Ok(Self { nodes: parser.nodes })
    }

    /// Whether the same bytes mean the same under both. Documentation and defaults may differ.
    pub fn is_written_like(&self, other: &Self) -> bool {
        let is_alike = |(a, b): (&Node, &Node)| {
            (&a.full_name, a.logical_type(), a.decimal_scale)
                == (&b.full_name, b.logical_type(), b.decimal_scale)
                && match (&a.kind, &b.kind) {
                    (Kind::Record(a), Kind::Record(b)) => a
                        .iter()
                        .map(|it| (&it.name, it.node))
                        .eq(b.iter().map(|it| (&it.name, it.node))),
                    (a, b) => a == b,
                }
        };
        self.nodes.len() == other.nodes.len() && self.nodes.iter().zip(&other.nodes).all(is_alike)
    }

    pub fn is_record(&self) -> bool {
        matches!(self.nodes[Self::ROOT].kind, Kind::Record(_))
    }

    /// The record type that the root's field `name` holds, when it is not null.
    pub fn record_field(&self, name: &str) -> Option<NodeId> {
        let Kind::Record(fields) = &self.nodes[Self::ROOT].kind else { return None };
        let field = fields.iter().find(|field| field.name == name)?;
        let mut branches = self.branches(&field.node).iter().copied();
        branches.find(|&node| matches!(self.nodes[node].kind, Kind::Record(_)))
    }

    /// A union's branches, or any other type alone.
    pub(super) fn branches<'a>(&'a self, node: &'a NodeId) -> &'a [NodeId] {
        match &self.nodes[*node].kind {
            Kind::Union(branches) => branches,
            _ => std::slice::from_ref(node),
        }
    }
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    named: HashMap<String, NodeId>,
}

impl Parser {
    fn parse(&mut self, json: Json, namespace: &str) -> Result<NodeId, String> {
        match json {
            Json::String(name) => {
                self.parse_object(Map::from_iter([("type".into(), name.into())]), namespace)
            }
            Json::Array(branches) => {
                let id = self.reserve();
                let branches = branches.into_iter().map(|branch| self.parse(branch, namespace));
                self.nodes[id].kind = Kind::Union(branches.collect::<Result<_, _>>()?);
                Ok(id)
            }
            Json::Object(attributes) => self.parse_object(attributes, namespace),
            other => Err(format!("{other} is not a type")),
        }
    }

    fn reserve(&mut self) -> NodeId {
        self.nodes.push(Node::default());
        self.nodes.len() - 1
    }

    fn parse_object(
        &mut self,
        mut attributes: Map<String, Json>,
        namespace: &str,
    ) -> Result<NodeId, String> {
        let type_name = match attributes.get("type") {
            Some(Json::String(name)) => name.clone(),
            _ => return self.parse(take(&mut attributes, "type")?, namespace),
        };
        let known = self.named.get(&qualify(&type_name, namespace)).or(self.named.get(&type_name));
        if let Some(&id) = known {
            return Ok(id);
        }
        let id = self.reserve();
        self.nodes[id].kind = match type_name.as_str() {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            "array" => Kind::Array(self.parse(take(&mut attributes, "items")?, namespace)?),
            "map" => Kind::Map(self.parse(take(&mut attributes, "values")?, namespace)?),
            "fixed" => {
                self.define(id, &attributes, namespace)?;
                Kind::Fixed(attributes.get("size").and_then(Json::as_u64).ok_or("no \"size\"")?)
            }
            "enum" => {
                self.define(id, &attributes, namespace)?;
                let symbols = attributes.get("symbols").cloned().unwrap_or_default();
                Kind::Enum(serde_json::from_value(symbols).map_err(|_| "no \"symbols\"")?)
            }
            "record" | "error" => {
                let name = self.define(id, &attributes, namespace)?;
                let Json::Array(fields) = take(&mut attributes, "fields")? else {
                    return Err(format!("the fields of {name:?} are not a list"));
                };
                let fields = fields.into_iter().map(|field| self.field(field, split(&name).0));
                Kind::Record(fields.collect::<Result<_, _>>()?)
            }
            unknown => return Err(format!("the type {unknown:?} is not defined")),
        };
        let scale = attributes.get("scale").and_then(Json::as_i64).unwrap_or(0);
        let node = &mut self.nodes[id];
        node.attributes = attributes;
        node.decimal_scale = (node.logical_type() == Some("decimal")).then_some(scale);
        Ok(id)
    }

    fn field(&mut self, json: Json, namespace: &str) -> Result<Field, String> {
        let Json::Object(mut attributes) = json else { return Err("a field is no object".into()) };
        let node = self.parse(take(&mut attributes, "type")?, namespace)?;
        Ok(Field { name: name_of(&attributes)?.to_owned(), node, attributes })
    }

    fn define(
        &mut self,
        id: NodeId,
        attributes: &Map<String, Json>,
        enclosing: &str,
    ) -> Result<String, String> {
        let namespace = attributes.get("namespace").and_then(Json::as_str).unwrap_or(enclosing);
        let full_name = qualify(name_of(attributes)?, namespace);
        self.named.insert(full_name.clone(), id);
        self.nodes[id].full_name = Some(full_name.clone());
        Ok(full_name)
    }
}

/// Leaves a null behind, so that the attribute keeps its place for printing.
fn take(attributes: &mut Map<String, Json>, name: &str) -> Result<Json, String> {
    attributes.get_mut(name).map(Json::take).ok_or_else(|| format!("no {name:?}"))
}

fn name_of(attributes: &Map<String, Json>) -> Result<&str, &'static str> {
    attributes.get("name").and_then(Json::as_str).ok_or("no \"name\"")
}
