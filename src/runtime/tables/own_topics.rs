//! The state and outbox topics: making sure that they would lose nothing, and trimming the outbox.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::own_reader;
use crate::bridge::Checkpoint;
use crate::config::Connector;
use crate::kafka::{
    self, Admin, ErrorCode, NewTopic, StandaloneConsumer, TopicLayout, TopicSettings, most_replicas,
};
use crate::model::text::shell_word;
use crate::model::{Committed, RunError, TopicInfo, is_recreated};
use crate::table::{OwnTopics, Plan, TaskError, may_trim_below};

/// How long a change takes to reach every broker, at most.
const PROPAGATION: Duration = Duration::from_secs(20);

const STATE: &[(&str, &str)] =
    &[("cleanup.policy", "compact"), ("delete.retention.ms", "604800000")];
const OUTBOX: &[(&str, &str)] =
    &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// Creates those that are missing, with at least the replicas of `inputs`.
pub fn prepare(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    inputs: &[TopicLayout],
) -> Result<OwnTopics, RunError> {
    let prepare = |name: &str| -> Result<_, RunError> {
        if consumer.describe(&[name])?.is_empty() {
            create(plan, &Admin::new(consumer.settings())?, (name, inputs), false)?;
            info!("created topic {name}");
        }
        let (topic, settings) =
            eventually(&format!("Kafka does not show topic {name} yet"), || {
                let Some(topic) = consumer.layouts(&[name])?.pop() else { return Ok(None) };
                match consumer.topic_settings(&[name])?.remove(0) {
                    Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => {
                        Ok(None)
                    }
                    settings => Ok(Some((topic, settings?))),
                }
            })?;
        check(plan, consumer, &topic.info, &settings)?;
        if let Some((risk, hint)) = lacks_replicas(&topic, inputs) {
            warn!("{risk}: {hint}");
        }
        Ok((topic.info, settings))
    };
    let (state, settings) = prepare(&plan.names.state)?;
    let (outbox, _) = prepare(&plan.names.outbox)?;
    let retention = settings.get("delete.retention.ms").and_then(|text| text.parse().ok());
    Ok(OwnTopics { state, outbox, delete_retention: Duration::from_millis(retention.unwrap_or(0)) })
}

/// With `is_trial` it only asks whether it may.
pub fn create(
    plan: &Plan,
    admin: &Admin,
    (name, like): (&str, &[TopicLayout]),
    is_trial: bool,
) -> Result<(), kafka::Error> {
    let purpose = if name == plan.names.state { STATE } else { OUTBOX };
    let create = |sizes: &[_]| {
        let (partitions, settings) = (plan.settings.tasks as i32, [purpose, sizes].concat());
        admin.create(&NewTopic { name, partitions, like, settings }, is_trial)
    };
    // Hosted brokers limit what a topic may ask for.
    let or_with = |error: kafka::Error, sizes| match error.code() {
        Some(ErrorCode::PolicyViolation | ErrorCode::InvalidConfig) => create(sizes),
        _ => Err(error),
    };
    create(&[("max.message.bytes", "67108864"), ("segment.bytes", "134217728")])
        .or_else(|error| or_with(error, &[("max.message.bytes", "8388608")]))
        .or_else(|error| or_with(error, &[]))
}

/// Waits for a change to show. `cause` is the error if it does not.
pub fn eventually<T>(
    cause: &str,
    look: impl Fn() -> Result<Option<T>, kafka::Error>,
) -> Result<T, RunError> {
    let deadline = Instant::now() + PROPAGATION;
    loop {
        match look()? {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            found => return found.ok_or_else(|| RunError::retry(cause)),
        }
    }
}

/// A write to a topic that has been replaced would land beside state that is not there.
pub fn check_same(topics: &OwnTopics, consumer: &StandaloneConsumer) -> Result<(), TaskError> {
    let OwnTopics { state, outbox, .. } = topics;
    let found = consumer.describe(&[&state.name, &outbox.name])?;
    let is_same = |old: &TopicInfo, new: &TopicInfo| {
        (&old.name, old.partitions) == (&new.name, new.partitions) && !is_recreated(old.id, new.id)
    };
    let gone = [state, outbox].into_iter().find(|old| !found.iter().any(|new| is_same(old, new)));
    let change = gone.map(|topic| format!("topic {} was deleted or changed", topic.name));
    change.map_or(Ok(()), |change| Err(TaskError::Unfollowable(change)))
}

/// Somebody may change a topic's settings while the table runs.
pub fn check_again(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    topics: &OwnTopics,
) -> Result<(), RunError> {
    let topics = [&topics.state, &topics.outbox];
    let found = consumer.topic_settings(&topics.map(|topic| &topic.name))?;
    // A topic that has gone is for the tasks to report.
    let mut found = topics.into_iter().zip(found).filter_map(|(topic, it)| Some((topic, it.ok()?)));
    found.try_for_each(|(topic, settings)| check(plan, consumer, topic, &settings))
}

