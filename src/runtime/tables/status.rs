//! What a task's thread and the group member that started it tell each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::error::TaskError;
use crate::runtime::stall;

/// A task that has come no nearer its goal for this long has done what it can.
const LULL: Duration = Duration::from_secs(10);

pub(super) struct Status {
    stop: AtomicBool,
    report: Mutex<TaskReport>,
    /// What last made the task start again, and when it first did so. Only progress clears it.
    failure: Mutex<Option<(Instant, String)>>,
}

#[derive(Clone)]
pub(super) struct TaskReport {
    pub beat: Instant,
    pub waiting_for: Option<String>,
    /// Since when a server has kept the task waiting.
    pub unserved_since: Option<Instant>,
    /// When it last came nearer to being caught up.
    gained_at: Option<Instant>,
    /// All that its inputs held when it started is committed to the outbox.
    pub is_caught_up: bool,
}

impl TaskReport {
    /// Adds a wait, unless there is one already.
    pub fn also_waits(&mut self, since: Instant, cause: impl FnOnce() -> String) {
        self.unserved_since.get_or_insert(since);
        self.waiting_for.get_or_insert_with(cause);
    }

    /// What has been waited for beyond the time-out of `--until-caught-up`.
    fn overdue(&self) -> Option<&str> {
        let is_overdue = self.unserved_since?.elapsed() > stall::TIMEOUT;
        self.waiting_for.as_deref().filter(|_| is_overdue)
    }
}

/// What `--until-caught-up` gives up on. It first does all that does not have to wait.
pub(super) fn hopeless_wait(reports: &[TaskReport]) -> Option<&str> {
    let is_gaining =
        |report: &TaskReport| report.gained_at.is_some_and(|time| time.elapsed() < LULL);
    reports.iter().find_map(TaskReport::overdue).filter(|_| !reports.iter().any(is_gaining))
}

impl Status {
    pub fn new() -> Self {
        let waiting_for = Some("its state".into());
        let report = TaskReport {
            beat: Instant::now(),
            waiting_for,
            unserved_since: None,
            gained_at: None,
            is_caught_up: false,
        };
        Self { stop: AtomicBool::new(false), report: Mutex::new(report), failure: Mutex::default() }
    }

    pub fn report(&self) -> TaskReport {
        let mut report = self.report.lock().clone();
        if let Some((since, cause)) = &*self.failure.lock() {
            report.unserved_since = report.unserved_since.map(|other| other.min(*since));
            report.also_waits(*since, || cause.clone());
        }
        report
    }

    /// A task that opens well and then fails, over and over, is waiting all the while.
    pub fn failed(&self, cause: String) -> Result<(), TaskError> {
        let mut failure = self.failure.lock();
        let since = failure.as_ref().map_or_else(Instant::now, |(since, _)| *since);
        *failure = Some((since, cause.clone()));
        drop(failure);
        self.wait_for(Some(cause))
    }

    pub fn progressed(&self) {
        *self.failure.lock() = None;
    }

    pub fn ask_to_stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn beat(&self) -> Result<(), TaskError> {
        self.report.lock().beat = Instant::now();
        if self.stop.load(Ordering::Relaxed) { Err(TaskError::Stopped) } else { Ok(()) }
    }

    /// `None`: servers answer.
    pub fn wait_for(&self, cause: Option<String>) -> Result<(), TaskError> {
        let mut report = self.report.lock();
        if let Some(cause) = cause.as_ref().filter(|_| cause != report.waiting_for) {
            warn!("waiting: {cause}");
        }
        report.unserved_since =
            cause.as_ref().map(|_| report.unserved_since.unwrap_or_else(Instant::now));
        report.waiting_for = cause;
        drop(report);
        self.beat()
    }

    pub fn replaying(&self, task: i32, offsets_left: i64) -> Result<(), TaskError> {
        let mut report = self.report.lock();
        report.waiting_for =
            Some(format!("the state of task {task}: {offsets_left} offsets to go"));
        report.unserved_since = None;
        drop(report);
        self.beat()
    }

    pub fn gained(&self) {
        self.report.lock().gained_at = Some(Instant::now());
    }

    pub fn caught_up(&self) {
        self.report.lock().is_caught_up = true;
    }

    pub fn pause(&self, length: Duration) -> Result<(), TaskError> {
        let end = Instant::now() + length;
        while Instant::now() < end {
            self.beat()?;
            std::thread::park_timeout(end.saturating_duration_since(Instant::now()));
        }
        self.beat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_waited_out_until_the_task_makes_progress() {
        let status = Status::new();
        status.failed("a write".into()).unwrap();
        let since = status.report().unserved_since;
        status.wait_for(None).unwrap();
        assert_eq!(status.report().waiting_for.as_deref(), Some("a write"));
        status.failed("a write".into()).unwrap();
        assert!(status.report().unserved_since <= since);
        status.wait_for(None).unwrap();
        status.progressed();
        assert_eq!(status.report().waiting_for, None);
    }

    #[test]
    fn a_wait_is_given_up_only_when_no_task_gains() {
        let (mut stuck, other) = (Status::new().report(), Status::new());
        stuck.unserved_since = Some(Instant::now() - stall::TIMEOUT * 2);
        assert!(hopeless_wait(&[stuck.clone(), other.report()]).is_some());
        other.gained();
        assert!(hopeless_wait(&[stuck, other.report()]).is_none());
    }

    #[test]
    fn a_wait_for_the_group_runs_out_although_servers_answer() {
        let status = Status::new();
        status.wait_for(None).unwrap();
        for (waited, expected) in
            [(stall::TIMEOUT / 2, None), (stall::TIMEOUT * 2, Some("a place"))]
        {
            let mut report = status.report();
            report.also_waits(Instant::now() - waited, || "a place".into());
            assert_eq!(report.overdue(), expected);
        }
    }
}
