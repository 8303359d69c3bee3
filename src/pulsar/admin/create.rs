//! `createTopic` and `apply`: makes a topic, and sees its policies into force before anything is written.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::json;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::{Admin, Reply, Wanted, topic_path};
use crate::model::text::shell_word;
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
    pub policies: Vec<Wanted>,
}

impl NewTopic {
    /// Why Pulsar would not create it under that name.
    pub fn check_name(&self, topic: &TopicName) -> Result<(), String> {
        let ending = topic.name.rsplit_once("-partition-").map(|(_, ending)| ending);
        let why = match ending {
            Some(ending) if self.partitions > 0 || ending.parse::<i64>().is_ok() => {
                "keeps `-partition-` for the names of partitions"
            }
            _ if topic.name == "__change_events" || topic.name.starts_with("__transaction_") => {
                "has a topic of its own by that name"
            }
            _ => return Ok(()),
        };
        Err(format!(
            "cannot create {topic}: Pulsar {why}. Give it another topicName in `overrides`"
        ))
    }
}

impl Admin {
    /// Creates `topic` with its policies, unless it exists. Returns whether it had to.
    pub async fn ensure_topic(
        &self,
        topic: &TopicName,
        wanted: &NewTopic,
    ) -> Result<bool, AccessError> {
        if !topic.persistent {
            return self.create(topic, wanted).await;
        }
        let is_unfinished = match self.has_marker(topic).await? {
            Some(has_marker) => has_marker,
            None => {
                self.create(topic, wanted).await? || self.has_marker(topic).await? == Some(true)
            }
        };
        if !is_unfinished {
            return Ok(false);
        }
        for policy in &wanted.policies {
            self.give(topic, policy).await?;
        }
        let marker = format!("{}/properties?key={UNFINISHED}", topic_path(topic));
        match self.call(Method::DELETE, &marker, None).await? {
            reply if is_absent(&reply) => Ok(true),
            reply => reply.body().map(|_| true),
        }
    }

    /// Whether its creation is unfinished. `None` if the topic is missing, or the broker too old
    /// to show properties.
    pub async fn has_marker(&self, topic: &TopicName) -> Result<Option<bool>, AccessError> {
        match self.call(Method::GET, &format!("{}/properties", topic_path(topic)), None).await? {
            reply if is_absent(&reply) => Ok(None),
            reply => Ok(Some(reply.body()?.get(UNFINISHED).is_some())),
        }
    }

    /// Returns `false` if the topic was there already.
    async fn create(&self, topic: &TopicName, wanted: &NewTopic) -> Result<bool, AccessError> {
        wanted.check_name(topic).map_err(AccessError::Refused)?;
        let partitions = wanted.partitions;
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
        if reply.status == StatusCode::NOT_FOUND {
            return Err(AccessError::Refused(lacks_namespace(topic)));
        }
        reply.body()?;
        info!(partitions, "created {topic}");
        Ok(true)
    }

    /// Returns once the policy is in force.
    pub async fn give(&self, topic: &TopicName, wanted: &Wanted) -> Result<(), AccessError> {
        if let Wanted::RetentionOfAtLeast(least) = wanted {
            return self.offer_retention(topic, *least).await;
        }
        match (wanted, self.set_policy(topic, wanted).await) {
            (Wanted::StaysWhileIdle, Err(AccessError::Refused(why))) => {
                warn!("Pulsar may delete {topic} while idle: {why}");
                Ok(())
            }
            (Wanted::Deduplication, Ok(())) => self.await_deduplication(topic).await,
            (_, outcome) => outcome,
        }
    }

    /// A broker refuses a retention that is below a backlog quota, so the limits give way in turn.
    async fn offer_retention(
        &self,
        topic: &TopicName,
        least: Retention,
    ) -> Result<(), AccessError> {
        let unlimited = Retention { minutes: -1, megabytes: -1 };
        for retention in [least, Retention { megabytes: -1, ..least }, unlimited] {
            match self.set_policy(topic, &Wanted::Retention(retention)).await {
                Err(AccessError::Refused(why)) => warn!("{topic} refuses Kafka's retention: {why}"),
                outcome => return outcome,
            }
        }
        Ok(())
    }

    /// Topic policies spread through a topic of their own, so this waits to read the value back.
    async fn set_policy(&self, topic: &TopicName, wanted: &Wanted) -> Result<(), AccessError> {
        let (name, value) = (wanted.policy().of_topic().unwrap_or_default(), &wanted.value());
        let is_put = matches!(wanted, Wanted::SchemaStrategy(_));
        let method = if is_put { Method::PUT } else { Method::POST };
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

/// The same for every topic of a namespace, so that it is said once.
pub fn lacks_namespace(topic: &TopicName) -> String {
    let namespace = topic.full_namespace();
    format!(
        "Pulsar has no namespace {namespace}. Create it with `kafka2pulsar apply FILE`, or run: \
         pulsar-admin namespaces create {}",
        shell_word(&namespace)
    )
}

/// The topic is missing, or the broker has no such call.
fn is_absent(reply: &Reply) -> bool {
    matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
}
