//! The group member that Kafka hands tasks to. It runs each on a thread of its own, so that a long
//! restore or commit never keeps it from answering the group.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use tracing::{Span, warn};

use super::admin::{self, Admin, OwnTopics};
use super::assignment::{Assignment, Budget};
use super::halt::Halt;
use super::outbox::delivered_below;
use super::plan::Plan;
use super::status::{Report, Status};
use crate::config::Connector;
use crate::kafka::{Buffers, GroupEvent, Member, Probe, TopicInfo, TopicPartition};
use crate::observe::WorkerMonitor;
use crate::patience;
use crate::registry::Registry;

const TICK: Duration = Duration::from_millis(50);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
/// A task that is silent for longer is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct StageOptions {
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
/// start is committed to the outbox.
pub fn run(connector: &Connector, options: StageOptions) -> Result<(), String> {
    // One member runs all tasks at once. More would only pass them around as each one leaves.
    if options.until_caught_up && options.member > 0 {
        return Ok(());
    }
    let plan = Plan::of(connector)?;
    let status = Status::new();
    let outcome = prepare(&plan, &options, &status).and_then(|(topics, ends)| {
        let halt = loop {
            if let Err(halt) = take_part(&plan, &options, &topics, &ends, &status) {
                break halt;
            }
        };
        // The bridge is about to empty the outbox and end.
        let is_readable = match options.stop.load(Ordering::Relaxed) {
            true => Ok(()),
            false => admin::await_outbox(&plan, &topics.outbox),
        };
        if matches!(halt, Halt::Stopped) { is_readable } else { Err(halt) }
    });
    match outcome {
        Ok(()) | Err(Halt::Stopped) => Ok(()),
        Err(halt) => Err(halt.into_message()),
    }
}

/// The life of one member. `Ok` asks for another.
fn take_part(
    plan: &Plan,
    options: &StageOptions,
    topics: &OwnTopics,
    ends: &Ends,
    status: &Status,
) -> Result<(), Halt> {
    let files_stamp = plan.client().files_stamp();
    let mut member = Member::new(plan.client(), plan.group(), Buffers::within(0))?;
    member.subscribe(&[&plan.names.state])?;
    let probe = member.probe();
    let bridge = Probe::new(plan.client(), &plan.names.outbox_group, Buffers::within(0))?;
    let shared = Shared { plan, options, topics, member: &probe, bridge: &bridge, status };
    let outcome = std::thread::scope(|scope| {
        let (tasks, unassigned_since) = (BTreeMap::new(), Some(Instant::now()));
        let mut crew = Crew { shared, scope, tasks, unassigned_since, trimmed: None };
        let outcome = crew.serve(&mut member, ends, files_stamp);
        crew.stop(|_| true).and(outcome)
    });
    drop(probe);
    member.leave(Duration::from_secs(3));
    outcome
}

type Ends = Vec<(TopicPartition, i64)>;

/// Creates the topics, and finds where the inputs end.
fn prepare(
    plan: &Plan,
    options: &StageOptions,
    status: &Status,
) -> Result<(OwnTopics, Ends), Halt> {
    let probe = admin::probe(plan)?;
    let attempt = || -> Result<_, Halt> {
        let inputs = probe.describe(&plan.input_topics())?;
        let mut partitions: Vec<_> = inputs.iter().flat_map(TopicInfo::each_partition).collect();
        let ends = probe.ends(&partitions)?;
        let ends = partitions.iter().cloned().zip(ends).collect();
        // No task could decide this, as it would see the offsets of those that started before it.
        partitions.retain(|at| plan.feeds.iter().any(|it| it.topic == at.topic && !it.is_shared));
        probe.settle_start(plan.connector.source.start, &partitions)?;
        Ok((Admin::new(plan)?.prepare(&probe)?, ends))
    };
    loop {
        match attempt() {
            Err(Halt::Retry(cause)) => status.wait_for(Some(cause))?,
            outcome => return status.wait_for(None).and(outcome),
        }
        publish(&[status.report()], options)?;
        std::thread::park_timeout(Duration::from_millis(500));
    }
}

/// Tells the monitor how things stand, and whether to go on.
fn publish(reports: &[Report], options: &StageOptions) -> Result<(), Halt> {
    if reports.iter().all(|report| report.beat.elapsed() < LONGEST_SILENCE) {
        options.monitor.beat();
    }
    options.monitor.waiting_for(reports.iter().find_map(|report| report.waiting_for.clone()));
    if options.until_caught_up
        && let Some(cause) = reports.iter().find_map(Report::overdue)
    {
        return Err(Halt::Fatal(patience::gave_up(cause)));
    }
    if options.stop.load(Ordering::Relaxed) { Err(Halt::Stopped) } else { Ok(()) }
}

#[derive(Clone, Copy)]
struct Shared<'a> {
    plan: &'a Plan<'a>,
    options: &'a StageOptions,
    topics: &'a OwnTopics,
    member: &'a Probe,
    /// Of the group that reads the outbox.
    bridge: &'a Probe,
    /// The member's own.
    status: &'a Status,
}

struct Crew<'scope, 'a> {
    shared: Shared<'a>,
    scope: &'scope Scope<'scope, 'a>,
    tasks: BTreeMap<i32, Running<'scope>>,
    unassigned_since: Option<Instant>,
    trimmed: Option<Instant>,
}

struct Running<'scope> {
    thread: ScopedJoinHandle<'scope, Result<(), String>>,
    status: Arc<Status>,
}

