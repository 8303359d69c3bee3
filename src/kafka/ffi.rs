//! The calls into librdkafka that `rdkafka` does not wrap, or wraps too slowly. All of the crate's
//! `unsafe` is here.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use smallvec::SmallVec;

use super::{Committed, ErrorCode, TopicInfo, TopicPartition};
use crate::record::{Header, Record, Timestamp, TimestampKind};

type Code = c::rd_kafka_resp_err_t;
type Described = Result<TopicInfo, (String, ErrorCode)>;

fn check(code: Code) -> Result<(), ErrorCode> {
    if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(code.into()) }
}

/// A pointer from librdkafka, and the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or the caller owns it and `free` releases it.
    unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, free))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the promise made to `new`.
        unsafe { (self.1)(self.get()) }
    }
}

/// # Safety
/// `pointer` is null, or points to `length` values that live and stay unchanged for `'a`.
unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// # Safety
/// `pointer` is a C string that lives for `'a`.
unsafe fn bytes<'a>(pointer: *const c_char) -> &'a [u8] {
    unsafe { CStr::from_ptr(pointer) }.to_bytes()
}

type Queue = Owned<c::rd_kafka_queue_t>;

/// A queue that unparks a thread when something arrives in it.
pub struct WakingQueue {
    // Fields drop in order: the queue must go before its consumer.
    queue: Queue,
    wake: Box<Thread>,
    consumer: Arc<dyn Send + Sync>,
}

// SAFETY: librdkafka's queues take a lock in every call.
unsafe impl Send for WakingQueue {}
// SAFETY: as above.
unsafe impl Sync for WakingQueue {}

impl WakingQueue {
    /// `consumer` must have a group id, or it has no event queue for `open` to give.
    fn new<C: ConsumerContext + 'static>(
        consumer: &Arc<BaseConsumer<C>>,
        open: unsafe extern "C" fn(*mut c::rd_kafka_t) -> *mut c::rd_kafka_queue_t,
        wake: Thread,
    ) -> Self {
        unsafe extern "C" fn unpark(_: *mut c::rd_kafka_t, thread: *mut c_void) {
            // SAFETY: it is `wake`, and `Drop` removes this callback before that is freed.
            unsafe { &*thread.cast::<Thread>() }.unpark();
        }
        // SAFETY: the client is alive, and `open` gives us a reference to a queue.
        let queue =
            unsafe { Owned::new(open(consumer.client().native_ptr()), c::rd_kafka_queue_destroy) };
        let queue = queue.expect("the consumer has a group id");
        let this = Self { queue, wake: Box::new(wake), consumer: consumer.clone() };
        let thread = ptr::from_ref(&*this.wake).cast_mut().cast();
        // SAFETY: the queue is alive, and see `unpark`.
        unsafe { c::rd_kafka_queue_cb_event_enable(this.queue.get(), Some(unpark), thread) };
        this
    }

    pub(super) fn waiting(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { c::rd_kafka_queue_length(self.queue.get()) }
    }

    /// Adds what has been fetched to `fetched`, without waiting.
    pub fn take(&self, fetched: &mut Fetched) {
        // Items from an earlier consumer must go before the hold on that consumer does.
        if fetched.source.as_ref().is_none_or(|source| !Arc::ptr_eq(source, &self.consumer)) {
            fetched.items.clear();
            fetched.source = Some(self.consumer.clone());
        }
        let mut messages = [ptr::null_mut(); Fetched::AT_ONCE];
        // SAFETY: the array has the room that we say it has.
        let count = unsafe {
            c::rd_kafka_consume_batch_queue(
                self.queue.get(),
                0,
                messages.as_mut_ptr(),
                messages.len(),
            )
        };
        let messages = messages.into_iter().take(usize::try_from(count).unwrap_or(0));
        fetched.items.extend(messages.filter_map(NonNull::new).map(Item));
    }
}

impl Drop for WakingQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. The call takes the lock under which callbacks run.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.get(), None, ptr::null_mut()) };
    }
}

/// A consumer whose events wake a thread.
pub(super) struct Handle<C: ConsumerContext> {
    events: WakingQueue,
    consumer: Arc<BaseConsumer<C>>,
}

