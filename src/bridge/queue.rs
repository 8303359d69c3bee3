//! Which fetched record comes next, so that a partition that must wait holds up no other.
//!
//! Its records are parked. Pausing it would throw away what Kafka's client has fetched ahead, and
//! resuming costs a commit, a seek and a fetch. So it is paused only once the wait has lasted.

use std::time::{Duration, Instant};

use slotmap::SecondaryMap;

use super::{Bridge, Command, PartitionId};
use crate::model::rules::Rule;

const LONGEST_PARKING: Duration = Duration::from_millis(250);

/// Fetched records, in order.
pub trait Records: Default {
    type Record;

    fn front(&self) -> Option<&Self::Record>;
    fn drop_front(&mut self);
    fn move_front_to(&mut self, other: &mut Self);
    fn keep_only_front(&mut self);
    /// The memory that they take.
    fn bytes(&self) -> usize;
}

/// What became of a record that was offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offered {
    /// It was taken, or is not wanted.
    Done,
    Waits,
    /// It waits for room in its target's share of the budget.
    Full,
}

pub struct Queue<R> {
    /// Of all partitions, as Kafka's client gives them.
    pub fetched: R,
    parked: SecondaryMap<PartitionId, Parked<R>>,
    parked_bytes: usize,
    /// Past this, taking stops until the parked records move or their partitions are paused.
    most_parked_bytes: usize,
    /// The parked partitions that have not been tried since [`Self::wake`].
    due: Vec<PartitionId>,
}

struct Parked<R> {
    records: R,
    /// The records are stale once the partition has another [`Bridge::read_number`].
    read_number: u64,
    /// When it last moved.
    since: Instant,
    /// Only the first record is kept, to show when the wait is over.
    is_paused: bool,
}

impl<R: Records> Queue<R> {
    pub fn new(most_parked_bytes: usize) -> Self {
        let (fetched, parked, due) = Default::default();
        Self { fetched, parked, parked_bytes: 0, most_parked_bytes, due }
    }

    pub fn is_parked(&self, id: PartitionId) -> bool {
        self.parked.contains_key(id)
    }

    pub fn parked_partitions(&self) -> usize {
        self.parked.len()
    }

    /// Gives each parked partition another try, and pauses those that have waited long.
    pub fn wake(&mut self, bridge: &mut Bridge) {
        self.parked.retain(|id, parked| bridge.read_number(id) == Some(parked.read_number));
        self.due.clear();
        self.parked_bytes = 0;
        for (id, parked) in &mut self.parked {
            let has_waited_long = bridge.now - parked.since > LONGEST_PARKING;
            if has_waited_long && !parked.is_paused && Rule::PauseLongWait.holds() {
                parked.records.keep_only_front();
                parked.is_paused = true;
                bridge.commands.push_back(Command::Pause(id));
            }
            self.parked_bytes += if parked.is_paused { 0 } else { parked.records.bytes() };
            self.due.push(id);
        }
    }

    /// The record to offer next, whose fate goes to [`Self::settle`]. `partition_of` gives `None`
    /// for one that was fetched before its partition was paused.
    #[inline]
    pub fn next(
        &mut self,
        bridge: &Bridge,
        mut partition_of: impl FnMut(&R::Record) -> Option<PartitionId>,
    ) -> Option<(PartitionId, &R::Record)> {
        while let Some(&id) = self.due.last() {
            if self.is_still_parked(bridge, id) {
                return Some((id, self.parked[id].records.front()?));
            }
            self.due.pop();
        }
        loop {
            match partition_of(self.fetched.front()?) {
                None => self.fetched.drop_front(),
                Some(id) if !self.is_still_parked(bridge, id) => {
                    return Some((id, self.fetched.front()?));
                }
                Some(_) if self.parked_bytes >= self.most_parked_bytes => return None,
                Some(id) => self.park_front(id),
            }
        }
    }

    /// Returns whether it is worth asking for the next record.
    #[inline]
    pub fn settle(&mut self, bridge: &mut Bridge, id: PartitionId, offered: Offered) -> bool {
        if offered == Offered::Done && self.due.is_empty() {
            self.fetched.drop_front();
            return true;
        }
        self.settle_parked(bridge, id, offered)
    }

    fn settle_parked(&mut self, bridge: &mut Bridge, id: PartitionId, offered: Offered) -> bool {
        // With one target, a full budget is all that any partition would find.
        let holds_all = offered == Offered::Full && bridge.targets_in_use == 1;
        if self.due.is_empty() {
            match bridge.read_number(id) {
                None => self.fetched.drop_front(),
                Some(_) if holds_all || !Rule::ParkWaitingRecords.holds() => return false,
                Some(read_number) => {
                    let (records, since) = (R::default(), bridge.now);
                    self.parked
                        .insert(id, Parked { records, read_number, since, is_paused: false });
                    self.park_front(id);
                }
            }
            return true;
        }
        let parked = &mut self.parked[id];
        match offered {
            Offered::Done if parked.is_paused => {
                if bridge.read_number(id) == Some(parked.read_number) {
                    bridge.interrupt(id);
                }
                self.parked.remove(id);
            }
            Offered::Done => {
                self.parked_bytes -= parked.records.bytes();
                parked.records.drop_front();
                self.parked_bytes += parked.records.bytes();
                parked.since = bridge.now;
                if parked.records.front().is_none() {
                    self.parked.remove(id);
                }
            }
            Offered::Full if holds_all => parked.since = bridge.now,
            // A target that gives receipts is busy, and not stuck.
            Offered::Full => {
                let receipt = bridge.last_receipt_for(id);
                parked.since = receipt.map_or(parked.since, |it| it.max(parked.since));
            }
            Offered::Waits => {}
        }
        if offered != Offered::Done {
            self.due.pop();
        }
        true
    }

    #[inline]
    fn is_still_parked(&mut self, bridge: &Bridge, id: PartitionId) -> bool {
        let Some(parked) = self.parked.get(id) else { return false };
        let is_current = bridge.read_number(id) == Some(parked.read_number);
        if !is_current {
            self.parked.remove(id);
        }
        is_current
    }

    fn park_front(&mut self, id: PartitionId) {
        let records = &mut self.parked[id].records;
        let bytes_before = records.bytes();
        self.fetched.move_front_to(records);
        self.parked_bytes += records.bytes() - bytes_before;
    }
}
