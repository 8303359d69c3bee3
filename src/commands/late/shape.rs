//! How one target takes a late copy: converted as a run would, marked, and sized.

use std::sync::Arc;

use crate::commands::Result;
use crate::commands::convert::{Converters, UnlessBad};
use crate::commands::servers::Servers;
use crate::config::{Connector, CopySettings};
use crate::convert::message::{Converted, property};
use crate::model::{BadRecord, Message, Messages, Properties, Record, Schema, TopicName};
use crate::pulsar::admin::is_known_compacted;
use crate::wire::{Compression, Compressor, Single};

pub struct Shaper<'a> {
    connector: &'a Connector,
    converters: Converters<'a>,
    latest_schema: Option<Arc<Schema>>,
    limits: Limits,
    command: &'static str,
}

#[derive(Clone, Copy)]
struct Limits {
    frame_bytes: usize,
    is_compacted: bool,
}

impl<'a> Shaper<'a> {
    pub fn new(
        (connector, servers): (&'a Connector, &Servers),
        target: &TopicName,
        command: &'static str,
    ) -> Result<Self> {
        let name_bytes = super::producer_name(connector).len();
        let is_compacted = is_known_compacted(&connector.pulsar, target, None);
        let limits = Limits {
            frame_bytes: servers.pulsar.max_message_bytes()?.saturating_sub(name_bytes),
            is_compacted: is_compacted.map_err(|error| error.to_string())?,
        };
        let latest_schema = servers.pulsar.schema(target, None)?.map(Arc::new);
        let converters = Converters::new(connector, servers.registry.clone());
        Ok(Self { connector, converters, latest_schema, limits, command })
    }

    /// Shows `take` each message of the record, with its line and the codec under which it fits.
    pub fn shape(
        &mut self,
        record: &Record,
        mut take: impl FnMut(u32, &Message, Compression) -> Result<()>,
    ) -> Result<UnlessBad<()>> {
        if let Some(latest) = self.latest_schema.as_ref().filter(|_| record.value.is_none()) {
            self.converters.of(record.topic).resume_from(latest);
        }
        let (settings, mut properties) =
            (self.connector.settings_of(record.topic), Properties::default());
        let Self { limits, command, .. } = *self;
        let each_line = |mut messages: Converted| {
            for line in 0..messages.len() {
                let message = messages.get(line);
                properties.clone_from(message.properties);
                properties.push(property::LATE, command);
                let message = Message { properties: &properties, ..message };
                match limits.codec_for(&message, settings) {
                    Ok(codec) => take(line as u32, &message, codec)?,
                    Err(bad) => return Ok(Err(bad)),
                }
            }
            Ok(Ok(()))
        };
        self.converters.convert(record, each_line)?.unwrap_or_else(|bad| Ok(Err(bad)))
    }
}

impl Limits {
    /// Late copies are few, so one is compressed only to make it fit.
    fn codec_for(self, message: &Message, settings: &CopySettings) -> UnlessBad<Compression> {
        if self.is_compacted && message.looks_like_tombstone() {
            let cause = "its value is empty, and compaction would take it for a tombstone";
            return Err(BadRecord::new("empty_value", cause));
        }
        let producer = &settings.producer;
        let may_compress = !self.is_compacted || producer.is_compression_chosen;
        let fits = |codec: &Compression| {
            Single::new(message, &mut Compressor::new(*codec))
                .fits(self.frame_bytes, producer.chunking)
        };
        let mut codecs =
            [Compression::None].into_iter().chain(may_compress.then_some(producer.compression));
        codecs.find(fits).ok_or_else(|| {
            let cause = format!(
                "its message is over Pulsar's limit of {} bytes. Set producerConfig.chunkingEnabled, \
                 or raise Pulsar's maxMessageSize",
                self.frame_bytes
            );
            BadRecord::new("too_large", cause)
        })
    }
}
