//! The worker's dealings with its Kafka group: partitions that come and go, seeks and commits.

use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::Worker;
use super::events::Event;
use super::inputs::{Input, Steer};
use crate::bridge::{self, Assignment, Checkpoint, Destination, Output, PartitionId, Stored};
use crate::kafka::{self, CommitError, GroupEvent, StandaloneConsumer};
use crate::model::{Committed, Log, Streak, TopicPartition};
use crate::runtime::group_check::taking_over;
use crate::runtime::waits::Operation;

const RETRY: Duration = Duration::from_millis(250);
const SLOW_COMMIT: Duration = Duration::from_secs(5);
/// How long a revoked partition waits for its receipts, and then for its last commit.
const REVOCATION_TIMEOUT: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(15)];

#[derive(smart_default::SmartDefault)]
pub struct Group {
    pub has_joined: bool,
    pub to_load: Vec<PartitionId>,
    /// `None` while a question is under way.
    #[default(Some(Instant::now()))]
    load_at: Option<Instant>,
    revoked: Option<Vec<PartitionId>>,
    /// The partitions of the commit under way, and whether it moves an offset on.
    committing: (Vec<PartitionId>, bool),
}

/// What Kafka holds about the partitions that were asked about.
pub struct Loaded {
    partitions: Vec<PartitionId>,
    found: Result<Vec<Result<Found, kafka::Error>>, kafka::Error>,
}

struct Found {
    log: Log,
    committed: Option<Committed>,
}