impl<C: ConsumerContext + 'static> Handle<C> {
    pub fn new(consumer: BaseConsumer<C>, wake: Thread) -> Self {
        let consumer = Arc::new(consumer);
        Self { events: WakingQueue::new(&consumer, c::rd_kafka_queue_get_consumer, wake), consumer }
    }

    pub fn new_queue(&self) -> WakingQueue {
        WakingQueue::new(&self.consumer, c::rd_kafka_queue_new, (*self.events.wake).clone())
    }

    pub fn consumer(&self) -> &BaseConsumer<C> {
        &self.consumer
    }

    fn client(&self) -> *mut c::rd_kafka_t {
        self.consumer.client().native_ptr()
    }

    pub fn events_waiting(&self) -> usize {
        self.events.waiting()
    }

    /// Changes `fetch.max.bytes` from the next fetch on. librdkafka has no call for this, so it is
    /// set in the client's own configuration, which that reads for each request.
    pub fn set_fetch_bytes(&self, bytes: usize) {
        let Ok(value) = CString::new(bytes.to_string()) else { return };
        let mut why = [0; 256];
        // SAFETY: the configuration is on the heap and lives as long as the client. Setting an
        // integer frees nothing: it is one aligned store, and either value is good to a reader.
        unsafe {
            let live = c::rd_kafka_conf(self.client()).cast_mut();
            let name = c"fetch.max.bytes".as_ptr();
            c::rd_kafka_conf_set(live, name, value.as_ptr(), why.as_mut_ptr(), why.len());
        }
    }

    /// Sends the partition's records to a queue of ours. Must precede each assignment of it.
    pub fn divert(&self, at: &TopicPartition, to: &WakingQueue) -> Result<(), ErrorCode> {
        let topic = CString::new(at.topic.as_str()).map_err(|_| ErrorCode::InvalidTopic)?;
        // SAFETY: the client and both queues are alive, and we are given the partition's.
        unsafe {
            let queue =
                c::rd_kafka_queue_get_partition(self.client(), topic.as_ptr(), at.partition);
            let queue = Owned::new(queue, c::rd_kafka_queue_destroy);
            c::rd_kafka_queue_forward(
                queue.ok_or(ErrorCode::UnknownPartition)?.get(),
                to.queue.get(),
            );
        }
        Ok(())
    }

    /// Starts a commit whose outcome, partition by partition, reaches the context.
    pub fn commit(&self, offsets: &TopicPartitionList) -> Result<(), ErrorCode> {
        let (client, queue) = (self.client(), self.events.queue.get());
        // SAFETY: all three are alive, and librdkafka copies the list.
        check(unsafe {
            c::rd_kafka_commit_queue(client, offsets.ptr(), queue, None, ptr::null_mut())
        })
    }

    /// The start of the partition's log, as of the last fetch.
    pub fn cached_log_start(&self, at: &TopicPartition) -> Option<i64> {
        let topic = CString::new(at.topic.as_str()).ok()?;
        let (mut low, mut high) = (-1, -1);
        // SAFETY: the client is alive, and the pointers are to locals.
        let code = unsafe {
            c::rd_kafka_get_watermark_offsets(
                self.client(),
                topic.as_ptr(),
                at.partition,
                &mut low,
                &mut high,
            )
        };
        (check(code).is_ok() && low >= 0).then_some(low)
    }

    /// Runs one admin request, and returns the event that holds its result.
    fn admin(
        &self,
        timeout: Duration,
        start: impl FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> Result<Owned<c::rd_kafka_event_t>, ErrorCode> {
        let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
        let any = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        // SAFETY: the client is alive, and we are given the queue, the options and the event.
        unsafe {
            let queue = Owned::new(c::rd_kafka_queue_new(self.client()), c::rd_kafka_queue_destroy);
            let options = c::rd_kafka_AdminOptions_new(self.client(), any);
            let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy);
            let (queue, options) = queue.zip(options).ok_or(ErrorCode::Fail)?;
            let mut why = [0; 256];
            check(c::rd_kafka_AdminOptions_set_request_timeout(
                options.get(),
                millis,
                why.as_mut_ptr(),
                why.len(),
            ))?;
            start(options.get(), queue.get());
            let event = c::rd_kafka_queue_poll(queue.get(), millis.saturating_add(1000));
            let event =
                Owned::new(event, c::rd_kafka_event_destroy).ok_or(ErrorCode::OperationTimedOut)?;
            check(c::rd_kafka_event_error(event.get()))?;
            Ok(event)
        }
    }

    /// Each topic's id and partition count, or its name and why Kafka does not describe it.
    pub fn describe_topics(
        &self,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Described>, ErrorCode> {
        let names: Result<Vec<_>, _> = names.iter().map(|name| CString::new(*name)).collect();
        let names = names.map_err(|_| ErrorCode::InvalidTopic)?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names are copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let topics =
                c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics =
                Owned::new(topics, c::rd_kafka_TopicCollection_destroy).ok_or(ErrorCode::Fail)?;
            let event = self.admin(timeout, |options, queue| {
                c::rd_kafka_DescribeTopics(self.client(), topics.get(), options, queue);
            })?;
            let mut count = 0;
            let result = c::rd_kafka_event_DescribeTopics_result(event.get());
            let described = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let described = slice(described, count).unwrap_or_default().iter().map(|&topic| {
                let name = String::from_utf8_lossy(bytes(c::rd_kafka_TopicDescription_name(topic)))
                    .into_owned();
                if let Err(code) =
                    check(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)))
                {
                    return Err((name, code));
                }
                let id = c::rd_kafka_TopicDescription_topic_id(topic);
                let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
                let mut partitions = 0;
                c::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
                let id = u128::from(high) << 64 | u128::from(low);
                Ok(TopicInfo { name, id, partitions: partitions as i32 })
            });
            Ok(described.collect())
        }
    }

    /// How many members `group` has, under either group protocol.
    pub fn group_members(&self, group: &str, timeout: Duration) -> Result<usize, ErrorCode> {
        let group = CString::new(group).map_err(|_| ErrorCode::InvalidGroupId)?;
        // SAFETY: the name is copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let event = self.admin(timeout, |options, queue| {
                let names = &mut group.as_ptr();
                c::rd_kafka_DescribeConsumerGroups(self.client(), names, 1, options, queue);
            })?;
            let mut count = 0;
            let result = c::rd_kafka_event_DescribeConsumerGroups_result(event.get());
            let groups = c::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let group = *slice(groups, count).and_then(<[_]>::first).ok_or(ErrorCode::Fail)?;
            check(c::rd_kafka_error_code(c::rd_kafka_ConsumerGroupDescription_error(group)))?;
            Ok(c::rd_kafka_ConsumerGroupDescription_member_count(group))
        }
    }

    /// Every offset that `group` has, in any topic.
    pub fn group_offsets(
        &self,
        group: &str,
        timeout: Duration,
    ) -> Result<Vec<(TopicPartition, Committed)>, ErrorCode> {
        let group = CString::new(group).map_err(|_| ErrorCode::InvalidGroupId)?;
        // SAFETY: the request is copied, and all that is read belongs to `event`, which outlives it.
        unsafe {
            let request = c::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), ptr::null());
            let request = Owned::new(request, c::rd_kafka_ListConsumerGroupOffsets_destroy)
                .ok_or(ErrorCode::Fail)?;
            let event = self.admin(timeout, |options, queue| {
                c::rd_kafka_ListConsumerGroupOffsets(
                    self.client(),
                    &mut request.get(),
                    1,
                    options,
                    queue,
                );
            })?;
            let mut count = 0;
            let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(event.get());
            let groups = c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
            let group = *slice(groups, count).and_then(<[_]>::first).ok_or(ErrorCode::Fail)?;
            check(c::rd_kafka_error_code(c::rd_kafka_group_result_error(group)))?;
            let list = c::rd_kafka_group_result_partitions(group).as_ref();
            let entries = list.and_then(|list| slice(list.elems, list.cnt as usize));
            let mut offsets = Vec::new();
            for entry in entries.unwrap_or_default() {
                check(entry.err)?;
                if entry.offset >= 0 {
                    let topic = String::from_utf8_lossy(bytes(entry.topic)).into_owned();
                    let metadata = slice(entry.metadata.cast::<u8>(), entry.metadata_size);
                    let metadata =
                        String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
                    let at = TopicPartition { topic, partition: entry.partition };
                    offsets.push((at, Committed { offset: entry.offset, metadata }));
                }
            }
            Ok(offsets)
        }
    }
}

