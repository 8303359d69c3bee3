//! What `reqsign` asks of its host: files, HTTP, processes and hashes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use parking_lot::Mutex;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv};
use reqwest::ClientBuilder;

use crate::model::text::{error_chain, printable};
use crate::security::secret::read_file;
use crate::security::{AccessError, Tls, http_builder, http_failure, is_outage, read_body, redact};

type Result<T, E = Error> = std::result::Result<T, E>;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Away from EC2, nothing answers at the address of the instance's metadata.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Host {
    pub context: Context,
    io: Io,
}

#[derive(Clone, Debug)]
struct Io {
    https: reqwest::Client,
    /// For the metadata of a container or an instance, which no proxy may see.
    direct: reqwest::Client,
    /// Why there are no credentials, if there are none. Some providers take a silence or a failure
    /// to mean that they do not apply.
    outage: Arc<Mutex<Option<AccessError>>>,
}

impl Host {
    pub fn new() -> Result<Self, AccessError> {
        let build = |adapt: fn(ClientBuilder) -> ClientBuilder| {
            let builder = http_builder(&Tls::default(), TIMEOUT).map_err(AccessError::Refused)?;
            adapt(builder).build().map_err(|error| AccessError::Refused(error_chain(&error)))
        };
        let direct = build(|it| it.no_proxy().connect_timeout(CONNECT_TIMEOUT))?;
        let io = Io { https: build(|it| it)?, direct, outage: Arc::default() };
        let context = Context::new().with_env(OsEnv).with_crypto(Crypto);
        let context = context.with_file_read(io.clone()).with_http_send(io.clone());
        Ok(Self { context: context.with_command_execute(io.clone()), io })
    }

    /// Of asking for `what`. It is an outage if any server failed on the way.
    pub fn outcome<T>(
        &self,
        what: &str,
        found: Result<Option<T>>,
    ) -> Result<Option<T>, AccessError> {
        match (found, self.io.outage.lock().take()) {
            (Ok(Some(found)), _) => Ok(Some(found)),
            (_, Some(outage)) => Err(outage),
            (Ok(None), None) => Ok(None),
            (Err(error), None) => {
                let text = format!("{what}: {:.300}", printable(&redact(&error_chain(&error))));
                let class = if error.is_retryable() || text.contains("IDPCommunicationError") {
                    AccessError::Unreachable
                } else {
                    AccessError::Refused
                };
                Err(class(text))
            }
        }
    }
}

impl Io {
    async fn send(&self, request: reqwest::Request) -> Result<hyper::Response<Bytes>, AccessError> {
        let server = format!("AWS at {}", request.url().origin().ascii_serialization());
        let client = if request.url().scheme() == "https" { &self.https } else { &self.direct };
        let response = client.execute(request).await.map_err(|it| http_failure(&server, it))?;
        let (status, headers) = (response.status(), response.headers().clone());
        if is_outage(status) {
            return Err(AccessError::Unreachable(format!("{server} answered {status}")));
        }
        let mut reply = hyper::Response::new(read_body(&server, response, 1).await?.into());
        (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
        Ok(reply)
    }
}

impl HttpSend for Io {
    async fn http_send(&self, request: hyper::Request<Bytes>) -> Result<hyper::Response<Bytes>> {
        let request =
            reqwest::Request::try_from(request).map_err(|it| unexpected(it.without_url()))?;
        let sent = self.send(request).await;
        sent.inspect_err(|error| *self.outage.lock() = Some(error.clone())).map_err(unexpected)
    }
}

impl FileRead for Io {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        read_file(path.as_ref()).map_err(unexpected)
    }
}

impl CommandExecute for Io {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let running =
            command.args(arguments).stdin(std::process::Stdio::null()).kill_on_drop(true).output();
        let outcome = tokio::time::timeout(6 * TIMEOUT, running).await;
        // Nothing tells why it gave no credentials, and what it says may hold one.
        let failure = match &outcome {
            Err(_) => "gave no answer in time".into(),
            Ok(Err(error)) => format!("cannot be run: {error}"),
            Ok(Ok(done)) if done.status.success() => "printed no credentials".into(),
            Ok(Ok(done)) => format!("ended with {}", done.status),
        };
        *self.outage.lock() = Some(AccessError::Unreachable(format!("{program} {failure}")));
        let done = outcome.map_err(unexpected)?.map_err(unexpected)?;
        Ok(CommandOutput {
            status: done.status.code().unwrap_or(-1),
            stdout: done.stdout,
            stderr: Vec::new(),
        })
    }
}

#[derive(Debug)]
pub(super) struct Crypto;

impl CryptoProvider for Crypto {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input).map_err(unexpected)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input).map_err(unexpected)
    }
}

pub(super) fn hmac<const N: usize>(
    digest: MessageDigest,
    key: &[u8],
    input: &[u8],
) -> Result<[u8; N], openssl::error::ErrorStack> {
    let (mut code, key) = ([0; N], PKey::hmac(key)?);
    Signer::new(digest, &key)?.sign_oneshot(&mut code, input).map(|_| code)
}

fn unexpected(error: impl ToString) -> Error {
    Error::unexpected(error.to_string())
}
