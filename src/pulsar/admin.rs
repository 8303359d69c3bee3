//! The admin API: creating a target, and asking about its policies.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::TopicName;
use super::settings::{Credentials, PulsarSettings};
use crate::config::{CreateTopic, NewPartitions};
use crate::security::AccessError;
use crate::security::{http_client, http_failure, redact, without_login};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
const MAX_REPLY_BYTES: usize = 16 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// A property that a topic of ours has until its policies are set. Whoever finds it, after a crash
/// or as another replica, finishes the job.
const UNFINISHED: &str = "kafka2pulsar.unfinished.v1";

/// Creates `topic` with its policies, unless it exists.
pub async fn ensure_topic(
    settings: &PulsarSettings,
    topic: &TopicName,
    wanted: &CreateTopic,
    kafka_partitions: u32,
    deduplicate: bool,
) -> Result<(), AccessError> {
    let admin = Admin::new(settings)?;
    let path = topic_path(topic);
    let properties = format!("{path}/properties");
    let mut found = if topic.persistent { admin.get(&properties).await? } else { None };
    if found.is_none() {
        let partitions = match wanted.partitions {
            NewPartitions::Count(count) => count,
            NewPartitions::AsInKafka => kafka_partitions,
        };
        admin.create(topic, partitions).await?;
        found = if topic.persistent { admin.get(&properties).await? } else { None };
    }
    if found.is_none_or(|properties| properties.get(UNFINISHED).is_none()) {
        return Ok(());
    }
    let retention = wanted.retention.map(|retention| {
        json!({"retentionTimeInMinutes": retention.minutes, "retentionSizeInMB": retention.megabytes})
    });
    let strategy = wanted.schema_compatibility.as_deref().map(Value::from);
    for (method, policy, value) in [
        (Method::POST, "deduplicationEnabled", deduplicate.then_some(true.into())),
        (Method::POST, "retention", retention),
        (Method::PUT, "schemaCompatibilityStrategy", strategy),
    ] {
        if let Some(value) = value {
            admin.set_policy(method, &format!("{path}/{policy}"), &value).await?;
        }
    }
    admin.call(Method::DELETE, &format!("{properties}?key={UNFINISHED}"), None).await?.body()?;
    Ok(())
}

pub fn topic_path(topic: &TopicName) -> String {
    format!("{}/{}", topic.domain(), escaped_name(topic))
}

/// `tenant/namespace/name`, fit for a URL.
pub fn escaped_name(topic: &TopicName) -> String {
    let name = utf8_percent_encode(&topic.name, RESERVED);
    format!("{}/{}/{name}", topic.tenant, topic.namespace)
}

pub struct Admin<'a> {
    settings: &'a PulsarSettings,
    http: reqwest::Client,
    base: String,
}

pub struct Reply {
    pub status: StatusCode,
    pub json: Value,
    /// The server and the request, for errors.
    about: String,
}

impl<'a> Admin<'a> {
    pub fn new(settings: &'a PulsarSettings) -> Result<Self, AccessError> {
        let url = settings.admin_url.as_ref();
        let url = url.ok_or_else(|| AccessError::Refused("pulsar.adminUrl is not set".into()))?;
        let http = http_client(&settings.tls, TIMEOUT).map_err(AccessError::Refused)?;
        Ok(Self { settings, http, base: without_login(url) })
    }

    /// `None` is a 404.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, AccessError> {
        match self.call(Method::GET, path, None).await? {
            Reply { status: StatusCode::NOT_FOUND, .. } => Ok(None),
            reply => reply.body().map(Some),
        }
    }

    /// `path` follows `/admin/v2/`. Redirects lead to the broker that owns a topic, so the login
    /// goes along, but never from HTTPS to HTTP.
    pub async fn call(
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
        let credentials = self.settings.credentials().await?;
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone());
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
            let mut response = request.send().await.map_err(failed)?;
            let status = response.status();
            if status.is_redirection() {
                let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
                url = location
                    .and_then(|location| url.join(location).ok())
                    .filter(|next| next.scheme() == "https" || next.scheme() == url.scheme())
                    .ok_or_else(|| refused("redirects to nowhere, or away from HTTPS"))?;
                continue;
            }
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() > MAX_REPLY_BYTES {
                    return Err(refused("sent a reply of over 16 MiB"));
                }
            }
            let json = serde_json::from_slice(&bytes).unwrap_or_default();
            return Ok(Reply { status, json, about: format!("{server} answered {method} {path}") });
        }
        Err(AccessError::Unreachable(format!("{server} redirects {path} without end")))
    }

    async fn create(&self, topic: &TopicName, partitions: u32) -> Result<(), AccessError> {
        let marker = json!({UNFINISHED: "true"});
        let (path, body) = match partitions {
            0 => (topic_path(topic), marker),
            _ => (
                format!("{}/partitions", topic_path(topic)),
                json!({"partitions": partitions, "properties": marker}),
            ),
        };
        let reply = self.call(Method::PUT, &path, Some(&body)).await?;
        if reply.status != StatusCode::CONFLICT {
            reply.body()?;
            tracing::info!(partitions, "created {topic}");
        }
        Ok(())
    }

    /// Topic policies spread through a topic of their own, so this waits to read the value back.
    async fn set_policy(
        &self,
        method: Method,
        path: &str,
        value: &Value,
    ) -> Result<(), AccessError> {
        self.call(method, path, Some(value)).await?.body()?;
        for _ in 0..100 {
            if self.get(&format!("{path}?applied=true")).await?.as_ref() == Some(value) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(AccessError::Unreachable(format!("Pulsar at {} has not yet applied {path}", self.base)))
    }
}

fn log_in(request: reqwest::RequestBuilder, credentials: &Credentials) -> reqwest::RequestBuilder {
    let Credentials { method, data } = credentials;
    let request = request.header("X-Pulsar-Auth-Method-Name", method);
    match method.as_str() {
        "token" => request.bearer_auth(String::from_utf8_lossy(data)),
        "basic" => {
            request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(data)))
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
        Err(match status.as_u16() {
            401 | 403 => AccessError::Refused(format!("{line}. Check the login and its rights")),
            408 | 409 | 429 | 500.. => AccessError::Unreachable(line),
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
