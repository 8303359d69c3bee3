//! Calls that steer a client.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, UNIX_EPOCH};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::{Owned, WakingQueue, c, check, text};
use crate::kafka::ErrorCode;
use crate::kafka::settings::SaslToken;
use crate::model::TopicPartition;

/// A consumer whose events wake a thread.
pub struct Handle<C: ConsumerContext> {
    events: WakingQueue,
    consumer: Arc<BaseConsumer<C>>,
}

impl<C: ConsumerContext + 'static> Handle<C> {
    pub fn new(consumer: Arc<BaseConsumer<C>>, wake: Thread) -> Self {
        Self { events: WakingQueue::new(&consumer, c::rd_kafka_queue_get_consumer, wake), consumer }
    }

    pub fn new_queue(&self) -> WakingQueue {
        WakingQueue::new(&self.consumer, c::rd_kafka_queue_new, self.events.waker())
    }

    pub fn consumer(&self) -> &BaseConsumer<C> {
        &self.consumer
    }

    pub(super) fn client(&self) -> *mut c::rd_kafka_t {
        self.consumer.client().native_ptr()
    }

    /// The id that the group's coordinator has given this client, if it is a member.
    pub fn member_id(&self) -> Option<String> {
        // SAFETY: the client is alive, and we are given the string, which is copied and then freed.
        unsafe {
            let id = c::rd_kafka_memberid(self.client());
            let text = text(id);
            c::rd_kafka_mem_free(self.client(), id.cast());
            text
        }
    }

    pub fn events_waiting(&self) -> usize {
        self.events.waiting()
    }

    /// Changes `fetch.max.bytes` from the next fetch on.
    pub fn set_fetch_bytes(&self, bytes: usize) {
        self.set_live(c"fetch.max.bytes", bytes);
    }

    /// Changes `fetch.wait.max.ms` from the next fetch on.
    pub fn set_fetch_wait(&self, milliseconds: usize) {
        self.set_live(c"fetch.wait.max.ms", milliseconds);
    }

    /// Changes `queued.min.messages`: no fetch starts while a queue holds this many.
    pub fn set_queued_records(&self, records: usize) {
        self.set_live(c"queued.min.messages", records);
    }

    /// librdkafka has no call for this, so it is set in the client's own configuration, which that
    /// reads for each request.
    fn set_live(&self, name: &CStr, number: usize) {
        let Ok(value) = CString::new(number.to_string()) else { return };
        let mut why = [0; 256];
        // SAFETY: the configuration is on the heap and lives as long as the client. Setting an
        // integer frees nothing: it is one aligned store, and either value is good to a reader.
        unsafe {
            let live = c::rd_kafka_conf(self.client()).cast_mut();
            c::rd_kafka_conf_set(live, name.as_ptr(), value.as_ptr(), why.as_mut_ptr(), why.len());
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
            c::rd_kafka_queue_forward(queue.ok_or(ErrorCode::UnknownPartition)?.get(), to.get());
        }
        Ok(())
    }

    /// Starts a commit whose outcome, partition by partition, reaches the context.
    pub fn commit(&self, offsets: &TopicPartitionList) -> Result<(), ErrorCode> {
        let (client, queue) = (self.client(), self.events.get());
        // SAFETY: all three are alive, and librdkafka copies the list.
        check(unsafe {
            c::rd_kafka_commit_queue(client, offsets.ptr(), queue, None, ptr::null_mut())
        })
    }

    /// The start of the partition's log, as of the last fetch.
    pub fn cached_log_start(&self, at: &TopicPartition) -> Option<i64> {
        let topic = CString::new(at.topic.as_str()).ok()?;
        let (client, name, mut low, mut high) = (self.client(), topic.as_ptr(), -1, -1);
        // SAFETY: the client is alive, and the pointers are to locals.
        let code = unsafe {
            c::rd_kafka_get_watermark_offsets(client, name, at.partition, &mut low, &mut high)
        };
        (check(code).is_ok() && low >= 0).then_some(low)
    }
}

/// Gives each entry, in order, the leader epoch that librdkafka checks for truncation on a seek.
pub fn set_leader_epochs(list: &mut TopicPartitionList, epochs: impl Iterator<Item = Option<i32>>) {
    for (index, epoch) in (0..list.count()).zip(epochs) {
        // SAFETY: the list is ours alone, and the index is within it.
        unsafe {
            let entry = (*list.ptr()).elems.add(index);
            c::rd_kafka_topic_partition_set_leader_epoch(entry, epoch.unwrap_or(-1));
        }
    }
}

/// `rdkafka` sets a token only from the thread that polls, and without extensions.
pub fn set_oauth_token<C: rdkafka::ClientContext>(
    client: &rdkafka::client::Client<C>,
    token: &SaslToken,
) -> Result<(), ErrorCode> {
    let text = |text: &str| CString::new(text).map_err(|_| ErrorCode::InvalidArgument);
    let (value, principal) = (text(token.value.expose())?, text(&token.principal)?);
    let extensions = token.extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
    let extensions = extensions.collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(extensions.iter().map(|it| it.as_ptr()));
    let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut why = [0; 256];
    // SAFETY: the client is alive, and all strings outlive the call, which copies them.
    check(unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            // librdkafka turns it into microseconds.
            expires.as_millis().min(i64::MAX as u128 / 1000) as i64,
            principal.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            why.as_mut_ptr(),
            why.len(),
        )
    })
}

/// Has a producer send what lingers, for that long. `rdkafka`'s flush ends before that takes effect.
pub fn flush_for<C: rdkafka::ClientContext>(producer: &rdkafka::client::Client<C>, time: Duration) {
    // SAFETY: the client is alive.
    unsafe { c::rd_kafka_flush(producer.native_ptr(), time.as_millis() as i32) };
}
