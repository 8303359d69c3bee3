//! Brokers' addresses.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Address {
    /// Reads `pulsar://a:6650,b:6650`. Errors do not repeat the text, which may hold a login.
    pub(super) fn list(url: &str, use_tls: bool) -> Result<Vec<Self>, String> {
        let (scheme, _) = url.split_once("://").unwrap_or_default();
        let complete = |part: &str| match part.trim() {
            whole if whole.contains("://") => Self::parse(whole, use_tls),
            host => Self::parse(&format!("{scheme}://{host}"), use_tls),
        };
        let list: Vec<_> = url.split([',', ';']).map(complete).collect::<Result<_, _>>()?;
        if list.iter().any(|address| address.tls != list[0].tls) {
            return Err("mixes pulsar:// with pulsar+ssl://, so a failover would drop TLS. Give \
                        the scheme once, then hosts separated by commas"
                .into());
        }
        Ok(list)
    }

    fn parse(text: &str, use_tls: bool) -> Result<Self, String> {
        let invalid = || "must be pulsar://HOST:PORT or pulsar+ssl://HOST:PORT".to_string();
        let url = url::Url::parse(text).ok().filter(|url| !url.path().contains("://"));
        let url = url.ok_or_else(invalid)?;
        let (tls, default_port) = match url.scheme() {
            "pulsar" if !use_tls => (false, 6650),
            "pulsar" | "pulsar+ssl" => (true, 6651),
            "http" | "https" => return Err(format!("{}. An HTTP URL is an adminUrl", invalid())),
            _ => return Err(invalid()),
        };
        if text.contains('@') {
            return Err("must hold no login: use authPlugin and authParams".into());
        }
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or_else(invalid)?;
        let host = host.trim_matches(['[', ']']).into();
        Ok(Self { host, port: url.port().unwrap_or(default_port), tls })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, false)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, tls } = self;
        let scheme = if *tls { "pulsar+ssl" } else { "pulsar" };
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_share_the_first_scheme() {
        let list = Address::list("pulsar+ssl://a:1, b,[::1]:3/", false).unwrap();
        let urls: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(urls, ["pulsar+ssl://a:1", "pulsar+ssl://b:6651", "pulsar+ssl://[::1]:3"]);
    }

    #[test]
    fn use_tls_holds_however_the_scheme_is_spelt() {
        let list = Address::list("PULSAR://a,Pulsar://b:1", true).unwrap();
        let urls: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(urls, ["pulsar+ssl://a:6651", "pulsar+ssl://b:1"]);
    }

    #[test]
    fn malformed_urls_are_refused() {
        for url in [
            "a:6650",
            "http://a",
            "pulsar://",
            "pulsar://a,",
            "pulsar://a:x",
            "pulsar://a/ pulsar://b",
            "pulsar://u:p@a",
            "pulsar://u:/p@a",
            "pulsar+ssl://a,pulsar://b",
        ] {
            assert!(Address::list(url, false).is_err(), "{url}");
        }
    }
}
