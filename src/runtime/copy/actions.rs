//! Carries out what the delivery state machine decides.

use std::time::Instant;

use tracing::{info, warn};

use super::Worker;
use super::inputs::Steer;
use super::waits::Concern;
use crate::bridge::{Action, PartitionId, Report};
use crate::runtime::fault::{Fault, judge};

impl Worker<'_> {
    /// Returns whether there was anything to do.
    pub(super) fn act(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.batches.delivery.next_action() {
            has_acted = true;
            match action {
                Action::Load(partition) => self.group.to_load.push(partition),
                Action::Count(target) => self.count_partitions(target),
                Action::Pause(partition) => self.inputs.steer(partition, Steer::Pause),
                Action::Read { partition, offset, leader_epoch } => {
                    self.inputs.steer(partition, Steer::Read { offset, leader_epoch });
                }
                Action::Open { producer, target, index, name, failures, read_back_above } => {
                    self.open(producer, (target, index), name, failures, read_back_above);
                }
                Action::Close(producer) => self.batches.close(producer),
                Action::Seal(producer) => self.batches.seal(producer),
                Action::Send(producer, frame) => {
                    if let Some(outlet) = self.batches.outlets.get_mut(producer) {
                        if outlet.frames_sent == 0 {
                            outlet.heard = Instant::now();
                        }
                        outlet.frames_sent += 1;
                        outlet.producer.send(frame);
                    }
                }
                Action::Commit(checkpoints) => self.commit(checkpoints),
                Action::Released(partition) => {
                    if let Some(input) = self.inputs.remove(partition) {
                        self.monitor.lag(&input.at.topic, input.at.partition, None);
                    }
                }
                Action::Report(partition, report) => {
                    if let Report::TopicRecreated | Report::Truncated { .. } = report
                        && let Some(input) = self.inputs.by_id.get_mut(partition)
                    {
                        input.counted_until = 0;
                    }
                    self.report(partition, report);
                }
                Action::DeduplicationOff(target) => {
                    let topic = &self.batches.targets[target.0].topic;
                    let verdict = judge(Fault::DeduplicationOff(topic));
                    self.accept(Concern::Producers, verdict);
                }
            }
        }
        self.load_if_due();
        has_acted
    }

    fn report(&self, partition: PartitionId, report: Report) {
        let Some(at) = self.inputs.by_id.get(partition).map(|input| &input.at) else { return };
        let lose = |from: i64, to: i64| {
            if from < to {
                self.monitor.lost_to_retention(from.abs_diff(to));
                let loss = format!(
                    "Kafka's retention removed offsets {from} to {} of {at} before they were read: \
                     up to {} records are lost",
                    to - 1,
                    to - from
                );
                warn!("{loss}");
                self.crew.fall_short(loss);
            }
        };
        match report {
            Report::Gap { from, to } => {
                lose(from, to.min(self.member.log_start(at).unwrap_or(from)))
            }
            Report::Expired { from, to } => lose(from, to),
            Report::TopicRecreated => warn!("{at} was re-created: copying it from its start"),
            Report::Truncated { offset } => {
                warn!("Kafka truncated the log of {at}: copying again from offset {offset}");
            }
            Report::Hole { offset } => warn!(
                "Pulsar has later messages of {at} than that of offset {offset}, which was not \
                 found there: sending it again, so it may repeat or come out of order"
            ),
            Report::StoredPastRefusal => warn!(
                "Pulsar may have stored messages of {at} past some that it did not: sending all \
                 unconfirmed ones again, so a few may repeat or come out of order"
            ),
            Report::Rerouted { pulsar_partitions } => {
                info!("routing {at} over {} Pulsar partitions now", pulsar_partitions.max(1));
            }
            Report::Dropped { messages } => {
                self.monitor.dropped(messages as u64);
                warn!(
                    "up to {messages} messages of {at} got no receipt, and ATMOST_ONCE gives them up"
                );
            }
        }
    }
}
