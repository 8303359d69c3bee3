//! `apply`

use std::path::PathBuf;

use clap::Args;

use super::output::{self, ROWS_ON_A_SCREEN};
use super::{Common, Failure};
use crate::commands::apply::{self, ApplyReport, Outcome, Request, Resource};
use crate::pulsar::admin::Difference;

#[derive(Args)]
pub struct Apply {
    /// Connectors' files, or directories of *.yaml, *.yml and *.json
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    request: Request,
}

impl Apply {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let report = apply::apply(&common.connectors(&self.paths)?, self.request)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        output::errors("apply", &report.errors);
        if report.ok { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

fn print(ApplyReport { resources, dry_run, .. }: &ApplyReport) -> Result<(), Failure> {
    let mut may_update = false;
    // The total tells of what was made, if that is much.
    let is_short =
        resources.iter().filter(|it| it.outcome == Outcome::Created).count() <= ROWS_ON_A_SCREEN;
    for Resource { kind, name, outcome, differences } in resources {
        if *outcome != Outcome::Unchanged && (is_short || *outcome != Outcome::Created) {
            output::text(format!("{outcome:<7}  {kind} {name}"))?;
        }
        for Difference { policy, found, wanted } in differences {
            let is_fixed = *policy == "partitions";
            may_update |= *outcome == Outcome::Differs && !is_fixed;
            let fate = if is_fixed { ". That is never changed" } else { "" };
            output::text(format!("           {policy}: found {found}, wanted {wanted}{fate}"))?;
        }
    }
    let [created, updated, different, unchanged] =
        [Outcome::Created, Outcome::Updated, Outcome::Differs, Outcome::Unchanged]
            .map(|outcome| resources.iter().filter(|it| it.outcome == outcome).count());
    output::line(format_args!(
        "{created} created, {updated} updated, {different} different, {unchanged} unchanged{}",
        match (dry_run, may_update) {
            (true, _) => ". That was a dry run: nothing was changed",
            (false, true) => ". --update changes the policies that differ",
            (false, false) => "",
        }
    ))
}
