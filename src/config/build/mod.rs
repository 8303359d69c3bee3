//! Well-typed keys to a [`Connector`]: the rules that span keys, and the meaning of each.
//!
//! Every part is built before any failure is acted on, so that all mistakes are reported at once.

mod client;
mod formats;
mod kafka;
mod mirror;
mod pulsar;
mod sink;
mod table;

use std::sync::Arc;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

pub use self::kafka::topic_name as kafka_topic_name;
pub use self::sink::sink;
use super::keys::{self, File};
use super::overrides::overlaid;
use super::problem::Severity;
use super::report::ProblemReport;
use super::units::parse_rate;
use super::{Connector, CopySettings};
use crate::convert::format::Formats;
use crate::model::{Guarantee, Topics};
use crate::security::Finding;
use crate::table::Plan;
use crate::wire::Routing;

/// `file` was read from `strict`.
pub fn connector(
    (file, mut strict): (&File, Value),
    file_stem: Option<&str>,
    report: &mut ProblemReport,
) -> Option<Connector> {
    // A repeated retraction spoils a sum for good.
    let usual = if file.is_table() { Guarantee::EffectivelyOnce } else { Guarantee::AtLeastOnce };
    let guarantee = file.processing_guarantees.unwrap_or(usual);
    let pulsar = pulsar::settings(&file.pulsar, file.allow_clear_login, report);
    let rate_limit = file.rate_limit.as_deref().map(parse_rate).transpose();
    let rate_limit = report.check("rateLimit", rate_limit);
    let configs = file.configs.as_ref();
    let configs = report.require("configs", configs, "bootstrapServers, groupId and topic");
    let topics = configs.and_then(|configs| kafka::topics(configs, report));
    let group_id = configs.and_then(|configs| configs.group_id.as_deref());
    let name = file.name.as_deref().or(file_stem).or(group_id).unwrap_or_default();
    let pattern = topics.as_ref().and_then(with_group);
    let scope = Scope { name, guarantee, topics: topics.as_ref(), patterns: [pattern; 2] };
    let (formats, settings) = copy_settings(file, scope, report);

    let configs = configs?;
    let (digest, settings_hash) = hashes(&mut strict);
    let overrides = overrides((file, strict), scope, report);
    let table = table::settings(file, configs, topics.as_ref(), formats.as_ref(), report);
    let read = formats.iter().chain(overrides.iter().map(|(_, it)| &it.formats));
    let read = read.flat_map(Formats::all).chain(table.iter().flat_map(table::joined_formats));
    let registry = kafka::client_keys(configs).registry(read, file.allow_clear_login, report);
    if file.create_topic.is_some() || overrides.iter().any(|(_, it)| it.create_topic.is_some()) {
        let what = "Pulsar's admin URL, which `createTopic` needs";
        report.require("pulsar/adminUrl", file.pulsar.admin_url.as_ref(), what);
    }
    let source = kafka::source(configs, topics, file.allow_clear_login, report)?;
    let settings = settings?;
    let (read, written) =
        ((&*source.group_id, source.topics.names()), (&settings.formats, settings.metadata));
    let table = table.map(|it| Plan::new(it, read, written, settings.errors.clone()));
    let table = table.map(|plan| plan.with_max_consecutive(settings.max_consecutive));
    let connector = Connector {
        tenant: file.tenant.clone(),
        namespace: file.namespace.clone(),
        name: name.into(),
        parallelism: file.parallelism as usize,
        guarantee,
        source,
        registry,
        pulsar: pulsar?,
        settings,
        overrides,
        keep_messages: file.keep_messages,
        table,
        rate_limit: rate_limit?,
        is_paused: file.paused,
        chosen: None,
        digest,
        settings_hash,
        words: "FILE".into(),
    };
    mirror::check_targets(&connector, report);
    Some(connector)
}

/// See [`Connector::digest`] and [`Connector::settings_hash`].
fn hashes(strict: &mut Value) -> (u128, u32) {
    strict.sort_all_objects();
    (xxhash_rust::xxh3::xxh3_128(strict.to_string().as_bytes()), settings_hash(strict.clone()))
}

