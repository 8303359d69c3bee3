//! How much a consumer may hold, and the fetch size that keeps it to that.

/// What librdkafka allocates beside a record's own bytes.
const BYTES_A_RECORD: usize = 400;
const SMALLEST_FETCH: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffers {
    memory: usize,
    /// No fetch starts while the queue holds more than one of these.
    pub(super) queued_bytes: usize,
    pub(super) queued_records: usize,
    pub(super) fetch_bytes: usize,
}

impl Buffers {
    /// A fetch is counted compressed and lands whole on a queue that may be nearly full, so it
    /// gets a small share. More than these caps buys no speed, even over a distance.
    pub fn within(memory: usize) -> Self {
        Self {
            memory,
            queued_bytes: (memory / 24).clamp(32 << 10, 8 << 20),
            queued_records: (memory / 18 / BYTES_A_RECORD).clamp(100, 20_000),
            fetch_bytes: (memory / 96).clamp(SMALLEST_FETCH, 16 << 20),
        }
    }

    /// With room for the larger fetches that a [`FetchSize`] may find safe.
    pub(super) fn paced(self) -> Self {
        Self { fetch_bytes: self.fetch_bytes * 4, ..self }
    }
}

/// Finds the largest fetch that fits in memory. A fetched byte becomes two when records are large
/// and random, and hundreds when they are small or compress well, and only records show which.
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
    taken_cost: usize,
    /// A fetch that reaches the end of its partition says nothing about larger ones.
    has_seen_end: bool,
}

impl FetchSize {
    pub fn new(buffers: Buffers, largest: usize) -> Self {
        let bytes = (buffers.memory / 768).max(SMALLEST_FETCH).min(largest);
        Self { bytes, largest, budget: buffers.memory / 8, trial: Trial::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes that `taken` records of `taken_bytes` left the queue, and `queued` remain. Returns
    /// whether the size changed: down at once, and up only after a whole trial.
    pub fn observe(
        &mut self,
        taken: usize,
        taken_bytes: usize,
        queued: usize,
        is_end: bool,
    ) -> bool {
        let Some(record_bytes) = taken_bytes.checked_div(taken) else { return false };
        let record_cost = record_bytes + BYTES_A_RECORD;
        let trial = &mut self.trial;
        let allowed_for = trial.highest_cost.max(self.budget);
        trial.highest_cost = trial.highest_cost.max((taken + queued) * record_cost);
        trial.taken_cost += taken * record_cost;
        trial.has_seen_end |= is_end;

        let factor = if trial.highest_cost > allowed_for {
            allowed_for as f64 / trial.highest_cost as f64
        } else if trial.taken_cost > 2 * trial.highest_cost.min(2 * self.budget) {
            let Trial { highest_cost, has_seen_end, .. } = std::mem::take(trial);
            let most = if has_seen_end { 1.0 } else { 1.25 };
            (self.budget as f64 / highest_cost as f64).clamp(1.0, most)
        } else {
            return false;
        };
        let wanted = ((self.bytes as f64 * factor) as usize).max(SMALLEST_FETCH).min(self.largest);
        std::mem::replace(&mut self.bytes, wanted) != wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY: usize = 96 << 20;

    /// Drains 100 fetches of records of these sizes. Each lands in four parts, with a helping taken
    /// between them, and the next is asked for as it ends. Returns the last size, and the highest
    /// cost after the first two fetches. Those are blind, and must only fit the headroom.
    fn settle(fetched: usize, unpacked: usize, is_end: bool) -> (usize, usize) {
        let buffers = Buffers::within(MEMORY).paced();
        let (mut size, mut peak) = (FetchSize::new(buffers, buffers.fetch_bytes), 0);
        let mut asked = size.bytes();
        for fetch in 0..100 {
            let cost = asked / fetched * (unpacked + BYTES_A_RECORD);
            match fetch {
                0 | 1 => assert!(cost < MEMORY / 3, "a blind fetch costs {cost}"),
                _ => peak = peak.max(cost),
            }
            let (part, mut parts, mut queued) = (asked / fetched / 4, 4, 0);
            while parts + queued > 0 {
                if parts > 0 {
                    (parts, queued, asked) = (parts - 1, queued + part, size.bytes());
                }
                let taken = if parts > 0 { (part / 8).clamp(1, 512) } else { queued.min(512) };
                queued -= taken;
                size.observe(taken, taken * unpacked, queued, is_end && parts + queued == 0);
            }
        }
        (size.bytes(), peak)
    }

    #[test]
    fn fetches_grow_only_as_far_as_their_records_fit() {
        assert_eq!(settle(1000, 1000, false).0, 4 << 20);
        for (fetched, unpacked) in [(70, 100), (5, 130), (500, 100_000)] {
            let (bytes, peak) = settle(fetched, unpacked, false);
            assert!((MEMORY / 10..MEMORY / 6).contains(&peak), "{bytes} bytes cost {peak}");
        }
    }

    #[test]
    fn one_huge_record_does_not_keep_fetches_small() {
        let mut size = FetchSize::new(Buffers::within(MEMORY), 4 << 20);
        let first = size.bytes();
        size.observe(512, 20 << 20, 10_000, false);
        assert!(size.bytes() < first);
        for _ in 0..400 {
            size.observe(512, 512 * 100, 1000, false);
        }
        assert!(size.bytes() > first);
    }

    #[test]
    fn fetches_do_not_grow_at_the_end_of_the_log() {
        assert_eq!(settle(100, 100, true).0, 128 << 10);
    }
}
