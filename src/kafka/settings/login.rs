//! SASL logins, from JAAS text or librdkafka's properties.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rdkafka::ClientConfig;
use serde_json::{Map, Value};
use url::Url;

use super::{Properties, get};
use crate::security::{
    AccessError, ClearLogin, ClientAuthentication, Finding, Jaas, OAuthClient, OAuthSettings,
    Secret, Tls, Token, TokenEndpoint, http_url, read_secret_file,
};

pub const JAAS: &str = "sasl.jaas.config";
const MECHANISM: &str = "sasl.mechanism";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const HANDLER: &str = "sasl.login.callback.handler.class";
const PASSWORD_MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// Apache's and Strimzi's handlers, whose work [`Bearer`] does.
const KNOWN_HANDLERS: [&str; 3] = [
    "OAuthBearerLoginCallbackHandler",
    "OAuthBearerUnsecuredLoginCallbackHandler",
    "JaasClientOauthLoginCallbackHandler",
];
const KERBEROS: [&str; 5] = [
    "sasl.kerberos.service.name",
    "sasl.kerberos.principal",
    "sasl.kerberos.keytab",
    "sasl.kerberos.kinit.cmd",
    "sasl.kerberos.min.time.before.relogin",
];
const UNDERSTOOD: [&str; 15] = [
    JAAS,
    MECHANISM,
    ENDPOINT,
    HANDLER,
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.config",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.client.credentials.client.id",
    "sasl.oauthbearer.client.credentials.client.secret",
    "enable.sasl.oauthbearer.unsecure.jwt",
];
/// Strimzi's options that log in as a user. Ignoring them would log in as the client instead.
const OTHER_GRANTS: [&str; 3] =
    ["oauth.refresh.token", "oauth.refresh.token.location", "oauth.password.grant.username"];
