//! The state and outbox topics: creating, checking, trimming and deleting them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::runtime::Runtime;
use tracing::{info, warn};

use super::halt::Halt;
use super::plan::{Plan, committed_only};
use crate::config::Connector;
use crate::kafka::settings::Context;
use crate::kafka::{self, Buffers, ErrorCode, Probe, TopicInfo, TopicPartition, is_denial};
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

#[derive(Clone, Debug)]
pub(super) struct OwnTopics {
    pub state: TopicInfo,
    pub outbox: TopicInfo,
    /// How long the state topic remembers a delete.
    pub delete_retention: Duration,
}

/// For a few requests in a row. Nothing renews its token.
pub(super) struct Admin<'a> {
    plan: &'a Plan<'a>,
    client: AdminClient<Context>,
    runtime: Runtime,
}

impl<'a> Admin<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Result<Self, Halt> {
        let (settings, context) = (plan.client(), plan.client().context());
        let mut config =
            settings.client_config(&[("client.id", "kafka2pulsar")]).map_err(Halt::Fatal)?;
        config.set("allow.auto.create.topics", "false");
        let client: AdminClient<_> = config
            .create_with_context(context.clone())
            .map_err(|error| kafka::Error::unusable_client(settings.bootstrap_servers(), error))?;
        match context.oauth_token() {
            None => {}
            Some(Err(AccessError::Refused(why))) => return Err(Halt::Fatal(why)),
            Some(Err(AccessError::Unreachable(why))) => return Err(Halt::Retry(why)),
            Some(Ok(token)) => kafka::set_oauth_token(client.inner(), &token)
                .map_err(|code| Halt::Fatal(format!("cannot use the OAuth token: {code}")))?,
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        Ok(Self { plan, client, runtime: runtime.map_err(|error| Halt::Fatal(error.to_string()))? })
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

    pub fn halt(&self, action: &str, code: ErrorCode) -> Halt {
        self.plan.cannot(action, code, code).into()
    }

    /// Creates one of the plan's two topics, or with `is_trial` only asks whether it may.
    pub fn create(&self, name: &str, is_trial: bool) -> Result<(), ErrorCode> {
        let purpose = if name == self.plan.names.state { STATE } else { OUTBOX };
        let mut outcome = Ok(());
        for sizes in SIZES {
            let topic = NewTopic {
                name,
                num_partitions: self.plan.settings.tasks as i32,
                replication: TopicReplication::Fixed(-1),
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

    /// Empty if we may not see them: rdkafka drops the error.
    pub fn configs(&self, topic: &str) -> Result<HashMap<String, String>, ErrorCode> {
        let described = self.wait(
            self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &Self::options()),
        )?;
        let entries = described.into_iter().next().ok_or(ErrorCode::Fail)??.entries;
        Ok(entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect())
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

    /// Makes sure that both topics exist, and would lose nothing.
    pub fn prepare(&self, probe: &Probe) -> Result<OwnTopics, Halt> {
        let names = &self.plan.names;
        let (state, state_configs) = self.ensure(&names.state, probe)?;
        let (outbox, outbox_configs) = self.ensure(&names.outbox, probe)?;
        for (topic, configs, wanted) in
            [(&state, &state_configs, &STATE[..1]), (&outbox, &outbox_configs, OUTBOX)]
        {
            let (name, tasks) = (&topic.name, self.plan.settings.tasks);
            if topic.partitions != tasks as i32 {
                let before = topic.partitions;
                return Err(Halt::unfollowable(format!(
                    "`tasks` is {tasks}, but was {before} when topic {name} was made"
                )));
            }
            for &(key, wanted) in wanted {
                let Some(found) = configs.get(key).filter(|found| *found != wanted) else {
                    continue;
                };
                let problem = format!(
                    "topic {name} has {key}={found}, and so can lose data. Set it to {wanted}"
                );
                if key == "cleanup.policy" {
                    return Err(Halt::Fatal(problem));
                }
                warn!("{problem}");
            }
        }
        let retention = state_configs.get("delete.retention.ms").and_then(|text| text.parse().ok());
        Ok(OwnTopics {
            state,
            outbox,
            delete_retention: Duration::from_millis(retention.unwrap_or(0)),
        })
    }

    fn ensure(
        &self,
        name: &str,
        probe: &Probe,
    ) -> Result<(TopicInfo, HashMap<String, String>), Halt> {
        if probe.describe(&[name])?.is_empty() {
            self.create(name, false)
                .map_err(|code| self.halt(&format!("create topic {name}"), code))?;
            info!("created topic {name}");
        }
        let found = eventually(|| {
            let Some(topic) = probe.describe(&[name])?.pop() else { return Ok(None) };
            let configs = self
                .configs(name)
                .map_err(|code| self.halt(&format!("describe topic {name}"), code))?;
            Ok((!configs.is_empty()).then_some((topic, configs)))
        })?;
        found.ok_or_else(|| {
            self.halt(
                &format!("read the settings of topic {name}"),
                ErrorCode::TopicAuthorizationFailed,
            )
        })
    }

    fn delete(&self, probe: &Probe) -> Result<(), Halt> {
        // The state goes first. An outbox that is left alone by a failure is harmless.
        for name in [&self.plan.names.state, &self.plan.names.outbox] {
            let action = format!("delete topic {name}");
            if probe.describe(&[name])?.is_empty() {
                continue;
            }
            let results = self.wait(self.client.delete_topics(&[name], &Self::options()));
            match results.and_then(|results| {
                results.into_iter().try_for_each(|it| it.map(drop).map_err(|it| it.1))
            }) {
                Ok(()) | Err(ErrorCode::UnknownTopicOrPartition) => {}
                Err(code) if is_denial(code) => {
                    return Err(Halt::Fatal(format!(
                        "cannot {action}: that needs the right Delete on it"
                    )));
                }
                Err(code) => return Err(self.halt(&action, code)),
            }
            let gone = eventually(|| Ok(probe.describe(&[name])?.is_empty().then_some(())))?;
            gone.ok_or_else(|| self.halt(&action, ErrorCode::OperationTimedOut))?;
        }
        Ok(())
    }
}

fn eventually<T>(look: impl Fn() -> Result<Option<T>, Halt>) -> Result<Option<T>, Halt> {
    let deadline = Instant::now() + PROPAGATION;
    loop {
        match look()? {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            found => return Ok(found),
        }
    }
}

pub(super) fn probe(plan: &Plan) -> Result<Probe, Halt> {
    Ok(Probe::new(plan.client(), plan.group(), Buffers::within(0))?)
}

/// Where partitions end, past transactions that are open or being closed.
pub(super) fn true_ends(plan: &Plan, partitions: &[TopicPartition]) -> Result<Vec<i64>, Halt> {
    let uncommitted = plan.client().with(&[("isolation.level", "read_uncommitted")]);
    Ok(Probe::new(&uncommitted, plan.group(), Buffers::within(0))?.ends(partitions)?)
}

/// Kafka confirms a commit before readers can see it. The bridge would take the outbox for
/// delivered, were it to look for its end in between.
pub(super) fn await_outbox(plan: &Plan, outbox: &TopicInfo) -> Result<(), Halt> {
    let partitions: Vec<_> = outbox.each_partition().collect();
    let written = true_ends(plan, &partitions)?;
    let probe = Probe::new(&committed_only(plan.client()), plan.group(), Buffers::within(0))?;
    let is_readable = |ends: Vec<i64>| ends.iter().zip(&written).all(|(end, last)| end >= last);
    eventually(|| Ok(is_readable(probe.ends(&partitions)?).then_some(())))?.ok_or_else(|| {
        Halt::Retry(format!("Kafka has not closed the last transaction in topic {}", outbox.name))
    })
}

/// Deletes the state and the outbox. No instance of the connector may be running.
pub fn reset(connector: &Connector) -> Result<(), String> {
    let plan = Plan::of(connector)?;
    let delete = || Admin::new(&plan)?.delete(&probe(&plan)?);
    delete().map_err(Halt::into_message)
}
