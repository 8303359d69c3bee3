//! Which Pulsar partitions a sink reads now, and what its Kafka topics allow. It blocks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tracing::info;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Route, Routes, SinkConnector};
use crate::kafka::{Admin, NewTopic, StandaloneConsumer, TopicLayout, TopicSettings};
use crate::model::text::{shell_word, some_of};
use crate::model::{Awaited, RunError, Start, TimestampKind, TopicInfo, TopicName, TopicPartition};
use crate::pulsar::reader::Session;
use crate::pulsar::{self};

/// One Pulsar partition.
#[derive(Clone, Debug)]
pub struct Input {
    pub partition: TopicName,
    /// -1 where the topic has no partitions, as in a message id.
    pub number: i32,
    pub route: Arc<Route>,
}

impl Input {
    /// Its former owner is fenced only while this stays the same, so it must never change.
    pub fn task(&self, tasks: i32) -> i32 {
        let topic = xxh3_64(self.route.input.to_string().as_bytes()) >> 1;
        ((topic + self.number.max(0) as u64) % tasks as u64) as i32
    }

    /// As the metrics name it.
    pub fn at(&self) -> TopicPartition {
        TopicPartition { topic: self.route.input.to_string(), partition: self.number.max(0) }
    }
}

/// One Kafka topic. What our login may not see is left to the broker to judge.
#[derive(Clone, Debug)]
pub struct Target {
    pub layout: TopicLayout,
    pub max_bytes: Option<usize>,
    pub is_compacted: bool,
    pub keeps_timestamps: bool,
    /// How far a timestamp may lie before the broker's clock, and after it.
    pub tolerance_ms: [i64; 2],
    pub retention: Option<Duration>,
}

impl Target {
    fn new(layout: TopicLayout, settings: Option<&TopicSettings>) -> Self {
        let keeps_timestamps =
            settings.is_none_or(|it| it.timestamp_kind() == TimestampKind::CreateTime);
        let tolerance = |side| {
            let millis = settings?.get(&format!("message.timestamp.{side}.max.ms"))?.parse().ok();
            millis.filter(|_| keeps_timestamps)
        };
        Self {
            layout,
            max_bytes: settings.and_then(TopicSettings::max_message_bytes),
            is_compacted: settings.is_some_and(TopicSettings::is_compacted),
            keeps_timestamps,
            tolerance_ms: ["before", "after"].map(|side| tolerance(side).unwrap_or(i64::MAX)),
            retention: settings
                .and_then(TopicSettings::retention_time)
                .filter(|_| keeps_timestamps),
        }
    }

    pub fn has_leaders(&self) -> bool {
        !self.layout.leaders.contains(&None)
    }
}

#[derive(Debug, Default)]
pub struct SinkTopics {
    pub inputs: Vec<Input>,
    /// Those that exist.
    pub targets: HashMap<String, Target>,
    pub missing_inputs: Vec<String>,
}

impl SinkTopics {
    /// The input's Kafka topic, or what is known of it before it is made.
    pub fn target_of(&self, sink: &SinkConnector, input: &Input) -> Target {
        let name = &input.route.kafka_topic;
        self.targets.get(name).cloned().unwrap_or_else(|| {
            let info = TopicInfo {
                name: name.clone(),
                id: 0,
                partitions: self.new_partitions(sink, name),
            };
            Target::new(TopicLayout { info, leaders: Vec::new(), replicas: 1 }, None)
        })
    }

    /// How many `createTopic` gives that Kafka topic.
    fn new_partitions(&self, sink: &SinkConnector, name: &str) -> i32 {
        let numbers =
            self.inputs.iter().filter(|it| it.route.kafka_topic == name).map(|it| it.number);
        sink.create_topic
            .as_ref()
            .and_then(|it| it.partitions)
            .unwrap_or(numbers.fold(0, i32::max) + 1)
    }

    pub fn missing_targets(&self) -> Vec<&String> {
        let named = self.inputs.iter().map(|it| &it.route.kafka_topic).unique();
        named.filter(|name| !self.targets.contains_key(*name)).collect()
    }

    /// Whether `createTopic` will cure any [`Self::lack`], as it can be only of Kafka topics.
    pub fn creates_what_is_missing(&self, sink: &SinkConnector) -> bool {
        sink.create_topic.is_some() && self.missing_inputs.is_empty() && !self.inputs.is_empty()
    }

