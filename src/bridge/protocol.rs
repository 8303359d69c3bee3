//! What a [`Bridge`](super::Bridge) is told, and what it asks for.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{
    Checkpoint, CompressionJob, Failure, Generation, Opened, PartitionId, ProducerId, Receipt,
    Stored, TargetId, TargetTraits,
};
use crate::model::Schema;
use crate::wire::SchemaVersion;
use crate::wire::frame::Frame;

#[derive(Debug)]
pub enum Event {
    /// Time has passed. It may come early.
    Timeout,
    /// No record can be taken for now.
    Idle,
    Loaded(PartitionId, Stored),
    /// The id that the partition's topic has now.
    TopicId(PartitionId, u128),
    Committed {
        failed: Vec<PartitionId>,
    },
    /// A target's partition count. Zero is a topic that is not partitioned.
    Counted(TargetId, u32, TargetTraits),
    Registered(TargetId, Arc<Schema>, SchemaVersion),
    /// `None` if the broker did not say.
    MayReadBack(TargetId, Option<bool>),
    Opened(ProducerId, Opened),
    Compressed(Box<CompressionJob>),
    Receipt(ProducerId, Receipt),
    /// The broker has not read the producer's frames yet, so their time-out starts again.
    Throttled(ProducerId),
    Failed(ProducerId, Failure),
}

#[derive(Debug)]
pub enum Command {
    /// Answer with [`Event::Loaded`].
    Load(PartitionId),
    /// Stop reading the partition, and forget what was fetched of it.
    Pause(PartitionId),
    Read {
        partition: PartitionId,
        offset: i64,
        leader_epoch: Option<i32>,
    },
    /// Answer with [`Event::Committed`].
    Commit(Vec<(PartitionId, Checkpoint)>),
    /// The partition is no longer known here.
    Released(PartitionId),
    /// Answer with [`Event::Counted`], from a question asked after now.
    Count(TargetId),
    /// Answer with [`Event::MayReadBack`].
    TryReadBack(TargetId),
    /// Answer with [`Event::Opened`], after `delay`.
    Open {
        producer: ProducerId,
        target: TargetId,
        index: u32,
        name: ProducerName,
        delay: Duration,
        /// If the last sequence id is above this, the answer must have the frames from there on.
        read_back_above: Option<u64>,
    },
    /// Run it, and answer with [`Event::Compressed`].
    Compress(Box<CompressionJob>),
    Send(ProducerId, Frame),
    Close(ProducerId),
    /// A frame has its receipt, `latency` after its first record was taken.
    Confirmed {
        messages: SmallVec<[(PartitionId, u64); 1]>,
        bytes: usize,
        latency: Duration,
    },
    /// The producer has had no receipt for this long. Answer with [`Event::Throttled`] if that is
    /// why. It comes again and again.
    AwaitsReceipt(ProducerId, Duration),
    /// End the producer's connection, so that nothing on it is stored later, and report it failed.
    TimedOut(ProducerId),
    /// The target stored a frame and kept no last sequence id.
    DeduplicationOff(TargetId),
    Notify(PartitionId, Notice),
}

/// What makes a producer's name unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerName {
    /// The Kafka partition whose lane it is. A shared producer has none.
    pub lane_of: Option<PartitionId>,
    pub generation: Generation,
}

/// What an operator may want to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// These offsets gave no record. That is loss only as far as they are below the log's start.
    Gap {
        from: i64,
        to: i64,
    },
    /// Retention removed these offsets before they were read.
    Expired {
        from: i64,
        to: i64,
    },
    TopicRecreated,
    Truncated {
        offset: i64,
    },
    /// The broker may have stored a frame past one that it refused.
    StoredPastRefusal,
    /// The last sequence id covers a message that could not be read back.
    Hole {
        offset: i64,
    },
    Rerouted {
        pulsar_partitions: u32,
    },
    /// `ATMOST_ONCE` gave up on at most this many messages.
    Dropped {
        messages: usize,
    },
}
