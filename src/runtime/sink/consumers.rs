//! A task's consumers. They work on the network's threads, and report back as events.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::Input;
use crate::config::SinkConnector;
use crate::model::TopicName;
use crate::pulsar::reader::{Position, ReadOptions, Session};
use crate::pulsar::{Client, Error, Heard, ServerError, Standing, Subscriber};
use crate::runtime::events::{EventSender, Panicked, Task};
use crate::sink::{InputId, Proof};

pub enum News {
    Opened(Arc<Subscriber>, Standing, Option<Proof>),
    Heard(Heard),
    /// The subscription is no longer there, and opening will make a new one.
    Vanished,
    Overflowed,
    Acknowledged(Position),
    Measured(Standing),
    Panicked,
}

/// News of one opening of one input's consumer.
struct Event(InputId, u64, News);

impl From<Panicked> for Event {
    fn from(_: Panicked) -> Self {
        Self(0, 0, News::Panicked)
    }
}

#[derive(Default)]
struct Slot {
    opening: u64,
    subscriber: Option<Arc<Subscriber>>,
    /// The opening, then each acknowledgement.
    request: Option<Task>,
    measuring: Option<Task>,
}

pub struct Consumers {
    client: Client,
    session: Session,
    subscription: Arc<str>,
    /// With its priority.
    name: (Arc<str>, i32),
    slots: Vec<Slot>,
    sender: EventSender<Event>,
    events: Receiver<Event>,
    /// The bytes of the entries that are held, on their way here or by the task.
    held: Arc<AtomicUsize>,
    /// How many of them the task has.
    with_task: usize,
    most_held: usize,
}

impl Consumers {
    /// Past `most_held` bytes, a consumer's deliveries are dropped: permits cannot bound them.
    pub fn new(
        sink: &SinkConnector,
        name: (Arc<str>, i32),
        (session, tokio): (&Session, &Handle),
        most_held: usize,
    ) -> Self {
        let (sender, events) = EventSender::new(tokio.clone());
        Self {
            client: Client::new(&sink.pulsar),
            session: session.clone(),
            subscription: sink.subscription.as_str().into(),
            name,
            slots: Vec::new(),
            sender,
            events,
            held: Arc::default(),
            with_task: 0,
            most_held,
        }
    }

    /// Leaves out news of consumers that have been closed.
    pub fn next(&mut self) -> Option<(InputId, News)> {
        loop {
            let Event(id, opening, news) = self.events.try_recv().ok()?;
            if let News::Heard(Heard::Entry(_, _, body)) = &news {
                self.with_task += body.len();
            }
            match &news {
                News::Panicked => {}
                _ if self.slots[id].opening != opening => continue,
                News::Opened(subscriber, ..) => {
                    self.slots[id].subscriber = Some(subscriber.clone())
                }
                News::Measured(_) => self.slots[id].measuring = None,
                News::Heard(Heard::Closed(_)) => self.close(id),
                _ => {}
            }
            return Some((id, news));
        }
    }

    /// Tells how many bytes of entries the task still has.
    pub fn holds(&mut self, bytes: usize) {
        let released = self.with_task.saturating_sub(bytes);
        self.with_task -= released;
        self.held.fetch_sub(released, Ordering::Relaxed);
    }

    pub fn close(&mut self, id: InputId) {
        self.slots.resize_with(self.slots.len().max(id + 1), Slot::default);
        self.slots[id] = Slot { opening: self.slots[id].opening + 1, ..Slot::default() };
    }

    /// `prove` is an entry whose proof is wanted, unless it is acknowledged. With `must_exist`, it
    /// first looks whether the subscription has vanished.
    pub fn open(&mut self, id: InputId, input: &Input, prove: Option<Position>, must_exist: bool) {
        self.close(id);
        let (opening, sender, held, most_held) =
            (self.slots[id].opening, self.sender.clone(), self.held.clone(), self.most_held);
        let mut has_overflowed = false;
        let listener = move |heard| {
            let news = match &heard {
                Heard::Entry(..) if has_overflowed => return,
                Heard::Entry(..) if held.load(Ordering::Relaxed) > most_held => {
                    has_overflowed = true;
                    News::Overflowed
                }
                Heard::Entry(_, _, body) => {
                    held.fetch_add(body.len(), Ordering::Relaxed);
                    News::Heard(heard)
                }
                _ => News::Heard(heard),
            };
            sender.send(Event(id, opening, news));
        };
        let (client, session, partition) =
            (self.client.clone(), self.session.clone(), input.partition.clone());
        let (subscription, (name, priority)) = (self.subscription.clone(), self.name.clone());
        let sender = self.sender.clone();
        self.slots[id].request = Some(self.spawn(id, async move {
            let asked = (session.clone(), partition.clone(), subscription.clone());
            if must_exist && blocking(move || has_vanished(&asked.0, &asked.1, &asked.2)).await? {
                sender.send(Event(id, opening, News::Vanished));
            }
            let subscriber =
                Subscriber::open(&client, (&partition, &subscription), (&name, priority), listener)
                    .await?;
            let standing = subscriber.standing().await?;
            let proof = match prove.filter(|it| standing.done < Some(*it)) {
                Some(at) => blocking(move || proof_at(&session, &partition, at)).await?,
                None => None,
            };
            Ok(News::Opened(subscriber.into(), standing, proof))
        }));
    }

    pub fn permit(&self, id: InputId, permits: u32) {
        self.slots[id].subscriber.iter().for_each(|it| it.permit(permits));
    }

    pub fn acknowledge(&mut self, id: InputId, through: Position) {
        let Some(subscriber) = self.slots[id].subscriber.clone() else { return };
        let acknowledging = async move {
            subscriber
                .acknowledge(through)
                .await
                .map(|()| News::Acknowledged(through))
                .map_err(passing)
        };
        self.slots[id].request = Some(self.spawn(id, acknowledging));
    }

    pub fn measure(&mut self, id: InputId) {
        let slot = self.slots.get(id).filter(|it| it.measuring.is_none());
        let Some(subscriber) = slot.and_then(|it| it.subscriber.clone()) else { return };
        let measuring =
            async move { subscriber.standing().await.map(News::Measured).map_err(passing) };
        self.slots[id].measuring = Some(self.spawn(id, measuring));
    }

    /// A failure closes the consumer.
    fn spawn(
        &self,
        id: InputId,
        work: impl Future<Output = Result<News, Error>> + Send + 'static,
    ) -> Task {
        let opening = self.slots[id].opening;
        self.sender.spawn(async move {
            Event(id, opening, work.await.unwrap_or_else(|error| News::Heard(Heard::Closed(error))))
        })
    }
}

/// Subscribing again will show whether it lasts.
fn passing(error: Error) -> Error {
    Error::Unreachable(error.to_string())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|error| Error::Refused(error.to_string()))?
}

fn has_vanished(session: &Session, partition: &TopicName, name: &str) -> Result<bool, Error> {
    match session.has_subscription(partition, name) {
        Err(error) if error.code() == Some(ServerError::TopicNotFound) => Ok(true),
        exists => exists.map(|exists| !exists),
    }
}

fn proof_at(
    session: &Session,
    partition: &TopicName,
    at: Position,
) -> Result<Option<Proof>, Error> {
    let options = ReadOptions { from: at, buffer_bytes: 1, ..ReadOptions::default() };
    let entry = session.read(partition, options)?.next_raw()?;
    Ok(entry.filter(|it| it.position == at).map(|it| Proof::of(&it.metadata)))
}
