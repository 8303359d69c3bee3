//! Puts the messages of several Pulsar partitions back into Kafka's order, and lines into records.
//!
//! Publish times give that order roughly. A bounded buffer, sorted by offset, gives the rest. A
//! record leaves it at once if none can come before it.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::commands::origin::Origin;
use crate::pulsar::reader::Stored;

/// About what a held message takes beside its own bytes.
const OVERHEAD_BYTES: usize = 300;

/// The messages of one record.
pub struct Lines {
    pub messages: Vec<Stored>,
    pub kafka_topic: Option<Rc<str>>,
    pub kafka_partition: Option<i32>,
    pub kafka_offset: Option<i64>,
    pub publish_time_ms: u64,
    /// Its first lines were not read.
    pub is_partial: bool,
    is_split: bool,
    bytes: usize,
}

/// Round, offset, arrival. A round begins when offsets go back, after a replay or a re-created
/// topic, so what one Pulsar partition holds of one Kafka partition never changes order.
type Rank = (u64, i64, u64);

/// One Kafka partition's records.
#[derive(Default)]
struct Source {
    round: u64,
    /// The round and offset that follow the record which left last.
    next: (u64, i64),
    held: BTreeMap<Rank, Lines>,
    /// The record that each Pulsar partition gave last, and its last line.
    latest: HashMap<usize, (Rank, u32)>,
    /// The same for records after which offsets went back, by Pulsar partition and offset. A crash
    /// may have cut them short, and then the replay has the rest.
    interrupted: HashMap<(usize, i64), (Rank, u32)>,
}

impl Source {
    /// Takes out the interrupted record that `message` begins again, with its last line.
    fn resume(&mut self, at: (usize, i64), line: u32, message: &Stored) -> Option<(Lines, u32)> {
        let (rank, last_line) = *self.interrupted.get(&at)?;
        let first = &self.held.get(&rank)?.messages[0];
        let is_same =
            first.payload == message.payload && first.event_time_ms == message.event_time_ms;
        if line > 0 || !is_same {
            return None;
        }
        self.interrupted.remove(&at);
        Some((self.held.remove(&rank)?, last_line))
    }

    /// Whether `line` shows that an interrupted record has left the buffer without it.
    fn came_too_late(&mut self, at: (usize, i64), line: u32) -> bool {
        let is_short = |(rank, last): &(Rank, u32)| line > *last && !self.held.contains_key(rank);
        self.interrupted.get(&at).is_some_and(is_short) && self.interrupted.remove(&at).is_some()
    }
}

#[derive(Default)]
pub struct Order {
    limit_bytes: usize,
    only_joins_lines: bool,
    bytes: usize,
    arrivals: u64,
    topics: HashSet<Rc<str>>,
    indexes: HashMap<(Option<Rc<str>>, Option<i32>), usize>,
    sources: Vec<Source>,
    /// A turn for each held record: its source gives up the lowest that it holds.
    turns: VecDeque<usize>,
    /// The record that may still be growing.
    newest: Option<(usize, Rank)>,
    /// Records that left the buffer without their last lines, which a replay brought later.
    pub cut_short: u64,
}

impl Order {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    /// For a reader that wants whole records, in any order.
    pub fn only_joining_lines(self) -> Self {
        Self { only_joins_lines: true, ..self }
    }

    pub fn push(&mut self, pulsar_partition: usize, publish_time_ms: u64, message: Stored) {
        let Origin { topic, partition, offset: kafka_offset, line, .. } =
            Origin::of(&message.properties);
        let kafka_topic = topic.map(|name| self.shared_name(name));
        let (offset, line, is_split) =
            (kafka_offset.unwrap_or(-1), line.unwrap_or(0), line.is_some());
        let next_index = self.sources.len();
        let index = *self.indexes.entry((kafka_topic.clone(), partition)).or_insert(next_index);
        self.sources.resize_with(self.indexes.len(), Source::default);
        let source = &mut self.sources[index];
        let bytes = OVERHEAD_BYTES
            + message.properties.size()
            + message.payload.as_ref().map_or(0, |it| it.len());

        let at = (pulsar_partition, offset);
        if source.came_too_late(at, line) {
            self.cut_short += 1;
            tracing::warn!(
                "offset {offset} of Kafka partition {} comes twice, and the first time without its \
                 last lines: its replay is too much later in Pulsar",
                partition.unwrap_or_default()
            );
        }
        let latest = source.latest.get(&pulsar_partition).copied();
        let same_record =
            latest.filter(|(rank, _)| is_split && rank.1 == offset && (offset >= 0 || line > 0));
        let open =
            same_record.and_then(|(rank, last)| Some((source.held.get_mut(&rank)?, rank, last)));
        let rank = match open {
            // The record is being sent again from its first line.
            Some((lines, ..))
                if lines
                    .messages
                    .get(line as usize)
                    .is_some_and(|it| it.payload == message.payload) =>
            {
                return;
            }
            Some((lines, rank, last_line)) if line > last_line => {
                lines.messages.push(message);
                lines.bytes += bytes;
                rank
            }
            _ => {
                source.round += u64::from(
                    latest.is_some_and(|(rank, _)| rank.0 == source.round && offset < rank.1),
                );
                self.arrivals += 1;
                let rank = (source.round, offset, self.arrivals);
                let resumed = source.resume(at, line, &message);
                if let Some(cut) =
                    latest.filter(|(cut, _)| is_split && (0..=cut.1).contains(&offset))
                {
                    source.interrupted.insert((pulsar_partition, cut.0.1), cut);
                }
                if let Some((lines, last_line)) = resumed {
                    source.held.insert(rank, lines);
                    source.latest.insert(pulsar_partition, (rank, last_line));
                    self.newest = Some((index, rank));
                    return;
                }
                let (messages, is_partial) = (vec![message], line > 0);
                source.held.insert(
                    rank,
                    Lines {
                        messages,
                        kafka_topic,
                        kafka_offset,
                        is_split,
                        kafka_partition: partition,
                        publish_time_ms,
                        is_partial,
                        bytes,
                    },
                );
                self.turns.push_back(index);
                rank
            }
        };
        source.latest.insert(pulsar_partition, (rank, line));
        self.newest = Some((index, rank));
        self.bytes += bytes;
    }

