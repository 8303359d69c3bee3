//! What can be checked without a partition. A new member may hold none for a while, and must not
//! be ready meanwhile if it would fail at its first record: a rollout would stop the old ones.
//!
//! A failed check holds only readiness. Topics that are not at fault are copied all the same.
//! Only a login that the registry refuses ends the run, as a restart reads the file again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::Worker;
use super::events::{Event, Task};
use crate::config::{Connector, CopySettings};
use crate::model::{
    Awaited, ErrorClass, Guarantee, RunError, Schema, SchemaKind, TopicInfo, TopicName,
};
use crate::pulsar::admin::Policy;
use crate::pulsar::{Client, Error, key_value_shape};
use crate::registry::Registry;
use crate::runtime::creation::TOPICS_AT_ONCE;
use crate::runtime::pulsar_hints::needs_deduplication;
use crate::runtime::supervisor::ConnectorRun;
use crate::runtime::waits::Operation;

const RETRY: Duration = Duration::from_secs(2);

pub struct StartCheck {
    registry: Option<Registry>,
    state: State,
}

enum State {
    Due(Instant),
    Running { _task: Task },
    Passed,
}

impl StartCheck {
    /// One worker checks for the connector, and only where a probe could ask.
    pub fn new(run: &ConnectorRun, worker: usize, registry: Option<Registry>) -> Self {
        let is_needed = worker == 0 && run.process.is_observed && !run.process.until_caught_up;
        Self { registry, state: if is_needed { State::Due(Instant::now()) } else { State::Passed } }
    }

    pub fn has_passed(&self) -> bool {
        matches!(self.state, State::Passed)
    }
}

impl Worker<'_> {
    pub(super) fn check_start(&mut self, topics: &[TopicInfo]) {
        if !matches!(self.start_check.state, State::Due(time) if time <= Instant::now()) {
            return;
        }
        let (connector, client) = (self.run.connector.clone(), self.pulsar.clone());
        let route = |topic: &TopicInfo| {
            let topic = connector.named_after(&topic.name);
            Some((connector.target_of(topic).ok()?, connector.settings_of(topic).clone()))
        };
        let letters = |topic: &TopicInfo| connector.dead_letter_topic_of(&topic.name).ok()?;
        let letters = topics.iter().filter_map(letters).collect();
        let (targets, registry) =
            (topics.iter().filter_map(route).collect(), self.start_check.registry.clone());
        let checking = async move {
            let pulsar = check_pulsar(&connector, &client, targets, letters);
            Event::StartChecked(check_registry(registry).and_then(|()| pulsar).await)
        };
        self.start_check.state = State::Running { _task: self.sender.spawn(checking) };
    }

    pub(super) fn start_checked(&mut self, outcome: Result<(), RunError>) {
        self.start_check.state = match outcome {
            Ok(()) => {
                self.waits.clear(Operation::StartCheck);
                State::Passed
            }
            Err(error)
                if error.class == ErrorClass::Stop && error.awaited == Some(Awaited::Registry) =>
            {
                return self.fail_with(error);
            }
            Err(error) => {
                self.waits.set_error(Operation::StartCheck, error);
                State::Due(Instant::now() + RETRY)
            }
        };
    }
}

async fn check_registry(registry: Option<Registry>) -> Result<(), RunError> {
    let Some(registry) = registry else { return Ok(()) };
    registry.answers().await.map_err(|error| RunError::from(error).awaiting(Awaited::Registry))
}

async fn check_pulsar(
    connector: &Connector,
    client: &Client,
    targets: BTreeMap<TopicName, Arc<CopySettings>>,
    letters: BTreeSet<TopicName>,
) -> Result<(), RunError> {
    let unanswered = |error: Error| RunError::retry(error.to_string()).awaiting(Awaited::Pulsar);
    client.any_broker().await.map_err(unanswered)?;
    let check = async |(topic, settings): (TopicName, Arc<CopySettings>)| {
        check_schema(connector, client, &topic, &settings).await?;
        match connector.guarantee {
            Guarantee::EffectivelyOnce => check_deduplication(client, &topic).await,
            _ => Ok(()),
        }
    };
    let one_of_each = BTreeMap::from_iter(letters.iter().map(|it| (it.full_namespace(), it)));
    for topic in one_of_each.into_values() {
        check_namespace(client, topic).await?;
    }
    stream::iter(targets).map(check).buffer_unordered(TOPICS_AT_ONCE).try_collect().await
}

async fn check_namespace(client: &Client, topic: &TopicName) -> Result<(), RunError> {
    match client.dialled_owner(topic).await {
        Err(error) if error.lacks_namespace() => Err(RunError::pulsar(&error, topic, None)),
        _ => Ok(()),
    }
}

/// Without the admin API only a producer finds out.
async fn check_deduplication(client: &Client, topic: &TopicName) -> Result<(), RunError> {
    let Some(admin) = client.admin() else { return Ok(()) };
    let is_off = async {
        client.first_partition(topic).await.ok()??;
        let partitions = client.partitions(topic).await.ok()?;
        Some(!admin.facts(topic, Some(partitions)).await.ok()?.is_deduplicating?)
    };
    match is_off.await {
        Some(true) => Err(RunError::retry(needs_deduplication(topic)).awaiting(Awaited::Pulsar)),
        _ => Ok(()),
    }
}

async fn check_schema(
    connector: &Connector,
    client: &Client,
    topic: &TopicName,
    settings: &CopySettings,
) -> Result<(), RunError> {
    let refusal = |error, schema: Option<&Schema>| RunError::pulsar(&error, topic, schema);
    let stored = match client.schema(topic, None).await {
        // The producer will say what is wrong, and `createTopic` may be about to mend it.
        Err(error) if !error.is_retriable() => None,
        stored => stored.map_err(|error| refusal(error, None))?,
    };
    let (Some(stored), formats) = (stored, connector.output_formats(settings)) else {
        return Ok(());
    };
    let identity = |it: &Schema| (it.kind, it.data.clone(), key_value_shape(it));
    match formats.fixed_schema() {
        Some(Some(ours)) if connector.table.is_none() && identity(&ours) != identity(&stored) => {
            // Only the broker knows its rule. If it takes the schema, so it would from a producer.
            let Some(first) =
                client.first_partition(topic).await.map_err(|it| refusal(it, None))?
            else {
                return Ok(());
            };
            client
                .register_schema(&first, &ours)
                .await
                .map(drop)
                .map_err(|it| refusal(it, Some(&ours)))
        }
        _ if formats.may_give(&stored) || takes_any_schema(client, topic).await => Ok(()),
        _ => {
            let cause = format!(
                "{topic} has a schema of type {}, which the file's formats do not give. Correct \
                 them, or write to another topic",
                match stored.kind {
                    SchemaKind::KeyValue => format!("KeyValue with {}", key_value_shape(&stored)),
                    kind => kind.java_name().into(),
                }
            );
            Err(RunError::retry(cause).awaiting(Awaited::Schema))
        }
    }
}

async fn takes_any_schema(client: &Client, topic: &TopicName) -> bool {
    let Some(admin) = client.admin() else { return false };
    let strategy = admin.policy(topic, Policy::SchemaStrategy).await;
    strategy.ok().flatten().is_some_and(|it| it == "ALWAYS_COMPATIBLE")
}
