//! Holds back log lines that repeat.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(30);
/// Lines let through in a window that differ only in their numbers, such as an offset.
const BURST: usize = 20;
const MAX_KINDS: usize = 1024;

#[derive(Default)]
pub struct Flood {
    kinds: HashMap<String, Kind>,
}

struct Kind {
    since: Instant,
    shown: Vec<String>,
    held: u64,
    last_held: String,
}

impl Flood {
    /// `None` holds the line back. A number is how many like it were held back before it.
    pub fn admit(&mut self, source: &str, line: &str, now: Instant) -> Option<u64> {
        if self.kinds.len() >= MAX_KINDS {
            self.kinds.retain(|_, kind| now - kind.since < WINDOW);
        }
        let mut key: String =
            source.chars().chain(line.chars().filter(|c| !c.is_ascii_digit())).collect();
        if self.kinds.len() >= MAX_KINDS && !self.kinds.contains_key(&key) {
            key = source.into();
        }
        let fresh = || Kind { since: now, shown: Vec::new(), held: 0, last_held: String::new() };
        let kind = self.kinds.entry(key).or_insert_with(fresh);
        let mut held_before = 0;
        if now - kind.since >= WINDOW {
            held_before = std::mem::replace(kind, fresh()).held;
        }
        if kind.shown.len() >= BURST || kind.shown.iter().any(|shown| shown == line) {
            kind.held += 1;
            line.clone_into(&mut kind.last_held);
            return None;
        }
        kind.shown.push(line.into());
        Some(held_before)
    }

    /// For each kind with news that no line has told yet: its last line, and how many were held.
    pub fn drain(&mut self) -> impl Iterator<Item = (String, u64)> {
        let is_news = |kind: &Kind| kind.held > 0 && !kind.shown.contains(&kind.last_held);
        self.kinds.drain().map(|(_, kind)| kind).filter(is_news).map(|k| (k.last_held, k.held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_line_shows_once_a_window_with_its_count() {
        let (mut flood, start) = (Flood::default(), Instant::now());
        let mut at = |seconds| flood.admit("a", "down", start + Duration::from_secs(seconds));
        assert_eq!([at(0), at(1), at(29), at(30), at(31)], [Some(0), None, None, Some(2), None]);
    }

    #[test]
    fn lines_that_differ_in_numbers_share_a_burst() {
        let (mut flood, now) = (Flood::default(), Instant::now());
        let shown = (0..100).filter_map(|n| flood.admit("a", &format!("bad at {n}"), now)).count();
        assert_eq!(shown, BURST);
        assert_eq!(flood.admit("b", "bad at 1", now), Some(0));
        assert_eq!(flood.drain().collect::<Vec<_>>(), [("bad at 99".into(), 80)]);
    }

    #[test]
    fn endless_variety_is_bounded_too() {
        let (mut flood, now) = (Flood::default(), Instant::now());
        let mut random = fastrand::Rng::with_seed(3);
        let mut word = || (0..12).map(|_| random.alphabetic()).collect::<String>();
        let shown = (0..2000).filter_map(|_| flood.admit("a", &word(), now)).count();
        assert_eq!(shown, MAX_KINDS + BURST);
    }
}
