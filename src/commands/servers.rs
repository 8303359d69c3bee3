//! The clients of one connector that need an async runtime behind them.

use tokio::runtime::{Builder, Runtime};

use super::Result;
use crate::config::Connector;
use crate::model::TopicName;
use crate::pulsar::reader::{Chunks, ReadOptions, Session, Stored};
use crate::pulsar::settings::PulsarSettings;
use crate::registry::{Registry, RegistrySettings};

/// Nothing connects until it is used.
pub struct Servers {
    pub pulsar: Session,
    pub registry: Option<Registry>,
    _runtime: Runtime,
}

impl Servers {
    pub fn runtime() -> Result<Runtime> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Ok(runtime.map_err(|error| format!("cannot start a thread: {error}"))?)
    }

    pub fn of(connector: &Connector) -> Result<Self> {
        Self::new(&connector.pulsar, connector.registry.as_ref())
    }

    pub fn new(pulsar: &PulsarSettings, registry: Option<&RegistrySettings>) -> Result<Self> {
        let runtime = Self::runtime()?;
        let registry = registry.map(|it| Registry::new(it, runtime.handle().clone()));
        let pulsar = Session::new(pulsar, runtime.handle().clone());
        Ok(Self { pulsar, registry: registry.transpose()?, _runtime: runtime })
    }

    /// Shows `visit` each message of some partitions of a topic, with its publish time.
    pub fn each_message(
        &self,
        topics: &[TopicName],
        mut visit: impl FnMut(&Stored, u64) -> Result<()>,
    ) -> Result<()> {
        for topic in topics {
            let mut reader = self.pulsar.read(topic, ReadOptions::default())?;
            let mut chunks = Chunks::default();
            while let Some(entry) = reader.next()? {
                let messages = chunks.messages(entry.content)?;
                messages.iter().try_for_each(|message| visit(message, entry.publish_time_ms))?;
            }
        }
        Ok(())
    }

    /// The partitions of a topic that must exist.
    pub fn partitions(&self, topic: &TopicName) -> Result<Vec<TopicName>> {
        let partitions = self.pulsar.partitions(topic)?;
        Ok(partitions.ok_or_else(|| format!("Pulsar has no topic {topic}"))?)
    }
}
