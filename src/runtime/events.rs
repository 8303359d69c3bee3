//! How work on other threads gets back to the thread that asked for it.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Thread;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

/// Some work will never report back.
pub struct Panicked;

pub struct EventSender<Event> {
    events: Sender<Event>,
    worker: Thread,
    tokio: Handle,
}

/// Cancels its work when dropped.
pub struct Task(AbortHandle);

/// Tokio keeps a task's panic to itself, which would leave the worker waiting for good.
struct PanicReporter<Event: From<Panicked>>(EventSender<Event>);

impl<Event: From<Panicked>> Drop for PanicReporter<Event> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.send(Panicked.into());
        }
    }
}

impl<Event> Clone for EventSender<Event> {
    fn clone(&self) -> Self {
        Self { events: self.events.clone(), worker: self.worker.clone(), tokio: self.tokio.clone() }
    }
}

impl<Event> EventSender<Event> {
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
}

impl<Event: From<Panicked> + Send + 'static> EventSender<Event> {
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
        let (sender, events) = EventSender::<Panicked>::new(tokio.handle().clone());
        let _task = sender.spawn(async { panic!("on purpose") });
        sender.spawn_blocking(|| panic!("on purpose"));
        for _ in 0..2 {
            let event = events.recv_timeout(std::time::Duration::from_secs(60));
            assert!(matches!(event, Ok(Panicked)));
        }
    }
}