impl Worker<'_> {
    pub(super) fn serve_group(&mut self) {
        for event in self.member.events() {
            match event {
                GroupEvent::Assigned(partitions) => self.assigned(partitions),
                GroupEvent::Revoked { partitions, lost } => self.revoked(&partitions, lost),
                GroupEvent::Committed(outcome) => self.committed(outcome),
                // An outage shows in the questions and commits that fail.
                GroupEvent::Error(error) if !error.is_retriable() => self.fail(error.with_hint()),
                GroupEvent::Error(error) if self.member.is_spent() => {
                    self.inputs.ids().for_each(|id| self.bridge.lose(id));
                    self.restart(error.with_hint());
                }
                GroupEvent::Error(error) => debug!("{error}"),
            }
            self.run_commands();
        }
    }

    fn assigned(&mut self, partitions: Vec<TopicPartition>) {
        self.group.has_joined = true;
        self.refresher.hurry();
        if self.ending_since.is_some() || partitions.is_empty() {
            return;
        }
        info!("assigned {}", list(&partitions));
        for at in partitions {
            if self.inputs.id_of(&at).is_some() {
                continue;
            }
            let assignment = match self.assignment_of(&at) {
                Ok(assignment) => assignment,
                Err(cause) => {
                    return self.fail(format!("topic {} has no target: {cause}", at.topic));
                }
            };
            let id = self.bridge.assign(assignment);
            self.monitor.lag_unknown(&at);
            self.inputs.insert(id, at, assignment);
        }
    }

    fn assignment_of(&mut self, at: &TopicPartition) -> Result<Assignment, String> {
        let connector = &self.run.connector;
        let topic = connector.named_after(&at.topic);
        let (name, dead_letters) =
            (connector.target_of(topic)?, connector.dead_letter_topic_of(topic)?);
        let fingerprint = connector.fingerprint(topic, &name);
        let target = self.target_for(name, Output::Target, topic);
        Ok(Assignment {
            kafka_partition: at.partition,
            target,
            dead_letters: dead_letters.map(|it| self.target_for(it, Output::DeadLetters, topic)),
            fingerprint,
            peeks: self.learns_schemas(target) && self.targets[target.0].opening_schema.is_none(),
        })
    }

    fn revoked(&mut self, partitions: &[TopicPartition], is_lost: bool) {
        let ids: Vec<_> = partitions.iter().filter_map(|at| self.inputs.id_of(at)).collect();
        match (ids.is_empty(), is_lost) {
            (true, _) => {}
            (false, true) => warn!("lost {}: the group took us for dead", list(partitions)),
            (false, false) => info!("giving up {}", list(partitions)),
        }
        for &id in &ids {
            match is_lost {
                true => self.bridge.lose(id),
                false => self.bridge.release(id, REVOCATION_TIMEOUT),
            }
        }
        self.group.has_joined &= !is_lost;
        self.group.revoked = Some(ids);
    }

    pub(super) fn end_revocation_if_done(&mut self) {
        let is_done = |ids: &mut Vec<PartitionId>| {
            !self.bridge.is_committing()
                && !ids.iter().any(|id| self.inputs.by_id.contains_key(*id))
        };
        if self.group.revoked.take_if(is_done).is_some()
            && let Err(error) = self.member.release()
        {
            self.fail(error.to_string());
        }
    }

    pub(super) fn watch_group(&mut self) {
        let revoked = self.group.revoked.as_deref().unwrap_or_default();
        if !revoked.is_empty() && self.member.is_assignment_lost() {
            revoked.iter().for_each(|id| self.bridge.lose(*id));
        }
        // A deleted topic takes no commit, so there is nothing to wait for.
        for (id, _) in self.inputs.by_id.iter().filter(|(_, input)| input.is_gone) {
            if self.ending_since.is_some() || revoked.contains(&id) {
                self.bridge.lose(id);
            }
        }
        if self.bridge.committing_since().is_some_and(|since| since.elapsed() > SLOW_COMMIT) {
            let servers = self.run.source.client.bootstrap_servers();
            self.waits
                .set(Operation::Commit, format!("Kafka at {servers} does not answer a commit"));
        } else if !self.bridge.is_committing() && !self.bridge.has_failed_commits() {
            self.waits.clear(Operation::Commit);
        }
    }

    pub(super) fn commit(&mut self, checkpoints: Vec<(PartitionId, Checkpoint)>) {
        let bridge = &self.bridge;
        let is_ahead = |(id, it): &(_, Checkpoint)| {
            bridge.committed_offset(*id).is_some_and(|at| at < it.offset)
        };
        self.group.committing =
            (checkpoints.iter().map(|it| it.0).collect(), checkpoints.iter().any(is_ahead));
        let commit = |(id, checkpoint): (PartitionId, Checkpoint)| {
            let Input { at, assignment, was_target_written, streak, counted_until, .. } =
                &self.inputs.by_id[id];
            let target = &self.targets[assignment.target.0];
            let owner = target.owner.as_deref();
            let was_written = *was_target_written || bridge.has_written(assignment.target);
            let destination = self.run.connector.destination(&target.topic, owner, was_written);
            let mut metadata = destination.metadata(Some(checkpoint));
            Checkpoint::note_streak(
                &mut metadata,
                streak.length_at(checkpoint.offset, *counted_until),
            );
            (at.clone(), Committed { offset: checkpoint.offset, metadata })
        };
        let commits: Vec<_> = checkpoints.into_iter().map(commit).collect();
        self.refresher.see_own_commits(&commits);
        if let Err(error) = self.member.commit(&commits) {
            self.committed(Err(error));
        }
    }

    fn committed(&mut self, outcome: Result<(), CommitError>) {
        let (all, is_ahead) = std::mem::take(&mut self.group.committing);
        let failed = match &outcome {
            Ok(()) => Vec::new(),
            Err(CommitError { partitions: None, .. }) => all.clone(),
            Err(CommitError { partitions: Some(some), .. }) => {
                some.iter().filter_map(|at| self.inputs.id_of(at)).collect()
            }
        };
        self.catch_up.has_news = true;
        if is_ahead && failed.len() < all.len() {
            self.catch_up.advanced_at = Instant::now();
        }
        self.tell(bridge::Event::Committed { failed: failed.clone() });
        if let Err(CommitError { error, .. }) = outcome {
            self.refresher.hurry();
            if !error.is_retriable() {
                // No later commit would fare better.
                failed.into_iter().for_each(|id| self.bridge.lose(id));
            }
            self.on_error(Operation::Commit, error);
        }
    }

    pub(super) fn load_if_due(&mut self) {
        let group = &mut self.group;
        if group.to_load.is_empty() || group.load_at.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let held = |id| Some((id, self.inputs.by_id.get(id)?.at.clone()));
        let (partitions, places): (_, Vec<_>) = group.to_load.drain(..).filter_map(held).unzip();
        let consumer = self.member.consumer();
        self.sender.spawn_blocking(move || {
            Some(Event::Loaded(Loaded { partitions, found: find(&consumer, &places) }))
        });
    }

    pub(super) fn loaded(&mut self, Loaded { partitions, found }: Loaded) {
        self.group.load_at = Some(Instant::now() + RETRY);
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                self.group.to_load.extend(partitions);
                return self.on_error(Operation::Load, error);
            }
        };
        self.waits.clear(Operation::Load);
        for (id, found) in partitions.into_iter().zip(found) {
            match found {
                Ok(found) => self.start_from(id, found),
                // The metadata refresh says what it waits for.
                Err(_) => self.group.to_load.push(id),
            }
        }
    }

    fn start_from(&mut self, id: PartitionId, Found { log, committed }: Found) {
        let Some(Input { at, assignment, .. }) = self.inputs.by_id.get(id) else { return };
        let connector = &self.run.connector;
        let route = (&*at.topic, &self.targets[assignment.target.0].topic);
        let committed = self.refresher.before_strangers(at, committed);
        let metadata = committed.as_ref().map_or("", |it| &it.metadata);
        if connector.has_other_target(metadata, route) {
            // The next check of the group says why, and ends this.
            return self.group.to_load.push(id);
        }
        let checkpoint = match connector.checkpoint_in(metadata, route) {
            Ok(checkpoint) => checkpoint,
            Err(later) => return self.fail(format!("cannot go on with {at}: {later}")),
        };
        if self.bridge.position(id).is_none() && connector.table.is_none() {
            warn_of_start(at, &log, committed.as_ref());
            if checkpoint.is_some_and(|it| {
                it.pulsar_partitions > 1 && connector.routes_otherwise(it.fingerprint, route)
            }) {
                warn!(
                    topic = at.topic,
                    "routing, keyHash or the format of keys or lines has changed since {} was last \
                     copied. A key's new messages may go to another partition of {} than its old ones, \
                     and consumers may then read them out of order",
                    at.topic,
                    route.1
                );
            }
            let streak = committed
                .as_ref()
                .map(|it| Streak::before(it.offset, Checkpoint::streak_in(metadata)));
            self.inputs.by_id[id].streak = streak.unwrap_or_default();
        }
        self.inputs.by_id[id].was_target_written |= Destination::parse(metadata).was_written();
        let stored = Stored {
            committed_offset: committed.map(|it| it.offset),
            checkpoint,
            topic_id: log.topic_id,
            log_start: log.start,
            log_end: log.stable_end,
        };
        self.tell(bridge::Event::Loaded(id, stored));
    }

    /// Tells librdkafka, in one call each, which partitions to pause and where to read the others.
    pub(super) fn steer_partitions(&mut self) {
        let mut ids = std::mem::take(&mut self.inputs.to_steer);
        if ids.is_empty() {
            return;
        }
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| self.inputs.by_id.contains_key(*id));
        match self.pause_and_seek(&ids) {
            Ok(()) => self.waits.clear(Operation::Seek),
            Err(error) => {
                self.inputs.to_steer = ids;
                self.on_error(Operation::Seek, error);
            }
        }
    }

    fn pause_and_seek(&mut self, ids: &[PartitionId]) -> Result<(), kafka::Error> {
        let inputs = &mut self.inputs.by_id;
        let places = ids.iter().map(|id| &inputs[*id]).filter(|input| !input.is_paused);
        let places: Vec<_> = places.map(|input| input.at.clone()).collect();
        if !places.is_empty() {
            self.member.pause(&places)?;
        }
        ids.iter().for_each(|id| inputs[*id].is_paused = true);
        // Records taken before the pause must not pass for those that the seek brings.
        self.queue.fetched.retain(|item| self.inputs.reading(item).is_some());

        let inputs = &mut self.inputs.by_id;
        let seek = |id: &PartitionId| match inputs[*id].wanted {
            Some(Steer::Read(position)) => Some((&inputs[*id].at, position)),
            _ => None,
        };
        let seeks: Vec<_> = ids.iter().filter_map(seek).collect();
        if !seeks.is_empty() {
            self.member.read(&seeks)?;
            let wake = self.member.waker(&seeks.iter().map(|(at, _)| *at).collect::<Vec<_>>());
            self.sender.spawn_blocking(move || {
                wake();
                None
            });
        }
        for id in ids {
            inputs[*id].is_paused = !matches!(inputs[*id].wanted.take(), Some(Steer::Read(_)));
        }
        Ok(())
    }
}

