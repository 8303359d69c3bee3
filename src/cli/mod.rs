//! The command line. One file a command.

mod apply;
mod arguments;
mod check;
mod common;
mod cutover_check;
mod dead_letters;
mod discover;
mod localrun;
mod migrate_group;
mod offsets;
mod output;
mod preview;
mod restore;
mod run;
mod status;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::common::Common;
use crate::commands;
use crate::observe::logs;

const NAME: &str = env!("CARGO_PKG_NAME");

/// Copies Kafka topics into Apache Pulsar, and back.
#[derive(Parser)]
#[command(name = NAME, version, args_override_self = true)]
#[command(after_help = "Exit codes: 0 done, 1 the job failed, 2 bad usage or configuration.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Run connectors, one for each file
    Run(run::Run),
    /// Run one connector, with the flags of `pulsar-admin sources localrun` or `sinks localrun`
    Localrun(Box<localrun::Localrun>),
    /// List a cluster's topics and their formats, and draft the file that copies them
    Discover(discover::Discover),
    /// Create the tenants, namespaces, topics and policies that connectors need
    Apply(apply::Apply),
    /// Report every mistake in connectors' files
    Check(check::Check),
    /// Show the first records as they would reach Pulsar, and change nothing
    Preview(preview::Preview),
    /// Show lag, rate and time left, and which groups and topics are still on Kafka
    Status(status::Status),
    /// Move a stopped connector's position
    Offsets(offsets::Offsets),
    /// Compare what Pulsar holds with what Kafka holds
    Verify(verify::Verify),
    /// Place a Pulsar subscription where a stopped Kafka group stands
    MigrateGroup(migrate_group::MigrateGroup),
    /// Say whether the topics can do without Kafka, and if not, what stands in the way
    CutoverCheck(cutover_check::CutoverCheck),
    /// List, retry or drop the open dead letters
    DeadLetters(dead_letters::DeadLetters),
    /// Write bridged messages or dead letters back to Kafka
    Restore(restore::Restore),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Why a command did not end well. `None` where it has said why already.
enum Failure {
    Job(Option<String>),
    Usage(Option<String>),
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Job(Some(cause))
    }
}

impl From<commands::Error> for Failure {
    fn from(error: commands::Error) -> Self {
        match error {
            commands::Error::Usage(cause) => Self::Usage(Some(cause)),
            commands::Error::Failed(cause) | commands::Error::Unreachable(cause) => {
                Self::Job(Some(cause))
            }
        }
    }
}

/// Runs the command that the process was started with.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let Cli { command, common } =
        arguments::parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    let _queued = match common.start_logs(matches!(command, Command::Run(_) | Command::Localrun(_)))
    {
        Ok(queued) => queued,
        Err(failure) => return end(Err(failure)),
    };
    end(match command {
        Command::Run(run) => run.execute(&common),
        Command::Localrun(localrun) => localrun.execute(&common),
        Command::Discover(discover) => discover.execute(&common),
        Command::Apply(apply) => apply.execute(&common),
        Command::Check(check) => check.execute(&common),
        Command::Preview(preview) => preview.execute(&common),
        Command::Status(status) => status.execute(&common),
        Command::Offsets(offsets) => offsets.execute(&common),
        Command::Verify(verify) => verify.execute(&common),
        Command::MigrateGroup(migrate) => migrate.execute(&common),
        Command::CutoverCheck(check) => check.execute(&common),
        Command::DeadLetters(letters) => letters.execute(&common),
        Command::Restore(restore) => restore.execute(&common),
        Command::Completions { shell } => completions(shell),
    })
}

fn end(result: Result<(), Failure>) -> ExitCode {
    logs::flush();
    let (code, cause) = match result {
        Ok(()) => (0, None),
        Err(Failure::Job(cause)) => (1, cause),
        Err(Failure::Usage(cause)) => (2, cause),
    };
    if let Some(cause) = cause {
        output::error(&cause);
    }
    ExitCode::from(code)
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_share_a_spelling() {
        Cli::command().debug_assert();
    }
}
