//! Moving a stopped connector.

use serde::Serialize;

use super::kafka::{Kafka, retrying};
use super::{Error, Place, Result, state};
use crate::bridge::{Checkpoint, Destination};
use crate::config::{Connector, Source};
use crate::kafka::Partition;
use crate::model::{Committed, TopicPartition};
use crate::runtime::group_check::{is_ours, trial_run};
use crate::runtime::tables::own_reader;

const STOP_FIRST: &str = "Stop the connector first";

#[derive(clap::Args)]
pub struct Request {
    /// earliest, latest, an offset, a time such as 2026-03-01T09:30:00Z or "15m ago", or committed
    /// to go on with a new target
    #[arg(long, value_name = "PLACE")]
    pub to: Place,
    /// Move only this partition
    #[arg(long, value_name = "N")]
    pub partition: Option<i32>,
    /// Show the move without making it
    #[arg(long)]
    pub dry_run: bool,
    /// Start a changelog or join afresh even if undelivered output or rows are lost
    #[arg(long)]
    pub discard_state: bool,
}

#[derive(Serialize)]
pub struct OffsetsReport {
    pub group: String,
    pub dry_run: bool,
    pub clears_state: bool,
    pub partitions: Vec<Move>,
}

#[derive(Serialize)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    pub from: Option<i64>,
    pub to: i64,
    /// Offsets passed over, or, below zero, read again.
    pub change: i64,
}

pub fn set(connector: &Connector, request: &Request) -> Result<OffsetsReport> {
    let is_afresh =
        request.to == Place::Earliest && connector.chosen.is_none() && request.partition.is_none();
    let clears_state = connector.table.is_some() && is_afresh;
    let keeps_rows = connector.table.as_ref().is_some_and(|plan| plan.settings.keeps_rows());
    if keeps_rows && !is_afresh && request.to != Place::Committed {
        return Err(Error::Usage(
            "a changelog or join keeps state that matches its position, so it can only start \
             afresh: use --to earliest, for all of its topics"
                .into(),
        ));
    }
    let group = &connector.source.group_id;
    let kafka = Kafka::of(connector)?;
    kafka.refuse_members(group, STOP_FIRST)?;

    let mut partitions = kafka.partitions()?;
    partitions.retain(|it| request.partition.is_none_or(|number| number == it.at.partition));
    let Some(highest) = partitions.iter().map(|it| it.end).max() else {
        return Err(format!("{} reads no such partition", connector.name).into());
    };
    // Most likely a time in milliseconds. Taken as the end, it would skip every record.
    if let Place::Offset(offset) = request.to
        && offset > highest
    {
        return Err(
            format!("no partition reaches offset {offset}: the highest end is {highest}").into()
        );
    }
    let offsets = kafka.locate(&partitions, request.to)?;
    let bridge_source = connector.copied();
    if connector.table.is_some() {
        kafka.refuse_members(&bridge_source.group_id, STOP_FIRST)?;
    }
    let cleared = connector.table.as_ref().filter(|_| clears_state);
    if let Some(plan) = cleared.filter(|_| !request.discard_state)
        && let Some(loss) = state::loss_by_deleting(plan, &own_reader(&kafka.consumer, 8 << 20)?)?
    {
        return Err(format!("{loss}. To start afresh all the same, add --discard-state").into());
    }
    match request.to {
        _ if request.dry_run => {}
        Place::Committed if connector.table.is_some() => {
            go_on(&bridge_source, &kafka.outbox()?, |_, _| true)?;
            let is_anothers = |at: &_, stored: Option<&_>| {
                stored.is_some_and(|it| !is_ours(it) || trial_run(connector, at, it).is_some())
            };
            go_on(&connector.source, &partitions, is_anothers)?;
        }
        Place::Committed => go_on(&bridge_source, &partitions, |_, _| true)?,
        _ => {
            if let Some(plan) = cleared {
                // In this order, a failure between the two leaves a connector that refuses to start.
                state::delete(plan, &kafka.consumer)?;
            }
            let commits = partitions.iter().map(|it| it.at.clone()).zip(offsets.iter().copied());
            kafka.commit(&commits.collect::<Vec<_>>())?;
        }
    }
    let moves = partitions.into_iter().zip(offsets).map(|(it, to)| Move {
        topic: it.at.topic,
        partition: it.at.partition,
        from: it.committed,
        to,
        change: to - it.resume,
    });
    Ok(OffsetsReport {
        group: group.clone(),
        dry_run: request.dry_run,
        clears_state,
        partitions: moves.collect(),
    })
}

/// Frees the group's offsets for whatever target the file names now. Each keeps its checkpoint, so
/// that a target which is the same after all gets nothing twice.
fn go_on(
    source: &Source,
    partitions: &[Partition],
    applies: impl Fn(&TopicPartition, Option<&Committed>) -> bool,
) -> Result<()> {
    let consumer = source.consumer(0)?;
    let stored = retrying(|| consumer.committed(&source.group_id))?;
    let freed = |it: &Partition| {
        let checkpoint = stored.get(&it.at).and_then(|it| Checkpoint::parse(&it.metadata).ok()?);
        let offset = checkpoint.and(it.committed).unwrap_or(it.resume);
        (it.at.clone(), Committed { offset, metadata: Destination::Any.metadata(checkpoint) })
    };
    let partitions = partitions.iter().filter(|it| applies(&it.at, stored.get(&it.at)));
    let commits = Vec::from_iter(partitions.map(freed));
    retrying(|| consumer.commit_with_metadata(&commits))
}
