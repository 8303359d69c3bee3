//! A task's [`Transactions`] on a real Kafka.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Instant;

use tracing::info;

use super::task::TaskThread;
use super::{own_reader, own_topics};
use crate::kafka::{
    self, ErrorCode, Found, OffsetRange, Outgoing, Reader, StandaloneConsumer, Transactional,
};
use crate::model::{Committed, Log, Position, Record, RunError, TopicPartition};
use crate::runtime::waits::Operation;
use crate::table::{OwnTopic, TaskError, Transactions};

const OWN_TOPICS: [OwnTopic; 2] = [OwnTopic::State, OwnTopic::Outbox];

type Result<T> = std::result::Result<T, TaskError>;

pub(super) struct TaskClients<'a> {
    task: &'a TaskThread<'a>,
    pub consumer: StandaloneConsumer,
    pub writer: Transactional<'a>,
    /// By [`OwnTopic`].
    pub partitions: [TopicPartition; 2],
}

impl<'a> TaskClients<'a> {
    pub fn new(task: &'a TaskThread<'a>, compresses: bool) -> Result<Self> {
        let (names, source) = (&task.table.plan.names, &task.table.run.connector.source);
        let on_wait =
            |error: &kafka::Error| task.wait_for(Some(RunError::retry(error.to_string())));
        let (id, partition) = (names.transactional_id(task.number), task.number);
        let topics = [&names.state, &names.outbox];
        Ok(Self {
            task,
            consumer: source.consumer(0)?,
            writer: Transactional::new(
                &source.client,
                (&id, &[("compression.type", if compresses { "lz4" } else { "none" })]),
                on_wait,
            )?,
            partitions: topics.map(|topic| TopicPartition { topic: topic.clone(), partition }),
        })
    }
}

impl Transactions for TaskClients<'_> {
    fn fence(&mut self) -> Result<()> {
        // Fencing would wait for these partitions' leaders too, and not say so.
        self.consumer.all_logs(&self.partitions)?;
        self.writer.fence().map_err(write_error)?;
        self.task.wait_for(None);
        own_topics::check_same(&self.task.table.topics, &self.consumer)
    }

    fn log(&mut self, topic: OwnTopic) -> Result<Log> {
        Ok(self.consumer.log(&self.partitions[topic as usize])?)
    }

    fn read(
        &mut self,
        topic: OwnTopic,
        (from, end): (Position, i64),
        mut each: impl FnMut(&Record, Position) -> Result<()>,
    ) -> Result<bool> {
        let (task, at, started) = (self.task, &self.partitions[topic as usize], Instant::now());
        let consumer = own_reader(&self.consumer, task.budget().kafka)?;
        let mut reader = Reader::open(&consumer, &[OffsetRange::new(at, from, end)])?;
        let mut visit = |it: Found| each(&it.record, it.next).map(ControlFlow::Continue);
        while reader.wait(&mut visit)? {
            let (left, status) = (end - reader.next_offset(0), &mut *task.status.lock());
            status.starting =
                Some(format!("the state of task {}: {left} offsets to go", task.number));
            let furthest = &mut status.read_until[topic as usize];
            if reader.next_offset(0) > from.offset.max(*furthest) {
                *furthest = reader.next_offset(0);
                status.waits.clear(Operation::Restart);
            }
            if !status.beat() {
                return Err(RunError::retry(format!("{at} was not read to its end")).into());
            }
        }
        match reader.failures.pop() {
            Some((_, kafka::Error::Truncated { .. })) => return Ok(false),
            Some((_, error)) => return Err(error.into()),
            None if topic == OwnTopic::Outbox => {}
            None => {
                let (number, first, seconds) =
                    (task.number, from.offset, started.elapsed().as_secs_f64());
                info!(
                    "task {number} restored its state from offset {first} to {end} in {seconds:.1} s"
                );
            }
        }
        task.status.lock().read_until[topic as usize] = 0;
        Ok(true)
    }

    fn offsets(&mut self, of: &[TopicPartition]) -> Result<HashMap<TopicPartition, Committed>> {
        Ok(self.consumer.own_committed(of)?)
    }

    fn send(&mut self, to: OwnTopic, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let (tag, at) = (to as usize, &self.partitions[to as usize]);
        let (topic, partition) = (&*at.topic, Some(at.partition));
        let record = Outgoing { topic, partition, key, value, tag, ..Outgoing::default() };
        self.writer.send(record).map_err(write_error)
    }

    fn send_offsets(&mut self, offsets: &[(TopicPartition, Committed)]) -> Result<()> {
        self.writer.send_offsets(offsets, &self.task.member).map_err(write_error)
    }

    fn flush(&mut self) -> Result<Vec<(OwnTopic, i64)>> {
        self.writer.flush().map_err(write_error)?;
        let receipts = self.writer.producer.take_receipts().into_iter();
        Ok(receipts.filter_map(|(tag, offset)| Some((OWN_TOPICS[tag], offset?))).collect())
    }

    fn commit(&mut self) -> Result<()> {
        self.writer.commit().map_err(write_error)
    }
}

impl From<kafka::Error> for TaskError {
    fn from(error: kafka::Error) -> Self {
        Self::Kafka(error.into())
    }
}

fn write_error(error: kafka::Error) -> TaskError {
    match error.code() {
        Some(ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge) => {
            TaskError::Kafka(RunError::stop(format!(
                "{error}. A row or result is too large: raise max.message.bytes on the \
                 connector's state and outbox topics"
            )))
        }
        // Azure Event Hubs takes no lz4.
        Some(ErrorCode::UnsupportedForMessageFormat | ErrorCode::UnsupportedCompressionType) => {
            TaskError::CompressionRefused(error.to_string())
        }
        _ => error.of_write().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::ErrorCode::{
        Fatal, Fenced, MessageSizeTooLarge, TopicAuthorizationFailed, UnsupportedForMessageFormat,
    };
    use crate::model::ErrorClass::{Retry, Stop};

    #[test]
    fn a_record_that_is_too_large_stops_the_task_and_a_spent_producer_does_not() {
        let error = |code| write_error(kafka::Error::cannot("write", "k", code, code));
        assert!(error(MessageSizeTooLarge).to_string().contains("max.message.bytes"));
        assert!(matches!(error(UnsupportedForMessageFormat), TaskError::CompressionRefused(_)));
        let codes = [MessageSizeTooLarge, TopicAuthorizationFailed, Fenced, Fatal];
        assert_eq!(codes.map(|code| error(code).class()), [Stop, Stop, Retry, Retry]);
    }
}
