//! Why a task stops, and what is done about it.

use super::plan::CURE;
use crate::kafka::{self, ErrorCode};
use crate::table::StoreError;
use crate::table::codec::Malformed;

#[derive(Debug)]
pub(super) enum Halt {
    /// It was asked to.
    Stopped,
    /// Kafka did not serve it. It starts again from what was committed.
    Retry(String),
    /// It starts again without its local copy of the state.
    Discard(String),
    /// A person must act.
    Fatal(String),
}

impl Halt {
    /// For something that the stored state cannot follow.
    pub fn unfollowable(change: impl std::fmt::Display) -> Self {
        Self::Fatal(format!("{change}, which the stored state cannot follow. {CURE}"))
    }

    pub fn of(code: ErrorCode, what: String) -> Self {
        match code {
            _ if is_denial(code) => Self::Fatal(format!(
                "{what}. `kafka2pulsar check --connect` names the missing rights"
            )),
            ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge => {
                Self::Fatal(format!(
                    "{what}. A row or result is too large: raise max.message.bytes on the connector's \
                 state and outbox topics"
                ))
            }
            ErrorCode::InvalidTransactionTimeout
            | ErrorCode::UnsupportedVersion
            | ErrorCode::UnsupportedFeature
            | ErrorCode::InvalidRecord
            | ErrorCode::InvalidTopic
            | ErrorCode::InvalidConfig
            | ErrorCode::InvalidReplicationFactor
            | ErrorCode::InvalidPartitions
            | ErrorCode::PolicyViolation
            | ErrorCode::TopicDeletionDisabled
            | ErrorCode::InconsistentGroupProtocol
            | ErrorCode::InvalidSessionTimeout
            | ErrorCode::FencedInstanceId
            | ErrorCode::BadCompression => Self::Fatal(what),
            _ => Self::Retry(what),
        }
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Stopped => "stopped".into(),
            Self::Retry(what) | Self::Discard(what) | Self::Fatal(what) => what,
        }
    }
}

pub(super) fn is_denial(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::TopicAuthorizationFailed
            | ErrorCode::GroupAuthorizationFailed
            | ErrorCode::ClusterAuthorizationFailed
            | ErrorCode::TransactionalIdAuthorizationFailed
    )
}

impl From<kafka::Error> for Halt {
    fn from(error: kafka::Error) -> Self {
        match error {
            kafka::Error::Refused(what) => Self::Fatal(what),
            kafka::Error::Failed { code, what } => Self::of(code, what),
        }
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Disk(cause) => Self::Discard(cause),
            StoreError::Malformed(malformed) => malformed.into(),
        }
    }
}

impl From<Malformed> for Halt {
    fn from(malformed: Malformed) -> Self {
        Self::Fatal(format!(
            "cannot read an entry of the state topic: {malformed}. If a newer version wrote it, \
             run that version. {CURE}"
        ))
    }
}
