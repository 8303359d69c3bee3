//! The command line. One file a command.

mod check;
mod common;
mod localrun;
mod migrate_group;
mod offsets;
mod output;
mod preview;
mod restore;
mod run;
mod status;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use self::common::Common;
use crate::migration;
use crate::observe::logs;

const NAME: &str = env!("CARGO_PKG_NAME");

/// Copies Kafka topics into Apache Pulsar.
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
    /// Run one connector, with the flags of `pulsar-admin sources localrun`
    Localrun(Box<localrun::Localrun>),
    /// Report every mistake in connectors' files
    Check(check::Check),
    /// Show the first records as they would reach Pulsar, and change nothing
    Preview(preview::Preview),
    /// Show each partition's committed offset, end offset and lag
    Status(status::Status),
    /// Move a stopped connector's position
    Offsets(offsets::Offsets),
    /// Compare what Pulsar holds with what Kafka holds
    Verify(verify::Verify),
    /// Place a Pulsar subscription where a stopped Kafka group stands
    MigrateGroup(migrate_group::MigrateGroup),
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

impl From<migration::Error> for Failure {
    fn from(error: migration::Error) -> Self {
        match error {
            migration::Error::Usage(cause) => Self::Usage(Some(cause)),
            migration::Error::Failed(cause) | migration::Error::Unreachable(cause) => {
                Self::Job(Some(cause))
            }
        }
    }
}

/// Runs the command that the process was started with.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let arguments = respell(std::env::args_os().collect());
    let Cli { command, common } =
        Cli::try_parse_from(arguments).unwrap_or_else(|error| hide_stray_value(error).exit());
    let result = common.start_logs().and_then(|()| match command {
        Command::Run(run) => run.execute(&common),
        Command::Localrun(localrun) => localrun.execute(&common),
        Command::Check(check) => check.execute(&common),
        Command::Preview(preview) => preview.execute(&common),
        Command::Status(status) => status.execute(&common),
        Command::Offsets(offsets) => offsets.execute(&common),
        Command::Verify(verify) => verify.execute(&common),
        Command::MigrateGroup(migrate) => migrate.execute(&common),
        Command::Restore(restore) => restore.execute(&common),
        Command::Completions { shell } => completions(shell),
    });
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

/// `pulsar-admin` has two spellings that clap cannot describe: `sources localrun`, and `-st`.
fn respell(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let [_, group, command, ..] = &arguments[..]
        && (group == "sources" || group == "source")
        && command == "localrun"
    {
        arguments.remove(1);
    }
    for argument in arguments.iter_mut().skip_while(|argument| *argument != "localrun") {
        let rest = argument.to_str().and_then(|argument| argument.strip_prefix("-st"));
        if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('=')) {
            *argument = format!("--schema-type{rest}").into();
        }
    }
    arguments
}

/// A value that no flag takes may be the rest of a secret that lost its quotes.
fn hide_stray_value(mut error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(ContextValue::String(stray)) = error.get(ContextKind::InvalidArg)
        && !stray.starts_with('-')
    {
        let tip = "this value has no flag, and is hidden in case it is a secret. Add its flag, or \
                   quote a value that has spaces";
        error.insert(ContextKind::InvalidArg, ContextValue::String("***".into()));
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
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

    #[test]
    fn a_stray_value_is_hidden_and_a_wrong_flag_is_named() {
        let refusal = |line: &str| {
            let error = Cli::try_parse_from(line.split(' ')).err().unwrap();
            hide_stray_value(error).to_string()
        };
        let stray = refusal("k localrun --client-auth-params token: hunter2");
        assert!(stray.contains("Add its flag") && !stray.contains("hunter2"), "{stray}");
        let flag = refusal("k localrun --tokn=hunter2");
        assert!(flag.contains("--tokn") && !flag.contains("hunter2"), "{flag}");
    }
}
