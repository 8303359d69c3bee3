//! The state and outbox topics: making sure that they would lose nothing, and trimming the outbox.

use std::time::Duration;

use tracing::{info, warn};

use super::admin::{self, Admin, eventually};
use super::error::TaskError;
use super::outbox::delivered_below;
use super::plan::{Plan, committed_only};
use crate::config::Connector;
use crate::kafka::{Buffers, ErrorCode, StandaloneConsumer, TopicInfo, TopicLayout, TopicSettings};
use crate::model::text::shell_word;

#[derive(Clone, Debug)]
pub(super) struct OwnTopics {
    pub state: TopicInfo,
    pub outbox: TopicInfo,
    /// How long the state topic remembers a delete.
    pub delete_retention: Duration,
}

impl OwnTopics {
    /// Creates those that are missing, with at least the replicas of `inputs`.
    pub fn prepare(
        plan: &Plan,
        consumer: &StandaloneConsumer,
        inputs: &[TopicLayout],
    ) -> Result<Self, TaskError> {
        let prepare = |name| -> Result<_, TaskError> {
            let (topic, settings) = ensure(plan, consumer, name, most_replicas(inputs))?;
            check(plan, &topic.info, &settings)?;
            if let Some((risk, hint)) = lacks_replicas(&topic, inputs) {
                warn!("{risk}: {hint}");
            }
            Ok((topic.info, settings))
        };
        let (state, settings) = prepare(&plan.names.state)?;
        let (outbox, _) = prepare(&plan.names.outbox)?;
        let retention = settings.get("delete.retention.ms").and_then(|text| text.parse().ok());
        Ok(Self { state, outbox, delete_retention: Duration::from_millis(retention.unwrap_or(0)) })
    }

    /// Somebody may change a topic's settings while the table runs.
    pub fn check_again(&self, plan: &Plan, consumer: &StandaloneConsumer) -> Result<(), TaskError> {
        let topics = [&self.state, &self.outbox];
        let found = consumer.topic_settings(&topics.map(|topic| &topic.name))?;
        // A topic that has gone is for the tasks to report.
        let found = topics.into_iter().zip(found).filter_map(|(topic, it)| Some((topic, it.ok()?)));
        found.into_iter().try_for_each(|(topic, settings)| check(plan, topic, &settings))
    }

    /// Kafka confirms a commit before readers can see it. The bridge would take the outbox for
    /// delivered, were it to look for its end in between.
    pub fn await_outbox(&self, plan: &Plan) -> Result<(), TaskError> {
        let partitions: Vec<_> = self.outbox.each_partition().collect();
        let consumer = StandaloneConsumer::new(
            &committed_only(plan.client()),
            plan.group(),
            Buffers::within(0),
        )?;
        let written = consumer.all_logs(&partitions)?;
        let is_readable =
            |ends: Vec<i64>| ends.iter().zip(&written).all(|(end, log)| *end >= log.end);
        eventually(|| Ok(is_readable(consumer.ends(&partitions)?).then_some(())))?.ok_or_else(
            || {
                let name = &self.outbox.name;
                TaskError::Retry(format!(
                    "Kafka has not closed the last transaction in topic {name}"
                ))
            },
        )
    }
}

pub(super) fn most_replicas(topics: &[TopicLayout]) -> usize {
    topics.iter().map(|topic| topic.replicas).max().unwrap_or(1)
}

fn ensure(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    name: &str,
    replicas: usize,
) -> Result<(TopicLayout, TopicSettings), TaskError> {
    if consumer.describe(&[name])?.is_empty() {
        let admin = Admin::new(plan)?;
        let created = admin.create(name, replicas, false);
        created.map_err(|code| admin.task_error(&format!("create topic {name}"), code))?;
        info!("created topic {name}");
    }
    let found = eventually(|| {
        let Some(topic) = consumer.layouts(&[name])?.pop() else { return Ok(None) };
        match consumer.topic_settings(&[name])?.remove(0) {
            Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => Ok(None),
            settings => Ok(Some((topic, settings?))),
        }
    })?;
    found.ok_or_else(|| TaskError::Retry(format!("Kafka does not show topic {name} yet")))
}

