//! One exclusive consumer of one partition, on one connection.

use std::time::Duration;

use pulsar::proto::{self, BaseCommand};

use super::{Position, Session, refusal};
use crate::model::TopicName;
use crate::model::text::shell_word;
use crate::pulsar::Error;
use crate::pulsar::connection::{Connection, Listener};
use crate::wire::frame::{command, encode_command};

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
    /// On a subscription of its own, which goes when it does.
    pub fn for_reader(
        session: &Session,
        topic: &TopicName,
        from: Position,
        compacted: bool,
    ) -> Result<Self, Error> {
        let subscribe = || {
            let role = session.role.get().map_or(String::new(), |role| format!("{role}-"));
            let name = format!("{role}kafka2pulsar-reader-{}", uuid::Uuid::new_v4().simple());
            Self::subscribe(session, topic, &name, Kind::Passing { from, compacted })
        };
        subscribe().or_else(|error| {
            let role = refusal::required_prefix(&error).map(str::to_owned).ok_or(error)?;
            session.role.get_or_init(|| role);
            subscribe()
        })
    }

    /// Never creates the topic.
    pub fn subscribe(
        session: &Session,
        topic: &TopicName,
        subscription: &str,
        kind: Kind,
    ) -> Result<Self, Error> {
        // A reader that has just left counts against the topic's limit for a moment longer.
        let mut pauses = [50, 250, 1000].map(Duration::from_millis).into_iter();
        loop {
            let error = match Self::subscribe_once(session, topic, subscription, kind) {
                Err(error) if refusal::is_subscription_limit(&error) => error,
                outcome => return outcome,
            };
            let Some(pause) = pauses.next() else {
                return Err(Error::Refused(format!(
                    "{error}. Reading it takes one more: raise the limit with `pulsar-admin \
                     topicPolicies set-max-subscriptions-per-topic {} -m N`",
                    shell_word(topic)
                )));
            };
            std::thread::sleep(pause);
        }
    }

    fn subscribe_once(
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
