//! Whether a run would be let into its group, by the checks that a run makes.

use tokio::runtime::Handle;

use super::Findings;
use crate::config::Connector;
use crate::kafka::{Error, StandaloneConsumer};
use crate::pulsar::Client;
use crate::runtime::group_check::{Commits, GroupCheck, Objection, first_takeover, trial_run};
use crate::runtime::tables;
use crate::table::Plan;

/// Blocks, and so must not be called on a thread of `tokio`.
pub fn check(
    connector: &Connector,
    (pulsar, tokio): (&Client, &Handle),
    report: &mut Findings,
) -> Result<(), Error> {
    let source = &connector.copied();
    let consumer = &source.consumer(0)?;
    let partitions = consumer.partitions(&source.topics)?;
    let check = GroupCheck { connector, source, consumer, pulsar, tokio };
    let commits = consumer.own_committed(&partitions)?;
    let mut objection = check.objection(&partitions, &commits, false)?;
    if objection.is_none() && connector.table.is_some() {
        objection = GroupCheck { source: &connector.source, ..check }.takeover()?;
    }
    match objection {
        Some(Objection::Stranger(why) | Objection::Offsets(why)) => report.error(why),
        Some(Objection::Unanswered(why)) => report.warn(
            format!("the offsets of group {} were not checked: {why}", source.group_id),
            "run this check again once Pulsar answers",
        ),
        None => match &connector.table {
            Some(plan) => check_tables_group(connector, plan, report)?,
            None => warn_of_takeover(consumer, &commits, report)?,
        },
    }
    Ok(())
}

/// The group in which a table's tasks read their inputs.
fn check_tables_group(it: &Connector, plan: &Plan, report: &mut Findings) -> Result<(), Error> {
    let consumer = it.source.consumer(0)?;
    let commits = consumer.committed(&plan.group)?;
    let trial_run = || commits.iter().find_map(|(at, committed)| trial_run(it, at, committed));
    match tables::stranger(plan, &consumer)?.or_else(trial_run) {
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
    if let Some(warning) = first_takeover(consumer, commits)? {
        report.warn(warning, "`kafka2pulsar verify` shows what Pulsar lacks");
    }
    Ok(())
}
