//! TLS to Kafka, under Java's names and librdkafka's.

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::ClientConfig;

use super::{Properties, get};
use crate::security::{Finding, Identity, Secret, Store, Tls};

const VERIFY: &str = "enable.ssl.certificate.verification";
const CIPHERS: &str = "ssl.cipher.suites";
/// librdkafka has no setting for the version. A client with no pre-shared key never offers this
/// suite, so with no other it can agree only on TLS 1.3, whose suites are a list of their own.
const NO_TLS_1_2: &str = "PSK-AES128-GCM-SHA256";
const PASSED_ON: [&str; 4] =
    ["ssl.crl.location", "ssl.curves.list", "ssl.sigalgs.list", "ssl.providers"];
const NATIVE_STORES: [&str; 6] = [
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
];
/// Java's default for each, which asks for nothing special.
const HARMLESS: [(&str, &str); 3] = [
    ("ssl.keymanager.algorithm", "SunX509"),
    ("ssl.keymanager.algorithm", "PKIX"),
    ("ssl.trustmanager.algorithm", "PKIX"),
];

#[derive(Clone, Debug)]
pub struct Encryption {
    tls: Tls,
    native: BTreeMap<&'static str, String>,
}

pub fn is_understood(name: &str, value: &str) -> bool {
    name.strip_prefix("ssl.").is_some_and(|rest| Tls::JAVA_NAMES.contains(&rest))
        || [VERIFY, CIPHERS].iter().chain(&PASSED_ON).chain(&NATIVE_STORES).any(|it| *it == name)
        || HARMLESS.contains(&(name, value))
}

impl Encryption {
    pub fn from_java(properties: &Properties, findings: &mut Vec<Finding>) -> Self {
        let (mut tls, found) = Tls::from_java("", properties);
        findings.extend(found);
        let mut native: BTreeMap<_, _> = PASSED_ON
            .into_iter()
            .filter_map(|name| Some((name, get(properties, name)?.to_string())))
            .collect();
        let store = |stem: &str| {
            let inline = get(properties, &format!("{stem}.pem")).map(Secret::new).map(Store::Pem);
            inline.or_else(|| get(properties, &format!("{stem}.location")).map(Store::file))
        };
        if tls.trust.is_none() {
            let has_pem = get(properties, "ssl.ca.pem").is_some();
            match get(properties, "ssl.ca.location").filter(|_| !has_pem) {
                Some(place) if place == "probe" || Path::new(place).is_dir() => {
                    native.insert("ssl.ca.location", place.into());
                }
                _ => tls.trust = store("ssl.ca"),
            }
        }
        if tls.identity.is_none() {
            let key_password = properties.get("ssl.key.password").map(Secret::new);
            match (store("ssl.certificate"), store("ssl.key")) {
                (Some(certificates), Some(key)) => {
                    tls.identity = Some(Identity { certificates, key, key_password });
                }
                (None, None) => {}
                _ => findings.push(Finding::error(
                    first_given(properties, &NATIVE_STORES[2..]),
                    "a client certificate needs both ssl.certificate.location and ssl.key.location",
                )),
            }
        }
        match get(properties, VERIFY).map(str::to_lowercase).as_deref() {
            None | Some("true") => {}
            Some("false") => {
                tls.verify_certificate = false;
                findings.push(Finding::warning(VERIFY, "any server can now pose as Kafka"));
            }
            Some(_) => findings.push(Finding::error(VERIFY, "must be true or false")),
        }
        findings.extend(tls.host_name_warning("ssl.endpoint.identification.algorithm"));
        match get(properties, CIPHERS).map(openssl_ciphers) {
            Some(Ok(list)) => native.extend([(CIPHERS, list)]),
            Some(Err(message)) => findings.push(Finding::error(CIPHERS, message)),
            None => {}
        }
        if !tls.allows_1_2 {
            native.insert(CIPHERS, NO_TLS_1_2.into());
        }
        if let Err(message) = tls.trust_pem() {
            let names = [
                "ssl.truststore.location",
                "ssl.truststore.certificates",
                "ssl.ca.pem",
                "ssl.ca.location",
            ];
            findings.push(Finding::error(first_given(properties, &names), message));
        }
        if let Err(message) = tls.identity_pem() {
            let names =
                ["ssl.keystore.location", "ssl.keystore.key", "ssl.key.pem", "ssl.key.location"];
            findings.push(Finding::error(first_given(properties, &names), message));
        }
        Self { tls, native }
    }

    /// librdkafka reads no JKS, so every store reaches it as PEM in memory.
    pub fn configure(&self, config: &mut ClientConfig) -> Result<(), String> {
        for (name, value) in &self.native {
            config.set(*name, value);
        }
        let loaded = self.tls.load()?;
        if let Some(pem) = &loaded.trust {
            config.set("ssl.ca.pem", pem);
        }
        if let Some(own) = &loaded.identity {
            config.set("ssl.certificate.pem", &own.chain).set("ssl.key.pem", own.key.expose());
        }
        let algorithm = if self.tls.verify_host_name { "https" } else { "none" };
        config.set("ssl.endpoint.identification.algorithm", algorithm);
        config.set(VERIFY, self.tls.verify_certificate.to_string());
        Ok(())
    }

    pub fn stamp(&self) -> u64 {
        self.tls.stamp()
    }
}

fn first_given<'a>(properties: &Properties, names: &[&'a str]) -> &'a str {
    names.iter().find(|name| get(properties, name).is_some()).unwrap_or(&names[0])
}

/// Java lists suites by their IANA names. librdkafka's list, in OpenSSL's, governs TLS 1.2 only.
fn openssl_ciphers(list: &str) -> Result<String, String> {
    if !list.starts_with("TLS_") {
        return Ok(list.into());
    }
    let mut names = Vec::new();
    for suite in list.split(',').map(str::trim).filter(|suite| suite.contains("_WITH_")) {
        let is_name = suite.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match is_name.then(|| openssl::ssl::cipher_name(suite)) {
            None | Some("(NONE)") => return Err(format!("OpenSSL has no cipher suite {suite}")),
            Some(name) => names.push(name),
        }
    }
    Ok(if names.is_empty() { NO_TLS_1_2.into() } else { names.join(":") })
}
