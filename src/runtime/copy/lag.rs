//! How far behind each partition is, and whether one stands still though it has records to give.

use std::time::{Duration, Instant};

use super::Worker;
use super::refresh::MetadataRefresh;
use crate::model::{Log, TopicPartition};
use crate::runtime::waits::Operation;

/// librdkafka retries most failed fetches without a word, so only time shows them.
const FETCH_STANDSTILL: Duration = Duration::from_secs(20);
/// Producers such as Flink's keep each transaction open for a minute or so, which is no outage.
const USUAL_TRANSACTION: Duration = Duration::from_secs(180);
/// Whatever the cause. With the time between metadata refreshes, this stays below a minute.
const COMMIT_STANDSTILL: Duration = Duration::from_secs(45);
/// How long after a seek Kafka's silence is taken for its answer.
const SEEK_ANSWERED: Duration = Duration::from_secs(3);

/// Whether a partition's records are on their way, as metadata refreshes show it.
#[derive(Default)]
pub struct Motion {
    fetches: Standstill,
    commits: Standstill,
    /// The end of the records that waited through a standstill.
    overdue_until: i64,
    /// The last one since the last metadata refresh.
    pub fetch_error: Option<String>,
}

/// An offset that should move, and since when it has not.
#[derive(Default)]
struct Standstill(Option<(i64, Instant)>);

impl Standstill {
    fn duration(&self) -> Duration {
        self.0.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// `offset` is `None` while it has no reason to move.
    fn see(&mut self, offset: Option<i64>) {
        if offset != self.0.map(|(offset, _)| offset) {
            self.0 = offset.map(|offset| (offset, Instant::now()));
        }
    }
}

impl Motion {
    /// Why Kafka gives nothing from `position`, where the worker is waiting for a record.
    fn see_fetches(
        &mut self,
        at: &TopicPartition,
        position: Option<i64>,
        log: &Log,
    ) -> Option<(Operation, String)> {
        let position = position.filter(|position| *position < log.end);
        self.fetches.see(position);
        let fetch_error = self.fetch_error.take();
        if self.fetches.duration() < FETCH_STANDSTILL {
            return None;
        }
        let position = position?;
        let is_usual = fetch_error.is_none()
            && position >= log.stable_end
            && self.fetches.duration() < USUAL_TRANSACTION;
        let cause = match fetch_error {
            Some(cause) => cause,
            None if position >= log.stable_end => format!(
                "an open transaction holds back {at} at offset {position}. Its producer must end \
                 it, or Kafka will after its transaction.timeout.ms"
            ),
            None => format!("Kafka sends nothing of {at} from offset {position}"),
        };
        Some((if is_usual { Operation::Overdue } else { Operation::Fetch }, cause))
    }

    /// Whether records that waited through a standstill are still to be delivered.
    fn is_overdue(&mut self, committed: i64, log: &Log) -> bool {
        if self.commits.duration() > COMMIT_STANDSTILL {
            self.overdue_until = log.end;
        }
        self.commits.see(Some(committed).filter(|committed| *committed < log.end));
        committed < self.overdue_until.min(log.end)
    }
}

impl Worker<'_> {
    pub(super) fn measure_lag(&mut self, refresh: &MetadataRefresh) {
        let (mut unanswered, mut unfetched, mut overdue) = (None, None, None);
        let is_hungry = self.queue.fetched.front().is_none();
        for (id, input) in &mut self.inputs.by_id {
            let (at, bridge) = (&input.at, &self.bridge);
            let log = match refresh.logs.get(at) {
                Some(Ok(log)) => log,
                other => {
                    unanswered = unanswered.or(other.and_then(|log| log.clone().err()));
                    self.monitor.lag_unknown(at);
                    continue;
                }
            };
            let position = bridge.position(id);
            let committed = bridge.committed_offset(id).or(position);
            let committed = committed.unwrap_or_else(|| stored_offset(refresh, at)).max(log.start);
            self.monitor.measured(at, committed, log);

            // Past an open transaction, Kafka sends neither records nor an end.
            input.has_read |= committed > log.stable_end
                && !input.is_paused
                && input.steered_at.elapsed() > SEEK_ANSWERED;
            let awaited = position
                .filter(|_| is_hungry && bridge.is_running(id) && !self.queue.is_parked(id));
            match input.motion.see_fetches(at, awaited, log) {
                Some((Operation::Fetch, cause)) => unfetched = unfetched.or(Some(cause)),
                Some((_, cause)) => overdue = Some(cause),
                None => {}
            }
            if input.motion.is_overdue(committed, log) && !self.allowance.is_binding() {
                overdue.get_or_insert_with(|| {
                    format!("records of {at} have waited long, and are not all in Pulsar yet")
                });
            }
        }
        self.waits.set_or_clear(Operation::Fetch, unfetched);
        self.waits.set_or_clear(Operation::Overdue, overdue);
        match unanswered {
            Some(error) => self.on_error(Operation::Leader, error),
            None => self.waits.clear(Operation::Leader),
        }
        self.measure_lag_from_outside(refresh);
    }

    /// While no member of ours can join, nobody else reports these partitions.
    fn measure_lag_from_outside(&mut self, refresh: &MetadataRefresh) {
        for at in self.watched_from_outside.drain(..) {
            if self.inputs.id_of(&at).is_none() {
                self.monitor.release(&at);
            }
        }
        if !(refresh.is_whole && self.number == 0 && self.waits.has(Operation::Group)) {
            return;
        }
        for (at, log) in &refresh.logs {
            match log {
                Ok(log) => self.monitor.measured(at, stored_offset(refresh, at), log),
                Err(_) => self.monitor.lag_unknown(at),
            }
            self.watched_from_outside.push(at.clone());
        }
    }

    pub(super) fn lose_sight_of_lag(&self) {
        for at in self.inputs.by_id.values().map(|it| &it.at).chain(&self.watched_from_outside) {
            self.monitor.lag_unknown(at);
        }
    }
}

/// For a partition that has not started, as while Pulsar is down.
fn stored_offset(refresh: &MetadataRefresh, at: &TopicPartition) -> i64 {
    refresh.commits.get(at).map_or(0, |committed| committed.offset)
}
