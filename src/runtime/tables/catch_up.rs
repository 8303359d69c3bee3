//! `--until-caught-up`: what is left to wait for once a member's own tasks have caught up.

use super::inputs::{Logs, logs_of};
use super::member::Table;
use super::placement::Placement;
use crate::kafka::StandaloneConsumer;
use crate::model::{ErrorClass, RunError, TopicPartition, Topics};
use crate::runtime::waits::Operation;
use crate::table::Plan;

pub(super) struct CatchUp {
    /// The inputs as they were at the start, or when their leaders first answered.
    inputs: Logs,
    /// Where the state topic ended when all tasks had caught up.
    state_ends: Option<Vec<i64>>,
    offsets_left: i64,
}

impl CatchUp {
    pub fn new(plan: &Plan, consumer: &StandaloneConsumer) -> Result<Self, RunError> {
        let partitions = consumer.partitions(&Topics::Named(plan.input_topics()))?;
        Ok(Self { inputs: logs_of(consumer, &partitions)?, state_ends: None, offsets_left: 0 })
    }

    /// Whether other instances' tasks have got as far too, and all of their keys are checked.
    pub fn is_done(
        &mut self,
        table: &Table,
        consumer: &StandaloneConsumer,
        is_here: impl Fn(i32) -> bool,
        placement: Option<&Placement>,
    ) -> Result<bool, RunError> {
        let left = match self.left(&table.plan, consumer, is_here, placement) {
            Err(RunError { class: ErrorClass::Retry, text, .. }) => Some((text, i64::MAX)),
            left => left?,
        };
        let Some((cause, offsets_left)) = left else { return Ok(true) };
        let waits = &mut table.status.lock().waits;
        if std::mem::replace(&mut self.offsets_left, offsets_left) != offsets_left {
            waits.clear(Operation::CatchUp);
        }
        waits.set_quietly(Operation::CatchUp, RunError::retry(cause));
        Ok(false)
    }

    /// What is waited for, and how many offsets that is.
    fn left(
        &mut self,
        plan: &Plan,
        consumer: &StandaloneConsumer,
        is_here: impl Fn(i32) -> bool,
        placement: Option<&Placement>,
    ) -> Result<Option<(String, i64)>, RunError> {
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
            let cause = format!("the tasks of group {} in other instances", plan.group);
            return Ok(Some((cause, left)));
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
