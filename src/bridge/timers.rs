//! All that depends on the time.

use std::time::{Duration, Instant};

use super::{Bridge, Command, ProducerId};
use crate::model::rules::Rule;

/// How often deadlines are looked at, but for the age of batches.
const SCAN_INTERVAL: Duration = Duration::from_millis(100);
const SLOW_RECEIPT: Duration = Duration::from_secs(5);
/// From when the broker has read the frame, or from its last receipt.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(25);

impl Bridge {
    /// When [`Event::Timeout`](super::Event::Timeout) is due.
    pub fn poll_timeout(&self) -> Instant {
        let batch_due = self.begun.front().and_then(|(_, id)| self.batch_due(*id));
        batch_due.map_or(self.next_scan, |due| due.min(self.next_scan))
    }

    pub(super) fn on_timeout(&mut self) {
        self.seal_due(false);
        if self.now < self.next_scan {
            return;
        }
        self.next_scan = self.now + SCAN_INTERVAL;
        self.targets.iter_mut().for_each(|target| target.forget_old_refusal(self.now));
        self.watch_receipts();
        self.watch_releases();
        self.commit_if_due();
    }

    fn watch_receipts(&mut self) {
        for (id, producer) in self.producers.iter().filter(|(_, it)| !it.in_flight.is_empty()) {
            let silence = self.now - producer.heard_at;
            let has_timed_out = self.now - producer.read_at > RECEIPT_TIMEOUT;
            if has_timed_out && Rule::TimeOutReceipts.holds() {
                self.commands.push_back(Command::TimedOut(id));
            } else if silence > SLOW_RECEIPT {
                self.commands.push_back(Command::AwaitsReceipt(id, silence));
            }
        }
    }

    pub(super) fn throttled(&mut self, id: ProducerId) {
        if let Some(producer) = self.producers.get_mut(id) {
            producer.read_at = self.now;
        }
    }

    fn watch_releases(&mut self) {
        let leaving = self.partitions.iter().filter_map(|(id, it)| Some((id, it.leave_by?)));
        for (id, [receipts_by, commit_by]) in leaving.collect::<Vec<_>>() {
            if self.now > commit_by {
                self.lose(id);
            } else if self.now > receipts_by {
                self.give_up(id);
            }
        }
    }
}
