//! SASL logins, from JAAS text or librdkafka's properties.

use std::time::SystemTime;

use rdkafka::ClientConfig;

use super::bearer::{self, Bearer, ENDPOINT, Extensions};
use super::kerberos::{self, Kerberos};
use super::{Properties, get, iam};
use crate::security::{AccessError, ClearLogin, Finding, Jaas, Secret};

pub const JAAS: &str = "sasl.jaas.config";
pub const MECHANISM: &str = "sasl.mechanism";
const HANDLER: &str = "sasl.login.callback.handler.class";
const PASSWORD_MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// Apache's, Strimzi's and Amazon's handlers, whose work [`Bearer`] does.
const KNOWN_HANDLERS: [&str; 4] = [
    "OAuthBearerLoginCallbackHandler",
    "OAuthBearerUnsecuredLoginCallbackHandler",
    "JaasClientOauthLoginCallbackHandler",
    "IAMOAuthBearerLoginCallbackHandler",
];
const UNDERSTOOD: [&str; 16] = [
    JAAS,
    MECHANISM,
    ENDPOINT,
    HANDLER,
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.config",
    bearer::EXTENSIONS,
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.client.credentials.client.id",
    "sasl.oauthbearer.client.credentials.client.secret",
    "enable.sasl.oauthbearer.unsecure.jwt",
];

#[derive(Clone, Debug)]
pub enum Login {
    Password { mechanism: String, username: String, password: Secret },
    Bearer(Bearer, Extensions),
    Kerberos(Kerberos),
}

/// What a login has been given for a time.
pub struct Grant {
    pub expires: SystemTime,
    /// `None` is a ticket, which Kerberos keeps for itself.
    pub token: Option<SaslToken>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct SaslToken {
    pub value: Secret,
    pub principal: String,
    pub expires: SystemTime,
    pub extensions: Extensions,
}

pub fn is_understood(name: &str, value: &str) -> bool {
    UNDERSTOOD.contains(&name)
        || kerberos::PROPERTIES.contains(&name)
        || (name, value) == ("sasl.oauthbearer.header.urlencode", "false")
        || name == "sasl.oauthbearer.jwt.retriever.class"
            && ["Default", "ClientCredentials", "File"]
                .iter()
                .any(|it| value.ends_with(&format!(".{it}JwtRetriever")))
        || (name, value) == ("sasl.oauthbearer.grant.type", "client_credentials")
        || (name.ends_with("callback.handler.class") && value.contains(".msk."))
}

/// What to say of a login under a protocol that has none.
pub fn unused(properties: &Properties) -> Option<Finding> {
    let name = [JAAS, "sasl.username"].into_iter().find(|name| get(properties, name).is_some());
    let message = "has no effect unless security.protocol is SASL_SSL or SASL_PLAINTEXT";
    name.map(|name| Finding::warning(name, message))
}

impl Login {
    pub fn from_java(properties: &Properties) -> Result<Self, Finding> {
        let jaas = get(properties, JAAS).map(Jaas::parse).transpose();
        let jaas = jaas.map_err(|message| Finding::error(JAAS, message))?;
        let implied = match jaas.as_ref().map(Jaas::class) {
            Some("PlainLoginModule") => Some("PLAIN"),
            Some("OAuthBearerLoginModule" | "IAMLoginModule") => Some("OAUTHBEARER"),
            Some("Krb5LoginModule") => Some("GSSAPI"),
            Some("ScramLoginModule") | None => None,
            Some(other) => {
                // A first word that is no module may be a misplaced password.
                let other = if other.ends_with("LoginModule") { other } else { "its login module" };
                let message = format!(
                    "{other} is not supported. These are: PlainLoginModule, ScramLoginModule, \
                     OAuthBearerLoginModule, IAMLoginModule, Krb5LoginModule"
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
            "AWS_MSK_IAM" | "OAUTHBEARER" if iam::is_meant(properties) => {
                Ok(Self::Bearer(Bearer::Iam(iam::from_java(jaas, properties)?), Extensions::new()))
            }
            "OAUTHBEARER" => {
                let extensions = bearer::extensions(jaas, properties)?;
                Ok(Self::Bearer(Bearer::from_java(jaas, properties)?, extensions))
            }
            "GSSAPI" => Kerberos::from_java(jaas, properties).map(Self::Kerberos),
            other => {
                // The value is not repeated: JAAS text is often pasted here.
                let fault = if other.is_empty() { "is missing" } else { "is not supported" };
                let hint =
                    "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI";
                Err(Finding::error(MECHANISM, format!("{fault}. {hint}")))
            }
        }
    }

    pub(super) fn clear_to_issuer(&self, properties: &Properties) -> Option<Finding> {
        let Self::Bearer(Bearer::Issuer(issuer), _) = self else { return None };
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
            Self::Bearer(..) => _ = config.set(MECHANISM, "OAUTHBEARER"),
            Self::Kerberos(kerberos) => kerberos.configure(config.set(MECHANISM, "GSSAPI")),
        }
    }

    /// Whether it needs [`Self::renew`] before a connection, and again from time to time.
    pub fn is_renewed(&self) -> bool {
        match self {
            Self::Password { .. } => false,
            Self::Bearer(..) => true,
            Self::Kerberos(kerberos) => kerberos.has_keytab(),
        }
    }

    /// Blocks while the issuer is asked.
    pub fn renew(&self) -> Result<Grant, AccessError> {
        match self {
            Self::Password { .. } => Ok(Grant { expires: SystemTime::now(), token: None }),
            Self::Kerberos(kerberos) => Ok(Grant { expires: kerberos.renew()?, token: None }),
            Self::Bearer(bearer, extensions) => {
                let token = bearer.token()?;
                let principal = token.subject().unwrap_or_else(|| "kafka2pulsar".into());
                let (value, expires, extensions) = (token.value, token.expires, extensions.clone());
                Ok(Grant {
                    expires,
                    token: Some(SaslToken { value, principal, expires, extensions }),
                })
            }
        }
    }

    /// Drops what a broker has refused.
    pub(super) fn forget(&self) {
        match self {
            Self::Bearer(Bearer::Issuer(client), _) => client.forget(),
            Self::Bearer(Bearer::Iam(aws), _) => aws.forget(),
            _ => {}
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
