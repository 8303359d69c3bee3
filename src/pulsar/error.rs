//! What can go wrong between us and a broker.

pub use pulsar::proto::ServerError;

use crate::model::ErrorClass;
use crate::model::text::printable;
use crate::security::AccessError;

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
    #[error(
        "Pulsar at {broker} says that the topic has migrated to another cluster. Set \
         pulsar.serviceUrl and pulsar.adminUrl to that one"
    )]
    Migrated { broker: String },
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

    /// Whether the broker's words hold `phrase`, which is in lower case. Its codes are too few to
    /// tell all causes apart.
    pub fn says(&self, phrase: &str) -> bool {
        matches!(self, Self::Server { message, .. } if message.to_lowercase().contains(phrase))
    }

    /// A right is missing. A broker sends the same code when it fails to look the rights up.
    pub fn is_denial(&self) -> bool {
        let signs = ["not authorized", "unauthorized", "permission", "prefixed", "invalid roles"];
        self.code() == Some(ServerError::AuthorizationError)
            && signs.iter().any(|sign| self.says(sign))
    }

    pub fn is_over_quota(&self) -> bool {
        use ServerError::{
            ProducerBlockedQuotaExceededError, ProducerBlockedQuotaExceededException,
        };
        matches!(
            self.code(),
            Some(ProducerBlockedQuotaExceededError | ProducerBlockedQuotaExceededException)
        )
    }

    /// A topic's own size limit is never announced, and shows only in this refusal.
    pub fn is_about_size(&self) -> bool {
        self.code() == Some(ServerError::NotAllowedError) && self.says("message size")
    }

    pub fn is_about_schema(&self) -> bool {
        match self.code() {
            Some(ServerError::UnknownError) => self.says("org.apache.avro"),
            Some(code) => code == ServerError::IncompatibleSchema,
            None => matches!(self, Self::SchemaMistaken { .. }),
        }
    }

    pub fn lacks_namespace(&self) -> bool {
        let signs = ["namespace not found", "policies not found", "namespace does not exist"];
        signs.iter().any(|sign| self.says(sign))
    }

    /// An answer is retried unless it is known to last. None makes a record bad.
    pub fn class(&self) -> ErrorClass {
        use ServerError::*;
        let lasts = match self.code() {
            None => !matches!(self, Self::Unreachable(_)),
            Some(AuthorizationError) => self.is_denial(),
            Some(NotAllowedError) => !self.is_about_size() && !self.says("subscribe rate limit"),
            Some(MetadataError) => self.says("encryption is required"),
            Some(
                AuthenticationError
                | ConsumerBusy
                | InvalidTopicName
                | SubscriptionNotFound
                | TopicNotFound
                | TopicTerminatedError
                | UnsupportedVersionError,
            ) => true,
            Some(_) => self.is_about_schema(),
        };
        if lasts || self.lacks_namespace() { ErrorClass::Stop } else { ErrorClass::Retry }
    }

    pub fn is_retriable(&self) -> bool {
        self.class() == ErrorClass::Retry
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
