//! A regular look at Kafka: which topics exist, whether one was re-created, where they end, and
//! whether the group is still ours alone.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tracing::warn;

use super::Worker;
use super::events::Event;
use super::waits::Concern;
use crate::bridge;
use crate::config::Source;
use crate::kafka::{Committed, Error, Log, TopicInfo, TopicPartition};
use crate::model::Topics;
use crate::runtime::group_check::{Commits, GroupCheck, Objection, is_ours};

const INTERVAL: Duration = Duration::from_secs(3);
/// While something is waited for.
const SHORT_INTERVAL: Duration = Duration::from_millis(300);
const GROUP_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Surveys {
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

pub struct Survey {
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

impl Surveys {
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
    pub(super) fn survey_if_due(&mut self) {
        let is_due = |at: &mut Instant| *at <= Instant::now() && self.ending_since.is_none();
        if self.surveys.next_at.take_if(is_due).is_none() {
            return;
        }
        if self.crew.source.client.files_stamp() != self.surveys.files_stamp {
            return self.renew_client();
        }
        let question = Question {
            held: self.inputs.by_id.values().map(|input| input.at.clone()).collect(),
            subscribed: self.surveys.subscribed.clone(),
            is_final: self.crew.is_source_complete(),
            is_check_due: self.surveys.checked_at.elapsed() > GROUP_CHECK_INTERVAL,
        };
        let (connector, source) = (self.crew.connector.clone(), self.crew.source.clone());
        let (probe, pulsar) = (self.member.probe(), self.pulsar.clone());
        let tokio = self.crew.terms.tokio.clone();
        self.post.spawn_blocking(move || {
            let (connector, source, probe) = (&*connector, &source, &probe);
            let check = GroupCheck { connector, source, probe, pulsar: &pulsar, tokio: &tokio };
            Some(Event::Surveyed(survey(&check, question).map(Box::new)))
        });
    }

    pub(super) fn surveyed(&mut self, survey: Result<Box<Survey>, Error>) {
        self.surveys.next_at = Some(Instant::now() + INTERVAL);
        match survey.and_then(|mut survey| self.follow(&mut survey).map(|()| survey)) {
            Ok(survey) => {
                self.waits.clear(Concern::Survey);
                self.measure_lag(&survey);
                if self.surveys.subscribed.is_some()
                    && let Some(at) = self.goal.see(&survey)
                {
                    self.crew.fall_short(format!("{at} was deleted or cut before it was copied"));
                }
            }
            Err(error) => {
                self.lose_sight_of_lag();
                self.surveys.hurry();
                self.on_error(Concern::Survey, error);
            }
        }
    }

    /// Subscribes by name even for a pattern: librdkafka's expressions are not those of the file.
    fn follow(&mut self, survey: &mut Survey) -> Result<(), Error> {
        self.see_topics(&survey.topics);
        let Some(objection) = survey.objection.take().filter(|_| self.ending_since.is_none())
        else {
            return Ok(());
        };
        self.surveys.checked_at = Instant::now();
        let is_stranger = matches!(objection, Some(Objection::Stranger(_)));
        self.surveys.has_met_stranger |= is_stranger;
        let trusted = self.surveys.trusted.get_or_insert_with(|| survey.commits.clone());
        let own = survey.commits.iter().filter(|(_, committed)| is_ours(committed));
        trusted.extend(own.map(|(at, committed)| (at.clone(), committed.clone())));
        match objection {
            None => self.waits.clear(Concern::Group),
            Some(Objection::Offsets(cause)) => {
                self.fail(cause);
                return Ok(());
            }
            Some(Objection::Stranger(cause) | Objection::Unanswered(cause)) => {
                self.waits.set(Concern::Group, cause);
                self.surveys.next_at = Some(Instant::now() + INTERVAL / 3);
                self.goal.see_stranger(is_stranger);
                if self.surveys.subscribed.take().is_some() {
                    self.group.has_joined = false;
                    self.member.subscribe(&[])?;
                }
                return Ok(());
            }
        }
        self.goal.see_stranger(false);
        let names = names_of(&survey.topics);
        if self.surveys.subscribed.as_ref() != Some(&names) {
            if names.is_empty() && matches!(self.crew.source.topics, Topics::Pattern(_)) {
                self.match_nothing();
            }
            let connector = &self.crew.connector;
            if connector.table.is_none() {
                connector
                    .check_dead_letters_apart(&names, &self.crew.terms.connectors)
                    .map_err(Error::Refused)?;
            }
            self.member.subscribe(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
            self.surveys.subscribed = Some(names);
        }
        Ok(())
    }

    fn match_nothing(&mut self) {
        if !self.crew.terms.until_caught_up {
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
        let source = &self.crew.source;
        let missing = match &source.topics {
            Topics::Named(names) => names.iter().find(|name| !ids.contains_key(name)),
            Topics::Pattern(_) => None,
        };
        // Once a table's stages have ended, an outbox that they never made has nothing to deliver.
        self.goal.lacks_topics = missing.is_some() && self.crew.connector.table.is_none();
        let Some(name) = missing else { return self.waits.clear(Concern::MissingTopics) };
        // A stage creates its outbox, and says for itself what it waits for.
        if self.crew.connector.table.is_none() {
            let servers = source.client.bootstrap_servers();
            let cause = format!("topic {name} does not exist on Kafka at {servers}");
            self.waits.set(Concern::MissingTopics, cause);
        }
        self.surveys.hurry();
    }
}

fn names_of(topics: &[TopicInfo]) -> Vec<String> {
    topics.iter().map(|topic| topic.name.clone()).collect()
}

fn survey(check: &GroupCheck<'_>, question: Question) -> Result<Survey, Error> {
    let (GroupCheck { probe, source, .. }, Question { held, subscribed, is_final, .. }) =
        (check, &question);
    let topics = probe.describe_matching(&source.topics)?;
    let all: Vec<_> = topics.iter().flat_map(TopicInfo::each_partition).collect();
    let is_checked = question.is_check_due || *subscribed != Some(names_of(&topics));
    let is_whole = *is_final || subscribed.is_none();
    let held: HashSet<_> = held.iter().collect();
    let places: Vec<_> = all.iter().filter(|at| is_whole || held.contains(at)).cloned().collect();

    let mut commits = probe.own_committed(if is_checked { &all } else { &places })?;
    let objection = is_checked.then(|| check.objection(&all, &commits, subscribed.is_some()));
    let objection = objection.transpose()?;
    if commits.is_empty() && subscribed.is_none() && matches!(objection, Some(None)) {
        probe.settle_start(source.start, &all)?;
        commits = probe.own_committed(&all)?;
    }
    let logs = probe.logs(&places)?;
    let logs = places.into_iter().zip(logs).collect();
    Ok(Survey { topics, is_whole, is_final: *is_final, logs, commits, objection })
}
