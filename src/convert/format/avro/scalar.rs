//! Avro's primitives to and from Pulsar's, which are big-endian and have no length before them.

use crate::model::{SchemaKind, varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Scalar {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes,
}

impl Scalar {
    pub(super) fn kind(self) -> Option<SchemaKind> {
        Some(match self {
            Self::Boolean => SchemaKind::Boolean,
            Self::Int => SchemaKind::Int32,
            Self::Long => SchemaKind::Int64,
            Self::Float => SchemaKind::Float,
            Self::Double => SchemaKind::Double,
            Self::String => SchemaKind::String,
            Self::Bytes => return None,
        })
    }

    /// `None` unless `body` is exactly one value.
    pub(super) fn read<'a>(self, mut body: &'a [u8], scratch: &'a mut [u8; 8]) -> Option<&'a [u8]> {
        match (self, body.len()) {
            (Self::Boolean, 1) => (body[0] <= 1).then_some(body),
            (Self::Int | Self::Long, _) => {
                let number = varint::read(&mut body).filter(|_| body.is_empty())?;
                *scratch = number.to_be_bytes();
                match self {
                    Self::Int => i32::try_from(number).is_ok().then_some(&scratch[4..]),
                    _ => Some(scratch),
                }
            }
            (Self::Float, width @ 4) | (Self::Double, width @ 8) => {
                let payload = &mut scratch[..width];
                payload.copy_from_slice(body);
                payload.reverse();
                Some(payload)
            }
            (Self::String | Self::Bytes, _) => {
                let length = usize::try_from(varint::read(&mut body)?).ok()?;
                (length == body.len()).then_some(body)
            }
            _ => None,
        }
    }

    /// `None` if `payload` has the wrong length.
    pub(super) fn write(self, payload: &[u8], output: &mut Vec<u8>) -> Option<()> {
        match (self, payload.len()) {
            (Self::Int, _) => {
                varint::write(i32::from_be_bytes(payload.try_into().ok()?).into(), output);
            }
            (Self::Long, _) => varint::write(i64::from_be_bytes(payload.try_into().ok()?), output),
            (Self::Boolean, 1) | (Self::Float, 4) | (Self::Double, 8) => {
                output.extend(payload.iter().rev());
            }
            (Self::String | Self::Bytes, length) => {
                varint::write(length as i64, output);
                output.extend_from_slice(payload);
            }
            _ => return None,
        }
        Some(())
    }
}
