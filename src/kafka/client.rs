//! One librdkafka consumer, set up so that records and group events come through separate queues.
//! Its owner can then stop taking records and still answer the group.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::buffers::{self, Buffers, FetchSize, SMALLEST_FETCH};
use super::ffi::{self, Fetched, Handle, WakingQueue};
use super::renewal::{self, Renewal};
use super::settings::{self, KafkaClientSettings, OnError};
use super::{Error, ErrorCode};
use crate::model::{Position, TopicPartition};

/// A partition that resumes, and any request, waits behind the fetch in progress.
const FETCH_WAIT_MS: usize = 200;

pub(super) enum Notice {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
    /// The partitions of a commit that failed, or an error for all of them.
    Committed(Result<Vec<(TopicPartition, ErrorCode)>, ErrorCode>),
    Error(ErrorCode, String),
}

pub type Context = settings::Context<Notices>;

#[derive(Default)]
pub struct Notices {
    notices: Mutex<VecDeque<Notice>>,
    /// While set, a rebalance waits for the owner's answer.
    pub defers_rebalances: AtomicBool,
}

pub(super) struct Client {
    _renewal: Option<Renewal>,
    pub handle: Handle<Context>,
    pub records: WakingQueue,
    pub id: String,
    pub servers: String,
    pub settings: KafkaClientSettings,
    pub group_id: String,
    prefetch: Mutex<Prefetch>,
    has_usual_fetch_wait: bool,
}

/// What librdkafka is allowed to fetch ahead.
struct Prefetch {
    fetch_size: FetchSize,
    queued_bytes: usize,
    /// Of the records that came last.
    record_cost: usize,
    queued_records: usize,
}

impl Client {
    pub fn new(
        settings: &KafkaClientSettings,
        group_id: &str,
        memory: usize,
    ) -> Result<Self, Error> {
        let buffers = Buffers::within(memory);
        let fetch_bytes = buffers.largest_fetch.to_string();
        let defaults = [
            ("isolation.level", "read_committed"),
            ("check.crcs", "true"),
            ("queued.max.messages.kbytes", &(buffers.queued_bytes / 1024).to_string()),
            ("queued.min.messages", "1"),
            ("fetch.max.bytes", &fetch_bytes),
            ("max.partition.fetch.bytes", &fetch_bytes),
            // librdkafka wants this no larger than the fetch. Beside limiting what is produced, it
            // caps the first guess at an unpacked batch, and a larger guess costs memory.
            ("message.max.bytes", &SMALLEST_FETCH.to_string()),
            // Large enough for any record that a broker holds. The fetch size sets the norm.
            ("receive.message.max.bytes", "2147483647"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", &FETCH_WAIT_MS.to_string()),
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("reconnect.backoff.max.ms", "2000"),
            ("socket.keepalive.enable", "true"),
            ("socket.timeout.ms", "30000"),
            ("socket.nagle.disable", "true"),
        ];
        let mut config = settings.client_config(&defaults).map_err(Error::Refused)?;
        if config.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic")) {
            config.set("group.protocol", "classic");
            if config.get("partition.assignment.strategy").is_none() {
                config.set("partition.assignment.strategy", "cooperative-sticky");
            }
        }
        config
            .set("group.id", group_id)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest");
        // The user may have lowered these.
        let number = |name| config.get(name).and_then(|text| text.parse::<usize>().ok());
        let largest_fetch = number("fetch.max.bytes").unwrap_or(buffers.largest_fetch);
        let prefetch = Prefetch {
            fetch_size: FetchSize::new(buffers, largest_fetch),
            queued_bytes: number("queued.max.messages.kbytes").map_or(0, |kib| kib << 10),
            record_cost: usize::MAX,
            queued_records: 1,
        };
        let servers = settings.bootstrap_servers().to_owned();
        let (consumer, renewal) = renewal::open((settings, &config), BaseConsumer::client)?;
        let handle = Handle::new(consumer, std::thread::current());
        handle.set_fetch_bytes(prefetch.fetch_size.bytes());
        Ok(Self {
            _renewal: renewal,
            records: handle.new_queue(),
            handle,
            id: config.get("client.id").unwrap_or_default().into(),
            servers,
            settings: settings.clone(),
            group_id: group_id.into(),
            prefetch: prefetch.into(),
            has_usual_fetch_wait: number("fetch.wait.max.ms") == Some(FETCH_WAIT_MS),
        })
    }

    pub fn consumer(&self) -> &BaseConsumer<Context> {
        self.handle.consumer()
    }

    /// Every fetch lists all partitions, so with thousands an idle client spends its time on empty
    /// ones. A record ends the wait at once.
    pub fn pace_fetches(&self, partitions: usize) {
        if self.has_usual_fetch_wait {
            self.handle.set_fetch_wait((partitions / 4).clamp(FETCH_WAIT_MS, 500));
        }
    }

    pub fn context(&self) -> &Context {
        self.consumer().context()
    }

    /// Runs the callbacks that are due: logs, errors and group events.
    pub fn serve(&self) {
        for _ in 0..=self.handle.events_waiting() {
            // Errors reach the context too, with their text.
            drop(self.consumer().poll(Duration::ZERO));
        }
    }

