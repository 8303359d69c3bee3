//! `check --connect`: tries each server and login, and looks for what would lose data or stop a
//! run. It sends no message, commits nothing and creates nothing.

mod compatibility;
mod event_hubs;
mod group;
mod keeping;
mod policies;
mod rights;
mod sample;
mod sink;
mod source;
mod table;
mod target;

use serde::Serialize;

use super::servers::Servers;
use crate::config::{Connector, SinkConnector};
use crate::pulsar::Client;
use crate::registry::{Registry, RegistrySettings};
use crate::security::redact;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    /// It will stop the run or lose records, or a server cannot be reached.
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub level: Level,
    pub subject: &'static str,
    pub message: String,
    #[serde(rename = "cure")]
    pub hint: Option<String>,
}

/// Blocks until every server has answered or timed out.
pub fn check(connector: &Connector) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    event_hubs::check_source(connector, &mut Findings::on("kafka", &mut outcomes));
    if !outcomes.is_empty() {
        return outcomes;
    }
    let started =
        Servers::runtime().map_err(|error| Findings::on("process", &mut outcomes).error(error));
    let Ok(runtime) = started else { return outcomes };
    let registry = runtime
        .block_on(registry(connector.registry.as_ref(), Findings::on("registry", &mut outcomes)));
    let pulsar = Client::new(&connector.pulsar);
    let report = Findings::on("kafka", &mut outcomes);
    let sources = source::check(connector, registry.as_ref(), (&pulsar, runtime.handle()), report);
    let report = Findings::on("pulsar", &mut outcomes);
    runtime.block_on(target::check(connector, &pulsar, &sources, registry.as_ref(), report));
    runtime.shutdown_background();
    if let Some(mirror) =
        connector.mirror().filter(|_| outcomes.iter().all(|it| it.level != Level::Error))
    {
        let mut report = Findings::on("mirror", &mut outcomes);
        sink::check(&mirror, &mut report).unwrap_or_else(|error| report.error(error));
    }
    outcomes
}

pub fn check_sink(connector: &SinkConnector) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    event_hubs::check_sink(connector, &mut Findings::on("sink", &mut outcomes));
    if !outcomes.is_empty() {
        return outcomes;
    }
    let settings = connector.registry.as_ref();
    let pinged = Servers::runtime()
        .map(|it| it.block_on(registry(settings, Findings::on("registry", &mut outcomes))));
    let mut report = Findings::on("sink", &mut outcomes);
    pinged
        .and_then(|_| sink::check(connector, &mut report))
        .unwrap_or_else(|error| report.error(error));
    outcomes
}

/// The connector's registry, if it has one that answers.
async fn registry(
    settings: Option<&RegistrySettings>,
    mut report: Findings<'_>,
) -> Option<Registry> {
    let settings = settings?;
    let registry = Registry::new(settings, tokio::runtime::Handle::current());
    let registry = registry.map_err(|why| report.error(why)).ok()?;
    registry.ping().await.map_err(|why| report.error(why)).ok()?;
    settings.names().for_each(|name| report.ok(format!("{name} answers")));
    Some(registry)
}

struct Findings<'a> {
    subject: &'static str,
    outcomes: &'a mut Vec<Outcome>,
}

impl<'a> Findings<'a> {
    fn on(subject: &'static str, outcomes: &'a mut Vec<Outcome>) -> Self {
        Self { subject, outcomes }
    }

    fn ok(&mut self, message: String) {
        self.add(Level::Ok, &message, None);
    }

    fn warn(&mut self, message: impl AsRef<str>, hint: impl Into<String>) {
        self.add(Level::Warning, message.as_ref(), Some(hint.into()));
    }

    /// An error whose hint is not part of its message.
    fn fail(&mut self, message: impl AsRef<str>, hint: impl Into<String>) {
        self.add(Level::Error, message.as_ref(), Some(hint.into()));
    }

    fn error(&mut self, error: impl ToString) {
        self.add(Level::Error, &error.to_string(), None);
    }

    fn add(&mut self, level: Level, message: &str, hint: Option<String>) {
        let message = redact(message).into_owned();
        if !self.outcomes.iter().any(|earlier| earlier.message == message) {
            self.outcomes.push(Outcome { level, subject: self.subject, message, hint });
        }
    }
}
