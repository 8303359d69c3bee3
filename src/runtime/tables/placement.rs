//! Finding a key that lies in the partitions of two tasks, whose rows would never meet.
//!
//! No task sees another's rows, and an input's partitioner is not known. The state topic has every
//! task's keys, so one reader of it finds them, at a cost that does not grow with the tasks.

use std::collections::HashMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::error::TaskError;
use super::plan::{HINT, Plan};
use super::reader::own_reader;
use crate::kafka::{Fetched, ItemKind, StandaloneConsumer, TopicPartition};
use crate::table::{OperatorSettings, StateKey};

const MOST_KEYS: usize = 200_000;

pub(super) struct Placement<'a> {
    plan: &'a Plan<'a>,
    consumer: StandaloneConsumer,
    fetched: Fetched,
    partitions: Vec<TopicPartition>,
    /// The next offset in each task's partition.
    offsets: Vec<i64>,
    sample: Sample,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Holder {
    task: i32,
    table: u8,
}

/// The holders of all keys, or of an even share of them once they are too many.
#[derive(Default)]
struct Sample {
    /// By the key's hash.
    holders: HashMap<u64, Holder>,
    /// A hash is kept if it has none of these bits.
    mask: u64,
}

impl Sample {
    /// Gives the holder in another task that had the key first, if one did.
    fn add(&mut self, key: &[u8], holder: Holder) -> Option<Holder> {
        let hash = xxh3_64(key);
        if hash & self.mask != 0 {
            return None;
        }
        let first = *self.holders.entry(hash).or_insert(holder);
        if self.holders.len() > MOST_KEYS {
            self.mask = self.mask << 1 | 1;
            self.holders.retain(|hash, _| hash & self.mask == 0);
        }
        (first.task != holder.task).then_some(first)
    }
}

impl<'a> Placement<'a> {
    /// `None` for a table that has nothing to misplace. The state topic must exist.
    pub fn watch(plan: &'a Plan<'a>) -> Result<Option<Self>, TaskError> {
        let tasks = plan.settings.tasks as i32;
        if tasks == 1 || !plan.settings.keeps_rows() {
            return Ok(None);
        }
        let of_task = |partition| TopicPartition { topic: plan.names.state.clone(), partition };
        let partitions: Vec<_> = (0..tasks).map(of_task).collect();
        let consumer = own_reader(plan, 16 << 20)?;
        consumer.read(&partitions.iter().map(|at| (at.clone(), 0)).collect::<Vec<_>>())?;
        let (fetched, sample, offsets) =
            (Fetched::default(), Sample::default(), vec![0; tasks as usize]);
        Ok(Some(Self { plan, consumer, fetched, partitions, offsets, sample }))
    }

    /// Looks at what has arrived, and says whether anything had.
    pub fn poll(&mut self, timeout: Duration) -> Result<bool, TaskError> {
        self.consumer.fetch(&mut self.fetched, timeout)?;
        let has_news = self.fetched.front().is_some();
        while let Some(item) = self.fetched.front() {
            let (task, kind) = (item.partition(), item.kind());
            // The tasks meet the same errors, and report them.
            if let (ItemKind::Record | ItemKind::End, Some(offset)) =
                (&kind, self.offsets.get_mut(task as usize))
            {
                *offset = item.offset() + i64::from(kind == ItemKind::Record);
            }
            let key = item.record("", &[]).key.filter(|_| kind == ItemKind::Record);
            let is_shared =
                |table| self.plan.feeds.iter().any(|it| it.table == table && it.is_shared);
            if let Some((table, id)) = key.and_then(StateKey::row_in).filter(|it| !is_shared(it.0))
            {
                let holder = Holder { task, table: table as u8 };
                if let Some(first) = self.sample.add(id, holder) {
                    return Err(self.misplaced([first, holder]));
                }
            }
            self.fetched.advance();
        }
        Ok(has_news)
    }

    /// Where each task's partition of the state topic ends now.
    pub fn ends(&self, consumer: &StandaloneConsumer) -> Result<Vec<i64>, TaskError> {
        Ok(consumer.all_logs(&self.partitions)?.into_iter().map(|log| log.end).collect())
    }

    /// How many offsets are still to be looked at.
    pub fn offsets_below(&self, ends: &[i64]) -> i64 {
        ends.iter().zip(&self.offsets).map(|(end, offset)| (end - offset).max(0)).sum()
    }

    fn misplaced(&self, holders: [Holder; 2]) -> TaskError {
        let [first, second] = holders.map(|Holder { task, table }| {
            let feeds = self.plan.feeds.iter().filter(|feed| feed.table == usize::from(table));
            let topics: Vec<_> = feeds.map(|feed| feed.topic.as_str()).collect();
            format!("task {task} from topic {}", topics.join(" or "))
        });
        let hint = match &self.plan.settings.operator {
            OperatorSettings::Changelog(it) if !it.primary_key.is_empty() => {
                "partition the input by `primary-key`"
            }
            _ => "write all inputs with one partitioner, key format and number of partitions",
        };
        TaskError::Fatal(format!(
            "equal keys lie in different partitions: one key came to {first}, and to {second}. Rows \
             in different tasks never meet, so the results are wrong. Set `tasks` to 1, or {hint}. \
             {HINT}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_stays_bounded_and_still_finds_keys_that_two_tasks_hold() {
        let (mut sample, holder) = (Sample::default(), |task| Holder { task, table: 0 });
        let keys = || (0..3 * MOST_KEYS).map(usize::to_be_bytes);
        assert!(keys().all(|key| sample.add(&key, holder(0)).is_none()));
        assert!(sample.holders.len() <= MOST_KEYS);
        assert!(keys().take(100).all(|key| sample.add(&key, holder(0)).is_none()));
        assert!(keys().take(100).any(|key| sample.add(&key, holder(1)) == Some(holder(0))));
    }
}
