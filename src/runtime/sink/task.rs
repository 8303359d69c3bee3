//! One task's thread: it gives a [`Sink`] its clients and the time.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use tracing::info;

use super::consumers::{Consumers, News};
use super::letters::Letters;
use super::output::{Failure, TaskOutput, Writer};
use super::report::Reports;
use super::{Input, Shared, SinkTopics, Translator, losses, of_pulsar, positions};
use crate::kafka::{self, Producer, StandaloneConsumer, Transactional};
use crate::model::{ErrorClass, Guarantee, RunError, TopicName, TopicPartition};
use crate::pulsar::Heard;
use crate::pulsar::reader::Position;
use crate::registry::Registrar;
use crate::runtime::supervisor::{PANICKED, keep_running};
use crate::runtime::tasks::Status;
use crate::runtime::throttle::Allowance;
use crate::runtime::waits::Operation;
use crate::sink::{Caution, Checkpoint, Command, Event, InputId, InputSettings, Limits, Sink};

const TICK: Duration = Duration::from_millis(100);
/// Kafka's receipts wake no thread.
const BUSY_TICK: Duration = Duration::from_millis(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long one Kafka topic may hold up a transaction that others are in, and how long it is then
/// left out.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);
const REST: Duration = Duration::from_secs(30);
/// Kafka's default limit on a batch is just above this.
const BATCH_BYTES: usize = 1_000_000;

/// What one start of a task leaves for the next.
#[derive(Default)]
struct Carryover {
    caution: Caution,
    /// Kafka topics that are left out until then.
    resting: HashMap<String, Instant>,
    /// Where each partition ended when it was first seen.
    catch_up_ends: HashMap<TopicName, Position>,
}

pub fn run(shared: &Shared, number: i32, status: &Mutex<Status>) -> Result<(), RunError> {
    status.lock().starting = Some("its partitions to start".into());
    let (mut carryover, began) = (Carryover::default(), Cell::new(Instant::now()));
    let attempt = |_| {
        let mut attempt = Attempt::new(shared, (number, status), (&mut carryover, &began))?;
        let outcome = attempt.run();
        attempt.close(outcome)
    };
    let goes_on = |cause: &RunError| {
        let mut status = status.lock();
        status.waits.set_quietly(Operation::Restart, cause.clone());
        Ok(status.beat())
    };
    let outcome = keep_running(attempt, goes_on).map(drop);
    // The lag of a task that has failed is still the last that is known.
    let inputs = shared.topics.lock().clone();
    let own = inputs.inputs.iter().filter(|it| outcome.is_ok() && it.task(shared.tasks) == number);
    own.for_each(|input| shared.monitor.release(&input.at()));
    outcome
}

/// One start of a task, with a producer of its own.
struct Attempt<'a> {
    shared: &'a Shared<'a>,
    status: &'a Mutex<Status>,
    carryover: &'a mut Carryover,
    /// The task's partition of the positions topic.
    at: TopicPartition,
    stored: HashMap<String, Checkpoint>,
    /// Of each input's position.
    keys: Vec<String>,
    /// When the call that Kafka may keep waiting began.
    call_began: &'a Cell<Instant>,
    core: Sink,
    consumers: Consumers,
    output: TaskOutput<'a>,
    reports: Reports<'a>,
    topics: Option<Arc<SinkTopics>>,
    /// The inputs that are being read.
    ids: HashMap<TopicName, InputId>,
    translators: HashMap<TopicName, usize>,
    targets: HashMap<String, usize>,
    files_stamp: u64,
    measure_at: Instant,
    ending_since: Option<Instant>,
}

