//! One task of a changelog or join: it takes over its state, and turns records into transactions.
//!
//! ```text
//! inputs ─▶ task ─▶ one transaction { changed rows, positions, outputs } ─▶ outbox ─▶ the bridge
//! ```
//!
//! Outputs cannot go straight to Pulsar. A replay of the inputs may interleave otherwise, or find
//! them compacted, and would then contradict what Pulsar already has.

mod checkpoint;
mod commit;
mod error;
mod finisher;
mod outbox;
mod pipeline;
mod protocol;
mod replay;
#[cfg(test)]
mod simulation;
mod streaks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

pub use self::checkpoint::{Progress, TaskCheckpoint, is_tables, may_trim_below};
pub use self::error::{START_AFRESH, TaskError};
pub use self::outbox::Outbox;
use self::outbox::Packer;
pub use self::pipeline::Preview;
use self::pipeline::{Pipeline, PushError};
use self::protocol::Result;
pub use self::protocol::{Budget, Counts, Inputs, OwnTopic, OwnTopics, Step, Transactions};
use self::streaks::Streaks;
use super::{Applied, Plan, Store};
use crate::convert::message::{ConvertError, Converter};
use crate::model::rules::Rule;
use crate::model::text::printable;
use crate::model::{
    Awaited, BadPlace, BadRecord, Handling, Log, Record, RunError, SchemaLookup, TopicInfo,
};

/// While records keep coming, a transaction takes this long. Its commit costs a few round trips.
const TRANSACTION_TIME: Duration = Duration::from_millis(500);
/// When they do not, a transaction is still given this long to fill.
const SHORTEST_TRANSACTION: Duration = Duration::from_millis(10);
const STEPS_A_TURN: usize = 256;
/// Kafka expires the offsets of topics that a group does not subscribe to, unless they are
/// committed again. The local store's age is renewed at the same time.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct TaskSetup<'a> {
    pub plan: &'a Plan,
    pub number: i32,
    pub topics: &'a OwnTopics,
    pub registry: Option<Arc<dyn SchemaLookup>>,
    pub budget: Budget,
}

pub struct Task<'a> {
    setup: TaskSetup<'a>,
    pipeline: Pipeline,
    dead_letters: Converter,
    packer: Packer,
    pub checkpoint: TaskCheckpoint,
    /// It had no state when it started.
    pub is_new: bool,
    /// By [`OwnTopic`]: past the last record that Kafka is known to have taken.
    ends: [i64; 2],
    /// By [`OwnTopic`]: the marker of a commit follows that record.
    has_marker: [bool; 2],
    /// As last seen.
    state_log: Log,
    /// The work that is not committed yet.
    open: Option<Open>,
    /// Of each transaction, by feed, for the owner to take.
    pub committed: Vec<BTreeMap<usize, Counts>>,
    /// A record at which the task is paused is counted once.
    last_bad: Option<BadPlace>,
    streaks: Streaks,
    /// One moment on both clocks: the second is the time since 1970.
    started: (Instant, Duration),
    /// `None` makes the next transaction give the group every offset, changed or not.
    renewed: Option<Instant>,
}

#[derive(Default)]
struct Open {
    /// Set at the end of the turn.
    since: Option<Instant>,
    sent_bytes: usize,
    counts: BTreeMap<usize, Counts>,
}

impl<'a> Task<'a> {
    /// `inputs` has the topic of each feed. The owner reads on from [`Self::checkpoint`].
    pub fn start(
        setup: TaskSetup<'a>,
        inputs: Vec<TopicInfo>,
        mut store: Store,
        kafka: &mut impl Transactions,
        started: (Instant, Duration),
    ) -> Result<Self> {
        let TaskSetup { plan, number, topics, .. } = setup;
        let early = (!Rule::FenceBeforeReading.holds()).then(|| kafka.log(OwnTopic::State));
        kafka.fence()?;
        let partitions = inputs.iter().flat_map(TopicInfo::each_partition);
        let own = BTreeSet::from_iter(partitions.filter(|at| plan.task_of(at.partition) == number));
        // Before the state, which a later owner may add to meanwhile, and so never ahead of it.
        let group = kafka.offsets(&Vec::from_iter(own))?;
        let state_log = early.unwrap_or_else(|| kafka.log(OwnTopic::State))?;
        replay::replay_state(&setup, &mut store, kafka, state_log.end, started.1)?;
        let stored = TaskCheckpoint::load(&store)?;
        let is_new = stored.is_none();
        let checkpoint =
            TaskCheckpoint::resume(plan, number, stored, inputs, topics.outbox.id, &group)?;
        Ok(Self {
            ends: [state_log.end, checkpoint.find_last_pack(plan, kafka)?.end],
            has_marker: [false; 2],
            streaks: Streaks::load(&store, &checkpoint)?,
            pipeline: Pipeline::new(plan, setup.registry.clone(), store)?,
            dead_letters: Converter::new(&plan.formats, plan.metadata, None, ""),
            packer: Packer::new(plan.owner_id()),
            setup,
            checkpoint,
            is_new,
            state_log,
            open: None,
            committed: Vec::new(),
            last_bad: None,
            started,
            renewed: None,
        })
    }

