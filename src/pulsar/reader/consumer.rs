//! One exclusive consumer of one partition, on one connection.

use pulsar::proto::{self, BaseCommand};

use super::{Position, Session};
use crate::pulsar::connection::{Connection, Listener};
use crate::pulsar::frame::{command, encode_command};
use crate::pulsar::{Error, TopicName};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Its subscription goes when it does.
    Passing { from: Position, compacted: bool },
    /// A new subscription starts at the earliest message.
    Durable,
}

pub(super) struct Consumer {
    session: Session,
    connection: Connection,
    pub id: u64,
}

impl Consumer {
    /// Never creates the topic.
    pub fn subscribe(
        session: &Session,
        topic: &TopicName,
        subscription: &str,
        kind: Kind,
    ) -> Result<Self, Error> {
        let connection = session.runtime.block_on(session.client.owner_of(topic))?;
        let consumer = Self { session: session.clone(), id: connection.new_id(), connection };
        let (start_message_id, read_compacted) = match kind {
            Kind::Passing { from, compacted } => (Some(from.wire()), Some(compacted)),
            Kind::Durable => (None, None),
        };
        consumer.request(|request_id| {
            command!(Subscribe, subscribe: proto::CommandSubscribe {
                topic: topic.to_string(),
                subscription: subscription.to_owned(),
                sub_type: proto::command_subscribe::SubType::Exclusive as i32,
                consumer_id: consumer.id,
                request_id,
                consumer_name: Some("kafka2pulsar".into()),
                durable: Some(matches!(kind, Kind::Durable)),
                start_message_id,
                read_compacted,
                initial_position: Some(proto::command_subscribe::InitialPosition::Earliest as i32),
                force_topic_creation: Some(false),
                ..Default::default()
            })
        })?;
        Ok(consumer)
    }

    pub fn request(
        &self,
        build: impl FnOnce(u64) -> BaseCommand,
    ) -> Result<Box<BaseCommand>, Error> {
        self.session.runtime.block_on(self.connection.request(build))
    }

    pub fn listen(&self, listener: Listener) -> Result<(), Error> {
        self.connection.listen(self.id, listener)
    }

    pub fn permit(&self, message_permits: u32) {
        let flow = proto::CommandFlow { consumer_id: self.id, message_permits };
        self.connection.send(encode_command(&command!(Flow, flow: flow)));
    }

    /// The partition's last entry, and the last that this subscription has wholly behind it.
    pub fn last_and_done(&self) -> Result<(Position, Option<Position>), Error> {
        let reply = self.request(|request_id| {
            let asked = proto::CommandGetLastMessageId { consumer_id: self.id, request_id };
            command!(GetLastMessageId, get_last_message_id: asked)
        })?;
        let reply =
            reply.get_last_message_id_response.ok_or_else(|| self.connection.unexpected())?;
        let done = reply.consumer_mark_delete_position.as_ref().map(Position::from_wire);
        Ok((Position::from_wire(&reply.last_message_id), done))
    }

    /// How many entries lie ahead, if the broker says.
    pub fn backlog(&self) -> Option<u64> {
        let reply = self.request(|request_id| {
            let asked = proto::CommandConsumerStats { consumer_id: self.id, request_id };
            command!(ConsumerStats, consumer_stats: asked)
        });
        reply.ok()?.consumer_stats_response?.msg_backlog
    }

    pub fn acknowledge(
        &self,
        how: proto::command_ack::AckType,
        entries: impl IntoIterator<Item = Position>,
    ) -> Result<(), Error> {
        let reply = self.request(|request_id| {
            command!(Ack, ack: proto::CommandAck {
                consumer_id: self.id,
                ack_type: how as i32,
                message_id: entries.into_iter().map(Position::wire).collect(),
                request_id: Some(request_id),
                ..Default::default()
            })
        })?;
        let reply = reply.ack_response.ok_or_else(|| self.connection.unexpected())?;
        let refusal = |code| Error::server(self.connection.broker(), code, reply.message());
        reply.error.map(refusal).map_or(Ok(()), Err)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.connection.stop_listening(self.id);
        // A broker that does not hear this closes the consumer with the connection.
        let _ = self.request(|request_id| {
            let close = proto::CommandCloseConsumer { consumer_id: self.id, request_id };
            command!(CloseConsumer, close_consumer: close)
        });
    }
}