    /// What is not there, and so cannot be copied.
    pub fn lack(&self, sink: &SinkConnector) -> Option<RunError> {
        let (targets, servers) = (self.missing_targets(), sink.kafka.bootstrap_servers());
        let of_pulsar = |cause: String| Some(RunError::retry(cause).awaiting(Awaited::Pulsar));
        if !self.missing_inputs.is_empty() {
            of_pulsar(format!("Pulsar has no topic {}", some_of(&self.missing_inputs)))
        } else if !targets.is_empty() && sink.create_topic.is_some() {
            Some(RunError::retry(format!("Kafka does not show topic {} yet", some_of(&targets))))
        } else if let Some(first) = targets.first() {
            Some(RunError::retry(format!(
                "Kafka at {servers} has no topic {}. Set createTopic, or run: kafka-topics \
                 --bootstrap-server {} --create --topic {}",
                some_of(&targets),
                shell_word(servers),
                shell_word(first)
            )))
        } else if self.inputs.is_empty() && matches!(sink.routes, Routes::OfFile(_)) {
            of_pulsar(format!("no Pulsar topic matches {}", sink.route_text()[0]))
        } else {
            None
        }
    }
}

pub struct TopicFinder {
    sink: Arc<SinkConnector>,
    pub session: Session,
    pub kafka: StandaloneConsumer,
    /// Those that have been seen to exist.
    known: HashMap<TopicName, Arc<Route>>,
    has_settled_start: bool,
}

pub fn of_pulsar(error: pulsar::Error) -> RunError {
    RunError::new(error.class(), error.to_string()).awaiting(Awaited::Pulsar)
}

impl TopicFinder {
    pub fn new(sink: &Arc<SinkConnector>, session: Session) -> Result<Self, RunError> {
        let kafka = StandaloneConsumer::new(
            &sink.kafka.without("group.instance.id"),
            &sink.group(),
            32 << 20,
        )?;
        Ok(Self {
            sink: sink.clone(),
            session,
            kafka,
            known: HashMap::new(),
            has_settled_start: false,
        })
    }

    /// Changes nothing.
    pub fn find(&mut self) -> Result<SinkTopics, RunError> {
        let mut topics = self.find_inputs()?;
        self.find_targets(&mut topics).map(|()| topics)
    }

    /// For a run: it also makes new subscriptions, and the topics of `createTopic`.
    pub fn prepare(&mut self) -> Result<SinkTopics, RunError> {
        let mut topics = self.find_inputs()?;
        // Before Kafka is asked, so that what is published during its outage is kept.
        if !self.has_settled_start && self.sink.start == Start::Latest {
            self.start_at_latest(&topics.inputs).map_err(of_pulsar)?;
        }
        self.has_settled_start = true;
        self.find_targets(&mut topics)?;
        let missing = topics.missing_targets();
        if let Some(create) = self.sink.create_topic.as_ref().filter(|_| !missing.is_empty()) {
            let admin = Admin::new(&self.sink.kafka)?;
            for name in missing {
                let partitions = topics.new_partitions(&self.sink, name);
                let settings =
                    create.settings.iter().map(|(name, value)| (*name, &**value)).collect();
                admin.create(&NewTopic { name, partitions, like: &[], settings }, false)?;
                info!("created topic {name}");
            }
            self.find_targets(&mut topics)?;
        }
        Ok(topics)
    }

