//! Finding the record for which Kafka has refused a batch.
//!
//! A refusal ends the producer. The next sends what was in flight in smaller and smaller lots, until
//! one record is refused alone. That one is bad.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Sink;
use crate::wire::{MessageId, Position};

/// Each refusal divides the lots by this much.
const NARROWING: u32 = 32;
/// So many go alone after a bad one, as its like tend to follow it.
const NEIGHBOURS: u32 = 50;
const MAX_REFUSED: usize = 1000;

/// What one start of a sink hands to the next.
#[derive(Clone, Debug, Default)]
pub struct Caution {
    /// The most records to have in flight with a suspect.
    pub(super) window: u32,
    /// Until then suspects go alone: from a new producer, Kafka takes a batch even after refusing
    /// the one before it.
    pub(super) has_receipt: bool,
    pub(super) doubts: HashMap<Arc<str>, Doubt>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Doubt {
    pub suspects: Option<RangeInclusive<MessageId>>,
    /// With Kafka's reason.
    pub refused: Vec<(MessageId, String)>,
}

impl Sink {
    /// What the next start is to know. `refusal` is why Kafka refused a record that was in flight.
    pub fn into_caution(self, refusal: Option<String>) -> Caution {
        let Self { inputs, spans, in_flight, mut caution, .. } = self;
        for input in inputs {
            let mut doubt = input.doubt;
            if let Some(reason) = &refusal {
                let open =
                    || input.spans.iter().map(|id| &spans[*id]).filter(|it| it.unconfirmed > 0);
                doubt.suspects =
                    open().next().zip(open().next_back()).map(|(a, b)| a.first..=b.last);
                if let Some(alone) = open().next().filter(|_| in_flight.records == 1) {
                    doubt.refused.drain(..doubt.refused.len().saturating_sub(MAX_REFUSED));
                    doubt.refused.push((alone.last, reason.clone()));
                    doubt.suspects = Some(alone.last..=with_neighbours(alone.last));
                }
            }
            caution.doubts.insert(input.name, doubt);
        }
        caution.has_receipt = false;
        if refusal.is_some() {
            caution.window = (in_flight.records / NARROWING).max(1);
        }
        caution
    }
}

fn with_neighbours(MessageId { position, index }: MessageId) -> MessageId {
    let entry = position.entry + if index.is_none() { NEIGHBOURS.into() } else { 0 };
    MessageId { position: Position { entry, ..position }, index: index.map(|it| it + NEIGHBOURS) }
}
