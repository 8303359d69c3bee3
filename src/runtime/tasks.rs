//! The tasks of a table or a sink: a thread each, and what they tell their leader and the operator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::kafka::{GroupEvent, Member};
use crate::model::RunError;
use crate::observe::WorkerMonitor;
use crate::runtime::supervisor::{PANICKED, Run, supervised};
use crate::runtime::waits::{Operation, STALL_TIMEOUT, Waits, gave_up};

/// A task that has come no nearer to being caught up for this long has done what it can.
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
    /// How far attempts that failed have read a table's state topic and the outbox.
    pub read_until: [i64; 2],
    /// When it last came nearer to being caught up.
    pub gained_at: Option<Instant>,
    /// All that its inputs held when it started is committed.
    pub is_caught_up: bool,
}

impl Status {
    /// Shows that the thread is alive, and says whether it is to go on.
    pub fn beat(&mut self) -> bool {
        self.beat = Instant::now();
        !self.is_stopping
    }
}

/// Tells the monitor how things stand. `--until-caught-up` first does
/// all that does not have to wait, and then gives up.
pub fn publish<'a>(
    (run, monitor): (&Run, &WorkerMonitor),
    threads: impl Iterator<Item = &'a Mutex<Status>>,
) -> Result<(), RunError> {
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
    hopeless.map_or(Ok(()), |cause| Err(RunError::stop(cause)))
}

/// What runs a task, given its number and its status.
pub type Work<'a> = &'a (dyn Fn(i32, &Mutex<Status>) -> Result<(), RunError> + Sync);

/// Each has a thread of its own, so that a long replay or commit never keeps their leader from
/// answering its group.
pub struct Tasks<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    work: Work<'a>,
    /// The leader's.
    status: &'a Mutex<Status>,
    running: BTreeMap<i32, Running<'scope>>,
}

struct Running<'scope> {
    thread: ScopedJoinHandle<'scope, Result<(), RunError>>,
    status: Arc<Mutex<Status>>,
}

impl<'scope, 'a> Tasks<'scope, 'a> {
    pub fn new(
        scope: &'scope Scope<'scope, 'a>,
        work: Work<'a>,
        status: &'a Mutex<Status>,
    ) -> Self {
        Self { scope, work, status, running: BTreeMap::new() }
    }

    /// Joins a group that hands out tasks as the partitions of `topic`.
    pub fn join(&self, member: &mut Member, (group, topic): (&str, &str)) -> Result<(), RunError> {
        member.subscribe(&[topic])?;
        self.await_place(group);
        Ok(())
    }

    /// Starts and stops tasks as the group says.
    pub fn follow(&mut self, member: &mut Member, group: &str) -> Result<(), RunError> {
        for event in member.events() {
            match event {
                GroupEvent::Assigned(partitions) => {
                    self.status.lock().waits.retain(|it| {
                        matches!(it, Operation::MetadataRefresh | Operation::MissingTopics)
                    });
                    partitions.iter().try_for_each(|at| self.start(at.partition))?;
                }
                GroupEvent::Revoked { partitions, .. } => {
                    self.await_place(group);
                    self.stop(|number, _| partitions.iter().any(|at| at.partition == number))?;
                    member.release()?;
                }
                GroupEvent::Error(error) if !error.is_retriable() || member.is_spent() => {
                    return Err(error.into());
                }
                // An outage shows in the requests that fail.
                GroupEvent::Error(_) | GroupEvent::Committed(_) => {}
            }
        }
        Ok(())
    }

    fn await_place(&self, group: &str) {
        let mut status = self.status.lock();
        status
            .waits
            .set_quietly(Operation::Group, RunError::retry(format!("a place in group {group}")));
        status.starting = None;
    }

    pub fn start(&mut self, number: i32) -> Result<(), RunError> {
        self.stop(|running, _| running == number)?;
        let (work, status) = (self.work, Arc::new(Mutex::<Status>::default()));
        let (thread, own) =
            (std::thread::Builder::new().name(format!("task-{number}")), status.clone());
        let thread = thread.spawn_scoped(self.scope, supervised(move || work(number, &own)));
        let thread =
            thread.map_err(|it| RunError::stop(format!("cannot start task {number}: {it}")))?;
        self.running.insert(number, Running { thread, status });
        Ok(())
    }

    /// Fails if a task has.
    pub fn check(&mut self) -> Result<(), RunError> {
        self.stop(|_, task| task.thread.is_finished())
    }

    pub fn stop_all(&mut self) -> Result<(), RunError> {
        self.stop(|_, _| true)
    }

    /// Waits for the chosen tasks to commit and end, and gives the first failure among them.
    fn stop(&mut self, is_chosen: impl Fn(i32, &Running) -> bool) -> Result<(), RunError> {
        let all = std::mem::take(&mut self.running).into_iter();
        let chosen: BTreeMap<_, _>;
        (chosen, self.running) = all.partition(|(number, task)| is_chosen(*number, task));
        for task in chosen.values() {
            task.status.lock().is_stopping = true;
            task.thread.thread().unpark();
        }
        let outcomes = Vec::from_iter(chosen.into_values().map(|task| task.thread.join()));
        outcomes.into_iter().try_for_each(|it| it.unwrap_or(Err(RunError::stop(PANICKED))))
    }

    pub fn has(&self, number: i32) -> bool {
        self.running.contains_key(&number)
    }

    /// Whether all that run here have, and the group has no more for them.
    pub fn are_caught_up(&self) -> bool {
        !self.status.lock().waits.has(Operation::Group)
            && self.running.values().all(|task| task.status.lock().is_caught_up)
    }

    /// There is more to do, which a task that is busy has yet to see.
    pub fn fall_behind(&self) {
        self.running.values().for_each(|task| task.status.lock().is_caught_up = false);
    }

    /// See [`publish`].
    pub fn publish(&self, to: (&Run, &WorkerMonitor)) -> Result<(), RunError> {
        self.status.lock().beat();
        publish(to, self.running.values().map(|task| &*task.status).chain([self.status]))
    }
}
