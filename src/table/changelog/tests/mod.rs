mod debezium;
mod model;

use serde_json::{Value as Json, json};

use crate::convert::format::Format;
use crate::table::testing::{Input, Log, Payload, Rig, record};
use crate::table::{ChangelogProducer, ChangelogSettings, Envelope, OperatorSettings};

const NOTHING: [&str; 0] = [];

fn rig(format: Format, change: impl FnOnce(&mut ChangelogSettings)) -> Rig {
    let mut settings = ChangelogSettings::default();
    change(&mut settings);
    Rig::new(OperatorSettings::Changelog(settings), Format::String, format)
}

fn row(key: &str, text: impl ToString) -> Input {
    Input::of(0, key, Payload::text(text))
}

fn avro(schema: &Json, value: Json) -> Input {
    Input::of(0, "k", Payload::avro(schema, &value))
}

fn tombstone(key: &str) -> Input {
    Input::of(0, key, None)
}

fn names(names: &str) -> Vec<String> {
    names.split(' ').map(String::from).collect()
}

#[test]
fn a_retraction_takes_only_the_preserved_fields_that_the_incoming_row_has() {
    let mut rig = rig(Format::Json, |it| it.preserve_on_retract = names("a b c"));
    rig.lines(&row("k", r#"{"a":1,"b":1,"v":1}"#));
    assert_eq!(
        rig.lines(&row("k", r#"{"b":null,"c":2}"#))[0],
        r#"k -U {"a":1,"b":null,"c":2,"v":1}"#
    );
    assert_eq!(rig.lines(&tombstone("k")), [r#"k -D {"b":null,"c":2}"#]);
}

#[test]
fn a_preserved_field_that_is_new_moves_the_retraction_to_the_new_schema() {
    let old = record("Row", &[("v", json!("int"))]);
    let new = record(
        "Row",
        &[("at", json!("long")), ("v", json!("long")), ("w", json!(["null", "int"]))],
    );
    let unfit = record("Row", &[("other", json!("int")), ("at", json!("string"))]);
    let mut rig = rig(Format::Avro, |it| it.preserve_on_retract = names("at"));
    rig.lines(&avro(&old, json!({"v": 1})));
    assert_eq!(rig.lines(&avro(&unfit, json!({"other": 1, "at": "noon"}))), ["invalid_row"]);
    assert_eq!(
        rig.lines(&avro(&new, json!({"at": 9, "v": 2, "w": 3}))),
        [r#"k -U {"at":9,"v":1,"w":null}"#, r#"k +U {"at":9,"v":2,"w":3}"#]
    );
}

#[test]
fn several_key_fields_make_an_array_and_a_tombstone_must_give_them() {
    let mut rig = rig(Format::Json, |it| it.primary_key = names("b a"));
    assert_eq!(rig.lines(&row("x", r#"{"a":1,"b":"\u0041"}"#)), [r#"["A",1] +I {"a":1,"b":"A"}"#]);
    assert_eq!(rig.lines(&tombstone("x")), ["missing_key"]);
    assert_eq!(rig.lines(&tombstone(r#"{"a":1}"#)), ["missing_key"]);
    assert_eq!(rig.lines(&tombstone(r#"{"a":1,"b":"A"}"#)), [r#"["A",1] -D {"a":1,"b":"A"}"#]);
}

#[test]
fn a_bare_kafka_key_stops_standing_for_the_primary_key_once_they_differ() {
    let mut rig = rig(Format::Json, |it| it.primary_key = names("id"));
    rig.lines(&row("1", r#"{"id":1}"#));
    assert_eq!(rig.lines(&tombstone("1")), [r#"1 -D {"id":1}"#]);
    rig.lines(&row("1", r#"{"id":2}"#));
    assert_eq!(rig.lines(&tombstone("2")), ["missing_key"]);
}

#[test]
fn bad_rows_change_nothing() {
    let mut rig = rig(Format::Json, |it| {
        (it.primary_key, it.sequence_fields) = (names("id"), names("seq"));
        it.rowkind_field = Some("op".into());
    });
    rig.lines(&row("1", r#"{"id":1,"op":"+I","seq":1}"#));
    for (text, kind) in [
        (r#"{"op":"+U"}"#, "missing_key"),
        (r#"{"id":null,"op":"+U"}"#, "missing_key"),
        (r#"{"id":1}"#, "unknown_kind"),
        (r#"{"id":1,"op":"U"}"#, "unknown_kind"),
        (r#"{"id":1,"op":3}"#, "unknown_kind"),
        ("[1]", "unknown_kind"),
        (r#"{"id":1,"op":"+U","seq":"2"}"#, "invalid_sequence"),
        (r#"{"id":2,"op":"+U","seq":[2]}"#, "invalid_sequence"),
    ] {
        assert_eq!(rig.lines(&row("1", text)), [kind], "{text}");
    }
}

#[test]
fn avro_that_is_cut_short_or_too_long_is_bad() {
    let schema = record("Row", &[("s", json!("string")), ("n", json!(["null", "long"]))]);
    let whole = Payload::avro(&schema, &json!({"s": "abc", "n": 1000}));
    let mut rig = rig(Format::Avro, |_| {});
    for length in (0..whole.bytes.len() + 2).filter(|&length| length != whole.bytes.len()) {
        let mut other = whole.clone();
        other.bytes.resize(length, 0);
        assert_eq!(rig.lines(&Input::of(0, "k", other)), ["invalid_row"]);
    }
}

#[test]
fn long_keys_stay_apart() {
    let mut rig = rig(Format::Json, |_| {});
    for key in [254, 255, 256, 70_000, 70_001].map(|length| "k".repeat(length)) {
        assert_eq!(rig.lines(&row(&key, 1)), [format!("{key} +I 1")]);
        assert_eq!(rig.lines(&row(&key, 2)).len(), 2);
    }
}

fn event(op: &str, before: Json, after: Json) -> Json {
    json!({"before": before, "after": after, "op": op, "source": {"ts_ms": 77}})
}

#[test]
fn debezium_events_are_read_bare_wrapped_and_in_avro() {
    let image = json!(["null", record("Value", &[("id", json!("int")), ("v", json!("string"))])]);
    let source = record("Source", &[("ts_ms", json!("long"))]);
    let fields = [
        ("before", image),
        ("after", json!(["null", "Value"])),
        ("op", json!("string")),
        ("source", source),
    ];
    let envelope = record("Envelope", &fields);
    let spellings: [(Format, &dyn Fn(Json) -> Input); 3] = [
        (Format::Json, &|event| row("k", event)),
        (Format::Json, &|event| row("k", json!({"schema": {}, "payload": event}))),
        (Format::Avro, &|event| avro(&envelope, event)),
    ];
    let (a, b) = (json!({"id": 1, "v": "a"}), json!({"id": 1, "v": "b"}));
    for (format, spell) in spellings {
        let mut rig = rig(format, |it| it.envelope = Envelope::Debezium);
        let created = rig.push(&spell(event("r", Json::Null, a.clone()))).unwrap();
        assert_eq!((created[0].value.as_ref(), created[0].time_ms), (Some(&a), 77));
        let updated = rig.lines(&spell(event("u", Json::Null, b.clone())));
        assert_eq!(updated, [format!("k -U {a}"), format!("k +U {b}")]);
        assert_eq!(rig.lines(&tombstone("k")), NOTHING);
        assert_eq!(rig.lines(&spell(event("t", Json::Null, Json::Null))), ["unknown_kind"]);
        assert_eq!(rig.lines(&spell(event("c", Json::Null, Json::Null))), ["invalid_envelope"]);
        assert_eq!(rig.lines(&spell(event("d", Json::Null, Json::Null))), [format!("k -D {b}")]);
    }
}

#[test]
fn placeholders_in_a_debezium_delete_neither_make_it_stale_nor_are_preserved() {
    let mut rig = rig(Format::Json, |it| {
        it.envelope = Envelope::Debezium;
        (it.sequence_fields, it.preserve_on_retract) = (names("v"), names("v"));
    });
    let create = |v: u8| row("k", event("c", Json::Null, json!({"v": v})));
    let delete = |v: u8| row("k", event("d", json!({"v": v}), Json::Null));
    rig.lines(&create(5));
    assert_eq!(rig.lines(&delete(4)), NOTHING);
    assert_eq!(rig.lines(&delete(0)), [r#"k -D {"v":5}"#]);
    assert_eq!(rig.lines(&create(4)), NOTHING);
}

#[test]
fn keys_of_one_field_differ_by_its_name() {
    let settings = OperatorSettings::Changelog(ChangelogSettings::default());
    let mut by_kafka_key = Rig::new(settings, Format::Json, Format::Json);
    let mut by_field = rig(Format::Json, |it| it.primary_key = names("id"));
    for (key, outputs) in [(r#"{"order":1}"#, 1), (r#"{"bill":1}"#, 1), (r#"{"order": 1}"#, 2)] {
        let input = row(key, format!(r#"{{"id":{key}}}"#));
        assert_eq!([by_kafka_key.lines(&input).len(), by_field.lines(&input).len()], [outputs; 2]);
    }
}

#[test]
fn with_no_state_a_debezium_update_needs_its_before() {
    let mut rig = rig(Format::Json, |it| {
        (it.envelope, it.producer) = (Envelope::Debezium, ChangelogProducer::Input);
        it.primary_key = names("id");
    });
    let update = |before| row("k", event("u", before, json!({"id": 2})));
    assert_eq!(rig.lines(&update(json!({"id": 1}))), [r#"1 -U {"id":1}"#, r#"2 +U {"id":2}"#]);
    assert_eq!(rig.lines(&update(Json::Null)), ["invalid_envelope"]);
}

/// The sample holds the Avro row {seq: 5, v: "old"} of key 1, and a delete of key 2 at sequence 7.
#[test]
fn reads_state_of_format_1() {
    let log = Log::from_sample(include_str!("format-1.sample"));
    let mut rig = rig(Format::Avro, |it| it.sequence_fields = names("seq")).with_log(log);
    let schema = record("Row", &[("seq", json!("long"))]);
    let row = |key, seq: u8| Input::of(0, key, Payload::avro(&schema, &json!({"seq": seq})));
    assert_eq!(rig.lines(&row("1", 4)), NOTHING);
    assert_eq!(rig.lines(&row("1", 6)), [r#"1 -U {"seq":5,"v":"old"}"#, r#"1 +U {"seq":6}"#]);
    assert_eq!(rig.lines(&row("2", 6)), NOTHING);
    assert_eq!(rig.lines(&row("2", 7)), [r#"2 +I {"seq":7}"#]);
}

#[test]
fn writes_state_of_format_1() {
    let mut rig = rig(Format::Avro, |it| it.sequence_fields = names("seq"));
    let schema = record("Row", &[("seq", json!("long")), ("v", json!("string"))]);
    let row = |seq: u8| Payload::avro(&schema, &json!({"seq": seq, "v": "old"}));
    for input in [Input::of(0, "1", row(5)), Input::of(0, "2", row(7)), tombstone("2")] {
        rig.push(&input).unwrap();
    }
    assert_eq!(rig.log, Log::from_sample(include_str!("format-1.sample")));
}

#[test]
fn writes_a_json_row_and_the_mark_of_differing_keys_in_format_1() {
    let mut rig = rig(Format::Json, |it| it.primary_key = names("id"));
    rig.push(&row("k", r#"{"id": 1}"#)).unwrap();
    let expected: [(&[u8], &[u8]); 2] = [(b"r\0\x011", b"\x01\0\0{\"id\": 1}"), (b"zk", b"\x01")];
    assert_eq!(rig.log.0, expected.map(|(key, value)| (key.to_vec(), value.to_vec())).into());
}

#[test]
fn a_row_keeps_its_wrapped_key_through_a_delete_that_is_ignored() {
    let key =
        |kind: &str| json!({"schema": {"type": kind, "optional": false}, "payload": 7}).to_string();
    let mut rig = rig(Format::Json, |it| it.ignore_delete = true);
    rig.lines(&row(&key("int32"), r#"{"v":1}"#));
    assert_eq!(rig.lines(&tombstone(&key("int32"))), NOTHING);
    let update = rig.lines(&row(&key("int64"), r#"{"v":2}"#));
    assert!(update[0].ends_with(r#"-U {"v":1}"#), "{update:?}");
}
