//! The Kafka topics that two patterns both match, found by walking their automata in step.

use std::collections::{HashSet, VecDeque};

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::{Anchored, Input, MatchKind};

use crate::model::Pattern;

/// All that a topic's name may hold.
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._";
const LONGEST_NAME: usize = 249;
const MAX_STATES: usize = 20_000;
const ENOUGH_EXAMPLES: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub struct TooComplex;

/// Some of the names, the shortest first. With none, the patterns are disjoint.
pub fn common_names(a: &Pattern, b: &Pattern) -> Result<Vec<String>, TooComplex> {
    let (mut a, mut b) = (Automaton::new(a)?, Automaton::new(b)?);
    let mut waiting = VecDeque::from([(String::new(), a.start()?, b.start()?)]);
    let (mut seen, mut names) = (HashSet::new(), Vec::new());
    while let Some((prefix, in_a, in_b)) = waiting.pop_front() {
        for &byte in ALPHABET {
            let (in_a, in_b) = (a.next(in_a, byte)?, b.next(in_b, byte)?);
            if in_a.is_dead() || in_b.is_dead() {
                continue;
            }
            let name = format!("{prefix}{}", char::from(byte));
            if name == "__" {
                continue;
            }
            if !matches!(&*name, "." | "..") && a.accepts(in_a)? && b.accepts(in_b)? {
                names.push(name.clone());
            }
            // What follows `_` is restricted, so it cannot stand for other ways to these states.
            if name.len() < LONGEST_NAME && (name == "_" || seen.insert((in_a, in_b))) {
                waiting.push_back((name, in_a, in_b));
            }
        }
        match (names.len(), seen.len() > MAX_STATES) {
            (0, true) => return Err(TooComplex),
            (ENOUGH_EXAMPLES.., _) | (_, true) => break,
            _ => {}
        }
    }
    Ok(names)
}

struct Automaton {
    dfa: DFA,
    cache: Cache,
}

impl Automaton {
    fn new(Pattern { included, excluded }: &Pattern) -> Result<Self, TooComplex> {
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .unicode_word_boundary(true)
            .cache_capacity(16 << 20)
            // Clearing the cache would void the states that the walk holds.
            .minimum_cache_clear_count(Some(0));
        let all = [&[included.to_string()], excluded.patterns()].concat();
        let dfa = DFA::builder().configure(config).build_many(&all);
        dfa.map(|dfa| Self { cache: dfa.create_cache(), dfa }).map_err(|_| TooComplex)
    }

    fn start(&mut self) -> Result<LazyStateID, TooComplex> {
        let input = Input::new("").anchored(Anchored::Yes);
        self.dfa.start_state_forward(&mut self.cache, &input).map_err(|_| TooComplex)
    }

    fn next(&mut self, state: LazyStateID, byte: u8) -> Result<LazyStateID, TooComplex> {
        self.dfa.next_state(&mut self.cache, state, byte).map_err(|_| TooComplex)
    }

    fn accepts(&mut self, state: LazyStateID) -> Result<bool, TooComplex> {
        let end = self.dfa.next_eoi_state(&mut self.cache, state);
        let (dfa, cache, end) = (&self.dfa, &self.cache, end.map_err(|_| TooComplex)?);
        // Only the first expression includes.
        Ok(end.is_match()
            && dfa.match_len(cache, end) == 1
            && dfa.match_pattern(cache, end, 0).as_usize() == 0)
    }
}

#[cfg(test)]
mod tests {
    use regex::{Regex, RegexSet};

    use super::*;

    /// What follows a `!` is excluded.
    fn first(a: &str, b: &str) -> Result<Option<String>, TooComplex> {
        let whole = |text: &str| {
            let mut parts = text.split('!').map(|part| format!("^(?:{part})$"));
            let included = Regex::new(&parts.next().unwrap()).unwrap();
            Pattern { included, excluded: RegexSet::new(parts).unwrap() }
        };
        common_names(&whole(a), &whole(b)).map(|names| names.into_iter().next())
    }

    #[test]
    fn only_names_that_a_pattern_can_subscribe_to_count() {
        for (a, b, common) in [
            ("orders.*", ".*-eu", Some("orders-eu")),
            (".*!shop.*!a", "shop.+|a", None),
            (".*!a", "a+", Some("aa")),
            ("a|ab", "(?i)AB", Some("ab")),
            (r"\w+\b", "_.x", Some("_ax")),
            (r"shop\..*", "shop-.*", None),
            (".*[02468]", ".*[13579]", None),
            (".*", "__.*", None),
            (".*", r"\.{1,2}|a b|é|x{250}|", None),
        ] {
            assert_eq!(first(a, b), Ok(common.map(String::from)), "{a} and {b}");
        }
        assert_eq!(first("[ab]*a[ab]{30}", "[ab]*b[ab]{30}"), Err(TooComplex));
    }
}
