//! Certificates and keys in JKS, PKCS12 or PEM. The contents tell which.

use std::path::PathBuf;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use p12_keystore::Pkcs12Archive;

use super::secret::read_file;
use super::{Secret, jks};

const JCEKS_MAGIC: [u8; 4] = [0xce; 4];
const DER_SEQUENCE: u8 = 0x30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Store {
    File { path: PathBuf, password: Option<Secret> },
    Pem(Secret),
}

#[derive(Default)]
pub struct Contents {
    pub certificates: Vec<X509>,
    pub key: Option<PKey<Private>>,
}

impl Store {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::File { path: path.into(), password: None }
    }

    pub(super) fn bytes(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::File { path, .. } => read_file(path),
            Self::Pem(text) => Ok(text.expose().into()),
        }
    }

    pub(super) fn certificates(&self) -> Result<Vec<X509>, String> {
        let certificates = self.open(None)?.certificates;
        if certificates.is_empty() {
            return Err(self.fault("it holds no certificate"));
        }
        Ok(certificates)
    }

    /// The key's password defaults to the store's.
    pub(super) fn key(&self, password: Option<&Secret>) -> Result<PKey<Private>, String> {
        let password = password.map(Secret::expose).or(self.password()).unwrap_or_default();
        self.open(Some(password))?.key.ok_or_else(|| self.fault("it holds no private key"))
    }

    pub(super) fn fault(&self, why: &str) -> String {
        match self {
            Self::File { path, .. } => format!("cannot use {}: {why}", path.display()),
            Self::Pem(_) => format!("cannot use the PEM text: {why}"),
        }
    }

    fn password(&self) -> Option<&str> {
        match self {
            Self::File { password, .. } => password.as_ref().map(Secret::expose),
            Self::Pem(_) => None,
        }
    }

    fn open(&self, key_password: Option<&str>) -> Result<Contents, String> {
        let bytes = self.bytes()?;
        let contents = if bytes.starts_with(&jks::MAGIC) {
            jks::parse(&bytes, self.password(), key_password)
        } else if bytes.starts_with(&JCEKS_MAGIC) {
            Err("JCEKS is not supported. Convert it: keytool -importkeystore -srcstoretype JCEKS \
                 -deststoretype PKCS12"
                .into())
        } else if memchr::memmem::find(&bytes, b"-----BEGIN ").is_some() {
            parse_pem(&String::from_utf8_lossy(&bytes), key_password)
        } else if let Ok(certificate) = X509::from_der(&bytes) {
            Ok(Contents { certificates: vec![certificate], key: None })
        } else if bytes.first() == Some(&DER_SEQUENCE) {
            parse_pkcs12(&bytes, self.password().unwrap_or_default())
        } else {
            Err("it is not JKS, PKCS12 or PEM".into())
        };
        contents.map_err(|why| self.fault(&why))
    }
}

/// OpenSSL 3 refuses the RC2 that older JDKs write, so this does not go through it.
fn parse_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, String> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password)
        .map_err(|error| format!("the password is wrong, or it is not PKCS12 ({error})"))?;
    let certificates = archive.certs.iter().map(|bag| X509::from_der(bag.cert.as_der()));
    let key = archive.keys.first().map(|bag| PKey::private_key_from_pkcs8(bag.key.as_der()));
    Ok(Contents {
        certificates: certificates.collect::<Result<_, _>>().map_err(|_| "it is damaged")?,
        key: key.transpose().map_err(|_| "its key is of an unknown kind")?,
    })
}

fn parse_pem(text: &str, key_password: Option<&str>) -> Result<Contents, String> {
    let mut contents = Contents::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, body) = block
            .split_once("-----")
            .and_then(|(label, rest)| Some((label, rest.split_once("-----END ")?.0)))
            .ok_or("a PEM block has no end")?;
        let pem = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", rewrap(body));
        if label.ends_with("CERTIFICATE") {
            let certificate = X509::from_pem(pem.as_bytes());
            contents.certificates.push(certificate.map_err(|_| "a certificate is damaged")?);
        } else if label.ends_with("PRIVATE KEY")
            && contents.key.is_none()
            && let Some(password) = key_password
        {
            let key = PKey::private_key_from_pem_callback(pem.as_bytes(), |buffer| {
                let length = password.len().min(buffer.len());
                buffer[..length].copy_from_slice(&password.as_bytes()[..length]);
                Ok(length)
            });
            contents.key = Some(key.map_err(|_| "the key's password is wrong, or it is damaged")?);
        }
    }
    Ok(contents)
}

/// Java reads PEM that a properties file has folded onto one line. OpenSSL wants lines.
fn rewrap(body: &str) -> String {
    if body.contains("Proc-Type:") {
        return body.trim().into();
    }
    let letters: Vec<char> = body.chars().filter(|c| !c.is_whitespace()).collect();
    letters.chunks(64).map(String::from_iter).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_several_keys_the_first_is_used() {
        let keys = [(); 2].map(|()| PKey::generate_ed25519().unwrap());
        let pem = keys.each_ref().map(|key| key.private_key_to_pem_pkcs8().unwrap()).concat();
        let store = Store::Pem(Secret::new(String::from_utf8(pem).unwrap()));
        assert!(store.key(None).unwrap().public_eq(&keys[0]));
    }
}
