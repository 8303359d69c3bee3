//! Files that are each sound, but cannot run together.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use regex::RegexSet;

use super::overlap::{TooComplex, common_names};
use super::problem::{Place, Problem};
use super::{Connector, CopySettings, Routes, SinkConnector};
use crate::model::{Pattern, TopicName, TopicTemplate, Topics};
use crate::security::is_loopback;

/// A problem for each connector that cannot run beside an earlier one.
pub fn find(connectors: &[(Place, Connector)]) -> Vec<Problem> {
    let all: Vec<_> = connectors.iter().map(|(place, it)| Footprint::new(place, it)).collect();
    let first = |(index, new): (usize, &Footprint)| {
        let message = all[..index].iter().find_map(|earlier| new.clash(earlier));
        Some(Problem::error(new.place, message.or_else(|| new.mixes_letters(new))?))
    };
    all.iter().enumerate().filter_map(first).collect()
}

/// The same for sinks, which must also get on with the sources and their mirrors.
pub fn among_sinks(
    sources: &[(Place, Connector)],
    sinks: &[(Place, SinkConnector)],
) -> Vec<Problem> {
    let mirrors = sources.iter().filter_map(|(place, it)| Some((place.clone(), it.mirror()?)));
    let all = Vec::from_iter(mirrors.chain(sinks.iter().cloned()));
    let first = |(index, (place, new)): (usize, &(Place, SinkConnector))| {
        let namesake =
            sources.iter().find(|(_, it)| it.id() == new.id()).map(|(place, _)| same_name(place));
        let earlier = || all[..index].iter().find_map(|(place, it)| new.clash(it, place));
        Some(Problem::error(place, namesake.or_else(earlier)?))
    };
    all.iter().enumerate().filter_map(first).collect()
}

fn same_name(place: &Place) -> String {
    format!("name: {place} has the same name. Give each connector its own")
}

impl SinkConnector {
    fn clash(&self, other: &Self, place: &Place) -> Option<String> {
        if self.id() == other.id() {
            return Some(same_name(place));
        }
        let pulsar = |it: &Self| {
            BTreeSet::from_iter(it.pulsar.service.iter().map(|it| Server::new(&it.host, it.port)))
        };
        let kafka = |it: &Self| {
            BTreeSet::from_iter(it.kafka.brokers().map(|(host, port)| Server::new(host, port)))
        };
        if pulsar(self).is_disjoint(&pulsar(other)) {
            return None;
        }
        let shares_kafka = !kafka(self).is_disjoint(&kafka(other));
        self.known_inputs().iter().chain(&other.known_inputs()).find_map(|input| {
            let (ours, theirs) = (self.kafka_topic_of(input)?, other.kafka_topic_of(input)?);
            if self.subscription == other.subscription {
                return Some(format!(
                    "sourceSubscriptionName: {place} reads {input} with the same subscription, so \
                     each would get only part of it. Give each sink its own"
                ));
            }
            (shares_kafka && ours == theirs).then(|| {
                format!(
                    "configs.topic: {place} also copies {input} to {ours}, which would get each \
                     message twice. Remove one of the two, or give it another topic"
                )
            })
        })
    }

    /// Those that its file names, and for a pattern an example.
    fn known_inputs(&self) -> Vec<TopicName> {
        let routes = match &self.routes {
            Routes::Mirror(source) => return Vec::from_iter(source.known(|it| Some(&it.target))),
            Routes::OfFile(routes) => routes,
        };
        let examples = routes.patterns.iter().filter_map(|it| {
            let pattern = Pattern { included: it.name.clone(), excluded: RegexSet::empty() };
            let name = common_names(&pattern, &pattern).ok()?.into_iter().next()?;
            format!("{}/{name}", it.namespace).parse().ok()
        });
        routes.named.iter().cloned().chain(examples).collect()
    }

    fn kafka_topic_of(&self, input: &TopicName) -> Option<String> {
        match &self.routes {
            Routes::OfFile(routes) => {
                routes.includes(input).then(|| routes.route(input).ok())?.map(|it| it.kafka_topic)
            }
            Routes::Mirror(source) => source.mirrored_from(input),
        }
    }
}

impl Connector {
    /// The Kafka topic that has `target` and a mirror, as far as the file tells.
    fn mirrored_from(&self, target: &TopicName) -> Option<String> {
        let mut known = self.named_topics().iter().chain(self.overridden()).chain([&target.name]);
        known
            .find(|it| {
                self.is_mirrored(it) && self.target_of(it).is_ok_and(|it| target.is_within(&it))
            })
            .cloned()
    }

