//! One run of a source or a sink: what its threads and the supervisor tell each other.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::Span;

use super::{ConnectorRun, PANICKED, supervised};
use crate::config::{Connector, Definition};
use crate::model::RunError;
use crate::observe::ConnectorMonitor;
use crate::registry::{Registry, RegistrySettings};
use crate::runtime::sink;
use crate::runtime::throttle::Throttle;
use crate::sink::BadRun;

/// All sources that the process runs. A reload changes them.
pub type Connectors = Arc<Mutex<Vec<Arc<Connector>>>>;

/// By a sink's input. They outlast a run, so that a restart passes no more bad messages.
pub type BadRuns = Arc<Mutex<HashMap<Arc<str>, BadRun>>>;

/// What the process gives every connector.
#[derive(Clone)]
pub struct ProcessOptions {
    pub connectors: Connectors,
    pub until_caught_up: bool,
    /// Whether probes and metrics are served.
    pub is_observed: bool,
    pub memory_a_member: usize,
    pub state_dir: Option<PathBuf>,
    pub tokio: Handle,
}

pub struct Run {
    pub definition: Definition,
    pub process: ProcessOptions,
    pub monitor: ConnectorMonitor,
    pub throttle: Option<Arc<Throttle>>,
    pub bad_runs: BadRuns,
    stop: AtomicBool,
    workers_behind: AtomicUsize,
    progress: Mutex<(u64, u64)>,
    /// Why the job is not whole, though it went on.
    shortfall: Mutex<Option<String>>,
}

impl Run {
    pub fn new(
        definition: Definition,
        process: ProcessOptions,
        monitor: ConnectorMonitor,
        bad_runs: BadRuns,
    ) -> Self {
        Self {
            bad_runs,
            process,
            monitor,
            throttle: definition.rate_limit().map(|it| Throttle::new(it, Instant::now()).into()),
            stop: false.into(),
            // One thread speaks for all of a sink's tasks.
            workers_behind: definition.source().map_or(1, |it| it.parallelism).into(),
            progress: Mutex::default(),
            shortfall: Mutex::default(),
            definition,
        }
    }

    pub async fn execute(self: Arc<Self>, span: Span) -> Result<(), RunError> {
        match self.definition.clone() {
            Definition::Source(it) => {
                Arc::new(ConnectorRun::new(self.clone(), it)).run(span).await?
            }
            Definition::Sink(it) => {
                let (run, (report, outcome)) = (self.clone(), oneshot::channel());
                let work = span.in_scope(|| supervised(move || sink::run(&run, &it)));
                let thread = std::thread::Builder::new().name("sink".into());
                let started = thread.spawn(move || drop(report.send(work())));
                started
                    .map_err(|error| RunError::stop(format!("cannot start a thread: {error}")))?;
                outcome.await.map_err(|_| RunError::stop(PANICKED))??;
            }
        }
        let shortfall = self.shortfall.lock().take().filter(|_| self.process.until_caught_up);
        shortfall.map(RunError::stop).map_or(Ok(()), Err)
    }

    pub fn registry(
        &self,
        settings: Option<&RegistrySettings>,
    ) -> Result<Option<Registry>, RunError> {
        let registry = settings.map(|it| Registry::new(it, self.process.tokio.clone()));
        registry.transpose().map_err(RunError::stop)
    }

    /// Makes `--until-caught-up` fail once the rest is done.
    pub fn fall_short(&self, cause: String) {
        self.shortfall.lock().get_or_insert(cause);
    }

    pub fn stop_on_signal(&self) {
        if self.workers_behind.load(Ordering::Relaxed) > 0 {
            self.fall_short("stopped by a signal before it had caught up".into());
        }
        self.stop();
    }

    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Workers leave together: each that left early would start a rebalance for nothing.
    pub fn caught_up(&self) {
        if self.workers_behind.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.stop();
        }
    }

    /// Offsets done, and offsets to do in all.
    pub fn progress(&self) -> (u64, u64) {
        *self.progress.lock()
    }

    pub fn set_remaining(&self, offsets: u64) {
        let (done, total) = &mut *self.progress.lock();
        *total = offsets.max(*total);
        *done = (*total - offsets).max(*done);
    }
}
