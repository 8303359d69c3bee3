//! What releases leave in Kafka and on disk. A failure here calls for a new version of the format,
//! never for a new sample.

use std::time::Duration;

use super::*;
use crate::model::Position;
use crate::table::task::replay::StorePosition;
use crate::table::testing::Log;
use crate::table::{StateKey, Store};

const CHECKPOINTS: [(Section, &str); 2] = [
    (JOIN, include_str!("join-checkpoint-1.sample")),
    (&["primary-key"], include_str!("changelog-checkpoint-1.sample")),
];

#[test]
fn writes_and_reads_an_outbox_of_format_1() {
    let Log(sample) = Log::from_sample(include_str!("outbox-1.sample"));
    assert_eq!(
        sample.values().flat_map(|pack| unpack(pack).unwrap()).collect::<Vec<_>>(),
        UNPACKED
    );
    assert_eq!(packs(), Vec::from_iter(sample.into_values()));
}

#[test]
fn writes_a_message_with_nothing_in_it_in_format_1() {
    let (key, properties) = (Key::Absent, &Properties::default());
    let mut packer = Packer::new(7);
    packer
        .push(Message { key, payload: None, properties, event_time_ms: None, schema: None }, false);
    packer.seal();
    let pack = [[1, 0].as_slice(), &7_u64.to_be_bytes(), &[1, 0, 0, 0, 0, 0, 0]].concat();
    assert_eq!(Vec::from_iter(packer.take_sealed()), [pack]);
}

#[test]
fn writes_and_reads_checkpoints_of_format_1() {
    for (section, sample) in CHECKPOINTS {
        let (sample, checkpoint) = (Log::from_sample(sample), resume(section, None, 1, 5).unwrap());
        let stored = TaskCheckpoint::load(&sample.replay_into(Store::default())).unwrap();
        assert_eq!(stored.as_ref(), Some(&checkpoint));

        let (mut store, mut written) = (Store::default(), Log::default());
        checkpoint.save(&mut store);
        written.append(&mut store);
        assert_eq!(written, sample);
    }
}

#[test]
fn epochs_and_the_outboxs_end_follow_all_that_the_first_release_reads() {
    let (section, sample) = CHECKPOINTS[0];
    let first = Log::from_sample(sample).replay_into(Store::default());
    let bytes =
        |store: &Store| store.get(&StateKey::checkpoint()).unwrap().unwrap().reader().0.to_vec();
    let mut checkpoint = resume(section, None, 1, 5).unwrap();
    checkpoint.outbox_end = 9;
    let cursor = checkpoint.feeds[1].cursors.get_mut(&0).unwrap();
    cursor.last_record = Some(Position { offset: 4, leader_epoch: Some(3) });
    let mut store = Store::default();
    checkpoint.save(&mut store);
    assert_eq!(bytes(&store), [bytes(&first), vec![18, 2, 6]].concat());
    assert_eq!(TaskCheckpoint::load(&store).unwrap(), Some(checkpoint));
}

#[test]
fn state_of_a_later_format_stops_the_task_and_says_so() {
    let malformed = Store::default().replay(&StateKey::checkpoint(), Some(&[2])).unwrap_err();
    assert!(TaskError::from(malformed).to_string().contains("newer version"));
}

#[test]
fn offsets_mirrored_in_any_format_show_that_state_is_missing() {
    assert_eq!(TABLE_METADATA, "kafka2pulsar-table:1");
    let topic = TopicInfo { name: "left".into(), id: 1, partitions: 1 };
    let later = Committed { offset: 5, metadata: "kafka2pulsar-table:2".into() };
    let group = topic.each_partition().map(|at| (at, later.clone())).collect();
    let resumed = TaskCheckpoint::resume(&plan(CHANGELOG), 0, None, vec![topic], 9, &group);
    assert!(resumed.unwrap_err().to_string().contains("was emptied or deleted"));
}

#[test]
fn writes_and_reads_a_local_stores_place_in_format_1() {
    let place =
        StorePosition { topic_id: 7, position: 100.into(), complete_at: Duration::from_secs(300) };
    let mut store = Store::default();
    place.save(&mut store).unwrap();
    let bytes = [7_u128.to_be_bytes().as_slice(), &[0xc8, 1], &[0xac, 2]].concat();
    assert_eq!(store.get(&StateKey::place()).unwrap().unwrap().reader().0, bytes);
    assert_eq!(StorePosition::load(&store).unwrap(), Some(place));

    let place =
        StorePosition { position: Position { offset: 100, leader_epoch: Some(3) }, ..place };
    place.save(&mut store).unwrap();
    assert_eq!(
        store.get(&StateKey::place()).unwrap().unwrap().reader().0,
        [bytes, vec![6]].concat()
    );
    assert_eq!(StorePosition::load(&store).unwrap(), Some(place));
}

#[test]
fn the_settings_that_own_an_outbox_keep_their_words_and_their_hash() {
    let debezium: Section = &["input", "debezium"];
    for (section, words, mark) in [
        (CHANGELOG, "left\nlookup\nthe Kafka key, as string\njson\nnone", 0x9483_d93e_54fa_f683),
        (debezium, "left\ninput\nthe Kafka key, as string\njson\ndebezium", 0x574a_0d64_264c_7473),
    ] {
        let plan = plan(section);
        let values: Vec<_> = plan.fingerprint().into_iter().map(|(_, value)| value).collect();
        assert_eq!((&*values.join("\n"), plan.owner_id()), (words, mark));
    }
}

#[test]
fn topics_groups_and_transactional_ids_keep_their_names() {
    let names = Names::of("a b");
    assert_eq!(names.state, "__kafka2pulsar-a-b-8044f8a624582c4c-state");
    assert_eq!(names.outbox, "__kafka2pulsar-a-b-8044f8a624582c4c-outbox");
    assert_eq!(names.transactional_id(3), "__kafka2pulsar-a-b-8044f8a624582c4c-task-3");
    assert_eq!(names.outbox_group, "a b-outbox");
}
