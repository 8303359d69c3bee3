//! How far a task has read, stored with its rows, and where it starts from that.

use std::collections::{BTreeMap, HashMap};

use super::halt::Halt;
use super::plan::Plan;
use crate::kafka::{Committed, TopicInfo, TopicPartition};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::{StateKey, Store, StoreError};

/// The metadata of the offsets that are mirrored to the group. Tools that reset offsets clear it.
pub(super) const MIRROR_MARK: &str = "kafka2pulsar-table:1";

/// Of this format or a later one.
fn is_mirrored(committed: &Committed) -> bool {
    committed.metadata.starts_with(MIRROR_MARK.trim_end_matches(char::is_numeric))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Checkpoint {
    pub fingerprint: Vec<(String, String)>,
    pub outbox_id: u128,
    /// One for each feed.
    pub feeds: Vec<Progress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    pub topic: TopicInfo,
    /// The next offset of each partition that the task reads.
    pub positions: BTreeMap<i32, i64>,
}

impl Checkpoint {
    pub fn save(&self, store: &mut Store) {
        store.put(&StateKey::checkpoint(), |out| {
            out.put_number(self.fingerprint.len() as u64);
            for (name, value) in &self.fingerprint {
                out.put_bytes(name.as_bytes());
                out.put_bytes(value.as_bytes());
            }
            out.extend(self.outbox_id.to_be_bytes());
            out.put_number(self.feeds.len() as u64);
            for Progress { topic, positions } in &self.feeds {
                out.put_bytes(topic.name.as_bytes());
                out.extend(topic.id.to_be_bytes());
                out.put_signed(topic.partitions.into());
                out.put_number(positions.len() as u64);
                for (&partition, &offset) in positions {
                    out.put_signed(partition.into());
                    out.put_signed(offset);
                }
            }
        });
    }

    pub fn load(store: &Store) -> Result<Option<Self>, StoreError> {
        let Some(entry) = store.get(&StateKey::checkpoint())? else { return Ok(None) };
        let mut reader = entry.reader();
        let small = |reader: &mut Reader| i32::try_from(reader.signed()?).map_err(|_| Malformed);
        Ok(Some(Self {
            fingerprint: reader
                .list(|pair| Ok((pair.text()?.to_owned(), pair.text()?.to_owned())))?,
            outbox_id: u128::from_be_bytes(reader.array()?),
            feeds: reader.list(|feed| {
                let (name, id) = (feed.text()?.to_owned(), u128::from_be_bytes(feed.array()?));
                let topic = TopicInfo { name, id, partitions: small(feed)? };
                Ok(Progress { topic, positions: feed.list(|at| Ok((small(at)?, at.signed()?)))? })
            })?,
        }))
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
    ) -> Result<Self, Halt> {
        let feeds = topics.into_iter().map(|topic| Progress { topic, positions: BTreeMap::new() });
        let mut next = Self { fingerprint: plan.fingerprint(), outbox_id, feeds: feeds.collect() };
        let rows_matter = plan.settings.keeps_rows();
        if let Some(stored) = &stored {
            stored.check_follows(&next, plan)?;
        }
        for (index, (feed, progress)) in plan.feeds.iter().zip(&mut next.feeds).enumerate() {
            let Progress { topic, positions } = progress;
            let own = topic.each_partition().filter(|at| plan.task_of(at.partition) == task);
            let own: Vec<_> = own.map(|at| (group.get(&at), at)).collect();
            match &stored {
                Some(stored) if rows_matter => {
                    positions.clone_from(&stored.feeds[index].positions);
                    let is_moved = |(mirrored, at): &(Option<&Committed>, TopicPartition)| {
                        let position = positions.get(&at.partition);
                        position.is_some() && position != mirrored.map(|it| &it.offset)
                    };
                    if let (true, Some((_, at))) = (feed.is_primary, own.into_iter().find(is_moved))
                    {
                        let group = plan.group();
                        let change =
                            format!("the offset of group {group} in {at} was reset or has expired");
                        return Err(Halt::unfollowable(change));
                    }
                }
                None if rows_matter && own.iter().any(|(it, _)| it.is_some_and(is_mirrored)) => {
                    return Err(Halt::unfollowable(format!(
                        "topic {} was emptied or deleted",
                        plan.names.state
                    )));
                }
                // Any left row may name any row of such a table, so all of it is needed.
                _ if feed.is_shared => {}
                Some(stored)
                    if stored
                        .feeds
                        .iter()
                        .any(|it| it.topic.name == topic.name && it.topic.id != topic.id) => {}
                _ => positions.extend(
                    own.into_iter().filter_map(|(it, at)| Some((at.partition, it?.offset))),
                ),
            }
        }
        Ok(next)
    }

    fn check_follows(&self, next: &Self, plan: &Plan) -> Result<(), Halt> {
        let mut settings = self.fingerprint.iter().zip(&next.fingerprint);
        if let Some(((name, old), (_, new))) = settings.find(|(old, new)| old != new) {
            let change =
                format!("group {} had {old:?} as {name} and now has {new:?}", plan.group());
            return Err(Halt::unfollowable(change));
        }
        if self.feeds.len() != next.feeds.len() {
            return Err(Halt::unfollowable("the number of tables has changed"));
        }
        if !plan.settings.keeps_rows() {
            return Ok(());
        }
        if self.outbox_id != next.outbox_id {
            return Err(Halt::unfollowable(format!("topic {} was re-created", plan.names.outbox)));
        }
        for (feed, (old, new)) in plan.feeds.iter().zip(self.feeds.iter().zip(&next.feeds)) {
            let (name, old, new) = (&feed.topic, &old.topic, &new.topic);
            if old.id != new.id {
                return Err(Halt::unfollowable(format!("topic {name} was re-created")));
            }
            if old.partitions != new.partitions && plan.settings.tasks > 1 && !feed.is_shared {
                let change =
                    format!("topic {name} has gained partitions, so keys have moved between tasks");
                return Err(Halt::unfollowable(change));
            }
        }
        Ok(())
    }
}
