//! All that must be true of a Pulsar topic before a producer opens on it, off the worker's thread.

use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::SetupContext;
use super::keeper::{Keeper, Subscription};
use crate::bridge::{Output, TargetTraits};
use crate::config::{Connector, CopySettings, OrKafka};
use crate::kafka;
use crate::model::{Backoff, Guarantee, TopicName};
use crate::pulsar::admin::TopicFacts;
use crate::pulsar::keeping::{self, SUBSCRIPTION};
use crate::pulsar::{Client, Error, ServerError};
use crate::runtime::creation::{self, SourceRetention};
use crate::security::AccessError;

/// How long a server is waited for that a run can do without.
const OPTIONAL_TIMEOUT: Duration = Duration::from_secs(10);
const DELETION_TIME: Duration = Duration::from_secs(30);
/// A topic that takes longer to prepare lets the next one start beside it.
const LONGEST_TURN: Duration = Duration::from_secs(5);
const LONGEST_MOVE_INTERVAL: Duration = Duration::from_secs(600);

pub struct Setup {
    context: Arc<SetupContext>,
    connector: Arc<Connector>,
    settings: Arc<CopySettings>,
    client: Client,
    topic: TopicName,
    output: Output,
    /// When the last preparation began, and the partition count that it found.
    prepared: tokio::sync::Mutex<Option<(Instant, Result<u32, Error>)>>,
    known: Mutex<Known>,
}

#[derive(Clone, Default)]
struct Known {
    /// `None` until the topic is ready, and again once it is found to be gone.
    partitions: Option<u32>,
    /// The topic was missing, and is not ready yet.
    is_new: bool,
    /// When a topic that had been ready was found to be gone.
    deleted_at: Option<Instant>,
    facts: TopicFacts,
    sources: SourceRetention,
    subscription: Subscription,
    compacts_compressed: bool,
    owner: Option<String>,
}

impl Setup {
    pub fn new(
        context: Arc<SetupContext>,
        settings: Arc<CopySettings>,
        (topic, output): (TopicName, Output),
    ) -> Self {
        let (connector, client) = (context.connector.clone(), context.pulsar.clone());
        let (prepared, known) = (None.into(), Mutex::default());
        Self { context, connector, settings, client, topic, output, prepared, known }
    }

    pub fn traits(&self) -> TargetTraits {
        let Known { facts, sources, compacts_compressed, .. } = &*self.known.lock();
        TargetTraits {
            is_compacted: facts.is_compacted,
            forbids_compression: (facts.is_compacted || sources.is_any_compacted)
                && !compacts_compressed,
            has_key_shared: !facts.key_shared.is_empty(),
        }
    }

    pub fn was_deleted(&self) -> bool {
        self.known.lock().deleted_at.is_some()
    }

    /// See [`Client::dialled_owner`].
    pub fn owner(&self) -> Option<String> {
        self.known.lock().owner.clone()
    }

    /// The partition count of a topic that is ready to be written.
    pub async fn partitions(&self) -> Result<u32, Error> {
        let is_ready = self.known.lock().partitions.is_some();
        // Asking for the count could make a deleted topic anew, without its policies.
        let must_exist = self.settings.create_topic.is_some() && self.topic.persistent;
        if !is_ready || must_exist && !self.client.exists(&self.topic).await? {
            return self.prepare().await;
        }
        let count = self.client.partitions(&self.topic).await?;
        let mut known = self.known.lock();
        known.partitions = known.partitions.and(Some(count));
        Ok(count)
    }

    /// A producer would create a topic that has been deleted, with nothing to keep its messages.
    pub async fn around_opening<T>(
        &self,
        partition: TopicName,
        opening: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if !self.topic.each_partition(self.prepare().await?).contains(&partition) {
            return Err(Error::Unreachable(format!("the partitions of {} changed", self.topic)));
        }
        opening.await.map_err(|mut error| {
            if error.is_over_quota()
                && self.known.lock().subscription == Subscription::Held
                && let Error::Server { message, .. } = &mut error
            {
                *message = format!(
                    "{message}. The bridge's own subscription {SUBSCRIPTION} counts against that \
                     quota, and `keepMessages: false` removes it"
                );
            }
            error
        })
    }

