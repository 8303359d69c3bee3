//! The topics that are deleted while a sink runs. Its leader looks, as that outlives every task.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::SinkTopics;
use crate::model::{TopicName, is_recreated};

pub fn of_input(input: &TopicName) -> String {
    format!("{input} or its subscription was deleted, and with it whatever was not yet copied")
}

#[derive(Default)]
pub struct Losses {
    /// Also of those that are missing now: a broker may only be late to know of a new topic.
    target_ids: HashMap<String, u128>,
}

impl Losses {
    /// Describes each loss from one look at the topics to the next.
    pub fn find(&mut self, before: &SinkTopics, topics: &SinkTopics) -> Vec<String> {
        let left = HashSet::<_>::from_iter(topics.inputs.iter().map(|it| &it.partition));
        let gone = before.inputs.iter().filter(|it| !left.contains(&it.partition));
        let mut losses = Vec::from_iter(gone.map(|it| &it.route.input).unique().map(of_input));
        let ids = before.targets.iter().map(|(name, it)| (name.clone(), it.layout.info.id));
        self.target_ids.extend(ids);
        let mut lose = |name| {
            losses.push(format!("Kafka topic {name} was deleted, and with it what was copied"))
        };
        for (name, target) in &topics.targets {
            let id = target.layout.info.id;
            if self.target_ids.get(name).is_some_and(|old| is_recreated(*old, id)) {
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