/// Gives each entry, in order, the leader epoch that librdkafka checks for truncation on a seek.
pub(super) fn set_leader_epochs(
    list: &mut TopicPartitionList,
    epochs: impl Iterator<Item = Option<i32>>,
) {
    for (index, epoch) in (0..list.count()).zip(epochs) {
        // SAFETY: the list is ours alone, and the index is within it.
        unsafe {
            let entry = (*list.ptr()).elems.add(index);
            c::rd_kafka_topic_partition_set_leader_epoch(entry, epoch.unwrap_or(-1));
        }
    }
}

/// Items taken from a consumer, in order.
#[derive(Default)]
pub struct Fetched {
    // Items must be freed before the consumer that they came from.
    items: VecDeque<Item>,
    source: Option<Arc<dyn Send + Sync>>,
}

impl Fetched {
    const AT_ONCE: usize = 512;

    #[inline]
    pub fn front(&self) -> Option<&Item> {
        self.items.front()
    }

    #[inline]
    pub fn advance(&mut self) {
        self.items.pop_front();
    }

    /// How many items there are, the bytes of their keys and values, and whether any is no record.
    pub(super) fn measure(&self) -> (usize, usize, bool) {
        let messages = self.items.iter().map(Item::message);
        let bytes = messages.clone().map(|message| message.key_len + message.len).sum();
        (self.items.len(), bytes, messages.map(|message| check(message.err)).any(|it| it.is_err()))
    }

