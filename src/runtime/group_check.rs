//! Whether a connector may take its place in its Kafka group: that no stranger shares the records,
//! and that the group's offsets say what this target has had.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::warn;

use crate::bridge::{Checkpoint, Destination};
use crate::config::{Connector, Source};
use crate::convert::message::property;
use crate::kafka::{self, StandaloneConsumer};
use crate::model::{Committed, Log, Start, TopicInfo, TopicName, TopicPartition};
use crate::pulsar::reader::{RawEntry, ReadOptions, Session};
use crate::pulsar::{self, keeping};
use crate::table::{Names, is_tables};

/// All of a group's offsets expire together, so a few topics tell of all.
const SAMPLED: usize = 8;
const CHOOSE: &str = "To copy all that Kafka holds, run `kafka2pulsar offsets FILE --to earliest`";
const GO_ON: &str = "To go on from there, use `--to committed`";
const ASKED_AT_ONCE: usize = 16;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a start waits for what only a warning needs.
const WARNING_TIMEOUT: Duration = Duration::from_secs(3);

pub type Commits = HashMap<TopicPartition, Committed>;

#[derive(Debug)]
pub enum Objection {
    /// A member of the group would take part of the records. That passes when it leaves.
    Stranger(String),
    /// The offsets do not say what the target has had. The operator must choose where to go on.
    Offsets(String),
    /// Pulsar must be asked, and does not answer.
    Unanswered(String),
}

/// Blocks. `source` is what the connector's workers read, and `consumer` is of its group.
pub struct GroupCheck<'a> {
    pub connector: &'a Connector,
    pub source: &'a Source,
    pub consumer: &'a StandaloneConsumer,
    pub pulsar: &'a pulsar::Client,
    pub tokio: &'a Handle,
}

/// Whether a bridge made the commit, or `offsets` did.
pub fn is_ours(committed: &Committed) -> bool {
    Checkpoint::parse(&committed.metadata) != Ok(None)
        || Destination::parse(&committed.metadata) != Destination::Unrecorded
        || is_tables(committed)
}

fn committed_for(group: &str, at: &TopicPartition, other_target: &str) -> String {
    format!(
        "the offsets of group {group} in {at} were committed for {other_target}, so this one would \
         lack the records before them. {CHOOSE}. {GO_ON}"
    )
}

/// A warning, if going on from `committed` leaves out records that another program has read.
pub fn taking_over(at: &TopicPartition, committed: &Committed, log: &Log) -> Option<String> {
    (committed.offset > log.start && !is_ours(committed)).then(|| {
        format!(
            "going on at offset {} of {at}, which another program committed. Pulsar may lack \
             records before it. {CHOOSE}",
            committed.offset
        )
    })
}

/// [`taking_over`] for the first of `commits` that it applies to.
pub fn first_takeover(
    consumer: &StandaloneConsumer,
    commits: &Commits,
) -> Result<Option<String>, kafka::Error> {
    let foreign = BTreeSet::from_iter(commits.keys().filter(|at| !is_ours(&commits[*at])));
    let foreign = Vec::from_iter(foreign.into_iter().cloned());
    let mut logs = foreign.iter().zip(consumer.logs(&foreign)?);
    Ok(logs.find_map(|(at, log)| taking_over(at, &commits[at], &log.ok()?)))
}

/// Why a table must not go on from `committed`, if a copy made that for another target.
pub fn trial_run(connector: &Connector, at: &TopicPartition, it: &Committed) -> Option<String> {
    let target = connector.target_of(&at.topic).ok()?;
    let ours = connector.destination(&target, None, false);
    Destination::parse(&it.metadata).is_other_topic_than(&ours).then(|| {
        committed_for(&connector.source.group_id, at, &format!("another target than {target}"))
    })
}

