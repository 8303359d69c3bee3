//! What a run did, for when it ends.

use itertools::Itertools;
use serde::Serialize;

use super::monitor::{Counts, Monitor, State};
use super::status::Snapshot;

#[derive(Serialize)]
pub struct ConnectorSummary {
    pub name: String,
    pub caught_up: bool,
    pub topics: u64,
    pub records: u64,
    pub messages: u64,
    pub bad_records: u64,
    /// Records that Kafka removed before they were read.
    pub expired_records: u64,
}

impl Monitor {
    pub fn summary(&self) -> Vec<ConnectorSummary> {
        let summary = |it: Snapshot| ConnectorSummary {
            name: it.connector.name.clone(),
            caught_up: it.life.state == State::Finished,
            topics: it.topics().map(|(topic, _)| topic).unique().count() as u64,
            records: it.total(|counts| counts.received),
            messages: it.total(|counts| counts.written),
            bad_records: it.total(Counts::all_bad),
            expired_records: it.total(|counts| counts.lost_to_retention),
        };
        Snapshot::of_all(self).into_iter().map(summary).collect()
    }
}
