//! One connector's life: when it is due to start, and what its endings count as.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::task::JoinSet;
use tracing::{Instrument, info, info_span, warn};

use super::dating::date_backlog;
use super::run::BadRuns;
use super::{ProcessOptions, Run};
use crate::config::{Connector, Definition};
use crate::model::{Backoff, RunError};
use crate::observe::{ConnectorMonitor, Info};

const RESTARTS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
/// A restarted connector counts as recovered once it has run for this long.
const PROBATION: Duration = Duration::from_secs(30);

pub struct Supervised {
    pub connector: Definition,
    pub monitor: ConnectorMonitor,
    state: State,
    /// Failures since it last recovered.
    failures: u32,
    /// Ends when it is dropped.
    dating: JoinSet<()>,
    /// How many bad records the log has told of.
    bad_told: u64,
    bad_runs: BadRuns,
}

enum State {
    Due(Instant),
    Running { run: Arc<Run>, since: Instant },
    Paused,
    Finished,
    Failed,
}

fn info_of(definition: &Definition) -> Info {
    let (group, target, hash) = match definition {
        Definition::Source(it) => {
            (&it.source.group_id, it.settings.target.text.clone(), it.settings_hash)
        }
        Definition::Sink(it) => (&it.subscription, it.route_text()[1].clone(), it.settings_hash),
    };
    Info {
        group: group.clone(),
        target,
        settings: format!("{hash:08x}"),
        is_sink: definition.source().is_none(),
    }
}

impl Supervised {
    pub fn new(connector: Definition, monitor: ConnectorMonitor) -> Self {
        let state = if connector.is_paused() { State::Paused } else { State::Due(Instant::now()) };
        let threads = |it: &Arc<Connector>| it.parallelism * if it.table.is_some() { 2 } else { 1 };
        let workers = connector.source().map_or(1, threads);
        monitor.configured(info_of(&connector), workers, connector.is_paused());
        if connector.is_paused() {
            info!(parent: &info_span!("connector", connector = connector.name()), "paused");
        }
        let (dating, bad_told) = (JoinSet::new(), monitor.bad_records().values().sum());
        Self {
            connector,
            monitor,
            state,
            failures: 0,
            dating,
            bad_told,
            bad_runs: BadRuns::default(),
        }
    }

    pub fn is_restart(&self) -> bool {
        self.failures > 0
    }

    /// Takes what its file says now, for a restart that is due.
    pub fn renew(&mut self, connector: Definition) {
        *self = Self {
            failures: self.failures,
            bad_runs: self.bad_runs.clone(),
            ..Self::new(connector, self.monitor.clone())
        };
    }

    /// The log shows only the first of a flood of bad records.
    pub fn tell_bad_total(&mut self) {
        let causes = self.monitor.bad_records();
        let total = causes.values().sum();
        if total > std::mem::replace(&mut self.bad_told, total) && total > 1 {
            let causes = causes.iter().map(|(cause, count)| format!("{count} {cause}")).join(", ");
            warn!(
                connector = self.connector.name(),
                total, "{total} bad records since the start: {causes}"
            );
        }
    }

    pub fn is_due(&self, may_restart: bool) -> bool {
        matches!(self.state, State::Due(time) if time <= Instant::now())
            && (self.failures == 0 || may_restart)
    }

    pub fn start(
        &mut self,
        process: &ProcessOptions,
        on_end: impl FnOnce(Arc<Run>, Result<(), RunError>) + Send + 'static,
    ) {
        let span = info_span!("connector", connector = self.connector.name());
        let (Info { group, target, settings, .. }, version) =
            (info_of(&self.connector), env!("CARGO_PKG_VERSION"));
        match self.failures {
            0 => info!(parent: &span, version, group, target, settings, "starting"),
            failures => info!(parent: &span, settings, "restarting after failure {failures}"),
        }
        if let Some(source) =
            self.connector.source().filter(|_| process.is_observed && self.dating.is_empty())
        {
            let dating = date_backlog(source.clone(), self.monitor.clone());
            self.dating.spawn_on(dating.instrument(span.clone()), &process.tokio);
        }
        self.monitor.started();
        let run = Arc::new(Run::new(
            self.connector.clone(),
            process.clone(),
            self.monitor.clone(),
            self.bad_runs.clone(),
        ));
        self.state = State::Running { run: run.clone(), since: Instant::now() };
        process.tokio.spawn(async move {
            let outcome = run.clone().execute(span).await;
            on_end(run, outcome);
        });
    }

    pub fn ended(&mut self, outcome: Result<(), RunError>, may_restart: bool) {
        let Err(cause) = outcome else {
            self.monitor.finished();
            self.state = State::Finished;
            return;
        };
        self.monitor.failed(&cause.text);
        self.failures = if self.is_sound() { 1 } else { self.failures + 1 };
        self.state = match may_restart {
            true => State::Due(Instant::now() + RESTARTS.delay_after(self.failures)),
            false => State::Failed,
        };
    }

    /// Stops its run, if it has one, and gives that.
    pub fn retire(&self) -> Option<Arc<Run>> {
        self.run().inspect(|run| run.stop()).cloned()
    }

    pub fn run(&self) -> Option<&Arc<Run>> {
        match &self.state {
            State::Running { run, .. } => Some(run),
            _ => None,
        }
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused)
    }

    /// One that waits for its restart has failed too.
    pub fn has_failed(&self) -> bool {
        matches!(self.state, State::Due(_) | State::Failed) && self.failures > 0
    }

    /// Whether it does as its file says.
    pub fn is_sound(&self) -> bool {
        let has_recovered = |since: &Instant| self.failures == 0 || since.elapsed() > PROBATION;
        self.is_paused()
            || matches!(&self.state, State::Running { since, .. } if has_recovered(since))
    }
}
