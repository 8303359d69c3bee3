//! How work on other threads gets back to the worker.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Thread;
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::group::Loaded;
use super::refresh::MetadataRefresh;
use crate::bridge::{self, Opened, ProducerId, TargetId};
use crate::kafka;
use crate::model::{RunError, Schema};
use crate::pulsar::{self, Producer, Reply};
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

#[derive(Clone)]
pub struct EventSender {
    events: Sender<Event>,
    worker: Thread,
    tokio: Handle,
}

/// Cancels its work when dropped.
pub struct Task(AbortHandle);

/// Tokio keeps a task's panic to itself, which would leave the worker waiting for good.
struct PanicReporter(EventSender);

impl Drop for PanicReporter {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.send(Event::Panicked);
        }
    }
}

impl EventSender {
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
        let sender = self.clone();
        let task = self.tokio.spawn(async move {
            let reporter = PanicReporter(sender);
            reporter.0.send(work.await);
        });
        Task(task.abort_handle())
    }

    /// For librdkafka's calls, which block.
    pub fn spawn_blocking(&self, work: impl FnOnce() -> Option<Event> + Send + 'static) {
        let sender = self.clone();
        self.tokio.spawn_blocking(move || {
            let reporter = PanicReporter(sender);
            work().map(|event| reporter.0.send(event))
        });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worker_hears_of_a_panic() {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        let (sender, events) = EventSender::new(tokio.handle().clone());
        let _task = sender.spawn(async { panic!("on purpose") });
        sender.spawn_blocking(|| panic!("on purpose"));
        for _ in 0..2 {
            let event = events.recv_timeout(std::time::Duration::from_secs(60));
            assert!(matches!(event, Ok(Event::Panicked)));
        }
    }
}
