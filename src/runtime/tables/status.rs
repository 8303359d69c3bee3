//! What a table's member and its tasks tell each other, and the operator.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::RunError;
use crate::observe::WorkerMonitor;
use crate::runtime::supervisor::ConnectorRun;
use crate::runtime::waits::{STALL_TIMEOUT, Waits, gave_up};

/// A task that has come no nearer its goal for this long has done what it can.
const LULL: Duration = Duration::from_secs(10);
/// A thread that is silent for longer is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// Of one thread.
#[derive(smart_default::SmartDefault)]
pub struct Status {
    pub is_stopping: bool,
    #[default(Instant::now())]
    beat: Instant,
    pub waits: Waits,
    /// What it is doing before it can read records.
    #[default(Some("its state".into()))]
    pub starting: Option<String>,
    /// How far attempts that failed have read the state topic and the outbox.
    pub read_until: [i64; 2],
    /// When it last came nearer to being caught up.
    pub gained_at: Option<Instant>,
    /// All that its inputs held when it started is committed to the outbox.
    pub is_caught_up: bool,
}

impl Status {
    /// Shows that the thread is alive, and says whether it is to go on.
    pub fn beat(&mut self) -> bool {
        self.beat = Instant::now();
        !self.is_stopping
    }
}

/// Tells the monitor how things stand, and says whether to go on. `--until-caught-up` first does
/// all that does not have to wait, and then gives up.
pub fn publish<'a>(
    (run, monitor): (&ConnectorRun, &WorkerMonitor),
    threads: impl Iterator<Item = &'a Mutex<Status>>,
) -> Result<bool, RunError> {
    let (mut is_alive, mut is_gaining, mut waiting_for, mut overdue) = (true, false, None, None);
    let mut awaited = Vec::new();
    for mut status in threads.map(Mutex::lock) {
        status.waits.announce();
        awaited.extend(status.waits.awaited());
        is_alive &= status.beat.elapsed() < LONGEST_SILENCE;
        is_gaining |= status.gained_at.is_some_and(|time| time.elapsed() < LULL);
        let cause = status.waits.longer_than(Duration::ZERO).or(status.starting.as_deref());
        waiting_for = waiting_for.or(cause.map(String::from));
        overdue = overdue.or(status.waits.longer_than(STALL_TIMEOUT).map(gave_up));
    }
    if is_alive {
        monitor.beat();
    }
    monitor.waiting_for(waiting_for, awaited);
    let hopeless = overdue.filter(|_| run.process.until_caught_up && !is_gaining);
    hopeless.map_or(Ok(!run.are_tables_stopping()), |cause| Err(RunError::stop(cause)))
}
