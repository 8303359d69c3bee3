//! The policies that a target is to have, and where one that exists differs from them.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Policy, policies};
use crate::model::Retention;

/// Pulsar compacts a partition whenever this much has been added to it.
const COMPACTION_THRESHOLD: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Pulsar deletes an idle topic with its policies, and any client makes it anew without.
    StaysWhileIdle,
    Deduplication,
    Retention(Retention),
    /// The file does not ask for it, so more will do, and a refusal does not stop the run.
    RetentionOfAtLeast(Retention),
    Compaction(bool),
    SchemaStrategy(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub policy: &'static str,
    pub found: String,
    pub wanted: String,
}

impl Wanted {
    pub fn policy(&self) -> Policy {
        match self {
            Self::StaysWhileIdle => Policy::InactiveTopics,
            Self::Deduplication => Policy::Deduplication,
            Self::Retention(_) | Self::RetentionOfAtLeast(_) => Policy::Retention,
            Self::Compaction(_) => Policy::CompactionThreshold,
            Self::SchemaStrategy(_) => Policy::SchemaStrategy,
        }
    }

    /// As the admin API takes it.
    pub(super) fn value(&self) -> Value {
        match self {
            Self::StaysWhileIdle => json!({
                "deleteWhileInactive": false,
                "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
                "maxInactiveDurationSeconds": 60,
            }),
            Self::Deduplication => true.into(),
            Self::Retention(it) | Self::RetentionOfAtLeast(it) => {
                policies::retention(it.minutes.into(), it.megabytes.into())
            }
            Self::Compaction(is_on) => if *is_on { COMPACTION_THRESHOLD } else { 0 }.into(),
            Self::SchemaStrategy(name) => name.as_str().into(),
        }
    }

    /// `found` is the value of [`Self::policy`] that is in force.
    pub fn difference(&self, found: &Value) -> Option<Difference> {
        let switch = |is_on: bool| if is_on { "on" } else { "off" }.to_owned();
        let (policy, found, wanted) = match self {
            Self::StaysWhileIdle => {
                ("deletion while idle", switch(found["deleteWhileInactive"] == true), switch(false))
            }
            Self::Deduplication => ("deduplication", switch(*found == true), switch(true)),
            Self::RetentionOfAtLeast(least) if covers(retention_in(found), *least) => return None,
            Self::Retention(it) | Self::RetentionOfAtLeast(it) => {
                ("retention", in_words(retention_in(found)), in_words(*it))
            }
            Self::Compaction(is_on) => {
                ("compaction", switch(found.as_i64() > Some(0)), switch(*is_on))
            }
            Self::SchemaStrategy(name) => {
                ("schema compatibility", found.as_str().unwrap_or("unset").into(), name.clone())
            }
        };
        (found != wanted).then_some(Difference { policy, found, wanted })
    }

    /// What to set in place of `found`. Where more will do, neither limit is lowered.
    pub fn over(&self, found: &Value) -> Self {
        let Self::RetentionOfAtLeast(least) = self else { return self.clone() };
        let larger = |a: i64, b: i64| if a.min(b) < 0 { -1 } else { a.max(b) };
        let found = retention_in(found);
        Self::RetentionOfAtLeast(Retention {
            minutes: larger(found.minutes, least.minutes),
            megabytes: larger(found.megabytes, least.megabytes),
        })
    }
}

fn retention_in(value: &Value) -> Retention {
    let limit = |name| value[name].as_i64().unwrap_or(0);
    Retention { minutes: limit("retentionTimeInMinutes"), megabytes: limit("retentionSizeInMB") }
}

fn covers(found: Retention, least: Retention) -> bool {
    let covers = |found: i64, least: i64| found < 0 || (0..=found).contains(&least);
    covers(found.minutes, least.minutes) && covers(found.megabytes, least.megabytes)
}

fn in_words(Retention { minutes, megabytes }: Retention) -> String {
    let time = match u64::try_from(minutes) {
        _ if minutes == 0 || megabytes == 0 => return "none".into(),
        Ok(it) => {
            humantime::format_duration(Duration::from_secs(it.saturating_mul(60))).to_string()
        }
        Err(_) => "for ever".into(),
    };
    if megabytes < 0 { time } else { format!("{time}, up to {megabytes} MiB") }
}