impl GroupCheck<'_> {
    /// `commits` are those that the group has in `partitions`. Until the connector `has_joined`,
    /// this also makes the checks that take Pulsar.
    pub fn objection(
        &self,
        partitions: &[TopicPartition],
        commits: &Commits,
        has_joined: bool,
    ) -> Result<Option<Objection>, kafka::Error> {
        let group = &self.source.group_id;
        let members = self.consumer.other_members()?;
        if let Some(why) = self.consumer.stranger_among(&members, |at| commits.get(at).map(is_ours))
        {
            return Ok(Some(Objection::Stranger(why)));
        }
        if !has_joined && let Some(why) = self.tables_target(commits)? {
            return Ok(Some(Objection::Offsets(why)));
        }
        let (at, other) = match self.other_destination(commits, has_joined) {
            Ok(Some(found)) => found,
            Ok(None) if has_joined => return Ok(None),
            Ok(None) if commits.is_empty() => return self.expiry(partitions),
            Ok(None) => return self.deletion(commits),
            Err(error) => return Ok(Some(Objection::Unanswered(error.to_string()))),
        };
        Ok(Some(match members.iter().find(|member| member.partitions.contains(at)) {
            Some(member) => Objection::Stranger(format!(
                "group {group} has a member that copies {at} to {other}: {member}. Each would get \
                 only part of the records. Stop it, or give the connector a configs.groupId of its own"
            )),
            None => Objection::Offsets(committed_for(group, at, &other)),
        }))
    }

    /// Where a table has left the offsets, those of its outbox say which target it wrote.
    fn tables_target(&self, commits: &Commits) -> Result<Option<String>, kafka::Error> {
        let left = commits.iter().find(|(_, committed)| is_tables(committed));
        let Some((at, target)) = left.and_then(|(at, _)| Some((at, self.target_of(at)?))) else {
            return Ok(None);
        };
        let (group, ours) =
            (&self.source.group_id, self.connector.destination(&target, None, false));
        let outbox = self.consumer.committed(&Names::of(group).outbox_group)?;
        let is_other = |it: &Committed| Destination::parse(&it.metadata).is_other_topic_than(&ours);
        let other = format!("another target than {target}");
        Ok(outbox.values().any(is_other).then(|| committed_for(group, at, &other)))
    }

    fn target_of(&self, at: &TopicPartition) -> Option<TopicName> {
        self.connector.target_of(&at.topic).ok()
    }

    /// A partition that was committed for somewhere else, and that place in words.
    fn other_destination<'c>(
        &self,
        commits: &'c Commits,
        has_joined: bool,
    ) -> Result<Option<(&'c TopicPartition, String)>, pulsar::Error> {
        let mut owners = HashMap::new();
        for (at, Committed { metadata, .. }) in BTreeMap::from_iter(commits) {
            let Some(target) = self.target_of(at) else { continue };
            if self.connector.has_other_target(metadata, (&at.topic, &target)) {
                return Ok(Some((at, format!("another target than {target}"))));
            }
            // Members that reach one cluster by different names share only its brokers' addresses,
            // which change as topics move. So each is checked once, before it joins.
            let stored = Destination::parse(metadata);
            let differs = |owner| {
                stored.is_other_cluster_than(&self.connector.destination(&target, owner, false))
            };
            if has_joined || !differs(None) {
                continue;
            }
            if !owners.contains_key(&target) {
                owners.insert(target.clone(), self.owner_of(&target)?);
            }
            if differs(owners[&target].as_deref()) {
                let address = &self.connector.pulsar.service[0];
                return Ok(Some((
                    at,
                    format!("a Pulsar cluster at another address than {address}"),
                )));
            }
        }
        Ok(None)
    }

    fn owner_of(&self, target: &TopicName) -> Result<Option<String>, pulsar::Error> {
        let first = self.session()?.partitions(target)?.and_then(|all| all.into_iter().next());
        let first = first.as_ref().unwrap_or(target);
        self.tokio.block_on(self.pulsar.dialled_owner(first))
    }

    /// Fails at once while Pulsar is down, where a session's other calls would wait.
    fn session(&self) -> Result<Session, pulsar::Error> {
        self.tokio.block_on(self.pulsar.any_broker())?;
        Ok(Session::new(&self.connector.pulsar, self.tokio.clone()))
    }

    /// For the group in which a table reads its inputs, whose own commits say nothing of a target.
    pub fn takeover(&self) -> Result<Option<Objection>, kafka::Error> {
        let (mut commits, inputs) =
            (self.consumer.committed(&self.source.group_id)?, self.connector.inputs());
        commits.retain(|at, committed| inputs.includes(&at.topic) && !is_ours(committed));
        self.deletion(&commits)
    }

    /// Opening a producer would make a missing target anew, without what the offsets say it has had.
    /// Another program's offsets say that too: if it copied here, the target would exist.
    fn deletion(&self, commits: &Commits) -> Result<Option<Objection>, kafka::Error> {
        let was_written = |it: &Committed| Destination::parse(&it.metadata).was_written();
        let written = commits.iter().filter(|(_, it)| was_written(it) || !is_ours(it));
        let mut sources = BTreeMap::<_, Vec<_>>::new();
        for (at, target) in written.filter_map(|(at, _)| Some((at, self.target_of(at)?))) {
            sources.entry(target).or_default().push(at.clone());
        }
        sources.retain(|target, _| target.persistent);
        if sources.is_empty() {
            return Ok(None);
        }
        if let Err(error) = self.tokio.block_on(self.pulsar.any_broker()) {
            return Ok(Some(Objection::Unanswered(error.to_string())));
        }
        let asked =
            stream::iter(sources).map(async |it| self.is_missing(&it.0).await.then_some(it));
        let missing: Vec<_> = self.tokio.block_on(asked.buffered(ASKED_AT_ONCE).collect());
        for (target, partitions) in missing.into_iter().flatten() {
            // Pulsar deletes an idle topic whose messages have expired. So, by then, have Kafka's.
            let logs = partitions.iter().zip(self.consumer.logs(&partitions)?);
            let mut held = logs.map(|(at, log)| log.is_ok_and(|it| it.start < commits[at].offset));
            let is_outbox = self.source.group_id != self.connector.source.group_id;
            if is_outbox || held.any(|is_held| is_held) {
                let group = &self.source.group_id;
                let why = match is_ours(&commits[&partitions[0]]) {
                    true => format!("has been deleted since group {group} copied to it"),
                    false => format!("does not exist, and another program has used group {group}"),
                };
                return Ok(Some(Objection::Offsets(format!(
                    "{target} {why}, so a new one would lack the records before the group's \
                     offsets. {CHOOSE}. {GO_ON}"
                ))));
            }
        }
        Ok(None)
    }

    /// False if we may not know, or its broker is slow to say: that must not hold up other targets.
    async fn is_missing(&self, target: &TopicName) -> bool {
        for topic in [target.partition(0, 1), target.clone()] {
            let found = timeout(ANSWER_TIMEOUT, keeping::is_empty(self.pulsar, topic)).await;
            if !matches!(found, Ok(Ok(None))) {
                return false;
            }
        }
        true
    }

    /// Kafka expires the offsets of a stopped group, by default when it also removes the records.
    /// Only the target can then show that the group is not new.
    fn expiry(&self, partitions: &[TopicPartition]) -> Result<Option<Objection>, kafka::Error> {
        // An outbox loses only what has been delivered.
        if self.connector.table.is_some() {
            return Ok(None);
        }
        let skips = |log: &Log| log.start > 0 || self.source.start == Start::Latest;
        let logs = partitions.iter().zip(self.consumer.logs(partitions)?);
        let skipping = logs.filter(|(_, log)| log.as_ref().is_ok_and(skips));
        let targets: BTreeMap<_, _> =
            skipping.filter_map(|(at, _)| Some((self.target_of(at)?, &at.topic))).collect();
        if targets.is_empty() || !self.consumer.committed(&self.source.group_id)?.is_empty() {
            return Ok(None);
        }
        for (target, topic) in targets.iter().take(SAMPLED) {
            match self.was_written_by_group(target) {
                Ok(true) => {
                    return Ok(Some(Objection::Offsets(format!(
                        "group {} has copied to {target} before, but its offsets have expired or \
                         were deleted, so records of topic {topic} may be skipped. {CHOOSE}. To \
                         copy only what comes from now on, use `--to latest`",
                        self.source.group_id
                    ))));
                }
                Err(pulsar::Error::Unreachable(why)) => {
                    return Ok(Some(Objection::Unanswered(why)));
                }
                // Copying takes no right to read the target.
                Ok(false) | Err(_) => {}
            }
        }
        Ok(None)
    }

    fn was_written_by_group(&self, target: &TopicName) -> Result<bool, pulsar::Error> {
        let name_start = format!("{}/", self.source.group_id);
        let last = last_entries(&self.session()?, target)?;
        Ok(last.iter().any(|entry| entry.metadata.producer_name.starts_with(&name_start)))
    }

    /// For a group that has no offsets. A changed `groupId` looks like a first run, but for this.
    pub fn warn_of_earlier_group(&self, topics: &[TopicInfo]) {
        let targets = topics.iter().filter_map(|it| self.connector.target_of(&it.name).ok());
        let targets = Vec::from_iter(targets.filter(|it| it.persistent).unique().take(SAMPLED));
        let session = Session::new(&self.connector.pulsar, self.tokio.clone());
        let (inputs, name_start) = (self.connector.inputs(), format!("{}/", self.source.group_id));
        let copied_by_another = move |entry: RawEntry| {
            let is_another = !entry.metadata.producer_name.starts_with(&name_start);
            let content = Some(entry).filter(|_| is_another)?.content().ok()?;
            let mut properties = content.heads().iter().flat_map(|it| it.properties.iter());
            let origin =
                properties.find(|(name, topic)| *name == property::TOPIC && inputs.includes(topic));
            origin.map(|(_, topic)| topic.to_owned())
        };
        let look = async {
            // Where Pulsar is down, the reading would go on trying after we have left.
            self.pulsar.any_broker().await.ok()?;
            let in_target = move |target: TopicName| {
                let last = last_entries(&session, &target).unwrap_or_default();
                Some((last.into_iter().find_map(&copied_by_another)?, target))
            };
            spawn_blocking(move || targets.into_iter().find_map(in_target)).await.ok()?
        };
        if let Ok(Some((topic, target))) =
            self.tokio.block_on(async { timeout(WARNING_TIMEOUT, look).await })
        {
            let fate = match self.source.start {
                Start::Latest => "What Kafka got since that one stopped is left out",
                _ => "All that Kafka holds is copied again",
            };
            warn!(
                "group {} is new, but another has copied topic {topic} to {target} before. {fate}. \
                 If groupId was changed by mistake, stop now and set it back",
                self.connector.source.group_id
            );
        }
    }
}

/// Of the first few partitions.
fn last_entries(session: &Session, target: &TopicName) -> Result<Vec<RawEntry>, pulsar::Error> {
    let last = |partition: &TopicName| {
        let from = session.read(partition, ReadOptions::default())?.last();
        if from.entry < 0 {
            return Ok(None);
        }
        session.read(partition, ReadOptions { from, ..Default::default() })?.next_raw()
    };
    session.partitions(target)?.iter().flatten().take(SAMPLED).map(last).flatten_ok().collect()
}
