//! A regular look at Kafka: which topics exist, whether one was re-created, where they end, and
//! whether the group is still ours alone.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tracing::warn;

use super::Worker;
use super::events::Event;
use crate::bridge;
use crate::config::Source;
use crate::kafka::Error;
use crate::model::{Awaited, Committed, Log, RunError, TopicInfo, TopicPartition, Topics};
use crate::runtime::group_check::{Commits, GroupCheck, Objection, is_ours};
use crate::runtime::waits::Operation;

const INTERVAL: Duration = Duration::from_secs(3);
/// A look at thousands of partitions is costly, so it comes less often.
const INTERVAL_A_PARTITION: Duration = Duration::from_millis(3);
const LONGEST_INTERVAL: Duration = Duration::from_secs(9);
/// While something is waited for.
const SHORT_INTERVAL: Duration = Duration::from_millis(300);
const GROUP_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Refresher {
    /// `None` while one is under way.
    next_at: Option<Instant>,
    /// `None` while the worker stays out of its group.
    subscribed: Option<Vec<String>>,
    checked_at: Instant,
    /// The latest commit of each partition that a stranger cannot have made since we first looked.
    trusted: Option<Commits>,
    has_met_stranger: bool,
    files_stamp: u64,
}

pub struct MetadataRefresh {
    topics: Vec<TopicInfo>,
    /// Whether it looked at every partition, or only at the worker's own.
    pub is_whole: bool,
    /// Whether the source was complete before it began.
    pub is_final: bool,
    pub logs: HashMap<TopicPartition, Result<Log, Error>>,
    pub commits: Commits,
    /// `None` if the group was not checked this time.
    objection: Option<Option<Objection>>,
}

struct Question {
    held: Vec<TopicPartition>,
    subscribed: Option<Vec<String>>,
    is_final: bool,
    is_check_due: bool,
}

impl Refresher {
    pub fn new(source: &Source) -> Self {
        Self {
            next_at: Some(Instant::now()),
            subscribed: None,
            checked_at: Instant::now(),
            trusted: None,
            has_met_stranger: false,
            files_stamp: source.client.files_stamp(),
        }
    }

    pub fn found_nothing(&self) -> bool {
        self.subscribed.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn hurry(&mut self) {
        self.next_at = self.next_at.map(|at| at.min(Instant::now() + SHORT_INTERVAL));
    }

    pub fn see_own_commits(&mut self, commits: &[(TopicPartition, Committed)]) {
        self.trusted.get_or_insert_default().extend(commits.iter().cloned());
    }

    /// The commit to go on from. What a stranger has read meanwhile is not in Pulsar.
    pub fn before_strangers(
        &self,
        at: &TopicPartition,
        now: Option<Committed>,
    ) -> Option<Committed> {
        match (&self.trusted, now) {
            (Some(trusted), Some(now)) if self.has_met_stranger && !is_ours(&now) => trusted
                .get(at)
                .map(|then| if then.offset < now.offset { then.clone() } else { now }),
            (_, now) => now,
        }
    }
}

impl Worker<'_> {
    pub(super) fn refresh_if_due(&mut self) {
        let is_due = |at: &mut Instant| *at <= Instant::now() && self.ending_since.is_none();
        if self.refresher.next_at.take_if(is_due).is_none() {
            return;
        }
        if self.run.source.client.files_stamp() != self.refresher.files_stamp {
            return self.restart("new connections, because a key store has changed".into());
        }
        let question = Question {
            held: self.inputs.by_id.values().map(|input| input.at.clone()).collect(),
            subscribed: self.refresher.subscribed.clone(),
            is_final: self.run.is_source_complete(),
            is_check_due: self.refresher.checked_at.elapsed() > GROUP_CHECK_INTERVAL,
        };
        let (connector, source) = (self.run.connector.clone(), self.run.source.clone());
        let (consumer, pulsar) = (self.member.consumer(), self.pulsar.clone());
        let tokio = self.run.process.tokio.clone();
        self.sender.spawn_blocking(move || {
            let (connector, source, consumer) = (&*connector, &source, &consumer);
            let check = GroupCheck { connector, source, consumer, pulsar: &pulsar, tokio: &tokio };
            Some(Event::Refreshed(refresh(&check, question).map(Box::new)))
        });
    }

    pub(super) fn refreshed(&mut self, refresh: Result<Box<MetadataRefresh>, Error>) {
        let held = self.inputs.ids().count();
        self.member.pace_fetches(held);
        let interval = (INTERVAL_A_PARTITION * held as u32).clamp(INTERVAL, LONGEST_INTERVAL);
        self.refresher.next_at = Some(Instant::now() + interval);
        match refresh.and_then(|mut refresh| self.follow(&mut refresh).map(|()| refresh)) {
            Ok(refresh) => {
                self.waits.clear(Operation::MetadataRefresh);
                self.measure_lag(&refresh);
                if self.refresher.subscribed.is_some()
                    && let Some(at) = self.catch_up.see(&refresh)
                {
                    self.run.fall_short(format!("{at} was deleted or cut before it was copied"));
                }
            }
            Err(error) => {
                self.lose_sight_of_lag();
                self.refresher.hurry();
                self.on_error(Operation::MetadataRefresh, error);
            }
        }
    }

