//! AWS Glue's framing: a 3, a codec, the id of a schema version, and the body.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use uuid::Uuid;

use super::Side;
use crate::model::{BadRecord, Reuse, SchemaId};

const VERSION: u8 = 3;
const PLAIN: u8 = 0;
const ZLIB: u8 = 5;
const MAX_BODY_MIB: usize = 64;

/// Whether Glue's deserializer would read it itself, and not leave it to the secondary one.
#[inline]
pub fn claims(bytes: &[u8]) -> bool {
    bytes.first() == Some(&VERSION)
}

pub fn is_framed(bytes: &[u8]) -> bool {
    matches!(bytes, [VERSION, PLAIN | ZLIB, rest @ ..] if rest.len() >= size_of::<Uuid>())
}

/// A compressed body is unpacked into `buffer`.
#[inline]
pub fn unframe<'a>(
    side: Side,
    bytes: &'a [u8],
    buffer: &'a mut Vec<u8>,
) -> Result<(SchemaId, &'a [u8]), BadRecord> {
    let bad = |problem: String| BadRecord::new("invalid_framing", format!("the {side} {problem}"));
    let framed = bytes.get(2..).and_then(<[u8]>::split_first_chunk).filter(|_| is_framed(bytes));
    let (id, body) = framed.ok_or_else(|| {
        bad(format!(
            "lacks AWS Glue's framing. Check {side}DeserializationClass, or name the format of such \
             records in secondaryDeserializer"
        ))
    })?;
    let id = SchemaId::Glue(Uuid::from_bytes(*id));
    if bytes[1] == PLAIN {
        return Ok((id, body));
    }
    buffer.reset();
    match ZlibDecoder::new(body).take((MAX_BODY_MIB << 20) as u64 + 1).read_to_end(buffer) {
        Ok(size) if size <= MAX_BODY_MIB << 20 => Ok((id, buffer)),
        Ok(_) => Err(bad(format!("unpacks to over {MAX_BODY_MIB} MiB"))),
        Err(error) => Err(bad(format!("is marked as compressed, and cannot be unpacked: {error}"))),
    }
}
