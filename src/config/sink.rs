//! What a sink's file means, once it has been checked. A mirror is a sink too.

use std::sync::Arc;

use itertools::Itertools;
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::Connector;
use super::build::kafka_topic_name;
use crate::convert::format::Formats;
use crate::convert::message::Carried;
use crate::kafka::settings::KafkaClientSettings;
use crate::model::{ErrorPolicy, Guarantee, RateLimit, Start, TopicName, TopicTemplate};
use crate::pulsar::keeping::MIRROR_SUFFIX;
use crate::pulsar::settings::PulsarSettings;
use crate::registry::RegistrySettings;
use crate::wire::Routing;

#[derive(Clone, Debug)]
pub struct SinkConnector {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
    pub parallelism: usize,
    pub guarantee: Guarantee,
    pub kafka: KafkaClientSettings,
    pub producer: KafkaProducerSettings,
    pub registry: Option<RegistrySettings>,
    pub pulsar: PulsarSettings,
    pub subscription: String,
    pub start: Start,
    pub routes: Routes,
    pub create_topic: Option<CreateKafkaTopic>,
    pub rate_limit: Option<RateLimit>,
    pub is_paused: bool,
    /// These four are as in [`Connector`].
    pub chosen: Option<Vec<String>>,
    pub digest: u128,
    pub settings_hash: u32,
    pub words: String,
}

#[derive(Clone, Debug, Default)]
pub struct KafkaProducerSettings {
    pub batch_bytes: Option<usize>,
    pub record_bytes: Option<usize>,
    /// The least time between two sendings of batches that are not full.
    pub linger: std::time::Duration,
    /// By librdkafka's names.
    pub properties: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct CreateKafkaTopic {
    /// `None` is as many as the input has.
    pub partitions: Option<i32>,
    pub settings: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub enum Routes {
    OfFile(Arc<FileRoutes>),
    /// From each mirrored target of this source to its Kafka topic.
    Mirror(Arc<Connector>),
}

#[derive(Debug)]
pub struct FileRoutes {
    /// Each is a whole topic, or one partition.
    pub named: Vec<TopicName>,
    pub patterns: Vec<InputPattern>,
    /// It may hold `{topic}`.
    pub kafka_topic: String,
    /// Its dead-letter topic may hold `{topic}`, or `{input}` for the whole name.
    pub settings: SinkSettings,
}

#[derive(Clone, Debug)]
pub struct InputPattern {
    /// `tenant/namespace`
    pub namespace: String,
    /// For a topic's own name, anchored at both ends.
    pub name: Regex,
}

/// How the messages of one Pulsar topic become records.
#[derive(Clone, Debug)]
pub struct SinkSettings {
    pub formats: Formats,
    pub carried: Carried,
    pub carries_topic: bool,
    pub carries_message_id: bool,
    pub routes_by_key: bool,
    pub errors: ErrorPolicy,
    pub max_consecutive: Option<u32>,
    pub echoes: Echoes,
}

/// What becomes of what the other direction has copied from the very topic that it would go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echoes {
    Stop,
    /// `allowLoop`
    Copy,
    /// `mirror`
    PassOver,
}

/// One Pulsar topic, and where it goes.
#[derive(Debug)]
pub struct Route {
    /// Less any `-partition-N`.
    pub input: TopicName,
    pub kafka_topic: String,
    pub settings: SinkSettings,
}

impl Route {
    pub fn dead_letter_topic(&self) -> Option<TopicName> {
        let ErrorPolicy::DeadLetter(topic) = &self.settings.errors else { return None };
        topic.text.parse().ok()
    }
}

impl FileRoutes {
    pub fn route(&self, input: &TopicName) -> Result<Route, String> {
        let input = input.split_partition().0;
        let kafka_topic = kafka_topic_name(&self.kafka_topic.replace("{topic}", &input.name));
        let mut settings = self.settings.clone();
        if let ErrorPolicy::DeadLetter(TopicTemplate { text, .. }) = &mut settings.errors {
            *text = text.replace("{topic}", &input.name).replace("{input}", &input.to_string());
        }
        let kafka_topic = kafka_topic.map_err(|why| format!("{input} cannot be copied: {why}"))?;
        Ok(Route { input, kafka_topic, settings })
    }

    /// Whether one of its patterns takes the topic. Pulsar's own start with two underscores.
    pub fn matches(&self, topic: &TopicName) -> bool {
        let matches = |it: &InputPattern| {
            it.namespace == topic.full_namespace() && it.name.is_match(&topic.name)
        };
        !topic.name.starts_with("__") && self.patterns.iter().any(matches)
    }

    pub fn includes(&self, topic: &TopicName) -> bool {
        self.named.iter().any(|it| it.is_within(topic) || topic.is_within(it))
            || self.matches(topic)
    }
}

impl SinkConnector {
    pub fn id(&self) -> [&str; 3] {
        [&self.tenant, &self.namespace, &self.name]
    }

