//! OAUTHBEARER: where its tokens come from, and the extensions that go with them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value};
use url::Url;

use super::login::{JAAS, MECHANISM};
use super::{Properties, get};
use crate::security::aws::Aws;
use crate::security::{
    AccessError, ClientAuthentication, Finding, Jaas, OAuthClient, OAuthSettings, Secret, Tls,
    Token, TokenEndpoint, http_url, read_secret_file,
};

pub const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
pub const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
/// How Apache's two handlers and Strimzi's name an extension among their JAAS options.
const EXTENSION_PREFIXES: [&str; 3] =
    ["extension_", "unsecuredLoginExtension_", "oauth.sasl.extension."];
/// Strimzi's options that log in as a user. Ignoring them would log in as the client instead.
const OTHER_GRANTS: [&str; 3] =
    ["oauth.refresh.token", "oauth.refresh.token.location", "oauth.password.grant.username"];
const UNSECURED_LIFETIME: Duration = Duration::from_secs(3600);

pub type Extensions = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub enum Bearer {
    Issuer(OAuthClient),
    Iam(Aws),
    File(PathBuf),
    Fixed(Secret),
    /// Unsigned, with these claims. Only a broker set up for development takes it.
    Unsecured(Map<String, Value>),
}

pub fn extensions(jaas: Option<&Jaas>, properties: &Properties) -> Result<Extensions, Finding> {
    let listed = get(properties, EXTENSIONS).into_iter().flat_map(|list| list.split(','));
    let listed = listed.map(|it| (EXTENSIONS, it.split_once('=').unwrap_or((it, ""))));
    let options = jaas.into_iter().flat_map(Jaas::options).filter_map(|(name, value)| {
        Some((JAAS, (EXTENSION_PREFIXES.iter().find_map(|it| name.strip_prefix(it))?, value)))
    });
    let checked = |(property, (name, value)): (&str, (&str, &str))| {
        let (name, value) = (name.trim(), value.trim());
        let is_name = !matches!(name, "" | "auth") && name.chars().all(|c| c.is_ascii_alphabetic());
        match is_name
            && !value.is_empty()
            && value.chars().all(|c| c.is_ascii_graphic() || c == ' ')
        {
            true => Ok((name.to_owned(), value.to_owned())),
            false => Err(Finding::error(
                property,
                "a SASL extension needs a name of letters, other than auth, and a value in ASCII",
            )),
        }
    };
    listed.chain(options).map(checked).collect()
}