impl Crew<'_, '_> {
    /// Returns `Ok` when a key store has changed, so that the member must be replaced.
    fn serve(&mut self, member: &mut Member, ends: &Ends, files_stamp: u64) -> Result<(), Halt> {
        let Shared { plan, options, status, .. } = self.shared;
        loop {
            for event in member.events() {
                self.handle(event, member)?;
            }
            self.stop(|(_, task)| task.thread.is_finished())?;
            if self.trimmed.is_none_or(|time| time.elapsed() > TRIM_INTERVAL) {
                if plan.client().files_stamp() != files_stamp {
                    return Ok(());
                }
                match self.trim() {
                    Err(Halt::Retry(cause)) => status.wait_for(Some(cause))?,
                    outcome => status.wait_for(None).and(outcome)?,
                }
                self.trimmed = status.report().waiting_for.is_none().then(Instant::now);
            }
            status.beat()?;
            let mut own = status.report();
            if let Some(since) = self.unassigned_since {
                own.also_waits(since, || format!("a place in group {}", plan.group()));
            }
            let mut reports: Vec<_> =
                self.tasks.values().map(|task| task.status.report()).collect();
            let is_caught_up =
                self.unassigned_since.is_none() && reports.iter().all(|report| report.is_caught_up);
            reports.push(own);
            publish(&reports, options)?;
            if options.until_caught_up && is_caught_up && self.others_have_reached(ends)? {
                return Err(Halt::Stopped);
            }
            std::thread::park_timeout(if self.trimmed.is_some() { TICK } else { TICK * 10 });
        }
    }

    fn handle(&mut self, event: GroupEvent, member: &mut Member) -> Result<(), Halt> {
        match event {
            GroupEvent::Assigned(partitions) => {
                self.unassigned_since = None;
                partitions.iter().try_for_each(|at| self.start(at.partition))
            }
            GroupEvent::Revoked { partitions, .. } => {
                self.unassigned_since.get_or_insert_with(Instant::now);
                self.stop(|(number, _)| partitions.iter().any(|at| at.partition == *number))?;
                Ok(member.release()?)
            }
            GroupEvent::Error(error) => match error.into() {
                // An outage shows in the requests that fail.
                Halt::Retry(_) => Ok(()),
                halt => Err(halt),
            },
            GroupEvent::Committed(_) => Ok(()),
        }
    }

    fn start(&mut self, number: i32) -> Result<(), Halt> {
        self.stop(|(running, _)| *running == number)?;
        let Shared { plan, options, topics, member, .. } = self.shared;
        let status = Arc::new(Status::new());
        let (told, span) = (status.clone(), Span::current());
        let work = move || {
            let _entered = span.enter();
            Assignment {
                number,
                plan,
                topics,
                member,
                registry: options.registry.as_ref(),
                state_dir: options.state_dir.as_deref(),
                budget: Budget::of(options.memory_limit, plan.settings.tasks),
                monitor: &options.monitor,
                status: &told,
            }
            .run()
        };
        let thread = std::thread::Builder::new()
            .name(format!("task-{number}"))
            .spawn_scoped(self.scope, work);
        let thread =
            thread.map_err(|error| Halt::Fatal(format!("cannot start task {number}: {error}")))?;
        self.tasks.insert(number, Running { thread, status });
        Ok(())
    }

    /// Waits for the chosen tasks to commit and end, and gives the first failure among them.
    fn stop(&mut self, is_chosen: impl Fn((&i32, &Running)) -> bool) -> Result<(), Halt> {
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
        outcomes.collect::<Vec<_>>().into_iter().collect::<Result<(), _>>().map_err(Halt::Fatal)
    }

    /// Whether the tasks of other instances have got as far too.
    fn others_have_reached(&self, ends: &Ends) -> Result<bool, Halt> {
        let Shared { plan, member, .. } = self.shared;
        let is_elsewhere =
            |at: &TopicPartition| !self.tasks.contains_key(&plan.task_of(at.partition));
        let (theirs, ends): (Vec<_>, Vec<i64>) =
            ends.iter().filter(|(at, _)| is_elsewhere(at)).cloned().unzip();
        match member.own_committed(&theirs).map_err(Halt::from) {
            Ok(group) => {
                let has_reached = |(at, end)| group.get(at).is_some_and(|it| it.offset >= end);
                Ok(theirs.iter().zip(ends).all(has_reached))
            }
            Err(Halt::Retry(_)) => Ok(false),
            Err(halt) => Err(halt),
        }
    }

    /// Removes from our tasks' outboxes what the bridge has delivered and committed.
    fn trim(&self) -> Result<(), Halt> {
        let Shared { plan, bridge, topics, .. } = self.shared;
        let own: Vec<_> = topics
            .outbox
            .each_partition()
            .filter(|at| self.tasks.contains_key(&at.partition))
            .collect();
        let (delivered, starts) = (bridge.own_committed(&own)?, bridge.starts(&own)?);
        let below = own.into_iter().zip(starts).filter_map(|(at, start)| {
            let offset = delivered_below(delivered.get(&at)?, &topics.outbox)?;
            (offset > start).then_some((at, offset))
        });
        let below: Vec<_> = below.collect();
        if !below.is_empty()
            && let Err(code) = Admin::new(plan)?.trim(&below)
        {
            warn!("cannot trim topic {}, which will grow: {code}", plan.names.outbox);
        }
        Ok(())
    }
}
