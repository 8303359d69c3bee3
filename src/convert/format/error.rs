//! Why a record was not converted.

use crate::model::{BadRecord, ErrorClass, RunError};

#[derive(Clone, Debug, PartialEq, Eq, derive_more::From)]
pub enum ConvertError {
    /// A schema is being fetched, and the thread will be unparked when it is worth asking again.
    /// `waiting_for` is set once the registry has failed to answer.
    #[from(skip)]
    Pending {
        waiting_for: Option<String>,
    },
    Bad(BadRecord),
    /// The fault is not the record's, and waiting will not cure it.
    Fatal(String),
}

impl From<RunError> for ConvertError {
    fn from(error: RunError) -> Self {
        match error.class {
            ErrorClass::Retry => Self::Pending { waiting_for: Some(error.text) },
            ErrorClass::BadRecord | ErrorClass::Stop => Self::Fatal(error.text),
        }
    }
}
