//! The worker's dealings with Pulsar's producers: schema versions and receipts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slotmap::SecondaryMap;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::events::{Event, Task};
use super::read_back::read_back;
use super::{UNFINISHED, Worker};
use crate::bridge::{self, Failure, Opened, Output, ProducerId, ProducerName, Receipt, TargetId};
use crate::model::{Backoff, ErrorClass, RunError, Schema, TopicName};
use crate::pulsar::{self, Client, Producer, ProducerOptions, Reply, ServerError};
use crate::runtime::waits::Operation;
use crate::wire::SchemaVersion;

/// A frame that the broker has not read yet is worth a word after this long.
const THROTTLED_RECEIPT: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct Producers {
    opening: SecondaryMap<ProducerId, (TargetId, Task)>,
    pub open: SecondaryMap<ProducerId, (TargetId, Producer)>,
    /// When a receipt was last found to be late.
    late_at: Option<Instant>,
}

impl Producers {
    pub fn close(&mut self, id: ProducerId) {
        self.opening.remove(id);
        self.open.remove(id);
    }
}

impl Worker<'_> {
    pub(super) fn open(
        &mut self,
        id: ProducerId,
        (target_id, index): (TargetId, u32),
        name: ProducerName,
        delay: Duration,
        read_back_above: Option<u64>,
    ) {
        let (group, generation) = (&self.run.source.group_id, name.generation);
        let name = match name.lane_of.and_then(|partition| self.inputs.by_id.get(partition)) {
            Some(input) => {
                format!("{group}/{}/{}/{generation}", input.at.topic, input.at.partition)
            }
            None => format!("{group}/{generation}"),
        };
        let target = &self.targets[target_id.0];
        let mut options = ProducerOptions {
            topic: target.partition(index),
            name,
            schema: target.opening_schema.clone(),
            initial_subscription: target.settings.producer.initial_subscription.clone(),
            properties: target.settings.producer.properties.clone(),
        };
        let may_borrow_schema = target.output == Output::Target && self.learns_schemas(target_id);
        let (client, sender) = (self.pulsar.clone(), self.sender.clone());
        let on_reply = move |reply| sender.send(Event::Replied(id, reply));
        let (session, setup) = (self.session.clone(), target.setup.clone());
        let task = self.sender.spawn(async move {
            pause(delay).await;
            let opened = async {
                let partition = options.topic.clone();
                let opening = open(&client, &mut options, may_borrow_schema, on_reply);
                let producer = setup.around_opening(partition, opening).await?;
                let mut opened = producer.opened();
                if let Some(above) =
                    read_back_above.filter(|it| opened.last_sequence_id > Some(*it))
                {
                    let (topic, name) = (options.topic.clone(), options.name.clone());
                    let reading = spawn_blocking(move || read_back(&session, &topic, &name, above));
                    opened.read_back = Some(reading.await.expect("reading back does not panic")?);
                }
                Ok((producer, opened))
            };
            let opened = opened.await;
            Event::Opened(id, options.schema, opened)
        });
        self.producers.opening.insert(id, (target_id, task));
    }

    /// Whether only records show which schemas a target gets.
    pub(super) fn learns_schemas(&self, target: TargetId) -> bool {
        self.run.connector.table.is_some()
            || self.targets[target.0].settings.formats.fixed_schema().is_none()
    }

    pub(super) fn opened(
        &mut self,
        id: ProducerId,
        schema: Option<Arc<Schema>>,
        opened: Result<(Producer, Opened), pulsar::Error>,
    ) {
        let Some((target_id, _)) = self.producers.opening.remove(id) else { return };
        let target = &mut self.targets[target_id.0];
        let refusal = match opened {
            Ok((producer, opened)) => {
                if target.setup.was_deleted() && self.bridge.has_written(target_id) {
                    self.run.fall_short(format!("{} was deleted during the copy", target.topic));
                }
                target.suggest_schema(schema);
                self.producers.open.insert(id, (target_id, producer));
                return self.tell(bridge::Event::Opened(id, opened));
            }
            Err(refusal) => refusal,
        };
        let mut error = RunError::pulsar(&refusal, &target.topic, schema.as_deref());
        if refusal.is_about_schema() && target.pauses() {
            error.class = ErrorClass::Retry;
            self.pause_at_schema(target_id, schema, &error);
        }
        self.on_error(Operation::Producers(target_id), error);
        self.tell(bridge::Event::Failed(id, Failure::Closed));
    }

    pub(super) fn replied(&mut self, id: ProducerId, reply: Reply) {
        // While it opens, a producer hears of nothing but its end.
        if self.producers.opening.remove(id).is_some() {
            return self.tell(bridge::Event::Failed(id, Failure::Closed));
        }
        let receipt = |receipt| bridge::Event::Receipt(id, receipt);
        match reply {
            Reply::Stored(sequence_id) => self.tell(receipt(Receipt::Stored(sequence_id))),
            Reply::Duplicate(sequence_id) => self.tell(receipt(Receipt::Duplicate(sequence_id))),
            Reply::Refused(error) if error.is_about_size() => {
                self.lose_producer(id, Failure::TooLarge, error)
            }
            // After a failed write the broker fences the topic, and stores nothing behind it.
            Reply::Refused(error) if error.code() != Some(ServerError::PersistenceError) => {
                self.lose_producer(id, Failure::Refused, error);
            }
            Reply::Refused(error) | Reply::Closed(error) => {
                self.lose_producer(id, Failure::Closed, error)
            }
        }
    }

    fn lose_producer(&mut self, id: ProducerId, failure: Failure, error: pulsar::Error) {
        let Some(&(target_id, _)) = self.producers.open.get(id) else { return };
        let target = &mut self.targets[target_id.0];
        if failure != Failure::TooLarge {
            (target.registering, target.count_at) = (None, Instant::now());
        }
        if self.ending_since.is_some() && self.bridge.has_unconfirmed(id) && !self.catch_up.is_met {
            self.failure.get_or_insert_with(|| RunError::stop(format!("{UNFINISHED}: {error}")));
        }
        let error = RunError::pulsar(&error, &target.topic, None);
        self.monitor.reconnected();
        self.tell(bridge::Event::Failed(id, failure));
        self.on_error(Operation::Producers(target_id), error);
    }

    /// Asks for the schema's version, or gives the reason why the target has just refused it.
    pub(super) fn register(&mut self, id: TargetId, schema: Arc<Schema>) -> Option<String> {
        let target = &mut self.targets[id.0];
        let refused = target.refused_schemas.iter().position(|it| Arc::ptr_eq(&it.0, &schema));
        if refused.is_none() && target.registering.is_none() {
            let (client, topic) = (self.pulsar.clone(), target.partition(0));
            let delay = Backoff::default().delay_after(target.schema_failures);
            target.registering = Some(self.sender.spawn(async move {
                pause(delay).await;
                let version = client.register_schema(&topic, &schema).await;
                Event::Registered(id, schema, version)
            }));
        }
        Some(target.refused_schemas[refused?].1.clone())
    }

    pub(super) fn registered(
        &mut self,
        id: TargetId,
        schema: Arc<Schema>,
        version: Result<SchemaVersion, pulsar::Error>,
    ) {
        let target = &mut self.targets[id.0];
        if target.registering.take().is_none() {
            return;
        }
        match version.map_err(|error| RunError::pulsar(&error, &target.topic, Some(&schema))) {
            Ok(version) => {
                (target.schema_failures, target.opening_schema) = (0, Some(schema.clone()));
                self.waits.clear(Operation::Schema(id));
                self.tell(bridge::Event::Registered(id, schema, version));
            }
            Err(RunError { class: ErrorClass::Stop, text, .. }) => {
                target.refused_schemas.push((schema, text));
                self.waits.clear(Operation::Schema(id));
            }
            Err(error) => {
                target.schema_failures += 1;
                self.on_error(Operation::Schema(id), error);
            }
        }
    }

    pub(super) fn count_replayed(&mut self) {
        for (id, messages) in self.bridge.take_replayed() {
            if let Some(topic) = self.inputs.topic_of(id) {
                self.monitor.count(topic, |it| it.replayed += messages);
            }
        }
    }

    pub(super) fn watch_producers(&mut self) {
        self.count_replayed();
        let Self { waits, inputs, bridge, producers, targets, .. } = self;
        let is_late = producers.late_at.is_some_and(|at| at.elapsed() < Duration::from_millis(500));
        waits.retain(|operation| match operation {
            Operation::Receipts => is_late,
            Operation::Schema(target) => {
                inputs.writing(target).next().is_some() && targets[target.0].schema_failures > 0
            }
            Operation::Producers(target) => inputs.writing(target).any(|id| !bridge.is_running(id)),
            _ => true,
        });
    }

    pub(super) fn await_receipt(&mut self, id: ProducerId, silence: Duration) {
        let Some((target, producer)) = self.producers.open.get(id) else { return };
        let (broker, topic) = (producer.broker(), &self.targets[target.0].topic);
        let now = Instant::now();
        // If the broker is down, and not just slow to read, the connection ends by itself.
        let is_unread = producer.unanswered_for(now - silence).is_zero();
        let cause = match is_unread {
            true => {
                format!("Pulsar at {broker} is slow to read. {topic} may have a publish rate limit")
            }
            false => unconfirmed(broker, topic),
        };
        if is_unread {
            self.tell(bridge::Event::Throttled(id));
            if silence < THROTTLED_RECEIPT {
                return;
            }
            self.catch_up.see_progress();
        }
        self.producers.late_at = Some(now);
        self.waits.set(Operation::Receipts, cause);
    }

    pub(super) fn time_out(&mut self, id: ProducerId) {
        let Some((target, producer)) = self.producers.open.get(id) else { return };
        let cause = unconfirmed(producer.broker(), &self.targets[target.0].topic);
        producer.abort_connection();
        self.lose_producer(id, Failure::Closed, pulsar::Error::Unreachable(cause));
    }
}

/// Even a sleep of no time would wait for the timer's next tick.
async fn pause(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

fn unconfirmed(broker: &str, topic: &TopicName) -> String {
    format!("Pulsar at {broker} does not confirm what was sent to {topic}")
}

/// While only tombstones have been read, a producer opens with the topic's own schema: they need
/// it, and a topic that enforces it refuses a producer without.
async fn open(
    client: &Client,
    options: &mut ProducerOptions,
    may_borrow_schema: bool,
    on_reply: impl FnMut(Reply) + Clone + Send + 'static,
) -> Result<Producer, pulsar::Error> {
    if may_borrow_schema && options.schema.is_none() {
        options.schema = client.schema(&options.topic, None).await?.map(Arc::new);
    }
    let opened = Producer::open(client, options, on_reply.clone()).await;
    let code = opened.as_ref().err().and_then(pulsar::Error::code);
    if code != Some(ServerError::IncompatibleSchema)
        || options.schema.is_some()
        || !may_borrow_schema
    {
        return opened;
    }
    // Another producer has given the topic its first schema meanwhile.
    options.schema = client.schema(&options.topic, None).await?.map(Arc::new);
    Producer::open(client, options, on_reply).await
}
