//! Whether a run would be let into its group, by the checks that a run makes.

use tokio::runtime::Handle;

use super::Findings;
use crate::config::Connector;
use crate::kafka::{Buffers, Error, Log, StandaloneConsumer, TopicInfo};
use crate::pulsar::Client;
use crate::runtime::group_check::{Commits, GroupCheck, Objection, is_ours, taking_over};
use crate::runtime::tables;

/// Blocks, and so must not be called on a thread of `tokio`.
pub fn check(
    connector: &Connector,
    (pulsar, tokio): (&Client, &Handle),
    report: &mut Findings,
) -> Result<(), Error> {
    let source = &match connector.table {
        Some(_) => tables::bridge_source(connector),
        None => connector.source.clone(),
    };
    let consumer = &StandaloneConsumer::new(&source.client, &source.group_id, Buffers::within(0))?;
    let topics = consumer.describe_matching(&source.topics)?;
    let partitions: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    let check = GroupCheck { connector, source, consumer, pulsar, tokio };
    let commits = consumer.own_committed(&partitions)?;
    match check.objection(&partitions, &commits, false)? {
        Some(Objection::Stranger(why) | Objection::Offsets(why)) => report.error(why),
        Some(Objection::Unanswered(why)) => report.warn(
            format!("the offsets of group {} were not checked: {why}", source.group_id),
            "run this check again once Pulsar answers",
        ),
        None if connector.table.is_some() => check_tables_group(connector, report)?,
        None => warn_of_takeover(consumer, &commits, report)?,
    }
    Ok(())
}

/// The group in which a table's tasks read their inputs.
fn check_tables_group(connector: &Connector, report: &mut Findings) -> Result<(), Error> {
    let source = &connector.source;
    let consumer = StandaloneConsumer::new(&source.client, &source.group_id, Buffers::within(0))?;
    let commits = consumer.committed(&source.group_id)?;
    let trial_run = || commits.iter().find_map(|(at, it)| tables::trial_run(connector, at, it));
    match tables::stranger(&consumer, &source.group_id)?.or_else(trial_run) {
        Some(why) => report.error(why),
        None => warn_of_takeover(&consumer, &commits, report)?,
    }
    Ok(())
}

fn warn_of_takeover(
    consumer: &StandaloneConsumer,
    commits: &Commits,
    report: &mut Findings,
) -> Result<(), Error> {
    let mut foreign: Vec<_> =
        commits.keys().filter(|at| !is_ours(&commits[*at])).cloned().collect();
    foreign.sort();
    let mut logs = foreign.iter().zip(consumer.logs(&foreign)?);
    let skips = |(at, log): &(_, Result<Log, _>)| {
        log.as_ref().is_ok_and(|it| it.start < commits[*at].offset)
    };
    if let Some((at, _)) = logs.find(skips) {
        let hint = "`kafka2pulsar verify` shows what Pulsar lacks";
        report.warn(taking_over(at, &commits[at]), hint);
    }
    Ok(())
}
