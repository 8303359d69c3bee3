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
    pub(super) fn list(url: &str) -> Result<Vec<Self>, String> {
        let (scheme, _) = url.split_once("://").unwrap_or_default();
        let complete = |part: &str| match part.trim() {
            whole if whole.contains("://") => whole.parse(),
            host => format!("{scheme}://{host}").parse(),
        };
        url.split([',', ';']).map(complete).collect()
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || "must be pulsar://HOST:PORT or pulsar+ssl://HOST:PORT".to_string();
        let url = url::Url::parse(text).map_err(|_| invalid())?;
        let (tls, default_port) = match url.scheme() {
            "pulsar" => (false, 6650),
            "pulsar+ssl" => (true, 6651),
            "http" | "https" => return Err(format!("{}. An HTTP URL is an adminUrl", invalid())),
            _ => return Err(invalid()),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("must hold no login: use authPlugin and authParams".into());
        }
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or_else(invalid)?;
        let host = host.trim_matches(['[', ']']).into();
        Ok(Self { host, port: url.port().unwrap_or(default_port), tls })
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
        let list = Address::list("pulsar+ssl://a:1, b,[::1]:3/").unwrap();
        let urls: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(urls, ["pulsar+ssl://a:1", "pulsar+ssl://b:6651", "pulsar+ssl://[::1]:3"]);
    }

    #[test]
    fn malformed_urls_are_refused() {
        for url in
            ["a:6650", "http://a", "pulsar://", "pulsar://a,", "pulsar://a:x", "pulsar://u:p@a"]
        {
            assert!(Address::list(url).is_err(), "{url}");
        }
    }
}
