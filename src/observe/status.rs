//! A connector at one moment, and the verdicts drawn from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::age::Age;
use super::lag::Lag;
use super::monitor::{Counts, Instance, Life, Monitor, State, Watched, Worker};
use crate::model::{Awaited, TopicPartition};

/// Longer than any call that a worker blocks in.
const STUCK_AFTER: Duration = Duration::from_secs(120);

pub struct Snapshot {
    pub connector: Arc<Watched>,
    pub life: Life,
    pub instances: Vec<Instance>,
    taken: Instant,
}

impl Snapshot {
    pub fn of(connector: Arc<Watched>) -> Self {
        let life = connector.life.lock().clone();
        let instances = connector.instances.lock().iter().map(|it| it.lock().clone()).collect();
        Self { connector, life, instances, taken: Instant::now() }
    }

    pub fn of_all(monitor: &Monitor) -> Vec<Self> {
        monitor.connectors().into_iter().map(|monitor| Self::of(monitor.0)).collect()
    }

    pub fn awaits(&self, what: Awaited) -> bool {
        self.workers().any(|worker| worker.awaited.contains(&what))
    }

    /// A figure of each partition that [`Self::lag`] has, with its topic.
    pub fn ages(&self, read: fn(&Age, SystemTime) -> Option<Duration>) -> Vec<(String, u64)> {
        let (ages, lag, now) = (self.connector.ages.lock(), self.lag(), SystemTime::now());
        // As with lag, only a fresh measurement may say that nothing waits.
        let is_shown = |at: &TopicPartition| {
            lag.get(&(&at.topic, at.partition)).is_some_and(|it| it.shown().is_some())
        };
        let shown = ages.iter().filter(|(at, _)| is_shown(at));
        shown.filter_map(|(at, age)| Some((at.topic.clone(), read(age, now)?.as_secs()))).collect()
    }

    pub fn why_unhealthy(&self, now: Instant) -> Option<String> {
        let silence = self.workers().map(|worker| now - worker.beat).max()?;
        (silence > STUCK_AFTER).then(|| format!("a worker is stuck for {} s", silence.as_secs()))
    }

    pub fn why_not_ready(&self) -> Option<String> {
        match self.life.state {
            State::Finished | State::Paused => None,
            State::Failed => Some(format!("failed: {}", self.life.last_error.as_deref()?)),
            State::Running if self.workers().next().is_some() => {
                self.waiting_for().first().map(|what| format!("waiting: {what}"))
            }
            State::Running | State::Starting => Some("starting".into()),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.life.state == State::Paused
    }

    pub fn total(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        self.instances.iter().map(|instance| instance.total(&count)).sum()
    }

    /// A topic comes once for each instance that has read it.
    pub fn topics(&self) -> impl Iterator<Item = (&String, &Counts)> {
        self.instances.iter().flat_map(|instance| &instance.topics)
    }

    pub fn in_flight(&self) -> u64 {
        self.workers().map(|worker| worker.in_flight).sum()
    }

    pub fn bad(&self) -> BTreeMap<&'static str, u64> {
        let mut causes = BTreeMap::new();
        for (cause, count) in self.topics().flat_map(|(_, counts)| &counts.bad) {
            *causes.entry(*cause).or_default() += count;
        }
        causes
    }

    /// One entry a partition, although two workers may both report it during a rebalance. A
    /// connector in trouble still answers for the partitions that it has let go.
    pub fn lag(&self) -> BTreeMap<(&str, i32), Lag> {
        let is_in_trouble = self.why_not_ready().is_some();
        let all = || self.instances.iter().map(|instance| &instance.lags);
        let released = all().filter(|_| is_in_trouble).flat_map(|lags| lags.released());
        let mut merged = BTreeMap::new();
        for ((topic, number), lag) in all().flat_map(|lags| lags.held(self.taken)).chain(released) {
            let best = merged.entry((&**topic, *number)).or_insert(lag);
            *best = lag.max(*best);
        }
        merged
    }

    /// Whether a worker may be due partitions that [`Self::lag`] has no entry for.
    pub fn may_lack_partitions(&self) -> bool {
        let has_seen_none = |instance: &Instance| {
            let is_waiting = instance.worker.as_ref().is_none_or(|it| it.waiting_for.is_some());
            is_waiting && instance.lags.holds_none()
        };
        // A reload may have left it fewer workers than it once had.
        let mut places = self.instances.iter().take(self.life.workers);
        self.life.state != State::Finished && places.any(has_seen_none)
    }

    pub fn is_lag_known(&self) -> bool {
        !self.may_lack_partitions() && self.lag().values().all(|lag| lag.is_known())
    }

