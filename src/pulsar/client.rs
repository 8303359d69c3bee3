//! Finds the broker that owns a topic, and keeps connections to each.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pulsar::proto;
use pulsar::proto::command_lookup_topic_response::LookupType;

use super::Error;
use super::admin::Admin;
use super::connection::{Connection, Route, Traffic};
use super::settings::{Address, PulsarSettings};
use super::socket::unreachable;
use crate::model::TopicName;
use crate::wire::frame::command;

const MAX_REDIRECTS: usize = 20;
/// Each partition costs producers and memory, so a broker's count is not taken on trust.
const MAX_PARTITIONS: u32 = 10_000;
/// How long a connection is kept although its broker turns questions away.
const REDIAL_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Client(Arc<Pool>);

struct Pool {
    settings: Arc<PulsarSettings>,
    admin: Option<Admin>,
    /// Which of the service URL's hosts answered last.
    preferred_host: AtomicUsize,
    connections: Mutex<HashMap<Route, Arc<tokio::sync::Mutex<Option<Attempt>>>>>,
}

struct Attempt {
    ended: Instant,
    outcome: Result<Connection, Error>,
}

impl Client {
    /// Connects only when first asked for something.
    pub fn new(settings: &PulsarSettings) -> Self {
        let settings = Arc::new(settings.clone());
        Self(Arc::new(Pool {
            admin: Admin::new(settings.clone()),
            settings,
            preferred_host: AtomicUsize::new(0),
            connections: Mutex::default(),
        }))
    }

    /// `None` without `adminUrl`.
    pub fn admin(&self) -> Option<&Admin> {
        self.0.admin.as_ref()
    }

    /// Zero for a topic that is not partitioned. A broker may create a missing topic when asked.
    pub async fn partitions(&self, topic: &TopicName) -> Result<u32, Error> {
        let request = |request_id| {
            command!(PartitionedMetadata, partition_metadata: proto::CommandPartitionedTopicMetadata {
                topic: topic.to_string(),
                request_id,
                ..Default::default()
            })
        };
        self.ask_any(|connection| async move {
            let reply = connection.request(request).await?.partition_metadata_response;
            let reply = reply.ok_or_else(|| connection.unexpected())?;
            match (reply.error, reply.partitions()) {
                (Some(code), _) => Err(Error::server(connection.broker(), code, reply.message())),
                (None, count @ ..=MAX_PARTITIONS) => Ok(count),
                (None, count) => Err(Error::Refused(format!(
                    "Pulsar at {} says that {topic} has {count} partitions, and the limit is \
                     {MAX_PARTITIONS}. Use a topic with fewer",
                    connection.broker()
                ))),
            }
        })
        .await
    }

    /// The persistent topics of `tenant/namespace`, each partition apart.
    pub async fn topics_of(&self, namespace: &str) -> Result<Vec<TopicName>, Error> {
        let request = |request_id| {
            let asked = proto::CommandGetTopicsOfNamespace {
                request_id,
                namespace: namespace.into(),
                ..Default::default()
            };
            command!(GetTopicsOfNamespace, get_topics_of_namespace: asked)
        };
        self.ask_any(|connection| async move {
            let reply = connection.request(request).await?.get_topics_of_namespace_response;
            let reply = reply.ok_or_else(|| connection.unexpected())?;
            Ok(reply.topics.iter().filter_map(|name| name.parse().ok()).collect())
        })
        .await
    }

    /// A connection for messages to the broker that serves `topic`, which is one partition or has
    /// none.
    pub async fn owner_of(&self, topic: &TopicName) -> Result<Connection, Error> {
        self.connect(Route { traffic: Traffic::Messages, ..self.look_up(topic).await? }).await
    }

    /// Like [`Self::owner_of`], for a request that is not to wait behind messages.
    pub(super) async fn ask_owner_of(&self, topic: &TopicName) -> Result<Connection, Error> {
        self.connect(self.look_up(topic).await?).await
    }

