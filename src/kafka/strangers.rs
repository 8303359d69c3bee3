//! Finds members of a group that are not bridges. Each would take records that Pulsar never gets.

use super::{Error, GroupMember, StandaloneConsumer};
use crate::model::TopicPartition;

/// What our clients call themselves, unless the file sets `client.id`.
pub(super) const CLIENT_ID: &str = "kafka2pulsar";

impl StandaloneConsumer {
    /// The other members of this client's group. A broker that cannot list them has none to show.
    pub fn other_members(&self) -> Result<Vec<GroupMember>, Error> {
        let mut members = match self.members(&self.client.group_id) {
            Err(error) if error.is_unsupported() => Vec::new(),
            members => members?,
        };
        let own_id = self.member.as_ref().and_then(|client| client.handle.member_id());
        members.retain(|member| Some(&member.id) != own_id.as_ref());
        Ok(members)
    }

    /// Why a bridge must stay out of this client's group, if one of `members` is no bridge.
    /// `is_commit_ours` gives `None` for a partition that has no commit.
    pub fn stranger_among(
        &self,
        members: &[GroupMember],
        is_commit_ours: impl Fn(&TopicPartition) -> Option<bool>,
    ) -> Option<String> {
        let is_stranger = |it: &&GroupMember| is_stranger(it, &self.client.id, &is_commit_ours);
        let (group, member) = (&self.client.group_id, members.iter().find(is_stranger)?);
        Some(format!(
            "group {group} has a member that is not kafka2pulsar: {member}. Each would get only \
             part of the records. Give the connector a configs.groupId of its own. Or stop that \
             member, and unless it copied to Pulsar, run `kafka2pulsar offsets FILE --to earliest`"
        ))
    }
}

/// Where the file sets `client.id`, the Java connector has the same one, and our other instances
/// may each have their own. Commits then tell them apart.
fn is_stranger(
    member: &GroupMember,
    own_client_id: &str,
    is_commit_ours: impl Fn(&TopicPartition) -> Option<bool>,
) -> bool {
    if member.client_id == CLIENT_ID || own_client_id == CLIENT_ID {
        return member.client_id != CLIENT_ID;
    }
    let commits: Vec<_> = member.partitions.iter().map(is_commit_ours).collect();
    let has_made_none = !commits.is_empty() && !commits.contains(&Some(true));
    commits.contains(&Some(false)) || member.client_id != own_client_id && has_made_none
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_known_by_its_client_id_or_else_by_its_commits() {
        for (theirs, ours, commit, expected) in [
            (CLIENT_ID, CLIENT_ID, Some(false), false),
            (CLIENT_ID, "set", None, false),
            ("rdkafka", CLIENT_ID, Some(true), true),
            ("set", "set", None, false),
            ("set", "set", Some(false), true),
            ("pod-1", "pod-2", Some(true), false),
            ("app", "set", None, true),
        ] {
            let member = GroupMember {
                id: "id".into(),
                client_id: theirs.into(),
                host: "/h".into(),
                instance_id: None,
                partitions: vec![TopicPartition { topic: "t".into(), partition: 0 }],
            };
            assert_eq!(is_stranger(&member, ours, |_| commit), expected, "{theirs} {ours}");
        }
    }
}
