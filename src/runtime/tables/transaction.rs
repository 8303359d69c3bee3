//! A task's transactional producer.

use std::fmt::Display;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::checkpoint::TABLE_METADATA;
use super::error::TaskError;
use super::plan::Plan;
use crate::kafka::{self, ErrorCode, Hearing, Receipts, TopicPartition, new_producer};

/// How long one attempt blocks.
const ATTEMPT: Duration = Duration::from_secs(2);
/// How long offsets may take before the producer is given up for a new one.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(10);
/// The coordinator writes a request's offsets as one batch, which must fit its `max.message.bytes`.
const OFFSETS_A_REQUEST: usize = 250;

/// Called with the cause while Kafka keeps us waiting. An error gives up.
pub(super) type OnWait<'a> = &'a dyn Fn(Option<String>) -> Result<(), TaskError>;

#[derive(Clone, Copy)]
pub(super) enum OwnTopic {
    State,
    Outbox,
}

/// Where the task's partition of one of its topics ends. Nobody else writes there.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tail {
    /// Past the last record that Kafka is known to have taken.
    pub end: i64,
    /// Kafka has given a record an offset that it had given before.
    pub is_truncated: bool,
}

pub(super) struct Transactions {
    producer: Arc<BaseProducer<Hearing<Deliveries>>>,
    servers: String,
    /// By [`OwnTopic`].
    topics: [String; 2],
    partition: i32,
    is_open: bool,
}

#[derive(Default)]
struct Deliveries {
    /// By [`OwnTopic`].
    tails: Mutex<[Tail; 2]>,
    failure: Mutex<Option<ErrorCode>>,
}

impl Transactions {
    /// `task` ends the transactional id.
    pub fn new(
        plan: &Plan,
        task: impl Display,
        partition: i32,
        compresses: bool,
    ) -> Result<Self, TaskError> {
        let client = plan.client();
        let mut config = client
            .client_config(&[
                ("socket.nagle.disable", "true"),
                ("reconnect.backoff.max.ms", "2000"),
                ("retry.backoff.ms", "10"),
            ])
            .map_err(TaskError::Fatal)?;
        for consumer_only in ["group.protocol", "group.remote.assignor", "fetch.max.bytes"] {
            config.remove(consumer_only);
        }
        config
            .set("transactional.id", plan.names.transactional_id(task))
            .set("transaction.timeout.ms", "60000")
            .set("socket.timeout.ms", "30000")
            .set("allow.auto.create.topics", "false")
            // Starting over from the bootstrap servers loses the coordinator: see `send_offsets`.
            .set("metadata.recovery.strategy", "none")
            .set("compression.type", if compresses { "lz4" } else { "none" })
            .set("linger.ms", "2")
            // librdkafka sends a partition five batches and then waits for all, so they are as
            // large as Kafka's default allows.
            .set("batch.size", "1000000")
            // The topic sets the limit on a record, and the size of a transaction that on the queue.
            .set("message.max.bytes", "1000000000")
            .set("queue.buffering.max.messages", "0");
        Ok(Self {
            producer: Arc::new(new_producer(client, &config, Deliveries::default())?),
            servers: client.bootstrap_servers().to_owned(),
            topics: [plan.names.state.clone(), plan.names.outbox.clone()],
            partition,
            is_open: false,
        })
    }

    /// Shuts out the id's former owner, and ends any transaction that it left open.
    pub fn fence(&self, on_wait: OnWait) -> Result<(), TaskError> {
        self.retried("start transactions", on_wait, || self.producer.init_transactions(ATTEMPT))
    }

    pub fn begin(&mut self) -> Result<(), TaskError> {
        if !self.is_open {
            self.producer
                .begin_transaction()
                .map_err(|error| self.task_error("begin a transaction", &error))?;
            self.is_open = true;
        }
        Ok(())
    }

