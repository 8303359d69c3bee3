//! Copies the records that a comparison found missing.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use itertools::Itertools;
use serde::Serialize;

use super::{Job, PartitionReport, Request, VerifyReport};
use crate::commands::convert::Converters;
use crate::commands::late::{LateCopy, Outcome, Records, producer_name, write_error};
use crate::commands::{Fate, RecordId, Result};
use crate::convert::message::property;
use crate::model::{BadRecord, Message, Record, TopicName, TopicPartition};
use crate::wire::Compression;

/// Each is held in memory.
const MOST_RECORDS: u64 = 1_000_000;
const EXAMPLES: usize = 20;

/// Counts of records.
#[derive(Default, Serialize)]
pub struct Repair {
    pub dry_run: bool,
    pub copied: u64,
    /// Of the copied: see [`Fate::Overtaken`].
    pub overtaken: u64,
    /// Their keys have later records.
    pub held_back: u64,
    /// Bad, and written to the dead-letter topic.
    pub dead_letters: u64,
    /// Bad, under another policy.
    pub bad: u64,
    /// The first few that were not simply copied.
    pub examples: Vec<Example>,
}

#[derive(Serialize)]
pub struct Example {
    #[serde(flatten)]
    pub record: RecordId,
    pub fate: Fate,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Job<'_> {
    pub(super) fn repair(self, found: &VerifyReport) -> Result<Repair> {
        let Self { connector, kafka, servers, request: Request { allow_stale, dry_run, .. } } =
            self;
        if let Some(problem) = found.problems.first() {
            return Err(
                format!("nothing is repaired while offsets cannot be trusted: {problem}").into()
            );
        }
        if found.total.missing > MOST_RECORDS {
            return Err(format!(
                "{} records are missing, and --repair copies at most {MOST_RECORDS}. Narrow it with \
                 --topic or --since, or copy them again with `offsets`",
                found.total.missing
            )
            .into());
        }
        let mut repair = Repair { dry_run, ..Repair::default() };
        let lacking = found.partitions.iter().filter(|it| !it.missing.is_empty());
        for (_, partitions) in BTreeMap::from_iter(lacking.into_group_map_by(|it| &it.target)) {
            let target = &connector.target_of(&partitions[0].topic)?;
            let records = |visit: &mut dyn FnMut(&Record) -> Result<()>| {
                self.each_missing(&partitions, visit)
            };
            let copy = LateCopy {
                connector,
                kafka,
                servers,
                target,
                command: "repair",
                allow_stale,
                dry_run,
            };
            let mut letters = BTreeMap::<_, HashMap<_, _>>::new();
            for outcome in copy.run(&records)? {
                let topic = connector.dead_letter_topic_of(&outcome.record.topic)?;
                repair.count(&outcome, topic.is_some());
                if let Some((topic, bad)) = topic.zip(outcome.bad).filter(|_| !dry_run) {
                    letters.entry(topic).or_default().insert(outcome.record, bad);
                }
            }
            letters
                .iter()
                .try_for_each(|(topic, causes)| self.write_letters(topic, causes, &records))?;
        }
        Ok(repair)
    }

    fn each_missing(
        self,
        partitions: &[&PartitionReport],
        visit: &mut dyn FnMut(&Record) -> Result<()>,
    ) -> Result<()> {
        let range = |PartitionReport { topic, partition, missing, .. }: &PartitionReport| {
            let [first, last] =
                [missing.min(), missing.max()].map(|it| it.unwrap_or(0).cast_signed());
            (TopicPartition { topic: topic.clone(), partition: *partition }, first..last + 1)
        };
        self.kafka.scan(&Vec::from_iter(partitions.iter().copied().map(range)), |index, record| {
            if partitions[index].missing.contains(record.offset.cast_unsigned()) {
                visit(record)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn write_letters(
        self,
        topic: &TopicName,
        causes: &HashMap<RecordId, BadRecord>,
        records: Records,
    ) -> Result<()> {
        let (pulsar, failed) = (&self.servers.pulsar, |error| write_error(&error, topic, None));
        let first = pulsar.keep(topic).map_err(failed)?[..1].to_vec();
        let mut writer =
            pulsar.writer(first, &producer_name(self.connector), None).map_err(failed)?;
        let mut converters = Converters::new(self.connector, self.servers.registry.clone());
        records(&mut |record| {
            let Some(bad) = causes.get(&RecordId::of(record)) else { return Ok(()) };
            let letter = converters.of(record.topic).dead_letter(record, bad);
            let mut properties = letter.properties.clone();
            properties.push(property::LATE, "repair");
            writer
                .send(0, &Message { properties: &properties, ..letter }, Compression::None)
                .map_err(failed)
        })?;
        writer.flush().map_err(failed)
    }
}

impl Repair {
    fn count(&mut self, Outcome { record, fate, bad }: &Outcome, has_letters: bool) {
        *match fate {
            Fate::HeldBack => &mut self.held_back,
            Fate::Bad if has_letters => &mut self.dead_letters,
            Fate::Bad => &mut self.bad,
            _ => &mut self.copied,
        } += 1;
        self.overtaken += u64::from(*fate == Fate::Overtaken);
        if *fate != Fate::Sent && self.examples.len() < EXAMPLES {
            let error = bad.as_ref().map(|it| it.cause.clone());
            self.examples.push(Example { record: record.clone(), fate: *fate, error });
        }
    }
}
