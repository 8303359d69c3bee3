//! How far a task has read, stored with its rows, and where it starts from that.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use super::error::TaskError;
use super::plan::{Plan, target_topic};
use crate::bridge::Destination;
use crate::config::Connector;
use crate::kafka::Cursor;
use crate::kafka::{Committed, Log, Position, TopicInfo, TopicPartition};
use crate::runtime::group_check::{committed_for, is_ours, taking_over};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::{StateKey, Store, StoreError};

/// The metadata of the offsets that are copied to the group. Tools that reset offsets clear it.
pub(super) const TABLE_METADATA: &str = "kafka2pulsar-table:1";

/// Of this format or a later one.
pub fn is_tables(committed: &Committed) -> bool {
    committed.metadata.starts_with(TABLE_METADATA.trim_end_matches(char::is_numeric))
}

/// Kafka before 2.8 has no ids, and gives each topic one when it is upgraded.
pub(super) fn is_recreated(old_id: u128, new_id: u128) -> bool {
    old_id != new_id && old_id != 0 && new_id != 0
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TaskCheckpoint {
    pub fingerprint: Vec<(String, String)>,
    pub outbox_id: u128,
    /// The task's partition of the outbox has lost output if it ends below this.
    pub outbox_end: i64,
    /// One for each feed.
    pub feeds: Vec<Progress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Progress {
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
                let topic = TopicInfo { name, id, partitions: small(feed)? };
                let cursors = feed.list(|at| Ok((small(at)?, at.signed()?.into())))?;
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
            let leader_epoch = Some(small(reader)?).filter(|epoch| *epoch >= 0);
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
        if let Some(stored) = &stored {
            stored.check_follows(&next, plan)?;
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
                    _ if !plan.settings.keeps_rows() => None,
                    _ if stored.is_some() && !feed.is_primary => continue,
                    (Some(_), true) => Some(format!(
                        "topic {state} has lost its end, as by an unclean leader election"
                    )),
                    (Some(_), false) => {
                        Some(format!("the offset of group {} in {at} was reset", plan.group()))
                    }
                    (None, _) if stored.is_some() => continue,
                    (None, true) => Some(format!("topic {state} was emptied or deleted")),
                    (None, false) => None,
                };
                if let Some(change) = change {
                    return Err(TaskError::unfollowable(change));
                }
                // Any left row may name any row of a shared table, so all of it is needed.
                if !feed.is_shared {
                    if stored.is_none() {
                        check_takeover(plan, &at, committed)?;
                    }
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

    fn check_follows(&self, next: &Self, plan: &Plan) -> Result<(), TaskError> {
        let mut settings = self.fingerprint.iter().zip(&next.fingerprint);
        if let Some(((name, old), (_, new))) = settings.find(|(old, new)| old != new) {
            let change =
                format!("group {} had {old:?} as {name} and now has {new:?}", plan.group());
            return Err(TaskError::unfollowable(change));
        }
        if self.feeds.len() != next.feeds.len() {
            return Err(TaskError::unfollowable("the number of tables has changed"));
        }
        if is_recreated(self.outbox_id, next.outbox_id) {
            return Err(TaskError::unfollowable(format!(
                "topic {} was re-created",
                plan.names.outbox
            )));
        }
        if !plan.settings.keeps_rows() {
            return Ok(());
        }
        for (feed, (old, new)) in plan.feeds.iter().zip(self.feeds.iter().zip(&next.feeds)) {
            let (name, old, new) = (&feed.topic, &old.topic, &new.topic);
            if is_recreated(old.id, new.id) {
                return Err(TaskError::unfollowable(format!("topic {name} was re-created")));
            }
            if old.partitions != new.partitions && plan.settings.tasks > 1 && !feed.is_shared {
                let change =
                    format!("topic {name} has gained partitions, so keys have moved between tasks");
                return Err(TaskError::unfollowable(change));
            }
        }
        Ok(())
    }
}

/// A new table starts at offsets that a copy, or another program, has left in its group.
fn check_takeover(
    plan: &Plan,
    at: &TopicPartition,
    committed: &Committed,
) -> Result<(), TaskError> {
    if let Some(why) = trial_run(plan.connector, at, committed) {
        return Err(TaskError::Fatal(why));
    }
    if committed.offset > 0 && !is_ours(committed) {
        tracing::warn!("{}", taking_over(at, committed));
    }
    Ok(())
}

/// Why a table must not go on from `committed`, if a copy made that for another target.
pub fn trial_run(
    connector: &Connector,
    at: &TopicPartition,
    committed: &Committed,
) -> Option<String> {
    let target = connector.target_of(target_topic(connector)).ok()?;
    let ours = connector.destination(&target, None, false);
    let is_other = Destination::parse(&committed.metadata).is_other_topic_than(&ours);
    is_other.then(|| {
        committed_for(&connector.source.group_id, at, &format!("another target than {target}"))
    })
}

pub(super) fn outbox_truncated(plan: &Plan) -> TaskError {
    TaskError::unfollowable(format!(
        "topic {} has lost its end, as by an unclean leader election, and with it output that may \
         not have reached Pulsar",
        plan.names.outbox
    ))
}

fn small(reader: &mut Reader) -> Result<i32, Malformed> {
    i32::try_from(reader.signed()?).map_err(|_| Malformed)
}
