//! Which partition a key belongs to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Key;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    #[default]
    Key,
    Partition,
}

impl Routing {
    /// Which of a target's `partitions`, at least 1, a message goes to.
    #[inline]
    pub fn partition_of(self, key: Key<'_>, kafka_partition: i32, partitions: u32) -> u32 {
        match (self, key.text()) {
            _ if partitions <= 1 => 0,
            (Self::Key, Some(key)) => partition_of_key(key, partitions),
            _ => kafka_partition.unsigned_abs() % partitions,
        }
    }
}

/// The partition that Pulsar IO's Java producer picks. A binary key is hashed as its base64 text.
pub fn partition_of_key(key: &str, partitions: u32) -> u32 {
    (murmur3::murmur3_32_of_slice(key.as_bytes(), 0) & 0x7fff_ffff) % partitions.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_as_java_does() {
        for (key, hash) in [("k1", 2110152746), ("key1", 462881061), ("AAAACg==", 1866529007)] {
            assert_eq!(partition_of_key(key, u32::MAX), hash);
            assert_eq!(partition_of_key(key, 12), hash % 12);
        }
    }
}
