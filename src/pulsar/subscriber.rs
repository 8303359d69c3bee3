//! A sink's consumer of one partition. It never reconnects: that is for the caller to decide.

use bytes::Bytes;
use pulsar::proto::command_ack::AckType;

use super::consumer::{Consumer, Standing, failover, is_in_use};
use super::reader::Position;
use super::{Client, Error, ServerError};
use crate::model::TopicName;
use crate::model::text::shell_word;
use crate::wire::frame::Incoming;

/// What the broker says to a consumer.
pub enum Heard {
    /// With the bits of a batch's messages that are not acknowledged, or none for all.
    Entry(Position, Vec<i64>, Bytes),
    Active(bool),
    Closed(Error),
}

/// Closes when dropped.
pub struct Subscriber(Consumer);

impl Subscriber {
    /// `consumer` is a name and a priority. What only time can cure is an [`Error::Unreachable`].
    pub async fn open(
        client: &Client,
        (partition, subscription): (&TopicName, &str),
        consumer: (&str, i32),
        mut on_heard: impl FnMut(Heard) + Send + 'static,
    ) -> Result<Self, Error> {
        let (connection, topic) = (client.owner_of(partition).await?, partition.clone());
        let listener = move |frame| heard(&topic, frame).into_iter().for_each(&mut on_heard);
        let request = failover(subscription, partition, consumer);
        let opened = Consumer::listening(connection, partition, request, Box::new(listener)).await;
        opened.map(Self).map_err(|error| match error.code() {
            _ if is_in_use(&error) => Error::Unreachable(held_by_another(partition, subscription)),
            Some(ServerError::TopicNotFound) => {
                Error::Unreachable(format!("Pulsar has no topic {partition}"))
            }
            _ if error.is_denial() => Error::Refused(format!(
                "cannot read {partition}: {error}. Grant the right: pulsar-admin topics \
                 grant-permission --actions consume --role ROLE {}",
                shell_word(partition.split_partition().0)
            )),
            _ if error.is_retriable() || error.says("same name already exists") => {
                Error::Unreachable(format!("cannot read {partition}: {error}"))
            }
            _ => Error::Refused(format!(
                "cannot read {partition} as subscription {subscription}: {error}"
            )),
        })
    }

    pub fn permit(&self, permits: u32) {
        self.0.permit(permits);
    }

    /// That entry, and all before it.
    pub async fn acknowledge(&self, through: Position) -> Result<(), Error> {
        self.0.acknowledge(AckType::Cumulative, vec![through.wire()]).await
    }

    pub async fn standing(&self) -> Result<Standing, Error> {
        self.0.standing().await
    }
}

pub(super) fn held_by_another(partition: &TopicName, subscription: &str) -> String {
    format!(
        "subscription {subscription} of {partition} has a consumer of another type, such as the Java \
         sink. Stop that one, and do not delete it: that would delete the subscription"
    )
}

fn heard(partition: &TopicName, frame: Result<Incoming, Error>) -> Option<Heard> {
    let Incoming { command, body } = match frame {
        Ok(incoming) => incoming,
        Err(error) => return Some(Heard::Closed(error)),
    };
    if let Some(message) = command.message {
        return Some(Heard::Entry(Position::from_wire(&message.message_id), message.ack_set, body));
    }
    let closed =
        || Heard::Closed(Error::Unreachable(format!("Pulsar closed our consumer of {partition}")));
    let change = command.active_consumer_change.map(|it| Heard::Active(it.is_active()));
    change.or_else(|| command.close_consumer.map(|_| closed()))
}
