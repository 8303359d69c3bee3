//! One schedule: instances of a sink, the links between them and their servers, and the audit.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;
use itertools::Itertools;

use super::kafka::{Kafka, Producer, is_bad, is_refused};
use super::pulsar::{Partition, index_of, position};
use crate::model::{ErrorPolicy, Guarantee, TopicTemplate};
use crate::sink::{Caution, Checkpoint, Command, Event, InputId, InputSettings, Limits, Sink};

const FAULTY_STEPS: usize = 1500;
const CALM_STEPS: usize = 60_000;

struct Instance {
    sink: Sink,
    producer: Producer,
    /// For each input, what is on its way to the broker, and from it.
    requests: Vec<VecDeque<Command>>,
    replies: Vec<VecDeque<Event>>,
    commit: Option<Vec<(InputId, Checkpoint)>>,
}

pub struct World {
    rng: Rng,
    now: Instant,
    guarantee: Guarantee,
    limits: Limits,
    partitions: Vec<Partition>,
    kafka: Kafka,
    letters: HashSet<u32>,
    /// The second is a former owner that has not noticed, or another Failover consumer.
    instances: [Option<Instance>; 2],
    next_number: u32,
    /// What the partitions of an earlier cluster held.
    earlier: Vec<Vec<u32>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let guarantees =
            [Guarantee::AtLeastOnce, Guarantee::EffectivelyOnce, Guarantee::AtMostOnce];
        Self {
            now: Instant::now(),
            guarantee: guarantees[(seed % 3) as usize],
            limits: Limits {
                budget: [1, 500, 50_000][rng.usize(..3)],
                prefetch: [1, 5000, 1 << 20][rng.usize(..3)],
            },
            partitions: (0..rng.u8(1..4)).map(|_| Partition::default()).collect(),
            kafka: Kafka::default(),
            letters: HashSet::new(),
            instances: [None, None],
            next_number: 0,
            earlier: Vec::new(),
            rng,
        }
    }

    pub fn play(mut self) -> Result<(), String> {
        for _ in 0..self.rng.u8(1..3) {
            // Another cluster, whose entries have the same positions.
            let fresh = self.partitions.iter().map(|_| Partition::default()).collect();
            let old: Vec<Partition> = std::mem::replace(&mut self.partitions, fresh);
            self.earlier.extend(old.into_iter().map(|it| it.published));
            self.instances = [None, None];
            self.start(0, Caution::default());
            for _ in 0..FAULTY_STEPS {
                self.disturb();
                self.step();
            }
            self.settle()?;
        }
        self.audit()
    }

    fn settle(&mut self) -> Result<(), String> {
        self.partitions.iter_mut().for_each(|it| (0..2).for_each(|producer| it.finish(producer)));
        self.stop(1);
        if self.instances[0].as_ref().is_none_or(|it| it.producer.epoch != self.kafka.epoch) {
            self.start(0, Caution::default());
        }
        for _ in 0..CALM_STEPS {
            if self.partitions.iter().all(|it| it.done == it.entries.len()) {
                self.instances.iter_mut().flatten().for_each(|it| it.sink.end());
                if self.instances.iter().flatten().all(|it| it.sink.has_ended()) {
                    return Ok(());
                }
            }
            self.step();
        }
        Err("it never caught up".into())
    }

    fn start(&mut self, slot: usize, caution: Caution) {
        self.stop(slot);
        self.kafka.epoch += u32::from(self.guarantee == Guarantee::EffectivelyOnce);
        let mut sink = Sink::new(self.now, self.guarantee, self.limits, caution);
        for input in 0..self.partitions.len() {
            let (name, stored) =
                (input.to_string().into(), self.kafka.positions.get(&input).copied());
            let policy = ErrorPolicy::DeadLetter(TopicTemplate::new("letters", None));
            sink.add(
                self.now,
                InputSettings {
                    name,
                    target: input % 2,
                    policy,
                    max_consecutive: None,
                    bad_run: Default::default(),
                    stored,
                },
            );
        }
        self.instances[slot] = Some(Instance {
            sink,
            producer: Producer { epoch: self.kafka.epoch, ..Producer::default() },
            requests: self.partitions.iter().map(|_| VecDeque::new()).collect(),
            replies: self.partitions.iter().map(|_| VecDeque::new()).collect(),
            commit: None,
        });
    }

    fn stop(&mut self, slot: usize) -> Option<Instance> {
        self.partitions.iter_mut().for_each(|it| it.set_consumer(slot, false));
        self.instances[slot].take()
    }

    fn disturb(&mut self) {
        let (input, slot) = (self.rng.usize(..self.partitions.len()), self.rng.usize(..2));
        let is_at_most_once = self.guarantee == Guarantee::AtMostOnce;
        match self.rng.u32(..1000) {
            0..60 => self.partitions[input].publish(&mut self.rng, &mut self.next_number),
            60..70 => self.partitions[input].persisted = self.partitions[input].done,
            70..73 => self.start(if is_at_most_once { 0 } else { slot }, Caution::default()),
            73 => drop(self.stop(1)),
            74..77 => self.cut(slot, input),
            // A broker that crashes forgets acknowledgements, which `ATMOST_ONCE` relies on.
            77..80 if !is_at_most_once => {
                self.partitions[input].done = self.partitions[input].persisted;
                (0..2).for_each(|slot| self.cut(slot, input));
            }
            80..85 => {
                self.instances[slot].iter_mut().for_each(|it| it.producer.waits = self.rng.u8(..8))
            }
            85..88 if self.partitions[input].consumers.iter().any(|it| it.0 == slot) => {
                let replies =
                    &mut self.instances[slot].as_mut().expect("it has a consumer").replies[input];
                replies.push_back(Event::Overflowed(input));
            }
            _ => {}
        }
    }

    fn cut(&mut self, slot: usize, input: InputId) {
        self.partitions[input].set_consumer(slot, false);
        if let Some(instance) = &mut self.instances[slot] {
            instance.requests[input].clear();
            instance.replies[input] = [Event::Broken(input)].into();
        }
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(self.rng.u64(..8));
        let (input, slot) = (self.rng.usize(..self.partitions.len()), self.rng.usize(..2));
        let slot = if self.instances[slot].is_some() { slot } else { 0 };
        match self.rng.u8(..8) {
            _ if self.instances[slot].is_none() => {}
            0 => self.serve_request(slot, input),
            1 => self.dispatch(input),
            2 | 3 => self.write(slot),
            _ => self.turn(slot, input),
        }
    }

    /// What a task's thread does.
    fn turn(&mut self, slot: usize, input: InputId) {
        let Some(instance) = self.instances[slot].as_mut().filter(|it| it.commit.is_none()) else {
            return;
        };
        instance.replies[input]
            .pop_front()
            .into_iter()
            .for_each(|it| instance.sink.handle(self.now, it));
        instance.sink.take(self.now, self.rng.usize(1..12), &mut instance.producer);
        instance.sink.handle(self.now, Event::Timeout);
        while let Some(command) = instance.sink.poll_command() {
            if matches!(command, Command::Acknowledge(..) | Command::Commit(_)) {
                self.letters.extend(instance.producer.unflushed_letters.drain(..));
            }
            match command {
                Command::Subscribe { input, .. } => {
                    self.partitions[input].set_consumer(slot, false);
                    (instance.requests[input], instance.replies[input]) =
                        ([command].into(), VecDeque::new());
                }
                Command::Permit(input, _) | Command::Acknowledge(input, _) => {
                    instance.requests[input].push_back(command)
                }
                Command::Commit(positions) => instance.commit = Some(positions),
                Command::Notify(..) => {}
            }
        }
    }

    fn serve_request(&mut self, slot: usize, input: InputId) {
        let (Some(instance), partition) = (&mut self.instances[slot], &mut self.partitions[input])
        else {
            return;
        };
        let is_connected = partition.consumers.iter().any(|it| it.0 == slot);
        let reply = match instance.requests[input].pop_front() {
            Some(Command::Subscribe { prove, .. }) => {
                partition.set_consumer(slot, true);
                let proof =
                    prove.and_then(|at| partition.entries.get(index_of(at))).map(|it| it.proof);
                Event::Subscribed { input, done: partition.done_position(), proof }
            }
            Some(Command::Permit(_, permits)) => {
                let own = partition.consumers.iter_mut().find(|it| it.0 == slot);
                return own.into_iter().for_each(|(_, held)| *held += i64::from(permits));
            }
            Some(Command::Acknowledge(_, through)) if is_connected => {
                partition.done = partition.done.max(index_of(through) + 1);
                Event::Acknowledged(input, through)
            }
            None if is_connected && !partition.entries.is_empty() && self.rng.u8(..20) == 0 => {
                Event::Measured {
                    input,
                    last: position(partition.entries.len() - 1),
                    done: partition.done_position(),
                }
            }
            _ => return,
        };
        instance.replies[input].push_back(reply);
    }

    fn dispatch(&mut self, input: InputId) {
        let partition = &mut self.partitions[input];
        partition.read = partition.read.max(partition.done);
        let Some((slot, permits)) = partition.consumers.last_mut() else { return };
        let Some(instance) = &mut self.instances[*slot] else { return };
        // Each permit may bring a whole entry.
        for entry in partition.entries[partition.read..].iter().take((*permits).max(0) as usize) {
            let (position, body) = (position(partition.read), entry.body.clone());
            instance.replies[input].push_back(Event::Delivered {
                input,
                position,
                owed: Vec::new(),
                body,
            });
            (*permits, partition.read) = (*permits - entry.messages, partition.read + 1);
        }
    }

    /// Kafka takes one batch, or ends a transaction.
    fn write(&mut self, slot: usize) {
        let Some(Instance { sink, producer, commit, .. }) = &mut self.instances[slot] else {
            return;
        };
        let queue = &mut producer.queues[self.rng.usize(..2)];
        let batch = Vec::from_iter(queue.drain(..queue.len().min(self.rng.usize(1..20))));
        if producer.epoch != self.kafka.epoch {
            // Its group has told it by then, and it does not start again.
            return drop((!batch.is_empty() || commit.is_some()).then(|| self.stop(slot)));
        } else if batch.iter().any(|(number, _)| is_refused(*number)) {
            let spent = self.stop(slot).expect("it was running");
            return self.start(slot, spent.sink.into_caution(Some("it is refused".into())));
        }
        for (number, tag) in batch {
            match self.guarantee {
                Guarantee::EffectivelyOnce => producer.uncommitted.push(number),
                _ => self.kafka.partitions[number as usize % 2].push(number),
            }
            sink.handle(self.now, Event::Confirmed { tag, records: 1 });
        }
        if let Some(positions) = commit.take_if(|_| producer.queues.iter().all(VecDeque::is_empty))
        {
            self.kafka.positions.extend(positions);
            producer
                .uncommitted
                .drain(..)
                .for_each(|it| self.kafka.partitions[it as usize % 2].push(it));
            sink.handle(self.now, Event::Committed);
        }
    }

    fn audit(self) -> Result<(), String> {
        let is_good = |number: &u32| !is_bad(*number) && !is_refused(*number);
        let stored = self.kafka.partitions.concat();
        if let Some(number) =
            stored.iter().duplicates().next().filter(|_| self.guarantee != Guarantee::AtLeastOnce)
        {
            return Err(format!("{number} was repeated"));
        }
        let (held, may_lose) =
            (HashSet::<_>::from_iter(&stored), self.guarantee == Guarantee::AtMostOnce);
        for published in self.earlier.iter().chain(self.partitions.iter().map(|it| &it.published)) {
            let is_kept =
                |it: &&u32| if is_good(it) { held.contains(it) } else { self.letters.contains(it) };
            if let Some(number) = published.iter().find(|it| !may_lose && !is_kept(it)) {
                return Err(format!("{number} was lost"));
            }
            for (index, partition) in self.kafka.partitions.iter().enumerate() {
                let due =
                    published.iter().filter(|it| held.contains(it) && **it as usize % 2 == index);
                if !due.eq(partition.iter().filter(|it| published.contains(it)).unique()) {
                    return Err(format!("partition {index} is out of order"));
                }
            }
        }
        self.letters
            .iter()
            .find(|it| is_good(it))
            .map_or(Ok(()), |it| Err(format!("{it} was taken for bad")))
    }
}