    /// Callers share a preparation that began after they asked, so a thousand producers cause two.
    async fn prepare(&self) -> Result<u32, Error> {
        let asked = Instant::now();
        let mut prepared = self.prepared.lock().await;
        if let Some((_, outcome)) = prepared.as_ref().filter(|(began, _)| *began >= asked) {
            return outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.prepare_in_turn().await;
        prepared.insert((began, outcome)).1.clone()
    }

    async fn prepare_in_turn(&self) -> Result<u32, Error> {
        if !self.topic.persistent {
            return self.prepare_non_persistent().await;
        }
        let (mut preparing, is_ready) =
            (pin!(self.prepare_persistent()), self.known.lock().partitions.is_some());
        if !is_ready {
            let _turn = self.context.turns.acquire().await;
            if let Ok(outcome) = timeout(LONGEST_TURN, &mut preparing).await {
                return outcome;
            }
        }
        preparing.await
    }

    async fn prepare_non_persistent(&self) -> Result<u32, Error> {
        if self.known.lock().partitions.is_none() {
            self.create().await?;
        }
        self.finish(self.client.partitions(&self.topic).await?).await
    }

    async fn prepare_persistent(&self) -> Result<u32, Error> {
        let was_ready = self.known.lock().partitions.is_some();
        if !self.exists(was_ready).await? {
            if was_ready {
                warn!(
                    "{} has been deleted, and with it what was copied. To copy that again, stop \
                     the connector and run `kafka2pulsar offsets FILE --to earliest`",
                    self.topic
                );
            }
            let known = &mut *self.known.lock();
            let deleted_at = was_ready.then(Instant::now).or(known.deleted_at);
            *known = Known { is_new: true, deleted_at, ..Known::default() };
        } else if was_ready {
            return self.prepare_again().await;
        }
        self.learn_sources().await;
        if self.settings.create_topic.is_some() {
            self.create_unless_written().await?;
            self.check_deletion_is_over().await?;
        } else if self.known.lock().is_new {
            self.learn_facts(None).await;
            self.keeper(&self.known()).check_right().await?;
        }
        let partitions = self.client.partitions(&self.topic).await?;
        if self.settings.create_topic.is_some() || !self.known.lock().is_new {
            self.learn_facts(Some(partitions)).await;
        }
        self.check_deduplication().await?;
        self.keeper(&self.known()).release(partitions).await?;
        self.hold(partitions).await?;
        // A short run may end before it is next tended.
        if !self.known.lock().is_new {
            self.move_on(partitions).await;
        }
        self.finish(partitions).await
    }

    /// Another member may be making the topic anew. An absent admin API holds up no producer.
    async fn prepare_again(&self) -> Result<u32, Error> {
        if let Ok(Err(error)) = timeout(OPTIONAL_TIMEOUT, self.create()).await {
            debug!("going on without createTopic: {error}");
        }
        let partitions = self.client.partitions(&self.topic).await?;
        self.hold(partitions).await?;
        self.known.lock().partitions = Some(partitions);
        Ok(partitions)
    }

    async fn finish(&self, partitions: u32) -> Result<u32, Error> {
        let owner = self.client.dialled_owner(&self.topic.partition(0, partitions)).await?;
        let (broker, _) = self.client.any_broker().await?;
        let known = &mut *self.known.lock();
        known.compacts_compressed = compacts_compressed(broker.server_version());
        (known.owner, known.partitions, known.is_new) = (owner, Some(partitions), false);
        Ok(partitions)
    }

    /// A topic's producers are closed before it is deleted, so one that `was_ready` may be going.
    async fn exists(&self, was_ready: bool) -> Result<bool, Error> {
        match self.client.first_partition(&self.topic).await? {
            Some(first) if was_ready => match keeping::is_empty(&self.client, first).await {
                Ok(found) => Ok(found.is_some()),
                Err(error) if error.code() == Some(ServerError::ServiceNotReady) => Err(error),
                Err(_) => Ok(true),
            },
            first => Ok(first.is_some()),
        }
    }

    /// A topic that holds messages has been finished, so it need not wait for the admin API.
    async fn create_unless_written(&self) -> Result<(), Error> {
        let Err(error) = self.create().await else { return Ok(()) };
        if error.is_retriable()
            && let Some(first) = self.client.first_partition(&self.topic).await?
            && matches!(keeping::is_empty(&self.client, first).await, Ok(Some(false)))
        {
            return Ok(());
        }
        Err(error)
    }

    /// A partitioned topic outlasts its partitions while it is deleted, and so seems to need no
    /// creation. If it stays, only its partitions went, and a producer may make those anew.
    async fn check_deletion_is_over(&self) -> Result<(), Error> {
        let is_recent = self.known().deleted_at.is_some_and(|at| at.elapsed() < DELETION_TIME);
        if is_recent && !self.client.exists(&self.topic).await? {
            return Err(Error::Unreachable(format!("Pulsar is deleting {}", self.topic)));
        }
        Ok(())
    }

    async fn create(&self) -> Result<(), Error> {
        let (Some(wanted), Some(admin)) = (&self.settings.create_topic, self.client.admin()) else {
            return Ok(());
        };
        let kafka_partitions = match (wanted.partitions, self.output) {
            (OrKafka::AsInKafka, Output::Target) => self.kafka_partitions().await?,
            _ => 0,
        };
        let (file, kept) = ((&*self.connector, wanted), self.known.lock().sources);
        let new = creation::new_topic(file, self.output, kafka_partitions, kept);
        Ok(admin.ensure_topic(&self.topic, &new).await.map(drop)?)
    }

    async fn kafka_partitions(&self) -> Result<u32, Error> {
        let (context, written) = (self.context.clone(), (self.topic.clone(), self.output));
        let asked = tokio::task::spawn_blocking(move || context.sources_of(&written)).await;
        let sources = asked.ok().and_then(Result::ok).unwrap_or_default();
        creation::most_partitions(&self.connector, &sources).ok_or_else(|| {
            let topic = &self.topic;
            Error::Unreachable(format!("Kafka does not say how many partitions {topic} is to have"))
        })
    }

    /// A policy that was just set may not have reached the brokers of all partitions.
    async fn check_deduplication(&self) -> Result<(), Error> {
        let topic = &self.topic;
        if self.connector.guarantee == Guarantee::EffectivelyOnce
            && self.known().facts.is_deduplicating == Some(false)
            && let Some(admin) = self.client.admin()
            && admin.asks_for_deduplication(topic).await?
        {
            let cause = format!("Pulsar has yet to start deduplication on {topic}");
            return Err(Error::Unreachable(cause));
        }
        Ok(())
    }

    async fn hold(&self, partitions: u32) -> Result<(), Error> {
        let known = self.known();
        let subscription = self.keeper(&known).hold(partitions, known.subscription).await?;
        self.known.lock().subscription = subscription;
        Ok(())
    }

    async fn move_on(&self, partitions: u32) {
        let known = self.known();
        if known.subscription == Subscription::Held {
            self.keeper(&known).move_on(partitions, known.sources.time).await;
        }
    }

    fn known(&self) -> Known {
        self.known.lock().clone()
    }

    fn keeper<'a>(&'a self, known: &'a Known) -> Keeper<'a> {
        let (Self { client, topic, .. }, output) = (self, self.output);
        let setting = self.connector.keeping(&self.settings);
        Keeper { setting, client, topic, output, facts: &known.facts, is_new: known.is_new }
    }

    async fn learn_sources(&self) {
        let outcome = insist(|| self.refresh_sources(), |error| error.is_retriable()).await;
        let is_used = (self.connector.keep_messages || self.settings.create_topic.is_some())
            && self.output == Output::Target;
        if let (Err(error), true) = (outcome, is_used) {
            let topic = &self.topic;
            warn!(
                "Kafka's retention is not known, so the bridge sets no limit on {topic}, and does \
                 not follow Kafka's compaction: {error}"
            );
        }
    }

    async fn refresh_sources(&self) -> Result<(), kafka::Error> {
        if self.output == Output::DeadLetters && self.settings.create_topic.is_none() {
            return Ok(());
        }
        let (context, written) = (self.context.clone(), (self.topic.clone(), self.output));
        let ask = move || context.retention_of(&written);
        if let Ok(sources) = tokio::task::spawn_blocking(ask).await {
            self.known.lock().sources = sources?;
        }
        Ok(())
    }

    async fn learn_facts(&self, partitions: Option<u32>) {
        if let Err(error) = insist(|| self.refresh_facts(partitions), |_| true).await {
            warn!("going on without knowing the policies of {}: {error}", self.topic);
        }
    }

    async fn refresh_facts(&self, partitions: Option<u32>) -> Result<(), AccessError> {
        let Some(admin) = self.client.admin() else { return Ok(()) };
        let facts = admin.facts(&self.topic, partitions).await?;
        self.known.lock().facts.update(facts);
        Ok(())
    }

    /// Follows changes of policies and subscriptions, and moves ours on.
    pub async fn tend(&self, interval: Duration) -> ! {
        let mut moved = Instant::now();
        // Targets that start together are not to be looked at together.
        sleep(interval.mul_f64(fastrand::f64())).await;
        loop {
            sleep(interval).await;
            let Some(partitions) = self.known().partitions else { continue };
            let refreshed = self.refresh_facts(Some(partitions)).await;
            note_failure(self.refresh_sources().await);
            let known = self.known();
            if refreshed.is_ok() && known.is_unkept() {
                note_failure(self.hold(partitions).await);
            }
            note_failure(refreshed);
            let due = known.sources.time.map_or(Duration::MAX, |retention| retention / 20);
            if moved.elapsed() > due.min(LONGEST_MOVE_INTERVAL) {
                self.move_on(partitions).await;
                moved = Instant::now();
            }
        }
    }
}

impl Known {
    /// Its last subscription or its retention has gone, or another member has made ours.
    fn is_unkept(&self) -> bool {
        let is_ours = self.facts.has_our_subscription == Some(true);
        match self.subscription {
            Subscription::Held => self.facts.has_our_subscription == Some(false),
            _ => is_ours || self.facts.show_no_keeping(),
        }
    }
}

/// Asks again for a while, as long as the error `is_retriable`.
async fn insist<E, F: Future<Output = Result<(), E>>>(
    ask: impl Fn() -> F,
    is_retriable: impl Fn(&E) -> bool,
) -> Result<(), E> {
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match ask().await {
            Err(error) if is_retriable(&error) && started.elapsed() < OPTIONAL_TIMEOUT => {}
            outcome => return outcome,
        }
        sleep(backoff.next_delay()).await;
    }
}

fn note_failure(outcome: Result<(), impl Display>) {
    if let Err(error) = outcome {
        debug!("will try again: {error}");
    }
}

/// Before 4.2, a compressed batch can make every later compaction of its topic fail.
fn compacts_compressed(server_version: &str) -> bool {
    let version = server_version.trim_start_matches(|c: char| !c.is_ascii_digit());
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    numbers.next().flatten().zip(numbers.next().flatten()) >= Some((4, 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_broker_that_is_known_to_be_mended_gets_compressed_batches() {
        for version in ["Pulsar Server4.2.4", "Pulsar Server5.0.0-SNAPSHOT", "4.10.1"] {
            assert!(compacts_compressed(version), "{version}");
        }
        for version in ["Pulsar Server4.0.7", "Pulsar Server4.1.2", "3.3.1.8", "Pulsar Server"] {
            assert!(!compacts_compressed(version), "{version}");
        }
    }
}
