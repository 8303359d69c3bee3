//! Starting a table afresh, and what that would cost.

use std::ops::ControlFlow;

use super::admin::{self, Admin};
use super::checkpoint::{Progress, TaskCheckpoint, is_recreated};
use super::error::TaskError;
use super::obstacles::keeps_every_key;
use super::outbox::delivered_below;
use super::plan::Plan;
use super::reader::{last_checkpoints, own_reader, scan};
use crate::config::Connector;
use crate::kafka::Cursor;
use crate::kafka::{StandaloneConsumer, TopicPartition};

/// Deletes the state and the outbox. No instance of the connector may be running.
pub fn reset(connector: &Connector) -> Result<(), String> {
    let plan = Plan::of(connector)?;
    let delete = || Admin::new(&plan)?.delete(&admin::consumer(&plan)?);
    delete().map_err(TaskError::into_message)
}

/// A clause that says what [`reset`] would destroy for good, if anything.
pub fn reset_would_lose(connector: &Connector) -> Result<Option<String>, String> {
    let plan = Plan::of(connector)?;
    let look = || {
        let consumer = own_reader(&plan, 8 << 20)?;
        if let Some(output) = undelivered_output(&plan, &consumer)? {
            return Ok(Some(output));
        }
        let checkpoints = last_checkpoints(&plan, &consumer)?;
        for feed in checkpoints.iter().flatten().filter(|it| has_rows(it)).flat_map(|it| &it.feeds)
        {
            if let Some(gap) = missing_input(feed, &consumer)? {
                let state = &plan.names.state;
                return Ok(Some(format!(
                    "topic {state} may hold rows that the inputs cannot rebuild, because {gap}"
                )));
            }
        }
        Ok(None)
    };
    look().map_err(TaskError::into_message)
}

/// By the stored settings, as the file may have changed since.
fn has_rows(checkpoint: &TaskCheckpoint) -> bool {
    !checkpoint.fingerprint.iter().any(|(name, value)| name == "the operator" && value == "input")
}

fn undelivered_output(
    plan: &Plan,
    consumer: &StandaloneConsumer,
) -> Result<Option<String>, TaskError> {
    let Some(outbox) = consumer.describe(&[&plan.names.outbox])?.pop() else { return Ok(None) };
    let partitions: Vec<_> = outbox.each_partition().collect();
    let group = consumer.committed(&plan.names.outbox_group)?;
    for (at, log) in partitions.iter().zip(consumer.all_logs(&partitions)?) {
        let delivered = group.get(at).and_then(|committed| delivered_below(committed, &outbox));
        let unread = (delivered.unwrap_or(0).max(log.start), log.stable_end);
        // Lag alone may be markers and aborted transactions.
        if scan(plan, consumer, at, unread, |_| ControlFlow::Break(()))?.is_some() {
            return Ok(Some(format!(
                "topic {} holds output that has not reached Pulsar",
                outbox.name
            )));
        }
    }
    Ok(None)
}

/// Why Kafka no longer holds all that was read of a feed, if it does not.
fn missing_input(
    feed: &Progress,
    consumer: &StandaloneConsumer,
) -> Result<Option<String>, TaskError> {
    let name = &feed.topic.name;
    let read = feed.cursors.iter().filter(|(_, cursor)| cursor.next_offset > 0);
    let (partitions, cursors): (Vec<_>, Vec<Cursor>) = read
        .map(|(&partition, cursor)| (TopicPartition { topic: name.clone(), partition }, *cursor))
        .unzip();
    if partitions.is_empty() {
        return Ok(None);
    }
    if consumer.describe(&[name])?.pop().is_none_or(|it| is_recreated(feed.topic.id, it.id)) {
        return Ok(Some(format!("topic {name} was deleted")));
    }
    for ((at, cursor), log) in partitions.iter().zip(cursors).zip(consumer.all_logs(&partitions)?) {
        if log.end < cursor.position().offset {
            return Ok(Some(format!("{at} has lost its end")));
        }
        if log.start > 0 && keeps_every_key(consumer, name)? != Some(true) {
            return Ok(Some(format!("{at} has lost its offsets below {}", log.start)));
        }
    }
    Ok(None)
}