impl<'a> Attempt<'a> {
    fn new(
        shared: &'a Shared<'a>,
        (number, status): (i32, &'a Mutex<Status>),
        (carryover, call_began): (&'a mut Carryover, &'a Cell<Instant>),
    ) -> Result<Self, RunError> {
        let (Shared { run, sink, session, .. }, now) = (shared, Instant::now());
        let (at, files_stamp) = (
            TopicPartition { topic: sink.positions_topic(), partition: number },
            sink.kafka.files_stamp(),
        );
        let writer = open_writer(shared, (number, status), call_began)?;
        let (stored, priority) = match &writer {
            Writer::Plain(_) => (HashMap::new(), 0),
            Writer::Transactional(writer) => {
                call_began.set(now);
                writer.fence().map_err(Failure::Kafka)?;
                let consumer = StandaloneConsumer::new(&sink.kafka, &sink.group(), 0)?;
                // The newest owner gets the messages, though a fenced one may still be connected.
                let clock = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 2;
                (
                    positions::read(&consumer, &at)?,
                    (i64::from(i32::MAX) - clock as i64).max(1) as i32,
                )
            }
        };
        let memory = run.process.memory_a_member * sink.parallelism / shared.tasks as usize;
        let limits = Limits {
            budget: (memory / 6).clamp(1, 16 << 20),
            prefetch: (memory / 16).clamp(1, 8 << 20),
        };
        let name = format!("kafka2pulsar-{}-{number}", shared.instance).into();
        Ok(Self {
            core: Sink::new(now, sink.guarantee, limits, std::mem::take(&mut carryover.caution)),
            consumers: Consumers::new(
                sink,
                (name, priority),
                (session, &run.process.tokio),
                4 * limits.prefetch,
            ),
            output: TaskOutput {
                writer,
                letters: Letters::new(session.clone()),
                inputs: Vec::new(),
                translators: Vec::new(),
                allowance: Allowance::new(run.throttle.clone()),
                failure: None,
                record: Default::default(),
            },
            reports: Reports::new(shared, status),
            shared,
            status,
            carryover,
            at,
            stored,
            keys: Vec::new(),
            call_began,
            topics: None,
            ids: HashMap::new(),
            translators: HashMap::new(),
            targets: HashMap::new(),
            files_stamp,
            measure_at: now,
            ending_since: None,
        })
    }

    /// Returns `Ok` once it has been asked to stop, and all that it took is settled.
    fn run(&mut self) -> Result<(), Failure> {
        let most = if self.shared.run.throttle.is_some() { 16 } else { 2048 };
        let mut tick_at = Instant::now();
        loop {
            let now = Instant::now();
            while let Some((id, news)) = self.consumers.next() {
                self.hear(now, id, news)?;
            }
            self.take_receipts(now);
            if now >= tick_at {
                self.tick(now)?;
                tick_at = now + TICK;
            }
            self.core.handle(now, Event::Timeout);
            self.consumers.holds(self.core.bytes_queued());
            self.run_commands()?;

            let resumes_at = self.output.allowance.resumes_at();
            let is_busy =
                resumes_at.is_none() && self.core.take(Instant::now(), most, &mut self.output);
            self.output.failure.take().map_or(Ok(()), Err)?;
            self.core.handle(Instant::now(), Event::Timeout);
            self.run_commands()?;
            if self.core.has_ended() {
                return self.reports.failure.take().map_or(Ok(()), |it| Err(it.into()));
            } else if !is_busy && !self.push() {
                let is_prompt = self.core.is_busy() || resumes_at.is_some();
                std::thread::park_timeout(if is_prompt { BUSY_TICK } else { TICK });
            }
        }
    }

    fn close(mut self, outcome: Result<(), Failure>) -> Result<(), RunError> {
        self.take_receipts(Instant::now());
        self.reports.count(&mut self.core, &self.output.inputs);
        let (mut refusal, mut stalled) = (None, Vec::new());
        if let Err(Failure::Kafka(error)) = &outcome {
            self.shared.monitor.reconnected();
            refusal =
                error.is_about_a_record().then(|| format!("Kafka refuses its record: {error}"));
            let inputs = self.output.inputs.iter().enumerate();
            let unconfirmed =
                inputs.filter(|(id, _)| refusal.is_none() && self.core.awaits_kafka(*id));
            stalled.extend(unconfirmed.map(|(_, (input, _))| input.route.kafka_topic.clone()));
        }
        if self.call_began.get().elapsed() > TRANSACTION_TIMEOUT
            && self.targets.keys().any(|it| !stalled.contains(it))
        {
            self.carryover
                .resting
                .extend(stalled.into_iter().map(|topic| (topic, Instant::now() + REST)));
        }
        self.shared.run.bad_runs.lock().extend(self.core.bad_runs());
        self.carryover.caution = self.core.into_caution(refusal);
        let mut status = self.status.lock();
        status.waits.retain(|it| it == Operation::Restart);
        status.is_caught_up = false;
        self.reports.failure.or(outcome.err().map(RunError::from)).map_or(Ok(()), Err)
    }

    fn push(&self) -> bool {
        self.output.writer.producer().push(self.shared.sink.producer.linger)
    }

    fn take_receipts(&mut self, now: Instant) {
        for (tag, records) in self.output.receipts() {
            self.core.handle(now, Event::Confirmed { tag, records });
        }
    }

    fn hear(&mut self, now: Instant, input: InputId, news: News) -> Result<(), RunError> {
        let event = match news {
            News::Panicked => return Err(RunError::stop(PANICKED)),
            News::Opened(_, standing, proof) => {
                let (of, translator) = &self.output.inputs[input];
                self.output.translators[*translator].forget_schemas();
                let catch_up_end = *self
                    .carryover
                    .catch_up_ends
                    .entry(of.partition.clone())
                    .or_insert(standing.last);
                if let Some(stored) = self
                    .stored
                    .get(&self.keys[input])
                    .filter(|it| standing.done < Some(it.position) && proof == Some(it.proof))
                {
                    info!(
                        "Kafka has {} up to entry {} already, so that is passed over. `offsets` makes a sink copy again",
                        of.partition, stored.position
                    );
                }
                self.reports.opened(input, catch_up_end);
                self.reports.measured((input, of), standing);
                Event::Subscribed { input, done: standing.done, proof }
            }
            News::Heard(Heard::Entry(position, owed, body)) => {
                Event::Delivered { input, position, owed, body }
            }
            News::Heard(Heard::Active(is_active)) => {
                self.reports.set_active((input, &self.output.inputs[input].0), is_active);
                Event::Active(input, is_active)
            }
            News::Heard(Heard::Closed(error)) if error.class() == ErrorClass::Retry => {
                self.reports.closed((input, &self.output.inputs[input].0), of_pulsar(error));
                Event::Broken(input)
            }
            News::Heard(Heard::Closed(error)) => {
                self.reports.failure.get_or_insert(of_pulsar(error));
                self.core.end();
                Event::Broken(input)
            }
            News::Vanished => {
                self.shared.lose(losses::of_input(&self.output.inputs[input].0.route.input));
                return Ok(());
            }
            News::Overflowed => Event::Overflowed(input),
            News::Acknowledged(position) => {
                self.reports.acknowledged(input, position);
                Event::Acknowledged(input, position)
            }
            News::Measured(standing) => {
                self.reports.measured((input, &self.output.inputs[input].0), standing);
                Event::Measured { input, last: standing.last, done: standing.done }
            }
        };
        self.core.handle(now, event);
        Ok(())
    }

    fn run_commands(&mut self) -> Result<(), Failure> {
        while let Some(command) = self.core.poll_command() {
            if matches!(command, Command::Acknowledge(..) | Command::Commit(_)) {
                self.output.letters.flush().map_err(of_pulsar)?;
            }
            let inputs = &self.output.inputs;
            match command {
                Command::Subscribe { input, prove } => {
                    // A producer makes a deleted topic anew sooner than the leader looks.
                    let of = &inputs[input].0;
                    let must_exist = self.shared.run.process.until_caught_up
                        && self.carryover.catch_up_ends.contains_key(&of.partition);
                    self.consumers.open(input, of, prove, must_exist)
                }
                Command::Permit(input, permits) => self.consumers.permit(input, permits),
                Command::Acknowledge(input, through) => self.consumers.acknowledge(input, through),
                Command::Notify(input, notice) => {
                    self.reports.notice((input, &inputs[input].0), notice)
                }
                Command::Commit(checkpoints) => self.commit(checkpoints)?,
            }
        }
        Ok(())
    }

    fn commit(&mut self, checkpoints: Vec<(InputId, Checkpoint)>) -> Result<(), Failure> {
        let Writer::Transactional(writer) = &mut self.output.writer else { return Ok(()) };
        let name = |(id, checkpoint): (InputId, _)| (self.keys[id].clone(), checkpoint);
        let named = Vec::from_iter(checkpoints.into_iter().map(name));
        self.call_began.set(Instant::now());
        positions::commit(writer, &self.at, named.iter().map(|(name, it)| (&**name, Some(*it))))?;
        self.stored.extend(named);
        self.status.lock().waits.clear(Operation::Task);
        self.take_receipts(Instant::now());
        self.core.handle(Instant::now(), Event::Committed);
        Ok(())
    }

    fn tick(&mut self, now: Instant) -> Result<(), Failure> {
        self.push();
        let silence = self.output.writer.producer().trouble()?;
        if !self.status.lock().beat() {
            self.core.end();
        }
        if self.core.is_ending() && now - *self.ending_since.get_or_insert(now) > DRAIN_TIMEOUT {
            let class =
                if self.shared.run.is_stopping() { ErrorClass::Stop } else { ErrorClass::Retry };
            let cause =
                self.status.lock().waits.latest().unwrap_or("its servers are slow").to_owned();
            let text = format!(
                "stopped before all was delivered, and acknowledged only what Kafka confirmed: {cause}"
            );
            return Err(RunError::new(class, text).into());
        }
        let topics = self.shared.topics.lock().clone();
        if self.topics.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &topics)) {
            self.follow(now, &topics);
            self.topics = Some(topics);
        }
        if now >= self.measure_at {
            self.ids.values().for_each(|id| self.consumers.measure(*id));
            let least = Duration::from_millis(if self.shared.run.process.until_caught_up {
                500
            } else {
                2000
            });
            self.measure_at = now + least.max(Duration::from_millis(10) * self.ids.len() as u32);
        }
        self.reports.count(&mut self.core, &self.output.inputs);
        self.reports.publish(&self.core, &self.output.inputs, silence);
        Ok(())
    }

    /// Reads the task's inputs whose Kafka topics can be written, and no others.
    fn follow(&mut self, now: Instant, topics: &SinkTopics) {
        if self.shared.sink.kafka.files_stamp() != self.files_stamp {
            self.reports
                .failure
                .get_or_insert(RunError::retry("new connections, because a key store has changed"));
            self.core.end();
        }
        self.carryover.resting.retain(|_, until| *until > now);
        let (mut before, mut obstacle) = (std::mem::take(&mut self.ids), None);
        let (tasks, number) = (self.shared.tasks, self.at.partition);
        for input in topics.inputs.iter().filter(|it| it.task(tasks) == number) {
            let (route, topic) = (&input.route, &input.route.kafka_topic);
            let Some(target) = topics.targets.get(topic) else { continue };
            let Shared { sink, session, registry, .. } = self.shared;
            let translator = *self.translators.entry(route.input.clone()).or_insert_with(|| {
                let registrar = registry.clone().map(|it| Registrar::eager(it, topic));
                self.output.translators.push(Translator::new(
                    sink,
                    (route, target),
                    session,
                    registrar,
                ));
                self.output.translators.len() - 1
            });
            self.output.translators[translator].see(target);
            let would_stall = sink.guarantee == Guarantee::EffectivelyOnce
                && topics.targets.len() > 1
                && !target.has_leaders();
            let id = match before.remove(&input.partition) {
                Some(id) => id,
                None if would_stall || self.carryover.resting.contains_key(topic) => {
                    obstacle = Some(format!(
                        "Kafka topic {topic} takes no records, so the others go on without it"
                    ));
                    self.shared.monitor.lag_unknown(&input.at());
                    continue;
                }
                None => self.add(now, (input, topics), translator),
            };
            self.keys[id] = positions::key(input, topics);
            self.ids.insert(input.partition.clone(), id);
        }
        for id in before.into_values() {
            self.core.remove(now, id);
            self.consumers.close(id);
            self.reports.removed((id, &self.output.inputs[id].0));
        }
        self.status.lock().waits.set_or_clear(Operation::Leader, obstacle);
    }

    fn add(
        &mut self,
        now: Instant,
        (input, topics): (&Input, &SinkTopics),
        translator: usize,
    ) -> InputId {
        let key = positions::key(input, topics);
        let stored = self.stored.get(&key).copied();
        self.keys.push(key);
        let (name, settings, next) =
            (input.partition.to_string(), &input.route.settings, self.targets.len());
        self.output.inputs.push((input.clone(), translator));
        self.reports.added(input);
        self.core.add(
            now,
            InputSettings {
                stored,
                bad_run: self.shared.run.bad_runs.lock().get(&*name).copied().unwrap_or_default(),
                name: name.into(),
                target: *self.targets.entry(input.route.kafka_topic.clone()).or_insert(next),
                policy: settings.errors.clone(),
                max_consecutive: settings.max_consecutive,
            },
        )
    }
}

