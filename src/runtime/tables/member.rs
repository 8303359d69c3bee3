//! The group member that Kafka hands tasks to. It runs each on a thread of its own, so that a long
//! restore or commit never keeps it from answering the group.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use tracing::Span;

use super::admin;
use super::catch_up::CatchUp;
use super::context::{Budget, TaskContext};
use super::error::TaskError;
use super::own_topics::{OwnTopics, outbox_consumer, trim};
use super::placement::Placement;
use super::plan::Names;
use super::plan::Plan;
use super::start::{Prepared, prepare};
use super::status::{Status, TaskReport, hopeless_wait};
use crate::config::Connector;
use crate::kafka::{Buffers, GroupEvent, Member, StandaloneConsumer};
use crate::observe::WorkerMonitor;
use crate::registry::Registry;
use crate::runtime::stall;

const TICK: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
/// A task that is silent for longer is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct MemberOptions {
    pub memory_limit: usize,
    pub state_dir: Option<PathBuf>,
    pub until_caught_up: bool,
    /// Which of the connector's members in this process it is.
    pub member: usize,
    pub registry: Option<Registry>,
    pub monitor: WorkerMonitor,
    pub stop: Arc<AtomicBool>,
}

/// Blocks until `stop` is set or, under `until_caught_up`, until all that the inputs held at the
/// start is committed to the outbox. That is an error too if Kafka had removed unread records.
pub fn run(connector: &Connector, options: MemberOptions) -> Result<(), String> {
    // One member runs all tasks at once. More would only pass them around as each one leaves.
    if options.until_caught_up && options.member > 0 {
        return Ok(());
    }
    let plan = Plan::of(connector)?;
    let (status, loss) = (Status::new(), OnceLock::new());
    let serve = || {
        let consumer = admin::consumer(&plan)?;
        let Prepared { topics, mut catch_up, sends_tombstones } =
            persist(&options, &status, || prepare(&plan, &consumer, options.until_caught_up))?;
        drop(consumer);
        let (plan, options, topics, status, loss) = (&plan, &options, &topics, &status, &loss);
        let table = TableMember { plan, options, topics, sends_tombstones, status, loss };
        let task_error = loop {
            match take_part(table, catch_up.as_mut()) {
                Ok(()) => status.pause(RETRY_PAUSE)?,
                Err(task_error) => break task_error,
            }
        };
        // The bridge is about to empty the outbox and end.
        let is_readable = match options.stop.load(Ordering::Relaxed) {
            true => Ok(()),
            false => topics.await_outbox(plan),
        };
        if matches!(task_error, TaskError::Stopped) { is_readable } else { Err(task_error) }
    };
    match (serve(), loss.into_inner().filter(|_| options.until_caught_up)) {
        (Ok(()) | Err(TaskError::Stopped), None) => Ok(()),
        (Ok(()) | Err(TaskError::Stopped), Some(loss)) => {
            Err(format!("{loss}. Raise the topic's retention to outlast a stop"))
        }
        (Err(task_error), _) => Err(task_error.into_message()),
    }
}

/// The life of one member. `Ok` asks for another.
fn take_part(table: TableMember, catch_up: Option<&mut CatchUp>) -> Result<(), TaskError> {
    let TableMember { plan, options, status, .. } = table;
    let files_stamp = plan.client().files_stamp();
    let client = match plan.client().instance_id(options.member) {
        Some(id) => plan.client().with(&[("group.instance.id", &id)]),
        None => plan.client().clone(),
    };
    let mut member = Member::new(&client, plan.group(), Buffers::within(0))?;
    let (consumer, bridge) = (member.consumer(), outbox_consumer(plan)?);
    persist(options, status, || {
        stranger(&consumer, plan.group())?.map_or(Ok(()), |why| Err(TaskError::Retry(why)))
    })?;
    member.subscribe(&[&plan.names.state])?;
    let outcome = std::thread::scope(|scope| {
        let mut tasks = RunningTasks {
            table,
            member: &consumer,
            bridge: &bridge,
            scope,
            tasks: BTreeMap::new(),
            placement: None,
            unassigned_since: Some(Instant::now()),
            trimmed: None,
        };
        let outcome = tasks.serve(&mut member, catch_up, files_stamp);
        tasks.stop(|_| true).and(outcome)
    });
    drop(consumer);
    member.leave(Duration::from_secs(3));
    outcome
}

