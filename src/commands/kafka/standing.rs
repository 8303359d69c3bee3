//! Where a connector stands in each partition, and whether its committed offset still means what
//! it meant when it was committed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::scan::Step;
use super::{Kafka, retrying};
use crate::bridge::Checkpoint;
use crate::commands::Result;
use crate::config::Source;
use crate::kafka::{self, Committed, Log, Partition, Position, TopicInfo, TopicPartition};
use crate::model::Topics;
use crate::runtime::tables;

/// Long enough for an election.
const LEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Standing {
    pub at: TopicPartition,
    /// `None` if Kafka cannot say.
    pub partition: Option<Partition>,
    /// Why the offsets do not tell what has been copied. It names the partition.
    pub problem: Option<String>,
}

impl Standing {
    /// The log holds other records from `offset` on than the ones that were read.
    fn diverges_at(&mut self, offset: i64, how: &str) {
        let Some(partition) = &mut self.partition else { return };
        partition.resume = offset.max(partition.start);
        self.problem = Some(format!(
            "{} was {how} after its offset was committed, so its records from offset {} on have \
             not been copied",
            self.at, partition.resume
        ));
    }
}

impl Kafka<'_> {
    /// Of every partition that the connector reads, by topic and number.
    pub fn standings(&self) -> Result<Vec<Standing>> {
        match self.inputs()? {
            none if none.is_empty() => Err("no Kafka topic matches topicPattern".to_owned().into()),
            all => self.standings_in(&self.connector.source, &all),
        }
    }

    /// Where the output of a changelog or join waits for Pulsar. Empty before its first run.
    pub fn outbox_standings(&self) -> Result<Vec<Standing>> {
        if self.connector.table.is_none() {
            return Ok(Vec::new());
        }
        let source = tables::bridge_source(self.connector);
        self.standings_in(&source, &self.existing(&source.topics)?)
    }

    /// The partitions of those of `topics` that exist.
    pub(super) fn existing(&self, topics: &Topics) -> Result<Vec<TopicPartition>> {
        Ok(self.describe(topics)?.iter().flat_map(TopicInfo::each_partition).collect())
    }

    fn standings_in(&self, source: &Source, all: &[TopicPartition]) -> Result<Vec<Standing>> {
        // Offsets come first, so that none is past the end of a log that has only grown.
        let commits = retrying(|| self.consumer.committed(&source.group_id))?;
        let logs = self.logs(all)?;
        let known = all.iter().zip(&logs).filter(|(_, log)| log.is_ok());
        let known: Vec<_> = known.map(|(at, _)| at.clone()).collect();
        let mut partitions = self.positions(source, &known)?.into_iter();

        let (mut standings, mut doubted) = (Vec::new(), Vec::new());
        for (index, (at, log)) in all.iter().zip(logs).enumerate() {
            let mut standing = Standing { at: at.clone(), partition: None, problem: None };
            match log {
                Err(error) => standing.problem = Some(error.to_string()),
                Ok(log) => {
                    standing.partition = partitions.next();
                    let commit = commits.get(at);
                    let position = commit.and_then(|it| self.check_commit(&mut standing, it, log));
                    doubted.extend(position.map(|position| (index, at, position)));
                }
            }
            standings.push(standing);
        }
        self.check_epochs(&mut standings, &doubted);
        Ok(standings)
    }

    fn logs(&self, all: &[TopicPartition]) -> Result<Vec<std::result::Result<Log, kafka::Error>>> {
        let started = Instant::now();
        loop {
            let logs = retrying(|| self.consumer.logs(all))?;
            let may_pass = logs.iter().any(|log| log.as_ref().is_err_and(|it| it.is_retriable()));
            if !may_pass || started.elapsed() >= LEADER_TIMEOUT {
                return Ok(logs);
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Returns the position, if it is from before an election that may have truncated the log.
    fn check_commit(
        &self,
        standing: &mut Standing,
        commit: &Committed,
        log: Log,
    ) -> Option<Position> {
        let (at, offset) = (&standing.at, commit.offset);
        let checkpoint = match Checkpoint::parse(&commit.metadata) {
            Ok(checkpoint) => checkpoint.filter(|it| it.offset == offset),
            Err(later) => {
                standing.problem = Some(format!("{at}: {later}"));
                return None;
            }
        };
        let named_after = match self.connector.table {
            None => &at.topic,
            Some(_) => tables::target_topic(self.connector),
        };
        if let Ok(target) = self.connector.target_of(named_after)
            && self.connector.has_other_target(&commit.metadata, &target)
        {
            standing.problem = Some(format!(
                "the offset of {at} was committed for another target than {target}. \
                 `kafka2pulsar offsets` moves it: `--to earliest`, or `--to committed` to keep it"
            ));
            return None;
        }
        // Brokers without topic ids give zero.
        let is_other_topic = |id| id != 0 && log.topic_id != 0 && id != log.topic_id;
        if checkpoint.is_some_and(|it| is_other_topic(it.topic_id)) {
            standing.diverges_at(log.start, "made anew");
            return None;
        }
        if offset < log.start {
            standing.problem = Some(format!(
                "Kafka removed offsets {offset} to {} of {at} before they were copied",
                log.start - 1
            ));
            return None;
        }
        if offset > log.end {
            standing.diverges_at(log.start, "truncated");
        }
        let epoch = checkpoint?.leader_epoch?;
        (log.leader_epoch != Some(epoch)).then_some(Position { offset, leader_epoch: Some(epoch) })
    }

    /// Given an epoch, librdkafka starts where the log diverged from the one that was read.
    fn check_epochs(
        &self,
        standings: &mut [Standing],
        doubted: &[(usize, &TopicPartition, Position)],
    ) {
        let mut unchecked: HashMap<_, _> =
            doubted.iter().map(|(index, _, position)| (*index, position.offset)).collect();
        let unknown = |standing: &mut Standing, error| {
            let problem = format!("cannot tell whether {} was truncated: {error}", standing.at);
            standing.problem.get_or_insert(problem);
        };
        let checked = self.follow(doubted, |index, item| {
            let committed = unchecked.remove(&index).unwrap_or_default();
            match item.map(|item| item.offset()) {
                Ok(offset) if offset < committed => {
                    standings[index].diverges_at(offset, "truncated");
                }
                Ok(_) => {}
                Err(error) => unknown(&mut standings[index], error.to_string()),
            }
            Ok(Step::Done)
        });
        if let Err(error) = checked {
            unchecked.keys().for_each(|index| unknown(&mut standings[*index], error.to_string()));
        }
    }
}
