//! One task's thread: it gives the [`Task`] its clients, its disk and the time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use tracing::info;

use super::inputs::{MergedInputs, logs_of};
use super::member::Table;
use super::own_topics;
use super::start::describe_inputs;
use super::transaction::TaskClients;
use crate::kafka::StandaloneConsumer;
use crate::model::{ErrorClass, RunError, TopicInfo, TopicPartition};
use crate::registry::Registry;
use crate::runtime::supervisor::keep_running;
use crate::runtime::tasks::Status;
use crate::runtime::waits::Operation;
use crate::store::{Directory, FjallDisk};
use crate::table::{Budget, Inputs, OwnTopic, Step, Store, Task, TaskError, TaskSetup};

const TICK: Duration = Duration::from_millis(200);
const REFRESH_INTERVAL: Duration = Duration::from_secs(3);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
const REFRESH_RETRY: Duration = Duration::from_millis(500);
/// A store that fails this often in a row has a bad or full disk.
const MAX_DISCARDS: u32 = 3;

pub(super) struct TaskThread<'a> {
    pub table: &'a Table<'a>,
    pub number: i32,
    /// Asks for the group member. Commits fail once that has lost its place.
    pub member: StandaloneConsumer,
    pub status: &'a Mutex<Status>,
}

/// One start of a task, from what was committed.
struct Attempt<'a> {
    thread: &'a TaskThread<'a>,
    task: Task<'a>,
    inputs: MergedInputs<'a>,
    kafka: TaskClients<'a>,
    trim_at: Instant,
    files_stamp: u64,
    /// How far the inputs were from their ends at the last commit.
    offsets_to_ends: i64,
}

impl TaskThread<'_> {
    pub fn run(&self) -> Result<(), RunError> {
        let Table { run, plan, monitor, .. } = self.table;
        let of_task = |all: &PathBuf| all.join(&plan.names.state).join(self.number.to_string());
        let directory = Directory::claim(run.process.state_dir.as_ref().map(of_task));
        let directory = directory.map_err(RunError::stop)?;
        let (mut held, mut discards, mut compresses) = (BTreeSet::new(), 0, true);
        let attempt = |failures: u32| {
            let store = directory.store().display().to_string();
            discards = discards.min(failures);
            Err(match self.attempt(&directory, &mut held, compresses) {
                Ok(()) => return Ok(()),
                Err(TaskError::CompressionRefused(cause)) if std::mem::take(&mut compresses) => {
                    RunError::retry(format!("{cause}. Trying without compression"))
                }
                Err(TaskError::StaleStore(cause)) if discards == MAX_DISCARDS => {
                    RunError::stop(format!("cannot keep state in {store}: {cause}"))
                }
                Err(TaskError::StaleStore(cause)) => {
                    discards += 1;
                    self.status.lock().read_until = [0; 2];
                    directory.clear().map_err(RunError::stop)?;
                    RunError::retry(format!(
                        "discarding the local state in {store}, to rebuild it from Kafka: {cause}"
                    ))
                }
                Err(error) if error.class() == ErrorClass::Retry => {
                    monitor.reconnected();
                    error.into()
                }
                Err(error) => error.into(),
            })
        };
        keep_running(attempt, |cause| {
            self.status.lock().waits.set_quietly(Operation::Restart, cause.clone());
            Ok(self.wait_for(None))
        })?;
        // The lag of a task that has failed is still the last that is known.
        held.iter().for_each(|at| monitor.release(at));
        Ok(())
    }

    pub fn budget(&self) -> Budget {
        Budget::of(self.table.run.memory_a_thread(), self.table.plan.settings.tasks)
    }

    /// `None`: servers answer. Says whether the task is to go on.
    pub fn wait_for(&self, cause: Option<RunError>) -> bool {
        let mut status = self.status.lock();
        match cause {
            Some(cause) => status.waits.set_error(Operation::Task, cause),
            None => status.waits.clear(Operation::Task),
        }
        status.beat()
    }

    /// Adds to `held` the partitions whose lag it reports.
    fn attempt(
        &self,
        directory: &Directory,
        held: &mut BTreeSet<TopicPartition>,
        compresses: bool,
    ) -> Result<(), TaskError> {
        let (Table { run, plan, topics, registry, monitor, .. }, number) =
            (self.table, self.number);
        run.outbox_ends.lock().remove(&number);
        let files_stamp = run.connector.source.client.files_stamp();
        let mut kafka = TaskClients::new(self, compresses)?;
        let (input_topics, _) = describe_inputs(plan, &kafka.consumer)?;
        for at in input_topics.iter().flat_map(TopicInfo::each_partition) {
            if plan.task_of(at.partition) == number && held.insert(at.clone()) {
                monitor.lag_unknown(&at);
            }
        }
        let (registry, budget) = (registry.as_ref().map(Registry::lookups), self.budget());
        let store = Store::on(FjallDisk::open(&directory.store(), budget.read_cache)?);
        let setup = TaskSetup { plan, number, topics, registry, budget };
        let now = (Instant::now(), UNIX_EPOCH.elapsed().unwrap_or_default());
        let task = Task::start(setup, input_topics, store, &mut kafka, now)?;
        let inputs = MergedInputs::open(self, &kafka.consumer, &task)?;
        let (thread, trim_at) = (self, Instant::now());
        let mut it =
            Attempt { thread, task, inputs, kafka, trim_at, files_stamp, offsets_to_ends: 0 };
        info!("task {number} is running");
        let (ended, outlasts) = (it.run(), !directory.is_temporary());
        let ended = it.task.close(Instant::now(), (&mut it.inputs, &mut it.kafka), ended, outlasts);
        it.count();
        if matches!(ended, Ok(()) | Err(TaskError::BadRecord(..))) {
            run.outbox_ends.lock().insert(number, it.task.checkpoint.outbox_end);
        }
        ended
    }
}

