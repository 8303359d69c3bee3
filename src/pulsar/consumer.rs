//! One exclusive consumer of one partition, on one connection.

use std::time::Duration;

use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::{InitialPosition, SubType};
use pulsar::proto::{self, BaseCommand, CommandSubscribe, MessageIdData};

use super::connection::Connection;
use super::reader::Position;
use super::{Error, ServerError};
use crate::model::TopicName;
use crate::wire::frame::{command, encode_command};

/// A new subscription starts at the earliest message. The topic is never created.
pub fn durable(subscription: &str) -> CommandSubscribe {
    CommandSubscribe {
        subscription: subscription.into(),
        sub_type: SubType::Exclusive as i32,
        consumer_name: Some("kafka2pulsar".into()),
        initial_position: Some(InitialPosition::Earliest as i32),
        force_topic_creation: Some(false),
        ..Default::default()
    }
}

/// A reader's subscription, which goes when its consumer does.
pub fn passing(subscription: &str, from: Position) -> CommandSubscribe {
    let start_message_id = Some(from.wire());
    CommandSubscribe { durable: Some(false), start_message_id, ..durable(subscription) }
}

/// A reader's that starts `age` ago. If the broker's search fails, it starts at the earliest.
pub fn rolled_back(subscription: &str, age: Duration) -> CommandSubscribe {
    // The broker counts back in signed milliseconds.
    let seconds = age.as_millis().div_ceil(1000).clamp(1, u32::MAX.into()) as u64;
    let request = passing(subscription, Position::EARLIEST);
    CommandSubscribe { start_message_rollback_duration_sec: Some(seconds), ..request }
}

pub fn reader_name() -> String {
    format!("kafka2pulsar-reader-{}", uuid::Uuid::new_v4().simple())
}

/// Whether the subscription has a consumer. A topic's limit on consumers gives the same code.
pub fn is_in_use(error: &Error) -> bool {
    error.code() == Some(ServerError::ConsumerBusy) && !error.says("max consumers")
}

/// It closes when dropped, as the work that it serves may be cancelled.
pub struct Consumer {
    pub connection: Connection,
    pub id: u64,
    is_closed: bool,
}

impl Consumer {
    pub async fn subscribe(
        connection: Connection,
        partition: &TopicName,
        request: CommandSubscribe,
    ) -> Result<Self, Error> {
        let consumer = Self { id: connection.new_id(), connection, is_closed: false };
        let (topic, consumer_id) = (partition.to_string(), consumer.id);
        let request = |request_id| {
            let asked = CommandSubscribe { topic, consumer_id, request_id, ..request };
            command!(Subscribe, subscribe: asked)
        };
        consumer.connection.request(request).await.map(|_| consumer)
    }

    /// The partition's last entry, and the last that this subscription has wholly behind it.
    pub async fn last_and_done(&self) -> Result<(Position, Option<Position>), Error> {
        let request = |request_id| {
            let asked = proto::CommandGetLastMessageId { consumer_id: self.id, request_id };
            command!(GetLastMessageId, get_last_message_id: asked)
        };
        let reply = self.connection.request(request).await?.get_last_message_id_response;
        let reply = reply.ok_or_else(|| self.connection.unexpected())?;
        let done = reply.consumer_mark_delete_position.as_ref().map(Position::from_wire);
        Ok((Position::from_wire(&reply.last_message_id), done))
    }

    pub async fn acknowledge(
        &self,
        how: AckType,
        message_id: Vec<MessageIdData>,
    ) -> Result<(), Error> {
        let request = |request_id| {
            command!(Ack, ack: proto::CommandAck {
                consumer_id: self.id,
                ack_type: how as i32,
                message_id,
                request_id: Some(request_id),
                ..Default::default()
            })
        };
        let reply = self.connection.request(request).await?.ack_response;
        let reply = reply.ok_or_else(|| self.connection.unexpected())?;
        let refusal = |code| Error::server(self.connection.broker(), code, reply.message());
        reply.error.map(refusal).map_or(Ok(()), Err)
    }

    fn closing(&self, request_id: u64) -> BaseCommand {
        self.connection.stop_listening(self.id);
        let asked = proto::CommandCloseConsumer { consumer_id: self.id, request_id };
        command!(CloseConsumer, close_consumer: asked)
    }

    pub async fn close(&mut self) -> Result<(), Error> {
        self.is_closed = true;
        self.connection.request(|request_id| self.closing(request_id)).await.map(drop)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.is_closed {
            self.connection.send(encode_command(&self.closing(self.connection.new_id())));
        }
    }
}
