//! How far each connector has come.

use serde::Serialize;

use super::kafka::{Kafka, Standing};
use super::{Outages, Result};
use crate::config::Connector;

#[derive(Serialize)]
pub struct Status {
    pub name: String,
    pub group: String,
    pub members: usize,
    /// `None` unless that of every partition is known.
    pub lag: Option<i64>,
    pub partitions: Vec<PartitionStatus>,
    /// Why Kafka could say nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The offsets are `None` where Kafka could not say.
#[derive(Serialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub start: Option<i64>,
    pub committed: Option<i64>,
    /// The high watermark.
    pub end: Option<i64>,
    /// Offsets that have not been copied. Compaction and transactions make it more than the records.
    pub lag: Option<i64>,
    /// Why the offsets are not known, or do not tell what has been copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Status {
    pub fn errors(&self) -> impl Iterator<Item = &String> {
        self.error.iter().chain(self.partitions.iter().flat_map(|it| &it.error))
    }
}

impl From<Standing> for PartitionStatus {
    fn from(Standing { at, partition, problem }: Standing) -> Self {
        let partition = partition.as_ref();
        let lag = partition.map(|it| it.end - it.resume);
        Self {
            topic: at.topic,
            partition: at.partition,
            start: partition.map(|it| it.start),
            committed: partition.and_then(|it| it.committed),
            end: partition.map(|it| it.end),
            // Zero would say that all has been copied.
            lag: lag.filter(|lag| *lag > 0 || problem.is_none()),
            error: problem,
        }
    }
}

pub fn of<'a>(connector: &'a Connector, outages: &Outages<'a>) -> Status {
    let group = &connector.source.group_id;
    let ask = || -> Result<_> {
        let kafka = Kafka::of(connector)?;
        let standings = kafka.standings()?.into_iter().chain(kafka.outbox_standings()?);
        Ok((standings.map(PartitionStatus::from).collect::<Vec<_>>(), kafka.members(group)?))
    };
    let answer = outages.unless_known(connector, ask);
    let error = answer.as_ref().err().map(ToString::to_string);
    let (partitions, members) = answer.unwrap_or_default();
    let lag = partitions.iter().map(|it| it.lag).sum::<Option<_>>().filter(|_| error.is_none());
    Status { name: connector.name.clone(), group: group.clone(), members, lag, partitions, error }
}
