//! The contents of the stores, read again whenever their files change.

use std::sync::{Arc, OnceLock};

use native_tls::{Certificate, Identity, Protocol, TlsConnector};
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::Tls;
use super::tls::IdentityPem;

/// Equal settings share one entry: a connector parses all the system's authorities, which takes
/// megabytes.
static ENTRIES: Mutex<Vec<LoadedFile>> = Mutex::new(Vec::new());

struct LoadedFile {
    tls: Tls,
    /// Of the files as last seen, usable or not.
    digest: u64,
    loaded: Arc<Loaded>,
}

pub struct Loaded {
    pub trust: Option<String>,
    pub identity: Option<IdentityPem>,
    digest: u64,
    connector: OnceLock<Result<TlsConnector, String>>,
}

impl Tls {
    /// A rotation that writes a certificate and then its key passes through states that cannot be
    /// used. What was loaded before serves until it is over.
    pub fn load(&self) -> Result<Arc<Loaded>, String> {
        let digest = self.digest();
        let read = || {
            let (trust, identity) = (self.trust_pem()?, self.identity_pem()?);
            let connector = OnceLock::new();
            Ok::<_, String>(Arc::new(Loaded { trust, identity, digest, connector }))
        };
        let mut entries = ENTRIES.lock();
        let Some(entry) = entries.iter_mut().find(|entry| entry.tls == *self) else {
            let loaded = read()?;
            entries.push(LoadedFile { tls: self.clone(), digest, loaded: loaded.clone() });
            return Ok(loaded);
        };
        if std::mem::replace(&mut entry.digest, digest) != digest {
            match read() {
                Ok(loaded) => entry.loaded = loaded,
                Err(why) => tracing::warn!("{why}. The certificates read earlier stay in use"),
            }
        }
        Ok(entry.loaded.clone())
    }

    /// Changes when [`Self::load`] has new contents.
    pub fn stamp(&self) -> u64 {
        self.load().map_or(0, |loaded| loaded.digest)
    }

    pub fn connector(&self) -> Result<TlsConnector, String> {
        let loaded = self.load()?;
        let build = || self.build(&loaded).map_err(|error| format!("cannot set up TLS: {error}"));
        loaded.connector.get_or_init(build).clone()
    }

    fn digest(&self) -> u64 {
        let identity = self.identity.iter().flat_map(|own| [&own.certificates, &own.key]);
        let mut hasher = Xxh3::new();
        for store in self.trust.iter().chain(identity) {
            hasher.update(&store.bytes().unwrap_or_default());
        }
        hasher.digest()
    }

    fn build(&self, loaded: &Loaded) -> Result<TlsConnector, native_tls::Error> {
        let oldest = if self.allows_1_2 { Protocol::Tlsv12 } else { Protocol::Tlsv13 };
        let mut builder = TlsConnector::builder();
        builder
            .min_protocol_version(Some(oldest))
            .danger_accept_invalid_certs(!self.verify_certificate)
            .danger_accept_invalid_hostnames(!self.verify_host_name);
        if let Some(pem) = &loaded.trust {
            builder.disable_built_in_roots(true);
            for root in Certificate::stack_from_pem(pem.as_bytes())? {
                builder.add_root_certificate(root);
            }
        }
        if let Some(own) = &loaded.identity {
            builder
                .identity(Identity::from_pkcs8(own.chain.as_bytes(), own.key.expose().as_bytes())?);
        }
        builder.build()
    }
}
