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

/// An error that has been classified, and put in words for the operator with its hint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct RunError {
    pub class: ErrorClass,
    pub text: String,
}

impl RunError {
    pub fn retry(text: impl Into<String>) -> Self {
        Self { class: ErrorClass::Retry, text: text.into() }
    }

    pub fn stop(text: impl Into<String>) -> Self {
        Self { class: ErrorClass::Stop, text: text.into() }
    }
}
