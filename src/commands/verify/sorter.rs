//! Sorts any number of traces in a fixed amount of memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::trace::Trace;

pub struct Sorter {
    capacity: usize,
    buffer: Vec<Trace>,
    /// Has no name, so it goes with the process. Made when the buffer first fills.
    file: Option<File>,
    /// Sorted stretches of the file, counted in traces.
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, buffer: Vec::with_capacity(capacity), file: None, runs: Vec::new() }
    }

    pub fn push(&mut self, trace: Trace) -> io::Result<()> {
        if self.buffer.len() == self.capacity {
            self.spill()?;
        }
        self.buffer.push(trace);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.buffer.sort_unstable();
        let mut bytes = Vec::new();
        for traces in self.buffer.chunks(4096) {
            bytes.clear();
            traces.iter().for_each(|trace| trace.write(&mut bytes));
            file.write_all(&bytes)?;
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.buffer.len() as u64);
        self.buffer.clear();
        Ok(())
    }

    pub fn sorted(mut self) -> io::Result<Box<dyn Iterator<Item = io::Result<Trace>>>> {
        if self.file.is_some() {
            self.spill()?;
        }
        let Some(file) = self.file else {
            self.buffer.sort_unstable();
            return Ok(Box::new(self.buffer.into_iter().map(Ok)));
        };
        let read_at_once = (self.capacity / 4 / self.runs.len()).max(1) as u64;
        let runs = self.runs.into_iter().map(|unread| (unread, Bytes::new())).collect();
        let mut merge = Merge { file, read_at_once, runs, heads: BinaryHeap::new() };
        (0..merge.runs.len()).try_for_each(|run| merge.advance(run))?;
        Ok(Box::new(merge))
    }
}

struct Merge {
    file: File,
    read_at_once: u64,
    /// What each run has left in the file, and in memory.
    runs: Vec<(Range<u64>, Bytes)>,
    heads: BinaryHeap<Reverse<(Trace, usize)>>,
}

impl Merge {
    fn advance(&mut self, run: usize) -> io::Result<()> {
        let (unread, held) = &mut self.runs[run];
        if held.is_empty() && !unread.is_empty() {
            let count = self.read_at_once.min(unread.end - unread.start);
            let mut bytes = vec![0; count as usize * Trace::BYTES];
            self.file.seek(SeekFrom::Start(unread.start * Trace::BYTES as u64))?;
            self.file.read_exact(&mut bytes)?;
            unread.start += count;
            *held = bytes.into();
        }
        if held.has_remaining() {
            self.heads.push(Reverse((Trace::read(held), run)));
        }
        Ok(())
    }
}

impl Iterator for Merge {
    type Item = io::Result<Trace>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((trace, run)) = self.heads.pop()?;
        Some(self.advance(run).map(|()| trace))
    }
}

#[cfg(test)]
mod tests {
    use super::super::trace::{Digest, Kind};
    use super::*;

    #[test]
    fn any_number_of_traces_come_back_sorted() {
        let mut rng = fastrand::Rng::with_seed(8);
        for count in [0, 1, 63, 64, 65, 128, 5000] {
            let mut trace = || Trace {
                partition: rng.u32(..3),
                offset: rng.i64(0..),
                kind: rng.choice([Kind::DueMessage, Kind::DueNothing, Kind::DeadLetter]).unwrap(),
                line: rng.u32(..),
                flagged: rng.bool(),
                digest: Digest { value: rng.u64(..), key: 1, properties: 2, event_time: 3 },
            };
            let mut traces: Vec<_> = (0..count).map(|_| trace()).collect();
            let mut sorter = Sorter::new(64);
            traces.iter().for_each(|trace| sorter.push(*trace).unwrap());
            traces.sort();
            assert_eq!(sorter.sorted().unwrap().map(Result::unwrap).collect::<Vec<_>>(), traces);
        }
    }
}
