//! The hot path: each message of an entry is written, passed over, or dealt with as bad.

use std::time::{Duration, Instant};

use slotmap::Key as _;

use super::head::{Head, Next};
use super::input::{Hold, Input, Link};
use super::{BadRun, Checkpoint, Command, InputId, Output, Sink, SinkNotice, Span, SpanId, Taken};
use crate::convert::message::ConvertError;
use crate::model::rules::Rule;
use crate::model::{Backoff, BadRecord, Guarantee, Handling};
use crate::wire::MessageId;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(5));
/// How long a pause lasts before Kafka is offered a refused record again.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(60);

/// Why a message was not passed.
enum Obstacle {
    Wait(Option<String>),
    Bad(MessageId, BadRecord, Handling),
    Fatal(MessageId, String),
}

impl Sink {
    /// Takes about `most` messages at most, and says whether more may be ready.
    pub fn take(&mut self, now: Instant, most: usize, output: &mut impl Output) -> bool {
        let mut left = most;
        for _ in 0..self.inputs.len() {
            let id = self.turn;
            self.turn = (id + 1) % self.inputs.len();
            while left > 0 && self.open_head(now, id, output) {
                match self.take_span(now, id, left, output) {
                    0 => break,
                    passed => left = left.saturating_sub(passed),
                }
            }
            if left == 0 {
                return true;
            }
        }
        false
    }

    /// Whether the input has an entry that may be taken from now.
    fn open_head(&mut self, now: Instant, id: InputId, output: &impl Output) -> bool {
        let room = self.room(self.inputs[id].target);
        let (input, is_at_most_once) =
            (&mut self.inputs[id], self.guarantee == Guarantee::AtMostOnce);
        // What is acknowledged will not come again.
        let is_over = self.has_failed || self.is_ending && !is_at_most_once;
        let has_work = input.head.is_some() || !input.queue.is_empty();
        let is_crowded = has_work && room == 0 && self.in_flight.bytes < self.limits.budget;
        input.crowded_since = is_crowded.then(|| input.crowded_since.unwrap_or(now));
        if is_over
            || room == 0
            || self.is_committing
            || input.hold.as_ref().is_some_and(|it| it.retry_at > now)
        {
            return false;
        }
        if input.head.is_some() {
            return true;
        }
        if let Some((first, latest)) = input.overdue_chunks().filter(|_| input.link == Link::Open) {
            input.head = input.chunks.abandon(first).map(|part| Head::unfinished(latest, part));
            return input.head.is_some();
        }
        let waits = is_at_most_once && Rule::AcknowledgeBeforeSending.holds();
        if waits && input.queue.front().map(|it| it.position) > input.acknowledgements.done {
            return false;
        }
        let Some(delivery) = input.pop() else { return false };
        input.head = Some(Head::open(delivery, &mut input.chunks, |it| output.passes_over(id, it)));
        true
    }

    /// A Kafka topic may hold an even share of the budget, or as much as all topics leave free.
    fn room(&self, target: usize) -> usize {
        let (budget, own) = (self.limits.budget, self.target_bytes[target]);
        let free = budget.saturating_sub(self.in_flight.bytes);
        free.min((budget / self.target_bytes.len()).max(free).saturating_sub(own))
    }

    /// Takes from the input's head, and returns how much it has passed.
    fn take_span(
        &mut self,
        now: Instant,
        id: InputId,
        most: usize,
        output: &mut impl Output,
    ) -> usize {
        let room = self.room(self.inputs[id].target);
        let Self { inputs, spans, properties, commands, in_flight, is_probing, caution, .. } = self;
        let input = &mut inputs[id];
        let Some(mut head) = input.head.take() else { return 0 };
        let (mut span, is_unfinished) = (Span::new(now, id, head.position), head.is_unfinished());
        let span_id = spans.insert(span);
        let (mut passed, mut obstacle) = (0, None);

        while !head.is_empty() && passed < most && span.bytes < room {
            let Next { taken, fault, size } = head.next(properties);
            let is_replay =
                |it: &Taken| !is_unfinished && input.skip.is_some_and(|skip| skip.covers(it.id));
            match taken.filter(|it| !output.passes_over(id, it.message.properties)) {
                None => {}
                Some(taken) if is_replay(&taken) => input.progress.replayed += 1,
                Some(taken) => {
                    let is_suspect =
                        input.doubt.suspects.as_ref().is_some_and(|it| it.contains(&taken.id));
                    let unconfirmed = in_flight.records + span.records;
                    if if is_suspect {
                        unconfirmed >= if caution.has_receipt { caution.window } else { 1 }
                    } else {
                        *is_probing && unconfirmed > 0
                    } {
                        break;
                    }
                    *is_probing = is_suspect;
                    match input.write(id, (&taken, fault), (span_id, &mut span), output) {
                        Ok(None) => {}
                        Ok(Some(notice)) => commands.push_back(Command::Notify(id, notice)),
                        Err(found) => {
                            obstacle = Some(found);
                            break;
                        }
                    }
                    input.progress.received += 1;
                }
            }
            head.pass(size);
            passed += 1;
        }

        let is_whole = head.is_empty();
        if (passed > 0 || is_whole) && !is_unfinished {
            let messages = (!is_whole).then(|| head.passed());
            input.taken = Some(Checkpoint { position: head.position, messages, proof: head.proof });
        }
        if is_whole {
            input.passed = input.passed.max(Some(head.position));
            span.acknowledges = input.acknowledgeable();
        } else {
            input.head = Some(head);
        }
        if passed > 0 && input.hold.take().is_some_and(|hold| hold.is_told) {
            commands.push_back(Command::Notify(id, SinkNotice::Resumed));
        }
        self.add_span(now, span_id, span);
        match obstacle {
            Some(obstacle) => self.hold(now, id, obstacle),
            None => return passed + usize::from(is_whole),
        }
        0
    }

