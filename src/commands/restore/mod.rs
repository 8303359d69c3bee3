//! Writes a Pulsar topic back to Kafka, as the records that its messages came from.
//!
//! Nothing can be taken out of Kafka again, so the topic is read twice: first to find any reason to
//! refuse, and then to write.

mod history;
mod order;
mod plan;
mod writer;

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use smallvec::SmallVec;

use self::history::History;
use self::order::{Lines, Order};
use self::plan::{Contents, Plan};
pub use self::plan::{FirstOffset, Routing};
use self::writer::Writer;
use super::convert::settled;
use super::kafka::Kafka;
use super::late::{KeyId, Successors};
use super::letters::Closed;
use super::mirrored::Mirrored;
use super::origin::{is_native, refuse_tables, require_origin};
use super::servers::Servers;
use super::{Error, RecordId, Result, parse_time, time_text};
use crate::config::{Connector, CopySettings};
use crate::convert::message::{Carried, OwnedRecord, Restorer, is_dead_letter, property};
use crate::model::{Schema, SchemaIds, SchemaLookup, TopicName, Topics};
use crate::observe::progress;
use crate::pulsar::reader::{Session, Stored};
use crate::registry::Registrar;
use crate::runtime::echo::restored_header;
use crate::wire::SchemaVersion;

const REORDER_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Request {
    /// The topic to append to, which must exist
    #[arg(long, value_name = "KAFKA_TOPIC")]
    pub to: String,
    /// Only what was published from this time on, such as 2026-03-01T09:30:00Z or "15m ago"
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<i64>,
    /// Only what came from this Kafka topic
    #[arg(long, value_name = "KAFKA_TOPIC")]
    pub origin: Option<String>,
    /// Only what was published to Pulsar directly, as after a cut-over. It is not copied back
    #[arg(long, conflicts_with = "origin")]
    pub native: bool,
    /// Write to a topic that the connector would copy back
    #[arg(long, alias = "force")]
    pub allow_loop: bool,
    /// Write records that the topic's retention deletes at once, and leave out partial ones
    #[arg(long)]
    pub allow_expired: bool,
    /// Also write to a compacted topic a dead letter whose key has a later record there
    #[arg(long)]
    pub allow_stale: bool,
    /// Convert and count every message, but write nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct RestoreReport {
    pub from: String,
    pub to: String,
    pub dry_run: bool,
    pub messages: u64,
    pub records: u64,
    /// Left out, as their first lines were no longer in Pulsar, or came before `--since`.
    pub partial: u64,
    /// Written without their last lines, and then again whole.
    pub cut_short: u64,
    /// Dead letters left out, as they have been sent or dropped.
    pub closed: u64,
    /// Dead letters left out, as their keys have later records in a compacted topic.
    pub held_back: u64,
    /// The subject of each schema that had to be registered.
    pub new_versions: Vec<String>,
    pub routing: Routing,
    /// Where the messages of each Kafka partition begin. Pulsar does not say what it has deleted.
    pub first_offsets: Vec<FirstOffset>,
}

/// `name` in full. A bare one is in the namespace of the file's target or dead-letter topic.
fn topic_of_file(connector: &Connector, name: &str, kafka_topic: &str) -> Result<TopicName> {
    let parsed: TopicName = name.parse().map_err(Error::Usage)?;
    if name.contains('/') {
        return Ok(parsed);
    }
    let source = match &connector.source.topics {
        Topics::Named(names) if !connector.source.topics.includes(kafka_topic) => names.first(),
        _ => None,
    };
    let source = source.map_or(kafka_topic, String::as_str);
    let target = connector.target_of(source).or_else(|_| {
        // The pattern does not match, so `{1}` has no value. The namespace seldom needs it.
        connector.settings.target.text.replace("{1}", "{topic}").replace("{topic}", source).parse()
    });
    let letters = connector.dead_letter_topic_of(source).ok().flatten();
    let home = letters.filter(|it| it.name == name).map_or(target, Ok).map_err(Error::Usage)?;
    Ok(TopicName { name: parsed.name, ..home })
}

