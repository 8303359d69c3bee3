//! Each partition's lag, and whether it is known. Lag 0 tells an operator that it is safe to cut
//! over, so only a fresh measurement may say so.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Several times the interval at which workers measure.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// A worker that fails lets go of its partitions first. One that is still ready after this long
/// has handed them on.
const HANDED_ON_AFTER: Duration = Duration::from_secs(10);

type Partition = (String, i32);

/// What one worker after another has reported.
#[derive(Clone, Debug, Default)]
pub(super) struct Lags {
    held: BTreeMap<Partition, Figure>,
    /// With the time of the release.
    released: BTreeMap<Partition, (Lag, Instant)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Figure {
    records: u64,
    measured: Option<Instant>,
}

/// In order of how much it tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lag {
    /// `last` is 0 if it was never measured.
    Unknown {
        last: u64,
    },
    Known(u64),
}

impl Lags {
    pub fn measured(&mut self, partition: Partition, records: u64, now: Instant) {
        self.released.remove(&partition);
        self.held.insert(partition, Figure { records, measured: Some(now) });
    }

    pub fn unknown(&mut self, partition: Partition) {
        let records = self.released.remove(&partition).map_or(0, |(lag, _)| lag.records());
        self.held.entry(partition).or_insert(Figure { records, measured: None }).measured = None;
    }

    pub fn release(&mut self, partition: Partition, now: Instant) {
        if let Some(figure) = self.held.remove(&partition) {
            self.released.insert(partition, (Lag::Unknown { last: figure.records }, now));
        }
    }

    pub fn release_all(&mut self, now: Instant) {
        while let Some(partition) = self.held.keys().next().cloned() {
            self.release(partition, now);
        }
    }

    pub fn forget_handed_on(&mut self, now: Instant) {
        self.released.retain(|_, (_, released)| now - *released < HANDED_ON_AFTER);
    }

    pub fn held(&self, now: Instant) -> impl Iterator<Item = (&Partition, Lag)> {
        self.held.iter().map(move |(partition, figure)| match figure.measured {
            Some(time) if now - time < FRESH_FOR => (partition, Lag::Known(figure.records)),
            _ => (partition, Lag::Unknown { last: figure.records }),
        })
    }

    pub fn released(&self) -> impl Iterator<Item = (&Partition, Lag)> {
        self.released.iter().map(|(partition, (lag, _))| (partition, *lag))
    }

    pub fn holds_none(&self) -> bool {
        self.held.is_empty()
    }
}

impl Lag {
    pub fn records(self) -> u64 {
        let (Self::Known(records) | Self::Unknown { last: records }) = self;
        records
    }

    pub fn is_known(self) -> bool {
        matches!(self, Self::Known(_))
    }

    /// An old figure is better than none, unless it is 0.
    pub fn shown(self) -> Option<u64> {
        (self != Self::Unknown { last: 0 }).then(|| self.records())
    }
}
