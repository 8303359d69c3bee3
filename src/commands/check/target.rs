//! Pulsar's side: the login, and each topic's existence, rights and policies.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::source::Source;
use super::{Findings, compatibility, keeping, policies};
use crate::bridge::Output;
use crate::config::{Connector, CopySettings, CreateTopic};
use crate::model::text::shell_word;
use crate::model::{Guarantee, RunError, TopicName, Topics};
use crate::pulsar::admin::{Policy, lacks_namespace};
use crate::pulsar::{Client, Error, Producer, ProducerOptions, ServerError};
use crate::registry::Registry;
use crate::runtime::creation::{SourceRetention, new_topic};
use crate::runtime::pulsar_hints::{PRODUCERS_NEEDED, lift_producer_limit};
use crate::security::AccessError;
use crate::wire::Routing;

const TOPICS_AT_ONCE: usize = 16;
/// A limit on producers that only a trial shows is looked for up to here.
const MOST_TRIAL_PRODUCERS: u64 = 64;

/// One Pulsar topic that the connector writes.
pub struct Target<'a> {
    pub connector: &'a Connector,
    /// Those of its first source.
    pub settings: &'a CopySettings,
    pub client: &'a Client,
    pub topic: TopicName,
    /// What is copied to it. A dead-letter topic has none.
    pub sources: Vec<&'a Source>,
    pub is_for_dead_letters: bool,
    /// `None` if the topic does not exist.
    pub partitions: Option<u32>,
}

pub async fn check(
    connector: &Connector,
    client: &Client,
    sources: &[Source],
    registry: Option<&Registry>,
    mut report: Findings<'_>,
) {
    match client.any_broker().await {
        Ok((_, address)) => report.ok(format!("Pulsar at {address} answers")),
        Err(error) => return report.error(error),
    }
    let subject = report.subject;
    let check = async |mut target: Target<'_>| {
        let mut outcomes = Vec::new();
        let mut report = Findings::on(subject, &mut outcomes);
        if let Err(error) = target.check(registry, &mut report).await {
            report.error(RunError::pulsar(&error, &target.topic, None));
        }
        outcomes
    };
    let targets = stream::iter(targets(connector, client, sources, &mut report));
    for outcome in targets.map(check).buffered(TOPICS_AT_ONCE).concat().await {
        report.add(outcome.level, &outcome.message, outcome.hint);
    }
}

fn targets<'a>(
    connector: &'a Connector,
    client: &'a Client,
    sources: &'a [Source],
    report: &mut Findings,
) -> Vec<Target<'a>> {
    let mut topics = BTreeMap::new();
    if let (Topics::Pattern(_), [], Some(topic)) =
        (&connector.source.topics, sources, connector.settings.target.fixed())
    {
        topics.insert((topic, false), (&*connector.settings, Vec::new()));
    }
    for source in sources {
        let blank = || (&**connector.settings_of(&source.topic), Vec::new());
        match (connector.target_of(&source.topic), connector.dead_letter_topic_of(&source.topic)) {
            (Ok(target), Ok(dead_letters)) => {
                topics.entry((target, false)).or_insert_with(blank).1.push(source);
                if let Some(topic) = dead_letters {
                    topics.entry((topic, true)).or_insert_with(blank);
                }
            }
            (Err(why), _) | (_, Err(why)) => report.error(why),
        }
    }
    let target = |((topic, is_for_dead_letters), (settings, sources))| Target {
        connector,
        settings,
        client,
        topic,
        sources,
        is_for_dead_letters,
        partitions: None,
    };
    topics.into_iter().map(target).collect()
}

