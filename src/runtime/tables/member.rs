//! The group member that Kafka hands tasks to. It runs each on a thread of its own, so that a long
//! replay or commit never keeps it from answering the group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::catch_up::CatchUp;
use super::placement::Placement;
use super::status::{Status, publish};
use super::task::TaskThread;
use super::{own_topics, start};
use crate::kafka::{self, GroupEvent, Member, StandaloneConsumer};
use crate::model::{Awaited, ErrorClass, RunError};
use crate::observe::WorkerMonitor;
use crate::registry::Registry;
use crate::runtime::supervisor::{ConnectorRun, PANICKED, keep_running, supervised};
use crate::runtime::waits::Operation;
use crate::table::{OwnTopics, Plan};

const TICK: Duration = Duration::from_millis(50);
const TENDING_INTERVAL: Duration = Duration::from_secs(10);
const TENDING_RETRY: Duration = Duration::from_millis(500);

/// What a member's tasks share, and what outlasts its place in the group.
pub(super) struct Table<'a> {
    pub run: &'a ConnectorRun,
    pub plan: Plan,
    pub topics: OwnTopics,
    pub registry: Option<Registry>,
    pub monitor: &'a WorkerMonitor,
    /// The member's own.
    pub status: &'a Mutex<Status>,
}

/// Returns once the run stops or, under `--until-caught-up`, once all that the inputs held at the
/// start is committed to the outbox.
pub fn run(
    run: &ConnectorRun,
    plan: &Plan,
    number: usize,
    registry: Option<Registry>,
) -> Result<(), RunError> {
    // One member runs all tasks at once. More would only pass them around as each one leaves.
    if run.process.until_caught_up && number > 0 {
        return Ok(());
    }
    let (monitor, status, mut plan) =
        (&run.monitor.worker(), &Mutex::<Status>::default(), plan.clone());
    let goes_on = |cause: &RunError| {
        status.lock().waits.set_quietly(Operation::Restart, cause.clone());
        status.lock().beat();
        publish((run, monitor), [status].into_iter())
    };
    let consumer = run.connector.source.consumer(0)?;
    let prepare = |_| {
        let topics = start::prepare(run, &mut plan, &consumer)?;
        Ok((
            topics,
            run.process.until_caught_up.then(|| CatchUp::new(&plan, &consumer)).transpose()?,
        ))
    };
    let Some((topics, mut catch_up)) = keep_running(prepare, goes_on)? else { return Ok(()) };
    drop(consumer);
    status.lock().waits.clear(Operation::Restart);
    let table = Table { run, plan, topics, registry, monitor, status };
    let outcome = keep_running(|_| take_part(&table, number, catch_up.as_mut()), goes_on);
    if run.are_tables_stopping() {
        return outcome.map(drop);
    }
    // The bridge is about to empty the outbox and end.
    outcome.and(own_topics::await_outbox(&run.source.consumer(0)?, &table.topics.outbox))
}

/// One stay in the group.
fn take_part(table: &Table, number: usize, catch_up: Option<&mut CatchUp>) -> Result<(), RunError> {
    let client = &table.run.connector.source.client;
    let files_stamp = client.files_stamp();
    let mut member = Member::new(client, (&table.plan.group, number), 0)?;
    let outcome = std::thread::scope(|scope| {
        let (consumer, running) = (member.consumer(), BTreeMap::new());
        let mut tasks = Tasks { table, consumer, scope, running, placement: None };
        let outcome = tasks.serve(&mut member, catch_up, files_stamp);
        tasks.stop(|_, _| true).and(outcome)
    });
    member.leave(Duration::from_secs(3));
    outcome
}

/// Why the table must stay out of its group, if it must. Its own members hold only the state topic.
pub fn stranger(
    plan: &Plan,
    consumer: &StandaloneConsumer,
) -> Result<Option<String>, kafka::Error> {
    Ok(consumer.stranger_among(&consumer.other_members()?, |at| Some(at.topic == plan.names.state)))
}

struct Tasks<'scope, 'a> {
    table: &'a Table<'a>,
    /// Asks for the member.
    consumer: StandaloneConsumer,
    scope: &'scope Scope<'scope, 'a>,
    running: BTreeMap<i32, Running<'scope>>,
    placement: Option<Placement<'a>>,
}

struct Running<'scope> {
    thread: ScopedJoinHandle<'scope, Result<(), RunError>>,
    status: Arc<Mutex<Status>>,
}