    /// Takes some records, and commits if that is due. Returns how the last step went.
    pub fn turn(
        &mut self,
        now: Instant,
        inputs: &mut impl Inputs,
        kafka: &mut impl Transactions,
    ) -> Result<Step> {
        // Where it starts is settled before anything is read.
        if self.renewed.is_none() {
            self.commit(now, inputs, kafka)?;
        }
        let mut step = Step::Taken;
        for _ in 0..STEPS_A_TURN {
            if self.pipeline.is_busy() {
                self.open.get_or_insert_default();
                self.pipeline.resume(&mut |message| self.packer.push(message, false))?;
            } else {
                step = inputs.next(|feed, record, flaw| self.take(feed, record, flaw))?;
            }
            self.send_ahead(kafka)?;
            if !matches!(step, Step::Taken) || self.is_full() {
                break;
            }
        }
        if let Some(open) = self.uncommitted(inputs) {
            open.since.get_or_insert(now);
        }
        if self.poll_timeout(inputs).is_some_and(|due| due <= now) || self.is_full() {
            self.commit(now, inputs, kafka)?;
        }
        if self.open.is_none() {
            if self.renewed.take_if(|then| now - *then > RENEWAL_INTERVAL).is_some() {
                self.commit(now, inputs, kafka)?;
                self.save_store(now, kafka)?;
            } else if self.pipeline.store.recent_bytes() > self.setup.budget.recent {
                self.save_store(now, kafka)?;
            }
        }
        Ok(step)
    }

    /// When the open transaction is due, if there is one.
    pub fn poll_timeout(&self, inputs: &impl Inputs) -> Option<Instant> {
        let is_idle = !self.is_busy() && inputs.is_drained();
        let lifetime = if is_idle { SHORTEST_TRANSACTION } else { TRANSACTION_TIME };
        Some(self.open.as_ref()?.since? + lifetime)
    }

    /// Whether the last record has outputs still to come.
    pub fn is_busy(&self) -> bool {
        self.pipeline.is_busy()
    }

    fn uncommitted(&mut self, inputs: &mut impl Inputs) -> Option<&mut Open> {
        if inputs.take_moved() || self.pipeline.store.unlogged_bytes() > 0 {
            self.open.get_or_insert_default();
        }
        self.open.as_mut()
    }

    fn is_full(&self) -> bool {
        let bytes = |open: &Open| open.sent_bytes + self.pipeline.store.unlogged_bytes();
        self.open.as_ref().map_or(0, bytes) > self.setup.budget.transaction
    }

    fn counts(&mut self, feed: usize) -> &mut Counts {
        self.open.get_or_insert_default().counts.entry(feed).or_default()
    }

    fn take(&mut self, feed: usize, record: &Record, flaw: Option<BadRecord>) -> Result<Step> {
        let is_own = self.setup.plan.speaks_for(self.setup.number, feed, record.partition);
        let applied = match flaw {
            Some(bad) => Err(PushError::Convert(bad.into())),
            None => self.pipeline.push(feed, record, &mut |it| self.packer.push(it, false)),
        };
        if applied.is_ok() {
            self.streaks.end((feed, record.partition));
        }
        match applied {
            Ok(Applied::Done) => {}
            Ok(Applied::Stale) => {
                let why = "its `sequence.field` is lower than the stored row's";
                warn!("dropping a late row at {}: {why}", record.place());
                self.counts(feed).stale += 1;
            }
            Ok(Applied::NoRow) => self.counts(feed).rowless += u64::from(is_own),
            Err(PushError::Store(error)) => return Err(error.into()),
            Err(PushError::Convert(ConvertError::Fatal(why))) => {
                return Err(TaskError::Format(why));
            }
            Err(PushError::Convert(ConvertError::Pending { waiting_for })) => {
                let wait = |cause| RunError::retry(cause).awaiting(Awaited::Registry);
                return Ok(Step::Waits(waiting_for.map(wait)));
            }
            Err(PushError::Convert(ConvertError::Bad(bad))) => {
                if let Some(pause) = self.take_bad(feed, record, &bad)? {
                    return Ok(Step::Waits(Some(pause)));
                }
            }
        }
        self.counts(feed).received += u64::from(is_own);
        Ok(Step::Taken)
    }

    /// Returns why the task is paused, if the policy says so.
    fn take_bad(
        &mut self,
        feed: usize,
        record: &Record,
        bad: &BadRecord,
    ) -> Result<Option<RunError>> {
        let (TaskSetup { plan, number, .. }, place) = (&self.setup, bad.place(record));
        let (plan, cause) = (*plan, bad.kind);
        let what = format!("bad record at {}: {}", record.place(), printable(&bad.cause));
        let is_ours =
            plan.feeds[feed].reports_bad_records && plan.task_of(record.partition) == *number;
        if self.last_bad.replace(place.clone()).as_ref() != Some(&place) {
            self.counts(feed).bad.extend(is_ours.then(|| place.clone()));
        }
        let Record { topic, partition, offset, .. } = *record;
        match self.streaks.meet((feed, partition), offset, plan) {
            Handling::Paused => {
                let pause =
                    RunError::retry(format!("paused at a {what}")).awaiting(Awaited::Record);
                return Ok(Some(pause.at(Some(place))));
            }
            Handling::Stopped => {
                return Err(TaskError::BadRecord(format!("{what}. {}", bad.hint()), place));
            }
            Handling::Excessive(excess) => {
                return Err(TaskError::BadRecord(format!("{what}. {excess}"), place));
            }
            _ if !is_ours => {}
            Handling::Skipped => {
                self.counts(feed).skipped += 1;
                warn!(topic, partition, offset, cause, "skipping a {what}");
            }
            Handling::DeadLettered => {
                warn!(topic, partition, offset, cause, "dead-lettering a {what}");
                self.packer.push(self.dead_letters.dead_letter(record, bad), true);
            }
        }
        Ok(None)
    }
}