    pub fn send(
        &mut self,
        to: OwnTopic,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<(), TaskError> {
        self.begin()?;
        let topic = &self.topics[to as usize];
        let record =
            BaseRecord { key, payload: value, ..BaseRecord::with_opaque_to(topic, to as usize) };
        self.producer.send(record.partition(self.partition)).map_err(|(error, _)| {
            // The error may only say that an earlier record has failed.
            self.serve();
            self.task_error(&format!("write to topic {topic}"), &error)
        })
    }

    /// Makes `offsets` the group's when the transaction commits.
    pub fn send_group_offsets(
        &mut self,
        offsets: &[(TopicPartition, i64)],
        group: ConsumerGroupMetadata,
        on_wait: OnWait,
    ) -> Result<(), TaskError> {
        self.begin()?;
        let group = Arc::new(group);
        for offsets in offsets.chunks(OFFSETS_A_REQUEST) {
            let mut list = TopicPartitionList::new();
            for (at, offset) in offsets {
                let mut entry = list.add_partition(&at.topic, at.partition);
                entry.set_offset(Offset::Offset(*offset)).expect("offsets are not negative");
                entry.set_metadata(TABLE_METADATA);
            }
            let request = Arc::new((list, group.clone()));
            self.retried("commit offsets", on_wait, || self.send_offsets(request.clone()))?;
        }
        Ok(())
    }

    /// Waits until Kafka has answered for all that was sent. rdkafka's own waits in steps of 100 ms.
    pub fn flush(&self, on_wait: OnWait) -> Result<(), TaskError> {
        for waits in 1.. {
            self.serve();
            if self.producer.in_flight_count() == 0 {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
            if waits % ATTEMPT.as_millis() == 0 {
                self.report_wait("write", ErrorCode::OperationTimedOut.to_string(), on_wait)?;
            }
        }
        Ok(())
    }

    /// Commits all that was sent, which must have been flushed.
    pub fn commit(&mut self, on_wait: OnWait) -> Result<(), TaskError> {
        self.retried("commit a transaction", on_wait, || {
            self.producer.commit_transaction(ATTEMPT)
        })?;
        self.is_open = false;
        Ok(())
    }

    /// librdkafka ignores the time-out, and waits for good, if it has dropped the broker that it
    /// knew as the group's coordinator. So the call gets a thread that can be left behind.
    fn send_offsets(
        &self,
        request: Arc<(TopicPartitionList, Arc<ConsumerGroupMetadata>)>,
    ) -> KafkaResult<()> {
        let (producer, (done, outcome)) = (self.producer.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let (offsets, group) = &*request;
            done.send(producer.send_offsets_to_transaction(offsets, group, ATTEMPT))
        });
        let no_answer = KafkaError::ConsumerCommit(ErrorCode::OperationTimedOut);
        outcome.recv_timeout(OFFSETS_TIMEOUT).unwrap_or(Err(no_answer))
    }

    /// Says where a topic ends before anything is written to it.
    pub fn follow(&self, topic: OwnTopic, end: i64) {
        self.producer.context().receipts.tails.lock()[topic as usize].end = end;
    }

    pub fn tail(&self, topic: OwnTopic) -> Tail {
        self.producer.context().receipts.tails.lock()[topic as usize]
    }

    /// Runs the callbacks that are due: delivery reports, logs and tokens.
    pub fn serve(&self) {
        loop {
            let waiting = self.producer.in_flight_count();
            self.producer.poll(Duration::ZERO);
            if self.producer.in_flight_count() >= waiting {
                return;
            }
        }
    }

    fn retried(
        &self,
        action: &str,
        on_wait: OnWait,
        attempt: impl Fn() -> KafkaResult<()>,
    ) -> Result<(), TaskError> {
        loop {
            self.serve();
            match attempt() {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    self.report_wait(action, error.string(), on_wait)?;
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(error) => return Err(self.task_error(action, &error)),
            }
        }
    }

    fn report_wait(&self, action: &str, cause: String, on_wait: OnWait) -> Result<(), TaskError> {
        self.serve();
        let base = &self.producer.context().base;
        if let Some(refusal) = base.take_refusal() {
            return Err(TaskError::Fatal(refusal));
        }
        let cause = base.last_error().unwrap_or(cause);
        on_wait(Some(format!("cannot {action} on Kafka at {}: {cause}", self.servers)))
    }

    fn task_error(&self, action: &str, error: &KafkaError) -> TaskError {
        let failure = self.producer.context().receipts.failure.lock().take();
        let (code, cause) = match (failure, self.producer.client().fatal_error(), error) {
            (_, Some(fatal), _) => fatal,
            (Some(code), ..) => (code, code.to_string()),
            (_, _, KafkaError::Transaction(error)) => (error.code(), error.string()),
            _ => (error.rdkafka_error_code().unwrap_or(ErrorCode::Fail), error.to_string()),
        };
        producer_error(kafka::Error::cannot(action, &self.servers, code, cause))
    }
}

fn producer_error(error: kafka::Error) -> TaskError {
    match error.code() {
        Some(ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge) => {
            TaskError::Fatal(format!(
                "{error}. A row or result is too large: raise max.message.bytes on the \
                 connector's state and outbox topics"
            ))
        }
        // Azure Event Hubs takes no lz4.
        Some(ErrorCode::UnsupportedForMessageFormat | ErrorCode::UnsupportedCompressionType) => {
            TaskError::Uncompress(error.to_string())
        }
        // Only this producer is spent, as after being fenced. The task starts again with another.
        Some(ErrorCode::Fatal) => TaskError::Retry(error.to_string()),
        _ => error.into(),
    }
}

impl Drop for Transactions {
    /// An open transaction holds back the outbox's reader until it ends.
    fn drop(&mut self) {
        if self.is_open {
            self.producer.purge(rdkafka::producer::PurgeConfig::default().queue());
            let _ = self.producer.flush(ATTEMPT / 4);
            let _ = self.producer.abort_transaction(ATTEMPT / 4);
        }
    }
}

impl Receipts for Deliveries {
    fn hear(&self, result: &DeliveryResult<'_>, topic: usize) {
        match result {
            // A record that was sent twice may get no offset.
            Ok(record) if record.offset() < 0 => {}
            Ok(record) => {
                let tail = &mut self.tails.lock()[topic];
                tail.is_truncated |= record.offset() < tail.end;
                tail.end = record.offset() + 1;
            }
            Err((error, _)) => {
                let is_cause = |code: &ErrorCode| {
                    !matches!(code, ErrorCode::PurgeQueue | ErrorCode::PurgeInflight)
                };
                let mut failure = self.failure.lock();
                *failure = failure.or(error.rdkafka_error_code().filter(is_cause));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_too_large_stops_the_task_and_a_spent_producer_does_not() {
        let task_error = |code| producer_error(kafka::Error::cannot("write", "k", code, code));
        let too_large = task_error(ErrorCode::MessageSizeTooLarge);
        assert!(matches!(too_large, TaskError::Fatal(why) if why.contains("max.message.bytes")));
        assert!(matches!(task_error(ErrorCode::TopicAuthorizationFailed), TaskError::Fatal(_)));
        assert!(matches!(
            task_error(ErrorCode::UnsupportedForMessageFormat),
            TaskError::Uncompress(_)
        ));
        assert!(matches!(task_error(ErrorCode::Fenced), TaskError::Retry(_)));
        assert!(matches!(task_error(ErrorCode::Fatal), TaskError::Retry(_)));
    }
}
