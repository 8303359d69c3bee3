//! What stops a table because its results would be wrong, for a run and for `check --connect`.

use std::time::{Duration, Instant};

use super::checkpoint::{TaskCheckpoint, is_tables};
use super::error::TaskError;
use super::input_partition::removed_unread;
use super::own_topics;
use super::placement::Placement;
use super::plan::Plan;
use super::reader::{last_checkpoints, own_reader};
use crate::config::Connector;
use crate::kafka::{Log, StandaloneConsumer, TopicInfo, TopicLayout, TopicPartition, is_denial};
use crate::table::OperatorSettings;

/// How long `check` reads the state topic for keys that several tasks hold.
const PLACEMENT_TIME: Duration = Duration::from_secs(5);

/// Whether compaction is all that removes records from `topic`. `None` if we may not ask.
pub(super) fn keeps_every_key(
    consumer: &StandaloneConsumer,
    topic: &str,
) -> Result<Option<bool>, TaskError> {
    match consumer.topic_settings(&[topic])?.remove(0) {
        Err(error) if error.code().is_some_and(is_denial) => Ok(None),
        settings => Ok(Some(settings?.get("cleanup.policy") == Some("compact"))),
    }
}

/// Stops a join whose input `topic` has had the `loss`, unless that took no row or is allowed.
pub(super) fn check_may_lack(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    topic: &str,
    loss: &str,
) -> Result<(), TaskError> {
    if !plan.needs_whole_inputs() {
        return Ok(());
    }
    let doubt = match keeps_every_key(consumer, topic)? {
        Some(true) => return Ok(()),
        Some(false) => "the topic is not compacted (cleanup.policy=compact)",
        None => "without the right DescribeConfigs the topic is not known to be compacted",
    };
    Err(TaskError::Fatal(format!(
        "{loss}, and {doubt}, so the join would lack rows. Compact the topic and write those rows \
         again, or set join.allowIncomplete: true"
    )))
}

/// For a partition that a task is about to read for the first time.
pub(super) fn check_start(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    at: &TopicPartition,
    log: &Log,
) -> Result<(), TaskError> {
    if log.start == 0 {
        return Ok(());
    }
    let loss = format!("{at} has lost its start, up to offset {}", log.start);
    check_may_lack(plan, consumer, &at.topic, &loss)
}

/// A partitioner that hashes gives equal keys to one task only if the topics have as many
/// partitions, or each has a multiple of `tasks`.
pub(super) fn check_partition_counts(plan: &Plan, inputs: &[TopicInfo]) -> Result<(), TaskError> {
    if !matches!(plan.settings.operator, OperatorSettings::Join(_)) {
        return Ok(());
    }
    let tasks = plan.settings.tasks as i32;
    let by_key = plan.feeds.iter().zip(inputs).filter(|(feed, _)| !feed.is_shared);
    let by_key: Vec<_> = by_key.map(|(_, topic)| topic).collect();
    let Some((left, others)) = by_key.split_last() else { return Ok(()) };
    let agree = |[a, b]: [i32; 2]| a == b || (a % tasks == 0 && b % tasks == 0);
    match others.iter().find(|other| !agree([left.partitions, other.partitions])) {
        None => Ok(()),
        Some(other) => Err(TaskError::Fatal(format!(
            "equal keys lie in different partitions, because topic {} has {} partitions and topic \
             {} has {}, and rows in different tasks never meet. Set `tasks` to 1, or give the \
             topics as many partitions",
            left.name, left.partitions, other.name, other.partitions
        ))),
    }
}

#[derive(Default)]
pub struct Obstacles {
    /// Each is a whole error, with its cure.
    pub stops: Vec<String>,
    /// A risk, and its cure.
    pub warnings: Vec<(String, String)>,
}

/// What would stop a run, as far as can be seen with no change to Kafka.
pub fn obstacles(connector: &Connector) -> Result<Obstacles, String> {
    let plan = Plan::of(connector)?;
    let mut found = Obstacles::default();
    found.look(&plan).map_err(TaskError::into_message)?;
    Ok(found)
}

