//! AWS's credentials, and what is signed with them.

mod chain;
mod host;
mod msk;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqsign_aws_v4::{Credential, IMDSv2RegionProvider, RequestSigner, SharedConfig};
use reqsign_core::SignRequest;
use tokio::sync::OnceCell;

pub use self::chain::{Chain, Role};
use self::host::Host;
use super::expiring::{Expires, Expiring};
use super::{AccessError, Secret, redact};

/// For keys that do not say when they end. Their file may be written anew.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// Those of a session do end, and may be replaced only just before.
const ASSUMED_SESSION: Duration = Duration::from_secs(60);

/// Clones share one set of credentials.
#[derive(Clone, Debug)]
pub struct Aws(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    chain: Chain,
    region: OnceCell<String>,
    credentials: Expiring<Credentials>,
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub id: String,
    pub secret: Secret,
    pub session: Option<Secret>,
    pub expires: SystemTime,
}

impl Expires for Credentials {
    fn expires(&self) -> SystemTime {
        self.expires
    }
}

impl Credentials {
    pub fn new(id: &str, secret: &str, session: Option<&str>) -> Self {
        let (secret, session) = (Secret::new(secret), session.map(Secret::new));
        let life = if session.is_some() { ASSUMED_SESSION } else { ASSUMED_LIFETIME };
        Self { id: id.into(), secret, session, expires: SystemTime::now() + life }
    }

    fn found(found: &Credential) -> Self {
        let session = found.session_token.as_deref();
        let new = Self::new(&found.access_key_id, &found.secret_access_key, session);
        Self { expires: found.expires_in.map_or(new.expires, |it| it.as_system_time()), ..new }
    }

    fn exposed(&self) -> Credential {
        Credential {
            access_key_id: self.id.clone(),
            secret_access_key: self.secret.expose().into(),
            session_token: self.session.as_ref().map(|it| it.expose().into()),
            expires_in: None,
        }
    }
}

impl Aws {
    /// Without a `region`, the environment, the profile or the instance gives it.
    pub fn new(chain: Chain, region: Option<String>) -> Self {
        let (region, credentials) = (OnceCell::new_with(region), Expiring::default());
        Self(Arc::new(Shared { chain, region, credentials }))
    }

    pub async fn region(&self) -> Result<&str, AccessError> {
        let find = || async {
            let host = Host::new()?;
            let mut config = SharedConfig::new().with_imds(IMDSv2RegionProvider::new());
            if let Some(profile) = &self.0.chain.profile {
                config = config.with_profile(profile);
            }
            let found = host.outcome("AWS's region", config.resolve_region(&host.context).await);
            let lack = "AWS's region is not known. Set AWS_REGION";
            match found {
                Ok(Some(region)) => checked_region(&region).map_err(AccessError::Refused),
                Ok(None) => Err(AccessError::Refused(lack.into())),
                Err(error) => Err(AccessError::Unreachable(format!("{lack} ({error})"))),
            }
        };
        Ok(self.0.region.get_or_try_init(find).await?)
    }

    /// The address of a service's API: `AWS_ENDPOINT_URL` and its kin beat AWS's own.
    pub async fn endpoint(&self, service: &str) -> Result<String, AccessError> {
        let names =
            [format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()), "AWS_ENDPOINT_URL".into()];
        let given = names.iter().find_map(|it| std::env::var(it).ok().filter(|it| !it.is_empty()));
        let region = self.region().await?;
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        Ok(given.unwrap_or_else(|| format!("https://{service}.{region}.amazonaws.com{country}")))
    }

    async fn credentials(&self) -> Result<Credentials, AccessError> {
        self.0.credentials.get(self.0.chain.resolve(self.region().await?)).await
    }

    /// Call it when a server has refused them.
    pub fn forget(&self) {
        self.0.credentials.forget();
    }

    /// Adds the headers of Signature Version 4.
    pub async fn sign(
        &self,
        service: &str,
        request: hyper::Request<String>,
    ) -> Result<reqwest::Request, AccessError> {
        let failed = |why: String| AccessError::Refused(format!("cannot sign: {}", redact(&why)));
        let ((mut head, body), credential) =
            (request.into_parts(), self.credentials().await?.exposed());
        let digest = hex::encode(openssl::sha::sha256(body.as_bytes()));
        head.headers.extend(digest.parse().map(|it| (CONTENT_DIGEST, it)));
        let signer = RequestSigner::new(service, self.region().await?);
        let context = reqsign_core::Context::new().with_crypto(host::Crypto);
        let signed = signer.sign_request(&context, &mut head, Some(&credential), None).await;
        signed.map_err(|error| failed(error.to_string()))?;
        reqwest::Request::try_from(hyper::Request::from_parts(head, body))
            .map_err(|error| failed(error.to_string()))
    }
}

const CONTENT_DIGEST: hyper::header::HeaderName =
    hyper::header::HeaderName::from_static("x-amz-content-sha256");

/// It becomes part of a host's name.
pub fn checked_region(name: &str) -> Result<String, String> {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match name.contains('-') && name.chars().all(is_legal) {
        true => Ok(name.into()),
        false => Err(format!("{name:?} is not a region of AWS, such as eu-west-1")),
    }
}
