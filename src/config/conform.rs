//! Holds a document against its [`Shape`]. What comes out always fits the types of
//! [`super::keys`]: loose spellings are made strict, and each mistake is reported and left out, so
//! that one pass finds them all.

use serde_json::{Map, Value as Json, json};

use super::report::ProblemReport;
use super::shape::{Kind, Shape};
use super::tree::{Node, Value, shown_key};
use super::units::{parse_boolean, parse_whole};
use super::variables::{Environment, substitute, substitute_verbatim};
use crate::model::text::{folded, near_miss};

pub fn conform(document: &Node, environment: Environment, report: &mut ProblemReport) -> Json {
    let kind = Kind::of(document);
    Conformer { kind, environment, report }.section(document.entries(), kind.file(), "")
}

struct Conformer<'a, 'r> {
    kind: Kind,
    environment: Environment<'a>,
    report: &'a mut ProblemReport<'r>,
}

impl Conformer<'_, '_> {
    fn value(&mut self, node: &Node, shape: &Shape, path: &str) -> Option<Json> {
        let result = match (&node.value, shape) {
            (Value::Null, _) | (_, Shape::Ignored | Shape::OpenMap) => return None,
            _ if node.is_unset() => return None,
            (_, Shape::Refused { why }) => Err(format!("not supported: {why}")),
            (Value::Text(written), _) => {
                let text = self.substituted(written, path, matches!(shape, Shape::Verbatim))?;
                let text = match shape {
                    Shape::Verbatim => &text,
                    // As Java trims, so that `"g\n"` finds the offsets of group `g`.
                    Shape::Text => text.trim_matches(|c| c <= ' '),
                    _ => text.trim(),
                };
                match text {
                    "" => return None,
                    text => scalar(text, shape),
                }
            }
            (Value::List(items), Shape::List(item)) => {
                let items = items.iter().enumerate();
                Ok(items
                    .filter_map(|(i, it)| self.value(it, item, &format!("{path}/{i}")))
                    .collect())
            }
            (Value::Map(entries), Shape::Section { .. }) => Ok(self.section(entries, shape, path)),
            (Value::Map(entries), Shape::Properties) => Ok(self.properties(entries, path)),
            (Value::Map(entries), Shape::ByTopic(item)) => {
                let each = entries.iter().filter_map(|(name, node)| {
                    let value = self.value(node, item, path).unwrap_or_else(|| json!({}));
                    Some((self.substituted(name, path, false)?, value))
                });
                Ok(Json::Object(each.collect()))
            }
            (Value::Map(entries), Shape::TextOrMap) => {
                Ok(self.properties(entries, path).to_string().into())
            }
            _ => Err(mismatch(shape, node.description())),
        };
        self.report.check(path, result)
    }

    fn section(&mut self, entries: &[(String, Node)], shape: &Shape, path: &str) -> Json {
        let mut section = Map::new();
        for (name, node) in entries {
            let Some(key) = shape.key(name) else {
                self.unknown_key(name, node, shape, path);
                continue;
            };
            let path = child(path, name);
            let Some(value) = self.value(node, &key.shape, &path) else { continue };
            if section.insert(key.name.clone(), value).is_some() {
                self.report.error(&path, format!("`{}` is given under both its names", key.name));
            }
        }
        section.into()
    }

    fn unknown_key(&mut self, name: &str, node: &Node, section: &Shape, path: &str) {
        let flat =
            node.entries().iter().find_map(|(inner, _)| section.key(&format!("{name}.{inner}")));
        let meant = near_miss(name, section.names(), name.len() / 3);
        let like = section.names().find(|known| is_part(name, known) || is_part(known, name));
        let hint = match (flat, self.kind.file().search(name), meant, like) {
            (None, Some(home), ..) if path.starts_with("overrides/") => {
                let entry =
                    self.kind.file().key("overrides").and_then(|it| it.shape.item()?.search(name));
                match entry {
                    Some(home) => {
                        format!("It belongs at `{}` of this entry", home.replace('/', "."))
                    }
                    None => {
                        format!("`{}` holds for all of a file's topics", home.replace('/', "."))
                    }
                }
            }
            (Some(key), ..) => format!("Write it as one key with a dot: `{}`", key.name),
            (_, Some(home), ..) => {
                self.report.excuse(&home);
                format!("It belongs at `{}`", home.replace('/', "."))
            }
            (.., Some(meant), _) => {
                self.report.excuse(&child(path, meant));
                format!("Did you mean `{meant}`?")
            }
            _ if path == "configs" && name.contains('.') => {
                let home = self.kind.properties().trim_start_matches("configs/");
                format!("Kafka's own properties go under `{home}`")
            }
            _ if self.kind == Kind::Sink && Kind::Source.file().search(name).is_some() => {
                "It is a key of sources, and a file with inputs is a sink".to_owned()
            }
            (.., Some(near)) => {
                format!("The nearest is `{near}`")
            }
            _ => "docs/configuration.md lists the keys".to_owned(),
        };
        self.bad_key(name, node, path, &format!("unknown key. {hint}"));
    }

