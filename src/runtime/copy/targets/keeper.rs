//! Whether the bridge holds its subscription on a topic, and what follows if it may not.

use std::time::Duration;

use tracing::{info, warn};

use crate::bridge::Output;
use crate::model::TopicName;
use crate::pulsar::admin::TopicFacts;
use crate::pulsar::keeping::{self, KeepMessages, Keeping, SUBSCRIPTION, on_each};
use crate::pulsar::{Client, Error, ServerError};

/// One look at a topic, from which to act on its subscription.
pub struct Keeper<'a> {
    pub setting: KeepMessages,
    pub client: &'a Client,
    pub topic: &'a TopicName,
    pub output: Output,
    pub facts: &'a TopicFacts,
    /// The topic did not exist until we came.
    pub is_new: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Subscription {
    #[default]
    Absent,
    Held,
    Refused,
}

impl Keeper<'_> {
    fn keeping(&self) -> Keeping {
        let (setting, has_letters) = (self.setting, self.output == Output::DeadLetters);
        Keeping::of(setting, self.topic, has_letters, self.facts, self.is_new)
    }

    /// For a topic that does not exist. Fails if we would make it and then lose its messages.
    pub async fn check_right(&self) -> Result<(), Error> {
        if self.keeping() != Keeping::Required {
            return Ok(());
        }
        match keeping::is_empty(self.client, self.topic.clone()).await {
            Err(error) if error.is_denial() => Err(keeping::refusal(self.topic, &error)),
            outcome => outcome.map(drop),
        }
    }

    /// Puts the subscription on every partition if it is called for, or was there `before`.
    pub async fn hold(&self, partitions: u32, before: Subscription) -> Result<Subscription, Error> {
        let (topic, keeping) = (self.topic, self.keeping());
        let holding = async {
            let each = topic.each_partition(partitions);
            let is_wanted = match keeping {
                Keeping::Never => false,
                Keeping::Required | Keeping::Wanted => true,
                _ if before == Subscription::Held => true,
                Keeping::IfEmpty => self.is_empty(&each).await? || self.is_held(&each[0]).await?,
                Keeping::IfHeld => self.is_held(&each[0]).await?,
            };
            if is_wanted {
                on_each(each, |partition| keeping::hold(self.client, partition)).await?;
            }
            Ok::<_, Error>(is_wanted)
        };
        match holding.await {
            Ok(false) => Ok(Subscription::Absent),
            Ok(true) => {
                if before != Subscription::Held {
                    info!("subscription {SUBSCRIPTION} keeps the messages of {topic}");
                }
                Ok(Subscription::Held)
            }
            Err(error) if !keeping::is_refusal(&error) => Err(error),
            // It is there, and only cannot be looked at just now.
            Err(_) if before == Subscription::Held => Ok(Subscription::Held),
            Err(error) if keeping == Keeping::Required => Err(keeping::refusal(topic, &error)),
            Err(error) => {
                if before != Subscription::Refused && keeping != Keeping::IfHeld {
                    warn!(
                        "cannot subscribe to {topic}, so Pulsar keeps its messages only if it has \
                         another subscription or a retention: {error}"
                    );
                }
                Ok(Subscription::Refused)
            }
        }
    }

    async fn is_empty(&self, partitions: &[TopicName]) -> Result<bool, Error> {
        for some in [&partitions[..1], &partitions[1..]] {
            let each = on_each(some.to_vec(), |it| keeping::is_empty(self.client, it)).await?;
            if each.contains(&Some(false)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn is_held(&self, partition: &TopicName) -> Result<bool, Error> {
        match self.facts.has_our_subscription {
            Some(is_held) => Ok(is_held),
            None => keeping::is_held(self.client, partition.clone()).await,
        }
    }

    /// Under `keepMessages: false`.
    pub async fn release(&self, partitions: u32) -> Result<(), Error> {
        let topic = self.topic;
        if self.setting != KeepMessages::No || self.is_new {
            return Ok(());
        }
        let each = topic.each_partition(partitions);
        match on_each(each, |partition| keeping::release(self.client, partition)).await {
            Ok(each) if each.contains(&true) => {
                info!("removed subscription {SUBSCRIPTION} from {topic}");
            }
            Ok(_) => {}
            Err(error) if error.is_retriable() => return Err(error),
            // A login that may not subscribe has made no subscription.
            Err(error) if error.is_denial() => {}
            Err(error) => warn!("cannot remove subscription {SUBSCRIPTION} from {topic}: {error}"),
        }
        Ok(())
    }

    /// Lets go of messages that are older than Kafka's `retention`, but never of a dead letter.
    /// A failure only keeps them longer.
    pub async fn move_on(&self, partitions: u32, retention: Option<Duration>) {
        let (topic, age) = (self.topic, retention.filter(|_| self.output == Output::Target));
        let step = async |partition| Ok(keeping::move_on(self.client, partition, age).await.err());
        let failures = on_each(topic.each_partition(partitions), step).await;
        let is_worth_telling = |error: &Error| {
            !error.is_retriable() && error.code() != Some(ServerError::TopicNotFound)
        };
        if let Some(error) = failures.into_iter().flatten().flatten().find(is_worth_telling) {
            warn!("cannot move subscription {SUBSCRIPTION} of {topic} on, so it grows: {error}");
        }
    }
}
