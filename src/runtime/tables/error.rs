//! Why a task stops, and what is done about it.

use super::plan::HINT;
use crate::kafka;
use crate::table::StoreError;
use crate::table::codec::Malformed;

#[derive(Debug)]
pub(super) enum TaskError {
    /// It was asked to.
    Stopped,
    /// Kafka did not serve it. It starts again from what was committed.
    Retry(String),
    /// It starts again without its local copy of the state.
    Discard(String),
    /// It starts again, and writes its topics uncompressed.
    Uncompress(String),
    /// A person must act.
    Fatal(String),
}

impl TaskError {
    /// For something that the stored state cannot follow.
    pub fn unfollowable(change: impl std::fmt::Display) -> Self {
        Self::Fatal(format!("{change}, which the stored state cannot follow. {HINT}"))
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Stopped => "stopped".into(),
            Self::Retry(what)
            | Self::Discard(what)
            | Self::Uncompress(what)
            | Self::Fatal(what) => what,
        }
    }
}

impl From<kafka::Error> for TaskError {
    fn from(error: kafka::Error) -> Self {
        match !error.is_retriable() {
            true => Self::Fatal(error.with_hint()),
            false => Self::Retry(error.with_hint()),
        }
    }
}

impl From<StoreError> for TaskError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Disk(cause) => Self::Discard(cause),
            StoreError::OutOfFiles(_) => Self::Fatal(format!("cannot keep state: {error}")),
            StoreError::Malformed(malformed) => malformed.into(),
        }
    }
}

impl From<Malformed> for TaskError {
    fn from(malformed: Malformed) -> Self {
        Self::Fatal(format!(
            "cannot read an entry of the state topic: {malformed}. If a newer version wrote it, \
             run that version. {HINT}"
        ))
    }
}
