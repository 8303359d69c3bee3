//! What starts things, and starts them again: here the process's connectors, which end on a
//! signal. `connector_run` has one connector's threads, and `thread` what each of those runs in.

mod connector_run;
mod thread;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{error, info, info_span};

pub use self::connector_run::ConnectorRun;
use self::connector_run::ProcessOptions;
pub use self::thread::{PANICKED, keep_running, supervised};
use crate::config::Connector;
use crate::model::Backoff;
use crate::observe::{ConnectorMonitor, Monitor, progress};

const SHUTDOWN_LIMIT: Duration = Duration::from_secs(25);
const RESTARTS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
/// A restarted connector counts as recovered once it has run for this long.
const PROBATION: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(250);

pub struct RunOptions {
    pub until_caught_up: bool,
    pub memory_limit: usize,
    pub state_dir: Option<PathBuf>,
    pub http: Option<TcpListener>,
}

/// Returns after a signal, once all is caught up, or when no connector is left running.
pub fn run(connectors: Vec<Connector>, options: RunOptions) -> Result<(), String> {
    let members: usize = connectors.iter().map(|connector| connector.parallelism).sum();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(members.clamp(1, cores))
        .thread_name("network")
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start threads: {error}"))?;
    let RunOptions { until_caught_up, memory_limit, state_dir, http } = options;
    let process = ProcessOptions {
        connectors: connectors.into_iter().map(Arc::new).collect(),
        until_caught_up,
        memory_a_member: memory_limit / members.max(1),
        state_dir,
        tokio: tokio.handle().clone(),
    };
    let outcome = tokio.block_on(async {
        let monitor = Monitor::default();
        let supervised =
            process.connectors.iter().map(|it| Supervised::new(it.clone(), &monitor)).collect();
        if let Some(listener) = http {
            serve(monitor, listener).map_err(|error| format!("cannot serve HTTP: {error}"))?;
        }
        Supervisor { process, supervised, stop_by: None }.run().await
    });
    // A question to a Kafka that is down may still be waiting for its time-out.
    tokio.shutdown_background();
    outcome
}

fn serve(monitor: Monitor, listener: TcpListener) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    info!("serving probes and metrics at http://{}", listener.local_addr()?);
    Handle::current().spawn(monitor.serve(tokio::net::TcpListener::from_std(listener)?));
    Ok(())
}

struct Supervisor {
    process: ProcessOptions,
    supervised: Vec<Supervised>,
    /// Set by a signal.
    stop_by: Option<Instant>,
}

struct Supervised {
    connector: Arc<Connector>,
    monitor: ConnectorMonitor,
    state: State,
    /// Failures since it last recovered.
    failures: u32,
}

enum State {
    Due(Instant),
    Running { run: Arc<ConnectorRun>, since: Instant },
    Finished,
    Failed,
}

type Ending = (usize, Result<(), String>);

