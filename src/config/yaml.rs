//! YAML or JSON text to a [`Node`], within limits.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::problem::{Place, Problem};
use super::tree::{Node, Value, shown_key};

const MAX_DEPTH: usize = 32;
/// These two count what anchors and aliases copy, too.
const MAX_VALUES: usize = 50_000;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// `None` when the text is not well formed. Lesser mistakes leave a document to check further.
pub fn parse(text: &str, file: &Place, problems: &mut Vec<Problem>) -> Option<Node> {
    let text = json_as_yaml(text);
    let mut loader = Loader {
        parser: Parser::new_from_str(&text),
        file,
        problems,
        anchors: HashMap::new(),
        used: Size::default(),
    };
    let document = loader.document().map_err(|problem| problems.push(problem)).ok();
    if document.is_none() {
        let hint =
            |(line, number)| Some(Problem::warning(&file.at_line(number), likely_cause(line)?));
        problems.extend(text.lines().zip(1..).find_map(hint));
    }
    document
}

/// What comes with pasted text, and makes the parser stumble only on a later line.
fn likely_cause(line: &str) -> Option<&'static str> {
    let is_property = |name: &str| {
        name.contains('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
    };
    if line.contains('\u{a0}') {
        Some("this line has a no-break space, which YAML does not take for a space")
    } else if line.trim_start().starts_with("//") {
        Some("a comment starts with #, not with //")
    } else if line.starts_with("```") {
        Some("this is Markdown's code fence. Remove it, and the one at the end")
    } else if line.split_once('=').is_some_and(|(name, _)| is_property(name.trim())) {
        Some("write a property as `name: value`, not as `name=value`")
    } else {
        None
    }
}

/// JSON is YAML, but for tabs between tokens and escaped surrogate pairs.
fn json_as_yaml(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4})|\\.")
            .expect("a fixed pattern")
    });
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return Cow::Borrowed(text);
    }
    let joined = ESCAPE.replace_all(text, |escape: &Captures| {
        let pair = escape.get(1).map(|pair| format!("\"{}\"", pair.as_str()));
        let character = pair.and_then(|pair| serde_json::from_str::<String>(&pair).ok());
        character.unwrap_or_else(|| escape[0].to_owned())
    });
    Cow::Owned(joined.replace('\t', " "))
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    text_bytes: usize,
    depth: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let around = |outer: Self, (key, inner): (&str, &Node)| {
            let inner = Self::of(inner);
            Self {
                values: outer.values + inner.values,
                text_bytes: outer.text_bytes + key.len() + inner.text_bytes,
                depth: outer.depth.max(inner.depth + 1),
            }
        };
        let one = Self { values: 1, ..Self::default() };
        match &node.value {
            Value::Null => one,
            Value::Text(text) => Self { text_bytes: text.len(), ..one },
            Value::List(items) => items.iter().map(|item| ("", item)).fold(one, around),
            Value::Map(entries) => entries.iter().map(|(k, v)| (k.as_str(), v)).fold(one, around),
        }
    }
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: &'a Place,
    problems: &'a mut Vec<Problem>,
    anchors: HashMap<usize, Node>,
    used: Size,
}

impl<'a> Loader<'a> {
    fn document(&mut self) -> Result<Node, Problem> {
        let mut document = None;
        loop {
            let (event, place) = self.next()?;
            match event {
                Event::StreamEnd => break,
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => continue,
                _ => {}
            }
            let node = self.node(event, place.clone(), 0)?;
            if !node.is_unset() && document.replace(node).is_some() {
                let message = "a second document starts here. Give each connector its own file";
                return Err(Problem::error(&place, message));
            }
        }
        Ok(document.unwrap_or_else(|| Node::empty_map(self.file)))
    }

    fn next(&mut self) -> Result<(Event<'a>, Place), Problem> {
        match self.parser.next_event() {
            None => Ok((Event::StreamEnd, self.file.clone())),
            Some(Ok((event, span))) => Ok((event, self.file.at_line(span.start.line()))),
            Some(Err(error)) => Err(Problem::error(
                &self.file.at_line(error.marker().line()),
                format!("not valid YAML or JSON: {}", error.info()),
            )),
        }
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Problem> {
        self.spend(Size { values: 1, text_bytes: 0, depth }, &place)?;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_null = matches!(&*text, "" | "~" | "null" | "Null" | "NULL")
                    && style == ScalarStyle::Plain
                    && tag.as_ref().is_none_or(|tag| tag.suffix != "str");
                if is_null && anchor != 0 {
                    let message = "this anchor names nothing. Quote a value that starts with `&`";
                    self.problems.push(Problem::error(&place, message));
                }
                (if is_null { Value::Null } else { Value::Text(text.into_owned()) }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            Event::Alias(anchor) => return self.alias(anchor, place, depth),
            _ => return Err(Problem::error(&place, "not valid YAML or JSON: a value is missing")),
        };
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema() || tag.suffix == "binary") {
            let message = "YAML tags are not supported. Quote a value that starts with `!`";
            self.problems.push(Problem::error(&place, message));
        }
        let node = Node { place, value };
        if anchor != 0 {
            self.spend(Size::of(&node), &node.place)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, place: Place, depth: usize) -> Result<Node, Problem> {
        let Some(size) = self.anchors.get(&anchor).map(Size::of) else {
            return Err(Problem::error(&place, "this alias is inside the value that it names"));
        };
        self.spend(Size { depth: depth + size.depth, ..size }, &place)?;
        Ok(Node { place, value: self.anchors[&anchor].value.clone() })
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, place) => items.push(self.node(event, place, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Problem> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let Node { place, value: key } = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, place) => self.node(event, place, depth)?,
            };
            let Value::Text(key) = key else {
                let message = "a key must be a name. Quote a value that starts with `{`";
                return Err(Problem::error(&place, message));
            };
            let (event, value_place) = self.next()?;
            let node = Node { place, value: self.node(event, value_place, depth)?.value };
            if key == "<<" {
                merged.extend(maps_to_merge(node)?);
            } else if seen.insert(key.clone()) {
                entries.push((key, node));
            } else {
                let message = format!("`{}` is given twice. Remove one", shown_key(&key));
                self.problems.push(Problem::error(&node.place, message));
            }
        }
        entries.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.clone())));
        Ok(Value::Map(entries))
    }

    fn spend(&mut self, size: Size, place: &Place) -> Result<(), Problem> {
        self.used.values += size.values;
        self.used.text_bytes += size.text_bytes;
        let excess = if size.depth > MAX_DEPTH {
            format!("is nested more than {MAX_DEPTH} deep")
        } else if self.used.values > MAX_VALUES {
            format!("holds more than {MAX_VALUES} values, with its aliases expanded")
        } else if self.used.text_bytes > MAX_TEXT_BYTES {
            format!("holds more than {} MiB, with its aliases expanded", MAX_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Problem::error(place, format!("the document {excess}")))
    }
}

fn maps_to_merge(node: Node) -> Result<Vec<(String, Node)>, Problem> {
    match node.value {
        Value::Map(entries) => Ok(entries),
        Value::List(items) => {
            Ok(items.into_iter().map(maps_to_merge).collect::<Result<Vec<_>, _>>()?.concat())
        }
        _ => Err(Problem::error(&node.place, "`<<` takes a map, or a list of maps")),
    }
}