fn open_writer<'a>(
    shared: &'a Shared<'a>,
    (number, status): (i32, &'a Mutex<Status>),
    call_began: &'a Cell<Instant>,
) -> Result<Writer<'a>, kafka::Error> {
    let (sink, topics) = (&shared.sink, shared.topics.lock().clone());
    let limits =
        topics.targets.values().filter_map(|it| it.max_bytes).chain(sink.producer.batch_bytes);
    let batch_bytes = limits.fold(BATCH_BYTES, usize::min).max(1).to_string();
    let mut properties = vec![("batch.size", &*batch_bytes)];
    properties.extend(sink.producer.properties.iter().map(|(name, value)| (*name, &**value)));
    if sink.guarantee != Guarantee::EffectivelyOnce {
        // Otherwise it would give up on a record, and go on with those behind it.
        properties.push(("message.timeout.ms", "0"));
        return Producer::gapless(&sink.kafka, &properties).map(Writer::Plain);
    }
    let on_wait = move |error: &kafka::Error| {
        let mut status = status.lock();
        status.waits.set(Operation::Task, error.to_string());
        let has_others = shared.topics.lock().targets.len() > 1;
        status.beat() && !has_others || call_began.get().elapsed() < TRANSACTION_TIMEOUT
    };
    Transactional::new(&sink.kafka, (&sink.transactional_id(number), &properties), on_wait)
        .map(Writer::Transactional)
}
