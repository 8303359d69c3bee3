use serde_json::{Value as Json, json};

use super::walker::Invalid;
use super::*;
use crate::convert::format::avro::testing::{datum, record};

fn parse(schema: &Json) -> AvroSchema {
    AvroSchema::parse(schema.to_string().as_bytes()).unwrap()
}

fn as_text(schema: &Json, bytes: &[u8]) -> Option<String> {
    let mut text = Vec::new();
    AvroValue::check(&parse(schema), bytes).ok()?.write_json(&mut text);
    String::from_utf8(text).ok()
}

fn every_type() -> (Json, Json) {
    let fields = [
        ("b", json!("boolean")),
        ("i", json!("int")),
        ("d", json!("double")),
        ("s", json!("string")),
        ("e", json!({"type": "enum", "name": "E", "symbols": ["X", "Y"]})),
        ("a", json!({"type": "array", "items": ["null", "E"]})),
        ("m", json!({"type": "map", "values": record("Inner", &[("n", json!("long"))])})),
    ];
    let value = json!({
        "b": true, "i": -7, "d": 0.5, "s": "é\n", "e": "Y", "a": [null, "X"], "m": {"k": {"n": 1}},
    });
    (record("All", &fields), value)
}

#[test]
fn reads_what_apaches_library_writes() {
    let (schema, value) = every_type();
    assert_eq!(as_text(&schema, &datum(&schema, &value)), Some(value.to_string()));
}

#[test]
fn altered_bytes_are_refused_or_give_json() {
    let ((schema, value), rng) = (every_type(), &mut fastrand::Rng::with_seed(1));
    let whole = datum(&schema, &value);
    for _ in 0..2000 {
        let mut bytes = whole.clone();
        bytes[rng.usize(..whole.len())] = rng.u8(..);
        let text = as_text(&schema, &bytes);
        assert!(text.is_none_or(|text| serde_json::from_str::<Json>(&text).is_ok()));
    }
}

#[test]
fn decimals_keep_every_digit_and_other_bytes_are_base64() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2});
    assert_eq!(as_text(&decimal, &[2, 0xfb]).unwrap(), "-0.05");
    assert_eq!(
        as_text(&decimal, &[18, 1, 0, 0, 0, 0, 0, 0, 0, 1]).unwrap(),
        "184467440737095516.17"
    );
    assert_eq!(as_text(&json!("bytes"), &[4, 0xff, 0]).unwrap(), "\"/wA=\"");
    assert_eq!(as_text(&json!("float"), &f32::NAN.to_le_bytes()).unwrap(), "\"NaN\"");
}

#[test]
fn a_decimal_of_any_scale_or_length_is_a_number_or_refused() {
    let decimal = |scale: i32| json!({"type": "bytes", "logicalType": "decimal", "scale": scale});
    assert_eq!(as_text(&decimal(2), &[2, 0]).unwrap(), "0.00");
    assert_eq!(as_text(&decimal(1001), &[2, 7]).unwrap(), "7E-1001");
    assert_eq!(as_text(&decimal(-2), &[2, 7]).unwrap(), "7E2");
    let seven = |length: usize| {
        let mut bytes = Vec::new();
        crate::model::varint::write(length as i64, &mut bytes);
        [bytes, vec![0; length - 1], vec![7]].concat()
    };
    assert_eq!(as_text(&decimal(1), &seven(513)).unwrap(), "0.7");
    assert_eq!(refusal(&decimal(1), &seven(65_537)), Invalid::LongDecimal);
}

fn refusal(schema: &Json, bytes: &[u8]) -> Invalid {
    AvroValue::check(&parse(schema), bytes).unwrap_err()
}

#[test]
fn a_few_bytes_cannot_claim_endless_work() {
    let array = |items: Json| json!({"type": "array", "items": items});
    let endless = [0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f, 0];
    assert_eq!(refusal(&array(json!("null")), &endless), Invalid::TooManyEmptyValues);
    assert_eq!(refusal(&record("Loop", &[("next", json!("Loop"))]), &[]), Invalid::TooDeep);
    let wordy = record("Wordy", &[(&"n".repeat(1 << 16), json!("null"))]);
    assert_eq!(refusal(&array(wordy), &endless), Invalid::TooMuchText);
    let doubling = (1..=31).fold(record("R0", &[]), |inner, level| {
        record(&format!("R{level}"), &[("a", inner), ("b", json!(format!("R{}", level - 1)))])
    });
    assert_eq!(refusal(&doubling, &[]), Invalid::TooManyEmptyValues);
}

#[test]
fn a_row_moves_to_another_version_only_if_no_value_changes() {
    let moved = |from: Json, value: Json, to: Json| {
        let (from, to) = (record("Row", &[("f", from)]), record("Row", &[("f", to)]));
        let (bytes, mut out) = (datum(&from, &json!({"f": value})), Vec::new());
        overlay(AvroValue::check(&parse(&from), &bytes).unwrap(), &[], &parse(&to), &mut out)?;
        as_text(&to, &out)
    };
    let time = |unit| json!({"type": "long", "logicalType": unit});
    assert_eq!(moved(json!("int"), json!(3), json!(["null", "double"])).unwrap(), r#"{"f":3.0}"#);
    assert_eq!(moved(json!("long"), json!(1_u64 << 40), json!("int")), None);
    assert_eq!(moved(json!("long"), json!((1_u64 << 53) + 1), json!("double")), None);
    assert_eq!(moved(json!(["null", "int"]), Json::Null, json!("int")), None);
    assert_eq!(moved(time("timestamp-millis"), json!(1), time("timestamp-micros")), None);
}

#[test]
fn two_types_of_one_name_can_stand_in_one_schema() {
    let mut printer = Printer::default();
    let mut print = |kind, fallback| {
        let field = json!({"name": "f", "type": kind, "doc": "kept"});
        let schema = json!({"type": "record", "name": "db.Value", "fields": [field]});
        printer.print(&parse(&schema), AvroSchema::ROOT, fallback)
    };
    let (first, second) = (print("int", "order"), print("string", "customer"));
    assert_eq!([&first["namespace"], &second["namespace"]], ["db", "customer.db"]);
    assert_eq!(second["fields"][0]["doc"], "kept");
}
