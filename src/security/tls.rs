//! Whom to trust, and who we are. Files are read again at each use, so they can be rotated.

use std::collections::BTreeMap;

use native_tls::{Protocol, TlsConnector};
use openssl::error::ErrorStack;
use openssl::x509::{X509, X509VerifyResult};
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::{Finding, Secret, Store};
use crate::text::error_chain;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// `None` trusts the system's authorities.
    pub trust: Option<Store>,
    pub identity: Option<Identity>,
    pub verify_certificate: bool,
    pub verify_host_name: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificates: Store,
    pub key: Store,
    pub key_password: Option<Secret>,
}

pub struct IdentityPem {
    /// Our own certificate first.
    pub chain: String,
    pub key: Secret,
}

impl Default for Tls {
    fn default() -> Self {
        Self { trust: None, identity: None, verify_certificate: true, verify_host_name: true }
    }
}

impl Tls {
    /// The names that [`Self::from_java`] reads, after `ssl.`.
    pub const JAVA_NAMES: [&str; 13] = [
        "truststore.location",
        "truststore.password",
        "truststore.type",
        "truststore.certificates",
        "keystore.location",
        "keystore.password",
        "keystore.type",
        "keystore.key",
        "keystore.certificate.chain",
        "key.password",
        "endpoint.identification.algorithm",
        "enabled.protocols",
        "protocol",
    ];

    /// Reads Kafka's `ssl.*` names under `prefix`, such as `schema.registry.`. Opens no file.
    pub fn from_java(prefix: &str, properties: &BTreeMap<String, String>) -> (Self, Vec<Finding>) {
        let prefix = prefix.trim_end_matches("ssl.");
        let full = |name: &str| format!("{prefix}ssl.{name}");
        let get = |name: &str| properties.get(&full(name)).filter(|value| !value.is_empty());
        let file = |kind: &str| {
            let password = get(&format!("{kind}.password")).map(Secret::new);
            get(&format!("{kind}.location")).map(|path| Store::File { path: path.into(), password })
        };
        let inline = |name: &str| get(name).map(|text| Store::Pem(Secret::new(text)));
        let mut findings = Vec::new();

        for name in ["truststore.type", "keystore.type"] {
            if let Some(kind) = get(name)
                && !["JKS", "PKCS12", "PEM"].contains(&kind.to_uppercase().as_str())
            {
                let message = format!("{kind} stores are not supported: use JKS, PKCS12 or PEM");
                findings.push(Finding::error(full(name), message));
            }
        }
        for (name, kind) in
            [("truststore.certificates", "truststore"), ("keystore.key", "keystore")]
        {
            if get(name).is_some() && file(kind).is_some() {
                let message = format!("give either this or {}.location", full(kind));
                findings.push(Finding::error(full(name), message));
            }
        }
        let stores = match (inline("keystore.certificate.chain"), inline("keystore.key")) {
            (Some(chain), Some(key)) => Some((chain, key)),
            (None, None) => file("keystore").map(|store| (store.clone(), store)),
            (chain, _) => {
                let mut names = ["keystore.key", "keystore.certificate.chain"].map(full);
                names.rotate_left(usize::from(chain.is_some()));
                findings.push(Finding::error(&names[0], format!("needs {} too", names[1])));
                None
            }
        };
        let name = full("endpoint.identification.algorithm");
        let verify_host_name = match properties.get(&name).map(|v| v.trim().to_lowercase()) {
            None => true,
            Some(value) if value == "https" => true,
            Some(value) if value.is_empty() || value == "none" => false,
            Some(_) => {
                findings.push(Finding::error(name, "must be https, or empty for no check"));
                true
            }
        };
        for name in ["enabled.protocols", "protocol"] {
            findings.extend(get(name).and_then(|list| check_versions(&full(name), list)));
        }
        let tls = Self {
            trust: inline("truststore.certificates").or_else(|| file("truststore")),
            identity: stores.map(|(certificates, key)| Identity {
                certificates,
                key,
                key_password: get("key.password").map(Secret::new),
            }),
            verify_certificate: true,
            verify_host_name,
        };
        (tls, findings)
    }

    /// Changes when the contents of a store do.
    pub fn stamp(&self) -> u64 {
        let identity = self.identity.iter().flat_map(|own| [&own.certificates, &own.key]);
        let mut hasher = Xxh3::new();
        for store in self.trust.iter().chain(identity) {
            hasher.update(&store.bytes().unwrap_or_default());
        }
        hasher.digest()
    }

