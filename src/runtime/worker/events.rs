//! How work on other threads gets back to the worker.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Thread;
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::framer::Framed;
use super::group::Loaded;
use super::survey::Survey;
use crate::delivery::{ProducerId, TargetId};
use crate::kafka;
use crate::pulsar::{self, Producer, Reply, SchemaVersion};
use crate::schema::Schema;

pub enum Event {
    Surveyed(Result<Survey, kafka::Error>),
    Loaded(Loaded),
    /// The target's partition count, and when it was asked for.
    Counted(TargetId, Instant, Result<u32, pulsar::Error>),
    Opened(ProducerId, Option<Arc<Schema>>, Result<Producer, pulsar::Error>),
    Framed(Framed),
    Replied(ProducerId, Reply),
    Registered(TargetId, Arc<Schema>, Result<SchemaVersion, pulsar::Error>),
}

#[derive(Clone)]
pub struct Post {
    events: Sender<Event>,
    worker: Thread,
    tokio: Handle,
}

/// Cancels its work when dropped.
pub struct Task(AbortHandle);

impl Post {
    /// Each event unparks the calling thread.
    pub fn new(tokio: Handle) -> (Self, Receiver<Event>) {
        let (events, receiver) = mpsc::channel();
        (Self { events, worker: std::thread::current(), tokio }, receiver)
    }

    pub fn send(&self, event: Event) {
        // A worker that has ended needs no more news.
        let _ = self.events.send(event);
        self.worker.unpark();
    }

    #[must_use]
    pub fn spawn(&self, work: impl Future<Output = Event> + Send + 'static) -> Task {
        let post = self.clone();
        Task(self.tokio.spawn(async move { post.send(work.await) }).abort_handle())
    }

    /// For librdkafka's calls, which block.
    pub fn spawn_blocking(&self, work: impl FnOnce() -> Option<Event> + Send + 'static) {
        let post = self.clone();
        self.tokio.spawn_blocking(move || work().map(|event| post.send(event)));
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
