//! How far a task has read, stored with its rows, and where it starts from that.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use super::{OwnTopic, TaskError, Transactions};
use crate::model::rules::Rule;
use crate::model::{Committed, Cursor, Log, Position, TopicInfo, TopicPartition, is_recreated};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::{Plan, StateKey, Store, StoreError};

/// The metadata of the offsets that are copied to the group. Tools that reset offsets clear it.
pub(super) const TABLE_METADATA: &str = "kafka2pulsar-table:1";

/// Of this format or a later one.
pub fn is_tables(committed: &Committed) -> bool {
    committed.metadata.starts_with(TABLE_METADATA.trim_end_matches(char::is_numeric))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskCheckpoint {
    pub fingerprint: Vec<(String, String)>,
    pub outbox_id: u128,
    /// Past the task's last pack in the outbox. Zero if none is known.
    pub outbox_end: i64,
    /// One for each feed.
    pub feeds: Vec<Progress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub topic: TopicInfo,
    /// Of each partition that the task reads.
    pub cursors: BTreeMap<i32, Cursor>,
}

impl TaskCheckpoint {
    pub fn save(&self, store: &mut Store) {
        store.put(&StateKey::checkpoint(), |out| {
            out.put_number(self.fingerprint.len() as u64);
            for (name, value) in &self.fingerprint {
                out.put_bytes(name.as_bytes());
                out.put_bytes(value.as_bytes());
            }
            out.extend(self.outbox_id.to_be_bytes());
            out.put_number(self.feeds.len() as u64);
            for Progress { topic, cursors } in &self.feeds {
                out.put_bytes(topic.name.as_bytes());
                out.extend(topic.id.to_be_bytes());
                out.put_signed(topic.partitions.into());
                out.put_number(cursors.len() as u64);
                for (&partition, cursor) in cursors {
                    out.put_signed(partition.into());
                    out.put_signed(cursor.next_offset);
                }
            }
            self.write_proofs(out);
        });
    }

    /// What shows a truncated log comes last, where a release that knows nothing of it stops
    /// reading.
    fn write_proofs(&self, out: &mut Vec<u8>) {
        let cursors = || self.feeds.iter().flat_map(|feed| feed.cursors.values());
        if self.outbox_end == 0 && cursors().all(|cursor| cursor.last_record.is_none()) {
            return;
        }
        out.put_signed(self.outbox_end);
        for cursor in cursors() {
            let Position { offset, leader_epoch } = cursor.position();
            out.put_signed(cursor.next_offset - offset);
            out.put_signed(leader_epoch.unwrap_or(-1).into());
        }
    }

    pub fn load(store: &Store) -> Result<Option<Self>, StoreError> {
        let Some(entry) = store.get(&StateKey::checkpoint())? else { return Ok(None) };
        let mut reader = entry.reader();
        let mut checkpoint = Self {
            fingerprint: reader
                .list(|pair| Ok((pair.text()?.to_owned(), pair.text()?.to_owned())))?,
            outbox_id: u128::from_be_bytes(reader.array()?),
            outbox_end: 0,
            feeds: reader.list(|feed| {
                let (name, id) = (feed.text()?.to_owned(), u128::from_be_bytes(feed.array()?));
                let topic = TopicInfo { name, id, partitions: feed.narrow()? };
                let cursors = feed.list(|at| Ok((at.narrow()?, at.signed()?.into())))?;
                Ok(Progress { topic, cursors })
            })?,
        };
        if !reader.0.is_empty() {
            checkpoint.read_proofs(&mut reader)?;
        }
        Ok(Some(checkpoint))
    }

    fn read_proofs(&mut self, reader: &mut Reader) -> Result<(), Malformed> {
        self.outbox_end = reader.signed()?;
        for cursor in self.feeds.iter_mut().flat_map(|feed| feed.cursors.values_mut()) {
            let offset = cursor.next_offset.checked_sub(reader.signed()?).ok_or(Malformed)?;
            let leader_epoch = Some(reader.narrow()?).filter(|epoch| *epoch >= 0);
            cursor.last_record = leader_epoch.map(|_| Position { offset, leader_epoch });
        }
        Ok(())
    }

    /// The positions that are known, given what is `stored`, the topics of today and the group's
    /// offsets. A partition with none starts at its earliest.
    pub fn resume(
        plan: &Plan,
        task: i32,
        stored: Option<Self>,
        topics: Vec<TopicInfo>,
        outbox_id: u128,
        group: &HashMap<TopicPartition, Committed>,
    ) -> Result<Self, TaskError> {
        let feeds = topics.into_iter().map(|topic| Progress { topic, cursors: BTreeMap::new() });
        let outbox_end = stored.as_ref().map_or(0, |stored| stored.outbox_end);
        let mut next =
            Self { fingerprint: plan.fingerprint(), outbox_id, outbox_end, feeds: feeds.collect() };
        if let Some(change) = stored.as_ref().and_then(|it| it.conflict(&next, plan)) {
            return Err(TaskError::Unfollowable(change));
        }
        for (index, (feed, progress)) in plan.feeds.iter().zip(&mut next.feeds).enumerate() {
            let Progress { topic, cursors } = progress;
            match stored.as_ref().map(|stored| &stored.feeds[index]) {
                Some(stored) if is_recreated(stored.topic.id, topic.id) => continue,
                Some(stored) => cursors.clone_from(&stored.cursors),
                None => {}
            }
            // A partition whose offset has expired goes on from the state, which the group copies.
            let own = topic.each_partition().filter(|at| plan.task_of(at.partition) == task);
            for (committed, at) in own.filter_map(|at| Some((group.get(&at)?, at))) {
                let cursor = cursors.get(&at.partition);
                let order = cursor.map(|cursor| committed.offset.cmp(&cursor.next_offset));
                let state = &plan.names.state;
                let change = match (order, is_tables(committed)) {
                    // The group is behind only if Kafka has lost its last offsets.
                    (Some(Ordering::Equal), _) | (Some(Ordering::Less), true) => continue,
                    (Some(_), true) if !Rule::GroupNotAheadOfState.holds() => continue,
                    _ if !plan.settings.keeps_rows() => None,
                    _ if stored.is_some() && !feed.is_primary => continue,
                    (Some(_), true) => Some(format!(
                        "topic {state} has lost its end, as by an unclean leader election"
                    )),
                    (Some(_), false) => {
                        Some(format!("the offset of group {} in {at} was reset", plan.group))
                    }
                    (None, _) if stored.is_some() => continue,
                    (None, true) => Some(format!("topic {state} was emptied or deleted")),
                    (None, false) => None,
                };
                if let Some(change) = change {
                    return Err(TaskError::Unfollowable(change));
                }
                // Any left row may name any row of a shared table, so all of it is needed.
                if !feed.is_shared {
                    cursors.insert(at.partition, committed.offset.into());
                }
            }
        }
        Ok(next)
    }

    /// `outbox` is the task's partition of it.
    pub fn check_outbox(&self, plan: &Plan, outbox: &Log) -> Result<(), TaskError> {
        if outbox.end < self.outbox_end { Err(outbox_truncated(plan)) } else { Ok(()) }
    }

    /// A transaction that was aborted may have made up the length of an outbox that was cut back,
    /// so the last pack is read, unless it has been delivered and trimmed. Returns the log.
    pub(super) fn find_last_pack(
        &self,
        plan: &Plan,
        kafka: &mut impl Transactions,
    ) -> Result<Log, TaskError> {
        let (log, end) = (kafka.log(OwnTopic::Outbox)?, self.outbox_end);
        self.check_outbox(plan, &log)?;
        let mut is_found = end <= log.start || !Rule::OutboxHoldsLastPack.holds();
        // Our next commit would also commit the records of an abort whose marker was cut off.
        if !is_found || log.stable_end < log.end {
            let from = if is_found { log.stable_end } else { end - 1 };
            kafka.read(OwnTopic::Outbox, (from.into(), log.end), |record, _| {
                is_found |= record.offset == from;
                Ok(())
            })?;
        }
        let is_whole = is_found || end <= kafka.log(OwnTopic::Outbox)?.start;
        if is_whole { Ok(log) } else { Err(outbox_truncated(plan)) }
    }

    /// The change from this to `next` that stored rows cannot follow, if there is one.
    fn conflict(&self, next: &Self, plan: &Plan) -> Option<String> {
        let mut settings = self.fingerprint.iter().zip(&next.fingerprint);
        if let Some(((name, old), (_, new))) = settings.find(|(old, new)| old != new) {
            return Some(format!("group {} had {old:?} as {name} and now has {new:?}", plan.group));
        }
        if self.feeds.len() != next.feeds.len() {
            return Some("the number of tables has changed".into());
        }
        if is_recreated(self.outbox_id, next.outbox_id) {
            return Some(format!("topic {} was re-created", plan.names.outbox));
        }
        let feeds = plan.feeds.iter().zip(self.feeds.iter().zip(&next.feeds));
        feeds.filter(|_| plan.settings.keeps_rows()).find_map(|(feed, (old, new))| {
            let (name, old, new) = (&feed.topic, &old.topic, &new.topic);
            if is_recreated(old.id, new.id) {
                return Some(format!("topic {name} was re-created"));
            }
            (old.partitions != new.partitions && plan.settings.tasks > 1 && !feed.is_shared).then(
                || format!("topic {name} has gained partitions, so keys have moved between tasks"),
            )
        })
    }
}

/// How far an outbox may be trimmed between transactions, once the bridge has `delivered` all below
/// an offset. Until that includes the marker after `outbox_end`, the marker may stand where a lost
/// pack did. What follows the marker may be a later owner's, and only that one can vouch for it.
pub fn may_trim_below(outbox_end: i64, delivered: i64) -> i64 {
    (delivered - i64::from(delivered == outbox_end)).min(outbox_end + 1)
}

fn outbox_truncated(plan: &Plan) -> TaskError {
    TaskError::Unfollowable(format!(
        "topic {} has lost its end, as by an unclean leader election, and with it output that may \
         not have reached Pulsar",
        plan.names.outbox
    ))
}
