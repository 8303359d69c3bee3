//! A Kafka record, borrowed from whatever buffer holds it.

use super::BadPlace;

/// One record of a Kafka partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub struct Record<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<Timestamp>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl Record<'_> {
    /// The bytes of its key, value and headers.
    pub fn size(&self) -> usize {
        let size = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let headers = self.headers.iter().map(|it| it.name.len() + size(it.value));
        size(self.key) + size(self.value) + headers.sum::<usize>()
    }

    /// For a message to the operator.
    pub fn place(&self) -> String {
        format!("topic {} partition {} offset {}", self.topic, self.partition, self.offset)
    }
}

/// One header. Kafka does not check that the name is UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    pub unix_ms: i64,
    pub kind: TimestampKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum TimestampKind {
    CreateTime,
    LogAppendTime,
}

/// Why a record can never be sent as configured.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct BadRecord {
    /// A short name from a fixed set, such as `invalid_json`. It is a metric label.
    pub kind: &'static str,
    pub cause: String,
}

impl BadRecord {
    pub fn new(kind: &'static str, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into() }
    }

    /// A registry that has lost its schemas makes good records look so.
    pub fn may_be_good(&self) -> bool {
        self.kind == "unknown_schema"
    }

    /// What to do about it and its like, where it stops a connector.
    pub fn hint(&self) -> &'static str {
        match self.may_be_good() {
            true => "If the registry has lost the schema, restore it under that id",
            false => "To go on past such records, set errors.policy to dead-letter or skip",
        }
    }

    pub fn place(&self, record: &Record) -> BadPlace {
        let Record { topic, partition, offset, .. } = *record;
        BadPlace { topic: topic.into(), partition, offset, kind: self.kind }
    }
}
