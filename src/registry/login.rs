//! Logging in to a registry.

use percent_encoding::percent_decode_str;
use reqwest::RequestBuilder;
use url::Url;

use super::settings::{PREFIX, Reader, sensitive};
use crate::kafka::settings::{Bearer, Login as KafkaLogin};
use crate::security::{
    AccessError, ClientAuthentication, Finding, OAuthClient, OAuthSettings, Secret, Tls,
    TokenEndpoint, hide_basic_login, http_url,
};

const BASIC_SOURCE: &str = "basic.auth.credentials.source";
const USER_INFO: &str = "basic.auth.user.info";
const BEARER_SOURCE: &str = "bearer.auth.credentials.source";
const TOKEN: &str = "bearer.auth.token";
pub(super) const ISSUER: &str = "bearer.auth.issuer.endpoint.url";
const CLIENT_ID: &str = "bearer.auth.client.id";
const CLIENT_SECRET: &str = "bearer.auth.client.secret";
const SCOPE: &str = "bearer.auth.scope";

#[derive(Clone, Debug)]
pub(super) enum Login {
    Anonymous,
    Basic { user: String, password: Secret },
    Token(Secret),
    OAuth(OAuthClient),
}

impl Login {
    pub(super) const NAMES: [&str; 8] =
        [BASIC_SOURCE, USER_INFO, BEARER_SOURCE, TOKEN, ISSUER, CLIENT_ID, CLIENT_SECRET, SCOPE];

    /// `None` leaves it to each URL.
    pub(super) fn from_properties(reader: &Reader<'_>, tls: &Tls) -> Result<Option<Self>, Finding> {
        match (basic(reader)?, bearer(reader, tls)?) {
            (Some(_), Some(_)) => Err(Finding::error(
                reader.spelling(BEARER_SOURCE),
                "both a basic.auth and a bearer.auth login are set. Keep one",
            )),
            (basic, bearer) => Ok(basic.or(bearer)),
        }
    }

    pub(super) fn from_url(url: &Url) -> Self {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        match (url.username(), url.password().unwrap_or_default()) {
            ("", "") => Self::Anonymous,
            (user, password) => Self::basic(decode(user), Secret::new(decode(password))),
        }
    }

    fn basic(user: String, password: Secret) -> Self {
        hide_basic_login(&user, &password);
        Self::Basic { user, password }
    }

    pub(super) async fn sign(
        &self,
        request: RequestBuilder,
    ) -> Result<RequestBuilder, AccessError> {
        Ok(match self {
            Self::Anonymous => request,
            Self::Basic { user, password } => request.basic_auth(user, Some(password.expose())),
            Self::Token(token) => request.bearer_auth(token.expose()),
            Self::OAuth(client) => request.bearer_auth(client.token().await?.value.expose()),
        })
    }
}

/// A source that is not named follows from the credentials that are given.
fn basic(reader: &Reader<'_>) -> Result<Option<Login>, Finding> {
    let error = |message: &str| Finding::error(reader.spelling(BASIC_SOURCE), message);
    let implied = reader.get(USER_INFO).map_or("URL", |_| "USER_INFO");
    match reader.get(BASIC_SOURCE).unwrap_or(implied).to_ascii_uppercase().as_str() {
        "URL" => Ok(None),
        "USER_INFO" => {
            let info = reader.get(USER_INFO).and_then(|info| info.split_once(':'));
            let (user, password) =
                info.ok_or_else(|| error("USER_INFO needs basic.auth.user.info as USER:PASSWORD"))?;
            Ok(Some(Login::basic(user.into(), Secret::new(password))))
        }
        "SASL_INHERIT" => match KafkaLogin::from_java(reader.properties) {
            Ok(KafkaLogin::Password { username, password, .. }) => {
                Ok(Some(Login::basic(username, password)))
            }
            _ => Err(error("SASL_INHERIT needs a PLAIN or SCRAM login to Kafka")),
        },
        _ => Err(error("must be URL, USER_INFO or SASL_INHERIT")),
    }
}

/// The identity pool of Kafka's login, if the registry's is inherited from it.
pub(super) fn inherited_pool(reader: &Reader<'_>) -> Option<String> {
    reader.get(BEARER_SOURCE).filter(|it| it.eq_ignore_ascii_case("SASL_OAUTHBEARER_INHERIT"))?;
    let Ok(KafkaLogin::Bearer(_, mut extensions)) = KafkaLogin::from_java(reader.properties) else {
        return None;
    };
    extensions.remove("identityPoolId")
}

fn bearer(reader: &Reader<'_>, tls: &Tls) -> Result<Option<Login>, Finding> {
    let error = |message: &str| Finding::error(reader.spelling(BEARER_SOURCE), message);
    let implied =
        reader.get(TOKEN).map(|_| "STATIC_TOKEN").or(reader.get(ISSUER).map(|_| "OAUTHBEARER"));
    let Some(source) = reader.get(BEARER_SOURCE).or(implied) else { return Ok(None) };
    let source = source.to_ascii_uppercase();
    let required = |name| reader.get(name).ok_or_else(|| error(&format!("{source} needs {name}")));
    Ok(Some(match source.as_str() {
        "STATIC_TOKEN" => {
            let token = Secret::new(required(TOKEN)?);
            sensitive(&token).ok_or_else(|| error("the token cannot be sent in an HTTP header"))?;
            Login::Token(token)
        }
        "OAUTHBEARER" => {
            let endpoint = http_url(required(ISSUER)?)
                .map_err(|why| Finding::error(reader.spelling(ISSUER), why))?;
            let tls = tls.for_urls(PREFIX, [&endpoint])?;
            Login::OAuth(OAuthClient::new(OAuthSettings {
                endpoint: TokenEndpoint::Known(endpoint),
                client_id: required(CLIENT_ID)?.into(),
                client_secret: Secret::new(required(CLIENT_SECRET)?),
                authentication: ClientAuthentication::BasicHeader,
                scope: reader.get(SCOPE).map(Into::into),
                audience: None,
                tls,
            }))
        }
        "SASL_OAUTHBEARER_INHERIT" => match KafkaLogin::from_java(reader.properties) {
            Ok(KafkaLogin::Bearer(Bearer::Issuer(client), _)) => Login::OAuth(client),
            _ => return Err(error("this needs an OAUTHBEARER login to Kafka, with an issuer")),
        },
        _ => return Err(error("must be STATIC_TOKEN, OAUTHBEARER or SASL_OAUTHBEARER_INHERIT")),
    }))
}
