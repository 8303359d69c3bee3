//! One socket to one broker: the handshake, requests and their replies, and keep-alive.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use pulsar::proto::{self, BaseCommand};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;

use super::frame::{self, Incoming, command, encode_command};
use super::settings::{Address, PulsarSettings, link_failure};
use super::{Error, ServerError};

const PROTOCOL_VERSION: i32 = 19;
const CLIENT_VERSION: &str = concat!("kafka2pulsar-", env!("CARGO_PKG_VERSION"));
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;
/// How far a frame from the broker may exceed its own message size limit.
const FRAME_PADDING_BYTES: usize = 1 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Silence for this long earns a ping, and as long again ends the connection.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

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
    max_message_bytes: usize,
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
    /// Connects to `address`, which is a proxy for the broker `behind` if that is given.
    pub async fn open(
        settings: Arc<PulsarSettings>,
        address: &Address,
        behind: Option<&Address>,
    ) -> Result<Self, Error> {
        let broker = address.to_string();
        let greeting = async {
            let (reader, mut writer) = tokio::io::split(settings.dial(address).await?);
            let mut reader = FrameReader::new(reader, address);
            let limit = handshake(&settings, behind, &mut reader, &mut writer).await?;
            Ok::<_, Error>((reader, writer, limit))
        };
        let (mut reader, writer, max_message_bytes) =
            timeout(HANDSHAKE_TIMEOUT, greeting)
                .await
                .map_err(|_| unreachable(&broker, "it does not answer the handshake"))??;
        reader.max_bytes = max_message_bytes + FRAME_PADDING_BYTES;

        let (outgoing, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            broker,
            max_message_bytes,
            next_id: AtomicU64::new(1),
            abort: Notify::new(),
            routes: Mutex::new(Ok(Routes::default())),
        });
        let connection = Self { outgoing: outgoing.clone(), shared: shared.clone() };
        let replies = outgoing.downgrade();
        tokio::spawn(async move {
            let error = tokio::select! {
                error = shared.read(reader, &settings, replies) => error,
                error = write(writer, queue) => unreachable(&shared.broker, error),
                () = shared.abort.notified() => unreachable(&shared.broker, "it stopped answering"),
            };
            shared.end(error);
        });
        Ok(connection)
    }

    pub fn broker(&self) -> &str {
        &self.shared.broker
    }

    pub fn max_message_bytes(&self) -> usize {
        self.shared.max_message_bytes
    }

    pub fn is_open(&self) -> bool {
        self.shared.routes.lock().is_ok()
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
        let (sender, receiver) = oneshot::channel();
        self.shared.with_routes(|routes| routes.requests.insert(id, sender))?;
        self.send(encode_command(&build(id)));
        let reply = timeout(REQUEST_TIMEOUT, receiver).await;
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
        replies: mpsc::WeakUnboundedSender<Bytes>,
    ) -> Error {
        let send = |frame| replies.upgrade().map(|outgoing| outgoing.send(frame));
        let mut pinged = false;
        loop {
            let incoming = match timeout(KEEP_ALIVE, reader.next()).await {
                Ok(Ok(incoming)) => incoming,
                // After the handshake, a TLS alert is a broken link and no refusal.
                Ok(Err(error)) => return Error::Unreachable(error.to_string()),
                Err(_) if pinged => return unreachable(&self.broker, "it does not answer a ping"),
                Err(_) => {
                    pinged = true;
                    send(encode_command(&command!(Ping, ping: proto::CommandPing {})));
                    continue;
                }
            };
            pinged = false;
            if incoming.command.ping.is_some() {
                send(encode_command(&command!(Pong, pong: proto::CommandPong {})));
            } else if incoming.command.auth_challenge.is_some() {
                match answer_challenge(settings).await {
                    Ok(answer) => drop(send(answer)),
                    Err(error) => return error,
                }
            } else {
                let _ = self.with_routes(|routes| routes.deliver(incoming));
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
        .or(first_of!(command, consumer_id in message, close_consumer, reached_end_of_topic))
}

fn request_id(command: &BaseCommand) -> Option<u64> {
    first_of!(command, request_id in
        success, error, producer_success, partition_metadata_response, lookup_topic_response,
        get_last_message_id_response, get_schema_response, get_or_create_schema_response,
        get_topics_of_namespace_response, consumer_stats_response)
    .or(command.ack_response.as_ref().and_then(|reply| reply.request_id))
}

/// Returns the broker's message size limit.
async fn handshake(
    settings: &PulsarSettings,
    behind: Option<&Address>,
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<usize, Error> {
    let credentials = settings.credentials().await?;
    let (auth_method_name, auth_data) = credentials.map(|it| (it.method, it.data)).unzip();
    let mut next = encode_command(&command!(Connect, connect: proto::CommandConnect {
        client_version: CLIENT_VERSION.into(),
        protocol_version: Some(PROTOCOL_VERSION),
        auth_method_name,
        auth_data,
        proxy_to_broker_url: behind.map(|broker| format!("{}:{}", broker.host, broker.port)),
        feature_flags: Some(proto::FeatureFlags {
            supports_auth_refresh: Some(true),
            ..Default::default()
        }),
        ..Default::default()
    }));
    loop {
        let written = async { writer.write_all(&next).await.and(writer.flush().await) };
        written.await.map_err(|error| link_failure(&reader.broker, &error))?;
        let reply = reader.next().await?.command;
        if let Some(connected) = reply.connected {
            let limit = connected.max_message_size.and_then(|size| usize::try_from(size).ok());
            return Ok(limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_MAX_MESSAGE_BYTES));
        }
        if let Some(error) = reply.error {
            let error = Error::server(&reader.broker.to_string(), error.error, &error.message);
            return Err(match error.code() {
                Some(ServerError::AuthenticationError) => {
                    Error::Refused(format!("{error}. Check pulsar.authPlugin and authParams"))
                }
                _ => error,
            });
        }
        next = match reply.auth_challenge {
            Some(_) => answer_challenge(settings).await?,
            None => encode_command(&command!(Pong, pong: proto::CommandPong {})),
        };
    }
}

async fn answer_challenge(settings: &PulsarSettings) -> Result<Bytes, Error> {
    let (auth_method_name, auth_data) =
        settings.credentials().await?.map(|it| (it.method, it.data)).unzip();
    Ok(encode_command(&command!(AuthResponse, auth_response: proto::CommandAuthResponse {
        client_version: Some(CLIENT_VERSION.into()),
        protocol_version: Some(PROTOCOL_VERSION),
        response: Some(proto::AuthData { auth_method_name, auth_data }),
    })))
}

/// Writes until the socket fails or every handle is gone. Small frames share a write.
async fn write(
    writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Bytes>,
) -> std::io::Error {
    let mut writer = BufWriter::with_capacity(32 * 1024, writer);
    let writing = async {
        while let Some(frame) = queue.recv().await {
            writer.write_all(&frame).await?;
            if queue.is_empty() {
                writer.flush().await?;
            }
        }
        writer.shutdown().await
    };
    writing.await.err().unwrap_or_else(|| std::io::Error::other("the connection was closed"))
}

struct FrameReader<R> {
    socket: R,
    buffer: BytesMut,
    max_bytes: usize,
    broker: Address,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    fn new(socket: R, address: &Address) -> Self {
        let (buffer, broker) = (BytesMut::new(), address.clone());
        Self { socket, buffer, max_bytes: FRAME_PADDING_BYTES, broker }
    }

    /// Safe to cancel: bytes already read stay in the buffer.
    async fn next(&mut self) -> Result<Incoming, Error> {
        loop {
            match frame::decode(&mut self.buffer, self.max_bytes) {
                Ok(Some(incoming)) => return Ok(incoming),
                Ok(None) => self.buffer.reserve(4096),
                Err(malformed) => {
                    let hint = "Check that the URL's scheme and port are those of the broker";
                    return Err(unreachable(&self.broker, format!("it sent {malformed}. {hint}")));
                }
            }
            match self.socket.read_buf(&mut self.buffer).await {
                Ok(0) => return Err(unreachable(&self.broker, "it closed the connection")),
                Ok(_) => {}
                Err(error) => return Err(link_failure(&self.broker, &error).into()),
            }
        }
    }
}

fn unreachable(broker: impl Display, why: impl Display) -> Error {
    Error::Unreachable(format!("Pulsar at {broker} cannot be reached: {why}"))
}
