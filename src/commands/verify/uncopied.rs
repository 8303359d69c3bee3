//! The records that Kafka held when `verify` began, and that the connector has yet to commit.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::commands::Result;
use crate::commands::kafka::{Kafka, Standing};
use crate::config::Connector;
use crate::kafka::Partition;
use crate::model::TopicPartition;
use crate::observe::progress;
use crate::runtime::echo::Echo;

/// How long a running connector may go without gaining.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);

/// Each partition's high watermark at the start. What comes later is not waited for.
pub struct Ends(HashMap<TopicPartition, i64>);

#[derive(Clone, Copy, Default)]
pub struct Uncopied {
    pub records: u64,
    /// Offsets from an open transaction on, which cannot be read yet.
    pub held_back: u64,
}

impl Ends {
    pub fn of(standings: &[Standing]) -> Self {
        let partitions = standings.iter().flat_map(|it| &it.partition);
        Self(partitions.map(|it| (it.at.clone(), it.end)).collect())
    }

    fn end_of(&self, partition: &Partition) -> i64 {
        self.0.get(&partition.at).map_or(partition.end, |end| partition.end.min(*end))
    }

    /// Waits while the connector gains on these ends, and returns where it stands then.
    pub fn await_connector(
        &self,
        connector: &Connector,
        kafka: &Kafka,
        standings: Vec<Standing>,
    ) -> Result<Vec<Standing>> {
        let group = &connector.source.group_id;
        let lag_at = |committed: &HashMap<TopicPartition, i64>| -> u64 {
            let lag = |it: &Partition| it.end - committed.get(&it.at).unwrap_or(&it.resume);
            let partitions = standings.iter().flat_map(|it| &it.partition);
            partitions.map(|it| lag(it).max(0).unsigned_abs()).sum()
        };
        let (mut least, mut gained_at) = (lag_at(&HashMap::new()), Instant::now());
        if least == 0 {
            return Ok(standings);
        }
        let progress = progress::bar("waiting for the connector", Some(least));
        while least > 0 && gained_at.elapsed() < STALL_TIMEOUT && kafka.members(group)? > 0 {
            std::thread::sleep(POLL);
            let lag = lag_at(&kafka.committed(group)?);
            if lag < least {
                progress.inc(least - lag);
                (least, gained_at) = (lag, Instant::now());
            }
        }
        kafka.standings()
    }

    /// Reads the records, as an offset may also be a transaction's marker, aborted or compacted.
    pub fn count_uncopied(
        &self,
        connector: &Connector,
        kafka: &Kafka,
        partitions: &[Partition],
    ) -> Result<Vec<Uncopied>> {
        let readable =
            |it: &Partition| (it.at.clone(), it.resume..self.end_of(it).min(it.stable_end));
        let held_back = |it: &Partition| Uncopied {
            records: 0,
            held_back: (self.end_of(it) - it.stable_end.max(it.resume)).max(0).unsigned_abs(),
        };
        let mut counts: Vec<_> = partitions.iter().map(held_back).collect();
        kafka.scan(&partitions.iter().map(readable).collect::<Vec<_>>(), |index, record| {
            counts[index].records += u64::from(!Echo::is_passed_over(connector, record));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(counts)
    }
}
