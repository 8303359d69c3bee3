//! Where each partition's log starts and ends.

use std::collections::{BTreeMap, HashMap};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::client::list_of;
use super::standalone::{TIMEOUT, coded, in_requests};
use super::{Error, ErrorCode, StandaloneConsumer};
use crate::model::{Log, TopicPartition};

impl StandaloneConsumer {
    /// Each partition's log, in the order asked. Each leader is asked apart, so a partition that
    /// has none, or a silent one, hides no other.
    pub fn logs(&self, partitions: &[TopicPartition]) -> Result<Vec<Result<Log, Error>>, Error> {
        let topics = self.layouts(&partitions.iter().map(|at| &at.topic).collect::<Vec<_>>())?;
        let topics: HashMap<_, _> = topics.iter().map(|it| (&it.info.name, it)).collect();
        let leader_of = |at: &TopicPartition| {
            let leader = topics.get(&at.topic).and_then(|it| it.leaders.get(at.partition as usize));
            leader.ok_or(ErrorCode::UnknownTopicOrPartition)?.ok_or(ErrorCode::LeaderNotAvailable)
        };
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for at in partitions {
            if let Ok(leader) = leader_of(at) {
                led.entry(leader).or_default().push(at.clone());
            }
        }
        let ask = |partitions: &[TopicPartition]| -> Result<HashMap<_, _>, ErrorCode> {
            let starts = self.offsets_for(partitions, Offset::Beginning)?;
            let stable_ends = self.offsets_for(partitions, Offset::End)?;
            let asked = list_of(partitions.iter().map(|at| (at, Offset::End)));
            let ends = self.client.handle.high_watermarks(&asked, TIMEOUT)?;
            let log = |at: &TopicPartition| {
                let [start, stable_end] = [&starts, &stable_ends].map(|offsets| {
                    offsets.get(at).copied().unwrap_or(Err(ErrorCode::OffsetNotAvailable))
                });
                let end = ends.get(at).copied().unwrap_or(Err(ErrorCode::OffsetNotAvailable))?;
                let (end, leader_epoch) = (end.offset, end.leader_epoch);
                let topic_id = topics[&at.topic].info.id;
                Ok(Log { topic_id, start: start?, stable_end: stable_end?, end, leader_epoch })
            };
            Ok(partitions.iter().map(|at| (at.clone(), log(at))).collect())
        };
        let mut answers = HashMap::new();
        std::thread::scope(|scope| {
            let requests = led.values().flat_map(|all| in_requests(all));
            let asked = Vec::from_iter(requests.map(|some| (some, scope.spawn(|| ask(some)))));
            for (some, asking) in asked {
                match asking.join().unwrap_or(Err(ErrorCode::Fail)) {
                    Ok(logs) => answers.extend(logs),
                    Err(code) => answers.extend(some.iter().map(|at| (at.clone(), Err(code)))),
                }
            }
        });
        self.serve()?;
        let log = |at: &TopicPartition| {
            let log = leader_of(at).and_then(|_| answers[at]);
            log.map_err(|code| self.client.error(&format!("list the offsets of {at}"), code))
        };
        Ok(partitions.iter().map(log).collect())
    }

    /// Like [`Self::logs`], for a caller that needs them all.
    pub fn all_logs(&self, partitions: &[TopicPartition]) -> Result<Vec<Log>, Error> {
        self.logs(partitions)?.into_iter().collect()
    }

    pub fn log(&self, at: &TopicPartition) -> Result<Log, Error> {
        self.logs(std::slice::from_ref(at))?.remove(0)
    }

    /// The start of the partition's log, as of the last fetch.
    pub fn log_start(&self, at: &TopicPartition) -> Option<i64> {
        self.client.handle.cached_log_start(at)
    }

    /// Each partition's [`Log::stable_end`], in the order asked.
    pub fn ends(&self, partitions: &[TopicPartition]) -> Result<Vec<i64>, Error> {
        let offsets: Option<_> = self.list_offsets(partitions, Offset::End)?.into_iter().collect();
        offsets.ok_or_else(|| self.client.error("list offsets", ErrorCode::OffsetNotAvailable))
    }

    /// The first offset of each partition whose timestamp is at least `unix_ms`, if there is one.
    pub fn offsets_at(
        &self,
        partitions: &[TopicPartition],
        unix_ms: i64,
    ) -> Result<Vec<Option<i64>>, Error> {
        self.list_offsets(partitions, Offset::Offset(unix_ms.max(0)))
    }

    fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        time: Offset,
    ) -> Result<Vec<Option<i64>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        self.ask("list offsets", || {
            let offsets = self.offsets_for(partitions, time)?;
            partitions.iter().map(|at| offsets.get(at).copied().transpose()).collect()
        })
    }

    fn offsets_for(
        &self,
        partitions: &[TopicPartition],
        time: Offset,
    ) -> Result<HashMap<TopicPartition, Result<i64, ErrorCode>>, ErrorCode> {
        let asked = list_of(partitions.iter().map(|at| (at, time)));
        let answers = coded(self.client.consumer().offsets_for_times(asked, TIMEOUT))?;
        let mut offsets = HashMap::new();
        for answer in answers.elements() {
            let offset = match (coded(answer.error()), answer.offset()) {
                (Err(code), _) => Err(code),
                (Ok(()), Offset::Offset(offset)) => Ok(offset),
                (Ok(()), _) => continue,
            };
            offsets.insert(TopicPartition::of(&answer), offset);
        }
        Ok(offsets)
    }
}
