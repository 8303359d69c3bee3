//! Requests that create, trim and delete topics.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::admin::{self, AdminClient, AdminOptions, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, KafkaResult};
use tokio::runtime::{Builder, Runtime};

use super::client::{code_of, list_of};
use super::renewal::{self, Renewal};
use super::settings::{Context, KafkaClientSettings};
use super::{Error, ErrorCode, TopicLayout, most_replicas};
use crate::model::TopicPartition;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Admin {
    _renewal: Option<Renewal>,
    client: Arc<AdminClient<Context>>,
    runtime: Runtime,
    servers: String,
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    /// It gets as many replicas as any of these, or the broker's default if that is more.
    pub like: &'a [TopicLayout],
    pub settings: Vec<(&'a str, &'a str)>,
}

impl Admin {
    pub fn new(settings: &KafkaClientSettings) -> Result<Self, Error> {
        let mut config = settings.client_config(&[]).map_err(Error::Refused)?;
        config.set("allow.auto.create.topics", "false");
        let (client, renewal) = renewal::open((settings, &config), AdminClient::<Context>::inner)?;
        client.inner().context().take_refusal().map_or(Ok(()), |why| Err(Error::Refused(why)))?;
        let runtime = Builder::new_current_thread().build();
        let runtime = runtime.map_err(|it| Error::Refused(it.to_string()))?;
        Ok(Self {
            _renewal: renewal,
            client,
            runtime,
            servers: settings.bootstrap_servers().into(),
        })
    }

    /// A topic that exists is left as it is. With `is_trial` it only asks whether it may.
    pub fn create(&self, topic: &NewTopic, is_trial: bool) -> Result<(), Error> {
        const BROKERS_DEFAULT: i32 = -1;
        let create = |replicas| {
            let (name, config) = (topic.name, topic.settings.clone());
            let replication = TopicReplication::Fixed(replicas);
            let new =
                admin::NewTopic { name, num_partitions: topic.partitions, replication, config };
            let options = options().validate_only(is_trial);
            match self.wait(self.client.create_topics([&new], &options))?.pop() {
                Some(Err((_, code))) if code != ErrorCode::TopicAlreadyExists => Err(code),
                _ => Ok(()),
            }
        };
        let outcome = match (self.default_replicas(topic.like), most_replicas(topic.like) as i32) {
            (Some(default), replicas) => create(replicas.max(default)),
            (None, replicas @ 2..) => create(replicas),
            (None, _) => match create(BROKERS_DEFAULT) {
                // Kafka before 2.4 wants a number.
                Err(ErrorCode::UnsupportedFeature) => create(1),
                outcome => outcome,
            },
        };
        outcome.map_err(|code| self.error("create", topic.name, code))
    }

    /// `None` without the right to see a broker's settings.
    fn default_replicas(&self, topics: &[TopicLayout]) -> Option<i32> {
        let leader = topics.iter().flat_map(|topic| &topic.leaders).find_map(|it| *it);
        let broker = ResourceSpecifier::Broker(leader?);
        let settings =
            self.wait(self.client.describe_configs([&broker], &options())).ok()?.pop()?;
        settings.ok()?.get("default.replication.factor")?.value.as_ref()?.parse().ok()
    }

    /// Removes the records below an offset in each of some partitions of one topic.
    pub fn trim(&self, below: &[(TopicPartition, i64)]) -> Result<(), Error> {
        let list = list_of(below.iter().map(|(at, offset)| (at, Offset::Offset(*offset))));
        let trimmed = self.wait(self.client.delete_records(&list, &options())).and_then(|list| {
            list.elements().iter().try_for_each(|it| it.error().map_err(|error| code_of(&error)))
        });
        trimmed.map_err(|code| self.error("trim", &below[0].0.topic, code))
    }

    pub fn delete(&self, topic: &str) -> Result<(), Error> {
        match self.wait(self.client.delete_topics(&[topic], &options())).map(|mut all| all.pop()) {
            Ok(None | Some(Ok(_) | Err((_, ErrorCode::UnknownTopicOrPartition)))) => Ok(()),
            Ok(Some(Err((_, code)))) | Err(code) => Err(self.error("delete", topic, code)),
        }
    }

    fn wait<T>(&self, request: impl Future<Output = KafkaResult<T>>) -> Result<T, ErrorCode> {
        self.runtime.block_on(request).map_err(|error| match error {
            KafkaError::AdminOp(code) => code,
            other => code_of(&other),
        })
    }

    fn error(&self, verb: &str, topic: &str, code: ErrorCode) -> Error {
        Error::cannot(&format!("{verb} topic {topic}"), &self.servers, code, code)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT / 2))
}
