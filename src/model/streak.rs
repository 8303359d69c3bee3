//! Bad records in a row in one partition, for `errors.maxConsecutive`.

/// It is told only of bad records, so a good one costs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Streak {
    length: u32,
    first: i64,
    /// The offset after its last record.
    end: i64,
}

impl Streak {
    /// The one that a commit at `offset` tells of.
    pub fn before(offset: i64, length: u32) -> Self {
        Self { length, first: offset - i64::from(length), end: offset }
    }

    pub fn length(self) -> u32 {
        self.length
    }

    /// With the bad record at `offset`. `taken_until` is the offset after the record before it.
    pub fn with(self, offset: i64, taken_until: i64) -> Self {
        match self.length > 0 && taken_until <= self.end && offset >= self.end {
            true => Self { length: self.length.saturating_add(1), end: offset + 1, ..self },
            false => Self { length: 1, first: offset, end: offset + 1 },
        }
    }

    /// How many of its records come just before `offset`, at most.
    pub fn length_at(self, offset: i64, taken_until: i64) -> u32 {
        let is_broken = offset > self.end && taken_until > self.end;
        let before = u32::try_from((offset - self.first).max(0)).unwrap_or(u32::MAX);
        if is_broken { 0 } else { self.length.min(before) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_good_record_ends_it_and_a_gap_or_a_restart_does_not() {
        let two = Streak::default().with(5, 5).with(9, 6);
        assert_eq!([5, 6, 10, 12].map(|offset| two.length_at(offset, 10)), [0, 1, 2, 2]);
        assert_eq!((two.length_at(11, 11), two.with(11, 11).length), (0, 1));
        let resumed = Streak::before(10, 2).with(10, 0);
        assert_eq!(resumed.length(), 3);
    }
}
