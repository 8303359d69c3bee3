//! The policy that is in force on a topic, be it the topic's, its namespace's or the broker's.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Admin, topic_path};
use crate::model::TopicName;
use crate::security::AccessError;

#[derive(Clone, Copy)]
pub enum Policy {
    CompactionThreshold,
    Deduplication,
    MaxProducers,
    Retention,
    SchemaStrategy,
    SchemaUpdates,
    SubscriptionCreation,
    TopicCreation,
}

impl Admin {
    /// The value in force, or that will be once the topic exists. `None` if it has no namespace.
    pub async fn policy(
        &self,
        topic: &TopicName,
        policy: Policy,
    ) -> Result<Option<Value>, AccessError> {
        if let Some(name) = policy.of_topic() {
            let path = format!("{}/{name}?applied=true", topic_path(topic));
            let reply = self.call(Method::GET, &path, None).await?;
            // The second is a broker on which topics have no policies of their own.
            if !matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
                return reply.body().map(Some);
            }
        }
        let namespace = self.get(&format!("namespaces/{}", topic.full_namespace())).await?;
        let Some(namespace) = namespace else { return Ok(None) };
        match namespace.pointer(policy.of_namespace()) {
            Some(value) if !value.is_null() && value != "UNDEFINED" => Ok(Some(value.clone())),
            _ => {
                let broker = self.get("brokers/configuration/runtime").await?;
                Ok(broker.map(|settings| policy.of_broker(&settings)))
            }
        }
    }
}

impl Policy {
    /// Its path under a topic, if topics have it.
    fn of_topic(self) -> Option<&'static str> {
        match self {
            Self::CompactionThreshold => Some("compactionThreshold"),
            Self::Deduplication => Some("deduplicationEnabled"),
            Self::MaxProducers => Some("maxProducers"),
            Self::Retention => Some("retention"),
            Self::SchemaStrategy => Some("schemaCompatibilityStrategy"),
            Self::SchemaUpdates | Self::SubscriptionCreation | Self::TopicCreation => None,
        }
    }

    /// Where it stands in a namespace's policies.
    fn of_namespace(self) -> &'static str {
        match self {
            Self::CompactionThreshold => "/compaction_threshold",
            Self::Deduplication => "/deduplicationEnabled",
            Self::MaxProducers => "/max_producers_per_topic",
            Self::Retention => "/retention_policies",
            Self::SchemaStrategy => "/schema_compatibility_strategy",
            Self::SchemaUpdates => "/is_allow_auto_update_schema",
            Self::SubscriptionCreation => {
                "/autoSubscriptionCreationOverride/allowAutoSubscriptionCreation"
            }
            Self::TopicCreation => "/autoTopicCreationOverride/allowAutoTopicCreation",
        }
    }

    /// The broker gives each of its settings as text.
    fn of_broker(self, settings: &Value) -> Value {
        let setting = |name: &str| {
            let text = settings[name].as_str().unwrap_or_default();
            text.parse().unwrap_or_else(|_| Value::from(text))
        };
        match self {
            Self::CompactionThreshold => setting("brokerServiceCompactionThresholdInBytes"),
            Self::Deduplication => setting("brokerDeduplicationEnabled"),
            Self::MaxProducers => setting("maxProducersPerTopic"),
            Self::Retention => retention(
                setting("defaultRetentionTimeInMinutes"),
                setting("defaultRetentionSizeInMB"),
            ),
            Self::SchemaStrategy => setting("schemaCompatibilityStrategy"),
            Self::SchemaUpdates => setting("isAllowAutoUpdateSchemaEnabled"),
            Self::SubscriptionCreation => setting("allowAutoSubscriptionCreation"),
            Self::TopicCreation => setting("allowAutoTopicCreation"),
        }
    }
}

pub(super) fn retention(minutes: Value, megabytes: Value) -> Value {
    json!({"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes})
}

/// Either limit at zero keeps nothing.
pub(super) fn keeps_anything(retention: &Value) -> bool {
    let is_set = |name| retention[name].as_i64().is_some_and(|limit| limit != 0);
    is_set("retentionTimeInMinutes") && is_set("retentionSizeInMB")
}
