//! `rateLimit`. A thread reads first and pays after, so a record of any size gets through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::{RateLimit, Record};

/// A thread pays this often a second at most, so that the lock and the clock cost nothing.
const PAYMENTS_A_SECOND: u64 = 50;
/// Time that went unused is made up for this long, as a thread may be late.
const GRACE: Duration = Duration::from_millis(250);
/// For this long after a wait, the limit counts as the reason why records are not read.
const BINDING_TIME: Duration = Duration::from_secs(1);

/// What all threads of a connector draw on.
pub struct Throttle {
    limit: RateLimit,
    /// The time up to which the rate has been used.
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(limit: RateLimit, now: Instant) -> Self {
        Self { limit, paid_until: now.into() }
    }

    fn a_second(&self) -> u64 {
        let (RateLimit::Records(amount) | RateLimit::Bytes(amount)) = self.limit;
        amount
    }

    /// Returns when the payer may read on.
    fn pay(&self, amount: u64, now: Instant) -> Instant {
        let paid_until = &mut *self.paid_until.lock();
        let start = now.checked_sub(GRACE).unwrap_or(now).max(*paid_until);
        *paid_until = start + Duration::from_secs_f64(amount as f64 / self.a_second() as f64);
        *paid_until
    }
}

/// One thread's account.
pub struct Allowance {
    throttle: Option<Arc<Throttle>>,
    owed: u64,
    /// The end of its latest wait, and whether that may still lie ahead.
    wait: Option<(Instant, bool)>,
}

impl Allowance {
    pub fn new(throttle: Option<Arc<Throttle>>) -> Self {
        Self { throttle, owed: 0, wait: None }
    }

    #[inline]
    pub fn spend(&mut self, record: &Record) {
        self.spend_bytes(|| record.size());
    }

    /// For one record of that size.
    #[inline]
    pub fn spend_bytes(&mut self, size: impl FnOnce() -> usize) {
        let Some(throttle) = &self.throttle else { return };
        self.owed += match throttle.limit {
            RateLimit::Records(_) => 1,
            RateLimit::Bytes(_) => size() as u64,
        };
        if self.owed > throttle.a_second() / PAYMENTS_A_SECOND {
            let now = Instant::now();
            let until = throttle.pay(std::mem::take(&mut self.owed), now);
            self.wait = (until > now).then_some((until, true)).or(self.wait);
        }
    }

    /// `None` if the thread may read now.
    #[inline]
    pub fn resumes_at(&mut self) -> Option<Instant> {
        let (until, is_ahead) = self.wait.as_mut()?;
        *is_ahead = *is_ahead && *until > Instant::now();
        is_ahead.then_some(*until)
    }

    /// Whether the limit is what holds the thread back.
    pub fn is_binding(&self) -> bool {
        self.wait.is_some_and(|(until, _)| until.elapsed() < BINDING_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payers_share_the_rate_and_idle_time_is_not_saved_up() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let throttle = Throttle::new(RateLimit::Bytes(100), start);
        assert_eq!(throttle.pay(100, start), start + seconds(1));
        assert_eq!(throttle.pay(500, start), start + seconds(6));
        assert_eq!(throttle.pay(100, start + seconds(60)), start + seconds(61) - GRACE);
    }
}
