//! `--defaults`: keys that lie under a connector's own.

use super::shape::{FILE, Shape};
use super::tree::{Node, Value};

/// Keys that exclude or beat one another. A default would otherwise clash with the file's own
/// choice, or silently overrule it.
const RIVALS: [&[&str]; 12] = [
    &["changelog", "join"],
    &[
        "changelog/changelog-producer.preserve-sequence-on-retract",
        "changelog/changelog-producer.preserve-field-on-retract",
    ],
    &["batchBuilder", "producerConfig/batchBuilder", "producerConfig/batchingConfig/batchBuilder"],
    &["configs/topic", "configs/topics", "configs/topicPattern"],
    &["configs/metadata", "configs/copyHeadersEnabled"],
    &["configs/securityProtocol", "configs/consumerConfigProperties/security.protocol"],
    &[
        "configs/saslMechanism",
        "configs/consumerConfigProperties/sasl.mechanism",
        "configs/consumerConfigProperties/sasl.mechanisms",
    ],
    &[
        "configs/saslJaasConfig",
        "configs/consumerConfigProperties/sasl.jaas.config",
        "configs/consumerConfigProperties/sasl.username",
    ],
    &["configs/sslEnabledProtocols", "configs/consumerConfigProperties/ssl.enabled.protocols"],
    &[
        "configs/sslEndpointIdentificationAlgorithm",
        "configs/consumerConfigProperties/ssl.endpoint.identification.algorithm",
    ],
    &[
        "configs/sslTruststoreLocation",
        "configs/consumerConfigProperties/ssl.truststore.location",
        "configs/consumerConfigProperties/ssl.truststore.certificates",
        "configs/consumerConfigProperties/ssl.ca.location",
        "configs/consumerConfigProperties/ssl.ca.pem",
    ],
    &["configs/sslTruststorePassword", "configs/consumerConfigProperties/ssl.truststore.password"],
];

/// Gives `own` the keys of `defaults` that it lacks and has no rival for, section by section.
pub fn underlay(own: &mut Node, defaults: &Node) {
    let mut defaults = defaults.clone();
    let has = |path: &str| own.at(path).is_some_and(|node| !node.is_unset());
    for group in RIVALS.into_iter().filter(|group| group.iter().any(|path| has(path))) {
        for rival in group.iter().filter(|path| !has(path)) {
            defaults.remove(rival);
        }
    }
    fill(own, &defaults, Some(&FILE));
}

/// A property has no `shape`. Its empty text is a value, which turns the host name check off.
fn fill(own: &mut Node, defaults: &Node, shape: Option<&Shape>) {
    if matches!(own.value, Value::Null) || (own.is_unset() && shape.is_some()) {
        return own.clone_from(defaults);
    }
    let (Value::Map(entries), Some(shape @ (Shape::Section { .. } | Shape::Properties))) =
        (&mut own.value, shape)
    else {
        return;
    };
    for (name, default) in defaults.entries() {
        match entries.iter_mut().find(|(key, _)| key == name) {
            Some((_, node)) => fill(node, default, shape.key(name).map(|key| &key.shape)),
            None => entries.push((name.clone(), default.clone())),
        }
    }
}
