//! `authPlugin` and `authParams`, in the forms that Java's plugins read.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use pulsar::authentication::Authentication;
use pulsar::authentication::basic::BasicAuthentication;
use serde_json::Value;

use crate::security::{
    AccessError, ClearLogin, ClientAuthentication, Finding, Identity, OAuthClient, OAuthSettings,
    Secret, Store, Tls, TokenEndpoint, hide_basic_login, http_url, read_secret_file,
};

/// What goes in `CommandConnect` and `CommandAuthResponse`.
pub struct Credentials {
    pub method: String,
    pub data: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Auth {
    None,
    Token(Source),
    Basic {
        user: String,
        password: Secret,
    },
    /// The certificate of the link is the login.
    Tls,
    Issuer(Arc<OAuth>),
}

#[derive(Clone, Debug)]
pub enum Source {
    Text(Secret),
    File(PathBuf),
}

#[derive(Debug)]
pub struct OAuth {
    issuer: TokenEndpoint,
    /// JSON with `client_id` and `client_secret`.
    key: Source,
    scope: Option<String>,
    audience: Option<String>,
    tls: Tls,
    client: Mutex<Option<OAuthClient>>,
}

impl Auth {
    /// Errors never repeat `params`.
    pub fn new(
        plugin: Option<&str>,
        params: Option<&str>,
    ) -> Result<(Self, Option<Identity>), Finding> {
        let Some(plugin) = plugin else {
            return match params {
                None => Ok((Self::None, None)),
                Some(_) => Err(Finding::error("authParams", "needs authPlugin too")),
            };
        };
        let class = plugin.rsplit('.').next().unwrap_or_default().to_lowercase();
        let text = params.unwrap_or_default();
        let auth = match class.trim_start_matches("authentication") {
            "disabled" => Ok((Self::None, None)),
            "token" => token(text).map(|source| (Self::Token(source), None)),
            "basic" => basic(text).map(|auth| (auth, None)),
            "tls" => pem_identity(text).map(|identity| (Self::Tls, Some(identity))),
            "keystoretls" => store_identity(text).map(|identity| (Self::Tls, Some(identity))),
            "oauth2" => OAuth::new(text).map(|oauth| (Self::Issuer(oauth.into()), None)),
            _ => {
                // Anything else may be the parameters, given in the plugin's place.
                let plugin = if class.contains("authentication") { plugin } else { "this plugin" };
                let message = format!(
                    "{plugin} is not supported. These are: AuthenticationToken, \
                     AuthenticationBasic, AuthenticationOAuth2, AuthenticationTls, \
                     AuthenticationKeyStoreTls"
                );
                return Err(Finding::error("authPlugin", message));
            }
        };
        auth.map_err(|message| Finding::error("authParams", message))
    }

    pub fn clear_to_issuer(&self) -> Option<Finding> {
        let Self::Issuer(oauth) = self else { return None };
        let (url, has_tls_settings) = (oauth.issuer.url(), oauth.tls.trust.is_some());
        ClearLogin::over_http("authParams", "the OAuth issuer", url, has_tls_settings)
    }

    pub async fn credentials(&self) -> Result<Option<Credentials>, AccessError> {
        let (method, data) = match self {
            Self::None => return Ok(None),
            Self::Tls => ("tls".into(), Vec::new()),
            Self::Token(source) => ("token".into(), source.read()?.expose().into()),
            Self::Issuer(oauth) => {
                ("token".into(), oauth.client()?.token().await?.value.expose().into())
            }
            Self::Basic { user, password } => {
                let mut provider = BasicAuthentication::new(user, password.expose());
                let data = provider.auth_data().await;
                let data = data.map_err(|error| AccessError::Refused(error.to_string()))?;
                (provider.auth_method_name(), data)
            }
        };
        Ok(Some(Credentials { method, data }))
    }
}

impl Source {
    fn read(&self) -> Result<Secret, AccessError> {
        match self {
            Self::Text(secret) => Ok(secret.clone()),
            Self::File(path) => read_secret_file(path)
                .map_err(|why| AccessError::Refused(format!("cannot log in to Pulsar: {why}"))),
        }
    }
}

/// A JSON object, or `name:value,name:value`.
struct Params(BTreeMap<String, String>);

impl Params {
    fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('{') {
            return Self::from_json(text);
        }
        let pair = |part: &str| {
            let (name, value) = part.split_once(':')?;
            Some((name.trim().into(), value.trim().into()))
        };
        let pairs = text.split(',').filter(|part| !part.trim().is_empty()).map(pair);
        pairs.collect::<Option<_>>().map(Self).ok_or_else(|| {
            "must be name:value,name:value. Use a map or JSON if a value holds a comma".into()
        })
    }