/// Why the table must stay out of its group, if it must. Its own members hold only the state topic.
pub fn stranger(
    consumer: &StandaloneConsumer,
    group: &str,
) -> Result<Option<String>, crate::kafka::Error> {
    let (members, state) = (consumer.other_members()?, Names::of(group).state);
    Ok(consumer.stranger_among(&members, |at| Some(at.topic == state)))
}

/// Repeats `attempt` while it fails in a way that may pass, and says meanwhile what is waited for.
fn persist<T>(
    options: &MemberOptions,
    status: &Status,
    attempt: impl Fn() -> Result<T, TaskError>,
) -> Result<T, TaskError> {
    loop {
        match attempt() {
            Err(TaskError::Retry(cause)) => status.wait_for(Some(cause))?,
            outcome => return status.wait_for(None).and(outcome),
        }
        publish(&[status.report()], options)?;
        std::thread::park_timeout(RETRY_PAUSE);
    }
}

/// Tells the monitor how things stand, and whether to go on.
fn publish(reports: &[TaskReport], options: &MemberOptions) -> Result<(), TaskError> {
    if reports.iter().all(|report| report.beat.elapsed() < LONGEST_SILENCE) {
        options.monitor.beat();
    }
    options.monitor.waiting_for(reports.iter().find_map(|report| report.waiting_for.clone()));
    if options.until_caught_up
        && let Some(cause) = hopeless_wait(reports)
    {
        return Err(TaskError::Fatal(stall::gave_up(cause)));
    }
    if options.stop.load(Ordering::Relaxed) { Err(TaskError::Stopped) } else { Ok(()) }
}

/// What outlasts a member.
#[derive(Clone, Copy)]
struct TableMember<'a> {
    plan: &'a Plan<'a>,
    options: &'a MemberOptions,
    topics: &'a OwnTopics,
    sends_tombstones: bool,
    /// The member's own.
    status: &'a Status,
    loss: &'a OnceLock<String>,
}

struct RunningTasks<'scope, 'a> {
    table: TableMember<'a>,
    member: &'a StandaloneConsumer,
    /// Of the group that reads the outbox.
    bridge: &'a StandaloneConsumer,
    scope: &'scope Scope<'scope, 'a>,
    tasks: BTreeMap<i32, Running<'scope>>,
    placement: Option<Placement<'a>>,
    unassigned_since: Option<Instant>,
    trimmed: Option<Instant>,
}

struct Running<'scope> {
    thread: ScopedJoinHandle<'scope, Result<(), String>>,
    status: Arc<Status>,
}

impl RunningTasks<'_, '_> {
    /// Returns `Ok` when the member must be replaced: a key store has changed, librdkafka has
    /// given it up, or a stranger has joined the group.
    fn serve(
        &mut self,
        member: &mut Member,
        mut catch_up: Option<&mut CatchUp>,
        files_stamp: u64,
    ) -> Result<(), TaskError> {
        let TableMember { plan, options, status, .. } = self.table;
        loop {
            for event in member.events() {
                self.handle(event, member)?;
            }
            self.stop(|(_, task)| task.thread.is_finished())?;
            if member.is_spent() {
                return publish(&[status.report()], options);
            }
            if self.trimmed.is_none_or(|time| time.elapsed() > TRIM_INTERVAL) {
                if plan.client().files_stamp() != files_stamp {
                    return Ok(());
                }
                match self.tend_topics().and_then(|()| Ok(stranger(self.member, plan.group())?)) {
                    Ok(Some(why)) => return status.wait_for(Some(why)),
                    Err(TaskError::Retry(cause)) => status.wait_for(Some(cause))?,
                    outcome => _ = status.wait_for(None).and(outcome)?,
                }
                self.trimmed = status.report().waiting_for.is_none().then(Instant::now);
            }
            let has_more_keys = self.check_placement()?;
            status.beat()?;
            let mut own = status.report();
            if let Some(since) = self.unassigned_since {
                own.also_waits(since, || format!("a place in group {}", plan.group()));
            }
            let mut reports: Vec<_> =
                self.tasks.values().map(|task| task.status.report()).collect();
            let is_caught_up =
                self.unassigned_since.is_none() && reports.iter().all(|report| report.is_caught_up);
            if let Some(catch_up) = catch_up.as_mut().filter(|_| is_caught_up) {
                let is_here = |task| self.tasks.contains_key(&task);
                if catch_up.is_done(plan, self.member, is_here, self.placement.as_ref())? {
                    return Err(TaskError::Stopped);
                }
                catch_up.add_wait(&mut own);
            }
            reports.push(own);
            publish(&reports, options)?;
            if !has_more_keys {
                std::thread::park_timeout(if self.trimmed.is_some() { TICK } else { RETRY_PAUSE });
            }
        }
    }

