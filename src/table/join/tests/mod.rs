mod model;
mod upgrade;

use serde_json::json;

use super::PAGE_ROWS;
use crate::convert::format::Format;
use crate::table::testing::{Input, Log, Payload, Rig, lines, record};
use crate::table::{Envelope, JoinKind, JoinSettings, JoinTable, OperatorSettings};

/// The tables are named l, r, q and p, so their order is not that of their names.
fn settings(kind: JoinKind, foreign_keys: &[Option<&str>], format: Format) -> JoinSettings {
    let table = |alias: &str, foreign_key: Option<&str>| JoinTable {
        topic: alias.into(),
        alias: alias.into(),
        foreign_key: foreign_key.map(String::from),
        key_format: Format::String,
        value_format: format,
        envelope: Envelope::None,
    };
    let with = ["r", "q", "p"].into_iter().zip(foreign_keys).map(|(name, key)| table(name, *key));
    JoinSettings {
        kind,
        left: table("l", None),
        with: with.collect(),
        headers_from: None,
        allows_incomplete: false,
        rows: Default::default(),
    }
}

fn rig(settings: JoinSettings) -> Rig {
    let JoinTable { key_format, value_format, .. } = settings.left;
    Rig::new(OperatorSettings::Join(settings), key_format, value_format)
}

fn row(table: usize, key: &str, text: impl ToString) -> Input {
    Input::of(table, key, Payload::text(text))
}

