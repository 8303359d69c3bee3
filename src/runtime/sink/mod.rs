//! Runs a sink, or a mirror. One thread watches its topics and leads its tasks, and each task
//! drives a [`Sink`](crate::sink::Sink).
//!
//! Pulsar spreads a subscription's partitions over its Failover consumers, but fences none. So under
//! `EFFECTIVELY_ONCE` Kafka's group hands out the tasks, and each has a transactional id.

mod consumers;
mod letters;
mod losses;
mod output;
pub mod positions;
mod refresher;
mod report;
mod task;
mod topics;
mod translator;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use self::losses::Losses;
use self::refresher::{Refreshed, Refresher};
pub use self::topics::{Input, SinkTopics, Target, TopicFinder, of_pulsar};
pub use self::translator::Translator;
use super::supervisor::{Run, keep_running};
use super::tasks::{Status, Tasks, publish};
use super::waits::Operation;
use crate::config::{Routes, SinkConnector};
use crate::kafka::Member;
use crate::model::{Guarantee, RunError, TopicName};
use crate::observe::WorkerMonitor;
use crate::pulsar::reader::{Position, Session};
use crate::registry::Registry;

const TICK: Duration = Duration::from_millis(50);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// What a sink's tasks share.
struct Shared<'a> {
    run: &'a Run,
    sink: &'a Arc<SinkConnector>,
    monitor: &'a WorkerMonitor,
    session: Session,
    registry: Option<Registry>,
    /// Tells its consumers from those of other processes.
    instance: String,
    /// How many there are, here or elsewhere.
    tasks: i32,
    topics: Mutex<Arc<SinkTopics>>,
}

impl Shared<'_> {
    fn lose(&self, loss: String) {
        warn!("{loss}");
        self.run.fall_short(loss);
    }
}

/// Returns once the run stops or, under `--until-caught-up`, once all that the inputs held at the
/// start is acknowledged.
pub fn run(run: &Run, sink: &Arc<SinkConnector>) -> Result<(), RunError> {
    let (monitor, status) = (&run.monitor.worker(), &Mutex::<Status>::default());
    let session = Session::new(&sink.pulsar, run.process.tokio.clone());
    let (registry, mut refresher) =
        (run.registry(sink.registry.as_ref())?, Refresher::new(run, sink, &session)?);
    status.lock().starting = Some("its topics".into());
    let Refreshed { topics, tasks } = loop {
        match refresher.poll(status)? {
            Some(first) => break first,
            None if run.is_stopping() => return Ok(()),
            None => std::thread::park_timeout(TICK),
        }
        status.lock().beat();
        publish((run, monitor), [status].into_iter())?;
    };
    let instance = format!("{:08x}", fastrand::u32(..));
    let shared = Shared {
        run,
        sink,
        monitor,
        session,
        registry,
        instance,
        tasks,
        topics: Arc::new(topics).into(),
    };
    let mut leader = Leader {
        shared: &shared,
        status,
        refresher,
        losses: Losses::default(),
        catch_up_ends: HashMap::new(),
        caught_up_at: None,
        look_at: Instant::now(),
    };
    let goes_on = |cause: &RunError| {
        status.lock().waits.set_quietly(Operation::Restart, cause.clone());
        status.lock().beat();
        publish((run, monitor), [status].into_iter()).map(|()| !run.is_stopping())
    };
    keep_running(|_| leader.take_part(), goes_on).map(drop)
}

struct Leader<'a> {
    shared: &'a Shared<'a>,
    status: &'a Mutex<Status>,
    refresher: Refresher,
    losses: Losses,
    /// Where the partitions of other instances' tasks ended when they were first looked at.
    catch_up_ends: HashMap<TopicName, Position>,
    /// When the tasks that run here first caught up. Later messages make them busy again.
    caught_up_at: Option<Instant>,
    look_at: Instant,
}

