//! Looks at a sink's topics every few seconds, on another thread.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{SinkTopics, TopicFinder, positions};
use crate::config::SinkConnector;
use crate::model::{ErrorClass, Guarantee, RunError};
use crate::pulsar::reader::Session;
use crate::runtime::events::{EventSender, Panicked};
use crate::runtime::supervisor::{PANICKED, Run};
use crate::runtime::tasks::Status;
use crate::runtime::waits::Operation;

const REFRESH_INTERVAL: Duration = Duration::from_secs(3);
const REFRESH_RETRY: Duration = Duration::from_millis(500);

pub struct Refreshed {
    pub topics: SinkTopics,
    pub tasks: i32,
}

/// A look at the topics, and the finder that made it.
struct Look(Option<(TopicFinder, Result<Refreshed, RunError>)>);

impl From<Panicked> for Look {
    fn from(_: Panicked) -> Self {
        Self(None)
    }
}

pub struct Refresher {
    sink: Arc<SinkConnector>,
    /// `None` during a look.
    finder: Option<TopicFinder>,
    /// When the next look is due, or the one under way began.
    time: Instant,
    /// When the last look that succeeded began.
    looked_at: Option<Instant>,
    sender: EventSender<Look>,
    looks: Receiver<Look>,
}

impl Refresher {
    pub fn new(run: &Run, sink: &Arc<SinkConnector>, session: &Session) -> Result<Self, RunError> {
        let (finder, (sender, looks)) =
            (TopicFinder::new(sink, session.clone())?, EventSender::new(run.process.tokio.clone()));
        Ok(Self {
            sink: sink.clone(),
            finder: Some(finder),
            time: Instant::now(),
            looked_at: None,
            sender,
            looks,
        })
    }

    /// If not, the next look comes as soon as it may.
    pub fn has_looked_since(&mut self, since: Instant) -> bool {
        let has_looked = self.looked_at >= Some(since);
        if !has_looked && self.finder.is_some() && self.time > Instant::now() + REFRESH_RETRY {
            self.time = Instant::now();
        }
        has_looked
    }

    pub fn poll(&mut self, status: &Mutex<Status>) -> Result<Option<Refreshed>, RunError> {
        if let Some(mut finder) = self.finder.take_if(|_| self.time <= Instant::now()) {
            self.time = Instant::now();
            let (sink, span) = (self.sink.clone(), tracing::Span::current());
            self.sender.spawn_blocking(move || {
                let refreshed = span.in_scope(|| refresh(&sink, &mut finder));
                Some(Look(Some((finder, refreshed))))
            });
        }
        let Ok(Look(look)) = self.looks.try_recv() else { return Ok(None) };
        let (finder, refreshed) = look.ok_or_else(|| RunError::stop(PANICKED))?;
        let (waits, began) = (&mut status.lock().waits, self.time);
        (self.finder, self.time) = (Some(finder), Instant::now() + REFRESH_RETRY);
        let refreshed = match refreshed {
            Err(error) if error.class == ErrorClass::Retry => {
                waits.set_error(Operation::MetadataRefresh, error);
                return Ok(None);
            }
            refreshed => refreshed?,
        };
        waits.clear(Operation::MetadataRefresh);
        self.looked_at = Some(began);
        match refreshed.topics.lack(&self.sink) {
            Some(lack) => waits.set_error(Operation::MissingTopics, lack),
            None => {
                waits.clear(Operation::MissingTopics);
                self.time = Instant::now()
                    + (10 * began.elapsed()).clamp(REFRESH_INTERVAL, 10 * REFRESH_INTERVAL);
            }
        }
        Ok(Some(refreshed))
    }
}

fn refresh(sink: &SinkConnector, finder: &mut TopicFinder) -> Result<Refreshed, RunError> {
    let topics = finder.prepare()?;
    let tasks = match sink.guarantee {
        Guarantee::EffectivelyOnce => {
            let like = Vec::from_iter(topics.targets.values().map(|it| it.layout.clone()));
            positions::prepare(sink, &finder.kafka, &like)?
        }
        _ => sink.parallelism as i32,
    };
    Ok(Refreshed { topics, tasks })
}
