//! One task: it takes over its state, then turns records into transactions until it is stopped.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tracing::{info, warn};

use super::admin;
use super::checkpoint::{TaskCheckpoint, outbox_truncated};
use super::context::TaskContext;
use super::directory::Directory;
use super::error::TaskError;
use super::inputs::{Inputs, logs_of};
use super::outbox::Packer;
use super::pipeline::{Pipeline, PushError};
use super::replay::{StorePosition, TRUNCATED, replay_state};
use super::transaction::{OwnTopic, Transactions};
use crate::config::ErrorPolicy;
use crate::convert::message::{ConvertError, Converter};
use crate::kafka::{Log, Position, StandaloneConsumer, TopicInfo, TopicPartition};
use crate::model::BadRecord;
use crate::model::text::printable;
use crate::table::Applied;

/// While records keep coming, a transaction takes this long. Its commit costs a few round trips.
const TRANSACTION_TIME: Duration = Duration::from_millis(200);
/// When they do not, a transaction is still given this long to fill.
const SHORTEST_TRANSACTION: Duration = Duration::from_millis(10);
const STEPS_BETWEEN_CLOCKS: usize = 256;
const REFRESH_INTERVAL: Duration = Duration::from_secs(3);
/// Kafka expires the offsets of topics that a group does not subscribe to, unless they are
/// committed again. The local store's age is renewed at the same time.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Task<'a> {
    /// A record at which the task is paused is counted once.
    last_bad: Option<String>,
    context: &'a TaskContext<'a>,
    keeps_store: bool,
    consumer: StandaloneConsumer,
    files_stamp: u64,
    inputs: Inputs<'a>,
    pipeline: Pipeline,
    dead_letters: Converter,
    packer: Packer,
    transactions: Transactions,
    checkpoint: TaskCheckpoint,
    /// The task's partition of the state topic, as last seen.
    state_log: Log,
    open: Option<Open>,
    /// How far the inputs were from their ends at the last commit.
    offsets_to_ends: i64,
    refreshed: Instant,
    renewed: Instant,
}

/// The transaction in progress. Its counts are reported once it is committed.
struct Open {
    since: Instant,
    outbox_bytes: usize,
    received: u64,
    stale: u64,
    rowless: u64,
    bad: Vec<&'static str>,
}

impl Default for Open {
    fn default() -> Self {
        Self {
            since: Instant::now(),
            outbox_bytes: 0,
            received: 0,
            stale: 0,
            rowless: 0,
            bad: Vec::new(),
        }
    }
}

enum Step {
    Taken,
    /// Nothing can be done until Kafka or the registry answers.
    Waiting {
        cause: Option<String>,
    },
    /// The next record cannot be passed. All before it can still be committed.
    Blocked(String),
}

impl<'a> Task<'a> {
    /// Adds to `held` the partitions whose lag it reports.
    pub fn open(
        context: &'a TaskContext<'a>,
        directory: &Directory,
        held: &mut BTreeSet<TopicPartition>,
        compresses: bool,
    ) -> Result<Self, TaskError> {
        let TaskContext { plan, number, topics, status, monitor, .. } = *context;
        let files_stamp = plan.client().files_stamp();
        let consumer = admin::consumer(plan)?;
        let input_topics = context.describe_inputs(&consumer)?;
        let partitions = input_topics.iter().flat_map(TopicInfo::each_partition);
        for at in partitions.filter(|at| plan.task_of(at.partition) == number) {
            if held.insert(at.clone()) {
                monitor.lag_unknown(&at.topic, at.partition);
            }
        }
        // Fencing would wait for these partitions' leaders too, and not say so.
        consumer.all_logs(&context.own_partitions())?;
        let transactions = Transactions::new(plan, number, number, compresses)?;
        transactions.fence(&|cause| status.wait_for(cause))?;
        context.check_own_topics(&consumer)?;
        let own_logs = consumer.all_logs(&context.own_partitions())?;
        let (state_log, outbox_log) = (own_logs[0], own_logs[1]);
        transactions.follow(OwnTopic::State, state_log.end);
        let store = replay_state(context, directory, state_log.end)?;

        let own = input_topics.iter().flat_map(TopicInfo::each_partition);
        let own: BTreeSet<_> = own.filter(|at| held.contains(at)).collect();
        let group = consumer.own_committed(&Vec::from_iter(own))?;
        let stored = TaskCheckpoint::load(&store)?;
        let is_new = stored.is_none();
        let checkpoint =
            TaskCheckpoint::resume(plan, number, stored, input_topics, topics.outbox.id, &group)?;
        checkpoint.check_outbox(plan, &outbox_log)?;
        transactions.follow(OwnTopic::Outbox, outbox_log.end);
        let (formats, metadata) = (&plan.connector.formats, plan.connector.metadata);
        let mut task = Self {
            last_bad: None,
            context,
            keeps_store: !directory.is_temporary,
            consumer,
            files_stamp,
            inputs: Inputs::open(context, &checkpoint, is_new)?,
            pipeline: Pipeline::new(plan, context.registry, store, context.sends_tombstones)?,
            dead_letters: Converter::new(formats, metadata, None, "", std::thread::current()),
            packer: Packer::new(plan.owner_mark()),
            transactions,
            checkpoint,
            state_log,
            open: None,
            offsets_to_ends: 0,
            refreshed: Instant::now(),
            renewed: Instant::now(),
        };
        // Where it starts is settled before anything is read.
        task.commit()?;
        task.refresh_logs()?;
        info!("task {number} is running");
        Ok(task)
    }

