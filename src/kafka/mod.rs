//! Consuming, committing and Java-to-librdkafka settings.

mod buffers;
mod client;
mod cursor;
mod error;
#[allow(unsafe_code)]
mod ffi;
pub mod headers;
mod logs;
mod member;
mod position;
mod producer;
pub mod settings;
mod standalone;
mod strangers;
mod topics;

use std::fmt;

pub use buffers::Buffers;
pub use cursor::{Continuity, Cursor};
pub use error::{Error, ErrorCode, is_denial, is_silence};
pub use ffi::{Fetched, Item, ItemKind, WakingQueue, set_oauth_token};
pub use logs::Log;
pub use member::{CommitError, GroupEvent, Member};
pub use position::Partition;
pub use producer::{Hearing, Receipts, new_producer};
pub use standalone::StandaloneConsumer;
pub use topics::{TopicLayout, TopicSettings};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.partition)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub name: String,
    /// Changes when the topic is re-created. Zero on brokers before 2.8, which have no ids.
    pub id: u128,
    pub partitions: i32,
}

impl TopicInfo {
    pub fn each_partition(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.partitions).map(|partition| TopicPartition { topic: self.name.clone(), partition })
    }
}

/// A group's place in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub metadata: String,
}

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    /// Of the last record read. With it, librdkafka moves back to where the log diverged, if it did.
    pub leader_epoch: Option<i32>,
}

impl From<i64> for Position {
    fn from(offset: i64) -> Self {
        Self { offset, leader_epoch: None }
    }
}

/// A member of a consumer group, as its coordinator describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub id: String,
    pub client_id: String,
    pub host: String,
    /// Set for a static member, which stays in its group after it stops, until its session ends.
    pub instance_id: Option<String>,
    pub partitions: Vec<TopicPartition>,
}

impl fmt::Display for GroupMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (client.id {}, at {})", self.id, self.client_id, self.host)
    }
}
