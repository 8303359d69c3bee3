//! A worker: one member of the Kafka group, on one thread that never blocks on a server.
//!
//! Each turn of its loop hears what happened, tells [`Delivery`](crate::bridge::Delivery), carries
//! out what that decides, and then takes records. Whatever waits for a server runs elsewhere, and
//! comes back as an [`Event`].

mod actions;
mod batches;
mod events;
mod framer;
mod goal;
mod group;
mod inputs;
mod lag;
mod producers;
mod read_back;
mod records;
mod survey;
mod target;
mod targets;
mod waits;

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::crew::{Crew, PANICKED};
use super::fault::{Fault, Verdict, judge};
use crate::kafka::{Buffers, Fetched, Member, TopicPartition};
use crate::observe::WorkerMonitor;
use crate::pulsar;
use crate::pulsar::reader::Session;
use crate::registry::Registry;
use batches::Batches;
use events::{Event, Post};
use goal::Goal;
use group::Group;
use inputs::Inputs;
use records::Pace;
use survey::Surveys;
use waits::{Concern, Waits};

const TICK: Duration = Duration::from_millis(100);
/// How long a worker that is ending waits for receipts, and then for its last commit.
const DRAIN_PATIENCE: Duration = Duration::from_secs(22);
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(2);
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);
const REJOIN_DELAY: Duration = Duration::from_secs(2);
const UNFINISHED: &str =
    "stopped before all was delivered, and committed only what Pulsar confirmed";

/// Returns once the crew stops or the connector cannot go on, with all that was read settled.
pub fn run(crew: &Crew, member: usize, registry: Option<Registry>) -> Result<(), String> {
    let monitor = crew.monitor.worker();
    let mut goal = Goal::default();
    // A worker ends early when it needs a new Kafka client.
    while !crew.is_stopping() {
        Worker::new(crew, member, registry.clone(), &monitor, &mut goal)?.run()?;
    }
    Ok(())
}

struct Worker<'a> {
    crew: &'a Crew,
    monitor: &'a WorkerMonitor,
    /// Among the connector's members in this process.
    number: usize,
    member: Member,
    group: Group,
    surveys: Surveys,
    fetched: Fetched,
    inputs: Inputs,
    /// Partitions whose lag it reports while it stays out of its group.
    watched_from_outside: Vec<TopicPartition>,
    batches: Batches,
    pulsar: pulsar::Client,
    post: Post,
    events: Receiver<Event>,
    waits: Waits,
    goal: &'a mut Goal,
    /// When it stopped reading.
    ending_since: Option<Instant>,
    /// Whether all that it had read was committed by then.
    ended_idle: bool,
    failure: Option<String>,
}

impl<'a> Worker<'a> {
    fn new(
        crew: &'a Crew,
        number: usize,
        registry: Option<Registry>,
        monitor: &'a WorkerMonitor,
        goal: &'a mut Goal,
    ) -> Result<Self, String> {
        let (source, memory) = (&crew.source, crew.memory_a_thread());
        let surveys = Surveys::new(source);
        let client = match source.client.instance_id(number) {
            Some(id) => source.client.with(&[("group.instance.id", &id)]),
            None => source.client.clone(),
        };
        let member = Member::new(&client, &source.group_id, Buffers::within(memory));
        let (post, events) = Post::new(crew.terms.tokio.clone());
        let session = Session::new(&crew.connector.pulsar, crew.terms.tokio.clone());
        Ok(Self {
            crew,
            monitor,
            number,
            watched_from_outside: Vec::new(),
            member: member.map_err(|error| error.to_string())?,
            group: Group::new(),
            surveys,
            fetched: Fetched::default(),
            inputs: Inputs::new(&crew.connector, registry),
            batches: Batches::new(&crew.connector, memory, post.clone(), session),
            pulsar: pulsar::Client::new(&crew.connector.pulsar),
            post,
            events,
            waits: Waits::default(),
            goal,
            ending_since: None,
            ended_idle: false,
            failure: None,
        })
    }

