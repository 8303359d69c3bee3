//! A connector's Kafka, seen from outside its group.

mod standing;

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::standing::Standing;
use super::{Error, Place, Result};
use crate::config::{Connector, Source};
use crate::kafka::{
    self, ErrorCode, OffsetRange, Partition, Reader, StandaloneConsumer, TopicSettings,
};
use crate::model::{Backoff, Log, Record, TopicInfo, TopicPartition, Topics};

/// How long Kafka may stay away before a command gives up.
const TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 32 << 20;

pub struct Kafka<'a> {
    connector: &'a Connector,
    pub consumer: StandaloneConsumer,
    /// The id that each topic had when we first saw it.
    topic_ids: Mutex<HashMap<String, u128>>,
}

impl<'a> Kafka<'a> {
    pub fn of(connector: &'a Connector) -> Result<Self> {
        let consumer = connector.source.consumer(BUFFER_BYTES)?;
        Ok(Self { connector, consumer, topic_ids: Mutex::default() })
    }

    /// Every partition that the connector reads, by topic and number.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let chosen = self.partitions_of(&self.connector.chosen_inputs())?;
        self.positions(&self.connector.source, &chosen)
    }

    fn positions(&self, source: &Source, partitions: &[TopicPartition]) -> Result<Vec<Partition>> {
        retrying(|| self.consumer.positions(&source.group_id, source.start, partitions))
    }

    /// Where the output of a changelog or join waits for Pulsar. Empty before its first run.
    pub fn outbox(&self) -> Result<Vec<Partition>> {
        if self.connector.table.is_none() {
            return Ok(Vec::new());
        }
        let source = self.connector.copied();
        let all = self.existing(&source.topics)?;
        self.positions(&source, &all)
    }

    /// The partitions of those of `topics` that exist, whether or not the connector reads them.
    pub fn logs_of(&self, topics: Vec<String>) -> Result<Vec<(TopicPartition, Log)>> {
        let all = self.existing(&Topics::Named(topics))?;
        let logs = retrying(|| self.consumer.all_logs(&all))?;
        Ok(all.into_iter().zip(logs).collect())
    }

    /// A topic that is named must exist.
    pub fn partitions_of(&self, topics: &Topics) -> Result<Vec<TopicPartition>> {
        Ok(self.topics(topics)?.iter().flat_map(TopicInfo::each_partition).collect())
    }

    /// A topic that is named must exist.
    pub fn topics(&self, topics: &Topics) -> Result<Vec<TopicInfo>> {
        let found = self.describe(topics)?;
        if let Topics::Named(names) = topics
            && let Some(missing) =
                names.iter().find(|name| found.iter().all(|it| it.name != **name))
        {
            let servers = self.connector.source.client.bootstrap_servers();
            return Err(format!("Kafka at {servers} has no topic {missing}").into());
        }
        Ok(found)
    }

    /// Those of `topics` that exist.
    pub fn describe(&self, topics: &Topics) -> Result<Vec<TopicInfo>> {
        let found = retrying(|| self.consumer.describe_matching(topics))?;
        let mut ids = self.topic_ids.lock();
        for topic in &found {
            ids.entry(topic.name.clone()).or_insert(topic.id);
        }
        Ok(found)
    }

    /// Shows `visit` the records in each range, with that range's index. Partitions interleave.
    /// `Break` ends one range early. No range may pass its partition's stable end.
    pub fn scan(
        &self,
        ranges: &[(TopicPartition, Range<i64>)],
        mut visit: impl FnMut(usize, &Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let wanted = (0..).zip(ranges).filter(|(_, (_, range))| !range.is_empty());
        let (indexes, wanted): (Vec<_>, Vec<_>) =
            wanted.map(|(index, (at, it))| (index, OffsetRange::new(at, it.start, it.end))).unzip();
        let reader = retrying(|| Reader::open(&self.consumer, &wanted))?;
        reader.read_all(|found| visit(indexes[found.range], &found.record))?;
        // A topic that was made anew can already be longer than the old one.
        let names = wanted.iter().map(|it| it.at.topic.clone()).collect();
        let found = self.describe(&Topics::Named(names))?;
        let now: HashMap<_, _> = found.iter().map(|it| (&it.name, it.id)).collect();
        let first = self.topic_ids.lock();
        match wanted.into_iter().find(|it| now.get(&it.at.topic) != first.get(&it.at.topic)) {
            Some(OffsetRange { at, .. }) => Err(kafka::Error::Truncated { at, offset: 0 }.into()),
            None => Ok(()),
        }
    }

    /// `None` if the login may not read them, or the service does not tell.
    pub fn topic_settings(&self, topic: &str) -> Result<Option<TopicSettings>> {
        Ok(self.settings_of(&[topic])?.pop().flatten())
    }

    /// [`Self::topic_settings`] of each.
    pub fn settings_of(&self, topics: &[&str]) -> Result<Vec<Option<TopicSettings>>> {
        let if_allowed = |answer: Result<_, kafka::Error>| match answer {
            Err(error) if error.code().is_some() && !error.is_retriable() => {
                tracing::warn!("{error}; going on without them");
                Ok(None)
            }
            settings => settings.map(Some),
        };
        retrying(|| match self.consumer.topic_settings(topics) {
            Ok(each) => each.into_iter().map(if_allowed).collect(),
            Err(error) => Ok(vec![if_allowed(Err(error))?; topics.len()]),
        })
    }

    pub fn committed(&self, group: &str) -> Result<HashMap<TopicPartition, i64>> {
        let offsets = retrying(|| self.consumer.committed(group))?;
        Ok(offsets.into_iter().map(|(at, committed)| (at, committed.offset)).collect())
    }

    pub fn members(&self, group: &str) -> Result<usize> {
        Ok(retrying(|| self.consumer.members(group))?.len())
    }

    pub fn refuse_members(&self, group: &str, hint: &str) -> Result<()> {
        match self.members(group)? {
            0 => Ok(()),
            members => Err(Error::Failed(format!(
                "group {group} is active: it has members ({members}). {hint}. A member that was \
                 killed counts until its session times out"
            ))),
        }
    }

    /// The offset of `place` in each partition, within what that partition holds.
    pub fn locate(&self, partitions: &[Partition], place: Place) -> Result<Vec<i64>> {
        let each = partitions.iter();
        Ok(match place {
            Place::Earliest => each.map(|it| it.start).collect(),
            Place::Latest => each.map(|it| it.end).collect(),
            Place::Committed => each.map(|it| it.resume).collect(),
            Place::Offset(offset) => each.map(|it| offset.min(it.end).max(it.start)).collect(),
            Place::Time { unix_ms } => {
                let all: Vec<_> = partitions.iter().map(|it| it.at.clone()).collect();
                let found = retrying(|| self.consumer.offsets_at(&all, unix_ms))?;
                each.zip(found).map(|(it, found)| found.unwrap_or(it.end)).collect()
            }
        })
    }

    /// As Kafka's tools show it. `None` from a broker that gives topics no id.
    pub fn topic_id(&self, topic: &str) -> Option<String> {
        let id = self.topic_ids.lock().get(topic).copied().filter(|id| *id != 0)?;
        Some(base64_simd::URL_SAFE_NO_PAD.encode_to_string(id.to_be_bytes()))
    }

    pub fn commit(&self, offsets: &[(TopicPartition, i64)]) -> Result<()> {
        retrying(|| self.consumer.commit(offsets))
    }
}

pub fn retrying<T>(mut attempt: impl FnMut() -> Result<T, kafka::Error>) -> Result<T> {
    let started = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(2));
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && started.elapsed() < TIMEOUT => {
                tracing::warn!("{error}; trying again");
                std::thread::sleep(backoff.next_delay());
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// We are in no group, so `UnknownMemberId` says that the one we commit for has members.
fn may_pass(error: &kafka::Error) -> bool {
    error.is_retriable() && error.code() != Some(ErrorCode::UnknownMemberId)
}
