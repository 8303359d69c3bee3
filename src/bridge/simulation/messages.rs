//! Records as real messages, and real frames as the broker's model sees them.

use std::sync::Arc;

use bytes::Buf;
use prost::Message as _;
use pulsar::proto::SingleMessageMetadata;

use super::kafka::Record;
use super::pulsar::{Chunk, Frame, Stamp};
use crate::model::{Key, Message, Messages, Properties, Schema, SchemaKind};
use crate::wire::frame::{self, decode_body, take_sized};

pub const MAX_FRAME_BYTES: usize = 1100;
/// About what one message adds to a frame.
pub const MESSAGE_BYTES: usize = 230;
const PAYLOAD: [u8; 1100] = [0; 1100];
const KEYS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

#[derive(Default)]
pub struct Schemas([Option<Arc<Schema>>; 2]);

impl Schemas {
    pub fn get(&mut self, number: u8) -> Arc<Schema> {
        let (name, origin, properties) = Default::default();
        let schema =
            Schema { kind: SchemaKind::String, data: vec![number], name, origin, properties };
        self.0[usize::from(number)].get_or_insert_with(|| schema.into()).clone()
    }
}

pub struct Lines {
    first: Stamp,
    count: usize,
    key: &'static str,
    bytes: usize,
    schema: Option<Arc<Schema>>,
    properties: Properties,
}

impl Lines {
    pub fn new(
        record: Record,
        is_dead_letter: bool,
        kafka_partition: usize,
        sender_born: usize,
        routing: u32,
        schema: Option<Arc<Schema>>,
    ) -> Self {
        Self {
            first: Stamp { kafka_partition, record: record.number, line: 0, sender_born },
            count: if is_dead_letter { 1 } else { record.lines },
            key: KEYS[(record.key + routing) as usize % KEYS.len()],
            // Some large ones just fit a frame, which then is larger than any chunk.
            bytes: if record.is_large { PAYLOAD.len() - record.number % 2 * 110 } else { 200 },
            schema,
            properties: Properties::default(),
        }
    }
}

impl Messages for Lines {
    fn len(&self) -> usize {
        self.count
    }

    /// The event time says which it is, because every chunk repeats that.
    fn get(&mut self, line: usize) -> Message<'_> {
        let Stamp { kafka_partition, record, sender_born, .. } = self.first;
        let parts = [1 + kafka_partition, record, line, sender_born];
        Message {
            key: Key::Text(self.key),
            payload: Some(&PAYLOAD[..self.bytes]),
            properties: &self.properties,
            event_time_ms: Some(parts.iter().fold(0, |time, part| time << 16 | *part as u64)),
            schema: self.schema.as_ref(),
        }
    }
}

fn stamp_in(event_time: u64) -> Stamp {
    let [partition, record, line, sender_born] =
        [48, 32, 16, 0].map(|shift| usize::from((event_time >> shift) as u16));
    Stamp { kafka_partition: partition - 1, record, line, sender_born }
}

impl Frame {
    pub fn of(sent: &frame::Frame) -> Self {
        let body = sent.bytes.slice(sent.bytes.len() - sent.size..);
        let (metadata, mut payload) = decode_body(body).unwrap();
        let chunk = metadata.uuid.clone().map(|uuid| Chunk {
            uuid,
            index: metadata.chunk_id(),
            is_last: metadata.chunk_id() + 1 == metadata.num_chunks_from_msg(),
        });
        let mut messages = Vec::new();
        for _ in 0..metadata.num_messages_in_batch.unwrap_or(0) {
            let single = SingleMessageMetadata::decode(take_sized(&mut payload).unwrap()).unwrap();
            payload.advance(single.payload_size as usize);
            messages.push(stamp_in(single.event_time()));
        }
        if messages.is_empty() && chunk.as_ref().is_none_or(|it| it.is_last) {
            messages.push(stamp_in(metadata.event_time()));
        }
        let lowest_id = metadata.sequence_id;
        let highest_id = metadata.highest_sequence_id.unwrap_or(lowest_id);
        Self { lowest_id, highest_id, size: sent.size, messages, chunk }
    }
}