    pub fn trust_pem(&self) -> Result<Option<String>, String> {
        let pem = |store: &Store| to_pem(&store.certificates()?).map_err(|e| e.to_string());
        self.trust.as_ref().map(pem).transpose()
    }

    pub fn identity_pem(&self) -> Result<Option<IdentityPem>, String> {
        self.identity.as_ref().map(Identity::load).transpose()
    }

    /// Building a connector parses all the system's authorities, which takes megabytes. So equal
    /// settings share one until their files change.
    pub fn connector(&self) -> Result<TlsConnector, String> {
        static BUILT: Mutex<Vec<(Tls, u64, TlsConnector)>> = Mutex::new(Vec::new());
        let stamp = self.stamp();
        let mut built = BUILT.lock();
        built.retain(|(tls, then, _)| tls != self || *then == stamp);
        if let Some((.., connector)) = built.iter().find(|(tls, ..)| tls == self) {
            return Ok(connector.clone());
        }
        let connector = self.build()?;
        built.push((self.clone(), stamp, connector.clone()));
        Ok(connector)
    }

    fn build(&self) -> Result<TlsConnector, String> {
        let failed = |error: native_tls::Error| format!("cannot set up TLS: {error}");
        let mut builder = TlsConnector::builder();
        builder
            .min_protocol_version(Some(Protocol::Tlsv12))
            .danger_accept_invalid_certs(!self.verify_certificate)
            .danger_accept_invalid_hostnames(!self.verify_host_name);
        if let Some(pem) = self.trust_pem()? {
            builder.disable_built_in_roots(true);
            for root in native_tls::Certificate::stack_from_pem(pem.as_bytes()).map_err(failed)? {
                builder.add_root_certificate(root);
            }
        }
        if let Some(own) = self.identity_pem()? {
            let (chain, key) = (own.chain.as_bytes(), own.key.expose().as_bytes());
            builder.identity(native_tls::Identity::from_pkcs8(chain, key).map_err(failed)?);
        }
        builder.build().map_err(failed)
    }
}

impl Identity {
    /// Stores list certificates in any order, and some that are not ours.
    fn load(&self) -> Result<IdentityPem, String> {
        let key = self.key.key(self.key_password.as_ref())?;
        let mut others = self.certificates.certificates()?;
        let mut next =
            others.iter().position(|c| c.public_key().is_ok_and(|public| public.public_eq(&key)));
        if next.is_none() {
            return Err(self.certificates.fault("no certificate in it matches the private key"));
        }
        let mut chain = Vec::new();
        while let Some(index) = next {
            let last = others.swap_remove(index);
            others.retain(|other| *other != last);
            next = others.iter().position(|other| other.issued(&last) == X509VerifyResult::OK);
            chain.push(last);
        }
        let key = key.private_key_to_pem_pkcs8().map_err(|error| error.to_string())?;
        Ok(IdentityPem {
            chain: to_pem(&chain).map_err(|error| error.to_string())?,
            key: Secret::new(String::from_utf8_lossy(&key)),
        })
    }
}

fn to_pem(certificates: &[X509]) -> Result<String, ErrorStack> {
    certificates.iter().map(|c| Ok(String::from_utf8_lossy(&c.to_pem()?).into_owned())).collect()
}

/// librdkafka cannot be held to a version, so a list is honoured only as far as it allows 1.2.
fn check_versions(property: &str, list: &str) -> Option<Finding> {
    let has = |version: &str| list.split(',').any(|v| v.trim().eq_ignore_ascii_case(version));
    let is_upper_bound = property.ends_with("ssl.protocol");
    if has("TLSv1.2") || has("TLS") || has("SSL") || (is_upper_bound && has("TLSv1.3")) {
        return None;
    }
    let message = "TLS 1.2 and 1.3 are offered, and this cannot narrow that. Add TLSv1.2 here, \
                   and let the server insist on 1.3 if you need it";
    Some(Finding::error(property, message))
}

/// Whether a failed handshake was somebody's decision, not a broken link.
pub fn is_tls_refusal(error: &dyn std::error::Error) -> bool {
    let text = error_chain(error);
    ["certificate verify failed", " alert ", "wrong version number"]
        .iter()
        .any(|sign| text.contains(sign))
}
