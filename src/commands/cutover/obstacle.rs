//! What stands in the way of a cut-over, in words, with the command that deals with it.

use serde::Serialize;

use crate::commands::readers::GroupStatus;
use crate::model::text::{count, flag_word, some_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// A server could not be asked.
    Unknown,
    Writes,
    Offsets,
    Uncopied,
    Missing,
    Differences,
    Skipped,
    DeadLetters,
    GroupRunning,
    NoSubscription,
}

#[derive(Serialize)]
pub struct Obstacle {
    pub kind: Kind,
    pub message: String,
    pub command: String,
    /// Kafka's.
    pub topics: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// The words of a command line that stand for the user's files and scope.
pub struct Words {
    pub files: String,
    pub scope: String,
}

impl Words {
    fn command(&self, name: &str, flags: &str) -> String {
        format!("kafka2pulsar {name} {} {flags}", self.files).trim_end().into()
    }

    /// `amount` records or offsets in `topics`.
    pub fn of_records(&self, kind: Kind, amount: u64, topics: Vec<String>) -> Obstacle {
        let verify = |flag| self.command("verify", &format!("{flag}{}", self.scope));
        let (noun, what, command) = match kind {
            Kind::Writes => (
                "offset",
                "written meanwhile. Stop the producers, and ask again",
                self.command("cutover-check", self.scope.trim()),
            ),
            Kind::Uncopied => (
                "record",
                "not yet copied. With no bridge running, copy the rest",
                self.command("run", "--until-caught-up"),
            ),
            Kind::Missing => {
                ("record", "missing in Pulsar. Copy what is missing", verify("--repair"))
            }
            Kind::Skipped => (
                "bad record",
                "skipped. Mend the file and copy what is missing, or accept the loss with a later --since",
                verify("--repair"),
            ),
            Kind::DeadLetters => {
                ("dead letter", "open. Retry or drop each", self.command("dead-letters list", ""))
            }
            _ => (
                "record",
                "repeated, reordered, altered or not compared. Look, and accept them with a later --since",
                verify("--strict"),
            ),
        };
        let message = format!("{} of {} {what}", count(amount, noun), some_of(&topics));
        Obstacle { kind, message, command, topics, group: None }
    }

    pub fn of_failure(&self, kind: Kind, message: String) -> Obstacle {
        let command = self.command("check", "--connect");
        Obstacle { kind, message, command, topics: Vec::new(), group: None }
    }

    pub fn of_group(&self, status: &GroupStatus) -> Option<Obstacle> {
        let GroupStatus { group, members, subscription, topics, .. } = status;
        let mut flags = flag_word("--group", group);
        if subscription != group {
            flags = format!("{flags} {}", flag_word("--subscription", subscription));
        }
        let (kind, message) = if *members > 0 {
            flags += if status.has_subscription { " --wait --move-existing" } else { " --wait" };
            let members = count(*members as u64, "member");
            (
                Kind::GroupRunning,
                format!("group {group} has {members}. Stop its consumers, and move it"),
            )
        } else if !status.has_subscription {
            (
                Kind::NoSubscription,
                format!(
                    "group {group} lacks subscription {subscription}. Move it, or pass --ignore-group"
                ),
            )
        } else {
            return None;
        };
        let (command, topics) =
            (self.command("migrate-group", &flags), topics.iter().cloned().collect());
        Some(Obstacle { kind, message, command, topics, group: Some(group.clone()) })
    }
}