    /// Those of the inputs whose subscription is new, and so starts where the file says. A topic
    /// that has it on its first partition has only grown, and so has a pattern that has it on one
    /// topic.
    pub fn new_inputs<'a>(&self, inputs: &'a [Input]) -> Result<Vec<&'a Input>, pulsar::Error> {
        let is_of_pattern = |topic: &&[Input]| {
            let is_named = |it| topic[0].partition.is_within(it);
            matches!(&self.sink.routes, Routes::OfFile(routes) if !routes.named.iter().any(is_named))
        };
        let lacking = |topics: &[&'a [Input]]| {
            let has = |it: &[Input]| {
                self.session.has_subscription(&it[0].partition, &self.sink.subscription)
            };
            let each = topics.iter().map(|it| has(it).map(|has| (!has).then_some(*it)));
            each.flatten_ok().collect::<Result<Vec<_>, _>>()
        };
        let (matched, named): (Vec<_>, Vec<_>) =
            inputs.chunk_by(|a, b| a.route.input == b.route.input).partition(is_of_pattern);
        let (mut new, mut before) = (lacking(&matched)?, matched.len());
        // Another instance may be in the middle of subscribing to them all.
        while (1..before).contains(&new.len()) {
            std::thread::sleep(Duration::from_secs(1));
            (before, new) = (new.len(), lacking(&new)?);
        }
        let new = new.iter().copied().filter(|_| new.len() == matched.len());
        Ok(new.chain(lacking(&named)?).flatten().collect())
    }

    fn start_at_latest(&self, inputs: &[Input]) -> Result<(), pulsar::Error> {
        let (new, subscription) = (self.new_inputs(inputs)?, &self.sink.subscription);
        // The first partition comes last, as it tells others that the topic is done.
        new.iter()
            .rev()
            .try_for_each(|it| self.session.subscribe_at_latest(&it.partition, subscription))?;
        if !new.is_empty() {
            let topics = some_of(new.iter().map(|it| &it.route.input).dedup());
            info!(
                "subscription {subscription} is new, and starts after the last message of {topics}"
            );
        }
        Ok(())
    }

    fn find_inputs(&mut self) -> Result<SinkTopics, RunError> {
        self.session.once(async |client| client.any_broker().await.map(drop)).map_err(of_pulsar)?;
        let (mut topics, mut seen) = (SinkTopics::default(), HashSet::new());
        for (topic, route) in
            self.routes()?.into_iter().filter(|(_, it)| self.sink.is_chosen(&it.kafka_topic))
        {
            let partitions = match self.known.contains_key(&topic) {
                true => self.session.once(async |client| {
                    Ok(Some(topic.each_partition(client.partitions(&topic).await?)))
                }),
                false => self.session.partitions(&topic),
            };
            let partitions = match partitions {
                Err(error) if error.code() == Some(pulsar::ServerError::TopicNotFound) => None,
                partitions => partitions.map_err(of_pulsar)?,
            };
            let Some(partitions) = partitions else {
                topics.missing_inputs.push(topic.to_string());
                continue;
            };
            let route = self.known.entry(topic).or_insert_with(|| route.into());
            for partition in partitions.into_iter().filter(|it| seen.insert(it.clone())) {
                let number = partition.partition_number();
                topics.inputs.push(Input { partition, number, route: route.clone() });
            }
        }
        Ok(topics)
    }

    fn routes(&self) -> Result<BTreeMap<TopicName, Route>, RunError> {
        let routes = match &self.sink.routes {
            Routes::OfFile(routes) => routes,
            Routes::Mirror(source) => {
                let topics = Vec::from_iter(
                    self.kafka
                        .describe_matching(&source.source.topics)?
                        .into_iter()
                        .map(|it| it.name),
                );
                source.check_mirrors_apart(&topics).map_err(RunError::stop)?;
                let mirrored = topics
                    .iter()
                    .filter(|it| source.is_mirrored(it))
                    .map(|it| source.mirror_route(it));
                return mirrored
                    .map_ok(|it| (it.input.clone(), it))
                    .try_collect()
                    .map_err(RunError::stop);
            }
        };
        let mut names = routes.named.clone();
        for namespace in routes.patterns.iter().map(|it| &it.namespace).unique() {
            let found = self
                .session
                .once(async |client| client.topics_of(namespace).await)
                .map_err(of_pulsar)?;
            names.extend(
                found.iter().map(|it| it.split_partition().0).filter(|it| routes.matches(it)),
            );
        }
        let found = BTreeMap::from_iter(
            names.into_iter().map(|it| (routes.route(&it), it)).map(|(route, it)| (it, route)),
        );
        let letters =
            HashSet::<_>::from_iter(found.values().flatten().filter_map(Route::dead_letter_topic));
        let inputs = found.into_iter().filter(|(topic, _)| !letters.contains(topic));
        inputs.map(|(topic, route)| Ok((topic, route.map_err(RunError::stop)?))).collect()
    }

    fn find_targets(&self, topics: &mut SinkTopics) -> Result<(), RunError> {
        let layouts = self
            .kafka
            .layouts(&Vec::from_iter(topics.inputs.iter().map(|it| &it.route.kafka_topic)))?;
        let mut settings = match self
            .kafka
            .topic_settings(&Vec::from_iter(layouts.iter().map(|it| &it.info.name)))
        {
            Err(error) if error.is_retriable() && !error.is_unsupported() => {
                return Err(error.into());
            }
            each => each.unwrap_or_default().into_iter(),
        };
        let target = |layout: TopicLayout| {
            (
                layout.info.name.clone(),
                Target::new(layout, settings.next().and_then(Result::ok).as_ref()),
            )
        };
        topics.targets = layouts.into_iter().map(target).collect();
        Ok(())
    }
}
