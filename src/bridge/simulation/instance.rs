//! One life of one instance: the bridge and the queue that ship, driven as a worker drives them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use slotmap::SecondaryMap;

use super::kafka::{Cursor, Item, Log, Record};
use super::messages::{Lines, MAX_FRAME_BYTES, Schemas};
use super::plot::Plot;
use super::pulsar::{Broker, DEAD_LETTERS, Frame, Link, Name, Reply, SECOND_TARGET};
use crate::bridge::{
    Admission, Assignment, Bridge, Checkpoint, Command, CompressionJob, Event, Failure, Offered,
    Opened, Output, PartitionId, ProducerId, Queue, Records, Refusal, Settings, TargetId,
    TargetTraits,
};
use crate::model::Schema;
use crate::wire::SchemaVersion;

/// How many items Kafka's client fetches ahead, and how many may be parked.
const FETCHED: usize = 4;
const PARKED: usize = 3;

/// What the instance has asked a server or another thread. Answers come in any order.
#[derive(Debug)]
pub enum Request {
    Load(PartitionId),
    Open(ProducerId, usize, Name),
    /// With the membership of the group that it was sent under.
    Commit(Vec<(PartitionId, usize, Checkpoint)>, usize),
    Compress(Box<CompressionJob>),
    Answered(Event),
}

impl Records for VecDeque<(PartitionId, Item)> {
    type Record = (PartitionId, Item);

    fn front(&self) -> Option<&Self::Record> {
        self.iter().next()
    }

    fn drop_front(&mut self) {
        self.pop_front();
    }

    fn move_front_to(&mut self, other: &mut Self) {
        other.extend(self.pop_front());
    }

    fn keep_only_front(&mut self) {
        self.truncate(1);
    }

    fn bytes(&self) -> usize {
        self.len()
    }
}

pub struct Input {
    pub partition: usize,
    cursor: Option<Cursor>,
    /// Kafka's client tells of each end once.
    last_end: Option<i64>,
    /// Decides whether a bad record is bad this time, where that changes.
    mood: usize,
    /// Whether Kafka has answered since the last seek.
    has_read: bool,
}

#[derive(Default)]
struct Producer {
    link: Option<usize>,
    read_back_above: Option<u64>,
}

pub struct Instance {
    pub bridge: Bridge,
    queue: Queue<VecDeque<(PartitionId, Item)>>,
    pub born: usize,
    pub membership: usize,
    pub inputs: SecondaryMap<PartitionId, Input>,
    pub requests: Vec<Request>,
    pub revoking: Vec<(PartitionId, usize)>,
    pub is_stalled: bool,
    pub saw_deduplication_off: bool,
    targets: [TargetId; 2],
    dead_letters: TargetId,
    must_count: bool,
    /// Unasked, it counts Pulsar's partitions at one tick in this many, so its count can be stale.
    count_rarity: usize,
    producers: SecondaryMap<ProducerId, Producer>,
    schemas: Schemas,
    is_registering: bool,
    routing: u32,
}

impl Instance {
    pub fn new(plot: &Plot, now: Instant, born: usize, routing: u32, rng: &mut Rng) -> Self {
        let mut bridge = Bridge::new(now, plot.limits(rng), rng.u64(..));
        let settings = Settings { chunking: true, ..plot.settings };
        let [first, second, dead_letters] = [(); 3].map(|()| bridge.add_target(settings));
        for target in [second, dead_letters] {
            bridge.handle(now, Event::Counted(target, 0, TargetTraits::default()));
        }
        Self {
            bridge,
            queue: Queue::new(PARKED),
            born,
            membership: born,
            inputs: SecondaryMap::new(),
            requests: Vec::new(),
            revoking: Vec::new(),
            is_stalled: false,
            saw_deduplication_off: false,
            targets: [first, second],
            dead_letters,
            must_count: true,
            count_rarity: if rng.bool() { 1 } else { 40 },
            producers: SecondaryMap::new(),
            schemas: Schemas::default(),
            is_registering: false,
            routing,
        }
    }

    pub fn assign(&mut self, partition: usize, plot: &Plot) {
        let id = self.bridge.assign(Assignment {
            kafka_partition: partition as i32,
            target: self.targets[if plot.has_second_target { partition } else { 0 }],
            dead_letters: plot.has_bad_records.then_some(self.dead_letters),
            fingerprint: self.routing.into(),
            peeks: plot.peeks,
        });
        let input = Input { partition, cursor: None, last_end: None, mood: 0, has_read: false };
        self.inputs.insert(id, input);
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        self.is_registering &= !matches!(event, Event::Registered(..));
        self.bridge.handle(now, event);
    }

