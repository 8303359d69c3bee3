//! How much a consumer may hold, and the fetch size that keeps it to that.

/// What librdkafka allocates beside a record's own bytes.
const BYTES_A_RECORD: usize = 400;
/// The least that librdkafka takes. A broker sends its first batch whole, whatever is asked.
pub(super) const SMALLEST_FETCH: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffers {
    memory: usize,
    /// No fetch starts while the records that wait cost this much.
    pub(super) queued_bytes: usize,
    pub(super) largest_fetch: usize,
}

impl Buffers {
    /// A fetch is counted compressed and lands whole on a queue that may be nearly full, so it
    /// gets a small share. More than these caps buys no speed, even over a distance.
    pub fn within(memory: usize) -> Self {
        Self {
            memory,
            queued_bytes: (memory / 14).clamp(64 << 10, 12 << 20),
            largest_fetch: (memory / 24).clamp(64 << 10, 64 << 20),
        }
    }
}

/// The memory that so many records of so many bytes in all take.
pub(super) fn cost((records, bytes): (usize, usize)) -> usize {
    bytes + records * BYTES_A_RECORD
}

/// Finds the largest fetch that fits in memory. A fetched byte becomes two when records are large
/// and random, and thousands when they compress well, and only records show which. So it starts
/// with one batch, and grows only while fetches may be what holds the reader back.
#[derive(Debug)]
pub(super) struct FetchSize {
    bytes: usize,
    largest: usize,
    /// What the queue may cost once a fetch has landed on it.
    budget: usize,
    trial: Trial,
}

/// What the current size has led to. A fetch lands batch by batch while records are being taken,
/// and the next may be under way already, so no one look at the queue shows what a size costs.
#[derive(Debug, Default)]
struct Trial {
    highest_cost: usize,
    landed_cost: usize,
}

impl FetchSize {
    pub fn new(buffers: Buffers, largest: usize) -> Self {
        let budget = (buffers.memory / 8).max(2 * buffers.queued_bytes).min(24 << 20);
        Self { bytes: SMALLEST_FETCH, largest, budget, trial: Trial::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes that records of `landed_cost` have come, and that all that wait cost `waiting_cost`.
    /// Returns whether the size changed: down at once, and up only after a whole trial.
    pub fn observe(&mut self, landed_cost: usize, waiting_cost: usize) -> bool {
        let trial = &mut self.trial;
        let allowed_for = trial.highest_cost.max(self.budget);
        trial.highest_cost = trial.highest_cost.max(waiting_cost);
        trial.landed_cost += landed_cost;

        let factor = if trial.highest_cost > allowed_for {
            allowed_for as f64 / trial.highest_cost as f64
        } else if trial.landed_cost > 2 * trial.highest_cost.min(2 * self.budget) {
            let Trial { highest_cost, .. } = std::mem::take(trial);
            let room = self.budget as f64 / highest_cost as f64;
            match highest_cost < self.bytes {
                // No fetch was full, so this says nothing about larger ones.
                true => 1.0,
                false => (room / 2.0).clamp(room.clamp(1.0, 1.25), 8.0),
            }
        } else {
            return false;
        };
        let wanted = ((self.bytes as f64 * factor) as usize).min(self.largest).max(SMALLEST_FETCH);
        std::mem::replace(&mut self.bytes, wanted) != wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY: usize = 96 << 20;

    /// Drains 100 fetches of records of these sizes, of which the log has `most` at a time. Each
    /// lands in four parts, with some taken between them, and the next is asked for as it ends.
    /// Returns the last size, and the highest cost.
    fn settle(fetched: usize, unpacked: usize, most: usize) -> (usize, usize) {
        let buffers = Buffers::within(MEMORY);
        let (mut size, mut peak) = (FetchSize::new(buffers, buffers.largest_fetch), 0);
        let (mut asked, record_cost) = (size.bytes(), cost((1, unpacked)));
        for _ in 0..100 {
            let (mut to_land, mut waiting) = ((asked / fetched).clamp(1, most), 0);
            peak = peak.max(to_land * record_cost);
            let part = to_land.div_ceil(4);
            while to_land > 0 {
                let landed = part.min(to_land);
                (to_land, waiting, asked) = (to_land - landed, waiting + landed, size.bytes());
                size.observe(landed * record_cost, waiting * record_cost);
                waiting -= part / 8;
            }
        }
        (size.bytes(), peak)
    }

    #[test]
    fn fetches_grow_only_as_far_as_their_records_fit() {
        assert_eq!(settle(1000, 1000, usize::MAX).0, 4 << 20);
        for (fetched, unpacked) in [(70, 100), (5, 130), (500, 100_000), (122, 900_000)] {
            let (bytes, peak) = settle(fetched, unpacked, usize::MAX);
            assert!((MEMORY / 10..MEMORY / 5).contains(&peak), "{bytes} bytes cost {peak}");
        }
    }

    #[test]
    fn one_huge_record_does_not_keep_fetches_small() {
        let mut size = FetchSize::new(Buffers::within(MEMORY), 4 << 20);
        size.observe(20 << 20, 400 << 20);
        for _ in 0..400 {
            size.observe(256_000, 750_000);
        }
        assert!(size.bytes() > 128 << 10);
    }

    #[test]
    fn fetches_do_not_grow_at_the_end_of_the_log() {
        assert!(settle(100, 100, 10).0 <= 64 << 10);
    }
}
