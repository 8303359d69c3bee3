mod formats;

use std::collections::HashMap;
use std::sync::Arc;

use super::checkpoint::{TABLE_METADATA, TaskCheckpoint};
use super::error::TaskError;
use super::outbox::{OutboxError, Packer, delivered_below};
use super::plan::{Names, Plan};
use super::*;
use crate::bridge::Messages as _;
use crate::config::{Connector, Loader};
use crate::kafka::{Committed, TopicInfo, TopicPartition};
use crate::model::{Key, Message, Properties, Record, Schema, SchemaKind};

const JOIN: &str = "join: {type: left, with: [{topic: right, foreignKey: to}]}";

fn connector(section: &str) -> Connector {
    let configs = "{bootstrapServers: k, groupId: g, topic: left, valueDeserializationClass: json}";
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("table.yaml");
    std::fs::write(&file, format!("topicName: out\nconfigs: {configs}\n{section}")).unwrap();
    let mut loaded =
        Loader { defaults: None, overrides: &[], environment: &|_| None }.load(&[file]);
    assert_eq!(loaded.problems, []);
    loaded.connectors.remove(0).1
}

/// Starts task 0 over topics of one partition, while the group stands at `offset` in each.
fn resume(
    section: &str,
    stored: Option<TaskCheckpoint>,
    topic_id: u128,
    offset: i64,
) -> Result<TaskCheckpoint, String> {
    let connector = connector(section);
    let plan = Plan::of(&connector).unwrap();
    let topics =
        plan.input_topics().into_iter().map(|name| TopicInfo { name, id: topic_id, partitions: 1 });
    let topics: Vec<_> = topics.collect();
    let metadata = if offset < 0 { TABLE_METADATA } else { "" };
    let committed = |at| (at, Committed { offset, metadata: metadata.into() });
    let group: HashMap<TopicPartition, _> =
        topics.iter().flat_map(TopicInfo::each_partition).map(committed).collect();
    TaskCheckpoint::resume(&plan, 0, stored, topics, 9, &group).map_err(TaskError::into_message)
}

fn positions(checkpoint: &TaskCheckpoint) -> Vec<Option<i64>> {
    checkpoint.feeds.iter().map(|feed| feed.cursors.get(&0).map(|it| it.next_offset)).collect()
}

#[test]
fn a_new_join_takes_over_the_groups_offsets_but_reads_a_foreign_table_whole() {
    assert_eq!(positions(&resume(JOIN, None, 1, 5).unwrap()), [None, Some(5)]);
}

#[test]
fn a_change_that_the_state_cannot_follow_names_the_hint() {
    let stored = || resume("changelog: {}", None, 1, 5).ok();
    assert_eq!(resume("changelog: {ignore-delete: true}", stored(), 1, 5).ok(), stored());
    for (outcome, cause) in [
        (resume("changelog: {primary-key: id}", stored(), 1, 5), "as the key"),
        (resume("changelog: {changelog-producer: input}", stored(), 1, 5), "as the operator"),
        (resume(JOIN, stored(), 1, 5), "as the topics"),
        (resume("changelog: {}", stored(), 2, 5), "topic left was re-created"),
        (resume("changelog: {}", stored(), 1, 0), "was reset"),
        (resume("changelog: {}", None, 1, -1), "was emptied or deleted"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.contains(cause) && error.contains("--to earliest"), "{error}");
    }
}

#[test]
fn a_topic_that_gets_its_first_id_is_the_same_topic() {
    for section in ["changelog: {}", "changelog: {changelog-producer: input}"] {
        let mut stored = resume(section, None, 0, 5).unwrap();
        stored.outbox_id = 0;
        assert_eq!(positions(&resume(section, Some(stored), 7, 5).unwrap()), [Some(5)]);
    }
}

#[test]
fn a_changelog_with_no_rows_follows_the_group() {
    let section = "changelog: {changelog-producer: input}";
    let stored = || resume(section, None, 1, 5).ok();
    assert_eq!(positions(&resume(section, stored(), 1, 2).unwrap()), [Some(2)]);
    assert_eq!(positions(&resume(section, stored(), 2, 5).unwrap()), [None]);
    let other = "changelog: {changelog-producer: input, primary-key: id}";
    assert!(resume(other, stored(), 1, 5).unwrap_err().contains("as the key"));
}

