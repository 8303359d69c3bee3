//! Which registries there are, and the properties of Confluent's client.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use super::glue::{self, Glue};
use super::login::{ISSUER, Login, inherited_pool};
use crate::model::text::near_miss;
use crate::security::{
    ClearLogin, Finding, Secret, Tls, hide_for_good, http_url, is_loopback, without_login,
};

pub(super) const PREFIX: &str = "schema.registry.";
const URL: &str = "schema.registry.url";
const HEADER_PREFIX: &str = "request.header.";
const CLOUD_HEADERS: [(&str, &str); 2] = [
    ("bearer.auth.logical.cluster", "target-sr-cluster"),
    ("bearer.auth.identity.pool.id", "confluent-identity-pool-id"),
];
const CONNECTION_NAMES: [&str; 5] =
    ["url", "proxy.host", "proxy.port", "http.connect.timeout.ms", "http.read.timeout.ms"];

/// These tune Java's caches, retries, generated classes and writing. No record that is read depends
/// on them.
const HARMLESS_NAMES: [&str; 18] = [
    "auto.register.schemas",
    "avro.reflection.allow.null",
    "avro.use.logical.type.converters",
    "bearer.auth.cache.expiry.buffer.seconds",
    "bearer.auth.scope.claim.name",
    "bearer.auth.sub.claim.name",
    "derive.type",
    "latest.cache.size",
    "latest.cache.ttl.sec",
    "max.retries",
    "max.schemas.per.subject",
    "normalize.schemas",
    "retries.max.wait.ms",
    "retries.wait.ms",
    "specific.avro.reader",
    "url.randomize",
    "key.subject.name.strategy",
    "value.subject.name.strategy",
];

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    pub(super) confluent: Option<Confluent>,
    pub(super) glue: Option<Glue>,
}

#[derive(Clone, Debug)]
pub(super) struct Confluent {
    pub(super) servers: Vec<Server>,
    pub(super) tls: Tls,
    pub(super) headers: HeaderMap,
    pub(super) proxy: Option<Url>,
    pub(super) connect_timeout: Duration,
    pub(super) timeout: Duration,
    pub(super) writing: Writing,
}

/// What a serializer's properties say about registering.
#[derive(Clone, Debug)]
pub(super) struct Writing {
    pub registers: bool,
    pub normalizes: bool,
    /// The classes of the key's and of the value's subject name strategy.
    pub strategies: [Option<String>; 2],
}

#[derive(Clone, Debug)]
pub(super) struct Server {
    /// With no user or password.
    pub url: Url,
    pub login: Login,
}

impl RegistrySettings {
    pub const URL: &str = URL;

    /// Whether `property` is a registry client's, and so not Kafka's.
    pub fn owns(property: &str, is_consumer: bool) -> bool {
        Confluent::owns(property) || is_consumer && Glue::owns(property)
    }

    /// Takes all the consumer's properties, since a login may be inherited from Kafka's. Gives
    /// nothing if they name no registry, unless it `needs_glue`.
    pub fn from_properties(
        properties: &BTreeMap<String, String>,
        needs_glue: bool,
    ) -> (Option<Self>, Vec<Finding>) {
        let (confluent, mut findings) = Confluent::from_properties(properties);
        let glue = Glue::from_properties(properties, needs_glue, &mut findings);
        ((confluent.is_some() || glue.is_some()).then_some(Self { confluent, glue }), findings)
    }

    pub fn has_url(&self) -> bool {
        self.confluent.is_some()
    }

    /// What would travel unencrypted against the user's intent. `properties` are those it was made
    /// of.
    pub fn clear_text_findings(&self, properties: &BTreeMap<String, String>) -> Vec<Finding> {
        let of_confluent = self.confluent.iter().flat_map(|it| it.clear_text_findings(properties));
        of_confluent.chain(self.glue.as_ref().and_then(Glue::clear_text_finding)).collect()
    }

    /// Each registry, fit to print.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let confluent = self.confluent.iter().map(|it| format!("the registry at {}", it.address()));
        confluent.chain(self.glue.iter().filter(|it| it.is_needed).map(|_| glue::NAME.into()))
    }
}

impl Confluent {
    fn owns(property: &str) -> bool {
        [PREFIX, HEADER_PREFIX, "basic.auth.", "bearer.auth."]
            .iter()
            .any(|it| property.starts_with(it))
            || property != "url" && CONNECTION_NAMES.contains(&property)
            || HARMLESS_NAMES.contains(&property)
    }