    /// Moves what has arrived in `queue` to `fetched`, and keeps fetches to what then still fits.
    /// librdkafka's own limit counts only values, so records are measured here as soon as they land.
    pub fn take(&self, queue: &WakingQueue, fetched: &mut Fetched) {
        let mut prefetch = self.prefetch.lock();
        while buffers::cost(fetched.measure()) < prefetch.queued_bytes {
            let (records_before, bytes_before) = fetched.measure();
            queue.take(fetched);
            let (records, bytes) = fetched.measure();
            let landed = records.saturating_sub(records_before);
            let landed_cost = buffers::cost((landed, bytes.saturating_sub(bytes_before)));
            let Some(record_cost) = landed_cost.checked_div(landed) else { break };
            prefetch.record_cost = record_cost;
            let waiting_cost = buffers::cost((records, bytes)) + queue.waiting() * record_cost;
            if prefetch.fetch_size.observe(landed_cost, waiting_cost) {
                self.handle.set_fetch_bytes(prefetch.fetch_size.bytes());
            }
            if landed < Fetched::AT_ONCE {
                break;
            }
        }
        let room = prefetch.queued_bytes.saturating_sub(buffers::cost(fetched.measure()));
        let queued_records = 1 << (room / prefetch.record_cost).max(1).ilog2();
        if std::mem::replace(&mut prefetch.queued_records, queued_records) != queued_records {
            self.handle.set_queued_records(queued_records);
        }
    }

    /// Reads paused partitions from a position each. On failure all stay paused.
    pub fn seek(&self, from: &[(&TopicPartition, Position)]) -> Result<(), Error> {
        let mut list = list_of(from.iter().map(|(at, it)| (*at, Offset::Offset(it.offset))));
        ffi::set_leader_epochs(&mut list, from.iter().map(|(_, it)| it.leader_epoch));
        let consumer = self.consumer();
        let list = self.checked("seek", consumer.seek_partitions(list, Duration::from_secs(5)))?;
        list.elements().iter().try_for_each(|entry| self.checked("seek", entry.error()))?;
        self.checked("resume partitions", consumer.resume(&list))
    }

    pub fn next_notice(&self) -> Option<Notice> {
        self.context().own.notices.lock().pop_front()
    }

    pub fn take_refusal(&self) -> Option<Error> {
        self.context().take_refusal().map(Error::Refused)
    }

    /// The error for a failure to do `action`, which follows the word "cannot".
    pub fn error(&self, action: &str, code: ErrorCode) -> Error {
        let why = self.context().last_error().filter(|_| super::is_silence(code));
        Error::cannot(action, &self.servers, code, why.unwrap_or_else(|| code.to_string()))
    }

    pub fn checked<T>(&self, action: &str, result: KafkaResult<T>) -> Result<T, Error> {
        result.map_err(|error| self.error(action, code_of(&error)))
    }
}

pub(super) fn code_of(error: &KafkaError) -> ErrorCode {
    error.rdkafka_error_code().unwrap_or(ErrorCode::Fail)
}

pub(super) fn list_of<'a>(
    places: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (at, offset) in places {
        // Only a negative concrete offset fails, and that leaves the entry without one.
        let _ = list.add_partition(&at.topic, at.partition).set_offset(offset);
    }
    list
}

pub(super) fn unassign(
    consumer: &BaseConsumer<Context>,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_unassign(list),
        _ => consumer.unassign(),
    }
}

pub(super) fn assign(
    consumer: &BaseConsumer<Context>,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(list),
        _ => consumer.assign(list),
    }
}

impl OnError for Notices {
    fn on_error(&self, error: &KafkaError, reason: &str) {
        let mut notices = self.notices.lock();
        // Errors that nobody collects must not pile up.
        if notices.len() < 64 {
            notices.push_back(Notice::Error(code_of(error), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if !self.own.defers_rebalances.load(Ordering::Relaxed) {
            // The member is leaving: it takes nothing more, and lets go of the rest.
            let _ = match is_assignment {
                true => assign(consumer, &TopicPartitionList::new()),
                false => unassign(consumer, list),
            };
            return;
        }
        let partitions = list.elements().iter().map(TopicPartition::of).collect();
        let notice = if is_assignment { Notice::Assign } else { Notice::Revoke };
        self.own.notices.lock().push_back(notice(partitions));
    }

    fn commit_callback(&self, result: KafkaResult<()>, list: &TopicPartitionList) {
        let failed = || {
            let entries = list.elements();
            let failures = entries.iter().filter_map(|entry| Some((entry, entry.error().err()?)));
            failures.map(|(entry, error)| (TopicPartition::of(entry), code_of(&error))).collect()
        };
        let result = result.map(|()| failed()).map_err(|error| code_of(&error));
        self.own.notices.lock().push_back(Notice::Committed(result));
    }
}

impl TopicPartition {
    pub(super) fn of(entry: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>) -> Self {
        Self { topic: entry.topic().to_owned(), partition: entry.partition() }
    }
}
