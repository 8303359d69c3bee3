//! Look-ups that never block: one fetch in flight for each query, retried until it is answered.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::StatusCode;
use tokio::runtime::Handle;
use tokio::time::sleep;
use uuid::Uuid;

use super::RegistrySettings;
use super::api::{self, Fetch, Outcome};
use super::glue::{self, Glue};
use super::http::{Failure, Http};
use super::misses::Misses;
use crate::model::{Answer, Backoff, Query, SchemaId, SchemaLookup};
use crate::security::AccessError;

/// A shorter wait is not worth reporting.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const LONGEST_PAUSE_AFTER_MISS: Duration = Duration::from_secs(1);
/// An unknown id may be registered at any moment, so a miss is kept only briefly.
const UNKNOWN_LIFETIMES: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(60);
/// Each unknown id lengthens that time, or asking for them all in turn would leave none for copying.
const LIFETIME_AN_UNKNOWN_ID: Duration = Duration::from_millis(250);
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);
/// Past either limit, every answer that has been read is forgotten.
const MAX_ANSWERS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 32 << 20;

/// Clones share one cache. Fetches end when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Registry {
    http: Option<Arc<Http>>,
    glue: Option<Glue>,
    entries: Arc<Mutex<Entries>>,
    pub(super) runtime: Handle,
    doubts_misses: bool,
}

#[derive(Debug, Default)]
struct Entries {
    by_query: HashMap<Query, CachedAnswer>,
    misses: Misses,
    since_sweep: Added,
}

#[derive(Debug, Default)]
struct Added {
    answers: usize,
    unknown_ids: u32,
    text_bytes: usize,
}

#[derive(Debug)]
struct CachedAnswer {
    answer: Answer,
    waiters: Vec<Thread>,
    /// An answer's lifetime runs from when it is first read, so that a slow reader still gets it.
    first_read: Option<Instant>,
}

impl Registry {
    /// Opens the key stores, but no socket. Fetches run on `runtime`.
    pub fn new(settings: &RegistrySettings, runtime: Handle) -> Result<Self, String> {
        let http = settings.confluent.as_ref().map(Http::new).transpose();
        let http = http.map_err(|error| format!("schema registry: {error}"))?.map(Arc::new);
        let (glue, entries) = (settings.glue.clone(), Arc::default());
        Ok(Self { http, glue, entries, runtime, doubts_misses: true })
    }

    pub(super) fn http(&self) -> Result<&Arc<Http>, AccessError> {
        self.http
            .as_ref()
            .ok_or_else(|| AccessError::Refused("no schema.registry.url is set".into()))
    }

    fn source_of(&self, query: &Query) -> Result<Source, AccessError> {
        match (query.id, &self.glue) {
            (Some(SchemaId::Glue(version)), Some(glue)) => Ok(Source::Glue(glue.clone(), version)),
            (Some(SchemaId::Glue(_)), None) => Err(AccessError::Refused(
                "it is AWS Glue's, and consumerConfigProperties has no `region`".into(),
            )),
            _ => Ok(Source::Confluent(self.http()?.clone())),
        }
    }

    async fn ping_glue(&self) -> Result<(), AccessError> {
        let Some(glue) = self.glue.as_ref().filter(|it| it.is_needed) else { return Ok(()) };
        glue.ping().await
    }

    /// Does not wait for a node that may lag. For a caller that loses nothing by a wrong miss.
    pub fn believing_misses(self) -> Self {
        Self { doubts_misses: false, ..self }
    }

    /// For a converter.
    pub fn lookups(&self) -> Arc<dyn SchemaLookup> {
        Arc::new(self.clone())
    }

    /// One attempt to reach the registry and log in.
    pub async fn ping(&self) -> Result<(), AccessError> {
        self.ping_glue().await?;
        let Some(http) = &self.http else { return Ok(()) };
        api::ping(http).await.map_err(|failure| failure.error)
    }