    pub fn run_commands(&mut self, plot: &Plot, broker: &mut Broker, rng: &mut Rng) {
        while let Some(command) = self.bridge.poll_command() {
            match &command {
                _ if !plot.traces => {}
                Command::Send(id, frame) => println!("    {id:?} sends {:?}", Frame::of(frame)),
                command => println!("    instance {}: {command:?}", self.born),
            }
            match command {
                Command::Load(id) => self.requests.push(Request::Load(id)),
                Command::Pause(id) => self.steer(id, None, rng),
                Command::Read { partition, offset, leader_epoch } => {
                    self.steer(partition, Some(Cursor { offset, epoch: leader_epoch }), rng);
                }
                Command::Commit(checkpoints) => {
                    let place = |(id, checkpoint)| (id, self.inputs[id].partition, checkpoint);
                    let commit = checkpoints.into_iter().map(place).collect();
                    self.requests.push(Request::Commit(commit, self.membership));
                }
                Command::Released(id) => drop(self.inputs.remove(id)),
                Command::Count(_) => self.must_count = true,
                Command::TryReadBack(target) => {
                    let answer = Event::MayReadBack(target, Some(plot.may_read_back));
                    self.requests.push(Request::Answered(answer));
                }
                Command::Open { producer, target, index, name, read_back_above, .. } => {
                    let partition = match self.targets.iter().position(|it| *it == target) {
                        Some(0) => SECOND_TARGET + 1 + index as usize,
                        Some(_) => SECOND_TARGET,
                        None => DEAD_LETTERS,
                    };
                    let name = (name.lane_of.map(|id| self.inputs[id].partition), name.generation);
                    self.producers.insert(producer, Producer { link: None, read_back_above });
                    self.requests.push(Request::Open(producer, partition, name));
                }
                Command::Compress(job) => self.requests.push(Request::Compress(job)),
                Command::Send(id, frame) => {
                    let link = self.producers[id].link.expect("only an open producer sends");
                    broker.links[link].requests.push_back(Some(Frame::of(&frame)));
                }
                Command::Close(id) => {
                    if let Some(link) = self.producers.remove(id).and_then(|it| it.link) {
                        broker.links[link].requests.push_back(None);
                    }
                }
                Command::TimedOut(id) => {
                    self.producers[id].link.into_iter().for_each(|link| broker.cut(link, 0));
                    self.bridge.handle(self.bridge.now, Event::Failed(id, Failure::Closed));
                }
                Command::DeduplicationOff(_) => self.saw_deduplication_off = true,
                Command::AwaitsReceipt(id, _) => {
                    let partition =
                        self.producers[id].link.map(|link| broker.links[link].partition);
                    if partition == broker.throttled {
                        self.bridge.handle(self.bridge.now, Event::Throttled(id));
                    }
                }
                Command::Confirmed { .. } | Command::Notify(..) => {}
            }
        }
    }

    pub fn count_if_due(&mut self, now: Instant, broker: &Broker, rng: &mut Rng) {
        if std::mem::take(&mut self.must_count) || rng.usize(..self.count_rarity) == 0 {
            let count = (broker.partitions.len() - SECOND_TARGET - 1) as u32;
            self.handle(now, Event::Counted(self.targets[0], count, TargetTraits::default()));
        }
    }

    fn steer(&mut self, id: PartitionId, cursor: Option<Cursor>, rng: &mut Rng) {
        self.queue.fetched.retain(|(of, _)| *of != id);
        if let Some(input) = self.inputs.get_mut(id) {
            (input.cursor, input.last_end, input.has_read) = (cursor, None, false);
            if cursor.is_some() {
                input.mood = rng.usize(..);
            }
        }
    }

