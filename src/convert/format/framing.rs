//! Confluent's framing: which schema a key or value was written with, and where its body starts.

use smallvec::{SmallVec, smallvec};
use uuid::Uuid;

use super::{Format, Side, glue};
use crate::model::{BadRecord, Header, SchemaId, varint};

const NUMBER_MAGIC: u8 = 0;
const GUID_MAGIC: u8 = 1;
/// No Protobuf compiler nests messages deeper.
const MAX_INDEXES: i64 = 100;

/// The path to a Protobuf message in its file: `[1, 0]` is the first inside the second.
pub type MessageIndexes = SmallVec<[u32; 4]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Framed<'a> {
    pub id: SchemaId,
    /// Empty unless the format is Protobuf.
    pub indexes: MessageIndexes,
    pub body: &'a [u8],
}

/// The id and indexes of this side, if a header holds them and not the prefix.
#[inline]
pub(super) fn unframe_header<'a>(
    side: Side,
    format: Format,
    headers: &[Header<'a>],
) -> Result<Option<Framed<'a>>, BadRecord> {
    let name = side.id_header();
    let header = headers.iter().rfind(|header| header.name == name.as_bytes());
    let read = header.and_then(|header| header.value).map(|prefix| read_prefix(prefix, format));
    read.transpose().map_err(|problem| bad(format!("the header {name} {problem}")))
}

#[inline]
pub fn unframe<'a>(
    side: Side,
    format: Format,
    bytes: &'a [u8],
    headers: &[Header<'a>],
) -> Result<Framed<'a>, BadRecord> {
    if let Some(framed) = unframe_header(side, format, headers)? {
        return Ok(Framed { body: bytes, ..framed });
    }
    let is_apicurio = |header: &Header<'_>| header.name.starts_with(b"apicurio.");
    read_prefix(bytes, format).map_err(|problem| match headers.iter().any(is_apicurio) {
        _ if glue::is_framed(bytes) => bad(format!(
            "the {side} has AWS Glue's framing. Set {side}DeserializationClass to glue"
        )),
        true => bad(format!(
            "the {side} has Apicurio's header framing, which is not supported. Set \
             {side}DeserializationClass to bytes to copy it as it is"
        )),
        false => bad(format!(
            "the {side} {problem}, so it is not {} from a schema registry. Check \
             {side}DeserializationClass",
            format.name()
        )),
    })
}

fn bad(cause: String) -> BadRecord {
    BadRecord::new("invalid_framing", cause)
}

#[inline]
fn read_prefix(bytes: &[u8], format: Format) -> Result<Framed<'_>, String> {
    let too_short = || format!("has {} bytes, too few for a schema id", bytes.len());
    let (id, mut body) = match bytes.split_first().ok_or_else(too_short)? {
        (&NUMBER_MAGIC, rest) => {
            let (number, body) = rest.split_first_chunk().ok_or_else(too_short)?;
            (SchemaId::Number(i32::from_be_bytes(*number)), body)
        }
        (&GUID_MAGIC, rest) => {
            let (guid, body) = rest.split_first_chunk().ok_or_else(too_short)?;
            (SchemaId::Guid(Uuid::from_bytes(*guid)), body)
        }
        _ => return Err("does not start with a schema id".into()),
    };
    let indexes = match format {
        Format::Protobuf => read_indexes(&mut body).ok_or("has malformed message indexes")?,
        _ => MessageIndexes::new(),
    };
    Ok(Framed { id, indexes, body })
}

fn read_indexes(bytes: &mut &[u8]) -> Option<MessageIndexes> {
    match varint::read(bytes)? {
        0 => Some(smallvec![0]),
        count @ 1..=MAX_INDEXES => {
            (0..count).map(|_| u32::try_from(varint::read(bytes)?).ok()).collect()
        }
        _ => None,
    }
}

/// Appends the prefix that Confluent's serializers write.
pub fn write_prefix(id: SchemaId, indexes: &[u32], output: &mut Vec<u8>) {
    match id {
        SchemaId::Number(number) => {
            output.push(NUMBER_MAGIC);
            output.extend(number.to_be_bytes());
        }
        SchemaId::Guid(guid) | SchemaId::Glue(guid) => {
            output.push(GUID_MAGIC);
            output.extend(guid.as_bytes());
        }
    }
    match indexes {
        [] => {}
        [0] => output.push(0),
        _ => {
            varint::write(indexes.len() as i64, output);
            indexes.iter().for_each(|&index| varint::write(index.into(), output));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(format: Format, bytes: &[u8]) -> Result<Framed<'_>, String> {
        unframe(Side::Value, format, bytes, &[]).map_err(|bad| bad.cause)
    }

    #[test]
    fn message_indexes_are_read_in_each_spelling() {
        let cases: [(&[u8], &[u32]); 4] =
            [(&[0], &[0]), (&[2, 0], &[0]), (&[2, 2], &[1]), (&[4, 0, 2], &[0, 1])];
        for (spelling, indexes) in cases {
            let bytes = [&[0, 0, 0, 0, 7], spelling, b"body"].concat();
            let framed = Framed { id: SchemaId::Number(7), indexes: indexes.into(), body: b"body" };
            assert_eq!(value(Format::Protobuf, &bytes), Ok(framed));
        }
        for malformed in [&[][..], &[1], &[2, 1], &[4, 0], &[0xfe, 0xff, 0xff, 0xff, 0x0f]] {
            let error =
                value(Format::Protobuf, &[&[0, 0, 0, 0, 7], malformed].concat()).unwrap_err();
            assert!(error.contains("malformed message indexes"), "{error}");
        }
    }

    #[test]
    fn the_last_id_header_beats_the_prefix_unless_it_is_null() {
        let id = SchemaId::Guid(Uuid::from_u128(9));
        let mut prefix = Vec::new();
        write_prefix(id, &[3, 1], &mut prefix);
        let header = |value| Header { name: b"__key_schema_id", value };
        let body = b"\0\0\0\0\x07\0";

        let framed =
            unframe(Side::Key, Format::Protobuf, body, &[header(None), header(Some(&prefix))]);
        assert_eq!(framed, Ok(Framed { id, indexes: smallvec![3, 1], body }));
        let framed =
            unframe(Side::Key, Format::Protobuf, body, &[header(Some(&prefix)), header(None)]);
        assert_eq!(framed.unwrap().id, SchemaId::Number(7));
    }

    #[test]
    fn other_framings_are_refused_by_name() {
        let glue = [&[3, 0][..], &[9; 20]].concat();
        assert!(value(Format::Avro, &glue).unwrap_err().contains("AWS Glue"));
        assert!(value(Format::Avro, b"{}").unwrap_err().contains("does not start with a schema"));
        assert!(value(Format::Avro, &[0, 0]).unwrap_err().contains("has 2 bytes"));
    }
}
