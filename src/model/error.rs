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
