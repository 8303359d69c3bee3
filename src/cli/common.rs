//! The flags of every command, and the loading of connectors under them.

use std::path::{Path, PathBuf};

use clap::Args;
use itertools::Itertools;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::{Failure, output};
use crate::config::{Connector, Definition, Flag, FlagValue, Loaded, Loader, SinkConnector};
use crate::model::text::{printable, some_of};
use crate::observe::logs::{self, LogFormat};
use crate::observe::stderr::{self, Queued};

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// A file whose keys lie under those of every connector
    #[arg(long, global = true, value_name = "FILE")]
    pub defaults: Option<PathBuf>,
    /// Replaces pulsar.serviceUrl
    #[arg(long, global = true, value_name = "URL")]
    #[arg(visible_alias = "broker-service-url", alias = "brokerServiceUrl")]
    pulsar_url: Option<String>,
    /// Replaces pulsar.adminUrl
    #[arg(long, global = true, value_name = "URL", alias = "web-service-url")]
    pulsar_admin_url: Option<String>,
    /// Replaces topicName
    #[arg(long, short = 'o', global = true, value_name = "TOPIC", alias = "destinationTopicName")]
    destination_topic_name: Option<String>,
    /// Narrows any command but run to this Kafka topic. May be repeated
    #[arg(long = "topic", global = true, value_name = "KAFKA_TOPIC")]
    pub topics: Vec<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// error, warn, info, debug or trace; or a filter such as info,librdkafka=debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    #[arg(env = "KAFKA2PULSAR_LOG_LEVEL")]
    log_level: String,
    /// How logs are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    #[arg(env = "KAFKA2PULSAR_LOG_FORMAT")]
    log_format: LogFormat,
}

pub fn text_flag(name: &'static str, path: &'static str, value: &Option<String>) -> Option<Flag> {
    Some(Flag { name, path, value: FlagValue::Text(value.clone()?) })
}

impl Common {
    /// A service must outlive a reader of its log that stalls. Other commands wait, and lose no
    /// line.
    pub(super) fn start_logs(&self, is_service: bool) -> Result<Option<Queued>, Failure> {
        let format = self.log_format;
        logs::init(format, &self.log_level)
            .map_err(|cause| Failure::Usage(Some(format!("--log-level: {cause}"))))?;
        Ok(is_service.then(|| logs::never_block(format)).transpose()?)
    }

    pub fn flags(&self) -> Vec<Flag> {
        let flags = [
            text_flag("--pulsar-url", "pulsar/serviceUrl", &self.pulsar_url),
            text_flag("--pulsar-admin-url", "pulsar/adminUrl", &self.pulsar_admin_url),
            text_flag("--destination-topic-name", "topicName", &self.destination_topic_name),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn loader<'a>(&'a self, flags: &'a [Flag]) -> Loader<'a> {
        let environment = &|name: &str| std::env::var(name).ok();
        Loader { defaults: self.defaults.as_deref(), flags, environment }
    }

    pub fn load(&self, paths: &[PathBuf]) -> Loaded {
        self.loader(&self.flags()).load(paths)
    }

    /// The sources and the sinks, unless any file has a mistake. Mistakes and warnings are printed.
    pub(super) fn all(
        &self,
        paths: &[PathBuf],
    ) -> Result<(Vec<Connector>, Vec<SinkConnector>), Failure> {
        let mut loaded = self.accept(self.load(paths))?;
        self.choose(&mut loaded)?;
        Ok((
            loaded.connectors.into_iter().map(|it| it.1).collect(),
            loaded.sinks.into_iter().map(|it| it.1).collect(),
        ))
    }

    /// The sources, for a command that does not apply to sinks.
    pub(super) fn connectors(&self, paths: &[PathBuf]) -> Result<Vec<Connector>, Failure> {
        let (connectors, sinks) = self.all(paths)?;
        let (names, has_sinks) = (some_of(sinks.iter().map(|it| &it.name)), !sinks.is_empty());
        if has_sinks && connectors.is_empty() {
            return Err(Failure::Usage(Some(format!(
                "this command is for sources, and not for sinks: {names}"
            ))));
        } else if has_sinks {
            output::note(format_args!(
                "Leaving out the sinks, which this command is not for: {}",
                printable(&names)
            ));
        }
        Ok(connectors)
    }

    /// Those of [`Self::connectors`] that `--topic` leaves anything.
    pub(super) fn chosen_connectors(&self, paths: &[PathBuf]) -> Result<Vec<Connector>, Failure> {
        Ok(self.connectors(paths)?.into_iter().filter(Connector::has_chosen).collect())
    }

    /// Applies `--topic`, and drops the sinks that it leaves nothing.
    pub(super) fn choose(
        &self,
        Loaded { connectors, sinks, .. }: &mut Loaded,
    ) -> Result<(), Failure> {
        let written = |topic: &String| sinks.iter().any(|(_, it)| it.may_write(topic));
        let unknown = self.topics.iter().find(|topic| {
            !written(topic) && connectors.iter().all(|(_, it)| !it.inputs().includes(topic))
        });
        if let Some(topic) = unknown {
            return Err(format!("--topic {topic}: no file reads a Kafka topic of that name").into());
        }
        let chosen =
            (!self.topics.is_empty()).then(|| Vec::from_iter(self.topics.iter().unique().cloned()));
        connectors.iter_mut().for_each(|(_, it)| it.chosen.clone_from(&chosen));
        sinks.iter_mut().for_each(|(_, it)| it.chosen.clone_from(&chosen));
        sinks.retain(|(_, it)| it.has_chosen());
        Ok(())
    }

    /// The one source or sink of a file.
    pub(super) fn one(&self, path: &Path) -> Result<Definition, Failure> {
        let (connectors, sinks) = self.all(&[path.to_owned()])?;
        let sinks = sinks.into_iter().map(|it| Definition::Sink(it.into()));
        let all = connectors.into_iter().map(|it| Definition::Source(it.into())).chain(sinks);
        all.exactly_one().map_err(|_| {
            Failure::Usage(Some(format!(
                "{} holds several connectors. Name one file",
                path.display()
            )))
        })
    }

    pub(super) fn accept(&self, loaded: Loaded) -> Result<Loaded, Failure> {
        for problem in &loaded.problems {
            match self.log_format {
                LogFormat::Text => stderr::write(format!("{problem}\n")),
                LogFormat::Json if problem.is_error() => tracing::error!("{problem}"),
                LogFormat::Json => tracing::warn!("{problem}"),
            }
        }
        if loaded.has_errors() {
            return Err(Failure::Usage(None));
        }
        Ok(loaded)
    }
}

/// `ask` of each item, in order. Several wait on their servers at once.
pub fn side_by_side<'a, I: Sync, O: Send>(
    items: &'a [I],
    ask: impl Fn(&'a I) -> O + Send + Sync,
) -> Vec<O> {
    match ThreadPoolBuilder::new().num_threads(items.len().clamp(1, 16)).build() {
        Ok(pool) => pool.install(|| items.par_iter().with_max_len(1).map(&ask).collect()),
        Err(_) => items.iter().map(ask).collect(),
    }
}

/// The mirrors of `connectors` that `--topic` leaves anything, and then `sinks`.
pub fn with_mirrors(connectors: &[Connector], sinks: Vec<SinkConnector>) -> Vec<SinkConnector> {
    connectors
        .iter()
        .filter_map(Connector::mirror)
        .filter(SinkConnector::has_chosen)
        .chain(sinks)
        .collect()
}
