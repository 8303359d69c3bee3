//! What is asked of a registry, and what it gives.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use uuid::Uuid;

use super::{RunError, SchemaType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum SchemaId {
    Number(i32),
    Guid(Uuid),
    /// A schema version of AWS Glue.
    Glue(Uuid),
}

impl FromStr for SchemaId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.parse().map(Self::Number).or_else(|_| text.parse().map(Self::Guid));
        id.map_err(|_| format!("{text:?} is not a schema id"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// Ids are unique only within a context, and the subject tells the registry which.
    pub subject: String,
    /// `None` asks for the subject's latest version.
    pub id: Option<SchemaId>,
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            Some(id) => write!(f, "schema id {id}"),
            None => write!(f, "subject {:?}", self.subject),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    Found(Arc<RegisteredSchema>),
    /// Every URL was asked more than once, and none has it.
    Unknown,
    /// `waiting_for` is set once an attempt has failed.
    Pending {
        waiting_for: Option<String>,
    },
    /// A login, a certificate or the registry's contents must change.
    Refused(String),
}

/// Gives schemas without ever blocking.
pub trait SchemaLookup: fmt::Debug + Send + Sync {
    /// After [`Answer::Pending`], the calling thread is unparked when the answer has changed.
    fn lookup(&self, query: &Query) -> Answer;
}

/// Gives ids to the schemas of records that are to be written. It may block.
pub trait SchemaIds: fmt::Debug {
    fn id_of(&self, is_key: bool, schema: Registration) -> Result<SchemaId, RunError>;
}

/// A schema as a registry takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub kind: SchemaType,
    /// The full name of its record or message, if it has one.
    pub name: Option<String>,
    /// Each after those that it imports, so its own is last.
    pub files: Vec<SchemaFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaFile {
    pub path: String,
    pub text: String,
    /// Less those that every registry knows.
    pub imports: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegisteredSchema {
    pub kind: SchemaType,
    /// As the registry gave it.
    pub text: String,
    /// All that it refers to, directly or not, each name once, as Confluent's client finds them:
    /// depth first, and each after those that it refers to.
    pub references: Vec<Reference>,
    /// Describes a rule that changes records after they are serialized.
    pub opaque_rule: Option<String>,
}

impl RegisteredSchema {
    pub fn text_bytes(&self) -> usize {
        self.text.len() + self.references.iter().map(|it| it.text.len()).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// An Avro type's full name, or the path that a Protobuf file is imported by.
    pub name: String,
    pub text: String,
}

#[cfg(test)]
impl RegisteredSchema {
    pub fn new(kind: SchemaType, text: &str, references: &[(&str, &str)]) -> Self {
        let reference =
            |&(name, text): &(&str, &str)| Reference { name: name.into(), text: text.into() };
        let references = references.iter().map(reference).collect();
        Self { kind, text: text.into(), references, opaque_rule: None }
    }
}
