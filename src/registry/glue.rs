//! AWS Glue's schema registry: the properties of its deserializers, and its one request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::api::{Outcome, schema_type};
use crate::model::RegisteredSchema;
use crate::model::text::printable;
use crate::security::aws::{Aws, Chain, checked_region};
use crate::security::{
    AccessError, ClearLogin, Finding, Tls, client_behind, http_builder, http_failure, http_url,
    is_outage, read_body, redact,
};

pub const NAME: &str = "AWS Glue's schema registry";
const REGION: &str = "region";
const ENDPOINT: &str = "endpoint";
const PROXY: &str = "proxyUrl";
/// These tune Java's caches, generated classes and writing.
const HARMLESS: [&str; 13] = [
    "avroRecordType",
    "cacheSize",
    "compatibility",
    "compression",
    "dataFormat",
    "description",
    "jacksonDeserializationFeatures",
    "protobufMessageType",
    "registry.name",
    "schemaAutoRegistrationEnabled",
    "schemaName",
    "timeToLiveMillis",
    "userAgentApp",
];
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_MIB: usize = 2;

#[derive(Clone, Debug)]
pub struct Glue {
    aws: Aws,
    endpoint: Option<Url>,
    proxy: Option<Url>,
    /// Otherwise it is asked only about records that look like its own.
    pub is_needed: bool,
}

impl Glue {
    pub fn owns(property: &str) -> bool {
        [REGION, ENDPOINT, PROXY].contains(&property) || HARMLESS.contains(&property)
    }

    /// Gives nothing unless it `is_needed`, or the properties say where it is.
    pub fn from_properties(
        properties: &BTreeMap<String, String>,
        is_needed: bool,
        findings: &mut Vec<Finding>,
    ) -> Option<Self> {
        let get = |name: &str| properties.get(name).map(|it| it.trim()).filter(|it| !it.is_empty());
        let mut url = |name| {
            http_url(get(name)?).map_err(|why| findings.push(Finding::error(name, why))).ok()
        };
        let (endpoint, proxy) = (url(ENDPOINT), url(PROXY));
        let region = get(REGION).map(checked_region).transpose();
        let region = region.map_err(|why| findings.push(Finding::error(REGION, why))).ok()?;
        (is_needed || region.is_some() || endpoint.is_some()).then(|| Self {
            aws: Aws::new(Chain::default(), region),
            endpoint,
            proxy,
            is_needed,
        })
    }

    pub fn clear_text_finding(&self) -> Option<Finding> {
        ClearLogin::over_http(ENDPOINT, NAME, self.endpoint.as_ref()?, false)
    }

    pub async fn fetch(&self, version: Uuid) -> Result<Outcome, AccessError> {
        let reply = match self.ask(version).await? {
            Ok(reply) => reply,
            Err((code, _)) if code == "EntityNotFoundException" => return Ok(Outcome::Missing),
            Err((_, error)) => return Err(error),
        };
        let (Some(text), Some(kind)) =
            (reply["SchemaDefinition"].as_str(), reply["DataFormat"].as_str())
        else {
            return Err(AccessError::Unreachable(format!("{NAME} sent a reply without a schema")));
        };
        let (kind, text, references) = (schema_type(kind), text.into(), Vec::new());
        Ok(Outcome::Found(RegisteredSchema { kind, text, references, opaque_rule: None }))
    }

    /// Whether it takes our credentials. They may have the right to see only some schemas.
    pub async fn ping(&self) -> Result<(), AccessError> {
        match self.ask(Uuid::new_v4()).await? {
            Err((code, error))
                if !matches!(&*code, "EntityNotFoundException" | "AccessDeniedException") =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// The inner error is Glue's answer, with its code.
    async fn ask(
        &self,
        version: Uuid,
    ) -> Result<Result<Value, (String, AccessError)>, AccessError> {
        let url = match &self.endpoint {
            Some(url) => url.to_string(),
            None => self.aws.endpoint("glue").await?,
        };
        let request = hyper::Request::post(url)
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", "AWSGlue.GetSchemaVersion")
            .body(json!({ "SchemaVersionId": version.to_string() }).to_string())
            .map_err(|error| AccessError::Refused(format!("the address of {NAME}: {error}")))?;
        let request = self.aws.sign("glue", request).await?;
        let client = self.client().map_err(AccessError::Refused)?;
        let response = client.execute(request).await.map_err(|it| http_failure(NAME, it))?;
        let status = response.status();
        let body = read_body(NAME, response, MAX_REPLY_MIB).await?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            return Ok(Ok(reply));
        }
        let code =
            reply["__type"].as_str().and_then(|it| it.rsplit('#').next()).unwrap_or_default();
        // Other messages may repeat the signed request, and so its session token.
        let detail = reply["Message"].as_str().or(reply["message"].as_str());
        let detail = detail.filter(|_| code == "AccessDeniedException").unwrap_or_default();
        let said = format!("{code} {detail}");
        let answer = format!("{NAME} answered {status} {:.300}", printable(&redact(said.trim())));
        let is_passing = [
            "",
            "InternalServiceException",
            "ThrottlingException",
            "OperationTimeoutException",
            "ExpiredTokenException",
        ];
        if code.contains("Token") || code.contains("Client") {
            self.aws.forget();
        }
        Ok(Err((
            code.into(),
            match is_outage(status)
                || is_passing.contains(&code) && !matches!(status.as_u16(), 401 | 403 | 407)
            {
                true => AccessError::Unreachable(answer),
                false => AccessError::Refused(format!(
                    "{answer}. Check the AWS credentials, and their right glue:GetSchemaVersion"
                )),
            },
        )))
    }

    fn client(&self) -> Result<reqwest::Client, String> {
        client_behind(http_builder(&Tls::default(), TIMEOUT)?, self.proxy.as_ref())
    }
}
