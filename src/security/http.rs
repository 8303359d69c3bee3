//! HTTP clients that use our TLS settings.

use std::time::Duration;

use url::Url;

use super::{AccessError, Tls, is_tls_refusal, redact, tls_reason};
use crate::text::error_chain;

/// The client keeps the stores as they are now. Build another when [`Tls::stamp`] changes.
pub fn http_client(tls: &Tls, timeout: Duration) -> Result<reqwest::Client, String> {
    http_builder(tls, timeout)?.build().map_err(|error| error_chain(&error))
}

/// Follows no redirect, which could carry a login to another server.
pub fn http_builder(tls: &Tls, timeout: Duration) -> Result<reqwest::ClientBuilder, String> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls.connector()?)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("kafka2pulsar/", env!("CARGO_PKG_VERSION")))
        .timeout(timeout))
}

/// A request to `server` that got no reply.
pub fn http_failure(server: &str, error: reqwest::Error) -> AccessError {
    let error = error.without_url();
    let cause = error_chain(&error);
    if is_tls_refusal(&cause) {
        AccessError::Refused(format!("TLS with {server} failed: {}", tls_reason(&cause)))
    } else {
        AccessError::Unreachable(format!("cannot reach {server}: {}", redact(&cause)))
    }
}

/// A URL fit to print: no user, password or query.
pub fn without_login(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}
