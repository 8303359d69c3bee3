//! Lists a cluster's topics with what samples show of them, and drafts the file that copies them.
//! It changes nothing on any server.

mod file;
mod internal;
mod yaml;

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use tracing::warn;

pub use self::file::compose;
pub(super) use self::internal::Cluster;
use super::evidence::Evidence;
use super::kafka::{Kafka, retrying};
use super::servers::Servers;
use super::{Error, Result, sample};
use crate::config::Connector;
use crate::convert::format::{Format, Side};
use crate::kafka::TopicSettings;
use crate::model::{TopicInfo, TopicPartition, Topics};
use crate::pulsar::Client;
use crate::registry::Registry;

/// A broker's `maxMessageSize`, unless it is changed.
const USUAL_SIZE_LIMIT: usize = 5 << 20;

#[derive(Serialize)]
pub struct Discovery {
    pub topics: Vec<Topic>,
    pub left_out: Vec<LeftOut>,
    /// What could not be read.
    pub problems: Vec<String>,
    #[serde(skip)]
    pulsar_size_limit: usize,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub topic: String,
    /// Whose workings it holds.
    pub owner: &'static str,
}

#[derive(Default, Serialize)]
pub struct Topic {
    pub topic: String,
    pub partitions: i32,
    /// Offsets, of which a compacted or transactional topic has more than records.
    pub records: u64,
    /// Uncompressed, at the samples' mean size.
    pub estimated_bytes: u64,
    /// `None` if the login may not read the topic's settings.
    pub policies: Option<Policies>,
    /// Those that have offsets in it.
    pub groups: Vec<String>,
    pub key: &'static str,
    pub value: &'static str,
    pub record_types: Vec<String>,
    /// Why it has no narrower format.
    pub notes: Vec<String>,
    #[serde(skip)]
    largest_record: usize,
    /// Pulsar's compaction would take it for a tombstone.
    #[serde(skip)]
    has_empty_value: bool,
}

#[derive(Serialize)]
pub struct Policies {
    pub compacted: bool,
    /// `None` is no limit.
    pub retention_ms: Option<u128>,
    pub retention_bytes: Option<u64>,
    pub max_message_bytes: Option<usize>,
}

/// A topic while it is sampled.
struct Sampling {
    topic: Topic,
    evidence: [Evidence; 2],
    /// The samples' count and bytes.
    sampled: (u64, u64),
    is_whole: bool,
}

pub fn discover(connector: &Connector) -> Result<Discovery> {
    check_applies(connector)?;
    let (kafka, runtime) = (Kafka::of(connector)?, Servers::runtime()?);
    let registry =
        connector.registry.as_ref().map(|it| Registry::new(it, runtime.handle().clone()));
    let registry = registry.transpose()?.map(Registry::believing_misses);
    if let Some(registry) = &registry {
        runtime.block_on(registry.ping()).map_err(|error| error.to_string())?;
    }
    let names = retrying(|| kafka.consumer.topic_names())?;
    let (groups, mut readers) = groups(&kafka)?;
    let (cluster, chosen) =
        (Cluster { topics: &names, groups: &groups }, &connector.chosen_inputs());
    let found = kafka.topics(chosen)?;
    let settings = kafka.settings_of(&Vec::from_iter(found.iter().map(|it| &*it.name)))?;

    // A topic that the defaults name is wanted, whoever's it is.
    let owner_of = |topic: &str, settings| {
        let owner = cluster.owner_of(topic, settings).filter(|_| chosen.names().is_empty())?;
        Some(LeftOut { topic: topic.into(), owner })
    };
    let unchosen = names.iter().filter(|name| !chosen.includes(name));
    let mut left_out = Vec::from_iter(unchosen.filter_map(|name| owner_of(name, None)));
    let (mut samplings, mut partitions) = (Vec::new(), Vec::new());
    for (topic, settings) in found.iter().zip(&settings) {
        if let Some(internal) = owner_of(&topic.name, settings.as_ref()) {
            left_out.push(internal);
            continue;
        }
        partitions.extend(topic.each_partition().map(|at| (samplings.len(), at)));
        let groups = readers.remove(&topic.name).unwrap_or_default();
        samplings.push(Sampling::new((topic, settings.as_ref()), groups, registry.as_ref()));
    }
    left_out.sort_by(|a, b| a.topic.cmp(&b.topic));
    let problems = sample_all(&kafka, partitions, &mut samplings)?;

    let pulsar = Client::new(&connector.pulsar);
    let broker = runtime.block_on(pulsar.any_broker());
    let broker = broker.inspect_err(|error| warn!("{error}; taking its size limit to be 5 MiB"));
    let pulsar_size_limit = broker.map_or(USUAL_SIZE_LIMIT, |it| it.0.max_message_bytes());
    runtime.shutdown_background();
    let topics = samplings.into_iter().map(Sampling::conclude).collect();
    Ok(Discovery { topics, left_out, problems, pulsar_size_limit })
}