pub fn restore(connector: &Connector, from: &str, request: &Request) -> Result<RestoreReport> {
    let Request { to, origin, dry_run, .. } = request;
    let from = &topic_of_file(connector, from, origin.as_ref().unwrap_or(to))?;
    match request.native {
        // Otherwise a bridged message would pass for a native one.
        true => require_origin(connector, "restore --native")?,
        false => refuse_tables(connector, "restore").and(refuse_loop(connector, from, request))?,
    }
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    let partitions = kafka.partitions_of(&Topics::Named(vec![to.clone()]))?.len() as i32;
    let registrar = servers.registry.clone().map(|registry| Registrar::new(registry, to));
    let settings = settings_of(connector, &kafka, from, origin.as_ref().unwrap_or(to))?;
    let restorer = |carried| {
        let lookups = registrar.clone().map(|it| it as Arc<dyn SchemaLookup>);
        let ids = registrar.clone().map(|it| it as Arc<dyn SchemaIds>);
        Restorer::new(&settings.formats, carried, &(lookups, ids), origin.as_ref().unwrap_or(to))
    };
    let as_written = settings.metadata.headers.map_or(Carried::Nothing, Carried::Written);
    let topics = servers.partitions(from)?;
    let is_way_back = connector.source.topics.includes(to)
        && connector.target_of(to).is_ok_and(|it| from.is_within(&it));
    let mirrored = match request.native && is_way_back {
        true => Mirrored::read(connector, (&kafka, &servers.pulsar), to, &topics)?,
        false => Mirrored::default(),
    };
    let mut job = Job {
        connector,
        from,
        request,
        session: &servers.pulsar,
        topics,
        mirrored,
        restorer: restorer(as_written),
        native_restorer: restorer(Carried::Restored),
        schemas: HashMap::default(),
        closed: Closed::read(connector, &servers, from)?,
        successors: Successors::default(),
    };
    let mut contents = job.check()?;
    // A topic whose settings we may not read may be compacted.
    if !request.allow_stale
        && !job.successors.is_empty()
        && kafka.topic_settings(to)?.is_none_or(|it| it.is_compacted())
    {
        job.successors.read(&kafka, vec![to.clone()])?;
        contents = job.check()?;
    }
    let plan = Plan::new(connector, &kafka, request, partitions, &contents)?;
    if !dry_run {
        let registered = settled(|| Ok(registrar.iter().try_for_each(|it| it.register_all())?));
        registered.map(drop).map_err(|why| format!("{why}. Nothing was written to {to}"))?;
        // The old ones know the ids that stood in for these.
        (job.restorer, job.native_restorer) = (restorer(as_written), restorer(Carried::Restored));
        contents = job.write(&plan, &contents)?;
    }
    Ok(RestoreReport {
        from: from.to_string(),
        to: to.clone(),
        dry_run: *dry_run,
        messages: contents.messages,
        records: contents.records,
        partial: contents.partial,
        cut_short: contents.cut_short,
        closed: contents.closed,
        held_back: contents.held_back,
        new_versions: registrar.map(|it| it.new_versions()).unwrap_or_default(),
        routing: plan.routing,
        first_offsets: contents.first_offsets(),
    })
}

/// Those that `from` was written under. `named` is the likeliest source, but may be any topic.
fn settings_of<'a>(
    connector: &'a Connector,
    kafka: &Kafka,
    from: &TopicName,
    named: &str,
) -> Result<&'a CopySettings> {
    let feeds_it = |topic: &str| {
        let written =
            [connector.target_of(topic).ok(), connector.dead_letter_topic_of(topic).ok().flatten()];
        written.iter().flatten().any(|it| from.is_within(it))
    };
    if connector.overrides.is_empty() || feeds_it(named) {
        return Ok(connector.settings_of(named));
    }
    let all = kafka.describe(&connector.source.topics)?;
    let source = all.iter().map(|it| &*it.name).find(|topic| feeds_it(topic));
    Ok(connector.settings_of(source.unwrap_or(named)))
}

fn refuse_loop(connector: &Connector, from: &TopicName, request: &Request) -> Result<()> {
    let Request { to, allow_loop, .. } = request;
    if !allow_loop
        && connector.source.topics.includes(to)
        && connector.target_of(to).is_ok_and(|target| from.is_within(&target))
    {
        return Err(Error::Usage(format!(
            "{} copies {to} to {from}, so it would copy all of this back again. Write to another \
             topic, or pass --allow-loop",
            connector.name
        )));
    }
    Ok(())
}

struct Job<'a> {
    connector: &'a Connector,
    from: &'a TopicName,
    request: &'a Request,
    session: &'a Session,
    topics: Vec<TopicName>,
    mirrored: Mirrored,
    restorer: Restorer,
    /// Makes a header of each property.
    native_restorer: Restorer,
    schemas: HashMap<SchemaVersion, Option<Arc<Schema>>>,
    closed: Closed,
    /// Of dead letters. It shows none until Kafka has been read.
    successors: Successors,
}

