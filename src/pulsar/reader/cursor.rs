//! Reads one partition, entry by entry, up to where it ended when it was opened.
//!
//! A jump between two entries may be the end of a ledger, or the broker's doing: a message TTL
//! moves even a reader's cursor, past entries that are still stored. So a jump counts only if the
//! cursor has not moved, and a new link starts by reading the previous entry again.

use super::link::{Arrival, Link, moved};
use super::{Entry, Position, RawEntry, Session, retrying, unreadable};
use crate::model::TopicName;
use crate::pulsar::Error;

#[derive(Clone, Copy, smart_default::SmartDefault)]
pub struct ReadOptions {
    /// The first entry to read, or any position before it.
    #[default(Position::EARLIEST)]
    pub from: Position,
    /// Reads what compaction left, in place of what it has gone over.
    pub compacted: bool,
    /// About how much is fetched ahead.
    #[default(4 << 20)]
    pub buffer_bytes: usize,
}

/// Leaves nothing behind on the broker, and takes up where it was when the connection breaks.
/// It fails rather than pass over an entry.
pub struct Reader {
    session: Session,
    topic: TopicName,
    /// `from` moves on with each entry.
    options: ReadOptions,
    /// The entry given last, unless compaction may remove it.
    previous: Option<Position>,
    /// Where the last link began, if its cursor may have been moved there.
    doubted_start: Option<Start>,
    last: Position,
    /// `None` between a break and the next attempt.
    link: Option<Link>,
}

/// What a link delivers first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    At(Position),
    Nothing,
}

impl Session {
    /// `topic` is one partition, or has none.
    pub fn read(&self, topic: &TopicName, options: ReadOptions) -> Result<Reader, Error> {
        let link = retrying(|| Link::open(self, topic, options))?;
        Ok(Reader {
            session: self.clone(),
            topic: topic.clone(),
            options,
            previous: None,
            doubted_start: None,
            last: link.last,
            link: Some(link),
        })
    }
}

impl Reader {
    pub fn last(&self) -> Position {
        self.last
    }

    /// Ends at `last`, if that comes sooner.
    pub(super) fn through(self, last: Position) -> Self {
        Self { last: self.last.min(last), ..self }
    }

    /// For a progress bar.
    pub fn entries_ahead(&self) -> Option<u64> {
        self.link.as_ref()?.consumer.backlog()
    }

    /// Gives up its subscription until the next entry is wanted. A topic may allow only a few.
    pub fn suspend(&mut self) {
        self.link = None;
    }

    pub fn next(&mut self) -> Result<Option<Entry>, Error> {
        let Some(raw) = self.next_raw()? else { return Ok(None) };
        let (position, publish_time_ms) = (raw.position, raw.metadata.publish_time);
        let content = raw.content().map_err(|why| unreadable(&self.topic, position, why))?;
        Ok(Some(Entry { position, publish_time_ms, content }))
    }

    /// Like [`Self::next`], without unpacking the entry.
    pub fn next_raw(&mut self) -> Result<Option<RawEntry>, Error> {
        if self.last.entry < 0 || self.options.from > self.last {
            return Ok(None);
        }
        let entry = retrying(|| self.receive())?.filter(|entry| entry.position <= self.last);
        let position = entry.as_ref().map_or(self.last, |entry| entry.position);
        self.options.from = position.next();
        self.previous = (!self.options.compacted).then_some(position);
        Ok(entry)
    }

    /// `None` if the broker has nothing from here on.
    fn receive(&mut self) -> Result<Option<RawEntry>, Error> {
        loop {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => {
                    let options = ReadOptions { from: self.link_start(), ..self.options };
                    Link::open(&self.session, &self.topic, options)?
                }
            };
            let entry = match link.receive(&self.topic)? {
                Arrival::Entry(entry) => *entry,
                Arrival::End => return self.check_start(&mut link, Start::Nothing).map(|()| None),
                Arrival::Interrupted => continue,
            };
            if !std::mem::replace(&mut link.has_delivered, true) {
                self.check_start(&mut link, Start::At(entry.position))?;
            } else if entry.position > self.options.from && link.was_moved()? {
                return Err(moved(&self.topic));
            }
            self.link = Some(link);
            if entry.position >= self.options.from {
                return Ok(Some(entry));
            }
        }
    }

    fn link_start(&self) -> Position {
        self.previous.unwrap_or(self.options.from)
    }

    fn check_start(&mut self, link: &mut Link, start: Start) -> Result<(), Error> {
        let (asked, doubted) = (self.link_start(), self.doubted_start.take());
        if matches!(start, Start::At(position) if position <= asked) {
            return Ok(());
        }
        // A cursor at the very start of a ledger has entry -1 behind it.
        let began_ahead = link.done.is_some_and(|done| done >= asked && done.entry >= 0);
        // The broker also acknowledges its own markers, and does that the same way each time.
        if (began_ahead || link.was_moved()?) && doubted != Some(start) {
            self.doubted_start = Some(start);
            return Err(moved(&self.topic));
        }
        match self.previous {
            None => Ok(()),
            Some(previous) => Err(Error::Refused(format!(
                "Pulsar deleted entries of {} while they were being read, at {previous}. Give the \
                 topic a retention that keeps them, and try again",
                self.topic
            ))),
        }
    }
}
