//! One schedule: what is written, which owner acts, and what goes wrong.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::audit::{Delivered, Ending, Row, Value};
use super::kafka::Kafka;
use super::owner::Owner;
use crate::model::{ErrorClass, TopicInfo};
use crate::table::task::tests::{CHANGELOG, JOIN, plan};
use crate::table::{Budget, OwnTopic, OwnTopics, TaskError, TaskSetup};

const DELETE_RETENTION: Duration = Duration::from_secs(3600);
const PARTITIONS: usize = 2;
const KEYS: usize = 4;

pub struct World<'a> {
    pub setup: TaskSetup<'a>,
    pub kafka: RefCell<Kafka>,
    /// By feed and partition.
    rows: RefCell<Vec<[Vec<Row>; PARTITIONS]>>,
    owners: [RefCell<Owner<'a>>; 2],
    delivered: RefCell<Delivered>,
    rng: RefCell<Rng>,
    began: Instant,
    time: Cell<Duration>,
    /// One call in so many is interrupted. Zero: none is.
    odds: Cell<usize>,
    /// The topic that an unclean election may yet cut back.
    to_cut: Cell<Option<OwnTopic>>,
    was_cut: Cell<bool>,
    stopped: RefCell<Option<String>>,
}

pub fn play(seed: u64) -> Result<Ending, String> {
    let mut rng = Rng::with_seed(seed);
    let plan = &plan(if rng.u8(..3) == 0 { JOIN } else { CHANGELOG });
    let topic = |name: &String| TopicInfo { name: name.clone(), id: 1, partitions: 1 };
    let (state, outbox) = (topic(&plan.names.state), topic(&plan.names.outbox));
    let topics = &OwnTopics { state, outbox, delete_retention: DELETE_RETENTION };
    let (transaction, recent) = (1 << rng.u32(4..12), 1 << rng.u32(6..13));
    let budget = Budget { kafka: 0, transaction, recent, read_cache: 0 };
    let cuts = [None, None, Some(OwnTopic::State), Some(OwnTopic::Outbox)];
    let world = World {
        setup: TaskSetup { plan, number: 0, topics, registry: None, budget },
        kafka: RefCell::default(),
        rows: vec![Default::default(); plan.feeds.len()].into(),
        owners: Default::default(),
        delivered: Delivered::new(plan).into(),
        began: Instant::now(),
        time: DELETE_RETENTION.into(),
        odds: (8 << rng.usize(..4)).into(),
        to_cut: rng.choice(cuts).flatten().into(),
        was_cut: false.into(),
        stopped: RefCell::default(),
        rng: rng.into(),
    };
    world.play()
}

