//! All that a Pulsar topic holds, its partitions merged by publish time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::commands::Result;
use crate::model::TopicName;
use crate::pulsar::reader::{Chunks, Entry, Position, ReadOptions, Reader, Session, Stored};

const BUFFER_BYTES: usize = 16 << 20;

pub struct Batch {
    pub partition: usize,
    pub position: Position,
    pub publish_time_ms: u64,
    pub messages: Vec<Stored>,
}

pub struct History {
    partitions: Vec<Partition>,
    /// The publish time of each partition's next entry.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// About how many batches there are.
    pub length: Option<u64>,
}

struct Partition {
    /// What compaction kept of entries that retention has since removed.
    compacted: Option<Reader>,
    backlog: Reader,
    backlog_start: Option<Entry>,
    head: Option<Entry>,
    chunks: Chunks,
}

impl History {
    pub fn open(session: &Session, topics: &[TopicName]) -> Result<Self> {
        let options =
            ReadOptions { buffer_bytes: BUFFER_BYTES / topics.len(), ..ReadOptions::default() };
        let mut history =
            Self { partitions: Vec::new(), heads: BinaryHeap::new(), length: Some(0) };
        for (index, topic) in topics.iter().enumerate() {
            let mut backlog = session.read(topic, options)?;
            let backlog_start = backlog.next()?;
            history.length =
                history.length.zip(backlog.entries_ahead()).map(|(sum, more)| sum + more);
            backlog.suspend();
            let compacted = Some(session.read(topic, ReadOptions { compacted: true, ..options })?);
            let chunks = Chunks::default();
            history.partitions.push(Partition {
                compacted,
                backlog,
                backlog_start,
                head: None,
                chunks,
            });
            history.advance(index)?;
        }
        Ok(history)
    }

    pub fn next(&mut self) -> Result<Option<Batch>> {
        let Some(Reverse((_, index))) = self.heads.pop() else { return Ok(None) };
        let Some(Entry { position, publish_time_ms, content }) = self.advance(index)? else {
            return Ok(None);
        };
        let messages = self.partitions[index].chunks.messages(content)?;
        Ok(Some(Batch { partition: index, position, publish_time_ms, messages }))
    }

    /// Returns the head that was replaced.
    fn advance(&mut self, index: usize) -> Result<Option<Entry>> {
        let partition = &mut self.partitions[index];
        let next = partition.read()?;
        self.heads.extend(next.as_ref().map(|entry| Reverse((entry.publish_time_ms, index))));
        Ok(std::mem::replace(&mut partition.head, next))
    }
}

impl Partition {
    fn read(&mut self) -> Result<Option<Entry>> {
        let Some(compacted) = &mut self.compacted else { return Ok(self.backlog.next()?) };
        let is_older = |it: &Entry| {
            self.backlog_start.as_ref().is_none_or(|start| it.position < start.position)
        };
        if let Some(entry) = compacted.next()?.filter(is_older) {
            return Ok(Some(entry));
        }
        self.compacted = None;
        Ok(self.backlog_start.take())
    }
}
