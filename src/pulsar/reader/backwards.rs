//! Reads one partition from its end, in windows that double.

use super::{Position, ReadOptions, Reader, Session};
use crate::model::TopicName;
use crate::pulsar::Error;

const FIRST_WINDOW_ENTRIES: i64 = 8;

pub struct Backwards {
    session: Session,
    topic: TopicName,
    /// The partition's first entry.
    first: Position,
    /// The windows so far cover all from here to where the partition ended at the start.
    frontier: Position,
    entries_back: i64,
    ledgers_back: i64,
}

impl Session {
    /// `topic` is one partition, or has none.
    pub fn read_backwards(&self, topic: &TopicName) -> Result<Backwards, Error> {
        let mut reader = self.read(topic, ReadOptions::default())?;
        let first = reader.next_raw()?.map(|entry| entry.position);
        Ok(Backwards {
            session: self.clone(),
            topic: topic.clone(),
            first: first.unwrap_or(Position::EARLIEST),
            frontier: first.map_or(Position::EARLIEST, |_| reader.last().next()),
            entries_back: FIRST_WINDOW_ENTRIES,
            ledgers_back: 1,
        })
    }
}

impl Backwards {
    /// The entries before those of the last window, oldest first. A window may hold none.
    pub fn next_window(&mut self) -> Result<Option<Reader>, Error> {
        if self.frontier <= self.first {
            return Ok(None);
        }
        // Ledger numbers have gaps. A broker asked for one that is not the topic's starts at the
        // next.
        let Position { ledger, entry } = self.frontier;
        let take_and_double = |step: &mut i64| std::mem::replace(step, step.saturating_mul(2));
        let (from, through) = match entry {
            1.. => (
                Position {
                    ledger,
                    entry: (entry - take_and_double(&mut self.entries_back)).max(0),
                },
                Position { ledger, entry: entry - 1 },
            ),
            _ => (
                Position { ledger: ledger - take_and_double(&mut self.ledgers_back), entry: 0 },
                Position { ledger: ledger - 1, entry: i64::MAX - 1 },
            ),
        };
        let from = from.max(self.first);
        let reader = self.session.read(&self.topic, ReadOptions { from, ..Default::default() })?;
        self.frontier = from;
        Ok(Some(reader.through(through)))
    }
}
