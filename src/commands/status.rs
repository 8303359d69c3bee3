//! How far each connector has come.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::kafka::{Kafka, Standing};
use super::readers::GroupStatus;
use super::{Outages, Result};
use crate::config::Connector;

const POLL: Duration = Duration::from_millis(100);
/// A connector commits at least this often.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Status {
    pub name: String,
    pub group: String,
    pub members: usize,
    /// `None` unless that of every partition is known.
    pub lag: Option<i64>,
    #[serde(flatten)]
    pub pace: Pace,
    pub partitions: Vec<PartitionStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<GroupStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncovered: Option<Vec<String>>,
    /// Why Kafka could say nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Rates are in offsets a second, and are known only of a connector that runs.
#[derive(Default, Serialize)]
pub struct Pace {
    pub rate: Option<u64>,
    /// At which Kafka's topics grow.
    pub write_rate: Option<u64>,
    /// `None` unless it gains on the producers.
    pub seconds_left: Option<u64>,
}

/// The offsets are `None` where Kafka could not say.
#[derive(Default, Serialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub start: Option<i64>,
    pub committed: Option<i64>,
    /// Of a sink, in place of the offsets: the last entry that is acknowledged. Its lag is in entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
    /// The high watermark.
    pub end: Option<i64>,
    /// Offsets that have not been copied. Compaction and transactions make it more than the records.
    pub lag: Option<i64>,
    /// Why the offsets are not known, or do not tell what has been copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Status {
    /// `group` is a sink's subscription.
    pub(super) fn unknown(name: &str, group: &str) -> Self {
        let (name, group) = (name.into(), group.into());
        let (members, lag, pace, partitions, groups, uncovered, error) = Default::default();
        Self { name, group, members, lag, pace, partitions, groups, uncovered, error }
    }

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
            position: None,
            end: partition.map(|it| it.end),
            // Zero would say that all has been copied.
            lag: lag.filter(|lag| *lag > 0 || problem.is_none()),
            error: problem,
        }
    }
}

/// Where it stands, at once.
pub fn look(connector: &Connector, kafka: &Kafka) -> Result<Status> {
    let standings = kafka.standings()?.into_iter().chain(kafka.outbox_standings()?);
    let partitions = Vec::from_iter(standings.map(PartitionStatus::from));
    let (lag, members) =
        (partitions.iter().map(|it| it.lag).sum(), kafka.members(&connector.source.group_id)?);
    Ok(Status {
        members,
        lag,
        partitions,
        ..Status::unknown(&connector.name, &connector.source.group_id)
    })
}

pub fn of<'a>(connector: &'a Connector, outages: &Outages<'a>) -> Status {
    let answer = outages.unless_known(connector, || watch(connector, &Kafka::of(connector)?));
    answer.unwrap_or_else(|error| Status {
        error: Some(error.to_string()),
        ..Status::unknown(&connector.name, &connector.source.group_id)
    })
}

fn watch(connector: &Connector, kafka: &Kafka) -> Result<Status> {
    let (first, began) = (look(connector, kafka)?, Instant::now());
    if first.members == 0 || first.lag.is_none() {
        let seconds_left = (first.lag == Some(0)).then_some(0);
        return Ok(Status { pace: Pace { seconds_left, ..Pace::default() }, ..first });
    }
    let rate = if first.lag == Some(0) { None } else { Some(commit_rate(connector, kafka)?) };
    std::thread::sleep(INTERVAL.saturating_sub(began.elapsed()));
    let last = look(connector, kafka)?;
    let inputs = connector.inputs();
    let ends = |it: &Status| -> i64 {
        it.partitions.iter().filter(|it| inputs.includes(&it.topic)).filter_map(|it| it.end).sum()
    };
    let write_rate = (ends(&last) - ends(&first)).max(0) as f64 / began.elapsed().as_secs_f64();
    let rate = rate.unwrap_or(write_rate);
    let seconds_left = match last.lag {
        Some(0) => Some(0),
        // No more than what it has yet to commit.
        Some(lag) if lag as f64 <= rate * (2 * INTERVAL).as_secs_f64() => Some(1),
        lag => lag
            .filter(|_| rate > write_rate)
            .map(|lag| (lag as f64 / (rate - write_rate)).ceil() as u64),
    };
    let [rate, write_rate] = [rate, write_rate].map(|it| Some(it.round() as u64));
    Ok(Status { pace: Pace { rate, write_rate, seconds_left }, ..last })
}

/// Offsets move in steps, so the time is taken from one commit to one two intervals later.
fn commit_rate(connector: &Connector, kafka: &Kafka) -> Result<f64> {
    let (group_id, inputs) = (&connector.source.group_id, connector.chosen_inputs());
    let look = || -> Result<_> {
        let mut offsets = kafka.committed(group_id)?;
        offsets.retain(|at, _| inputs.includes(&at.topic));
        Ok((offsets, Instant::now()))
    };
    let next_commit = || -> Result<_> {
        let (before, asked) = look()?;
        while asked.elapsed() < 2 * INTERVAL {
            std::thread::sleep(POLL);
            if let Some(now) = Some(look()?).filter(|(offsets, _)| *offsets != before) {
                return Ok(Some(now));
            }
        }
        Ok(None)
    };
    let Some((first, began)) = next_commit()? else { return Ok(0.0) };
    std::thread::sleep(INTERVAL * 9 / 5);
    let (last, ended) = next_commit()?.map_or_else(look, Ok)?;
    let gains = first.iter().filter_map(|(at, first)| Some((last.get(at)? - first).max(0)));
    Ok(gains.sum::<i64>() as f64 / (ended - began).as_secs_f64())
}
