//! What a seed decides before anything happens: settings, the faults in play, and so the promises.

use std::time::Duration;

use fastrand::Rng;

use super::messages::MESSAGE_BYTES;
use crate::bridge::{Amount, Limits, Settings};
use crate::model::rules::Rule;
use crate::model::{Batching, Guarantee};
use crate::wire::{Compression, KeyHash, Routing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    /// An instance stops for a while, and its group may give its partitions away.
    Stall,
    Rebalance,
    /// A revoked partition has next to no time for its receipts.
    GiveUp,
    /// A broker stops answering one producer, and keeps its connection.
    Deafen,
    /// A commit fails, or is stored and reported as failed.
    FailCommit,
    /// A producer's connection ends, with frames or receipts on it.
    Cut,
    /// A Pulsar partition loses what it has not persisted, so its last sequence ids fall.
    Unload,
    AddPulsarPartition,
    Election,
    Retention,
    /// The reader doubts a gap in the log, and has the partition read again.
    DoubtGap,
    /// The broker refuses one frame for its checksum, and stores those behind it.
    Corrupt,
    /// The topic's size limit falls, with the same effect on larger frames.
    LowerLimit,
    // Each of the rest permits repeats.
    Reset,
    Recreate,
    /// A broker without topic ids or leader epochs gives a shorter log than before.
    RecreateUnannounced,
    Truncate,
    ChangeRouting,
}

const HARMLESS: [Fault; 14] = [
    Fault::Crash,
    Fault::Stall,
    Fault::Rebalance,
    Fault::GiveUp,
    Fault::Deafen,
    Fault::FailCommit,
    Fault::Cut,
    Fault::Unload,
    Fault::AddPulsarPartition,
    Fault::Election,
    Fault::Retention,
    Fault::DoubtGap,
    Fault::Corrupt,
    Fault::LowerLimit,
];

/// What holds the second Kafka partition until the first has been copied to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    /// Its next record waits, as for a schema registry.
    Record,
    /// Its target stores nothing, and seems only slow to read, so that no time-out ends the wait.
    Target,
    /// Kafka fails its commits.
    Commits,
}

#[derive(Debug)]
pub struct Plot {
    pub traces: bool,
    pub settings: Settings,
    /// Each Kafka partition has a target of its own.
    pub has_second_target: bool,
    pub stuck: Option<Stuck>,
    pub has_schemas: bool,
    pub guarantee: Guarantee,
    pub faults: Vec<Fault>,
    pub peeks: bool,
    pub has_chunks: bool,
    pub has_bad_records: bool,
    /// A bad record may be good when it is read again, and the reverse.
    pub badness_changes: bool,
    /// The topic refuses a larger frame, which no producer is told.
    pub frame_limit: usize,
    pub deduplicates: bool,
    /// So frames that cannot grow, such as those of one key, are pipelined.
    pub may_read_back: bool,
}

impl Plot {
    pub fn new(rng: &mut Rng, traces: bool) -> Self {
        let guarantee = match rng.u8(..10) {
            0 => Guarantee::AtMostOnce,
            1 | 2 => Guarantee::AtLeastOnce,
            _ => Guarantee::EffectivelyOnce,
        };
        let mut faults: Vec<_> = HARMLESS.into_iter().filter(|_| rng.bool()).collect();
        match rng.u8(..12) {
            0 => faults.push(Fault::Reset),
            1 => faults.push(Fault::Recreate),
            2 => faults.extend([Fault::Truncate, Fault::Crash]),
            3 => faults.push(Fault::ChangeRouting),
            // Only the instance that sees either of these can act on it, so it must live to do so.
            4 => faults = vec![Fault::RecreateUnannounced, Fault::Cut, Fault::Unload],
            _ => {}
        }
        let has_bad_records = rng.bool();
        let batching = Batching {
            max_delay: Duration::from_millis(rng.u64(..400)),
            max_messages: (rng.u8(..4) == 0).then(|| rng.usize(1..6)),
            max_bytes: None,
            key_based: Some(rng.u8(..4) == 0),
        };
        let settings = Settings {
            guarantee,
            splits_records: rng.u8(..3) == 0,
            pins_partition_count: false,
            routing: Routing::Key(KeyHash::Murmur3),
            batching: (rng.u8(..6) != 0).then_some(batching),
            chunking: true,
            compression: Compression::None,
            is_compression_chosen: false,
        };
        let stuck = [Stuck::Record, Stuck::Target, Stuck::Commits].get(rng.usize(..12)).copied();
        Self {
            traces,
            settings,
            has_second_target: stuck == Some(Stuck::Target) || rng.u8(..4) == 0,
            stuck,
            has_schemas: rng.u8(..4) == 0,
            guarantee,
            faults,
            peeks: rng.u8(..4) == 0,
            has_chunks: rng.u8(..3) == 0,
            has_bad_records,
            may_read_back: guarantee == Guarantee::EffectivelyOnce && rng.bool(),
            badness_changes: has_bad_records && rng.bool(),
            frame_limit: if rng.u8(..3) == 0 { frame_limit(rng) } else { usize::MAX },
            deduplicates: rng.u8(..if guarantee == Guarantee::EffectivelyOnce { 40 } else { 2 })
                != 0,
        }
    }