    /// Like [`Self::ping`], but a login or gateway that only gives schemas by id passes. So only
    /// a login that is not taken is refused.
    pub async fn answers(&self) -> Result<(), AccessError> {
        self.ping_glue().await?;
        let Some(http) = &self.http else { return Ok(()) };
        let Err(Failure { error, status, .. }) = api::ping(http).await else { return Ok(()) };
        let is_found = |it: &CachedAnswer| matches!(it.answer, Answer::Found(_));
        match status {
            Some(StatusCode::FORBIDDEN) => Ok(()),
            _ if self.entries.lock().by_query.values().any(is_found) => Ok(()),
            None | Some(StatusCode::UNAUTHORIZED) => Err(error),
            _ => Err(AccessError::Unreachable(error.to_string())),
        }
    }

    /// The compatibility rule in force for `subject`, such as `BACKWARD`.
    pub async fn compatibility(&self, subject: &str) -> Result<Option<String>, AccessError> {
        api::compatibility(self.http()?, subject).await.map_err(|failure| failure.error)
    }
}

impl SchemaLookup for Registry {
    fn lookup(&self, query: &Query) -> Answer {
        if let Some(SchemaId::Number(..0)) = query.id {
            return Answer::Unknown;
        }
        let source = match self.source_of(query) {
            Ok(source) => source,
            Err(lack) => return Answer::Refused(lack.to_string()),
        };
        let now = Instant::now();
        let mut entries = self.entries.lock();
        let expired = entries.take_expired(query, now);
        let entry = entries.by_query.entry(query.clone()).or_insert_with(|| {
            self.runtime.spawn(
                Lookup {
                    source,
                    entries: Arc::downgrade(&self.entries),
                    query: query.clone(),
                    doubts_misses: self.doubts_misses,
                    was_unknown: matches!(expired, Some(Answer::Unknown)),
                }
                .run(),
            );
            CachedAnswer::new(Answer::Pending { waiting_for: None })
        });
        if !matches!(entry.answer, Answer::Pending { .. }) {
            entry.first_read.get_or_insert(now);
        } else if entry.waiters.iter().all(|waiter| waiter.id() != thread::current().id()) {
            entry.waiters.push(thread::current());
        }
        entry.answer.clone()
    }
}

/// Where a query is asked.
enum Source {
    Confluent(Arc<Http>),
    Glue(Glue, Uuid),
}

impl Source {
    async fn attempt(&self, fetch: &mut Fetch, query: &Query) -> Result<Outcome, Failure> {
        match self {
            Self::Confluent(http) => fetch.attempt(http, query).await,
            Self::Glue(glue, version) => Ok(glue.fetch(*version).await?),
        }
    }

    fn name(&self) -> String {
        if let Self::Confluent(http) = self { http.name() } else { glue::NAME.into() }
    }
}

/// The task that gets one query its answer.
struct Lookup {
    source: Source,
    entries: Weak<Mutex<Entries>>,
    query: Query,
    /// An earlier look-up has waited for it in vain.
    was_unknown: bool,
    doubts_misses: bool,
}

