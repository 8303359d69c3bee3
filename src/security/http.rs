//! HTTP clients that use our TLS settings, and their URLs and replies.

use std::time::Duration;

use url::Url;

use super::{AccessError, Tls, is_tls_refusal, redact, tls_reason};
use crate::model::text::error_chain;

/// The client keeps the stores as they are now. Build another when [`Tls::stamp`] changes.
pub fn http_client(tls: &Tls, timeout: Duration) -> Result<reqwest::Client, String> {
    client_behind(http_builder(tls, timeout)?, None)
}

/// Follows no redirect, which could carry a login to another server.
pub fn http_builder(tls: &Tls, timeout: Duration) -> Result<reqwest::ClientBuilder, String> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls.connector()?)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("kafka2pulsar/", env!("CARGO_PKG_VERSION")))
        .timeout(timeout))
}

/// `proxy` beats those of the environment.
pub fn client_behind(
    mut builder: reqwest::ClientBuilder,
    proxy: Option<&Url>,
) -> Result<reqwest::Client, String> {
    if let Some(proxy) = proxy {
        builder = builder.proxy(reqwest::Proxy::all(proxy.clone()).map_err(|it| error_chain(&it))?);
    }
    builder.build().map_err(|error| error_chain(&error))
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

/// The error completes a sentence about the key, and never repeats `text`.
pub fn http_url(text: &str) -> Result<Url, &'static str> {
    // A `/`, `?` or `#` ends the host, so the rest of a password would be printed as the path.
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    if after_scheme.rsplit_once('@').is_some_and(|(login, _)| login.contains(['/', '?', '#'])) {
        return Err("has an @ after a /, ? or #. Percent-encode them: / is %2F, and @ is %40");
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // The parser takes a list for one odd host or path, which would then be waited for.
    let is_list = |url: &Url| {
        url.path().contains("://") || url.host_str().is_some_and(|it| it.contains([',', ';']))
    };
    match url {
        Some(url) if is_list(&url) => Err("has several hosts inside one URL"),
        url => url.ok_or("must be an http:// or https:// URL"),
    }
}

pub async fn read_body(
    server: &str,
    mut response: reqwest::Response,
    max_mib: usize,
) -> Result<Vec<u8>, AccessError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| http_failure(server, error))? {
        if body.len() + chunk.len() > max_mib << 20 {
            let cause = format!("{server} sent a reply of over {max_mib} MiB");
            return Err(AccessError::Refused(cause));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// A URL fit to print: no user, password or query.
pub fn without_login(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

/// Whether the same request may do better later.
pub fn is_outage(status: reqwest::StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_not_taken_for_one_url() {
        for text in ["http://a,b:8080", "http://a;http://b", "http://a/x http://b"] {
            assert!(http_url(text).unwrap_err().contains("inside one URL"), "{text}");
        }
        assert_eq!(http_url("https://me:a;b@c/x").unwrap().host_str(), Some("c"));
    }
}
