//! What can go wrong between us and Kafka.

pub use rdkafka::error::RDKafkaErrorCode as ErrorCode;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The client cannot be made, or its login or certificate was refused.
    #[error("{0}")]
    Refused(String),
    /// `what` is a whole clause that names the server.
    #[error("{what}")]
    Failed { code: ErrorCode, what: String },
}

impl Error {
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(_) => None,
            Self::Failed { code, .. } => Some(*code),
        }
    }
}