/// Stops at one of the two topics that has the wrong size, or could lose data.
pub(super) fn check(
    plan: &Plan,
    topic: &TopicInfo,
    settings: &TopicSettings,
) -> Result<(), TaskError> {
    let (name, tasks, before) = (&topic.name, plan.settings.tasks, topic.partitions);
    if before != tasks as i32 {
        let change = format!("`tasks` is {tasks}, but was {before} when topic {name} was made");
        return Err(TaskError::unfollowable(change));
    }
    // Some hosted brokers spell "for ever" as the largest number.
    let is_unlimited = |text: &str| text.parse().is_ok_and(|it: i64| it < 0 || it == i64::MAX);
    let wrong = admin::vital_settings(plan, name).iter().filter_map(|&(key, wanted)| {
        let found = settings.get(key).filter(|it| *it != wanted && !is_unlimited(it))?;
        Some((format!("{key}={found}"), format!("{key}={wanted}")))
    });
    let (found, wanted): (Vec<_>, Vec<_>) = wrong.unzip();
    if found.is_empty() {
        return Ok(());
    }
    Err(TaskError::Fatal(format!(
        "topic {name} has {}, and so can lose data. Run `kafka-configs --bootstrap-server {} \
         --alter --topic {} --add-config {}`",
        found.join(" and "),
        shell_word(plan.client().bootstrap_servers()),
        shell_word(name),
        wanted.join(","),
    )))
}

/// The risk and its cure, if one of the two topics has fewer replicas than an input.
pub(super) fn lacks_replicas(
    topic: &TopicLayout,
    inputs: &[TopicLayout],
) -> Option<(String, String)> {
    let (name, has, wanted) = (&topic.info.name, topic.replicas, most_replicas(inputs));
    (has < wanted).then(|| {
        let risk = format!("topic {name} has {has} replicas, and the table's inputs have {wanted}");
        (risk, "add replicas with `kafka-reassign-partitions`, or a lost disk can take it".into())
    })
}

/// A client of the group that reads the outbox.
pub(super) fn outbox_consumer(plan: &Plan) -> Result<StandaloneConsumer, TaskError> {
    Ok(StandaloneConsumer::new(plan.client(), &plan.names.outbox_group, Buffers::within(0))?)
}

/// Removes from the chosen tasks' outboxes what the bridge has delivered and committed.
pub(super) fn trim(
    plan: &Plan,
    bridge: &StandaloneConsumer,
    is_chosen: impl Fn(i32) -> bool,
) -> Result<(), TaskError> {
    let Some(outbox) = bridge.describe(&[&plan.names.outbox])?.pop() else { return Ok(()) };
    let chosen: Vec<_> = outbox.each_partition().filter(|at| is_chosen(at.partition)).collect();
    let (delivered, logs) = (bridge.own_committed(&chosen)?, bridge.logs(&chosen)?);
    let below = chosen.into_iter().zip(logs).filter_map(|(at, log)| {
        let (offset, log) = (delivered_below(delivered.get(&at)?, &outbox)?, log.ok()?);
        (log.start < offset && offset <= log.end).then_some((at, offset))
    });
    let below: Vec<_> = below.collect();
    if !below.is_empty()
        && let Err(code) = Admin::new(plan)?.trim(&below)
    {
        warn!("cannot trim topic {}, which will grow: {code}", outbox.name);
    }
    Ok(())
}

/// For the end of a run. What stayed in the outbox would be sent again once the offsets of its
/// group had expired.
pub fn trim_outbox(connector: &Connector) {
    let Ok(plan) = Plan::of(connector) else { return };
    if let Err(task_error) =
        outbox_consumer(&plan).and_then(|bridge| trim(&plan, &bridge, |_| true))
    {
        warn!("cannot trim topic {}: {}", plan.names.outbox, task_error.into_message());
    }
}
