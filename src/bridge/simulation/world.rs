//! The scheduler: two instances, two Kafka partitions and a broker, one random step at a time.

use fastrand::Rng;

use super::audit::audit;
use super::bridge::{Bridge, Errand};
use super::kafka::{Log, Record};
use super::plot::{Fault, Plot};
use super::pulsar::{Broker, Partition};
use crate::model::Guarantee;

const PARTITIONS: usize = 2;
const TROUBLED_STEPS: usize = 1000;
/// After the last fault, all must be delivered and committed within this many.
const CALM_STEPS: usize = 60_000;

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Read,
    Seal,
    Frame,
    Errand,
    Take,
    Persist,
    Hear,
    Tick,
    Group,
}

pub struct World {
    plot: Plot,
    dice: Rng,
    traces: bool,
    /// Each step as often as its weight, which differs by seed so that any server can be the slow one.
    steps: Vec<Step>,
    logs: [Log; PARTITIONS],
    /// The membership that holds each partition, and those that the group knows.
    owners: [Option<usize>; PARTITIONS],
    members: [Option<usize>; 2],
    broker: Broker,
    bridges: [Bridge; 2],
    routing: u32,
    /// Numbers records, lives and memberships.
    clock: usize,
    replayed: usize,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        use Step::*;
        let mut dice = Rng::with_seed(seed);
        let plot = Plot::new(&mut dice);
        let mut steps = vec![Append, Tick, Group];
        for step in [Read, Read, Seal, Frame, Errand, Errand, Take, Persist, Hear] {
            steps.extend(std::iter::repeat_n(step, 1 << dice.usize(..3)));
        }
        let is_old = plot.has(Fault::RecreateUnannounced);
        let log = |_| Log { hides_epochs: is_old, topic_id: (!is_old).into(), ..Log::default() };
        let broker = Broker {
            partitions: (0..dice.usize(2..4)).map(|_| Partition::default()).collect(),
            stored: Vec::new(),
            links: Vec::new(),
            deduplicates: plot.deduplicates,
            frame_limit: plot.frame_limit,
        };
        Self {
            bridges: [0, 1].map(|born| Bridge::new(&plot, born, 0, &mut dice)),
            logs: std::array::from_fn(log),
            owners: [None; PARTITIONS],
            members: [Some(0), Some(1)],
            routing: 0,
            clock: 1,
            replayed: 0,
            is_calm: false,
            plot,
            dice,
            traces,
            steps,
            broker,
        }
    }

    /// Returns how many messages were skipped below a mark.
    pub fn play(mut self) -> Result<usize, String> {
        if self.traces {
            println!("{:?}", self.plot);
        }
        (0..12).for_each(|_| self.append());
        let rarity = self.dice.usize(25..120);
        let lacks_deduplication =
            self.plot.guarantee == Guarantee::EffectivelyOnce && !self.plot.deduplicates;
        for step in 0..TROUBLED_STEPS + CALM_STEPS {
            self.is_calm = step >= TROUBLED_STEPS;
            if !self.is_calm && !lacks_deduplication && self.dice.usize(..rarity) == 0 {
                self.strike();
            }
            self.step();
            if self.bridges.iter().any(|bridge| bridge.saw_deduplication_off) {
                return if lacks_deduplication {
                    Ok(0)
                } else {
                    Err("a false alarm of deduplication".into())
                };
            }
            if self.is_calm && step % 32 == 0 && self.is_finished() {
                if lacks_deduplication {
                    return Err("nobody noticed that deduplication is off".into());
                }
                audit(&self.plot, &self.logs, &self.broker)?;
                return Ok(self.replayed + self.bridges.iter().map(|it| it.replayed).sum::<usize>());
            }
        }
        Err("it hangs".into())
    }

    fn is_finished(&self) -> bool {
        self.broker.is_quiet() && (0..PARTITIONS).all(|partition| self.is_delivered(partition))
    }

    fn is_delivered(&self, partition: usize) -> bool {
        let log = &self.logs[partition];
        let mut owners =
            self.bridges.iter().filter(|it| Some(it.membership) == self.owners[partition]);
        log.is_committed()
            && owners.any(|bridge| {
                let mut held =
                    bridge.inputs.iter().filter(|(_, input)| input.partition == partition);
                held.any(|(id, _)| bridge.is_at(id, log))
            })
    }

    fn next_number(&mut self) -> usize {
        self.clock += 1;
        self.clock
    }

    fn append(&mut self) {
        let (number, dice, plot) = (self.next_number(), &mut self.dice, &self.plot);
        let record = (number < 14 || dice.u8(..8) != 0).then(|| Record {
            number,
            key: dice.u32(..12),
            lines: if plot.splits_records { dice.usize(1..4) } else { 1 },
            is_chunked: plot.has_chunks && dice.u8(..4) == 0,
            is_bad: plot.has_bad_records && dice.u8(..4) == 0,
            due_since: 0,
        });
        let log = &mut self.logs[dice.usize(..PARTITIONS)];
        // A shorter log shows only while it is shorter than the offset that was committed in it.
        let would_hide = |(offset, _): (i64, _)| log.hides_epochs && offset == log.end() + 1;
        let awaits_recreation = log.hides_epochs && !log.was_truncated && log.end() > 5;
        if !log.committed.is_some_and(would_hide) && !awaits_recreation {
            log.entries.push((log.epoch, record));
        }
    }

    fn step(&mut self) {
        let (step, who) = (self.steps[self.dice.usize(..self.steps.len())], self.dice.usize(..2));
        let Self { bridges, dice, broker, logs, plot, .. } = self;
        let bridge = &mut bridges[who];
        match step {
            Step::Append if self.is_calm => {}
            Step::Append => self.append(),
            Step::Take => {
                let links = broker.links.iter().enumerate();
                let busy = links.filter(|(_, link)| !link.requests.is_empty()).map(|(id, _)| id);
                if let Some(link) = dice.choice(busy.collect::<Vec<_>>()) {
                    broker
                        .take(link, !self.is_calm && plot.has(Fault::Corrupt) && dice.u8(..8) == 0);
                }
            }
            Step::Persist => broker.persist(dice.usize(..broker.partitions.len())),
            Step::Group => self.serve_group(who),
            _ if bridge.is_stalled => bridge.is_stalled = dice.u8(..60) != 0,
            Step::Read => {
                if let Some(id) = dice.choice(bridge.inputs.keys().collect::<Vec<_>>()) {
                    bridge.read(id, &logs[bridge.inputs[id].partition], plot, dice);
                }
            }
            Step::Seal => bridge.seal_any(dice),
            Step::Frame => bridge.frame_some(dice),
            Step::Errand => self.run_errand(who),
            Step::Hear => {
                let heard = bridge.links().filter(|link| !broker.links[*link].replies.is_empty());
                if let Some(link) = dice.choice(heard.collect::<Vec<_>>()) {
                    let link = &mut broker.links[link];
                    let reply = link.replies.pop_front().expect("it has one");
                    if self.traces {
                        println!(
                            "  instance {} hears {reply:?} for {:?}",
                            bridge.born, link.producer
                        );
                    }
                    bridge.hear(link.producer, reply);
                }
            }
            Step::Tick if dice.u8(..30) == 0 => bridge.delivery.refresh_commits(),
            Step::Tick if dice.u8(..3) == 0 => bridge.delivery.commit_soon(),
            Step::Tick => {
                bridge.count_if_due(broker, dice);
                for (id, input) in &bridge.inputs {
                    bridge.delivery.see_topic_id(id, logs[input.partition].topic_id);
                }
            }
        }
        self.act(who);
    }

    fn act(&mut self, who: usize) {
        self.bridges[who].act(&mut self.broker, &mut self.dice, self.traces);
    }

    fn run_errand(&mut self, who: usize) {
        let errands = &mut self.bridges[who].errands;
        if errands.is_empty() {
            return;
        }
        let errand = errands.swap_remove(self.dice.usize(..errands.len()));
        if self.traces {
            println!("  instance {}: {errand:?}", self.bridges[who].born);
        }
        if let Errand::Open(_, partition, name) = errand
            && let Some(holder) = self.broker.holder(partition, name)
            && let instance = self.broker.links[holder].instance
            && self.bridges.iter().any(|it| it.born == instance && it.is_stalled)
        {
            self.broker.cut(holder, usize::MAX);
        }
        let bridge = &mut self.bridges[who];
        match errand {
            Errand::Load(id) => {
                let stored = bridge.inputs.get(id).map(|input| self.logs[input.partition].stored());
                bridge.errands.extend(stored.map(|stored| Errand::Loaded(id, stored)));
            }
            Errand::Loaded(id, stored) => bridge.delivery.loaded(id, stored),
            Errand::Open(producer, partition, name) => {
                bridge.open(producer, partition, name, &mut self.broker);
            }
            Errand::Opened(producer, mark, read_back) => bridge.opened(producer, mark, read_back),
            Errand::Commit(checkpoints, membership) => {
                let mut fails =
                    || !self.is_calm && self.plot.has(Fault::FailCommit) && self.dice.u8(..6) == 0;
                // Kafka asks only whether the sender is a member, not whether it owns the partition.
                let is_stored = self.members.contains(&Some(membership)) && !fails();
                for (partition, checkpoint) in checkpoints.into_iter().filter(|_| is_stored) {
                    self.logs[partition].committed = Some((checkpoint.offset, Some(checkpoint)));
                }
                bridge.errands.push(Errand::Committed(is_stored && !fails()));
            }
            Errand::Committed(succeeded) => bridge.delivery.commit_ended(succeeded),
        }
    }

    fn serve_group(&mut self, who: usize) {
        let bridge = &mut self.bridges[who];
        if bridge.is_stalled {
            return self.evict(who);
        }
        if self.members[who] != Some(bridge.membership) {
            bridge.revoking.clear();
            bridge.inputs.keys().for_each(|id| bridge.delivery.lose(id));
            self.act(who);
            if self.bridges[who].delivery.is_idle() {
                self.bridges[who].membership = self.next_number();
                self.members[who] = Some(self.bridges[who].membership);
            }
            return;
        }
        if !bridge.delivery.is_committing() {
            let released =
                bridge.revoking.extract_if(.., |(id, _)| !bridge.inputs.contains_key(*id));
            released.for_each(|(_, partition)| self.owners[partition] = None);
        }
        if let Some(partition) = self.owners.iter().position(Option::is_none) {
            self.owners[partition] = Some(bridge.membership);
            bridge.assign(partition, &self.plot);
        }
    }

    fn evict(&mut self, who: usize) {
        let membership = self.members[who].take();
        self.owners
            .iter_mut()
            .filter(|owner| **owner == membership)
            .for_each(|owner| *owner = None);
    }

    /// Some of what it had sent may still reach the broker.
    fn crash(&mut self, who: usize) {
        let born = self.next_number();
        let reborn = Bridge::new(&self.plot, born, self.routing, &mut self.dice);
        let dead = std::mem::replace(&mut self.bridges[who], reborn);
        self.replayed += dead.replayed;
        self.evict(who);
        for link in self.broker.links.iter_mut().filter(|it| it.instance == dead.born && it.is_open)
        {
            link.requests.truncate(self.dice.usize(..=link.requests.len()));
            link.requests.push_back(None);
        }
    }

    fn strike(&mut self) {
        let Some(&fault) = self.dice.choice(&self.plot.faults) else { return };
        let (who, partition) = (self.dice.usize(..2), self.dice.usize(..PARTITIONS));
        if self.traces {
            println!("{fault:?} for instance {} or partition {partition}", self.bridges[who].born);
        }
        let is_delivered = self.is_delivered(partition);
        let Self { bridges, dice, broker, logs, .. } = self;
        let (bridge, log) = (&mut bridges[who], &mut logs[partition]);
        match fault {
            Fault::Crash => self.crash(who),
            Fault::Stall => bridge.is_stalled = true,
            Fault::Rebalance if !bridge.is_stalled && bridge.revoking.is_empty() => {
                if let Some((id, input)) = bridge.inputs.iter().next() {
                    bridge.revoking.push((id, input.partition));
                    bridge.delivery.release(id);
                }
            }
            Fault::GiveUp if !bridge.is_stalled => {
                bridge.revoking.iter().for_each(|(id, _)| bridge.delivery.give_up(*id));
            }
            Fault::Cut => {
                if let Some(link) = dice.choice(bridge.links().collect::<Vec<_>>()) {
                    broker.cut(link, dice.usize(..3));
                }
            }
            Fault::Unload => broker.unload(dice.usize(..broker.partitions.len())),
            Fault::AddPulsarPartition if broker.partitions.len() < 5 => {
                broker.partitions.push(Partition::default());
            }
            Fault::LowerLimit => broker.frame_limit = broker.frame_limit.min(dice.usize(1..5)),
            Fault::DoubtGap if !bridge.is_stalled => {
                let read = bridge.inputs.keys().filter(|id| bridge.delivery.is_running(*id));
                if let Some(id) = dice.choice(read.collect::<Vec<_>>()) {
                    bridge.delivery.interrupt(id);
                }
            }
            Fault::Election => log.epoch += 1,
            Fault::Retention if !self.plot.has(Fault::Truncate) => {
                log.start = log.end().min(log.start + dice.i64(0..4));
            }
            Fault::Reset => self.reset(partition),
            Fault::Recreate => {
                let committed = log.committed.filter(|_| dice.bool());
                *log = Log { topic_id: log.topic_id + 1, committed, ..Log::default() };
                (0..dice.usize(..40)).for_each(|_| self.append());
            }
            Fault::RecreateUnannounced if is_delivered && log.end() > 3 && !log.was_truncated => {
                (log.entries, log.was_truncated) = (Vec::new(), true);
            }
            Fault::Truncate if !log.was_truncated => {
                log.entries.truncate(log.entries.len().saturating_sub(dice.usize(1..12)));
                (log.epoch, log.was_truncated) = (log.epoch + 1, true);
                (0..dice.usize(..12)).for_each(|_| self.append());
            }
            Fault::ChangeRouting => {
                self.routing += 1;
                (0..2).for_each(|who| self.crash(who));
            }
            _ => {}
        }
        self.act(who);
    }

    /// Some tools keep the commit's metadata, and some clear it.
    fn reset(&mut self, partition: usize) {
        let log = &mut self.logs[partition];
        let Some((committed, checkpoint)) = log.committed.filter(|it| it.0 > log.start) else {
            return;
        };
        let offset = self.dice.i64(log.start..committed);
        log.committed = Some((offset, checkpoint.filter(|_| self.dice.bool())));
        for record in log.entries[offset as usize..].iter_mut().filter_map(|(_, it)| it.as_mut()) {
            record.due_since = self.clock + 1;
        }
        (0..2).for_each(|who| self.crash(who));
    }
}
