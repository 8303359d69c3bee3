//! What becomes of a bad record, in a copy, a table or a sink.

use super::TopicTemplate;

#[derive(Clone, Debug)]
pub enum ErrorPolicy {
    Stop,
    /// Holds the partition at the record, and tries it again.
    Pause,
    Skip,
    DeadLetter(TopicTemplate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Skipped,
    DeadLettered,
    Paused,
    Stopped,
    /// It stops the connector.
    Excessive(Excess),
}

/// One bad record more than `errors.maxConsecutive`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(
    "It follows {_0} bad ones in a row, which is errors.maxConsecutive. Mend their cause, or raise that"
)]
pub struct Excess(u32);

impl ErrorPolicy {
    /// Of the last of `streak` bad records in a row, where the file allows `most`.
    pub fn handling(&self, streak: u32, most: Option<u32>) -> Handling {
        match (self, most) {
            (Self::Stop, _) => Handling::Stopped,
            (Self::Pause, _) => Handling::Paused,
            (_, Some(most)) if streak > most => Handling::Excessive(Excess(most)),
            (Self::Skip, _) => Handling::Skipped,
            (Self::DeadLetter(_), _) => Handling::DeadLettered,
        }
    }
}
