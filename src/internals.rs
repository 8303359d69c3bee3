//! Entry points for the fuzz targets and benchmarks. Not a stable interface.

pub use crate::convert::format::json::Canonicaliser;

/// One function a parser. Each takes any bytes, and panics only on a bug.
pub mod fuzz {
    use serde_json::Value;
    use serde_json::value::RawValue;

    pub use crate::convert::format::fuzz_protobuf as protobuf_schema;
    use crate::convert::format::{Format, Formats, Side, framing, glue, json};
    use crate::convert::message::{Converter, kafka_headers, property};
    use crate::model::{Header, HeaderForm, Messages, Metadata, Record};
    use crate::security::Jaas;
    pub use crate::wire::frame::fuzz as pulsar_frame;

    /// `serde_json` must agree on what is JSON, and on what it means.
    pub fn json(input: &[u8]) {
        let unmarked = input.strip_prefix(json::BYTE_ORDER_MARK).unwrap_or(input);
        let is_json = serde_json::from_slice::<&RawValue>(unmarked).is_ok();
        match json::check(input) {
            Ok(()) => assert!(is_json),
            Err(error) => assert!(!is_json || error.to_string().starts_with("nesting")),
        }
        let mut canonicaliser = json::Canonicaliser::default();
        let (mut once, mut twice) = (Vec::new(), Vec::new());
        if canonicaliser.write(input, &mut once).is_ok() {
            assert_eq!(canonicaliser.write(&once, &mut twice), Ok(()));
            assert_eq!(once, twice);
            let meaning = |text| serde_json::from_slice::<Value>(text).ok();
            assert_eq!(meaning(unmarked), meaning(&once));
        }
    }

    /// A prefix that was read must read the same when written again, also from a header.
    pub fn registry_framing(input: &[u8]) {
        _ = glue::unframe(Side::Value, input, &mut Vec::new());
        for format in [Format::Avro, Format::Protobuf] {
            let Ok(framed) = framing::unframe(Side::Value, format, input, &[]) else { continue };
            let mut prefix = Vec::new();
            framing::write_prefix(framed.id, &framed.indexes, &mut prefix);
            let headers = [Header { name: b"__value_schema_id", value: Some(&prefix) }];
            assert_eq!(framing::unframe(Side::Value, format, framed.body, &headers), Ok(framed));
        }
    }

    /// The input is read as a list, and is also cut into headers that must survive the trip.
    pub fn header_list(input: &[u8]) {
        _ = kafka_headers([("h", "v"), (property::HEADERS, &String::from_utf8_lossy(input))]);

        let headers = input.split(|&byte| byte == b'&').map(|pair| {
            let mut halves = pair.splitn(2, |&byte| byte == b'=');
            Header { name: halves.next().unwrap_or_default(), value: halves.next() }
        });
        let headers: Vec<_> = headers.collect();
        let (topic, headers) = ("fuzz", &headers[..]);
        let record = Record { topic, headers, ..Record::default() };
        let metadata =
            Metadata { topic: true, headers: Some(HeaderForm::List), ..Metadata::default() };
        let formats = Formats::new(Format::String, Format::Bytes);
        let mut converter = Converter::new(&formats, metadata, None, topic);
        let mut messages = converter.convert(&record).expect("headers never make a record bad");
        let back = kafka_headers(messages.get(0).properties.iter()).expect("we wrote this list");
        let back = back.iter().map(|it| (it.name.as_str().into(), it.value.as_deref()));
        assert!(headers.iter().map(|it| (String::from_utf8_lossy(it.name), it.value)).eq(back));
    }

    /// Every name and value lies within the input, each after at least a byte of length.
    pub fn record_headers(input: &[u8]) {
        let mut headers = smallvec::SmallVec::new();
        if crate::kafka::headers::read(input, &mut headers).is_some() {
            let size = |it: &Header<'_>| 2 + it.name.len() + it.value.map_or(0, <[u8]>::len);
            assert!(headers.iter().map(size).sum::<usize>() <= input.len());
        }
    }

    pub fn jaas(input: &[u8]) {
        if let Ok(jaas) = Jaas::parse(&String::from_utf8_lossy(input)) {
            assert!(jaas.options().all(|(name, _)| jaas.option(name).is_some()));
        }
    }
}
