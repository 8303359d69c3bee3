//! Secrets, key stores, TLS and logins, shared by the clients of Kafka, Pulsar and the registry.

pub mod aws;
mod clear;
mod expiring;
mod http;
mod jaas;
mod jks;
mod loaded;
mod oauth;
mod secret;
mod store;
mod tls;

pub use clear::{ClearLogin, is_loopback};
pub use http::{
    client_behind, http_builder, http_client, http_failure, http_url, is_outage, read_body,
    without_login,
};
pub use jaas::Jaas;
pub use oauth::{ClientAuthentication, OAuthClient, OAuthSettings, Token, TokenEndpoint};
pub use secret::{
    Secret, hide_basic_login, hide_for_good, is_distinctive, read_secret_file, redact,
};
pub use store::Store;
pub use tls::{Identity, Tls, is_tls_refusal, tls_reason};

use crate::model::{ErrorClass, RunError};

/// Something wrong with one property, found without asking any server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub property: String,
    pub is_error: bool,
    pub message: String,
}

impl Finding {
    pub fn error(property: impl Into<String>, message: impl Into<String>) -> Self {
        Self { property: property.into(), is_error: true, message: message.into() }
    }

    pub fn warning(property: impl Into<String>, message: impl Into<String>) -> Self {
        Self { is_error: false, ..Self::error(property, message) }
    }
}

/// Why a server could not be used. The text names the server and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    /// Waiting may cure it.
    #[error("{0}")]
    Unreachable(String),
    /// Somebody has to change a login, a certificate or a right.
    #[error("{0}")]
    Refused(String),
}

impl AccessError {
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Unreachable(_) => ErrorClass::Retry,
            Self::Refused(_) => ErrorClass::Stop,
        }
    }
}

impl From<AccessError> for RunError {
    fn from(error: AccessError) -> Self {
        Self::new(error.class(), error.to_string())
    }
}
