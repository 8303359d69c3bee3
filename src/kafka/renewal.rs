//! Makes a client, and keeps its token or ticket fresh from a thread of its own. So no thread that
//! copies ever waits for an issuer.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::{ClientConfig, ClientContext};

use super::settings::{Context, KafkaClientSettings, SaslToken};
use super::{Error, ffi};
use crate::model::Backoff;
use crate::security::AccessError;

/// A new client waits this long for its first token, so that a refusal is known at once.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3600)];

/// Renews until it is dropped.
pub struct Renewal {
    slot: Arc<Mutex<Slot>>,
    _stop: Sender<()>,
}

type SetToken = Box<dyn Fn(&SaslToken) + Send>;

#[derive(Default)]
struct Slot {
    token: Option<SaslToken>,
    client: Option<SetToken>,
}

impl Slot {
    fn hand_over(&self) {
        self.token.iter().zip(&self.client).for_each(|(token, set)| set(token));
    }
}

/// `native` leads to librdkafka's client inside it.
pub fn open<T, C>(
    (settings, config): (&KafkaClientSettings, &ClientConfig),
    native: fn(&C) -> &Client<Context<T>>,
) -> Result<(Arc<C>, Option<Renewal>), Error>
where
    T: Default + 'static,
    Context<T>: ClientContext,
    C: FromClientConfigAndContext<Context<T>> + Send + Sync + 'static,
{
    let context = settings.context::<T>();
    let renewal = context.for_renewal().map(Renewal::start);
    let client = config.create_with_context(context);
    let client: Arc<C> =
        Arc::new(client.map_err(|it| Error::unusable_client(settings.bootstrap_servers(), it))?);
    if let Some(renewal) = &renewal {
        let (client, slot) = (client.clone(), &mut *renewal.slot.lock());
        slot.client = Some(Box::new(move |token| {
            if let Err(code) = ffi::set_oauth_token(native(&client), token) {
                let why = format!("Kafka's client cannot use the token: {code}");
                native(&client).context().note(&AccessError::Refused(why));
            }
        }));
        slot.hand_over();
    }
    Ok((client, renewal))
}

impl Renewal {
    fn start(context: Context) -> Self {
        let ((stop, stopped), (tried, first_try)) = (mpsc::channel(), mpsc::channel::<()>());
        let (renewal, span) =
            (Self { slot: Arc::default(), _stop: stop }, tracing::Span::current());
        let slot = renewal.slot.clone();
        std::thread::spawn(move || {
            let (_entered, mut tried, mut retries) = (span.entered(), Some(tried), RETRIES);
            loop {
                let pause = match context.renew() {
                    None => retries.next_delay(),
                    Some(grant) => {
                        let slot = &mut *slot.lock();
                        // Each token makes every connection log in again.
                        if std::mem::replace(&mut slot.token, grant.token) != slot.token {
                            slot.hand_over();
                        }
                        retries = RETRIES;
                        let left = grant.expires.duration_since(SystemTime::now());
                        // An issuer's cache gives a new one from half of its life on.
                        (left.unwrap_or_default() / 5 * 3).clamp(PAUSES[0], PAUSES[1])
                    }
                };
                tried.take();
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        _ = first_try.recv_timeout(FIRST_WAIT);
        renewal
    }
}

impl Drop for Renewal {
    /// The thread may be waiting for the issuer, and must not keep the client.
    fn drop(&mut self) {
        let client = self.slot.lock().client.take();
        drop(client);
    }
}
