//! The one back-off.

use std::time::Duration;

/// Delays that double up to a limit. Each is cut by up to half at random, so that operations which
/// failed together do not all try again together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    attempts: u32,
}

impl Default for Backoff {
    /// Suits a request to a server.
    fn default() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(5))
    }
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, attempts: 0 }
    }

    /// How long to wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        self.attempts = self.attempts.saturating_add(1);
        self.delay_after(self.attempts)
    }

    /// For a caller that counts failures itself. None gives no delay.
    pub fn delay_after(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let doubled = self.first.saturating_mul(2u32.saturating_pow(doublings));
        doubled.min(self.longest).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limit() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(10));
        for most in [2, 4, 8].into_iter().chain([10; 100]).map(Duration::from_secs) {
            assert!((most / 2..=most).contains(&backoff.next_delay()));
        }
    }
}
