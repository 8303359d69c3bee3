//! When to believe that a registry lacks a schema.
//!
//! A node answers from its own copy of the registry's log, which can lag, so a miss is asked again
//! for a while. But records that are not Confluent's at all can name any number of ids, and these
//! must neither each take that long nor flood the registry.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::{Query, SchemaId};

const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// A wait that ends in a miss is paid from a budget, and may take half of what is left.
const FULL_BUDGET: Duration = LONGEST_WAIT.saturating_mul(2);
/// The budget regains a second in this many, which bounds the share of time spent waiting.
const REFILL_RATIO: u32 = 4;
/// Between any two misses. Each is up to two requests, and Confluent Cloud allows 75 a second.
const SPACING: Duration = Duration::from_millis(40);
/// Registries count their ids up. Random bytes seldom give one this near to those in use.
const NEAR: i32 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Misses {
    /// By subject, and by whether the id is likely. Garbage so leaves real ids their whole wait.
    budgets: HashMap<(String, bool), Budget>,
    highest_found: i32,
    next_turn: Option<Instant>,
}

#[derive(Debug)]
struct Budget {
    left: Duration,
    at: Instant,
}

impl Misses {
    pub(super) fn found(&mut self, query: &Query) {
        if let Some(SchemaId::Number(number)) = query.id {
            self.highest_found = self.highest_found.max(number);
        }
    }

    /// For how long `query` is asked again after its first miss.
    pub(super) fn wait_for(&mut self, query: &Query, now: Instant) -> Duration {
        match query.id {
            Some(_) => self.budget(query, now).left / 2,
            // A subject may well have no version, and no record is bad for that.
            None => Duration::ZERO,
        }
    }

    pub(super) fn believed(&mut self, query: &Query, waited: Duration, now: Instant) {
        let budget = self.budget(query, now);
        budget.left = budget.left.saturating_sub(waited);
    }

    /// How long a fetch that has just missed must pause before it goes on.
    pub(super) fn take_turn(&mut self, now: Instant) -> Duration {
        let turn = self.next_turn.map_or(now, |turn| turn.max(now));
        self.next_turn = Some(turn + SPACING);
        turn - now
    }

    fn budget(&mut self, query: &Query, now: Instant) -> &mut Budget {
        let is_likely = match query.id {
            Some(SchemaId::Number(number)) => number <= self.highest_found.saturating_add(NEAR),
            Some(SchemaId::Guid(_) | SchemaId::Glue(_)) | None => true,
        };
        let budget = self.budgets.entry((query.subject.clone(), is_likely));
        let budget = budget.or_insert(Budget { left: FULL_BUDGET, at: now });
        let regained = now.saturating_duration_since(budget.at) / REFILL_RATIO;
        *budget = Budget { left: FULL_BUDGET.min(budget.left + regained), at: now };
        budget
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(subject: &str, id: i32) -> Query {
        Query { subject: subject.into(), id: Some(SchemaId::Number(id)) }
    }

    #[test]
    fn garbage_uses_up_only_its_own_wait_and_only_for_a_while() {
        let (mut misses, start) = (Misses::default(), Instant::now());
        let mut now = start;
        for id in 0..1000 {
            let garbage = query("a", i32::MAX - id);
            let wait = misses.wait_for(&garbage, now);
            now += wait;
            misses.believed(&garbage, wait, now);
        }
        assert!(now - start < FULL_BUDGET * 2);
        assert_eq!(misses.wait_for(&query("a", 100_001), now), LONGEST_WAIT);
        assert_eq!(misses.wait_for(&query("b", i32::MAX), now), LONGEST_WAIT);
        let later = now + FULL_BUDGET * REFILL_RATIO;
        assert_eq!(misses.wait_for(&query("a", i32::MAX), later), LONGEST_WAIT);
    }
}
