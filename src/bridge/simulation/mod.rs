//! The state machine against models of Kafka and Pulsar, over seeded orders of events and faults.
//!
//! To replay one schedule with a trace:
//! `SEED=17 cargo test --lib simulation::every -- --nocapture`. `SCHEDULES` sets how many run.

mod audit;
mod instance;
mod kafka;
mod messages;
mod plot;
mod pulsar;
mod world;

use fastrand::Rng;

use crate::model::rules::{self, LIFTED, Rule};
use plot::Plot;
use world::World;

const RULES: [Rule; 28] = [
    Rule::CommitAfterReceipt,
    Rule::OneFrameInFlight,
    Rule::CommitBeforePipelining,
    Rule::ReadBackPipelined,
    Rule::LargerFrameAlone,
    Rule::ChunkAlone,
    Rule::ClaimBeforeSending,
    Rule::DropWhenLost,
    Rule::RenewOnOtherOffset,
    Rule::RenewOnOtherTopic,
    Rule::RenewOnOtherFingerprint,
    Rule::RenewAtHole,
    Rule::RenewOnRewoundLog,
    Rule::RenewOnEpochInLane,
    Rule::CommitBeforeNewEpoch,
    Rule::KeepCountUntilPastLanes,
    Rule::RecountBeforeShrinking,
    Rule::SkipDuplicates,
    Rule::ProveSkippedRecords,
    Rule::BarrierBetweenSides,
    Rule::EarlyChunksKeepLastId,
    Rule::ProveDeduplication,
    Rule::CommitBeforeSending,
    Rule::ParkWaitingRecords,
    Rule::PauseLongWait,
    Rule::ShareBudget,
    Rule::CommitFailsAlone,
    Rule::TimeOutReceipts,
];

/// Returns how many messages were skipped below a last sequence id.
fn play(seed: u64, traces: bool) -> Result<usize, String> {
    let played = std::panic::catch_unwind(|| World::new(seed, traces).play());
    played
        .unwrap_or_else(|_| Err("it panicked".into()))
        .map_err(|why| format!("SEED={seed}: {why}"))
}

#[test]
fn every_schedule_keeps_its_promises() {
    let seeds = rules::seeds(10_000);
    let schedules = seeds.end - seeds.start;
    let (mut replayed, mut failures) = (0, Vec::new());
    for seed in seeds {
        match play(seed, schedules == 1) {
            Ok(skipped) => replayed += skipped,
            Err(why) => failures.push(why),
        }
    }
    assert!(failures.is_empty(), "{}", failures[..failures.len().min(20)].join("\n"));
    assert!(replayed as u64 >= schedules / 10, "the faults caused only {replayed} replays");
}

#[test]
fn without_any_one_rule_a_promise_breaks() {
    let mut needless = Vec::new();
    for rule in RULES {
        // A panic would not show that the audit can see the harm, so none is caught.
        let play = |seed, lifted| {
            LIFTED.set(lifted);
            World::new(seed, false).play()
        };
        let breaks = |seed| play(seed, Some(rule)).err().filter(|_| play(seed, None).is_ok());
        let may_need = |seed: &u64| Plot::new(&mut Rng::with_seed(*seed), false).may_need(rule);
        let mut seeds = (0..).filter(may_need).take(3000).enumerate();
        match seeds.find_map(|(tries, seed)| Some((tries, seed, breaks(seed)?))) {
            Some((tries, seed, why)) => {
                println!("without {rule:?}, seed {seed}, try {tries}: {why}")
            }
            None => needless.push(rule),
        }
    }
    assert!(needless.is_empty(), "nothing breaks without {needless:?}");
}