    fn shared_name(&mut self, topic: &str) -> Rc<str> {
        self.topics.get(topic).cloned().unwrap_or_else(|| {
            let name = Rc::<str>::from(topic);
            self.topics.insert(name.clone());
            name
        })
    }

    /// A record that is the very next of its Kafka partition, or any while the buffer is over its
    /// limit. One that was split may still get lines, also from a replay.
    pub fn pop_due(&mut self) -> Option<Lines> {
        let index = *self.turns.front()?;
        let source = &self.sources[index];
        let (&rank @ (round, offset, _), lines) = source.held.first_key_value()?;
        let is_next = !lines.is_split && (self.only_joins_lines || (round, offset) == source.next);
        let is_excess = self.bytes > self.limit_bytes && self.newest != Some((index, rank));
        if is_next || is_excess { self.pop() } else { None }
    }

    pub fn pop(&mut self) -> Option<Lines> {
        let source = &mut self.sources[self.turns.pop_front()?];
        let ((round, offset, _), lines) = source.held.pop_first()?;
        // Messages without an offset keep the order in which they came.
        source.next = (round, if offset < 0 { offset } else { offset.saturating_add(1) });
        self.bytes -= lines.bytes;
        Some(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::message::property;

    /// Takes (Pulsar partition, offset, line), and gives each record as its lines' "offset.line".
    fn ordered(limit_bytes: usize, arrivals: &[(usize, i64, u32)]) -> Vec<String> {
        let mut order = Order::new(limit_bytes);
        let mut records = Vec::new();
        for &(partition, offset, line) in arrivals {
            let mut message = Stored::with_payload(format!("{offset}.{line}"));
            message.properties.push(property::OFFSET, &offset.to_string());
            message.properties.push(property::LINE, &line.to_string());
            order.push(partition, 0, message);
            records.extend(std::iter::from_fn(|| order.pop_due()));
        }
        records.extend(std::iter::from_fn(|| order.pop()));
        let text = |it: &Stored| String::from_utf8(it.payload.clone().unwrap().into()).unwrap();
        records
            .iter()
            .map(|it| it.messages.iter().map(text).collect::<Vec<_>>().join(" "))
            .collect()
    }

    #[test]
    fn partitions_merge_by_offset_and_lines_join() {
        let arrivals = [(0, 1, 0), (1, 0, 0), (0, 1, 1), (0, 3, 0), (1, 2, 0)];
        assert_eq!(ordered(1 << 20, &arrivals), ["0.0", "1.0 1.1", "2.0", "3.0"]);
    }

    #[test]
    fn a_whole_record_waits_only_for_a_lower_offset() {
        let mut order = Order::new(1 << 20);
        let due = [(0, 0), (0, 2), (1, 1), (1, 4)].map(|(partition, offset)| {
            let mut message = Stored::with_payload("");
            message.properties.push(property::OFFSET, &offset.to_string());
            order.push(partition, 0, message);
            Vec::from_iter(std::iter::from_fn(|| order.pop_due()?.kafka_offset))
        });
        assert_eq!(due, [vec![0], vec![], vec![1, 2], vec![]]);
    }

    #[test]
    fn offsets_that_go_back_stay_where_they_were_stored() {
        assert_eq!(ordered(1 << 20, &[(0, 5, 0), (0, 0, 0), (0, 1, 0)]), ["5.0", "0.0", "1.0"]);
    }

    #[test]
    fn a_record_that_a_crash_cut_short_is_completed_by_the_replay() {
        let cut = [(0, 0, 0), (0, 0, 1), (0, 1, 0)];
        let whole = [&cut[..], &[(0, 1, 1), (0, 1, 2)]].concat();
        let once = ordered(1 << 20, &[&cut[..], &whole].concat());
        assert_eq!(once, ["0.0 0.1", "0.0 0.1", "1.0 1.1 1.2"]);
        let twice = ordered(1 << 20, &[&cut[..], &cut[..1], &whole].concat());
        assert_eq!(twice, once);
        let replay_is_cut = ordered(1 << 20, &[&whole[..], &cut].concat());
        assert_eq!(replay_is_cut, once);
    }

    #[test]
    fn a_record_larger_than_the_buffer_or_sent_again_comes_out_whole() {
        let arrivals = [(0, 0, 0), (0, 0, 1), (0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 0)];
        assert_eq!(ordered(1, &arrivals), ["0.0 0.1 0.2", "1.0"]);
    }
}
