//! Kafka's topics and partitions, and places in them.

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("topic {topic} partition {partition}")]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    /// Zero on brokers before 2.8.
    pub topic_id: u128,
    pub start: i64,
    /// Where reading stops for now: at the oldest open transaction, under `read_committed`.
    pub stable_end: i64,
    /// The high watermark, which a reader must reach to be caught up.
    pub end: i64,
    /// The leader's own, which no record of the log exceeds.
    pub leader_epoch: Option<i32>,
}

/// Kafka before 2.8 has no ids, and gives each topic one when it is upgraded.
pub fn is_recreated(old_id: u128, new_id: u128) -> bool {
    old_id != new_id && old_id != 0 && new_id != 0
}