    fn from_properties(properties: &BTreeMap<String, String>) -> (Option<Self>, Vec<Finding>) {
        let mut reader = Reader { properties, findings: Vec::new() };
        let Some(urls) = properties.get(URL).filter(|urls| !urls.trim().is_empty()) else {
            return (None, Vec::new());
        };
        reader.report_unknown_names();
        let (tls, findings) = Tls::from_java(PREFIX, properties);
        reader.findings.extend(findings);
        let servers = reader.servers(urls, &tls);
        let tls = tls.for_urls(PREFIX, servers.iter().map(|server| &server.url));
        let settings = Self {
            servers,
            tls: tls.map_err(|finding| reader.findings.push(finding)).unwrap_or_default(),
            headers: reader.headers(),
            proxy: reader.proxy(),
            connect_timeout: reader.duration("http.connect.timeout.ms", Duration::from_secs(5)),
            timeout: reader.duration("http.read.timeout.ms", Duration::from_secs(20)),
            writing: reader.writing(),
        };
        let host_name_check = format!("{PREFIX}ssl.endpoint.identification.algorithm");
        reader.findings.extend(settings.tls.host_name_warning(&host_name_check));
        (Some(settings), reader.findings)
    }

    fn clear_text_findings(&self, properties: &BTreeMap<String, String>) -> Vec<Finding> {
        let tls_setting = Tls::first_setting(PREFIX, properties);
        let (secured, clear): (Vec<_>, Vec<_>) =
            self.servers.iter().partition(|server| server.url.scheme() == "https");
        let has_login_header = self.headers.keys().any(|name| {
            ["auth", "cookie", "key", "secret", "token"].iter().any(|it| name.as_str().contains(it))
        });
        let has_login = |it: &&Server| has_login_header || !matches!(it.login, Login::Anonymous);
        let exposed: Vec<_> = clear.into_iter().filter(has_login).map(|it| &it.url).collect();
        let to_registry = if exposed.is_empty() {
            let unused = |name| Finding::warning(name, "has no effect, as no URL is https://");
            tls_setting.filter(|_| secured.is_empty()).map(unused)
        } else {
            let mut hosts = exposed.into_iter().chain(&self.proxy).filter_map(Url::host_str);
            ClearLogin {
                property: URL,
                system: "the schema registry",
                is_loopback: hosts.all(is_loopback),
                has_tls_settings: tls_setting.is_some() || !secured.is_empty(),
                hint: "https://",
            }
            .finding()
        };
        // An issuer that is inherited from Kafka's login is checked there.
        let reader = Reader { properties, findings: Vec::new() };
        let to_issuer = self.servers.iter().find_map(|server| {
            let Login::OAuth(issuer) = &server.login else { return None };
            let url = reader.get(ISSUER).map(|_| issuer.settings().endpoint.url())?;
            ClearLogin::over_http(&reader.spelling(ISSUER), "the OAuth issuer", url, false)
        });
        to_registry.into_iter().chain(to_issuer).collect()
    }

    /// The URLs, fit to print.
    pub fn address(&self) -> String {
        self.servers.iter().map(|server| without_login(&server.url)).collect::<Vec<_>>().join(",")
    }
}

pub(super) struct Reader<'a> {
    pub properties: &'a BTreeMap<String, String>,
    findings: Vec<Finding>,
}

impl<'a> Reader<'a> {
    /// Each name may also be written after `schema.registry.`.
    pub(super) fn get(&self, name: &str) -> Option<&'a str> {
        let value = self.properties.get(&self.spelling(name))?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn spelling(&self, name: &str) -> String {
        Some(format!("{PREFIX}{name}"))
            .filter(|prefixed| self.properties.contains_key(prefixed))
            .unwrap_or_else(|| name.into())
    }

    /// As in Java, only `true` is true.
    fn writing(&self) -> Writing {
        let is_on = |name| self.get(name).map(|it| it.eq_ignore_ascii_case("true"));
        let strategy = |side| self.get(&format!("{side}.subject.name.strategy")).map(String::from);
        Writing {
            registers: is_on("auto.register.schemas").unwrap_or(true),
            normalizes: is_on("normalize.schemas").unwrap_or(false),
            strategies: ["key", "value"].map(strategy),
        }
    }

    fn error(&mut self, name: &str, message: &str) {
        self.findings.push(Finding::error(self.spelling(name), message));
    }

    fn servers(&mut self, urls: &str, tls: &Tls) -> Vec<Server> {
        let login = Login::from_properties(self, tls).unwrap_or_else(|finding| {
            self.findings.push(finding);
            None
        });
        let server = |text: &str| {
            let mut url = http_url(text)?;
            let login = login.clone().unwrap_or_else(|| Login::from_url(&url));
            // These fail only for a URL with no host, and HTTP's always have one.
            let _ = (url.set_username(""), url.set_password(None));
            Ok(Server { url, login })
        };
        let texts = urls.split(',').map(str::trim).filter(|text| !text.is_empty());
        match texts.map(server).collect::<Result<Vec<_>, &str>>() {
            Ok(servers) if !servers.is_empty() => return servers,
            Ok(_) => self.error("url", "names no URL"),
            Err(why) => self.error("url", why),
        }
        Vec::new()
    }

