//! Whether a join may go on although Kafka has removed records of an input.

use crate::kafka::StandaloneConsumer;
use crate::model::{Log, RunError, TopicPartition};
use crate::table::Plan;

/// Whether compaction is all that removes records from `topic`. `None` if we may not ask.
pub fn keeps_every_key(
    consumer: &StandaloneConsumer,
    topic: &str,
) -> Result<Option<bool>, RunError> {
    match consumer.topic_settings(&[topic])?.remove(0) {
        Err(error) if error.is_denial() => Ok(None),
        settings => Ok(Some(settings?.get("cleanup.policy") == Some("compact"))),
    }
}

/// Stops a join whose input `topic` has had the `loss`, unless that took no row or is allowed.
pub fn check_may_lack(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    topic: &str,
    loss: &str,
) -> Result<(), RunError> {
    if !plan.needs_whole_inputs() {
        return Ok(());
    }
    let doubt = match keeps_every_key(consumer, topic)? {
        Some(true) => return Ok(()),
        Some(false) => "the topic is not compacted (cleanup.policy=compact)",
        None => "without the right DescribeConfigs the topic is not known to be compacted",
    };
    Err(RunError::stop(format!(
        "{loss}, and {doubt}, so the join would lack rows. Compact the topic and write those rows \
         again, or set join.allowIncomplete: true"
    )))
}

/// For a partition that a task is about to read for the first time.
pub fn check_start(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    at: &TopicPartition,
    log: &Log,
) -> Result<(), RunError> {
    if log.start == 0 {
        return Ok(());
    }
    let loss = format!("{at} has lost its start, up to offset {}", log.start);
    check_may_lack(plan, consumer, &at.topic, &loss)
}

pub fn removed_unread(at: &TopicPartition, from: i64, lost: u64) -> String {
    format!("Kafka's retention removed {lost} offsets of {at}, from {from}, before they were read")
}
