//! The commands' view of a sink or a mirror, from outside its subscription.

pub mod offsets;
pub mod preview;
pub mod status;

use std::ops::ControlFlow;

use super::Result;
use super::convert::{UnlessBad, settled};
use super::servers::Servers;
use crate::config::SinkConnector;
use crate::convert::message::OwnedRecord;
use crate::model::Properties;
use crate::pulsar::Standing;
use crate::pulsar::reader::{Chunks, Position, ReadOptions, Session};
use crate::registry::Registrar;
use crate::runtime::sink::{Input, SinkTopics, TopicFinder, Translator};
use crate::sink::{Head, Next};
use crate::wire::MessageId;

pub struct SinkServers {
    pub finder: TopicFinder,
    pub topics: SinkTopics,
    pub servers: Servers,
}

/// The sink's subscription in one partition.
pub struct Subscribed {
    /// If it does not exist, as it would be once made.
    pub standing: Standing,
    pub exists: bool,
    pub is_in_use: bool,
}

/// A record and its Kafka partition, unless the key decides.
pub type Translated<'a> = UnlessBad<(&'a OwnedRecord, Option<i32>)>;

impl SinkServers {
    pub fn of(sink: &SinkConnector) -> Result<Self> {
        let servers = Servers::new(&sink.pulsar, sink.registry.as_ref())?;
        let mut finder = TopicFinder::new(&sink.clone().into(), servers.pulsar.clone())?;
        let topics = finder.find()?;
        Ok(Self { finder, topics, servers })
    }

    /// Fails unless all of its topics exist.
    pub fn whole(sink: &SinkConnector) -> Result<Self> {
        let found = Self::of(sink)?;
        found.topics.lack(sink).map_or(Ok(found), |lack| Err(lack.into()))
    }

    pub fn pulsar(&self) -> &Session {
        &self.servers.pulsar
    }

    pub fn standing(&self, sink: &SinkConnector, input: &Input) -> Result<Subscribed> {
        if let Some((standing, is_in_use)) =
            self.pulsar().standing(&input.partition, &sink.subscription)?
        {
            return Ok(Subscribed { standing, exists: true, is_in_use });
        }
        let reader = self.pulsar().read(&input.partition, ReadOptions::default())?;
        let standing =
            Standing { last: reader.last(), done: None, backlog: reader.entries_ahead() };
        Ok(Subscribed { standing, exists: false, is_in_use: false })
    }

    /// Shows `visit` what each message between two entries would become. No schema is registered:
    /// one that the registry lacks gets a negative id.
    pub fn each_record(
        &self,
        sink: &SinkConnector,
        input: &Input,
        (from, last): (Position, Position),
        mut visit: impl FnMut(MessageId, Translated) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (route, session) = (&input.route, self.pulsar());
        let registrar =
            self.servers.registry.clone().map(|it| Registrar::new(it, &route.kafka_topic));
        let mut translator =
            Translator::new(sink, (route, &self.topics.target_of(sink, input)), session, registrar);
        let mut reader =
            session.read(&input.partition, ReadOptions { from, ..ReadOptions::default() })?;
        let (mut chunks, mut record) = (Chunks::default(), OwnedRecord::default());
        let mut properties = Properties::default();
        while let Some(entry) = reader.next_raw()?.filter(|it| it.position <= last) {
            let mut head = Head::of(entry, &mut chunks, |it| translator.passes_over(it));
            while !head.is_empty() {
                let Next { taken, fault, size } = head.next(&mut properties);
                if let Some(taken) =
                    taken.filter(|it| !translator.passes_over(it.message.properties))
                {
                    let translate =
                        || settled(|| translator.translate(&taken, input.number, &mut record));
                    let partition =
                        fault.map(|bad| Ok(Err(bad))).unwrap_or_else(translate).map_err(|why| {
                            format!(
                                "message {} of {}: {why}",
                                taken.id.text(input.number),
                                route.input
                            )
                        })?;
                    if visit(taken.id, partition.map(|partition| (&record, partition)))?.is_break()
                    {
                        return Ok(());
                    }
                }
                head.pass(size);
            }
        }
        Ok(())
    }
}
