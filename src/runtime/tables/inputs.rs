//! The partitions that a task reads, merged by timestamp.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use super::checkpoint::TaskCheckpoint;
use super::context::TaskContext;
use super::error::TaskError;
use super::input_partition::InputPartition;
use super::obstacles::check_start;
use super::plan::fetching_promptly;
use crate::kafka::Cursor;
use crate::kafka::{self, Buffers, Item, Log, StandaloneConsumer, TopicPartition};

/// How many records are taken between looks at the partitions that had reached their end.
const RECORDS_BETWEEN_LOOKS: u32 = 256;

pub(super) type Logs = HashMap<TopicPartition, Result<Log, kafka::Error>>;

/// Asks once for each partition, however often it is named.
pub(super) fn logs_of<'a>(
    consumer: &StandaloneConsumer,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Result<Logs, TaskError> {
    let partitions = Vec::from_iter(BTreeSet::from_iter(partitions.into_iter().cloned()));
    let logs = consumer.logs(&partitions)?;
    match logs.iter().find_map(|log| log.as_ref().err().filter(|error| !error.is_retriable())) {
        Some(error) => Err(error.clone().into()),
        None => Ok(partitions.into_iter().zip(logs).collect()),
    }
}

pub(super) struct Inputs<'a> {
    task: &'a TaskContext<'a>,
    /// In the order of the feeds, which settles ties.
    inputs: Vec<InputPartition>,
    /// Partitions whose leader did not answer when the task started. They have no input.
    unserved: Vec<TopicPartition>,
    /// One for each feed.
    consumers: Vec<StandaloneConsumer>,
    /// The timestamp and index of each input that has a record ready.
    ready: BinaryHeap<Reverse<(i64, usize)>>,
    /// Inputs that have more in Kafka, and nothing fetched. No record may pass them.
    behind: Vec<usize>,
    at_end: Vec<usize>,
    taken_since_look: u32,
    /// A position has changed since the last checkpoint.
    pub has_moved: bool,
    /// Why some partition could not be read at the last metadata refresh.
    pub waiting_for: Option<String>,
}

impl<'a> Inputs<'a> {
    /// `is_new`: the task has no state yet.
    pub fn open(
        task: &'a TaskContext<'a>,
        from: &TaskCheckpoint,
        is_new: bool,
    ) -> Result<Self, TaskError> {
        let plan = task.plan;
        let partitions = |feed: usize| -> Vec<_> {
            let is_read = |at: &TopicPartition| {
                plan.feeds[feed].is_shared || plan.task_of(at.partition) == task.number
            };
            from.feeds[feed].topic.each_partition().filter(is_read).collect()
        };
        // librdkafka applies its limits to each queue, and each partition has its own.
        let count: usize = (0..plan.feeds.len()).map(|feed| partitions(feed).len()).sum();
        let buffers = Buffers::within(task.budget.kafka * 2 / count.max(2));
        let client = fetching_promptly(plan.client());
        let (mut inputs, mut consumers, mut unserved) = (Vec::new(), Vec::new(), Vec::new());
        for (feed, progress) in from.feeds.iter().enumerate() {
            let (consumer, partitions) =
                (StandaloneConsumer::new(&client, plan.group(), buffers)?, partitions(feed));
            let mut served = Vec::new();
            for (log, at) in consumer.logs(&partitions)?.into_iter().zip(partitions) {
                let known = progress.cursors.get(&at.partition).copied();
                match log {
                    Ok(log) => {
                        if is_new || known.is_none() {
                            check_start(plan, &consumer, &at, &log)?;
                        }
                        let mut cursor = known.unwrap_or(Cursor::from(log.start));
                        cursor.last_record.take_if(|last| last.offset < log.start);
                        served.push((at, cursor, log));
                    }
                    // A join's first checkpoint says that it has seen where each input starts.
                    Err(error) if is_new && plan.needs_whole_inputs() => return Err(error.into()),
                    Err(_) => unserved.push(at),
                }
            }
            let positions = served.iter().map(|(at, cursor, _)| (at.clone(), cursor.position()));
            let queues = consumer.read_apart(&positions.collect::<Vec<_>>())?;
            for ((at, cursor, log), queue) in served.into_iter().zip(queues) {
                inputs.push(InputPartition::new(task, feed, at, cursor, &log, queue));
            }
            consumers.push(consumer);
        }
        Ok(Self {
            task,
            behind: (0..inputs.len()).collect(),
            inputs,
            unserved,
            consumers,
            ready: BinaryHeap::new(),
            at_end: Vec::new(),
            taken_since_look: 0,
            has_moved: true,
            waiting_for: None,
        })
    }

