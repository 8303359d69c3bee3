//! What workers report, a batch at a time, for the probes and metrics to read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Serialize;

use super::lag::Lags;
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
    latency: Histogram,
}

#[derive(Debug)]
pub(super) struct Watched {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
    pub latency: Histogram,
    pub life: Mutex<Life>,
    pub instances: Mutex<Vec<Arc<Mutex<Instance>>>>,
}

#[derive(Clone, Debug, smart_default::SmartDefault)]
pub(super) struct Life {
    pub state: State,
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
    pub fn configured(&self, workers: usize, is_paused: bool) {
        let mut life = self.0.life.lock();
        life.workers = workers;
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

    /// The worker is not ready until it reports `waiting_for(None)`.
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
            in_flight: 0,
        });
        WorkerMonitor { instance, latency: self.0.latency.clone() }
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

    pub fn waiting_for(&self, what: Option<String>) {
        let what = what.map(|text| redact(&text).into());
        self.update(|worker| worker.waiting_for = what);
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
        self.latency.observe(latency.as_secs_f64());
        let mut instance = self.instance.lock();
        messages.into_iter().for_each(|(topic, count)| instance.counts(topic).written += count);
        instance.written_bytes += bytes;
    }

    pub fn bad(&self, topic: &str, kind: &'static str) {
        self.count(topic, |it| *it.bad.entry(kind).or_default() += 1);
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

    /// `None` withdraws a partition that the worker no longer holds.
    pub fn lag(&self, topic: &str, partition: i32, lag: Option<u64>) {
        let (lags, at) = (&mut self.instance.lock().lags, (topic.into(), partition));
        match lag {
            Some(records) => lags.measured(at, records, Instant::now()),
            None => lags.release(at, Instant::now()),
        }
    }

    /// The worker holds the partition, and cannot measure it now.
    pub fn lag_unknown(&self, topic: &str, partition: i32) {
        let mut instance = self.instance.lock();
        instance.lags.unknown((topic.into(), partition));
        // A series that is first seen at 1,000 shows no increase.
        instance.counts(topic);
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
