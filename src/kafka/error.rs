//! What can go wrong between us and Kafka, and whether waiting helps.

use std::fmt::Display;

use rdkafka::error::KafkaError;
pub use rdkafka::error::RDKafkaErrorCode as ErrorCode;

use crate::model::{ErrorClass, RunError, TopicPartition};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The client cannot be made, or its login or certificate was refused.
    #[error("{0}")]
    Refused(String),
    /// `what` is a whole clause that names the server.
    #[error("{what}")]
    Failed { code: ErrorCode, what: String },
    /// The log no longer holds what was read, or was to be, from `offset` on.
    #[error("{at} was truncated or made anew while it was being read. Try again")]
    Truncated { at: TopicPartition, offset: i64 },
}

impl Error {
    /// `action` follows the word "cannot".
    pub fn cannot(action: &str, servers: &str, code: ErrorCode, why: impl Display) -> Self {
        Self::Failed { code, what: format!("cannot {action} on Kafka at {servers}: {why}") }
    }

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
            Self::Truncated { .. } => Some(ErrorCode::OffsetOutOfRange),
        }
    }

    pub fn class(&self) -> ErrorClass {
        self.classify().0
    }

    pub fn is_retriable(&self) -> bool {
        self.class() == ErrorClass::Retry
    }

    /// Whether the login lacks a right.
    pub fn is_denial(&self) -> bool {
        self.code().is_some_and(is_denial)
    }

    /// Whether a broker has refused a batch for one of its records.
    pub fn is_about_a_record(&self) -> bool {
        use ErrorCode::{
            InvalidRecord, InvalidTimestamp, MessageBatchTooLarge, MessageSizeTooLarge,
        };
        matches!(
            self.code(),
            Some(InvalidRecord | InvalidTimestamp | MessageBatchTooLarge | MessageSizeTooLarge)
        )
    }

    /// Whether the server is too old for the request, or is not Kafka itself.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::UnsupportedVersion | ErrorCode::UnsupportedFeature))
    }

    /// The error's text, then what the operator of a connector can do about it, if that is known.
    pub fn with_hint(&self) -> String {
        self.classify().1.map_or_else(|| self.to_string(), |hint| format!("{self}. {hint}"))
    }

    /// For a producer's owner, which starts again with a new one if this is spent.
    pub fn of_write(self) -> RunError {
        match self.code() {
            Some(ErrorCode::Fatal) => RunError::retry(self.to_string()),
            _ => self.into(),
        }
    }

    /// A code lasts only if no outage gives it. These three look as if they would, and do not:
    ///
    /// - `InvalidReplicationFactor` is also the answer while too few brokers are up.
    /// - `UnsupportedFeature` can follow a link that broke while API versions were being agreed.
    /// - `MessageSizeTooLarge` also comes of fetches that held no whole record.
    fn classify(&self) -> (ErrorClass, Option<&'static str>) {
        use ErrorCode::*;
        let Some(code) = self.code() else { return (ErrorClass::Stop, None) };
        let hint = match code {
            _ if self.is_denial() => {
                Some("`kafka2pulsar check --connect` names the missing rights")
            }
            BadMessage | BadCompression | NotImplemented => Some(
                "The log cannot be read here. Repair it, or move past it with \
                 `kafka2pulsar offsets`",
            ),
            InconsistentGroupProtocol => Some(
                "The group has members of another kind. Stop them, or use their \
                 partition.assignment.strategy",
            ),
            InvalidSessionTimeout => Some(
                "Set sessionTimeoutMs within the broker's group.min.session.timeout.ms and \
                 group.max.session.timeout.ms",
            ),
            FencedInstanceId => Some("Give each instance its own group.instance.id"),
            UnreleasedInstanceId => {
                let hint = "A killed instance keeps its group.instance.id until its session ends. \
                            If none was killed, give each instance its own";
                return (ErrorClass::Retry, Some(hint));
            }
            OffsetMetadataTooLarge => {
                Some("Set the broker's offset.metadata.max.bytes to 256 or more")
            }
            InvalidTransactionTimeout => {
                Some("Set the broker's transaction.max.timeout.ms to 60000 or more")
            }
            Fatal
            | GroupMaxSizeReached
            | InvalidConfig
            | InvalidGroupId
            | InvalidMessage
            | InvalidPartitions
            | InvalidRecord
            | InvalidTopic
            | PolicyViolation
            | TopicDeletionDisabled
            | UnsupportedAssignor
            | UnsupportedCompressionType
            | UnsupportedForMessageFormat
            | UnsupportedVersion => None,
            NotEnoughReplicas | NotEnoughReplicasAfterAppend | InvalidReplicationFactor => {
                let hint = "Bring more brokers up, or lower the broker's \
                            default.replication.factor or the topic's min.insync.replicas";
                return (ErrorClass::Retry, Some(hint));
            }
            _ => return (ErrorClass::Retry, None),
        };
        (ErrorClass::Stop, hint)
    }
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self::new(error.class(), error.with_hint())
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

/// Whether no broker answered at all.
pub fn is_silence(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::OperationTimedOut
            | ErrorCode::TimedOutQueue
            | ErrorCode::BrokerTransportFailure
            | ErrorCode::AllBrokersDown
    )
}

#[cfg(test)]
mod tests {
    use super::ErrorCode::*;
    use super::*;

    fn error(code: ErrorCode) -> Error {
        Error::cannot("ask", "k:9092", code, "why")
    }

    #[test]
    fn nothing_that_an_outage_or_a_rebalance_gives_lasts() {
        for code in [
            AllBrokersDown,
            OperationTimedOut,
            Resolve,
            Authentication,
            UnsupportedFeature,
            LeaderNotAvailable,
            UnknownTopicOrPartition,
            KafkaStorageError,
            NotEnoughReplicas,
            InvalidReplicationFactor,
            MessageSizeTooLarge,
            CoordinatorLoadInProgress,
            RebalanceInProgress,
            UnknownMemberId,
            Fenced,
            UnreleasedInstanceId,
            Unknown,
        ] {
            assert!(error(code).is_retriable(), "{code:?}");
        }
    }

    #[test]
    fn a_wait_for_replicas_names_its_hint() {
        for code in [NotEnoughReplicas, InvalidReplicationFactor] {
            assert!(error(code).with_hint().contains("more brokers"), "{code:?}");
        }
    }

    #[test]
    fn a_refusal_or_a_damaged_log_lasts_and_names_its_hint() {
        for (code, hint) in [
            (TransactionalIdAuthorizationFailed, "check --connect"),
            (BadMessage, "Repair it"),
            (NotImplemented, "Repair it"),
            (FencedInstanceId, "group.instance.id"),
            (InvalidMessage, "cannot ask on Kafka at k:9092: why"),
            (UnsupportedVersion, "why"),
            (Fatal, "why"),
        ] {
            assert!(
                !error(code).is_retriable() && error(code).with_hint().contains(hint),
                "{code:?}"
            );
        }
        assert!(!Error::Refused("a wrong password".into()).is_retriable());
    }
}