impl Attempt<'_> {
    /// Returns `Ok` once it is asked to stop.
    fn run(&mut self) -> Result<(), TaskError> {
        let (mut refresh_at, mut outage) = (Instant::now(), None);
        loop {
            let step = self.task.turn(Instant::now(), &mut self.inputs, &mut self.kafka)?;
            self.inputs.serve()?;
            self.kafka.writer.producer.serve(Duration::ZERO);
            let (has_committed, due) = (self.count(), self.task.poll_timeout(&self.inputs));
            if due.is_none() && refresh_at <= Instant::now() {
                outage = match self.refresh() {
                    Err(TaskError::Kafka(it)) if it.class == ErrorClass::Retry => Some(it.text),
                    refreshed => refreshed.map(|()| None)?,
                };
                refresh_at =
                    Instant::now() + outage.as_ref().map_or(REFRESH_INTERVAL, |_| REFRESH_RETRY);
            }
            let is_settled = due.is_none() && !self.task.is_busy();
            let mut status = self.thread.status.lock();
            status.starting = None;
            if self.inputs.allowance.is_binding() {
                status.gained_at = Some(Instant::now());
            }
            status.is_caught_up |= is_settled && self.inputs.is_caught_up();
            if has_committed || is_settled && self.inputs.is_drained() {
                status.waits.clear(Operation::Restart);
            }
            drop(status);
            let (is_waiting, cause) = match step {
                Step::Taken => (false, None),
                Step::Waits(cause) => (true, cause),
            };
            let of_kafka =
                || outage.clone().or(self.inputs.waiting_for.clone()).map(RunError::retry);
            let cause = cause.or_else(of_kafka);
            if !self.thread.wait_for(cause) {
                return Ok(());
            } else if is_waiting && !has_committed {
                let wake = due.into_iter().chain(self.inputs.allowance.resumes_at()).min();
                let wait = wake.map_or(TICK, |it| it.saturating_duration_since(Instant::now()));
                std::thread::park_timeout(wait.min(TICK));
            }
        }
    }

    /// Reports what has been committed, and says whether that was any work.
    fn count(&mut self) -> bool {
        let (monitor, has_committed) = (self.thread.table.monitor, !self.task.committed.is_empty());
        for each_feed in self.task.committed.drain(..) {
            for (feed, counts) in each_feed {
                let topic = &self.thread.table.plan.feeds[feed].topic;
                monitor.received(topic, counts.received);
                monitor.count(topic, |it| it.stale_rows += counts.stale);
                monitor.count(topic, |it| it.rowless_events += counts.rowless);
                monitor.count(topic, |it| it.skipped += counts.skipped);
                counts.bad.iter().for_each(|place| monitor.bad(place));
            }
            let left = self.inputs.offsets_to_ends();
            if left < std::mem::replace(&mut self.offsets_to_ends, left) {
                self.thread.status.lock().gained_at = Some(Instant::now());
            }
        }
        has_committed
    }

    /// Fails if the task must start again.
    fn refresh(&mut self) -> Result<(), TaskError> {
        let Table { run, plan, topics, .. } = self.thread.table;
        let TaskClients { consumer, partitions: own @ [state, outbox], .. } = &self.kafka;
        if run.connector.source.client.files_stamp() != self.files_stamp {
            return Err(TaskError::Outdated("a key store has changed"));
        }
        own_topics::check_same(topics, consumer)?;
        let known = self.task.checkpoint.feeds.iter().map(|feed| &feed.topic);
        if !describe_inputs(plan, consumer)?.0.iter().eq(known) {
            return Err(TaskError::Outdated("an input topic has changed"));
        }
        let logs = logs_of(consumer, self.inputs.partitions().chain(own))?;
        self.inputs.refresh(&logs);
        self.task.see_log(OwnTopic::State, logs[state].clone()?)?;
        self.task.see_log(OwnTopic::Outbox, logs[outbox].clone()?)?;
        if self.trim_at <= Instant::now() {
            let end = [(outbox.partition, self.task.checkpoint.outbox_end)];
            own_topics::trim(plan, consumer, &topics.outbox, &end.into())?;
            self.trim_at = Instant::now() + TRIM_INTERVAL;
        }
        let has_leader = self.inputs.can_read_more(&logs);
        if has_leader { Err(TaskError::Outdated("a partition has a leader again")) } else { Ok(()) }
    }
}