    pub fn is_chosen(&self, kafka_topic: &str) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.iter().any(|it| it == kafka_topic))
    }

    /// Whether `--topic` leaves it anything.
    pub fn has_chosen(&self) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.iter().any(|it| self.may_write(it)))
    }

    /// Whether its file allows that it writes this Kafka topic.
    pub fn may_write(&self, kafka_topic: &str) -> bool {
        let routes = match &self.routes {
            Routes::Mirror(source) => return source.is_mirrored(kafka_topic),
            Routes::OfFile(routes) => routes,
        };
        let Some((before, after)) = routes.kafka_topic.split_once("{topic}") else {
            return routes.kafka_topic == kafka_topic;
        };
        let name = kafka_topic.strip_prefix(before).and_then(|it| it.strip_suffix(after));
        name.is_some_and(|name| {
            routes.named.iter().any(|it| it.split_partition().0.name == name)
                || routes.patterns.iter().any(|it| it.name.is_match(name))
        })
    }

    /// What it reads and what it writes, as its file says.
    pub fn route_text(&self) -> [String; 2] {
        match &self.routes {
            Routes::Mirror(source) => [source.settings.target.text.clone(), "Kafka".into()],
            Routes::OfFile(routes) => {
                let patterns =
                    routes.patterns.iter().map(|it| format!("{}/{}", it.namespace, it.name));
                [
                    routes.named.iter().map(ToString::to_string).chain(patterns).join(", "),
                    routes.kafka_topic.clone(),
                ]
            }
        }
    }

    /// What its names in Kafka are made of. They are stored, so this must never change.
    fn own_name(&self) -> String {
        let legal = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let hash = xxh3_64([&self.id()[..], &[&self.subscription]].concat().join("\n").as_bytes());
        format!(
            "kafka2pulsar-{}-{:08x}",
            String::from_iter(self.name.chars().map(legal).take(100)),
            hash as u32
        )
    }

    /// Where it stores its positions under `EFFECTIVELY_ONCE`, a partition for each task.
    pub fn positions_topic(&self) -> String {
        format!("__{}-positions", self.own_name())
    }

    pub fn transactional_id(&self, task: impl std::fmt::Display) -> String {
        format!("{}-{task}", self.own_name())
    }

    /// The group that hands out its tasks. A sink of the same name on another Pulsar cluster must
    /// not be taken for a standby, which would copy nothing and say nothing.
    pub fn group(&self) -> String {
        let hosts = self.pulsar.service.iter().sorted_by_key(ToString::to_string).join(",");
        format!("{}-{:08x}", self.own_name(), xxh3_64(hosts.as_bytes()) as u32)
    }
}

impl Connector {
    pub fn is_mirrored(&self, kafka_topic: &str) -> bool {
        self.source.topics.includes(kafka_topic)
            && self.settings_of(kafka_topic).echoes == Echoes::PassOver
    }

    /// The way back, if any of its topics has `mirror: true`.
    pub fn mirror(&self) -> Option<SinkConnector> {
        self.all_settings().find(|it| it.echoes == Echoes::PassOver)?;
        Some(SinkConnector {
            tenant: self.tenant.clone(),
            namespace: self.namespace.clone(),
            name: format!("{}{MIRROR_SUFFIX}", self.name),
            parallelism: self.parallelism,
            guarantee: self.guarantee,
            kafka: self.source.client.clone(),
            producer: KafkaProducerSettings::default(),
            registry: self.registry.clone(),
            pulsar: self.pulsar.clone(),
            subscription: format!("{}{MIRROR_SUFFIX}", self.source.group_id),
            start: Start::Latest,
            routes: Routes::Mirror(self.clone().into()),
            create_topic: None,
            rate_limit: self.rate_limit,
            is_paused: self.is_paused,
            chosen: self.chosen.clone(),
            digest: self.digest,
            settings_hash: self.settings_hash,
            words: self.words.clone(),
        })
    }

    pub fn mirror_route(&self, kafka_topic: &str) -> Result<Route, String> {
        let copy = self.settings_of(kafka_topic);
        // The source's own letters are Kafka's records, and its commands read them as such.
        let letters =
            self.dead_letter_topic_of(kafka_topic)?.map(|it| format!("{it}{MIRROR_SUFFIX}"));
        let settings = SinkSettings {
            formats: copy.formats.clone(),
            carried: Carried::Restored,
            carries_topic: true,
            carries_message_id: true,
            routes_by_key: copy.routing != Routing::Partition,
            errors: letters.map_or(copy.errors.clone(), |it| {
                ErrorPolicy::DeadLetter(TopicTemplate::new(&it, None))
            }),
            max_consecutive: copy.max_consecutive,
            echoes: Echoes::PassOver,
        };
        Ok(Route { input: self.target_of(kafka_topic)?, kafka_topic: kafka_topic.into(), settings })
    }

    /// Fails if one of these Kafka topics is mirrored, and shares its target with another.
    pub fn check_mirrors_apart<'a>(
        &self,
        kafka_topics: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), String> {
        let targets =
            kafka_topics.into_iter().unique().filter_map(|it| Some((self.target_of(it).ok()?, it)));
        let is_clash = |topics: &Vec<&String>| {
            topics.len() > 1 && topics.iter().any(|it| self.is_mirrored(it))
        };
        match targets.into_group_map().into_iter().filter(|(_, topics)| is_clash(topics)).min() {
            None => Ok(()),
            Some((target, topics)) => Err(format!(
                "{} and {} share the target {target}, so a mirror cannot tell which of them a \
                 message is for. Put {{topic}} in topicName",
                topics[0], topics[1]
            )),
        }
    }
}
