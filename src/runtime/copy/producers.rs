//! The worker's dealings with Pulsar's producers: schema versions and receipts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use super::batches::Outlet;
use super::events::Event;
use super::read_back::read_back;
use super::waits::Concern;
use super::{UNFINISHED, Worker};
use crate::bridge::{Failure, Load, ProducerId, ProducerName, ReadBack, Receipt, Side, TargetId};
use crate::model::Backoff;
use crate::model::Schema;
use crate::pulsar::{self, Client, Producer, ProducerOptions, Reply, ServerError};
use crate::runtime::fault::{Fault, Verdict, is_about_size, judge};
use crate::wire::SchemaVersion;

/// A frame that the broker has read and not confirmed is first worth a word, and then ends its
/// connection.
const SLOW_RECEIPT: Duration = Duration::from_secs(5);
const SEND_TIMEOUT: Duration = Duration::from_secs(25);
/// One that it has not read yet is only worth a word, and later.
const THROTTLED_RECEIPT: Duration = Duration::from_secs(40);

pub struct Opened {
    producer: Producer,
    read_back: Option<ReadBack>,
}

impl Worker<'_> {
    pub(super) fn open(
        &mut self,
        id: ProducerId,
        (target_id, index): (TargetId, u32),
        name: ProducerName,
        failures: u32,
        read_back_above: Option<u64>,
    ) {
        let (group, generation) = (&self.crew.source.group_id, name.generation);
        let name = match name.lane_of.and_then(|partition| self.inputs.by_id.get(partition)) {
            Some(input) => {
                format!("{group}/{}/{}/{generation}", input.at.topic, input.at.partition)
            }
            None => format!("{group}/{generation}"),
        };
        let (target, connector) = (&self.batches.targets[target_id.0], &self.crew.connector);
        let mut options = ProducerOptions {
            topic: target.partition(index),
            name,
            schema: target.opening_schema.clone(),
            initial_subscription: connector.producer.initial_subscription.clone(),
            properties: connector.producer.properties.clone(),
        };
        let may_borrow_schema = target.side == Side::Target
            && (connector.table.is_some() || connector.formats.fixed_schema().is_none());
        let (client, post) = (self.pulsar.clone(), self.post.clone());
        let on_reply = move |reply| post.send(Event::Replied(id, reply));
        let session = self.batches.read_back.session.clone();
        let setup = target.setup.clone();
        let task = self.post.spawn(async move {
            back_off(failures).await;
            let opened = async {
                let partition = options.topic.clone();
                let opening = open(&client, &mut options, may_borrow_schema, on_reply);
                let producer = setup.around_opening(partition, opening).await?;
                let Some(above) = read_back_above.filter(|it| producer.mark() > Some(*it)) else {
                    return Ok(Opened { producer, read_back: None });
                };
                let (topic, name) = (options.topic.clone(), options.name.clone());
                let reading = spawn_blocking(move || read_back(&session, &topic, &name, above));
                let read_back = reading.await.expect("reading back does not panic")?;
                Ok(Opened { producer, read_back: Some(read_back) })
            };
            let opened = opened.await;
            Event::Opened(id, options.schema, opened)
        });
        self.batches.opening.insert(id, (target_id, task));
    }

    pub(super) fn opened(
        &mut self,
        id: ProducerId,
        schema: Option<Arc<Schema>>,
        opened: Result<Opened, pulsar::Error>,
    ) {
        let Some((target_id, _)) = self.batches.opening.remove(id) else { return };
        let target = &mut self.batches.targets[target_id.0];
        match opened {
            Ok(Opened { producer, read_back }) => {
                target.suggest_schema(schema);
                let is_only = self.batches.outlets.values().all(|it| it.target != target_id);
                target.see_broker_room(producer.room_under(usize::MAX), is_only);
                self.batches.delivery.opened(id, producer.mark(), read_back);
                self.batches.outlets.insert(id, Outlet::new(target_id, producer));
            }
            Err(error) => {
                let (topic, schema) = (&target.topic, schema.as_deref());
                let verdict = judge(Fault::Pulsar { error, topic, schema });
                self.accept(Concern::Producers, verdict);
                self.batches.delivery.fail(id, Failure::Closed);
            }
        }
    }

    pub(super) fn replied(&mut self, id: ProducerId, reply: Reply) {
        // While it opens, a producer hears of nothing but its end.
        if let Some((_, _task)) = self.batches.opening.remove(id) {
            return self.batches.delivery.fail(id, Failure::Closed);
        }
        match reply {
            Reply::Stored(sequence_id) => self.confirm(id, Receipt::Stored(sequence_id)),
            Reply::Duplicate(sequence_id) => self.confirm(id, Receipt::Duplicate(sequence_id)),
            // After a failed write the broker fences the topic, and stores nothing behind it.
            Reply::Refused(error) if error.code() != Some(ServerError::PersistenceError) => {
                self.lose_producer(id, Failure::Refused, error);
            }
            Reply::Refused(error) | Reply::Closed(error) => {
                self.lose_producer(id, Failure::Closed, error);
            }
        }
    }

    fn confirm(&mut self, id: ProducerId, receipt: Receipt) {
        let Some(outlet) = self.batches.outlets.get_mut(id) else { return };
        let Some(Load { messages, bytes }) = self.batches.delivery.receive(id, receipt) else {
            return;
        };
        (outlet.frames_sent, outlet.heard) = (outlet.frames_sent - 1, Instant::now());
        if let Some(began) = outlet.sealed.pop_front().filter(|_| messages > 0) {
            self.monitor.written(messages as u64, bytes as u64, outlet.heard - began);
        }
        self.goal.served_at = outlet.heard;
        self.batches.seal_if_waiting(id);
    }

    fn lose_producer(&mut self, id: ProducerId, failure: Failure, error: pulsar::Error) {
        let Some(outlet) = self.batches.outlets.get(id) else { return };
        let target = &mut self.batches.targets[outlet.target.0];
        match self.batches.delivery.lone_frame_size(id).filter(|_| is_about_size(&error)) {
            Some(size) => target.see_refusal(outlet.producer.room_under(size - 1)),
            None => {
                target.forget_versions();
                target.count_at = Instant::now();
            }
        }
        if self.ending_since.is_some() && !outlet.sealed.is_empty() && !self.goal.is_met {
            self.failure.get_or_insert_with(|| format!("{UNFINISHED}: {error}"));
        }
        let verdict = judge(Fault::Pulsar { error, topic: &target.topic, schema: None });
        self.monitor.reconnected();
        self.batches.delivery.fail(id, failure);
        self.accept(Concern::Producers, verdict);
    }

    /// Asks for the schema's version, and says what becomes of the record that needs it.
    pub(super) fn register(&mut self, id: TargetId, schema: Arc<Schema>) -> Verdict {
        let target = &mut self.batches.targets[id.0];
        if let Some((_, cause)) =
            target.refused_schemas.iter().find(|it| Arc::ptr_eq(&it.0, &schema))
        {
            return Verdict::Stop(cause.clone());
        }
        if target.registering.is_some() {
            return Verdict::Retry(None);
        }
        let (client, topic) = (self.pulsar.clone(), target.partition(0));
        let failures = target.schema_failures;
        let task = self.post.spawn(async move {
            back_off(failures).await;
            let version = client.register_schema(&topic, &schema).await;
            Event::Registered(id, schema, version)
        });
        target.registering = Some(task);
        Verdict::Retry(None)
    }

    pub(super) fn registered(
        &mut self,
        id: TargetId,
        schema: Arc<Schema>,
        version: Result<SchemaVersion, pulsar::Error>,
    ) {
        let target = &mut self.batches.targets[id.0];
        if target.registering.take().is_none() {
            return;
        }
        match version {
            Ok(version) => {
                target.schema_failures = 0;
                target.see_version(schema, version);
            }
            Err(error) => {
                target.schema_failures += 1;
                match judge(Fault::Pulsar { error, topic: &target.topic, schema: Some(&schema) }) {
                    Verdict::Stop(cause) => target.refused_schemas.push((schema, cause)),
                    other => self.accept(Concern::Schema, other),
                }
            }
        }
    }

    pub(super) fn watch_producers(&mut self) {
        self.monitor.replayed(std::mem::take(&mut self.batches.replayed));
        self.watch_receipts();
        if self.batches.opening.is_empty() && self.is_flowing() {
            self.waits.clear(Concern::Producers);
        }
        if self.batches.targets.iter().all(|target| target.registering.is_none()) {
            self.waits.clear(Concern::Schema);
        }
    }

    fn watch_receipts(&mut self) {
        let outlets = self.batches.outlets.iter();
        let waiting =
            outlets.filter(|(_, it)| it.frames_sent > 0 && it.heard.elapsed() > SLOW_RECEIPT);
        let unanswered = |outlet: &Outlet| outlet.producer.unanswered_for(outlet.heard);
        let Some((id, outlet)) = waiting.max_by_key(|(_, it)| (unanswered(it), it.heard.elapsed()))
        else {
            return self.waits.clear(Concern::Receipts);
        };
        let (broker, topic) =
            (outlet.producer.broker(), &self.batches.targets[outlet.target.0].topic);
        // The broker has not read the frame yet. If it is down, the connection ends by itself.
        if unanswered(outlet).is_zero() && outlet.heard.elapsed() < THROTTLED_RECEIPT {
            return self.waits.clear(Concern::Receipts);
        }
        if unanswered(outlet).is_zero() {
            (self.goal.served_at, self.goal.advanced_at) = (Instant::now(), Instant::now());
            let cause = format!(
                "Pulsar at {broker} is slow to read. {topic} may have a publish rate limit"
            );
            return self.waits.set(Concern::Receipts, cause);
        }
        let cause = format!("Pulsar at {broker} does not confirm what was sent to {topic}");
        if unanswered(outlet) < SEND_TIMEOUT {
            return self.waits.set(Concern::Receipts, cause);
        }
        outlet.producer.abort_connection();
        self.lose_producer(id, Failure::Closed, pulsar::Error::Unreachable(cause));
    }
}

async fn back_off(failures: u32) {
    if failures > 0 {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(1600));
        tokio::time::sleep(backoff.delay_after(failures)).await;
    }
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
