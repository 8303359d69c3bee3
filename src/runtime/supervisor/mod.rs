//! What starts things, and starts them again: here the process's connectors, which change on a
//! reload and end on a signal. `supervised` has one connector's life, `run` one run of it,
//! `connector_run` a source's threads, and `thread` what each of those runs in.

mod connector_run;
mod dating;
mod files;
mod run;
mod supervised;
mod thread;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;
use tracing::{Level, error, info, info_span, warn};

pub use self::connector_run::ConnectorRun;
pub use self::files::Files;
use self::run::ProcessOptions;
pub use self::run::{Connectors, Run};
use self::supervised::Supervised;
pub use self::thread::{PANICKED, keep_running, supervised};
use crate::config::Definition;
use crate::model::RunError;
use crate::observe::{Monitor, logs, progress};

const SHUTDOWN_LIMIT: Duration = Duration::from_secs(25);
/// Under `--watch`.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const TOTAL_INTERVAL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(250);

pub struct RunOptions<'a> {
    pub files: Files<'a>,
    pub until_caught_up: bool,
    /// A failed connector is restarted though no other runs.
    pub keeps_running: bool,
    pub memory_limit: usize,
    pub state_dir: Option<PathBuf>,
    pub http: Option<TcpListener>,
    pub monitor: Monitor,
}

