//! A task's bad records in a row. They are stored with its positions, so a restart passes no more.

use std::collections::BTreeMap;

use super::TaskCheckpoint;
use crate::model::{Handling, Streak};
use crate::table::codec::Encode;
use crate::table::{Plan, StateKey, Store, StoreError};

/// A feed and a partition.
type Input = (usize, i32);

#[derive(Default)]
pub struct Streaks {
    /// Of the inputs whose last record was bad, and was passed.
    by_input: BTreeMap<Input, Streak>,
    has_changed: bool,
}

impl Streaks {
    pub fn load(store: &Store, checkpoint: &TaskCheckpoint) -> Result<Self, StoreError> {
        let Some(entry) = store.get(&StateKey::streaks())? else { return Ok(Self::default()) };
        let stored: Vec<(Input, u32)> = entry.reader().list(|streak| {
            let input = (streak.narrow()?, streak.narrow()?);
            Ok((input, streak.narrow()?))
        })?;
        let resume = |((feed, partition), length): (Input, u32)| {
            let cursor = checkpoint.feeds.get(feed)?.cursors.get(&partition)?;
            Some(((feed, partition), Streak::before(cursor.next_offset, length)))
        };
        Ok(Self { by_input: stored.into_iter().filter_map(resume).collect(), has_changed: false })
    }

    pub fn save(&mut self, store: &mut Store) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        store.put(&StateKey::streaks(), |out| {
            out.put_number(self.by_input.len() as u64);
            for (&(feed, partition), streak) in &self.by_input {
                out.put_signed(feed as i64);
                out.put_signed(partition.into());
                out.put_signed(streak.length().into());
            }
        });
    }

    /// What becomes of the bad record at `offset`. It is counted if it is passed.
    pub fn meet(&mut self, input: Input, offset: i64, plan: &Plan) -> Handling {
        let longer = self.by_input.get(&input).copied().unwrap_or_default().with(offset, 0);
        let handling = plan.errors.handling(longer.length(), plan.max_consecutive);
        if plan.max_consecutive.is_some()
            && matches!(handling, Handling::Skipped | Handling::DeadLettered)
        {
            self.by_input.insert(input, longer);
            self.has_changed = true;
        }
        handling
    }

    /// At a good record.
    pub fn end(&mut self, input: Input) {
        self.has_changed |= !self.by_input.is_empty() && self.by_input.remove(&input).is_some();
    }
}
