//! Finds the broker that owns a topic, and keeps one connection to each.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use pulsar::proto;
use pulsar::proto::command_lookup_topic_response::LookupType;

use super::connection::Connection;
use super::frame::command;
use super::settings::{Address, PulsarSettings};
use super::{Error, TopicName};

const MAX_REDIRECTS: usize = 20;

#[derive(Clone)]
pub struct Client(Arc<Pool>);

struct Pool {
    settings: Arc<PulsarSettings>,
    /// Which of the service URL's hosts answered last.
    preferred_host: AtomicUsize,
    connections: Mutex<HashMap<Route, Arc<tokio::sync::Mutex<Option<Attempt>>>>>,
}

/// The address to dial, and the broker behind it if it is a proxy.
type Route = (Address, Option<Address>);

struct Attempt {
    ended: Instant,
    outcome: Result<Connection, Error>,
}

impl Client {
    /// Connects only when first asked for something.
    pub fn new(settings: &PulsarSettings) -> Self {
        Self(Arc::new(Pool {
            settings: Arc::new(settings.clone()),
            preferred_host: AtomicUsize::new(0),
            connections: Mutex::default(),
        }))
    }

    /// Zero for a topic that is not partitioned. A broker may create a missing topic when asked.
    pub async fn partitions(&self, topic: &TopicName) -> Result<u32, Error> {
        let (connection, _) = self.any_broker().await?;
        let request = |request_id| {
            command!(PartitionedMetadata, partition_metadata: proto::CommandPartitionedTopicMetadata {
                topic: topic.to_string(),
                request_id,
                ..Default::default()
            })
        };
        let reply = connection.request(request).await?.partition_metadata_response;
        let reply = reply.ok_or_else(|| connection.unexpected())?;
        match reply.error {
            Some(code) => Err(Error::server(connection.broker(), code, reply.message())),
            None => Ok(reply.partitions()),
        }
    }

    /// A connection to the broker that serves `topic`, which is one partition or has none.
    pub async fn owner_of(&self, topic: &TopicName) -> Result<Connection, Error> {
        let (mut connection, service) = self.any_broker().await?;
        let mut authoritative = false;
        for _ in 0..MAX_REDIRECTS {
            let request = |request_id| {
                command!(Lookup, lookup_topic: proto::CommandLookupTopic {
                    topic: topic.to_string(),
                    request_id,
                    authoritative: Some(authoritative),
                    advertised_listener_name: self.0.settings.listener_name.clone(),
                    ..Default::default()
                })
            };
            let reply = connection.request(request).await?.lookup_topic_response;
            let reply = reply.ok_or_else(|| connection.unexpected())?;
            if reply.response() == LookupType::Failed {
                let code = reply.error.unwrap_or_default();
                return Err(Error::server(connection.broker(), code, reply.message()));
            }
            let broker = broker_address(&reply, service)?;
            connection = match reply.proxy_through_service_url() {
                true => self.connect((service.clone(), Some(broker))).await?,
                false => self.connect((broker, None)).await?,
            };
            if reply.response() == LookupType::Connect {
                return Ok(connection);
            }
            authoritative = reply.authoritative();
        }
        Err(Error::Unreachable(format!("Pulsar at {service} redirects {topic} without end")))
    }

    /// A connection to the first host of the service URL that answers.
    pub async fn any_broker(&self) -> Result<(Connection, &Address), Error> {
        let hosts = &self.0.settings.service;
        let first = self.0.preferred_host.load(Ordering::Relaxed);
        let mut failure = Error::Unreachable("the Pulsar service URL names no host".into());
        for index in (first..hosts.len()).chain(0..first) {
            match self.connect((hosts[index].clone(), None)).await {
                Ok(connection) => {
                    self.0.preferred_host.store(index, Ordering::Relaxed);
                    return Ok((connection, &hosts[index]));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Callers that wait on one attempt share its outcome, so a thousand producers dial once.
    async fn connect(&self, route: Route) -> Result<Connection, Error> {
        let asked = Instant::now();
        let slot = self.0.connections.lock().entry(route.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(Attempt { ended, outcome }) = &*slot
            && outcome.as_ref().map_or(ended > &asked, Connection::is_open)
        {
            return outcome.clone();
        }
        let outcome = Connection::open(self.0.settings.clone(), &route.0, route.1.as_ref()).await;
        *slot = Some(Attempt { ended: Instant::now(), outcome: outcome.clone() });
        outcome
    }
}

/// The broker's address under the service URL's scheme: TLS is never given up for a redirect.
fn broker_address(
    reply: &proto::CommandLookupTopicResponse,
    service: &Address,
) -> Result<Address, Error> {
    let url = if service.tls { reply.broker_service_url_tls() } else { reply.broker_service_url() };
    match url.parse::<Address>() {
        Ok(broker) if broker.tls == service.tls || reply.proxy_through_service_url() => Ok(broker),
        _ => Err(Error::Refused(format!(
            "Pulsar at {service} names no broker address with that scheme (it gave {url:?}). \
             Check pulsar.serviceUrl, pulsar.listenerName and the broker's advertised listeners"
        ))),
    }
}
