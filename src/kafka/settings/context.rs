//! What librdkafka calls back: logs and errors.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tracing::{debug, info, warn};

use super::kerberos::KDC_IS_DOWN;
use super::login::Grant;
use super::{Bearer, Login};
use crate::security::{AccessError, is_tls_refusal, redact, tls_reason};

/// How late librdkafka may report a login that it tried with a token that had ended.
const REPORT_DELAY: Duration = Duration::from_secs(5);

/// The next connection will do: the name of a role's session has changed, MSK limits the rate of
/// logins, or Kerberos is down.
const PASSING_LOGIN_FAILURES: [&str; 3] =
    ["Cannot change principals", "Too many connects", KDC_IS_DOWN];

/// Clones share what has been seen. librdkafka calls back only while its client is polled.
#[derive(Clone)]
pub struct Context<T = ()> {
    /// What a consumer or a producer keeps for its own callbacks.
    pub own: T,
    servers: Arc<str>,
    /// If it must be renewed.
    login: Option<Login>,
    seen: Arc<Mutex<Seen>>,
}

pub trait OnError: Send + Sync {
    fn on_error(&self, _: &KafkaError, _reason: &str) {}
}

impl OnError for () {}

#[derive(Default)]
struct Seen {
    refusal: Option<String>,
    last_error: Option<String>,
    /// Of the token that librdkafka holds.
    token_expires: Option<SystemTime>,
    /// When a token last ended a time without a valid one.
    lapse_ended: Option<SystemTime>,
}

impl Seen {
    fn has_lapsed(&self, now: SystemTime) -> bool {
        self.token_expires.is_none_or(|end| end <= now)
    }
}

impl<T: Default> Context<T> {
    pub(super) fn new(servers: &str, login: Option<Login>) -> Self {
        let login = login.filter(Login::is_renewed);
        Self { own: T::default(), servers: servers.into(), login, seen: Arc::default() }
    }

    /// A context that shares what this one has seen, if the login must be renewed.
    pub fn for_renewal(&self) -> Option<Context> {
        let (servers, login, seen) = (self.servers.clone(), self.login.clone(), self.seen.clone());
        login.is_some().then_some(Context { own: (), servers, login, seen })
    }

    /// A refused login, certificate or right, as one line. It is the caller's to report.
    pub fn take_refusal(&self) -> Option<String> {
        self.seen.lock().refusal.take()
    }

    /// Why the servers may be silent. The caller names them.
    pub fn last_error(&self) -> Option<String> {
        self.seen.lock().last_error.clone()
    }

    /// Blocks while the issuer is asked. A failure is noted.
    pub fn renew(&self) -> Option<Grant> {
        let grant = self.login.as_ref()?.renew().and_then(|grant| self.accept(grant));
        grant.inspect_err(|error| self.note(error)).ok()
    }

    fn accept(&self, token: Grant) -> Result<Grant, AccessError> {
        let (now, mut seen) = (SystemTime::now(), self.seen.lock());
        if token.expires <= now {
            let (servers, end) = (&self.servers, humantime::format_rfc3339_seconds(token.expires));
            return Err(AccessError::Refused(format!(
                "the token for Kafka at {servers} expired at {end}. Renew it, or check the clock"
            )));
        }
        let is_first_try = seen.token_expires.is_none() && seen.last_error.is_none();
        if seen.has_lapsed(now) && !is_first_try {
            seen.lapse_ended = Some(now);
        }
        seen.token_expires = Some(token.expires);
        Ok(token)
    }

    /// While its issuer is down or slow, librdkafka logs in with a token that has ended, or none.
    fn lacks_token(&self) -> bool {
        let (now, seen) = (SystemTime::now(), self.seen.lock());
        self.login.is_some()
            && (seen.has_lapsed(now) || seen.lapse_ended.is_some_and(|at| now < at + REPORT_DELAY))
    }

    pub fn note(&self, error: &AccessError) {
        let mut seen = self.seen.lock();
        let line = error.to_string();
        let cause = line.strip_prefix(&format!("Kafka at {}: ", self.servers)).unwrap_or(&line);
        seen.last_error = Some(cause.into());
        match error {
            AccessError::Refused(line) => seen.refusal = Some(line.clone()),
            AccessError::Unreachable(line) => warn!("{line}"),
        }
    }