fn find(
    consumer: &StandaloneConsumer,
    places: &[TopicPartition],
) -> Result<Vec<Result<Found, kafka::Error>>, kafka::Error> {
    let logs = consumer.logs(places)?;
    let existing = places.iter().zip(&logs).filter(|(_, log)| log.is_ok());
    let mut commits =
        consumer.own_committed(&existing.map(|(at, _)| at.clone()).collect::<Vec<_>>())?;
    let found =
        |(at, log): (_, Result<_, _>)| Ok(Found { log: log?, committed: commits.remove(at) });
    Ok(places.iter().zip(logs).map(found).collect())
}

fn warn_of_start(at: &TopicPartition, log: &Log, committed: Option<&Committed>) {
    if let Some(warning) = committed.and_then(|it| taking_over(at, it, log)) {
        warn!("{warning}");
    } else if committed.is_none() && log.start > 0 {
        warn!("{at} has no committed offset, and starts at {}: all before is gone", log.start);
    }
}

fn list(partitions: &[TopicPartition]) -> String {
    const SHOWN: usize = 8;
    let names = partitions.iter().take(SHOWN).map(|at| format!("{}-{}", at.topic, at.partition));
    let names = names.collect::<Vec<_>>().join(", ");
    match partitions.len().saturating_sub(SHOWN) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
