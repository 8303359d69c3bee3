//! One life of one instance: the real state machine, driven as a worker drives it.

use std::collections::VecDeque;

use fastrand::Rng;
use slotmap::SecondaryMap;

use super::kafka::{Cursor, Item, Log, Record};
use super::plot::Plot;
use super::pulsar::{Broker, DEAD_LETTERS, Frame, Link, Message, Name, Reply};
use crate::bridge::{
    self, Action, Admission, Assignment, Checkpoint, Delivery, Failure, PartitionId, ProducerId,
    ReadBack, Settings, Side, Slot, Stored, TargetId,
};

/// What the instance has asked a server. Answers come in any order.
#[derive(Debug)]
pub enum Errand {
    Load(PartitionId),
    Loaded(PartitionId, Stored),
    Open(ProducerId, usize, Name),
    Opened(ProducerId, Option<u64>, Option<ReadBack>),
    /// With the membership of the group that it was sent under.
    Commit(Vec<(usize, Checkpoint)>, usize),
    Committed(bool),
}

pub struct Input {
    pub partition: usize,
    cursor: Option<Cursor>,
    held: Option<Item>,
    lines_taken: usize,
    /// Decides the verdict of a bad record, where verdicts change.
    mood: usize,
    /// Whether Kafka has answered since the last seek.
    pub has_read: bool,
}

#[derive(Default)]
struct Outlet {
    link: Option<usize>,
    read_back_above: Option<u64>,
    hears: bool,
    batch: Vec<(u64, Message)>,
    holds_probe: bool,
    /// Sealed, and still being compressed.
    sealed: VecDeque<Vec<bridge::Frame<Frame>>>,
}

pub struct Bridge {
    pub delivery: Delivery<Frame>,
    pub born: usize,
    pub membership: usize,
    pub inputs: SecondaryMap<PartitionId, Input>,
    pub errands: Vec<Errand>,
    pub revoking: Vec<(PartitionId, usize)>,
    pub is_stalled: bool,
    pub saw_deduplication_off: bool,
    pub replayed: usize,
    target: TargetId,
    must_count: bool,
    /// Unasked, it counts Pulsar's partitions at one tick in this many, so its count can be stale.
    count_rarity: usize,
    dead_letters: TargetId,
    outlets: SecondaryMap<ProducerId, Outlet>,
    batch_limit: usize,
    routing: u32,
}

impl Bridge {
    pub fn new(plot: &Plot, born: usize, routing: u32, dice: &mut Rng) -> Self {
        let mut delivery = Delivery::new(Settings {
            guarantee: plot.guarantee,
            splits_records: plot.splits_records,
            pins_partition_count: false,
            peeks: plot.peeks,
            seed: dice.u64(..),
        });
        let (target, dead_letters) = (delivery.add_target(), delivery.add_target());
        delivery.count_pulsar_partitions(dead_letters, 0);
        Self {
            delivery,
            born,
            membership: born,
            inputs: SecondaryMap::new(),
            errands: Vec::new(),
            revoking: Vec::new(),
            is_stalled: false,
            saw_deduplication_off: false,
            replayed: 0,
            target,
            must_count: true,
            count_rarity: if dice.bool() { 1 } else { 40 },
            dead_letters,
            outlets: SecondaryMap::new(),
            batch_limit: dice.usize(1..6),
            routing,
        }
    }

    pub fn assign(&mut self, partition: usize, plot: &Plot) {
        let id = self.delivery.assign(Assignment {
            target: self.target,
            dead_letters: plot.has_bad_records.then_some(self.dead_letters),
            fingerprint: self.routing.into(),
        });
        let input =
            Input { partition, cursor: None, held: None, lines_taken: 0, mood: 0, has_read: false };
        self.inputs.insert(id, input);
    }

