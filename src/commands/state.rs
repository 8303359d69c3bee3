//! A table's state and outbox from outside: how far they go, and what deleting them would cost.

use std::ops::ControlFlow;

use super::Result;
use crate::kafka::{self, Admin, Found, OffsetRange, Reader, StandaloneConsumer};
use crate::model::{Cursor, RunError, TopicPartition, Topics, is_recreated};
use crate::runtime::tables::completeness::keeps_every_key;
use crate::runtime::tables::own_topics::{delivered_below, eventually};
use crate::table::{Plan, Progress, StateKey, Store, TaskCheckpoint, TaskError};

/// Each task's last checkpoint, if it has one. None at all if the state topic does not exist.
/// Here and below, `consumer` must read only what is committed.
pub fn last_checkpoints(
    plan: &Plan,
    consumer: &StandaloneConsumer,
) -> Result<Vec<Option<TaskCheckpoint>>, TaskError> {
    let partitions = consumer.partitions(&Topics::Named(vec![plan.names.state.clone()]))?;
    let (key, mut checkpoints) = (StateKey::checkpoint(), Vec::new());
    for (at, log) in partitions.iter().zip(consumer.all_logs(&partitions)?) {
        // It ends each transaction, so only aborted ones lie behind it.
        let (mut store, mut from, mut window) = (Store::default(), log.stable_end, 16);
        while store.get(&key)?.is_none() && from > log.start {
            from = (log.stable_end - window).max(log.start);
            window = window.saturating_mul(64);
            let reader = Reader::open(consumer, &[OffsetRange::new(at, from, log.stable_end)])?;
            reader.read_all(|Found { record, .. }| {
                if record.key == Some(&*key) {
                    store.replay(&key, record.value)?;
                }
                Ok::<_, TaskError>(ControlFlow::Continue(()))
            })?;
        }
        checkpoints.push(TaskCheckpoint::load(&store)?);
    }
    Ok(checkpoints)
}

/// No instance of the connector may be running.
pub fn delete(plan: &Plan, consumer: &StandaloneConsumer) -> Result<()> {
    let admin = Admin::new(consumer.settings())?;
    // The state goes first. An outbox that is left alone by a failure is harmless.
    for name in [&plan.names.state, &plan.names.outbox] {
        let is_gone =
            || Ok::<_, kafka::Error>(consumer.describe(&[name])?.is_empty().then_some(()));
        if is_gone()?.is_none() {
            admin.delete(name).map_err(|error| match error.is_denial() {
                true => format!("cannot delete topic {name}: that needs the right Delete on it"),
                false => error.with_hint(),
            })?;
            eventually(&format!("Kafka has yet to delete topic {name}"), is_gone)?;
        }
    }
    Ok(())
}

/// A clause that says what [`delete`] would destroy for good, if anything.
pub fn loss_by_deleting(plan: &Plan, consumer: &StandaloneConsumer) -> Result<Option<String>> {
    let Plan { names, .. } = plan;
    if has_undelivered_output(plan, consumer)? {
        return Ok(Some(format!(
            "topic {} holds output that has not reached Pulsar",
            names.outbox
        )));
    }
    let checkpoints = last_checkpoints(plan, consumer).map_err(RunError::from)?;
    for feed in checkpoints.iter().flatten().filter(|it| has_rows(it)).flat_map(|it| &it.feeds) {
        if let Some(gap) = missing_input(feed, consumer)? {
            let state = &names.state;
            return Ok(Some(format!(
                "topic {state} may hold rows that the inputs cannot rebuild, because {gap}"
            )));
        }
    }
    Ok(None)
}

/// By the stored settings, as the file may have changed since.
fn has_rows(checkpoint: &TaskCheckpoint) -> bool {
    !checkpoint.fingerprint.iter().any(|(name, value)| name == "the operator" && value == "input")
}

fn has_undelivered_output(plan: &Plan, consumer: &StandaloneConsumer) -> Result<bool> {
    let Some(outbox) = consumer.describe(&[&plan.names.outbox])?.pop() else { return Ok(false) };
    let partitions: Vec<_> = outbox.each_partition().collect();
    let group = consumer.committed(&plan.names.outbox_group)?;
    let unread = partitions.iter().zip(consumer.all_logs(&partitions)?).map(|(at, log)| {
        let delivered = group.get(at).and_then(|committed| delivered_below(committed, &outbox));
        OffsetRange::new(
            at,
            delivered.unwrap_or(0).max(log.start).min(log.stable_end),
            log.stable_end,
        )
    });
    // Lag alone may be markers and aborted transactions.
    let mut has_output = false;
    Reader::open(consumer, &Vec::from_iter(unread))?.read_all(|_| {
        has_output = true;
        Ok::<_, kafka::Error>(ControlFlow::Break(()))
    })?;
    Ok(has_output)
}

/// Why Kafka no longer holds all that was read of a feed, if it does not.
fn missing_input(feed: &Progress, consumer: &StandaloneConsumer) -> Result<Option<String>> {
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
