//! The keys that say where messages go, and how they are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;

use super::{Scope, report_finding};
use crate::config::keys::{self, BatchBuilder, File, Policy};
use crate::config::report::ProblemReport;
use crate::config::units::{parse_boolean, parse_size, parse_whole};
use crate::config::{CreateTopic, OrKafka, ProducerSettings};
use crate::model::{Batching, ErrorPolicy, Guarantee, Retention, TopicName, TopicTemplate, Topics};
use crate::pulsar::settings::{PulsarOptions, PulsarSettings};
use crate::security::Finding;
use crate::wire::Compression;

pub const MAX_NEW_PARTITIONS: u32 = 10_000;

pub fn settings(
    options: &PulsarOptions,
    allows_clear_login: bool,
    report: &mut ProblemReport,
) -> Option<PulsarSettings> {
    let (settings, mut findings) = match PulsarSettings::new(options) {
        Ok(settings) => (Some(settings), Vec::new()),
        Err(findings) => (None, findings),
    };
    if let Some(settings) = &settings {
        if !settings.tls.verify_certificate {
            let message = "any server can pose as the broker. Set tlsTrustCertsFilePath instead";
            findings.push(Finding::warning("tlsAllowInsecureConnection", message));
        }
        findings.extend(settings.tls.host_name_warning("tlsHostnameVerificationEnable"));
        if !allows_clear_login {
            findings.extend(settings.clear_text_findings(options));
        }
    }
    for finding in findings {
        report_finding(&format!("pulsar/{}", finding.property), finding, report);
    }
    settings
}

pub fn target(file: &File, scope: Scope, report: &mut ProblemReport) -> Option<TopicTemplate> {
    let what = "the Pulsar topic to write, here or with --destination-topic-name";
    let name = report.require("topicName", file.topic_name.as_deref(), what)?;
    report.check("topicName", template(name, scope.patterns[0], scope))
}

pub fn error_policy(
    file: &File,
    target: Option<&TopicTemplate>,
    scope: Scope,
    report: &mut ProblemReport,
) -> Option<ErrorPolicy> {
    const PATH: &str = "errors/deadLetterTopic";
    warn_of_idle_keys(&file.errors, report);
    let policy = match (file.errors.policy, &file.errors.dead_letter_topic) {
        (Policy::Stop, _) => ErrorPolicy::Stop,
        (Policy::Pause, _) => ErrorPolicy::Pause,
        (Policy::Skip, _) => ErrorPolicy::Skip,
        (Policy::DeadLetter, None) => {
            return Some(ErrorPolicy::DeadLetter(target?.with_suffix("-dlq")));
        }
        (Policy::DeadLetter, Some(name)) => {
            let letters = report.check(PATH, template(name, scope.patterns[1], scope))?;
            if target.is_some_and(|target| is_same_topic(target, &letters, scope.topics)) {
                report.error(PATH, "is the target itself. Name another topic");
            }
            return Some(ErrorPolicy::DeadLetter(letters));
        }
    };
    Some(policy)
}

pub fn warn_of_idle_keys(errors: &keys::Errors, report: &mut ProblemReport) {
    if errors.max_consecutive.is_some() && matches!(errors.policy, Policy::Stop | Policy::Pause) {
        let why = "has no effect unless `errors.policy` is `skip` or `dead-letter`";
        report.warning("errors/maxConsecutive", why);
    }
    let writes_letters = matches!(errors.policy, Policy::DeadLetter);
    if errors.dead_letter_topic.is_some() && !writes_letters && !report.is_faulty("errors/policy") {
        report.warning(
            "errors/deadLetterTopic",
            "has no effect unless `errors.policy` is `dead-letter`",
        );
    }
}

/// Whether two templates are equal, or meet for the Kafka topics that the file names.
fn is_same_topic(a: &TopicTemplate, b: &TopicTemplate, topics: Option<&Topics>) -> bool {
    let expanded = |template: &TopicTemplate| -> BTreeSet<TopicName> {
        let Some(Topics::Named(names)) = topics else {
            return template.text.parse().into_iter().collect();
        };
        names.iter().filter_map(|name| template.expand(name).ok()).collect()
    };
    !expanded(a).is_disjoint(&expanded(b))
}

fn template(text: &str, pattern: Option<&Regex>, scope: Scope) -> Result<TopicTemplate, String> {
    let sample = text.replace("{topic}", "topic").replace("{1}", "1");
    if sample.contains(['{', '}']) {
        return Err(format!("{text:?} has an unknown placeholder. There are {{topic}} and {{1}}"));
    }
    if text.contains("{1}") && scope.topics.is_some() && pattern.is_none() {
        return Err("{1} needs a `topicPattern` with a group in brackets".into());
    }
    if !sample.parse::<TopicName>()?.persistent && scope.guarantee != Guarantee::AtMostOnce {
        return Err(
            "a non-persistent topic drops what no consumer is there to take, so it can keep \
                    no guarantee but ATMOST_ONCE. Use a persistent topic, or set \
                    `processingGuarantees: ATMOST_ONCE`"
                .into(),
        );
    }
    Ok(TopicTemplate::new(text, pattern))
}

