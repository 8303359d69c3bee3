//! librdkafka's queues, and the items taken from them.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread::Thread;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::{Item, Owned, c};
use crate::bridge::Records;
use crate::kafka::buffers;

/// A queue that unparks a thread when something arrives in it.
pub struct WakingQueue {
    // Fields drop in order: the queue must go before its consumer.
    queue: Owned<c::rd_kafka_queue_t>,
    wake: Box<Thread>,
    consumer: Arc<dyn Send + Sync>,
}

// SAFETY: librdkafka's queues take a lock in every call.
unsafe impl Send for WakingQueue {}
// SAFETY: as above.
unsafe impl Sync for WakingQueue {}

impl WakingQueue {
    /// `consumer` must have a group id, or it has no event queue for `open` to give.
    pub(super) fn new<C: ConsumerContext + 'static>(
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

    pub(super) fn get(&self) -> *mut c::rd_kafka_queue_t {
        self.queue.get()
    }

    pub(super) fn waker(&self) -> Thread {
        (*self.wake).clone()
    }

    pub fn waiting(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { c::rd_kafka_queue_length(self.queue.get()) }
    }

    /// Adds some of what has been fetched to `fetched`, without waiting.
    pub(in crate::kafka) fn take(&self, fetched: &mut Fetched) {
        // Items from an earlier consumer must go before the hold on that consumer does.
        if fetched.source.as_ref().is_none_or(|source| !Arc::ptr_eq(source, &self.consumer)) {
            fetched.retain(|_| false);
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
        let items = messages.filter_map(NonNull::new).map(Item);
        fetched.items.extend(items.inspect(|item| fetched.bytes += item.size()));
    }
}

impl Drop for WakingQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. The call takes the lock under which callbacks run.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.get(), None, ptr::null_mut()) };
    }
}

/// Items taken from a consumer, in order.
#[derive(Default)]
pub struct Fetched {
    // Items must be freed before the consumer that they came from.
    items: VecDeque<Item>,
    source: Option<Arc<dyn Send + Sync>>,
    bytes: usize,
}

impl Fetched {
    pub const AT_ONCE: usize = 512;

    #[inline]
    pub fn front(&self) -> Option<&Item> {
        self.items.front()
    }

    #[inline]
    pub fn advance(&mut self) {
        self.bytes -= self.items.pop_front().map_or(0, |item| item.size());
    }

    /// How many items there are, and the bytes of their keys, values and headers.
    pub fn measure(&self) -> (usize, usize) {
        (self.items.len(), self.bytes)
    }

    pub fn retain(&mut self, keep: impl FnMut(&Item) -> bool) {
        self.items.retain(keep);
        self.bytes = self.items.iter().map(Item::size).sum();
    }
}

impl Records for Fetched {
    type Record = Item;

    #[inline]
    fn front(&self) -> Option<&Item> {
        self.items.front()
    }

    #[inline]
    fn drop_front(&mut self) {
        self.advance();
    }

    fn move_front_to(&mut self, other: &mut Self) {
        let Some(item) = self.items.pop_front() else { return };
        if other.source.as_ref().zip(self.source.as_ref()).is_none_or(|(a, b)| !Arc::ptr_eq(a, b)) {
            other.retain(|_| false);
            other.source.clone_from(&self.source);
        }
        (self.bytes, other.bytes) = (self.bytes - item.size(), other.bytes + item.size());
        other.items.push_back(item);
    }

    fn keep_only_front(&mut self) {
        self.items.truncate(1);
        self.items.shrink_to_fit();
        self.retain(|_| true);
    }

    fn bytes(&self) -> usize {
        buffers::cost(self.measure())
    }
}
