//! A document as it was written: scalars keep their spelling, and each node its place.

use super::problem::Place;

#[derive(Clone, Debug)]
pub struct Node {
    /// For the value of a key, where the key is.
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn empty_map(place: &Place) -> Self {
        Self { place: place.clone(), value: Value::Map(Vec::new()) }
    }

    pub fn text(place: &Place, text: impl Into<String>) -> Self {
        Self { place: place.clone(), value: Value::Text(text.into()) }
    }

    /// Empty for all but a map.
    pub fn entries(&self) -> &[(String, Node)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value of a key, or a list's item by its number.
    pub fn get(&self, name: &str) -> Option<&Node> {
        match &self.value {
            Value::List(items) => items.get(name.parse::<usize>().ok()?),
            _ => self.entries().iter().find(|(key, _)| key == name).map(|(_, node)| node),
        }
    }

    /// The steps of a path are separated by slashes.
    pub fn at(&self, path: &str) -> Option<&Node> {
        path.split('/').try_fold(self, Node::get)
    }

    /// The deepest node on `path`.
    pub fn closest(&self, path: &str) -> &Node {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        self.get(first).map_or(self, |child| child.closest(rest))
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        let (first, rest) = first_step(path);
        let index = entries.iter().position(|(key, _)| key == first)?;
        match rest {
            Some(rest) => entries[index].1.remove(rest),
            None => Some(entries.remove(index).1),
        }
    }

    /// Puts `node` at `path`, making maps on the way. Anything else in the way is a mistake, and
    /// is left there to be reported.
    pub fn set(&mut self, path: &str, node: Node) {
        if self.is_unset() {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(entries) = &mut self.value else { return };
        let (first, rest) = first_step(path);
        let index = entries.iter().position(|(key, _)| key == first).unwrap_or_else(|| {
            entries.push((first.to_owned(), Node::empty_map(&node.place)));
            entries.len() - 1
        });
        match rest {
            Some(rest) => entries[index].1.set(rest, node),
            None => entries[index].1 = node,
        }
    }

    /// Java's tools write an absent value as null or as `""`.
    pub fn is_unset(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Text(text) => text.is_empty(),
            Value::List(_) | Value::Map(_) => false,
        }
    }

    /// Whether any scalar in here holds `part`.
    pub fn mentions(&self, part: &str) -> bool {
        match &self.value {
            Value::Null => false,
            Value::Text(text) => text.contains(part),
            Value::List(items) => items.iter().any(|item| item.mentions(part)),
            Value::Map(entries) => entries.iter().any(|(_, node)| node.mentions(part)),
        }
    }

    pub fn description(&self) -> &'static str {
        match self.value {
            Value::Null => "nothing",
            Value::Text(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }
}

fn first_step(path: &str) -> (&str, Option<&str>) {
    path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)))
}

/// A key as it may be shown. `password:hunter2`, with no space, is one key, and half a secret.
pub fn shown_key(key: &str) -> String {
    let is_plain = |c: &char| !c.is_whitespace() && !":=".contains(*c);
    let name: String = key.chars().take_while(is_plain).take(80).collect();
    if name.len() == key.len() { name } else { name + "…" }
}