pub fn producer(file: &File, name: &str) -> ProducerSettings {
    let keys = &file.producer_config;
    let pending = [keys.max_pending_messages_across_partitions, keys.max_pending_messages];
    let properties = [
        ("application", "pulsar-source".to_owned()),
        ("id", format!("{}/{}/{name}", file.tenant, file.namespace)),
        ("instance_id", "0".to_owned()),
        ("instance_hostname", gethostname::gethostname().to_string_lossy().into()),
    ];
    // A table's topic is meant to be compacted, which Pulsar 4.0 and 4.1 can fail to do when its
    // batches are compressed.
    let usual = if file.is_table() { Compression::None } else { Compression::Lz4 };
    let named = |codec: keys::Compression| Compression::from_str_name(codec.into());
    ProducerSettings {
        compression: keys.compression_type.and_then(named).unwrap_or(usual),
        is_compression_chosen: keys.compression_type.is_some(),
        batching: batching(file),
        chunking: keys.chunking_enabled,
        initial_subscription: keys.initial_subscription_name.clone(),
        max_pending_messages: pending.into_iter().find(|cap| *cap > 0).map(|cap| cap as usize),
        properties: BTreeMap::from(properties.map(|(name, value)| (name.to_owned(), value))),
    }
}

fn batching(file: &File) -> Option<Batching> {
    let keys = &file.producer_config.batching_config;
    let builder = keys.batch_builder.or(file.batch_builder).or(file.producer_config.batch_builder);
    let positive = |number: i32| usize::try_from(number).ok().filter(|number| *number > 0);
    let default = Batching::default();
    keys.enabled.then(|| Batching {
        max_delay: positive(keys.batching_max_publish_delay_ms)
            .map_or(default.max_delay, |delay| Duration::from_millis(delay as u64)),
        max_messages: positive(keys.batching_max_messages),
        max_bytes: positive(keys.batching_max_bytes),
        key_based: builder.map(|builder| builder == BatchBuilder::KeyBased),
    })
}

pub fn create_topic(file: &File, report: &mut ProblemReport) -> Option<CreateTopic> {
    let keys = file.create_topic.as_ref()?;
    let partitions = report.check("createTopic/partitions", new_partitions(&keys.partitions));
    let retention = keys.retention.as_ref().and_then(|keys| retention(keys, report));
    let compaction = keys.compaction.as_deref().map(compaction).transpose();
    let compaction = report.check("createTopic/compaction", compaction)?;
    let schema_compatibility = keys.schema_compatibility.map(|rule| rule.to_string());
    Some(CreateTopic { partitions: partitions?, retention, compaction, schema_compatibility })
}

fn is_kafka(text: &str) -> bool {
    text.eq_ignore_ascii_case("kafka")
}

fn new_partitions(text: &str) -> Result<OrKafka<u32>, String> {
    match parse_whole(text).and_then(|count| count.try_into().ok()) {
        Some(count @ 0..=MAX_NEW_PARTITIONS) => Ok(OrKafka::Given(count)),
        _ if is_kafka(text) => Ok(OrKafka::AsInKafka),
        _ => {
            Err(format!("{text:?} is neither `kafka` nor a number from 0 to {MAX_NEW_PARTITIONS}"))
        }
    }
}

fn compaction(text: &str) -> Result<OrKafka<bool>, String> {
    let choice = parse_boolean(text).map(OrKafka::Given);
    let choice = choice.or(is_kafka(text).then_some(OrKafka::AsInKafka));
    choice.ok_or_else(|| format!("{text:?} is not `kafka`, true or false"))
}

pub fn retention(keys: &keys::Retention, report: &mut ProblemReport) -> Option<OrKafka<Retention>> {
    if keys.time.as_deref().is_some_and(is_kafka) {
        if !keys.size.as_deref().is_none_or(is_kafka) {
            report.error("createTopic/retention/size", "`kafka` gives the size too. Remove one");
        }
        return Some(OrKafka::AsInKafka);
    }
    let minutes = limit(keys.time.as_deref(), |text| {
        let time = humantime::parse_duration(text);
        let time =
            time.map_err(|_| format!("{text:?} is not a time such as 90m, 7d or infinite"))?;
        Ok(time.as_secs().div_ceil(60))
    });
    let megabytes = limit(keys.size.as_deref(), |text| Ok(parse_size(text)?.div_ceil(1 << 20)));
    let minutes = report.check("createTopic/retention/time", minutes);
    let megabytes = report.check("createTopic/retention/size", megabytes);
    Some(OrKafka::Given(Retention { minutes: minutes?, megabytes: megabytes? }))
}

fn limit(text: Option<&str>, parse: fn(&str) -> Result<u64, String>) -> Result<i64, String> {
    match text {
        None | Some("-1") => Ok(-1),
        Some(text) if text.eq_ignore_ascii_case("infinite") => Ok(-1),
        Some(text) => match i32::try_from(parse(text)?) {
            Ok(0) => Err("must be above 0. To keep nothing, leave `retention` out and set \
                          `keepMessages: false`"
                .into()),
            Ok(amount) => Ok(amount.into()),
            Err(_) => Err("is more than Pulsar can count. Write `infinite`".into()),
        },
    }
}
