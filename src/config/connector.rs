//! What a connector's file means, once it has been checked.

use std::sync::Arc;
use std::time::Duration;

use super::CopySettings;
use crate::bridge::{Checkpoint, Destination, LaterFormat};
use crate::convert::format::Formats;
use crate::convert::message::Converter;
use crate::kafka::settings::KafkaClientSettings;
use crate::kafka::{self, StandaloneConsumer};
use crate::model::{Guarantee, RateLimit, Start, TopicName, Topics};
use crate::pulsar::keeping::KeepMessages;
use crate::pulsar::settings::PulsarSettings;
use crate::registry::{Registry, RegistrySettings};
use crate::table::Plan;
use crate::wire::{KeyHash, Routing};

#[derive(Clone, Debug)]
pub struct Connector {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
    /// Group members in this process.
    pub parallelism: usize,
    pub guarantee: Guarantee,
    pub source: Source,
    pub registry: Option<RegistrySettings>,
    pub pulsar: PulsarSettings,
    /// Those of the topics that no override is for. A table has no others.
    pub settings: Arc<CopySettings>,
    pub overrides: Vec<(Topics, Arc<CopySettings>)>,
    /// Whether the bridge holds a subscription where nothing else would keep its messages.
    pub keep_messages: bool,
    pub table: Option<Plan>,
    pub rate_limit: Option<RateLimit>,
    pub is_paused: bool,
    /// The Kafka topics that `--topic` narrows a command to.
    pub chosen: Option<Vec<String>>,
    /// Of all its keys and values. A reload leaves a connector alone while this stays the same.
    pub digest: u128,
    /// Of all but its logins, for operators to compare.
    pub settings_hash: u32,
    /// What stands for it in a command that we suggest, as words of a shell.
    pub words: String,
}

impl Connector {
    /// What tells it from the others of a process.
    pub fn id(&self) -> [&str; 3] {
        [&self.tenant, &self.namespace, &self.name]
    }

    pub fn settings_of(&self, kafka_topic: &str) -> &Arc<CopySettings> {
        let first = self.overrides.iter().find(|(topics, _)| topics.includes(kafka_topic));
        first.map_or(&self.settings, |(_, settings)| settings)
    }

    /// The file's, and then each override's.
    pub fn all_settings(&self) -> impl Iterator<Item = &Arc<CopySettings>> {
        [&self.settings].into_iter().chain(self.overrides.iter().map(|(_, settings)| settings))
    }

    /// The Pulsar topic that `kafka_topic` is copied to.
    pub fn target_of(&self, kafka_topic: &str) -> Result<TopicName, String> {
        self.settings_of(kafka_topic).target.expand(self.named_after(kafka_topic))
    }

    /// Where the bad records of `kafka_topic` go, under `errors.policy: dead-letter`.
    pub fn dead_letter_topic_of(&self, kafka_topic: &str) -> Result<Option<TopicName>, String> {
        let template = self.settings_of(kafka_topic).dead_letter_topic();
        template.map(|it| it.expand(self.named_after(kafka_topic))).transpose()
    }

    /// What `{topic}` stands for. A table has one target, whichever topic a record is of.
    pub fn named_after<'a>(&'a self, kafka_topic: &'a str) -> &'a str {
        let left = self.source.topics.names().first().filter(|_| self.table.is_some());
        left.map_or(kafka_topic, String::as_str)
    }

    /// What is copied to Pulsar: the user's topics, or a table's outbox.
    pub fn copied(&self) -> Source {
        let Some(Plan { names, .. }) = &self.table else { return self.source.clone() };
        Source {
            // The user's `isolation.level` is for the inputs.
            client: self.source.client.with(&[("isolation.level", "read_committed")]),
            group_id: names.outbox_group.clone(),
            topics: Topics::Named(vec![names.outbox.clone()]),
            start: Start::Earliest,
            commit_interval: self.source.commit_interval,
        }
    }

    /// The user's topics, a join's other tables among them.
    pub fn inputs(&self) -> Topics {
        let of_table = self.table.as_ref().map(|plan| Topics::Named(plan.input_topics()));
        of_table.unwrap_or_else(|| self.source.topics.clone())
    }

    /// Those of [`Self::inputs`] that a command is about.
    pub fn chosen_inputs(&self) -> Topics {
        let inputs = self.inputs();
        let Some(chosen) = &self.chosen else { return inputs };
        Topics::Named(chosen.iter().filter(|it| inputs.includes(it)).cloned().collect())
    }

    /// Whether `--topic` leaves it anything.
    pub fn has_chosen(&self) -> bool {
        self.chosen.is_none() || !self.chosen_inputs().names().is_empty()
    }

