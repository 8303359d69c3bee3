//! What a sink's first messages would become. Nothing is written, acknowledged or registered.

use std::ops::ControlFlow;

use serde::Serialize;
use serde_json::value::RawValue;

use super::SinkServers;
use crate::commands::preview::Bad;
use crate::commands::{Error, Place, Result, time_text};
use crate::config::SinkConnector;
use crate::convert::format::payload_as_json;
use crate::convert::message::OwnedRecord;
use crate::pulsar::reader::Position;
use crate::runtime::sink::Input;

/// One Pulsar message, and what comes of it.
#[derive(Serialize)]
pub struct PreviewedMessage {
    pub topic: String,
    pub message_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<ShownRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad: Option<Bad>,
}

/// Bytes that are not text are `{"base64": ...}`.
#[derive(Serialize)]
pub struct ShownRecord {
    pub target: String,
    /// `None` where the key decides.
    pub target_partition: Option<i32>,
    pub key: Box<RawValue>,
    pub value: Box<RawValue>,
    pub timestamp: Option<String>,
    pub headers: Vec<(String, Box<RawValue>)>,
}

/// The partitions take turns.
pub fn preview(sink: &SinkConnector, from: Place, count: usize) -> Result<Vec<PreviewedMessage>> {
    if let Place::Offset(_) = from {
        return Err(Error::Usage(
            "a sink reads Pulsar, so it takes earliest, committed or a time".into(),
        ));
    }
    let (servers, mut shown) = (SinkServers::of(sink)?, Vec::new());
    let inputs = &servers.topics.inputs;
    if let Some(lack) = servers.topics.lack(sink).filter(|_| inputs.is_empty()) {
        return Err(lack.into());
    }
    let mut each = Vec::new();
    for input in inputs {
        let first = match from {
            Place::Time { unix_ms } => servers.pulsar().start_at(&input.partition, unix_ms)?,
            Place::Committed => servers
                .standing(sink, input)?
                .standing
                .done
                .map_or(Position::EARLIEST, Position::next),
            Place::Latest => continue,
            Place::Earliest | Place::Offset(_) => Position::EARLIEST,
        };
        let mut found = Vec::new();
        servers.each_record(sink, input, (first, Position::LATEST), |id, record| {
            let (topic, message_id) = (input.route.input.to_string(), id.text(input.number));
            let bad = record.as_ref().err().map(|bad| {
                Bad::new(
                    bad.cause.clone(),
                    &input.route.settings.errors,
                    input.route.dead_letter_topic(),
                    "sink",
                )
            });
            let record = record.ok().map(|(record, partition)| show(input, record, partition));
            found.push(PreviewedMessage { topic, message_id, record, bad });
            Ok(if found.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        each.extend((!found.is_empty()).then(|| found.into_iter()));
        if each.len() == count {
            break;
        }
    }
    for _ in 0..count {
        shown.extend(each.iter_mut().filter_map(Iterator::next));
    }
    shown.truncate(count);
    Ok(shown)
}

fn show(input: &Input, record: &OwnedRecord, target_partition: Option<i32>) -> ShownRecord {
    let json = |bytes: &Option<Vec<u8>>| payload_as_json(bytes.as_deref(), None);
    let header = |(name, value): &(Vec<u8>, _)| (String::from_utf8_lossy(name).into(), json(value));
    ShownRecord {
        target: input.route.kafka_topic.clone(),
        target_partition,
        key: json(&record.key),
        value: json(&record.value),
        timestamp: record.timestamp_ms.map(time_text),
        headers: record.headers.iter().map(header).collect(),
    }
}
