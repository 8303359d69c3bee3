//! What each key of the file takes, read off the types in [`super::keys`].

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::keys;
use super::tree::Node;

static SOURCE: LazyLock<Shape> = LazyLock::new(Shape::of_type::<keys::File>);
static SINK: LazyLock<Shape> = LazyLock::new(Shape::of_type::<keys::SinkFile>);

/// The two kinds of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Source,
    Sink,
}

impl Kind {
    /// A file with one of these is a sink.
    pub const SIGNS_OF_A_SINK: [&str; 5] =
        ["inputs", "topicsPattern", "inputSpecs", "topicToSchemaType", "topicToSerdeClassName"];

    pub fn of(document: &Node) -> Self {
        let is_sink = Self::SIGNS_OF_A_SINK.iter().any(|name| document.get(name).is_some());
        if is_sink { Self::Sink } else { Self::Source }
    }

    pub fn other(self) -> Self {
        if self == Self::Sink { Self::Source } else { Self::Sink }
    }

    pub fn file(self) -> &'static Shape {
        if self == Self::Sink { &SINK } else { &SOURCE }
    }

    pub fn configs(self) -> &'static Shape {
        &self.file().key("configs").expect("each file has configs").shape
    }

    /// The path of the Kafka client's properties.
    pub fn properties(self) -> &'static str {
        match self {
            Self::Source => "configs/consumerConfigProperties",
            Self::Sink => "configs/producerConfigProperties",
        }
    }
}

#[derive(Debug)]
pub enum Shape {
    Text,
    /// Text whose white space counts.
    Verbatim,
    Integer {
        min: i64,
        max: i64,
    },
    Boolean,
    Choice(Vec<String>),
    List(Box<Shape>),
    Section {
        keys: Vec<Key>,
        shorthand: Option<String>,
    },
    /// Any names, each with a text.
    Properties,
    /// Names of topics, each with this.
    ByTopic(Box<Shape>),
    /// A map stands for its JSON text.
    TextOrMap,
    /// A map that an earlier step has dealt with.
    OpenMap,
    Ignored,
    Refused {
        why: String,
    },
}

#[derive(Debug)]
pub struct Key {
    pub name: String,
    pub alias: Option<String>,
    pub shape: Shape,
    #[cfg(test)]
    pub schema: Value,
}

impl Shape {
    fn of_type<T: schemars::JsonSchema>() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
        Self::of(settings.into_generator().into_root_schema_for::<T>().as_value())
    }

    fn of(schema: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let is = |name: &str| match &schema["type"] {
            Value::Array(types) => types.iter().any(|it| it == name),
            single => single == name,
        };
        if let Some(why) = text(&schema["x-refused"]) {
            Self::Refused { why }
        } else if let Some(choices) = schema["enum"].as_array() {
            Self::Choice(choices.iter().filter_map(text).collect())
        } else if let Some(properties) = schema["properties"].as_object() {
            let key = |(name, schema): (&String, &Value)| Key {
                name: name.clone(),
                alias: text(&schema["x-alias"]),
                shape: Self::of(schema),
                #[cfg(test)]
                schema: schema.clone(),
            };
            let keys = properties.iter().map(key).collect();
            Self::Section { keys, shorthand: text(&schema["x-shorthand"]) }
        } else if let Some(each) = schema.get("additionalProperties") {
            if each["type"] == "string" {
                Self::Properties
            } else {
                Self::ByTopic(Self::of(each).into())
            }
        } else if is("object") {
            if is("string") { Self::TextOrMap } else { Self::OpenMap }
        } else if is("array") {
            Self::List(Box::new(Self::of(&schema["items"])))
        } else if is("integer") {
            let min = schema["minimum"].as_i64().unwrap_or(i32::MIN.into());
            Self::Integer { min, max: schema["maximum"].as_i64().unwrap_or(i32::MAX.into()) }
        } else if is("boolean") {
            Self::Boolean
        } else if schema["x-verbatim"] == true {
            Self::Verbatim
        } else if is("string") {
            Self::Text
        } else {
            Self::Ignored
        }
    }

    /// Empty for all but a section.
    pub fn keys(&self) -> &[Key] {
        match self {
            Self::Section { keys, .. } => keys,
            _ => &[],
        }
    }

    /// What a list holds.
    pub fn item(&self) -> Option<&Self> {
        if let Self::List(item) = self { Some(item) } else { None }
    }

    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys().iter().find(|key| key.name == name || key.alias.as_deref() == Some(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.keys().iter().map(|key| key.name.as_str())
    }

    /// The path of a key called `name`, wherever it is.
    pub fn search(&self, name: &str) -> Option<String> {
        let below = |key: &Key| Some(format!("{}/{}", key.name, key.shape.search(name)?));
        self.key(name).map(|key| key.name.clone()).or_else(|| self.keys().iter().find_map(below))
    }
}
