//! Faults of real brokers that the simulation's model does not have.

use std::time::{Duration, Instant};

use super::*;
use crate::model::{Guarantee, Key, Message, Properties};
use crate::wire::{Compression, KeyHash, Routing};

/// One partition under `EFFECTIVELY_ONCE`, whose commits all succeed.
struct OneLane {
    bridge: Bridge,
    partition: PartitionId,
    producer: ProducerId,
}

impl OneLane {
    fn new() -> Self {
        let plenty = Amount { messages: 100, bytes: 1 << 20 };
        let limits = Limits {
            budget: plenty,
            full_batch: plenty,
            short_frames: 8,
            compression_job_bytes: usize::MAX,
            commit_interval: Duration::from_secs(1),
        };
        let mut bridge = Bridge::new(Instant::now(), limits, 1);
        let target = bridge.add_target(Settings {
            guarantee: Guarantee::EffectivelyOnce,
            splits_records: false,
            pins_partition_count: false,
            routing: Routing::Key(KeyHash::Murmur3),
            batching: None,
            chunking: false,
            compression: Compression::None,
            is_compression_chosen: false,
        });
        let assignment = Assignment {
            kafka_partition: 0,
            target,
            dead_letters: None,
            fingerprint: 0,
            peeks: false,
        };
        let partition = bridge.assign(assignment);
        let mut lane = Self { bridge, partition, producer: ProducerId::default() };
        lane.tell(Event::Counted(target, 0, TargetTraits::default()));
        let stored = Stored {
            committed_offset: None,
            checkpoint: None,
            topic_id: 1,
            log_start: 0,
            log_end: 9,
        };
        lane.tell(Event::Loaded(partition, stored));
        lane
    }

    fn tell(&mut self, event: Event) {
        self.bridge.handle(self.bridge.now, event);
        while let Some(command) = self.bridge.poll_command() {
            match command {
                Command::Open { producer, .. } => self.producer = producer,
                Command::Commit(_) => self.tell(Event::Committed { failed: Vec::new() }),
                _ => {}
            }
        }
    }

    /// Returns whether the bridge goes on with that producer.
    fn open(&mut self, last_sequence_id: Option<u64>) -> bool {
        let name = String::new();
        let opened =
            Opened { id: 1, name, max_frame_bytes: 1 << 20, last_sequence_id, read_back: None };
        self.tell(Event::Opened(self.producer, opened));
        self.bridge.is_running(self.partition)
    }

    fn store(&mut self, offset: i64) {
        assert_eq!(self.bridge.admit(self.partition, offset, None), Admission::Take);
        let (key, payload, properties) = (Key::Absent, Some(&b"v"[..]), &Properties::default());
        let mut message = Message { key, payload, properties, event_time_ms: None, schema: None };
        self.bridge.offer(self.partition, Output::Target, &mut message).unwrap();
        self.bridge.advance(self.partition);
        self.tell(Event::Receipt(self.producer, Receipt::Stored(offset as u64 + 1)));
    }
}

#[test]
fn a_broker_that_reports_less_than_it_has_confirmed_is_asked_again_for_a_while() {
    let mut lane = OneLane::new();
    assert!(lane.open(None));
    lane.store(0);
    assert!(lane.open(Some(1)), "deduplication is proved");
    lane.store(1);

    lane.tell(Event::Failed(lane.producer, Failure::Closed));
    assert_eq!([None, Some(1), Some(2)].map(|id| lane.open(id)), [false, false, true]);

    lane.tell(Event::Failed(lane.producer, Failure::Closed));
    assert!((0..10).any(|_| lane.open(None)), "a topic that was made anew has forgotten for good");
}
