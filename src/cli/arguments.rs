//! What clap leaves to us: `pulsar-admin`'s spellings, empty values, and values out of place.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, Error, Parser};

use crate::config::may_show_path;
use crate::model::text::printable;

pub fn parse<T: Parser>(arguments: Vec<OsString>) -> Result<T, Error> {
    let mut command = T::command();
    let matches = command.try_get_matches_from_mut(respell(arguments)).map_err(explain_stray)?;
    if let Some(flag) = empty_flag(&command, &matches) {
        let message = format!(
            "{flag} is empty. Is a shell variable not set? Give a value, or leave the flag out"
        );
        return Err(command.error(ErrorKind::InvalidValue, message));
    }
    T::from_arg_matches(&matches)
}

/// `pulsar-admin` has two spellings that clap cannot describe: `sinks localrun` or `sources localrun`, and `-st`.
fn respell(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let [_, group, command, ..] = &arguments[..]
        && ["sources", "source", "sinks", "sink"].iter().any(|it| group == it)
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

/// Taking an empty value for none would fall back to a default, which may write elsewhere.
fn empty_flag(command: &Command, matches: &ArgMatches) -> Option<String> {
    let is_empty = |id: &str| {
        // An id that starts with an underscore is of flags that have no effect.
        !id.starts_with('_')
            && matches.value_source(id) == Some(ValueSource::CommandLine)
            && matches.get_raw(id).into_iter().flatten().any(|value| {
                value
                    .to_string_lossy()
                    .trim_matches(|c: char| c <= ' ' || c.is_whitespace())
                    .is_empty()
            })
    };
    let given = command.get_arguments().filter(|it| matches.ids().any(|id| id == it.get_id()));
    let mut empty = given.filter(|it| is_empty(it.get_id().as_str()));
    let own = empty.find_map(|it| Some(format!("--{}", it.get_long()?)));
    own.or_else(|| {
        let (name, matches) = matches.subcommand()?;
        empty_flag(command.find_subcommand(name)?, matches)
    })
}

/// A value that nothing takes is a second file, or may be the rest of a secret that lost its quotes.
fn explain_stray(mut error: Error) -> Error {
    let kind = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => return error,
    };
    let Some(ContextValue::String(stray)) = error.get(kind) else { return error };
    let is_misspelt_command = error.get(ContextKind::SuggestedSubcommand).is_some();
    let is_file = stray.contains(['.', '/']) || Path::new(stray).exists();
    let hidden = "this value is hidden in case it is a secret. Add its flag, or quote a value that \
                  has spaces";
    let (shown, tip) = match (kind, may_show_path(Path::new(stray))) {
        _ if stray.starts_with('-') || is_misspelt_command => (printable(stray), None),
        (ContextKind::InvalidSubcommand, true) => (printable(stray), None),
        (_, true) if is_file => {
            let tip = "this command takes one connector's file. Run it once for each";
            (printable(stray), Some(tip))
        }
        _ => ("***".into(), Some(hidden)),
    };
    let shown = ContextValue::String(shown.into_owned());
    error.insert(kind, shown);
    if let Some(tip) = tip {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Cli;

    #[test]
    fn a_stray_value_is_hidden_and_a_wrong_flag_is_named() {
        let refusal = |line: &str| {
            parse::<Cli>(line.split(' ').map(Into::into).collect()).err().unwrap().to_string()
        };
        let stray = refusal("k localrun --client-auth-params token: hunter2");
        assert!(stray.contains("Add its flag") && !stray.contains("hunter2"), "{stray}");
        let flag = refusal("k localrun --tokn=hunter2");
        assert!(flag.contains("--tokn") && !flag.contains("hunter2"), "{flag}");
    }
}