impl Tasks<'_, '_> {
    fn serve(
        &mut self,
        member: &mut Member,
        mut catch_up: Option<&mut CatchUp>,
        files_stamp: u64,
    ) -> Result<(), RunError> {
        let Table { run, plan, monitor, status, .. } = self.table;
        if let Some(why) = stranger(plan, &self.consumer)? {
            return Err(RunError::retry(why).awaiting(Awaited::Group));
        }
        member.subscribe(&[&plan.names.state])?;
        self.await_place();
        let mut tend_at = Instant::now();
        loop {
            member.events().into_iter().try_for_each(|event| self.handle(event, member))?;
            self.stop(|_, task| task.thread.is_finished())?;
            if tend_at <= Instant::now() {
                if run.connector.source.client.files_stamp() != files_stamp {
                    return Err(RunError::retry(
                        "new connections, because a key store has changed",
                    ));
                }
                tend_at = Instant::now() + self.tend()?;
            }
            let has_more_keys = self.check_placement()?;
            let is_caught_up = !status.lock().waits.has(Operation::Group)
                && self.running.values().all(|task| task.status.lock().is_caught_up);
            if let Some(catch_up) = catch_up.as_mut().filter(|_| is_caught_up) {
                let is_here = |task| self.running.contains_key(&task);
                if catch_up.is_done(self.table, &self.consumer, is_here, self.placement.as_ref())? {
                    return Ok(());
                }
            }
            status.lock().beat();
            let tasks = self.running.values().map(|task| &*task.status);
            if !publish((run, monitor), tasks.chain([*status]))? {
                return Ok(());
            } else if !has_more_keys {
                std::thread::park_timeout(TICK);
            }
        }
    }

    fn await_place(&self) {
        let (mut status, group) = (self.table.status.lock(), &self.table.plan.group);
        status
            .waits
            .set_quietly(Operation::Group, RunError::retry(format!("a place in group {group}")));
        status.starting = None;
    }

    fn handle(&mut self, event: GroupEvent, member: &mut Member) -> Result<(), RunError> {
        match event {
            GroupEvent::Assigned(partitions) => {
                self.table.status.lock().waits.retain(|it| it == Operation::MetadataRefresh);
                partitions.iter().try_for_each(|at| self.start(at.partition))
            }
            GroupEvent::Revoked { partitions, .. } => {
                self.await_place();
                self.stop(|number, _| partitions.iter().any(|at| at.partition == number))?;
                Ok(member.release()?)
            }
            GroupEvent::Error(error) if !error.is_retriable() || member.is_spent() => {
                Err(error.into())
            }
            // An outage shows in the requests that fail.
            GroupEvent::Error(_) | GroupEvent::Committed(_) => Ok(()),
        }
    }

    fn start(&mut self, number: i32) -> Result<(), RunError> {
        self.stop(|running, _| running == number)?;
        let (table, member, status) =
            (self.table, self.consumer.clone(), Arc::new(Mutex::<Status>::default()));
        let task = TaskThread { table, number, member, status: status.clone() };
        let thread = std::thread::Builder::new().name(format!("task-{number}"));
        let thread = thread.spawn_scoped(self.scope, supervised(move || task.run()));
        let thread =
            thread.map_err(|it| RunError::stop(format!("cannot start task {number}: {it}")))?;
        self.running.insert(number, Running { thread, status });
        Ok(())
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

    /// Checks the table's topics and group. Returns when to do so again.
    fn tend(&self) -> Result<Duration, RunError> {
        let Table { plan, topics, status, .. } = self.table;
        let tended = own_topics::check_again(plan, &self.consumer, topics)
            .and_then(|()| Ok(stranger(plan, &self.consumer)?));
        let cause = match tended {
            Err(RunError { class: ErrorClass::Retry, text, .. }) => Some(text),
            tended => tended?.map_or(Ok(None), |stranger| {
                Err(RunError::retry(stranger).awaiting(Awaited::Group))
            })?,
        };
        let interval = if cause.is_some() { TENDING_RETRY } else { TENDING_INTERVAL };
        status.lock().waits.set_or_clear(Operation::MetadataRefresh, cause);
        Ok(interval)
    }

    /// One member looks at all tasks' keys: that of task 0, or one that must vouch for the whole
    /// job. Says whether more keys may be waiting.
    fn check_placement(&mut self) -> Result<bool, RunError> {
        if !self.table.run.process.until_caught_up && !self.running.contains_key(&0) {
            self.placement = None;
        } else if self.placement.is_none() {
            self.placement = Placement::watch(&self.table.plan, &self.consumer)?;
        }
        self.placement.as_mut().map_or(Ok(false), Placement::poll)
    }
}