/// `L` and `R` write a row of one key, and `l` and `r` delete it. The last step emits a result
/// (`v`), a tombstone (`T`) or nothing (`-`), under each kind in turn.
fn check_cases(foreign_key: Option<&str>, kinds: &[JoinKind], cases: &[(&str, &str)]) {
    for (steps, outcomes) in cases {
        for (&kind, outcome) in kinds.iter().zip(outcomes.chars()) {
            let mut rig = rig(settings(kind, &[foreign_key], Format::Json));
            let mut last = Vec::new();
            for step in steps.chars() {
                let value = step.is_uppercase().then(|| Payload::text(r#"{"to":"k"}"#));
                last = rig.push(&Input::of("Rr".contains(step).into(), "k", value)).unwrap();
            }
            let found: String =
                last.iter().map(|it| it.value.as_ref().map_or('T', |_| 'v')).collect();
            assert_eq!(found, outcome.to_string().replace('-', ""), "{kind:?} after {steps}");
        }
    }
}

#[test]
fn key_joins_emit_what_kafka_streams_does() {
    let kinds = [JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Full];
    let written = [("LR", "vvvv"), ("RL", "vvvv"), ("L", "-v-v"), ("R", "--vv"), ("LL", "-v-v")];
    let beside_a_row = [("LRl", "TTvv"), ("Rl", "TTvv"), ("LRr", "TvTv"), ("Lr", "TvTv")];
    let alone = [("Ll", "-T-T"), ("Rr", "--TT"), ("l", "----"), ("r", "----")];
    check_cases(None, &kinds, &[&written[..], &beside_a_row, &alone].concat());
}

#[test]
fn foreign_key_joins_emit_what_kafka_streams_does() {
    let left = [("L", "-v"), ("LL", "Tv"), ("RL", "vv"), ("Ll", "TT"), ("Rl", "--")];
    let right = [("LR", "vv"), ("LRr", "Tv"), ("R", "--"), ("LlR", "--")];
    check_cases(Some("to"), &[JoinKind::Inner, JoinKind::Left], &[&left[..], &right].concat());
}

#[test]
fn keys_meet_as_text() {
    let struct_key = Payload::avro(&record("Key", &[("id", json!("int"))]), &json!({"id": 42}));
    for (format, key) in [
        (Format::String, Payload::text(42)),
        (Format::Json, Payload::text(r#" "42" "#)),
        (Format::Json, Payload::text(r#"{"id": 42}"#)),
        (Format::String, Payload::text(r#"{"id": 42}"#)),
        (Format::String, Payload::text("Struct{id=42}")),
        (Format::Json, Payload::text(r#"{"schema":{"type":"int32"},"payload":42}"#)),
        (Format::Long, Payload { bytes: 42_i64.to_be_bytes().into(), schema: None }),
        (Format::Avro, struct_key),
    ] {
        let mut settings = settings(JoinKind::Inner, &[Some("to")], Format::Json);
        (settings.with[0].key_format, settings.with[0].value_format) = (format, Format::String);
        let mut rig = rig(settings);
        rig.lines(&Input { key: Some(key), ..row(1, "", "a \"b\"") });
        for to in ["42", "\"42\""] {
            let expected = format!(r#"k {{"l":{{"to":{to}}},"r":"a \"b\""}}"#);
            assert_eq!(rig.lines(&row(0, "k", format!(r#"{{"to":{to}}}"#))), [expected]);
        }
    }
}

#[test]
fn a_result_whose_key_changes_spelling_ends_under_the_old_one() {
    let mut settings = settings(JoinKind::Full, &[None], Format::Json);
    (settings.left.key_format, settings.with[0].key_format) = (Format::Json, Format::Json);
    let mut rig = rig(settings);
    rig.lines(&row(1, "\"1\"", 7));
    assert_eq!(rig.lines(&row(0, "1", 8)), ["\"1\" tombstone", r#"1 {"l":8,"r":7}"#]);
}

#[test]
fn an_avro_placeholder_gives_way_to_the_stored_value() {
    let schema = record("Row", &[("to", json!("string")), ("n", json!("int"))]);
    let left = |to, n: u8| Input::of(0, "k", Payload::avro(&schema, &json!({"to": to, "n": n})));
    for right_format in [Format::Avro, Format::Json] {
        let mut settings = settings(JoinKind::Left, &[Some("to")], Format::Avro);
        settings.with[0].value_format = right_format;
        let mut rig = rig(settings);
        let update = left("__debezium_unavailable_value", 2);
        assert_eq!(rig.lines(&update), ["invalid_row"]);
        rig.lines(&left("a", 1));
        assert!(rig.lines(&update)[0].starts_with(r#"k {"l":{"n":2,"to":"a"}"#));
    }
}

#[test]
fn a_row_whose_database_key_changes_keeps_its_large_values() {
    let [created, deleted, inserted] = crate::table::testing::key_change();
    for order in [[&deleted, &inserted], [&inserted, &deleted]] {
        let mut settings = settings(JoinKind::Left, &[Some("code")], Format::Json);
        settings.left.envelope = Envelope::Debezium;
        let mut rig = rig(settings);
        rig.lines(&created);
        let mut lines = order.map(|input| rig.lines(input)).concat();
        lines.sort();
        let result = r#"{"id":2} {"l":{"bio":"long","code":"a","id":2},"r":null}"#;
        assert_eq!(lines, [r#"{"id":1} tombstone"#, result]);
    }
}

#[test]
fn bad_rows_change_nothing() {
    let mut rig = rig(settings(JoinKind::Left, &[Some("to")], Format::Json));
    for table in 0..2 {
        assert_eq!(rig.lines(&Input { key: None, ..row(table, "", 1) }), ["missing_key"]);
        assert_eq!(rig.lines(&row(table, "k", r#"{"a":1,"a":2}"#)), ["invalid_json"]);
    }
}

#[test]
fn a_change_to_many_results_comes_a_page_at_a_time_and_leaves_nothing_behind() {
    let mut rig = rig(settings(JoinKind::Inner, &[Some("to")], Format::Json));
    let keys: Vec<_> = (0..PAGE_ROWS * 4).map(|key| key.to_string()).collect();
    keys.iter().for_each(|key| _ = rig.lines(&row(0, key, r#"{"to":1}"#)));
    assert_eq!(rig.start(&row(1, "1", 0)).unwrap().len(), PAGE_ROWS);
    assert_eq!(rig.finish().len(), PAGE_ROWS * 3);
    rig.lines(&Input::of(1, "1", None));
    keys.iter().for_each(|key| _ = rig.lines(&Input::of(0, key, None)));
    assert_eq!(rig.log.without_notes(), Log::default());
}

/// The sample holds the Avro left rows a to e, which all refer to 1 and have the header h=left. The
/// right row 1 came at offset 9 and time 50, and has reached a, b and c.
#[test]
fn reads_state_of_format_1() {
    let log = Log::from_sample(include_str!("format-1.sample"));
    let mut rig = rig(settings(JoinKind::Left, &[Some("to")], Format::Avro)).with_log(log);
    let rest = rig.finish();
    let result = |key| format!(r#"{key} {{"l":{{"to":1}},"r":{{"name":"one"}}}}"#);
    assert_eq!(lines(&rest), ["d", "e"].map(result));
    assert_eq!((rest[0].offset, rest[0].time_ms), (9, 50));
    assert_eq!(rest[0].headers, [("h".into(), Some("left".into()))]);
    assert_eq!(rig.lines(&Input::of(1, "1", None))[0], r#"a {"l":{"to":1},"r":null}"#);
}

#[test]
fn writes_state_of_format_1() {
    let mut rig = rig(settings(JoinKind::Left, &[Some("to")], Format::Avro));
    let left = Payload::avro(&record("Left", &[("to", json!("int"))]), &json!({"to": 1}));
    for key in ["a", "b", "c", "d", "e"] {
        let headers = vec![("h".into(), Some("left".into()))];
        rig.push(&Input { headers, ..Input::of(0, key, left.clone()) }).unwrap();
    }
    let right =
        Payload::avro(&record("Right", &[("name", json!("string"))]), &json!({"name": "one"}));
    let headers = vec![("r".into(), None)];
    rig.start(&Input { headers, time_ms: 50, offset: 9, ..Input::of(1, "1", right) }).unwrap();
    assert_eq!(rig.log.without_notes(), Log::from_sample(include_str!("format-1.sample")));
}

#[test]
fn a_left_row_is_deleted_after_the_schema_in_its_key_has_changed() {
    let [narrow, wide] =
        ["int32", "int64"].map(|it| format!(r#"{{"schema":{{"type":"{it}"}},"payload":7}}"#));
    let mut rig = rig(settings(JoinKind::Left, &[Some("f")], Format::Json));
    rig.lines(&row(0, &narrow, "{}"));
    assert_eq!(rig.lines(&Input::of(0, &wide, None)), [format!("{narrow} tombstone")]);
}
