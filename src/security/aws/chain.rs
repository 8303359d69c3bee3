//! Where credentials are looked for, in the order of AWS's Java clients.

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::{ProvideCredentialDyn, Signer};
use tracing::warn;

use super::Credentials;
use super::host::Host;
use crate::security::AccessError;

type Provider = Box<dyn ProvideCredentialDyn<Credential = Credential>>;

#[derive(Clone, Debug, smart_default::SmartDefault)]
pub struct Chain {
    pub profile: Option<String>,
    pub role: Option<Role>,
    /// The environment, a web identity, the default profile, the container and the instance.
    #[default(true)]
    pub has_defaults: bool,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub arn: String,
    /// Part of the principal, which Kafka does not let a connection change.
    pub session_name: String,
    pub external_id: Option<String>,
    /// Who assumes it, if not the default chain.
    pub keys: Option<Credentials>,
    pub sts_region: Option<String>,
    pub uses_fips: bool,
}

/// Goes on past a source that is refused, as Java does, but not past one that is down: the next
/// would be another principal.
struct Search {
    host: Host,
    refusal: Option<String>,
}

impl Chain {
    pub(super) async fn resolve(&self, region: &str) -> Result<Credentials, AccessError> {
        let mut search = Search { host: Host::new()?, refusal: None };
        if let Some(name) = &self.profile {
            let what = format!("AWS profile {name:?}");
            if let Some(found) = search.ask(&what, profile(Some(name))).await? {
                return Ok(found);
            }
            search.refusal.get_or_insert(format!("{what} has no credentials"));
        }
        if let Some(role) = &self.role {
            let keys = match &role.keys {
                Some(keys) => Some(keys.clone()),
                None => search.defaults().await?,
            };
            let assuming = keys.map(|keys| role.assumed_by(&keys, region, &search.host));
            if let Some(provider) = assuming
                && let Some(found) = search.ask(&format!("AWS role {}", role.arn), provider).await?
            {
                return Ok(found);
            }
        }
        let found = if self.has_defaults { search.defaults().await? } else { None };
        match (found, search.refusal) {
            (Some(found), refusal) => {
                refusal.inspect(|why| warn!("{why}. The default credentials are used instead"));
                Ok(found)
            }
            (None, refusal) => Err(AccessError::Refused(refusal.unwrap_or_else(|| {
                "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_PROFILE, or give the pod, task or instance a role"
                    .into()
            }))),
        }
    }
}

impl Search {
    async fn ask(
        &mut self,
        what: &str,
        source: Provider,
    ) -> Result<Option<Credentials>, AccessError> {
        match self.host.outcome(what, source.provide_credential_dyn(&self.host.context).await) {
            Ok(found) => Ok(found.as_ref().map(Credentials::found)),
            Err(AccessError::Refused(why)) => {
                self.refusal.get_or_insert(why);
                Ok(None)
            }
            Err(AccessError::Unreachable(why)) => {
                let earlier = self.refusal.as_ref().map(|it| format!("{it}. Then "));
                let earlier = earlier.unwrap_or_default();
                Err(AccessError::Unreachable(format!(
                    "{earlier}no credentials came from {what}: {why}"
                )))
            }
        }
    }

    async fn defaults(&mut self) -> Result<Option<Credentials>, AccessError> {
        let sources: [(_, Provider); 5] = [
            ("the environment", Box::new(EnvCredentialProvider::new())),
            ("the web identity", Box::new(AssumeRoleWithWebIdentityCredentialProvider::new())),
            ("the AWS profile", profile(None)),
            ("the container's role", Box::new(ECSCredentialProvider::new())),
            ("the instance's role", Box::new(IMDSv2CredentialProvider::new())),
        ];
        for (what, source) in sources {
            if let Some(found) = self.ask(what, source).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// Its keys, its role, its single sign-on or its process.
fn profile(name: Option<&str>) -> Provider {
    let builder =
        DefaultCredentialProvider::builder().no_env().no_ecs().no_imds().no_web_identity();
    Box::new(name.into_iter().fold(builder, |it, name| it.with_profile(name)).build())
}

impl Role {
    fn assumed_by(&self, keys: &Credentials, region: &str, host: &Host) -> Provider {
        let region = self.sts_region.as_deref().unwrap_or(region);
        let mut source = StaticCredentialProvider::new(&keys.id, keys.secret.expose());
        if let Some(token) = &keys.session {
            source = source.with_session_token(token.expose());
        }
        let signer = Signer::new(host.context.clone(), source, RequestSigner::new("sts", region));
        let mut role = AssumeRoleCredentialProvider::new(self.arn.clone(), signer)
            .with_role_session_name(self.session_name.clone())
            .with_region(region.into())
            .with_regional_sts_endpoint();
        if let Some(id) = &self.external_id {
            role = role.with_external_id(id.clone());
        }
        if self.uses_fips && !region.starts_with("us-gov-") {
            role = role.with_sts_endpoint(format!("https://sts-fips.{region}.amazonaws.com"));
        }
        Box::new(role)
    }
}