    /// Small, so that a few records fill a batch and the budget.
    pub fn limits(&self, rng: &mut Rng) -> Limits {
        let amount = |messages| Amount { messages, bytes: (messages + 1) * MESSAGE_BYTES };
        Limits {
            budget: amount(rng.usize(2..30)),
            full_batch: amount(rng.usize(1..6)),
            short_frames: rng.usize(..3),
            compression_job_bytes: rng.usize(..4) * MESSAGE_BYTES,
            commit_interval: Duration::from_millis(rng.u64(100..2000)),
        }
    }

    /// False where lifting `rule` is very unlikely to show, so that the search skips the schedule.
    pub fn may_need(&self, rule: Rule) -> bool {
        let has_short_frames = self.settings.batching.is_none_or(|it| it.key_based == Some(true));
        let pipelines = self.may_read_back && has_short_frames && self.has(Fault::Corrupt);
        let deduplicates = self.guarantee == Guarantee::EffectivelyOnce;
        match rule {
            Rule::CommitBeforePipelining => pipelines && self.has(Fault::Crash),
            Rule::ReadBackPipelined | Rule::RenewAtHole => pipelines,
            Rule::ChunkAlone => pipelines && self.has_chunks,
            Rule::LargerFrameAlone => self.frame_limit < usize::MAX,
            Rule::RenewOnOtherOffset => self.has(Fault::Reset),
            Rule::RenewOnOtherTopic => self.has(Fault::Recreate),
            Rule::RenewOnOtherFingerprint => self.has(Fault::ChangeRouting),
            Rule::RenewOnEpochInLane | Rule::CommitBeforeNewEpoch => self.has(Fault::Truncate),
            Rule::KeepCountUntilPastLanes | Rule::RecountBeforeShrinking => {
                self.has(Fault::AddPulsarPartition)
            }
            Rule::ProveSkippedRecords => deduplicates && self.has(Fault::Unload),
            Rule::BarrierBetweenSides => deduplicates && self.badness_changes,
            Rule::EarlyChunksKeepLastId => {
                deduplicates && self.has_chunks && self.has(Fault::Unload)
            }
            Rule::CommitBeforeSending => self.guarantee == Guarantee::AtMostOnce,
            Rule::ParkWaitingRecords | Rule::PauseLongWait => self.stuck.is_some(),
            Rule::ShareBudget => self.stuck == Some(Stuck::Target),
            Rule::CommitFailsAlone => self.stuck == Some(Stuck::Commits),
            _ => self.stuck.is_none(),
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    fn permits_repeats(&self) -> bool {
        self.faults.iter().any(|fault| !HARMLESS.contains(fault))
    }

    fn refuses_at_random(&self) -> bool {
        self.has(Fault::Corrupt) || self.has(Fault::LowerLimit)
    }

    /// A record that was a dead letter and is good now looks like a hole too.
    fn may_leave_holes(&self) -> bool {
        self.may_read_back && (self.refuses_at_random() || self.badness_changes)
    }

    pub fn promises_no_loss(&self) -> bool {
        self.guarantee != Guarantee::AtMostOnce
    }

    pub fn promises_no_repeats(&self) -> bool {
        match self.guarantee {
            Guarantee::AtLeastOnce => false,
            Guarantee::EffectivelyOnce => !self.permits_repeats() && !self.may_leave_holes(),
            Guarantee::AtMostOnce => ![Fault::Reset, Fault::Recreate, Fault::RecreateUnannounced]
                .iter()
                .any(|it| self.has(*it)),
        }
    }

    /// Of first copies.
    pub fn promises_order(&self) -> bool {
        match self.guarantee {
            Guarantee::AtMostOnce => false,
            Guarantee::AtLeastOnce => {
                !self.permits_repeats() && !self.badness_changes && !self.refuses_at_random()
            }
            Guarantee::EffectivelyOnce => self.promises_no_repeats(),
        }
    }
}

/// For one to three messages.
pub fn frame_limit(rng: &mut Rng) -> usize {
    rng.usize(1..4) * MESSAGE_BYTES + MESSAGE_BYTES / 2
}
