//! The Kafka groups that read the connectors' topics, and the topics that no connector reads.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use serde::Serialize;

use super::Result;
use super::discover::Cluster;
use super::kafka::{Kafka, retrying};
use super::servers::Servers;
use crate::config::Connector;
use crate::model::{Log, TopicPartition};
use crate::pulsar::keeping;

#[derive(Clone, Serialize)]
pub struct GroupStatus {
    pub group: String,
    pub members: usize,
    /// Offsets. A partition that it has none in counts from its start.
    pub lag: i64,
    /// Those of the files that it has offsets or members in.
    pub topics: BTreeSet<String>,
    pub subscription: String,
    /// Whether every partition of every target of `topics` has it.
    pub has_subscription: bool,
    /// Its Kafka, by [`cluster_of`].
    #[serde(skip)]
    pub cluster: String,
}

#[derive(Default, clap::Args)]
pub struct Subscriptions {
    /// The subscription of a group, if it is not of the group's name. May be repeated
    #[arg(long = "subscription", value_name = "GROUP=SUBSCRIPTION", value_parser = pair)]
    pub named: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.rsplit_once('=').filter(|(group, name)| !group.is_empty() && !name.is_empty());
    pair.map(|(group, name)| (group.into(), name.into())).ok_or("write GROUP=SUBSCRIPTION")
}

impl Subscriptions {
    fn of<'a>(&'a self, group: &'a str) -> &'a str {
        self.named.iter().rfind(|(it, _)| it == group).map_or(group, |(_, name)| name)
    }
}

pub fn cluster_of(connector: &Connector) -> &str {
    connector.source.client.bootstrap_servers()
}

/// The first connector of each is the one that asks.
fn clusters(connectors: &[Connector]) -> BTreeMap<&str, Vec<&Connector>> {
    connectors.iter().into_group_map_by(|it| cluster_of(it)).into_iter().collect()
}

/// The groups other than the connectors' own, by name. `has_subscription` is not yet known.
pub fn groups(connectors: &[Connector], subscriptions: &Subscriptions) -> Result<Vec<GroupStatus>> {
    let mut found = Vec::new();
    for (cluster, connectors) in clusters(connectors) {
        let kafka = Kafka::of(connectors[0])?;
        let inputs = Vec::from_iter(connectors.iter().map(|it| it.chosen_inputs()));
        // A misspelt `--topic` must not pass for a topic that nobody reads.
        inputs
            .iter()
            .filter(|it| !it.names().is_empty())
            .try_for_each(|it| kafka.topics(it).map(drop))?;
        let is_own = |group: &String| connectors.iter().any(|it| it.source.group_id == *group);
        let mut groups = retrying(|| kafka.consumer.groups())?;
        groups.retain(|group| !is_own(group));
        for group in groups.into_iter().sorted() {
            let (offsets, members) =
                (kafka.committed(&group)?, retrying(|| kafka.consumer.members(&group))?);
            let read = offsets.keys().chain(members.iter().flat_map(|it| &it.partitions));
            let read = read.map(|at| &at.topic).unique();
            let read = read.filter(|topic| inputs.iter().any(|it| it.includes(topic)));
            let logs = kafka.logs_of(read.cloned().collect())?;
            if !logs.is_empty() {
                found.push(GroupStatus {
                    members: members.len(),
                    lag: lag(&logs, &offsets),
                    topics: logs.into_iter().map(|(at, _)| at.topic).collect(),
                    subscription: subscriptions.of(&group).into(),
                    has_subscription: false,
                    cluster: cluster.into(),
                    group,
                });
            }
        }
    }
    Ok(found)
}

fn lag(logs: &[(TopicPartition, Log)], offsets: &HashMap<TopicPartition, i64>) -> i64 {
    let each = logs.iter().map(|(at, log)| log.end - log.start.max(*offsets.get(at).unwrap_or(&0)));
    each.map(|lag| lag.max(0)).sum()
}

/// Sets `has_subscription`. A table's target counts only for a topic that is not also copied.
pub fn find_subscriptions(connectors: &[Connector], groups: &mut [GroupStatus]) -> Result<()> {
    let reads = |it: &Connector, cluster: &str, topic: &str| {
        cluster_of(it) == cluster && it.chosen_inputs().includes(topic)
    };
    let is_copied = |cluster: &str, topic: &str| {
        connectors.iter().any(|it| it.table.is_none() && reads(it, cluster, topic))
    };
    groups
        .iter_mut()
        .for_each(|group| group.has_subscription = group.subscription != keeping::SUBSCRIPTION);
    for connector in connectors {
        let (servers, mut partitions) = (Servers::of(connector)?, HashMap::new());
        for GroupStatus { topics, subscription, has_subscription, cluster, .. } in &mut *groups {
            let is_ours = |topic: &&String| {
                reads(connector, cluster, topic)
                    && (connector.table.is_none() || !is_copied(cluster, topic))
            };
            for target in topics.iter().filter(is_ours).map(|it| connector.target_of(it)).unique() {
                let target = target?;
                if !partitions.contains_key(&target) {
                    partitions.insert(target.clone(), servers.pulsar.partitions(&target)?);
                }
                *has_subscription &= partitions[&target].is_some();
                for partition in partitions[&target].iter().flatten() {
                    *has_subscription = *has_subscription
                        && servers.pulsar.has_subscription(partition, subscription)?;
                }
            }
        }
    }
    Ok(())
}

/// By cluster, the topics that no connector reads, less the internal ones.
pub fn uncovered(connectors: &[Connector]) -> Result<BTreeMap<&str, Vec<String>>> {
    let mut found = BTreeMap::new();
    for (name, connectors) in clusters(connectors) {
        let kafka = Kafka::of(connectors[0])?;
        let topics = retrying(|| kafka.consumer.topic_names())?;
        let groups = retrying(|| kafka.consumer.groups())?;
        let read =
            Vec::from_iter(connectors.iter().flat_map(|it| [it.inputs(), it.copied().topics]));
        let is_state = |topic: &str| {
            connectors.iter().flat_map(|it| &it.table).any(|it| it.names.state == topic)
        };
        let others = topics.iter().map(String::as_str).sorted();
        let others = Vec::from_iter(
            others.filter(|it| !read.iter().any(|read| read.includes(it)) && !is_state(it)),
        );
        let cluster = Cluster { topics: &topics, groups: &groups };
        let each = others.iter().zip(kafka.settings_of(&others)?);
        let users =
            each.filter(|(topic, settings)| cluster.owner_of(topic, settings.as_ref()).is_none());
        found.insert(name, users.map(|(topic, _)| (*topic).to_owned()).collect());
    }
    Ok(found)
}
