//! The policy that is in force on a topic, be it the topic's, its namespace's or the broker's.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Admin, topic_path};
use crate::model::TopicName;
use crate::security::AccessError;

#[derive(Clone, Copy)]
pub enum Policy {
    BacklogQuota,
    CompactionThreshold,
    Deduplication,
    InactiveTopics,
    MaxMessageSize,
    MaxProducers,
    MessageTtl,
    PublishRate,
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
                let value = reply.body()?;
                // This call shows only the topic's own.
                if !(value.is_null() && matches!(policy, Policy::PublishRate)) {
                    return Ok(Some(value));
                }
            }
        }
        let namespace = self.get(&format!("namespaces/{}", topic.full_namespace())).await?;
        let Some(namespace) = namespace else { return Ok(None) };
        let mut value = namespace.pointer(policy.of_namespace());
        if let Policy::PublishRate = policy {
            // It has one for each cluster.
            value = value.and_then(|rates| rates.as_object()?.values().next());
        }
        match value {
            Some(value) if ![Value::Null, json!("UNDEFINED"), json!({})].contains(value) => {
                Ok(Some(value.clone()))
            }
            _ => {
                let broker = self.get("brokers/configuration/runtime").await?;
                Ok(broker.map(|settings| policy.of_broker(&settings)))
            }
        }
    }
}

impl Policy {
    /// Its path under a topic, if topics have it.
    pub(super) fn of_topic(self) -> Option<&'static str> {
        match self {
            Self::CompactionThreshold => Some("compactionThreshold"),
            Self::Deduplication => Some("deduplicationEnabled"),
            Self::BacklogQuota => Some("backlogQuotaMap"),
            Self::InactiveTopics => Some("inactiveTopicPolicies"),
            Self::MaxMessageSize => Some("maxMessageSize"),
            Self::MaxProducers => Some("maxProducers"),
            Self::MessageTtl => Some("messageTTL"),
            Self::PublishRate => Some("publishRate"),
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
            Self::BacklogQuota => "/backlog_quota_map",
            Self::InactiveTopics => "/inactive_topic_policies",
            // Only topics and brokers have one.
            Self::MaxMessageSize => "/max_message_size",
            Self::MaxProducers => "/max_producers_per_topic",
            Self::MessageTtl => "/message_ttl_in_seconds",
            Self::PublishRate => "/publishMaxMessageRate",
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
            Self::BacklogQuota => json!({"destination_storage": {
                "limitSize": setting("backlogQuotaDefaultLimitBytes"),
                "policy": setting("backlogQuotaDefaultRetentionPolicy"),
            }}),
            Self::InactiveTopics => {
                json!({"deleteWhileInactive": setting("brokerDeleteInactiveTopicsEnabled")})
            }
            Self::MaxMessageSize => setting("maxMessageSize"),
            Self::MaxProducers => setting("maxProducersPerTopic"),
            Self::MessageTtl => setting("ttlDurationDefaultInSeconds"),
            Self::PublishRate => json!({
                "publishThrottlingRateInMsg": setting("maxPublishRatePerTopicInMessages"),
                "publishThrottlingRateInByte": setting("maxPublishRatePerTopicInBytes"),
            }),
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
