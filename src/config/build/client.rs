//! The keys that say how to reach Kafka and its registry, for sources and sinks.

use std::collections::BTreeMap;

use super::report_finding;
use crate::config::keys::Security;
use crate::config::report::ProblemReport;
use crate::config::shape::Kind;
use crate::convert::format::Format;
use crate::kafka::settings::KafkaClientSettings;
use crate::registry::RegistrySettings;

/// A property, the key of `configs` that sets it, and that key's value.
pub type Setting = (&'static str, &'static str, Option<String>);

pub struct ClientKeys {
    kind: Kind,
    pub properties: BTreeMap<String, String>,
    /// These beat the properties.
    pub keys: Vec<Setting>,
}

impl ClientKeys {
    pub fn new(
        kind: Kind,
        (servers, it): (&Option<Vec<String>>, &Security),
        properties: &BTreeMap<String, String>,
    ) -> Self {
        let joined = |list: &Option<Vec<String>>| list.as_ref().map(|list| list.join(","));
        let keys = vec![
            ("bootstrap.servers", "bootstrapServers", joined(servers)),
            ("security.protocol", "securityProtocol", it.security_protocol.clone()),
            ("sasl.mechanism", "saslMechanism", it.sasl_mechanism.clone()),
            ("sasl.jaas.config", "saslJaasConfig", it.sasl_jaas_config.clone()),
            ("ssl.enabled.protocols", "sslEnabledProtocols", joined(&it.ssl_enabled_protocols)),
            (
                "ssl.endpoint.identification.algorithm",
                "sslEndpointIdentificationAlgorithm",
                it.ssl_endpoint_identification_algorithm.clone(),
            ),
            (
                "ssl.truststore.location",
                "sslTruststoreLocation",
                it.ssl_truststore_location.clone(),
            ),
            (
                "ssl.truststore.password",
                "sslTruststorePassword",
                it.ssl_truststore_password.clone(),
            ),
        ];
        Self { kind, properties: properties.clone(), keys }
    }

    pub fn path_of(&self, property: &str) -> String {
        let is_its = |(name, _, value): &&Setting| {
            *name == property && (value.is_some() || property == "bootstrap.servers")
        };
        match self.keys.iter().find(is_its) {
            Some((_, key, _)) => format!("configs/{key}"),
            None => format!("{}/{property}", self.kind.properties()),
        }
    }

    /// Takes out properties that only the key beside each can set.
    pub fn drop_overridden(&mut self, overridden: &[(&str, &str)], report: &mut ProblemReport) {
        for (property, key) in overridden {
            if self.properties.remove(*property).is_some() {
                let message = format!("has no effect here. Use `configs.{key}`");
                report.warning(&format!("{}/{property}", self.kind.properties()), message);
            }
        }
    }

    pub fn merged(&self) -> BTreeMap<String, String> {
        let keys = self
            .keys
            .iter()
            .filter_map(|(property, _, value)| Some(((*property).to_owned(), value.clone()?)));
        self.properties.clone().into_iter().chain(keys).collect()
    }

    pub fn client(
        &self,
        allows_clear_login: bool,
        report: &mut ProblemReport,
    ) -> KafkaClientSettings {
        let mut properties = self.merged();
        let servers = properties.get("bootstrap.servers").filter(|it| !it.is_empty());
        report.require("configs/bootstrapServers", servers, "Kafka's brokers, as host:port");
        properties.retain(|name, _| !RegistrySettings::owns(name, self.kind == Kind::Source));
        let (client, mut findings) = KafkaClientSettings::from_java(&properties);
        if !allows_clear_login && findings.iter().all(|finding| !finding.is_error) {
            findings.extend(client.clear_text_findings(&properties));
        }
        for finding in findings {
            report_finding(&self.path_of(&finding.property), finding, report);
        }
        client
    }

    pub fn registry(
        &self,
        formats: impl Iterator<Item = Format>,
        allows_clear_login: bool,
        report: &mut ProblemReport,
    ) -> Option<RegistrySettings> {
        let (properties, section) = (self.merged(), self.kind.properties());
        let (glue, confluent): (Vec<_>, Vec<_>) =
            formats.filter(|it| it.needs_registry()).partition(|it| *it == Format::Glue);
        let (registry, mut findings) =
            RegistrySettings::from_properties(&properties, !glue.is_empty());
        let is_explained = findings.iter().any(|finding| finding.is_error);
        if !allows_clear_login && !is_explained {
            findings.extend(registry.iter().flat_map(|it| it.clear_text_findings(&properties)));
        }
        for finding in findings {
            report_finding(&format!("{section}/{}", finding.property), finding, report);
        }
        if !confluent.is_empty()
            && !registry.as_ref().is_some_and(RegistrySettings::has_url)
            && !is_explained
        {
            let message = "missing. Avro, Protobuf and JSON Schema records need their registry";
            report.error(&format!("{section}/{}", RegistrySettings::URL), message);
        }
        registry
    }
}