    /// Makes the broker's side of a producer, unless the bridge has given it up meanwhile.
    pub fn open(&mut self, id: ProducerId, partition: usize, name: Name, broker: &mut Broker) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        if broker.holder(partition, name).is_some() {
            return self.requests.push(Request::Answered(Event::Failed(id, Failure::Closed)));
        }
        producer.link = Some(broker.links.len());
        broker.links.push(Link::new(id, self.born, partition, name));
        let last_sequence_id = broker.last_sequence_id(partition, name);
        let above = producer.read_back_above.filter(|above| last_sequence_id > Some(*above));
        let opened = Opened {
            id: 1,
            name: "name".into(),
            max_frame_bytes: MAX_FRAME_BYTES,
            last_sequence_id,
            read_back: above.map(|above| broker.read_back(partition, name, above)),
        };
        self.requests.push(Request::Answered(Event::Opened(id, opened)));
    }

    /// Those whose replies it listens to.
    pub fn links(&self) -> impl Iterator<Item = usize> {
        let is_open = |id| self.bridge.producers.get(id).is_some_and(|it| it.is_open);
        self.producers.iter().filter(move |(id, _)| is_open(*id)).filter_map(|(_, it)| it.link)
    }

    pub fn hear(&mut self, now: Instant, id: ProducerId, reply: Reply) {
        match reply {
            Reply::Receipt(receipt) => self.handle(now, Event::Receipt(id, receipt)),
            Reply::Failure(failure) => self.handle(now, Event::Failed(id, failure)),
        }
    }

    pub fn fetch(&mut self, id: PartitionId, log: &Log) {
        let input = &mut self.inputs[id];
        let Some(cursor) = input.cursor.as_mut().filter(|_| self.queue.fetched.len() < FETCHED)
        else {
            return;
        };
        let item = log.fetch(cursor);
        let end = if let Item::End(end) = item { Some(end) } else { None };
        if std::mem::replace(&mut input.last_end, end) != end || end.is_none() {
            self.queue.fetched.push_back((id, item));
        }
    }

    /// Offers a few items. Records of the Kafka partition `waiting` cannot be converted yet.
    pub fn take(
        &mut self,
        plot: &Plot,
        waiting: Option<usize>,
        broker: &mut Broker,
        rng: &mut Rng,
    ) {
        self.queue.wake(&mut self.bridge);
        for _ in 0..rng.usize(1..4) + self.queue.parked_partitions() {
            self.run_commands(plot, broker, rng);
            let partition_of = |(id, _): &_| Some(*id).filter(|id| self.inputs.contains_key(*id));
            let Some((id, &(_, item))) = self.queue.next(&self.bridge, partition_of) else { break };
            let offered = match item {
                Item::End(offset) => {
                    self.inputs[id].has_read = self.bridge.reach(id, offset);
                    Offered::Done
                }
                Item::Record { offset, epoch, record } => {
                    match self.bridge.admit(id, offset, epoch) {
                        Admission::Wait => Offered::Waits,
                        Admission::Full => Offered::Full,
                        Admission::Drop => Offered::Done,
                        _ if waiting == Some(self.inputs[id].partition) => Offered::Waits,
                        Admission::Peek => {
                            self.bridge.peeked(id);
                            Offered::Done
                        }
                        Admission::Take => self.offer(id, record, plot),
                    }
                }
            };
            if !self.queue.settle(&mut self.bridge, id, offered) {
                break;
            }
        }
        if rng.bool() {
            self.bridge.handle(self.bridge.now, Event::Idle);
        }
    }

    fn offer(&mut self, id: PartitionId, record: Record, plot: &Plot) -> Offered {
        let input = &self.inputs[id];
        let is_bad =
            record.is_bad && !(plot.badness_changes && input.mood >> (record.number % 32) & 1 == 0);
        let output = if is_bad { Output::DeadLetters } else { Output::Target };
        let schema = record.schema.filter(|_| !is_bad).map(|it| self.schemas.get(it));
        let mut lines =
            Lines::new(record, is_bad, input.partition, self.born, self.routing, schema);
        match self.bridge.offer(id, output, &mut lines) {
            Ok(()) => {
                self.bridge.advance(id);
                Offered::Done
            }
            Err(Refusal::Wait) => Offered::Waits,
            Err(Refusal::Full) => Offered::Full,
            Err(Refusal::UnknownSchema(schema)) => {
                self.register(self.bridge.partitions[id].assignment.target, schema);
                Offered::Waits
            }
            Err(refusal) => panic!("every record fits, in chunks if need be: {refusal:?}"),
        }
    }

    fn register(&mut self, target: TargetId, schema: Arc<Schema>) {
        if !std::mem::replace(&mut self.is_registering, true) {
            let version = SchemaVersion::new(&schema.data);
            self.requests.push(Request::Answered(Event::Registered(target, schema, version)));
        }
    }

    pub fn is_at(&self, id: PartitionId, log: &Log) -> bool {
        let input = &self.inputs[id];
        let is_at_end = |mut cursor: Cursor| {
            cursor.offset == log.end()
                && matches!(log.fetch(&mut cursor), Item::End(end) if end == log.end())
        };
        input.has_read
            && input.cursor.is_some_and(is_at_end)
            && !self.queue.is_parked(id)
            && self.queue.fetched.iter().all(|(of, _)| *of != id)
            && self.bridge.partitions[id].outstanding == 0
    }
}
