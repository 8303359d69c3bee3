//! Which letters were sent or dropped. Pulsar deletes a closed letter, so each decision is a
//! message of its own, in a topic beside the letters'.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::commands::late::{producer_name, write_error};
use crate::commands::servers::Servers;
use crate::commands::{RecordId, Result};
use crate::config::Connector;
use crate::model::{Key, Message, Properties, TopicName};
use crate::pulsar::Writer;
use crate::wire::Compression;

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Sent,
    Dropped,
}

/// A message's payload, as JSON. It is stored, so its form never changes within a version.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Closing {
    version: u32,
    decision: Decision,
    #[serde(flatten)]
    record: RecordId,
    /// The letter is still open for a file that has been given another target.
    target: String,
}

impl Closing {
    fn parse(payload: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let foreign = |_| "a message that is no decision on a dead letter".to_owned();
        match serde_json::from_slice::<Head>(payload).map_err(foreign)?.version {
            VERSION => serde_json::from_slice(payload).map_err(foreign),
            other => Err(format!("a decision of format {other}. Use the release that wrote it")),
        }
    }
}

fn topic_beside(letters: &TopicName) -> TopicName {
    TopicName { name: format!("{}__closed", letters.name), ..letters.clone() }
}

/// The decisions of one connector on the letters of one topic.
#[derive(Default)]
pub struct Closed(HashMap<RecordId, Decision>);

impl Closed {
    pub fn read(connector: &Connector, servers: &Servers, letters: &TopicName) -> Result<Self> {
        let (topic, mut closed) = (topic_beside(letters), Self::default());
        servers.each_message(
            &servers.pulsar.partitions(&topic)?.unwrap_or_default(),
            |message, _| {
                let closing = Closing::parse(message.payload.as_deref().unwrap_or_default());
                let Closing { decision, record, target, .. } =
                    closing.map_err(|what| format!("{topic} holds {what}"))?;
                if connector.target_of(&record.topic).is_ok_and(|it| it.to_string() == target) {
                    closed.0.insert(record, decision);
                }
                Ok(())
            },
        )?;
        Ok(closed)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn records(&self) -> impl Iterator<Item = &RecordId> {
        self.0.keys()
    }

    pub fn decision_on(&self, record: &RecordId) -> Option<Decision> {
        self.0.get(record).copied()
    }
}

/// While it is open, no other command of this connector closes letters of its topic.
pub struct Closer<'a> {
    connector: &'a Connector,
    topic: TopicName,
    writer: Writer,
}

impl<'a> Closer<'a> {
    pub fn open(connector: &'a Connector, servers: &Servers, letters: &TopicName) -> Result<Self> {
        let topic = topic_beside(letters);
        let open = || {
            let first = servers.pulsar.keep(&topic)?[..1].to_vec();
            servers.pulsar.writer(first, &producer_name(connector), None)
        };
        let writer = open().map_err(|error| write_error(&error, &topic, None))?;
        Ok(Self { connector, topic, writer })
    }

    /// Returns once the decisions are stored.
    pub fn close<'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r RecordId>,
        decision: Decision,
    ) -> Result<()> {
        let failed = |error| write_error(&error, &self.topic, None);
        for record in records {
            let target = self.connector.target_of(&record.topic)?.to_string();
            let closing = Closing { version: VERSION, decision, record: record.clone(), target };
            let payload = serde_json::to_vec(&closing).expect("it has only text and numbers");
            let message = Message {
                key: Key::Absent,
                payload: Some(&payload),
                properties: &Properties::default(),
                event_time_ms: None,
                schema: None,
            };
            self.writer.send(0, &message, Compression::None).map_err(failed)?;
        }
        self.writer.flush().map_err(failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_a_later_one_is_refused() {
        let stored = r#"{"version":1,"decision":"dropped","topic":"t","partition":2,"offset":3,"timestamp":4,"target":"persistent://a/b/c"}"#;
        let record = RecordId { topic: "t".into(), partition: 2, offset: 3, timestamp: 4 };
        let target = "persistent://a/b/c".into();
        let closing = Closing { version: VERSION, decision: Decision::Dropped, record, target };
        assert_eq!(serde_json::to_string(&closing).unwrap(), stored);
        assert_eq!(Closing::parse(stored.as_bytes()), Ok(closing));
        assert!(Closing::parse(br#"{"version":2}"#).unwrap_err().contains("format 2"));
    }
}