impl Bearer {
    pub(super) fn from_java(jaas: Option<&Jaas>, properties: &Properties) -> Result<Self, Finding> {
        let options: Properties = jaas
            .iter()
            .flat_map(|jaas| jaas.options())
            .map(|(k, v)| (k.into(), v.into()))
            .collect();
        let find = |in_jaas: &[&str], as_property: &[&str]| {
            let property = |name: &&str| get(properties, &format!("sasl.oauthbearer.{name}"));
            let option = in_jaas.iter().find_map(|name| get(&options, name));
            option.or_else(|| as_property.iter().find_map(property))
        };
        if let Some(token) = get(&options, "oauth.access.token") {
            return Ok(Self::Fixed(Secret::new(token)));
        }
        if let Some(path) = get(&options, "oauth.access.token.location") {
            return Ok(Self::File(path.into()));
        }
        if let Some(name) = OTHER_GRANTS.iter().find(|name| get(&options, name).is_some()) {
            let message = format!("{name} is not supported. Use client credentials, or a token");
            return Err(Finding::error(JAAS, message));
        }
        let Some(endpoint) = find(&["oauth.token.endpoint.uri"], &["token.endpoint.url"]) else {
            return unsecured_claims(&options, properties)
                .map(Self::Unsecured)
                .ok_or_else(|| Finding::error(MECHANISM, format!("OAUTHBEARER needs {ENDPOINT}")));
        };
        if let Some(file) = Url::parse(endpoint).ok().filter(|url| url.scheme() == "file") {
            let invalid = |()| Finding::error(ENDPOINT, "a file's URL must be file:///PATH");
            return file.to_file_path().map(Self::File).map_err(invalid);
        }
        let endpoint = http_url(endpoint).map_err(|why| Finding::error(ENDPOINT, why))?;
        let id =
            find(&["clientId", "oauth.client.id"], &["client.credentials.client.id", "client.id"]);
        let secret = find(
            &["clientSecret", "oauth.client.secret"],
            &["client.credentials.client.secret", "client.secret"],
        );
        let (Some(id), Some(secret)) = (id, secret) else {
            return Err(Finding::error(
                ENDPOINT,
                "needs clientId and clientSecret in the JAAS text",
            ));
        };
        let is_strimzi = options.keys().any(|name| name.starts_with("oauth.ssl."));
        let prefix = if is_strimzi { "oauth." } else { "" };
        let (tls, findings) = Tls::from_java(prefix, &options);
        let tls =
            findings.into_iter().next().map_or_else(|| tls.for_urls(prefix, [&endpoint]), Err);
        let tls =
            tls.map_err(|it| Finding::error(JAAS, format!("{}: {}", it.property, it.message)))?;
        Ok(Self::Issuer(OAuthClient::new(OAuthSettings {
            endpoint: TokenEndpoint::Known(endpoint),
            client_id: id.into(),
            client_secret: Secret::new(secret),
            authentication: ClientAuthentication::BasicHeader,
            scope: find(&["scope", "oauth.scope"], &["scope"]).map(String::from),
            audience: find(&["oauth.audience"], &[]).map(String::from),
            tls,
        })))
    }

    /// May block while the issuer is asked.
    pub(super) fn token(&self) -> Result<Token, AccessError> {
        match self {
            Self::Issuer(client) => block_on(client.token()),
            Self::Iam(aws) => block_on(aws.msk_token()),
            Self::File(path) => {
                Ok(Token::new(read_secret_file(path).map_err(AccessError::Refused)?, None))
            }
            Self::Fixed(token) => Ok(Token::new(token.clone(), None)),
            Self::Unsecured(claims) => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                let mut claims = claims.clone();
                claims.insert("iat".into(), now.as_secs().into());
                claims.insert("exp".into(), (now + UNSECURED_LIFETIME).as_secs().into());
                let [header, claims] =
                    [r#"{"alg":"none"}"#.into(), Value::from(claims).to_string()]
                        .map(|part: String| base64_simd::URL_SAFE_NO_PAD.encode_to_string(part));
                Ok(Token::new(Secret::new(format!("{header}.{claims}.")), None))
            }
        }
    }
}

fn block_on(token: impl Future<Output = Result<Token, AccessError>>) -> Result<Token, AccessError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| AccessError::Unreachable(format!("no token: {error}")))?.block_on(token)
}

fn unsecured_claims(options: &Properties, properties: &Properties) -> Option<Map<String, Value>> {
    let mut claims = Map::new();
    for (name, value) in options {
        if let Some(claim) = name.strip_prefix("unsecuredLoginStringClaim_") {
            claims.insert(claim.into(), value.as_str().into());
        } else if let Some(claim) = name.strip_prefix("unsecuredLoginListClaim_") {
            // The first character is the list's delimiter.
            claims.insert(claim.into(), value.split(value.chars().next()?).skip(1).collect());
        } else if let Some(claim) = name.strip_prefix("unsecuredLoginNumberClaim_") {
            claims.insert(claim.into(), Value::Number(value.parse().ok()?));
        }
    }
    for setting in get(properties, "sasl.oauthbearer.config").unwrap_or_default().split(' ') {
        match setting.split_once('=') {
            Some(("principal", name)) => claims.insert("sub".into(), name.into()),
            Some(("scope", list)) => claims.insert("scope".into(), list.split(',').collect()),
            _ => None,
        };
    }
    (!claims.is_empty()).then_some(claims)
}
