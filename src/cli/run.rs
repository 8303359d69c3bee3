//! `run`

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde::Serialize;

use super::output::{self, count};
use super::{Common, Failure};
use crate::config::{Flag, parse_size};
use crate::observe::{self, ConnectorSummary, Monitor};
use crate::runtime::{self, Files, RunOptions};

const MIN_MEMORY_LIMIT: usize = 1 << 20;

#[derive(Args)]
pub struct Run {
    /// Connectors' files, or directories of *.yaml, *.yml and *.json
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Args)]
pub struct RunFlags {
    /// Deliver and commit all that is in Kafka now, then exit
    #[arg(long)]
    until_caught_up: bool,
    /// Reload the files when they change, as SIGHUP does
    #[arg(long, conflicts_with = "until_caught_up")]
    watch: bool,
    /// Restart a connector that fails, though no other runs, so that probes and metrics stay
    #[arg(long, conflicts_with = "until_caught_up")]
    keep_running: bool,
    /// Serve /healthz, /readyz, /status and /metrics at HOST:PORT, or at :PORT on every interface
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub http: Option<SocketAddr>,
    /// Where a changelog or join caches its state
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The most that all connectors together buffer from Kafka and for Pulsar
    #[arg(long, value_name = "SIZE", default_value = "96MiB", value_parser = memory_limit)]
    memory_limit: usize,
}

impl Run {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        self.flags.run(common, &self.paths, &common.flags())
    }
}

impl RunFlags {
    pub(super) fn run(
        self,
        common: &Common,
        paths: &[PathBuf],
        flags: &[Flag],
    ) -> Result<(), Failure> {
        if !common.topics.is_empty() {
            let why = "a run copies all that its files name, so it takes no --topic. Change \
                       `topics` or `excludeTopics` in the file";
            return Err(Failure::Usage(Some(why.into())));
        }
        let loader = common.loader(flags);
        let loaded = loader.load(paths);
        let files = Files::new((loader, paths), self.watch, loaded.problems.clone());
        let connectors = common.accept(loaded)?.definitions();
        let Self { until_caught_up, http, state_dir, memory_limit, .. } = self;
        let listen = |address| {
            observe::listen(address).map_err(|error| format!("cannot listen on {address}: {error}"))
        };
        let http = http.map(listen).transpose()?;
        let (monitor, started) = (Monitor::default(), Instant::now());
        let options = RunOptions {
            files,
            until_caught_up,
            keeps_running: self.keep_running,
            memory_limit,
            state_dir,
            http,
            monitor: monitor.clone(),
        };
        let outcome = runtime::run(connectors, options);
        if until_caught_up {
            let (ok, seconds) = (outcome.is_ok(), started.elapsed().as_secs_f64());
            let summary = Summary { ok, seconds, connectors: monitor.summary() };
            if common.json { output::json(&summary) } else { summary.print() }?;
        }
        Ok(outcome?)
    }
}

#[derive(Serialize)]
struct Summary {
    ok: bool,
    seconds: f64,
    connectors: Vec<ConnectorSummary>,
}

impl Summary {
    fn print(&self) -> Result<(), Failure> {
        let sum = |number: fn(&ConnectorSummary) -> u64| self.connectors.iter().map(number).sum();
        output::counts([
            (sum(|it| it.bad_records), "bad record", "met. The log gives the causes"),
            (sum(|it| it.expired_records), "record", "removed by Kafka before being read"),
        ])?;
        output::line(format_args!(
            "{} after {:.1} s: read {} of {}, and wrote {}.",
            if self.ok { "Caught up" } else { "Not caught up" },
            self.seconds,
            count(sum(|it| it.records), "record"),
            count(sum(|it| it.topics), "topic"),
            count(sum(|it| it.messages), "message"),
        ))
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Some(Ok(port)) = text.strip_prefix(':').map(str::parse) {
        return Ok(observe::everywhere(port));
    }
    let found = text.to_socket_addrs();
    let first = found.map_err(|error| format!("{error}. Write HOST:PORT or :PORT"))?.next();
    first.ok_or_else(|| "the host has no address".into())
}

fn memory_limit(text: &str) -> Result<usize, String> {
    let bytes = text.parse().or_else(|_| parse_size(text))?;
    let bytes =
        usize::try_from(bytes).ok().filter(|bytes| (MIN_MEMORY_LIMIT..=1 << 40).contains(bytes));
    bytes.ok_or_else(|| "it must be from 1MiB to 1TiB".into())
}