impl Target<'_> {
    async fn check(
        &mut self,
        registry: Option<&Registry>,
        report: &mut Findings<'_>,
    ) -> Result<(), Error> {
        self.partitions = self.find().await?;
        let topic = &self.topic;
        match self.partitions {
            Some(_) => {
                self.open_producer().await?;
                report.ok(format!("{topic} can be written"));
            }
            None => self.report_missing(report).await,
        }
        if !topic.persistent {
            let message = format!("{topic} stores nothing: what no consumer takes at once is lost");
            report.warn(message, "use a persistent:// topic");
            return Ok(());
        }
        if self.client.admin().is_none() {
            report.warn(
                "Pulsar's policies were not checked, because only its admin API tells them",
                "set pulsar.adminUrl, or pass --pulsar-admin-url",
            );
        }
        if self.connector.guarantee == Guarantee::EffectivelyOnce {
            self.check_deduplication(report).await?;
        }
        self.check_producer_limit(report).await;
        policies::check(self, report).await?;
        compatibility::check(self, &self.sources, registry, report).await?;
        keeping::check(self, report).await
    }

    /// Asking a broker for the partitions of a missing topic may create it, so that comes second.
    async fn find(&self) -> Result<Option<u32>, Error> {
        let topic = &self.topic;
        let exists = match self.client.admin() {
            Some(admin) => {
                let exists = admin.partitions(topic).await?.is_some();
                if !exists && admin.has_namespace(&topic.full_namespace()).await == Ok(false) {
                    return Err(Error::Refused(lacks_namespace(topic)));
                }
                exists
            }
            None => self.client.exists(topic).await?,
        };
        Ok(if exists { Some(self.client.partitions(topic).await?) } else { None })
    }

    /// What `createTopic` will do to this topic.
    pub fn creation(&self) -> Option<&CreateTopic> {
        self.settings.create_topic.as_ref().filter(|_| self.partitions.is_none())
    }

    async fn report_missing(&self, report: &mut Findings<'_>) {
        let topic = &self.topic;
        if let Some(file) = self.creation() {
            let output =
                if self.is_for_dead_letters { Output::DeadLetters } else { Output::Target };
            let new = new_topic((self.connector, file), output, 1, SourceRetention::default());
            return match new.check_name(topic) {
                Ok(()) => report.ok(format!("{topic} will be created")),
                Err(why) => report.error(why),
            };
        }
        let missing = format!("the Pulsar topic {topic} does not exist");
        match self.policy_if_allowed(Policy::TopicCreation).await {
            Some(Value::Bool(false)) => report.fail(
                format!("{missing}, and the broker will not create it"),
                "create it, or set createTopic",
            ),
            _ => report.warn(
                missing,
                "create it, or set createTopic. Otherwise a run depends on the broker creating it",
            ),
        }
    }

    /// Shows a missing right, a full backlog quota and a terminated topic.
    async fn open_producer(&self) -> Result<Option<Producer>, Error> {
        let options = ProducerOptions {
            topic: self.topic.partition(0, self.partitions.unwrap_or(0)),
            name: format!("kafka2pulsar-check-{}", uuid::Uuid::new_v4()),
            schema: None,
            initial_subscription: None,
            properties: BTreeMap::new(),
        };
        match Producer::open(self.client, &options, drop).await {
            // A topic that insists on a schema has checked the right first.
            Err(error) if error.code() == Some(ServerError::IncompatibleSchema) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The fewest that a run opens on the first partition.
    fn producers_needed(&self) -> u64 {
        let Connector { table, guarantee, parallelism, .. } = self.connector;
        let read = match table {
            Some(plan) => plan.settings.tasks as u64,
            None => self.sources.iter().map(|source| u64::from(source.partitions)).sum(),
        };
        let feeding = match self.settings.routing {
            Routing::Key(_) => read,
            Routing::Partition => read.div_ceil(self.partitions.unwrap_or(0).max(1).into()),
        };
        match guarantee {
            Guarantee::EffectivelyOnce => feeding,
            _ => feeding.min(*parallelism as u64),
        }
    }

    async fn check_producer_limit(&self, report: &mut Findings<'_>) {
        let (topic, needed) = (&self.topic, self.producers_needed());
        if needed <= 1 {
            return;
        }
        let limit = match self.policy_if_allowed(Policy::MaxProducers).await {
            Some(limit) => limit.as_u64().filter(|limit| *limit > 0),
            None if self.partitions.is_some() => self.free_places(needed).await,
            None => None,
        };
        if let Some(limit) = limit.filter(|limit| *limit < needed) {
            report.fail(
                format!(
                    "{topic} has room for {limit} producers, and a run needs {needed}. \
                     {PRODUCERS_NEEDED}"
                ),
                format!("raise maxProducersPerTopic: {}", lift_producer_limit(topic)),
            );
        }
    }

    /// How many producers open before the broker's limit, if that comes before `needed`.
    async fn free_places(&self, needed: u64) -> Option<u64> {
        let mut opened = Vec::new();
        for count in 0..needed.min(MOST_TRIAL_PRODUCERS) {
            match self.open_producer().await {
                Ok(producer) => opened.push(producer?),
                Err(error) => return error.says("max producers").then_some(count),
            }
        }
        None
    }

    async fn check_deduplication(&self, report: &mut Findings<'_>) -> Result<(), Error> {
        if self.creation().is_some() {
            return Ok(());
        }
        let topic = &self.topic;
        let (command, name) = match self.partitions {
            Some(_) => ("topicPolicies", shell_word(topic)),
            None => ("namespaces", shell_word(topic.full_namespace())),
        };
        let hint = format!("pulsar-admin {command} set-deduplication --enable {name}");
        let message =
            |fact| format!("deduplication {fact} on {topic}, and EFFECTIVELY_ONCE needs it");
        match self.policy(Policy::Deduplication, report).await? {
            Some(Value::Bool(true)) => {}
            Some(_) => report.fail(message("is off"), hint),
            None => report.warn(message("may be off"), hint),
        }
        Ok(())
    }

    /// `None` if we cannot know. A run needs no right to read policies, so lacking it is a warning.
    pub async fn policy(
        &self,
        policy: Policy,
        report: &mut Findings<'_>,
    ) -> Result<Option<Value>, Error> {
        let Some(admin) = self.client.admin() else { return Ok(None) };
        match admin.policy(&self.topic, policy).await {
            Err(AccessError::Refused(why)) => {
                let hint = "run this check once with an administrator's login";
                report.warn(format!("a policy was not checked: {why}"), hint);
                Ok(None)
            }
            other => Ok(other?),
        }
    }

    /// For a policy that is seldom set, and so not worth a warning.
    pub async fn policy_if_allowed(&self, policy: Policy) -> Option<Value> {
        self.client.admin()?.policy(&self.topic, policy).await.ok()?
    }
}
