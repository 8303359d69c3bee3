//! Whom to trust, and who we are.

use std::collections::BTreeMap;

use openssl::error::ErrorStack;
use openssl::x509::{X509, X509VerifyResult};
use url::Url;

use super::{Finding, Secret, Store};

#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Tls {
    /// `None` trusts the system's authorities.
    pub trust: Option<Store>,
    pub identity: Option<Identity>,
    #[default(true)]
    pub verify_certificate: bool,
    #[default(true)]
    pub verify_host_name: bool,
    /// TLS 1.3 is always allowed, and nothing older than 1.2.
    #[default(true)]
    pub allows_1_2: bool,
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
        let full = |name: &str| format!("{prefix}ssl.{name}");
        // Java trims every value, passwords too.
        let get =
            |name: &str| Some(properties.get(&full(name))?.trim()).filter(|it| !it.is_empty());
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
        let lists = |version: &str| {
            let is_it = |listed: &str| listed.trim().eq_ignore_ascii_case(version);
            get("enabled.protocols").is_none_or(|list| list.split(',').any(is_it))
        };
        let too_old = |name| Finding::error(full(name), "must allow TLSv1.2 or TLSv1.3");
        if !lists("TLSv1.2") && !lists("TLSv1.3") {
            findings.push(too_old("enabled.protocols"));
        }
        // In Java this is the newest version to offer.
        let is_recent = |newest: &str| {
            ["TLS", "SSL", "TLSV1.2", "TLSV1.3"].contains(&newest.to_uppercase().as_str())
        };
        if !get("protocol").is_none_or(is_recent) {
            findings.push(too_old("protocol"));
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
            allows_1_2: lists("TLSv1.2"),
        };
        (tls, findings)
    }

    /// What [`Self::from_java`] read under `prefix`, for the servers at `urls`. Opens the stores
    /// if any URL is HTTPS, and else forgets them: a store that is not used need not exist.
    pub fn for_urls<'a>(
        &self,
        prefix: &str,
        urls: impl IntoIterator<Item = &'a Url>,
    ) -> Result<Self, Finding> {
        if urls.into_iter().all(|url| url.scheme() != "https") {
            return Ok(Self::default());
        }
        let fault = |store: Option<&Store>, kind: &str, inline: &str, why: String| {
            let name = if matches!(store, Some(Store::Pem(_))) { inline } else { "location" };
            Finding::error(format!("{prefix}ssl.{kind}.{name}"), why)
        };
        let (trust, key) = (self.trust.as_ref(), self.identity.as_ref().map(|own| &own.key));
        self.trust_pem().map_err(|why| fault(trust, "truststore", "certificates", why))?;
        self.identity_pem().map_err(|why| fault(key, "keystore", "key", why))?;
        Ok(self.clone())
    }

    /// `property` is the setting that turns the check off.
    pub fn host_name_warning(&self, property: &str) -> Option<Finding> {
        let message = "the host name is not checked, so any server with a trusted certificate can \
                       pose as this one";
        (self.verify_certificate && !self.verify_host_name)
            .then(|| Finding::warning(property, message))
    }

    /// The first of `properties` that sets anything under `ssl.`, after `prefix`.
    pub fn first_setting<'a>(
        prefix: &str,
        properties: &'a BTreeMap<String, String>,
    ) -> Option<&'a str> {
        let start = format!("{prefix}ssl.");
        let mut given = properties.iter().filter(|(_, value)| !value.trim().is_empty());
        given.find(|(name, _)| name.starts_with(&start)).map(|(name, _)| name.as_str())
    }

    pub fn trust_pem(&self) -> Result<Option<String>, String> {
        let pem = |store: &Store| to_pem(&store.certificates()?).map_err(|e| e.to_string());
        self.trust.as_ref().map(pem).transpose()
    }

    pub fn identity_pem(&self) -> Result<Option<IdentityPem>, String> {
        self.identity.as_ref().map(Identity::load).transpose()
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

/// Whether OpenSSL's text tells of somebody's decision, not of a broken link. Java also sends
/// alerts, such as `internal error`, when it merely shuts down.
pub fn is_tls_refusal(text: &str) -> bool {
    [
        "certificate verify failed",
        "wrong version number",
        "alert access denied",
        "alert bad certificate",
        "alert certificate ",
        "alert handshake failure",
        "alert insufficient security",
        "alert protocol version",
        "alert unknown ca",
        "alert unsupported certificate",
    ]
    .iter()
    .any(|sign| text.contains(sign))
}

/// OpenSSL's reason, less its codes and source lines. What is wrong with a certificate, such as
/// `hostname mismatch`, comes last and in brackets.
pub fn tls_reason(text: &str) -> &str {
    let Some((_, rest)) = text.split_once("SSL routines:") else { return text };
    match rest.rsplit_once(" (") {
        Some((before, detail)) if before.contains("verify failed") => detail.trim_end_matches(')'),
        _ => rest.split(':').nth(1).unwrap_or(rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_break_is_no_part_of_a_path_or_password() {
        let pairs = [("ssl.truststore.location", "/a.jks\n"), ("ssl.truststore.password", "pw\n")];
        let (tls, _) = Tls::from_java("", &pairs.map(|(k, v)| (k.into(), v.into())).into());
        let store = Store::File { path: "/a.jks".into(), password: Some(Secret::new("pw")) };
        assert_eq!(tls.trust, Some(store));
    }

    #[test]
    fn a_reason_is_cut_from_openssls_text() {
        let alert = "error:0A000416:SSL routines:read:sslv3 alert bad certificate:a.c:16:SSL alert";
        let distrust =
            "error:0A:SSL routines::certificate verify failed:b.c:18: (hostname mismatch)";
        assert_eq!(
            [alert, distrust, "EOF"].map(tls_reason),
            ["sslv3 alert bad certificate", "hostname mismatch", "EOF"]
        );
    }
}