    fn run(mut self) -> Result<(), String> {
        let mut next_tick = Instant::now();
        while !self.has_ended() {
            while let Ok(event) = self.events.try_recv() {
                self.hear(event);
                self.act();
            }
            let is_tick = Instant::now() >= next_tick;
            if is_tick || self.member.has_events() {
                self.serve_group();
            }
            if is_tick {
                self.tick();
                next_tick = Instant::now() + TICK;
            }
            self.act();
            self.steer_partitions();

            let pace = self.take_records();
            let next_seal = self.batches.seal_due(pace == Pace::Stalled);
            let has_acted = self.act();
            self.end_revocation_if_done();
            self.check_goal();
            if pace == Pace::Stalled && !has_acted && !self.has_ended() {
                let wake = next_seal.map_or(next_tick, |seal| seal.min(next_tick));
                std::thread::park_timeout(wake.saturating_duration_since(Instant::now()));
            }
        }
        drop((self.batches, self.fetched));
        self.member.leave(LEAVE_PATIENCE);
        self.failure.map_or(Ok(()), Err)
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Surveyed(survey) => self.surveyed(survey),
            Event::Loaded(loaded) => self.loaded(loaded),
            Event::Counted(target, asked, count) => self.counted(target, asked, count),
            Event::Opened(producer, schema, opened) => self.opened(producer, schema, opened),
            Event::Readable(target, answer) => self.batches.read_back.answered(target, answer),
            Event::Framed(framed) => self.batches.framed(framed),
            Event::Replied(producer, reply) => self.replied(producer, reply),
            Event::Registered(target, schema, version) => self.registered(target, schema, version),
            Event::Panicked => self.fail(PANICKED.into()),
        }
    }

    /// All that depends on the clock, but for the age of batches.
    fn tick(&mut self) {
        self.monitor.beat();
        self.monitor.in_flight(self.batches.delivery.load().bytes as u64);
        if self.crew.is_stopping() {
            self.end();
        }
        self.survey_if_due();
        self.watch_group();
        self.watch_producers();
        self.watch_targets();
        self.watch_goal();
        self.watch_ending();
        let starting = || match self.group.has_joined || self.surveys.found_nothing() {
            true => (!self.is_flowing()).then(|| "its partitions to start".into()),
            false => Some(format!("a place in group {}", self.crew.source.group_id)),
        };
        let starting = starting();
        self.monitor.waiting_for(self.waits.announce().or(starting));
    }

    fn is_flowing(&self) -> bool {
        self.inputs.ids().all(|id| self.batches.delivery.is_running(id))
    }

    /// Waits or fails, as the fault deserves. Only a record can be bad, so none is passed here.
    fn suffer(&mut self, concern: Concern, fault: Fault<'_>) {
        let verdict = judge(fault);
        self.accept(concern, verdict);
    }

    fn accept(&mut self, concern: Concern, verdict: Verdict) {
        match verdict {
            Verdict::Retry(Some(cause)) => self.waits.set(concern, cause),
            Verdict::Retry(None) => {}
            Verdict::Bad(bad) => self.fail(bad.cause),
            Verdict::Stop(cause) => self.fail(cause),
        }
    }

    fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        self.end();
    }

    /// Stops reading. What was read is still delivered and committed.
    fn end(&mut self) {
        if self.ending_since.is_none() {
            let delivery = &self.batches.delivery;
            let is_committed = |id| delivery.position(id) == delivery.committed_offset(id);
            self.ended_idle = delivery.load().bytes == 0 && self.inputs.ids().all(is_committed);
            self.ending_since = Some(Instant::now());
        }
        self.inputs.ids().for_each(|id| self.batches.delivery.release(id));
    }

    /// librdkafka reads key stores once.
    fn renew_client(&mut self) {
        info!("a Kafka key store has changed: connecting again");
        self.end();
    }

    /// librdkafka has given up on something that may pass.
    fn replace_spent_client(&mut self, cause: &str) {
        warn!("waiting: {cause}");
        self.monitor.waiting_for(Some(cause.into()));
        self.inputs.ids().for_each(|id| self.batches.delivery.lose(id));
        self.end();
        std::thread::sleep(REJOIN_DELAY);
    }

    fn watch_ending(&mut self) {
        if self.ending_since.is_some_and(|since| since.elapsed() > DRAIN_PATIENCE) {
            let cause = self.waits.latest().unwrap_or("its servers are slow");
            self.failure.get_or_insert_with(|| format!("{UNFINISHED}: {cause}"));
            self.inputs.ids().for_each(|id| self.batches.delivery.give_up(id));
        }
    }

    fn has_ended(&self) -> bool {
        self.ending_since.is_some_and(|since| {
            // An idle worker's last commit moves no offset, so it is not worth a long wait.
            let may_skip_commit = self.ended_idle && self.batches.delivery.load().bytes == 0
                || self.failure.is_some()
                    && since.elapsed() > DRAIN_PATIENCE + LAST_COMMIT_PATIENCE;
            self.batches.delivery.is_idle()
                || may_skip_commit && since.elapsed() > LAST_COMMIT_PATIENCE
        })
    }
}
