//! The oldest records of several partitions, in the order of their timestamps.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use crate::commands::kafka::Kafka;
use crate::commands::{Place, Result};
use crate::kafka::Partition;
use crate::model::{Header, Record, Timestamp};

const MAX_BYTES: usize = 64 << 20;

pub struct Sampled {
    topic: String,
    partition: i32,
    offset: i64,
    timestamp: Option<Timestamp>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Sampled {
    fn of(record: &Record) -> Self {
        let Record { topic, partition, offset, timestamp, key, value, headers } = *record;
        let headers =
            headers.iter().map(|it| (it.name.to_vec(), it.value.map(Vec::from))).collect();
        let (key, value) = (key.map(Vec::from), value.map(Vec::from));
        Self { topic: topic.to_owned(), partition, offset, timestamp, key, value, headers }
    }

    fn bytes(&self) -> usize {
        let parts = [&self.key, &self.value].into_iter().chain(self.headers.iter().map(|it| &it.1));
        size_of::<Self>() + parts.flatten().map(Vec::len).sum::<usize>()
    }

    pub fn with_record<T>(&self, take: impl FnOnce(&Record) -> T) -> T {
        let headers =
            self.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() });
        take(&Record {
            topic: &self.topic,
            partition: self.partition,
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: &headers.collect::<Vec<_>>(),
        })
    }
}

/// Up to `count` records, or as many as fit in memory. Earlier `partitions` win ties, and each
/// partition keeps its own order whatever its timestamps say.
pub fn oldest(
    kafka: &Kafka,
    partitions: &[Partition],
    from: Place,
    count: usize,
) -> Result<Vec<Sampled>> {
    let starts = kafka.locate(partitions, from)?;
    let ranges: Vec<_> = partitions
        .iter()
        .zip(starts)
        .map(|(it, start)| (it.at.clone(), start..it.stable_end))
        .collect();
    let mut clocks = vec![i64::MIN; partitions.len()];
    let (mut kept, mut bytes) = (BTreeMap::new(), 0);
    let mut first_dropped = None;
    kafka.scan(&ranges, |index, record| {
        clocks[index] = clocks[index].max(record.timestamp.map_or(i64::MIN, |time| time.unix_ms));
        let rank = (clocks[index], index, record.offset);
        if first_dropped.is_some_and(|dropped| rank > dropped) {
            return Ok(ControlFlow::Break(()));
        }
        let sampled = Sampled::of(record);
        bytes += sampled.bytes();
        kept.insert(rank, sampled);
        while (kept.len() > count || bytes > MAX_BYTES && kept.len() > 1)
            && let Some((rank, dropped)) = kept.pop_last()
        {
            bytes -= dropped.bytes();
            first_dropped = Some(rank);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(kept.into_values().collect())
}
