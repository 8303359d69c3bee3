//! The sink against models of Pulsar and Kafka, over seeded orders of events and faults.
//!
//! `SEED` replays one schedule, and `SCHEDULES` sets how many run.

mod kafka;
mod pulsar;
mod world;

use crate::model::rules::{LIFTED, Rule, seeds};
use world::World;

const RULES: [Rule; 6] = [
    Rule::AcknowledgeAfterReceipt,
    Rule::AcknowledgeAfterCommit,
    Rule::AcknowledgeBeforeOpenChunks,
    Rule::AcknowledgeBeforeSending,
    Rule::SkipStoredPosition,
    Rule::ProveStoredPosition,
];

fn play(seed: u64) -> Result<(), String> {
    World::new(seed).play().map_err(|why| format!("SEED={seed}: {why}"))
}

#[test]
fn every_schedule_keeps_its_guarantee() {
    assert_eq!(seeds(600).try_for_each(play), Ok(()));
}

#[test]
fn each_rule_is_needed() {
    for rule in RULES {
        LIFTED.set(Some(rule));
        assert!((0..2000).any(|seed| play(seed).is_err()), "nothing fails without {rule:?}");
    }
}
