//! A partition's place, as it is kept in the metadata of its Kafka commit.

use std::collections::HashMap;
use std::fmt;

/// Part of a producer's name. A new one makes the broker forget what was sent before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{_0:016x}")]
pub struct Generation(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The next offset to read.
    pub offset: i64,
    pub generation: Generation,
    pub topic_id: u128,
    /// Of the records being sent.
    pub leader_epoch: Option<i32>,
    /// The count that keys are routed by.
    pub pulsar_partitions: u32,
    /// Of all settings that decide a record's lane and sequence id.
    pub fingerprint: u64,
    /// Nothing from this offset on was ever sent. Only an owner's last commit can say so.
    pub unsent_from: Option<i64>,
    /// A lane may have had several frames in flight, so its last sequence id may hide a hole.
    pub is_pipelined: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "its commit metadata is of format {0}, from a later release. Run that release, or reset the group's offsets"
)]
pub struct LaterFormat(u32);

const PREFIX: &str = "kafka2pulsar/";
/// A release passes over fields that it does not know, so adding one needs no new format.
const FORMAT: u32 = 1;

/// The fields of a commit's metadata. There are none in metadata that is not ours.
pub(super) fn fields(metadata: &str) -> Result<HashMap<&str, &str>, LaterFormat> {
    let mut words = metadata.strip_prefix(PREFIX).unwrap_or_default().split(' ');
    match words.next().and_then(|format| format.parse().ok()) {
        Some(FORMAT) => Ok(words.filter_map(|word| word.split_once('=')).collect()),
        Some(later) if later > FORMAT => Err(LaterFormat(later)),
        _ => Ok(HashMap::new()),
    }
}

/// How our metadata begins.
pub(super) fn heading() -> String {
    format!("{PREFIX}{FORMAT}")
}

impl Checkpoint {
    /// `None` for metadata that is not ours.
    pub fn parse(metadata: &str) -> Result<Option<Self>, LaterFormat> {
        Ok(Self::from_fields(&fields(metadata)?))
    }

    /// Adds to a commit's metadata how many bad records come just before its offset, so that a
    /// restart does not pass as many again.
    pub fn note_streak(metadata: &mut String, length: u32) {
        if length > 0 {
            *metadata += &format!(" bad={length}");
        }
    }

    pub fn streak_in(metadata: &str) -> u32 {
        fields(metadata).ok().and_then(|it| it.get("bad")?.parse().ok()).unwrap_or(0)
    }

    fn from_fields(fields: &HashMap<&str, &str>) -> Option<Self> {
        let epoch: i32 = fields.get("epoch")?.parse().ok()?;
        Some(Self {
            offset: fields.get("offset")?.parse().ok()?,
            generation: Generation(u64::from_str_radix(fields.get("generation")?, 16).ok()?),
            topic_id: u128::from_str_radix(fields.get("topic")?, 16).ok()?,
            leader_epoch: (epoch >= 0).then_some(epoch),
            pulsar_partitions: fields.get("partitions")?.parse().ok()?,
            fingerprint: u64::from_str_radix(fields.get("fingerprint")?, 16).ok()?,
            unsent_from: fields.get("unsent").and_then(|offset| offset.parse().ok()),
            is_pipelined: fields.contains_key("pipelined"),
        })
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            offset, generation, topic_id, leader_epoch, pulsar_partitions, fingerprint, ..
        } = self;
        let epoch = leader_epoch.unwrap_or(-1);
        write!(
            f,
            "{PREFIX}{FORMAT} offset={offset} generation={generation} topic={topic_id:032x} \
             epoch={epoch} partitions={pulsar_partitions} fingerprint={fingerprint:016x}"
        )?;
        self.unsent_from.map_or(Ok(()), |offset| write!(f, " unsent={offset}"))?;
        f.write_str(if self.is_pipelined { " pipelined=true" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = "kafka2pulsar/1 offset=42 generation=00000000000000ab \
        topic=000000000000000100000000000000cd epoch=3 partitions=16 fingerprint=00000000000000ef \
        unsent=45";

    #[test]
    fn format_1_is_read_and_written() {
        let checkpoint = Checkpoint {
            offset: 42,
            generation: Generation(0xab),
            topic_id: 1 << 64 | 0xcd,
            leader_epoch: Some(3),
            pulsar_partitions: 16,
            fingerprint: 0xef,
            unsent_from: Some(45),
            is_pipelined: false,
        };
        assert_eq!(Checkpoint::parse(FORMAT_1), Ok(Some(checkpoint)));
        assert_eq!(checkpoint.to_string(), FORMAT_1);
        let unread =
            Checkpoint { leader_epoch: None, unsent_from: None, is_pipelined: true, ..checkpoint };
        assert_eq!(Checkpoint::parse(&unread.to_string()), Ok(Some(unread)));
    }

    #[test]
    fn other_metadata_is_not_ours_and_a_later_format_is_refused() {
        for metadata in ["", "1", "AgAAAY", "kafka2pulsar/1 offset=42", "kafka2pulsar/x"] {
            assert_eq!(Checkpoint::parse(metadata), Ok(None), "{metadata}");
        }
        assert_eq!(Checkpoint::parse("kafka2pulsar/2 new"), Err(LaterFormat(2)));
    }
}
