//! A connector's Kafka, seen from outside its group.

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Error, Place, Result};
use crate::config::{Connector, Source, Topics};
use crate::kafka::{
    self, Buffers, ErrorCode, Fetched, ItemKind, Partition, Probe, TopicInfo, TopicPartition,
};
use crate::pulsar::TopicName;
use crate::record::Record;
use crate::stage;

/// How long Kafka may stay away before a command gives up.
const PATIENCE: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 32 << 20;

pub struct Kafka<'a> {
    connector: &'a Connector,
    probe: Probe,
}

impl<'a> Kafka<'a> {
    pub fn of(connector: &'a Connector) -> Result<Self> {
        let source = &connector.source;
        let probe = Probe::new(&source.client, &source.group_id, Buffers::within(BUFFER_BYTES))?;
        Ok(Self { connector, probe })
    }

    /// Every partition that the connector reads, by topic and number.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let source = &self.connector.source;
        let tables = self
            .connector
            .table
            .as_ref()
            .map(|_| Topics::Named(stage::input_topics(self.connector)));
        let all = self.partitions_of(tables.as_ref().unwrap_or(&source.topics))?;
        patiently(|| self.probe.positions(source, &all))
    }

    /// Where the output of a changelog or join waits for Pulsar. Empty before its first run.
    pub fn outbox(&self) -> Result<Vec<Partition>> {
        if self.connector.table.is_none() {
            return Ok(Vec::new());
        }
        let source = stage::bridge_source(self.connector);
        self.existing(&source.topics, &source)
    }

    /// The partitions of those of `topics` that exist, whether or not the connector reads them.
    pub fn partitions_named(&self, topics: Vec<String>) -> Result<Vec<Partition>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        self.existing(&Topics::Named(topics), &self.connector.source)
    }

    fn existing(&self, topics: &Topics, source: &Source) -> Result<Vec<Partition>> {
        let found = patiently(|| self.probe.describe_matching(topics))?;
        let all: Vec<_> = found.iter().flat_map(TopicInfo::each_partition).collect();
        patiently(|| self.probe.positions(source, &all))
    }

    /// A topic that is named must exist.
    pub fn partitions_of(&self, topics: &Topics) -> Result<Vec<TopicPartition>> {
        let found = patiently(|| self.probe.describe_matching(topics))?;
        if let Topics::Named(names) = topics
            && let Some(missing) =
                names.iter().find(|name| found.iter().all(|it| it.name != **name))
        {
            let servers = self.connector.source.client.bootstrap_servers();
            return Err(format!("Kafka at {servers} has no topic {missing}").into());
        }
        Ok(found.iter().flat_map(|topic| topic.each_partition()).collect())
    }

    /// [`Self::partitions`], by the Pulsar topic that they are copied to.
    pub fn partitions_by_target(&self) -> Result<BTreeMap<TopicName, Vec<Partition>>> {
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for partition in self.partitions()? {
            targets
                .entry(self.connector.target_of(&partition.at.topic)?)
                .or_default()
                .push(partition);
        }
        Ok(targets)
    }

    pub fn committed(&self, group: &str) -> Result<HashMap<TopicPartition, i64>> {
        let offsets = patiently(|| self.probe.committed(group))?;
        Ok(offsets.into_iter().map(|(at, committed)| (at, committed.offset)).collect())
    }

    pub fn members(&self, group: &str) -> Result<usize> {
        Ok(patiently(|| self.probe.members(group))?.len())
    }

    pub fn refuse_members(&self, group: &str, cure: &str) -> Result<()> {
        match self.members(group)? {
            0 => Ok(()),
            members => Err(Error::Failed(format!(
                "group {group} is active: it has members ({members}). {cure}. A member that was \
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
                let found = patiently(|| self.probe.offsets_at(&all, unix_ms))?;
                each.zip(found).map(|(it, found)| found.unwrap_or(it.end)).collect()
            }
        })
    }

    pub fn commit(&self, offsets: &[(TopicPartition, i64)]) -> Result<()> {
        patiently(|| self.probe.commit(offsets))
    }

    /// Shows `visit` the records in each range, with that range's index. Partitions interleave.
    /// `Break` ends one range early.
    pub fn scan(
        &self,
        ranges: &[(TopicPartition, Range<i64>)],
        mut visit: impl FnMut(usize, &Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let wanted = || ranges.iter().zip(0..).filter(|((_, range), _)| !range.is_empty());
        let mut open: HashMap<_, usize> =
            wanted().map(|((at, _), index)| ((at.topic.as_bytes(), at.partition), index)).collect();
        let from: Vec<_> = wanted().map(|((at, range), _)| (at.clone(), range.start)).collect();
        self.probe.set_paused(from.iter().map(|(at, _)| at), false);
        patiently(|| self.probe.read(&from))?;

        let servers = self.connector.source.client.bootstrap_servers();
        let mut fetched = Fetched::default();
        let mut silence = Silence::default();
        while !open.is_empty() {
            let Some(item) = fetched.front() else {
                self.probe.fetch(&mut fetched, Duration::from_millis(200))?;
                silence.check(servers)?;
                continue;
            };
            let index = open.get(&(item.topic(), item.partition())).copied();
            match (item.kind(), index) {
                (ItemKind::Error(code, why), _) => {
                    let action = format!("read {}", item.topic_partition());
                    let error = kafka::Error::cannot(&action, servers, code, &why);
                    if error.is_lasting() {
                        return Err(error.into());
                    }
                    silence.last_error = Some(why);
                }
                (_, None) => {}
                (kind, Some(index)) => {
                    silence = Silence::default();
                    let (at, range) = &ranges[index];
                    let mut is_done = kind == ItemKind::End || item.offset() + 1 >= range.end;
                    if kind == ItemKind::Record && range.contains(&item.offset()) {
                        let mut headers = SmallVec::new();
                        item.headers(&mut headers).map_err(|code| {
                            format!(
                                "the headers of {at} offset {} are damaged: {code}",
                                item.offset()
                            )
                        })?;
                        is_done |= visit(index, &item.record(&at.topic, &headers))?.is_break();
                    }
                    if is_done {
                        open.remove(&(at.topic.as_bytes(), at.partition));
                        self.probe.set_paused([at], true);
                    }
                }
            }
            fetched.advance();
        }
        Ok(())
    }
}

#[derive(Default)]
struct Silence {
    since: Option<Instant>,
    last_error: Option<String>,
}

impl Silence {
    fn check(&mut self, servers: &str) -> Result<()> {
        if self.since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            return Ok(());
        }
        let why = self.last_error.as_deref().unwrap_or("it does not answer");
        Err(format!("cannot read from Kafka at {servers}: {why}").into())
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> std::result::Result<T, kafka::Error>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && started.elapsed() < PATIENCE => {
                tracing::warn!("{error}; trying again");
                std::thread::sleep(Duration::from_millis(500));
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// We are in no group, so `UnknownMemberId` says that the one we commit for has members.
fn may_pass(error: &kafka::Error) -> bool {
    !error.is_lasting() && error.code() != Some(ErrorCode::UnknownMemberId)
}
