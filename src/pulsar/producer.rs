//! One opening of a producer on one partition. It never reconnects: what to send again, and under
//! which ids, is for the caller to decide.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pulsar::proto;

use super::connection::Connection;
use super::schemas::{explained, key_values, to_wire};
use super::{Client, Error};
use crate::bridge::Opened;
use crate::model::{Schema, TopicName};
use crate::wire::frame::{Frame, Incoming, command, encode_command};

#[derive(Clone, Debug)]
pub struct ProducerOptions {
    pub topic: TopicName,
    pub name: String,
    pub schema: Option<Arc<Schema>>,
    pub initial_subscription: Option<String>,
    pub properties: BTreeMap<String, String>,
}

/// What the broker says to a producer.
#[derive(Debug)]
pub enum Reply {
    /// The frame with this lowest id is stored.
    Stored(u64),
    /// The frame with this lowest id was dropped, because the broker has stored that id or a
    /// higher one. It says nothing of the frame's other ids.
    Duplicate(u64),
    /// A frame was not stored. Those behind it may be.
    Refused(Error),
    /// The producer is gone, and the fate of its frames in flight is unknown.
    Closed(Error),
}

/// Closes when dropped.
pub struct Producer {
    connection: Connection,
    id: u64,
    name: String,
    last_sequence_id: Option<u64>,
}

impl Producer {
    pub async fn open(
        client: &Client,
        options: &ProducerOptions,
        mut on_reply: impl FnMut(Reply) + Send + 'static,
    ) -> Result<Self, Error> {
        let connection = client.owner_of(&options.topic).await?;
        let id = connection.new_id();
        // Made before the request, so that a failed or cancelled opening is closed too.
        let mut producer =
            Self { connection, id, name: options.name.clone(), last_sequence_id: None };
        let connection = &producer.connection;
        let broker = connection.broker().to_owned();
        connection.listen(id, Box::new(move |heard| on_reply(reply(&broker, heard))))?;

        let request = |request_id| {
            command!(Producer, producer: proto::CommandProducer {
                topic: options.topic.to_string(),
                producer_id: id,
                request_id,
                producer_name: Some(options.name.clone()),
                metadata: key_values(&options.properties),
                schema: options.schema.as_deref().map(to_wire),
                initial_subscription_name: options.initial_subscription.clone(),
                ..Default::default()
            })
        };
        let success = match connection.request(request).await {
            Ok(reply) => reply.producer_success,
            Err(error) => {
                return Err(explained(
                    error,
                    connection,
                    &options.topic,
                    options.schema.as_deref(),
                )
                .await);
            }
        };
        let success = success.ok_or_else(|| connection.unexpected())?;
        producer.last_sequence_id = u64::try_from(success.last_sequence_id()).ok();
        Ok(producer)
    }

    pub fn broker(&self) -> &str {
        self.connection.broker()
    }

    /// What the broker said as it opened.
    pub fn opened(&self) -> Opened {
        Opened {
            id: self.id,
            name: self.name.clone(),
            max_frame_bytes: self.connection.max_message_bytes(),
            last_sequence_id: self.last_sequence_id,
            read_back: None,
        }
    }

    pub fn send(&self, frame: Frame) {
        self.connection.send(frame.bytes);
    }

    /// How long the broker is known to have had what was sent before `sent`.
    pub fn unanswered_for(&self, sent: Instant) -> Duration {
        self.connection.unanswered_for(sent)
    }

    /// Ends the connection, for a broker that answers pings but not frames.
    pub fn abort_connection(&self) {
        self.connection.abort();
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.connection.stop_listening(self.id);
        let close = proto::CommandCloseProducer {
            producer_id: self.id,
            request_id: self.connection.new_id(),
        };
        self.connection.send(encode_command(&command!(CloseProducer, close_producer: close)));
    }
}

fn reply(broker: &str, heard: Result<Incoming, Error>) -> Reply {
    let command = match heard {
        Ok(incoming) => incoming.command,
        Err(error) => return Reply::Closed(error),
    };
    if let Some(receipt) = &command.send_receipt {
        return match &receipt.message_id {
            Some(id) if id.ledger_id == u64::MAX && id.entry_id == u64::MAX => {
                Reply::Duplicate(receipt.sequence_id)
            }
            _ => Reply::Stored(receipt.sequence_id),
        };
    }
    match &command.send_error {
        Some(refusal) => Reply::Refused(Error::server(broker, refusal.error, &refusal.message)),
        None => {
            Reply::Closed(Error::Unreachable(format!("Pulsar at {broker} closed the producer")))
        }
    }
}
