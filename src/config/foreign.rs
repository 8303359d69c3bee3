//! Documents that describe a connector for some other runtime. One error says so, in place of one
//! for each of their keys.

use super::tree::{Node, Value};

pub fn explain(document: &Node) -> Option<&'static str> {
    let text = |path| match &document.at(path)?.value {
        Value::Text(text) => Some(text.as_str()),
        _ => None,
    };
    let connect = "this is a connector of Kafka Connect, and the bridge takes the file of a Pulsar \
                   IO source. Give `topicName`, and `bootstrapServers`, `groupId` and `topic` under \
                   `configs`";
    match (text("apiVersion"), text("kind")) {
        (Some(api), Some(_)) if api.starts_with("compute.functionmesh.io/") => Some(
            "this is a Function Mesh resource, not a connector's file. Write its \
             `spec.sourceConfig` as `configs`, its `spec.output.topic` as `topicName`, and the \
             broker's address as `pulsar.serviceUrl`",
        ),
        (Some(_), Some("KafkaConnector")) => Some(connect),
        (Some(_), Some(_)) => Some(
            "this is a Kubernetes resource, not a connector's file. Name the connector's file \
             itself, such as one that a ConfigMap mounts",
        ),
        _ => text("connector.class").or(text("config/connector.class")).map(|_| connect),
    }
}
