//! The header by which a record that `restore --native` wrote is not copied back.
//!
//! It names both ends, so it binds only a connector that would put the record where it came from.
//! Any other copies it, as does one that finds the header passed on to another Kafka topic.

use crate::config::Connector;
use crate::model::{Record, TopicName};

const HEADER: &str = "__pulsar_restored_from";

/// The last header of a record made from a message of `from`. Its value is the publish time, the
/// Kafka topic, Pulsar's hosts and the Pulsar topic, which alone can hold a space.
pub fn header(
    connector: &Connector,
    from: &TopicName,
    kafka_topic: &str,
    publish_time_ms: u64,
) -> (Vec<u8>, Option<Vec<u8>>) {
    let hosts = hosts(connector).collect::<Vec<_>>().join(",");
    (HEADER.into(), Some(format!("{publish_time_ms} {kafka_topic} {hosts} {from}").into()))
}

/// Whether the connector passes over the record, as its target has had it already.
#[inline]
pub fn is_restored_from_target(connector: &Connector, record: &Record) -> bool {
    published_to_target(connector, record).is_some()
}

/// When the original of such a record was published.
#[inline]
pub fn published_to_target(connector: &Connector, record: &Record) -> Option<u64> {
    let header = record.headers.last().filter(|last| last.name == HEADER.as_bytes())?;
    read(connector, record.topic, header.value?)
}

#[cold]
fn read(connector: &Connector, kafka_topic: &str, value: &[u8]) -> Option<u64> {
    let parts: Vec<_> = str::from_utf8(value).ok()?.splitn(4, ' ').collect();
    let [publish_time_ms, written_to, named_hosts, from] = parts[..] else { return None };
    let is_ours = connector.table.is_none()
        && written_to == kafka_topic
        && hosts(connector).any(|host| named_hosts.split(',').any(|named| named == host))
        && is_within(&from.parse().ok()?, &connector.target_of(kafka_topic).ok()?);
    publish_time_ms.parse().ok().filter(|_| is_ours)
}

/// Pulsar's protocol does not name the cluster, so its addresses stand for it.
fn hosts(connector: &Connector) -> impl Iterator<Item = String> {
    connector.pulsar.service.iter().map(|address| format!("{}:{}", address.host, address.port))
}

/// Whether `topic` is `whole`, or one of its partitions.
pub fn is_within(topic: &TopicName, whole: &TopicName) -> bool {
    let index = topic.name.rsplit_once("-partition-").and_then(|(_, index)| index.parse().ok());
    topic == whole || index.is_some_and(|index| *topic == whole.partition(index, 1))
}
