//! `--until-caught-up`: where the source ended at the start, and whether the group has got there.

use std::collections::HashMap;
use std::time::Instant;

use super::Worker;
use super::survey::Extents;
use crate::kafka::TopicPartition;
use crate::patience;

pub struct Goal {
    /// `None` until the source is complete and has been surveyed.
    places: Option<HashMap<TopicPartition, Place>>,
    pub lacks_topics: bool,
    /// Something has happened that may have met the goal.
    pub has_news: bool,
    pub served_at: Instant,
    remaining: u64,
    pub is_met: bool,
}

struct Place {
    end: i64,
    /// By whichever member, as of the last survey.
    delivered: i64,
}

impl Default for Goal {
    fn default() -> Self {
        Self {
            places: None,
            lacks_topics: false,
            has_news: false,
            served_at: Instant::now(),
            remaining: u64::MAX,
            is_met: false,
        }
    }
}

impl Goal {
    pub fn see(&mut self, Extents { ends, delivered }: Extents) {
        let Some(delivered) = delivered else { return };
        if self.places.is_none() && self.lacks_topics {
            return;
        }
        let places = self.places.get_or_insert_with(|| {
            ends.iter().map(|(at, &end)| (at.clone(), Place { end, delivered: 0 })).collect()
        });
        // A topic that is deleted, or a log that shrinks, takes its part of the goal with it.
        places.retain(|at, place| {
            let Some((&end, &delivered)) = ends.get(at).zip(delivered.get(at)) else {
                return false;
            };
            *place = Place { end: place.end.min(end), delivered };
            true
        });
        self.has_news = true;
    }
}

impl Worker<'_> {
    pub(super) fn watch_goal(&mut self) {
        let goal = &mut *self.goal;
        goal.has_news = true;
        if goal.places.is_none() && self.crew.is_source_complete() {
            self.surveys.hurry();
        } else if goal.is_met || !self.crew.is_source_complete() {
            goal.served_at = Instant::now();
        }
        let is_unserved = goal.served_at.elapsed() > patience::LIMIT
            || self.waits.longer_than(patience::LIMIT).is_some();
        if is_unserved && self.crew.terms.until_caught_up && self.ending_since.is_none() {
            let stuck = format!("group {} makes no progress", self.crew.source.group_id);
            let cause = self.waits.latest().unwrap_or(&stuck);
            self.fail(patience::gave_up(cause));
            self.inputs.ids().for_each(|id| self.batches.delivery.lose(id));
        }
    }

    pub(super) fn check_goal(&mut self) {
        let (goal, delivery) = (&mut *self.goal, &mut self.batches.delivery);
        let Some(places) = &goal.places else { return };
        // With nothing in flight, all that is missing may be the commit.
        let is_quiet = delivery.load().bytes == 0 && self.fetched.front().is_none();
        if goal.is_met || !(std::mem::take(&mut goal.has_news) || is_quiet) {
            return;
        }
        let (mut remaining, mut is_own_read, mut is_own_done) = (0, true, true);
        for (at, place) in places {
            let mut delivered = place.delivered;
            if let Some(id) = self.inputs.id_of(at) {
                let position = delivery.position(id).unwrap_or(delivered);
                // Only an answer from Kafka shows that a committed offset is still in the log.
                let is_confirmed = delivery.is_running(id) && self.inputs.by_id[id].has_read;
                delivered = position.min(delivery.committed_offset(id).unwrap_or(delivered));
                is_own_read &= is_confirmed && position >= place.end;
                is_own_done &= is_confirmed
                    && delivered >= place.end
                    && delivery.confirmed_offset(id) >= Some(place.end);
            }
            remaining += u64::try_from(place.end - delivered).unwrap_or(0);
        }
        if remaining < goal.remaining {
            goal.served_at = Instant::now();
        }
        goal.remaining = remaining;
        self.crew.set_remaining(remaining);
        if !is_own_done {
            if is_own_read && is_quiet {
                delivery.commit_soon();
                self.act();
            }
        } else if remaining > 0 {
            self.surveys.hurry();
        } else if self.group.has_joined || places.is_empty() {
            goal.is_met = true;
            self.crew.caught_up();
            if self.crew.is_stopping() {
                self.end();
                self.act();
            }
        }
    }
}
