//! The one classification of errors. Each error that a caller branches on has a `class()`.

/// What an error calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// Waiting may cure it, so the operation is tried again with a [`super::Backoff`].
    Retry,
    /// One record can never be written as configured. `errors.policy` says what follows.
    BadRecord,
    /// Somebody has to change a setting, a right or a server.
    Stop,
}

/// What a connector waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Awaited {
    Kafka,
    Pulsar,
    Registry,
    /// A place in its group.
    Group,
    /// A target that is to take its schema.
    Schema,
    /// A record at which it is paused.
    Record,
}

/// Where a bad record is, for the fields of a log line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadPlace {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// See [`BadRecord::kind`](super::BadRecord::kind).
    pub kind: &'static str,
}

/// An error that has been classified, and put in words for the operator with its hint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct RunError {
    pub class: ErrorClass,
    pub text: String,
    /// `None` leaves it to the operation that failed.
    pub awaited: Option<Awaited>,
    pub record: Option<Box<BadPlace>>,
}

impl RunError {
    pub fn new(class: ErrorClass, text: impl Into<String>) -> Self {
        Self { class, text: text.into(), awaited: None, record: None }
    }

    pub fn retry(text: impl Into<String>) -> Self {
        Self::new(ErrorClass::Retry, text)
    }

    pub fn stop(text: impl Into<String>) -> Self {
        Self::new(ErrorClass::Stop, text)
    }

    pub fn awaiting(self, awaited: Awaited) -> Self {
        Self { awaited: Some(awaited), ..self }
    }

    pub fn at(self, record: Option<BadPlace>) -> Self {
        Self { record: record.map(Box::new), ..self }
    }
}
