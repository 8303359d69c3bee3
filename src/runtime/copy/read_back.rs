//! Reads a pipelined lane's frames back from Pulsar, and knows where we are allowed to.

use std::time::Duration;

use tracing::warn;

use crate::bridge::ReadBack;
use crate::model::TopicName;
use crate::model::text::shell_word;
use crate::pulsar::reader::{ReadOptions, Session};
use crate::pulsar::{self, ServerError};

/// How far before a lane's oldest frame the next is looked for. Frames that are not committed lie
/// seconds apart, and one that is missed is only sent again.
const LONGEST_GAP: Duration = Duration::from_secs(120);

pub fn try_to_read(
    session: &Session,
    topic: &TopicName,
    partition: &TopicName,
) -> Result<bool, pulsar::Error> {
    match session.read(partition, ReadOptions::default()) {
        Err(error) if is_refusal(&error) => {
            warn!(
                "small batches go to {topic} one at a time, which is slow. To send many at once, \
                 EFFECTIVELY_ONCE must be able to read them back: {error}. Grant the right: \
                 pulsar-admin topics grant-permission --actions produce,consume --role ROLE {}",
                shell_word(topic)
            );
            Ok(false)
        }
        opened => opened.map(|_| true),
    }
}

fn is_refusal(error: &pulsar::Error) -> bool {
    matches!(error, pulsar::Error::Refused(_))
        || matches!(
            error.code(),
            Some(ServerError::AuthorizationError | ServerError::NotAllowedError)
        ) && !error.is_retriable()
}

/// The frames that `partition` holds of the producer `name`, with ids above `above`. Where Pulsar
/// no longer has them or lets us see them, they are left out, and so will be sent again.
pub fn read_back(
    session: &Session,
    partition: &TopicName,
    name: &str,
    above: u64,
) -> Result<ReadBack, pulsar::Error> {
    let mut frames = Vec::new();
    let mut search = || {
        let mut windows = session.read_backwards(partition)?;
        let mut oldest_own_ms = u64::MAX;
        while let Some(mut window) = windows.next_window()? {
            let (mut is_past_all, mut newest_ms) = (false, None);
            while let Some(entry) = window.next_raw()? {
                let it = entry.metadata;
                newest_ms = newest_ms.max(Some(it.publish_time));
                // Only a message's last chunk carries its id.
                if it.producer_name == name && it.chunk_id() + 1 >= it.num_chunks_from_msg() {
                    oldest_own_ms = oldest_own_ms.min(it.publish_time);
                    is_past_all |= it.sequence_id <= above + 1;
                    frames.push(it.sequence_id..=it.highest_sequence_id().max(it.sequence_id));
                }
            }
            let gap = |newest_ms| Duration::from_millis(oldest_own_ms.saturating_sub(newest_ms));
            if is_past_all || !frames.is_empty() && newest_ms.map(gap) > Some(LONGEST_GAP) {
                break;
            }
        }
        Ok(())
    };
    match search() {
        Err(error) if is_refusal(&error) => warn!("cannot read {partition} back: {error}"),
        outcome => outcome?,
    }
    Ok(frames.into_iter().collect())
}