/// It is shown, and a hash gives a weak password away, so logins are left out.
fn settings_hash(mut strict: Value) -> u32 {
    fn drop_logins(value: &mut Value) {
        const SIGNS: [&str; 10] = [
            "auth",
            "credential",
            "jaas",
            "password",
            "request.header",
            "sasl",
            "secret",
            "ssl",
            "tls",
            "token",
        ];
        let Value::Object(keys) = value else { return };
        keys.retain(|key, value| {
            let has_user = value.as_str().is_some_and(|it| it.contains('@'));
            !has_user && !SIGNS.iter().any(|sign| key.to_lowercase().contains(sign))
        });
        keys.values_mut().for_each(drop_logins);
    }
    drop_logins(&mut strict);
    xxhash_rust::xxh3::xxh3_64(strict.to_string().as_bytes()) as u32
}

/// What one set of [`CopySettings`] is for.
#[derive(Clone, Copy)]
struct Scope<'a> {
    /// The connector's.
    name: &'a str,
    guarantee: Guarantee,
    /// `None` if they have a mistake.
    topics: Option<&'a Topics>,
    /// What gives `{1}` in `topicName`, and in `deadLetterTopic`.
    patterns: [Option<&'a Regex>; 2],
}

fn with_group(topics: &Topics) -> Option<&Regex> {
    let Topics::Pattern(pattern) = topics else { return None };
    Some(&pattern.included).filter(|it| it.captures_len() > 1)
}

/// The formats come apart too, as further keys are checked against them.
fn copy_settings(
    file: &File,
    scope: Scope,
    report: &mut ProblemReport,
) -> (Option<Formats>, Option<Arc<CopySettings>>) {
    let create_topic = pulsar::create_topic(file, report);
    let target = pulsar::target(file, scope, report);
    let errors = pulsar::error_policy(file, target.as_ref(), scope, report);
    let Some(configs) = &file.configs else { return (None, None) };
    let formats = formats::formats(file, configs, report);
    let metadata = formats::metadata(&configs.topic_configs, report);
    let echoes = mirror::echoes(file, (formats.as_ref(), metadata), report);
    let routing = match configs.topic_configs.routing {
        keys::Routing::Key => Routing::Key(configs.topic_configs.key_hash),
        keys::Routing::Partition => Routing::Partition,
    };
    let settings = formats.clone().zip(target).zip(errors).map(|((formats, target), errors)| {
        let producer = pulsar::producer(file, scope.name);
        let max_consecutive = file.errors.max_consecutive;
        CopySettings {
            formats,
            metadata,
            target,
            routing,
            producer,
            create_topic,
            errors,
            max_consecutive,
            echoes,
        }
        .into()
    });
    (formats, settings)
}

fn overrides(
    (file, mut strict): (&File, Value),
    of_file: Scope,
    report: &mut ProblemReport,
) -> Vec<(Topics, Arc<CopySettings>)> {
    if file.is_table() && !file.overrides.is_empty() {
        report.error("overrides", "a changelog or join has one target, and takes no overrides");
        return Vec::new();
    }
    let entries = strict.as_object_mut().and_then(|keys| keys.shift_remove("overrides"));
    let entries = entries.iter().filter_map(Value::as_array).flatten();
    let mut earlier = Vec::<Topics>::new();
    let build = |(index, (keys, entry)): (usize, (&keys::Override, &Value))| {
        report.within(&format!("overrides/{index}"), |report| {
            let topics = kafka::overridden_topics(keys, of_file.topics, report);
            let mut names = topics.iter().flat_map(Topics::names);
            if let Some(name) = names.find(|name| earlier.iter().any(|it| it.includes(name))) {
                let why = format!(
                    "an earlier entry matches `{name}`, and only the first applies. Merge them"
                );
                report.warning("topics", why);
            }
            earlier.extend(topics.clone());
            let own = topics.as_ref().and_then(with_group);
            let patterns = ["/topicName", "/errors/deadLetterTopic"]
                .map(|path| entry.pointer(path).and(own).or(of_file.patterns[0]));
            let scope = Scope { topics: of_file.topics.and(topics.as_ref()), patterns, ..of_file };
            let file = File::deserialize(overlaid(&strict, entry)).map_err(|it| it.to_string());
            let (_, settings) = copy_settings(&report.check("configs", file)?, scope, report);
            topics.zip(settings)
        })
    };
    file.overrides.iter().zip(entries).enumerate().filter_map(build).collect()
}

fn report_finding(path: &str, finding: Finding, report: &mut ProblemReport) {
    if !report.is_faulty(path) {
        let severity = if finding.is_error { Severity::Error } else { Severity::Warning };
        report.add(severity, path, finding.message);
    }
}