    /// Subscribes by name even for a pattern: librdkafka's expressions are not those of the file.
    fn follow(&mut self, refresh: &mut MetadataRefresh) -> Result<(), Error> {
        self.see_topics(&refresh.topics);
        self.setups.see_topics(&refresh.topics);
        // It registers a schema, which one that must stay out of its group has no business doing.
        if !matches!(refresh.objection, Some(Some(_))) {
            self.check_start(&refresh.topics);
        }
        let Some(objection) = refresh.objection.take().filter(|_| self.ending_since.is_none())
        else {
            return Ok(());
        };
        self.refresher.checked_at = Instant::now();
        let is_stranger = matches!(objection, Some(Objection::Stranger(_)));
        self.refresher.has_met_stranger |= is_stranger;
        let trusted = self.refresher.trusted.get_or_insert_with(|| refresh.commits.clone());
        let own = refresh.commits.iter().filter(|(_, committed)| is_ours(committed));
        trusted.extend(own.map(|(at, committed)| (at.clone(), committed.clone())));
        match objection {
            None => self.waits.clear(Operation::Group),
            Some(Objection::Offsets(cause)) => {
                self.fail(cause);
                return Ok(());
            }
            Some(Objection::Stranger(cause) | Objection::Unanswered(cause)) => {
                let awaited = if is_stranger { Awaited::Group } else { Awaited::Pulsar };
                self.waits.set_error(Operation::Group, RunError::retry(cause).awaiting(awaited));
                self.refresher.next_at = Some(Instant::now() + INTERVAL / 3);
                self.catch_up.see_stranger(is_stranger);
                if self.refresher.subscribed.take().is_some() {
                    self.group.has_joined = false;
                    self.member.subscribe(&[])?;
                }
                return Ok(());
            }
        }
        self.catch_up.see_stranger(false);
        let names = names_of(&refresh.topics);
        if self.refresher.subscribed.as_ref() != Some(&names) {
            if names.is_empty() && matches!(self.run.source.topics, Topics::Pattern(_)) {
                self.match_nothing();
            }
            let connector = &self.run.connector;
            if connector.table.is_none() {
                let all = self.run.process.connectors.lock().clone();
                connector.check_dead_letters_apart(&names, &all).map_err(Error::Refused)?;
            }
            self.member.subscribe(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
            self.refresher.subscribed = Some(names);
        }
        Ok(())
    }

    fn match_nothing(&mut self) {
        if !self.run.process.until_caught_up {
            return warn!("no Kafka topic matches topicPattern yet");
        }
        let cause = "no Kafka topic matches topicPattern. It must match a whole name, and the \
                     login needs the right to describe the topic";
        self.fail(cause.into());
    }

    fn see_topics(&mut self, topics: &[TopicInfo]) {
        let ids: HashMap<_, _> = topics.iter().map(|topic| (&topic.name, topic.id)).collect();
        for (id, input) in &mut self.inputs.by_id {
            input.is_gone = !ids.contains_key(&input.at.topic);
            if let Some(topic_id) = ids.get(&input.at.topic) {
                self.bridge.handle(Instant::now(), bridge::Event::TopicId(id, *topic_id));
            }
        }
        let source = &self.run.source;
        let missing = match &source.topics {
            Topics::Named(names) => names.iter().find(|name| !ids.contains_key(name)),
            Topics::Pattern(_) => None,
        };
        // Once a table's members have ended, an outbox that they never made has nothing to deliver.
        self.catch_up.lacks_topics = missing.is_some() && self.run.connector.table.is_none();
        let Some(name) = missing else { return self.waits.clear(Operation::MissingTopics) };
        // A table creates its outbox, and says for itself what it waits for.
        if self.run.connector.table.is_none() {
            let servers = source.client.bootstrap_servers();
            let cause = format!("topic {name} does not exist on Kafka at {servers}");
            self.waits.set(Operation::MissingTopics, cause);
        }
        self.refresher.hurry();
    }
}

fn names_of(topics: &[TopicInfo]) -> Vec<String> {
    topics.iter().map(|topic| topic.name.clone()).collect()
}

fn refresh(check: &GroupCheck<'_>, question: Question) -> Result<MetadataRefresh, Error> {
    let (GroupCheck { consumer, source, .. }, Question { held, subscribed, is_final, .. }) =
        (check, &question);
    let topics = consumer.describe_matching(&source.topics)?;
    let all: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    let is_checked = question.is_check_due || *subscribed != Some(names_of(&topics));
    let is_whole = *is_final || subscribed.is_none();
    let held: HashSet<_> = held.iter().collect();
    let places: Vec<_> = all.iter().filter(|at| is_whole || held.contains(at)).cloned().collect();

    let mut commits = consumer.own_committed(if is_checked { &all } else { &places })?;
    let objection = is_checked.then(|| check.objection(&all, &commits, subscribed.is_some()));
    let objection = objection.transpose()?;
    if commits.is_empty() && subscribed.is_none() && matches!(objection, Some(None)) {
        check.warn_of_earlier_group(&topics);
        consumer.settle_start(source.start, &all)?;
        commits = consumer.own_committed(&all)?;
    }
    let logs = consumer.logs(&places)?;
    let logs = places.into_iter().zip(logs).collect();
    Ok(MetadataRefresh { topics, is_whole, is_final: *is_final, logs, commits, objection })
}