    /// Under a pattern, only the topics that exist show whether one's dead letters would land in
    /// another's target, as those of `a` do beside a topic `a-dlq`. `others` run beside this one.
    pub fn check_dead_letters_apart(
        &self,
        kafka_topics: &[String],
        others: &[Arc<Self>],
    ) -> Result<(), String> {
        let others = others.iter().filter(|it| it.pulsar.service == self.pulsar.service);
        let readers = others.map(|it| (&**it, it.named_topics())).chain([(self, kafka_topics)]);
        let mut letters = BTreeMap::<TopicName, &str>::new();
        for (connector, topics) in readers {
            let letters_of = |topic| Some((connector.dead_letter_topic_of(topic).ok()??, topic));
            letters.extend(topics.iter().map(String::as_str).filter_map(letters_of));
        }
        for topic in kafka_topics {
            let target = self.target_of(topic).ok();
            if let Some((shared, other)) = target.and_then(|it| letters.get_key_value(&it)) {
                return Err(format!(
                    "{shared} is the target of {topic} and the dead-letter topic of {other}, so dead \
                     letters and data would share it. Set another errors.deadLetterTopic"
                ));
            }
        }
        Ok(())
    }

    /// Whether its file alone shows that it writes `target`.
    pub fn is_known_to_write(&self, target: &TopicName) -> bool {
        let is_target = |topic: &String| self.target_of(topic).is_ok_and(|it| it == *target);
        self.settings.target.fixed().as_ref() == Some(target) && self.named_topics().is_empty()
            || self.named_topics().iter().any(is_target)
    }

    fn named_topics(&self) -> &[String] {
        self.source.topics.names()
    }

    /// The Pulsar topics that its file names, of the kind that `template` picks.
    fn known(&self, template: fn(&CopySettings) -> Option<&TopicTemplate>) -> BTreeSet<TopicName> {
        let expand = |name: &String| template(self.settings_of(name))?.expand(name).ok();
        match &self.source.topics {
            Topics::Named(names) => names.iter().filter_map(expand).collect(),
            Topics::Pattern(_) => {
                let fixed = self.all_settings().filter_map(|it| template(it)?.fixed());
                fixed.chain(self.overridden().filter_map(expand)).collect()
            }
        }
    }

    /// The topics that it reads and that an override names.
    fn overridden(&self) -> impl Iterator<Item = &String> {
        let named = self.overrides.iter().flat_map(|(topics, _)| topics.names());
        named.filter(|name| self.source.topics.includes(name))
    }
}

/// What a connector reads and writes, as far as its file tells.
struct Footprint<'a> {
    place: &'a Place,
    connector: &'a Connector,
    kafka: BTreeSet<Server>,
    pulsar: BTreeSet<Server>,
    targets: BTreeSet<TopicName>,
    dead_letters: BTreeSet<TopicName>,
}

/// Spelt so that two ways to write one address are equal.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Server(String, u16);

impl Server {
    fn new(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let host = match host.parse::<IpAddr>() {
            _ if is_loopback(host) => "localhost".into(),
            Ok(address) => address.to_canonical().to_string(),
            Err(_) => host.to_lowercase(),
        };
        Self(host, port)
    }
}

impl<'a> Footprint<'a> {
    fn new(place: &'a Place, connector: &'a Connector) -> Self {
        let Connector { source, pulsar, .. } = connector;
        Self {
            place,
            connector,
            kafka: source.client.brokers().map(|(host, port)| Server::new(host, port)).collect(),
            pulsar: pulsar.service.iter().map(|it| Server::new(&it.host, it.port)).collect(),
            targets: connector.known(|it| Some(&it.target)),
            dead_letters: connector.known(CopySettings::dead_letter_topic),
        }
    }

    fn clash(&self, other: &Self) -> Option<String> {
        if self.connector.id() == other.connector.id() {
            return Some(same_name(other.place));
        }
        // One address in common is enough: each list may name other brokers of the cluster.
        let shares_kafka = !self.kafka.is_disjoint(&other.kafka);
        let shares_pulsar = !self.pulsar.is_disjoint(&other.pulsar);
        (shares_kafka.then(|| self.splits_group(other)).flatten())
            .or_else(|| (shares_kafka && shares_pulsar).then(|| self.copies_twice(other))?)
            .or_else(|| shares_pulsar.then(|| self.mixes_letters(other))?)
            .or_else(|| shares_pulsar.then(|| self.shares_mirrored_target(other))?)
    }

