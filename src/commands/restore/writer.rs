//! A Kafka producer that keeps order and counts what was stored.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::plan::Plan;
use crate::commands::Result;
use crate::convert::message::OwnedRecord;
use crate::kafka::settings::KafkaClientSettings;
use crate::kafka::{ErrorCode, Hearing, Receipts, new_producer};

const POLL: Duration = Duration::from_millis(10);

pub struct Writer {
    producer: BaseProducer<Hearing<Counts>>,
    topic: String,
}

impl Writer {
    pub fn new(settings: &KafkaClientSettings, topic: &str, plan: &Plan) -> Result<Self> {
        let batch_bytes = plan.batch_bytes.clamp(1, 256 << 10).to_string();
        let mut config = settings.client_config(&[
            ("client.id", "kafka2pulsar"),
            ("enable.idempotence", "true"),
            // Where Java's producer puts a key.
            ("partitioner", "murmur2_random"),
            ("compression.type", if plan.compresses { "lz4" } else { "none" }),
            ("message.max.bytes", "1000000000"),
            ("receive.message.max.bytes", "2147483647"),
            ("batch.size", &batch_bytes),
            ("message.timeout.ms", "60000"),
            ("queue.buffering.max.messages", "20000"),
            ("queue.buffering.max.kbytes", "2097151"),
        ])?;
        // It would warn of each consumer property in the file.
        config.set_log_level(RDKafkaLogLevel::Error);
        let producer = new_producer(settings, &config, Counts::default())?;
        Ok(Self { producer, topic: topic.to_owned() })
    }

    /// Without a `partition`, the key decides.
    pub fn send(&self, record: &OwnedRecord, partition: Option<i32>) -> Result<()> {
        const MAX_QUEUED_BYTES: u64 = 16 << 20;
        let mut headers = OwnedHeaders::new_with_capacity(record.headers.len());
        let bytes = size_of(record);
        for (name, value) in &record.headers {
            headers = headers
                .insert(Header { key: &String::from_utf8_lossy(name), value: value.as_ref() });
        }
        let mut outgoing = BaseRecord {
            topic: &self.topic,
            partition,
            key: record.key.as_ref(),
            payload: record.value.as_ref(),
            timestamp: record.timestamp_ms,
            headers: Some(headers),
            delivery_opaque: bytes,
        };
        let queued_bytes = &self.producer.context().receipts.queued_bytes;
        self.serve(Duration::ZERO)?;
        while queued_bytes.load(Ordering::Relaxed) > MAX_QUEUED_BYTES {
            self.serve(POLL)?;
        }
        while let Err((error, returned)) = self.producer.send(outgoing) {
            if error.rdkafka_error_code() != Some(ErrorCode::QueueFull) {
                return Err(self.refused(error));
            }
            self.serve(POLL)?;
            outgoing = returned;
        }
        queued_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(())
    }

    /// Ends within the time-out of a message.
    pub fn flush(&self) -> Result<()> {
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(POLL);
        }
        self.serve(Duration::ZERO)
    }

    pub fn stored(&self) -> u64 {
        self.producer.context().receipts.stored.load(Ordering::Relaxed)
    }

    fn serve(&self, wait: Duration) -> Result<()> {
        self.producer.poll(wait);
        let failure = self.producer.context().receipts.failure.lock().clone();
        failure.map_or(Ok(()), |error| Err(self.refused(error)))
    }

    fn refused(&self, error: KafkaError) -> crate::commands::Error {
        let why = match error.rdkafka_error_code() {
            Some(ErrorCode::MessageSizeTooLarge) => {
                "a record is larger than its max.message.bytes".into()
            }
            _ => self.producer.context().base.take_refusal().unwrap_or_else(|| error.to_string()),
        };
        format!("cannot write to Kafka topic {}: {why}", self.topic).into()
    }
}

/// No less than the record takes in a batch.
pub fn size_of(record: &OwnedRecord) -> usize {
    const LENGTH_BYTES: usize = 5;
    let size = |part: &Option<Vec<u8>>| LENGTH_BYTES + part.as_ref().map_or(0, Vec::len);
    let headers =
        record.headers.iter().map(|(name, value)| LENGTH_BYTES + name.len() + size(value));
    size(&record.key) + size(&record.value) + headers.sum::<usize>()
}

#[derive(Default)]
struct Counts {
    stored: AtomicU64,
    queued_bytes: AtomicU64,
    failure: Mutex<Option<KafkaError>>,
}

impl Receipts for Counts {
    fn hear(&self, result: &DeliveryResult<'_>, bytes: usize) {
        self.queued_bytes.fetch_sub(bytes as u64, Ordering::Relaxed);
        match result {
            Ok(_) => drop(self.stored.fetch_add(1, Ordering::Relaxed)),
            Err((error, _)) => drop(self.failure.lock().get_or_insert_with(|| error.clone())),
        }
    }
}
