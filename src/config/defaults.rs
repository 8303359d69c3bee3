//! `--defaults`: keys that lie under a connector's own.

use super::shape::{Kind, Shape};
use super::tree::{Node, Value};
use super::variables::{Environment, substitute};
use crate::registry::RegistrySettings;

/// Choices that exclude or beat one another. A default would otherwise clash with the file's own
/// choice, or silently overrule it.
///
/// A choice is one or more names with spaces between them. A name with a dot and no slash is a
/// property, or all that start so if it ends in one.
const RIVALS: &[&[&str]] = &[
    &["changelog", "join"],
    &[
        "changelog/changelog-producer.preserve-sequence-on-retract",
        "changelog/changelog-producer.preserve-field-on-retract",
    ],
    &["batchBuilder", "producerConfig/batchBuilder", "producerConfig/batchingConfig/batchBuilder"],
    &["configs/topic", "configs/topics", "configs/topicPattern"],
    &["configs/metadata", "configs/copyHeadersEnabled"],
    &["configs/securityProtocol", "security.protocol"],
    &["configs/saslMechanism", "sasl.mechanism", "sasl.mechanisms"],
    &["configs/saslJaasConfig", "sasl.jaas.config", "sasl.username"],
    &["configs/sslEnabledProtocols", "ssl.enabled.protocols"],
    &["configs/sslEndpointIdentificationAlgorithm", "ssl.endpoint.identification.algorithm"],
    &[
        "configs/sslTruststoreLocation",
        "ssl.truststore.location",
        "ssl.truststore.certificates",
        "ssl.ca.location",
        "ssl.ca.pem",
    ],
    &["configs/sslTruststorePassword", "ssl.truststore.password"],
    &[
        "ssl.keystore.location",
        "ssl.keystore.key ssl.keystore.certificate.chain",
        "ssl.certificate. ssl.key.location ssl.key.pem",
    ],
    &["ssl.certificate.location", "ssl.certificate.pem"],
    &["ssl.key.location", "ssl.key.pem"],
    &["schema.registry.ssl.truststore.location", "schema.registry.ssl.truststore.certificates"],
    &[
        "schema.registry.ssl.keystore.location",
        "schema.registry.ssl.keystore.key schema.registry.ssl.keystore.certificate.chain",
    ],
    REGISTRY_LOGINS,
    &["bearer.auth.token", "bearer.auth.issuer. bearer.auth.client."],
    &[
        "schema.registry.bearer.auth.token",
        "schema.registry.bearer.auth.issuer. schema.registry.bearer.auth.client.",
    ],
];

/// A login in the registry's URL is a rival of them all.
const REGISTRY_LOGINS: &[&str] =
    &["basic.auth.", "bearer.auth.", "schema.registry.basic.auth.", "schema.registry.bearer.auth."];

/// Gives `document` the keys of `defaults` that it lacks and has no rival for, section by section.
pub fn underlay(document: &mut Node, defaults: &Node, environment: Environment) {
    let (kind, properties) = (Kind::of(document), Kind::of(document).properties());
    let has = |path: &String| {
        let property = path.strip_prefix(properties);
        document.at(path).is_some_and(|node| is_given(node, property, environment))
    };
    let makes = |choice: &&str| paths_of(choice, document, properties).iter().any(has);
    let url = document.at(&format!("{properties}/{}", RegistrySettings::URL));
    let has_url_login =
        url.and_then(|it| text_of(it, environment)).is_some_and(|it| it.contains('@'));
    let mut defaults = for_kind(defaults.clone(), kind);
    for &group in RIVALS {
        if group.iter().any(makes) || group == REGISTRY_LOGINS && has_url_login {
            for rival in group.iter().filter(|choice| !makes(choice)) {
                paths_of(rival, &defaults, properties)
                    .iter()
                    .for_each(|path| drop(defaults.remove(path)));
            }
        }
    }
    fill(document, &defaults, kind.file(), environment);
}

/// One file of defaults may serve sources and sinks. Each leaves out the other's keys.
fn for_kind(mut defaults: Node, kind: Kind) -> Node {
    let sections = [
        ("", kind.file(), kind.other().file()),
        ("configs/", kind.configs(), kind.other().configs()),
    ];
    for (path, own, other) in sections {
        for name in other.names().filter(|name| own.key(name).is_none()) {
            defaults.remove(&format!("{path}{name}"));
        }
    }
    defaults
}

/// What a single value comes to. A reference that fails is reported later.
fn text_of(node: &Node, environment: Environment) -> Option<String> {
    let Value::Text(written) = &node.value else { return None };
    substitute(written, environment).ok()
}

