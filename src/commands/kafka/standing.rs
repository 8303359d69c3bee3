//! Where a connector stands in each partition, and whether its committed offset still means what
//! it meant when it was committed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{Kafka, retrying};
use crate::bridge::Checkpoint;
use crate::commands::Result;
use crate::config::Source;
use crate::kafka::{self, OffsetRange, Partition, Reader};
use crate::model::{
    Backoff, Committed, Log, Position, TopicInfo, TopicName, TopicPartition, Topics, is_recreated,
};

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
    /// For a command that cannot go on with offsets that are in doubt.
    pub fn sound(self) -> Result<Partition> {
        match self.partition {
            Some(partition) if self.problem.is_none() => Ok(partition),
            _ => Err(self.problem.unwrap_or_default().into()),
        }
    }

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
        match self.partitions_of(&self.connector.chosen_inputs())? {
            none if none.is_empty() => Err("no Kafka topic matches topicPattern".to_owned().into()),
            all => self.standings_in(&self.connector.source, &all),
        }
    }

    pub fn standings_by_target(&self) -> Result<BTreeMap<TopicName, Vec<Standing>>> {
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for standing in self.standings()? {
            targets
                .entry(self.connector.target_of(&standing.at.topic)?)
                .or_default()
                .push(standing);
        }
        Ok(targets)
    }

    /// Where the output of a changelog or join waits for Pulsar. Empty before its first run.
    pub fn outbox_standings(&self) -> Result<Vec<Standing>> {
        if self.connector.table.is_none() {
            return Ok(Vec::new());
        }
        let source = self.connector.copied();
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
                    doubted.extend(
                        position.map(|position| {
                            (index, OffsetRange::new(at, position, position.offset))
                        }),
                    );
                }
            }
            standings.push(standing);
        }
        self.check_epochs(&mut standings, doubted)?;
        Ok(standings)
    }

    fn logs(&self, all: &[TopicPartition]) -> Result<Vec<Result<Log, kafka::Error>>> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let logs = retrying(|| self.consumer.logs(all))?;
            let may_pass = logs.iter().any(|log| log.as_ref().is_err_and(|it| it.is_retriable()));
            if !may_pass || started.elapsed() >= LEADER_TIMEOUT {
                return Ok(logs);
            }
            std::thread::sleep(backoff.next_delay());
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
        if let Ok(target) = self.connector.target_of(&at.topic)
            && self.connector.has_other_target(&commit.metadata, (&at.topic, &target))
        {
            standing.problem = Some(format!(
                "the offset of {at} was committed for another target than {target}. \
                 `kafka2pulsar offsets` moves it: `--to earliest`, or `--to committed` to keep it"
            ));
            return None;
        }
        if checkpoint.is_some_and(|it| is_recreated(it.topic_id, log.topic_id)) {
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
    fn check_epochs(&self, all: &mut [Standing], doubted: Vec<(usize, OffsetRange)>) -> Result<()> {
        let (indexes, ranges): (Vec<_>, Vec<_>) = doubted.into_iter().unzip();
        let mut reader = retrying(|| Reader::open(&self.consumer, &ranges))?;
        while reader.wait(|_| Ok::<_, kafka::Error>(ControlFlow::Break(())))? {}
        for (range, error) in reader.failures {
            let standing = &mut all[indexes[range]];
            if let kafka::Error::Truncated { offset, .. } = error {
                standing.diverges_at(offset, "truncated");
            }
            let unknown = format!("cannot tell whether {} was truncated: {error}", standing.at);
            standing.problem.get_or_insert(unknown);
        }
        Ok(())
    }
}
