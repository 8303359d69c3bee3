//! A file, its flags and its secrets, laid on one another to make one document.

use super::problem::{Place, Problem};
use super::shape::Kind;
use super::tree::{Node, Value, shown_key};
use super::{foreign, yaml};
use crate::model::text::near_miss;

/// A flag that replaces one key of the file.
pub struct Flag {
    pub name: &'static str,
    /// Keys separated by slashes.
    pub path: &'static str,
    pub value: FlagValue,
}

pub enum FlagValue {
    Text(String),
    /// JSON or YAML.
    Document(String),
}

/// One file's text with `flags` applied, `configs` wrapped and `secrets` moved into it.
pub fn layer(
    text: &str,
    file: &Place,
    flags: &[Flag],
    problems: &mut Vec<Problem>,
) -> Option<Node> {
    let mut document = yaml::parse(text, file, problems)?;
    if !matches!(document.value, Value::Map(_)) {
        let message = format!("expected keys and values, but found {}", document.description());
        problems.push(Problem::error(&document.place, message));
        return None;
    }
    if let Some(message) = foreign::explain(&document) {
        problems.push(Problem::error(file, message));
        return None;
    }
    document.place = file.clone();
    let has_input_flag = flags.iter().any(|it| Kind::SIGNS_OF_A_SINK.contains(&it.path));
    let kind = if has_input_flag { Kind::Sink } else { Kind::of(&document) };
    wrap_bare_configs(&mut document, kind);
    for Flag { name, path, value } in flags {
        let place = Place::whole(name);
        let node = match value {
            FlagValue::Text(text) => Node::text(&place, text),
            FlagValue::Document(text) => yaml::parse(text, &place, problems)?,
        };
        document.set(path, node);
    }
    apply_secrets(&mut document, kind, problems);
    Some(document)
}

fn wrap_bare_configs(document: &mut Node, kind: Kind) {
    let is_config = |(name, _): &(String, Node)| kind.configs().key(name).is_some();
    if document.get("configs").is_some() || !document.entries().iter().any(is_config) {
        return;
    }
    let Value::Map(entries) = &mut document.value else { return };
    let belongs_inside = |(name, _): &mut (String, Node)| {
        let known = kind.file().names().chain(kind.configs().names());
        near_miss(name, known, name.len() / 2).is_none_or(|meant| kind.file().key(meant).is_none())
    };
    let configs = Value::Map(entries.extract_if(.., belongs_inside).collect());
    entries.push(("configs".into(), Node { place: document.place.clone(), value: configs }));
}

fn apply_secrets(document: &mut Node, kind: Kind, problems: &mut Vec<Problem>) {
    let Some(secrets) = document.remove("secrets").filter(|node| !node.is_unset()) else { return };
    let Value::Map(entries) = secrets.value else {
        let message = format!("secrets: expected a map, but found {}", secrets.description());
        return problems.push(Problem::error(&secrets.place, message));
    };
    let (known, unknown): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|(name, _)| kind.configs().key(name).is_some());
    for (name, node) in known {
        let value = match node.value {
            Value::Null => continue,
            Value::Map(_) => Node::text(&node.place, format!("${{{name}}}")),
            _ => node,
        };
        document.set(&format!("configs/{name}"), value);
    }
    // On Kubernetes, Pulsar makes each secret a variable, for the file to use as `${NAME}`.
    for (name, node) in unknown {
        if document.mentions(&format!("${{{name}")) {
            continue;
        }
        let unused = format!("secrets: `{}` is not a key of `configs`", shown_key(&name));
        problems.push(match near_miss(&name, kind.configs().names(), name.len() / 3) {
            Some(meant) => {
                Problem::error(&node.place, format!("{unused}. Did you mean `{meant}`?"))
            }
            _ => Problem::warning(&node.place, format!("{unused}, and no value refers to it")),
        });
    }
}
