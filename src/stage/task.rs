//! One task: it takes over its state, then turns records into transactions until it is stopped.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tracing::{info, warn};

use super::admin;
use super::assignment::Assignment;
use super::checkpoint::Checkpoint;
use super::directory::Directory;
use super::halt::Halt;
use super::inputs::Inputs;
use super::outbox::Packer;
use super::pipeline::{Pipeline, PushError};
use super::restore::{Place, restore};
use super::transaction::Transactions;
use crate::config::ErrorPolicy;
use crate::kafka::{Probe, TopicInfo};
use crate::message::{ConvertError, Converter};
use crate::record::BadRecord;
use crate::table::{Applied, StateKey};
use crate::text::printable;

/// While records keep coming, a transaction takes this long. Its commit costs a few round trips.
const TRANSACTION_TIME: Duration = Duration::from_millis(200);
/// When they do not, a transaction is still given this long to fill.
const SHORTEST_TRANSACTION: Duration = Duration::from_millis(10);
const STEPS_BETWEEN_CLOCKS: usize = 256;
const SURVEY_INTERVAL: Duration = Duration::from_secs(3);
/// Kafka expires the offsets of topics that a group does not subscribe to, unless they are
/// committed again. The local store's age is renewed at the same time.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Task<'a> {
    assignment: &'a Assignment<'a>,
    keeps_store: bool,
    probe: Probe,
    files_stamp: u64,
    inputs: Inputs<'a>,
    pipeline: Pipeline,
    dead_letters: Converter,
    packer: Packer,
    transactions: Transactions,
    checkpoint: Checkpoint,
    open: Option<Open>,
    surveyed: Instant,
    renewed: Instant,
}

/// The transaction in progress. Its counts are reported once it is committed.
struct Open {
    since: Instant,
    outbox_bytes: usize,
    received: u64,
    stale: u64,
    bad: Vec<&'static str>,
}

impl Default for Open {
    fn default() -> Self {
        Self { since: Instant::now(), outbox_bytes: 0, received: 0, stale: 0, bad: Vec::new() }
    }
}

enum Step {
    Taken,
    /// Nothing can be done until Kafka or the registry answers.
    Waiting {
        for_registry: Option<String>,
    },
    /// The next record cannot be passed. All before it can still be committed.
    Blocked(String),
}

impl<'a> Task<'a> {
    pub fn open(assignment: &'a Assignment<'a>, directory: &Directory) -> Result<Self, Halt> {
        let Assignment { plan, number, topics, status, .. } = *assignment;
        let files_stamp = plan.client().files_stamp();
        let probe = admin::probe(plan)?;
        let input_topics = assignment.describe_inputs(&probe)?;
        let transactions =
            Transactions::new(plan.client(), &plan.names.transactional_id(number), number)?;
        transactions.fence(&|cause| status.wait_for(cause))?;
        assignment.check_own_topics(&probe)?;
        let store = restore(assignment, directory)?;

        let partitions = input_topics.iter().flat_map(TopicInfo::each_partition);
        let own: BTreeSet<_> =
            partitions.filter(|at| plan.task_of(at.partition) == number).collect();
        let group = probe.own_committed(&Vec::from_iter(own))?;
        let stored = Checkpoint::load(&store)?;
        let checkpoint =
            Checkpoint::resume(plan, number, stored, input_topics, topics.outbox.id, &group)?;
        let (formats, metadata) = (&plan.connector.formats, plan.connector.metadata);
        let mut task = Self {
            assignment,
            keeps_store: !directory.is_temporary,
            probe,
            files_stamp,
            inputs: Inputs::open(assignment, &checkpoint)?,
            pipeline: Pipeline::new(plan, assignment.registry, store)?,
            dead_letters: Converter::new(formats, metadata, None, "", std::thread::current()),
            packer: Packer::new(plan.owner_mark()),
            transactions,
            checkpoint,
            open: None,
            surveyed: Instant::now(),
            renewed: Instant::now(),
        };
        // Where it starts is settled before anything is read.
        task.commit()?;
        task.inputs.survey(&task.probe)?;
        info!("task {number} is running");
        Ok(task)
    }

    pub fn run(mut self) -> Halt {
        loop {
            if let Err(halt) = self.turn() {
                return halt;
            }
        }
    }

