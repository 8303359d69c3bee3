//! What can go wrong between us and a broker.

pub use pulsar::proto::ServerError;

use crate::security::AccessError;
use crate::text::printable;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No answer came, so the fate of what was asked is unknown.
    #[error("{0}")]
    Unreachable(String),
    /// A login or a certificate was refused.
    #[error("{0}")]
    Refused(String),
    #[error("Pulsar at {broker} answered {}: {message}", code.as_str_name())]
    Server { broker: String, code: ServerError, message: String },
    /// The broker took a KeyValue schema for a stored one that it is not.
    #[error("it holds a KeyValue schema of {stored}, and ours is of {ours}")]
    SchemaMistaken { stored: String, ours: String },
}

impl Error {
    pub(super) fn server(broker: &str, code: i32, message: &str) -> Self {
        // Some messages end in a whole schema or a Java stack trace.
        let message: String = message.lines().next().unwrap_or("").chars().take(600).collect();
        Self::Server {
            broker: broker.to_owned(),
            code: ServerError::try_from(code).unwrap_or(ServerError::UnknownError),
            message: printable(&message).into_owned(),
        }
    }

    pub fn code(&self) -> Option<ServerError> {
        match self {
            Self::Server { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl From<AccessError> for Error {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::Unreachable(why) => Self::Unreachable(why),
            AccessError::Refused(why) => Self::Refused(why),
        }
    }
}