impl Leader<'_> {
    /// One stay in the group, where there is one.
    fn take_part(&mut self) -> Result<(), RunError> {
        let (shared, status, sink) = (self.shared, self.status, self.shared.sink);
        let is_transactional = sink.guarantee == Guarantee::EffectivelyOnce;
        let mut member = is_transactional
            .then(|| Member::new(&sink.kafka, (&sink.group(), 0), 0))
            .transpose()?;
        let work = |number, status: &_| task::run(shared, number, status);
        let outcome = std::thread::scope(|scope| {
            let mut tasks = Tasks::new(scope, &work, status);
            let outcome = self.lead(&mut tasks, member.as_mut());
            let stopped = tasks.stop_all();
            outcome.and(stopped)
        });
        member.into_iter().for_each(|member| member.leave(LEAVE_TIMEOUT));
        outcome
    }

    fn lead(&mut self, tasks: &mut Tasks, mut member: Option<&mut Member>) -> Result<(), RunError> {
        let Shared { run, sink, monitor, .. } = *self.shared;
        let (group, files_stamp) = (sink.group(), sink.kafka.files_stamp());
        match &mut member {
            Some(member) => tasks.join(member, (&group, &sink.positions_topic()))?,
            None => (0..self.shared.tasks).try_for_each(|number| tasks.start(number))?,
        }
        self.status.lock().starting = None;
        while !run.is_stopping() {
            member.iter_mut().try_for_each(|member| tasks.follow(member, &group))?;
            tasks.check()?;
            if let Some(Refreshed { topics, tasks: count }) = self.refresher.poll(self.status)? {
                if count != self.shared.tasks {
                    return Err(RunError::stop(format!(
                        "topic {} has another number of partitions now, and that decides which \
                         task fences which. Stop all instances, and then start them again",
                        sink.positions_topic()
                    )));
                } else if member.is_some() && sink.kafka.files_stamp() != files_stamp {
                    return Err(RunError::retry(
                        "new connections, because a key store has changed",
                    ));
                }
                let before = std::mem::replace(&mut *self.shared.topics.lock(), topics.into());
                let now = self.shared.topics.lock().clone();
                self.losses.find(&before, &now).into_iter().for_each(|loss| self.shared.lose(loss));
                // Its tasks have yet to see any input that is new.
                if (before.inputs.len(), before.targets.len())
                    != (now.inputs.len(), now.targets.len())
                {
                    self.look_at = Instant::now() + LOOK_INTERVAL;
                    self.caught_up_at = None;
                    tasks.fall_behind();
                }
            }
            if run.process.until_caught_up && self.is_done(tasks)? {
                run.caught_up();
            }
            tasks.publish((run, monitor))?;
            std::thread::park_timeout(TICK);
        }
        Ok(())
    }

    /// That takes a last look at the topics, as one may have been deleted since the look before.
    fn is_done(&mut self, tasks: &Tasks) -> Result<bool, RunError> {
        if !tasks.are_caught_up() {
            return Ok(false);
        }
        let since = *self.caught_up_at.get_or_insert_with(Instant::now);
        Ok(self.refresher.has_looked_since(since)
            && self.look_at <= Instant::now()
            && self.is_rest_done(tasks)?)
    }

    /// Whether the rest of the job is done too, once the tasks that run here have caught up.
    fn is_rest_done(&mut self, tasks: &Tasks) -> Result<bool, RunError> {
        let (Shared { run, sink, session, .. }, topics) =
            (self.shared, self.shared.topics.lock().clone());
        self.look_at = Instant::now() + LOOK_INTERVAL;
        if let Some(lack) = topics.lack(sink) {
            // A source is about to create its target, and so is the sink under `createTopic`.
            if matches!(sink.routes, Routes::Mirror(_)) || topics.creates_what_is_missing(sink) {
                return Ok(false);
            }
            run.fall_short(lack.text);
        }
        let mut left = 0;
        for input in topics.inputs.iter().filter(|it| !tasks.has(it.task(self.shared.tasks))) {
            let standing =
                session.standing(&input.partition, &sink.subscription).map_err(of_pulsar)?;
            let has_passed = standing.is_some_and(|(it, _)| {
                it.has_passed(*self.catch_up_ends.entry(input.partition.clone()).or_insert(it.last))
            });
            left += usize::from(!has_passed);
        }
        if left > 0 {
            let cause =
                RunError::retry(format!("the tasks of group {} in other instances", sink.group()));
            self.status.lock().waits.set_quietly(Operation::CatchUp, cause);
        }
        Ok(left == 0)
    }
}