    fn turn(&mut self) -> Result<(), Halt> {
        let Assignment { status, budget, .. } = *self.assignment;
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
        let for_registry = match step {
            Step::Blocked(cause) => return self.close(Halt::Fatal(cause)),
            Step::Waiting { ref for_registry } => for_registry.clone(),
            Step::Taken => None,
        };
        if status.wait_for(for_registry).is_err() {
            return self.close(Halt::Stopped);
        }
        self.inputs.serve()?;
        self.transactions.serve();

        let is_idle = !self.pipeline.is_busy() && self.inputs.is_drained();
        let lifetime = if is_idle { SHORTEST_TRANSACTION } else { TRANSACTION_TIME };
        let time_left =
            self.open.as_ref().map(|open| lifetime.saturating_sub(open.since.elapsed()));
        if time_left == Some(Duration::ZERO) || self.transaction_bytes() > budget.transaction {
            self.commit()?;
        } else if !matches!(step, Step::Taken) {
            std::thread::park_timeout(time_left.unwrap_or(TRANSACTION_TIME));
        }
        if self.open.is_none() {
            self.between_transactions()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Step, Halt> {
        let packer = &mut self.packer;
        if self.pipeline.is_busy() {
            self.open.get_or_insert_default();
            self.pipeline.resume(&mut |message| packer.push(message, false))?;
            return Ok(Step::Taken);
        }
        let Some((lane, item)) = self.inputs.peek()? else {
            return Ok(Step::Waiting { for_registry: None });
        };
        let mut headers = SmallVec::new();
        let headers_read = item.headers(&mut headers);
        let record = item.record(&lane.at.topic, &headers);
        let outcome = match headers_read {
            Ok(()) => {
                self.pipeline.push(lane.feed, &record, &mut |message| packer.push(message, false))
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
                    lane.at, record.offset
                );
                self.open.get_or_insert_default().stale += 1;
            }
            Ok(_) => {}
            Err(PushError::Store(error)) => return Err(error.into()),
            Err(PushError::Convert(ConvertError::Fatal(cause))) => return Ok(Step::Blocked(cause)),
            Err(PushError::Convert(ConvertError::Pending { waiting_for })) => {
                return Ok(Step::Waiting { for_registry: waiting_for });
            }
            Err(PushError::Convert(ConvertError::Bad(bad))) => {
                let what = format!(
                    "bad record at {} offset {}: {}",
                    lane.at,
                    record.offset,
                    printable(&bad.cause)
                );
                let Assignment { plan, number, .. } = *self.assignment;
                let is_ours = plan.feeds[lane.feed].reports_bad_records
                    && plan.task_of(lane.at.partition) == number;
                self.open.get_or_insert_default().bad.extend(is_ours.then_some(bad.kind));
                match plan.connector.errors {
                    ErrorPolicy::Stop => {
                        let cure = "To pass it, set errors.policy to skip or dead-letter";
                        return Ok(Step::Blocked(format!("{what}. {cure}")));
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
        self.open.get_or_insert_default().received += u64::from(lane.is_own);
        drop(headers);
        self.inputs.advance();
        Ok(Step::Taken)
    }

    fn transaction_bytes(&self) -> usize {
        self.open
            .as_ref()
            .map_or(0, |open| open.outbox_bytes + self.pipeline.store.unlogged_bytes())
    }

    fn send_packs(&mut self) -> Result<(), Halt> {
        for pack in self.packer.take_sealed() {
            self.open.get_or_insert_default().outbox_bytes += pack.len();
            self.transactions.send(&self.assignment.plan.names.outbox, None, Some(&pack), false)?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Halt> {
        let Assignment { plan, member, monitor, status, .. } = *self.assignment;
        self.packer.seal();
        self.send_packs()?;
        let mirrored = self.inputs.note_positions(&mut self.checkpoint);
        // Saved last, so it is logged last, and its offset is the store's place.
        self.checkpoint.save(&mut self.pipeline.store);
        let last = StateKey::checkpoint();
        self.pipeline.store.log_changes(|key, value| {
            self.transactions.send(&plan.names.state, Some(key), value, *key == *last)
        })?;
        let group = member.group_metadata();
        let group =
            group.ok_or_else(|| Halt::Retry(format!("not a member of group {}", plan.group())))?;
        self.transactions.commit(mirrored, group, &|cause| status.wait_for(cause))?;

        let open = self.open.take().unwrap_or_default();
        monitor.received(open.received);
        monitor.stale_rows(open.stale);
        open.bad.into_iter().for_each(|kind| monitor.bad(kind));
        Ok(())
    }

    fn save_store(&mut self) -> Result<(), Halt> {
        let place =
            Place::now(self.assignment.topics.state.id, self.transactions.tracked_offset() + 1);
        Ok(place.save(&mut self.pipeline.store)?)
    }

    fn between_transactions(&mut self) -> Result<(), Halt> {
        let Assignment { plan, status, budget, .. } = *self.assignment;
        if self.renewed.elapsed() > RENEWAL_INTERVAL {
            self.commit()?;
            self.save_store()?;
            self.renewed = Instant::now();
        } else if self.pipeline.store.recent_bytes() > budget.recent {
            self.save_store()?;
        }
        if !self.pipeline.is_busy() && self.inputs.has_reached_goals() {
            status.caught_up();
        }
        // While Kafka is down there is nothing else to do, and nothing is lost by waiting here.
        while self.surveyed.elapsed() > SURVEY_INTERVAL {
            if plan.client().files_stamp() != self.files_stamp {
                return self
                    .close(Halt::Retry("new connections, because a key store has changed".into()));
            }
            match self.survey() {
                Ok(true) => self.surveyed = Instant::now(),
                Ok(false) => return self.close(Halt::Retry("an input topic has changed".into())),
                Err(Halt::Retry(cause)) => {
                    let waited = status
                        .wait_for(Some(cause))
                        .and_then(|()| status.pause(Duration::from_millis(500)));
                    waited.or_else(|stopped| self.close(stopped))?;
                    self.inputs.serve()?;
                    self.transactions.serve();
                }
                Err(halt) => return Err(halt),
            }
        }
        Ok(())
    }

    /// Whether the inputs are still the topics that the task started with.
    fn survey(&mut self) -> Result<bool, Halt> {
        self.assignment.check_own_topics(&self.probe)?;
        let topics = self.assignment.describe_inputs(&self.probe)?;
        if !topics.iter().eq(self.checkpoint.feeds.iter().map(|feed| &feed.topic)) {
            return Ok(false);
        }
        self.inputs.survey(&self.probe).map(|()| true)
    }

    /// Commits what is done, and leaves the store ready for the next start.
    fn close(&mut self, halt: Halt) -> Result<(), Halt> {
        if self.open.is_some() {
            self.commit()?;
        }
        if self.inputs.has_gaps() {
            self.inputs.survey(&self.probe).ok();
        }
        if self.keeps_store || matches!(halt, Halt::Retry(_)) {
            self.save_store()?;
        }
        Err(halt)
    }
}
