//! The subscription that makes Pulsar keep a topic's messages. It needs no admin API.
//!
//! Nobody stays connected to it: each step here subscribes, asks and leaves. So any number of
//! members can share it, and an operator can read or delete it.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use pulsar::proto;
use pulsar::proto::command_ack::AckType;

use super::admin::TopicFacts;
use super::consumer::{Consumer, durable, is_in_use, passing, reader_name, rolled_back};
use super::reader::Position;
use super::{Client, Error, ServerError};
use crate::model::TopicName;
use crate::model::text::shell_word;
use crate::wire::frame::command;

pub const SUBSCRIPTION: &str = "kafka2pulsar";
/// Ends the name of a mirror's subscription, which acknowledges at once, and so keeps nothing.
pub const MIRROR_SUFFIX: &str = "-mirror";
const PARTITIONS_AT_ONCE: usize = 16;

/// What a file says about keeping messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepMessages {
    Yes,
    /// The subscription is to be removed.
    No,
    /// It has an `initialSubscriptionName`.
    BySubscription,
    /// That is the name of ours, so the subscription is the user's, and is left alone.
    ByOurName,
}

impl KeepMessages {
    pub fn new(keep_messages: bool, initial_subscription: Option<&str>) -> Self {
        match (keep_messages, initial_subscription) {
            (_, Some(SUBSCRIPTION)) => Self::ByOurName,
            (false, _) => Self::No,
            (true, Some(_)) => Self::BySubscription,
            (true, None) => Self::Yes,
        }
    }
}

/// Whether a topic is to have the subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    Never,
    /// Something else keeps its messages. A subscription of ours that it has is still looked after.
    IfHeld,
    /// Nothing is known. A topic that holds messages is taken to be kept, unless by us.
    IfEmpty,
    /// It is to have it, but a refusal does not stop the run.
    Wanted,
    /// Without it, Pulsar would delete what we write.
    Required,
}

impl Keeping {
    /// A topic `is_new` if it does not exist, or did not until we came.
    pub fn of(
        setting: KeepMessages,
        topic: &TopicName,
        is_for_dead_letters: bool,
        facts: &TopicFacts,
        is_new: bool,
    ) -> Self {
        if matches!(setting, KeepMessages::No | KeepMessages::ByOurName) || !topic.persistent {
            return Self::Never;
        }
        let is_kept = setting == KeepMessages::BySubscription || facts.show_keeping();
        if facts.has_our_subscription == Some(true) {
            Self::Wanted
        } else if !is_kept && (is_new || facts.show_no_keeping()) {
            Self::Required
        } else if is_for_dead_letters {
            Self::Wanted
        } else if is_kept {
            Self::IfHeld
        } else {
            Self::IfEmpty
        }
    }
}

/// What stops a run that may not subscribe where that is [`Keeping::Required`].
pub fn refusal(topic: &TopicName, cause: impl std::fmt::Display) -> Error {
    Error::Refused(format!(
        "nothing would keep the messages of {topic}, as subscription {SUBSCRIPTION} is refused: \
         {cause}. Let the connector subscribe (the consume right, and automatic creation of \
         subscriptions), or run: pulsar-admin topics create-subscription -s {SUBSCRIPTION} {}. If \
         a retention keeps them, set `keepMessages: false`",
        shell_word(topic)
    ))
}

/// Whether asking again would not get us a subscription, for want of a right or by a policy.
pub fn is_refusal(error: &Error) -> bool {
    use ServerError::{ConsumerBusy, NotAllowedError, SubscriptionNotFound};
    matches!(error.code(), Some(SubscriptionNotFound | ConsumerBusy | NotAllowedError))
        || error.is_denial()
}

/// Takes one step on each partition, a few at a time.
pub async fn on_each<T, F: Future<Output = Result<T, Error>>>(
    partitions: Vec<TopicName>,
    step: impl FnMut(TopicName) -> F,
) -> Result<Vec<T>, Error> {
    stream::iter(partitions).map(step).buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
}