    /// The `host:port` that we dial for `topic`, in a form that tells one cluster from another.
    ///
    /// Without TLS that is an IP address, which is the same under every name. With TLS it is the
    /// name, as clusters may share an address, and `None` behind a proxy.
    pub async fn dialled_owner(&self, topic: &TopicName) -> Result<Option<String>, Error> {
        let Route { address, behind, .. } = self.look_up(topic).await?;
        if address.tls {
            return Ok(behind.is_none().then(|| format!("{}:{}", address.host, address.port)));
        }
        let found = tokio::net::lookup_host((address.host.as_str(), address.port)).await;
        Ok(found.map_err(|error| unreachable(&address, error))?.min().map(|it| it.to_string()))
    }

    /// A connection to the first host of the service URL that answers.
    pub async fn any_broker(&self) -> Result<(Connection, &Address), Error> {
        self.ask_hosts(|connection, host| async move { Ok((connection, host)) }).await
    }

    /// The answer of the first host of the service URL that is fit to give one.
    pub(super) async fn ask_any<T, F: Future<Output = Result<T, Error>>>(
        &self,
        ask: impl Fn(Connection) -> F,
    ) -> Result<T, Error> {
        self.ask_hosts(|connection, _| ask(connection)).await
    }

    /// A broker that is starting, closing or overloaded takes connections, but answers nothing.
    async fn ask_hosts<'a, T, F: Future<Output = Result<T, Error>>>(
        &'a self,
        ask: impl Fn(Connection, &'a Address) -> F,
    ) -> Result<T, Error> {
        let hosts = &self.0.settings.service;
        let first = self.0.preferred_host.load(Ordering::Relaxed);
        let mut failure = Error::Unreachable("the Pulsar service URL names no host".into());
        for index in (first..hosts.len()).chain(0..first) {
            let route = for_questions(hosts[index].clone(), None);
            match self.connect(route.clone()).await {
                // The words of a broker say more than the absence of another.
                Err(_) if failure.code().is_some() => {}
                Err(error) => failure = error,
                Ok(connection) => match ask(connection, &hosts[index]).await {
                    Err(error) if error.is_retriable() => {
                        self.redial(&route);
                        failure = error;
                    }
                    answer => {
                        self.0.preferred_host.store(index, Ordering::Relaxed);
                        return answer;
                    }
                },
            }
        }
        Err(failure)
    }

    async fn look_up(&self, topic: &TopicName) -> Result<Route, Error> {
        self.ask_hosts(|connection, service| self.follow_lookup(topic, connection, service)).await
    }

    async fn follow_lookup(
        &self,
        topic: &TopicName,
        mut connection: Connection,
        service: &Address,
    ) -> Result<Route, Error> {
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
            let route = match reply.proxy_through_service_url() {
                true => for_questions(service.clone(), Some(broker)),
                false => for_questions(broker, None),
            };
            if reply.response() == LookupType::Connect {
                return Ok(route);
            }
            connection = self.connect(route).await?;
            authoritative = reply.authoritative();
        }
        Err(Error::Unreachable(format!("Pulsar at {service} redirects {topic} without end")))
    }

    /// Callers that wait on one attempt share its outcome, so a thousand producers dial once.
    async fn connect(&self, route: Route) -> Result<Connection, Error> {
        let asked = Instant::now();
        let slot = self.0.connections.lock().entry(route.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        match &*slot {
            Some(Attempt { ended, outcome: Err(error) }) if *ended > asked => {
                return Err(error.clone());
            }
            Some(Attempt { outcome: Ok(connection), .. }) => match connection.failure() {
                None => return Ok(connection.clone()),
                // The notice ends the connection, and only the next caller can be told why.
                Some(error @ Error::Migrated { .. }) => return Err(error),
                Some(_) => {}
            },
            _ => {}
        }
        let outcome = Connection::open(self.0.settings.clone(), route).await;
        *slot = Some(Attempt { ended: Instant::now(), outcome: outcome.clone() });
        outcome
    }

    /// Several brokers may stand behind one address, so the next question gets a new connection.
    fn redial(&self, route: &Route) {
        let slot = self.0.connections.lock().get(route).cloned();
        if let Some(mut slot) = slot.as_ref().and_then(|slot| slot.try_lock().ok()) {
            slot.take_if(|attempt| attempt.ended.elapsed() > REDIAL_AFTER);
        }
    }
}

fn for_questions(address: Address, behind: Option<Address>) -> Route {
    Route { address, behind, traffic: Traffic::Questions }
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
