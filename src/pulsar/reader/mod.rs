//! Reading topics back, and placing subscriptions. All of it blocks, for commands that do one thing.

mod backlog;
mod backwards;
mod consumer;
mod cursor;
mod link;
mod refusal;
mod subscription;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

pub use self::backlog::Backlog;
pub use self::cursor::{ReadOptions, Reader};
pub use self::subscription::{PartlyRead, Placement};
use super::settings::PulsarSettings;
use super::{Client, Error, ServerError};
use crate::model::Backoff;
use crate::model::{Schema, TopicName};
use crate::wire::SchemaVersion;
use crate::wire::frame::Malformed;
pub use crate::wire::{Chunks, Entry, Position, RawEntry, Stored};

/// How long a broker may stay away before a command gives up.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Session {
    pub(super) client: Client,
    pub(super) runtime: Handle,
    /// What readers' names begin with, once a broker has asked for that.
    role: Arc<OnceLock<String>>,
}

impl Session {
    pub fn new(settings: &PulsarSettings, runtime: Handle) -> Self {
        Self { client: Client::new(settings), runtime, role: Arc::default() }
    }

    /// One attempt, for a caller that waits in its own way.
    pub fn once<T>(&self, ask: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T, Error> {
        self.runtime.block_on(ask(&self.client))
    }

    /// The topics behind `topic`: itself, or each partition. `None` if it does not exist.
    pub fn partitions(&self, topic: &TopicName) -> Result<Option<Vec<TopicName>>, Error> {
        // Asking for the count of a missing topic can create it. Asking to read it cannot.
        let exists = |topic: &TopicName| match self.read(topic, ReadOptions::default()) {
            Ok(_) => Ok(true),
            Err(error) => match error.code() {
                Some(ServerError::TopicNotFound) => Ok(false),
                // The answer both for a name that cannot be a topic, and for a policy against us.
                Some(ServerError::NotAllowedError) => {
                    let first =
                        retrying(|| self.runtime.block_on(self.client.first_partition(topic)))?;
                    if first.as_ref() == Some(topic) { Err(error) } else { Ok(false) }
                }
                _ => Err(error),
            },
        };
        if !exists(topic)? && !exists(&topic.partition(0, 1))? {
            return Ok(None);
        }
        let count = retrying(|| self.runtime.block_on(self.client.partitions(topic)))?;
        Ok(Some((0..count.max(1)).map(|index| topic.partition(index, count)).collect()))
    }

    /// One version of the topic's schema, or the latest.
    pub fn schema(
        &self,
        topic: &TopicName,
        version: Option<&SchemaVersion>,
    ) -> Result<Option<Schema>, Error> {
        retrying(|| self.runtime.block_on(self.client.schema(topic, version)))
    }

    pub fn max_message_bytes(&self) -> Result<usize, Error> {
        Ok(retrying(|| self.runtime.block_on(self.client.any_broker()))?.0.max_message_bytes())
    }
}

/// Tries again while the broker is away, or is loading the topic.
pub(super) fn retrying<T>(mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let (mut first_failure, mut backoff) = (None, Backoff::new(TIMEOUT / 300, TIMEOUT / 10));
    loop {
        let error = match attempt() {
            Err(error) if error.is_retriable() => error,
            outcome => return outcome,
        };
        let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
        if failing_for >= TIMEOUT {
            return Err(error);
        }
        tracing::warn!("{error}; trying again");
        std::thread::sleep(backoff.next_delay());
    }
}

fn unreadable(topic: &TopicName, position: Position, Malformed(why): Malformed) -> Error {
    Error::Refused(format!("entry {position} of {topic} cannot be read: {why}"))
}
