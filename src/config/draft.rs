//! A file in the making: the defaults as they were written, with all that a whole cluster needs.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::problem::{Place, Problem};
use super::shape::{Kind, Shape};
use super::tree::{Node, Value};
use super::{Connector, Definition, Loader, layers};

const USUAL: &str = "
topicName: persistent://public/default/{topic}
configs: {groupId: kafka2pulsar, topicPattern: .*}
";
const WITH_ADMIN_API: &str =
    "createTopic: {partitions: kafka, retention: kafka, compaction: kafka}";

pub struct Draft {
    /// A `${...}` is left in.
    pub document: Map<String, Json>,
    /// What that means so far.
    pub connector: Connector,
}

impl Loader<'_> {
    pub fn draft(&self, defaults: &Path, problems: &mut Vec<Problem>) -> Option<Draft> {
        let place = Place::whole(defaults.display());
        let usual = layers::layer(USUAL, &place, &[], problems)?;
        let mut document = self.document(Some(defaults), Some(&usual), problems)?;
        if document.at("pulsar/adminUrl").is_some_and(|url| !url.is_unset()) {
            let creation = layers::layer(WITH_ADMIN_API, &place, &[], problems)?;
            super::defaults::underlay(&mut document, &creation, self.environment);
        }
        let Definition::Source(connector) = self.build(&document, None, problems)? else {
            problems
                .push(Problem::error(&place, "this is a sink's file, and a source's is needed"));
            return None;
        };
        let Json::Object(document) = to_json(&document, Some(Kind::Source.file())) else {
            return None;
        };
        Some(Draft { document, connector: Arc::unwrap_or_clone(connector) })
    }
}

fn to_json(node: &Node, shape: Option<&Shape>) -> Json {
    match (&node.value, shape) {
        (Value::Null, _) => Json::Null,
        (Value::Text(text), Some(Shape::Boolean | Shape::Integer { .. })) => {
            text.parse().unwrap_or_else(|_| text.as_str().into())
        }
        (Value::Text(text), _) => text.as_str().into(),
        (Value::List(items), _) => {
            items.iter().map(|it| to_json(it, shape.and_then(Shape::item))).collect()
        }
        (Value::Map(entries), _) => {
            let shape_of = |key| Some(&shape?.key(key)?.shape);
            entries.iter().map(|(key, node)| (key, to_json(node, shape_of(key)))).collect()
        }
    }
}
