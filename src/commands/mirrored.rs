//! Which of a target's own messages a mirror has written to Kafka.

use std::ops::ControlFlow;

use foldhash::HashMap;
use roaring::RoaringTreemap;

use super::Result;
use super::kafka::Kafka;
use crate::config::Connector;
use crate::model::{Record, TimestampKind, TopicName};
use crate::pulsar::keeping::MIRROR_SUFFIX;
use crate::pulsar::reader::{Position, Session};
use crate::runtime::echo::Echo;
use crate::wire::MessageId;

/// A message, and the number of its partition.
pub type Native = (MessageId, i32);

/// Messages of one topic, at about a bit each.
#[derive(Default)]
pub struct MessageSet(HashMap<(i32, i64), Ledger>);

struct Ledger {
    members: RoaringTreemap,
    /// The lowest and the highest timestamp. Another cluster has ledgers of the same numbers.
    times: [i64; 2],
}

fn places((MessageId { position, index }, partition): Native) -> ((i32, i64), u64) {
    (
        (partition, position.ledger),
        position.entry.cast_unsigned() << 20 | u64::from(index.unwrap_or(0)),
    )
}

impl MessageSet {
    /// Without a `time_ms`, any time is taken to be its.
    pub fn insert(&mut self, message: Native, time_ms: Option<i64>) {
        let ((ledger, member), times) =
            (places(message), time_ms.map_or([i64::MIN, i64::MAX], |it| [it; 2]));
        let ledger =
            self.0.entry(ledger).or_insert(Ledger { members: RoaringTreemap::new(), times });
        ledger.members.insert(member);
        ledger.times = [ledger.times[0].min(times[0]), ledger.times[1].max(times[1])];
    }

    /// Adds the message that a mirror made the record of, if one did.
    pub fn insert_original(&mut self, connector: &Connector, record: &Record) {
        let time = record.timestamp.filter(|it| it.kind == TimestampKind::CreateTime);
        original(connector, record)
            .into_iter()
            .for_each(|it| self.insert(it, time.map(|it| it.unix_ms)));
    }

    pub fn contains(&self, message: Native, time_ms: i64) -> bool {
        let (ledger, member) = places(message);
        self.0.get(&ledger).is_some_and(|it| {
            it.members.contains(member) && (it.times[0]..=it.times[1]).contains(&time_ms)
        })
    }

    pub fn remove(&mut self, message: Native) -> bool {
        let (ledger, member) = places(message);
        self.0.get_mut(&ledger).is_some_and(|it| it.members.remove(member))
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(|it| it.members.len()).sum()
    }
}

pub fn original(connector: &Connector, record: &Record) -> Option<Native> {
    match Echo::of(connector, record)? {
        Echo::Mirrored(message) | Echo::Looped(message) => message,
        Echo::Restored { .. } => None,
    }
}

/// The last entry of a target's partition that the mirror has dealt with. It will write all later
/// ones. `None` if it has no subscription there.
pub fn mirrored_through(
    connector: &Connector,
    pulsar: &Session,
    partition: &TopicName,
) -> Result<Option<Position>> {
    let subscription = format!("{}{MIRROR_SUFFIX}", connector.source.group_id);
    Ok(pulsar.standing(partition, &subscription)?.and_then(|(standing, _)| standing.done))
}

/// The messages of a target that Kafka has from its mirror, or will get.
#[derive(Default)]
pub struct Mirrored {
    written: MessageSet,
    through: HashMap<i32, Position>,
}

impl Mirrored {
    /// `partitions` are those of the target of `kafka_topic`.
    pub fn read(
        connector: &Connector,
        (kafka, pulsar): (&Kafka, &Session),
        kafka_topic: &str,
        partitions: &[TopicName],
    ) -> Result<Self> {
        let mut found = Self::default();
        for partition in partitions {
            let through = mirrored_through(connector, pulsar, partition)?;
            if through.is_some() && !connector.is_mirrored(kafka_topic) {
                return Err(format!(
                    "{partition} has the subscription {}{MIRROR_SUFFIX}, from which a mirror would \
                     write the same messages. Set `mirror: true` again, or delete that subscription",
                    connector.source.group_id
                ).into());
            }
            found.through.extend(through.map(|it| (partition.partition_number(), it)));
        }
        let logs = kafka.logs_of(vec![kafka_topic.into()])?;
        let ranges =
            Vec::from_iter(logs.into_iter().map(|(at, log)| (at, log.start..log.stable_end)));
        kafka.scan(&ranges, |_, record| {
            found.written.insert_original(connector, record);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found)
    }

    pub fn covers(&self, message: Native, time_ms: i64) -> bool {
        self.through.get(&message.1).is_some_and(|through| message.0.position > *through)
            || self.written.contains(message, time_ms)
    }
}
