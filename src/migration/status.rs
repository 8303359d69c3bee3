//! How far each connector has come.

use serde::Serialize;

use super::kafka::Kafka;
use super::{Outages, Result};
use crate::config::Connector;
use crate::kafka::Partition;

#[derive(Serialize)]
pub struct Status {
    pub name: String,
    pub group: String,
    pub members: usize,
    pub lag: i64,
    pub partitions: Vec<PartitionStatus>,
    /// Why Kafka could not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub start: i64,
    pub committed: Option<i64>,
    pub end: i64,
    /// Offsets still to be read. Compaction and transactions make it more than the records.
    pub lag: i64,
}

pub fn of<'a>(connector: &'a Connector, outages: &Outages<'a>) -> Status {
    let group = &connector.source.group_id;
    let ask = || -> Result<_> {
        let kafka = Kafka::of(connector)?;
        Ok(([kafka.partitions()?, kafka.outbox()?].concat(), kafka.members(group)?))
    };
    let answer = outages.unless_known(connector, ask);
    let error = answer.as_ref().err().map(ToString::to_string);
    let (partitions, members) = answer.unwrap_or_default();
    let status = |Partition { at, start, end, committed, resume, .. }| PartitionStatus {
        topic: at.topic,
        partition: at.partition,
        start,
        committed,
        end,
        lag: end - resume,
    };
    let partitions: Vec<_> = partitions.into_iter().map(status).collect();
    let lag = partitions.iter().map(|partition| partition.lag).sum();
    Status { name: connector.name.clone(), group: group.clone(), members, lag, partitions, error }
}