/// Makes sure of the subscription, which starts at the earliest message. It may create the topic.
pub async fn hold(client: &Client, partition: TopicName) -> Result<(), Error> {
    let request =
        proto::CommandSubscribe { force_topic_creation: Some(true), ..durable(SUBSCRIPTION) };
    match subscribe(client, &partition, request).await {
        Err(error) if is_in_use(&error) => Ok(()),
        consumer => consumer?.close().await,
    }
}

/// A broker refuses a reader the name of a durable subscription, so this creates none.
pub async fn is_held(client: &Client, partition: TopicName) -> Result<bool, Error> {
    match subscribe(client, &partition, passing(SUBSCRIPTION, Position::EARLIEST)).await {
        Ok(mut reader) => reader.close().await.map(|()| false),
        Err(error) if error.says("durable subscription with the same name") => Ok(true),
        // The limit does not apply to a name that is there.
        Err(error) if error.says("maximum number of subscriptions") => Ok(false),
        // Another member is asking the same.
        Err(error) if is_in_use(&error) => Err(Error::Unreachable(error.to_string())),
        Err(error) if error.code() == Some(ServerError::TopicNotFound) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Removes the subscription, and returns whether there was one.
pub async fn release(client: &Client, partition: TopicName) -> Result<bool, Error> {
    if !is_held(client, partition.clone()).await? {
        return Ok(false);
    }
    let consumer = subscribe(client, &partition, durable(SUBSCRIPTION)).await?;
    let request = |request_id| {
        let asked = proto::CommandUnsubscribe { consumer_id: consumer.id, request_id };
        command!(Unsubscribe, unsubscribe: asked)
    };
    consumer.connection.request(request).await.map(|_| true)
}

/// `None` if the partition does not exist. The broker checks the right to subscribe first, and
/// makes us wait for a topic that it is deleting.
pub async fn is_empty(client: &Client, partition: TopicName) -> Result<Option<bool>, Error> {
    let mut reader = match subscribe(client, &partition, reader()).await {
        Err(error) if error.code() == Some(ServerError::TopicNotFound) => return Ok(None),
        reader => reader?,
    };
    let is_empty = match reader.last_and_done().await {
        // There is a last entry, though the broker cannot read it.
        Err(error) if error.says("failed to get batch size") => false,
        positions => positions?.0.entry < 0,
    };
    reader.close().await?;
    Ok(Some(is_empty))
}

/// Lets go of the messages that were published longer ago than `age`. Without one, it only shows
/// the broker that the subscription is in use.
///
/// A seek could move the subscription backwards. So a reader seeks, and the subscription
/// acknowledges up to there, which a broker ignores if it is further already.
pub async fn move_on(
    client: &Client,
    partition: TopicName,
    age: Option<Duration>,
) -> Result<(), Error> {
    let expired = match age {
        Some(age) => last_older_than(client, &partition, age).await?,
        None => None,
    };
    let mut consumer = match subscribe(client, &partition, durable(SUBSCRIPTION)).await {
        Err(error) if is_in_use(&error) => return Ok(()),
        consumer => consumer?,
    };
    let (_, done) = consumer.last_and_done().await?;
    if let Some(expired) = expired.filter(|it| Some(*it) > done) {
        consumer.acknowledge(AckType::Cumulative, vec![expired.wire()]).await?;
    }
    consumer.close().await
}

async fn last_older_than(
    client: &Client,
    partition: &TopicName,
    age: Duration,
) -> Result<Option<Position>, Error> {
    let mut reader = subscribe(client, partition, rolled_back(&reader_name(), age)).await?;
    let (_, behind) = reader.last_and_done().await?;
    reader.close().await?;
    // An entry id of -1 is the place before a ledger's first.
    Ok(behind.filter(|it| it.entry >= 0))
}

fn reader() -> proto::CommandSubscribe {
    passing(&reader_name(), Position::EARLIEST)
}

async fn subscribe(
    client: &Client,
    partition: &TopicName,
    request: proto::CommandSubscribe,
) -> Result<Consumer, Error> {
    match Consumer::subscribe(client.ask_owner_of(partition).await?, partition, request).await {
        // The reader of an `is_held` has the name for a moment.
        Err(error) if error.says("nondurable subscription with the same name") => {
            Err(Error::Unreachable(error.to_string()))
        }
        outcome => outcome,
    }
}
