//! The scheduler: two instances, two Kafka partitions and a broker, one random step at a time.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::audit::audit;
use super::instance::{Instance, Request};
use super::kafka::{Log, Record};
use super::plot::{Fault, Plot, Stuck, frame_limit};
use super::pulsar::{Broker, Partition, SECOND_TARGET};
use crate::bridge::Event;
use crate::model::Guarantee;

const PARTITIONS: usize = 2;
const TROUBLED_STEPS: usize = 1000;
/// After the last fault, all must be delivered and committed within this many.
const CALM_STEPS: usize = 200_000;

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Fetch,
    Offer,
    Request,
    Take,
    Persist,
    Hear,
    Tick,
    Group,
}

pub struct World {
    plot: Plot,
    rng: Rng,
    now: Instant,
    /// Whether [`Plot::stuck`] still holds.
    is_stuck: bool,
    /// Each step as often as its weight, which differs by seed so that any server can be the slow
    /// one.
    steps: Vec<Step>,
    logs: [Log; PARTITIONS],
    /// The membership that holds each partition, and those that the group knows.
    owners: [Option<usize>; PARTITIONS],
    members: [Option<usize>; 2],
    broker: Broker,
    instances: [Instance; 2],
    routing: u32,
    /// Numbers records, lives and memberships.
    clock: usize,
    replayed: usize,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        use Step::*;
        let mut rng = Rng::with_seed(seed);
        let plot = Plot::new(&mut rng, traces);
        let mut steps = vec![Append, Tick, Group];
        for step in [Fetch, Fetch, Offer, Request, Request, Take, Persist, Hear] {
            steps.extend(std::iter::repeat_n(step, 1 << rng.usize(..3)));
        }
        let is_old = plot.has(Fault::RecreateUnannounced);
        let log = |_| Log { hides_epochs: is_old, topic_id: (!is_old).into(), ..Log::default() };
        let broker = Broker {
            partitions: (0..rng.usize(3..5)).map(|_| Partition::default()).collect(),
            stored: Vec::new(),
            links: Vec::new(),
            deduplicates: plot.deduplicates,
            frame_limit: plot.frame_limit,
            throttled: (plot.stuck == Some(Stuck::Target)).then_some(SECOND_TARGET),
        };
        let now = Instant::now();
        Self {
            is_stuck: plot.stuck.is_some(),
            instances: [0, 1].map(|born| Instance::new(&plot, now, born, 0, &mut rng)),
            logs: std::array::from_fn(log),
            owners: [None; PARTITIONS],
            members: [Some(0), Some(1)],
            routing: 0,
            clock: 1,
            replayed: 0,
            is_calm: false,
            plot,
            rng,
            now,
            steps,
            broker,
        }
    }

    /// Returns how many messages were skipped below a last sequence id.
    pub fn play(mut self) -> Result<usize, String> {
        if self.plot.traces {
            println!("{:?}", self.plot);
        }
        (0..12).for_each(|_| self.append());
        let rarity = self.rng.usize(25..120);
        let lacks_deduplication =
            self.plot.guarantee == Guarantee::EffectivelyOnce && !self.plot.deduplicates;
        for step in 0..TROUBLED_STEPS + CALM_STEPS {
            self.is_calm = step >= TROUBLED_STEPS;
            if !self.is_calm && !lacks_deduplication && self.rng.usize(..rarity) == 0 {
                self.strike();
            }
            self.step();
            if self.instances.iter().any(|instance| instance.saw_deduplication_off) {
                return if lacks_deduplication {
                    Ok(0)
                } else {
                    Err("a false alarm of deduplication".into())
                };
            }
            if !self.is_calm || step % 32 != 0 {
                continue;
            }
            self.is_stuck &= !self.is_delivered(0);
            self.broker.throttled.take_if(|_| !self.is_stuck);
            if self.is_finished() {
                if lacks_deduplication {
                    return Err("nobody noticed that deduplication is off".into());
                }
                audit(&self.plot, &self.logs, &self.broker)?;
                let replayed = self.instances.iter().flat_map(|it| it.bridge.replayed.values());
                return Ok(self.replayed + replayed.sum::<u64>() as usize);
            }
        }
        Err(if self.is_stuck { "a stuck partition holds up the other" } else { "it hangs" }.into())
    }

    fn is_finished(&self) -> bool {
        self.broker.is_quiet() && (0..PARTITIONS).all(|partition| self.is_delivered(partition))
    }

    fn is_delivered(&self, partition: usize) -> bool {
        let log = &self.logs[partition];
        let mut owners =
            self.instances.iter().filter(|it| Some(it.membership) == self.owners[partition]);
        log.is_committed()
            && owners.any(|instance| {
                let mut held =
                    instance.inputs.iter().filter(|(_, input)| input.partition == partition);
                held.any(|(id, _)| instance.is_at(id, log))
            })
    }

    fn next_number(&mut self) -> usize {
        self.clock += 1;
        self.clock
    }

    fn append(&mut self) {
        let (number, rng, plot) = (self.next_number(), &mut self.rng, &self.plot);
        let record = (number < 14 || rng.u8(..8) != 0).then(|| Record {
            number,
            key: rng.u32(..12),
            lines: if plot.settings.splits_records { rng.usize(1..4) } else { 1 },
            schema: plot.has_schemas.then(|| rng.u8(..2)),
            is_large: plot.has_chunks && rng.u8(..4) == 0,
            is_bad: plot.has_bad_records && rng.u8(..4) == 0,
            due_since: 0,
        });
        let log = &mut self.logs[rng.usize(..PARTITIONS)];
        // A shorter log shows only while it is shorter than the offset that was committed in it.
        let would_hide = |(offset, _): (i64, _)| log.hides_epochs && offset == log.end() + 1;
        let awaits_recreation = log.hides_epochs && !log.was_truncated && log.end() > 5;
        if !log.committed.is_some_and(would_hide) && !awaits_recreation {
            log.entries.push((log.epoch, record));
        }
    }

    fn step(&mut self) {
        let (step, who) = (self.steps[self.rng.usize(..self.steps.len())], self.rng.usize(..2));
        let stuck = self.plot.stuck.filter(|_| self.is_stuck);
        if let Step::Tick = step {
            let longest = if self.rng.u8(..20) == 0 { 5000 } else { 200 };
            self.now += Duration::from_millis(self.rng.u64(..longest));
        }
        let now = self.now;
        let Self { instances, rng, broker, logs, plot, .. } = self;
        let instance = &mut instances[who];
        match step {
            Step::Append if self.is_calm => {}
            Step::Append => self.append(),
            Step::Take => {
                let links = broker.links.iter().enumerate();
                let busy = links.filter(|(_, link)| !link.requests.is_empty()).map(|(id, _)| id);
                if let Some(link) = rng.choice(busy.collect::<Vec<_>>()) {
                    broker
                        .take(link, !self.is_calm && plot.has(Fault::Corrupt) && rng.u8(..8) == 0);
                }
            }
            Step::Persist => match rng.usize(..broker.partitions.len()) {
                partition if broker.throttled == Some(partition) => {}
                partition => broker.persist(partition),
            },
            Step::Group => self.serve_group(who),
            _ if instance.is_stalled => instance.is_stalled = rng.u8(..60) != 0,
            Step::Fetch => {
                if let Some(id) = rng.choice(instance.inputs.keys().collect::<Vec<_>>()) {
                    instance.fetch(id, &logs[instance.inputs[id].partition]);
                }
            }
            Step::Offer => {
                instance.take(plot, (stuck == Some(Stuck::Record)).then_some(1), broker, rng)
            }
            Step::Request => self.serve_request(who),
            Step::Hear => {
                let heard = instance.links().filter(|link| !broker.links[*link].replies.is_empty());
                if let Some(link) = rng.choice(heard.collect::<Vec<_>>()) {
                    let link = &mut broker.links[link];
                    let reply = link.replies.pop_front().expect("it has one");
                    if self.plot.traces {
                        println!(
                            "  instance {} hears {reply:?} for {:?}",
                            instance.born, link.producer
                        );
                    }
                    instance.hear(now, link.producer, reply);
                }
            }
            Step::Tick => {
                instance.handle(now, Event::Timeout);
                if rng.bool() {
                    instance.count_if_due(now, broker, rng);
                    for (id, input) in &instance.inputs {
                        instance
                            .bridge
                            .handle(now, Event::TopicId(id, logs[input.partition].topic_id));
                    }
                }
            }
        }
        self.run_commands(who);
    }

    fn run_commands(&mut self, who: usize) {
        self.instances[who].run_commands(&self.plot, &mut self.broker, &mut self.rng);
    }

    fn serve_request(&mut self, who: usize) {
        let requests = &mut self.instances[who].requests;
        if requests.is_empty() {
            return;
        }
        let request = requests.swap_remove(self.rng.usize(..requests.len()));
        if self.plot.traces {
            println!("  instance {}: {request:?}", self.instances[who].born);
        }
        if let Request::Open(_, partition, name) = request
            && let Some(holder) = self.broker.holder(partition, name)
            && let instance = self.broker.links[holder].instance
            && self.instances.iter().any(|it| it.born == instance && it.is_stalled)
        {
            self.broker.cut(holder, usize::MAX);
        }
        let instance = &mut self.instances[who];
        let answer = match request {
            Request::Load(id) => {
                let Some(input) = instance.inputs.get(id) else { return };
                Event::Loaded(id, self.logs[input.partition].stored())
            }
            Request::Open(id, partition, name) => {
                return instance.open(id, partition, name, &mut self.broker);
            }
            Request::Commit(checkpoints, membership) => {
                let mut fails =
                    || !self.is_calm && self.plot.has(Fault::FailCommit) && self.rng.u8(..6) == 0;
                // Kafka asks only whether the sender is a member, not whether it owns the partition.
                let is_refused = !self.members.contains(&Some(membership)) || fails();
                let (is_unanswered, mut failed) = (fails(), Vec::new());
                for (id, partition, checkpoint) in checkpoints {
                    let is_stuck =
                        partition == 1 && self.is_stuck && self.plot.stuck == Some(Stuck::Commits);
                    if !is_refused && !is_stuck {
                        self.logs[partition].committed =
                            Some((checkpoint.offset, Some(checkpoint)));
                    }
                    failed.extend((is_refused || is_stuck || is_unanswered).then_some(id));
                }
                Event::Committed { failed }
            }
            Request::Compress(mut job) => {
                job.run();
                Event::Compressed(job)
            }
            Request::Answered(event) => return instance.handle(self.now, event),
        };
        instance.requests.push(Request::Answered(answer));
    }

    fn serve_group(&mut self, who: usize) {
        let instance = &mut self.instances[who];
        if instance.is_stalled {
            return self.evict(who);
        }
        if self.members[who] != Some(instance.membership) {
            instance.revoking.clear();
            instance.inputs.keys().for_each(|id| instance.bridge.lose(id));
            self.run_commands(who);
            if self.instances[who].bridge.is_idle() {
                self.instances[who].membership = self.next_number();
                self.members[who] = Some(self.instances[who].membership);
            }
            return;
        }
        if !instance.bridge.is_committing() {
            let released =
                instance.revoking.extract_if(.., |(id, _)| !instance.inputs.contains_key(*id));
            released.for_each(|(_, partition)| self.owners[partition] = None);
        }
        if let Some(partition) = self.owners.iter().position(Option::is_none) {
            self.owners[partition] = Some(instance.membership);
            instance.assign(partition, &self.plot);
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
        let reborn = Instance::new(&self.plot, self.now, born, self.routing, &mut self.rng);
        let dead = std::mem::replace(&mut self.instances[who], reborn);
        self.replayed += dead.bridge.replayed.values().sum::<u64>() as usize;
        self.evict(who);
        for link in self.broker.links.iter_mut().filter(|it| it.instance == dead.born && it.is_open)
        {
            link.requests.truncate(self.rng.usize(..=link.requests.len()));
            link.requests.push_back(None);
        }
    }

    fn strike(&mut self) {
        let Some(&fault) = self.rng.choice(&self.plot.faults) else { return };
        let (who, partition) = (self.rng.usize(..2), self.rng.usize(..PARTITIONS));
        if self.plot.traces {
            println!(
                "{fault:?} for instance {} or partition {partition}",
                self.instances[who].born
            );
        }
        let is_delivered = self.is_delivered(partition);
        let Self { instances, rng, broker, logs, .. } = self;
        let (instance, log) = (&mut instances[who], &mut logs[partition]);
        match fault {
            Fault::Crash => self.crash(who),
            Fault::Stall => instance.is_stalled = true,
            Fault::Rebalance | Fault::GiveUp
                if !instance.is_stalled && instance.revoking.is_empty() =>
            {
                if let Some((id, input)) = instance.inputs.iter().next() {
                    let for_receipts = if fault == Fault::GiveUp { 100 } else { 10_000 };
                    instance.revoking.push((id, input.partition));
                    instance.bridge.release(id, [for_receipts, 15_000].map(Duration::from_millis));
                }
            }
            Fault::Deafen => {
                if let Some(link) = rng.choice(instance.links().collect::<Vec<_>>()) {
                    broker.links[link].is_deaf = true;
                }
            }
            Fault::Cut => {
                if let Some(link) = rng.choice(instance.links().collect::<Vec<_>>()) {
                    broker.cut(link, rng.usize(..3));
                }
            }
            Fault::Unload => broker.unload(rng.usize(..broker.partitions.len())),
            Fault::AddPulsarPartition if broker.partitions.len() < 6 => {
                broker.partitions.push(Partition::default());
            }
            Fault::LowerLimit => broker.frame_limit = broker.frame_limit.min(frame_limit(rng)),
            Fault::DoubtGap if !instance.is_stalled => {
                let read = instance.inputs.keys().filter(|id| instance.bridge.is_running(*id));
                if let Some(id) = rng.choice(read.collect::<Vec<_>>()) {
                    instance.bridge.interrupt(id);
                }
            }
            Fault::Election => log.epoch += 1,
            Fault::Retention if !self.plot.has(Fault::Truncate) => {
                log.start = log.end().min(log.start + rng.i64(0..4));
            }
            Fault::Reset => self.reset(partition),
            Fault::Recreate => {
                let committed = log.committed.filter(|_| rng.bool());
                *log = Log { topic_id: log.topic_id + 1, committed, ..Log::default() };
                (0..rng.usize(..40)).for_each(|_| self.append());
            }
            Fault::RecreateUnannounced if is_delivered && log.end() > 3 && !log.was_truncated => {
                (log.entries, log.was_truncated) = (Vec::new(), true);
            }
            Fault::Truncate if !log.was_truncated => {
                log.entries.truncate(log.entries.len().saturating_sub(rng.usize(1..12)));
                (log.epoch, log.was_truncated) = (log.epoch + 1, true);
                (0..rng.usize(..12)).for_each(|_| self.append());
            }
            Fault::ChangeRouting => {
                self.routing += 1;
                (0..2).for_each(|who| self.crash(who));
            }
            _ => {}
        }
        self.run_commands(who);
    }

    /// Some tools keep the commit's metadata, and some clear it.
    fn reset(&mut self, partition: usize) {
        let log = &mut self.logs[partition];
        let Some((committed, checkpoint)) = log.committed.filter(|it| it.0 > log.start) else {
            return;
        };
        let offset = self.rng.i64(log.start..committed);
        log.committed = Some((offset, checkpoint.filter(|_| self.rng.bool())));
        for record in log.entries[offset as usize..].iter_mut().filter_map(|(_, it)| it.as_mut()) {
            record.due_since = self.clock + 1;
        }
        (0..2).for_each(|who| self.crash(who));
    }
}
