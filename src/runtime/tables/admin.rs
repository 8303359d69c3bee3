//! Requests that create, trim and delete the state and outbox topics.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::runtime::Runtime;

use super::error::TaskError;
use super::plan::Plan;
use crate::kafka::settings::Context;
use crate::kafka::{self, Buffers, ErrorCode, StandaloneConsumer, TopicPartition, is_denial};
use crate::security::AccessError;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a change takes to reach every broker, at most.
const PROPAGATION: Duration = Duration::from_secs(20);

const STATE: &[(&str, &str)] =
    &[("cleanup.policy", "compact"), ("delete.retention.ms", "604800000")];
const OUTBOX: &[(&str, &str)] =
    &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// Tried in order, because hosted brokers limit what a topic may ask for.
const SIZES: [&[(&str, &str)]; 3] = [
    &[("max.message.bytes", "67108864"), ("segment.bytes", "134217728")],
    &[("max.message.bytes", "8388608")],
    &[],
];

/// The settings without which one of the plan's two topics could lose data.
pub(super) fn vital_settings(plan: &Plan, topic: &str) -> &'static [(&'static str, &'static str)] {
    if topic == plan.names.state { &STATE[..1] } else { OUTBOX }
}

/// For a few requests in a row. Nothing renews its token.
pub(super) struct Admin<'a> {
    plan: &'a Plan<'a>,
    client: AdminClient<Context>,
    runtime: Runtime,
}

impl<'a> Admin<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Result<Self, TaskError> {
        let (settings, context) = (plan.client(), plan.client().context());
        let mut config =
            settings.client_config(&[("client.id", "kafka2pulsar")]).map_err(TaskError::Fatal)?;
        config.set("allow.auto.create.topics", "false");
        let client: AdminClient<_> = config
            .create_with_context(context.clone())
            .map_err(|error| kafka::Error::unusable_client(settings.bootstrap_servers(), error))?;
        match context.oauth_token() {
            None => {}
            Some(Err(AccessError::Refused(why))) => return Err(TaskError::Fatal(why)),
            Some(Err(AccessError::Unreachable(why))) => return Err(TaskError::Retry(why)),
            Some(Ok(token)) => kafka::set_oauth_token(client.inner(), &token)
                .map_err(|code| TaskError::Fatal(format!("cannot use the OAuth token: {code}")))?,
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        Ok(Self {
            plan,
            client,
            runtime: runtime.map_err(|error| TaskError::Fatal(error.to_string()))?,
        })
    }

    fn options() -> AdminOptions {
        AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT / 2))
    }

    fn wait<T>(&self, request: impl Future<Output = KafkaResult<T>>) -> Result<T, ErrorCode> {
        self.runtime.block_on(request).map_err(|error| match error {
            rdkafka::error::KafkaError::AdminOp(code) => code,
            other => other.rdkafka_error_code().unwrap_or(ErrorCode::Fail),
        })
    }

    pub fn task_error(&self, action: &str, code: ErrorCode) -> TaskError {
        self.plan.cannot(action, code, code).into()
    }

    /// Creates one of the plan's two topics with `replicas`, or the broker's default if that is
    /// more. With `is_trial` it only asks whether it may.
    pub fn create(&self, name: &str, replicas: usize, is_trial: bool) -> Result<(), ErrorCode> {
        const BROKERS_DEFAULT: i32 = -1;
        let replicas = replicas as i32;
        match self.default_replicas() {
            Some(default) => self.create_with(name, replicas.max(default), is_trial),
            None if replicas > 1 => self.create_with(name, replicas, is_trial),
            None => match self.create_with(name, BROKERS_DEFAULT, is_trial) {
                // Kafka before 2.4 wants a number.
                Err(ErrorCode::UnsupportedFeature) => self.create_with(name, 1, is_trial),
                outcome => outcome,
            },
        }
    }

    /// `None` without the right to see a broker's settings, which a table does not need.
    fn default_replicas(&self) -> Option<i32> {
        let input = self.plan.feeds.first().map(|feed| feed.topic.as_str());
        let metadata = self.client.inner().fetch_metadata(input, TIMEOUT).ok()?;
        let broker = ResourceSpecifier::Broker(metadata.brokers().first()?.id());
        let described =
            self.wait(self.client.describe_configs([&broker], &Self::options())).ok()?;
        let settings = described.into_iter().next()?.ok()?;
        settings.get("default.replication.factor")?.value.as_ref()?.parse().ok()
    }

    fn create_with(&self, name: &str, replicas: i32, is_trial: bool) -> Result<(), ErrorCode> {
        let purpose = if name == self.plan.names.state { STATE } else { OUTBOX };
        let mut outcome = Ok(());
        for sizes in SIZES {
            let topic = NewTopic {
                name,
                num_partitions: self.plan.settings.tasks as i32,
                replication: TopicReplication::Fixed(replicas),
                config: [purpose, sizes].concat(),
            };
            let results = self.wait(
                self.client.create_topics([&topic], &Self::options().validate_only(is_trial)),
            )?;
            outcome = results.into_iter().try_for_each(|result| match result {
                Ok(_) | Err((_, ErrorCode::TopicAlreadyExists)) => Ok(()),
                Err((_, code)) => Err(code),
            });
            if !matches!(outcome, Err(ErrorCode::PolicyViolation | ErrorCode::InvalidConfig)) {
                break;
            }
        }
        outcome
    }

    pub fn trim(&self, below: &[(TopicPartition, i64)]) -> Result<(), ErrorCode> {
        let mut list = TopicPartitionList::new();
        for (at, offset) in below {
            list.add_partition_offset(&at.topic, at.partition, Offset::Offset(*offset))
                .map_err(|_| ErrorCode::InvalidArgument)?;
        }
        let trimmed = self.wait(self.client.delete_records(&list, &Self::options()))?;
        let failure = trimmed.elements().iter().find_map(|entry| entry.error().err());
        failure.map_or(Ok(()), |error| Err(error.rdkafka_error_code().unwrap_or(ErrorCode::Fail)))
    }

    pub fn delete(&self, consumer: &StandaloneConsumer) -> Result<(), TaskError> {
        // The state goes first. An outbox that is left alone by a failure is harmless.
        for name in [&self.plan.names.state, &self.plan.names.outbox] {
            let action = format!("delete topic {name}");
            if consumer.describe(&[name])?.is_empty() {
                continue;
            }
            let results = self.wait(self.client.delete_topics(&[name], &Self::options()));
            match results.and_then(|results| {
                results.into_iter().try_for_each(|it| it.map(drop).map_err(|it| it.1))
            }) {
                Ok(()) | Err(ErrorCode::UnknownTopicOrPartition) => {}
                Err(code) if is_denial(code) => {
                    return Err(TaskError::Fatal(format!(
                        "cannot {action}: that needs the right Delete on it"
                    )));
                }
                Err(code) => return Err(self.task_error(&action, code)),
            }
            let gone = eventually(|| Ok(consumer.describe(&[name])?.is_empty().then_some(())))?;
            gone.ok_or_else(|| self.task_error(&action, ErrorCode::OperationTimedOut))?;
        }
        Ok(())
    }
}

pub(super) fn eventually<T>(
    look: impl Fn() -> Result<Option<T>, TaskError>,
) -> Result<Option<T>, TaskError> {
    let deadline = Instant::now() + PROPAGATION;
    loop {
        match look()? {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            found => return Ok(found),
        }
    }
}

pub(super) fn consumer(plan: &Plan) -> Result<StandaloneConsumer, TaskError> {
    Ok(StandaloneConsumer::new(plan.client(), plan.group(), Buffers::within(0))?)
}
