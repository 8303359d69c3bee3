//! Two owners of one task against a model of Kafka, over seeded orders of records and faults. Any
//! call to Kafka may crash its caller, lose its answer, or first let the other owner run.
//!
//! To replay one schedule: `SEED=17 cargo test --lib task::simulation::every`. `SCHEDULES` sets how
//! many run.

mod audit;
mod kafka;
mod owner;
mod world;

use crate::model::rules::{self, LIFTED, Rule};

const RULES: [Rule; 7] = [
    Rule::FenceBeforeReading,
    Rule::PositionsWithOutputs,
    Rule::StoreExpires,
    Rule::StoreKeepsEpoch,
    Rule::ReceiptsOnlyGoOn,
    Rule::GroupNotAheadOfState,
    Rule::OutboxHoldsLastPack,
];

#[test]
fn every_schedule_keeps_its_promises() {
    let seeds = rules::seeds(2000);
    let played: Vec<_> = seeds.map(|seed| (seed, world::play(seed))).collect();
    let failures = played.iter().filter_map(|(seed, it)| Some((seed, it.as_ref().err()?)));
    let failures: Vec<_> = failures.map(|(seed, why)| format!("SEED={seed}: {why}")).collect();
    assert!(failures.is_empty(), "{}", failures[..failures.len().min(20)].join("\n"));
    let stopped = played.iter().filter(|(_, it)| *it == Ok(audit::Ending::Stopped)).count();
    assert!(stopped <= played.len().div_ceil(2), "{stopped} schedules ended early");
}

#[test]
fn without_any_one_rule_a_promise_breaks() {
    let is_needed = |rule: &Rule| {
        let play = |seed, lifted| {
            LIFTED.set(lifted);
            world::play(seed)
        };
        let breaks = |seed| Some((seed, play(seed, Some(*rule)).err()?));
        let found = (0..20_000).filter_map(breaks).find(|(seed, _)| play(*seed, None).is_ok());
        found.inspect(|(seed, why)| println!("without {rule:?}, seed {seed}: {why}")).is_some()
    };
    let needless: Vec<_> = RULES.iter().filter(|rule| !is_needed(rule)).collect();
    assert!(needless.is_empty(), "nothing breaks without {needless:?}");
}
