//! Trying the Kafka rights that a table needs beyond those of a plain copy, with no lasting change.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::kafka::{Admin, Error, OffsetRange, Reader, StandaloneConsumer, Transactional};
use crate::model::TopicPartition;
use crate::runtime::tables::{own_reader, own_topics};
use crate::table::Plan;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Adds a line for each right that is missing. Of a topic that does not exist yet, Kafka can only
/// say whether it may be described and created.
pub fn try_all(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    missing: &mut Vec<String>,
) -> Result<(), Error> {
    // A refused login at the transaction coordinator has no code.
    let is_denial = |error: &Error| {
        error.is_denial() || error.to_string().to_lowercase().contains("authorization failed")
    };
    let mut has = |right: &str, resource: &str, outcome: Result<(), Error>| match outcome {
        Err(error) if is_denial(&error) => {
            missing.push(format!(
                "Kafka denies {right} on {resource}. Grant it to the connector's user"
            ));
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    };
    let (names, inputs) = (&plan.names, consumer.layouts(&plan.input_topics())?);
    let admin = Admin::new(consumer.settings())?;
    for name in [&names.state, &names.outbox] {
        let (topic, found) = (&format!("topic {name}"), consumer.describe(&[name]));
        let all = "Create, Describe, DescribeConfigs, Read, Write and Delete";
        if !has(all, topic, found.clone().map(drop))? {
            continue;
        } else if found?.is_empty() {
            has("Create", topic, own_topics::create(plan, &admin, (name, &inputs), true))?;
            continue;
        }
        has("DescribeConfigs", topic, consumer.topic_settings(&[name])?.remove(0).map(drop))?;
        let (first, reader) =
            (TopicPartition { topic: name.clone(), partition: 0 }, own_reader(consumer, 0)?);
        let end = reader.log(&first)?.stable_end;
        let reader = Reader::open(&reader, &[OffsetRange::new(&first, end, end)])?;
        has("Read", topic, reader.read_all(|_| Ok(ControlFlow::Break(()))))?;
        if *name == names.outbox {
            has("Delete", topic, admin.trim(&[(first, 0)]))?;
        }
    }
    let group = &names.outbox_group;
    has("Read", &format!("group {group}"), consumer.committed(group).map(drop))?;
    // Under an id that no task has, so that a running connector is not fenced.
    let (id, start) = (names.transactional_id("check"), Instant::now());
    let writer =
        Transactional::new(consumer.settings(), (&id, &[]), |_| start.elapsed() < TIMEOUT)?;
    let ids = format!("the transactional ids that start with {}", names.transactional_id(""));
    has("Write", &ids, writer.fence()).map(drop)
}
