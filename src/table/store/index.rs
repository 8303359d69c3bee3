//! The live index keys among a store's recent changes, in order.

use std::collections::BTreeSet;
use std::ops::Bound;

use fjall::Slice;

/// Keys are put in order only when a scan needs that. A backlog of left rows has none.
#[derive(Default)]
pub(super) struct RecentIndex {
    sorted: BTreeSet<Slice>,
    /// Each with whether it is live, oldest first.
    unsorted: Vec<(Slice, bool)>,
}

impl RecentIndex {
    /// Past `most` changes they are sorted all the same, as one key may change without end.
    pub fn set(&mut self, key: Slice, is_live: bool, most: usize) {
        self.unsorted.push((key, is_live));
        if self.unsorted.len() > most {
            self.sort();
        }
    }

    pub fn after<'a>(&'a mut self, key: &'a [u8]) -> impl Iterator<Item = &'a Slice> {
        self.sort();
        self.sorted.range::<[u8], _>((Bound::Excluded(key), Bound::Unbounded))
    }

    fn sort(&mut self) {
        for (key, is_live) in self.unsorted.drain(..) {
            match is_live {
                true => self.sorted.insert(key),
                false => self.sorted.remove(&key),
            };
        }
    }
}
