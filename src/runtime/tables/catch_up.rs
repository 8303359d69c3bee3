//! `--until-caught-up`: what is left to wait for once a member's own tasks have caught up.

use std::time::Instant;

use super::error::TaskError;
use super::inputs::{Logs, logs_of};
use super::placement::Placement;
use super::plan::Plan;
use super::status::TaskReport;
use crate::kafka::{StandaloneConsumer, TopicInfo, TopicPartition};

pub(super) struct CatchUp {
    /// The inputs as they were at the start, or when their leaders first answered.
    inputs: Logs,
    /// Where the state topic ended when all tasks had caught up.
    state_ends: Option<Vec<i64>>,
    wait: Option<Wait>,
}

struct Wait {
    cause: String,
    offsets_left: i64,
    /// The last progress.
    since: Instant,
}

impl CatchUp {
    pub fn new(consumer: &StandaloneConsumer, inputs: &[TopicInfo]) -> Result<Self, TaskError> {
        let partitions: Vec<_> = inputs.iter().flat_map(TopicInfo::each_partition).collect();
        Ok(Self { inputs: logs_of(consumer, &partitions)?, state_ends: None, wait: None })
    }

    /// Whether other instances' tasks have got as far too, and all of their keys are checked.
    pub fn is_done(
        &mut self,
        plan: &Plan,
        consumer: &StandaloneConsumer,
        is_here: impl Fn(i32) -> bool,
        placement: Option<&Placement>,
    ) -> Result<bool, TaskError> {
        let (cause, offsets_left) = match self.left(plan, consumer, is_here, placement) {
            Ok(None) => return Ok(true),
            Ok(Some(left)) => left,
            Err(TaskError::Retry(cause)) => (cause, i64::MAX),
            Err(task_error) => return Err(task_error),
        };
        let unchanged = self.wait.take().filter(|wait| wait.offsets_left == offsets_left);
        let since = unchanged.map_or_else(Instant::now, |wait| wait.since);
        self.wait = Some(Wait { cause, offsets_left, since });
        Ok(false)
    }

    pub fn add_wait(&self, report: &mut TaskReport) {
        if let Some(Wait { cause, since, .. }) = &self.wait {
            report.also_waits(*since, || cause.clone());
        }
    }

    /// What is waited for, and how many offsets that is.
    fn left(
        &mut self,
        plan: &Plan,
        consumer: &StandaloneConsumer,
        is_here: impl Fn(i32) -> bool,
        placement: Option<&Placement>,
    ) -> Result<Option<(String, i64)>, TaskError> {
        let theirs = self.inputs.keys().filter(|at| !is_here(plan.task_of(at.partition)));
        let theirs: Vec<TopicPartition> = theirs.cloned().collect();
        let unknown = logs_of(consumer, theirs.iter().filter(|at| self.inputs[*at].is_err()))?;
        self.inputs.extend(unknown);
        let (group, mut left) = (consumer.own_committed(&theirs)?, 0);
        for at in &theirs {
            let end = self.inputs[at].clone()?.end;
            left += (end - group.get(at).map_or(-1, |committed| committed.offset)).max(0);
        }
        if left > 0 {
            return Ok(Some((
                format!("the tasks of group {} in other instances", plan.group()),
                left,
            )));
        }
        let Some(placement) = placement else { return Ok(None) };
        let ends = match &self.state_ends {
            Some(ends) => ends,
            None => self.state_ends.insert(placement.ends(consumer)?),
        };
        let left = placement.offsets_below(ends);
        Ok((left > 0).then(|| (format!("the keys in topic {}", plan.names.state), left)))
    }
}
