//! One request, tried at each of a registry's URLs, and what its status means.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode};
use schema_registry_converter::schema_registry_common::RawError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::login::Login;
use super::settings::{Confluent, Server, Writing};
use crate::model::text::printable;
use crate::security::{
    AccessError, client_behind, http_builder, http_failure, is_outage, read_body, redact,
    without_login,
};

const MAX_REPLY_MIB: usize = 16;
const ACCEPTED: &str = "application/vnd.schemaregistry.v1+json, application/json";
const SENT: &str = "application/vnd.schemaregistry.v1+json";

/// A path, a query, and the body of a POST.
type Request<'a> = (&'a [&'a str], &'a [(&'a str, &'a str)], Option<&'a Value>);

#[derive(Debug)]
pub(super) struct Failure {
    pub error: AccessError,
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
}

impl From<AccessError> for Failure {
    fn from(error: AccessError) -> Self {
        Self { error, status: None, retry_after: None }
    }
}

#[derive(Debug)]
pub(super) enum Reply<T> {
    Found(T),
    /// A 404 with one of the registry's own codes for a missing subject, version or schema.
    Missing,
    /// Any other 404 of the registry's, which a wrong path in the URL gives too.
    NoSuchPath,
}

#[derive(Debug)]
pub(super) struct Http {
    settings: Confluent,
    /// With the stamp of the stores that it was built from.
    client: Mutex<(u64, Client)>,
    /// The server that answered last.
    preferred: AtomicUsize,
}

impl Http {
    pub(super) fn new(settings: &Confluent) -> Result<Self, String> {
        let client = Mutex::new((settings.tls.stamp(), build_client(settings)?));
        Ok(Self { settings: settings.clone(), client, preferred: AtomicUsize::new(0) })
    }

    pub(super) fn name(&self) -> String {
        format!("the schema registry at {}", self.settings.address())
    }

    /// Behind a load balancer, a connection that is kept open always leads to the same node.
    pub(super) fn reconnect(&self) {
        if let Ok(client) = build_client(&self.settings) {
            self.client.lock().1 = client;
        }
    }

    /// A miss counts only if every server answers: a replica that lags may lack what another has.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Reply<T>, Failure> {
        self.ask_each((path, query, None), true).await
    }

    /// For questions whose miss condemns no record, so that one server is enough to go on.
    pub(super) async fn get_from_any<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Reply<T>, Failure> {
        self.ask_each((path, query, None), false).await
    }

    /// Each such request can be repeated, so one server after another is tried.
    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &Value,
    ) -> Result<Reply<T>, Failure> {
        let query = [("normalize", "true")];
        let query = if self.settings.writing.normalizes { &query[..] } else { &[] };
        self.ask_each((path, query, Some(body)), false).await
    }

    pub(super) fn writing(&self) -> &Writing {
        &self.settings.writing
    }

    /// Only a find ends the search early.
    async fn ask_each<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
        needs_all: bool,
    ) -> Result<Reply<T>, Failure> {
        let servers = &self.settings.servers;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut outcomes = Vec::new();
        for index in (first..servers.len()).chain(0..first) {
            let outcome = self.ask(&servers[index], request).await;
            if let Ok(Reply::Found(_)) = outcome {
                self.preferred.store(index, Ordering::Relaxed);
                return outcome;
            }
            outcomes.push(outcome);
        }
        let rank = |outcome: &Result<Reply<T>, Failure>| match outcome {
            Err(Failure { error: AccessError::Unreachable(_), .. }) if needs_all => 0,
            Err(_) if needs_all => 1,
            Ok(Reply::Missing) => 2,
            Ok(_) => 3,
            Err(Failure { error: AccessError::Unreachable(_), .. }) => 4,
            Err(_) => 5,
        };
        outcomes.into_iter().min_by_key(rank).unwrap_or(Ok(Reply::NoSuchPath))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        server: &Server,
        (path, query, body): Request<'_>,
    ) -> Result<Reply<T>, Failure> {
        let name = format!("the schema registry at {}", without_login(&server.url));
        let mut url = server.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let send = async || {
            let request = match body {
                None => self.client()?.get(url.clone()),
                Some(body) => self
                    .client()?
                    .post(url.clone())
                    .header(CONTENT_TYPE, SENT)
                    .body(body.to_string()),
            };
            let request = request.query(query).header(ACCEPT, ACCEPTED);
            server.login.sign(request).await?.send().await.map_err(|e| http_failure(&name, e))
        };
        let mut response = send().await?;
        if let (StatusCode::UNAUTHORIZED, Login::OAuth(issuer)) = (response.status(), &server.login)
        {
            issuer.forget();
            response = send().await?;
        }

        let (status, retry_after) = (response.status(), retry_after(&response));
        let is_post = body.is_some();
        let body = read_body(&name, response, MAX_REPLY_MIB).await?;
        if status.is_success() {
            // A proxy's maintenance page comes with 200 as often as not.
            return serde_json::from_slice(&body).map(Reply::Found).map_err(|_| {
                AccessError::Unreachable(format!("{name} sent a reply that is not a registry's"))
                    .into()
            });
        }
        let error = serde_json::from_slice::<RawError>(&body).ok();
        let detail =
            error.as_ref().map(|it| format!(" ({:.200})", printable(&redact(&it.message))));
        let answer = format!("{name} answered {status}{}", detail.unwrap_or_default());
        let error = match (status.as_u16(), error.map(|error| error.error_code)) {
            (404, Some(40_401..=40_499)) => return Ok(Reply::Missing),
            (404, Some(_)) => return Ok(Reply::NoSuchPath),
            // Not the registry's own 404: a proxy says this while nothing is behind it.
            (404, None) => AccessError::Unreachable(format!("{answer}. Check schema.registry.url")),
            _ if is_outage(status) => AccessError::Unreachable(answer),
            (400.., _) if is_post => AccessError::Refused(answer),
            (401 | 403, _) => AccessError::Refused(format!(
                "{answer}. Check the basic.auth.* or bearer.auth.* properties, and the login's \
                 right to read schemas"
            )),
            _ => AccessError::Refused(format!("{answer}. Check schema.registry.url")),
        };
        Err(Failure { error, status: Some(status), retry_after })
    }

    fn client(&self) -> Result<Client, AccessError> {
        let stamp = self.settings.tls.stamp();
        let mut client = self.client.lock();
        if client.0 != stamp {
            *client = (stamp, build_client(&self.settings).map_err(AccessError::Refused)?);
        }
        Ok(client.1.clone())
    }
}

fn build_client(settings: &Confluent) -> Result<Client, String> {
    let builder = http_builder(&settings.tls, settings.timeout)?
        .connect_timeout(settings.connect_timeout)
        .default_headers(settings.headers.clone());
    client_behind(builder, settings.proxy.as_ref())
}

/// The header holds seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
