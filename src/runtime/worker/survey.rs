//! A regular look at Kafka: which topics exist, whether one was re-created, and where they end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tracing::warn;

use super::Worker;
use super::events::Event;
use super::waits::Concern;
use crate::config::{Source, Topics};
use crate::kafka::{Error, Probe, TopicInfo, TopicPartition};
use crate::runtime::fault::Fault;

const INTERVAL: Duration = Duration::from_secs(3);
/// While something is waited for.
const SHORT_INTERVAL: Duration = Duration::from_millis(300);

pub struct Surveys {
    /// `None` while one is under way.
    next_at: Option<Instant>,
    subscribed: Option<Vec<String>>,
    files_stamp: u64,
}

pub struct Survey {
    topics: Vec<TopicInfo>,
    /// Apart, because one partition without a leader fails it.
    extents: Result<Extents, Error>,
}

/// Of the worker's own partitions, or of all once the source is complete.
pub struct Extents {
    pub ends: HashMap<TopicPartition, i64>,
    /// The offset below which the group has nothing left to deliver. Only with all partitions.
    pub delivered: Option<HashMap<TopicPartition, i64>>,
}

impl Surveys {
    pub fn new(source: &Source) -> Self {
        let files_stamp = source.client.files_stamp();
        Self { next_at: Some(Instant::now()), subscribed: None, files_stamp }
    }

    pub fn found_nothing(&self) -> bool {
        self.subscribed.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn hurry(&mut self) {
        self.next_at = self.next_at.map(|at| at.min(Instant::now() + SHORT_INTERVAL));
    }
}

impl Worker<'_> {
    pub(super) fn survey_if_due(&mut self) {
        let is_due = |at: &mut Instant| *at <= Instant::now() && self.ending_since.is_none();
        if self.surveys.next_at.take_if(is_due).is_none() {
            return;
        }
        if self.crew.source.client.files_stamp() != self.surveys.files_stamp {
            return self.renew_client();
        }
        let (probe, source) = (self.member.probe(), self.crew.source.clone());
        let is_first = self.surveys.subscribed.is_none();
        let own = (!self.crew.is_source_complete())
            .then(|| self.inputs.by_id.values().map(|input| input.at.clone()).collect());
        self.post
            .spawn_blocking(move || Some(Event::Surveyed(survey(&probe, &source, is_first, own))));
    }

    pub(super) fn surveyed(&mut self, survey: Result<Survey, Error>) {
        self.surveys.next_at = Some(Instant::now() + INTERVAL);
        let extents = survey.and_then(|Survey { topics, extents }| {
            self.follow(&topics)?;
            extents
        });
        match extents {
            Ok(extents) => {
                self.waits.clear(Concern::Survey);
                for (id, input) in &mut self.inputs.by_id {
                    let delivery = &self.batches.delivery;
                    let offset = delivery.committed_offset(id).or(delivery.position(id));
                    let lag = offset.zip(extents.ends.get(&input.at));
                    // Past an open transaction, Kafka sends neither records nor an end.
                    input.has_read |= lag.is_some_and(|(offset, end)| offset > *end)
                        && !input.is_paused
                        && input.steered_at.elapsed() > INTERVAL;
                    let lag = lag.map(|(offset, end)| u64::try_from(end - offset).unwrap_or(0));
                    self.monitor.lag(&input.at.topic, input.at.partition, lag);
                }
                self.goal.see(extents);
            }
            Err(error) => {
                self.surveys.hurry();
                self.suffer(Concern::Survey, Fault::Kafka(error));
            }
        }
    }

    /// Subscribes by name even for a pattern: librdkafka's expressions are not those of the file.
    fn follow(&mut self, topics: &[TopicInfo]) -> Result<(), Error> {
        let ids: HashMap<_, _> = topics.iter().map(|topic| (&topic.name, topic.id)).collect();
        for (id, input) in &mut self.inputs.by_id {
            input.is_gone = !ids.contains_key(&input.at.topic);
            if let Some(topic_id) = ids.get(&input.at.topic) {
                self.batches.delivery.see_topic_id(id, *topic_id);
            }
        }
        let source = &self.crew.source;
        let missing = match &source.topics {
            Topics::Named(names) => names.iter().find(|name| !ids.contains_key(name)),
            Topics::Pattern(_) => None,
        };
        self.goal.lacks_topics = missing.is_some();
        if let Some(name) = missing {
            let servers = source.client.bootstrap_servers();
            let cause = format!("topic {name} does not exist on Kafka at {servers}");
            // A stage creates its outbox, and says for itself what it waits for.
            if self.crew.connector.table.is_none() {
                self.waits.set(Concern::MissingTopics, cause);
            }
            self.surveys.hurry();
        } else {
            self.waits.clear(Concern::MissingTopics);
        }

        let names: Vec<_> = topics.iter().map(|topic| topic.name.clone()).collect();
        if self.surveys.subscribed.as_ref() != Some(&names) && self.ending_since.is_none() {
            if names.is_empty() && missing.is_none() {
                warn!("no Kafka topic matches topicPattern yet");
            }
            self.member.subscribe(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
            self.surveys.subscribed = Some(names);
        }
        Ok(())
    }
}

fn survey(
    probe: &Probe,
    source: &Source,
    is_first: bool,
    own: Option<Vec<TopicPartition>>,
) -> Result<Survey, Error> {
    let topics = probe.describe_matching(&source.topics)?;
    let all: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    if is_first {
        probe.settle_start(source.start, &all)?;
    }
    let extents = || {
        let is_complete = own.is_none();
        let mut places = own.unwrap_or(all);
        places.retain(|at| topics.iter().any(|topic| topic.has(at)));
        let ends = places.iter().cloned().zip(probe.ends(&places)?).collect();
        let delivered = is_complete.then(|| delivered(probe, places)).transpose()?;
        Ok(Extents { ends, delivered })
    };
    Ok(Survey { extents: extents(), topics })
}

fn delivered(
    probe: &Probe,
    places: Vec<TopicPartition>,
) -> Result<HashMap<TopicPartition, i64>, Error> {
    let (starts, committed) = (probe.starts(&places)?, probe.own_committed(&places)?);
    let furthest = |(at, start): (TopicPartition, i64)| {
        let offset = committed.get(&at).map_or(start, |committed| committed.offset.max(start));
        (at, offset)
    };
    Ok(places.into_iter().zip(starts).map(furthest).collect())
}
