//! What the admin API shows of a topic that decides how it is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::policies::keeps_anything;
use super::{Admin, Policy, topic_path};
use crate::model::TopicName;
use crate::pulsar::keeping::{MIRROR_SUFFIX, SUBSCRIPTION};
use crate::pulsar::settings::PulsarSettings;
use crate::security::AccessError;

/// The broker's own subscription on a topic that it compacts.
const COMPACTOR: &str = "__compaction";
/// Leaves out what is costly to gather. Brokers ignore the parameters that they do not know.
const LEAN: &str = "excludePublishers=true&excludeConsumers=true&subscriptionBacklogSize=false";

/// `None` and `false` stand for what our login may not see, too.
#[derive(Clone, Debug, Default)]
pub struct TopicFacts {
    pub has_retention: Option<bool>,
    /// Whether each partition has a durable subscription that is not ours or the broker's.
    pub is_subscribed: Option<bool>,
    pub has_our_subscription: Option<bool>,
    pub is_compacted: bool,
    pub key_shared: BTreeSet<String>,
    /// Subscriptions that have had no consumer since the topic was loaded, and so show no type.
    untyped: BTreeSet<String>,
    /// Whether each partition's broker deduplicates, which follows the policy with a delay.
    pub is_deduplicating: Option<bool>,
}

impl TopicFacts {
    pub fn show_keeping(&self) -> bool {
        self.has_retention == Some(true) || self.is_subscribed == Some(true)
    }

    pub fn show_no_keeping(&self) -> bool {
        self.has_retention == Some(false) && self.is_subscribed == Some(false)
    }

    /// Takes in a later look, which may show less: statistics are lost when a topic moves.
    pub fn update(&mut self, mut later: Self) {
        let has_stats = later.is_subscribed.is_some();
        let still_there = |name: &&String| !has_stats || later.untyped.contains(*name);
        later.key_shared.extend(self.key_shared.iter().filter(still_there).cloned());
        later.is_compacted |= self.is_compacted && !has_stats;
        *self = later;
    }

    fn of(partitions: &[Value]) -> Self {
        let subscriptions = || partitions.iter().flat_map(durable_subscriptions);
        let has = |wanted| subscriptions().any(|(name, _)| name == wanted);
        let of_type = |wanted: &str| {
            let found = subscriptions().filter(|(_, stats)| stats["type"] == wanted);
            found.map(|(name, _)| name.clone()).collect()
        };
        let is_subscribed = |partition| {
            durable_subscriptions(partition).any(|(name, _)| {
                name != SUBSCRIPTION && name != COMPACTOR && !name.ends_with(MIRROR_SUFFIX)
            })
        };
        let is_deduplicating =
            |partition: &Value| Some(partition["deduplicationStatus"].as_str()? == "Enabled");
        let deduplicating: Option<Vec<_>> = partitions.iter().map(is_deduplicating).collect();
        Self {
            has_retention: None,
            is_subscribed: Some(partitions.iter().all(is_subscribed)),
            has_our_subscription: Some(has(SUBSCRIPTION)),
            is_compacted: has(COMPACTOR),
            key_shared: of_type("Key_Shared"),
            untyped: of_type("None"),
            is_deduplicating: deduplicating.map(|each| !each.contains(&false)),
        }
    }
}

fn durable_subscriptions(stats: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let all = stats["subscriptions"].as_object().into_iter().flatten();
    all.filter(|(_, stats)| stats["isDurable"] != false && stats["durable"] != false)
}

impl Admin {
    /// `partitions` is `None` for a topic that does not exist. Fails only if waiting may help.
    pub async fn facts(
        &self,
        topic: &TopicName,
        partitions: Option<u32>,
    ) -> Result<TopicFacts, AccessError> {
        let mut facts = match partitions {
            Some(partitions) => self.facts_in_stats(topic, partitions).await?,
            None => TopicFacts {
                is_subscribed: Some(false),
                has_our_subscription: Some(false),
                ..TopicFacts::default()
            },
        };
        let retention = if_allowed(self.policy(topic, Policy::Retention).await)?;
        facts.has_retention = retention.as_ref().map(keeps_anything);
        let threshold = if_allowed(self.policy(topic, Policy::CompactionThreshold).await)?;
        facts.is_compacted |= threshold.and_then(|bytes| bytes.as_u64()).is_some_and(|it| it > 0);
        Ok(facts)
    }

    pub(super) async fn facts_in_stats(
        &self,
        topic: &TopicName,
        partitions: u32,
    ) -> Result<TopicFacts, AccessError> {
        let kind = if partitions == 0 { "stats?" } else { "partitioned-stats?perPartition=true&" };
        let stats = if_allowed(self.get(&format!("{}/{kind}{LEAN}", topic_path(topic))).await)?;
        let each: Vec<_> = match stats {
            Some(stats) if partitions == 0 => vec![stats],
            Some(stats) => {
                stats["partitions"].as_object().iter().flat_map(|it| it.values()).cloned().collect()
            }
            None => Vec::new(),
        };
        Ok(if each.is_empty() { TopicFacts::default() } else { TopicFacts::of(&each) })
    }

    /// `None` if the topic does not exist. It never creates one.
    pub async fn partitions(&self, topic: &TopicName) -> Result<Option<u32>, AccessError> {
        let found = self.get(&format!("{}/partitions", topic_path(topic))).await?;
        Ok(found.and_then(|found| found["partitions"].as_u64()?.try_into().ok()))
    }

    /// Whether the policy asks for deduplication. `false` also if we may not know.
    pub async fn asks_for_deduplication(&self, topic: &TopicName) -> Result<bool, AccessError> {
        Ok(if_allowed(self.policy(topic, Policy::Deduplication).await)? == Some(true.into()))
    }
}

/// Whether the admin API shows that Pulsar compacts `topic`, or will once it exists. It blocks,
/// and fails only if waiting may help. `if_created` is what `createTopic` would make of it.
pub fn is_known_compacted(
    settings: &PulsarSettings,
    topic: &TopicName,
    if_created: Option<bool>,
) -> Result<bool, AccessError> {
    let Some(admin) = Admin::new(Arc::new(settings.clone())) else { return Ok(false) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| AccessError::Unreachable(error.to_string()))?;
    runtime.block_on(async {
        if let Some(is_compacted) = if_created
            && if_allowed(admin.has_marker(topic).await)? != Some(false)
        {
            return Ok(is_compacted);
        }
        let partitions = if_allowed(admin.partitions(topic).await)?;
        Ok(admin.facts(topic, partitions).await?.is_compacted)
    })
}

/// A run needs no right to the admin API, so a refusal only leaves a fact unknown.
fn if_allowed<T>(answer: Result<Option<T>, AccessError>) -> Result<Option<T>, AccessError> {
    match answer {
        Err(AccessError::Refused(why)) => {
            tracing::debug!("not known: {why}");
            Ok(None)
        }
        answer => answer,
    }
}