fn paths_of(choice: &str, document: &Node, section: &str) -> Vec<String> {
    let (properties, keys): (Vec<_>, Vec<_>) =
        choice.split(' ').partition(|name| name.contains('.') && !name.contains('/'));
    let is_named = |given: &&String| {
        properties
            .iter()
            .any(|name| given == name || name.ends_with('.') && given.starts_with(name))
    };
    let given = document.at(section).map(Node::entries).unwrap_or_default();
    let given = given.iter().map(|(name, _)| name).filter(is_named);
    given
        .map(|name| format!("{section}/{name}"))
        .chain(keys.into_iter().map(String::from))
        .collect()
}

/// Checked after substitution. Empty text is a value only of a password, and of the host name
/// check, which it turns off.
fn is_given(node: &Node, property: Option<&str>, environment: Environment) -> bool {
    let may_be_empty = |name: &str| {
        name.ends_with(".password") || name.ends_with("ssl.endpoint.identification.algorithm")
    };
    // Java trims control characters too.
    let is_space = |c: char| c.is_whitespace() || c < ' ';
    match &node.value {
        Value::Null => false,
        Value::Text(_) if property.is_some_and(may_be_empty) => true,
        _ => text_of(node, environment).is_none_or(|text| !text.chars().all(is_space)),
    }
}

fn fill(own: &mut Node, defaults: &Node, section: &Shape, environment: Environment) {
    let (Value::Map(entries), Shape::Section { .. } | Shape::Properties) =
        (&mut own.value, section)
    else {
        return;
    };
    for (name, default) in defaults.entries() {
        let Some((_, node)) = entries.iter_mut().find(|(key, _)| key == name) else {
            entries.push((name.clone(), default.clone()));
            continue;
        };
        let shape = section.key(name).map(|key| &key.shape);
        let property = matches!(section, Shape::Properties).then_some(name.as_str());
        let is_delimiter = matches!(shape, Some(Shape::Verbatim))
            && text_of(node, environment).is_some_and(|text| !text.is_empty());
        if !is_delimiter && !is_given(node, property, environment) {
            node.clone_from(default);
        } else if let Some(shape) = shape {
            fill(node, default, shape, environment);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::layers::layer;
    use crate::config::problem::Place;

    /// The properties that result, as sorted `name=value`.
    fn merged(own: &str, defaults: &str) -> Vec<String> {
        let parse = |properties| {
            let text = format!("configs: {{consumerConfigProperties: {{{properties}}}}}");
            layer(&text, &Place::whole("f"), &[], &mut Vec::new()).unwrap()
        };
        let mut document = parse(own);
        underlay(&mut document, &parse(defaults), &|_| None);
        let show = |(name, node): &(String, Node)| match &node.value {
            Value::Text(text) => format!("{name}={text}"),
            other => panic!("{other:?}"),
        };
        let mut shown: Vec<_> =
            document.at(Kind::Source.properties()).unwrap().entries().iter().map(show).collect();
        shown.sort();
        shown
    }

    #[test]
    fn a_files_own_identity_hides_every_other_kind() {
        for (own, defaults) in [
            ("ssl.certificate.location: c, ssl.key.location: k", "ssl.keystore.location: d"),
            ("ssl.keystore.key: k", "ssl.keystore.location: d, ssl.certificate.pem: d"),
            ("ssl.key.location: k", "ssl.key.pem: d"),
            ("bearer.auth.token: t", "basic.auth.user.info: d, bearer.auth.client.id: d"),
            ("basic.auth.user.info: u", "schema.registry.basic.auth.user.info: d"),
            ("schema.registry.url: 'http://u:p@r'", "basic.auth.user.info: d"),
        ] {
            assert_eq!(merged(own, defaults), merged(own, ""), "{own} over {defaults}");
        }
        let rest_of_the_choice =
            merged("bearer.auth.client.id: me", "bearer.auth.issuer.endpoint.url: i");
        assert_eq!(
            rest_of_the_choice,
            ["bearer.auth.client.id=me", "bearer.auth.issuer.endpoint.url=i"]
        );
    }

    #[test]
    fn only_a_password_and_the_host_name_check_can_be_empty() {
        for blank in ["''", "' '", r#""\x01""#, "'${UNSET:-}'"] {
            let own = format!("security.protocol: {blank}");
            assert_eq!(merged(&own, "security.protocol: SSL"), ["security.protocol=SSL"]);
        }
        for name in ["ssl.key.password", "ssl.endpoint.identification.algorithm"] {
            assert_eq!(merged(&format!("{name}: ''"), &format!("{name}: d")), [format!("{name}=")]);
        }
    }
}
