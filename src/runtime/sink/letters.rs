//! A sink's dead letters, which go to Pulsar.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::Input;
use crate::convert::message::property;
use crate::model::{BadRecord, Message, Properties, TopicName};
use crate::pulsar::reader::Session;
use crate::pulsar::{Error, Writer};
use crate::sink::Taken;
use crate::wire::Compression;

const OWN: [&str; 5] = [
    property::PULSAR_TOPIC,
    property::PULSAR_MESSAGE_ID,
    property::PULSAR_ERROR,
    property::PULSAR_ERROR_CAUSE,
    property::PULSAR_SCHEMA_VERSION,
];

pub struct Letters {
    session: Session,
    writers: HashMap<TopicName, Writer>,
}

impl Letters {
    pub fn new(session: Session) -> Self {
        Self { session, writers: HashMap::new() }
    }

    /// It is stored once [`Self::flush`] returns.
    pub fn send(&mut self, input: &Input, taken: &Taken<'_>, bad: &BadRecord) -> Result<(), Error> {
        let Some(topic) = input.route.dead_letter_topic() else {
            return Err(Error::Refused(format!(
                "{} has no valid dead-letter topic",
                input.route.input
            )));
        };
        let writer = match self.writers.entry(topic) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name = format!("kafka2pulsar-sink-{}", uuid::Uuid::new_v4().simple());
                let writer = self.session.writer(self.session.keep(new.key())?, &name, None)?;
                new.insert(writer)
            }
        };
        let mut properties = Properties::default();
        properties
            .extend(taken.message.properties, |name| OWN.iter().all(|own| own.as_bytes() != name));
        properties.push(property::PULSAR_TOPIC, &input.route.input.to_string());
        properties.push(property::PULSAR_MESSAGE_ID, &taken.id.text(input.number));
        properties.push(property::PULSAR_ERROR, &bad.cause);
        properties.push(property::PULSAR_ERROR_CAUSE, bad.kind);
        if let Some(version) = taken.schema_version {
            properties.push_base64(property::PULSAR_SCHEMA_VERSION, version.as_bytes());
        }
        let partition = input.number.max(0).cast_unsigned() % writer.partitions();
        writer.send(
            partition,
            &Message { properties: &properties, ..taken.message },
            Compression::None,
        )
    }

    /// A writer does not outlast its broker, so none is kept idle.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.writers.drain().try_for_each(|(_, mut writer)| writer.flush())
    }
}
