//! Amazon MSK's IAM login, from the settings of its Java library.

use regex::Regex;

use super::login::JAAS;
use super::{Properties, get};
use crate::security::aws::{Aws, Chain, Credentials, Role, checked_region};
use crate::security::{Finding, Jaas};

/// These tune Java's retries and logs.
const HARMLESS: [&str; 3] = ["awsMaxRetries", "awsMaxBackOffTimeMs", "awsDebugCreds"];

pub fn is_meant(properties: &Properties) -> bool {
    let names_it = |value: &str| {
        value.trim().eq_ignore_ascii_case("AWS_MSK_IAM")
            || ["IAMLoginModule", "IAMOAuthBearerLogin"].iter().any(|it| value.contains(it))
    };
    properties.iter().any(|(name, value)| name.starts_with("sasl.") && names_it(value))
}

pub fn from_java(jaas: Option<&Jaas>, properties: &Properties) -> Result<Aws, Finding> {
    let error = |message: String| Finding::error(JAAS, message);
    let mut options: Vec<_> = jaas.into_iter().flat_map(Jaas::options).collect();
    options.retain(|(name, value)| {
        !HARMLESS.contains(name)
            && (!value.is_empty() || matches!(*name, "awsRoleArn" | "awsProfileName"))
    });
    let mut take = |name: &str| {
        options.iter().position(|it| it.0 == name).map(|place| options.remove(place).1)
    };
    let is_true = |text: &str| text.eq_ignore_ascii_case("true");
    let keys = match (
        take("awsRoleAccessKeyId"),
        take("awsRoleSecretAccessKey"),
        take("awsRoleSessionToken"),
    ) {
        (Some(id), Some(secret), session) => Some(Credentials::new(id, secret, session)),
        (None, None, None) => None,
        _ => return Err(error("give both awsRoleAccessKeyId and awsRoleSecretAccessKey".into())),
    };
    let role = Role {
        arn: take("awsRoleArn").unwrap_or_default().into(),
        session_name: take("awsRoleSessionName").unwrap_or("aws-msk-iam-auth").into(),
        external_id: take("awsRoleExternalId").map(Into::into),
        keys,
        sts_region: take("awsStsRegion")
            .filter(|it| *it != "aws-global")
            .map(checked_region)
            .transpose()
            .map_err(error)?,
        uses_fips: take("awsShouldUseFips").is_some_and(is_true),
    };
    if role.arn.is_empty()
        && (role.keys.is_some() || jaas.is_some_and(|it| it.option("awsRoleArn").is_some()))
    {
        return Err(error("a role needs its ARN in awsRoleArn".into()));
    }
    let chain = Chain {
        profile: take("awsProfileName").map(Into::into),
        role: Some(role).filter(|it| !it.arn.is_empty()),
        has_defaults: take("awsAddDefaultProviders").is_none_or(is_true),
    };
    match options.iter().find(|(name, _)| name.to_lowercase().starts_with("aws")) {
        Some(("awsMskRegionProvider", _)) => Err(error(
            "awsMskRegionProvider is Java code, which cannot run here. Set AWS_REGION".into(),
        )),
        // Past a misspelt role or profile, the login would be somebody else's.
        Some((name, _)) => Err(error(format!("{name} is not an option of MSK's IAM login"))),
        None => Ok(Aws::new(chain, get(properties, "bootstrap.servers").and_then(region_in))),
    }
}

fn region_in(hosts: &str) -> Option<String> {
    let region =
        r"\.([a-z]{2,4}(?:-gov|-iso[a-z]?|-de)?-(?:central|(?:north|south)?(?:east|west)?)-\d)\.";
    let region = Regex::new(region).expect("the pattern is valid");
    Some(region.captures_iter(&hosts.to_lowercase()).last()?[1].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brokers_name_gives_its_region() {
        for (host, region) in [
            ("b-1.shop.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            (
                "boot-x.c1.kafka-serverless.ap-southeast-2.amazonaws.com:9098",
                Some("ap-southeast-2"),
            ),
            ("b-1.us-east-1.x.kafka.us-gov-west-1.amazonaws.com:9098", Some("us-gov-west-1")),
            ("b-2.x.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("kafka.eu-prod-1.example.com:9098", None),
        ] {
            assert_eq!(region_in(host).as_deref(), region);
        }
    }
}