impl Supervisor {
    async fn run(mut self) -> Result<(), String> {
        let listen = |kind| signal(kind).map_err(|error| format!("cannot hear signals: {error}"));
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let (ended, mut endings) = mpsc::unbounded_channel();
        let bar = self.process.until_caught_up.then(|| progress::bar("copying", Some(1)));
        loop {
            self.start_due(&ended);
            if !self.supervised.iter().any(|it| matches!(it.state, State::Running { .. })) {
                return self.outcome();
            }
            tokio::select! {
                _ = terminate.recv() => self.stop()?,
                _ = interrupt.recv() => self.stop()?,
                Some(ending) = endings.recv() => self.note(ending),
                () = tokio::time::sleep(TICK) => {}
            }
            if self.stop_by.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(format!(
                    "could not finish within {} s of the signal. Only what Pulsar confirmed is \
                     committed",
                    SHUTDOWN_LIMIT.as_secs()
                ));
            }
            if let Some(bar) = &bar {
                let runs = self.supervised.iter().filter_map(Supervised::run);
                let (done, total) = runs
                    .map(|run| run.progress())
                    .fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
                bar.set_length(total.max(1));
                bar.set_position(done);
            }
        }
    }

    /// A restart waits until another connector is sound. Otherwise connectors that fail in turn
    /// would keep alive a process that copies nothing.
    fn start_due(&mut self, ended: &mpsc::UnboundedSender<Ending>) {
        let is_any_sound = self.supervised.iter().any(Supervised::is_sound);
        for (index, supervised) in self.supervised.iter_mut().enumerate() {
            let is_due = matches!(supervised.state, State::Due(time) if time <= Instant::now());
            if is_due && self.stop_by.is_none() && (supervised.failures == 0 || is_any_sound) {
                let ended = ended.clone();
                supervised.start(&self.process, move |outcome| drop(ended.send((index, outcome))));
            }
        }
    }

    fn stop(&mut self) -> Result<(), String> {
        if self.stop_by.replace(Instant::now() + SHUTDOWN_LIMIT).is_some() {
            return Err("stopped at once by a second signal".into());
        }
        info!("stopping: delivering what is in flight");
        self.supervised.iter().filter_map(Supervised::run).for_each(|run| run.stop_on_signal());
        Ok(())
    }

    fn note(&mut self, (index, outcome): Ending) {
        let may_restart = !self.process.until_caught_up && self.stop_by.is_none();
        let supervised = &mut self.supervised[index];
        let _entered = info_span!("connector", connector = supervised.connector.name).entered();
        let Err(cause) = outcome else {
            info!("stopped");
            supervised.monitor.finished();
            supervised.state = State::Finished;
            return;
        };
        error!("{cause}");
        supervised.monitor.failed(&cause);
        supervised.failures = if supervised.is_sound() { 1 } else { supervised.failures + 1 };
        supervised.state = match may_restart {
            true => State::Due(Instant::now() + RESTARTS.delay_after(supervised.failures)),
            false => State::Failed,
        };
    }

    /// A connector that was waiting for its restart has failed too.
    fn outcome(&self) -> Result<(), String> {
        let has_failed = |it: &&Supervised| matches!(it.state, State::Due(_) | State::Failed);
        let failed = self.supervised.iter().filter(has_failed);
        match &failed.map(|it| it.connector.name.as_str()).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [name] => Err(format!("connector {name} failed")),
            names => Err(format!("connectors {} failed", names.join(", "))),
        }
    }
}

impl Supervised {
    fn new(connector: Arc<Connector>, monitor: &Monitor) -> Self {
        Self {
            monitor: monitor.watch(&connector.tenant, &connector.namespace, &connector.name),
            connector,
            state: State::Due(Instant::now()),
            failures: 0,
        }
    }

    fn start(
        &mut self,
        process: &ProcessOptions,
        on_end: impl FnOnce(Result<(), String>) + Send + 'static,
    ) {
        let span = info_span!("connector", connector = self.connector.name);
        match self.failures {
            0 => info!(parent: &span, "starting"),
            failures => info!(parent: &span, "restarting after failure {failures}"),
        }
        self.monitor.started();
        let run = Arc::new(ConnectorRun::new(
            self.connector.clone(),
            process.clone(),
            self.monitor.clone(),
        ));
        self.state = State::Running { run: run.clone(), since: Instant::now() };
        process.tokio.spawn(async move {
            let outcome = run.run(span).await;
            on_end(outcome);
        });
    }

    fn run(&self) -> Option<&Arc<ConnectorRun>> {
        match &self.state {
            State::Running { run, .. } => Some(run),
            _ => None,
        }
    }

    fn is_sound(&self) -> bool {
        let has_recovered = |since: &Instant| self.failures == 0 || since.elapsed() > PROBATION;
        matches!(&self.state, State::Running { since, .. } if has_recovered(since))
    }
}
