//! One owner of the task: the shipped [`Task`], with its disk, its inputs and its clients.

use std::collections::HashMap;

use super::kafka::{Content, Entry};
use super::world::World;
use crate::model::{BadRecord, Committed, Cursor, Log, Position, Record, RunError, TopicPartition};
use crate::table::may_trim_below;
use crate::table::task::protocol::Result;
use crate::table::testing::MemoryDisk;
use crate::table::{Inputs, OwnTopic, Step, Store, Task, TaskError, Transactions};

#[derive(Default)]
pub struct Owner<'a> {
    disk: MemoryDisk,
    running: Option<(Task<'a>, Cursors, Session)>,
}

/// Each feed, partition and cursor, and whether one has moved.
type Cursors = (Vec<(usize, i32, Cursor)>, bool);

#[derive(Default)]
struct Session {
    producer_epoch: u32,
    receipts: Vec<(OwnTopic, i64)>,
    has_crashed: bool,
}

impl<'a> Owner<'a> {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Starts the task or gives it a turn, after which it may be asked to stop.
    pub fn act(&mut self, world: &World<'a>, stops: bool) {
        match self.try_to_act(world, stops) {
            Err(TaskError::StaleStore(_)) => self.disk = MemoryDisk::default(),
            Err(error) => world.note_error(&error),
            Ok(()) => {}
        }
    }

    fn try_to_act(&mut self, world: &World<'a>, stops: bool) -> Result<()> {
        let Some((mut task, mut cursors, mut session)) = self.running.take() else {
            return self.start(world);
        };
        let inputs = &mut Reading { world, cursors: &mut cursors };
        let (kafka, now) = (&mut Client { world, session: &mut session }, world.clocks().0);
        let mut ended = task.turn(now, inputs, kafka).map(drop);
        if ended.is_ok() && task.poll_timeout(inputs).is_none() && world.one_in(8) {
            let mut see = |topic| kafka.log(topic).and_then(|log| task.see_log(topic, log));
            ended = see(OwnTopic::State).and_then(|()| see(OwnTopic::Outbox));
            if ended.is_ok() && world.one_in(2) {
                let below = may_trim_below(task.checkpoint.outbox_end, world.deliver());
                world.kafka.borrow_mut().own[OwnTopic::Outbox as usize].trim(below);
            }
        }
        if ended.is_err() || stops {
            return task.close(now, (inputs, kafka), ended, true);
        }
        self.running = Some((task, cursors, session));
        Ok(())
    }

    fn start(&mut self, world: &World<'a>) -> Result<()> {
        let (store, mut session) = (Store::on(self.disk.clone()), Session::default());
        let kafka = &mut Client { world, session: &mut session };
        let task =
            Task::start(world.setup.clone(), world.input_topics(), store, kafka, world.clocks())?;
        let feeds = task.checkpoint.feeds.iter().enumerate();
        let cursors = feeds.flat_map(|(feed, progress)| {
            let cursor = |number| progress.cursors.get(&number).copied().unwrap_or_default();
            (0..progress.topic.partitions).map(move |number| (feed, number, cursor(number)))
        });
        let cursors = (cursors.collect(), false);
        self.running = Some((task, cursors, session));
        Ok(())
    }
}

/// Any partition that has a record may come next.
struct Reading<'w, 'a> {
    world: &'w World<'a>,
    cursors: &'w mut Cursors,
}

impl Inputs for Reading<'_, '_> {
    fn next(
        &mut self,
        take: impl FnOnce(usize, &Record, Option<BadRecord>) -> Result<Step>,
    ) -> Result<Step> {
        let (world, (cursors, has_moved)) = (self.world, &mut *self.cursors);
        let chosen = world.below(cursors.len());
        let (feed, partition, cursor) = &mut cursors[chosen];
        let (offset, partition) = (cursor.next_offset, *partition);
        let Some(row) = world.row_at(*feed, partition, offset) else {
            return Ok(Step::Waits(None));
        };
        let (topic, value) = (&world.setup.plan.feeds[*feed].topic, row.value.map(|it| it.text()));
        let (key, value) = (Some(row.key.as_bytes()), value.as_deref().map(str::as_bytes));
        let record = Record { topic, partition, offset, timestamp: None, key, value, headers: &[] };
        let step = take(*feed, &record, None)?;
        if matches!(step, Step::Taken) {
            cursor.pass(offset, Some(0));
            *has_moved = true;
        }
        Ok(step)
    }

