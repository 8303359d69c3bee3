//! Pulsar's side: the login, and each topic's existence, rights and policies.

use std::collections::BTreeMap;

use pulsar::proto;
use serde_json::{Value, json};

use super::source::Source;
use super::{Report, compatibility};
use crate::config::{Connector, CreateTopic, Guarantee, Topics};
use crate::pulsar::admin::{Admin, topic_path};
use crate::pulsar::{Client, Error, Producer, ProducerOptions, ServerError, TopicName};
use crate::registry::Registry;
use crate::security::AccessError;

const ADMIN_URL_CURE: &str = "set pulsar.adminUrl, or pass --pulsar-admin-url";

/// One Pulsar topic that the connector writes.
pub struct Target<'a> {
    pub connector: &'a Connector,
    pub client: &'a Client,
    pub admin: Option<&'a Admin<'a>>,
    pub topic: TopicName,
    /// `None` if the topic does not exist.
    pub partitions: Option<u32>,
}

pub async fn check(
    connector: &Connector,
    sources: &[Source],
    registry: Option<&Registry>,
    mut report: Report<'_>,
) {
    let client = Client::new(&connector.pulsar);
    match client.any_broker().await {
        Ok((_, address)) => report.ok(format!("Pulsar at {address} answers")),
        Err(error) => return report.error(error),
    }
    let admin = connector
        .pulsar
        .admin_url
        .as_ref()
        .and_then(|_| Admin::new(&connector.pulsar).map_err(|error| report.error(error)).ok());
    for (topic, sources) in topics(connector, sources, &mut report) {
        let mut target =
            Target { connector, client: &client, admin: admin.as_ref(), topic, partitions: None };
        if let Err(error) = target.check(&sources, registry, &mut report).await {
            report.error(error);
        }
    }
}

/// Each topic with the sources that are copied to it. A dead-letter topic has none.
fn topics<'a>(
    connector: &Connector,
    sources: &'a [Source],
    report: &mut Report,
) -> BTreeMap<TopicName, Vec<&'a Source>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    let is_fixed = !connector.target.0.contains('{');
    if let (Topics::Pattern(_), true, Ok(topic)) =
        (&connector.source.topics, is_fixed, connector.target.0.parse())
    {
        topics.insert(topic, Vec::new());
    }
    for source in sources {
        match (connector.target_of(&source.topic), connector.dead_letter_topic_of(&source.topic)) {
            (Ok(target), Ok(dead_letters)) => {
                topics.entry(target).or_default().push(source);
                if let Some(topic) = dead_letters {
                    topics.entry(topic).or_default();
                }
            }
            (Err(why), _) | (_, Err(why)) => report.error(why),
        }
    }
    topics
}

