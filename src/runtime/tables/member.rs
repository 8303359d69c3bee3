//! The group member that Kafka hands a table's tasks to.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::catch_up::CatchUp;
use super::placement::Placement;
use super::task::TaskThread;
use super::{own_topics, start};
use crate::kafka::{self, Member, StandaloneConsumer};
use crate::model::{Awaited, ErrorClass, RunError};
use crate::observe::WorkerMonitor;
use crate::registry::Registry;
use crate::runtime::supervisor::{ConnectorRun, keep_running};
use crate::runtime::tasks::{Status, Tasks, publish};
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
        publish((run, monitor), [status].into_iter()).map(|()| !run.are_tables_stopping())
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
    let consumer = &member.consumer();
    let work =
        |number, status: &_| TaskThread { table, number, member: consumer.clone(), status }.run();
    let outcome = std::thread::scope(|scope| {
        let tasks = Tasks::new(scope, &work, table.status);
        let mut leader = Leader { table, consumer: consumer.clone(), tasks, placement: None };
        let outcome = leader.serve(&mut member, catch_up, files_stamp);
        leader.tasks.stop_all().and(outcome)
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

struct Leader<'scope, 'a> {
    table: &'a Table<'a>,
    /// Asks for the member.
    consumer: StandaloneConsumer,
    tasks: Tasks<'scope, 'a>,
    placement: Option<Placement<'a>>,
}

impl Leader<'_, '_> {
    fn serve(
        &mut self,
        member: &mut Member,
        mut catch_up: Option<&mut CatchUp>,
        files_stamp: u64,
    ) -> Result<(), RunError> {
        let Table { run, plan, monitor, .. } = self.table;
        if let Some(why) = stranger(plan, &self.consumer)? {
            return Err(RunError::retry(why).awaiting(Awaited::Group));
        }
        self.tasks.join(member, (&plan.group, &plan.names.state))?;
        let mut tend_at = Instant::now();
        loop {
            self.tasks.follow(member, &plan.group)?;
            self.tasks.check()?;
            if tend_at <= Instant::now() {
                if run.connector.source.client.files_stamp() != files_stamp {
                    return Err(RunError::retry(
                        "new connections, because a key store has changed",
                    ));
                }
                tend_at = Instant::now() + self.tend()?;
            }
            let has_more_keys = self.check_placement()?;
            if let Some(catch_up) = catch_up.as_mut().filter(|_| self.tasks.are_caught_up()) {
                let is_here = |task| self.tasks.has(task);
                if catch_up.is_done(self.table, &self.consumer, is_here, self.placement.as_ref())? {
                    return Ok(());
                }
            }
            self.tasks.publish((run, monitor))?;
            if run.are_tables_stopping() {
                return Ok(());
            } else if !has_more_keys {
                std::thread::park_timeout(TICK);
            }
        }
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
        if !self.table.run.process.until_caught_up && !self.tasks.has(0) {
            self.placement = None;
        } else if self.placement.is_none() {
            self.placement = Placement::watch(&self.table.plan, &self.consumer)?;
        }
        self.placement.as_mut().map_or(Ok(false), Placement::poll)
    }
}