/// Returns after a signal, once all is caught up, or when no connector is left running.
pub fn run(connectors: Vec<Definition>, options: RunOptions) -> Result<(), String> {
    let members: usize = connectors.iter().map(Definition::parallelism).sum();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(members.clamp(1, cores))
        .thread_name("network")
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start threads: {error}"))?;
    let RunOptions {
        files,
        until_caught_up,
        keeps_running,
        memory_limit,
        state_dir,
        http,
        monitor,
    } = options;
    let process = ProcessOptions {
        connectors: Connectors::default(),
        until_caught_up,
        is_observed: http.is_some(),
        memory_a_member: memory_limit,
        state_dir,
        tokio: tokio.handle().clone(),
    };
    let outcome = tokio.block_on(async {
        let (supervised, retiring, stop_by) = Default::default();
        let mut supervisor = Supervisor {
            files,
            keeps_running,
            memory_limit,
            process,
            monitor,
            supervised,
            retiring,
            stop_by,
        };
        supervisor.adopt(connectors);
        supervisor.run(http).await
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

struct Supervisor<'a> {
    files: Files<'a>,
    keeps_running: bool,
    memory_limit: usize,
    process: ProcessOptions,
    monitor: Monitor,
    supervised: Vec<Supervised>,
    /// Runs that a reload has ended, while they deliver what is in flight.
    retiring: Vec<Arc<Run>>,
    /// Set by a signal.
    stop_by: Option<Instant>,
}

type Ending = (Arc<Run>, Result<(), RunError>);

impl Supervisor<'_> {
    async fn run(mut self, http: Option<TcpListener>) -> Result<(), String> {
        let listen = |kind| signal(kind).map_err(|error| format!("cannot hear signals: {error}"));
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let mut hangup = listen(SignalKind::hangup())?;
        let (ended, mut endings) = mpsc::unbounded_channel();
        let bar = self.process.until_caught_up.then(|| progress::bar("copying", Some(1)));
        let mut looks = tokio::time::interval(LOOK_INTERVAL);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut totals = tokio::time::interval(TOTAL_INTERVAL);
        totals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // So that the log's first line says what runs.
        self.start_due(&ended);
        if let Some(listener) = http {
            let served = serve(self.monitor.clone(), listener);
            served.map_err(|error| format!("cannot serve HTTP: {error}"))?;
        }
        loop {
            self.start_due(&ended);
            if !self.goes_on() {
                return self.outcome();
            }
            tokio::select! {
                _ = terminate.recv() => self.stop()?,
                _ = interrupt.recv() => self.stop()?,
                _ = hangup.recv() => self.reload(),
                _ = looks.tick() => if self.files.have_changed() { self.reload() },
                // A run that catches up ends with a summary.
                _ = totals.tick(), if bar.is_none() => {
                    self.supervised.iter_mut().for_each(Supervised::tell_bad_total);
                }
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

    fn goes_on(&self) -> bool {
        let awaits_reload = self.stop_by.is_none() && !self.process.until_caught_up;
        let is_alive = |it: &Supervised| {
            it.run().is_some()
                || awaits_reload && (it.is_paused() || self.keeps_running && it.has_failed())
        };
        !self.retiring.is_empty() || self.supervised.iter().any(is_alive)
    }

    /// A restart waits until another connector is sound. Otherwise connectors that fail in turn
    /// would keep alive a process that copies nothing. Nothing starts while a run retires, whose
    /// topics it may be taking over.
    fn start_due(&mut self, ended: &mpsc::UnboundedSender<Ending>) {
        if self.stop_by.is_some() || !self.retiring.is_empty() {
            return;
        }
        let may_restart = self.keeps_running || self.supervised.iter().any(Supervised::is_sound);
        if self.supervised.iter().any(|it| it.is_due(may_restart) && it.is_restart()) {
            self.renew_due();
        }
        for supervised in self.supervised.iter_mut().filter(|it| it.is_due(may_restart)) {
            let ended = ended.clone();
            supervised.start(&self.process, move |run, outcome| drop(ended.send((run, outcome))));
        }
    }

    /// A restart takes its file as it is now, as with a password that has been rotated. Other
    /// topics could clash with what the others still run, so among others they need a reload.
    fn renew_due(&mut self) {
        let is_alone = self.supervised.len() == 1;
        let files = self.files.peek();
        for due in self.supervised.iter().filter(|it| it.is_due(true) && !files.is_empty()) {
            if files.iter().all(|it| it.id() != due.connector.id()) {
                let connector = due.connector.name();
                warn!(connector, "no file has its name now. Send SIGHUP to take the files");
            }
        }
        for now in files {
            let is_its = |it: &&mut Supervised| it.connector.id() == now.id() && it.is_due(true);
            match self
                .supervised
                .iter_mut()
                .find(is_its)
                .filter(|it| it.connector.digest() != now.digest())
            {
                Some(due) if is_alone || due.connector.has_route_of(&now) => due.renew(now),
                Some(_) => warn!(
                    connector = now.name(),
                    "its file has other topics now. Send SIGHUP to take them"
                ),
                None => {}
            }
        }
        self.share_connectors();
    }

    fn share_connectors(&self) {
        *self.process.connectors.lock() =
            self.supervised.iter().filter_map(|it| it.connector.source().cloned()).collect();
    }

    fn reload(&mut self) {
        if self.process.until_caught_up || self.stop_by.is_some() {
            return warn!("not reloading: the process is to end");
        }
        match self.files.load() {
            Ok(connectors) => {
                let [new, changed, removed] = self.adopt(connectors);
                info!("read the files again: {new} new, {changed} changed, {removed} removed");
                self.monitor.reloaded(Vec::new());
            }
            Err(mistakes) => {
                error!("the files have mistakes, so nothing was reloaded");
                self.monitor.reloaded(mistakes);
            }
        }
    }

    /// Makes these the process's connectors. Returns how many are new, changed and removed.
    fn adopt(&mut self, connectors: Vec<Definition>) -> [usize; 3] {
        let unpaused = connectors.iter().filter(|it| !it.is_paused());
        let members: usize = unpaused.map(|it| it.parallelism()).sum();
        self.process.memory_a_member = self.memory_limit / members.max(1);
        let (mut earlier, mut new, mut changed) = (std::mem::take(&mut self.supervised), 0, 0);
        for connector in connectors {
            let known = earlier.iter().position(|it| it.connector.id() == connector.id());
            self.supervised.push(match known.map(|index| earlier.remove(index)) {
                Some(same) if same.connector.digest() == connector.digest() => same,
                Some(old) => {
                    changed += 1;
                    self.retiring.extend(old.retire());
                    Supervised::new(connector, old.monitor)
                }
                None => {
                    new += 1;
                    let monitor = self.monitor.watch(connector.id());
                    Supervised::new(connector, monitor)
                }
            });
        }
        for removed in &earlier {
            self.retiring.extend(removed.retire());
            self.monitor.forget(&removed.monitor);
        }
        self.share_connectors();
        [new, changed, earlier.len()]
    }

    fn stop(&mut self) -> Result<(), String> {
        if self.stop_by.replace(Instant::now() + SHUTDOWN_LIMIT).is_some() {
            return Err("stopped at once by a second signal".into());
        }
        info!("stopping: delivering what is in flight");
        self.supervised.iter().filter_map(Supervised::run).for_each(|run| run.stop_on_signal());
        Ok(())
    }

    fn note(&mut self, (run, outcome): Ending) {
        let _entered = info_span!("connector", connector = run.definition.name()).entered();
        match &outcome {
            Ok(()) => info!("stopped"),
            Err(cause) => logs::run_error(Level::ERROR, "", cause),
        }
        self.retiring.retain(|it| !Arc::ptr_eq(it, &run));
        let may_restart = !self.process.until_caught_up && self.stop_by.is_none();
        let is_its = |it: &&mut Supervised| it.run().is_some_and(|own| Arc::ptr_eq(own, &run));
        match (self.supervised.iter_mut().find(is_its), outcome) {
            (Some(supervised), outcome) => supervised.ended(outcome, may_restart),
            (None, Err(cause)) => run.monitor.failed_while_retiring(&cause.text),
            (None, Ok(())) => {}
        }
    }

    fn outcome(&self) -> Result<(), String> {
        let names = |is_one: fn(&Supervised) -> bool| {
            let chosen = self.supervised.iter().filter(|it| is_one(it));
            Vec::from_iter(chosen.map(|it| it.connector.name()))
        };
        match (&names(Supervised::has_failed)[..], names(Supervised::is_paused).first()) {
            ([], Some(name)) if self.process.until_caught_up => {
                Err(format!("connector {name} has `paused: true`, so it has not caught up"))
            }
            ([], _) => Ok(()),
            ([name], _) => Err(format!("connector {name} failed")),
            (names, _) => Err(format!("connectors {} failed", names.join(", "))),
        }
    }
}