    pub fn act(&mut self, broker: &mut Broker, dice: &mut Rng, traces: bool) {
        while let Some(action) = self.delivery.next_action() {
            if traces {
                println!("    instance {}: {action:?}", self.born);
            }
            match action {
                Action::Load(id) => self.errands.push(Errand::Load(id)),
                Action::Pause(id) => self.steer(id, None, dice),
                Action::Read { partition, offset, leader_epoch } => {
                    self.steer(partition, Some(Cursor { offset, epoch: leader_epoch }), dice);
                }
                Action::Open { producer, target, index, name, read_back_above, .. } => {
                    let partition =
                        if target == self.target { 1 + index as usize } else { DEAD_LETTERS };
                    let name = (name.lane_of.map(|id| self.inputs[id].partition), name.generation);
                    self.outlets.insert(producer, Outlet { read_back_above, ..Outlet::default() });
                    self.errands.push(Errand::Open(producer, partition, name));
                }
                Action::Close(id) => {
                    if let Some(link) = self.outlets.remove(id).and_then(|outlet| outlet.link) {
                        broker.links[link].requests.push_back(None);
                    }
                }
                Action::Seal(id) => self.seal(id),
                Action::Send(id, frame) => {
                    let link = self.outlets[id].link.expect("only an open producer sends");
                    broker.links[link].requests.push_back(Some(frame));
                }
                Action::Commit(checkpoints) => {
                    let place = |(id, checkpoint)| (self.inputs[id].partition, checkpoint);
                    let commit = checkpoints.into_iter().map(place).collect();
                    self.errands.push(Errand::Commit(commit, self.membership));
                }
                Action::Released(id) => drop(self.inputs.remove(id)),
                Action::Count(_) => self.must_count = true,
                Action::Report(..) => {}
                Action::DeduplicationOff(_) => self.saw_deduplication_off = true,
            }
        }
    }

    pub fn count_if_due(&mut self, broker: &Broker, dice: &mut Rng) {
        if std::mem::take(&mut self.must_count) || dice.usize(..self.count_rarity) == 0 {
            self.delivery.count_pulsar_partitions(self.target, broker.partitions.len() as u32 - 1);
        }
    }

    fn steer(&mut self, id: PartitionId, cursor: Option<Cursor>, dice: &mut Rng) {
        if let Some(input) = self.inputs.get_mut(id) {
            (input.cursor, input.held, input.lines_taken) = (cursor, None, 0);
            (input.mood, input.has_read) = (dice.usize(..), false);
        }
    }

    /// Makes the broker's side of a producer, unless the state machine has given it up meanwhile.
    pub fn open(
        &mut self,
        producer: ProducerId,
        partition: usize,
        name: Name,
        broker: &mut Broker,
    ) {
        let Some(outlet) = self.outlets.get_mut(producer) else { return };
        if broker.holder(partition, name).is_some() {
            return self.delivery.fail(producer, Failure::Closed);
        }
        outlet.link = Some(broker.links.len());
        let (requests, replies) = Default::default();
        let instance = self.born;
        broker.links.push(Link {
            producer,
            instance,
            partition,
            name,
            is_open: true,
            requests,
            replies,
        });
        let mark = broker.mark(partition, name);
        let above = outlet.read_back_above.filter(|above| mark > Some(*above));
        let read_back = above.map(|above| broker.read_back(partition, name, above));
        self.errands.push(Errand::Opened(producer, mark, read_back));
    }

    pub fn opened(&mut self, producer: ProducerId, mark: Option<u64>, read_back: Option<ReadBack>) {
        if let Some(outlet) = self.outlets.get_mut(producer) {
            outlet.hears = true;
        }
        self.delivery.opened(producer, mark, read_back);
    }

    pub fn links(&self) -> impl Iterator<Item = usize> {
        self.outlets.values().filter(|outlet| outlet.hears).filter_map(|outlet| outlet.link)
    }

    pub fn hear(&mut self, producer: ProducerId, reply: Reply) {
        match reply {
            Reply::Receipt(receipt) => drop(self.delivery.receive(producer, receipt)),
            Reply::Failure(failure) => {
                if failure == Failure::Refused {
                    self.batch_limit = (self.batch_limit - 1).max(1);
                }
                self.delivery.fail(producer, failure);
            }
        }
    }

    /// Offers the partition's next item, and takes at most one line of it.
    pub fn read(&mut self, id: PartitionId, log: &Log, plot: &Plot, dice: &mut Rng) {
        let input = &mut self.inputs[id];
        let Some(cursor) = &mut input.cursor else { return };
        let (offset, epoch, record) = match input.held.take().unwrap_or_else(|| log.fetch(cursor)) {
            Item::End(offset) => return input.has_read = self.delivery.reach(id, offset),
            Item::Record { offset, epoch, record } => (offset, epoch, record),
        };
        let is_done = match self.delivery.admit(id, offset, epoch) {
            Admission::Take => self.take_line(id, record, plot, dice),
            Admission::Peek => return self.delivery.peeked(id),
            Admission::Wait => false,
            Admission::Drop => return,
        };
        let input = &mut self.inputs[id];
        if is_done {
            input.lines_taken = 0;
            self.delivery.advance(id);
        } else {
            input.held = Some(Item::Record { offset, epoch, record });
        }
    }

