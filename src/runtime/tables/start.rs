//! What a member settles before it asks for tasks.

use super::catch_up::CatchUp;
use super::error::TaskError;
use super::obstacles::check_partition_counts;
use super::own_topics::OwnTopics;
use super::plan::{Plan, target_topic};
use crate::kafka::{StandaloneConsumer, TopicInfo};
use crate::model::Start;
use crate::pulsar::admin::is_known_compacted;
use crate::security::AccessError;
use crate::table::OperatorSettings;

pub(super) struct Prepared {
    pub topics: OwnTopics,
    pub catch_up: Option<CatchUp>,
    /// Whether a tombstone follows each delete of a changelog whose file does not say.
    pub sends_tombstones: bool,
}

/// One attempt. It creates the table's topics once the inputs exist.
pub(super) fn prepare(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    until_caught_up: bool,
) -> Result<Prepared, TaskError> {
    let layouts = consumer.layouts(&plan.input_topics())?;
    let inputs = plan.topic_of_each_feed(&layouts)?;
    check_partition_counts(plan, &inputs)?;
    let catch_up = until_caught_up.then(|| CatchUp::new(consumer, &inputs)).transpose()?;
    let topics = OwnTopics::prepare(plan, consumer, &layouts)?;
    settle_start(plan, consumer, &inputs, &topics.state)?;
    Ok(Prepared { topics, catch_up, sends_tombstones: needs_tombstones(plan)? })
}

/// No task could decide this, as it would see the offsets of those that started before it.
fn settle_start(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    inputs: &[TopicInfo],
    state: &TopicInfo,
) -> Result<(), TaskError> {
    let policy = plan.connector.source.start;
    if policy == Start::Earliest || !consumer.committed(plan.group())?.is_empty() {
        return Ok(());
    }
    // A table that has state is not new: its group's offsets have expired.
    if consumer.all_logs(&state.each_partition().collect::<Vec<_>>())?.iter().any(|log| log.end > 0)
    {
        return Ok(());
    }
    let by_key = plan.feeds.iter().zip(inputs).filter(|(feed, _)| !feed.is_shared);
    let mut partitions: Vec<_> = by_key.flat_map(|(_, topic)| topic.each_partition()).collect();
    partitions.sort();
    partitions.dedup();
    Ok(consumer.settle_start(policy, &partitions)?)
}

/// A delete that got no tombstone never gets one, so this waits for Pulsar's answer.
fn needs_tombstones(plan: &Plan) -> Result<bool, TaskError> {
    let connector = plan.connector;
    if !matches!(&plan.settings.operator, OperatorSettings::Changelog(it) if it.tombstone_on_delete.is_none())
    {
        return Ok(false);
    }
    let target = connector.target_of(target_topic(connector)).map_err(TaskError::Fatal)?;
    is_known_compacted(&connector.pulsar, &target).map_err(|error| {
        let cause = format!(
            "cannot learn whether {target} is compacted: {error}. To do without, set \
             `tombstone-on-delete`"
        );
        match error {
            AccessError::Unreachable(_) => TaskError::Retry(cause),
            AccessError::Refused(_) => TaskError::Fatal(cause),
        }
    })
}