impl Lookup {
    /// `None`: the cache is gone.
    async fn run(self) -> Option<()> {
        let mut fetch = Fetch::default();
        let mut backoff = Backoff::default();
        // When the misses began, and for how long they are doubted. An outage starts that afresh.
        let mut doubt: Option<(Instant, Duration)> = None;
        let answer = loop {
            let (missing, if_believed) = match self.source.attempt(&mut fetch, &self.query).await {
                Ok(Outcome::Found(schema)) => break Answer::Found(schema.into()),
                Err(Failure { error: AccessError::Refused(cause), .. }) => {
                    break Answer::Refused(cause);
                }
                Err(Failure { error: AccessError::Unreachable(cause), status, retry_after }) => {
                    // A registry that limits its rate is up, and might never allow a whole wait.
                    doubt = doubt.filter(|_| status == Some(StatusCode::TOO_MANY_REQUESTS));
                    self.publish(Answer::Pending { waiting_for: Some(cause) })?;
                    let asked_for = retry_after.unwrap_or_default();
                    sleep(asked_for.clamp(backoff.next_delay(), LONGEST_RETRY_AFTER)).await;
                    continue;
                }
                Ok(Outcome::Missing) => (self.query.to_string(), Answer::Unknown),
                Ok(Outcome::MissingReference(what)) => {
                    let cause = format!("{} lacks {what}. Register it again", self.source.name());
                    (what, Answer::Refused(cause))
                }
            };
            let now = Instant::now();
            sleep(self.with_misses(|misses| misses.take_turn(now))?).await;
            let (since, wait) = match doubt {
                Some((since, wait)) if now - since >= wait => {
                    self.with_misses(|misses| misses.believed(&self.query, wait, now))?;
                    break if_believed;
                }
                Some(doubt) => doubt,
                None if self.was_unknown || !self.doubts_misses => {
                    *doubt.insert((now, Duration::ZERO))
                }
                None => *doubt.insert((now, self.with_misses(|it| it.wait_for(&self.query, now))?)),
            };
            let left = wait.saturating_sub(since.elapsed());
            if left > BRIEF_WAIT {
                let cause = format!("{} lacks {missing}. Asking again", self.source.name());
                self.publish(Answer::Pending { waiting_for: Some(cause) })?;
                if let Source::Confluent(http) = &self.source {
                    http.reconnect();
                }
            }
            sleep(left.min(backoff.next_delay()).min(LONGEST_PAUSE_AFTER_MISS)).await;
        };
        self.publish(answer)
    }

    fn with_misses<T>(&self, act: impl FnOnce(&mut Misses) -> T) -> Option<T> {
        Some(act(&mut self.entries.upgrade()?.lock().misses))
    }

    fn publish(&self, answer: Answer) -> Option<()> {
        self.entries.upgrade()?.lock().publish(&self.query, answer, self.was_unknown);
        Some(())
    }
}

impl CachedAnswer {
    fn new(answer: Answer) -> Self {
        Self { answer, waiters: Vec::new(), first_read: None }
    }
}

impl Entries {
    fn take_expired(&mut self, query: &Query, now: Instant) -> Option<Answer> {
        let entry = self.by_query.get(query)?;
        let (shortest, longest) = UNKNOWN_LIFETIMES.into_inner();
        let lifetime = match entry.answer {
            Answer::Unknown if query.id.is_none() => longest,
            Answer::Unknown => {
                (LIFETIME_AN_UNKNOWN_ID * self.since_sweep.unknown_ids).clamp(shortest, longest)
            }
            Answer::Refused(_) => REFUSAL_LIFETIME,
            Answer::Found(_) | Answer::Pending { .. } => return None,
        };
        if now - entry.first_read? <= lifetime {
            return None;
        }
        self.by_query.remove(query).map(|entry| entry.answer)
    }

    fn publish(&mut self, query: &Query, answer: Answer, was_unknown: bool) {
        let added = &mut self.since_sweep;
        match &answer {
            Answer::Found(schema) => {
                self.misses.found(query);
                added.answers += 1;
                added.text_bytes += schema.text_bytes();
            }
            Answer::Unknown if !was_unknown => {
                added.answers += 1;
                added.unknown_ids += u32::from(query.id.is_some());
            }
            _ => {}
        }
        if added.answers > MAX_ANSWERS || added.text_bytes > MAX_TEXT_BYTES {
            self.by_query.retain(|_, entry| entry.first_read.is_none());
            *added = Added::default();
        }
        if let Some(entry) = self.by_query.get_mut(query) {
            entry.answer = answer;
            entry.waiters.drain(..).for_each(|waiter| waiter.unpark());
        }
    }
}
