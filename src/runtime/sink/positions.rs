//! The compacted Kafka topic in which a sink under `EFFECTIVELY_ONCE` stores its positions. Each
//! task has a partition, and each pair of a Pulsar partition and a Kafka topic a key.

use std::collections::HashMap;
use std::ops::ControlFlow;

use tracing::info;

use super::{Input, SinkTopics};
use crate::config::SinkConnector;
use crate::kafka::{
    self, Admin, ErrorCode, NewTopic, OffsetRange, Outgoing, Reader, StandaloneConsumer,
    TopicLayout, Transactional,
};
use crate::model::{RunError, TopicPartition};
use crate::runtime::tables::own_reader;
use crate::runtime::tables::own_topics::eventually;
use crate::sink::Checkpoint;

/// No span has this tag.
const TAG: usize = 0;
const READ_BYTES: usize = 8 << 20;

/// Creates it if it is missing, with the replicas of `like`. Returns the number of tasks.
pub fn prepare(
    sink: &SinkConnector,
    consumer: &StandaloneConsumer,
    like: &[TopicLayout],
) -> Result<i32, RunError> {
    let name = &sink.positions_topic();
    if consumer.describe(&[name])?.is_empty() {
        create(sink, like, false)?;
        info!("created topic {name}");
    }
    let find = || Ok(consumer.describe(&[name])?.pop());
    Ok(eventually(&format!("Kafka does not show topic {name} yet"), find)?.partitions)
}

/// With `is_trial` it only asks whether it may.
pub fn create(
    sink: &SinkConnector,
    like: &[TopicLayout],
    is_trial: bool,
) -> Result<(), kafka::Error> {
    let (admin, name, partitions) =
        (Admin::new(&sink.kafka)?, &sink.positions_topic(), sink.parallelism as i32);
    let create = |more: &[_]| {
        let settings = [&[("cleanup.policy", "compact")], more].concat();
        admin.create(&NewTopic { name, partitions, like, settings }, is_trial)
    };
    // A start reads the whole partition, and only closed segments are compacted.
    create(&[("segment.bytes", "16777216")]).or_else(|error| match error.code() {
        Some(ErrorCode::PolicyViolation | ErrorCode::InvalidConfig) => create(&[]),
        _ => Err(error),
    })
}

/// A position says nothing of another Kafka topic, be it of the same name.
pub fn key(input: &Input, topics: &SinkTopics) -> String {
    let topic = &input.route.kafka_topic;
    let id = topics.targets.get(topic).map_or(0, |it| it.layout.info.id);
    format!("{topic} {id:032x} {}", input.partition)
}

/// By [`key`]. The task's former owner must have been fenced.
pub fn read(
    consumer: &StandaloneConsumer,
    at: &TopicPartition,
) -> Result<HashMap<String, Checkpoint>, RunError> {
    let (consumer, mut stored) = (own_reader(consumer, READ_BYTES)?, HashMap::new());
    let log = consumer.log(at)?;
    if log.start < log.end {
        Reader::open(&consumer, &[OffsetRange::new(at, log.start, log.end)])?.read_all(
            |found| {
                let name =
                    String::from_utf8_lossy(found.record.key.unwrap_or_default()).into_owned();
                let unreadable =
                    |why| RunError::stop(format!("the position at {} {why}", found.record.place()));
                match found.record.value.map(Checkpoint::decode).transpose().map_err(unreadable)? {
                    Some(checkpoint) => stored.insert(name, checkpoint),
                    None => stored.remove(&name),
                };
                Ok::<_, RunError>(ControlFlow::Continue(()))
            },
        )?;
    }
    Ok(stored)
}

/// Commits the open transaction with these positions. `None` removes one.
pub fn commit<'a>(
    writer: &mut Transactional,
    at: &TopicPartition,
    positions: impl IntoIterator<Item = (&'a str, Option<Checkpoint>)>,
) -> Result<(), kafka::Error> {
    for (name, checkpoint) in positions {
        let (key, value) = (Some(name.as_bytes()), checkpoint.map(Checkpoint::encode));
        let (topic, partition, value) = (&*at.topic, Some(at.partition), value.as_deref());
        writer.send(Outgoing { topic, partition, key, value, tag: TAG, ..Outgoing::default() })?;
    }
    writer.flush()?;
    writer.commit()
}
