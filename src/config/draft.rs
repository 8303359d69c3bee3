//! A file in the making: the defaults as they were written, with all that a whole cluster needs.

use std::path::Path;

use serde_json::{Map, Value as Json};

use super::problem::{Place, Problem};
use super::tree::{Node, Value};
use super::{Connector, Loader, layers};

const USUAL: &str = "
topicName: persistent://public/default/{topic}
configs: {groupId: kafka2pulsar, topicPattern: .*}
";
const WITH_ADMIN_API: &str =
    "createTopic: {partitions: kafka, retention: kafka, compaction: kafka}";

pub struct Draft {
    /// Each scalar is text, with its `${...}` left in.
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
        let connector = self.build(&document, None, problems)?;
        let Json::Object(document) = to_json(&document) else { return None };
        Some(Draft { document, connector })
    }
}

fn to_json(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => entries.iter().map(|(key, node)| (key, to_json(node))).collect(),
    }
}
