//! Reads one Pulsar partition backwards, a window at a time, sorting entries into read and unread.

use std::collections::HashSet;

use indicatif::ProgressBar;

use super::unread::Unread;
use crate::migration::Result;
use crate::migration::origin::{Traced, Tracer};
use crate::pulsar::TopicName;
use crate::pulsar::reader::{Entry, Placement, Position, ReadOptions, Run, Session};

const FIRST_WINDOW_ENTRIES: i64 = 8;

#[derive(Default)]
pub struct Seen {
    pub messages: u64,
    /// Read records in entries that cannot be acknowledged.
    pub again: u64,
    pub without_origin: u64,
    /// The first and last of those in each entry, as their other lines may be in a neighbour.
    again_at_edges: HashSet<RecordId>,
}

/// A Kafka partition's index, and an offset.
type RecordId = (usize, i64);

impl Seen {
    /// `records` has an item for each read message of one entry.
    fn count_again(&mut self, mut records: Vec<RecordId>) {
        records.dedup();
        for (index, record) in records.iter().enumerate() {
            let is_edge = index == 0 || index + 1 == records.len();
            self.again += u64::from(!is_edge || self.again_at_edges.insert(*record));
        }
    }
}

pub struct Search {
    session: Session,
    pub topic: TopicName,
    /// The partition's first entry.
    first: Position,
    /// All from here to the end has been seen, once a step is made.
    frontier: Position,
    has_stepped: bool,
    entries_back: i64,
    ledgers_back: i64,
    /// Entries whose every message the group has read.
    read: Vec<Run>,
    first_unread: Option<Position>,
    /// Entries that do not say where they came from.
    untraced: Vec<Run>,
    first_traced: Option<Position>,
    pub seen: Seen,
}

impl Search {
    pub fn new(session: &Session, topic: TopicName) -> Result<Self> {
        let mut reader = session.read(&topic, ReadOptions::default())?;
        let first = reader.next()?.map(|entry| entry.position);
        Ok(Self {
            session: session.clone(),
            topic,
            first: first.unwrap_or(Position::EARLIEST),
            frontier: first.map_or(Position::EARLIEST, |_| reader.last().next()),
            has_stepped: false,
            entries_back: FIRST_WINDOW_ENTRIES,
            ledgers_back: 1,
            read: Vec::new(),
            first_unread: None,
            untraced: Vec::new(),
            first_traced: None,
            seen: Seen::default(),
        })
    }

    /// `all_found`: no unread record lies before any partition's frontier.
    pub fn is_done(&self, all_found: bool) -> bool {
        self.has_stepped && (self.frontier <= self.first || all_found && self.through().is_some())
    }

    pub fn step_back(
        &mut self,
        tracer: &Tracer,
        unread: &mut Unread,
        progress: &ProgressBar,
    ) -> Result<()> {
        let from = self.next_frontier();
        // The first window takes in what has been published since the search was set up.
        let until = self.has_stepped.then_some(self.frontier);
        let mut reader =
            self.session.read(&self.topic, ReadOptions { from, ..ReadOptions::default() })?;
        while let Some(entry) =
            reader.next()?.filter(|it| until.is_none_or(|until| it.position < until))
        {
            progress.inc(self.sort(&entry, tracer, unread));
        }
        // Only the rest of the partition tells whether a bridged message comes before these.
        if !self.untraced.is_empty() {
            unread.expect_more();
        }
        (self.frontier, self.has_stepped) = (from, true);
        Ok(())
    }

    /// Ledger numbers have gaps. A broker asked for one that is not the topic's starts at the next.
    fn next_frontier(&mut self) -> Position {
        let Position { ledger, entry } = self.frontier;
        let take_and_double = |step: &mut i64| std::mem::replace(step, step.saturating_mul(2));
        let earlier = match entry {
            1.. => {
                Position { ledger, entry: (entry - take_and_double(&mut self.entries_back)).max(0) }
            }
            _ => Position { ledger: ledger - take_and_double(&mut self.ledgers_back), entry: 0 },
        };
        earlier.max(self.first)
    }

    /// Returns how many sought records the entry holds.
    fn sort(&mut self, entry: &Entry, tracer: &Tracer, unread: &mut Unread) -> u64 {
        let begins = entry.content.begins_its_messages();
        let (mut found, mut read, mut has_unread, mut has_unknown) = (0, Vec::new(), false, false);
        for head in entry.content.heads() {
            self.seen.messages += u64::from(begins);
            match tracer.trace(&head.properties) {
                Traced::Ours { partition, offset, .. } if unread.is_read(partition, offset) => {
                    read.push((partition, offset));
                }
                Traced::Ours { partition, offset, line } => {
                    has_unread = true;
                    found += u64::from(begins && line == 0 && unread.find(partition, offset));
                }
                // The group has no offsets in its topic, and nothing says how far back those go.
                Traced::Foreign => {
                    has_unread = true;
                    unread.expect_more();
                }
                Traced::NoOrigin => {
                    has_unknown = true;
                    self.seen.without_origin += u64::from(begins);
                }
            }
        }
        let earliest = |known: Option<Position>| known.into_iter().chain([entry.position]).min();
        let has_read = !read.is_empty();
        if has_read || has_unread {
            self.first_traced = earliest(self.first_traced);
        }
        if has_unread {
            self.seen.count_again(read);
            self.first_unread = earliest(self.first_unread);
        } else if has_unknown {
            extend(&mut self.untraced, entry.position);
        } else if has_read {
            extend(&mut self.read, entry.position);
        }
        found
    }

    /// Messages without origin that come before all with one are the Java connector's, or older.
    /// Those that come after were published directly, so no Kafka group has read them.
    fn first_native(&self) -> Option<Position> {
        let first_traced = self.first_traced?;
        self.untraced.iter().map(|run| run.first).filter(|first| *first >= first_traced).min()
    }

    /// The last read entry that no unread one precedes.
    fn through(&self) -> Option<Position> {
        let first_unread = self.first_unread.into_iter().chain(self.first_native()).min();
        let ends = self.read.iter().map(|run| run.last);
        ends.filter(|last| first_unread.is_none_or(|unread| *last < unread)).max()
    }

    pub fn placement(&self) -> Placement {
        let through = self.through();
        let beyond = self.read.iter().filter(|run| Some(run.last) > through).copied().collect();
        Placement { through, beyond }
    }
}

fn extend(runs: &mut Vec<Run>, position: Position) {
    match runs.last_mut() {
        Some(run) if run.last.next() == position => run.last = position,
        _ => runs.push(Run { first: position, last: position }),
    }
}
