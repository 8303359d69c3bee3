//! A record that cannot be taken: its partition waits or pauses, or the connector stops.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Worker;
use crate::bridge::{Offered, PartitionId, TargetId};
use crate::config::Connector;
use crate::convert::message::ConvertError;
use crate::model::text::flag_word;
use crate::model::{Awaited, Backoff, BadPlace, BadRecord, ErrorClass, Excess, RunError, Schema};
use crate::runtime::waits::Operation;

const PAUSES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));

/// Why a record stays where it is.
pub enum Hold {
    Wait,
    Full,
    UnknownSchema(TargetId, Arc<Schema>),
    Unreadable(RunError),
    Error(ConvertError),
    Streak(BadRecord, Excess),
}

/// A partition's wait at a record, where the operator is told of it.
pub struct Held {
    pub retry_at: Instant,
    /// How often `errors.policy: pause` has held the record.
    pauses: u32,
}

impl Worker<'_> {
    #[cold]
    pub(super) fn hold(&mut self, id: PartitionId, offset: i64, hold: Hold) -> Offered {
        let pauses = self.targets[self.inputs.by_id[id].assignment.target.0].pauses();
        let mut excess = None;
        let (error, may_pause) = match hold {
            Hold::Wait => return Offered::Waits,
            Hold::Full => return Offered::Full,
            Hold::UnknownSchema(target, schema) => match self.register(target, schema) {
                Some(refusal) => (ConvertError::Fatal(refusal), true),
                None => return Offered::Waits,
            },
            // librdkafka fetches again by itself.
            Hold::Unreadable(RunError { class: ErrorClass::Retry, text, .. }) => {
                self.inputs.by_id[id].motion.fetch_error = Some(text);
                return Offered::Done;
            }
            Hold::Unreadable(error) => (ConvertError::Fatal(error.text), false),
            Hold::Error(bad @ ConvertError::Bad(_)) => (bad, true),
            Hold::Error(error) => (error, false),
            Hold::Streak(bad, words) => {
                excess = Some(words.to_string());
                (bad.into(), false)
            }
        };
        let input = &mut self.inputs.by_id[id];
        let held = input.held.get_or_insert(Held { retry_at: Instant::now(), pauses: 0 });
        let at = &input.at;
        let (cause, place) = match error {
            ConvertError::Pending { waiting_for } => {
                waiting_for.into_iter().for_each(|it| self.waits.set(Operation::Record(id), it));
                return Offered::Waits;
            }
            // All before the record comes first, with whatever recovery that takes.
            _ if !self.bridge.drain(id) => return Offered::Waits,
            ConvertError::Fatal(cause) => (format!("{at} offset {offset}: {cause}"), None),
            ConvertError::Bad(bad) => {
                let place = BadPlace {
                    topic: at.topic.clone(),
                    partition: at.partition,
                    offset,
                    kind: bad.kind,
                };
                self.monitor.bad(&place);
                let hint = excess.unwrap_or_else(|| hint(&self.run.connector, &bad, &place));
                (format!("the bad record of {at} offset {offset}: {bad}. {hint}"), Some(place))
            }
        };
        if pauses && may_pause {
            held.pauses += 1;
            held.retry_at = Instant::now() + PAUSES.delay_after(held.pauses);
            // The next try asks Pulsar again.
            self.targets[input.assignment.target.0].refused_schemas.clear();
            let cause = format!("paused at {cause}");
            self.run.pause(at, Some(cause.clone()));
            let awaited = if place.is_some() { Awaited::Record } else { Awaited::Schema };
            self.waits.set_error(
                Operation::Record(id),
                RunError::retry(cause).awaiting(awaited).at(place),
            );
        } else {
            self.fail_with(RunError::stop(format!("stopped at {cause}")).at(place));
        }
        Offered::Waits
    }

    /// The target has refused the schema that a producer was to open with.
    pub(super) fn pause_at_schema(
        &mut self,
        target: TargetId,
        schema: Option<Arc<Schema>>,
        refusal: &RunError,
    ) {
        // With the topic's own schema, only the records that need the refused one will wait.
        if let Some(schema) = schema.filter(|_| self.learns_schemas(target)) {
            self.targets[target.0].opening_schema.take_if(|it| Arc::ptr_eq(it, &schema));
            return;
        }
        let waiting = self.inputs.writing(target).filter(|id| !self.bridge.is_running(*id));
        for id in waiting.collect::<Vec<_>>() {
            let input = &mut self.inputs.by_id[id];
            input.held.get_or_insert(Held { retry_at: Instant::now(), pauses: 0 });
            self.run.pause(&input.at, Some(format!("paused at {}: {refusal}", input.at)));
        }
    }

    /// The record has been taken, or its partition has gone.
    #[cold]
    pub(super) fn end_hold(&mut self, id: PartitionId) {
        if let Some(input) = self.inputs.by_id.get_mut(id) {
            input.held = None;
            self.run.pause(&input.at, None);
        }
        self.waits.clear(Operation::Record(id));
    }
}

fn hint(connector: &Connector, bad: &BadRecord, place: &BadPlace) -> String {
    if bad.may_be_good() {
        return bad.hint().into();
    }
    format!(
        "{}. To pass only this one, stop the connector and run `kafka2pulsar offsets {} {} \
         --partition {} --to {}`",
        bad.hint(),
        connector.words,
        flag_word("--topic", &place.topic),
        place.partition,
        place.offset + 1
    )
}