    #[cold]
    fn hold(&mut self, now: Instant, id: InputId, obstacle: Obstacle) {
        let input = &mut self.inputs[id];
        let hold = input.hold.get_or_insert(Hold {
            since: now,
            retry_at: now,
            backoff: RETRIES,
            is_told: false,
        });
        hold.retry_at = now + hold.backoff.next_delay();
        let notice = match obstacle {
            Obstacle::Wait(None) => return,
            Obstacle::Wait(Some(cause)) => SinkNotice::Waiting(cause),
            Obstacle::Bad(message, bad, Handling::Paused) => {
                if now - hold.since > REFUSAL_LIFETIME {
                    input.doubt.refused.retain(|(refused, _)| *refused != message);
                }
                SinkNotice::Bad(message, bad, Handling::Paused)
            }
            Obstacle::Bad(message, bad, handling) => {
                (self.has_failed, self.is_ending) = (true, true);
                SinkNotice::Bad(message, bad, handling)
            }
            Obstacle::Fatal(message, cause) => {
                (self.has_failed, self.is_ending) = (true, true);
                SinkNotice::Failed(message, cause)
            }
        };
        hold.is_told = true;
        self.commands.push_back(Command::Notify(id, notice));
    }
}

impl Input {
    /// Gives a notice if the message was bad, and its policy has let it pass.
    #[inline]
    fn write(
        &mut self,
        id: InputId,
        (taken, fault): (&Taken<'_>, Option<BadRecord>),
        (span_id, span): (SpanId, &mut Span),
        output: &mut impl Output,
    ) -> Result<Option<SinkNotice>, Obstacle> {
        let refused = self.doubt.refused.iter().find(|(refused, _)| *refused == taken.id);
        let fault = fault.or_else(|| refused.map(|(_, reason)| BadRecord::new("refused", reason)));
        let tag = span_id.data().as_ffi() as usize;
        let bad = match fault.map_or_else(|| output.write(id, taken, tag), |bad| Err(bad.into())) {
            Ok(bytes) => {
                span.add(taken.id, bytes);
                self.bad_run = BadRun::default();
                return Ok(None);
            }
            Err(error) => bad_in(error, taken)?,
        };
        let longer = self.bad_run.with(taken.id);
        let handling = self.policy.handling(longer.length, self.max_consecutive);
        match handling {
            Handling::Stopped | Handling::Paused | Handling::Excessive(_) => {
                return Err(Obstacle::Bad(taken.id, bad, handling));
            }
            Handling::Skipped => {}
            Handling::DeadLettered => {
                if let Err(error) = output.write_letter(id, taken, &bad) {
                    let why = bad_in(error, taken)?;
                    let cause = format!("it is bad ({bad}), and cannot be a dead letter: {why}");
                    return Err(Obstacle::Fatal(taken.id, cause));
                }
            }
        }
        self.bad_run = longer;
        Ok(Some(SinkNotice::Bad(taken.id, bad, handling)))
    }
}

fn bad_in(error: ConvertError, taken: &Taken<'_>) -> Result<BadRecord, Obstacle> {
    match error {
        ConvertError::Bad(bad) => Ok(bad),
        ConvertError::Pending { waiting_for } => Err(Obstacle::Wait(waiting_for)),
        ConvertError::Fatal(cause) => Err(Obstacle::Fatal(taken.id, cause)),
    }
}
