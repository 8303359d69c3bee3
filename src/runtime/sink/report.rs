//! What a task tells the log, the probes and the metrics.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::{Input, Shared};
use crate::model::{Awaited, BadRecord, Guarantee, Handling, RunError};
use crate::pulsar::Standing;
use crate::pulsar::reader::Position;
use crate::runtime::tasks::Status;
use crate::runtime::waits::Operation;
use crate::sink::{InputId, Sink, SinkNotice};
use crate::wire::MessageId;

/// Kafka may take this long over a record before that counts as a wait.
const SLOW: Duration = Duration::from_secs(3);

#[derive(smart_default::SmartDefault)]
struct Watched {
    /// Where the partition ended at the start, once it has been subscribed.
    catch_up_end: Option<Position>,
    done: Option<Position>,
    #[default(true)]
    is_active: bool,
    is_removed: bool,
    /// The bad message that it is paused at.
    paused_at: Option<MessageId>,
    #[default(Instant::now())]
    confirmed_at: Instant,
}

impl Watched {
    fn is_caught_up(&self) -> bool {
        let has_passed =
            |catch_up_end: Position| catch_up_end.entry < 0 || self.done >= Some(catch_up_end);
        self.is_removed || self.paused_at.is_some() || self.catch_up_end.is_some_and(has_passed)
    }
}

pub struct Reports<'a> {
    shared: &'a Shared<'a>,
    status: &'a Mutex<Status>,
    /// By [`InputId`].
    inputs: Vec<Watched>,
    /// Why the task is ending.
    pub failure: Option<RunError>,
}

type Which<'a> = (InputId, &'a Input);

impl<'a> Reports<'a> {
    pub fn new(shared: &'a Shared<'a>, status: &'a Mutex<Status>) -> Self {
        status.lock().waits.clear(Operation::Task);
        Self { shared, status, inputs: Vec::new(), failure: None }
    }

    pub fn added(&mut self, input: &Input) {
        self.inputs.push(Watched::default());
        self.shared.monitor.lag_unknown(&input.at());
    }

    pub fn removed(&mut self, (id, input): Which) {
        self.inputs[id].is_removed = true;
        self.shared.monitor.release(&input.at());
        self.status
            .lock()
            .waits
            .retain(|it| ![Operation::Consumer(id), Operation::Message(id)].contains(&it));
    }

    pub fn opened(&mut self, id: InputId, catch_up_end: Position) {
        (self.inputs[id].catch_up_end, self.inputs[id].paused_at) = (Some(catch_up_end), None);
        self.status
            .lock()
            .waits
            .retain(|it| ![Operation::Consumer(id), Operation::Message(id)].contains(&it));
    }

    pub fn closed(&mut self, (id, input): Which, cause: RunError) {
        self.inputs[id].is_active = true;
        self.shared.monitor.reconnected();
        self.shared.monitor.lag_unknown(&input.at());
        self.status.lock().waits.set_error(Operation::Consumer(id), cause);
    }

    /// Only the instance that gets a partition's messages reports its lag.
    pub fn set_active(&mut self, (id, input): Which, is_active: bool) {
        self.inputs[id].is_active = is_active;
        if !is_active {
            self.shared.monitor.release(&input.at());
        }
    }

    pub fn measured(&mut self, (id, input): Which, Standing { last, done, backlog }: Standing) {
        done.into_iter().for_each(|done| self.acknowledged(id, done));
        let ordinal = |it: Position| it.ledger.saturating_mul(1 << 32).saturating_add(it.entry);
        if let Some(entries) = backlog.filter(|_| self.inputs[id].is_active) {
            let done = done.filter(|_| entries > 0).unwrap_or(last);
            self.shared.monitor.backlog(&input.at(), entries, (ordinal(done), ordinal(last)));
        }
    }

    pub fn acknowledged(&mut self, id: InputId, through: Position) {
        let before = self.inputs[id].done;
        self.inputs[id].done = before.max(Some(through));
        if before.is_some_and(|before| before < through) {
            let mut status = self.status.lock();
            status.gained_at = Some(Instant::now());
            status.waits.retain(|it| !matches!(it, Operation::Restart | Operation::CatchUp));
        }
    }

    pub fn notice(&mut self, (id, input): Which, notice: SinkNotice) {
        let place = |message: MessageId| {
            format!("message {} of {}", message.text(input.number), input.route.input)
        };
        match notice {
            SinkNotice::Bad(message, bad, handling) => {
                self.bad((id, input), (message, &place(message)), &bad, handling)
            }
            SinkNotice::Failed(message, cause) => {
                self.failure =
                    Some(RunError::stop(format!("cannot write {}: {cause}", place(message))));
            }
            SinkNotice::Waiting(cause) => {
                self.status.lock().waits.set(Operation::Message(id), cause)
            }
            SinkNotice::Resumed => {
                self.inputs[id].paused_at = None;
                self.status.lock().waits.clear(Operation::Message(id));
            }
            SinkNotice::Unproven(position) => warn!(
                "the stored position {position} is not of this {}, which has been made anew or is on \
                 another cluster. All that the subscription holds is written",
                input.partition
            ),
        }
    }

