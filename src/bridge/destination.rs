//! Which Pulsar topic, on which cluster, a commit's offset was copied to. It follows the
//! [`Checkpoint`] in the commit's metadata.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use super::Checkpoint;
use super::checkpoint::{fields, heading};

/// More would not fit the 256 bytes that some brokers allow a commit's metadata.
const MAX_ADDRESSES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The commit is another program's, or of a release that stored only a fingerprint.
    Unrecorded,
    /// The operator has set the offset, for whatever target the file names.
    Any,
    /// Pulsar gives a cluster no id, so it is known by the addresses that it was reached at.
    /// `was_written` tells a topic that was deleted from one that never got a message.
    Known { topic: u64, addresses: Vec<u32>, was_written: bool },
}

impl Destination {
    pub fn new<'a>(
        topic: &str,
        addresses: impl IntoIterator<Item = &'a String>,
        was_written: bool,
    ) -> Self {
        let mut hashes = Vec::new();
        for hash in addresses.into_iter().map(|it| xxh3_64(it.to_lowercase().as_bytes()) as u32) {
            if !hashes.contains(&hash) {
                hashes.push(hash);
            }
        }
        Self::Known { topic: xxh3_64(topic.as_bytes()), addresses: hashes, was_written }
    }

    pub fn parse(metadata: &str) -> Self {
        let fields = fields(metadata).unwrap_or_default();
        let known = |topic| {
            let addresses = fields.get("cluster")?.split(',');
            let addresses = addresses.filter_map(|it| u32::from_str_radix(it, 16).ok()).collect();
            let was_written = fields.contains_key("sent");
            Some(Self::Known {
                topic: u64::from_str_radix(topic, 16).ok()?,
                addresses,
                was_written,
            })
        };
        match fields.get("target").copied() {
            Some("any") => Self::Any,
            topic => topic.and_then(known).unwrap_or(Self::Unrecorded),
        }
    }

    /// The whole metadata of a commit.
    pub fn metadata(&self, checkpoint: Option<Checkpoint>) -> String {
        format!("{}{self}", checkpoint.map_or_else(heading, |it| it.to_string()))
    }

    pub fn was_written(&self) -> bool {
        matches!(self, Self::Known { was_written: true, .. })
    }

    pub fn is_other_topic_than(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Known { topic: a, .. }, Self::Known { topic: b, .. }) if a != b)
    }

    pub fn is_other_cluster_than(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Known { addresses: a, .. }, Self::Known { addresses: b, .. }) => {
                !a.iter().any(|address| b.contains(address))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unrecorded => Ok(()),
            Self::Any => f.write_str(" target=any"),
            Self::Known { topic, addresses, was_written } => {
                let addresses = addresses.iter().take(MAX_ADDRESSES).map(|it| format!("{it:08x}"));
                write!(f, " target={topic:016x} cluster={}", Vec::from_iter(addresses).join(","))?;
                f.write_str(if *was_written { " sent=1" } else { "" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::Generation;

    fn at(topic: &str, addresses: &[&str]) -> Destination {
        Destination::new(
            topic,
            &addresses.iter().map(|it| it.to_string()).collect::<Vec<_>>(),
            true,
        )
    }

    #[test]
    fn one_address_in_common_is_the_same_cluster() {
        let stored = Destination::parse(&at("t", &["a:1", "B:1"]).metadata(None));
        assert_eq!(stored, at("t", &["a:1", "b:1"]));
        assert!(!stored.is_other_cluster_than(&at("t", &["c:1", "d:1", "e:1", "b:1"])));
        assert!(stored.is_other_cluster_than(&at("t", &["a:2"])));
        assert!(stored.is_other_topic_than(&at("u", &["a:1"])));
        assert!(!Destination::Any.is_other_topic_than(&stored));
        assert_eq!(Destination::parse("target=any"), Destination::Unrecorded);
    }

    #[test]
    fn the_longest_metadata_fits_a_strict_broker_and_keeps_its_checkpoint() {
        let checkpoint = Checkpoint {
            offset: 1 << 45,
            generation: Generation(1),
            topic_id: 1,
            leader_epoch: Some(100_000),
            pulsar_partitions: 10_000,
            fingerprint: 1,
            unsent_from: Some(1 << 45),
            is_pipelined: false,
        };
        let metadata = at("t", &["a:1", "b:1", "c:1", "d:1"]).metadata(Some(checkpoint));
        assert!(metadata.len() <= 256, "{metadata}");
        assert_eq!(Checkpoint::parse(&metadata), Ok(Some(checkpoint)));
    }
}
