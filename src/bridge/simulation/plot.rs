//! What a seed decides before anything happens: settings, the faults in play, and so the promises.

use fastrand::Rng;

use crate::model::Guarantee;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    /// An instance stops for a while, and its group may give its partitions away.
    Stall,
    Rebalance,
    /// A revoked partition runs out of patience.
    GiveUp,
    /// A commit fails, or is stored and reported as failed.
    FailCommit,
    /// A producer's connection ends, with frames or receipts on it.
    Cut,
    /// A Pulsar partition loses what it has not persisted, so its marks fall.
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

const HARMLESS: [Fault; 13] = [
    Fault::Crash,
    Fault::Stall,
    Fault::Rebalance,
    Fault::GiveUp,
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

#[derive(Debug)]
pub struct Plot {
    pub guarantee: Guarantee,
    pub faults: Vec<Fault>,
    pub splits_records: bool,
    pub peeks: bool,
    pub has_chunks: bool,
    pub has_bad_records: bool,
    /// A bad record may be good when it is read again, and the reverse.
    pub verdicts_change: bool,
    /// The topic refuses a frame of more messages, which no producer is told.
    pub frame_limit: usize,
    pub deduplicates: bool,
    /// Instances ask now and then for many frames in flight, as they do for batches of one key.
    pub pipelines: bool,
}

impl Plot {
    pub fn new(dice: &mut Rng) -> Self {
        let guarantee = match dice.u8(..10) {
            0 => Guarantee::AtMostOnce,
            1 | 2 => Guarantee::AtLeastOnce,
            _ => Guarantee::EffectivelyOnce,
        };
        let mut faults: Vec<_> = HARMLESS.into_iter().filter(|_| dice.bool()).collect();
        match dice.u8(..12) {
            0 => faults.push(Fault::Reset),
            1 => faults.push(Fault::Recreate),
            2 => faults.extend([Fault::Truncate, Fault::Crash]),
            3 => faults.push(Fault::ChangeRouting),
            // Only the instance that sees either of these can act on it, so it must live to do so.
            4 => faults = vec![Fault::RecreateUnannounced, Fault::Cut, Fault::Unload],
            _ => {}
        }
        let has_bad_records = dice.bool();
        Self {
            guarantee,
            faults,
            splits_records: dice.u8(..3) == 0,
            peeks: dice.u8(..4) == 0,
            has_chunks: dice.u8(..3) == 0,
            has_bad_records,
            pipelines: guarantee == Guarantee::EffectivelyOnce && dice.u8(..3) == 0,
            verdicts_change: has_bad_records && dice.bool(),
            frame_limit: if dice.u8(..3) == 0 { dice.usize(1..4) } else { usize::MAX },
            deduplicates: dice.u8(..if guarantee == Guarantee::EffectivelyOnce { 40 } else { 2 })
                != 0,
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
        self.pipelines && (self.refuses_at_random() || self.verdicts_change)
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
                !self.permits_repeats() && !self.verdicts_change && !self.refuses_at_random()
            }
            Guarantee::EffectivelyOnce => self.promises_no_repeats(),
        }
    }
}
