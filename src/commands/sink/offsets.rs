//! Moving a stopped sink.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;

use super::SinkServers;
use crate::commands::kafka::retrying;
use crate::commands::offsets::Request;
use crate::commands::{Error, Place, Result};
use crate::config::SinkConnector;
use crate::kafka::Transactional;
use crate::model::{Guarantee, TopicPartition};
use crate::pulsar::reader::{Placement, Position};
use crate::runtime::sink::{Input, positions};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct SinkOffsetsReport {
    pub subscription: String,
    pub dry_run: bool,
    pub partitions: Vec<SinkMove>,
}

/// Each position is the last entry that is acknowledged. `None` is before the first.
#[derive(Serialize)]
pub struct SinkMove {
    pub topic: String,
    pub partition: i32,
    pub from: Option<String>,
    pub to: Option<String>,
}

pub fn set(sink: &SinkConnector, request: &Request) -> Result<SinkOffsetsReport> {
    if matches!(request.to, Place::Offset(_) | Place::Committed) {
        return Err(Error::Usage(
            "a sink's place is in Pulsar, so it takes earliest, latest or a time".into(),
        ));
    }
    let (servers, subscription) = (SinkServers::of(sink)?, &sink.subscription);
    let is_chosen = |it: &&Input| request.partition.is_none_or(|number| number == it.number.max(0));
    let inputs = Vec::from_iter(servers.topics.inputs.iter().filter(is_chosen));
    if let Some(lack) =
        servers.topics.lack(sink).filter(|_| !servers.topics.missing_inputs.is_empty())
    {
        return Err(lack.into());
    } else if inputs.is_empty() {
        return Err(format!("{} reads no such partition", sink.name).into());
    }
    let mut moves = Vec::new();
    for input in &inputs {
        let found = servers.standing(sink, input)?;
        if found.is_in_use {
            let partition = &input.partition;
            return Err(format!(
                "subscription {subscription} has consumers on {partition}. Stop the sink first"
            )
            .into());
        }
        let to = match request.to {
            Place::Latest => found.standing.last,
            Place::Time { unix_ms } => {
                let first = servers.pulsar().start_at(&input.partition, unix_ms)?;
                Position { entry: first.entry - 1, ..first }
            }
            _ => Position::EARLIEST,
        };
        moves.push((found, Some(to).filter(|it| it.entry >= 0)));
    }
    if !request.dry_run {
        // First, or a failure in between would leave a sink that skips what it is to copy again.
        forget_positions(sink, &servers, &inputs)?;
        for (input, (found, to)) in inputs.iter().zip(&moves) {
            servers.pulsar().place(
                &input.partition,
                subscription,
                &Placement::after(*to),
                found.exists,
            )?;
        }
    }
    let text =
        |position: Option<Position>| position.filter(|it| it.entry >= 0).map(|it| it.to_string());
    let partitions = inputs.iter().zip(moves).map(|(input, (found, to))| {
        let TopicPartition { topic, partition } = input.at();
        SinkMove { topic, partition, from: text(found.standing.done), to: text(to) }
    });
    Ok(SinkOffsetsReport {
        subscription: subscription.clone(),
        dry_run: request.dry_run,
        partitions: partitions.collect(),
    })
}

/// Whatever the guarantee is now, it may have been `EFFECTIVELY_ONCE`, and may be again.
fn forget_positions(sink: &SinkConnector, servers: &SinkServers, inputs: &[&Input]) -> Result<()> {
    let topic = sink.positions_topic();
    let found = retrying(|| match servers.finder.kafka.describe(&[&topic]) {
        Err(error) if error.is_denial() && sink.guarantee != Guarantee::EffectivelyOnce => {
            Ok(Vec::new())
        }
        found => found,
    });
    let Some(tasks) = found?.pop().map(|it| it.partitions) else { return Ok(()) };
    for (task, inputs) in inputs.iter().into_group_map_by(|it| it.task(tasks)) {
        let (id, began) = (sink.transactional_id(task), Instant::now());
        let mut writer =
            Transactional::new(&sink.kafka, (&id, &[]), |_| began.elapsed() < TIMEOUT)?;
        writer.fence()?;
        let (names, at) = (
            inputs.iter().map(|it| positions::key(it, &servers.topics)).collect_vec(),
            TopicPartition { topic: topic.clone(), partition: task },
        );
        positions::commit(&mut writer, &at, names.iter().map(|name| (&**name, None)))?;
    }
    Ok(())
}
