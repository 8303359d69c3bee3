//! A socket to a broker: the handshake, and frames in and out.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use pulsar::proto;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::settings::{Address, PulsarSettings, link_failure};
use super::{Error, ServerError};
use crate::wire::frame::{self, Incoming, command, encode_command};

/// From 20 on, a broker says that a topic has migrated, and does not just close its producers.
const PROTOCOL_VERSION: i32 = 20;
const CLIENT_VERSION: &str = concat!("kafka2pulsar-", env!("CARGO_PKG_VERSION"));
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;
/// A broker that announces more is taken to announce this.
const MAX_MESSAGE_BYTES: usize = 512 << 20;
/// How far a frame from the broker may exceed its own message size limit.
const FRAME_PADDING_BYTES: usize = 1 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a broker says of itself in the handshake.
pub struct Greeting {
    pub max_message_bytes: usize,
    pub server_version: String,
}

/// Connects to `address`, which is a proxy for the broker `behind` if that is given.
pub async fn open(
    settings: &PulsarSettings,
    address: &Address,
    behind: Option<&Address>,
) -> Result<
    (FrameReader<impl AsyncRead + Unpin + use<>>, impl AsyncWrite + Unpin + use<>, Greeting),
    Error,
> {
    let opening = async {
        let (reader, mut writer) = tokio::io::split(settings.dial(address).await?);
        let mut reader = FrameReader::new(reader, address);
        let greeting = handshake(settings, behind, &mut reader, &mut writer).await?;
        reader.max_bytes = greeting.max_message_bytes + FRAME_PADDING_BYTES;
        Ok((reader, writer, greeting))
    };
    let opened = timeout(HANDSHAKE_TIMEOUT, opening).await;
    opened.map_err(|_| unreachable(address, "it does not answer the handshake"))?
}

async fn handshake(
    settings: &PulsarSettings,
    behind: Option<&Address>,
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<Greeting, Error> {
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
            let limit = limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
            return Ok(Greeting {
                max_message_bytes: limit.min(MAX_MESSAGE_BYTES),
                server_version: connected.server_version,
            });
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

pub async fn answer_challenge(settings: &PulsarSettings) -> Result<Bytes, Error> {
    let (auth_method_name, auth_data) =
        settings.credentials().await?.map(|it| (it.method, it.data)).unzip();
    Ok(encode_command(&command!(AuthResponse, auth_response: proto::CommandAuthResponse {
        client_version: Some(CLIENT_VERSION.into()),
        protocol_version: Some(PROTOCOL_VERSION),
        response: Some(proto::AuthData { auth_method_name, auth_data }),
    })))
}

/// Writes until the socket fails or the queue ends. Small frames share a write.
///
/// Only what a full socket accepts adds to `bytes_moved`: one with room accepts bytes for a broker
/// that is long gone.
pub async fn write(
    writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Bytes>,
    bytes_moved: &AtomicU64,
) -> std::io::Error {
    let mut writer = BufWriter::with_capacity(32 * 1024, writer);
    let writing = async {
        while let Some(mut frame) = queue.recv().await {
            while !frame.is_empty() {
                let mut was_full = false;
                let writing = std::future::poll_fn(|context| {
                    let poll = Pin::new(&mut writer).poll_write(context, &frame);
                    was_full |= poll.is_pending();
                    poll
                });
                let written = writing.await?;
                if written == 0 {
                    return Err(std::io::ErrorKind::WriteZero.into());
                } else if was_full {
                    bytes_moved.fetch_add(written as u64, Ordering::Relaxed);
                }
                frame.advance(written);
            }
            if queue.is_empty() {
                writer.flush().await?;
            }
        }
        writer.shutdown().await
    };
    writing.await.err().unwrap_or_else(|| std::io::Error::other("the connection was closed"))
}

pub struct FrameReader<R> {
    socket: R,
    buffer: BytesMut,
    max_bytes: usize,
    broker: Address,
    /// Grows with each read, also of part of a frame.
    pub bytes_moved: Arc<AtomicU64>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    fn new(socket: R, address: &Address) -> Self {
        let (buffer, broker) = (BytesMut::new(), address.clone());
        Self { socket, buffer, max_bytes: FRAME_PADDING_BYTES, broker, bytes_moved: Arc::default() }
    }

    /// Safe to cancel: bytes already read stay in the buffer.
    pub async fn next(&mut self) -> Result<Incoming, Error> {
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
                Ok(read) => self.bytes_moved.fetch_add(read as u64, Ordering::Relaxed),
                Err(error) => return Err(link_failure(&self.broker, &error).into()),
            };
        }
    }
}

pub fn unreachable(broker: impl Display, why: impl Display) -> Error {
    Error::Unreachable(format!("Pulsar at {broker} cannot be reached: {why}"))
}
