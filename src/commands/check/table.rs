//! What would stop a table because its results would be wrong, as far as can be seen with no change
//! to Kafka.

use std::time::{Duration, Instant};

use super::Findings;
use crate::commands::state::last_checkpoints;
use crate::kafka::StandaloneConsumer;
use crate::model::{RunError, TopicInfo, TopicPartition};
use crate::runtime::tables::completeness::{check_may_lack, check_start, removed_unread};
use crate::runtime::tables::placement::{Placement, check_partition_counts};
use crate::runtime::tables::start::describe_inputs;
use crate::runtime::tables::{own_reader, own_topics};
use crate::table::{Plan, TaskCheckpoint, is_tables};

/// How long the state topic is read for keys that several tasks hold.
const PLACEMENT_TIME: Duration = Duration::from_secs(5);

pub fn check(
    plan: &Plan,
    beside: &StandaloneConsumer,
    report: &mut Findings,
) -> Result<(), RunError> {
    let (consumer, mut stops) = (&own_reader(beside, 8 << 20)?, Vec::new());
    let own = consumer.layouts(&[&plan.names.state, &plan.names.outbox])?;
    let layouts = consumer.layouts(&plan.input_topics())?;
    for topic in &own {
        let settings = consumer.topic_settings(&[&topic.info.name])?.remove(0)?;
        stops.extend(own_topics::check(plan, consumer, &topic.info, &settings).err());
        if let Some((risk, hint)) = own_topics::lacks_replicas(topic, &layouts) {
            report.warn(risk, hint);
        }
    }
    // A run waits for an input that is missing.
    if layouts.len() == plan.input_topics().len() {
        let (inputs, _) = describe_inputs(plan, consumer)?;
        stops.extend(check_partition_counts(plan, &inputs).err());
        if stops.is_empty() {
            let outbox = own.iter().map(|it| &it.info).find(|it| it.name == plan.names.outbox);
            stops = obstacles_of_tasks(plan, consumer, &inputs, outbox)?;
        }
        if stops.is_empty() && own.len() == 2 {
            check_placement(plan, consumer)?;
        }
    }
    stops.into_iter().for_each(|why| report.error(why));
    Ok(())
}

fn obstacles_of_tasks(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    inputs: &[TopicInfo],
    outbox: Option<&TopicInfo>,
) -> Result<Vec<RunError>, RunError> {
    let (mut group, mut stops) = (consumer.committed(&plan.group)?, Vec::new());
    let mut checkpoints = last_checkpoints(plan, consumer)?;
    checkpoints.resize(plan.settings.tasks as usize, None);
    // The offsets of a task that is running may be ahead of the checkpoint that can be read.
    let has_state =
        |at: &TopicPartition| checkpoints[plan.task_of(at.partition) as usize].is_some();
    group.retain(|at, committed| !(is_tables(committed) && has_state(at)));
    // An outbox that has gone would be created again, with an id that is like no other.
    let id = outbox.map_or(u128::MAX, |it| it.id);
    for (task, stored) in (0..).zip(checkpoints.clone()) {
        stops.extend(TaskCheckpoint::resume(plan, task, stored, inputs.into(), id, &group).err());
    }
    let logs = consumer
        .all_logs(&Vec::from_iter(outbox.into_iter().flat_map(TopicInfo::each_partition)))?;
    let outboxes = checkpoints.iter().zip(&logs);
    stops.extend(outboxes.filter_map(|(it, log)| it.as_ref()?.check_outbox(plan, log).err()));
    let feeds = inputs.iter().enumerate().filter(|_| plan.needs_whole_inputs());
    let gaps =
        feeds.filter_map(|(feed, it)| check_whole(plan, consumer, feed, it, &checkpoints).err());
    Ok(stops.into_iter().map(RunError::from).chain(gaps).collect())
}

/// Whether a join's input still holds all that its tasks have yet to read.
fn check_whole(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    feed: usize,
    topic: &TopicInfo,
    checkpoints: &[Option<TaskCheckpoint>],
) -> Result<(), RunError> {
    let partitions: Vec<_> = topic.each_partition().collect();
    for (at, log) in partitions.iter().zip(consumer.all_logs(&partitions)?) {
        let stored = checkpoints[plan.task_of(at.partition) as usize].as_ref();
        match stored.and_then(|it| it.feeds.get(feed)?.cursors.get(&at.partition)) {
            None => check_start(plan, consumer, at, &log)?,
            Some(cursor) => {
                if let Ok(lost @ 1..) = u64::try_from(log.start - cursor.next_offset) {
                    let loss = removed_unread(at, cursor.next_offset, lost);
                    check_may_lack(plan, consumer, &at.topic, &loss)?;
                }
            }
        }
    }
    Ok(())
}

fn check_placement(plan: &Plan, consumer: &StandaloneConsumer) -> Result<(), RunError> {
    let Some(mut placement) = Placement::watch(plan, consumer)? else { return Ok(()) };
    let (ends, started) = (placement.ends(consumer)?, Instant::now());
    while placement.offsets_below(&ends) > 0 && started.elapsed() < PLACEMENT_TIME {
        if !placement.poll()? {
            std::thread::park_timeout(Duration::from_millis(100));
        }
    }
    Ok(())
}
