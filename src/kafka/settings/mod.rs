//! Java's Kafka properties as librdkafka's.

mod bearer;
mod context;
mod iam;
mod kerberos;
mod login;
#[cfg(test)]
mod tests;
mod transport;
mod tuning;

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

pub use bearer::Bearer;
pub use context::{Context, OnError};
pub use login::{Login, SaslToken};
use transport::Encryption;
use tuning::Tuning;

use crate::security::{ClearLogin, Finding, Tls, is_loopback};

/// The shortest session that Azure Event Hubs documents.
pub const EVENT_HUBS_SESSION_MS: u64 = 30_000;

type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct KafkaClientSettings {
    bootstrap_servers: String,
    instance_id: Option<String>,
    encryption: Option<Encryption>,
    login: Option<Login>,
    tuning: Tuning,
}

impl KafkaClientSettings {
    /// Opens the key stores that the protocol uses, and no socket.
    pub fn from_java(properties: &Properties) -> (Self, Vec<Finding>) {
        // If librdkafka were first to use OpenSSL, it would be torn down at exit, under threads that
        // still draw random numbers from it.
        openssl::init();
        let mut findings = Vec::new();
        let bootstrap_servers = bootstrap_servers(properties, &mut findings);
        let protocol = get(properties, "security.protocol").unwrap_or("PLAINTEXT").to_uppercase();
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&protocol.as_str()) {
            let message = "must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
            findings.push(Finding::error("security.protocol", message));
        }
        let encryption =
            protocol.ends_with("SSL").then(|| Encryption::from_java(properties, &mut findings));
        let login = if protocol.starts_with("SASL") {
            Login::from_java(properties).map_err(|finding| findings.push(finding)).ok()
        } else {
            findings.extend(login::unused(properties));
            None
        };
        if let Some(Login::Bearer(Bearer::Issuer(issuer), _)) = &login {
            findings.extend(issuer.settings().tls.host_name_warning(login::JAAS));
        }
        let tuning = Tuning::from_java(properties, &mut findings);
        let instance_id = get(properties, "group.instance.id").map(String::from);
        (Self { bootstrap_servers, instance_id, encryption, login, tuning }, findings)
    }

    /// What would travel unencrypted against the user's intent. `properties` are those it was made
    /// of.
    pub fn clear_text_findings(&self, properties: &Properties) -> Vec<Finding> {
        let tls_setting = Tls::first_setting("", properties);
        let to_brokers = match (&self.encryption, &self.login) {
            (Some(_), _) => None,
            // Kerberos encrypts its tickets itself.
            (None, None | Some(Login::Kerberos(_))) => tls_setting.map(|name| {
                Finding::warning(name, "has no effect unless security.protocol is SSL or SASL_SSL")
            }),
            (None, Some(_)) => ClearLogin {
                property: "security.protocol",
                system: "Kafka",
                is_loopback: self.brokers().all(|(host, _)| is_loopback(host)),
                has_tls_settings: tls_setting.is_some(),
                hint: "SASL_SSL",
            }
            .finding(),
        };
        let to_issuer = self.login.as_ref().and_then(|login| login.clear_to_issuer(properties));
        to_brokers.into_iter().chain(to_issuer).collect()
    }

    /// The host and port of each bootstrap server.
    pub fn brokers(&self) -> impl Iterator<Item = (&str, u16)> {
        self.bootstrap_servers.split(',').filter_map(host_and_port)
    }

    /// With these of librdkafka's properties in place of the user's.
    pub fn with(&self, overrides: &[(&str, &str)]) -> Self {
        Self { tuning: self.tuning.with(overrides), ..self.clone() }
    }

    /// With librdkafka's default for this property.
    pub fn without(&self, name: &str) -> Self {
        Self { tuning: self.tuning.without(name), ..self.clone() }
    }

    pub fn bootstrap_servers(&self) -> &str {
        &self.bootstrap_servers
    }

    /// `group.instance.id` for the group member numbered `member` in this process. It is left out
    /// of [`Self::client_config`], because clients that share an id fence each other.
    pub fn instance_id(&self, member: usize) -> Option<String> {
        let id = self.instance_id.as_ref()?;
        Some(if member == 0 { id.clone() } else { format!("{id}-{member}") })
    }

    /// For a consumer, producer or admin client. The user's properties beat `defaults`, except
    /// that they can only lower the buffers that `defaults` sizes.
    pub fn client_config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, String> {
        let mut config: ClientConfig = self.tuning.over(defaults).into_iter().collect();
        config.set("bootstrap.servers", &self.bootstrap_servers);
        let protocol = match (&self.login, &self.encryption) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        config.set("security.protocol", protocol);
        if let Some(encryption) = &self.encryption {
            encryption.configure(&mut config)?;
        }
        if let Some(login) = &self.login {
            login.configure(&mut config);
        }
        if config.get("debug").is_some() {
            config.set_log_level(RDKafkaLogLevel::Debug);
        }
        Ok(config)
    }

    pub fn context<T: Default>(&self) -> Context<T> {
        Context::new(&self.bootstrap_servers, self.login.clone())
    }

    pub fn is_sasl_ssl(&self) -> bool {
        self.login.is_some() && self.encryption.is_some()
    }

    pub fn is_event_hubs(&self) -> bool {
        is_event_hubs(&self.bootstrap_servers)
    }

    /// One of the user's properties, by librdkafka's name.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.tuning.over(&[]).get(name)?.parse().ok()
    }

    /// Changes when a store does. librdkafka reads them once, so the client must then be replaced.
    pub fn files_stamp(&self) -> u64 {
        self.encryption.as_ref().map_or(0, Encryption::stamp)
    }
}

/// Whether the bootstrap servers are Azure's, in any of its clouds.
pub fn is_event_hubs(servers: &str) -> bool {
    let clouds = ["windows.net", "usgovcloudapi.net", "chinacloudapi.cn"];
    clouds.iter().any(|cloud| servers.to_lowercase().contains(&format!(".servicebus.{cloud}")))
}

/// Java takes an empty value for an unset one.
fn get<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    properties.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// Java ignores a listener's name in front of an address. librdkafka takes it for the protocol.
fn bootstrap_servers(properties: &Properties, findings: &mut Vec<Finding>) -> String {
    let list = get(properties, "bootstrap.servers");
    let servers: Vec<&str> = list
        .unwrap_or_default()
        .split(|c: char| c == ',' || c.is_whitespace())
        .filter(|server| !server.is_empty())
        .map(|server| server.split_once("://").map_or(server, |(_, address)| address))
        .collect();
    let is_address = |server: &&str| host_and_port(server).is_some();
    if list.is_some() && (servers.is_empty() || !servers.iter().all(is_address)) {
        findings
            .push(Finding::error("bootstrap.servers", "must be HOST:PORT, or several with commas"));
        return String::new();
    }
    servers.join(",")
}

fn host_and_port(server: &str) -> Option<(&str, u16)> {
    let (host, port) = match server.rsplit_once(':') {
        Some(parts) if !server.ends_with(']') => parts,
        _ => (server, "9092"),
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._[]:%".contains(c);
    let port = port.parse().ok().filter(|port| *port > 0)?;
    (!host.is_empty() && host.chars().all(is_allowed)).then_some((host, port))
}
