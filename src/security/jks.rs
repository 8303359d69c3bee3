//! Java's own key store format.

use openssl::pkey::{PKey, Private};
use openssl::sha::Sha1;
use openssl::x509::X509;

use super::store::Contents;

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
const DAMAGED: &str = "it is a damaged JKS store";

/// As in Java, a store opened with no password is not checked for tampering. The key is opened
/// only when there is a password for it.
pub fn parse(
    bytes: &[u8],
    password: Option<&str>,
    key_password: Option<&str>,
) -> Result<Contents, String> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    if password.is_some_and(|text| sha1(&[&utf16(text), b"Mighty Aphrodite", body]) != *digest) {
        return Err("the password is wrong, or the store is damaged".into());
    }
    let entries = entries(Reader(body)).ok_or(DAMAGED)?;
    let mut contents = Contents::default();
    for entry in entries {
        if let (Some(sealed), Some(password), None) = (entry.key, key_password, &contents.key) {
            contents.key = Some(open_key(sealed, password)?);
        }
        for der in entry.certificates {
            contents.certificates.push(X509::from_der(der).map_err(|_| DAMAGED)?);
        }
    }
    Ok(contents)
}

struct KeyStoreEntry<'a> {
    key: Option<&'a [u8]>,
    certificates: Vec<&'a [u8]>,
}

fn entries(mut reader: Reader<'_>) -> Option<Vec<KeyStoreEntry<'_>>> {
    reader.take(MAGIC.len())?;
    let names_certificate_types = reader.number(4)? == 2;
    let mut entries = Vec::new();
    for _ in 0..reader.number(4)? {
        let tag = reader.number(4)?;
        let (_alias, _created) = (reader.sized(2)?, reader.take(8)?);
        let (key, count) = match tag {
            1 => (Some(reader.sized(4)?), reader.number(4)?),
            2 => (None, 1),
            _ => return None,
        };
        let mut certificates = Vec::new();
        for _ in 0..count {
            if names_certificate_types {
                reader.sized(2)?;
            }
            certificates.push(reader.sized(4)?);
        }
        entries.push(KeyStoreEntry { key, certificates });
    }
    Some(entries)
}

/// Undoes Sun's key protector: a salt, the key under a SHA-1 key stream, and a check digest.
fn open_key(sealed: &[u8], password: &str) -> Result<PKey<Private>, String> {
    let parts = || {
        let mut info = Reader(Reader(sealed).der_value()?);
        let _algorithm = info.der_value()?;
        let (salt, rest) = info.der_value()?.split_first_chunk::<DIGEST_BYTES>()?;
        Some((*salt, rest.split_last_chunk::<DIGEST_BYTES>()?))
    };
    let (mut stream, (encrypted, check)) = parts().ok_or(DAMAGED)?;
    let password = utf16(password);
    let mut plain = Vec::with_capacity(encrypted.len());
    for block in encrypted.chunks(DIGEST_BYTES) {
        stream = sha1(&[&password, &stream]);
        plain.extend(block.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    }
    if sha1(&[&password, &plain]) != *check {
        return Err("the key's password is wrong".into());
    }
    PKey::private_key_from_pkcs8(&plain).map_err(|_| DAMAGED.into())
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn sha1(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    let mut hasher = Sha1::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finish()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    fn der_value(&mut self) -> Option<&'a [u8]> {
        let _tag = self.take(1)?;
        match self.number(1)? {
            length @ ..0x80 => self.take(length),
            width => self.sized(width - 0x80),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_stores_are_errors() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut bytes = [&MAGIC[..], &[0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1]].concat();
            bytes.extend((0..random.usize(..90)).map(|_| [0, 0, 0, 1, 255][random.usize(..5)]));
            assert!(parse(&bytes, None, Some("x")).is_err());
        }
    }
}
