//! One connection to one broker: requests and their replies, listeners, and when to give it up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use pulsar::proto::{self, BaseCommand};
use tokio::io::AsyncRead;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::Error;
use super::keep_alive::{KeepAlive, TICK};
use super::settings::{Address, PulsarSettings};
use super::socket::{self, FrameReader, Greeting, unreachable};
use crate::wire::frame::{Incoming, command, encode_command};

/// From when the broker is known to have read the request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// A broker that has stopped reading to enforce a publish rate still pings, every 30 s by default.
const THROTTLED_SILENCE_LIMIT: Duration = Duration::from_secs(45);
/// The type of `CommandTopicMigrated`, which is newer than the `pulsar` crate's protocol.
const TOPIC_MIGRATED: i32 = 68;

/// A broker throttles a whole connection, so questions do not share one with messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Traffic {
    Questions,
    Messages,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub address: Address,
    /// The broker, if `address` is a proxy.
    pub behind: Option<Address>,
    pub traffic: Traffic,
}

/// Hears the frames for one producer or consumer, or that the connection has ended.
pub type Listener = Box<dyn FnMut(Result<Incoming, Error>) + Send>;

/// A handle to the connection, which closes when the last handle is dropped.
#[derive(Clone)]
pub struct Connection {
    outgoing: mpsc::UnboundedSender<Bytes>,
    shared: Arc<Shared>,
}

struct Shared {
    broker: String,
    greeting: Greeting,
    keep_alive: Mutex<KeepAlive>,
    next_id: AtomicU64,
    abort: Notify,
    routes: Mutex<Result<Routes, Error>>,
}

#[derive(Default)]
struct Routes {
    requests: HashMap<u64, oneshot::Sender<Box<BaseCommand>>>,
    listeners: HashMap<u64, Listener>,
}

impl Connection {
    pub async fn open(settings: Arc<PulsarSettings>, route: Route) -> Result<Self, Error> {
        let (reader, writer, greeting) =
            socket::open(&settings, &route.address, route.behind.as_ref()).await?;
        let (outgoing, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            broker: route.address.to_string(),
            greeting,
            keep_alive: Mutex::default(),
            next_id: AtomicU64::new(1),
            abort: Notify::new(),
            routes: Mutex::new(Ok(Routes::default())),
        });
        let connection = Self { outgoing: outgoing.clone(), shared: shared.clone() };
        let outgoing = outgoing.downgrade();
        tokio::spawn(async move {
            let send = |frame| drop(outgoing.upgrade().map(|outgoing| outgoing.send(frame)));
            let (broker, bytes_moved) = (&shared.broker, reader.bytes_moved.clone());
            let error = tokio::select! {
                error = shared.read(reader, &settings, send) => error,
                error = socket::write(writer, queue, &bytes_moved) => unreachable(broker, error),
                error = shared.ping(&bytes_moved, send) => error,
                error = shared.give_up_when_silent(&settings, &route) => error,
                () = shared.abort.notified() => unreachable(broker, "it stopped answering"),
            };
            shared.end(error);
        });
        Ok(connection)
    }

    pub fn broker(&self) -> &str {
        &self.shared.broker
    }

    pub fn max_message_bytes(&self) -> usize {
        self.shared.greeting.max_message_bytes
    }

    /// Such as `Pulsar Server4.0.7`.
    pub fn server_version(&self) -> &str {
        &self.shared.greeting.server_version
    }

    /// Why it has ended, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.shared.with_routes(|_| ()).err()
    }

    /// For how long the broker is known to have had all that was queued before `sent`. That is
    /// zero while a publish rate or a slow link keeps it from reading so far.
    pub fn unanswered_for(&self, sent: Instant) -> Duration {
        self.shared.keep_alive.lock().unanswered_for(sent, Instant::now())
    }

    /// A number for a request, a producer or a consumer.
    pub fn new_id(&self) -> u64 {
        self.shared.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Queues an encoded frame. If it cannot be written, listeners hear that the connection ended.
    pub fn send(&self, frame: Bytes) {
        let _ = self.outgoing.send(frame);
    }

    /// Ends a connection that is open but does not work.
    pub fn abort(&self) {
        self.shared.abort.notify_one();
    }

    /// Sends the command that `build` makes from a request id, and returns the reply.
    pub async fn request(
        &self,
        build: impl FnOnce(u64) -> BaseCommand,
    ) -> Result<Box<BaseCommand>, Error> {
        let id = self.new_id();
        let (sender, mut receiver) = oneshot::channel();
        self.shared.with_routes(|routes| routes.requests.insert(id, sender))?;
        self.send(encode_command(&build(id)));
        let sent = Instant::now();
        let reply = loop {
            let reply = timeout(TICK, &mut receiver).await;
            if reply.is_ok() || self.unanswered_for(sent) >= REQUEST_TIMEOUT {
                break reply;
            }
        };
        self.shared.with_routes(|routes| routes.requests.remove(&id))?;
        let Ok(Ok(reply)) = reply else {
            return Err(unreachable(self.broker(), "it does not answer a request"));
        };
        match &reply.error {
            Some(error) => Err(Error::server(self.broker(), error.error, &error.message)),
            None => Ok(reply),
        }
    }

    /// The error for a reply that is not of the kind that was asked for.
    pub fn unexpected(&self) -> Error {
        unreachable(self.broker(), "it sent a reply of the wrong kind")
    }

    /// `listener` runs on the connection's task, so it must not block or call the connection.
    pub fn listen(&self, id: u64, listener: Listener) -> Result<(), Error> {
        self.shared.with_routes(|routes| drop(routes.listeners.insert(id, listener)))
    }

    pub fn stop_listening(&self, id: u64) {
        let _ = self.shared.with_routes(|routes| routes.listeners.remove(&id));
    }
}

