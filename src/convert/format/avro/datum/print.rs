//! Parts of schemas as one self-contained text, with every attribute kept.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::schema::{AvroSchema, Kind, NodeId};
use crate::convert::format::avro::name::split;

/// Prints types that will stand in one schema, where a name may be defined only once.
#[derive(Default)]
pub struct Printer {
    taken: HashSet<String>,
    /// The names given to the types of the schema being printed.
    defined: HashMap<NodeId, String>,
}

impl Printer {
    pub fn reserve(&mut self, full_name: &str) {
        self.taken.insert(full_name.to_owned());
    }

    /// A type whose name an earlier call has used moves into the namespace `fallback`.
    pub fn print(&mut self, schema: &AvroSchema, node: NodeId, fallback: &str) -> Json {
        self.defined.clear();
        self.node(schema, node, fallback)
    }

    fn node(&mut self, schema: &AvroSchema, id: NodeId, fallback: &str) -> Json {
        if let Some(name) = self.defined.get(&id) {
            return name.as_str().into();
        }
        let node = &schema.nodes[id];
        let mut object = node.attributes.clone();
        if let Some(mut name) = node.full_name.clone() {
            while !self.taken.insert(name.clone()) {
                name = format!("{fallback}.{name}");
            }
            let (namespace, short) = split(&name);
            object.insert("name".into(), short.into());
            object.insert("namespace".into(), namespace.into());
            self.defined.insert(id, name);
        }
        let mut print = |node: &NodeId| self.node(schema, *node, fallback);
        match &node.kind {
            Kind::Union(branches) => return branches.iter().map(print).collect(),
            Kind::Array(items) => object["items"] = print(items),
            Kind::Map(values) => object["values"] = print(values),
            Kind::Record(fields) => {
                let fields = fields.iter().map(|field| {
                    let mut attributes = field.attributes.clone();
                    attributes["type"] = print(&field.node);
                    Json::Object(attributes)
                });
                object["fields"] = fields.collect();
            }
            _ if object.len() == 1 => return object["type"].take(),
            _ => {}
        }
        Json::Object(object)
    }
}