    pub fn retain(&mut self, keep: impl FnMut(&Item) -> bool) {
        self.items.retain(keep);
    }
}

/// A record, the end of a partition, or an error in reading one.
pub struct Item(NonNull<c::rd_kafka_message_t>);

// SAFETY: a message is not tied to a thread. It is not `Sync`: reading headers caches them.
unsafe impl Send for Item {}

#[derive(Debug, PartialEq, Eq)]
pub enum ItemKind {
    Record,
    /// The item's offset is that of the next record to be written.
    End,
    Error(ErrorCode, String),
}

impl Item {
    #[inline]
    fn message(&self) -> &c::rd_kafka_message_t {
        // SAFETY: we own the message until we are dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn kind(&self) -> ItemKind {
        match self.message().err {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => ItemKind::Record,
            Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => ItemKind::End,
            code => {
                // SAFETY: a message with an error has a text, which lives as long as it does.
                let text = unsafe { bytes(c::rd_kafka_message_errstr(self.message())) };
                ItemKind::Error(code.into(), String::from_utf8_lossy(text).into_owned())
            }
        }
    }

    /// Kafka's topic names are ASCII. Empty for an error that belongs to no topic.
    #[inline]
    pub fn topic(&self) -> &[u8] {
        let topic = self.message().rkt;
        // SAFETY: the message holds a reference to its topic.
        if topic.is_null() { &[] } else { unsafe { bytes(c::rd_kafka_topic_name(topic)) } }
    }

    #[inline]
    pub fn partition(&self) -> i32 {
        self.message().partition
    }

    #[inline]
    pub fn is_of(&self, at: &TopicPartition) -> bool {
        self.partition() == at.partition && self.topic() == at.topic.as_bytes()
    }

    pub fn topic_partition(&self) -> TopicPartition {
        let topic = String::from_utf8_lossy(self.topic()).into_owned();
        TopicPartition { topic, partition: self.partition() }
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.message().offset
    }

    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is alive.
        let epoch = unsafe { c::rd_kafka_message_leader_epoch(self.message()) };
        (epoch >= 0).then_some(epoch)
    }

    /// Appends the record's headers. librdkafka parses them on demand, at a cost.
    #[inline]
    pub fn headers<'a>(
        &'a self,
        headers: &mut SmallVec<[Header<'a>; 16]>,
    ) -> Result<(), ErrorCode> {
        let mut list = ptr::null_mut();
        // SAFETY: the list, and the names and values in it, live as long as the message.
        unsafe {
            match c::rd_kafka_message_headers(self.0.as_ptr(), &mut list) {
                Code::RD_KAFKA_RESP_ERR__NOENT => return Ok(()),
                code => check(code)?,
            }
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            for index in 0..c::rd_kafka_header_cnt(list) {
                check(c::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length))?;
                headers.push(Header { name: bytes(name), value: slice(value.cast(), length) });
            }
        }
        Ok(())
    }

    /// The item as a record of `topic`, which the caller has as text already.
    #[inline]
    pub fn record<'a>(&'a self, topic: &'a str, headers: &'a [Header<'a>]) -> Record<'a> {
        use c::rd_kafka_timestamp_type_t::*;
        let message = self.message();
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive, and its key and payload live as long as it does.
        let (unix_ms, key, value) = unsafe {
            (
                c::rd_kafka_message_timestamp(message, &mut kind),
                slice(message.key.cast(), message.key_len),
                slice(message.payload.cast(), message.len),
            )
        };
        let kind = match kind {
            RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => None,
            RD_KAFKA_TIMESTAMP_CREATE_TIME => Some(TimestampKind::CreateTime),
            RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => Some(TimestampKind::LogAppendTime),
        };
        let timestamp = kind.filter(|_| unix_ms >= 0).map(|kind| Timestamp { unix_ms, kind });
        Record {
            topic,
            partition: message.partition,
            offset: message.offset,
            timestamp,
            key,
            value,
            headers,
        }
    }
}

impl Drop for Item {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message, and `Fetched` keeps its consumer alive.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// Logs in a client that is never polled, and so never asks for a token: rdkafka's admin client.
pub fn set_oauth_token<C: rdkafka::ClientContext>(
    client: &rdkafka::client::Client<C>,
    token: &rdkafka::client::OAuthToken,
) -> Result<(), ErrorCode> {
    let text = |text: &str| CString::new(text).map_err(|_| ErrorCode::InvalidArgument);
    let (value, principal) = (text(&token.token)?, text(&token.principal_name)?);
    let mut why = [0; 256];
    // SAFETY: the client is alive, both strings are copied, and there are no extensions.
    check(unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            ptr::null_mut(),
            0,
            why.as_mut_ptr(),
            why.len(),
        )
    })
}
