//! Logins that would cross the network unencrypted.

use std::net::IpAddr;

use url::Url;

use super::Finding;

/// A way to one system that carries a login, and has no TLS.
pub struct ClearLogin<'a> {
    /// The setting that chooses this way.
    pub property: &'a str,
    pub system: &'a str,
    pub is_loopback: bool,
    /// Whoever wrote TLS settings believes that the login is safe.
    pub has_tls_settings: bool,
    /// What to write for TLS.
    pub hint: &'a str,
}

impl ClearLogin<'_> {
    pub fn finding(self) -> Option<Finding> {
        let Self { property, system, hint, .. } = self;
        let fault = format!("the login would go to {system} in clear");
        let hint = format!("Use {hint}, or set `allowClearLogin: true`");
        if self.has_tls_settings {
            let message = format!("{fault}, although the file has TLS settings for it. {hint}");
            return Some(Finding::error(property, message));
        }
        (!self.is_loopback).then(|| Finding::warning(property, format!("{fault}. {hint}")))
    }

    /// `None` for HTTPS.
    pub fn over_http(
        property: &str,
        system: &str,
        url: &Url,
        has_tls_settings: bool,
    ) -> Option<Finding> {
        let is_loopback = url.host_str().is_some_and(is_loopback);
        let login =
            ClearLogin { property, system, is_loopback, has_tls_settings, hint: "https://" };
        login.finding().filter(|_| url.scheme() != "https")
    }
}

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|it| it.to_canonical().is_loopback())
}
