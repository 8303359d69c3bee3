//! Which partition a key belongs to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    Key(KeyHash),
    Partition,
}

impl Routing {
    /// Which of a target's `partitions`, at least 1, a message goes to.
    #[inline]
    pub fn partition_of(self, key: Key<'_>, kafka_partition: i32, partitions: u32) -> u32 {
        match (self, key.text()) {
            _ if partitions <= 1 => 0,
            (Self::Key(hash), Some(key)) => hash.of(key) % partitions,
            _ => kafka_partition.unsigned_abs() % partitions,
        }
    }
}

// Pulsar's clients do not agree on one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyHash {
    #[default]
    Murmur3,
    Java,
    Go,
    Boost,
}

impl KeyHash {
    /// A binary key is hashed as its base64 text.
    #[inline]
    pub fn of(self, key: &str) -> u32 {
        const POSITIVE: u32 = 0x7fff_ffff;
        let step = |hash: u32, unit: u32| hash.wrapping_mul(31).wrapping_add(unit);
        match self {
            Self::Murmur3 => murmur3::murmur3_32_of_slice(key.as_bytes(), 0) & POSITIVE,
            Self::Java => key.encode_utf16().map(u32::from).fold(0, step) & POSITIVE,
            // Go's client means to be Java's, but takes bytes and keeps the top bit.
            Self::Go => key.bytes().map(u32::from).fold(0, step),
            Self::Boost => boost(key.as_bytes()) as u32 & POSITIVE,
        }
    }
}

/// `boost::hash<std::string>` on a 64-bit machine, since Boost 1.82.
fn boost(bytes: &[u8]) -> u64 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |number: u64| {
        let product = u128::from(number) * u128::from(GOLDEN.wrapping_mul(GOLDEN));
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = bytes.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let mut salt = mix(GOLDEN);
    let mut hash = salt ^ bytes.len() as u64;
    for word in words.iter().chain([&last]) {
        salt = salt.wrapping_add(GOLDEN);
        hash ^= mix(u64::from_le_bytes(*word).wrapping_add(salt));
    }
    mix(hash.wrapping_add(salt))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are of `JavaStringHash` in pulsar-client-go 0.21.0.
    #[test]
    fn hashes_as_the_go_client_does() {
        let keys = ["key1", "customer-123456", "Zürich", "日本語", "😀"];
        assert_eq!(
            keys.map(|key| KeyHash::Go.of(key)),
            [3288498, 2452945714, 4030759311, 622067898, 7307479]
        );
    }

    #[test]
    fn hashes_as_pulsar_io_does() {
        for (key, hash) in [("k1", 2110152746), ("key1", 462881061), ("AAAACg==", 1866529007)] {
            assert_eq!(KeyHash::Murmur3.of(key), hash);
            assert_eq!(
                Routing::Key(KeyHash::Murmur3).partition_of(Key::Text(key), 0, 12),
                hash % 12
            );
        }
    }
}