impl World<'_> {
    fn play(&self) -> Result<Ending, String> {
        let mut rightful = 0;
        for _ in 0..120 {
            match self.below(24) {
                0..8 => self.write_row(),
                8..18 => self.act(rightful),
                18 => rightful ^= self.below(2),
                19 => self.act_as_former_owner(rightful ^ 1),
                20 => _ = self.deliver(),
                21 => self.elect(),
                _ if self.one_in(4) => self.idle_for_long(),
                _ => self.compact(),
            }
        }
        self.odds.set(0);
        for _ in 0..400 {
            if !self.is_caught_up() {
                self.act(rightful);
            }
        }
        // A fresh start must find what a running task has not noticed, and rebuild the same rows.
        *self.owners[rightful].borrow_mut() = Owner::default();
        (0..KEYS * 2).for_each(|_| self.write_row());
        for turn in 0..400 {
            if turn < 4 || !self.is_caught_up() {
                self.act(rightful);
            }
        }
        // The last record may have outputs still to come.
        (0..4).for_each(|_| self.act(rightful));
        self.deliver();
        let ending = match self.stopped.take() {
            Some(cause) if !self.was_cut.get() => return Err(format!("it stopped: {cause}")),
            Some(_) => Ending::Stopped,
            None if self.is_caught_up() => Ending::CaughtUp,
            None => return Err("it did not catch up".into()),
        };
        self.delivered.borrow().audit(&self.rows.borrow(), ending).map(|()| ending)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().usize(..bound)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        odds > 0 && self.below(odds) == 0
    }

    pub fn clocks(&self) -> (Instant, Duration) {
        (self.began + self.time.get(), self.time.get())
    }

    pub fn input_topics(&self) -> Vec<TopicInfo> {
        let topic =
            |name: &String| TopicInfo { name: name.clone(), id: 1, partitions: PARTITIONS as i32 };
        self.setup.plan.feeds.iter().map(|feed| topic(&feed.topic)).collect()
    }

    pub fn row_at(&self, feed: usize, partition: i32, offset: i64) -> Option<Row> {
        self.rows.borrow()[feed][partition as usize].get(offset as usize).cloned()
    }

    /// What happens while a call to Kafka is under way. Returns whether the caller crashes.
    pub fn interrupts(&self) -> bool {
        if !self.one_in(self.odds.get()) {
            return false;
        }
        match self.below(4) {
            0 => (0..2).for_each(|owner| self.act_as_former_owner(owner)),
            1 => self.elect(),
            _ => return true,
        }
        false
    }

    pub fn note_error(&self, error: &TaskError) {
        if error.class() != ErrorClass::Retry {
            self.stopped.borrow_mut().get_or_insert(error.to_string());
        }
    }

    fn act(&self, owner: usize) {
        self.time.update(|time| time + Duration::from_millis(self.below(150) as u64));
        // It may be the very owner whose call is under way.
        if let Ok(mut owner) = self.owners[owner].try_borrow_mut() {
            owner.act(self, self.one_in(self.odds.get()));
        }
    }

    /// It has not heard that it was replaced, and may even start again.
    fn act_as_former_owner(&self, owner: usize) {
        let is_running = self.owners[owner].try_borrow().is_ok_and(|it| it.is_running());
        if is_running || self.one_in(4) {
            (0..3).for_each(|_| self.act(owner));
        }
    }

    fn write_row(&self) {
        let (mut rows, key) = (self.rows.borrow_mut(), self.below(KEYS));
        let number = rows.iter().flatten().map(Vec::len).sum();
        let value = match self.below(12) {
            0 => Some(Value::Bad(number)),
            1..5 => None,
            _ => Some(Value::Good { number, to: self.below(KEYS) }),
        };
        let feed = self.below(rows.len());
        rows[feed][key % PARTITIONS].push(Row { key: key.to_string(), value });
    }

    fn is_caught_up(&self) -> bool {
        let written: usize = self.rows.borrow().iter().flatten().map(Vec::len).sum();
        let read: i64 = self.kafka.borrow().group.values().map(|it| it.offset).sum();
        self.stopped.borrow().is_some() || read == written as i64
    }

    /// The bridge's part. Returns the offset that it commits.
    pub fn deliver(&self) -> i64 {
        self.delivered.borrow_mut().read(&self.kafka.borrow().own[OwnTopic::Outbox as usize])
    }

    fn elect(&self) {
        let topic = [OwnTopic::State, OwnTopic::Outbox][self.below(2)];
        let partition = &mut self.kafka.borrow_mut().own[topic as usize];
        let mut end = partition.end;
        if self.to_cut.get() == Some(topic) && self.one_in(2) {
            end = (end - self.below(8) as i64).max(partition.start);
            // A local store cannot tell that only the marker of its last commit has gone.
            end += i64::from(topic == OwnTopic::State && partition.has_marker_at(end));
            self.to_cut.set(None);
            self.was_cut.set(true);
        }
        partition.elect(end);
        if topic == OwnTopic::Outbox {
            self.delivered.borrow_mut().rewind_to(end);
        }
    }

    fn idle_for_long(&self) {
        self.time.update(|time| time + DELETE_RETENTION * (1 + self.below(6) as u32) / 4);
        self.compact();
    }

    fn compact(&self) {
        // Kafka never compacts the last segment, which is what an election cuts.
        if self.to_cut.get() != Some(OwnTopic::State) {
            let state = &mut self.kafka.borrow_mut().own[OwnTopic::State as usize];
            state.compact(self.time.get(), DELETE_RETENTION);
        }
    }
}