    fn bad(
        &mut self,
        (id, input): Which,
        (message, place): (MessageId, &str),
        bad: &BadRecord,
        handling: Handling,
    ) {
        let (at, cause) = (input.at(), bad.kind);
        if self.inputs[id].paused_at != Some(message) {
            self.shared.monitor.count(&at.topic, |it| {
                *it.bad.entry(cause).or_default() += 1;
                it.skipped += u64::from(handling == Handling::Skipped);
            });
        }
        let (text, hint) = (format!("bad {place}: {bad}"), bad.hint());
        let (topic, partition) = (at.topic, at.partition);
        match handling {
            Handling::Skipped => warn!(topic, partition, cause, "skipped the {text}"),
            Handling::DeadLettered => warn!(topic, partition, cause, "dead-lettered the {text}"),
            Handling::Stopped if self.shared.sink.guarantee == Guarantee::AtMostOnce => {
                let loss = "Under ATMOST_ONCE, it and what was fetched behind it are acknowledged, and lost";
                self.failure = Some(RunError::stop(format!("{text}. {loss}. {hint}")))
            }
            Handling::Stopped => self.failure = Some(RunError::stop(format!("{text}. {hint}"))),
            Handling::Excessive(excess) => {
                self.failure = Some(RunError::stop(format!("{text}. {excess}")))
            }
            Handling::Paused => {
                self.inputs[id].paused_at = Some(message);
                let wait =
                    RunError::retry(format!("paused at the {text}")).awaiting(Awaited::Record);
                self.status.lock().waits.set_error(Operation::Message(id), wait);
            }
        }
    }

    pub fn count(&mut self, core: &mut Sink, inputs: &[(Input, usize)]) {
        let monitor = self.shared.monitor;
        for (id, (input, _)) in inputs.iter().enumerate() {
            let progress = core.take_progress(id);
            if progress.written > 0 || !core.awaits_kafka(id) {
                self.inputs[id].confirmed_at = Instant::now();
            }
            if progress == Default::default() {
                continue;
            }
            let topic = &*input.at().topic;
            monitor.received(topic, progress.received);
            monitor.count(topic, |it| it.replayed += progress.replayed);
            if progress.written > 0 {
                monitor.written(
                    [(topic, progress.written)],
                    progress.written_bytes,
                    progress.latency,
                );
            }
        }
        monitor.in_flight(core.bytes_in_flight() as u64);
    }

    /// `silence` is what may explain why Kafka confirms nothing.
    pub fn publish(&self, core: &Sink, inputs: &[(Input, usize)], silence: Option<String>) {
        let (Shared { run, sink, .. }, status) = (self.shared, &mut *self.status.lock());
        let slow = self.inputs.iter().position(|it| it.confirmed_at.elapsed() > SLOW);
        let cause = slow.map(|id| {
            let (servers, topic) =
                (sink.kafka.bootstrap_servers(), &inputs[id].0.route.kafka_topic);
            let why = silence
                .as_deref()
                .unwrap_or("the topic may lack a leader, or replicas that are in sync");
            format!("Kafka at {servers} confirms no record of topic {topic}: {why}")
        });
        status.waits.set_or_clear(Operation::Confirmation, cause);
        if self.inputs.iter().all(|it| it.catch_up_end.is_some() || it.is_removed) {
            status.starting = None;
        }
        let is_caught_up = self.inputs.iter().all(Watched::is_caught_up) && !core.is_busy();
        status.is_caught_up =
            is_caught_up && !core.is_ending() && !status.waits.has(Operation::Leader);
        if is_caught_up {
            status.waits.retain(|it| !matches!(it, Operation::Restart | Operation::CatchUp));
        } else if run.process.until_caught_up {
            let cause =
                format!("the backlog of subscription {}, which does not shrink", sink.subscription);
            status.waits.set_quietly(Operation::CatchUp, RunError::retry(cause));
        }
        let paused = (0..self.inputs.len())
            .filter(|id| status.is_caught_up && self.inputs[*id].paused_at.is_some());
        if let Some(cause) =
            paused.into_iter().find_map(|id| status.waits.cause_of(Operation::Message(id)))
        {
            run.fall_short(cause.into());
        }
    }
}
