//! Tells a broker that is slow to read from one that is gone. It has no clock and no socket.
//!
//! A broker enforces a publish rate by not reading, so all that we send waits behind our frames,
//! pings too. A pong thus proves that the broker has read all that was sent before its ping.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How often [`KeepAlive::tick`] is called.
pub const TICK: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_secs(5);
const REMEMBERED_PINGS: usize = 32;

#[derive(Default)]
pub struct KeepAlive {
    /// When the ping that awaits its pong was sent.
    pinged: Option<Instant>,
    answered: VecDeque<Ping>,
    bytes_moved: u64,
    /// Counted in ticks, so that a pause of our own process is not held against the broker.
    silence: Duration,
}

struct Ping {
    sent: Instant,
    answered: Instant,
}

impl KeepAlive {
    /// `bytes_moved` grows with each sign of life. Returns whether to send a ping.
    pub fn tick(&mut self, now: Instant, bytes_moved: u64) -> bool {
        let is_silent = std::mem::replace(&mut self.bytes_moved, bytes_moved) == bytes_moved;
        self.silence = if is_silent { self.silence + TICK } else { Duration::ZERO };
        let is_due = self.pinged.is_none()
            && self.answered.back().is_none_or(|last| now - last.sent >= PING_INTERVAL);
        if is_due {
            self.pinged = Some(now);
        }
        is_due
    }

    pub fn on_pong(&mut self, now: Instant) {
        self.answered.extend(self.pinged.take().map(|sent| Ping { sent, answered: now }));
        if self.answered.len() > REMEMBERED_PINGS {
            self.answered.pop_front();
        }
    }

    pub fn silence(&self) -> Duration {
        self.silence
    }

    /// For how long the broker is known to have had what was sent before `sent`.
    pub fn unanswered_for(&self, sent: Instant, now: Instant) -> Duration {
        let proof = self.answered.iter().find(|ping| ping.sent >= sent);
        proof.map_or(Duration::ZERO, |ping| now - ping.answered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_counts_only_from_when_the_broker_has_read_that_far() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut link = KeepAlive::default();
        assert!(link.tick(at(0), 0));
        link.on_pong(at(0));
        assert!(link.tick(at(5), 1));
        assert!(!link.tick(at(60), 1));
        assert_eq!(link.unanswered_for(at(2), at(60)), Duration::ZERO);

        link.on_pong(at(70));
        assert_eq!(link.unanswered_for(at(2), at(80)), Duration::from_secs(10));
        assert_eq!(link.unanswered_for(at(6), at(80)), Duration::ZERO);
    }

    #[test]
    fn any_byte_ends_a_silence() {
        let (mut link, now) = (KeepAlive::default(), Instant::now());
        for _ in 0..3 {
            link.tick(now, 0);
        }
        assert_eq!(link.silence(), 3 * TICK);
        link.tick(now, 1);
        assert_eq!(link.silence(), Duration::ZERO);
    }
}