    fn handle(&mut self, event: GroupEvent, member: &mut Member) -> Result<(), TaskError> {
        match event {
            GroupEvent::Assigned(partitions) => {
                self.unassigned_since = None;
                self.table.status.progressed();
                partitions.iter().try_for_each(|at| self.start(at.partition))
            }
            GroupEvent::Revoked { partitions, .. } => {
                self.unassigned_since.get_or_insert_with(Instant::now);
                self.stop(|(number, _)| partitions.iter().any(|at| at.partition == *number))?;
                Ok(member.release()?)
            }
            GroupEvent::Error(error) => match error.into() {
                TaskError::Retry(cause) if member.is_spent() => self.table.status.failed(cause),
                // An outage shows in the requests that fail.
                TaskError::Retry(_) => Ok(()),
                task_error => Err(task_error),
            },
            GroupEvent::Committed(_) => Ok(()),
        }
    }

    fn start(&mut self, number: i32) -> Result<(), TaskError> {
        self.stop(|(running, _)| *running == number)?;
        let (TableMember { plan, options, topics, sends_tombstones, loss, .. }, member) =
            (self.table, self.member);
        let status = Arc::new(Status::new());
        let (told, span) = (status.clone(), Span::current());
        let work = move || {
            let _entered = span.enter();
            TaskContext {
                number,
                plan,
                topics,
                member,
                registry: options.registry.as_ref(),
                state_dir: options.state_dir.as_deref(),
                budget: Budget::of(options.memory_limit, plan.settings.tasks),
                monitor: &options.monitor,
                status: &told,
                until_caught_up: options.until_caught_up,
                sends_tombstones,
                loss,
            }
            .run()
        };
        let thread = std::thread::Builder::new()
            .name(format!("task-{number}"))
            .spawn_scoped(self.scope, work);
        let thread = thread
            .map_err(|error| TaskError::Fatal(format!("cannot start task {number}: {error}")))?;
        self.tasks.insert(number, Running { thread, status });
        Ok(())
    }

    /// Waits for the chosen tasks to commit and end, and gives the first failure among them.
    fn stop(&mut self, is_chosen: impl Fn((&i32, &Running)) -> bool) -> Result<(), TaskError> {
        let (chosen, others): (BTreeMap<_, _>, _) = std::mem::take(&mut self.tasks)
            .into_iter()
            .partition(|(number, task)| is_chosen((number, task)));
        self.tasks = others;
        for task in chosen.values() {
            task.status.ask_to_stop();
            task.thread.thread().unpark();
        }
        let outcomes = chosen.into_iter().map(|(number, task)| {
            task.thread.join().unwrap_or_else(|_| Err(format!("task {number} panicked")))
        });
        outcomes
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(TaskError::Fatal)
    }

    fn tend_topics(&self) -> Result<(), TaskError> {
        let TableMember { plan, topics, .. } = self.table;
        topics.check_again(plan, self.bridge)?;
        trim(plan, self.bridge, |task| self.tasks.contains_key(&task))
    }

    /// One member looks at all tasks' keys: that of task 0, or one that must vouch for the whole
    /// job. Says whether more keys may be waiting.
    fn check_placement(&mut self) -> Result<bool, TaskError> {
        let TableMember { plan, options, .. } = self.table;
        if !options.until_caught_up && !self.tasks.contains_key(&0) {
            self.placement = None;
        } else if self.placement.is_none() {
            self.placement = Placement::watch(plan)?;
        }
        self.placement.as_mut().map_or(Ok(false), |placement| placement.poll(Duration::ZERO))
    }
}