    fn cursors(&self) -> impl Iterator<Item = (usize, i32, Cursor)> {
        self.cursors.0.iter().copied()
    }

    fn take_moved(&mut self) -> bool {
        std::mem::take(&mut self.cursors.1)
    }

    fn is_drained(&self) -> bool {
        self.cursors().all(|(feed, at, it)| self.world.row_at(feed, at, it.next_offset).is_none())
    }
}

struct Client<'w, 'a> {
    world: &'w World<'a>,
    session: &'w mut Session,
}

impl Client<'_, '_> {
    fn call(&mut self) -> Result<()> {
        self.session.has_crashed |= self.world.interrupts();
        if self.session.has_crashed { Err(RunError::retry("a crash").into()) } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        self.call()?;
        let is_fenced = self.world.kafka.borrow().producer_epoch != self.session.producer_epoch;
        if is_fenced { Err(RunError::retry("fenced").into()) } else { Ok(()) }
    }
}

impl Transactions for Client<'_, '_> {
    fn fence(&mut self) -> Result<()> {
        self.call()?;
        let kafka = &mut *self.world.kafka.borrow_mut();
        kafka.end_transaction(false);
        kafka.producer_epoch += 1;
        self.session.producer_epoch = kafka.producer_epoch;
        Ok(())
    }

    fn log(&mut self, topic: OwnTopic) -> Result<Log> {
        self.call()?;
        Ok(self.world.kafka.borrow().own[topic as usize].log())
    }

    fn read(
        &mut self,
        topic: OwnTopic,
        (from, end): (Position, i64),
        mut each: impl FnMut(&Record, Position) -> Result<()>,
    ) -> Result<bool> {
        self.call()?;
        let kafka = self.world.kafka.borrow();
        let partition = &kafka.own[topic as usize];
        if !partition.goes_through(from) || partition.end < end {
            return Ok(false);
        } else if partition.log().stable_end < end {
            let class =
                if kafka.is_hanging(topic as usize) { RunError::stop } else { RunError::retry };
            return Err(class("a transaction does not end").into());
        }
        let wanted = partition.committed().filter(|it| (from.offset..end).contains(&it.offset));
        let wanted: Vec<_> = wanted.cloned().collect();
        drop(kafka);
        for Entry { offset, leader_epoch, content, .. } in wanted {
            let Content::Record { key, value } = &content else { continue };
            let (key, value, headers) = (key.as_deref(), value.as_deref(), &[]);
            let record =
                Record { topic: "", partition: 0, offset, timestamp: None, key, value, headers };
            each(&record, Position { offset: offset + 1, leader_epoch: Some(leader_epoch) })?;
            if self.world.one_in(20) {
                self.call()?;
            }
        }
        Ok(true)
    }

    fn offsets(&mut self, _: &[TopicPartition]) -> Result<HashMap<TopicPartition, Committed>> {
        self.call()?;
        Ok(self.world.kafka.borrow().group.clone())
    }

    fn send(&mut self, to: OwnTopic, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        self.write()?;
        let record = Content::Record { key: key.map(Vec::from), value: value.map(Vec::from) };
        let offset = self.world.kafka.borrow_mut().own[to as usize].append(record);
        self.session.receipts.push((to, offset));
        Ok(())
    }

    fn send_offsets(&mut self, offsets: &[(TopicPartition, Committed)]) -> Result<()> {
        self.write()?;
        self.world.kafka.borrow_mut().sent_offsets.extend_from_slice(offsets);
        Ok(())
    }

    fn flush(&mut self) -> Result<Vec<(OwnTopic, i64)>> {
        self.write()?;
        Ok(std::mem::take(&mut self.session.receipts))
    }

    fn commit(&mut self) -> Result<()> {
        self.write()?;
        self.world.kafka.borrow_mut().end_transaction(true);
        self.call()
    }
}