#[test]
fn any_group_gives_legal_and_distinct_topic_names() {
    assert_eq!(Names::of("orders").state, "__kafka2pulsar-orders-state");
    assert_ne!(Names::of("a b").state, Names::of("a/b").state);
    let long = Names::of(&"é".repeat(400)).outbox;
    assert!(long.is_ascii() && long.len() <= 249);
}

/// A null key under a schema, a tombstone, and a dead letter.
fn packs() -> Vec<Vec<u8>> {
    let schema = Arc::new(Schema {
        kind: SchemaKind::Json,
        name: "row".into(),
        data: b"{}".into(),
        properties: [("p".into(), "q".into())].into(),
        origin: "a test".into(),
    });
    let mut properties = Properties::default();
    properties.push("é", "1");
    properties.push("empty", "");
    let (payload, event_time_ms, schema) = (Some(&b"row"[..]), Some(7), Some(&schema));
    let row = Message { key: Key::Null, payload, properties: &properties, event_time_ms, schema };
    let mut packer = Packer::new(7);
    packer.push(row, false);
    packer.push(Message { key: Key::Text("k"), payload: None, event_time_ms: None, ..row }, false);
    packer
        .push(Message { key: Key::Base64("/w=="), payload: Some(b""), schema: None, ..row }, true);
    packer.seal();
    packer.take_sealed().collect()
}

fn unpack(pack: &[u8]) -> Result<Vec<String>, OutboxError> {
    let (key, value) = (None, Some(pack));
    let record =
        Record { topic: "t", partition: 0, offset: 0, timestamp: None, key, value, headers: &[] };
    let mut outbox = Outbox::owned_by(7);
    let mut outputs = outbox.read(&record)?;
    let count = outputs.count();
    let describe = |index| {
        let is_dead = outputs.is_dead_letter();
        let Message { key, payload, properties, event_time_ms, schema } = outputs.message(index);
        assert_eq!(properties.iter().count(), 2);
        let (first, schema) = (properties.iter().next().unwrap(), schema.map(|it| &it.name));
        format!(
            "{is_dead} {key:?} {:?} {first:?} {event_time_ms:?} {schema:?}",
            payload.map(<[u8]>::len)
        )
    };
    Ok((0..count).map(describe).collect())
}

const UNPACKED: [&str; 3] = [
    r#"false Null Some(3) ("é", "1") Some(7) Some("row")"#,
    r#"false Text("k") None ("é", "1") None Some("row")"#,
    r#"true Base64("/w==") Some(0) ("é", "1") Some(7) None"#,
];

#[test]
fn packs_give_back_their_messages() {
    assert_eq!(packs().iter().flat_map(|pack| unpack(pack).unwrap()).collect::<Vec<_>>(), UNPACKED);
}

#[test]
fn a_pack_that_is_cut_short_or_of_another_owner_or_version_is_refused() {
    let mut pack = packs().pop().unwrap();
    assert!((11..pack.len()).all(|length| unpack(&pack[..length]).is_err()));
    pack[9] += 1;
    assert!(unpack(&pack).unwrap_err().to_string().contains("its own groupId"));
    pack[0] += 1;
    assert!(unpack(&pack).unwrap_err().to_string().contains("newer version"));
}

#[test]
fn an_outbox_is_trimmed_only_by_the_bridges_commit_for_that_very_topic() {
    let below = |metadata: &str, id| {
        let outbox = TopicInfo { name: "outbox".into(), id, partitions: 1 };
        delivered_below(&Committed { offset: 5, metadata: metadata.into() }, &outbox)
    };
    let ours = "kafka2pulsar/1 offset=5 generation=1 topic=9 epoch=0 partitions=1 fingerprint=1";
    assert_eq!([below(ours, 9), below(ours, 8), below("", 9)], [Some(5), None, None]);
}
