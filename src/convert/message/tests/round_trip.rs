use fastrand::Rng;

use super::*;
use crate::convert::format::{Charset, Endianness, Format, KeyValueEncoding, Side};
use crate::model::{BadRecord, Header};

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_formats(rng: &mut Rng) -> Formats {
    use KeyValueEncoding::{Auto, Inline, None, Separated};
    let written = Vec::from_iter(Format::names().into_iter().flat_map(Format::from_serializer));
    let mut format = || pick(rng, &written);
    let formats = Formats::new(format(), format());
    let mut charset = || Charset::from_name(pick(rng, &["UTF-8", "UTF-16", "ISO-8859-1"])).unwrap();
    Formats {
        key_charset: charset(),
        value_charset: charset(),
        key_value_encoding: pick(rng, &[Auto, Separated, Inline, None]),
        line_delimiter: rng.bool().then(|| "\r\n".into()),
        endianness: pick(rng, &[Endianness::Big, Endianness::Little]),
        ..formats
    }
}

/// The registry's prefix, if the format has one, and a body in the spelling that is restored.
fn random_half(rng: &mut Rng, formats: &Formats, side: Side) -> (Vec<u8>, Vec<u8>) {
    let text = |rng: &mut Rng, choices: &[&str]| {
        let delimiter = formats.delimiter_of(side);
        let count = if delimiter.is_some() { rng.usize(1..4) } else { 1 };
        let lines: Vec<_> = (0..count).map(|_| pick(rng, choices)).collect();
        formats.charset_of(side).encode(&lines.join(delimiter.unwrap_or_default())).unwrap()
    };
    let bytes = |rng: &mut Rng, length: usize| (0..length).map(|_| rng.u8(..)).collect();
    let body = match formats.of(side) {
        Format::Bytes => pick(rng, &[&b""[..], b"text", b"\xff\0"]).into(),
        Format::String | Format::LossyString => text(rng, &["a", "größe", " "]),
        Format::Uuid => text(rng, &["123e4567-e89b-12d3-a456-426614174000"]),
        Format::Variant => text(rng, &[r#"{"a":"é","b":1.50}"#, "null", "[]"]),
        Format::Json => br#"{ "b": 1, "a": 2 }"#.into(),
        Format::Glue => unreachable!("it is only read"),
        Format::Boolean => vec![rng.u8(..2)],
        Format::Short => bytes(rng, 2),
        Format::Int | Format::Float => bytes(rng, 4),
        Format::Long | Format::Double => bytes(rng, 8),
        Format::JsonSchema => return (framed(JSON, &[], b""), b"[1, 2]".into()),
        Format::Protobuf => {
            let indexes = pick(rng, &[&[0][..], &[1], &[1, 0]]);
            return (framed(PROTOBUF, indexes, b""), pick(rng, &[&b""[..], b"\x08\x01"]).into());
        }
        Format::Avro => {
            let choices: [(i32, &[u8]); 14] = [
                (RECORD, b"\x02"),
                (RAW_BYTES, b"\xff\x01"),
                (LONG, b"\xff\xff\x03"),
                (UNION, b"\x00"),
                (UNION, b"\x02\x01"),
                (UNION, b"\x04\x03"),
                (UNION, b"\x06\x80\x01"),
                (UNION, b"\x08abcd"),
                (UNION, b"\x0aabcdefgh"),
                (UNION, b"\x0c\x04hi"),
                (UNION, b"\x0e\x00"),
                (UNION, b"\x10\x02"),
                (UNION, b"\x12\x02"),
                (UNION, b"\x14\x02\x02\x00"),
            ];
            let (id, body) = pick(rng, &choices);
            return (framed(id, &[], b""), body.into());
        }
    };
    (Vec::new(), body)
}

fn random_record(rng: &mut Rng, formats: &Formats, may_be_tombstone: bool) -> OwnedRecord {
    let mut headers = Vec::new();
    for _ in 0..rng.usize(..4) {
        let name = pick(rng, &["h", "trace", "__kafka_error", "__kafka_value_schema_id"]);
        headers
            .push((name.into(), pick(rng, &[None, Some(&b"v"[..]), Some(b"\xff")]).map(Vec::from)));
    }
    let mut half = |side, may_be_null: bool| {
        let (prefix, body) = random_half(rng, formats, side);
        match rng.usize(..5) {
            0 if may_be_null => None,
            1 if !prefix.is_empty() => {
                headers.push((format!("__{side}_schema_id").into(), Some(prefix)));
                Some(body)
            }
            _ => Some([prefix, body].concat()),
        }
    };
    let (key, value) = (half(Side::Key, true), half(Side::Value, may_be_tombstone));
    OwnedRecord { key, value, headers, timestamp_ms: Some(1234) }
}

#[test]
fn every_record_is_restored_from_its_messages_and_from_its_dead_letter() {
    let registry = Some(registry());
    let mut restored = OwnedRecord::default();
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let formats = random_formats(rng);
        let mut converter = Converter::new(&formats, ALL_METADATA, registry.clone(), "t");
        let mut restorer = Restorer::new(
            &formats,
            Carried::Written(HeaderForm::List),
            &(registry.clone(), None),
            "t",
        );
        for count in 0..8 {
            // A tombstone before any value has no schema to tell its key's branch or message by.
            let original = random_record(rng, &formats, count > 0);
            let headers = original.headers.iter();
            let headers: Vec<_> =
                headers.map(|(name, value)| Header { name, value: value.as_deref() }).collect();
            let record = Record {
                headers: &headers,
                ..record(original.key.as_deref(), original.value.as_deref())
            };

            let stored = convert(&mut converter, &record).unwrap();
            let lines: Vec<_> = stored.iter().map(Stored::message).collect();
            restorer.restore_lines(&lines, &mut restored).unwrap();
            assert_eq!(restored, original, "seed {seed}: {formats:?}");

            let letter = converter.dead_letter(&record, &BadRecord::new("test", "a cause"));
            restorer.restore_lines(&[letter], &mut restored).unwrap();
            assert_eq!(restored, original, "seed {seed}");
        }
    }
}

#[test]
fn a_message_that_lacks_its_schema_id_or_is_of_another_file_is_refused() {
    let formats = Formats::new(Format::String, Format::Avro);
    let value = framed(RECORD, &[], b"\x02");
    let mut stored =
        convert(&mut converter(&formats), &record(None, Some(&value))).unwrap().remove(0);
    let restore = |formats: &Formats, stored: &Stored| {
        let mut restorer = Restorer::new(
            formats,
            Carried::Written(HeaderForm::List),
            &(Some(registry()), None),
            "t",
        );
        format!(
            "{:?}",
            restorer.restore_lines(&[stored.message()], &mut OwnedRecord::default()).unwrap_err()
        )
    };
    assert!(
        restore(&Formats::new(Format::Int, Format::Avro), &stored).contains("keyValueEncoding")
    );
    stored.properties.clear();
    assert!(restore(&formats, &stored).contains("no __kafka_value_schema_id"));
}