impl Job<'_> {
    fn check(&mut self) -> Result<Contents> {
        self.read("checking", Order::new(REORDER_BYTES).only_joining_lines(), |_, _| Ok(()))
    }

    fn write(&mut self, plan: &Plan, expected: &Contents) -> Result<Contents> {
        let (from, to) = (self.from, &self.request.to);
        let mut writer = Writer::new(&self.connector.source.client, to, plan)?;
        let send =
            |record: &OwnedRecord, source| writer.send(record, plan.partition_of(record, source));
        let sent = self.read("restoring", Order::new(REORDER_BYTES), send);
        let flushed = writer.flush();
        let written = sent.and_then(|written| match written.begins_as(expected) {
            true => flushed.map(|()| written),
            false => Err(format!("Pulsar deleted messages of {from} meanwhile").into()),
        });
        written.map_err(|error| {
            format!("{error}. Records written to {to} before that: {}", writer.stored).into()
        })
    }

    /// Gives `take` each whole record, and the Kafka partition that it came from.
    fn read(
        &mut self,
        doing: &'static str,
        mut order: Order,
        mut take: impl FnMut(&OwnedRecord, Option<i32>) -> Result<()>,
    ) -> Result<Contents> {
        let Request { since, origin, native, .. } = self.request;
        let connector = self.connector;
        let is_wanted = |Stored { properties, .. }: &Stored| {
            let topic = properties.get(property::TOPIC);
            topic.is_none_or(|topic| connector.is_chosen(topic))
                && match origin {
                    Some(origin) => topic == Some(origin),
                    None => !native || is_native(properties),
                }
        };
        let mut history = History::open(self.session, &self.topics)?;
        let progress = progress::bar(doing, history.length);
        let (mut record, mut contents) = (OwnedRecord::default(), Contents::default());
        let mut finish = |job: &mut Self, contents: &mut Contents, lines: Lines| {
            if lines.is_partial {
                contents.partial += 1;
                return Ok(());
            }
            job.make_record(&lines, &mut record)?;
            if job.leaves_out_letter(&lines.messages[0], &record, contents) {
                return Ok(());
            }
            contents.note(job.from, &lines, &record)?;
            take(&record, lines.kafka_partition)
        };
        while let Some(batch) = history.next()? {
            progress.inc(1);
            if since.is_some_and(|since| batch.publish_time_ms.cast_signed() < since) {
                continue;
            }
            let (number, before) =
                (self.topics[batch.partition].partition_number(), contents.messages);
            for message in batch.messages.into_iter().filter(is_wanted) {
                if self.mirrored.covers(
                    (message.id(batch.position), number),
                    message.time_ms(batch.publish_time_ms),
                ) {
                    continue;
                }
                self.learn_schema(batch.partition, &message)?;
                contents.messages += 1;
                order.push(batch.partition, batch.publish_time_ms, message);
                while let Some(lines) = order.pop_due() {
                    finish(self, &mut contents, lines)?;
                }
            }
            if contents.messages > before {
                contents.starts.entry(batch.partition).or_insert(batch.position);
            }
        }
        while let Some(lines) = order.pop() {
            finish(self, &mut contents, lines)?;
        }
        contents.cut_short = order.cut_short;
        Ok(contents)
    }

    fn leaves_out_letter(
        &mut self,
        message: &Stored,
        record: &OwnedRecord,
        contents: &mut Contents,
    ) -> bool {
        let letter =
            is_dead_letter(&message.message(None)).then(|| RecordId::of_copy(message, None));
        let Some(letter) = letter.flatten() else { return false };
        let count = match record.key.as_ref().map(KeyId::of) {
            _ if self.closed.decision_on(&letter).is_some() => &mut contents.closed,
            Some(key) if self.successors.has_later(&letter, key) => &mut contents.held_back,
            Some(key) if !self.successors.has_read() => {
                self.successors.watch(&letter, key);
                return false;
            }
            _ => return false,
        };
        *count += 1;
        true
    }

    fn learn_schema(&mut self, partition: usize, message: &Stored) -> Result<()> {
        if let Some(version) =
            message.schema_version.as_ref().filter(|it| !self.schemas.contains_key(it))
        {
            self.schemas.insert(
                version.clone(),
                self.session.schema(&self.topics[partition], Some(version))?.map(Arc::new),
            );
        }
        Ok(())
    }

    fn make_record(&mut self, lines: &Lines, record: &mut OwnedRecord) -> Result<()> {
        let schema = |it: &Stored| self.schemas.get(it.schema_version.as_ref()?)?.as_ref();
        let messages: SmallVec<[_; 1]> =
            lines.messages.iter().map(|it| it.message(schema(it))).collect();
        let restorer = match messages.iter().all(|it| is_native(it.properties)) {
            true => &mut self.native_restorer,
            false => &mut self.restorer,
        };
        let restored = settled(|| restorer.restore_lines(&messages, record));
        let restored = restored.and_then(|it| it.map_err(|bad| bad.cause.into()));
        restored.map_err(|why| format!("cannot restore {}: {why}", describe(lines)))?;
        record.timestamp_ms.get_or_insert(lines.publish_time_ms.cast_signed());
        if let Request { native: true, to, .. } = self.request {
            let header = restored_header(self.connector, self.from, to, lines.publish_time_ms);
            record.headers.push(header);
        }
        Ok(())
    }
}

fn describe(lines: &Lines) -> String {
    let message =
        format!("the message published at {}", time_text(lines.publish_time_ms.cast_signed()));
    match lines.kafka_partition.zip(lines.kafka_offset) {
        Some((partition, offset)) => {
            format!("{message}, from Kafka partition {partition} offset {offset}")
        }
        None => message,
    }
}