/// Kafka confirms a commit before readers can see it. The bridge would take the outbox for
/// delivered, were it to look for its end in between.
pub fn await_outbox(consumer: &StandaloneConsumer, outbox: &TopicInfo) -> Result<(), RunError> {
    let (partitions, consumer) =
        (Vec::from_iter(outbox.each_partition()), own_reader(consumer, 0)?);
    let written = consumer.all_logs(&partitions)?;
    let is_readable = |ends: Vec<i64>| ends.iter().zip(&written).all(|(end, log)| *end >= log.end);
    let cause = format!("Kafka has not closed the last transaction in topic {}", outbox.name);
    eventually(&cause, || Ok(is_readable(consumer.ends(&partitions)?).then_some(())))
}

/// Stops at one of the two topics that has the wrong size, or could lose data.
pub fn check(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    topic: &TopicInfo,
    settings: &TopicSettings,
) -> Result<(), RunError> {
    let (name, tasks, before) = (&topic.name, plan.settings.tasks, topic.partitions);
    if before != tasks as i32 {
        let change = format!("`tasks` is {tasks}, but was {before} when topic {name} was made");
        return Err(TaskError::Unfollowable(change).into());
    }
    // Some hosted brokers spell "for ever" as the largest number.
    let is_unlimited = |text: &str| text.parse().is_ok_and(|it: i64| it < 0 || it == i64::MAX);
    let vital = if *name == plan.names.state { &STATE[..1] } else { OUTBOX };
    let wrong = vital.iter().filter_map(|&(key, wanted)| {
        let found = settings.get(key).filter(|it| *it != wanted && !is_unlimited(it))?;
        Some((format!("{key}={found}"), format!("{key}={wanted}")))
    });
    let (found, wanted): (Vec<_>, Vec<_>) = wrong.unzip();
    if found.is_empty() {
        return Ok(());
    }
    Err(RunError::stop(format!(
        "topic {name} has {}, and so can lose data. Run `kafka-configs --bootstrap-server {} \
         --alter --topic {} --add-config {}`",
        found.join(" and "),
        shell_word(consumer.settings().bootstrap_servers()),
        shell_word(name),
        wanted.join(","),
    )))
}

/// The risk and a hint, if one of the two topics has fewer replicas than an input.
pub fn lacks_replicas(topic: &TopicLayout, inputs: &[TopicLayout]) -> Option<(String, String)> {
    let (name, has, wanted) = (&topic.info.name, topic.replicas, most_replicas(inputs));
    (has < wanted).then(|| {
        let risk = format!("topic {name} has {has} replicas, and the table's inputs have {wanted}");
        (risk, "add replicas with `kafka-reassign-partitions`, or a lost disk can take it".into())
    })
}

/// The offset below which the bridge needs no pack. A commit can outlive its topic, and then says
/// nothing of a new outbox with the same name.
pub fn delivered_below(committed: &Committed, outbox: &TopicInfo) -> Option<i64> {
    let checkpoint = Checkpoint::parse(&committed.metadata).ok()??;
    (checkpoint.topic_id == outbox.id).then_some(committed.offset)
}

/// Removes what the bridge has delivered and committed from the partitions of some tasks.
/// `outbox_ends` has the end that each knows to be whole, by its number.
pub fn trim(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    outbox: &TopicInfo,
    outbox_ends: &HashMap<i32, i64>,
) -> Result<(), kafka::Error> {
    let chosen = outbox.each_partition().filter(|at| outbox_ends.contains_key(&at.partition));
    let chosen = Vec::from_iter(chosen);
    let (delivered, logs) =
        (consumer.committed(&plan.names.outbox_group)?, consumer.logs(&chosen)?);
    let below = chosen.iter().zip(logs).filter_map(|(at, log)| {
        let (delivered, log) = (delivered_below(delivered.get(at)?, outbox)?, log.ok()?);
        let offset = may_trim_below(outbox_ends[&at.partition], delivered);
        (log.start < offset && offset <= log.end).then(|| (at.clone(), offset))
    });
    let below: Vec<_> = below.collect();
    if !below.is_empty()
        && let Err(error) = Admin::new(consumer.settings())?.trim(&below)
    {
        warn!("the outbox will grow: {error}");
    }
    Ok(())
}

/// For the end of a run. What stayed in the outbox would be sent again once the offsets of its
/// group had expired.
pub fn trim_outbox(
    connector: &Connector,
    outbox_ends: &HashMap<i32, i64>,
) -> Result<(), kafka::Error> {
    let (Some(plan), consumer) = (&connector.table, connector.source.consumer(0)?) else {
        return Ok(());
    };
    let Some(outbox) = consumer.describe(&[&plan.names.outbox])?.pop() else { return Ok(()) };
    trim(plan, &consumer, &outbox, outbox_ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outbox_is_trimmed_only_by_the_bridges_commit_for_that_very_topic() {
        let below = |metadata: &str, id| {
            let outbox = TopicInfo { name: "outbox".into(), id, partitions: 1 };
            delivered_below(&Committed { offset: 5, metadata: metadata.into() }, &outbox)
        };
        let ours =
            "kafka2pulsar/1 offset=5 generation=1 topic=9 epoch=0 partitions=1 fingerprint=1";
        assert_eq!([below(ours, 9), below(ours, 8), below("", 9)], [Some(5), None, None]);
    }
}
