//! Records that came from the very Pulsar topic that they would be copied to.
//!
//! Their last headers say so. They name the Pulsar topic, so they bind only a connector that would
//! put the record where it came from. Any other copies it.

use crate::config::{Connector, Echoes};
use crate::convert::message::property::{PULSAR_MESSAGE_ID, PULSAR_TOPIC};
use crate::model::{Header, Record, TopicName};
use crate::wire::MessageId;

const RESTORED: &str = "__pulsar_restored_from";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echo {
    /// `restore --native` wrote it.
    Restored { publish_time_ms: u64 },
    /// The connector's mirror wrote it, from this message and partition.
    Mirrored(Option<(MessageId, i32)>),
    /// A sink wrote it, which the connector does not know of.
    Looped(Option<(MessageId, i32)>),
}

impl Echo {
    #[inline]
    pub fn of(connector: &Connector, record: &Record) -> Option<Self> {
        record.headers.last().filter(|last| last.name.starts_with(b"__pulsar_"))?;
        Self::in_headers(connector, record)
    }

    #[cold]
    fn in_headers(connector: &Connector, record: &Record) -> Option<Self> {
        let target =
            connector.target_of(record.topic).ok().filter(|_| connector.table.is_none())?;
        if let Some(last) = record.headers.last().filter(|it| it.name == RESTORED.as_bytes()) {
            return restored(connector, (record.topic, &target), last.value?);
        }
        let (topic, id) = provenance(record);
        if topic? != target.to_string().as_bytes() {
            return None;
        }
        match connector.settings_of(record.topic).echoes {
            Echoes::PassOver => Some(Self::Mirrored(id)),
            Echoes::Stop => Some(Self::Looped(id)),
            Echoes::Copy => None,
        }
    }

    /// Whether the connector passes over the record, as its target has had it already.
    pub fn is_passed_over(connector: &Connector, record: &Record) -> bool {
        Self::of(connector, record).is_some_and(|echo| !matches!(echo, Self::Looped(_)))
    }
}

/// The Pulsar topic, and the message with its partition, that a sink's last headers name.
pub fn provenance<'a>(record: &Record<'a>) -> (Option<&'a [u8]>, Option<(MessageId, i32)>) {
    let mut headers = record.headers;
    let mut take = |name: &str| {
        let (Header { value, .. }, rest) =
            headers.split_last().filter(|it| it.0.name == name.as_bytes())?;
        headers = rest;
        *value
    };
    let id = take(PULSAR_MESSAGE_ID).and_then(MessageId::parse);
    (take(PULSAR_TOPIC), id)
}

/// Why a source stops at [`Echo::Looped`].
pub fn source_loop(target: &TopicName) -> String {
    format!(
        "a sink wrote it from {target}, which is its target, so it would go round for ever. To copy \
         both ways, remove the sink and set `mirror: true`, as also to get past what a former \
         mirror wrote. If the two topics only share a name, set `allowLoop: true`"
    )
}

/// The last header of a record that `restore --native` makes of a message of `from`. Its value is
/// the publish time, the Kafka topic, Pulsar's hosts and the Pulsar topic, which alone can hold a
/// space.
pub fn restored_header(
    connector: &Connector,
    from: &TopicName,
    kafka_topic: &str,
    publish_time_ms: u64,
) -> (Vec<u8>, Option<Vec<u8>>) {
    let hosts = hosts(connector).collect::<Vec<_>>().join(",");
    (RESTORED.into(), Some(format!("{publish_time_ms} {kafka_topic} {hosts} {from}").into()))
}

fn restored(
    connector: &Connector,
    (kafka_topic, target): (&str, &TopicName),
    value: &[u8],
) -> Option<Echo> {
    let parts: Vec<_> = str::from_utf8(value).ok()?.splitn(4, ' ').collect();
    let [publish_time_ms, written_to, named_hosts, from] = parts[..] else { return None };
    let is_ours = written_to == kafka_topic
        && hosts(connector).any(|host| named_hosts.split(',').any(|named| named == host))
        && from.parse::<TopicName>().ok()?.is_within(target);
    Some(Echo::Restored { publish_time_ms: publish_time_ms.parse().ok().filter(|_| is_ours)? })
}

/// Pulsar's protocol does not name the cluster, so its addresses stand for it.
fn hosts(connector: &Connector) -> impl Iterator<Item = String> {
    connector.pulsar.service.iter().map(|address| format!("{}:{}", address.host, address.port))
}
