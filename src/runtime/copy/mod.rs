//! A worker: one member of the Kafka group, on one thread that never blocks on a server.
//!
//! Each turn of its loop hears what happened, tells the [`Bridge`], carries
//! out what that decides, and then takes records. Whatever waits for a server runs elsewhere, and
//! comes back as an [`Event`].

mod catch_up;
mod commands;
mod events;
mod group;
mod held;
mod inputs;
mod lag;
mod producers;
mod read_back;
mod records;
mod refresh;
mod start_check;
mod target;
mod targets;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::supervisor::{ConnectorRun, PANICKED, keep_running};
use super::throttle::Allowance;
use super::waits::{Operation, Waits};
use crate::bridge::{self, Amount, Bridge, Limits, Queue};
use crate::kafka::{Fetched, Member};
use crate::model::{Awaited, ErrorClass, RunError, TopicPartition};
use crate::observe::WorkerMonitor;
use crate::pulsar;
use crate::pulsar::reader::Session;
use crate::registry::Registry;
use crate::wire::Compression;
use catch_up::CatchUpTarget;
use events::{Event, EventSender, Task};
use group::Group;
use inputs::Inputs;
use producers::Producers;
use refresh::Refresher;
use start_check::StartCheck;
use target::Target;
use targets::SetupContext;

const TICK: Duration = Duration::from_millis(100);
/// How long a worker that is ending waits for receipts, and then for its last commit.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(22);
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(2);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);
const UNFINISHED: &str =
    "stopped before all was delivered, and committed only what Pulsar confirmed";

/// Returns once the run stops or the connector cannot go on, with all that was read settled.
pub fn run(run: &ConnectorRun, member: usize, registry: Option<Registry>) -> Result<(), RunError> {
    let (monitor, mut catch_up) = (run.monitor.worker(), CatchUpTarget::default());
    let work = |_| Worker::new(run, member, registry.clone(), &monitor, &mut catch_up)?.run();
    let goes_on = |cause: &RunError| {
        monitor
            .waiting_for(Some(cause.text.clone()), vec![cause.awaited.unwrap_or(Awaited::Kafka)]);
        Ok(!run.is_stopping())
    };
    keep_running(work, goes_on).map(drop)
}

fn limits(run: &ConnectorRun, memory: usize) -> Limits {
    let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let producers = || run.connector.all_settings().map(|it| &it.producer);
    let compresses = producers().any(|it| it.compression != Compression::None);
    // The budget is the worker's, so the lowest cap of any override holds for all its topics.
    let messages = producers().filter_map(|it| it.max_pending_messages).min().unwrap_or(usize::MAX);
    Limits {
        // More in flight buys no speed, even over a distance.
        budget: Amount { messages, bytes: (memory / 4).clamp(1, 8 << 20) },
        full_batch: Amount { messages: 2000, bytes: 512 << 10 },
        short_frames: 8,
        // A smaller batch is compressed in about the time that it takes to wake a thread.
        compression_job_bytes: if has_cores && compresses { 64 << 10 } else { usize::MAX },
        // A crash repeats what was not committed, and a commit is cheap.
        commit_interval: run.source.commit_interval.min(Duration::from_secs(1)),
    }
}

struct Worker<'a> {
    run: &'a ConnectorRun,
    monitor: &'a WorkerMonitor,
    /// Among the connector's members in this process.
    number: usize,
    member: Member,
    group: Group,
    refresher: Refresher,
    queue: Queue<Fetched>,
    inputs: Inputs,
    /// Partitions whose lag it reports while it stays out of its group.
    watched_from_outside: Vec<TopicPartition>,
    bridge: Bridge,
    /// By [`TargetId`](bridge::TargetId).
    targets: Vec<Target>,
    setups: Arc<SetupContext>,
    allowance: Allowance,
    producers: Producers,
    compressing: Option<Task>,
    start_check: StartCheck,
    session: Session,
    pulsar: pulsar::Client,
    sender: EventSender,
    events: Receiver<Event>,
    waits: Waits,
    catch_up: &'a mut CatchUpTarget,
    /// When it stopped reading.
    ending_since: Option<Instant>,
    /// Whether all that it had read was committed by then.
    ended_idle: bool,
    failure: Option<RunError>,
    /// Why another worker must take its place.
    restart: Option<String>,
}

impl<'a> Worker<'a> {
    fn new(
        run: &'a ConnectorRun,
        number: usize,
        registry: Option<Registry>,
        monitor: &'a WorkerMonitor,
        catch_up: &'a mut CatchUpTarget,
    ) -> Result<Self, RunError> {
        let (source, memory) = (&run.source, run.memory_a_thread());
        let (refresher, seed) = (Refresher::new(source), uuid::Uuid::new_v4().as_u64_pair().1);
        let member = Member::new(&source.client, (&source.group_id, number), memory)?;
        let (sender, events) = EventSender::new(run.process.tokio.clone());
        let session = Session::new(&run.connector.pulsar, run.process.tokio.clone());
        let pulsar = pulsar::Client::new(&run.connector.pulsar);
        Ok(Self {
            setups: SetupContext::new(run, pulsar.clone(), member.consumer()).into(),
            allowance: Allowance::new(run.throttle.clone()),
            run,
            monitor,
            number,
            watched_from_outside: Vec::new(),
            member,
            group: Group::default(),
            refresher,
            queue: Queue::new(memory / 16),
            inputs: Inputs::new(&run.connector, registry.clone()),
            bridge: Bridge::new(Instant::now(), limits(run, memory), seed),
            targets: Vec::new(),
            producers: Producers::default(),
            compressing: None,
            start_check: StartCheck::new(run, number, registry),
            session,
            pulsar,
            sender,
            events,
            waits: Waits::default(),
            catch_up,
            ending_since: None,
            ended_idle: false,
            failure: None,
            restart: None,
        })
    }