    /// The earliest record, unless there is none or an earlier one may still come.
    pub fn peek(&mut self) -> Result<Option<(&InputPartition, &Item)>, TaskError> {
        if !self.unserved.is_empty() && self.task.plan.orders_partitions() {
            return Ok(None);
        }
        if self.ready.is_empty() || self.taken_since_look >= RECORDS_BETWEEN_LOOKS {
            self.taken_since_look = 0;
            self.behind.append(&mut self.at_end);
        }
        let mut next = 0;
        while let Some(&index) = self.behind.get(next) {
            let input = &mut self.inputs[index];
            let before = input.cursor.next_offset;
            let timestamp = input.refill(self.task, &self.consumers[input.feed])?;
            self.has_moved |= input.cursor.next_offset != before;
            match timestamp {
                Some(timestamp) => self.ready.push(Reverse((timestamp, index))),
                None if input.is_at_end => self.at_end.push(index),
                None => {
                    next += 1;
                    continue;
                }
            }
            self.behind.swap_remove(next);
        }
        let first = self.ready.peek().filter(|_| self.behind.is_empty());
        Ok(first
            .map(|&Reverse((_, index))| &self.inputs[index])
            .and_then(|input| Some((input, input.front()?))))
    }

    /// Moves past the record that `peek` gave.
    pub fn advance(&mut self) {
        let Some(Reverse((_, index))) = self.ready.pop() else { return };
        self.inputs[index].advance();
        self.behind.push(index);
        self.taken_since_look += 1;
        self.has_moved = true;
    }

    /// Whether nothing more is known to be on its way.
    pub fn is_drained(&self) -> bool {
        self.ready.is_empty() && self.behind.is_empty()
    }

    pub fn offsets_to_ends(&self) -> i64 {
        self.inputs.iter().map(InputPartition::offsets_to_end).sum()
    }

    pub fn is_caught_up(&self) -> bool {
        self.unserved.is_empty() && self.inputs.iter().all(InputPartition::is_caught_up)
    }

    /// Writes the positions into `checkpoint`, and gives the offsets that the group lacks.
    pub fn note_positions(
        &mut self,
        checkpoint: &mut TaskCheckpoint,
    ) -> Vec<(TopicPartition, i64)> {
        self.has_moved = false;
        let mut offsets = Vec::new();
        for InputPartition { feed, at, cursor, is_own, group_offset, .. } in &mut self.inputs {
            checkpoint.feeds[*feed].cursors.insert(at.partition, *cursor);
            if *is_own && group_offset.replace(cursor.next_offset) != Some(cursor.next_offset) {
                offsets.push((at.clone(), cursor.next_offset));
            }
        }
        offsets
    }

    /// The next transaction gives the group every offset, changed or not.
    pub fn renew_offsets(&mut self) {
        self.inputs.iter_mut().for_each(|input| input.group_offset = None);
    }

    /// Serves logs and tokens.
    pub fn serve(&self) -> Result<(), TaskError> {
        Ok(self.consumers.iter().try_for_each(StandaloneConsumer::serve)?)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.inputs.iter().map(|input| &input.at).chain(&self.unserved)
    }

    /// Whether a partition that has no input could have one now.
    pub fn can_read_more(&self, logs: &Logs) -> bool {
        self.unserved.iter().any(|at| logs[at].is_ok())
    }

    /// Reports lag, and notes what stands still. `logs` has all of [`Self::partitions`].
    pub fn refresh(&mut self, logs: &Logs) {
        let TaskContext { plan, monitor, until_caught_up, .. } = *self.task;
        let unserved = self.unserved.iter().find_map(|at| logs[at].as_ref().err());
        self.waiting_for = unserved.map(kafka::Error::with_hint);
        for input in &mut self.inputs {
            let cause = match &logs[&input.at] {
                Ok(log) => {
                    if input.is_own {
                        let lag = u64::try_from(log.end - input.cursor.next_offset).unwrap_or(0);
                        monitor.lag(&input.at.topic, input.at.partition, Some(lag));
                    }
                    input.stall(log)
                }
                Err(error) => Some(error.with_hint()),
            };
            input.is_at_end |= cause.is_some() && !plan.orders_partitions();
            if self.waiting_for.is_none() && !(until_caught_up && input.is_caught_up()) {
                self.waiting_for = cause;
            }
        }
    }
}

impl Drop for Inputs<'_> {
    fn drop(&mut self) {
        // Closing a client waits for brokers that may never answer.
        let clients = (std::mem::take(&mut self.inputs), std::mem::take(&mut self.consumers));
        std::thread::spawn(move || drop(clients));
    }
}
