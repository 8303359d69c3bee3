//! `check`

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::{Common, Failure, output};
use crate::config::{Connector, Loaded, Place, Problem, Topics};
use crate::text::printable;

#[derive(Args)]
pub struct Check {
    /// Connectors' files, or directories of *.yaml, *.yml and *.json
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    connectors: Vec<Summary<'a>>,
    problems: &'a [Problem],
}

/// A connector with no error.
#[derive(Serialize)]
struct Summary<'a> {
    file: &'a str,
    name: &'a str,
    group: &'a str,
    source: String,
    target: &'a str,
}

impl Check {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let loaded = common.load(&self.paths, Vec::new());
        let is_misconfigured = loaded.has_errors();
        print(&loaded, common.json)?;
        match loaded.has_errors() {
            false => Ok(()),
            true if is_misconfigured => Err(Failure::Usage(None)),
            true => Err(Failure::Job(None)),
        }
    }
}

fn print(loaded: &Loaded, as_json: bool) -> Result<(), Failure> {
    let errors: Vec<_> = loaded.problems.iter().filter(|problem| problem.is_error()).collect();
    let connectors = loaded.connectors.iter().map(|(place, connector)| summary(place, connector));
    let connectors =
        connectors.filter(|it| errors.iter().all(|error| *error.place.file != *it.file));
    if as_json {
        let (ok, problems) = (errors.is_empty(), &loaded.problems);
        return output::json(&Report { ok, connectors: connectors.collect(), problems });
    }
    for Summary { file, source, target, .. } in connectors {
        output::line(printable(&format!("{file}: ok: {source} -> {target}")))?;
    }
    loaded.problems.iter().for_each(output::note);
    if !errors.is_empty() {
        output::note(output::count(errors.len() as u64, "error"));
    }
    Ok(())
}

fn summary<'a>(place: &'a Place, connector: &'a Connector) -> Summary<'a> {
    Summary {
        file: &place.file,
        name: &connector.name,
        group: &connector.source.group_id,
        source: match &connector.source.topics {
            Topics::Named(names) => names.join(", "),
            Topics::Pattern(pattern) => pattern.to_string(),
        },
        target: &connector.target.0,
    }
}
