//! One consumer of one partition, on one connection.

use std::time::Duration;

use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::{InitialPosition, SubType};
use pulsar::proto::{self, BaseCommand, CommandSubscribe, MessageIdData};

use super::connection::{Connection, Listener};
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

/// A sink's, beside any others. Of those with the lowest `priority` number, one gets the messages.
/// A partition of a topic that exists may itself not have been made yet.
pub fn failover(
    subscription: &str,
    partition: &TopicName,
    (name, priority): (&str, i32),
) -> CommandSubscribe {
    CommandSubscribe {
        sub_type: SubType::Failover as i32,
        consumer_name: Some(name.into()),
        priority_level: Some(priority),
        force_topic_creation: Some(partition.split_partition().1.is_some()),
        ..durable(subscription)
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

/// Where a subscription stands in one partition.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub last: Position,
    /// The last entry that it has wholly behind it.
    pub done: Option<Position>,
    /// In entries, each of which may be a batch.
    pub backlog: Option<u64>,
}

impl Standing {
    /// `last` is where the partition ended at some time.
    pub fn has_passed(&self, last: Position) -> bool {
        last.entry < 0 || self.done >= Some(last)
    }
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
        Self::listening(connection, partition, request, Box::new(drop)).await
    }

    /// `listener` also hears what the broker says before it answers.
    pub async fn listening(
        connection: Connection,
        partition: &TopicName,
        request: CommandSubscribe,
        listener: Listener,
    ) -> Result<Self, Error> {
        let consumer = Self { id: connection.new_id(), connection, is_closed: false };
        consumer.connection.listen(consumer.id, listener)?;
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

    pub fn permit(&self, message_permits: u32) {
        let flow = proto::CommandFlow { consumer_id: self.id, message_permits };
        self.connection.send(encode_command(&command!(Flow, flow: flow)));
    }

    /// How many entries lie ahead, if the broker says.
    pub async fn backlog(&self) -> Option<u64> {
        let request = |request_id| {
            let asked = proto::CommandConsumerStats { consumer_id: self.id, request_id };
            command!(ConsumerStats, consumer_stats: asked)
        };
        self.connection.request(request).await.ok()?.consumer_stats_response?.msg_backlog
    }

    pub async fn standing(&self) -> Result<Standing, Error> {
        let (last, done) = self.last_and_done().await?;
        let mut standing = Standing { last, done, backlog: Some(0) };
        if !standing.has_passed(last) {
            standing.backlog = self.backlog().await.map(|entries| entries.max(1));
        }
        Ok(standing)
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
