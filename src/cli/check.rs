//! `check`

use std::collections::HashMap;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::common::side_by_side;
use super::output::{self, ROWS_ON_A_SCREEN};
use super::{Common, Failure};
use crate::commands::check::{self, Level, Outcome};
use crate::config::{Connector, Place, Problem, SinkConnector};
use crate::model::Topics;

#[derive(Args)]
pub struct Check {
    /// Connectors' files, or directories of *.yaml, *.yml and *.json
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Also try each server and login, and fail on what would lose records or stop the run
    #[arg(long)]
    connect: bool,
}

#[derive(Serialize)]
struct FileReport<'a> {
    ok: bool,
    connectors: Vec<Summary<'a>>,
    problems: &'a [Problem],
}

/// A connector whose file has no error.
#[derive(Serialize)]
struct Summary<'a> {
    file: &'a str,
    name: &'a str,
    /// Of a sink, its subscription.
    group: &'a str,
    source: String,
    target: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    servers: Vec<Outcome>,
}

impl Check {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let mut loaded = common.load(&self.paths);
        if !loaded.has_errors() {
            common.choose(&mut loaded)?;
            loaded.connectors.retain(|(_, it)| it.has_chosen());
        }
        let errors: Vec<_> = loaded.problems.iter().filter(|problem| problem.is_error()).collect();
        let is_sound = |place: &Place| errors.iter().all(|it| it.place.file != place.file);
        let sources = Vec::from_iter(loaded.connectors.iter().filter(|it| is_sound(&it.0)));
        let sinks = Vec::from_iter(loaded.sinks.iter().filter(|it| is_sound(&it.0)));
        let mut connectors = side_by_side(&sources, |(place, it)| self.summary(place, it));
        connectors.extend(side_by_side(&sinks, |(place, it)| self.sink_summary(place, it)));
        let ok = errors.is_empty() && connectors.iter().all(Summary::is_ok);
        if common.json {
            output::json(&FileReport { ok, connectors, problems: &loaded.problems })?;
        } else {
            connectors.iter().try_for_each(Summary::print)?;
            loaded.problems.iter().for_each(output::note);
        }
        match (ok, errors.len()) {
            (true, _) => Ok(()),
            (false, 0) => Err(Failure::Job(None)),
            (false, count) => Err(Failure::Usage(Some(format!(
                "found {}",
                output::count(count as u64, "mistake")
            )))),
        }
    }

    fn sink_summary<'a>(&self, place: &'a Place, sink: &'a SinkConnector) -> Summary<'a> {
        let [source, target] = sink.route_text();
        let servers = if self.connect { check::check_sink(sink) } else { Vec::new() };
        Summary {
            file: &place.file,
            name: &sink.name,
            group: &sink.subscription,
            source,
            target,
            servers,
        }
    }

    fn summary<'a>(&self, place: &'a Place, connector: &'a Connector) -> Summary<'a> {
        Summary {
            file: &place.file,
            name: &connector.name,
            group: &connector.source.group_id,
            source: match &connector.source.topics {
                Topics::Named(names) => names.join(", "),
                Topics::Pattern(pattern) => pattern.to_string(),
            },
            target: connector.settings.target.text.clone(),
            servers: if self.connect { check::check(connector) } else { Vec::new() },
        }
    }
}

impl Summary<'_> {
    fn is_ok(&self) -> bool {
        self.servers.iter().all(|outcome| outcome.level != Level::Error)
    }

    fn print(&self) -> Result<(), Failure> {
        let Self { file, source, target, .. } = self;
        let result = if self.is_ok() { "ok" } else { "failed" };
        output::text(format!("{file}: {result}: {source} -> {target}"))?;
        // Among many, what is fine is only counted, and one hint is given for a few topics.
        let (is_short, mut shown, mut left_out) =
            (self.servers.len() <= ROWS_ON_A_SCREEN / 2, HashMap::new(), Vec::new());
        for Outcome { level, subject, message, hint } in &self.servers {
            let alike: &mut usize = shown.entry((subject, hint)).or_default();
            *alike += 1;
            if !is_short && (*level == Level::Ok || hint.is_some() && *alike > 3) {
                left_out.push(*level);
                continue;
            }
            output::text(format!("  {level:<7}  {subject}: {message}"))?;
            hint.iter().try_for_each(|hint| output::text(format!("           {hint}")))?;
        }
        for level in [Level::Error, Level::Warning, Level::Ok] {
            if let more @ 1.. = left_out.iter().filter(|it| **it == level).count() {
                output::line(format_args!("  {level:<7}  {more} more, which --json lists"))?;
            }
        }
        Ok(())
    }
}