    /// Returns whether that was the record's last line.
    fn take_line(&mut self, id: PartitionId, record: Record, plot: &Plot, dice: &mut Rng) -> bool {
        let input = &mut self.inputs[id];
        let is_bad =
            record.is_bad && !(plot.verdicts_change && input.mood >> (record.number % 32) & 1 == 0);
        if !self.delivery.turn_to(id, if is_bad { Side::DeadLetters } else { Side::Target }) {
            return false;
        }
        let line = input.lines_taken;
        input.lines_taken += 1;
        let (kafka_partition, sender_born) = (input.partition, self.born);
        let message = Message { kafka_partition, record: record.number, line, sender_born };
        let lane = (record.key + self.routing) % self.delivery.pulsar_partitions(id);
        if plot.pipelines && dice.u8(..6) == 0 {
            self.delivery.pipeline(id);
        }
        let Ok(slot) = self.delivery.slot(id, lane, line) else { return false };
        if let Some(slot) = slot {
            self.add(&slot, message, record.is_chunked.then(|| dice.u64(..)));
        }
        is_bad || line + 1 == record.lines
    }

    fn add(&mut self, slot: &Slot, message: Message, chunk_of: Option<u64>) {
        let id = slot.producer;
        let outlet = &mut self.outlets[id];
        if std::mem::take(&mut outlet.holds_probe) {
            outlet.batch.clear();
        }
        if chunk_of.is_some() || outlet.batch.len() >= self.batch_limit {
            self.seal(id);
        }
        self.delivery.fill(slot);
        self.replayed += usize::from(slot.is_below_mark);
        if chunk_of.is_none() {
            self.outlets[id].batch.push((slot.sequence_id, message));
            return self.outlets[id].holds_probe = slot.is_below_mark;
        }
        let chunk = |is_last: bool| {
            let id = slot.chunk_sequence_id(is_last);
            let messages = if is_last { vec![message] } else { Vec::new() };
            tracked(Frame { lowest_id: id, highest_id: id, messages, chunk_of })
        };
        let first = (!slot.is_below_mark).then(|| chunk(false));
        self.delivery.seal(id, 1);
        self.outlets[id].sealed.push_back(first.into_iter().chain([chunk(true)]).collect());
    }

    pub fn seal_any(&mut self, dice: &mut Rng) {
        let filling = self.outlets.iter().filter(|(_, outlet)| !outlet.batch.is_empty());
        if let Some(id) = dice.choice(filling.map(|(id, _)| id).collect::<Vec<_>>()) {
            self.seal(id);
        }
    }

    fn seal(&mut self, id: ProducerId) {
        let Some(outlet) = self.outlets.get_mut(id).filter(|it| !it.batch.is_empty()) else {
            return;
        };
        outlet.holds_probe = false;
        let (ids, messages): (Vec<_>, _) = outlet.batch.drain(..).unzip();
        let frame =
            Frame { lowest_id: ids[0], highest_id: ids[ids.len() - 1], messages, chunk_of: None };
        outlet.sealed.push_back(vec![tracked(frame)]);
        self.delivery.seal(id, ids.len());
    }

    pub fn frame_some(&mut self, dice: &mut Rng) {
        for (id, outlet) in &mut self.outlets {
            while let Some(frames) =
                (dice.u8(..4) != 0).then(|| outlet.sealed.pop_front()).flatten()
            {
                self.delivery.framed(id, frames);
            }
        }
    }

    pub fn is_at(&self, id: PartitionId, log: &Log) -> bool {
        let input = &self.inputs[id];
        let is_at_end = |mut cursor: Cursor| {
            cursor.offset == log.end()
                && matches!(log.fetch(&mut cursor), Item::End(end) if end == log.end())
        };
        input.has_read
            && input.held.is_none()
            && input.cursor.is_some_and(is_at_end)
            && self.delivery.partitions[id].outstanding == 0
    }
}

fn tracked(frame: Frame) -> bridge::Frame<Frame> {
    let is_chunk = frame.chunk_of.is_some();
    let size = if is_chunk { 3 } else { frame.messages.len() };
    bridge::Frame { size, lowest_sequence_id: frame.lowest_id, is_chunk, body: frame }
}