    fn shares_mirrored_target(&self, other: &Self) -> Option<String> {
        let find = |mirror: &Self, writer: &Self| {
            writer.targets.iter().find(|it| mirror.connector.mirrored_from(it).is_some()).cloned()
        };
        let target = find(self, other).or_else(|| find(other, self))?;
        Some(format!(
            "topicName: {} writes {target} too, and a mirror would take one's messages to the \
             other's Kafka topic. Give each its own target",
            other.place
        ))
    }

    fn splits_group(&self, other: &Self) -> Option<String> {
        if self.connector.source.group_id != other.connector.source.group_id {
            return None;
        }
        let why = match self.common_topics(other).as_deref() {
            Ok([topic, ..]) => format!(
                "reads the same topic in the same group, such as {topic}, so each would get only \
                 part of it"
            ),
            Err(TooComplex) => {
                "has the same group, and the two patterns are too complex to compare".into()
            }
            Ok([]) if self.connector.table.is_some() || other.connector.table.is_some() => {
                "has the same group, and a changelog or join keeps its state under that name".into()
            }
            Ok([]) => return None,
        };
        Some(format!("configs.groupId: {} {why}. Give each connector its own group", other.place))
    }

    fn copies_twice(&self, other: &Self) -> Option<String> {
        let (ours, theirs, place) = (self.connector, other.connector, other.place);
        let is_known = |it: &Connector| {
            !it.named_topics().is_empty() || it.all_settings().all(|it| it.target.fixed().is_some())
        };
        if is_known(ours) && is_known(theirs) && self.targets.is_disjoint(&other.targets) {
            return None;
        }
        let hint = "Remove one of the two, or give it another target";
        let Ok(common) = self.common_topics(other) else {
            return (ours.settings.target.text == theirs.settings.target.text).then(|| {
                format!(
                    "topicName: {place} has the same target, and the two patterns are too complex \
                     to compare. {hint}"
                )
            });
        };
        let target_of_both = |topic: String| {
            let target = ours.target_of(&topic).ok()?;
            (theirs.target_of(&topic).ok()? == target).then_some((topic, target))
        };
        let (topic, target) = common.into_iter().find_map(target_of_both)?;
        Some(format!(
            "topicName: {place} also copies {topic} to {target}, which would get each record \
             twice. {hint}"
        ))
    }

    /// `other` may be `self`. Under a pattern, any template could meet another for some pair of
    /// names, as `{topic}` and `{topic}-dlq` do. That counts only where one name is enough.
    fn mixes_letters(&self, other: &Self) -> Option<String> {
        let shared = |letters: &Self, data: &Self| {
            letters.dead_letters.intersection(&data.targets).next().cloned().or_else(|| {
                letters.connector.all_settings().find_map(|it| it.dead_letter_topic())?;
                letters.common_topics(data).ok()?.iter().find_map(|topic| {
                    let target = data.connector.target_of(topic).ok();
                    target.filter(|target| {
                        letters.connector.dead_letter_topic_of(topic) == Ok(Some(target.clone()))
                    })
                })
            })
        };
        let (key, topic, role) = match shared(self, other) {
            Some(topic) => ("errors.deadLetterTopic", topic, "a target"),
            None => ("topicName", shared(other, self)?, "the dead-letter topic"),
        };
        Some(format!(
            "{key}: {topic} is also {role} of {}, so dead letters and data would share it. Name \
             another topic",
            other.place
        ))
    }

    /// All of them, or for two patterns some examples.
    fn common_topics(&self, other: &Self) -> Result<Vec<String>, TooComplex> {
        let (ours, theirs) = (&self.connector.source.topics, &other.connector.source.topics);
        let mut names = match (ours, theirs) {
            (Topics::Named(names), _) | (_, Topics::Named(names)) => names.clone(),
            (Topics::Pattern(a), Topics::Pattern(b)) => {
                // A template meets a fixed target only for a topic of that very name.
                let fixed = self.targets.iter().chain(&other.targets).map(|it| it.name.clone());
                let overridden = self.connector.overridden().chain(other.connector.overridden());
                [common_names(a, b)?, fixed.chain(overridden.cloned()).collect()].concat()
            }
        };
        names.retain(|name| ours.includes(name) && theirs.includes(name));
        Ok(names)
    }
}
