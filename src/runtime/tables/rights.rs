//! Trying the Kafka rights that a table needs beyond those of a plain copy, with no lasting change.

use std::time::{Duration, Instant};

use super::admin::{self, Admin};
use super::error::TaskError;
use super::own_topics::most_replicas;
use super::plan::Plan;
use super::reader::own_reader;
use super::transaction::Transactions;
use crate::config::Connector;
use crate::kafka::{ErrorCode, Fetched, ItemKind, StandaloneConsumer, TopicPartition, is_denial};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A line for each right that is missing. Of a topic that does not exist yet, Kafka can only say
/// whether it may be described and created.
pub fn missing_rights(connector: &Connector) -> Result<Vec<String>, String> {
    let plan = Plan::of(connector)?;
    Trial::run(&plan).map_err(TaskError::into_message)
}

struct Trial<'a> {
    plan: &'a Plan<'a>,
    consumer: StandaloneConsumer,
    admin: Admin<'a>,
    /// Of the inputs.
    replicas: usize,
    missing: Vec<String>,
}

impl<'a> Trial<'a> {
    fn run(plan: &'a Plan<'a>) -> Result<Vec<String>, TaskError> {
        let consumer = admin::consumer(plan)?;
        let replicas = most_replicas(&consumer.layouts(&plan.input_topics())?);
        let mut trial =
            Self { plan, consumer, admin: Admin::new(plan)?, replicas, missing: Vec::new() };
        let names = &plan.names;
        trial.topic(&names.state)?;
        trial.topic(&names.outbox)?;
        let offsets = trial.consumer.committed(&names.outbox_group);
        trial.note("Read", &format!("group {}", names.outbox_group), coded(offsets)?)?;
        trial.transactions()?;
        Ok(trial.missing)
    }

    fn note<T>(
        &mut self,
        right: &str,
        resource: &str,
        outcome: Result<T, ErrorCode>,
    ) -> Result<Option<T>, TaskError> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(code) if is_denial(code) => {
                self.missing.push(format!(
                    "Kafka denies {right} on {resource}. Grant it to the connector's user"
                ));
                Ok(None)
            }
            Err(code) => Err(self.admin.task_error(&format!("try {right} on {resource}"), code)),
        }
    }

    fn topic(&mut self, name: &str) -> Result<(), TaskError> {
        let resource = format!("topic {name}");
        let all = "Create, Describe, DescribeConfigs, Read, Write and Delete";
        let Some(found) = self.note(all, &resource, coded(self.consumer.describe(&[name]))?)?
        else {
            return Ok(());
        };
        if found.is_empty() {
            return self
                .note("Create", &resource, self.admin.create(name, self.replicas, true))
                .map(drop);
        }
        self.note(
            "DescribeConfigs",
            &resource,
            coded(self.consumer.topic_settings(&[name])?.remove(0))?,
        )?;
        let first = TopicPartition { topic: name.to_owned(), partition: 0 };
        let read = self.read(&first)?;
        self.note("Read", &resource, read)?;
        if name == self.plan.names.outbox {
            self.note("Delete", &resource, self.admin.trim(&[(first, 0)]))?;
        }
        Ok(())
    }

    fn read(&self, at: &TopicPartition) -> Result<Result<(), ErrorCode>, TaskError> {
        let consumer = own_reader(self.plan, 0)?;
        let end = consumer.ends(std::slice::from_ref(at))?[0];
        consumer.read(&[(at.clone(), end)])?;
        let (mut fetched, start) = (Fetched::default(), Instant::now());
        while start.elapsed() < TIMEOUT {
            consumer.fetch(&mut fetched, Duration::from_millis(100))?;
            match fetched.front().map(|item| item.kind()) {
                Some(ItemKind::Error(code, _)) => return Ok(Err(code)),
                Some(_) => return Ok(Ok(())),
                None => {}
            }
        }
        Ok(Err(ErrorCode::OperationTimedOut))
    }

    /// Under an id that no task has, so that a running connector is not fenced.
    fn transactions(&mut self) -> Result<(), TaskError> {
        let names = &self.plan.names;
        let start = Instant::now();
        let on_wait = |cause: Option<String>| match cause {
            Some(cause) if start.elapsed() > TIMEOUT => Err(TaskError::Retry(cause)),
            _ => Ok(()),
        };
        match Transactions::new(self.plan, "check", 0, true)?.fence(&on_wait) {
            Err(TaskError::Fatal(cause))
                if cause.to_lowercase().contains("authorization failed") =>
            {
                let resource =
                    format!("the transactional ids that start with {}", names.transactional_id(""));
                self.note::<()>(
                    "Write",
                    &resource,
                    Err(ErrorCode::TransactionalIdAuthorizationFailed),
                )
                .map(drop)
            }
            other => other,
        }
    }
}

/// Sets Kafka's answer apart from a failure to ask.
fn coded<T>(result: Result<T, crate::kafka::Error>) -> Result<Result<T, ErrorCode>, TaskError> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => {
            error.code().filter(|&code| is_denial(code)).map(Err).ok_or_else(|| error.into())
        }
    }
}
