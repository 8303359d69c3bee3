//! The admin API: creating a target and its namespace, and asking about its policies and subscriptions.

mod create;
mod facts;
mod namespaces;
mod policies;
mod wanted;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::sync::Semaphore;
use url::Url;

pub use self::create::{NewTopic, lacks_namespace};
pub use self::facts::{TopicFacts, is_known_compacted};
pub use self::policies::Policy;
pub use self::wanted::{Difference, Wanted};
use super::settings::{Credentials, PulsarSettings};
use crate::model::TopicName;
use crate::security::{
    AccessError, http_client, http_failure, is_outage, read_body, redact, without_login,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
const MAX_REPLY_MIB: usize = 16;
const REQUESTS_AT_ONCE: usize = 16;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn topic_path(topic: &TopicName) -> String {
    format!("{}/{}", topic.domain(), escaped_name(topic))
}

/// `tenant/namespace/name`, fit for a URL.
pub fn escaped_name(topic: &TopicName) -> String {
    let name = utf8_percent_encode(&topic.name, RESERVED);
    format!("{}/{}/{name}", topic.tenant, topic.namespace)
}

pub struct Admin {
    settings: Arc<PulsarSettings>,
    base: String,
    /// With the stamp of the TLS stores that it was built from.
    http: Mutex<Option<(u64, reqwest::Client)>>,
    turns: Semaphore,
    /// The last request that got no reply. Those that waited for their turn meanwhile fail with it.
    outage: Mutex<Option<(Instant, AccessError)>>,
}

pub struct Reply {
    pub status: StatusCode,
    pub json: Value,
    /// The server and the request, for errors.
    about: String,
}

impl Admin {
    /// `None` without `adminUrl`.
    pub(super) fn new(settings: Arc<PulsarSettings>) -> Option<Self> {
        Some(Self {
            base: without_login(settings.admin_url.as_ref()?),
            settings,
            http: Mutex::default(),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
            outage: Mutex::default(),
        })
    }

    /// `None` is a 404.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, AccessError> {
        match self.call(Method::GET, path, None).await? {
            Reply { status: StatusCode::NOT_FOUND, .. } => Ok(None),
            reply => reply.body().map(Some),
        }
    }

    /// `path` follows `/admin/v2/`.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, AccessError> {
        let asked = Instant::now();
        let _turn = self.turns.acquire().await;
        if let Some((_, error)) = self.outage.lock().as_ref().filter(|(time, _)| *time > asked) {
            return Err(error.clone());
        }
        let reply = self.request(method, path, body).await;
        reply.inspect_err(|error| {
            if matches!(error, AccessError::Unreachable(_)) {
                *self.outage.lock() = Some((Instant::now(), error.clone()));
            }
        })
    }

    fn http(&self) -> Result<reqwest::Client, AccessError> {
        let (tls, mut cached) = (&self.settings.tls, self.http.lock());
        let stamp = tls.stamp();
        if let Some((_, http)) = cached.as_ref().filter(|(built_from, _)| *built_from == stamp) {
            return Ok(http.clone());
        }
        let http = http_client(tls, TIMEOUT).map_err(AccessError::Refused)?;
        Ok(cached.insert((stamp, http)).1.clone())
    }

    /// Redirects lead to the broker that owns a topic, so the login goes along, but never from
    /// HTTPS to HTTP.
    async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, AccessError> {
        let server = format!("Pulsar's admin API at {}", self.base);
        let failed = |error| http_failure(&server, error);
        let refused = |why: &str| AccessError::Refused(format!("{server} {why}"));
        let mut url = Url::parse(&format!("{}/admin/v2/{path}", self.base))
            .map_err(|error| refused(&format!("has no path {path}: {error}")))?;
        let (http, credentials) = (self.http()?, self.settings.credentials().await?);
        for _ in 0..MAX_REDIRECTS {
            let mut request = http.request(method.clone(), url.clone());
            if let Some(body) = body {
                // Only this type lets a partitioned topic be created with properties.
                let kind = match body.get("partitions") {
                    Some(_) => "application/vnd.partitioned-topic-metadata+json",
                    None => "application/json",
                };
                request = request.header(CONTENT_TYPE, kind).body(body.to_string());
            }
            if let Some(credentials) = &credentials {
                request = log_in(request, credentials);
            }
            let response = request.send().await.map_err(failed)?;
            let status = response.status();
            if status.is_redirection() {
                let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
                url = location
                    .and_then(|location| url.join(location).ok())
                    .filter(|next| next.scheme() == "https" || next.scheme() == url.scheme())
                    .ok_or_else(|| refused("redirects to nowhere, or away from HTTPS"))?;
                continue;
            }
            let bytes = read_body(&server, response, MAX_REPLY_MIB).await?;
            let json = serde_json::from_slice(&bytes).unwrap_or_default();
            return Ok(Reply { status, json, about: format!("{server} answered {method} {path}") });
        }
        Err(AccessError::Unreachable(format!("{server} redirects {path} without end")))
    }
}

fn log_in(request: reqwest::RequestBuilder, credentials: &Credentials) -> reqwest::RequestBuilder {
    let Credentials { method, data } = credentials;
    let request = request.header("X-Pulsar-Auth-Method-Name", method);
    match method.as_str() {
        "token" => request.bearer_auth(String::from_utf8_lossy(data)),
        "basic" => {
            let login = String::from_utf8_lossy(data);
            let (user, password) = login.split_once(':').unwrap_or_default();
            request.basic_auth(user, Some(password))
        }
        _ => request,
    }
}

impl Reply {
    pub fn body(self) -> Result<Value, AccessError> {
        let status = self.status;
        if status.is_success() {
            return Ok(self.json);
        }
        let reason = self.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
        let line = format!("{} with {status}{reason}", self.about);
        // While a topic moves between brokers, it has no owner to ask.
        let is_moving = ["owner", "unload"].iter().any(|sign| reason.to_lowercase().contains(sign));
        Err(match status.as_u16() {
            412 if is_moving => AccessError::Unreachable(line),
            401 | 403 => AccessError::Refused(format!("{line}. Check the login and its rights")),
            code if code == 409 || is_outage(status) => AccessError::Unreachable(line),
            _ => AccessError::Refused(line),
        })
    }

    /// The broker's own words, less the Java stack trace around them.
    pub fn reason(&self) -> Option<String> {
        let reason = self.json["reason"].as_str()?;
        let message = reason.split_once("Message: ").map_or(reason, |(_, message)| message);
        Some(redact(message.lines().next()?).trim().chars().take(300).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_name_stays_one_path_segment() {
        let topic = "a/b/c d?e#f%2F+ü".parse().unwrap();
        assert_eq!(topic_path(&topic), "persistent/a/b/c%20d%3Fe%23f%252F%2B%C3%BC");
    }
}
