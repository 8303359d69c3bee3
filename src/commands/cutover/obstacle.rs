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

/// Parts of the user's command line. Each but the first starts with a space, or is empty.
pub struct Words {
    pub files: String,
    pub topics: String,
    /// The flags that `verify` has too.
    pub scope: String,
    /// The rest.
    pub gate: String,
}

impl Words {
    fn command(&self, name: &str, flags: &str) -> String {
        let topics = if name == "run" { "" } else { &self.topics };
        format!("kafka2pulsar {name} {}{topics}{flags}", self.files)
    }

    fn ask_again(&self) -> String {
        self.command("cutover-check", &format!("{}{}", self.scope, self.gate))
    }

    /// `amount` records or offsets in `topics`.
    pub fn of_records(&self, kind: Kind, amount: u64, topics: Vec<String>) -> Obstacle {
        let verify = |flag| self.command("verify", &format!(" {flag}{}", self.scope));
        let (noun, what, command) = match kind {
            Kind::Writes => {
                ("offset", "written meanwhile. Stop the producers, and ask again", self.ask_again())
            }
            Kind::Uncopied => (
                "record",
                "not yet copied. With no bridge running, copy the rest",
                self.command("run", " --until-caught-up"),
            ),
            Kind::Missing => (
                "record",
                "missing in Pulsar. Accept the loss with a later --since, or repair it",
                verify("--repair"),
            ),
            Kind::Skipped => (
                "bad record",
                "skipped. Accept the loss with a later --since, or mend the file and repair it",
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
        let command = self.command("check", " --connect");
        Obstacle { kind, message, command, topics: Vec::new(), group: None }
    }

    pub fn of_group(&self, status: &GroupStatus) -> Option<Obstacle> {
        let GroupStatus { group, members, subscription, topics, .. } = status;
        let mut flags = format!(" {}", flag_word("--group", group));
        if subscription != group {
            flags = format!("{flags} {}", flag_word("--subscription", subscription));
        }
        let running =
            format!("group {group} has {}. Stop its consumers", count(*members as u64, "member"));
        let (kind, message, command) = match (*members > 0, status.has_subscription) {
            (false, true) => return None,
            (true, true) => {
                (Kind::GroupRunning, format!("{running}, and ask again"), self.ask_again())
            }
            (true, false) => (
                Kind::GroupRunning,
                format!("{running}, and move it"),
                self.command("migrate-group", &(flags + " --wait")),
            ),
            (false, false) => (
                Kind::NoSubscription,
                format!(
                    "group {group} lacks subscription {subscription}. Move it, or pass --ignore-group"
                ),
                self.command("migrate-group", &flags),
            ),
        };
        let (topics, group) = (topics.iter().cloned().collect(), Some(group.clone()));
        Some(Obstacle { kind, message, command, topics, group })
    }
}
