//! The token that Amazon MSK takes: a presigned URL, which nobody calls.
//!
//! `reqsign` presigns only with an unsigned payload, which MSK would refuse.

use std::time::{Duration, SystemTime};

use itertools::Itertools;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::sha::sha256;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::host::hmac;
use super::{Aws, Credentials};
use crate::security::{AccessError, Secret, Token};

const LIFETIME: Duration = Duration::from_secs(900);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

impl Aws {
    pub async fn msk_token(&self) -> Result<Token, AccessError> {
        let (credentials, now) = (self.credentials().await?, SystemTime::now());
        let url = presigned(&credentials, self.region().await?, now)
            .map_err(|error| AccessError::Refused(format!("cannot sign for MSK: {error}")))?;
        let url = format!("{url}&User-Agent=kafka2pulsar%2F{}", env!("CARGO_PKG_VERSION"));
        let value = Secret::new(base64_simd::URL_SAFE_NO_PAD.encode_to_string(url));
        Ok(Token { value, expires: credentials.expires.min(now + LIFETIME) })
    }
}

fn presigned(keys: &Credentials, region: &str, now: SystemTime) -> Result<String, ErrorStack> {
    let time = humantime::format_rfc3339_seconds(now).to_string().replace(['-', ':'], "");
    let host = format!("kafka.{region}.amazonaws.com");
    let scope = format!("{}/{region}/kafka-cluster/aws4_request", &time[..8]);
    let (credential, seconds) = (format!("{}/{scope}", keys.id), LIFETIME.as_secs().to_string());
    // In the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some(ALGORITHM)),
        ("X-Amz-Credential", Some(&credential)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some(&seconds)),
        ("X-Amz-Security-Token", keys.session.as_ref().map(Secret::expose)),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let spelt = |(name, value): (&str, Option<&str>)| {
        Some(format!("{name}={}", utf8_percent_encode(value?, ESCAPED)))
    };
    let query = parameters.into_iter().filter_map(spelt).join("&");
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hex::encode(sha256(b"")));
    let signed =
        format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex::encode(sha256(request.as_bytes())));
    let secret = format!("AWS4{}", keys.secret.expose()).into_bytes();
    let signature = scope.split('/').chain([&*signed]).try_fold(secret, |key, text| {
        hmac::<32>(MessageDigest::sha256(), &key, text.as_bytes()).map(Vec::from)
    })?;
    Ok(format!("https://{host}/?{query}&X-Amz-Signature={}", hex::encode(signature)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_as_the_python_signer_of_aws_does() {
        let now = humantime::parse_rfc3339("2026-01-01T00:00:00Z").unwrap();
        let url = presigned(&Credentials::new("AKIDEXAMPLE", "secret", None), "us-east-1", now);
        let signature = "27cec2697b72ab4a56420f3b67584dae0a72343c60fb0f007ef34c8c77ec6895";
        assert!(url.unwrap().ends_with(&format!("&X-Amz-Signature={signature}")));
    }
}
