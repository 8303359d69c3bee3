//! What workers report, a batch at a time, for the probes and metrics to read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Serialize;

use super::age::{Age, Dated};
use super::lag::Lags;
use super::status::Snapshot;
use crate::model::{Awaited, BadPlace, Log, TopicPartition};
use crate::security::redact;

#[derive(Clone, Debug, Default)]
pub struct Monitor {
    connectors: Arc<Mutex<Vec<ConnectorMonitor>>>,
    pub(super) reloads: Arc<Mutex<Reloads>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reloads {
    /// Those that took effect.
    pub count: u64,
    /// Why the last did not.
    pub mistakes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ConnectorMonitor(pub(super) Arc<Watched>);

/// One thread's reports. Its counts and last lag outlive it, and the rest is withdrawn when it is
/// dropped.
#[derive(Debug)]
pub struct WorkerMonitor {
    instance: Arc<Mutex<Instance>>,
    connector: Arc<Watched>,
}

#[derive(Debug)]
pub(super) struct Watched {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
    pub latency: Histogram,
    pub life: Mutex<Life>,
    pub instances: Mutex<Vec<Arc<Mutex<Instance>>>>,
    /// These two outlast a run, so a connector that keeps failing at one record is seen to.
    pub ages: Mutex<BTreeMap<TopicPartition, Age>>,
    last_bad: Mutex<BTreeMap<TopicPartition, i64>>,
}

/// What tells the operator which file a connector runs.
#[derive(Clone, Debug, Default)]
pub struct Info {
    pub group: String,
    pub target: String,
    pub settings: String,
    pub is_sink: bool,
}

#[derive(Clone, Debug, smart_default::SmartDefault)]
pub(super) struct Life {
    pub state: State,
    pub info: Info,
    /// How many its file asks for.
    #[default(usize::MAX)]
    pub workers: usize,
    pub failures: u64,
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    #[default]
    Starting,
    Running,
    Paused,
    Failed,
    Finished,
}

/// A place that one worker after another fills: Pulsar IO's `instance_id`.
#[derive(Clone, Debug, Default)]
pub(super) struct Instance {
    /// By Kafka topic.
    pub topics: BTreeMap<String, Counts>,
    pub written_bytes: u64,
    pub reconnects: u64,
    pub last_received: Option<SystemTime>,
    pub lags: Lags,
    pub worker: Option<Worker>,
}

/// What became of one Kafka topic's records.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub received: u64,
    pub written: u64,
    /// By cause.
    pub bad: BTreeMap<&'static str, u64>,
    /// Of the bad ones.
    pub skipped: u64,
    pub lost_to_retention: u64,
    /// Given up on, under `ATMOST_ONCE`.
    pub dropped: u64,
    /// Skipped, because Pulsar had them already.
    pub replayed: u64,
    pub stale_rows: u64,
    pub rowless_events: u64,
}

impl Counts {
    pub fn all_bad(&self) -> u64 {
        self.bad.values().sum()
    }
}

impl Instance {
    pub fn total(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        self.topics.values().map(count).sum()
    }

    fn counts(&mut self, topic: &str) -> &mut Counts {
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.into(), Counts::default());
        }
        self.topics.get_mut(topic).expect("just inserted")
    }
}

#[derive(Clone, Debug)]
pub(super) struct Worker {
    pub beat: Instant,
    pub waiting_for: Option<String>,
    pub awaited: Vec<Awaited>,
    pub in_flight: u64,
}

impl Monitor {
    pub fn watch(&self, [tenant, namespace, name]: [&str; 3]) -> ConnectorMonitor {
        let monitor = ConnectorMonitor(Arc::new(Watched {
            tenant: tenant.into(),
            namespace: namespace.into(),
            name: name.into(),
            latency: Histogram::new(exponential_buckets(0.001, 2.0, 16)),
            life: Mutex::default(),
            instances: Mutex::new(vec![Arc::default()]),
            ages: Mutex::default(),
            last_bad: Mutex::default(),
        }));
        self.connectors.lock().push(monitor.clone());
        monitor
    }

    pub fn forget(&self, connector: &ConnectorMonitor) {
        self.connectors.lock().retain(|it| !Arc::ptr_eq(&it.0, &connector.0));
    }

    /// With no `mistakes`, it took effect.
    pub fn reloaded(&self, mistakes: Vec<String>) {
        let mut reloads = self.reloads.lock();
        reloads.count += u64::from(mistakes.is_empty());
        reloads.mistakes = mistakes.iter().map(|it| redact(it).into()).collect();
    }

    pub(super) fn connectors(&self) -> Vec<ConnectorMonitor> {
        self.connectors.lock().clone()
    }
}

impl ConnectorMonitor {
    /// It has a new file.
    pub fn configured(&self, info: Info, workers: usize, is_paused: bool) {
        let mut life = self.0.life.lock();
        (life.info, life.workers) = (info, workers);
        life.state = if is_paused { State::Paused } else { State::Starting };
    }

    pub fn started(&self) {
        self.0.life.lock().state = State::Running;
    }

    pub fn failed(&self, cause: &str) {
        self.failed_while_retiring(cause);
        self.0.life.lock().state = State::Failed;
    }

    /// The run of its former file has failed.
    pub fn failed_while_retiring(&self, cause: &str) {
        let mut life = self.0.life.lock();
        life.failures += 1;
        life.last_error = Some(redact(cause).into());
    }

    pub fn finished(&self) {
        self.0.life.lock().state = State::Finished;
    }

