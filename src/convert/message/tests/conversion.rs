use super::*;
use crate::convert::format::{Format, KeyValueEncoding};
use crate::model::{Header, SchemaKind};

fn one(converter: &mut Converter, key: Option<&[u8]>, value: Option<&[u8]>) -> Stored {
    convert(converter, &record(key, value)).unwrap().remove(0)
}

fn shown(key: (Format, &[u8]), value: (Format, &[u8])) -> String {
    let stored = one(&mut converter(&Formats::new(key.0, value.0)), Some(key.1), Some(value.1));
    let (key, value) = stored.message().to_json().unwrap();
    format!("{key} {value}")
}

#[test]
fn each_kind_of_bad_value_is_named() {
    let cases = [
        (Format::Int, b"abc".into(), "wrong_length"),
        (Format::Long, Vec::new(), "wrong_length"),
        (Format::Boolean, vec![2], "invalid_boolean"),
        (Format::Uuid, b"1-2-3-4".into(), "invalid_uuid"),
        (Format::Json, Vec::new(), "invalid_json"),
        (Format::JsonSchema, framed(JSON, &[], b"{"), "invalid_json"),
        (Format::Avro, Vec::new(), "invalid_framing"),
        (Format::Avro, framed(UNKNOWN, &[], b""), "unknown_schema"),
        (Format::Avro, framed(PROTOBUF, &[0], b""), "wrong_schema_type"),
        (Format::Avro, framed(ENCRYPTED, &[], b""), "encrypted"),
        (Format::Avro, framed(UNION, &[], b"\x7e"), "invalid_avro"),
        (Format::Avro, framed(UNION, &[], b"\x0c\x06hi"), "invalid_avro"),
        (Format::Avro, framed(UNION, &[], b"\x04\xff\xff\xff\xff\x7f"), "invalid_avro"),
        (Format::Avro, framed(LONG, &[], b"\x02\x02"), "invalid_avro"),
        (Format::Protobuf, framed(PROTOBUF, &[2], b""), "invalid_framing"),
    ];
    for (format, value, kind) in cases {
        let converter = &mut converter(&Formats::new(Format::String, format));
        let error = convert(converter, &record(None, Some(&value))).unwrap_err();
        assert!(matches!(&error, ConvertError::Bad(bad) if bad.kind == kind), "{kind}: {error:?}");
    }
}

#[test]
fn a_schema_that_is_not_here_yet_leaves_the_record_pending() {
    let converter = &mut converter(&Formats::new(Format::String, Format::Avro));
    let error = convert(converter, &record(None, Some(&framed(99, &[], b"")))).unwrap_err();
    assert_eq!(error, ConvertError::Pending { waiting_for: None });
}

#[test]
fn a_tombstone_has_the_schema_last_used_and_none_before_that() {
    for key in [Format::String, Format::Bytes] {
        let converter = &mut converter(&Formats::new(key, Format::Avro));
        assert_eq!(one(converter, Some(b"k"), None).schema, None);
        let used = one(converter, Some(b"k"), Some(&framed(RECORD, &[], b"\x02"))).schema.unwrap();
        assert!(Arc::ptr_eq(&one(converter, Some(b"k"), None).schema.unwrap(), &used));
    }
}

#[test]
fn a_null_key_that_comes_first_takes_its_subjects_latest_schema_or_bytes() {
    for (topic, key_type) in [("t", "INT64"), ("keyless", "BYTES")] {
        let formats = Formats::new(Format::Avro, Format::String);
        let converter = &mut Converter::new(&formats, ALL_METADATA, Some(registry()), topic);
        let stored = one(converter, None, Some(b"v"));
        assert_eq!(stored.message().key, Key::Null);
        assert_eq!(stored.schema.unwrap().properties["key.schema.type"], key_type);
    }
}

#[test]
fn the_fixed_schema_is_that_of_the_messages() {
    let formats = Formats::new(Format::Bytes, Format::Variant);
    let fixed = formats.fixed_schema().unwrap();
    assert_eq!(fixed.as_ref().unwrap().kind, SchemaKind::KeyValue);
    assert_eq!(one(&mut converter(&formats), Some(b"k"), Some(b"1")).schema, fixed);
    assert_eq!(Formats::new(Format::String, Format::Bytes).fixed_schema(), Some(None));
    let avro_key = Formats::new(Format::Avro, Format::Bytes);
    assert_eq!(avro_key.fixed_schema(), None);
    let raw_key = Formats { key_value_encoding: KeyValueEncoding::None, ..avro_key };
    assert_eq!(raw_key.fixed_schema(), Some(None));
}

#[test]
fn lines_are_numbered_without_the_blank_ones_and_a_bad_one_is_named() {
    let line_delimiter = Some("\n".into());
    let converter = &mut converter(&Formats {
        line_delimiter,
        ..Formats::new(Format::String, Format::Variant)
    });
    let lines = convert(converter, &record(None, Some(b"\n[ 1 ]\r\n \r\n2\n"))).unwrap();
    let lines: Vec<_> =
        lines.iter().map(|it| (it.payload.as_deref(), it.properties.iter().last())).collect();
    let line = |text: &'static str, number| (Some(text.as_bytes()), Some((property::LINE, number)));
    assert_eq!(lines, [line("[1]", "0"), line("2", "1")]);

    assert!(convert(converter, &record(None, Some(b" \n\n"))).unwrap().is_empty());
    let Err(ConvertError::Bad(bad)) = convert(converter, &record(None, Some(b"1\n\n[x]"))) else {
        panic!("the third line is not JSON");
    };
    assert_eq!(bad.cause, "line 3 of the value is not valid JSON: expected a value at byte 1");
}

#[test]
fn in_the_java_form_a_header_takes_the_place_of_an_origin_property() {
    let metadata =
        Metadata { timestamp_type: false, headers: Some(HeaderForm::Java), ..ALL_METADATA };
    let formats = Formats::new(Format::String, Format::Bytes);
    let converter = &mut Converter::new(&formats, metadata, None, "t");
    let headers = &[Header { name: b"__kafka_topic", value: Some(b"v1") }];
    let stored = convert(converter, &Record { headers, ..record(None, None) }).unwrap();
    let expected =
        [("__kafka_partition", "2"), ("__kafka_offset", "40"), ("__kafka_topic", "djE=")];
    assert_eq!(stored[0].properties.iter().collect::<Vec<_>>(), expected);
}

#[test]
fn keys_and_values_are_shown_as_json() {
    let (avro, protobuf) = (framed(RECORD, &[], b"\x03"), framed(PROTOBUF, &[1, 0], b"\x08\x07"));
    assert_eq!(shown((Format::Avro, &avro), (Format::Protobuf, &protobuf)), r#"{"n":-2} {"n":7}"#);
    assert_eq!(
        shown((Format::String, b"\xff"), (Format::Json, b"[1.10,\n2]")),
        r#"{"base64":"/w=="} [1.10, 2]"#
    );
    let (float, double) = (0.1_f32.to_be_bytes(), f64::NAN.to_be_bytes());
    assert_eq!(shown((Format::Float, &float), (Format::Double, &double)), r#"0.1 "NaN""#);
}

#[test]
fn a_value_that_cannot_be_decoded_is_shown_with_the_reason() {
    let endless = framed(LIST, &[], &[2; 200_000]);
    for value in [framed(RECORD, &[], b""), endless] {
        assert!(shown((Format::String, b"k"), (Format::Avro, &value)).contains(r#""error":"#));
    }
}
