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
            queued_records: (memory / 32 / BYTES_A_RECORD).clamp(100, 20_000),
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
    last_queued: usize,
    /// A fetch that reaches the end of its partition says nothing about larger ones.
    has_seen_end: bool,
}

impl FetchSize {
    pub fn new(buffers: Buffers, largest: usize) -> Self {
        let bytes = (buffers.memory / 768).max(SMALLEST_FETCH).min(largest);
        Self { bytes, largest, budget: buffers.memory / 10, last_queued: 0, has_seen_end: true }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes that `taken` records of `taken_bytes` left the queue, and `queued` remain. Returns
    /// whether the size changed.
    pub fn observe(
        &mut self,
        taken: usize,
        taken_bytes: usize,
        queued: usize,
        is_end: bool,
    ) -> bool {
        let has_landed = taken + queued > std::mem::replace(&mut self.last_queued, queued);
        self.has_seen_end |= is_end;
        if !has_landed || taken == 0 {
            return false;
        }
        let cost = (taken + queued) * (taken_bytes / taken + BYTES_A_RECORD);
        let was_full = !std::mem::replace(&mut self.has_seen_end, is_end);
        let fitting = (self.bytes as f64 * self.budget as f64 / cost as f64) as usize;
        // The next fetch may be under way already, so growth stays well short of what would fit.
        let wanted = match was_full {
            true => fitting.min(self.bytes + self.bytes / 4),
            false => fitting.min(self.bytes),
        };
        let wanted = wanted.max(SMALLEST_FETCH).min(self.largest);
        std::mem::replace(&mut self.bytes, wanted) != wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY: usize = 96 << 20;

    /// Drains 100 fetches of records of these sizes. Returns the last size, and the highest cost
    /// after the first fetch, which is blind.
    fn settle(fetched: usize, unpacked: usize, is_end: bool) -> (usize, usize) {
        let buffers = Buffers::within(MEMORY).paced();
        let (mut size, mut peak) = (FetchSize::new(buffers, buffers.fetch_bytes), 0);
        for fetch in 0..100 {
            let mut queued = size.bytes() / fetched;
            if fetch > 0 {
                peak = peak.max(queued * (unpacked + BYTES_A_RECORD));
            }
            while queued > 0 {
                let taken = queued.min(512);
                queued -= taken;
                size.observe(taken, taken * unpacked, queued, is_end && queued == 0);
            }
        }
        (size.bytes(), peak)
    }

    #[test]
    fn fetches_grow_only_as_far_as_their_records_fit() {
        assert_eq!(settle(1000, 1000, false).0, 4 << 20);
        for (fetched, unpacked) in [(70, 100), (5, 130), (500, 100_000)] {
            let (bytes, peak) = settle(fetched, unpacked, false);
            assert!((MEMORY / 12..MEMORY / 6).contains(&peak), "{bytes} bytes cost {peak}");
        }
    }

    #[test]
    fn fetches_do_not_grow_at_the_end_of_the_log() {
        assert_eq!(settle(100, 100, true).0, 128 << 10);
    }
}
