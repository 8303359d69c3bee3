//! How far a sink has come in one Pulsar partition, as it is stored in Kafka.

use pulsar::proto::MessageMetadata;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::wire::{MessageId, Position};

const VERSION: u32 = 1;

/// Tells an entry from one at the same position of another topic or cluster. It is stored, so what
/// is hashed must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof(u64);

impl Proof {
    pub fn of(metadata: &MessageMetadata) -> Self {
        let producer = xxh3_64_with_seed(metadata.producer_name.as_bytes(), metadata.sequence_id);
        // Tools that read JSON keep 53 bits.
        Self(xxh3_64_with_seed(&metadata.publish_time.to_be_bytes(), producer) >> 11)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub position: Position,
    /// How many of that entry's messages are done. `None` is all.
    pub messages: Option<u32>,
    pub proof: Proof,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    ledger: i64,
    entry: i64,
    messages: Option<u32>,
    proof: Proof,
}

impl Checkpoint {
    pub fn covers(&self, id: MessageId) -> bool {
        let is_done = |done| id.index.unwrap_or(0) < done;
        id.position < self.position
            || id.position == self.position && self.messages.is_none_or(is_done)
    }

    pub fn encode(self) -> Vec<u8> {
        let Self { position: Position { ledger, entry }, messages, proof } = self;
        let stored = Stored { version: VERSION, ledger, entry, messages, proof };
        serde_json::to_vec(&stored).expect("numbers can be written")
    }

    /// The error completes "the position ...".
    pub fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        let value: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        if value["version"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err("was stored by a later release. Run that one");
        }
        let Stored { ledger, entry, messages, proof, .. } =
            serde_json::from_value(value).map_err(|_| "is not one that a sink stores")?;
        Ok(Self { position: Position { ledger, entry }, messages, proof })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_and_a_later_one_is_refused() {
        let metadata = MessageMetadata {
            producer_name: "p".into(),
            sequence_id: 3,
            publish_time: 1_700_000_000_000,
            ..Default::default()
        };
        let position = Position { ledger: 7, entry: 9 };
        let checkpoint = Checkpoint { position, messages: Some(2), proof: Proof::of(&metadata) };
        let text = r#"{"version":1,"ledger":7,"entry":9,"messages":2,"proof":8048036266529439}"#;

        assert_eq!(String::from_utf8(checkpoint.encode()).unwrap(), text);
        assert_eq!(Checkpoint::decode(text.as_bytes()), Ok(checkpoint));
        assert!(Checkpoint::decode(br#"{"version":2}"#).unwrap_err().contains("later release"));
    }
}
