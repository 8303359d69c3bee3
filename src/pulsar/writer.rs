//! Writes a few messages to a topic, for a command. It blocks, and gives up where a run would
//! reconnect: the command is run again, and looks first at what is there.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tracing::warn;

use super::admin::{NewTopic, Wanted};
use super::reader::{Session, retrying};
use super::{Error, Producer, ProducerOptions, Reply, keeping};
use crate::model::{Message, Retention, Schema, TopicName};
use crate::wire::frame::Envelope;
use crate::wire::{Compression, Compressor, SchemaVersion, Single};

const RECEIPT_TIMEOUT: Duration = Duration::from_secs(60);
const BYTES_IN_FLIGHT: usize = 4 << 20;
const FRAMES_IN_FLIGHT: usize = 500;

/// A broker allows one producer of a name, so two writers of one name never have a topic at once.
pub struct Writer {
    session: Session,
    topics: Vec<TopicName>,
    /// One for each partition, with its next sequence id.
    producers: Vec<(Producer, u64)>,
    replies: mpsc::Receiver<Reply>,
    /// The sizes of the frames that have no receipt.
    in_flight: VecDeque<usize>,
    versions: HashMap<Arc<Schema>, SchemaVersion>,
}

impl Session {
    /// `topics` are all partitions of a topic. `schema` is that of the first message.
    pub fn writer(
        &self,
        topics: Vec<TopicName>,
        name: &str,
        schema: Option<Arc<Schema>>,
    ) -> Result<Writer, Error> {
        let (sender, replies) = mpsc::channel();
        let open = |topic: &TopicName| {
            let options = ProducerOptions {
                topic: topic.clone(),
                name: name.into(),
                schema: schema.clone(),
                initial_subscription: None,
                properties: BTreeMap::new(),
            };
            let producer = retrying(|| {
                let sender = sender.clone();
                let on_reply = move |reply| drop(sender.send(reply));
                self.runtime.block_on(Producer::open(&self.client, &options, on_reply))
            })?;
            let next = producer.opened().last_sequence_id.map_or(0, |last| last + 1);
            Ok((producer, next))
        };
        let producers = topics.iter().map(open).collect::<Result<_, Error>>()?;
        // An attempt that failed may have said so here too.
        replies.try_iter().for_each(drop);
        let (in_flight, versions) = Default::default();
        Ok(Writer { session: self.clone(), topics, producers, replies, in_flight, versions })
    }

    /// Makes sure that `topic` exists and keeps its messages, and returns its partitions.
    pub fn keep(&self, topic: &TopicName) -> Result<Vec<TopicName>, Error> {
        if let Some(admin) = self.client.admin() {
            let for_ever = Wanted::RetentionOfAtLeast(Retention { minutes: -1, megabytes: -1 });
            let new = NewTopic { partitions: 0, policies: vec![Wanted::StaysWhileIdle, for_ever] };
            if let Err(error) = self.runtime.block_on(admin.ensure_topic(topic, &new)) {
                warn!("only a subscription will keep the messages of {topic}: {error}");
            }
        }
        let hold = async || {
            let partitions = topic.each_partition(self.client.partitions(topic).await?);
            keeping::on_each(partitions.clone(), |it| keeping::hold(&self.client, it)).await?;
            Ok(partitions)
        };
        retrying(|| self.runtime.block_on(hold()))
    }
}

impl Writer {
    pub fn partitions(&self) -> u32 {
        self.topics.len() as u32
    }

    /// Sends it in chunks if it does not fit a frame. It is stored once [`Self::flush`] returns.
    pub fn send(
        &mut self,
        partition: u32,
        message: &Message,
        codec: Compression,
    ) -> Result<(), Error> {
        let version = message.schema.map(|schema| self.version_of(schema)).transpose()?;
        let (producer, next_id) = &mut self.producers[partition as usize];
        let (opened, mut compressor) = (producer.opened(), Compressor::new(codec));
        let single = Single::new(message, &mut compressor);
        let room = opened.max_frame_bytes.saturating_sub(opened.name.len());
        if !single.fits(room, true) {
            let topic = &self.topics[0];
            return Err(Error::Refused(format!(
                "a message's key and properties are too large for {topic}. Raise Pulsar's maxMessageSize"
            )));
        }
        let envelope = Envelope {
            producer_id: opened.id,
            producer_name: &opened.name,
            schema_version: version.as_ref(),
        };
        let frames = match single.chunk_capacity(room).filter(|_| single.size() > room) {
            Some(capacity) => single.into_chunks(envelope, capacity, |_| *next_id),
            None => vec![single.into_frame(envelope, *next_id)],
        };
        *next_id += 1;
        for frame in frames {
            while self.in_flight.len() >= FRAMES_IN_FLIGHT
                || self.in_flight.iter().sum::<usize>() >= BYTES_IN_FLIGHT
            {
                self.await_receipt()?;
            }
            self.in_flight.push_back(frame.size);
            self.producers[partition as usize].0.send(frame);
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        while !self.in_flight.is_empty() {
            self.await_receipt()?;
        }
        Ok(())
    }

    fn await_receipt(&mut self) -> Result<(), Error> {
        let topic = &self.topics[0];
        Err(match self.replies.recv_timeout(RECEIPT_TIMEOUT) {
            Ok(Reply::Stored(_)) => {
                self.in_flight.pop_front();
                return Ok(());
            }
            Ok(Reply::Refused(error)) if error.is_about_size() => {
                Error::Refused(format!("{error}. Raise the limit on a message's size of {topic}"))
            }
            Ok(Reply::Refused(error) | Reply::Closed(error)) => error,
            Ok(Reply::Duplicate(_)) => {
                Error::Refused(format!("{topic} took a message for a repeat"))
            }
            Err(_) => Error::Unreachable(format!("Pulsar confirms no more messages of {topic}")),
        })
    }

    fn version_of(&mut self, schema: &Arc<Schema>) -> Result<SchemaVersion, Error> {
        if let Some(version) = self.versions.get(schema) {
            return Ok(version.clone());
        }
        let Session { client, runtime, .. } = &self.session;
        let version =
            retrying(|| runtime.block_on(client.register_schema(&self.topics[0], schema)))?;
        self.versions.insert(schema.clone(), version.clone());
        Ok(version)
    }
}
