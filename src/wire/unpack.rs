//! Decompresses a payload without trusting the size that its metadata claims.

use bytes::Bytes;
use pulsar::proto::MessageMetadata;

use super::compression::{Compression, decompress};
use super::frame::Malformed;

/// Far above any real record.
pub(super) const MAX_PAYLOAD_BYTES: usize = 512 << 20;

pub(super) fn unpack(metadata: &MessageMetadata, packed: Bytes) -> Result<Bytes, Malformed> {
    let size = metadata.uncompressed_size() as usize;
    let plain = match metadata.compression() {
        Compression::None => return Ok(packed),
        _ if size == 0 => return Ok(Bytes::new()),
        _ if size > MAX_PAYLOAD_BYTES => {
            return Err(Malformed(format!(
                "it claims to hold {size} bytes, and the limit is {MAX_PAYLOAD_BYTES}"
            )));
        }
        codec => decompress(codec, &packed, size),
    };
    plain.map(Bytes::from).map_err(|error| Malformed(format!("it does not decompress: {error}")))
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
                    compression: Some(codec as i32),
                    uncompressed_size: Some(size as u32),
                    ..Default::default()
                };
                unpack(&metadata, packed.clone())
            };
            assert_eq!(claiming(plain.len()).unwrap(), plain);
            assert!(claiming(MAX_PAYLOAD_BYTES).unwrap_err().0.contains("does not hold"));
            assert!(claiming(MAX_PAYLOAD_BYTES + 1).unwrap_err().0.contains("the limit"));
        }
    }
}
