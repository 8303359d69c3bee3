//! A Pulsar broker's rules for names, last sequence ids, sizes and chunks, as real ones were seen
//! to behave.

use std::collections::{HashMap, VecDeque};

use crate::bridge::{Failure, Generation, ProducerId, ReadBack, Receipt};

/// A producer's name: the Kafka partition of its lane, and its generation.
pub type Name = (Option<usize>, Generation);
pub const DEAD_LETTERS: usize = 0;
/// The first target's partitions come after this one's only partition.
pub const SECOND_TARGET: usize = 1;

/// Which message one is.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub kafka_partition: usize,
    pub record: usize,
    pub line: usize,
    /// When the instance that sent it was born.
    pub sender_born: usize,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub lowest_id: u64,
    pub highest_id: u64,
    pub size: usize,
    /// Empty in all chunks of a message but the last.
    pub messages: Vec<Stamp>,
    pub chunk: Option<Chunk>,
}

#[derive(Clone, Debug)]
pub struct Chunk {
    pub uuid: String,
    pub index: i32,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Receipt(Receipt),
    Failure(Failure),
}

/// One opening of a producer, as the network and the broker have it.
pub struct Link {
    pub producer: ProducerId,
    pub instance: usize,
    pub partition: usize,
    pub name: Name,
    pub is_open: bool,
    /// `None` closes the producer.
    pub requests: VecDeque<Option<Frame>>,
    pub replies: VecDeque<Reply>,
    /// The broker stays connected, and drops all frames without a word.
    pub is_deaf: bool,
}

impl Link {
    pub fn new(producer: ProducerId, instance: usize, partition: usize, name: Name) -> Self {
        let (requests, replies) = Default::default();
        Self {
            producer,
            instance,
            partition,
            name,
            is_open: true,
            requests,
            replies,
            is_deaf: false,
        }
    }
}

#[derive(Default)]
pub struct Partition {
    /// Taken and not persisted, with the link that awaits the receipt.
    pending: VecDeque<(usize, Frame)>,
    /// The highest id pushed and the highest persisted.
    last_ids: Vec<(Name, u64, u64)>,
}

pub struct Broker {
    pub partitions: Vec<Partition>,
    /// Every frame in the order of storing, with its partition.
    pub stored: Vec<(usize, Name, Frame)>,
    pub links: Vec<Link>,
    pub deduplicates: bool,
    pub frame_limit: usize,
    /// The partition that stores nothing for now.
    pub throttled: Option<usize>,
}

impl Partition {
    fn last_ids(&mut self, name: Name) -> (&mut u64, &mut u64) {
        let known =
            self.last_ids.iter().position(|last_ids| last_ids.0 == name).unwrap_or_else(|| {
                self.last_ids.push((name, 0, 0));
                self.last_ids.len() - 1
            });
        let (_, pushed, persisted) = &mut self.last_ids[known];
        (pushed, persisted)
    }
}

impl Broker {
    pub fn holder(&self, partition: usize, name: Name) -> Option<usize> {
        self.links.iter().rposition(|it| it.is_open && it.partition == partition && it.name == name)
    }

    /// The last sequence id that a producer is told as it opens.
    pub fn last_sequence_id(&mut self, partition: usize, name: Name) -> Option<u64> {
        Some(*self.partitions[partition].last_ids(name).0)
            .filter(|&last_id| last_id > 0 && self.deduplicates)
    }

    /// The messages of this name that a reader finds above an id, once all that was taken is stored.
    pub fn read_back(&mut self, partition: usize, name: Name, above: u64) -> ReadBack {
        while !self.partitions[partition].pending.is_empty() {
            self.persist(partition);
        }
        let frames = self.stored.iter().filter(|it| (it.0, it.1) == (partition, name));
        let frames = frames.map(|it| &it.2).filter(|it| !it.messages.is_empty());
        frames.filter(|it| it.highest_id > above).map(|it| it.lowest_id..=it.highest_id).collect()
    }

    /// Takes the link's next request. Refusals and duplicates are answered ahead of receipts.
    pub fn take(&mut self, id: usize, is_corrupt: bool) {
        let link = &mut self.links[id];
        let frame = match link.requests.pop_front() {
            Some(Some(frame)) if link.is_open && !link.is_deaf => frame,
            Some(None) => return link.is_open = false,
            _ => return,
        };
        if frame.chunk.is_none() && frame.size > self.frame_limit {
            return link.replies.push_back(Reply::Failure(Failure::TooLarge));
        } else if is_corrupt {
            return link.replies.push_back(Reply::Failure(Failure::Refused));
        }
        let partition = &mut self.partitions[link.partition];
        let (pushed, persisted) = partition.last_ids(link.name);
        if self.deduplicates && !frame.messages.is_empty() {
            if frame.lowest_id <= *persisted {
                return link.replies.push_back(Reply::Receipt(Receipt::Duplicate(frame.lowest_id)));
            }
            if frame.lowest_id <= *pushed {
                return link.replies.push_back(Reply::Failure(Failure::Closed));
            }
            *pushed = frame.highest_id;
        }
        partition.pending.push_back((id, frame));
    }

    pub fn persist(&mut self, partition: usize) {
        let partition = &mut self.partitions[partition];
        let Some((link, frame)) = partition.pending.pop_front() else { return };
        let link = &mut self.links[link];
        if !frame.messages.is_empty() {
            *partition.last_ids(link.name).1 = frame.highest_id;
        }
        if link.is_open {
            link.replies.push_back(Reply::Receipt(Receipt::Stored(frame.lowest_id)));
        }
        self.stored.push((link.partition, link.name, frame));
    }

    /// Ends a link. Of the replies on their way, the first `replies_kept` still arrive.
    pub fn cut(&mut self, id: usize, replies_kept: usize) {
        let link = &mut self.links[id];
        if std::mem::take(&mut link.is_open) {
            link.requests.clear();
            link.replies.truncate(replies_kept);
            link.replies.push_back(Reply::Failure(Failure::Closed));
        }
    }

    /// Loads the partition anew, with last sequence ids taken from every stored frame, first chunks
    /// too.
    pub fn unload(&mut self, index: usize) {
        for id in 0..self.links.len() {
            if self.links[id].partition == index {
                self.cut(id, 0);
            }
        }
        let partition = &mut self.partitions[index];
        *partition = Partition::default();
        for (_, name, frame) in self.stored.iter().filter(|stored| stored.0 == index) {
            let (pushed, persisted) = partition.last_ids(*name);
            *persisted = frame.highest_id.max(*persisted);
            *pushed = *persisted;
        }
    }

    /// What consumers see, by partition. A last chunk is a message only after all the others.
    pub fn messages(&self) -> impl Iterator<Item = (usize, &Stamp)> {
        let mut next_chunks = HashMap::new();
        let mut is_whole = move |frame: &Frame| {
            let Some(chunk) = &frame.chunk else { return true };
            let next = next_chunks.entry(chunk.uuid.clone()).or_insert(0);
            let is_next = *next == chunk.index;
            *next += i32::from(is_next);
            is_next
        };
        let frames = self.stored.iter().filter(move |(_, _, frame)| is_whole(frame));
        frames.flat_map(|(partition, _, frame)| frame.messages.iter().map(|it| (*partition, it)))
    }

    pub fn is_quiet(&self) -> bool {
        self.partitions.iter().all(|it| it.pending.is_empty())
            && self.links.iter().all(|it| it.requests.is_empty())
    }
}
