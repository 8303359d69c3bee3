//! The socket to a broker, with or without TLS.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{Address, PulsarSettings};
use crate::security::{AccessError, is_tls_refusal, tls_reason};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl PulsarSettings {
    pub async fn dial(&self, address: &Address) -> Result<Box<dyn Stream>, AccessError> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            AccessError::Unreachable(format!("cannot reach Pulsar at {address}: {cause}"))
        };
        let open = async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await;
            let socket = socket.map_err(|error| unreachable(&error))?;
            socket.set_nodelay(true).map_err(|error| unreachable(&error))?;
            if !address.tls {
                return Ok(Box::new(socket) as Box<dyn Stream>);
            }
            let connector = self.tls.connector().map_err(AccessError::Refused)?;
            let connector = tokio_native_tls::TlsConnector::from(connector);
            match connector.connect(&address.host, socket).await {
                Ok(stream) => Ok(Box::new(stream) as Box<dyn Stream>),
                Err(error) if error.to_string().contains("unexpected EOF") => Err(unreachable(
                    &"it hung up on TLS. If this lasts, check the URL's scheme and port",
                )),
                Err(error) => Err(link_failure(address, &error)),
            }
        };
        let outcome = tokio::time::timeout(DIAL_TIMEOUT, open).await;
        outcome.unwrap_or_else(|_| Err(unreachable(&"no answer in 10 s")))
    }
}

/// Sorts a failed handshake, read or write. Under TLS 1.3 a broker refuses our certificate only
/// after the handshake, so the first read can be a refusal too.
pub fn link_failure(address: &Address, error: &dyn std::error::Error) -> AccessError {
    let text = error.to_string();
    let why = tls_reason(&text);
    // Pulsar's TLS library has no better word for a certificate that it does not trust.
    if !is_tls_refusal(&text) && !text.contains("alert internal error") {
        AccessError::Unreachable(format!("cannot reach Pulsar at {address}: {why}"))
    } else if text.contains("certificate verify failed") {
        AccessError::Refused(format!(
            "the certificate of Pulsar at {address} is not trusted: {why}. Check \
             tlsTrustCertsFilePath and the host name"
        ))
    } else {
        let line = format!("Pulsar at {address} refused our TLS certificate or settings: {why}");
        AccessError::Refused(line)
    }
}