    pub fn is_chosen(&self, kafka_topic: &str) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.iter().any(|it| it == kafka_topic))
    }

    /// The formats of what reaches Pulsar.
    pub fn output_formats(&self, settings: &CopySettings) -> Formats {
        self.table.as_ref().map_or_else(|| settings.formats.clone(), Plan::output_formats)
    }

    pub fn converter(&self, registry: Option<&Registry>, kafka_topic: &str) -> Converter {
        let CopySettings { formats, metadata, .. } = &**self.settings_of(kafka_topic);
        Converter::new(formats, *metadata, registry.map(Registry::lookups), kafka_topic)
    }

    pub fn keeping(&self, settings: &CopySettings) -> KeepMessages {
        KeepMessages::new(self.keep_messages, settings.producer.initial_subscription.as_deref())
    }

    /// A hash of all that decides the lane and sequence ids of a record of `kafka_topic`.
    pub fn fingerprint(&self, kafka_topic: &str, target: &TopicName) -> u64 {
        self.settings_of(kafka_topic).fingerprint(target, self.has_lanes())
    }

    /// Whether records may go to other partitions than under the settings of that `fingerprint`.
    pub fn routes_otherwise(
        &self,
        fingerprint: u64,
        (kafka_topic, target): (&str, &TopicName),
    ) -> bool {
        let ours = |has_lanes| self.settings_of(kafka_topic).fingerprint(target, has_lanes);
        ![false, true].map(ours).contains(&fingerprint)
    }

    /// Whether both read and write the same topics, so that no other file can clash with only one.
    pub fn has_route_of(&self, other: &Self) -> bool {
        let route = |it: &Self| {
            let written = it
                .all_settings()
                .map(|it| (&it.target.text, it.dead_letter_topic().map(|it| &it.text)));
            let chosen = it.overrides.iter().map(|(topics, _)| topics);
            format!(
                "{:?}",
                (&it.source.group_id, it.inputs(), Vec::from_iter(chosen), Vec::from_iter(written))
            )
        };
        route(self) == route(other)
    }

    /// A commit's checkpoint, as this release would have written it. The first release named no
    /// destination, and left the byte order of keys out of the fingerprint.
    pub fn checkpoint_in(
        &self,
        metadata: &str,
        (kafka_topic, target): (&str, &TopicName),
    ) -> Result<Option<Checkpoint>, LaterFormat> {
        let settings = self.settings_of(kafka_topic);
        let mut checkpoint = Checkpoint::parse(metadata)?;
        if let Some(Checkpoint { fingerprint, .. }) = &mut checkpoint
            && Destination::parse(metadata) == Destination::Unrecorded
            && *fingerprint == settings.first_fingerprint(target, self.has_lanes())
            && matches!(settings.routing, Routing::Partition | Routing::Key(KeyHash::Murmur3))
        {
            *fingerprint = self.fingerprint(kafka_topic, target);
        }
        Ok(checkpoint)
    }

    /// Whether a commit is known to be for another topic than `target`. Of the first release's
    /// commits, only the fingerprint can tell.
    pub fn has_other_target(
        &self,
        metadata: &str,
        (kafka_topic, target): (&str, &TopicName),
    ) -> bool {
        match (Destination::parse(metadata), Checkpoint::parse(metadata)) {
            (Destination::Unrecorded, Ok(Some(checkpoint))) => {
                let ours =
                    |has_lanes| self.settings_of(kafka_topic).first_fingerprint(target, has_lanes);
                ![false, true].map(ours).contains(&checkpoint.fingerprint)
            }
            (stored, _) => stored.is_other_topic_than(&self.destination(target, None, false)),
        }
    }

    /// `owner` is the address that the target's broker is dialled at, if that is known.
    pub fn destination(
        &self,
        target: &TopicName,
        owner: Option<&str>,
        was_written: bool,
    ) -> Destination {
        let hosts = self.pulsar.service.iter().map(|it| format!("{}:{}", it.host, it.port));
        let mut addresses: Vec<_> = hosts.collect();
        addresses.splice(1..1, owner.map(String::from));
        Destination::new(&target.to_string(), &addresses, was_written)
    }

    fn has_lanes(&self) -> bool {
        self.guarantee == Guarantee::EffectivelyOnce
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub client: KafkaClientSettings,
    pub group_id: String,
    pub topics: Topics,
    pub start: Start,
    /// The longest that a confirmed record waits for its offset to be committed.
    pub commit_interval: Duration,
}

impl Source {
    /// A client that asks for this group, and fetches within `memory`.
    pub fn consumer(&self, memory: usize) -> Result<StandaloneConsumer, kafka::Error> {
        StandaloneConsumer::new(&self.client, &self.group_id, memory)
    }
}
