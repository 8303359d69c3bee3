//! What work on other threads tells a worker.

use std::sync::Arc;
use std::time::Instant;

use super::group::Loaded;
use super::refresh::MetadataRefresh;
use crate::bridge::{self, Opened, ProducerId, TargetId};
use crate::kafka;
use crate::model::{RunError, Schema};
use crate::pulsar::{self, Producer, Reply};
pub use crate::runtime::events::Task;
use crate::runtime::events::{self, Panicked};
use crate::wire::SchemaVersion;

pub enum Event {
    Refreshed(Result<Box<MetadataRefresh>, kafka::Error>),
    Loaded(Loaded),
    /// The target's partition count, and when it was asked for.
    Counted(TargetId, Instant, Result<u32, pulsar::Error>),
    Opened(ProducerId, Option<Arc<Schema>>, Result<(Producer, Opened), pulsar::Error>),
    /// An answer that only the bridge needs.
    Bridge(bridge::Event),
    Replied(ProducerId, Reply),
    Registered(TargetId, Arc<Schema>, Result<SchemaVersion, pulsar::Error>),
    StartChecked(Result<(), RunError>),
    /// Some work will never report back.
    Panicked,
}

pub type EventSender = events::EventSender<Event>;

impl From<Panicked> for Event {
    fn from(_: Panicked) -> Self {
        Self::Panicked
    }
}
