//! The partitions that a task reads, merged by timestamp.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rdkafka::{Offset, TopicPartitionList};
use tracing::warn;

use super::assignment::Assignment;
use super::checkpoint::{Checkpoint, MIRROR_MARK, Progress};
use super::halt::Halt;
use crate::kafka::{Buffers, Fetched, Item, ItemKind, Probe, TopicPartition, WakingQueue};

/// How many records are taken between looks at the partitions that had reached their end.
const RECORDS_BETWEEN_LOOKS: u32 = 256;

pub(super) struct Lane {
    pub feed: usize,
    pub at: TopicPartition,
    /// This task speaks for the partition: it mirrors its offset, and counts its records.
    pub is_own: bool,
    fetched: Fetched,
    queue: WakingQueue,
    position: i64,
    /// Where the partition ended when the task started.
    goal: i64,
    is_at_end: bool,
    /// The most offsets skipped at once since the last look at the log's start.
    widest_gap: std::ops::Range<i64>,
}

pub(super) struct Inputs<'a> {
    task: &'a Assignment<'a>,
    /// In the order of the feeds, which settles ties.
    lanes: Vec<Lane>,
    /// One for each feed.
    probes: Vec<Probe>,
    /// The timestamp and index of each lane that has a record ready.
    ready: BinaryHeap<Reverse<(i64, usize)>>,
    /// Lanes that have more in Kafka, and nothing fetched. No record may pass them.
    behind: Vec<usize>,
    at_end: Vec<usize>,
    taken_since_look: u32,
    /// A position has changed since the last checkpoint.
    pub has_moved: bool,
}

impl<'a> Inputs<'a> {
    pub fn open(task: &'a Assignment<'a>, from: &Checkpoint) -> Result<Self, Halt> {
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
        // A partition whose queue has run dry waits behind the fetch in progress for the others.
        let client = plan.client().with(&[("fetch.wait.max.ms", "50")]);
        let (mut lanes, mut probes) = (Vec::new(), Vec::new());
        for (index, (feed, Progress { positions, .. })) in
            plan.feeds.iter().zip(&from.feeds).enumerate()
        {
            let (probe, partitions) =
                (Probe::new(&client, plan.group(), buffers)?, partitions(index));
            let (starts, ends) = (probe.starts(&partitions)?, probe.ends(&partitions)?);
            let from = partitions.into_iter().zip(&starts).map(|(at, start)| {
                let position = *positions.get(&at.partition).unwrap_or(start);
                (at, position)
            });
            let from: Vec<_> = from.collect();
            for ((queue, (at, position)), goal) in
                probe.read_apart(&from)?.into_iter().zip(from).zip(ends)
            {
                let is_own = feed.is_primary && plan.task_of(at.partition) == task.number;
                let fetched = Fetched::default();
                lanes.push(Lane {
                    feed: index,
                    at,
                    is_own,
                    fetched,
                    queue,
                    position,
                    goal,
                    is_at_end: false,
                    widest_gap: 0..0,
                });
            }
            probes.push(probe);
        }
        let behind = (0..lanes.len()).collect();
        let (ready, at_end) = Default::default();
        Ok(Self {
            task,
            lanes,
            probes,
            ready,
            behind,
            at_end,
            taken_since_look: 0,
            has_moved: true,
        })
    }

    /// The earliest record, unless there is none or an earlier one may still come.
    pub fn peek(&mut self) -> Result<Option<(&Lane, &Item)>, Halt> {
        if self.ready.is_empty() || self.taken_since_look >= RECORDS_BETWEEN_LOOKS {
            self.taken_since_look = 0;
            self.behind.append(&mut self.at_end);
        }
        let mut next = 0;
        while let Some(&index) = self.behind.get(next) {
            match self.refill(index)? {
                Some(timestamp) => self.ready.push(Reverse((timestamp, index))),
                None if self.lanes[index].is_at_end => self.at_end.push(index),
                None => {
                    next += 1;
                    continue;
                }
            }
            self.behind.swap_remove(next);
        }
        let first = self.ready.peek().filter(|_| self.behind.is_empty());
        Ok(first
            .map(|&Reverse((_, index))| &self.lanes[index])
            .and_then(|lane| Some((lane, lane.fetched.front()?))))
    }

