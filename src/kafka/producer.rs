//! What every producer of ours shares: logs, logins, and a way to hear of each record's fate.

use std::error::Error as StdError;

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::Error;
use super::settings::{Context, KafkaClientSettings};

pub trait Receipts: Send + Sync + 'static {
    /// `mark` is the record's `delivery_opaque`.
    fn hear(&self, result: &DeliveryResult<'_>, mark: usize);
}

pub struct Hearing<R> {
    pub base: Context,
    pub receipts: R,
}

/// `config` must have come from `settings`.
pub fn new_producer<R: Receipts>(
    settings: &KafkaClientSettings,
    config: &ClientConfig,
    receipts: R,
) -> Result<BaseProducer<Hearing<R>>, Error> {
    let created = config.create_with_context(Hearing { base: settings.context(), receipts });
    created.map_err(|error| Error::unusable_client(settings.bootstrap_servers(), error))
}

impl<R: Receipts> ProducerContext for Hearing<R> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, mark: usize) {
        self.receipts.hear(result, mark);
    }
}

impl<R: Receipts> ClientContext for Hearing<R> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = Context::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.base.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.base.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn StdError>> {
        self.base.generate_oauth_token(config)
    }
}
