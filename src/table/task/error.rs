//! Why a task ends before it is asked to.

use crate::model::{BadPlace, ErrorClass, RunError};
use crate::table::StoreError;
use crate::table::codec::Malformed;

pub const START_AFRESH: &str = "To start afresh from the earliest offsets, stop every instance and \
                                run `kafka2pulsar offsets FILE --to earliest`";

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    /// Kafka's answer, or its silence.
    #[error(transparent)]
    Kafka(#[from] RunError),
    #[error("{0}")]
    CompressionRefused(String),
    /// Something has changed that is only read at a start.
    #[error("a restart of the task, as {0}")]
    Outdated(&'static str),
    /// A broker that does not know yet that it was deposed says so too. The next start will tell.
    #[error("a restart of the task, as its outbox seems to have lost its end")]
    OutboxInDoubt,
    /// The local copy of the state must go. The state topic can replace it.
    #[error("{0}")]
    StaleStore(String),
    #[error("cannot keep state: {0}")]
    OutOfFiles(StoreError),
    #[error(
        "cannot read an entry of the state topic: {0}. If a newer version wrote it, run that \
         version. {START_AFRESH}"
    )]
    Malformed(#[from] Malformed),
    #[error("{0}, which the stored state cannot follow. {START_AFRESH}")]
    Unfollowable(String),
    #[error("{0}")]
    BadRecord(String, BadPlace),
    /// A schema, or the registry's refusal.
    #[error("{0}")]
    Format(String),
}

impl TaskError {
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Kafka(error) => error.class,
            Self::Outdated(_) | Self::OutboxInDoubt => ErrorClass::Retry,
            Self::BadRecord(..) => ErrorClass::BadRecord,
            _ => ErrorClass::Stop,
        }
    }

    pub(super) fn truncated_state() -> Self {
        Self::StaleStore("the state topic has been cut back since it was written".into())
    }
}

impl From<TaskError> for RunError {
    fn from(error: TaskError) -> Self {
        let classified = Self::new(error.class(), error.to_string());
        match error {
            TaskError::Kafka(error) => error,
            TaskError::BadRecord(_, place) => classified.at(Some(place)),
            _ => classified,
        }
    }
}

impl From<StoreError> for TaskError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Disk(cause) => Self::StaleStore(cause),
            StoreError::OutOfFiles(_) => Self::OutOfFiles(error),
            StoreError::Malformed(malformed) => malformed.into(),
        }
    }
}