    /// The timestamp of the lane's next record, if one has been fetched.
    fn refill(&mut self, index: usize) -> Result<Option<i64>, Halt> {
        let lane = &mut self.lanes[index];
        loop {
            if lane.fetched.front().is_none() {
                self.probes[lane.feed].take(&lane.queue, &mut lane.fetched);
            }
            let Some(item) = lane.fetched.front() else { return Ok(None) };
            let (at, offset, kind) = (&lane.at, item.offset(), item.kind());
            if let ItemKind::Error(code, why) = kind {
                let action = format!("read {at} at offset {}", lane.position);
                return Err(self.task.plan.cannot(&action, code, why).into());
            }
            if offset < lane.position {
                let change =
                    format!("{at} was re-created or cut back from offset {}", lane.position);
                if self.task.plan.settings.keeps_rows() {
                    return Err(Halt::unfollowable(change));
                }
                warn!("{change}, so it is read again from offset {offset}");
            }
            if offset - lane.position > lane.widest_gap.end - lane.widest_gap.start {
                lane.widest_gap = lane.position..offset;
            }
            self.has_moved |= offset != lane.position;
            lane.position = offset;
            lane.is_at_end = kind == ItemKind::End;
            if !lane.is_at_end {
                return Ok(Some(item.record("", &[]).timestamp.map_or(-1, |time| time.unix_ms)));
            }
            lane.fetched.advance();
        }
    }

    /// Moves past the record that `peek` gave.
    pub fn advance(&mut self) {
        let Some(Reverse((_, index))) = self.ready.pop() else { return };
        self.lanes[index].fetched.advance();
        self.lanes[index].position += 1;
        self.behind.push(index);
        self.taken_since_look += 1;
        self.has_moved = true;
    }

    /// Whether nothing more is known to be on its way.
    pub fn is_drained(&self) -> bool {
        self.ready.is_empty() && self.behind.is_empty()
    }

    pub fn has_reached_goals(&self) -> bool {
        self.lanes.iter().all(|lane| lane.position >= lane.goal)
    }

    /// Writes the positions into `checkpoint`, and gives those that the group mirrors.
    pub fn note_positions(&mut self, checkpoint: &mut Checkpoint) -> TopicPartitionList {
        self.has_moved = false;
        let mut mirrored = TopicPartitionList::new();
        for Lane { feed, at, position, is_own, .. } in &self.lanes {
            checkpoint.feeds[*feed].positions.insert(at.partition, *position);
            if *is_own {
                let mut entry = mirrored.add_partition(&at.topic, at.partition);
                entry.set_offset(Offset::Offset(*position)).expect("offsets are not negative");
                entry.set_metadata(MIRROR_MARK);
            }
        }
        mirrored
    }

    /// Serves logs and tokens.
    pub fn serve(&self) -> Result<(), Halt> {
        Ok(self.probes.iter().try_for_each(Probe::serve)?)
    }

    pub fn has_gaps(&self) -> bool {
        self.lanes.iter().any(|lane| lane.is_own && !lane.widest_gap.is_empty())
    }

    /// Reports lag, and records that retention removed before they were read.
    pub fn survey(&mut self, probe: &Probe) -> Result<(), Halt> {
        let mut own: Vec<_> = self.lanes.iter_mut().filter(|lane| lane.is_own).collect();
        let partitions: Vec<_> = own.iter().map(|lane| lane.at.clone()).collect();
        let (starts, ends) = (probe.starts(&partitions)?, probe.ends(&partitions)?);
        for (lane, (start, end)) in own.iter_mut().zip(starts.into_iter().zip(ends)) {
            let (at, gap) = (&lane.at, std::mem::take(&mut lane.widest_gap));
            let monitor = self.task.monitor;
            monitor.lag(
                &at.topic,
                at.partition,
                Some(u64::try_from(end - lane.position).unwrap_or(0)),
            );
            if let Ok(lost @ 1..) = u64::try_from(start.min(gap.end) - gap.start) {
                warn!(
                    "Kafka's retention removed {lost} offsets of {at}, from {}, before they were read",
                    gap.start
                );
                monitor.lost_to_retention(lost);
            }
        }
        Ok(())
    }
}

impl Drop for Inputs<'_> {
    fn drop(&mut self) {
        for Lane { at, .. } in self.lanes.iter().filter(|lane| lane.is_own) {
            self.task.monitor.lag(&at.topic, at.partition, None);
        }
        // Closing a client waits for brokers that may never answer.
        let clients = (std::mem::take(&mut self.lanes), std::mem::take(&mut self.probes));
        std::thread::spawn(move || drop(clients));
    }
}
