//! The five codecs, in the framing that Java's client uses.

use std::io::{self, Read, Write};

use pulsar::proto::CompressionType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Lz4,
    Zlib,
    Zstd,
    Snappy,
}

impl Compression {
    pub fn wire(self) -> CompressionType {
        match self {
            Self::None => CompressionType::None,
            Self::Lz4 => CompressionType::Lz4,
            Self::Zlib => CompressionType::Zlib,
            Self::Zstd => CompressionType::Zstd,
            Self::Snappy => CompressionType::Snappy,
        }
    }

    pub fn from_wire(wire: CompressionType) -> Self {
        match wire {
            CompressionType::None => Self::None,
            CompressionType::Lz4 => Self::Lz4,
            CompressionType::Zlib => Self::Zlib,
            CompressionType::Zstd => Self::Zstd,
            CompressionType::Snappy => Self::Snappy,
        }
    }

    /// Fails unless `packed` expands to exactly `size` bytes.
    pub fn decompress(self, packed: &[u8], size: usize) -> io::Result<Vec<u8>> {
        let mut plain = vec![0; size];
        let length = match self {
            Self::None => return Ok(packed.to_vec()),
            Self::Lz4 => {
                let size = i32::try_from(size).map_err(io::Error::other)?;
                lz4::block::decompress_to_buffer(packed, Some(size), &mut plain)?
            }
            Self::Zlib => {
                // Java flushes its stream without ending it, so read no further than `size`.
                flate2::read::ZlibDecoder::new(packed).read_exact(&mut plain)?;
                size
            }
            Self::Zstd => zstd::bulk::decompress_to_buffer(packed, &mut plain)?,
            Self::Snappy => snap::raw::Decoder::new().decompress(packed, &mut plain)?,
        };
        if length != size {
            return Err(io::Error::other(format!("it expands to {length} bytes, not {size}")));
        }
        Ok(plain)
    }
}

/// Compresses into one buffer that is reused.
pub struct Compressor {
    codec: Compression,
    packed: Vec<u8>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Compressor {
    /// A buffer that one large message grew past this is not kept.
    const KEPT_BYTES: usize = 2 << 20;

    pub fn new(codec: Compression) -> Self {
        Self { codec, packed: Vec::new(), zstd: None }
    }

    /// The bytes to send and their codec: `plain` itself where compressing does not shrink it.
    pub fn compress<'a>(&'a mut self, plain: &'a [u8]) -> (Compression, &'a [u8]) {
        if self.packed.capacity() > Self::KEPT_BYTES {
            self.packed = Vec::new();
        }
        match self.pack(plain) {
            Ok(length) if length < plain.len() => (self.codec, &self.packed[..length]),
            _ => (Compression::None, plain),
        }
    }

    fn pack(&mut self, plain: &[u8]) -> io::Result<usize> {
        let packed = &mut self.packed;
        let mut make_room = |bound: usize| packed.resize(packed.len().max(bound), 0);
        match self.codec {
            Compression::None => Ok(plain.len()),
            Compression::Lz4 => {
                make_room(lz4::block::compress_bound(plain.len())?);
                lz4::block::compress_to_buffer(plain, None, false, packed)
            }
            Compression::Zlib => {
                packed.clear();
                let mut encoder = flate2::write::ZlibEncoder::new(packed, Default::default());
                encoder.write_all(plain)?;
                Ok(encoder.finish()?.len())
            }
            Compression::Zstd => {
                make_room(zstd::zstd_safe::compress_bound(plain.len()));
                let zstd = match &mut self.zstd {
                    Some(zstd) => zstd,
                    empty => empty.insert(zstd::bulk::Compressor::new(3)?),
                };
                zstd.compress_to_buffer(plain, packed.as_mut_slice())
            }
            Compression::Snappy => {
                make_room(snap::raw::max_compress_len(plain.len()));
                Ok(snap::raw::Encoder::new().compress(plain, packed)?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_codec_round_trips_and_never_grows_its_input() {
        let plain = b"kafka to pulsar ".repeat(100);
        for codec in [Compression::Lz4, Compression::Zlib, Compression::Zstd, Compression::Snappy] {
            let mut compressor = Compressor::new(codec);
            let (used, packed) = compressor.compress(&plain);
            assert_eq!(used, codec);
            assert_eq!(codec.decompress(packed, plain.len()).unwrap(), plain);
            assert!(codec.decompress(packed, plain.len() + 1).is_err());
            assert_eq!(compressor.compress(b"x"), (Compression::None, &b"x"[..]));
        }
    }
}