impl Obstacles {
    fn note(&mut self, outcome: Result<(), TaskError>) -> Result<(), TaskError> {
        match outcome {
            Err(TaskError::Fatal(cause)) if self.stops.contains(&cause) => {}
            Err(TaskError::Fatal(cause)) => self.stops.push(cause),
            other => return other,
        }
        Ok(())
    }

    fn look(&mut self, plan: &Plan) -> Result<(), TaskError> {
        let consumer = own_reader(plan, 8 << 20)?;
        let layouts = consumer.layouts(&plan.input_topics())?;
        let own = consumer.layouts(&[&plan.names.state, &plan.names.outbox])?;
        for topic in &own {
            let settings = consumer.topic_settings(&[&topic.info.name])?.remove(0)?;
            self.note(own_topics::check(plan, &topic.info, &settings))?;
            self.warnings.extend(own_topics::lacks_replicas(topic, &layouts));
        }
        // A run waits for an input that is missing.
        let Ok(inputs) = plan.topic_of_each_feed(&layouts) else { return Ok(()) };
        self.note(check_partition_counts(plan, &inputs))?;
        if self.stops.is_empty() {
            self.look_at_tasks(plan, &consumer, &inputs, &own)?;
        }
        if self.stops.is_empty() && own.len() == 2 {
            self.note(check_placement(plan, &consumer))?;
        }
        Ok(())
    }

    fn look_at_tasks(
        &mut self,
        plan: &Plan,
        consumer: &StandaloneConsumer,
        inputs: &[TopicInfo],
        own: &[TopicLayout],
    ) -> Result<(), TaskError> {
        let outbox = own.iter().map(|it| &it.info).find(|it| it.name == plan.names.outbox);
        let mut group = consumer.committed(plan.group())?;
        let mut checkpoints = last_checkpoints(plan, consumer)?;
        checkpoints.resize(plan.settings.tasks as usize, None);
        // The offsets of a task that is running may be ahead of the checkpoint that can be read.
        let has_state =
            |at: &TopicPartition| checkpoints[plan.task_of(at.partition) as usize].is_some();
        group.retain(|at, committed| !(is_tables(committed) && has_state(at)));
        for (task, stored) in (0..).zip(&checkpoints) {
            // An outbox that has gone would be created again, with an id that is like no other.
            let outbox_id = outbox.map_or(u128::MAX, |it| it.id);
            let resumed = TaskCheckpoint::resume(
                plan,
                task,
                stored.clone(),
                inputs.to_vec(),
                outbox_id,
                &group,
            );
            self.note(resumed.map(drop))?;
        }
        if let Some(outbox) = outbox {
            let logs = consumer.all_logs(&outbox.each_partition().collect::<Vec<_>>())?;
            for (stored, log) in checkpoints.iter().zip(&logs) {
                self.note(stored.as_ref().map_or(Ok(()), |it| it.check_outbox(plan, log)))?;
            }
        }
        for (feed, topic) in inputs.iter().enumerate().filter(|_| plan.needs_whole_inputs()) {
            self.note(check_whole(plan, consumer, feed, topic, &checkpoints))?;
        }
        Ok(())
    }
}

/// Whether a join's input still holds all that its tasks have yet to read.
fn check_whole(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    feed: usize,
    topic: &TopicInfo,
    checkpoints: &[Option<TaskCheckpoint>],
) -> Result<(), TaskError> {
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

fn check_placement(plan: &Plan, consumer: &StandaloneConsumer) -> Result<(), TaskError> {
    let Some(mut placement) = Placement::watch(plan)? else { return Ok(()) };
    let (ends, started) = (placement.ends(consumer)?, Instant::now());
    while placement.offsets_below(&ends) > 0 && started.elapsed() < PLACEMENT_TIME {
        placement.poll(Duration::from_millis(100))?;
    }
    Ok(())
}
