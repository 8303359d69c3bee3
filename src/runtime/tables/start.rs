//! What a member settles before it asks for tasks.

use std::collections::BTreeSet;

use tracing::warn;

use super::own_topics;
use super::placement::check_partition_counts;
use crate::config::Connector;
use crate::kafka::{StandaloneConsumer, TopicLayout};
use crate::model::{Awaited, RunError, Start, TopicInfo};
use crate::pulsar::Client;
use crate::pulsar::admin::is_known_compacted;
use crate::runtime::creation::{self, SourceRetention};
use crate::runtime::group_check::{GroupCheck, Objection, first_takeover, trial_run};
use crate::runtime::supervisor::ConnectorRun;
use crate::table::{OperatorSettings, OwnTopics, Plan};

/// The topic of each feed, and their layouts. One that is missing is waited for.
pub fn describe_inputs(
    plan: &Plan,
    consumer: &StandaloneConsumer,
) -> Result<(Vec<TopicInfo>, Vec<TopicLayout>), RunError> {
    let (found, servers) =
        (consumer.layouts(&plan.input_topics())?, consumer.settings().bootstrap_servers());
    let pick = |name: &String| {
        let topic = found.iter().find(|it| it.info.name == *name).map(|it| it.info.clone());
        topic.ok_or_else(|| RunError::retry(format!("Kafka at {servers} has no topic {name}")))
    };
    Ok((plan.feeds.iter().map(|feed| pick(&feed.topic)).collect::<Result<_, _>>()?, found))
}

/// One attempt. It creates the table's topics once the inputs exist, and completes the plan.
pub(super) fn prepare(
    run: &ConnectorRun,
    plan: &mut Plan,
    consumer: &StandaloneConsumer,
) -> Result<OwnTopics, RunError> {
    let (inputs, layouts) = describe_inputs(plan, consumer)?;
    check_partition_counts(plan, &inputs)?;
    let (connector, tokio) = (&*run.connector, &run.process.tokio);
    let (source, pulsar) = (&connector.source, &Client::new(&connector.pulsar));
    // Before there is an outbox, whose worker would create the target.
    match (GroupCheck { connector, source, consumer, pulsar, tokio }).takeover()? {
        Some(Objection::Unanswered(why)) => {
            return Err(RunError::retry(why).awaiting(Awaited::Pulsar));
        }
        Some(Objection::Offsets(why) | Objection::Stranger(why)) => {
            return Err(RunError::stop(why));
        }
        None => {}
    }
    let topics = own_topics::prepare(plan, consumer, &layouts)?;
    settle_start(connector, plan, consumer, (&inputs, &topics.state))?;
    if let OperatorSettings::Changelog(changelog) = &mut plan.settings.operator
        && changelog.tombstone_on_delete.is_none()
    {
        changelog.tombstone_on_delete = Some(is_target_compacted(connector, consumer, &inputs)?);
    }
    Ok(topics)
}

/// No task could decide this, as it would see the offsets of those that started before it.
fn settle_start(
    connector: &Connector,
    plan: &Plan,
    consumer: &StandaloneConsumer,
    (inputs, state): (&[TopicInfo], &TopicInfo),
) -> Result<(), RunError> {
    let by_key = plan.feeds.iter().zip(inputs).filter(|(feed, _)| !feed.is_shared);
    let partitions = BTreeSet::from_iter(by_key.flat_map(|(_, topic)| topic.each_partition()));
    let partitions = Vec::from_iter(partitions);
    // `own_committed` would wait for a killed owner's transaction, which only its task can end.
    let mut commits = consumer.committed(&plan.group)?;
    commits.retain(|at, _| partitions.binary_search(at).is_ok());
    if let Some(why) = commits.iter().find_map(|(at, it)| trial_run(connector, at, it)) {
        return Err(RunError::stop(why));
    }
    first_takeover(consumer, &commits)?.inspect(|warning| warn!("{warning}"));
    if connector.source.start == Start::Earliest || !commits.is_empty() {
        return Ok(());
    }
    // A table that has state is not new: its group's offsets have expired.
    if consumer.all_logs(&Vec::from_iter(state.each_partition()))?.iter().all(|log| log.end == 0) {
        consumer.settle_start(connector.source.start, &partitions)?;
    }
    Ok(())
}

/// A delete that got no tombstone never gets one, so this waits for Pulsar's answer.
fn is_target_compacted(
    connector: &Connector,
    consumer: &StandaloneConsumer,
    inputs: &[TopicInfo],
) -> Result<bool, RunError> {
    let file = connector.settings.create_topic.as_ref().filter(|it| it.compaction.is_some());
    let kept = match file.map(|_| SourceRetention::ask(consumer, connector, inputs)) {
        Some(Err(error)) if error.is_retriable() => return Err(error.into()),
        asked => asked.and_then(Result::ok).unwrap_or_default(),
    };
    let if_created = file.and_then(|it| creation::compaction(it, kept));
    let target = connector.target_of("").map_err(RunError::stop)?;
    is_known_compacted(&connector.pulsar, &target, if_created).map_err(|error| {
        let cause = format!(
            "cannot learn whether {target} is compacted: {error}. To do without, set \
             `tombstone-on-delete`"
        );
        RunError::new(error.class(), cause).awaiting(Awaited::Pulsar)
    })
}