    /// Such a name may hold a secret, and a slash in it would start a new step of a path.
    fn bad_key(&mut self, name: &str, node: &Node, parent: &str, message: &str) {
        let key = child(parent, &shown_key(name)).replace('/', ".");
        self.report.error_at(&node.place, format!("{key}: {message}"));
    }

    /// An empty text is kept here: it is how Kafka's host name check is turned off.
    fn properties(&mut self, entries: &[(String, Node)], path: &str) -> Json {
        let mut properties = Map::new();
        for (name, node) in entries {
            if shown_key(name) != *name {
                let message = "not a property's name. Write `name: value`, with the space";
                self.bad_key(name, node, path, message);
            } else if let Some(text) = self.property(node, &child(path, name)) {
                properties.insert(name.clone(), text.into());
            }
        }
        properties.into()
    }

    fn property(&mut self, node: &Node, path: &str) -> Option<String> {
        match &node.value {
            Value::Null => None,
            Value::Text(written) => self.substituted(written, path, false),
            Value::List(items) => {
                let items: Vec<_> = items.iter().filter_map(|it| self.property(it, path)).collect();
                Some(items.join(","))
            }
            Value::Map(_) => {
                self.report
                    .error(path, "expected a single value. Write the whole name, with its dots");
                None
            }
        }
    }

    fn substituted(&mut self, written: &str, path: &str, is_verbatim: bool) -> Option<String> {
        let substitute = if is_verbatim { substitute_verbatim } else { substitute };
        let text = self.report.check(path, substitute(written, self.environment))?;
        if text != written {
            self.report.hide(path, written, &text);
        }
        Some(text)
    }
}

fn is_part(part: &str, name: &str) -> bool {
    folded(name).contains(&folded(part))
}

fn child(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") }
}

fn scalar(text: &str, shape: &Shape) -> Result<Json, String> {
    match shape {
        Shape::Text | Shape::Verbatim | Shape::TextOrMap => Ok(text.into()),
        Shape::Integer { min, max } => match parse_whole(text) {
            Some(number) if (*min..=*max).contains(&number) => Ok(number.into()),
            _ => Err(format!("{text:?} is not a whole number from {min} to {max}")),
        },
        Shape::Boolean => {
            parse_boolean(text).map(Json::from).ok_or(format!("{text:?} is neither true nor false"))
        }
        Shape::Choice(choices) => choice(text, choices).map(Json::from),
        Shape::List(item) if !matches!(**item, Shape::Section { .. }) => {
            let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
            words.map(|word| scalar(word, item)).collect()
        }
        Shape::Section { shorthand: Some(key), .. } => Ok(json!({ key: text })),
        _ => Err(mismatch(shape, "a single value")),
    }
}

fn choice<'a>(word: &str, choices: &'a [String]) -> Result<&'a str, String> {
    let known = || choices.iter().map(String::as_str);
    known().find(|choice| folded(choice) == folded(word)).ok_or_else(|| {
        let meant = near_miss(word, known(), word.len() / 3);
        let hint = meant.map(|meant| format!("Did you mean {meant}? ")).unwrap_or_default();
        format!("{word:?} is not supported. {hint}The values are {}", choices.join(", "))
    })
}

fn mismatch(shape: &Shape, found: &str) -> String {
    match shape {
        Shape::List(_) => format!("expected a list, but found {found}"),
        Shape::Section { .. } | Shape::Properties | Shape::ByTopic(_) => {
            format!("expected keys and values, but found {found}")
        }
        _ => format!(
            "expected a single value, but found {found}. Quote one that starts with `{{` or `[`"
        ),
    }
}
