//! What a first reading of the messages shows, and whether and how they may be written.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::Request;
use super::order::Lines;
use crate::commands::kafka::Kafka;
use crate::commands::{Result, time_text};
use crate::config::Connector;
use crate::convert::message::OwnedRecord;
use crate::kafka::TopicSettings;
use crate::model::text::shell_word;
use crate::model::{TimestampKind, TopicName};
use crate::pulsar::reader::Position;

/// Kafka's defaults, for a topic whose settings we may not read.
const USUAL_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
const USUAL_BATCH_BYTES: usize = 1 << 20;

/// Of the records that one reading gave.
#[derive(Default)]
pub struct Contents {
    pub messages: u64,
    pub records: u64,
    /// Records whose first lines were not read. They are left out.
    pub partial: u64,
    /// Records whose last lines came too late to join them.
    pub cut_short: u64,
    pub closed: u64,
    pub held_back: u64,
    /// The first entry that was taken from each Pulsar partition.
    pub starts: BTreeMap<usize, Position>,
    /// The Kafka topic that they came from, where they say.
    origin: Option<String>,
    /// The lowest offset of each of its partitions.
    first_offsets: BTreeMap<i32, i64>,
    oldest_ms: Option<i64>,
    largest_bytes: usize,
}

#[derive(Serialize)]
pub struct FirstOffset {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// To the partition that the record came from.
    Partition,
    /// To where Java's producer puts its key.
    Key,
}

pub struct Plan {
    pub routing: Routing,
    pub partitions: i32,
    /// The topic's `max.message.bytes`.
    pub batch_bytes: usize,
    /// Some services take no compression, so it is used only where a record needs it to fit.
    pub compresses: bool,
}

impl Contents {
    /// Fails at a second origin.
    pub fn note(&mut self, from: &TopicName, lines: &Lines, record: &OwnedRecord) -> Result<()> {
        if let Some(topic) = lines.kafka_topic.as_deref() {
            let first = self.origin.get_or_insert_with(|| topic.to_owned());
            if first != topic {
                return Err(format!(
                    "{} holds records of several Kafka topics, among them {first} and {topic}. \
                     Choose one with --origin",
                    from
                )
                .into());
            }
        }
        if let Some((partition, offset)) = lines.kafka_partition.zip(lines.kafka_offset) {
            let first = self.first_offsets.entry(partition).or_insert(offset);
            *first = offset.min(*first);
        }
        // A timestamp of 0 is written as the present.
        let time = record.timestamp_ms.filter(|time| *time > 0);
        self.oldest_ms = self.oldest_ms.into_iter().chain(time).min();
        self.largest_bytes = self.largest_bytes.max(record.size());
        self.records += 1;
        Ok(())
    }

    /// Whether Pulsar has deleted nothing since the `earlier` reading.
    pub fn begins_as(&self, earlier: &Self) -> bool {
        earlier.starts.iter().all(|(partition, start)| self.starts.get(partition) == Some(start))
    }

    pub fn first_offsets(&self) -> Vec<FirstOffset> {
        let each = self.first_offsets.iter();
        each.map(|(&partition, &offset)| FirstOffset { partition, offset }).collect()
    }
}

impl Plan {
    pub fn new(
        connector: &Connector,
        kafka: &Kafka,
        request: &Request,
        partitions: i32,
        contents: &Contents,
    ) -> Result<Self> {
        let settings = kafka.topic_settings(&request.to)?;
        if !request.allow_expired {
            refuse_partial(contents)?;
            refuse_expired(connector, &request.to, settings.as_ref(), contents)?;
        }
        let limit = settings.as_ref().and_then(|it| it.get("max.message.bytes")?.parse().ok());
        let batch_bytes = limit.unwrap_or(USUAL_BATCH_BYTES);
        let routing = match source_partitions(kafka, contents) == partitions {
            true => Routing::Partition,
            false => Routing::Key,
        };
        let compresses = contents.largest_bytes > batch_bytes;
        Ok(Self { routing, partitions, batch_bytes, compresses })
    }

    /// `None` leaves it to the key. Records without one stay together, and so in order.
    pub fn partition_of(&self, record: &OwnedRecord, source: Option<i32>) -> Option<i32> {
        let is_by_key = self.routing == Routing::Key && record.key.is_some();
        source.filter(|_| !is_by_key).map(|source| source % self.partitions)
    }
}

/// How many partitions the records were spread over.
fn source_partitions(kafka: &Kafka, contents: &Contents) -> i32 {
    let seen = contents.first_offsets.keys().last().map_or(0, |last| last.saturating_add(1));
    // The login need not have any right on it.
    let today = kafka.logs_of(contents.origin.iter().cloned().collect()).unwrap_or_else(|error| {
        tracing::warn!("{error}; taking the source to have had {seen} partitions");
        Vec::new()
    });
    // A topic that has never held a record was made anew, perhaps with another count.
    let is_the_source = today.iter().any(|(_, log)| log.end > 0);
    if is_the_source { seen.max(today.len() as i32) } else { seen }
}

fn refuse_partial(contents: &Contents) -> Result<()> {
    match contents.partial {
        0 => Ok(()),
        count => Err(format!(
            "the first lines of some records ({count}) have expired, or come before --since. \
             Nothing was written. Pass --allow-expired to write all the others"
        )
        .into()),
    }
}

fn refuse_expired(
    connector: &Connector,
    topic: &str,
    settings: Option<&TopicSettings>,
    contents: &Contents,
) -> Result<()> {
    let retention = match settings {
        Some(it) if it.timestamp_kind() == TimestampKind::LogAppendTime => None,
        Some(it) => it.retention_time(),
        None => Some(USUAL_RETENTION),
    };
    let Some((retention, oldest_ms)) = retention.zip(contents.oldest_ms) else { return Ok(()) };
    let age_ms = jiff::Timestamp::now().as_millisecond().saturating_sub(oldest_ms);
    if Duration::from_millis(age_ms.max(0).unsigned_abs()) < retention {
        return Ok(());
    }
    let oldest = time_text(oldest_ms);
    let keeps = if settings.is_some() { "keeps" } else { "by default keeps" };
    Err(format!(
        "the oldest record is of {oldest}, and Kafka topic {topic} {keeps} records for {}, so \
         Kafka would delete it at once. Nothing was written. Keep them with `kafka-configs \
         --bootstrap-server {} --alter --topic {} --add-config retention.ms=-1`, or pass \
         --allow-expired",
        humantime::format_duration(retention),
        shell_word(connector.source.client.bootstrap_servers()),
        shell_word(topic)
    )
    .into())
}
