//! Reading, writing, committing and Java-to-librdkafka settings.

mod admin;
mod buffers;
mod client;
mod error;
#[allow(unsafe_code)]
mod ffi;
pub mod headers;
mod logs;
mod member;
mod position;
mod producer;
mod reader;
mod renewal;
pub mod settings;
mod standalone;
mod strangers;
mod topics;
mod transaction;

use crate::model::TopicPartition;

pub use admin::{Admin, NewTopic};
pub use error::{Error, ErrorCode, is_silence};
pub use ffi::{Fetched, Item, ItemKind, WakingQueue};
pub use member::{CommitError, GroupEvent, Member};
pub use position::Partition;
pub use producer::{Outgoing, Producer};
pub use reader::{Found, OffsetRange, Reader};
pub use standalone::StandaloneConsumer;
pub use topics::{TopicLayout, TopicSettings, most_replicas};
pub use transaction::Transactional;

/// A member of a consumer group, as its coordinator describes it.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{id} (client.id {client_id}, at {host})")]
pub struct GroupMember {
    pub id: String,
    pub client_id: String,
    pub host: String,
    /// Set for a static member, which stays in its group after it stops, until its session ends.
    pub instance_id: Option<String>,
    pub partitions: Vec<TopicPartition>,
}
