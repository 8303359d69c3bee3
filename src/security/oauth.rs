//! OAuth 2 client credentials.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::RequestBuilder;
use serde_json::Value;
use url::Url;

use super::expiring::{Expires, Expiring, MAX_LIFETIME};
use super::{
    AccessError, Secret, Tls, hide_basic_login, http_client, http_failure, read_body, redact,
    without_login,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_MIB: usize = 1;
/// For a token that does not say when it ends.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthSettings {
    pub endpoint: TokenEndpoint,
    pub client_id: String,
    pub client_secret: Secret,
    pub authentication: ClientAuthentication,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub tls: Tls,
}

#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
pub enum TokenEndpoint {
    #[debug("{}", without_login(_0))]
    Known(Url),
    /// Named by this issuer's `.well-known/openid-configuration`.
    #[debug("{}", without_login(_0))]
    OfIssuer(Url),
}

/// Where the client's id and secret go. Kafka's clients use the header, and Pulsar's the form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuthentication {
    BasicHeader,
    Form,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub value: Secret,
    pub expires: SystemTime,
}

/// Clones share one cached token.
#[derive(Clone, Debug)]
pub struct OAuthClient {
    settings: Arc<OAuthSettings>,
    cached: Arc<Expiring<Token>>,
}

impl Expires for Token {
    fn expires(&self) -> SystemTime {
        self.expires
    }
}

impl TokenEndpoint {
    pub fn url(&self) -> &Url {
        let (Self::Known(url) | Self::OfIssuer(url)) = self;
        url
    }
}

impl Token {
    /// Ends at the earlier of `lifetime` and the token's own `exp`, if it is a JWT.
    pub fn new(value: Secret, lifetime: Option<Duration>) -> Self {
        let now = SystemTime::now();
        let claimed = claim(&value, "exp")
            .and_then(|exp| Duration::try_from_secs_f64(exp.as_f64()?).ok())
            .and_then(|exp| UNIX_EPOCH.checked_add(exp));
        let told = lifetime.map(|lifetime| now + lifetime.min(MAX_LIFETIME));
        let expires = claimed.into_iter().chain(told).min().unwrap_or(now + ASSUMED_LIFETIME);
        Self { value, expires }
    }

    pub fn subject(&self) -> Option<String> {
        Some(claim(&self.value, "sub")?.as_str()?.into())
    }
}

fn claim(token: &Secret, name: &str) -> Option<Value> {
    let payload = token.expose().split('.').nth(1)?.trim_end_matches('=');
    let claims: Value =
        serde_json::from_slice(&base64_simd::URL_SAFE_NO_PAD.decode_to_vec(payload).ok()?).ok()?;
    claims.get(name).cloned()
}

impl OAuthClient {
    pub fn new(settings: OAuthSettings) -> Self {
        hide_basic_login(&settings.client_id, &settings.client_secret);
        Self { settings: settings.into(), cached: Arc::default() }
    }

    pub fn settings(&self) -> &OAuthSettings {
        &self.settings
    }

    pub async fn token(&self) -> Result<Token, AccessError> {
        self.cached.get(self.fetch()).await
    }

    /// Call it when a server has refused the token.
    pub fn forget(&self) {
        self.cached.forget();
    }

    async fn fetch(&self) -> Result<Token, AccessError> {
        let settings = &*self.settings;
        let server = format!("the OAuth issuer {:?}", settings.endpoint);
        let lacks = |field: &str| AccessError::Refused(format!("{server} sent no usable {field}"));
        let http = http_client(&settings.tls, TIMEOUT).map_err(AccessError::Refused)?;
        let endpoint = match &settings.endpoint {
            TokenEndpoint::Known(url) => url.clone(),
            TokenEndpoint::OfIssuer(issuer) => {
                let mut url = issuer.clone();
                if let Ok(mut path) = url.path_segments_mut() {
                    path.pop_if_empty().extend([".well-known", "openid-configuration"]);
                }
                let reply = ask(&server, http.get(url)).await?;
                reply["token_endpoint"]
                    .as_str()
                    .and_then(|text| Url::parse(text).ok())
                    .filter(|url| url.scheme() == "https" || url.scheme() == issuer.scheme())
                    .ok_or_else(|| lacks("token_endpoint"))?
            }
        };
        let (id, secret) = (settings.client_id.as_str(), settings.client_secret.expose());
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(settings.scope.as_deref().map(|scope| ("scope", scope)));
        form.extend(settings.audience.as_deref().map(|audience| ("audience", audience)));
        let mut request = http.post(endpoint);
        match settings.authentication {
            ClientAuthentication::BasicHeader => request = request.basic_auth(id, Some(secret)),
            ClientAuthentication::Form => {
                form.extend([("client_id", id), ("client_secret", secret)])
            }
        }
        let reply = ask(&server, request.form(&form)).await?;
        let value = reply["access_token"].as_str().filter(|token| !token.is_empty());
        let seconds = &reply["expires_in"];
        let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
        let value = Secret::new(value.ok_or_else(|| lacks("access_token"))?);
        Ok(Token::new(value, seconds.map(Duration::from_secs)))
    }
}

async fn ask(server: &str, request: RequestBuilder) -> Result<Value, AccessError> {
    let response = request.header("accept", "application/json").send().await;
    let response = response.map_err(|error| http_failure(server, error))?;
    let status = response.status();
    let body = read_body(server, response, MAX_REPLY_MIB).await?;
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    if status.is_success() {
        // A page from a proxy, or about maintenance.
        let other = || {
            AccessError::Unreachable(format!(
                "{server} sent a reply that is not JSON. Check the URL"
            ))
        };
        return reply.is_object().then_some(reply).ok_or_else(other);
    }
    // Only the standard's code is shown: descriptions have been known to repeat the secret.
    let code = reply["error"].as_str().map(|code| format!(" ({:.60})", redact(code)));
    let answer = format!("{server} answered {status}{}", code.unwrap_or_default());
    Err(if super::is_outage(status) {
        AccessError::Unreachable(answer)
    } else {
        AccessError::Refused(format!("{answer}. Check the URL, the client's id and its secret"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_ends_at_the_earlier_of_its_two_ends() {
        let jwt = |claims: &str| {
            Secret::new(format!("e30.{}.", base64_simd::URL_SAFE_NO_PAD.encode_to_string(claims)))
        };
        let hour = Duration::from_secs(3600);
        let early = Token::new(jwt(r#"{"exp":1000,"sub":"alice"}"#), Some(hour));
        assert_eq!(early.expires, UNIX_EPOCH + Duration::from_secs(1000));
        assert_eq!(early.subject().as_deref(), Some("alice"));
        for claims in [r#"{"exp":99999999999}"#, r#"{"exp":1e300}"#, r#"{"exp":-1}"#, "[]"] {
            let left =
                Token::new(jwt(claims), Some(hour)).expires.duration_since(SystemTime::now());
            assert_eq!(left.unwrap().as_secs_f64().round(), 3600.0, "{claims}");
        }
    }
}
