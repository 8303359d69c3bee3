//! Decompresses a payload without trusting the size that its metadata claims.

use std::io::{self, Read};

use bytes::Bytes;
use pulsar::proto::MessageMetadata;

use crate::wire::Compression;
use crate::wire::frame::Malformed;

/// Far above any real record.
pub(super) const MAX_PAYLOAD_BYTES: usize = 512 << 20;
/// No byte of LZ4 or Snappy stands for more.
const BLOCK_RATIO: usize = 255;

pub(super) fn unpack(metadata: &MessageMetadata, packed: Bytes) -> Result<Bytes, Malformed> {
    let size = metadata.uncompressed_size() as usize;
    let plain = match Compression::from_wire(metadata.compression()) {
        Compression::None => return Ok(packed),
        _ if size == 0 => return Ok(Bytes::new()),
        _ if size > MAX_PAYLOAD_BYTES => {
            return Err(Malformed(format!(
                "it claims to hold {size} bytes, and the limit is {MAX_PAYLOAD_BYTES}"
            )));
        }
        codec if size / BLOCK_RATIO <= packed.len() => codec.decompress(&packed, size),
        Compression::Zlib => read_growing(flate2::read::ZlibDecoder::new(&packed[..]), size),
        Compression::Zstd => {
            zstd::Decoder::with_buffer(&packed[..]).and_then(|stream| read_growing(stream, size))
        }
        Compression::Lz4 | Compression::Snappy => Err(too_short(size)),
    };
    plain.map(Bytes::from).map_err(|error| Malformed(format!("it does not decompress: {error}")))
}

/// Takes memory only as bytes come.
fn read_growing(stream: impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    stream.take(size as u64).read_to_end(&mut plain)?;
    if plain.len() < size { Err(too_short(size)) } else { Ok(plain) }
}

fn too_short(size: usize) -> io::Error {
    io::Error::other(format!("it holds less than the {size} bytes that it claims"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Compressor;

    #[test]
    fn the_best_compression_unpacks_and_a_false_claim_is_refused() {
        let plain = vec![0; 1 << 20];
        for codec in [Compression::Lz4, Compression::Zlib, Compression::Zstd, Compression::Snappy] {
            let packed = Bytes::copy_from_slice(Compressor::new(codec).compress(&plain).1);
            let claiming = |size: usize| {
                let metadata = MessageMetadata {
                    compression: Some(codec.wire() as i32),
                    uncompressed_size: Some(size as u32),
                    ..Default::default()
                };
                unpack(&metadata, packed.clone())
            };
            assert_eq!(claiming(plain.len()).unwrap(), plain);
            assert!(claiming(MAX_PAYLOAD_BYTES).unwrap_err().0.contains("holds less"));
            assert!(claiming(MAX_PAYLOAD_BYTES + 1).unwrap_err().0.contains("the limit"));
        }
    }
}
