//! What the [`Setup`](super::Setup)s of one worker share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::bridge::Output;
use crate::config::Connector;
use crate::kafka::{Error, StandaloneConsumer};
use crate::model::{TopicInfo, TopicName};
use crate::pulsar::Client;
use crate::runtime::creation::{self, SourceRetention, Sources, TOPICS_AT_ONCE, ask_sources};
use crate::runtime::supervisor::{ConnectorRun, Connectors};

type Written = (TopicName, Output);

pub struct SetupContext {
    pub connector: Arc<Connector>,
    pub pulsar: Client,
    /// To prepare a topic for the first time.
    pub turns: Semaphore,
    all: Connectors,
    consumer: StandaloneConsumer,
    /// As of the last metadata refresh. Asking anew for each target would take quadratic time.
    topics: Mutex<(Vec<TopicInfo>, Sources)>,
}

impl SetupContext {
    pub fn new(run: &ConnectorRun, pulsar: Client, consumer: StandaloneConsumer) -> Self {
        Self {
            connector: run.connector.clone(),
            pulsar,
            turns: Semaphore::new(TOPICS_AT_ONCE),
            all: run.process.connectors.clone(),
            consumer,
            topics: Mutex::default(),
        }
    }

    /// All that the connector copies, whichever member reads them.
    pub fn see_topics(&self, topics: &[TopicInfo]) {
        let known = &mut *self.topics.lock();
        if known.0 != topics {
            *known = (topics.to_vec(), creation::sources(&self.connector, topics));
        }
    }

    /// Blocks.
    pub(super) fn sources_of(&self, written: &Written) -> Result<Vec<TopicInfo>, Error> {
        match self.connector.table {
            None => Ok(self.topics.lock().1.get(written).cloned().unwrap_or_default()),
            // Its worker sees only the outbox.
            Some(_) => ask_sources(&self.consumer, &self.connector, written),
        }
    }

    /// Blocks. Messages are kept for as long as any connector that writes there needs them.
    pub(super) fn retention_of(&self, written: &Written) -> Result<SourceRetention, Error> {
        let own =
            SourceRetention::ask(&self.consumer, &self.connector, &self.sources_of(written)?)?;
        let (all, topic) = (self.all.lock().clone(), &written.0);
        let others = all.iter().filter(|it| it.id() != self.connector.id());
        others.filter(|it| it.is_known_to_write(topic)).try_fold(own, |kept, other| {
            let consumer = other.source.consumer(0)?;
            let sources = ask_sources(&consumer, other, &(topic.clone(), Output::Target))?;
            Ok(kept.and(SourceRetention::ask(&consumer, other, &sources)?))
        })
    }
}
