//! One Pulsar partition with a Failover subscription, whose cursor is stored only now and then.

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use prost::Message as _;
use pulsar::proto::{MessageMetadata, SingleMessageMetadata};

use crate::sink::Proof;
use crate::wire::Position;

const ENTRIES_A_LEDGER: usize = 7;

pub struct StoredEntry {
    pub body: Bytes,
    pub messages: i64,
    pub proof: Proof,
}

#[derive(Default)]
pub struct Partition {
    pub entries: Vec<StoredEntry>,
    /// How many entries are acknowledged, and how many of those the broker would remember.
    pub done: usize,
    pub persisted: usize,
    /// The next entry for the active consumer.
    pub read: usize,
    /// Each instance's permits. The last is the active one.
    pub consumers: Vec<(usize, i64)>,
    /// Each producer's message whose last chunk is still to come.
    unfinished: [Option<u32>; 2],
    /// The messages, in the order in which they became whole.
    pub published: Vec<u32>,
}

pub fn position(index: usize) -> Position {
    Position {
        ledger: (index / ENTRIES_A_LEDGER * 3) as i64,
        entry: (index % ENTRIES_A_LEDGER) as i64,
    }
}

pub fn index_of(Position { ledger, entry }: Position) -> usize {
    ledger as usize / 3 * ENTRIES_A_LEDGER + entry as usize
}

impl Partition {
    /// One entry: a message, a batch or a chunk. Each message is its number.
    pub fn publish(&mut self, rng: &mut Rng, next: &mut u32) {
        let (producer, mut take) = (rng.usize(..2), || std::mem::replace(next, *next + 1));
        match (self.unfinished[producer], rng.u8(..4)) {
            (Some(_), _) => self.finish(producer),
            (None, 0) => {
                let number = take();
                self.unfinished[producer] = Some(number);
                self.chunk(producer, number, 0);
            }
            (None, 1) => {
                let number = take();
                self.published.push(number);
                self.store(metadata(producer, number), &number.to_be_bytes());
            }
            (None, _) => {
                let (numbers, mut payload) =
                    (Vec::from_iter((0..rng.u8(1..9)).map(|_| take())), Vec::new());
                for number in &numbers {
                    let single = SingleMessageMetadata { payload_size: 4, ..Default::default() }
                        .encode_to_vec();
                    payload.put_u32(single.len() as u32);
                    payload.extend(single);
                    payload.put_u32(*number);
                }
                let num_messages_in_batch = Some(numbers.len() as i32);
                self.store(
                    MessageMetadata { num_messages_in_batch, ..metadata(producer, numbers[0]) },
                    &payload,
                );
                self.published.extend(numbers);
            }
        }
    }

    pub fn finish(&mut self, producer: usize) {
        if let Some(number) = self.unfinished[producer].take() {
            self.chunk(producer, number, 1);
            self.published.push(number);
        }
    }

    fn chunk(&mut self, producer: usize, number: u32, id: usize) {
        let (uuid, chunk_id) = (Some(number.to_string()), Some(id as i32));
        let chunk = MessageMetadata {
            uuid,
            chunk_id,
            num_chunks_from_msg: Some(2),
            ..metadata(producer, number)
        };
        self.store(chunk, &number.to_be_bytes()[2 * id..][..2]);
    }

    fn store(&mut self, metadata: MessageMetadata, payload: &[u8]) {
        let encoded = metadata.encode_to_vec();
        let body = [&(encoded.len() as u32).to_be_bytes()[..], &encoded, payload].concat().into();
        let messages = metadata.num_messages_in_batch().into();
        self.entries.push(StoredEntry { body, messages, proof: Proof::of(&metadata) });
    }

    pub fn done_position(&self) -> Option<Position> {
        Some(self.done.checked_sub(1).map_or(Position::EARLIEST, position))
    }

    /// With `joins`, the instance becomes the active consumer. Any change of that rewinds.
    pub fn set_consumer(&mut self, instance: usize, joins: bool) {
        let active = self.consumers.last().map(|it| it.0);
        self.consumers.retain(|(other, _)| *other != instance);
        self.consumers.extend(joins.then_some((instance, 0)));
        if joins || active == Some(instance) {
            self.read = self.done;
        }
    }
}

fn metadata(producer: usize, number: u32) -> MessageMetadata {
    MessageMetadata {
        producer_name: producer.to_string(),
        sequence_id: number.into(),
        ..Default::default()
    }
}
