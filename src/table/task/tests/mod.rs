mod formats;

use std::collections::HashMap;
use std::sync::Arc;

use super::checkpoint::TABLE_METADATA;
use super::*;
use crate::convert::format::{Format, Formats};
use crate::model::{
    Committed, ErrorPolicy, Key, Message, Messages, Metadata, Properties, Schema, SchemaKind,
    TopicPartition, TopicTemplate,
};
use crate::table::{
    ChangelogProducer, ChangelogSettings, Envelope, JoinKind, JoinSettings, JoinTable, Names,
    OperatorSettings, RowSettings, TableSettings,
};

/// What sets a table apart from a plain changelog.
pub(super) type Section = &'static [&'static str];
pub(super) const CHANGELOG: Section = &[];
pub(super) const JOIN: Section = &["join"];

pub(super) fn plan(section: Section) -> Plan {
    let has = |word| section.contains(&word);
    let table = |topic: &str, foreign_key: Option<&str>| JoinTable {
        topic: topic.into(),
        alias: topic.into(),
        foreign_key: foreign_key.map(String::from),
        key_format: Format::String,
        value_format: Format::Json,
        envelope: Envelope::None,
    };
    // A placeholder's pattern is slow to compile.
    let rows = RowSettings { placeholder: Vec::new(), ..RowSettings::default() };
    let operator = match has("join") {
        true => OperatorSettings::Join(JoinSettings {
            kind: JoinKind::Left,
            left: table("left", None),
            with: vec![table("right", Some("to"))],
            headers_from: None,
            allows_incomplete: false,
            rows,
        }),
        false => OperatorSettings::Changelog(ChangelogSettings {
            producer: if has("input") {
                ChangelogProducer::Input
            } else {
                ChangelogProducer::Lookup
            },
            primary_key: Vec::from_iter(has("primary-key").then(|| "id".into())),
            envelope: if has("debezium") { Envelope::Debezium } else { Envelope::None },
            ignore_delete: has("ignore-delete"),
            rows,
            ..ChangelogSettings::default()
        }),
    };
    let formats = Formats::new(Format::String, Format::Json);
    let errors = ErrorPolicy::DeadLetter(TopicTemplate::new("letters", None));
    let settings = TableSettings { tasks: 1, operator };
    Plan::new(settings, ("g", &["left".into()]), (&formats, Metadata::default()), errors)
}

/// Starts task 0 over topics of one partition, while the group stands at `offset` in each.
fn resume(
    section: Section,
    stored: Option<TaskCheckpoint>,
    topic_id: u128,
    offset: i64,
) -> Result<TaskCheckpoint, String> {
    let plan = plan(section);
    let topics =
        plan.input_topics().into_iter().map(|name| TopicInfo { name, id: topic_id, partitions: 1 });
    let topics: Vec<_> = topics.collect();
    let metadata = if offset < 0 { TABLE_METADATA } else { "" };
    let committed = |at| (at, Committed { offset, metadata: metadata.into() });
    let group: HashMap<TopicPartition, _> =
        topics.iter().flat_map(TopicInfo::each_partition).map(committed).collect();
    TaskCheckpoint::resume(&plan, 0, stored, topics, 9, &group).map_err(|error| error.to_string())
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
    let stored = || resume(CHANGELOG, None, 1, 5).ok();
    assert_eq!(resume(&["ignore-delete"], stored(), 1, 5).ok(), stored());
    for (outcome, cause) in [
        (resume(&["primary-key"], stored(), 1, 5), "as the key"),
        (resume(&["input"], stored(), 1, 5), "as the operator"),
        (resume(JOIN, stored(), 1, 5), "as the topics"),
        (resume(CHANGELOG, stored(), 2, 5), "topic left was re-created"),
        (resume(CHANGELOG, stored(), 1, 0), "was reset"),
        (resume(CHANGELOG, None, 1, -1), "was emptied or deleted"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.contains(cause) && error.contains("--to earliest"), "{error}");
    }
}

#[test]
fn a_topic_that_gets_its_first_id_is_the_same_topic() {
    for section in [CHANGELOG, &["input"]] {
        let mut stored = resume(section, None, 0, 5).unwrap();
        stored.outbox_id = 0;
        assert_eq!(positions(&resume(section, Some(stored), 7, 5).unwrap()), [Some(5)]);
    }
}

#[test]
fn a_changelog_with_no_rows_follows_the_group() {
    let section = &["input"];
    let stored = || resume(section, None, 1, 5).ok();
    assert_eq!(positions(&resume(section, stored(), 1, 2).unwrap()), [Some(2)]);
    assert_eq!(positions(&resume(section, stored(), 2, 5).unwrap()), [None]);
    let other = &["input", "primary-key"];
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

fn unpack(pack: &[u8]) -> Result<Vec<String>, String> {
    let (key, value) = (None, Some(pack));
    let record =
        Record { topic: "t", partition: 0, offset: 0, timestamp: None, key, value, headers: &[] };
    let mut outbox = Outbox::new(7);
    let mut outputs = outbox.read(&record)?;
    let count = outputs.len();
    let describe = |index| {
        let is_dead = outputs.is_dead_letter;
        let Message { key, payload, properties, event_time_ms, schema } = outputs.get(index);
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
    assert!(unpack(&pack).unwrap_err().contains("its own groupId"));
    pack[0] += 1;
    assert!(unpack(&pack).unwrap_err().contains("newer version"));
}
