//! Where a task's messages go: to Kafka, or to a dead-letter topic.

use std::time::Duration;

use super::letters::Letters;
use super::{Input, Translator, of_pulsar};
use crate::convert::message::{ConvertError, OwnedRecord};
use crate::kafka::{self, ErrorCode, Outgoing, Producer, Transactional};
use crate::model::{BadRecord, Properties, RunError};
use crate::runtime::throttle::Allowance;
use crate::sink::{InputId, Output, Taken};

/// What librdkafka allocates beside a record's own bytes.
const BYTES_A_RECORD: usize = 400;

pub enum Writer<'a> {
    Plain(Producer),
    Transactional(Transactional<'a>),
}

impl Writer<'_> {
    pub fn producer(&self) -> &Producer {
        match self {
            Self::Plain(producer) => producer,
            Self::Transactional(writer) => &writer.producer,
        }
    }
}

/// Why one start of a task ends.
#[derive(derive_more::From)]
pub enum Failure {
    Kafka(kafka::Error),
    Other(RunError),
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Kafka(error) if error.is_about_a_record() => {
                Self::retry(format!("{error}. Looking for the record at fault"))
            }
            Failure::Kafka(error) => match error.code() {
                Some(ErrorCode::Fenced | ErrorCode::ProducerFenced) => Self::retry(format!(
                    "{error}. If this goes on, another sink has the same name: rename one"
                )),
                Some(
                    ErrorCode::UnsupportedCompressionType | ErrorCode::UnsupportedForMessageFormat,
                ) => Self::stop(format!("{error}. Set compression.type to gzip or none")),
                _ => error.of_write(),
            },
            Failure::Other(error) => error,
        }
    }
}

pub struct TaskOutput<'a> {
    pub writer: Writer<'a>,
    pub letters: Letters,
    /// By [`InputId`], each with the place of its translator.
    pub inputs: Vec<(Input, usize)>,
    pub translators: Vec<Translator>,
    pub allowance: Allowance,
    /// Nothing is written after it.
    pub failure: Option<Failure>,
    pub record: OwnedRecord,
}

impl TaskOutput<'_> {
    /// Each tag that Kafka has confirmed records of, with their number.
    pub fn receipts(&self) -> Vec<(usize, u32)> {
        let producer = self.writer.producer();
        producer.serve(Duration::ZERO);
        let receipts = producer.take_receipts();
        receipts.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run.len() as u32)).collect()
    }

    fn fail<T>(&mut self, failure: impl Into<Failure>) -> Result<T, ConvertError> {
        self.failure.get_or_insert(failure.into());
        Err(ConvertError::Pending { waiting_for: None })
    }
}

impl Output for TaskOutput<'_> {
    #[inline]
    fn passes_over(&self, input: InputId, properties: &Properties) -> bool {
        self.translators[self.inputs[input].1].passes_over(properties)
    }

    #[inline]
    fn write(
        &mut self,
        input: InputId,
        taken: &Taken<'_>,
        tag: usize,
    ) -> Result<usize, ConvertError> {
        if self.failure.is_some() {
            return Err(ConvertError::Pending { waiting_for: None });
        }
        let (Input { number, route, .. }, translator) = &self.inputs[input];
        let partition =
            self.translators[*translator].translate(taken, *number, &mut self.record)?;
        let OwnedRecord { key, value, headers, timestamp_ms } = &self.record;
        let (topic, key, value) = (&*route.kafka_topic, key.as_deref(), value.as_deref());
        let record =
            Outgoing { topic, partition, key, value, timestamp_ms: *timestamp_ms, headers, tag };
        let sent = match &mut self.writer {
            Writer::Plain(producer) => producer.send(record),
            Writer::Transactional(writer) => writer.send(record),
        };
        self.allowance.spend_bytes(|| self.record.size());
        sent.map_or_else(|error| self.fail(error), |()| Ok(()))
            .map(|()| self.record.size() + BYTES_A_RECORD)
    }

    fn write_letter(
        &mut self,
        input: InputId,
        taken: &Taken<'_>,
        bad: &BadRecord,
    ) -> Result<(), ConvertError> {
        let sent = self.letters.send(&self.inputs[input].0, taken, bad);
        sent.or_else(|error| self.fail(of_pulsar(error)))
    }
}