    /// Bad records since the process started, by cause.
    pub fn bad_records(&self) -> BTreeMap<&'static str, u64> {
        Snapshot::of(self.0.clone()).bad()
    }

    /// The partitions whose oldest waiting record is to be dated, the most overdue first.
    pub fn undated(&self) -> Vec<(TopicPartition, Range<i64>)> {
        let (snapshot, now) = (Snapshot::of(self.0.clone()), SystemTime::now());
        let (ages, shown) = (self.0.ages.lock(), snapshot.lag());
        let ages = ages.iter().filter(|(at, _)| shown.contains_key(&(&at.topic, at.partition)));
        let mut due =
            Vec::from_iter(ages.filter_map(|(at, age)| Some((at.clone(), age.undated(now)?))));
        due.sort_by_key(|(_, (dated_at, _))| *dated_at);
        due.into_iter().map(|(at, (_, range))| (at, range)).collect()
    }

    pub fn date(&self, at: &TopicPartition, dated: Dated) {
        self.0.ages.lock().entry(at.clone()).and_modify(|age| age.date(dated));
    }

    /// The worker is not ready until it reports that it waits for nothing.
    pub fn worker(&self) -> WorkerMonitor {
        let mut instances = self.0.instances.lock();
        let vacant = instances.iter().find(|instance| instance.lock().worker.is_none()).cloned();
        let instance = vacant.unwrap_or_else(|| {
            let added = Arc::default();
            instances.push(Arc::clone(&added));
            added
        });
        instance.lock().worker = Some(Worker {
            beat: Instant::now(),
            waiting_for: Some("its first connections".into()),
            awaited: Vec::new(),
            in_flight: 0,
        });
        WorkerMonitor { instance, connector: self.0.clone() }
    }
}

impl WorkerMonitor {
    /// The worker's loop is turning, whether or not its servers answer.
    pub fn beat(&self) {
        let Instance { worker: Some(worker), lags, .. } = &mut *self.instance.lock() else {
            return;
        };
        worker.beat = Instant::now();
        if worker.waiting_for.is_none() {
            lags.forget_handed_on(worker.beat);
        }
    }

    pub fn waiting_for(&self, what: Option<String>, awaited: Vec<Awaited>) {
        let what = what.map(|text| redact(&text).into());
        self.update(|worker| (worker.waiting_for, worker.awaited) = (what, awaited));
    }

    pub fn received(&self, topic: &str, records: u64) {
        if records > 0 {
            let mut instance = self.instance.lock();
            instance.counts(topic).received += records;
            instance.last_received = Some(SystemTime::now());
        }
    }

    /// Pulsar confirmed a batch with so many messages of each topic, `latency` after its first
    /// record was read.
    pub fn written<'a>(
        &self,
        messages: impl IntoIterator<Item = (&'a str, u64)>,
        bytes: u64,
        latency: Duration,
    ) {
        self.connector.latency.observe(latency.as_secs_f64());
        let mut instance = self.instance.lock();
        messages.into_iter().for_each(|(topic, count)| instance.counts(topic).written += count);
        instance.written_bytes += bytes;
    }

    /// A record at which the connector stops or pauses counts once, however often it is tried.
    pub fn bad(&self, BadPlace { topic, partition, offset, kind }: &BadPlace) {
        let at = TopicPartition { topic: topic.clone(), partition: *partition };
        if self.connector.last_bad.lock().insert(at, *offset) != Some(*offset) {
            self.count(topic, |it| *it.bad.entry(kind).or_default() += 1);
        }
    }

    /// Adds to the topic's counters.
    pub fn count(&self, topic: &str, add: impl FnOnce(&mut Counts)) {
        add(self.instance.lock().counts(topic));
    }

    pub fn reconnected(&self) {
        self.instance.lock().reconnects += 1;
    }

    pub fn in_flight(&self, bytes: u64) {
        self.update(|worker| worker.in_flight = bytes);
    }

    /// `offset` is the first that is not known to be in Pulsar.
    pub fn measured(&self, at: &TopicPartition, offset: i64, log: &Log) {
        let offset = offset.max(log.start);
        let records = u64::try_from(log.end - offset).unwrap_or(0);
        self.instance.lock().lags.measured(
            (at.topic.clone(), at.partition),
            records,
            Instant::now(),
        );
        self.connector.ages.lock().entry(at.clone()).or_default().see(
            offset,
            log,
            SystemTime::now(),
        );
    }

    /// A sink's lag, in entries. `done` and `last` are any numbers that grow with its positions.
    pub fn backlog(&self, at: &TopicPartition, entries: u64, (done, last): (i64, i64)) {
        self.instance.lock().lags.measured(
            (at.topic.clone(), at.partition),
            entries,
            Instant::now(),
        );
        let log = Log { topic_id: 0, start: done, stable_end: done, end: last, leader_epoch: None };
        self.connector.ages.lock().entry(at.clone()).or_default().see(
            done,
            &log,
            SystemTime::now(),
        );
    }

    /// The worker no longer holds the partition.
    pub fn release(&self, at: &TopicPartition) {
        self.instance.lock().lags.release((at.topic.clone(), at.partition), Instant::now());
    }

    /// The worker holds the partition, and cannot measure it now.
    pub fn lag_unknown(&self, at: &TopicPartition) {
        let mut instance = self.instance.lock();
        instance.lags.unknown((at.topic.clone(), at.partition));
        // A series that is first seen at 1,000 shows no increase.
        instance.counts(&at.topic);
    }

    fn update(&self, change: impl FnOnce(&mut Worker)) {
        if let Some(worker) = &mut self.instance.lock().worker {
            change(worker);
        }
    }
}

impl Drop for WorkerMonitor {
    fn drop(&mut self) {
        let mut instance = self.instance.lock();
        instance.worker = None;
        instance.lags.release_all(Instant::now());
    }
}
