//! The topics that are deleted while a sink runs. Its leader looks, as that outlives every task.

use std::collections::HashMap;

use itertools::Itertools;

use super::SinkTopics;
use crate::model::{TopicName, is_recreated};

pub fn of_input(input: &TopicName) -> String {
    format!("{input} or its subscription was deleted, and with it whatever was not yet copied")
}

#[derive(Default)]
pub struct Losses {
    /// Each partition's topic.
    inputs: HashMap<TopicName, TopicName>,
    /// Also of those that are missing now: a broker may only be late to know of a new topic.
    target_ids: HashMap<String, u128>,
}

impl Losses {
    pub fn since(first: &SinkTopics) -> Self {
        let mut losses = Self::default();
        losses.find(first);
        losses
    }

    /// Describes each loss since the last call.
    pub fn find(&mut self, topics: &SinkTopics) -> Vec<String> {
        let inputs =
            topics.inputs.iter().map(|it| (it.partition.clone(), it.route.input.clone())).collect();
        let before = std::mem::replace(&mut self.inputs, inputs);
        let gone = before.iter().filter(|(it, _)| !self.inputs.contains_key(it));
        let mut losses = Vec::from_iter(gone.map(|(_, input)| input).unique().map(of_input));
        let mut lose = |name| {
            losses.push(format!("Kafka topic {name} was deleted, and with it what was copied"))
        };
        for (name, target) in &topics.targets {
            let id = target.layout.info.id;
            if self.target_ids.insert(name.clone(), id).is_some_and(|old| is_recreated(old, id)) {
                lose(name);
            }
        }
        // A broker without topic ids gives no other sign.
        let has_no_id = |name: &&String| self.target_ids.get(*name) == Some(&0);
        for name in Vec::from_iter(topics.missing_targets().into_iter().filter(has_no_id)) {
            self.target_ids.remove(name);
            lose(name);
        }
        losses
    }
}
