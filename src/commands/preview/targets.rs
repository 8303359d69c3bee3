//! What Pulsar says of the targets. A preview is of use without it, so Pulsar may be away.

use std::collections::HashMap;

use crate::commands::Result;
use crate::commands::convert::UnlessBad;
use crate::config::Connector;
use crate::kafka::Partition;
use crate::model::{BadRecord, Message, Record, TopicName};
use crate::pulsar::reader::Session;
use crate::wire::{Compressor, Single};

pub struct Targets<'a> {
    connector: &'a Connector,
    pulsar: &'a Session,
    sources: &'a [Partition],
    partition_counts: HashMap<TopicName, Option<u32>>,
    /// `None` if Pulsar does not answer.
    size_limit: Option<usize>,
}

impl<'a> Targets<'a> {
    pub fn new(connector: &'a Connector, pulsar: &'a Session, sources: &'a [Partition]) -> Self {
        let size_limit = pulsar.max_message_bytes().inspect_err(|error| {
            tracing::warn!("{error}; the target's partitions and size limit are not known");
        });
        Self {
            connector,
            pulsar,
            sources,
            partition_counts: HashMap::new(),
            size_limit: size_limit.ok(),
        }
    }

    pub fn check_size(&self, record: &Record, message: &Message) -> UnlessBad<()> {
        let producer = &self.connector.settings_of(record.topic).producer;
        let mut compressor = Compressor::new(producer.compression);
        let single = Single::new(message, &mut compressor);
        let Some(limit) = self.size_limit.filter(|it| !single.fits(*it, producer.chunking)) else {
            return Ok(());
        };
        let cause = format!("it takes {} bytes, and Pulsar's limit is {limit}", single.size());
        let hint = if producer.chunking {
            "Raise Pulsar's maxMessageSize"
        } else {
            "Set producerConfig.chunkingEnabled"
        };
        Err(BadRecord::new("too_large", format!("{cause}. {hint}")))
    }

    /// The topic, and its partition if it has any and their number is known.
    pub fn destination(
        &mut self,
        record: &Record,
        message: &Message,
    ) -> Result<(TopicName, Option<u32>)> {
        let source = self.connector.named_after(record.topic);
        let target = self.connector.target_of(source)?;
        if !self.partition_counts.contains_key(&target) {
            self.partition_counts.insert(target.clone(), self.partition_count(&target, source));
        }
        let count = self.partition_counts[&target];
        let routed = |count| {
            self.connector.settings_of(source).routing.partition_of(
                message.key,
                record.partition,
                count,
            )
        };
        Ok((target, count.map(routed)))
    }

    fn partition_count(&self, target: &TopicName, source: &str) -> Option<u32> {
        self.size_limit?;
        let found = self.pulsar.partitions(target).inspect_err(|error| {
            tracing::warn!("{error}; the partitions of {target} are not known");
        });
        let count = match found.ok()? {
            Some(topics) => topics.iter().filter(|topic| *topic != target).count(),
            None => {
                let in_kafka = self.sources.iter().filter(|it| it.at.topic == source).count();
                let file = self.connector.settings_of(source).create_topic.as_ref()?;
                file.partitions.or(in_kafka as u32) as usize
            }
        };
        (count > 0).then_some(count as u32)
    }
}
