//! The partitions that a task reads, merged by timestamp.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use smallvec::SmallVec;

use super::FETCH_PROMPTLY;
use super::completeness::check_start;
use super::input_partition::InputPartition;
use super::member::Table;
use super::task::TaskThread;
use crate::kafka::{self, StandaloneConsumer};
use crate::model::{BadRecord, Cursor, Log, Record, TopicPartition};
use crate::runtime::throttle::Allowance;
use crate::table::{Inputs, Step, Task, TaskError};

/// How many records are taken between looks at the partitions that had reached their end.
const RECORDS_BETWEEN_LOOKS: u32 = 256;

pub(super) type Logs = HashMap<TopicPartition, Result<Log, kafka::Error>>;

/// Asks once for each partition, however often it is named.
pub(super) fn logs_of<'a>(
    consumer: &StandaloneConsumer,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Result<Logs, kafka::Error> {
    let partitions = Vec::from_iter(BTreeSet::from_iter(partitions.into_iter().cloned()));
    let logs = consumer.logs(&partitions)?;
    match logs.iter().find_map(|log| log.as_ref().err().filter(|error| !error.is_retriable())) {
        Some(error) => Err(error.clone()),
        None => Ok(partitions.into_iter().zip(logs).collect()),
    }
}

pub(super) struct MergedInputs<'a> {
    table: &'a Table<'a>,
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
    has_moved: bool,
    pub allowance: Allowance,
    /// Why some partition could not be read at the last metadata refresh.
    pub waiting_for: Option<String>,
}

impl<'a> MergedInputs<'a> {
    pub fn open(
        thread: &TaskThread<'a>,
        beside: &StandaloneConsumer,
        Task { checkpoint: from, is_new, .. }: &Task,
    ) -> Result<Self, TaskError> {
        let (table @ Table { plan, .. }, number) = (thread.table, thread.number);
        let partitions = |feed: usize| -> Vec<_> {
            let is_read = |at: &TopicPartition| {
                plan.feeds[feed].is_shared || plan.task_of(at.partition) == number
            };
            from.feeds[feed].topic.each_partition().filter(is_read).collect()
        };
        // librdkafka applies its limits to each queue, and each partition has its own.
        let count: usize = (0..plan.feeds.len()).map(|feed| partitions(feed).len()).sum();
        let memory = thread.budget().kafka * 2 / count.max(2);
        let (mut inputs, mut consumers, mut unserved) = (Vec::new(), Vec::new(), Vec::new());
        for (feed, progress) in from.feeds.iter().enumerate() {
            let (consumer, partitions) =
                (beside.sibling(memory, &[FETCH_PROMPTLY])?, partitions(feed));
            let mut served = Vec::new();
            for (log, at) in consumer.logs(&partitions)?.into_iter().zip(partitions) {
                let known = progress.cursors.get(&at.partition).copied();
                match log {
                    Ok(log) => {
                        if *is_new || known.is_none() {
                            check_start(plan, &consumer, &at, &log)?;
                        }
                        let mut cursor = known.unwrap_or(Cursor::from(log.start));
                        cursor.last_record.take_if(|last| last.offset < log.start);
                        served.push((at, cursor, log));
                    }
                    // A join's first checkpoint says that it has seen where each input starts.
                    Err(error) if *is_new && plan.needs_whole_inputs() => return Err(error.into()),
                    Err(_) => unserved.push(at),
                }
            }
            let positions = served.iter().map(|(at, cursor, _)| (at.clone(), cursor.position()));
            let queues = consumer.read_apart(&positions.collect::<Vec<_>>())?;
            for ((at, cursor, log), queue) in served.into_iter().zip(queues) {
                let is_own = plan.speaks_for(number, feed, at.partition);
                inputs.push(InputPartition::new((feed, at, is_own), cursor, &log, queue));
            }
            consumers.push(consumer);
        }
        Ok(Self {
            table,
            behind: (0..inputs.len()).collect(),
            inputs,
            unserved,
            consumers,
            ready: BinaryHeap::new(),
            at_end: Vec::new(),
            taken_since_look: 0,
            has_moved: false,
            allowance: Allowance::new(table.run.throttle.clone()),
            waiting_for: None,
        })
    }

    /// The input with the earliest record, unless there is none or an earlier one may still come.
    fn earliest(&mut self) -> Result<Option<usize>, TaskError> {
        if !self.unserved.is_empty() && self.table.plan.orders_partitions() {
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
            let timestamp = input.refill(self.table, &self.consumers[input.feed])?;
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
        Ok(self.ready.peek().filter(|_| self.behind.is_empty()).map(|&Reverse((_, index))| index))
    }

    pub fn offsets_to_ends(&self) -> i64 {
        self.inputs.iter().map(InputPartition::offsets_to_end).sum()
    }

    pub fn is_caught_up(&self) -> bool {
        self.unserved.is_empty() && self.inputs.iter().all(InputPartition::is_caught_up)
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
        let Table { run, plan, monitor, .. } = self.table;
        let unserved = self.unserved.iter().find_map(|at| logs[at].as_ref().err());
        self.waiting_for = unserved.map(kafka::Error::with_hint);
        for input in &mut self.inputs {
            let cause = match &logs[&input.at] {
                Ok(log) => {
                    if input.is_own {
                        monitor.measured(&input.at, input.cursor.next_offset, log);
                    }
                    input.stall(log)
                }
                Err(error) => Some(error.with_hint()),
            };
            input.is_at_end |= cause.is_some() && !plan.orders_partitions();
            if self.waiting_for.is_none() && !(run.process.until_caught_up && input.is_caught_up())
            {
                self.waiting_for = cause;
            }
        }
    }
}

impl Inputs for MergedInputs<'_> {
    fn next(
        &mut self,
        take: impl FnOnce(usize, &Record, Option<BadRecord>) -> Result<Step, TaskError>,
    ) -> Result<Step, TaskError> {
        let index = self.earliest()?.filter(|_| self.allowance.resumes_at().is_none());
        let Some(index) = index else { return Ok(Step::Waits(None)) };
        let (input, mut headers) = (&self.inputs[index], SmallVec::new());
        let Some(item) = input.front() else { return Ok(Step::Waits(None)) };
        let flaw = (!item.headers(&mut headers))
            .then(|| BadRecord::new("invalid_headers", "its headers are not in Kafka's encoding"));
        let record = item.record(&input.at.topic, &headers);
        let step = take(input.feed, &record, flaw)?;
        // A table that all tasks read counts once.
        let is_taken = matches!(step, Step::Taken);
        if is_taken && input.is_own {
            self.allowance.spend(&record);
        }
        drop(headers);
        if is_taken {
            self.ready.pop();
            self.inputs[index].advance();
            self.behind.push(index);
            (self.taken_since_look, self.has_moved) = (self.taken_since_look + 1, true);
        }
        Ok(step)
    }

    fn cursors(&self) -> impl Iterator<Item = (usize, i32, Cursor)> {
        self.inputs.iter().map(|input| (input.feed, input.at.partition, input.cursor))
    }

    fn take_moved(&mut self) -> bool {
        std::mem::take(&mut self.has_moved)
    }

    fn is_drained(&self) -> bool {
        self.ready.is_empty() && self.behind.is_empty()
    }
}

impl Drop for MergedInputs<'_> {
    fn drop(&mut self) {
        // Closing a client waits for brokers that may never answer.
        let clients = (std::mem::take(&mut self.inputs), std::mem::take(&mut self.consumers));
        std::thread::spawn(move || drop(clients));
    }
}
