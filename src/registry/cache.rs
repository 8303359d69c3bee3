//! Look-ups that never block: one fetch in flight for each query, retried until it is answered.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::api::{self, Fetch};
use super::http::{Failure, Http};
use super::{Query, RegisteredSchema, RegistrySettings};
use crate::security::AccessError;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// An unknown id may be registered later, as when a registry is being restored.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(60);
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);
/// Records that are not Confluent's at all can name any number of ids.
const MAX_UNKNOWN_IDS: usize = 10_000;

#[derive(Clone, Debug)]
pub enum Answer {
    Found(Arc<RegisteredSchema>),
    /// The registry answered, and does not have it.
    Unknown,
    /// `waiting_for` is set once an attempt has failed.
    Pending {
        waiting_for: Option<String>,
    },
    /// A login, a certificate or the registry's contents must change.
    Refused(String),
}

/// Clones share one cache. Fetches end when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Registry {
    http: Arc<Http>,
    entries: Arc<Mutex<Entries>>,
    runtime: Handle,
}

#[derive(Debug, Default)]
struct Entries {
    by_query: HashMap<Query, Entry>,
    unknown_since_sweep: usize,
}

#[derive(Debug)]
struct Entry {
    answer: Answer,
    waiters: Vec<Thread>,
    /// Runs from when the answer is first read, so that a slow reader still gets it.
    expires: Option<Instant>,
}

impl Registry {
    /// Opens the key stores, but no socket. Fetches run on `runtime`.
    pub fn new(settings: &RegistrySettings, runtime: Handle) -> Result<Self, String> {
        let http = Http::new(settings).map_err(|error| format!("schema registry: {error}"))?;
        Ok(Self { http: http.into(), entries: Arc::default(), runtime })
    }

    /// After [`Answer::Pending`], `wake` is unparked when the answer has changed.
    pub fn lookup(&self, query: &Query, wake: &Thread) -> Answer {
        let now = Instant::now();
        let entries = &mut self.entries.lock().by_query;
        if entries.get(query).and_then(|entry| entry.expires).is_some_and(|expires| expires < now) {
            entries.remove(query);
        }
        let entry = entries.entry(query.clone()).or_insert_with(|| {
            let entries = Arc::downgrade(&self.entries);
            self.runtime.spawn(fetch(self.http.clone(), entries, query.clone()));
            let answer = Answer::Pending { waiting_for: None };
            Entry { answer, waiters: Vec::new(), expires: None }
        });
        match entry.answer {
            Answer::Found(_) => {}
            Answer::Unknown => _ = entry.expires.get_or_insert(now + UNKNOWN_LIFETIME),
            Answer::Refused(_) => _ = entry.expires.get_or_insert(now + REFUSAL_LIFETIME),
            Answer::Pending { .. } => {
                if entry.waiters.iter().all(|waiter| waiter.id() != wake.id()) {
                    entry.waiters.push(wake.clone());
                }
            }
        }
        entry.answer.clone()
    }

    /// One attempt to reach the registry and log in.
    pub async fn probe(&self) -> Result<(), AccessError> {
        api::probe(&self.http).await.map_err(|failure| failure.error)
    }

    /// The compatibility rule in force for `subject`, such as `BACKWARD`.
    pub async fn compatibility(&self, subject: &str) -> Result<Option<String>, AccessError> {
        api::compatibility(&self.http, subject).await.map_err(|failure| failure.error)
    }
}

#[cfg(test)]
impl Registry {
    /// Has these answers already. Its runtime is gone, so any other look-up stays pending.
    pub fn with_answers(answers: impl IntoIterator<Item = (Query, Answer)>) -> Self {
        let url = [("schema.registry.url".into(), "http://registry.invalid".into())].into();
        let settings = RegistrySettings::from_properties(&url).0.unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let registry = Self::new(&settings, runtime.handle().clone()).unwrap();
        let entry = |(query, answer)| (query, Entry { answer, waiters: Vec::new(), expires: None });
        registry.entries.lock().by_query.extend(answers.into_iter().map(entry));
        registry
    }
}

async fn fetch(http: Arc<Http>, entries: Weak<Mutex<Entries>>, query: Query) {
    let mut fetch = Fetch::default();
    let mut pause = FIRST_PAUSE;
    while entries.strong_count() > 0 {
        let (answer, retry_after) = match fetch.attempt(&http, &query).await {
            Ok(Some(schema)) => (Answer::Found(schema.into()), None),
            Ok(None) => (Answer::Unknown, None),
            Err(Failure { error: AccessError::Refused(cause), .. }) => {
                (Answer::Refused(cause), None)
            }
            Err(Failure { error: AccessError::Unreachable(cause), retry_after }) => (
                Answer::Pending { waiting_for: Some(cause) },
                Some(retry_after.unwrap_or_default()),
            ),
        };
        if let Some(entries) = entries.upgrade() {
            entries.lock().publish(&query, answer);
        }
        let Some(retry_after) = retry_after else { return };
        let jittered = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::time::sleep(retry_after.clamp(jittered, LONGEST_RETRY_AFTER)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

impl Entries {
    fn publish(&mut self, query: &Query, answer: Answer) {
        self.unknown_since_sweep += usize::from(matches!(answer, Answer::Unknown));
        if self.unknown_since_sweep > MAX_UNKNOWN_IDS {
            self.by_query.retain(|_, entry| entry.expires.is_none());
            self.unknown_since_sweep = 0;
        }
        if let Some(entry) = self.by_query.get_mut(query) {
            entry.answer = answer;
            entry.waiters.drain(..).for_each(|waiter| waiter.unpark());
        }
    }
}
