//! `dead-letters`

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::output::{self, ROWS_ON_A_SCREEN, count};
use super::{Common, Failure};
use crate::commands::Fate;
use crate::commands::letters::{self, Decision, Letter, Request};

#[derive(Args)]
pub struct DeadLetters {
    action: Action,
    /// Connectors' files, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    request: Request,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Show the open letters
    List,
    /// Convert each under the file as it is now, and send it to its target
    Retry,
    /// Close each without sending it
    Drop,
}

#[derive(Serialize)]
struct LettersReport {
    ok: bool,
    dry_run: bool,
    /// Of those that were chosen.
    open: u64,
    letters: Vec<Letter>,
}

impl DeadLetters {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let connectors = common.chosen_connectors(&self.paths)?;
        if !connectors.iter().any(letters::has_letters) {
            let why = "no file has a dead-letter topic. Set errors.policy to dead-letter";
            return Err(Failure::Usage(Some(why.into())));
        }
        let decision = match self.action {
            Action::List => None,
            Action::Retry => Some(Decision::Sent),
            Action::Drop => Some(Decision::Dropped),
        };
        let letters = letters::handle(&connectors, decision, &self.request)?;
        let is_unsettled = |it: &Letter| {
            matches!(
                it.fate,
                Some(Fate::Bad | Fate::HeldBack | Fate::Overtaken | Fate::Uncommitted)
            )
        };
        let report = LettersReport {
            ok: !letters.iter().any(is_unsettled),
            dry_run: self.request.dry_run,
            open: letters.iter().filter(|it| !it.is_closed()).count() as u64,
            letters,
        };
        if common.json { output::json(&report) } else { report.print(self.action) }?;
        if report.ok { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

impl LettersReport {
    fn print(&self, action: Action) -> Result<(), Failure> {
        let is_shown =
            |it: &&Letter| !it.is_closed() || self.dry_run || it.fate == Some(Fate::Overtaken);
        print_letters(&Vec::from_iter(self.letters.iter().filter(is_shown)))?;
        let of = |fate| self.letters.iter().filter(|it| it.fate == Some(fate)).count() as u64;
        output::counts([
            (
                of(Fate::Uncommitted),
                "letter",
                "of a record that the connector will read again. Run it first",
            ),
            (of(Fate::Bad), "letter", "still bad. Mend the file or the registry, or drop"),
            (
                of(Fate::HeldBack),
                "letter",
                "held back, as the key has a later record. Drop, or pass --allow-stale",
            ),
            (
                of(Fate::Overtaken),
                "letter",
                "sent just as Kafka got a later record of the key. Write that record again",
            ),
        ])?;
        let (closed, open) = (count(self.letters.len() as u64 - self.open, "letter"), self.open);
        output::line(match (action, self.dry_run) {
            (Action::List, _) => format!("{}.", count(open, "open letter")),
            (Action::Retry, false) => format!("Sent {closed}, and left {open} open."),
            (Action::Retry, true) => {
                format!("Dry run: would send {closed}, and leave {open} open.")
            }
            (Action::Drop, false) => format!("Dropped {closed}."),
            (Action::Drop, true) => format!("Dry run: would drop {closed}."),
        })
    }
}

/// Each on a row, or if they are many, the first of each topic and cause.
fn print_letters(letters: &[&Letter]) -> Result<(), Failure> {
    let describe = |it: &Letter| match it.fate {
        Some(Fate::HeldBack) => ["held back".into(), "its key has a later record".into()],
        Some(Fate::Overtaken) => {
            ["overtaken".into(), "its key got a later record meanwhile".into()]
        }
        _ => [output::or_dash(it.cause.as_ref()), it.error.clone()],
    };
    let place = |it: &Letter| format!("{}:{}", it.record.partition, it.record.offset);
    if letters.len() <= ROWS_ON_A_SCREEN {
        let row = |it: &&Letter| {
            let [cause, error] = describe(it);
            [it.record.topic.clone(), place(it), cause, error]
        };
        return output::short_table(
            ["TOPIC", "OFFSET", "CAUSE", "ERROR"],
            4,
            letters.iter().map(row),
        );
    }
    let mut kinds = BTreeMap::new();
    for letter in letters {
        let [cause, error] = describe(letter);
        kinds.entry((&letter.record.topic, cause)).or_insert((0, place(letter), error)).0 += 1;
    }
    let rows =
        kinds.into_iter().map(|((topic, cause), (letters, first, error)): (_, (u64, _, _))| {
            [topic.clone(), cause, letters.to_string(), first, error]
        });
    output::short_table(["TOPIC", "CAUSE", "LETTERS", "FIRST", "ERROR"], 5, rows)
}
