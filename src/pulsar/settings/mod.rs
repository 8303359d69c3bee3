//! Where Pulsar is, and how to log in.

mod address;
mod auth;
mod link;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::security::{
    AccessError, ClearLogin, Finding, Identity, Store, Tls, http_url, is_loopback,
};
pub use address::Address;
use auth::Auth;
pub use auth::Credentials;
pub use link::link_failure;

const DEFAULT_SERVICE_URL: &str = "pulsar://localhost";

// The keys under `pulsar:`. Their comments are the manual's.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PulsarOptions {
    /// `pulsar://` or `pulsar+ssl://`, then hosts separated by commas. Defaults to
    /// `pulsar://localhost:6650`.
    pub service_url: Option<String>,
    /// The admin API, as `http://` or `https://`.
    pub admin_url: Option<String>,
    /// The class of a Java plugin for token, basic, OAuth2 or TLS logins.
    pub auth_plugin: Option<String>,
    /// The plugin's parameters: text in any form that Java takes, or a map.
    #[schemars(extend("type" = ["string", "object"]))]
    pub auth_params: Option<String>,
    /// Uses TLS even though `serviceUrl` starts with `pulsar://`.
    #[serde(default)]
    pub use_tls: bool,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub tls_trust_certs_file_path: Option<String>,
    /// Accepts any certificate. Defaults to false.
    pub tls_allow_insecure_connection: Option<bool>,
    /// Checks that the certificate names the host. Defaults to true.
    pub tls_hostname_verification_enable: Option<bool>,
    /// A client certificate in PEM, for brokers that demand one beside another kind of login.
    pub tls_certificate_file_path: Option<String>,
    /// That certificate's private key.
    pub tls_key_file_path: Option<String>,
    /// Which of the brokers' advertised listeners to use.
    pub listener_name: Option<String>,
}

#[derive(Clone, Debug)]
pub struct PulsarSettings {
    /// Never empty.
    pub service: Vec<Address>,
    pub admin_url: Option<Url>,
    pub listener_name: Option<String>,
    pub tls: Tls,
    auth: Auth,
}

impl PulsarSettings {
    /// Opens the certificate files if a URL uses TLS, and no socket. Findings name their key.
    pub fn new(options: &PulsarOptions) -> Result<Self, Vec<Finding>> {
        let mut findings = Vec::new();
        let mut report = |key: &str, message: String| findings.push(Finding::error(key, message));
        let url = given(&options.service_url).unwrap_or(DEFAULT_SERVICE_URL);
        let service = Address::list(url, options.use_tls)
            .map_err(|why| report("serviceUrl", why))
            .unwrap_or_default();
        let admin_url = given(&options.admin_url)
            .and_then(|text| admin_url(text).map_err(|why| report("adminUrl", why)).ok());
        let (auth, mut identity) =
            Auth::new(given(&options.auth_plugin), given(&options.auth_params))
                .map_err(|finding| report(&finding.property, finding.message))
                .unwrap_or((Auth::None, None));
        let is_service_encrypted = service.iter().any(|address| address.tls);
        if identity.is_some() && !service.is_empty() && !is_service_encrypted {
            report("authPlugin", "a TLS login needs a pulsar+ssl:// serviceUrl".into());
        }
        let identity_key = if identity.is_some() { "authParams" } else { "tlsKeyFilePath" };
        match (given(&options.tls_certificate_file_path), given(&options.tls_key_file_path)) {
            (Some(certificates), Some(key)) => {
                let (certificates, key) = (Store::file(certificates), Store::file(key));
                identity.get_or_insert(Identity { certificates, key, key_password: None });
            }
            (Some(_), None) => report("tlsCertificateFilePath", "needs tlsKeyFilePath too".into()),
            (None, Some(_)) => report("tlsKeyFilePath", "needs tlsCertificateFilePath too".into()),
            (None, None) => {}
        }
        let mut tls = Tls::default();
        if is_service_encrypted || admin_url.as_ref().is_some_and(|url| url.scheme() == "https") {
            tls = Tls {
                trust: given(&options.tls_trust_certs_file_path).map(Store::file),
                identity,
                verify_certificate: options.tls_allow_insecure_connection != Some(true),
                verify_host_name: options.tls_hostname_verification_enable != Some(false),
                ..tls
            };
        }
        if let Err(why) = tls.trust_pem() {
            report("tlsTrustCertsFilePath", why);
        }
        if let Err(why) = tls.identity_pem() {
            report(identity_key, why);
        }
        if !findings.is_empty() {
            return Err(findings);
        }
        let listener_name = given(&options.listener_name).map(String::from);
        Ok(Self { service, admin_url, listener_name, tls, auth })
    }

    /// What would travel unencrypted against the user's intent. `options` are those it was made of.
    pub fn clear_text_findings(&self, options: &PulsarOptions) -> Vec<Finding> {
        let tls_keys = [
            ("tlsTrustCertsFilePath", given(&options.tls_trust_certs_file_path).is_some()),
            ("tlsCertificateFilePath", given(&options.tls_certificate_file_path).is_some()),
            // Java's tools write these two as false whether or not TLS is meant.
            ("tlsAllowInsecureConnection", options.tls_allow_insecure_connection == Some(true)),
            (
                "tlsHostnameVerificationEnable",
                options.tls_hostname_verification_enable == Some(true),
            ),
        ];
        let tls_key = tls_keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key));
        let is_service_clear = self.service.iter().any(|address| !address.tls);
        let uses_tls =
            !is_service_clear || self.admin_url.as_ref().is_some_and(|it| it.scheme() == "https");
        if matches!(self.auth, Auth::None | Auth::Tls) {
            let unused = |key| Finding::warning(key, "has no effect, as no URL of Pulsar has TLS");
            return tls_key.filter(|_| !uses_tls).map(unused).into_iter().collect();
        }
        let has_tls_settings = uses_tls || tls_key.is_some();
        let to_brokers = ClearLogin {
            property: "serviceUrl",
            system: "Pulsar",
            is_loopback: self.service.iter().all(|address| is_loopback(&address.host)),
            has_tls_settings,
            hint: "pulsar+ssl://",
        };
        let to_admin = |url| ClearLogin::over_http("adminUrl", "Pulsar", url, has_tls_settings);
        let findings = [
            to_brokers.finding().filter(|_| is_service_clear),
            self.admin_url.as_ref().and_then(to_admin),
            self.auth.clear_to_issuer(),
        ];
        findings.into_iter().flatten().collect()
    }

    /// Reads files again, and renews an OAuth token that is due.
    pub async fn credentials(&self) -> Result<Option<Credentials>, AccessError> {
        self.auth.credentials().await
    }
}

fn given(option: &Option<String>) -> Option<&str> {
    option.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn admin_url(text: &str) -> Result<Url, String> {
    if text.contains('@') {
        return Err("must hold no login: use authPlugin and authParams".into());
    }
    http_url(text)
        .map_err(|_| "must be one http:// or https:// URL, such as http://pulsar:8080".into())
}
