use serde_json::Value;

use super::*;

fn canonical(input: impl AsRef<[u8]>) -> Result<String, String> {
    let mut output = Vec::new();
    Canonicaliser::default().write(input.as_ref(), &mut output).map_err(|e| e.to_string())?;
    Ok(String::from_utf8(output).unwrap())
}

#[test]
fn whitespace_goes_and_keys_are_sorted_at_every_level() {
    let input = "\u{feff} { \"b\" : [ {\"z\":1, \"y\":{ }} , [ ] ],\r\n\t\"a\" : {\"k\":null} } ";
    assert_eq!(canonical(input).unwrap(), r#"{"a":{"k":null},"b":[{"y":{},"z":1},[]]}"#);
}

#[test]
fn numbers_keep_their_spelling() {
    let numbers = "[-0,1.0,1E+400,0.10000000000000000000000001,123456789012345678901234567890]";
    assert_eq!(canonical(numbers).unwrap(), numbers);
}

#[test]
fn strings_have_the_fewest_escapes() {
    let input = r#""\u0041\/\u00e9\uD83D\uDE00\u0022\u005c\u000A\u001F\u007f\uD800x\uDC00""#;
    assert_eq!(canonical(input).unwrap(), "\"A/é😀\\\"\\\\\\n\\u001f\u{7f}\\ud800x\\udc00\"");
}

#[test]
fn keys_are_ordered_by_their_utf8_bytes_after_unescaping() {
    let input = r##"{"😀":1,"\uffff":2,"\ud800":3,"#":4,"\"":5,"a\u0000":6,"a":7,"\n":8,"":9}"##;
    let sorted = "{\"\":9,\"\\n\":8,\"\\\"\":5,\"#\":4,\"a\":7,\"a\\u0000\":6,\"\\ud800\":3,\
                  \"\u{ffff}\":2,\"😀\":1}";
    assert_eq!(canonical(input).unwrap(), sorted);
}

#[test]
fn each_fault_is_named_with_its_position() {
    let cases: [(&[u8], &str); 14] = [
        (b"", "no document at byte 0"),
        (b" \n", "no document at byte 2"),
        (br#"{"a":1,"\u0061":2}"#, "repeated key at byte 7"),
        (br#"{"a":1,}"#, "expected a key in double quotes at byte 7"),
        (br#"{"a" 1}"#, "expected : at byte 5"),
        (b"[1,]", "expected a value at byte 3"),
        (b"[1}", "expected , or ] at byte 2"),
        (b"01", "text after the document at byte 1"),
        (b"1.e3", "expected a digit at byte 2"),
        (b"nul", "expected a value at byte 0"),
        (b"\"a", "unexpected end at byte 2"),
        (b"\"\t\"", "unescaped control character at byte 1"),
        (br#""\u+123""#, "invalid escape at byte 1"),
        (b"\"a\xff\"", "invalid UTF-8 at byte 2"),
    ];
    for (input, error) in cases {
        assert_eq!(canonical(input).unwrap_err(), error);
    }
    assert_eq!(check(br#"{"a":1,"a":2}"#), Ok(()));
}

#[test]
fn nesting_stops_at_a_thousand() {
    let arrays = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(canonical(arrays(1000)).unwrap(), arrays(1000));
    assert_eq!(canonical(arrays(1001)).unwrap_err(), "nesting deeper than 1,000 at byte 1000");
    let unsorted = r#"{"b":"#.repeat(1000) + "0" + &r#","a":0}"#.repeat(1000);
    let sorted = r#"{"a":0,"b":"#.repeat(1000) + "0" + &"}".repeat(1000);
    assert_eq!(canonical(unsorted).unwrap(), sorted);
}

fn random_text(rng: &mut fastrand::Rng) -> String {
    let parts =
        ["a", "b", "customer_", "\"", "\\", "/", "\n", "\0", "\u{1f}", "é", "\u{ffff}", "😀"];
    (0..rng.usize(..5)).map(|_| parts[rng.usize(..parts.len())]).collect()
}

fn random_value(rng: &mut fastrand::Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 4 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => (rng.i64(..) >> rng.u32(..64)).into(),
        3 => random_text(rng).into(),
        4 => (0..rng.usize(..4)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => {
            (0..rng.usize(..6)).map(|_| (random_text(rng), random_value(rng, depth - 1))).collect()
        }
    }
}

/// Spells `value` with random whitespace and escapes.
fn spell(value: &Value, rng: &mut fastrand::Rng) -> String {
    let string = |text: &str, rng: &mut fastrand::Rng| match rng.bool() {
        true => Value::from(text).to_string(),
        false => {
            let units: Vec<_> = text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
            format!("\"{}\"", units.concat())
        }
    };
    let gap = ["", "", " ", "\r\n\t"][rng.usize(..4)];
    let text = match value {
        Value::String(text) => string(text, rng),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| spell(item, rng)).collect();
            format!("[{gap}{}]", items.join(","))
        }
        Value::Object(members) => {
            let member = |(key, item): (&String, _)| {
                format!("{gap}{}{gap}:{}", string(key, rng), spell(item, rng))
            };
            format!("{{{}{gap}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string(),
    };
    format!("{gap}{text}{gap}")
}

#[test]
fn agrees_with_serde_json_on_random_documents() {
    let mut canonicaliser = Canonicaliser::default();
    for seed in 0..3000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let input = spell(&random_value(rng, 4), rng);
        let mut expected: Value = serde_json::from_str(&input).unwrap();
        expected.sort_all_objects();
        let mut output = Vec::new();
        canonicaliser.write(input.as_bytes(), &mut output).unwrap();
        assert_eq!(String::from_utf8(output).unwrap(), expected.to_string(), "seed {seed}");
    }
}

#[test]
fn agrees_with_serde_json_on_what_is_malformed() {
    let alphabet = b"{}[]\",:\\u0123456789eE+-.tfn \n\x00\xff";
    for seed in 0..10_000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut input = spell(&random_value(rng, 2), rng).into_bytes();
        let (position, byte) = (rng.usize(..input.len()), alphabet[rng.usize(..alphabet.len())]);
        match rng.usize(..3) {
            0 => input[position] = byte,
            1 => input.insert(position, byte),
            _ => _ = input.remove(position),
        }
        let is_json = serde_json::from_slice::<&serde_json::value::RawValue>(&input).is_ok();
        assert_eq!(check(&input).is_ok(), is_json, "seed {seed}");
        match canonical(&input) {
            Ok(output) => assert!(is_json && canonical(&output) == Ok(output), "seed {seed}"),
            Err(error) => assert!(!is_json || error.starts_with("repeated key"), "seed {seed}"),
        }
    }
}

#[test]
fn strings_are_written_as_serde_json_writes_them() {
    for seed in 0..500 {
        let text = random_text(&mut fastrand::Rng::with_seed(seed));
        let mut output = String::new();
        write_string(&text, &mut output);
        assert_eq!(output, Value::from(text).to_string());
    }
}
