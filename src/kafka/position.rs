//! Where a connector stands in Kafka, and where one that has never run begins.

use std::collections::HashMap;

use tracing::info;

use super::{Error, StandaloneConsumer};
use crate::bridge::Destination;
use crate::model::{Committed, Log, Start, TopicPartition};

/// A partition's log, and a connector's place in it.
#[derive(Clone, Debug)]
pub struct Partition {
    pub at: TopicPartition,
    pub start: i64,
    /// See [`Log::stable_end`].
    pub stable_end: i64,
    /// The high watermark.
    pub end: i64,
    /// By the connector's group.
    pub committed: Option<i64>,
    /// Where the connector would go on.
    pub resume: i64,
}

/// Every offset that a group has, in any topic.
type Group = HashMap<TopicPartition, Committed>;

impl Partition {
    fn new(at: TopicPartition, log: Log, group: &Group, policy: Start) -> Self {
        let Log { start, stable_end, end, .. } = log;
        let committed = group.get(&at).map(|it| it.offset);
        let in_range = committed.filter(|offset| (start..=end).contains(offset));
        let resume =
            in_range.unwrap_or(if begins_at_end(group, policy) { stable_end } else { start });
        Self { at, start, stable_end, end, committed, resume }
    }
}

impl Committed {
    /// An offset that the operator chose. A bridge starts a new generation at it, for any target.
    pub(super) fn placed(offset: i64) -> Self {
        Self { offset, metadata: Destination::Any.metadata(None) }
    }
}

fn begins_at_end(group: &Group, policy: Start) -> bool {
    policy == Start::Latest && group.is_empty()
}

impl StandaloneConsumer {
    /// Where `group` stands in each partition, in the order asked.
    pub fn positions(
        &self,
        group: &str,
        start: Start,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Partition>, Error> {
        let group = self.committed(group)?;
        let each = partitions.iter().cloned().zip(self.all_logs(partitions)?);
        Ok(each.map(|(at, log)| Partition::new(at, log, &group, start)).collect())
    }

    /// Under `autoOffsetReset: latest`, moves this client's group to the ends if it is new. The
    /// choice is committed before anything is read, so that a restart cannot make it again and
    /// skip what came meanwhile. Under `none`, a new group is an error.
    pub fn settle_start(&self, policy: Start, partitions: &[TopicPartition]) -> Result<(), Error> {
        let group_id = &self.client.group_id;
        if policy == Start::Earliest || partitions.is_empty() {
            return Ok(());
        }
        let group = self.committed(group_id)?;
        if policy == Start::Committed && group.is_empty() {
            return Err(Error::Refused(format!(
                "group {group_id} has no offsets, and autoOffsetReset is none. Set them with \
                 `kafka2pulsar offsets FILE --to earliest`, or another place"
            )));
        }
        if begins_at_end(&group, policy) {
            let ends = partitions.iter().cloned().zip(self.ends(partitions)?);
            self.commit(&ends.collect::<Vec<_>>())?;
            info!("group {group_id} is new, and starts at the latest offsets");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In partition 0, which holds the offsets from 10 to 20.
    fn resume(policy: Start, commits: &[(i32, i64)]) -> i64 {
        let at = |partition| TopicPartition { topic: "t".into(), partition };
        let commit =
            |&(partition, offset)| (at(partition), Committed { offset, metadata: String::new() });
        let log = Log { topic_id: 1, start: 10, stable_end: 20, end: 20, leader_epoch: None };
        Partition::new(at(0), log, &commits.iter().map(commit).collect(), policy).resume
    }

    #[test]
    fn latest_applies_only_to_a_group_with_no_offsets_at_all() {
        assert_eq!(resume(Start::Earliest, &[]), 10);
        assert_eq!(resume(Start::Latest, &[]), 20);
        assert_eq!(resume(Start::Latest, &[(0, 15)]), 15);
        for other_partition_or_out_of_range in [(1, 15), (0, 5), (0, 25)] {
            assert_eq!(resume(Start::Latest, &[other_partition_or_out_of_range]), 10);
        }
    }
}
