//! One run of one source: its threads, and what they share. One that fails ends them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tracing::{Span, warn};

use super::{Run, supervised};
use crate::config::{Connector, Source};
use crate::model::{RunError, TopicPartition};
use crate::runtime::{copy, tables};

/// How long the outbox is still delivered after its table has failed.
const OUTBOX_TIMEOUT: Duration = Duration::from_secs(20);
/// A signal leaves little time.
const TRIM_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Worker,
    Table,
}

#[derive(derive_more::Deref)]
pub struct ConnectorRun {
    #[deref(forward)]
    run: Arc<Run>,
    pub connector: Arc<Connector>,
    /// What the workers read: the user's topics, or the outbox of a table.
    pub source: Source,
    /// Where the outbox ends, for each task that has stopped with all of it accounted for.
    pub outbox_ends: Mutex<HashMap<i32, i64>>,
    stop_tables: AtomicBool,
    tables_running: AtomicUsize,
    /// The partitions that `errors.policy: pause` holds, and why.
    paused: Mutex<HashMap<TopicPartition, String>>,
}

impl ConnectorRun {
    pub fn new(run: Arc<Run>, connector: Arc<Connector>) -> Self {
        let tables = if connector.table.is_some() { connector.parallelism } else { 0 };
        Self {
            run,
            source: connector.copied(),
            outbox_ends: Mutex::default(),
            stop_tables: false.into(),
            tables_running: tables.into(),
            paused: Mutex::default(),
            connector,
        }
    }

    pub async fn run(self: Arc<Self>, span: Span) -> Result<(), RunError> {
        let registry = self.registry(self.connector.registry.as_ref())?;
        let (ended, mut endings) = mpsc::unbounded_channel();
        let has_table = self.connector.table.is_some();
        for member in 0..self.connector.parallelism {
            for role in [Role::Worker].into_iter().chain(has_table.then_some(Role::Table)) {
                let (run, registry, report) = (self.clone(), registry.clone(), ended.clone());
                let work = move || match (role, &run.connector.table) {
                    (Role::Table, Some(plan)) => tables::run(&run, plan, member, registry),
                    _ => copy::run(&run, member, registry),
                };
                let work = span.in_scope(|| supervised(work));
                let thread = std::thread::Builder::new().name(format!("{role:?}-{member}"));
                if let Err(error) = thread.spawn(move || drop(report.send((role, work())))) {
                    let error = RunError::stop(format!("cannot start a thread: {error}"));
                    let _ = ended.send((Role::Worker, Err(error)));
                }
            }
        }
        drop(ended);
        let mut first_failure = Ok(());
        while let Some((role, outcome)) = endings.recv().await {
            match (role, &outcome) {
                (Role::Worker, Err(_)) => self.stop(),
                // The outbox holds what came before the failure, so the workers first empty it.
                (Role::Table, Err(cause)) => {
                    self.stop_tables.store(true, Ordering::Relaxed);
                    warn!(parent: &span, "stopping: {cause}");
                    // A worker that is catching up gives up by itself.
                    let run = (!self.process.until_caught_up).then(|| self.clone());
                    tokio::spawn(async move {
                        tokio::time::sleep(OUTBOX_TIMEOUT).await;
                        run.inspect(|run| run.stop());
                    });
                }
                (_, Ok(())) => {}
            }
            if role == Role::Table {
                self.tables_running.fetch_sub(1, Ordering::Relaxed);
            }
            first_failure = first_failure.and(outcome);
        }
        let outbox_ends = self.outbox_ends.lock().clone();
        if !outbox_ends.is_empty() {
            let connector = self.connector.clone();
            let trim = spawn_blocking(move || tables::trim_outbox(&connector, &outbox_ends));
            let limit = if self.process.until_caught_up { OUTBOX_TIMEOUT } else { TRIM_TIMEOUT };
            match tokio::time::timeout(limit, trim).await {
                Ok(Ok(Ok(()))) => {}
                Ok(Ok(Err(error))) => warn!(parent: &span, "cannot trim the outbox: {error}"),
                _ => warn!(parent: &span, "cannot trim the outbox: Kafka is slow to answer"),
            }
        }
        first_failure
    }

    /// `None`: the partition goes on.
    pub fn pause(&self, at: &TopicPartition, cause: Option<String>) {
        match cause {
            Some(cause) => self.paused.lock().insert(at.clone(), cause),
            None => self.paused.lock().remove(at),
        };
    }

    pub fn why_paused(&self, at: &TopicPartition) -> Option<String> {
        self.paused.lock().get(at).cloned()
    }

    pub fn memory_a_thread(&self) -> usize {
        self.process.memory_a_member / if self.connector.table.is_some() { 2 } else { 1 }
    }

    pub fn are_tables_stopping(&self) -> bool {
        self.is_stopping() || self.stop_tables.load(Ordering::Relaxed)
    }

    /// Whether the source holds all that the workers must deliver before they end.
    pub fn is_source_complete(&self) -> bool {
        match self.connector.table {
            Some(_) => self.tables_running.load(Ordering::Relaxed) == 0,
            None => self.process.until_caught_up,
        }
    }
}
