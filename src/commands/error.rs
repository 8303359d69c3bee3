//! Why a step was not done.

use crate::model::RunError;
use crate::security::redact;
use crate::wire::frame::Malformed;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file or the flags do not allow it, whatever the servers hold.
    #[error("{}", redact(.0))]
    Usage(String),
    #[error("{}", redact(.0))]
    Failed(String),
    /// A server stayed away for as long as we wait.
    #[error("{}", redact(.0))]
    Unreachable(String),
}

impl From<String> for Error {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        Self::Failed(error.text)
    }
}

impl From<crate::kafka::Error> for Error {
    fn from(error: crate::kafka::Error) -> Self {
        match error.code().is_some_and(crate::kafka::is_silence) {
            true => Self::Unreachable(error.to_string()),
            false => Self::Failed(error.to_string()),
        }
    }
}

impl From<crate::pulsar::Error> for Error {
    fn from(error: crate::pulsar::Error) -> Self {
        match error {
            crate::pulsar::Error::Unreachable(cause) => Self::Unreachable(cause),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::Failed(format!("a chunked message cannot be read: {}", error.0))
    }
}
