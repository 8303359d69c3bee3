//! The bridge's own conversion, for callers that can wait for the registry.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Result;
use crate::config::{Connector, CopySettings};
use crate::convert::message::{ConvertError, Converted, Converter};
use crate::model::{BadRecord, ErrorPolicy, Message, Record};
use crate::registry::Registry;

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(30);
/// More than a frame adds to a message.
const FRAME_BYTES: usize = 1024;

pub type UnlessBad<T> = Result<T, BadRecord>;

pub struct Converters<'a> {
    connector: &'a Connector,
    registry: Option<Registry>,
    by_topic: HashMap<String, Converter>,
}

impl<'a> Converters<'a> {
    pub fn new(connector: &'a Connector, registry: Option<Registry>) -> Self {
        Self { connector, registry, by_topic: HashMap::new() }
    }

    pub fn of(&mut self, topic: &str) -> &mut Converter {
        if !self.by_topic.contains_key(topic) {
            self.by_topic
                .insert(topic.into(), self.connector.converter(self.registry.as_ref(), topic));
        }
        self.by_topic.get_mut(topic).expect("just inserted")
    }

    /// What `take` makes of the record's messages, or why it has none.
    pub fn convert<T>(
        &mut self,
        record: &Record,
        mut take: impl FnMut(Converted) -> T,
    ) -> Result<UnlessBad<T>> {
        let converter = self.of(record.topic);
        settled(|| converter.convert(record).map(&mut take))
    }
}

/// The size above which the bridge may have passed over a message, by its error policy.
#[derive(Clone, Copy)]
pub struct SizeLimit(usize);

impl SizeLimit {
    /// `in_pulsar` is the broker's limit.
    pub fn of(settings: &CopySettings, in_pulsar: usize) -> Self {
        let passes_over = matches!(settings.errors, ErrorPolicy::Skip | ErrorPolicy::DeadLetter(_));
        Self(if passes_over && !settings.producer.chunking { in_pulsar } else { usize::MAX })
    }

    /// Compression may have made it fit, so either fate is right.
    pub fn may_bar(self, message: &Message) -> bool {
        let key_and_value =
            message.key.text().map_or(0, str::len) + message.payload.map_or(0, <[u8]>::len);
        FRAME_BYTES + key_and_value + message.properties.size() > self.0
    }
}

/// Repeats `attempt` until the registry has answered.
pub fn settled<T>(mut attempt: impl FnMut() -> Result<T, ConvertError>) -> Result<UnlessBad<T>> {
    let mut since = None;
    loop {
        match attempt() {
            Ok(done) => return Ok(Ok(done)),
            Err(ConvertError::Bad(bad)) => return Ok(Err(bad)),
            Err(ConvertError::Fatal(cause)) => return Err(cause.into()),
            Err(ConvertError::Pending { waiting_for }) => {
                if since.get_or_insert_with(Instant::now).elapsed() > REGISTRY_TIMEOUT {
                    let cause = waiting_for.unwrap_or_else(|| "the schema registry".into());
                    return Err(format!("gave up waiting for {cause}").into());
                }
                std::thread::park_timeout(Duration::from_millis(200));
            }
        }
    }
}
