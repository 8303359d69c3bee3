//! A [`Consumer`] whose calls block.

use std::sync::mpsc;
use std::time::Duration;

use pulsar::proto::command_ack::AckType;
use pulsar::proto::{self, BaseCommand, CommandSubscribe};
use tokio::runtime::Handle;

use super::{Position, ReadOptions, Session, refusal, retrying};
use crate::model::text::shell_word;
use crate::model::{Backoff, TopicName};
use crate::pulsar::Error;
use crate::pulsar::consumer::{Consumer, Standing, passing, reader_name, rolled_back};
use crate::wire::frame::Incoming;

pub(super) struct BlockingConsumer {
    runtime: Handle,
    pub inner: Consumer,
}

impl Session {
    /// On a subscription of its own, which goes when it does.
    pub(super) fn subscribe_reader(
        &self,
        topic: &TopicName,
        options: ReadOptions,
    ) -> Result<BlockingConsumer, Error> {
        let read_compacted = Some(options.compacted);
        self.subscribe_unnamed(
            topic,
            CommandSubscribe { read_compacted, ..passing("", options.from) },
        )
    }

    /// Where to read from for what was published from about `unix_ms` on.
    pub fn start_at(&self, topic: &TopicName, unix_ms: i64) -> Result<Position, Error> {
        let age = || {
            let millis = jiff::Timestamp::now().as_millisecond().saturating_sub(unix_ms);
            Duration::from_millis(millis.max(0).unsigned_abs())
        };
        let (_, behind) =
            retrying(|| self.subscribe_unnamed(topic, rolled_back("", age()))?.last_and_done())?;
        Ok(behind.map_or(Position::EARLIEST, Position::next))
    }

    fn subscribe_unnamed(
        &self,
        topic: &TopicName,
        request: CommandSubscribe,
    ) -> Result<BlockingConsumer, Error> {
        let subscribe = || {
            let role = self.role.get().map_or(String::new(), |role| format!("{role}-"));
            let subscription = role + &reader_name();
            self.subscribe(topic, &CommandSubscribe { subscription, ..request.clone() })
        };
        subscribe().or_else(|error| {
            let role = refusal::required_prefix(&error).map(str::to_owned).ok_or(error)?;
            self.role.get_or_init(|| role);
            subscribe()
        })
    }

    pub(super) fn subscribe(
        &self,
        topic: &TopicName,
        request: &CommandSubscribe,
    ) -> Result<BlockingConsumer, Error> {
        let attempt = async || {
            Consumer::subscribe(self.client.owner_of(topic).await?, topic, request.clone()).await
        };
        // A reader that has just left counts against the topic's limit for a moment longer.
        let mut pauses = (1..=5).map(|failures| Backoff::default().delay_after(failures));
        loop {
            let error = match self.runtime.block_on(attempt()) {
                Err(error) if refusal::is_subscription_limit(&error) => error,
                outcome => {
                    return Ok(BlockingConsumer { runtime: self.runtime.clone(), inner: outcome? });
                }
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
}

impl BlockingConsumer {
    /// `build` is given the ids of the consumer and of the request.
    pub fn request(
        &self,
        build: impl FnOnce(u64, u64) -> BaseCommand,
    ) -> Result<Box<BaseCommand>, Error> {
        self.runtime.block_on(self.inner.connection.request(|id| build(self.inner.id, id)))
    }

    pub fn acknowledge(&self, how: AckType, ids: Vec<proto::MessageIdData>) -> Result<(), Error> {
        self.runtime.block_on(self.inner.acknowledge(how, ids))
    }

    pub fn permit(&self, permits: u32) {
        self.inner.permit(permits);
    }

    pub fn standing(&self) -> Result<Standing, Error> {
        self.runtime.block_on(self.inner.standing())
    }

    /// What the broker sends from now on: each message's command, or `None` as it closes us.
    pub fn deliveries(
        &self,
    ) -> Result<mpsc::Receiver<Result<Option<proto::CommandMessage>, Error>>, Error> {
        let (sender, deliveries) = mpsc::channel();
        let listener = move |frame: Result<Incoming, Error>| {
            drop(sender.send(frame.map(|it| it.command.message)))
        };
        self.inner.connection.listen(self.inner.id, Box::new(listener)).map(|()| deliveries)
    }

    pub fn last_and_done(&self) -> Result<(Position, Option<Position>), Error> {
        self.runtime.block_on(self.inner.last_and_done())
    }

    /// How many entries lie ahead, if the broker says.
    pub fn backlog(&self) -> Option<u64> {
        self.runtime.block_on(self.inner.backlog())
    }
}

impl Drop for BlockingConsumer {
    fn drop(&mut self) {
        // A broker that does not hear this closes the consumer with the connection.
        let _ = self.runtime.block_on(self.inner.close());
    }
}
