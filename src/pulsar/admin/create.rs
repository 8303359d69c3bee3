//! `createTopic`: makes a topic, and sees its policies into force before anything is written.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::{Admin, Reply, policies, topic_path};
use crate::model::{Retention, TopicName};
use crate::security::AccessError;

/// A property that a topic of ours has until its policies are set. Whoever finds it, after a crash
/// or as another replica, finishes the job.
const UNFINISHED: &str = "kafka2pulsar.unfinished.v1";
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLLS: usize = 100;

pub struct NewTopic {
    /// Zero makes a topic that is not partitioned.
    pub partitions: u32,
    pub retention: NewRetention,
    pub schema_compatibility: Option<String>,
    pub deduplicates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewRetention {
    OfNamespace,
    Exactly(Retention),
    /// The file does not ask for it, so a broker that refuses it does not stop the run.
    AtLeast(Retention),
}

impl Admin {
    /// Creates `topic` with its policies, unless it exists.
    pub async fn ensure_topic(
        &self,
        topic: &TopicName,
        wanted: &NewTopic,
    ) -> Result<(), AccessError> {
        if !topic.persistent {
            return self.create(topic, wanted.partitions).await.map(drop);
        }
        let is_unfinished = match self.has_marker(topic).await? {
            Some(has_marker) => has_marker,
            None => {
                self.create(topic, wanted.partitions).await?
                    || self.has_marker(topic).await? == Some(true)
            }
        };
        if !is_unfinished {
            return Ok(());
        }
        self.set_policies(topic, wanted).await?;
        if wanted.deduplicates {
            self.await_deduplication(topic).await?;
        }
        let marker = format!("{}/properties?key={UNFINISHED}", topic_path(topic));
        match self.call(Method::DELETE, &marker, None).await? {
            reply if is_absent(&reply) => Ok(()),
            reply => reply.body().map(drop),
        }
    }

    /// `None` if the topic is missing, or the broker too old to show properties.
    async fn has_marker(&self, topic: &TopicName) -> Result<Option<bool>, AccessError> {
        match self.call(Method::GET, &format!("{}/properties", topic_path(topic)), None).await? {
            reply if is_absent(&reply) => Ok(None),
            reply => Ok(Some(reply.body()?.get(UNFINISHED).is_some())),
        }
    }

    /// Returns `false` if the topic was there already.
    async fn create(&self, topic: &TopicName, partitions: u32) -> Result<bool, AccessError> {
        let marker = json!({UNFINISHED: "true"});
        let reply = if partitions == 0 {
            self.call(Method::PUT, &topic_path(topic), Some(&marker)).await?
        } else {
            let path = format!("{}/partitions", topic_path(topic));
            let body = json!({"partitions": partitions, "properties": marker});
            match self.call(Method::PUT, &path, Some(&body)).await? {
                // An older broker takes only the count.
                Reply { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, .. } => {
                    self.call(Method::PUT, &path, Some(&partitions.into())).await?
                }
                reply => reply,
            }
        };
        if reply.status == StatusCode::CONFLICT {
            return Ok(false);
        }
        reply.body()?;
        info!(partitions, "created {topic}");
        Ok(true)
    }

    async fn set_policies(&self, topic: &TopicName, wanted: &NewTopic) -> Result<(), AccessError> {
        // Pulsar deletes an idle topic with its policies, and any client makes it anew without.
        let stays = json!({
            "deleteWhileInactive": false,
            "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
            "maxInactiveDurationSeconds": 60,
        });
        match self.set_policy(Method::POST, topic, "inactiveTopicPolicies", &stays).await {
            Err(AccessError::Refused(why)) => warn!("Pulsar may delete {topic} while idle: {why}"),
            outcome => outcome?,
        }
        if wanted.deduplicates {
            self.set_policy(Method::POST, topic, "deduplicationEnabled", &true.into()).await?;
        }
        match wanted.retention {
            NewRetention::OfNamespace => {}
            NewRetention::Exactly(retention) => self.set_retention(topic, retention).await?,
            NewRetention::AtLeast(retention) => self.offer_retention(topic, retention).await?,
        }
        if let Some(strategy) = wanted.schema_compatibility.as_deref().map(Value::from) {
            self.set_policy(Method::PUT, topic, "schemaCompatibilityStrategy", &strategy).await?;
        }
        Ok(())
    }

    /// A broker refuses a retention that is below a backlog quota, so the limits give way in turn.
    async fn offer_retention(
        &self,
        topic: &TopicName,
        least: Retention,
    ) -> Result<(), AccessError> {
        let unlimited = Retention { minutes: -1, megabytes: -1 };
        for retention in [least, Retention { megabytes: -1, ..least }, unlimited] {
            match self.set_retention(topic, retention).await {
                Err(AccessError::Refused(why)) => warn!("{topic} refuses Kafka's retention: {why}"),
                outcome => return outcome,
            }
        }
        Ok(())
    }

    async fn set_retention(&self, topic: &TopicName, it: Retention) -> Result<(), AccessError> {
        let value = policies::retention(it.minutes.into(), it.megabytes.into());
        self.set_policy(Method::POST, topic, "retention", &value).await
    }

    /// Topic policies spread through a topic of their own, so this waits to read the value back.
    async fn set_policy(
        &self,
        method: Method,
        topic: &TopicName,
        name: &str,
        value: &Value,
    ) -> Result<(), AccessError> {
        let path = format!("{}/{name}", topic_path(topic));
        let reply = self.call(method, &path, Some(value)).await?;
        if reply.status == StatusCode::NOT_FOUND && self.partitions(topic).await?.is_none() {
            return Err(AccessError::Unreachable(format!("{topic} was deleted as it was created")));
        }
        reply.body()?;
        for _ in 0..POLLS {
            let applied = self.get(&format!("{path}?applied=true")).await?.unwrap_or_default();
            let is_applied = match value.as_object() {
                Some(fields) => fields.iter().all(|(name, value)| applied[name] == *value),
                None => applied == *value,
            };
            if is_applied {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(AccessError::Unreachable(format!("Pulsar at {} has not yet applied {path}", self.base)))
    }

    /// Each partition's broker hears of the policy for itself. One that hears while it loads the
    /// partition looks again only a minute later, or when it loads it anew.
    async fn await_deduplication(&self, topic: &TopicName) -> Result<(), AccessError> {
        let partitions = self.partitions(topic).await?.unwrap_or(0);
        for _ in 0..POLLS / 10 {
            if self.facts_in_stats(topic, partitions).await?.is_deduplicating != Some(false) {
                return Ok(());
            }
            sleep(5 * POLL_INTERVAL).await;
        }
        let unloaded = self.call(Method::PUT, &format!("{}/unload", topic_path(topic)), None).await;
        debug!(outcome = ?unloaded.and_then(Reply::body), "unloading {topic}");
        Err(AccessError::Unreachable(format!("Pulsar has yet to start deduplication on {topic}")))
    }
}

/// The topic is missing, or the broker has no such call.
fn is_absent(reply: &Reply) -> bool {
    matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
}