impl Target<'_> {
    async fn check(
        &mut self,
        sources: &[&Source],
        registry: Option<&Registry>,
        report: &mut Report<'_>,
    ) -> Result<(), Error> {
        self.partitions = match self.find().await {
            // A login with rights on single topics cannot list them. A lookup creates nothing.
            Err(error) if error.code() == Some(ServerError::AuthorizationError) => {
                self.client.owner_of(&self.topic).await?;
                report.warn(format!("{} was not checked: {error}", self.topic), ADMIN_URL_CURE);
                return Ok(());
            }
            found => found?,
        };
        let topic = &self.topic;
        match self.partitions {
            Some(partitions) => self.try_producer(partitions, report).await?,
            None if self.creation().is_some() => report.ok(format!("{topic} will be created")),
            None => report.warn(
                format!("the Pulsar topic {topic} does not exist"),
                "create it, or set createTopic. Otherwise a run depends on the broker creating it",
            ),
        }
        if !topic.persistent {
            let message = format!("{topic} stores nothing: what no consumer takes at once is lost");
            report.warn(message, "use a persistent:// topic");
            return Ok(());
        }
        if self.admin.is_none() {
            report.warn(
                "Pulsar's policies were not checked, because only its admin API tells them",
                ADMIN_URL_CURE,
            );
        }
        if self.connector.guarantee == Guarantee::EffectivelyOnce {
            self.check_deduplication(report).await?;
        }
        self.check_keeping(report).await?;
        compatibility::check(self, sources, registry, report).await
    }

    /// Asking a broker for the partitions of a missing topic may create it, so that comes second.
    async fn find(&self) -> Result<Option<u32>, Error> {
        let topic = &self.topic;
        if let Some(admin) = self.admin {
            let namespace = format!("{}/{}", topic.tenant, topic.namespace);
            let found = admin.get(&format!("{}/partitions", topic_path(topic))).await?;
            if found.is_none() && admin.get(&format!("namespaces/{namespace}")).await == Ok(None) {
                return Err(Error::Refused(format!(
                    "the namespace of {topic} does not exist. Create it: pulsar-admin namespaces \
                     create {namespace}"
                )));
            }
            return Ok(found.and_then(|found| found["partitions"].as_u64()?.try_into().ok()));
        }
        let names = self.topics_in_namespace().await?;
        let exists =
            [0, 1].iter().any(|count| names.contains(&topic.partition(0, *count).to_string()));
        Ok(if exists { Some(self.client.partitions(topic).await?) } else { None })
    }

    async fn topics_in_namespace(&self) -> Result<Vec<String>, Error> {
        let (connection, _) = self.client.any_broker().await?;
        let request = |request_id| proto::BaseCommand {
            r#type: proto::base_command::Type::GetTopicsOfNamespace as i32,
            get_topics_of_namespace: Some(proto::CommandGetTopicsOfNamespace {
                request_id,
                namespace: format!("{}/{}", self.topic.tenant, self.topic.namespace),
                mode: Some(proto::command_get_topics_of_namespace::Mode::All as i32),
                ..Default::default()
            }),
            ..Default::default()
        };
        let reply = connection.request(request).await?.get_topics_of_namespace_response;
        Ok(reply.ok_or_else(|| connection.unexpected())?.topics)
    }

    /// What `createTopic` will do to this topic.
    pub fn creation(&self) -> Option<&CreateTopic> {
        self.connector.create_topic.as_ref().filter(|_| self.partitions.is_none())
    }

    /// Shows a missing right, a full backlog quota and a terminated topic.
    async fn try_producer(&self, partitions: u32, report: &mut Report<'_>) -> Result<(), Error> {
        let options = ProducerOptions {
            topic: self.topic.partition(0, partitions),
            name: format!("kafka2pulsar-check-{}", uuid::Uuid::new_v4()),
            schema: None,
            initial_subscription: None,
            properties: BTreeMap::new(),
        };
        match Producer::open(self.client, &options, drop).await {
            // A topic that insists on a schema has checked the right first.
            Err(error) if error.code() != Some(ServerError::IncompatibleSchema) => {
                return Err(error);
            }
            _ => report.ok(format!("{} can be written", self.topic)),
        }
        Ok(())
    }

    async fn check_deduplication(&self, report: &mut Report<'_>) -> Result<(), Error> {
        if self.creation().is_some() {
            return Ok(());
        }
        let topic = &self.topic;
        let cure = match self.partitions {
            Some(_) => format!("pulsar-admin topicPolicies set-deduplication --enable {topic}"),
            None => format!(
                "pulsar-admin namespaces set-deduplication --enable {}/{}",
                topic.tenant, topic.namespace
            ),
        };
        let fact = match self.policy(Policy::Deduplication, report).await? {
            Some(Value::Bool(true)) => return Ok(()),
            Some(_) => "is off",
            None => "may be off",
        };
        report
            .warn(format!("deduplication {fact} on {topic}, and EFFECTIVELY_ONCE needs it"), cure);
        Ok(())
    }

    /// Pulsar deletes at once what no subscription waits for, unless retention keeps it.
    async fn check_keeping(&self, report: &mut Report<'_>) -> Result<(), Error> {
        if self.connector.producer.initial_subscription.is_some() {
            return Ok(());
        }
        let retention = match self.creation().and_then(|creation| creation.retention) {
            Some(own) => Some(retention(own.minutes.into(), own.megabytes.into())),
            None => self.policy(Policy::Retention, report).await?,
        };
        let Some(retention) = retention else { return Ok(()) };
        if retention["retentionTimeInMinutes"] != 0 && retention["retentionSizeInMB"] != 0 {
            return Ok(());
        }
        if self.partitions.is_some() {
            let path = format!("{}/subscriptions", topic_path(&self.topic));
            let Some(Value::Array(names)) = self.ask(&path, report).await? else { return Ok(()) };
            if names.iter().any(|name| name != "__compaction") {
                return Ok(());
            }
        }
        let topic = &self.topic;
        report.warn(
            format!(
                "{topic} has neither subscription nor retention: Pulsar will delete its messages"
            ),
            format!(
                "set producerConfig.initialSubscriptionName, or run pulsar-admin topicPolicies \
                 set-retention --time 7d --size -1 {topic}"
            ),
        );
        Ok(())
    }

    /// The value in force, or that would be once the topic exists. `None` if we cannot know.
    pub async fn policy(
        &self,
        policy: Policy,
        report: &mut Report<'_>,
    ) -> Result<Option<Value>, Error> {
        let (of_topic, of_namespace) = policy.names();
        if let (Some(_), Some(name)) = (self.partitions, of_topic) {
            return self
                .ask(&format!("{}/{name}?applied=true", topic_path(&self.topic)), report)
                .await;
        }
        let path = format!("namespaces/{}/{}", self.topic.tenant, self.topic.namespace);
        let Some(policies) = self.ask(&path, report).await? else { return Ok(None) };
        let value = &policies[of_namespace];
        if !value.is_null() && value != "UNDEFINED" {
            return Ok(Some(value.clone()));
        }
        let broker = self.ask("brokers/configuration/runtime", report).await?;
        Ok(broker.map(|settings| policy.of_broker(&settings)))
    }

    /// A run needs no right to read policies, so lacking one is only a warning.
    async fn ask(&self, path: &str, report: &mut Report<'_>) -> Result<Option<Value>, Error> {
        let Some(admin) = self.admin else { return Ok(None) };
        match admin.get(path).await {
            Err(AccessError::Refused(why)) => {
                let cure = "run this check once with an administrator's login";
                report.warn(format!("a policy was not checked: {why}"), cure);
                Ok(None)
            }
            other => Ok(other?),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Policy {
    Deduplication,
    Retention,
    SchemaStrategy,
    SchemaUpdates,
}

impl Policy {
    /// Its path under a topic, if topics have it, and its field in a namespace's policies.
    fn names(self) -> (Option<&'static str>, &'static str) {
        match self {
            Self::Deduplication => (Some("deduplicationEnabled"), "deduplicationEnabled"),
            Self::Retention => (Some("retention"), "retention_policies"),
            Self::SchemaStrategy => {
                (Some("schemaCompatibilityStrategy"), "schema_compatibility_strategy")
            }
            Self::SchemaUpdates => (None, "is_allow_auto_update_schema"),
        }
    }

    /// The broker gives each of its settings as text.
    fn of_broker(self, settings: &Value) -> Value {
        let setting = |name: &str| {
            let text = settings[name].as_str().unwrap_or_default();
            text.parse().unwrap_or_else(|_| Value::from(text))
        };
        match self {
            Self::Deduplication => setting("brokerDeduplicationEnabled"),
            Self::Retention => retention(
                setting("defaultRetentionTimeInMinutes"),
                setting("defaultRetentionSizeInMB"),
            ),
            Self::SchemaStrategy => setting("schemaCompatibilityStrategy"),
            Self::SchemaUpdates => setting("isAllowAutoUpdateSchemaEnabled"),
        }
    }
}

fn retention(minutes: Value, megabytes: Value) -> Value {
    json!({"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes})
}
