//! Rows and events as Kafka Connect and Debezium write them.

use serde_json::{Value as Json, json};

use super::{NOTHING, avro, event, names, rig, row, tombstone};
use crate::convert::format::Format;
use crate::table::testing::{Input, Rig, record};
use crate::table::{ChangelogProducer, ChangelogSettings, DecimalFormat, Envelope};

const MARKER: &str = "__debezium_unavailable_value";
const NULL: Json = Json::Null;

/// From the `JsonConverter` of Kafka 4.2.2.
const DECIMALS: &str = include_str!("connect-decimals.json");

fn debezium(change: impl FnOnce(&mut ChangelogSettings)) -> Rig {
    rig(Format::Json, |it| {
        it.envelope = Envelope::Debezium;
        change(it);
    })
}

fn keyed(id: u8, op: &str, before: Json, after: Json) -> Input {
    row(&format!(r#"{{"id":{id}}}"#), event(op, before, after))
}

/// A row of the one field `n`, in Connect's wrapper.
fn typed(name: &str, scale: u8, n: Json) -> Input {
    let field = json!({"field": "n", "name": name, "parameters": {"scale": scale.to_string()}});
    row("k", json!({"schema": {"type": "struct", "fields": [field]}, "payload": {"n": n}}))
}

#[test]
fn a_sequence_is_compared_in_the_unit_of_its_own_schema() {
    const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
    let variable = |scale, value| row("k", json!({"n": {"scale": scale, "value": value}}));
    let time = |unit: &str, n: u16| {
        let of = json!({"type": "long", "connect.name": format!("io.debezium.time.{unit}")});
        avro(&record("Row", &[("n", of)]), json!({"n": n}))
    };
    for (format, earlier, later) in [
        (Format::Json, typed(DECIMAL, 0, json!("fw==")), typed(DECIMAL, 0, json!("AIA="))),
        (Format::Json, typed(DECIMAL, 2, json!("ZA==")), typed(DECIMAL, 0, json!("Ag=="))),
        (Format::Json, variable(2, "ZA=="), variable(0, "Ag==")),
        (Format::Json, row("k", r#"{"n":"9"}"#), row("k", r#"{"n":"10"}"#)),
        (Format::Json, row("k", r#"{"n":"9E+2"}"#), row("k", r#"{"n":"1E+3"}"#)),
        (Format::Json, row("k", r#"{"n":"1.5E-7"}"#), row("k", r#"{"n":"0.000005"}"#)),
        (Format::Json, row("k", r#"{"n":9}"#), row("k", r#"{"n":{"$numberLong":"10"}}"#)),
        (
            Format::Json,
            typed("io.debezium.time.MicroTimestamp", 0, json!(1999)),
            typed("io.debezium.time.Timestamp", 0, json!(2)),
        ),
        (Format::Avro, time("MicroTimestamp", 1999), time("Timestamp", 2)),
    ] {
        let mut rig = rig(format, |it| it.sequence_fields = names("n"));
        let mut outputs = |input: &Input| rig.push(input).unwrap().len();
        let counts = [&earlier, &later, &earlier, &tombstone("k"), &earlier].map(&mut outputs);
        assert_eq!(counts, [1, 2, 0, 1, 0], "{later:?}");
    }
}

#[test]
fn strings_whose_order_is_not_known_are_bad() {
    let mut rig = rig(Format::Json, |it| it.sequence_fields = names("n"));
    rig.lines(&row("k", r#"{"n":"v9"}"#));
    assert_eq!(rig.lines(&row("k", r#"{"n":"v10"}"#)), ["invalid_sequence"]);
}

#[test]
fn a_sequence_may_lie_deeper_in_the_row_or_in_the_envelope() {
    let mut nested = rig(Format::Json, |it| it.sequence_fields = names("meta.n"));
    nested.lines(&row("k", r#"{"meta":{"n":2}}"#));
    assert_eq!(nested.lines(&row("k", r#"{"meta":{"n":1}}"#)), NOTHING);

    let mut rig =
        debezium(|it| (it.sequence_fields, it.row_deduplicate) = (names("source.lsn"), true));
    let mut count = |op, v: u8, lsn: u8| {
        let after = (op != "d").then(|| json!({"v": v}));
        rig.lines(&row("k", json!({"op": op, "after": after, "source": {"lsn": lsn}}))).len()
    };
    assert_eq!(
        [count("c", 1, 5), count("u", 2, 4), count("u", 1, 7), count("u", 2, 6)],
        [1, 0, 0, 0]
    );
    assert_eq!(
        [count("d", 0, 6), count("d", 0, 9), count("c", 3, 8), count("c", 3, 10)],
        [0, 1, 0, 1]
    );
}

#[test]
fn a_placeholder_of_any_type_gives_way_to_the_stored_value() {
    for marker in [
        json!(MARKER),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        json!("5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"),
        json!([MARKER]),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        json!(MARKER.as_bytes()),
        json!({MARKER: MARKER}),
        json!(json!({MARKER: MARKER}).to_string()),
    ] {
        let mut rig = debezium(|_| {});
        let update = row("k", format!("{:#}", event("u", NULL, json!({"n": 2, "bio": marker}))));
        assert_eq!(rig.lines(&update), ["invalid_row"], "{marker}");
        rig.lines(&row("k", event("c", NULL, json!({"n": 1, "bio": "long"}))));
        assert_eq!(rig.lines(&update)[1], r#"k +U {"bio":"long","n":2}"#, "{marker}");
    }
}

#[test]
fn a_placeholder_in_avro_is_filled_across_schema_versions() {
    let numbers = json!({"type": "array", "items": "int"});
    let old = record("Row", &[("bio", json!("string")), ("ids", numbers.clone())]);
    let new = record("Row", &[("ids", numbers), ("bio", json!(["null", "string"]))]);
    let mut rig = rig(Format::Avro, |_| {});
    rig.lines(&avro(&old, json!({"bio": "long", "ids": [1]})));
    let mut update = |row| rig.lines(&avro(&new, row)).remove(1);
    assert_eq!(update(json!({"bio": MARKER, "ids": [2]})), r#"k +U {"bio":"long","ids":[2]}"#);
    assert_eq!(
        update(json!({"bio": "b", "ids": MARKER.as_bytes()})),
        r#"k +U {"bio":"b","ids":[2]}"#
    );
}

#[test]
fn the_placeholder_is_a_setting_and_needs_a_stored_row() {
    let update = |marker| row("k", event("u", json!({"v": null}), json!({"v": marker})));
    let passing = |marker: &str| {
        debezium(|it| {
            (it.producer, it.rows.placeholder) = (ChangelogProducer::Input, marker.into())
        })
    };
    assert_eq!(passing("?").lines(&update("?")), ["invalid_row"]);
    assert_eq!(passing("?").lines(&update("a?")).len(), 2);
    assert_eq!(passing("").lines(&update(MARKER)).len(), 2);
}

#[test]
fn a_row_whose_database_key_changes_keeps_its_large_values() {
    let [created, deleted, inserted] = crate::table::testing::key_change();
    for fields in [vec![], names("id"), names("code")] {
        for order in [[&deleted, &inserted], [&inserted, &deleted]] {
            let mut rig = debezium(|it| it.primary_key.clone_from(&fields));
            let mut rows = Vec::new();
            for seen in [&created].into_iter().chain(order).flat_map(|it| rig.push(it).unwrap()) {
                match seen.kind {
                    Some("+I" | "+U") => rows.push(seen.value.unwrap()),
                    _ => rows.retain(|row| Some(row) != seen.value.as_ref()),
                }
            }
            assert_eq!(rows, [json!({"id": 2, "code": "a", "bio": "long"})], "{fields:?}");
        }
    }
}

#[test]
fn a_null_in_any_spelling_is_a_tombstone() {
    let mut rig = rig(Format::Json, |_| {});
    for null in ["null", r#"{"schema":null,"payload":null}"#] {
        rig.lines(&row("k", 1));
        assert_eq!(rig.lines(&row("k", null)), ["k -D 1"]);
    }
}

#[test]
fn a_changed_primary_key_retracts_the_row_whatever_the_database_logs() {
    let coded = |code: &str| json!({"code": code, "id": 1});
    for before in
        [coded, |_: &str| NULL, |_: &str| json!({"id": 1, "code": ""}), |_: &str| json!({"id": 1})]
    {
        let mut rig = debezium(|it| it.primary_key = names("code"));
        rig.lines(&keyed(1, "c", NULL, coded("a")));
        assert_eq!(
            rig.lines(&keyed(1, "u", before("a"), coded("b"))),
            [format!("a -D {}", coded("a")), format!("b +I {}", coded("b"))]
        );
        assert_eq!(rig.lines(&keyed(1, "d", before("b"), NULL)), [format!("b -D {}", coded("b"))]);
        assert_eq!(rig.lines(&keyed(1, "d", before("b"), NULL)), NOTHING);
    }
}

#[test]
fn two_rows_can_swap_their_primary_keys() {
    let mut rig = debezium(|it| it.primary_key = names("code"));
    let mut change = |id, op, code| rig.lines(&keyed(id, op, NULL, json!({"code": code})));
    change(1, "c", "a");
    change(2, "c", "b");
    assert_eq!(change(1, "u", "b").len(), 3);
    assert_eq!(change(2, "u", "a"), [r#"a +I {"code":"a"}"#]);
}

#[test]
fn a_kafka_key_that_rows_share_retracts_none_of_them() {
    let mut rig =
        debezium(|it| (it.primary_key, it.unique_kafka_key) = (names("code"), Some(false)));
    let (a, b) = (json!({"code": "a"}), json!({"code": "b"}));
    rig.lines(&keyed(1, "c", NULL, a.clone()));
    assert_eq!(rig.lines(&keyed(1, "c", NULL, b)).len(), 1);
    assert_eq!(
        rig.lines(&keyed(1, "u", NULL, a.clone())),
        [format!("a -U {a}"), format!("a +U {a}")]
    );
    assert_eq!(rig.lines(&keyed(1, "d", NULL, NULL)), ["missing_key"]);
    assert_eq!(rig.lines(&keyed(1, "d", a.clone(), NULL)), [format!("a -D {a}")]);
}

#[test]
fn a_row_whose_kafka_key_was_never_noted_needs_its_before() {
    let (a, b) = (json!({"code": "a"}), json!({"code": "b"}));
    let mut unnoted = rig(Format::Json, |it| it.primary_key = names("code"));
    unnoted.lines(&row("1", &a));
    let mut rig = debezium(|it| it.primary_key = names("code")).with_log(unnoted.log);
    assert_eq!(rig.lines(&keyed(1, "d", json!({"code": ""}), NULL)), ["missing_key"]);
    assert_eq!(rig.lines(&keyed(1, "u", NULL, b.clone())), ["missing_key"]);
    assert_eq!(
        rig.lines(&keyed(1, "u", a.clone(), b.clone())),
        [format!("a -D {a}"), format!("b +I {b}")]
    );
}

#[test]
fn a_tombstone_gives_the_primary_key_in_any_spelling() {
    let mut rig = rig(Format::Json, |it| it.primary_key = names("id"));
    for key in ["Struct{shard=1,id=7}", r#"{"schema":{"type":"struct"},"payload":{"id":7}}"#] {
        assert_eq!(rig.lines(&row(key, DECIMALS)).len(), 1);
        assert!(rig.lines(&tombstone(key))[0].starts_with(r#"7 -D {"blob":"#));
    }
}

#[test]
fn decimals_become_numbers_wherever_they_lie() {
    let mut rig = rig(Format::Json, |it| it.rows.decimals = DecimalFormat::Numeric);
    let expected = json!({
        "id": 7, "sum": 1873.75, "parts": [-0.05], "byName": {"a": 1873.75},
        "byYear": [[2026, 1873.75]], "rate": 1.25, "blob": "Atvv",
    });
    assert_eq!(rig.push(&row("k", DECIMALS)).unwrap()[0].value, Some(expected));
    assert_eq!(rig.lines(&row("k", DECIMALS.replace("+w==", "?"))), ["invalid_row"]);
}

#[test]
fn a_binary_string_key_is_bad_unless_the_state_has_such_keys() {
    let input = row("\0\0\0\x07", 1);
    assert_eq!(rig(Format::Json, |_| {}).lines(&input), ["invalid_text"]);
    let settings = crate::table::OperatorSettings::Changelog(ChangelogSettings::default());
    let mut earlier = Rig::new(settings, Format::Bytes, Format::Json);
    earlier.lines(&input);
    assert_eq!(rig(Format::Json, |_| {}).with_log(earlier.log).lines(&input).len(), 2);
}

#[test]
fn mongodb_has_documents_for_rows_and_other_events_have_none() {
    let mut rig = debezium(|it| it.primary_key = names("_id"));
    let key = r#"{"id":"\"a\""}"#;
    let created = row(key, event("c", NULL, json!(r#"{"_id": "a"}"#)));
    assert_eq!(rig.lines(&created), [r#"a +I {"_id":"a"}"#]);
    for other in [
        json!({"ts_ms": 1}),
        json!({"op": "m", "message": {}}),
        json!({"status": "BEGIN", "id": "1", "event_count": null, "data_collections": null}),
        json!({"source": {}, "ddl": "ALTER TABLE t", "tableChanges": []}),
    ] {
        assert_eq!(rig.lines(&row(key, other)), NOTHING);
    }
    assert_eq!(rig.lines(&row(key, json!({"ts_ms": 1, "n": 1}))), ["invalid_envelope"]);
    assert_eq!(rig.lines(&row(key, event("d", NULL, NULL))), [r#"a -D {"_id":"a"}"#]);
}

#[test]
fn a_new_primary_key_under_a_known_kafka_key_needs_the_file_to_say_what_it_means() {
    let (a, b) = (json!({"code": "a"}), json!({"code": "b"}));
    let by_code = |it: &mut ChangelogSettings, is_unique| {
        (it.primary_key, it.unique_kafka_key) = (names("code"), is_unique);
    };
    let moved = [format!("a -D {a}"), format!("b +I {b}")];
    for (is_unique, expected) in [(None, &["ambiguous_key".into()][..]), (Some(true), &moved)] {
        let mut rig = debezium(|it| by_code(it, is_unique));
        rig.lines(&keyed(1, "c", NULL, a.clone()));
        assert_eq!(rig.lines(&keyed(1, "r", NULL, b.clone())), expected);
    }
    let mut bare = rig(Format::Json, |it| by_code(it, Some(true)));
    bare.lines(&row(r#"{"id":1}"#, &a));
    assert_eq!(bare.lines(&row(r#"{"id":1}"#, &b)), moved);
    assert_eq!(bare.lines(&tombstone(r#"{"id":1}"#)), [format!("b -D {b}")]);
}

#[test]
fn a_placeholder_never_becomes_a_primary_key() {
    let mut rig = debezium(|it| it.primary_key = names("url"));
    let page = |n: u8, url: &str| json!({"n": n, "url": url});
    rig.lines(&keyed(1, "c", NULL, page(1, "u")));
    assert_eq!(
        rig.lines(&keyed(1, "u", NULL, page(2, MARKER))),
        [format!("u -U {}", page(1, "u")), format!("u +U {}", page(2, "u"))]
    );
    assert_eq!(rig.lines(&keyed(2, "u", NULL, page(2, MARKER))), ["invalid_row"]);
}

#[test]
fn a_placeholder_gives_way_to_what_before_has_logged() {
    for producer in [ChangelogProducer::Lookup, ChangelogProducer::Input] {
        let mut rig = debezium(|it| it.producer = producer);
        let mut update =
            |bio| rig.lines(&keyed(1, "u", json!({"bio": bio}), json!({"bio": MARKER})));
        assert_eq!(update(""), ["invalid_row"]);
        assert!(update("long").last().unwrap().ends_with(r#"{"bio":"long"}"#));
    }
}

#[test]
fn with_no_stored_rows_a_delete_needs_its_primary_key_logged() {
    let passing_on = |field| {
        debezium(|it| (it.producer, it.primary_key) = (ChangelogProducer::Input, names(field)))
    };
    let before = json!({"code": "", "id": 0});
    let delete = keyed(0, "d", before.clone(), NULL);
    assert_eq!(passing_on("code").lines(&delete), ["missing_key"]);
    assert_eq!(passing_on("id").lines(&delete), [format!("0 -D {before}")]);
}

#[test]
fn a_row_keeps_its_key_when_the_schema_in_the_key_changes() {
    let [narrow, wide] =
        ["int32", "int64"].map(|it| format!(r#"{{"schema":{{"type":"{it}"}},"payload":7}}"#));
    let mut rig = rig(Format::Json, |_| {});
    rig.lines(&row(&narrow, 1));
    assert_eq!(rig.lines(&row(&wide, 2)), [format!("{narrow} -U 1"), format!("{narrow} +U 2")]);
    assert_eq!(rig.lines(&tombstone(&wide)), [format!("{narrow} -D 2")]);
    assert_eq!(rig.lines(&row(&wide, 3)), [format!("{wide} +I 3")]);
}
