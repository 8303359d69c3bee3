//! Reads ranges of several partitions together, and fails rather than show part of one.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Kafka, TIMEOUT, retrying};
use crate::commands::{Error, Result};
use crate::kafka::{self, Continuity, Cursor, Fetched, Item, ItemKind, Position, TopicPartition};
use crate::model::Record;

/// What an item means for the reading of its partition.
pub(super) enum Step {
    Progress,
    Done,
    ReadAgainFrom(Position),
    /// With the cause, should nothing else come.
    Wait(String),
}

impl Kafka<'_> {
    /// Shows `visit` the records in each range, with that range's index. Partitions interleave.
    /// `Break` ends one range early. No range may pass its partition's stable end.
    pub fn scan(
        &self,
        ranges: &[(TopicPartition, Range<i64>)],
        mut visit: impl FnMut(usize, &Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let wanted = || ranges.iter().enumerate().filter(|(_, (_, range))| !range.is_empty());
        let from: Vec<_> =
            wanted().map(|(index, (at, range))| (index, at, range.start.into())).collect();
        let mut cursors: Vec<_> =
            ranges.iter().map(|(_, range)| Cursor::from(range.start)).collect();
        self.follow(&from, |index, item| {
            let (item, (at, range), cursor) = (item?, &ranges[index], &mut cursors[index]);
            let (offset, is_end) = (item.offset(), item.kind() == ItemKind::End);
            match cursor.check(item) {
                Continuity::Follows => cursor.next_offset = offset,
                Continuity::Doubted => return Ok(Step::ReadAgainFrom(cursor.position())),
                Continuity::Truncated => return Err(changed(at)),
            }
            if offset >= range.end {
                return Ok(Step::Done);
            } else if is_end {
                let leaders = retrying(|| self.consumer.all_logs(std::slice::from_ref(at)))?;
                if leaders.iter().any(|log| log.end < range.end) {
                    return Err(changed(at));
                }
                // Under `client.rack` this is the end of a follower, which may catch up.
                return Ok(Step::Wait(format!("{at} ends at offset {offset}, not {}", range.end)));
            }
            cursor.pass(item);
            let mut headers = SmallVec::new();
            item.headers(&mut headers).map_err(|code| {
                format!("the headers of {at} offset {offset} are damaged: {code}")
            })?;
            let is_break = visit(index, &item.record(&at.topic, &headers))?.is_break();
            Ok(if is_break || cursor.next_offset == range.end {
                Step::Done
            } else {
                Step::Progress
            })
        })?;
        // A topic that was made anew can already be longer than the old one.
        self.refuse_recreated(wanted().map(|(_, (at, _))| at))
    }

    /// Hands each partition's records, ends and lasting errors to `take`, with the number that
    /// `from` gives it, until all are done.
    pub(super) fn follow(
        &self,
        from: &[(usize, &TopicPartition, Position)],
        mut take: impl FnMut(usize, Result<&Item>) -> Result<Step>,
    ) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let mut open: HashMap<_, _> = from
            .iter()
            .map(|&(index, at, _)| ((at.topic.as_bytes(), at.partition), (index, at)))
            .collect();
        let positions: Vec<_> = from.iter().map(|&(_, at, it)| (at.clone(), it)).collect();
        self.consumer.set_paused(from.iter().map(|(_, at, _)| *at), false);
        retrying(|| self.consumer.read(&positions))?;

        let servers = self.connector.source.client.bootstrap_servers();
        let (mut fetched, mut silence) = (Fetched::default(), Silence::default());
        while let Some(&(_, awaited)) =
            fetched.front().is_none().then(|| open.values().next()).flatten()
        {
            self.consumer.fetch(&mut fetched, Duration::from_millis(200))?;
            silence.check(awaited, servers)?;
            while let Some(item) = fetched.front().filter(|_| !open.is_empty()) {
                let partition = open.get(&(item.topic(), item.partition())).copied();
                let step = match (item.kind(), partition) {
                    (ItemKind::Error(code, why), _) => {
                        let action = format!("read {}", item.topic_partition());
                        let error = kafka::Error::cannot(&action, servers, code, &why);
                        match partition {
                            _ if error.is_retriable() => Step::Wait(why),
                            Some((index, _)) => take(index, Err(error.into()))?,
                            None if item.topic().is_empty() => return Err(error.into()),
                            None => Step::Wait(why),
                        }
                    }
                    (_, Some((index, _))) => take(index, Ok(item))?,
                    (_, None) => Step::Progress,
                };
                fetched.advance();
                match (step, partition) {
                    (Step::Wait(why), _) => silence.cause = Some(why),
                    (_, None) => {}
                    (Step::Progress, _) => silence = Silence::default(),
                    (Step::Done, Some((_, at))) => {
                        silence = Silence::default();
                        open.remove(&(at.topic.as_bytes(), at.partition));
                        self.consumer.set_paused([at], true);
                    }
                    (Step::ReadAgainFrom(position), Some((_, at))) => {
                        retrying(|| self.consumer.seek(at, position))?;
                        fetched.retain(|item| !item.is_of(at));
                    }
                }
            }
        }
        Ok(())
    }
}

pub(super) fn changed(at: &TopicPartition) -> Error {
    Error::Failed(format!("{at} was truncated or made anew while it was being read. Try again"))
}

/// The time since the last progress.
#[derive(Default)]
struct Silence {
    since: Option<Instant>,
    cause: Option<String>,
}

impl Silence {
    fn check(&mut self, awaited: &TopicPartition, servers: &str) -> Result<()> {
        if self.since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT {
            return Ok(());
        }
        let why = self.cause.as_deref().unwrap_or("it does not answer");
        Err(format!("cannot read {awaited} from Kafka at {servers}: {why}").into())
    }
}
