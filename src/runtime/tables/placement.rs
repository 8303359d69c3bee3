//! Finding a key that lies in the partitions of two tasks, whose rows would never meet.
//!
//! No task sees another's rows, and an input's partitioner is not known. The state topic has every
//! task's keys, so one reader of it finds them, at a cost that does not grow with the tasks.

use std::collections::HashMap;
use std::ops::ControlFlow;

use xxhash_rust::xxh3::xxh3_64;

use super::own_reader;
use crate::kafka::{Found, OffsetRange, Reader, StandaloneConsumer};
use crate::model::{RunError, TopicInfo, TopicPartition};
use crate::table::{OperatorSettings, Plan, START_AFRESH, StateKey};

const MOST_KEYS: usize = 200_000;

pub struct Placement<'a> {
    plan: &'a Plan,
    reader: Reader,
    partitions: Vec<TopicPartition>,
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
    pub fn watch(plan: &'a Plan, consumer: &StandaloneConsumer) -> Result<Option<Self>, RunError> {
        let tasks = plan.settings.tasks as i32;
        if tasks == 1 || !plan.settings.keeps_rows() {
            return Ok(None);
        }
        let of_task = |partition| TopicPartition { topic: plan.names.state.clone(), partition };
        let partitions: Vec<_> = (0..tasks).map(of_task).collect();
        let ranges = Vec::from_iter(partitions.iter().map(|at| OffsetRange::new(at, 0, i64::MAX)));
        let reader = Reader::open(&own_reader(consumer, 16 << 20)?, &ranges)?;
        Ok(Some(Self { plan, reader, partitions, sample: Sample::default() }))
    }

    /// Looks at what has arrived, and says whether anything had.
    pub fn poll(&mut self) -> Result<bool, RunError> {
        let is_shared = |table| self.plan.feeds.iter().any(|it| it.table == table && it.is_shared);
        let has_news = self.reader.poll(|Found { record, .. }| {
            let row = record.key.and_then(StateKey::row_in).filter(|it| !is_shared(it.0));
            let Some((table, id)) = row else { return Ok(ControlFlow::Continue(())) };
            let holder = Holder { task: record.partition, table: table as u8 };
            let first = self.sample.add(id, holder);
            first
                .map_or(Ok(ControlFlow::Continue(())), |it| Err(misplaced(self.plan, [it, holder])))
        })?;
        self.reader.failures.pop().map_or(Ok(has_news), |(_, error)| Err(error.into()))
    }

    /// Where each task's partition of the state topic ends now.
    pub fn ends(&self, consumer: &StandaloneConsumer) -> Result<Vec<i64>, RunError> {
        Ok(consumer.all_logs(&self.partitions)?.into_iter().map(|log| log.end).collect())
    }

    /// How many offsets are still to be looked at.
    pub fn offsets_below(&self, ends: &[i64]) -> i64 {
        (0..).zip(ends).map(|(task, end)| (end - self.reader.next_offset(task)).max(0)).sum()
    }
}

fn misplaced(plan: &Plan, holders: [Holder; 2]) -> RunError {
    let [first, second] = holders.map(|Holder { task, table }| {
        let feeds = plan.feeds.iter().filter(|feed| feed.table == usize::from(table));
        let topics: Vec<_> = feeds.map(|feed| feed.topic.as_str()).collect();
        format!("task {task} from topic {}", topics.join(" or "))
    });
    let hint = match &plan.settings.operator {
        OperatorSettings::Changelog(it) if !it.primary_key.is_empty() => {
            "partition the input by `primary-key`"
        }
        _ => "write all inputs with one partitioner, key format and number of partitions",
    };
    RunError::stop(format!(
        "equal keys lie in different partitions: one key came to {first}, and to {second}. Rows \
             in different tasks never meet, so the results are wrong. Set `tasks` to 1, or {hint}. \
             {START_AFRESH}"
    ))
}

/// A partitioner that hashes gives equal keys to one task only if the topics have as many
/// partitions, or each has a multiple of `tasks`.
pub fn check_partition_counts(plan: &Plan, inputs: &[TopicInfo]) -> Result<(), RunError> {
    if !matches!(plan.settings.operator, OperatorSettings::Join(_)) {
        return Ok(());
    }
    let tasks = plan.settings.tasks as i32;
    let by_key = plan.feeds.iter().zip(inputs).filter(|(feed, _)| !feed.is_shared);
    let by_key: Vec<_> = by_key.map(|(_, topic)| topic).collect();
    let Some((left, others)) = by_key.split_last() else { return Ok(()) };
    let agree = |[a, b]: [i32; 2]| a == b || (a % tasks == 0 && b % tasks == 0);
    match others.iter().find(|other| !agree([left.partitions, other.partitions])) {
        None => Ok(()),
        Some(other) => Err(RunError::stop(format!(
            "equal keys lie in different partitions, because topic {} has {} partitions and topic \
             {} has {}, and rows in different tasks never meet. Set `tasks` to 1, or give the \
             topics as many partitions",
            left.name, left.partitions, other.name, other.partitions
        ))),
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