    fn run(mut self) -> Result<(), RunError> {
        let mut next_tick = Instant::now();
        while !self.has_ended(Instant::now()) {
            while let Ok(event) = self.events.try_recv() {
                self.on_event(event);
                self.run_commands();
            }
            let is_tick = Instant::now() >= next_tick;
            if is_tick || self.member.has_events() {
                self.serve_group();
            }
            if is_tick {
                self.tick();
                next_tick = Instant::now() + TICK;
            }
            self.tell(bridge::Event::Timeout);
            self.run_commands();
            self.steer_partitions();

            let is_busy = self.take_records();
            if !is_busy {
                self.tell(bridge::Event::Idle);
            }
            let has_run = self.run_commands();
            self.end_revocation_if_done();
            self.check_catch_up();
            if !is_busy
                && !has_run
                && (self.inputs.to_steer.is_empty() || self.waits.has(Operation::Seek))
                && !self.has_ended(Instant::now())
            {
                let wake = self.bridge.poll_timeout().min(next_tick);
                let wake = self.allowance.resumes_at().map_or(wake, |it| it.min(wake));
                std::thread::park_timeout(wake.saturating_duration_since(Instant::now()));
            }
        }
        drop((self.producers, self.targets, self.setups, self.queue));
        self.member.leave(LEAVE_TIMEOUT);
        self.failure.or(self.restart.map(RunError::retry)).map_or(Ok(()), Err)
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Refreshed(refresh) => self.refreshed(refresh),
            Event::Loaded(loaded) => self.loaded(loaded),
            Event::Counted(target, asked, count) => self.counted(target, asked, count),
            Event::Opened(producer, schema, opened) => self.opened(producer, schema, opened),
            Event::Bridge(event) => self.tell(event),
            Event::Replied(producer, reply) => self.replied(producer, reply),
            Event::Registered(target, schema, version) => self.registered(target, schema, version),
            Event::StartChecked(outcome) => self.start_checked(outcome),
            Event::Panicked => self.fail(PANICKED.into()),
        }
    }

    fn tell(&mut self, event: bridge::Event) {
        self.bridge.handle(Instant::now(), event);
    }

    fn tick(&mut self) {
        self.monitor.beat();
        self.monitor.in_flight(self.bridge.bytes_in_flight() as u64);
        if self.run.is_stopping() {
            self.end();
        }
        self.refresh_if_due();
        self.watch_group();
        self.watch_producers();
        self.watch_targets();
        self.watch_catch_up();
        self.watch_ending();
        let mut awaited = Vec::from_iter(self.waits.awaited());
        let starting = if !self.group.has_joined && !self.refresher.found_nothing() {
            // Any other wait is why it has no place.
            awaited.extend(awaited.is_empty().then_some(Awaited::Group));
            Some(format!("a place in group {}", self.run.source.group_id))
        } else if !self.is_flowing() {
            Some("its partitions to start".into())
        } else {
            (!self.start_check.has_passed()).then(|| "the checks of its start".into())
        };
        self.monitor.waiting_for(self.waits.announce().or(starting), awaited);
    }

    fn is_flowing(&self) -> bool {
        // A partition may start only with its first record, which a rate limit holds back.
        self.allowance.is_binding() || self.inputs.ids().all(|id| self.bridge.is_running(id))
    }

    fn on_error(&mut self, operation: Operation, error: impl Into<RunError>) {
        match error.into() {
            error if error.class == ErrorClass::Retry => self.waits.set_error(operation, error),
            error => self.fail_with(error),
        }
    }

    fn fail(&mut self, cause: String) {
        self.fail_with(RunError::stop(cause));
    }

    fn fail_with(&mut self, error: RunError) {
        self.failure.get_or_insert(error);
        self.end();
    }

    /// Stops reading. What was read is still delivered and committed.
    fn end(&mut self) {
        if self.ending_since.is_none() {
            let bridge = &self.bridge;
            let is_committed = |id| bridge.position(id) == bridge.committed_offset(id);
            self.ended_idle = bridge.bytes_in_flight() == 0 && self.inputs.ids().all(is_committed);
            self.ending_since = Some(Instant::now());
        }
        let timeouts = [DRAIN_TIMEOUT, DRAIN_TIMEOUT + LAST_COMMIT_TIMEOUT];
        self.inputs.ids().for_each(|id| self.bridge.release(id, timeouts));
    }

    /// For a Kafka client that has an old key store, or that librdkafka has given up.
    fn restart(&mut self, cause: String) {
        self.restart.get_or_insert(cause);
        self.end();
    }

    fn watch_ending(&mut self) {
        if self.ending_since.is_some_and(|since| since.elapsed() > DRAIN_TIMEOUT - 2 * TICK) {
            let cause = self.waits.latest().unwrap_or("its servers are slow");
            self.failure.get_or_insert_with(|| RunError::stop(format!("{UNFINISHED}: {cause}")));
        }
    }

    fn has_ended(&self, now: Instant) -> bool {
        let Some(since) = self.ending_since else { return false };
        if self.bridge.is_idle() {
            return true;
        }
        // An idle worker's last commit moves no offset, so it is not worth a long wait.
        if self.ended_idle && self.bridge.bytes_in_flight() == 0 {
            return now - since > LAST_COMMIT_TIMEOUT;
        }
        now - since > DRAIN_TIMEOUT + LAST_COMMIT_TIMEOUT
    }
}
