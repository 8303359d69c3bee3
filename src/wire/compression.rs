//! The five codecs, in the framing that Java's client uses.

use std::io::{self, Read, Write};

use flate2::read::ZlibDecoder;

pub use pulsar::proto::CompressionType as Compression;

/// No byte of LZ4 or Snappy stands for more.
const BLOCK_RATIO: usize = 255;

/// Fails unless `packed` expands to `size` bytes, and takes no memory on that claim alone.
pub(super) fn decompress(codec: Compression, packed: &[u8], size: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::with_capacity(size.min(packed.len().saturating_mul(BLOCK_RATIO)));
    // Java flushes a zlib stream without ending it, so that is read no further than `size`.
    let length = match codec {
        Compression::None => return Ok(packed.to_vec()),
        Compression::Zlib => ZlibDecoder::new(packed).take(size as u64).read_to_end(&mut plain)?,
        Compression::Zstd => {
            zstd::Decoder::with_buffer(packed)?.take(size as u64 + 1).read_to_end(&mut plain)?
        }
        _ if plain.capacity() < size => 0,
        Compression::Lz4 => {
            plain.resize(size, 0);
            lz4::block::decompress_to_buffer(packed, i32::try_from(size).ok(), &mut plain)?
        }
        Compression::Snappy => {
            plain.resize(size, 0);
            snap::raw::Decoder::new().decompress(packed, &mut plain)?
        }
    };
    let unlike = || io::Error::other(format!("it does not hold the {size} bytes that it claims"));
    if length == size { Ok(plain) } else { Err(unlike()) }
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
            assert_eq!(decompress(codec, packed, plain.len()).unwrap(), plain);
            assert!(decompress(codec, packed, plain.len() + 1).is_err());
            assert_eq!(compressor.compress(b"x"), (Compression::None, &b"x"[..]));
        }
    }
}
