//! Standard error. A reader that stops reading must not stop a service, so `run` writes through a
//! queue, which drops its oldest lines when it is full.

use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MAX_QUEUED_BYTES: usize = 1 << 20;
/// At the exit, how long all lines are waited for.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(1);
/// After that only the newest lines are, which say why the process ends.
const LAST_BYTES: usize = 16 << 10;
const LAST_TIMEOUT: Duration = Duration::from_secs(3);

/// `None` while lines are written at once.
static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Queue {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: u64,
    is_writing: bool,
}

/// Gives the queue a few seconds to empty when it is dropped.
pub struct Queued(());

/// `line` ends with its line break.
pub fn write(line: String) {
    if let Some(queue) = &mut *QUEUE.lock() {
        queue.bytes += line.len();
        queue.lines.push_back(line);
        queue.trim_to(MAX_QUEUED_BYTES);
        CHANGED.notify_all();
        return;
    }
    write_now(&line);
}

/// From now on [`write`] never waits. `tell_dropped` makes the line that stands for lost ones.
pub(super) fn queue(
    tell_dropped: impl Fn(u64) -> String + Send + 'static,
) -> std::io::Result<Queued> {
    let drain = move || {
        loop {
            let (dropped, line) = next_line();
            if dropped > 0 {
                write_now(&tell_dropped(dropped));
            }
            write_now(&line);
        }
    };
    std::thread::Builder::new().name("log".into()).spawn(drain)?;
    *QUEUE.lock() = Some(Queue::default());
    Ok(Queued(()))
}

/// With the number of lines that were dropped before it.
fn next_line() -> (u64, String) {
    let mut guard = QUEUE.lock();
    loop {
        if let Some(queue) = &mut *guard {
            queue.is_writing = !queue.lines.is_empty();
            if let Some(line) = queue.pop() {
                return (std::mem::take(&mut queue.dropped), line);
            }
            CHANGED.notify_all();
        }
        CHANGED.wait(&mut guard);
    }
}

fn write_now(line: &str) {
    // If standard error is gone, there is nowhere left to say so.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

impl Queue {
    fn pop(&mut self) -> Option<String> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }

    fn trim_to(&mut self, bytes: usize) {
        while self.bytes > bytes && self.lines.len() > 1 {
            self.pop();
            self.dropped += 1;
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let is_busy = |queue: &mut Option<Queue>| {
            queue.as_ref().is_some_and(|queue| queue.is_writing || !queue.lines.is_empty())
        };
        let mut guard = QUEUE.lock();
        CHANGED.wait_while_for(&mut guard, is_busy, BACKLOG_TIMEOUT);
        if let Some(queue) = &mut *guard {
            queue.trim_to(LAST_BYTES);
        }
        CHANGED.wait_while_for(&mut guard, is_busy, LAST_TIMEOUT);
    }
}
