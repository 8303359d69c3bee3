//! Sorts any number of traces in a fixed amount of memory.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use itertools::Itertools;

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
        let (file, at_once) = (Rc::new(file), (self.capacity / 4 / self.runs.len()).max(1));
        let read = |run: Range<u64>| {
            let (file, end) = (file.clone(), run.end);
            let part = move |first: u64| {
                let mut bytes = vec![0; at_once.min((end - first) as usize) * Trace::BYTES];
                file.read_exact_at(&mut bytes, first * Trace::BYTES as u64)?;
                Ok(Vec::from_iter(bytes.chunks(Trace::BYTES).map(|mut it| Trace::read(&mut it))))
            };
            run.step_by(at_once).map(part).flatten_ok()
        };
        // An error comes first.
        let is_less = |a: &io::Result<Trace>, b: &io::Result<_>| a.as_ref().ok() < b.as_ref().ok();
        Ok(Box::new(self.runs.into_iter().map(read).kmerge_by(is_less)))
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
