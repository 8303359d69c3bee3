//! What the first records would become. Nothing is sent, committed or joined.

mod sample;
mod targets;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use self::targets::Targets;
use super::convert::{Converters, UnlessBad, settled};
use super::kafka::Kafka;
use super::servers::Servers;
use super::{Place, Result};
use crate::config::Connector;
use crate::model::{BadRecord, ErrorPolicy, Message, Messages, Record, TopicName};
use crate::runtime::echo::{Echo, source_loop};
use crate::table::{OperatorSettings, Preview};

/// One Kafka record, and what comes of it.
#[derive(Serialize, Default)]
pub struct Previewed {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub messages: Vec<Shown>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad: Option<Bad>,
    /// `restore --native` wrote it from the target, so it is not copied back.
    pub restored: bool,
    /// The same for its mirror.
    pub mirrored: bool,
}

#[derive(Serialize)]
pub struct Bad {
    pub cause: String,
    /// What the error policy does about it.
    pub fate: String,
}

#[derive(Serialize)]
pub struct Shown {
    pub target: String,
    /// `None` where the target has no partitions, or their number is not known.
    pub target_partition: Option<u32>,
    pub key: Box<RawValue>,
    pub value: Box<RawValue>,
    pub schema: ShownSchema,
    pub event_time: Option<String>,
    pub properties: Map<String, Value>,
}

#[derive(Serialize)]
pub struct ShownSchema {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub name: Option<String>,
}

pub fn preview(connector: &Connector, from: Place, count: usize) -> Result<Vec<Previewed>> {
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    let mut partitions = kafka.partitions()?;
    let inputs = connector.inputs();
    let tables = if connector.table.is_some() { inputs.names() } else { &[] };
    partitions.sort_by_key(|it| tables.iter().position(|table| *table == it.at.topic));

    let registry = servers.registry.clone();
    let mut maker = match &connector.table {
        None => Maker::Bridge(Converters::new(connector, registry).into()),
        Some(plan) => Maker::Table(Preview::new(plan, registry.map(|it| it.lookups()))?.into()),
    };
    let mut targets = Targets::new(connector, &servers.pulsar, &partitions);
    let mut preview = |record: &Record| {
        let (topic, partition, offset) = (record.topic.to_owned(), record.partition, record.offset);
        let blank = Previewed { topic, partition, offset, ..Previewed::default() };
        let stop = |cause| Some(Bad::new(cause, &ErrorPolicy::Stop, None, "connector"));
        match Echo::of(connector, record) {
            Some(Echo::Restored { .. }) => return Ok(Previewed { restored: true, ..blank }),
            Some(Echo::Mirrored(_)) => return Ok(Previewed { mirrored: true, ..blank }),
            Some(Echo::Looped(_)) => {
                let cause = source_loop(&connector.target_of(record.topic)?);
                return Ok(Previewed { bad: stop(cause), ..blank });
            }
            None => {}
        }
        let mut shown = Vec::new();
        let made = maker.make(record, |message| shown.push(show(&mut targets, record, message)))?;
        let shown: Vec<_> = shown.into_iter().collect::<Result<_>>()?;
        let is_unsendable_result = made.is_ok() && is_join(connector);
        Ok(match made.and_then(|()| shown.into_iter().collect()) {
            Ok(messages) => Previewed { messages, ..blank },
            Err(bad) if is_unsendable_result => Previewed { bad: stop(bad.cause), ..blank },
            Err(BadRecord { cause, .. }) => {
                let (policy, letters) = (
                    &connector.settings_of(record.topic).errors,
                    connector.dead_letter_topic_of(record.topic)?,
                );
                Previewed { bad: Some(Bad::new(cause, policy, letters, "connector")), ..blank }
            }
        })
    };
    let sample = sample::oldest(&kafka, &partitions, from, count)?;
    sample.iter().map(|sampled| sampled.with_record(&mut preview)).collect()
}

/// What makes messages of records.
enum Maker<'a> {
    Bridge(Box<Converters<'a>>),
    Table(Box<Preview>),
}

impl Maker<'_> {
    fn make(&mut self, record: &Record, mut sink: impl FnMut(Message)) -> Result<UnlessBad<()>> {
        match self {
            Self::Table(table) => settled(|| table.push(record, &mut sink)),
            Self::Bridge(converters) => converters.convert(record, |mut messages| {
                (0..messages.len()).for_each(|index| sink(messages.get(index)));
            }),
        }
    }
}

fn show(targets: &mut Targets, record: &Record, message: Message) -> Result<UnlessBad<Shown>> {
    if let Err(bad) = targets.check_size(record, &message) {
        return Ok(Err(bad));
    }
    let (target, target_partition) = targets.destination(record, &message)?;
    let (key, value) = message.to_json()?;
    let time = |unix_ms: u64| {
        let time = jiff::Timestamp::from_millisecond(unix_ms.cast_signed());
        time.map_or(unix_ms.to_string(), |it| it.to_string())
    };
    let properties = message.properties.iter().map(|(name, value)| (name.into(), value.into()));
    Ok(Ok(Shown {
        target: target.to_string(),
        target_partition,
        key,
        value,
        schema: ShownSchema {
            kind: message.schema.map_or("BYTES", |schema| schema.kind.java_name()),
            name: message.schema.map(|schema| schema.name.clone()),
        },
        event_time: message.event_time_ms.map(time),
        properties: properties.collect(),
    }))
}

fn is_join(connector: &Connector) -> bool {
    connector
        .table
        .as_ref()
        .is_some_and(|it| matches!(it.settings.operator, OperatorSettings::Join(_)))
}

impl Bad {
    /// `whole` is what would stop.
    pub fn new(
        cause: String,
        policy: &ErrorPolicy,
        letters: Option<TopicName>,
        whole: &str,
    ) -> Self {
        let fate = match (policy, letters) {
            (ErrorPolicy::DeadLetter(_), Some(topic)) => format!("goes to {topic}"),
            (ErrorPolicy::Skip, _) => "is skipped".into(),
            (ErrorPolicy::Pause, _) => "pauses its partition".into(),
            _ => format!("stops the {whole}"),
        };
        Self { cause, fate }
    }
}