fn check_applies(connector: &Connector) -> Result<()> {
    let is_one_topic = matches!(&connector.source.topics, Topics::Named(it) if it.len() == 1);
    Err(Error::Usage(match &connector.settings.target.fixed() {
        _ if connector.table.is_some() => {
            "discover drafts a copy. Remove `changelog` or `join`".into()
        }
        Some(target) if !is_one_topic => {
            format!("every topic would be copied to {target}. Put {{topic}} in topicName")
        }
        _ => return Ok(()),
    }))
}

/// By topic, the groups that have offsets in it.
type Readers = HashMap<String, BTreeSet<String>>;

fn groups(kafka: &Kafka) -> Result<(Vec<String>, Readers)> {
    let groups = retrying(|| match kafka.consumer.groups() {
        Err(error) if error.code().is_some() && !error.is_retriable() => {
            warn!("{error}; no group is shown");
            Ok(Vec::new())
        }
        groups => groups,
    })?;
    let mut readers = Readers::new();
    for group in &groups {
        for at in kafka.committed(group)?.into_keys() {
            readers.entry(at.topic).or_default().insert(group.clone());
        }
    }
    Ok((groups, readers))
}

/// Each partition comes with the index of its sampling. Returns a problem for each topic that has any.
fn sample_all(
    kafka: &Kafka,
    partitions: Vec<(usize, TopicPartition)>,
    samplings: &mut [Sampling],
) -> Result<Vec<String>> {
    let places = Vec::from_iter(partitions.iter().map(|(_, at)| at.clone()));
    let logs = retrying(|| kafka.consumer.logs(&places))?;
    let (mut owners, mut spans, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for ((sampling, at), log) in partitions.into_iter().zip(logs) {
        match log {
            Ok(log) => {
                samplings[sampling].topic.records += log.end.abs_diff(log.start);
                owners.push(sampling);
                spans.push((at, log.start..log.stable_end.max(log.start)));
            }
            Err(error) => failures.push((sampling, error)),
        }
    }
    let unread = sample::spread(&kafka.consumer, &spans, |span, record| {
        let Sampling { topic, evidence, sampled, .. } = &mut samplings[owners[span]];
        *sampled = (sampled.0 + 1, sampled.1 + record.size() as u64);
        topic.largest_record = topic.largest_record.max(record.size());
        topic.has_empty_value |= record.key.is_some() && record.value == Some(&[]);
        evidence.iter_mut().try_for_each(|side| side.see(record))
    })?;
    failures.extend(unread.into_iter().map(|(span, error)| (owners[span], error)));
    failures.retain(|(sampling, _)| std::mem::take(&mut samplings[*sampling].is_whole));
    Ok(failures.iter().map(|(_, error)| error.with_hint()).collect())
}

impl Sampling {
    fn new(
        (info, settings): (&TopicInfo, Option<&TopicSettings>),
        groups: BTreeSet<String>,
        registry: Option<&Registry>,
    ) -> Self {
        let policies = settings.map(|it| Policies {
            compacted: it.is_compacted(),
            retention_ms: it.retention_time().map(|time| time.as_millis()),
            retention_bytes: it.retention_bytes(),
            max_message_bytes: it.max_message_bytes(),
        });
        let (topic, partitions, groups) =
            (info.name.clone(), info.partitions, Vec::from_iter(groups));
        Self {
            evidence: [Side::Key, Side::Value].map(|side| Evidence::new(side, registry, &topic)),
            topic: Topic { topic, partitions, policies, groups, ..Topic::default() },
            sampled: (0, 0),
            is_whole: true,
        }
    }

    /// What is in doubt gets a format under which no record is bad. For keys that is `string`, which
    /// makes one that is not text a binary key.
    fn conclude(self) -> Topic {
        let Self { mut topic, evidence: [keys, values], sampled: (count, bytes), is_whole } = self;
        let (key, value) = match (keys.format(), values.format()) {
            _ if !is_whole => (Ok(None), Err("not all partitions could be sampled".into())),
            _ if count == 0 => (Ok(None), Err("no record shows a format".into())),
            (key, Ok(None)) => (key, Err("all sampled values are null".into())),
            formats => formats,
        };
        let mut settle = |judged: Result<Option<Format>, String>, evidence: Evidence| {
            let format = judged.map_err(|note| topic.notes.push(note)).ok().flatten();
            if format.is_some() && evidence.types.len() > 1 {
                topic.record_types.extend(evidence.types);
            }
            format.filter(|format| *format != Format::Bytes)
        };
        let (key, value) = (settle(key, keys), settle(value, values));
        Topic {
            key: key.unwrap_or(Format::String).name(),
            value: value.unwrap_or(Format::Bytes).name(),
            estimated_bytes: (bytes / count.max(1)).saturating_mul(topic.records),
            ..topic
        }
    }
}
