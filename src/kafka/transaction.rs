//! A producer whose records and offsets are committed together, or not at all.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{Producer as _, PurgeConfig};

use super::member::{Commit, commit_list};
use super::settings::KafkaClientSettings;
use super::{Error, ErrorCode, Outgoing, Producer, StandaloneConsumer};
use crate::model::Backoff;

/// How long one attempt blocks.
const ATTEMPT: Duration = Duration::from_secs(2);
/// How long offsets may take before the producer is given up for a new one.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(10);
/// The coordinator writes a request's offsets as one batch, which must fit its `max.message.bytes`.
const OFFSETS_A_REQUEST: usize = 250;

pub struct Transactional<'a> {
    pub producer: Producer,
    /// Hears why Kafka keeps a call waiting, and says whether to wait on.
    on_wait: Box<dyn Fn(&Error) -> bool + 'a>,
    is_open: bool,
}

impl<'a> Transactional<'a> {
    /// `more` are librdkafka's properties.
    pub fn new(
        settings: &KafkaClientSettings,
        (id, more): (&str, &[(&str, &str)]),
        on_wait: impl Fn(&Error) -> bool + 'a,
    ) -> Result<Self, Error> {
        let properties = [
            ("transactional.id", id),
            ("transaction.timeout.ms", "60000"),
            ("socket.timeout.ms", "30000"),
            ("retry.backoff.ms", "10"),
            // Starting over from the bootstrap servers loses the coordinator: see `send_offsets`.
            ("metadata.recovery.strategy", "none"),
            // librdkafka sends a partition five batches and then waits for all, so they are as
            // large as Kafka's default allows.
            ("batch.size", "1000000"),
        ];
        let producer = Producer::new(settings, &[&properties, more].concat())?;
        Ok(Self { producer, on_wait: Box::new(on_wait), is_open: false })
    }

    /// Shuts out the id's former owner, and ends any transaction that it left open.
    pub fn fence(&self) -> Result<(), Error> {
        self.retried("start transactions", || self.producer.client.init_transactions(ATTEMPT))
    }

    fn begin(&mut self) -> Result<(), Error> {
        if !self.is_open {
            self.retried("begin a transaction", || self.producer.client.begin_transaction())?;
            self.is_open = true;
        }
        Ok(())
    }

    pub fn send(&mut self, record: Outgoing) -> Result<(), Error> {
        self.begin()?;
        self.producer.send(record)
    }

    /// Makes `offsets` the group's when the transaction commits, in the name of the member that
    /// `member` asks for. That fails once the member has lost its place.
    pub fn send_offsets(
        &mut self,
        offsets: &[Commit],
        member: &StandaloneConsumer,
    ) -> Result<(), Error> {
        self.begin()?;
        let group = member.member.as_ref().and_then(|client| client.consumer().group_metadata());
        let outside = || member.client.error("commit offsets", ErrorCode::UnknownMemberId);
        let group = Arc::new(group.ok_or_else(outside)?);
        // librdkafka ignores the time-out, and waits for good, if it has dropped the broker that it
        // knew as the group's coordinator. So the call gets a thread that can be left behind.
        let send = |offsets| {
            let (client, list) = (self.producer.client.clone(), commit_list(offsets));
            let (group, (done, outcome)) = (group.clone(), mpsc::channel());
            std::thread::spawn(move || {
                done.send(client.send_offsets_to_transaction(&list, &group, ATTEMPT))
            });
            let no_answer = KafkaError::ConsumerCommit(ErrorCode::OperationTimedOut);
            outcome.recv_timeout(OFFSETS_TIMEOUT).unwrap_or(Err(no_answer))
        };
        let mut requests = offsets.chunks(OFFSETS_A_REQUEST);
        requests.try_for_each(|offsets| self.retried("commit offsets", || send(offsets)))
    }

    /// Waits until Kafka has answered for all that was sent. rdkafka's own waits in steps of 100 ms.
    pub fn flush(&self) -> Result<(), Error> {
        let mut waits = 0;
        while !self.producer.serve(Duration::ZERO) {
            if !self.producer.push(Duration::ZERO) {
                std::thread::sleep(Duration::from_millis(1));
            }
            waits += 1;
            if waits % ATTEMPT.as_millis() == 0 {
                self.report_wait("write", ErrorCode::OperationTimedOut.to_string())?;
            }
        }
        Ok(())
    }

    /// Commits all that was sent, which must have been flushed.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.retried("commit a transaction", || self.producer.client.commit_transaction(ATTEMPT))?;
        self.is_open = false;
        Ok(())
    }

    fn retried(&self, action: &str, attempt: impl Fn() -> KafkaResult<()>) -> Result<(), Error> {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
        loop {
            self.producer.serve(Duration::ZERO);
            match attempt() {
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    self.report_wait(action, error.string())?;
                    std::thread::sleep(backoff.next_delay());
                }
                outcome => return outcome.map_err(|error| self.producer.error(action, &error)),
            }
        }
    }

    fn report_wait(&self, action: &str, cause: String) -> Result<(), Error> {
        self.producer.serve(Duration::ZERO);
        let Producer { client, servers, .. } = &self.producer;
        if let Some(refusal) = client.context().take_refusal() {
            return Err(Error::Refused(refusal));
        }
        let cause = client.context().last_error().unwrap_or(cause);
        let error = Error::cannot(action, servers, ErrorCode::OperationTimedOut, cause);
        if (self.on_wait)(&error) { Ok(()) } else { Err(error) }
    }
}

impl Drop for Transactional<'_> {
    /// An open transaction holds back readers until it ends.
    fn drop(&mut self) {
        if self.is_open {
            self.producer.client.purge(PurgeConfig::default().queue());
            let _ = self.producer.client.flush(ATTEMPT / 4);
            let _ = self.producer.client.abort_transaction(ATTEMPT / 4);
        }
    }
}
