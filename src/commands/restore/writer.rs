//! Writes records to Kafka within a limit on memory, and counts those that were stored.

use std::time::Duration;

use super::plan::Plan;
use crate::commands::Result;
use crate::convert::message::OwnedRecord;
use crate::kafka::settings::KafkaClientSettings;
use crate::kafka::{self, ErrorCode, Outgoing, Producer};

const POLL: Duration = Duration::from_millis(10);
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// What librdkafka allocates beside a record's own bytes.
const BYTES_A_RECORD: usize = 800;

pub struct Writer<'a> {
    producer: Producer,
    topic: &'a str,
    queued_bytes: usize,
    sent: usize,
    pub stored: usize,
}

impl<'a> Writer<'a> {
    pub fn new(settings: &KafkaClientSettings, topic: &'a str, plan: &Plan) -> Result<Self> {
        let properties = [
            ("compression.type", if plan.compresses { "gzip" } else { "none" }),
            ("batch.size", &plan.batch_bytes.clamp(1, 256 << 10).to_string()),
            ("message.timeout.ms", "60000"),
        ];
        Ok(Self {
            producer: Producer::gapless(settings, &properties)?,
            topic,
            queued_bytes: 0,
            sent: 0,
            stored: 0,
        })
    }

    /// Without a `partition`, the key decides.
    pub fn send(&mut self, record: &OwnedRecord, partition: Option<i32>) -> Result<()> {
        // A look at the receipts costs more than a record does.
        if self.sent.is_multiple_of(256) {
            self.serve(Duration::ZERO)?;
        }
        while self.queued_bytes > MAX_QUEUED_BYTES {
            self.serve(POLL)?;
        }
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let OwnedRecord { timestamp_ms, ref headers, .. } = *record;
        let (topic, tag) = (self.topic, record.size() + BYTES_A_RECORD);
        self.queued_bytes += tag;
        let record = Outgoing { topic, partition, key, value, timestamp_ms, headers, tag };
        self.producer.send(record).map_err(with_hint)?;
        self.sent += 1;
        Ok(())
    }

    /// Ends within the time-out of a message.
    pub fn flush(&mut self) -> Result<()> {
        while !self.producer.serve(POLL) {}
        self.serve(Duration::ZERO)?;
        match self.sent - self.stored {
            0 => Ok(()),
            left => Err(format!("Kafka has not confirmed {left} records").into()),
        }
    }

    fn serve(&mut self, wait: Duration) -> Result<()> {
        self.producer.serve(wait);
        for (bytes, _) in self.producer.take_receipts() {
            (self.queued_bytes, self.stored) = (self.queued_bytes - bytes, self.stored + 1);
        }
        Ok(self.producer.trouble().map(drop).map_err(with_hint)?)
    }
}

fn with_hint(error: kafka::Error) -> String {
    match error.code() {
        Some(ErrorCode::MessageSizeTooLarge) => format!("{error}. Raise its max.message.bytes"),
        _ => error.with_hint(),
    }
}