    fn classify(&self, code: RDKafkaErrorCode, reason: &str) -> Option<AccessError> {
        use RDKafkaErrorCode as Code;
        // librdkafka writes "sasl_ssl://HOST:PORT/ID: CAUSE (after 3ms in state AUTH_REQ)".
        let reason = redact(reason.rsplit_once(" (after ").map_or(reason, |(start, _)| start));
        let reason = reason.trim_start_matches("GroupCoordinator: ");
        let (server, cause) = reason
            .split_once(": ")
            .filter(|(name, _)| name.contains(['/', ':']) && !name.contains(' '))
            .map_or((&*self.servers, reason), |(name, cause)| {
                let address = name.rsplit("://").next().unwrap_or(name);
                (address.split('/').next().unwrap_or(address), cause)
            });
        let refused =
            |what: &str| AccessError::Refused(format!("Kafka at {server} {what}: {cause}"));
        Some(match code {
            Code::AllBrokersDown | Code::PartitionEOF => return None,
            _ if PASSING_LOGIN_FAILURES.iter().any(|it| cause.contains(it)) => {
                AccessError::Unreachable(format!("Kafka at {server}: {cause}"))
            }
            _ if cause.contains("certificate verify failed") => AccessError::Refused(format!(
                "the certificate of Kafka at {server} is not trusted, or is not for that host \
                 name (certificate verify failed). Check ssl.truststore.location and the address"
            )),
            _ if is_tls_refusal(cause) => AccessError::Refused(format!(
                "Kafka at {server} refused our TLS certificate or settings: {}",
                tls_reason(cause)
            )),
            // Also the answer to a token renewed within a second of the last login.
            _ if cause.contains("not valid in current SASL state") => {
                AccessError::Unreachable(format!(
                    "Kafka at {server}: it expects no login now. If this lasts, check security.protocol"
                ))
            }
            Code::Authentication | Code::SaslAuthenticationFailed if self.lacks_token() => {
                return None;
            }
            // "Local:" marks a link that broke during the login.
            Code::Authentication | Code::SaslAuthenticationFailed if !cause.contains("Local: ") => {
                self.login.iter().for_each(Login::forget);
                let is_iam = matches!(self.login, Some(Login::Bearer(Bearer::Iam(_), _)));
                let hint =
                    ". Check the AWS credentials, the region, and the right kafka-cluster:Connect";
                AccessError::Refused(format!(
                    "{}{}",
                    refused("refused the login"),
                    if is_iam { hint } else { "" }
                ))
            }
            _ if crate::kafka::error::is_denial(code) => refused("denied a right"),
            _ => AccessError::Unreachable(format!("Kafka at {server}: {cause}")),
        })
    }
}

impl<T: Default + OnError> ClientContext for Context<T> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        use RDKafkaLogLevel as Level;
        // CONFWARN is a consumer's property on a producer. The others come again as errors.
        let is_noise =
            matches!(facility, "FAIL" | "COMMITFAIL" | "ERROR" | "OAUTHBEARER" | "CONFWARN");
        // A listener of another protocol only hangs up, which librdkafka raises no error for.
        if facility == "FAIL" && message.contains("Disconnected: connection") {
            let cause = "it closes the connection. If this lasts, check security.protocol";
            self.seen.lock().last_error = Some(cause.into());
        }
        match level {
            // Sent only when the user's `debug` property asks for them.
            Level::Debug => info!(target: "librdkafka", "{facility}: {message}"),
            Level::Notice | Level::Info => debug!(target: "librdkafka", "{facility}: {message}"),
            _ if is_noise => debug!(target: "librdkafka", "{facility}: {message}"),
            _ => warn!(target: "librdkafka", "{facility}: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        debug!(target: "librdkafka", "{error}: {reason}");
        self.own.on_error(&error, reason);
        error
            .rdkafka_error_code()
            .and_then(|it| self.classify(it, reason))
            .inspect(|it| self.note(it));
    }
}
