//! Carries out what the bridge decides.

use std::time::Instant;

use tracing::warn;

use super::Worker;
use super::events::Event;
use super::inputs::Steer;
use super::read_back::try_to_read;
use crate::bridge::{self, Command, Notice, PartitionId};
use crate::model::Position;
use crate::runtime::pulsar_hints::needs_deduplication;

impl Worker<'_> {
    /// Returns whether there was anything to do.
    pub(super) fn run_commands(&mut self) -> bool {
        let mut has_run = false;
        while let Some(command) = self.bridge.poll_command() {
            has_run = true;
            self.run_command(command);
        }
        self.load_if_due();
        has_run
    }

    fn run_command(&mut self, command: Command) {
        match command {
            Command::Load(partition) => self.group.to_load.push(partition),
            Command::Pause(partition) => self.inputs.steer(partition, Steer::Pause),
            Command::Read { partition, offset, leader_epoch } => {
                self.inputs.steer(partition, Steer::Read(Position { offset, leader_epoch }));
            }
            Command::Commit(checkpoints) => self.commit(checkpoints),
            Command::Released(partition) => {
                self.end_hold(partition);
                self.count_replayed();
                if let Some(input) = self.inputs.remove(partition) {
                    self.monitor.release(&input.at);
                }
            }
            Command::Count(target) => self.count_partitions(target),
            Command::TryReadBack(id) => {
                let (session, target) = (self.session.clone(), &self.targets[id.0]);
                let (topic, partition) = (target.topic.clone(), target.partition(0));
                self.sender.spawn_blocking(move || {
                    let answer = try_to_read(&session, &topic, &partition).ok();
                    Some(Event::Bridge(bridge::Event::MayReadBack(id, answer)))
                });
            }
            Command::Open { producer, target, index, name, delay, read_back_above } => {
                self.open(producer, (target, index), name, delay, read_back_above);
            }
            Command::Compress(mut job) => {
                self.compressing = Some(self.sender.spawn(async move {
                    job.run();
                    Event::Bridge(bridge::Event::Compressed(job))
                }));
            }
            Command::Send(id, frame) => {
                if let Some((_, producer)) = self.producers.open.get(id) {
                    producer.send(frame);
                }
            }
            Command::Close(id) => self.producers.close(id),
            Command::Confirmed { messages, bytes, latency } => {
                if !messages.is_empty() {
                    let by_topic = |(id, count)| Some((self.inputs.topic_of(id)?, count));
                    let messages = messages.into_iter().filter_map(by_topic);
                    self.monitor.written(messages, bytes as u64, latency);
                }
                self.catch_up.served_at = Instant::now();
            }
            Command::AwaitsReceipt(id, silence) => self.await_receipt(id, silence),
            Command::TimedOut(id) => self.time_out(id),
            Command::DeduplicationOff(target) => {
                self.fail(needs_deduplication(&self.targets[target.0].topic));
            }
            Command::Notify(partition, notice) => {
                if let Notice::TopicRecreated | Notice::Truncated { .. } = notice
                    && let Some(input) = self.inputs.by_id.get_mut(partition)
                {
                    (input.counted_until, input.streak) = Default::default();
                }
                self.log_notice(partition, notice);
            }
        }
    }

    fn log_notice(&self, partition: PartitionId, notice: Notice) {
        let Some(at) = self.inputs.by_id.get(partition).map(|input| &input.at) else { return };
        let lose = |from: i64, to: i64| {
            if from < to {
                self.monitor.count(&at.topic, |it| it.lost_to_retention += from.abs_diff(to));
                let loss = format!(
                    "Kafka's retention removed offsets {from} to {} of {at} before they were read: \
                     up to {} records are lost",
                    to - 1,
                    to - from
                );
                warn!("{loss}");
                self.run.fall_short(loss);
            }
        };
        match notice {
            Notice::Gap { from, to } => {
                lose(from, to.min(self.member.log_start(at).unwrap_or(from)))
            }
            Notice::Expired { from, to } => lose(from, to),
            Notice::TopicRecreated => warn!("{at} was re-created: copying it from its start"),
            Notice::Truncated { offset } => {
                warn!("Kafka truncated the log of {at}: copying again from offset {offset}");
            }
            Notice::Hole { offset } => warn!(
                "Pulsar has later messages of {at} than that of offset {offset}, which was not \
                 found there: sending it again, so it may repeat or come out of order"
            ),
            Notice::StoredPastRefusal => warn!(
                "Pulsar may have stored messages of {at} past some that it did not: sending all \
                 unconfirmed ones again, so a few may repeat or come out of order"
            ),
            Notice::Rerouted { pulsar_partitions } => warn!(
                "routing {at} over {} Pulsar partitions now, so a key's later messages may be read \
                 before its earlier ones",
                pulsar_partitions.max(1)
            ),
            Notice::Dropped { messages } => {
                self.monitor.count(&at.topic, |it| it.dropped += messages as u64);
                warn!(
                    "up to {messages} messages of {at} got no receipt, and ATMOST_ONCE gives them up"
                );
            }
        }
    }
}