    fn from_json(text: &str) -> Result<Self, String> {
        let object: BTreeMap<String, Value> = serde_json::from_str(text)
            .map_err(|error| format!("is not valid JSON, at column {}", error.column()))?;
        let as_text = |(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some((name, text)),
            other => Some((name, other.to_string())),
        };
        Ok(Self(object.into_iter().filter_map(as_text).collect()))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn need(&self, name: &str) -> Result<&str, String> {
        self.get(name).ok_or_else(|| format!("has no {name}"))
    }
}

/// Takes `file:///a`, `file:/a`, `file:a` and a bare path.
fn path(text: &str) -> PathBuf {
    match text.strip_prefix("file://").or(text.strip_prefix("file:")) {
        Some(rest) => percent_decode_str(rest).decode_utf8_lossy().as_ref().into(),
        None => text.into(),
    }
}

fn token(text: &str) -> Result<Source, String> {
    if text.starts_with('{') {
        let params = Params::parse(text)?;
        return match params.get("file") {
            Some(file) => Ok(Source::File(path(file))),
            None => Ok(Source::Text(Secret::new(params.need("token")?.trim()))),
        };
    }
    if text.starts_with("file:") {
        return Ok(Source::File(path(text)));
    }
    match text.strip_prefix("token:").unwrap_or(text).trim() {
        "" => Err("must be token:TOKEN or file:///PATH".into()),
        token => Ok(Source::Text(Secret::new(token))),
    }
}

fn basic(text: &str) -> Result<Auth, String> {
    let params = Params::parse(text)?;
    let user = params.get("username").map_or_else(|| params.need("userId"), Ok)?;
    let password = Secret::new(params.need("password")?);
    hide_basic_login(user, &password);
    Ok(Auth::Basic { user: user.into(), password })
}

fn pem_identity(text: &str) -> Result<Identity, String> {
    let params = Params::parse(text)?;
    let file = |name| params.need(name).map(path).map(Store::file);
    Ok(Identity {
        certificates: file("tlsCertFile")?,
        key: file("tlsKeyFile")?,
        key_password: None,
    })
}

fn store_identity(text: &str) -> Result<Identity, String> {
    let params = Params::parse(text)?;
    let password = params.get("keyStorePassword").map(Secret::new);
    let store = Store::File { path: path(params.need("keyStorePath")?), password };
    Ok(Identity { certificates: store.clone(), key: store, key_password: None })
}

impl OAuth {
    fn new(text: &str) -> Result<Self, String> {
        let params = Params::parse(text)?;
        if params.get("type").is_some_and(|flow| flow != "client_credentials") {
            return Err("its type must be client_credentials".into());
        }
        let issuer =
            http_url(params.need("issuerUrl")?).map_err(|why| format!("its issuerUrl {why}"))?;
        let key = params.need("privateKey")?;
        let key = match key.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
            Some((kind, data)) if kind.ends_with(";base64") => {
                let json = base64_simd::STANDARD
                    .decode_to_vec(data)
                    .map_err(|_| "its privateKey is not base64")?;
                Source::Text(Secret::new(String::from_utf8_lossy(&json)))
            }
            Some((_, json)) if json.starts_with('%') => {
                Source::Text(Secret::new(percent_decode_str(json).decode_utf8_lossy()))
            }
            Some((_, json)) => Source::Text(Secret::new(json)),
            None if key.starts_with('{') => Source::Text(Secret::new(key)),
            None if key.starts_with("data:") => return Err("its privateKey has no comma".into()),
            None => Source::File(path(key)),
        };
        let trust = params.get("trustCertsFilePath").map(path).map(Store::file);
        Ok(Self {
            issuer: TokenEndpoint::OfIssuer(issuer),
            key,
            scope: params.get("scope").map(String::from),
            audience: params.get("audience").map(String::from),
            tls: Tls { trust, ..Tls::default() },
            client: Mutex::default(),
        })
    }

    /// The same client, and so the same token, until the key changes.
    fn client(&self) -> Result<OAuthClient, AccessError> {
        let invalid = |why| AccessError::Refused(format!("Pulsar's OAuth2 privateKey {why}"));
        let key = Params::from_json(self.key.read()?.expose()).map_err(invalid)?;
        let settings = OAuthSettings {
            endpoint: self.issuer.clone(),
            client_id: key.need("client_id").map_err(invalid)?.into(),
            client_secret: Secret::new(key.need("client_secret").map_err(invalid)?),
            authentication: ClientAuthentication::Form,
            scope: self.scope.clone(),
            audience: self.audience.clone(),
            tls: self.tls.clone(),
        };
        let mut client = self.client.lock();
        client.take_if(|client| *client.settings() != settings);
        Ok(client.get_or_insert_with(|| OAuthClient::new(settings)).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn login(plugin: &str, params: &str) -> (String, String) {
        let (auth, _) = Auth::new(Some(plugin), Some(params)).unwrap();
        let Credentials { method, data } = auth.credentials().await.unwrap().unwrap();
        (method, String::from_utf8(data).unwrap())
    }

    #[tokio::test]
    async fn every_form_of_parameters_is_read() {
        let file = tempfile::NamedTempFile::with_prefix("a b").unwrap();
        std::fs::write(&file, "\u{feff}a.b.c\r\n").unwrap();
        let url = url::Url::from_file_path(&file).unwrap();
        let plugin = "org.apache.pulsar.client.impl.auth.AuthenticationToken";
        for params in ["token:a.b.c", "a.b.c", r#"{"token":"a.b.c"}"#, url.as_str()] {
            assert_eq!(login(plugin, params).await, ("token".into(), "a.b.c".into()), "{params}");
        }
        for params in ["userId:al,password:p:w", r#"{"userId":"al","password":"p:w"}"#] {
            assert_eq!(login("basic", params).await, ("basic".into(), "al:p:w".into()));
        }
    }

    #[test]
    fn errors_repeat_no_parameter() {
        for plugin in ["basic", "tls", "AuthenticationKeyStoreTls", "oauth2", "athenz"] {
            for params in ["hunter2", "{\"password\":hunter2}", "password:hunter2"] {
                let finding = Auth::new(Some(plugin), Some(params)).unwrap_err();
                assert!(!finding.message.contains("hunter2"));
            }
        }
    }
}