    pub fn to_json(&self) -> Value {
        let (lag, is_known) = (self.lag(), self.is_lag_known());
        let total = match lag.values().map(|lag| lag.records()).sum() {
            records if is_known && !lag.is_empty() => Lag::Known(records),
            last => Lag::Unknown { last },
        };
        let partition = |((topic, partition), lag): (_, Lag)| json!({"topic": topic, "partition": partition, "lag": lag.shown()});
        json!({
            "tenant": self.connector.tenant,
            "namespace": self.connector.namespace,
            "name": self.connector.name,
            "group": self.life.info.group,
            "target": self.life.info.target,
            "settings": self.life.info.settings,
            "state": self.life.state,
            "ready": self.why_not_ready().is_none(),
            "waitingFor": self.waiting_for(),
            "workers": self.workers().count(),
            "failures": self.life.failures,
            "lastError": self.life.last_error,
            "received": self.total(|counts| counts.received),
            "written": self.total(|counts| counts.written),
            "badRecords": self.bad(),
            "inFlightBytes": self.in_flight(),
            "lag": total.shown(),
            "lagKnown": is_known,
            "lagSeconds": self.ages(|age, now| Some(age.waited(now))).iter().map(|it| it.1).max(),
            "partitions": lag.into_iter().map(partition).collect::<Vec<_>>(),
        })
    }

    fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.instances.iter().filter_map(|instance| instance.worker.as_ref())
    }

    fn waiting_for(&self) -> Vec<&str> {
        self.workers().filter_map(|worker| worker.waiting_for.as_deref()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Log;

    fn orders(partition: i32) -> TopicPartition {
        TopicPartition { topic: "orders".into(), partition }
    }

    fn log(end: i64) -> Log {
        Log { topic_id: 1, start: 0, stable_end: end, end, leader_epoch: None }
    }

    #[test]
    fn readiness_follows_the_connector_and_each_worker() {
        let monitor = Monitor::default();
        let connector = monitor.watch(["t", "n", "c"]);
        let why_not_ready = || Snapshot::of_all(&monitor)[0].why_not_ready();
        connector.started();
        assert_eq!(why_not_ready().as_deref(), Some("starting"));
        let workers = [connector.worker(), connector.worker()];
        workers[0].waiting_for(None, Vec::new());
        workers[1].waiting_for(Some("Kafka".into()), Vec::new());
        assert_eq!(why_not_ready().as_deref(), Some("waiting: Kafka"));
        workers[1].waiting_for(None, Vec::new());
        assert_eq!(why_not_ready(), None);
        connector.failed("no");
        assert_eq!(why_not_ready().as_deref(), Some("failed: no"));
    }

    #[test]
    fn a_worker_leaves_its_counts_and_its_last_lag() {
        let monitor = Monitor::default();
        let connector = monitor.watch(["t", "n", "c"]);
        let later = Instant::now() + STUCK_AFTER * 2;
        for _ in 0..2 {
            let worker = connector.worker();
            worker.received("orders", 3);
            worker.in_flight(9);
            worker.measured(&orders(0), 0, &log(5));
            assert!(Snapshot::of_all(&monitor)[0].why_unhealthy(later).is_some());
        }
        let snapshot = &Snapshot::of_all(&monitor)[0];
        assert_eq!((snapshot.total(|counts| counts.received), snapshot.instances.len()), (6, 1));
        assert_eq!(snapshot.in_flight(), 0);
        assert_eq!(snapshot.lag(), [(("orders", 0), Lag::Unknown { last: 5 })].into());
        assert_eq!(snapshot.why_unhealthy(later), None);
    }

    #[test]
    fn only_a_fresh_measurement_of_every_partition_gives_lag_0() {
        let monitor = Monitor::default();
        let connector = monitor.watch(["t", "n", "c"]);
        let lag_after = |seconds| {
            let mut snapshot = Snapshot::of_all(&monitor).remove(0);
            snapshot.taken += Duration::from_secs(seconds);
            snapshot.to_json()["lag"].as_u64()
        };
        connector.started();
        let worker = connector.worker();
        worker.waiting_for(None, Vec::new());
        assert_eq!(lag_after(0), None);
        worker.measured(&orders(0), 0, &log(0));
        assert_eq!((lag_after(0), lag_after(61)), (Some(0), None));
        worker.lag_unknown(&orders(1));
        assert_eq!(lag_after(0), None);
        worker.release(&orders(1));
        assert_eq!(lag_after(0), Some(0));
        let starting = connector.worker();
        assert_eq!(lag_after(0), None);
        drop((worker, starting));
        connector.failed("no");
        assert_eq!(lag_after(0), None);
    }
}