    fn headers(&mut self) -> HeaderMap {
        let custom = self.properties.keys().filter_map(|property| {
            let property = property.strip_prefix(PREFIX).unwrap_or(property);
            Some((property, property.strip_prefix(HEADER_PREFIX)?))
        });
        let mut headers = HeaderMap::new();
        if let Some(pool) = inherited_pool(self).and_then(|it| HeaderValue::try_from(it).ok()) {
            headers.insert(CLOUD_HEADERS[1].1, pool);
        }
        for (property, name) in CLOUD_HEADERS.into_iter().chain(custom) {
            let Some(value) = self.get(property) else { continue };
            if property.starts_with(HEADER_PREFIX) {
                // A server that repeats a login may leave out its scheme, such as `Bearer`.
                hide_for_good(value.split_once(' ').map_or(value, |(_, login)| login));
            }
            match (HeaderName::try_from(name), sensitive(&Secret::new(value))) {
                (Ok(name), Some(value)) => _ = headers.insert(name, value),
                _ => self.error(property, "cannot be sent as an HTTP header"),
            }
        }
        headers
    }

    fn proxy(&mut self) -> Option<Url> {
        let (host, port) = (self.get("proxy.host")?, self.get("proxy.port").unwrap_or_default());
        let host = host.parse().map(Host::Ipv6).or_else(|_| Host::parse(host)).ok();
        let address = host.zip(port.parse::<u16>().ok());
        let url = address.and_then(|(host, port)| format!("http://{host}:{port}").parse().ok());
        if url.is_none() {
            self.error("proxy.host", "must be a host name, with its port in proxy.port");
        }
        url
    }

    fn duration(&mut self, name: &str, default: Duration) -> Duration {
        match self.get(name).map(str::parse::<u32>) {
            None | Some(Ok(0)) => default,
            Some(Ok(milliseconds)) => Duration::from_millis(milliseconds.into()),
            Some(Err(_)) => {
                self.error(name, "must be a number of milliseconds");
                default
            }
        }
    }

    fn report_unknown_names(&mut self) {
        let tls_names = Tls::JAVA_NAMES.map(|name| format!("ssl.{name}"));
        let known = (CONNECTION_NAMES.into_iter().chain(HARMLESS_NAMES).chain(Login::NAMES))
            .chain(CLOUD_HEADERS.map(|(property, _)| property))
            .chain(tls_names.iter().map(String::as_str));
        for property in self.properties.keys().filter(|name| Confluent::owns(name)) {
            let name = property.strip_prefix(PREFIX).unwrap_or(property);
            let prefix = &property[..property.len() - name.len()];
            let hint = match near_miss(name, known.clone(), 3) {
                _ if name.starts_with(HEADER_PREFIX) => continue,
                Some(meant) if meant == name => continue,
                Some(meant) => format!(". Did you mean {prefix}{meant}?"),
                None => String::new(),
            };
            let message = format!("is not a property of the schema registry's client here{hint}");
            let is_error = name.contains("auth.") || name.starts_with("ssl.");
            self.findings.push(Finding { property: property.clone(), is_error, message });
        }
    }
}

/// A header's value that `Debug` hides.
pub(super) fn sensitive(text: &Secret) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text.expose()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> (Option<Confluent>, Vec<Finding>) {
        Confluent::from_properties(&pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect())
    }

    #[test]
    fn no_login_or_header_is_ever_shown() {
        let (settings, findings) = read(&[
            (URL, "https://me:hunter%32@a:8081/x/, http://b"),
            ("request.header.X-Key", "hunter2"),
        ]);
        assert_eq!(findings, []);
        let settings = settings.unwrap();
        assert_eq!(settings.address(), "https://a:8081/x,http://b");
        assert!(!format!("{settings:?}").contains("hunter"));
    }

    #[test]
    fn a_password_is_never_taken_for_a_path() {
        for url in ["https://me:/hunter2@a", "https://me:12/hunter2@a", "https://me:x#hunter2@a"] {
            let (settings, findings) = read(&[(URL, url)]);
            assert!(findings[0].message.contains("Percent-encode"), "{url}");
            assert_eq!(settings.unwrap().address(), "");
        }
    }

    #[test]
    fn stores_are_opened_only_for_https() {
        let store = ("schema.registry.ssl.truststore.location", "/no/such/file");
        let (settings, findings) = read(&[(URL, "http://a"), store]);
        assert_eq!((settings.unwrap().tls, findings), (Tls::default(), Vec::new()));
        let (_, findings) = read(&[(URL, "http://a,https://b"), store]);
        assert!(matches!(&findings[..], [only] if only.is_error && only.property == store.0));
    }

    #[test]
    fn each_mistake_is_reported_under_the_name_that_was_written() {
        let (_, findings) = read(&[
            (URL, "registry:8081"),
            ("schema.registry.basic.auth.credentials.source", "USER_INFO"),
            ("basic.auth.user.inf", "a:b"),
            ("http.read.timeout.ms", "soon"),
        ]);
        let errors: Vec<_> =
            findings.iter().filter(|it| it.is_error).map(|it| &it.property).collect();
        let source = "schema.registry.basic.auth.credentials.source";
        assert_eq!(errors, ["basic.auth.user.inf", source, URL, "http.read.timeout.ms"]);
        assert!(findings[0].message.contains("Did you mean basic.auth.user.info?"));
    }
}