impl Shared {
    fn with_routes<T>(&self, act: impl FnOnce(&mut Routes) -> T) -> Result<T, Error> {
        self.routes.lock().as_mut().map(act).map_err(|error| error.clone())
    }

    fn end(&self, error: Error) {
        let routes = std::mem::replace(&mut *self.routes.lock(), Err(error.clone()));
        for mut listener in routes.into_iter().flat_map(|routes| routes.listeners.into_values()) {
            listener(Err(error.clone()));
        }
    }

    async fn read(
        &self,
        mut reader: FrameReader<impl AsyncRead + Unpin>,
        settings: &PulsarSettings,
        send: impl Fn(Bytes),
    ) -> Error {
        loop {
            let incoming = match reader.next().await {
                Ok(incoming) => incoming,
                // After the handshake, a TLS alert is a broken link and no refusal.
                Err(error) => return Error::Unreachable(error.to_string()),
            };
            let command = &incoming.command;
            if command.ping.is_some() {
                send(encode_command(&command!(Pong, pong: proto::CommandPong {})));
            } else if command.r#type == proto::base_command::Type::Pong as i32 {
                self.keep_alive.lock().on_pong(Instant::now());
            } else if command.r#type == TOPIC_MIGRATED {
                return Error::Migrated { broker: self.broker.clone() };
            } else if command.auth_challenge.is_some() {
                match socket::answer_challenge(settings).await {
                    Ok(answer) => send(answer),
                    Err(error) => return error,
                }
            } else {
                let _ = self.with_routes(|routes| routes.deliver(incoming));
            }
        }
    }

    /// Never returns.
    async fn ping(&self, bytes_moved: &AtomicU64, send: impl Fn(Bytes)) -> Error {
        loop {
            sleep(TICK).await;
            if self.keep_alive.lock().tick(Instant::now(), bytes_moved.load(Ordering::Relaxed)) {
                send(encode_command(&command!(Ping, ping: proto::CommandPing {})));
            }
        }
    }

    /// A broker that is silent here but takes a new connection may only be throttling this one.
    async fn give_up_when_silent(&self, settings: &PulsarSettings, route: &Route) -> Error {
        let silence = || self.keep_alive.lock().silence();
        let suspicious = SILENCE_LIMIT / 2;
        loop {
            while silence() < suspicious {
                sleep(TICK).await;
            }
            let may_be_throttled = route.traffic == Traffic::Messages
                && socket::open(settings, &route.address, route.behind.as_ref()).await.is_ok();
            let limit = if may_be_throttled { THROTTLED_SILENCE_LIMIT } else { SILENCE_LIMIT };
            while silence() >= suspicious {
                if silence() >= limit {
                    return unreachable(&self.broker, "it does not answer a ping");
                }
                sleep(TICK).await;
            }
        }
    }
}

impl Routes {
    fn deliver(&mut self, incoming: Incoming) {
        if let Some(id) = listener_id(&incoming.command) {
            if let Some(listener) = self.listeners.get_mut(&id) {
                listener(Ok(incoming));
            }
        } else if let Some(asker) =
            request_id(&incoming.command).and_then(|id| self.requests.remove(&id))
        {
            let _ = asker.send(incoming.command);
        }
    }
}

/// The value of `$id` in whichever of the fields the command has.
macro_rules! first_of {
    ($command:expr, $id:ident in $($field:ident),+) => {
        None$(.or($command.$field.as_ref().map(|part| part.$id)))+
    };
}

fn listener_id(command: &BaseCommand) -> Option<u64> {
    first_of!(command, producer_id in send_receipt, send_error, close_producer)
        .or(first_of!(command, consumer_id in message, close_consumer, reached_end_of_topic, active_consumer_change))
}

fn request_id(command: &BaseCommand) -> Option<u64> {
    first_of!(command, request_id in
        success, error, producer_success, partition_metadata_response, lookup_topic_response,
        get_last_message_id_response, get_schema_response, get_or_create_schema_response,
        get_topics_of_namespace_response, consumer_stats_response)
    .or(command.ack_response.as_ref().and_then(|reply| reply.request_id))
}
