//! Places a Pulsar subscription where a Kafka group stands.
//!
//! Only a message's origin shows that the group has read it, and another producer's message can lie
//! anywhere. So the whole target is read, and only messages that have been read are acknowledged.

mod migration;
mod reverse;
mod search;
mod unread;

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;
use tracing::info;

use self::migration::{Migration, Plan};
pub use self::reverse::{ReverseReport, move_back};
use super::kafka::Kafka;
use super::origin::require_origin;
use super::{Error, Result};
use crate::config::Connector;
use crate::model::text::some_of;
use crate::pulsar::keeping;

/// How long a running bridge is waited for without `--wait`. It commits every few seconds.
const BRIDGE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Request {
    /// The Pulsar subscription that the consumers will use. Default: the group's name
    #[arg(long)]
    pub subscription: Option<String>,
    /// Also subscribe a topic that the group has no offset in, from its start. May be repeated
    #[arg(long, value_name = "KAFKA_TOPIC")]
    pub subscribe: Vec<String>,
    /// Wait for the group's members to leave, and for the bridge to pass them
    #[arg(long)]
    pub wait: bool,
    /// Move the subscription if it exists, forgetting what it has acknowledged
    #[arg(long, alias = "force")]
    pub move_existing: bool,
    /// Go on though the other system lacks records that the consumers have not read
    #[arg(long)]
    pub allow_missing: bool,
    /// A topic of the group that another file copies, or that stays in Kafka. May be repeated
    #[arg(long, value_name = "KAFKA_TOPIC")]
    pub ignore_topic: Vec<String>,
    /// Acknowledge nothing inside a batch, for consumers that cannot do so themselves
    #[arg(long)]
    pub whole_batches: bool,
    /// Find the place without creating or moving the subscription. The group may be running
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct GroupReport {
    pub group: String,
    pub subscription: String,
    pub dry_run: bool,
    /// Records that the group has not read. From an open transaction on, offsets are counted.
    pub unread: u64,
    /// Records that it has read, in one batch with some that it has not, and that come again.
    pub seen_again: u64,
    /// Whether the brokers keep acknowledgements inside batches. `None` if none were needed.
    pub acknowledges_inside_batches: Option<bool>,
    /// Unread records that the bridge has passed, and that Pulsar does not hold.
    pub missing: u64,
    /// Unread records that are bad or too large, and are not in the target.
    pub bad: u64,
    pub without_origin: u64,
    pub messages_searched: u64,
    /// Topics that the group reads, and of which the subscription gets nothing.
    pub uncovered_topics: BTreeSet<String>,
    /// Topics of the files that the group has no offset in, and whose targets are not subscribed.
    pub unsubscribed_topics: BTreeSet<String>,
    /// The group's, in the topics whose targets are.
    pub offsets: BTreeSet<Offset>,
    pub partitions: Vec<PartitionReport>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Offset {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Serialize)]
pub struct PartitionReport {
    pub topic: String,
    /// The entry after which the subscription starts. `None`: it starts at the earliest.
    pub after: Option<String>,
    pub seen_again: u64,
    pub existed: bool,
}

/// The connectors that a group can follow. A table among others is passed over.
pub fn followable(mut connectors: Vec<Connector>) -> Result<Vec<Connector>> {
    if connectors.iter().any(|it| it.table.is_none()) {
        connectors.retain(|it| it.table.is_none());
    }
    connectors.iter().try_for_each(|it| require_origin(it, "migrate-group"))?;
    Ok(connectors)
}

/// Every check and search is done before the first subscription is made.
pub fn migrate(connectors: &[Connector], group: &str, request: &Request) -> Result<GroupReport> {
    let subscription = request.subscription.as_deref().unwrap_or(group);
    check_names(connectors, (group, subscription), request)?;
    let mut report = GroupReport {
        group: group.into(),
        subscription: subscription.into(),
        dry_run: request.dry_run,
        ..GroupReport::default()
    };
    let mut migrations = Vec::new();
    for connector in connectors {
        let mut migration = Migration::new(connector, group, request)?;
        await_turn(&mut migration, group, request)?;
        report.see_topics(&migration, request);
        migrations.extend(Some(migration).filter(|it| !it.targets.is_empty()));
    }
    if migrations.is_empty() {
        let names = some_of(connectors.iter().map(|it| &it.name));
        return Err(format!("group {group} has no offsets in the topics of {names}. --subscribe TOPIC subscribes one from its start").into());
    }
    report
        .uncovered_topics
        .retain(|topic| !connectors.iter().any(|it| it.source.topics.includes(topic)));

    let (mut plans, mut planned) = (Vec::new(), HashSet::new());
    for migration in &migrations {
        let service = &migration.connector.pulsar.service;
        let is_new = |plan: &Plan| planned.insert((service, plan.search.topic.clone()));
        plans.extend(
            migration.plans(&mut report)?.into_iter().filter(is_new).map(|it| (migration, it)),
        );
    }
    for (migration, plan) in plans {
        report.carry_out(migration, plan, request)?;
    }
    Ok(report)
}

fn check_names(
    connectors: &[Connector],
    (group, subscription): (&str, &str),
    request: &Request,
) -> Result<()> {
    let is_read = |topic: &str| connectors.iter().any(|it| it.chosen_inputs().includes(topic));
    Err(Error::Usage(if connectors.iter().any(|it| it.source.group_id == group) {
        format!("{group} is the connector's own group. Give that of the consumers which are moving")
    } else if subscription == keeping::SUBSCRIPTION {
        format!(
            "the connector keeps messages by a subscription named {subscription}, and moves it on. \
             Choose another name"
        )
    } else if let Some(topic) = request.subscribe.iter().find(|topic| !is_read(topic)) {
        format!("--subscribe {topic}: no file copies a Kafka topic of that name")
    } else {
        return Ok(());
    }))
}

fn await_stop(kafka: &Kafka, group: &str, request: &Request) -> Result<()> {
    if request.wait && kafka.members(group)? > 0 {
        info!("waiting for the members of group {group} to leave");
        while kafka.members(group)? > 0 {
            std::thread::sleep(POLL);
        }
    } else if !request.dry_run {
        kafka.refuse_members(group, "Stop its consumers first, or pass --wait")?;
    }
    Ok(())
}

/// Returns once the group has stopped, and the bridge has passed it.
fn await_turn(migration: &mut Migration, group: &str, request: &Request) -> Result<()> {
    await_stop(&migration.kafka, group, request)?;
    migration.see_group()?;
    let (Connector { name, source, .. }, began) = (migration.connector, Instant::now());
    for round in 0.. {
        migration.see_bridge()?;
        let Some(behind) = migration.ahead()? else { break };
        let is_soon =
            began.elapsed() < BRIDGE_TIMEOUT && migration.kafka.members(&source.group_id)? > 0;
        if !request.wait && !is_soon {
            return Err(Error::Failed(format!(
                "group {group} is ahead of the bridge in {}: it is at offset {}, and the bridge at \
                 {}. Let the bridge catch up first, or pass --wait",
                behind.at, migration.stands[&behind.at], behind.resume
            )));
        }
        if round == 0 {
            info!("waiting for {name} to pass group {group} in {}", behind.at);
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

impl GroupReport {
    fn see_topics(&mut self, migration: &Migration, request: &Request) {
        let Migration { connector, stands, targets, passed_over, .. } = migration;
        let is_wanted =
            |topic: &&String| connector.is_chosen(topic) && !request.ignore_topic.contains(topic);
        self.uncovered_topics.extend(stands.keys().map(|at| &at.topic).filter(is_wanted).cloned());
        self.unsubscribed_topics.extend(passed_over.iter().dedup().filter(is_wanted).cloned());
        for at in targets.values().flatten().map(|it| &it.at) {
            let offset =
                |&offset| Offset { topic: at.topic.clone(), partition: at.partition, offset };
            self.offsets.extend(stands.get(at).map(offset));
        }
    }

    fn carry_out(&mut self, migration: &Migration, plan: Plan, request: &Request) -> Result<()> {
        let (Plan { search, existed }, pulsar) = (plan, &migration.servers.pulsar);
        let search::Search { topic, mut placement, seen } = search;
        let batch = placement.partly_read.first().filter(|_| !request.whole_batches);
        let is_exact = batch.map(|batch| pulsar.acknowledges_inside(&topic, batch)).transpose()?;
        self.acknowledges_inside_batches =
            self.acknowledges_inside_batches.into_iter().chain(is_exact).min();
        if is_exact != Some(true) {
            placement.partly_read.clear();
        }
        if !request.dry_run {
            pulsar.place(&topic, &self.subscription, &placement, existed)?;
        }
        // Another file copies these to the same target.
        self.uncovered_topics.retain(|topic| !seen.topics.contains(topic));
        let seen_again = if is_exact == Some(true) { 0 } else { seen.again };
        self.seen_again += seen_again;
        let (topic, after) = (topic.to_string(), placement.through.map(|it| it.to_string()));
        self.partitions.push(PartitionReport { topic, after, seen_again, existed });
        Ok(())
    }
}
