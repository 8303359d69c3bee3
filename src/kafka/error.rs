//! What can go wrong between us and Kafka.

use rdkafka::error::KafkaError;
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
    /// The text of rdkafka's error would repeat the property's value, which may be a secret.
    pub fn unusable_client(servers: &str, error: KafkaError) -> Self {
        let why = match error {
            KafkaError::ClientConfig(_, why, _, _) | KafkaError::ClientCreation(why) => why,
            other => other.to_string(),
        };
        Self::Refused(format!("the client for Kafka at {servers} cannot be set up: {why}"))
    }

    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(_) => None,
            Self::Failed { code, .. } => Some(*code),
        }
    }
}
