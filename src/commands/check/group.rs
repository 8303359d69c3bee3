//! Whether a run would be let into its group, by the checks that a run makes.

use tokio::runtime::Handle;

use super::Report;
use crate::config::Connector;
use crate::kafka::{Buffers, Error, Probe, TopicInfo};
use crate::pulsar::Client;
use crate::runtime::group_check::{GroupCheck, Objection};
use crate::runtime::tables;

/// Blocks, and so must not be called on a thread of `tokio`.
pub fn check(
    connector: &Connector,
    (pulsar, tokio): (&Client, &Handle),
    report: &mut Report,
) -> Result<(), Error> {
    let source = &match connector.table {
        Some(_) => tables::bridge_source(connector),
        None => connector.source.clone(),
    };
    let probe = &Probe::new(&source.client, &source.group_id, Buffers::within(0))?;
    let topics = probe.describe_matching(&source.topics)?;
    let partitions: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    let check = GroupCheck { connector, source, probe, pulsar, tokio };
    match check.objection(&partitions, &probe.own_committed(&partitions)?, false)? {
        Some(Objection::Stranger(why) | Objection::Offsets(why)) => report.error(why),
        Some(Objection::Unanswered(why)) => report.warn(
            format!("the offsets of group {} were not checked: {why}", source.group_id),
            "run this check again once Pulsar answers",
        ),
        None => {}
    }
    Ok(())
}
