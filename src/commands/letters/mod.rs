//! Lists dead letters, and closes them: by sending each to its target, or by dropping it.

mod closed;
mod topic;

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::Serialize;

pub use self::closed::{Closed, Decision};
use self::topic::LetterTopic;
use super::kafka::Kafka;
use super::origin::require_origin;
use super::servers::Servers;
use super::{Error, Fate, RecordId, Result};
use crate::config::Connector;
use crate::convert::message::property;
use crate::model::text::some_of;
use crate::model::{BadRecord, Properties, TopicName, Topics};

#[derive(Default, clap::Args)]
pub struct Request {
    /// Only letters of this cause, such as invalid_json, or with this text in their error
    #[arg(long)]
    pub cause: Option<String>,
    /// Only the letter of this record. May be repeated
    #[arg(long = "offset", value_name = "PARTITION:OFFSET", value_parser = place)]
    pub offsets: Vec<(i32, i64)>,
    /// With retry, also send a letter whose key has a later record
    #[arg(long)]
    pub allow_stale: bool,
    /// Say what would become of each letter, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn place(text: &str) -> Result<(i32, i64), &'static str> {
    let numbers = || {
        let (partition, offset) = text.split_once(':')?;
        Some((partition.parse().ok()?, offset.parse().ok()?)).filter(|it| matches!(it, (0.., 0..)))
    };
    numbers().ok_or("write a partition and an offset, such as 0:1234")
}

#[derive(Serialize)]
pub struct Letter {
    pub connector: String,
    #[serde(flatten)]
    pub record: RecordId,
    /// The first release wrote none.
    pub cause: Option<String>,
    pub error: String,
    pub published: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fate: Option<Fate>,
}

impl Letter {
    fn new(
        connector: &Connector,
        record: RecordId,
        properties: &Properties,
        published: String,
    ) -> Self {
        let find =
            |wanted| properties.iter().find(|(name, _)| *name == wanted).map(|it| it.1.to_owned());
        let (cause, error) =
            (find(property::ERROR_CAUSE), find(property::ERROR).unwrap_or_default());
        Self { connector: connector.name.clone(), record, cause, error, published, fate: None }
    }

    /// A record may be bad for another cause now.
    fn meet(&mut self, fate: Fate, bad: Option<BadRecord>) {
        self.fate = Some(fate);
        if let Some(BadRecord { kind, cause }) = bad {
            (self.cause, self.error) = (Some(kind.into()), cause);
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.fate, Some(Fate::Sent | Fate::Overtaken | Fate::Dropped))
    }
}

impl Request {
    /// What is dropped is gone for good, so a part of a word chooses nothing to drop.
    fn chooses(
        &self,
        Letter { record, cause, error, .. }: &Letter,
        decision: Option<Decision>,
    ) -> bool {
        let may_be_text = decision != Some(Decision::Dropped) || cause.is_none();
        let is_of = |wanted: &String| {
            cause.as_ref() == Some(wanted)
                || (may_be_text || wanted.contains(' ')) && error.contains(wanted)
        };
        self.cause.as_ref().is_none_or(is_of)
            && (self.offsets.is_empty()
                || self.offsets.contains(&(record.partition, record.offset)))
    }
}

pub fn has_letters(connector: &Connector) -> bool {
    connector.all_settings().any(|it| it.dead_letter_topic().is_some())
}

/// The open letters that `request` chooses. With a `decision`, it tries to close them.
pub fn handle(
    connectors: &[Connector],
    decision: Option<Decision>,
    request: &Request,
) -> Result<Vec<Letter>> {
    let mut topics = Vec::new();
    for connector in connectors.iter().filter(|it| has_letters(it)) {
        let servers = Servers::of(connector)?;
        for name in letter_topics(connector)? {
            let mut topic = LetterTopic::read(connector, &servers, name)?;
            topic.open.retain(|_, letter| request.chooses(letter, decision));
            topics.push(topic);
        }
    }
    if let Some(decision) = decision {
        check_choice(&topics, decision, request)?;
        for same_file in topics.chunk_by_mut(|a, b| a.connector.id() == b.connector.id()) {
            let servers = Servers::of(same_file[0].connector)?;
            same_file.iter_mut().try_for_each(|topic| topic.close(&servers, decision, request))?;
        }
    }
    Ok(topics.into_iter().flat_map(|it| it.open.into_values()).collect())
}

/// A topic that is named has its letters even once Kafka is gone.
fn letter_topics(connector: &Connector) -> Result<BTreeSet<TopicName>> {
    let sources = match connector.chosen_inputs() {
        Topics::Named(names) => names,
        pattern => {
            Kafka::of(connector)?.describe(&pattern)?.into_iter().map(|it| it.name).collect()
        }
    };
    let each = sources.iter().map(|it| connector.dead_letter_topic_of(it)).flatten_ok();
    let fixed = connector.all_settings().filter_map(|it| it.dead_letter_topic()?.fixed());
    Ok(each.chain(fixed.map(Ok)).collect::<Result<_, String>>()?)
}

/// A decision cannot be taken back, so a slip must stop it before the first.
fn check_choice(topics: &[LetterTopic], decision: Decision, request: &Request) -> Result<()> {
    let open = || topics.iter().flat_map(|it| it.open.keys());
    for &(partition, offset) in &request.offsets {
        let is_at = |it: &&RecordId| (it.partition, it.offset) == (partition, offset);
        let sources = Vec::from_iter(open().filter(is_at).map(|it| &it.topic).unique());
        if sources.len() > 1 {
            return Err(Error::Usage(format!(
                "--offset {partition}:{offset} has a letter in several topics: {}. Add --topic",
                some_of(sources)
            )));
        }
        if sources.is_empty() && !topics.iter().any(|it| it.closed.records().any(|it| is_at(&it))) {
            return Err(format!(
                "no letter that was chosen is of partition {partition} offset {offset}. \
                 `dead-letters list` shows the open ones"
            )
            .into());
        }
    }
    let mut retried = topics.iter().filter(|it| decision == Decision::Sent && !it.open.is_empty());
    retried.try_for_each(|it| require_origin(it.connector, "dead-letters retry"))
}
