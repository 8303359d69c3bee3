//! A producer that keeps order, and tells where each record was stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use super::client::code_of;
use super::renewal::{self, Renewal};
use super::settings::{self, KafkaClientSettings};
use super::{Error, ErrorCode, ffi};

/// librdkafka sends a partition nothing while it awaits an answer for it, and spins all that time
/// if a record's `linger.ms` is over. So records linger until their batch is full or they are pushed.
const LINGER_MS: &str = "20000";
const PUSH_TIME: Duration = Duration::from_millis(1);
/// Of pushes while Kafka gives no answer.
const PUSH_INTERVAL: Duration = Duration::from_millis(20);

/// It queues all that it is given, so its owner limits that.
pub struct Producer {
    _renewal: Option<Renewal>,
    pub(super) client: Arc<BaseProducer<Context>>,
    pub(super) servers: String,
    pushed_at: Mutex<Instant>,
}

#[derive(Default)]
pub struct Outgoing<'a> {
    pub topic: &'a str,
    /// Without one, the key decides, as in Java's producer.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: Option<i64>,
    pub headers: &'a [(Vec<u8>, Option<Vec<u8>>)],
    /// Comes back with the record's receipt.
    pub tag: usize,
}

pub(super) type Context = settings::Context<Deliveries>;

#[derive(Default)]
pub(super) struct Deliveries {
    receipts: Mutex<Vec<(usize, Option<i64>)>>,
    /// Whether one has come since the last push.
    has_receipt: AtomicBool,
    /// Of the first record that was not stored.
    pub failure: Mutex<Option<ErrorCode>>,
}

impl Producer {
    /// `properties` are librdkafka's, and beat the user's.
    pub(super) fn new(
        settings: &KafkaClientSettings,
        properties: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let defaults = [
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            // Azure's gateways drop a link that is idle for four minutes, and do not say so.
            ("socket.keepalive.enable", "true"),
            ("topic.metadata.refresh.interval.ms", "180000"),
        ];
        let mut config = settings.client_config(&defaults).map_err(Error::Refused)?;
        for consumer_only in ["group.protocol", "group.remote.assignor", "fetch.max.bytes"] {
            config.remove(consumer_only);
        }
        config
            .set("enable.idempotence", "true")
            .set("linger.ms", LINGER_MS)
            .set("allow.auto.create.topics", "false")
            .set("partitioner", "murmur2_random")
            // The topic sets the limit on a record.
            .set("message.max.bytes", "1000000000")
            .set("receive.message.max.bytes", "2147483647")
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", "2097151")
            .extend(properties.iter().map(|&(name, value)| (name.into(), value.into())));
        let servers = settings.bootstrap_servers().to_owned();
        let (client, renewal) = renewal::open((settings, &config), BaseProducer::client)?;
        Ok(Self { _renewal: renewal, client, servers, pushed_at: Instant::now().into() })
    }

    /// One outside transactions, which stores nothing behind a record that has failed.
    pub fn gapless(
        settings: &KafkaClientSettings,
        properties: &[(&str, &str)],
    ) -> Result<Self, Error> {
        Self::new(settings, &[properties, &[("enable.gapless.guarantee", "true")]].concat())
    }

    pub fn send(&self, record: Outgoing) -> Result<(), Error> {
        let Outgoing { topic, partition, key, value, timestamp_ms, headers, tag } = record;
        let add = |all: OwnedHeaders, (name, value): &(Vec<u8>, Option<Vec<u8>>)| {
            // The lossy reading alone is several times as slow.
            let key =
                str::from_utf8(name).map_or_else(|_| String::from_utf8_lossy(name), Into::into);
            all.insert(Header { key: &key, value: value.as_ref() })
        };
        let all = || headers.iter().fold(OwnedHeaders::new_with_capacity(headers.len()), add);
        let headers = (!headers.is_empty()).then(all);
        let (payload, timestamp, delivery_opaque) = (value, timestamp_ms, tag);
        let record =
            BaseRecord { topic, partition, key, payload, timestamp, headers, delivery_opaque };
        self.client.send(record).map_err(|(error, _)| {
            // The error may only say that an earlier record has failed.
            self.serve(Duration::ZERO);
            self.error(&format!("write to topic {topic}"), &error)
        })
    }

    /// Sends batches that are not full. The owner calls it whenever it would wait, and is told
    /// whether that has taken a millisecond. `rest` is the least time between two pushes.
    pub fn push(&self, rest: Duration) -> bool {
        let (mut last, has_receipt) =
            (self.pushed_at.lock(), &self.client.context().own.has_receipt);
        let is_due = self.client.in_flight_count() > 0
            && last.elapsed() >= rest
            && (has_receipt.swap(false, Ordering::Relaxed) || last.elapsed() >= PUSH_INTERVAL);
        if is_due {
            ffi::flush_for(self.client.client(), PUSH_TIME);
            *last = Instant::now();
        }
        is_due
    }

    /// Runs the callbacks that are due, after waiting for one: receipts and logs. Returns
    /// whether Kafka has answered for all that was sent.
    pub fn serve(&self, mut wait: Duration) -> bool {
        if !wait.is_zero() && self.push(Duration::ZERO) {
            wait = Duration::ZERO;
        }
        loop {
            let waiting = self.client.in_flight_count();
            self.client.poll(std::mem::take(&mut wait));
            if self.client.in_flight_count() >= waiting {
                return waiting == 0;
            }
        }
    }

    /// The tag and offset of each record stored since the last call. One that was sent twice may
    /// get no offset.
    pub fn take_receipts(&self) -> Vec<(usize, Option<i64>)> {
        std::mem::take(&mut self.client.context().own.receipts.lock())
    }

    /// Fails once it is of no more use. Otherwise gives what may explain a silence.
    pub fn trouble(&self) -> Result<Option<String>, Error> {
        let context = self.client.context();
        if context.own.failure.lock().is_some() || self.client.client().fatal_error().is_some() {
            return Err(self.error("write", &KafkaError::MessageProduction(ErrorCode::Fatal)));
        }
        context
            .take_refusal()
            .map_or_else(|| Ok(context.last_error()), |why| Err(Error::Refused(why)))
    }

    pub(super) fn error(&self, action: &str, error: &KafkaError) -> Error {
        let (context, mut fatal) = (self.client.context(), self.client.client().fatal_error());
        // This only says that a record has failed, and comes just before the record's own report.
        if fatal.as_ref().is_some_and(|(code, _)| *code == ErrorCode::GaplessGuarantee) {
            self.client.poll(Duration::from_millis(100));
            fatal = fatal.filter(|_| context.own.failure.lock().is_none());
        }
        let (code, why) = match (fatal, *context.own.failure.lock(), error) {
            (Some(fatal), ..) => fatal,
            (_, Some(code), _) => {
                (code, context.take_refusal().unwrap_or_else(|| code.to_string()))
            }
            (_, _, KafkaError::Transaction(error)) => (error.code(), error.string()),
            _ => (code_of(error), error.to_string()),
        };
        Error::cannot(action, &self.servers, code, why)
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        self.own.has_receipt.store(true, Ordering::Relaxed);
        match result.as_ref().map(Message::offset).map_err(|(error, _)| code_of(error)) {
            Ok(offset) => self.own.receipts.lock().push((tag, (offset >= 0).then_some(offset))),
            Err(ErrorCode::PurgeQueue | ErrorCode::PurgeInflight) => {}
            Err(code) => _ = self.own.failure.lock().get_or_insert(code),
        }
    }
}

impl settings::OnError for Deliveries {}