const UNSECURED_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub enum Login {
    Password {
        mechanism: String,
        username: String,
        password: Secret,
    },
    Bearer(Bearer),
    /// As librdkafka's properties.
    Kerberos(Vec<(&'static str, String)>),
}

/// Where OAUTHBEARER's tokens come from.
#[derive(Clone, Debug)]
pub enum Bearer {
    Issuer(OAuthClient),
    File(PathBuf),
    Fixed(Secret),
    /// Unsigned, with these claims. Only a broker set up for development takes it.
    Unsecured(Map<String, Value>),
}

pub fn is_understood(name: &str, value: &str) -> bool {
    UNDERSTOOD.contains(&name)
        || KERBEROS.contains(&name)
        || (name, value) == ("sasl.oauthbearer.grant.type", "client_credentials")
        || (name.ends_with("callback.handler.class") && value.contains(".msk."))
}

/// What to say of a login under a protocol that has none.
pub fn unused(properties: &Properties) -> Option<Finding> {
    let name = [JAAS, "sasl.username"].into_iter().find(|name| get(properties, name).is_some());
    let message = "has no effect unless security.protocol is SASL_SSL or SASL_PLAINTEXT";
    refuse_iam(properties).err().or(name.map(|name| Finding::warning(name, message)))
}

fn refuse_iam(properties: &Properties) -> Result<(), Finding> {
    let is_iam = |value: &str| value.contains("AWS_MSK_IAM") || value.contains("amazon.msk.auth");
    let message = "MSK IAM (AWS_MSK_IAM) logins are not supported. Use the cluster's SASL/SCRAM \
                   or mutual TLS listener";
    match properties.iter().find(|(name, value)| name.starts_with("sasl.") && is_iam(value)) {
        Some((name, _)) => Err(Finding::error(name, message)),
        None => Ok(()),
    }
}

impl Login {
    pub fn from_java(properties: &Properties) -> Result<Self, Finding> {
        refuse_iam(properties)?;
        let jaas = get(properties, JAAS).map(Jaas::parse).transpose();
        let jaas = jaas.map_err(|message| Finding::error(JAAS, message))?;
        let implied = match jaas.as_ref().map(Jaas::class) {
            Some("PlainLoginModule") => Some("PLAIN"),
            Some("OAuthBearerLoginModule") => Some("OAUTHBEARER"),
            Some("Krb5LoginModule") => Some("GSSAPI"),
            Some("ScramLoginModule") | None => None,
            Some(other) => {
                // A first word that is no module may be a misplaced password.
                let other = if other.ends_with("LoginModule") { other } else { "its login module" };
                let message = format!(
                    "{other} is not supported. These are: PlainLoginModule, ScramLoginModule, \
                     OAuthBearerLoginModule, Krb5LoginModule"
                );
                return Err(Finding::error(JAAS, message));
            }
        };
        if let Some(class) = get(properties, HANDLER)
            && !KNOWN_HANDLERS.contains(&class.rsplit('.').next().unwrap_or_default())
        {
            let message = format!("{class} is Java code, which cannot run here");
            return Err(Finding::error(HANDLER, message));
        }
        let given = get(properties, MECHANISM).or(get(properties, "sasl.mechanisms"));
        let mechanism = given.or(implied).unwrap_or_default().to_uppercase();
        let jaas = jaas.as_ref();
        match mechanism.as_str() {
            name if PASSWORD_MECHANISMS.contains(&name) => password(mechanism, jaas, properties),
            "OAUTHBEARER" => Bearer::from_java(jaas, properties).map(Self::Bearer),
            "GSSAPI" => kerberos(jaas, properties),
            other => {
                // The value is not repeated: JAAS text is often pasted here.
                let fault = if other.is_empty() { "is missing" } else { "is not supported" };
                let hint = "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI";
                Err(Finding::error(MECHANISM, format!("{fault}. {hint}")))
            }
        }
    }

    pub(super) fn clear_to_issuer(&self, properties: &Properties) -> Option<Finding> {
        let Self::Bearer(Bearer::Issuer(issuer)) = self else { return None };
        let jaas = get(properties, JAAS).and_then(|text| Jaas::parse(text).ok());
        let has_tls_settings =
            jaas.is_some_and(|jaas| jaas.options().any(|(name, _)| name.contains("ssl.")));
        let property = if get(properties, ENDPOINT).is_some() { ENDPOINT } else { JAAS };
        let url = issuer.settings().endpoint.url();
        ClearLogin::over_http(property, "the OAuth issuer", url, has_tls_settings)
    }

    pub(super) fn configure(&self, config: &mut ClientConfig) {
        match self {
            Self::Password { mechanism, username, password } => {
                config.set(MECHANISM, mechanism).set("sasl.username", username);
                config.set("sasl.password", password.expose());
            }
            Self::Bearer(_) => {
                config.set(MECHANISM, "OAUTHBEARER");
            }
            Self::Kerberos(properties) => {
                config.set(MECHANISM, "GSSAPI");
                for (name, value) in properties {
                    config.set(*name, value);
                }
            }
        }
    }
}

fn password(
    mechanism: String,
    jaas: Option<&Jaas>,
    properties: &Properties,
) -> Result<Login, Finding> {
    let field = |name: &str| {
        let value = match jaas {
            Some(jaas) => jaas.option(name),
            None => properties.get(&format!("sasl.{name}")).map(String::as_str),
        };
        value.filter(|value| !value.is_empty() && !value.contains('\0')).ok_or_else(|| {
            let message = format!("{mechanism} needs a {name}, in the JAAS text or as sasl.{name}");
            Finding::error(if jaas.is_some() { JAAS } else { MECHANISM }, message)
        })
    };
    if jaas.and_then(|jaas| jaas.option("tokenauth")) == Some("true") {
        return Err(Finding::error(JAAS, "delegation tokens (tokenauth) are not supported"));
    }
    let (username, password) = (field("username")?.into(), Secret::new(field("password")?));
    Ok(Login::Password { mechanism, username, password })
}

fn kerberos(jaas: Option<&Jaas>, properties: &Properties) -> Result<Login, Finding> {
    if !cfg!(feature = "kerberos") {
        let message = "Kerberos (GSSAPI) is not in this build. Build with --features kerberos";
        return Err(Finding::error(MECHANISM, message));
    }
    let options = ["serviceName", "principal", "keyTab"];
    let from_jaas = |index: usize| jaas?.option(options.get(index)?);
    let given = KERBEROS.into_iter().enumerate().filter_map(|(index, name)| {
        Some((name, from_jaas(index).or(get(properties, name))?.to_string()))
    });
    Ok(Login::Kerberos(given.collect()))
}

impl Bearer {
    fn from_java(jaas: Option<&Jaas>, properties: &Properties) -> Result<Self, Finding> {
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
        if let Some(name) = options.keys().find(|name| name.to_lowercase().contains("extension")) {
            return Err(Finding::error(
                JAAS,
                format!("SASL extensions ({name}) are not supported"),
            ));
        }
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
            Self::Issuer(client) => client.token_blocking(),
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
