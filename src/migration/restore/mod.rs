//! Writes a Pulsar topic back to Kafka, as the records that its messages came from.

mod history;
mod order;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use self::history::History;
use self::order::{Lines, Order};
use self::writer::Writer;
use super::kafka::Kafka;
use super::origin::{Origin, is_native, refuse_tables, require_origin};
use super::servers::Servers;
use super::{Error, Result};
use crate::config::{Connector, Topics};
use crate::message::{HeaderForm, Metadata, Restorer};
use crate::observe::progress;
use crate::pulsar::reader::{Session, Stored};
use crate::pulsar::{SchemaVersion, TopicName};
use crate::schema::Schema;

const REORDER_BYTES: usize = 32 << 20;

pub struct Request {
    pub from: TopicName,
    pub to: String,
    pub since_ms: Option<i64>,
    /// Only what came from this Kafka topic.
    pub origin: Option<String>,
    /// Only what did not come from Kafka.
    pub native: bool,
    pub allow_loop: bool,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub from: String,
    pub to: String,
    pub dry_run: bool,
    pub messages: u64,
    pub records: u64,
    /// Records whose first lines were no longer in Pulsar, or came before `--since`.
    pub partial: u64,
}

pub fn restore(connector: &Connector, request: &Request) -> Result<Report> {
    match request.native {
        // Otherwise a bridged message would pass for a native one.
        true => require_origin(connector, "restore --native")?,
        false => refuse_tables(connector, "restore")?,
    }
    refuse_loop(connector, request)?;
    let Request { from, to, dry_run, .. } = request;
    let partitions = Kafka::of(connector)?.partitions_of(&Topics::Named(vec![to.clone()]))?.len();
    let servers = Servers::of(connector)?;
    let topics = servers.partitions(from)?;
    let writer = (!dry_run).then(|| Writer::new(&connector.source.client, to, partitions as i32));
    let restorer = |metadata| Restorer::new(&connector.formats, metadata, servers.registry.clone());
    let mut job = Job {
        request,
        session: &servers.pulsar,
        restorer: restorer(connector.metadata),
        native_restorer: restorer(Metadata {
            headers: Some(HeaderForm::Map),
            ..connector.metadata
        }),
        schemas: HashMap::new(),
        writer: writer.transpose()?,
        report: Report {
            from: from.to_string(),
            to: to.clone(),
            dry_run: *dry_run,
            ..Report::default()
        },
    };
    let copied = job.copy(&topics);
    let Some(writer) = &job.writer else { return copied.map(|()| job.report) };
    match copied.and(writer.flush()) {
        Ok(()) => Ok(job.report),
        Err(error) => {
            Err(format!("{error}. Records written to {to} before that: {}", writer.stored()).into())
        }
    }
}

fn refuse_loop(
    connector: &Connector,
    Request { from, to, allow_loop, .. }: &Request,
) -> Result<()> {
    let whole = from.name.rsplit_once("-partition-").map_or(from.name.as_str(), |(name, _)| name);
    let is_target = |target: TopicName| {
        target == *from || target == TopicName { name: whole.into(), ..from.clone() }
    };
    if !allow_loop
        && connector.source.topics.includes(to)
        && connector.target_of(to).is_ok_and(is_target)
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
    request: &'a Request,
    session: &'a Session,
    restorer: Restorer,
    /// Makes a header of each property.
    native_restorer: Restorer,
    schemas: HashMap<SchemaVersion, Option<Arc<Schema>>>,
    /// `None` in a dry run.
    writer: Option<Writer>,
    report: Report,
}

impl Job<'_> {
    fn copy(&mut self, topics: &[TopicName]) -> Result<()> {
        let Request { since_ms, origin, native, .. } = self.request;
        let is_wanted = |Stored { properties, .. }: &Stored| match origin {
            Some(topic) => Origin::of(properties).topic == Some(topic),
            None => !native || is_native(properties),
        };
        let mut history = History::open(self.session, topics)?;
        let progress = progress::bar("restoring", history.length());
        let mut order = Order::new(REORDER_BYTES);
        while let Some(batch) = history.next()? {
            progress.inc(1);
            if since_ms.is_some_and(|since| batch.publish_time_ms.cast_signed() < since) {
                continue;
            }
            for message in batch.messages.into_iter().filter(is_wanted) {
                self.learn_schema(&topics[batch.partition], &message)?;
                self.report.messages += 1;
                order.push(batch.partition, batch.publish_time_ms, message);
            }
            std::iter::from_fn(|| order.pop_excess()).try_for_each(|lines| self.write(&lines))?;
        }
        std::iter::from_fn(|| order.pop()).try_for_each(|lines| self.write(&lines))
    }

    fn learn_schema(&mut self, topic: &TopicName, message: &Stored) -> Result<()> {
        if let Some(version) =
            message.schema_version.as_ref().filter(|it| !self.schemas.contains_key(it))
        {
            self.schemas
                .insert(version.clone(), self.session.schema(topic, version)?.map(Arc::new));
        }
        Ok(())
    }

    fn write(&mut self, lines: &Lines) -> Result<()> {
        let schema = |it: &Stored| self.schemas.get(it.schema_version.as_ref()?)?.as_ref();
        let messages: Vec<_> = lines.messages.iter().map(|it| it.message(schema(it))).collect();
        let restored = match messages.iter().all(|it| is_native(it.properties)) {
            true => self.native_restorer.restore(&messages),
            false => self.restorer.restore(&messages),
        };
        let mut record =
            restored.map_err(|why| format!("cannot restore {}: {why}", describe(lines)))?;
        record.timestamp_ms.get_or_insert(lines.publish_time_ms.cast_signed());
        self.report.records += 1;
        self.report.partial += u64::from(lines.is_partial);
        self.writer.as_ref().map_or(Ok(()), |writer| writer.send(&record, lines.kafka_partition))
    }
}

fn describe(lines: &Lines) -> String {
    let published = jiff::Timestamp::from_millisecond(lines.publish_time_ms.cast_signed());
    let message = format!("the message published at {}", published.unwrap_or_default());
    match lines.messages.first().map(|first| Origin::of(&first.properties)) {
        Some(Origin { partition: Some(partition), offset: Some(offset), .. }) => {
            format!("{message}, from Kafka partition {partition} offset {offset}")
        }
        _ => message,
    }
}