    pub fn run(mut self) -> TaskError {
        loop {
            if let Err(task_error) = self.turn() {
                return task_error;
            }
        }
    }

    fn turn(&mut self) -> Result<(), TaskError> {
        let TaskContext { status, budget, .. } = *self.context;
        let mut step = Step::Taken;
        for _ in 0..STEPS_BETWEEN_CLOCKS {
            step = self.step()?;
            self.send_packs()?;
            if !matches!(step, Step::Taken) || self.transaction_bytes() > budget.transaction {
                break;
            }
        }
        if self.inputs.has_moved || self.pipeline.store.unlogged_bytes() > 0 {
            self.open.get_or_insert_default();
        }
        let cause = match step {
            Step::Blocked(cause) => return self.close(TaskError::Fatal(cause)),
            Step::Waiting { ref cause } => cause.clone(),
            Step::Taken => None,
        };
        if status.wait_for(cause.or_else(|| self.inputs.waiting_for.clone())).is_err() {
            return self.close(TaskError::Stopped);
        }
        self.inputs.serve()?;
        self.transactions.serve();

        let is_idle = !self.pipeline.is_busy() && self.inputs.is_drained();
        let lifetime = if is_idle { SHORTEST_TRANSACTION } else { TRANSACTION_TIME };
        let time_left =
            self.open.as_ref().map(|open| lifetime.saturating_sub(open.since.elapsed()));
        if time_left == Some(Duration::ZERO) || self.transaction_bytes() > budget.transaction {
            self.commit()?;
            status.progressed();
        } else if !matches!(step, Step::Taken) {
            std::thread::park_timeout(time_left.unwrap_or(TRANSACTION_TIME));
        }
        if self.open.is_none() {
            if is_idle {
                status.progressed();
            }
            self.between_transactions()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Step, TaskError> {
        let packer = &mut self.packer;
        if self.pipeline.is_busy() {
            self.open.get_or_insert_default();
            self.pipeline.resume(&mut |message| packer.push(message, false))?;
            return Ok(Step::Taken);
        }
        let Some((input, item)) = self.inputs.peek()? else {
            return Ok(Step::Waiting { cause: None });
        };
        let mut headers = SmallVec::new();
        let headers_read = item.headers(&mut headers);
        let record = item.record(&input.at.topic, &headers);
        let outcome = match headers_read {
            Ok(()) => {
                self.pipeline.push(input.feed, &record, &mut |message| packer.push(message, false))
            }
            Err(code) => Err(ConvertError::from(BadRecord::new(
                "invalid_headers",
                format!("the headers cannot be read: {code}"),
            ))
            .into()),
        };
        match outcome {
            Ok(Applied::Stale) => {
                warn!(
                    "dropping a late row at {} offset {}: its `sequence.field` is lower than the \
                     stored row's",
                    input.at, record.offset
                );
                self.open.get_or_insert_default().stale += 1;
            }
            Ok(Applied::Done) => {}
            Ok(Applied::NoRow) => {
                self.open.get_or_insert_default().rowless += u64::from(input.is_own)
            }
            Err(PushError::Store(error)) => return Err(error.into()),
            Err(PushError::Convert(ConvertError::Fatal(cause))) => return Ok(Step::Blocked(cause)),
            Err(PushError::Convert(ConvertError::Pending { waiting_for })) => {
                return Ok(Step::Waiting { cause: waiting_for });
            }
            Err(PushError::Convert(ConvertError::Bad(bad))) => {
                let what = format!(
                    "bad record at {} offset {}: {}",
                    input.at,
                    record.offset,
                    printable(&bad.cause)
                );
                let TaskContext { plan, number, .. } = *self.context;
                let is_ours = plan.feeds[input.feed].reports_bad_records
                    && plan.task_of(input.at.partition) == number;
                if self.last_bad.replace(what.clone()).as_ref() != Some(&what) {
                    self.open.get_or_insert_default().bad.extend(is_ours.then_some(bad.kind));
                }
                match plan.connector.errors {
                    ErrorPolicy::Pause => {
                        return Ok(Step::Waiting { cause: Some(format!("paused at a {what}")) });
                    }
                    ErrorPolicy::Stop => {
                        let hint = "To pass it, set errors.policy to skip or dead-letter";
                        return Ok(Step::Blocked(format!("{what}. {hint}")));
                    }
                    _ if !is_ours => {}
                    ErrorPolicy::Skip => warn!("skipping a {what}"),
                    ErrorPolicy::DeadLetter(_) => {
                        warn!("dead-lettering a {what}");
                        packer.push(self.dead_letters.dead_letter(&record, &bad), true);
                    }
                }
            }
        }
        self.open.get_or_insert_default().received += u64::from(input.is_own);
        drop(headers);
        self.inputs.advance();
        Ok(Step::Taken)
    }

    fn transaction_bytes(&self) -> usize {
        self.open
            .as_ref()
            .map_or(0, |open| open.outbox_bytes + self.pipeline.store.unlogged_bytes())
    }

    fn send_packs(&mut self) -> Result<(), TaskError> {
        for pack in self.packer.take_sealed() {
            self.open.get_or_insert_default().outbox_bytes += pack.len();
            self.transactions.send(OwnTopic::Outbox, None, Some(&pack))?;
        }
        Ok(())
    }

    fn send_changes(&mut self) -> Result<(), TaskError> {
        let transactions = &mut self.transactions;
        self.pipeline
            .store
            .log_changes(|key, value| transactions.send(OwnTopic::State, Some(key), value))
    }

    fn commit(&mut self) -> Result<(), TaskError> {
        let TaskContext { plan, member, monitor, status, .. } = *self.context;
        let on_wait = &|cause| status.wait_for(cause);
        self.packer.seal();
        self.send_packs()?;
        self.send_changes()?;
        let group = member.group_metadata();
        let group = group
            .ok_or_else(|| TaskError::Retry(format!("not a member of group {}", plan.group())))?;
        let offsets = self.inputs.note_positions(&mut self.checkpoint);
        self.transactions.send_group_offsets(&offsets, group, on_wait)?;
        self.transactions.flush(on_wait)?;

        // The outbox is growing over its hole, so only the checkpoint can remember that it has one.
        let outbox = self.transactions.tail(OwnTopic::Outbox);
        self.checkpoint.outbox_end = if outbox.is_truncated { i64::MAX } else { outbox.end };
        // Logged last, so the state topic's end is the store's place.
        self.checkpoint.save(&mut self.pipeline.store);
        self.send_changes()?;
        self.transactions.flush(on_wait)?;
        if self.transactions.tail(OwnTopic::State).is_truncated && !outbox.is_truncated {
            return Err(TaskError::Discard(TRUNCATED.into()));
        }
        self.transactions.commit(on_wait)?;
        if outbox.is_truncated {
            return Err(outbox_truncated(plan));
        }

        let left = self.inputs.offsets_to_ends();
        if left < std::mem::replace(&mut self.offsets_to_ends, left) {
            status.gained();
        }
        let open = self.open.take().unwrap_or_default();
        monitor.received(open.received);
        monitor.stale_rows(open.stale);
        monitor.rowless_events(open.rowless);
        open.bad.into_iter().for_each(|kind| monitor.bad(kind));
        Ok(())
    }

    /// A receipt names no leader epoch, so the place takes that of a later look at the log.
    fn save_store(&mut self) -> Result<(), TaskError> {
        let offset = self.transactions.tail(OwnTopic::State).end;
        if self.state_log.end < offset {
            let [state, _] = self.context.own_partitions();
            self.see_state(self.consumer.all_logs(&[state])?[0])?;
        }
        let position = Position { offset, leader_epoch: self.state_log.leader_epoch };
        Ok(StorePosition::now(self.context.topics.state.id, position)
            .save(&mut self.pipeline.store)?)
    }

    fn see_state(&mut self, log: Log) -> Result<(), TaskError> {
        if log.end < self.transactions.tail(OwnTopic::State).end {
            return Err(TaskError::Discard(TRUNCATED.into()));
        }
        self.state_log = log;
        Ok(())
    }

    fn between_transactions(&mut self) -> Result<(), TaskError> {
        let TaskContext { plan, status, budget, .. } = *self.context;
        if self.renewed.elapsed() > RENEWAL_INTERVAL {
            self.inputs.renew_offsets();
            self.commit()?;
            self.save_store()?;
            self.renewed = Instant::now();
        } else if self.pipeline.store.recent_bytes() > budget.recent {
            self.save_store()?;
        }
        if !self.pipeline.is_busy() && self.inputs.is_caught_up() {
            status.caught_up();
        }
        // While Kafka is down there is nothing else to do, and nothing is lost by waiting here.
        while self.refreshed.elapsed() > REFRESH_INTERVAL {
            if plan.client().files_stamp() != self.files_stamp {
                return self.close(TaskError::Retry(
                    "new connections, because a key store has changed".into(),
                ));
            }
            match self.refresh() {
                Ok(None) => self.refreshed = Instant::now(),
                Ok(Some(change)) => {
                    return self
                        .close(TaskError::Retry(format!("a restart of the task, as {change}")));
                }
                Err(TaskError::Retry(cause)) => {
                    let waited = status
                        .wait_for(Some(cause))
                        .and_then(|()| status.pause(Duration::from_millis(500)));
                    waited.or_else(|stopped| self.close(stopped))?;
                    self.inputs.serve()?;
                    self.transactions.serve();
                }
                Err(task_error) => return Err(task_error),
            }
        }
        Ok(())
    }

    /// Gives the change that the task must start again for, if there is one.
    fn refresh(&mut self) -> Result<Option<&'static str>, TaskError> {
        self.context.check_own_topics(&self.consumer)?;
        let topics = self.context.describe_inputs(&self.consumer)?;
        if !topics.iter().eq(self.checkpoint.feeds.iter().map(|feed| &feed.topic)) {
            return Ok(Some("an input topic has changed"));
        }
        self.refresh_logs()
    }

    fn refresh_logs(&mut self) -> Result<Option<&'static str>, TaskError> {
        let own @ [state, outbox] = &self.context.own_partitions();
        let logs = logs_of(&self.consumer, self.inputs.partitions().chain(own))?;
        self.inputs.refresh(&logs);
        self.see_state(logs[state].clone()?)?;
        // A broker that does not know yet that it was deposed says so too. New clients will tell.
        if logs[outbox].clone()?.end < self.checkpoint.outbox_end {
            return Ok(Some("its outbox seems to have lost its end"));
        }
        Ok(self.inputs.can_read_more(&logs).then_some("a partition has a leader again"))
    }

    /// Commits what is done, and leaves the store ready for the next start.
    fn close(&mut self, task_error: TaskError) -> Result<(), TaskError> {
        if self.open.is_some() {
            self.commit()?;
        }
        let is_store_wanted = self.keeps_store || matches!(task_error, TaskError::Retry(_));
        match is_store_wanted.then(|| self.save_store()) {
            // Without Kafka's word the store stays at its last place, which is still true.
            None | Some(Ok(()) | Err(TaskError::Retry(_))) => Err(task_error),
            Some(Err(other)) => Err(other),
        }
    }
}
