//! Why a record was not converted.

use crate::model::{BadRecord, ErrorClass};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConvertError {
    /// A schema is being fetched, and the thread will be unparked when it is worth asking again.
    /// `waiting_for` is set once the registry has failed to answer.
    Pending {
        waiting_for: Option<String>,
    },
    Bad(BadRecord),
    /// The fault is not the record's, and waiting will not cure it.
    Fatal(String),
}

impl From<BadRecord> for ConvertError {
    fn from(bad: BadRecord) -> Self {
        Self::Bad(bad)
    }
}

impl From<String> for ConvertError {
    fn from(cause: String) -> Self {
        Self::Fatal(cause)
    }
}

impl ConvertError {
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Pending { .. } => ErrorClass::Retry,
            Self::Bad(_) => ErrorClass::BadRecord,
            Self::Fatal(_) => ErrorClass::Stop,
        }
    }
}
