//! A sink's well-typed keys to a [`SinkConnector`].

mod producer;

use itertools::Itertools;
use serde_json::Value;

use super::client::ClientKeys;
use super::kafka::{topic_name, whole_name};
use super::pulsar::{self, MAX_NEW_PARTITIONS};
use crate::config::keys::{
    self, Policy, SinkConfigs, SinkFile, SinkGuarantee, SubscriptionPosition,
};
use crate::config::report::ProblemReport;
use crate::config::shape::Kind;
use crate::config::units::{parse_rate, parse_whole};
use crate::config::{
    CreateKafkaTopic, Echoes, FileRoutes, InputPattern, OrKafka, Routes, SinkConnector,
    SinkSettings,
};
use crate::convert::format::{Charset, Format, Formats};
use crate::convert::message::Carried;
use crate::kafka::settings::{EVENT_HUBS_SESSION_MS, is_event_hubs};
use crate::model::{
    ErrorPolicy, Guarantee, HeaderForm, Retention, Start, TopicName, TopicTemplate,
};
use crate::pulsar::keeping;
use crate::registry::RegistrySettings;

/// The charset of string keys. The first beats the second.
const KEY_ENCODINGS: [&str; 2] = ["key.serializer.encoding", "serializer.encoding"];
/// How long the tasks of a killed instance stay idle.
const SESSION_TIMEOUT_MS: &str = "10000";

/// `file` was read from `strict`.
pub fn sink(
    (file, mut strict): (&SinkFile, Value),
    file_stem: Option<&str>,
    report: &mut ProblemReport,
) -> Option<SinkConnector> {
    let pulsar = pulsar::settings(&file.pulsar, file.allow_clear_login, report);
    let rate_limit =
        report.check("rateLimit", file.rate_limit.as_deref().map(parse_rate).transpose());
    let name = report.require(
        "name",
        file.name.as_deref().or(file_stem),
        "the sink a name, here or with --name",
    );
    let subscription = subscription(file, name.unwrap_or_default(), report);
    let errors = error_policy(file, name.unwrap_or_default(), report);
    let (named, patterns) = inputs(file, report);
    let create_topic = file.create_topic.as_ref().and_then(|keys| create_topic(keys, report));
    if file
        .class_name
        .as_ref()
        .is_some_and(|it| it.trim_start_matches("org.apache.pulsar.io.kafka.") != "KafkaBytesSink")
    {
        report.error(
            "className",
            "is not supported. The one class is org.apache.pulsar.io.kafka.KafkaBytesSink",
        );
    }

    let configs = report.require("configs", file.configs.as_ref(), "bootstrapServers and topic")?;
    let kafka_topic =
        report.require("configs/topic", configs.topic.clone(), "the Kafka topic to write");
    let sample = kafka_topic.as_ref().map(|it| topic_name(&it.replace("{topic}", "topic")));
    report.check("configs/topic", sample.transpose());
    let reach = (&configs.bootstrap_servers, &configs.security);
    let mut keys = ClientKeys::new(Kind::Sink, reach, &configs.producer_config_properties);
    let formats = formats(configs, &mut keys, report);
    let producer = producer::settings(configs, &mut keys, report);
    let registry =
        keys.registry(formats.iter().flat_map(Formats::all), file.allow_clear_login, report);
    let is_azure = keys.merged().get("bootstrap.servers").is_some_and(|it| is_event_hubs(it));
    let session_ms =
        if is_azure { EVENT_HUBS_SESSION_MS.to_string() } else { SESSION_TIMEOUT_MS.into() };
    keys.properties.entry("session.timeout.ms".into()).or_insert(session_ms);
    let kafka = keys.client(file.allow_clear_login, report);

    let (carried, [carries_topic, carries_message_id]) = metadata(configs, report);
    let settings = SinkSettings {
        formats: formats?,
        carried,
        carries_topic,
        carries_message_id,
        routes_by_key: configs.routing == keys::Routing::Key,
        errors: errors?,
        max_consecutive: file.errors.max_consecutive,
        echoes: if file.allow_loop { Echoes::Copy } else { Echoes::Stop },
    };
    let routes = FileRoutes { named, patterns, kafka_topic: kafka_topic?, settings };
    for input in &routes.named {
        let letters = report.check("configs/topic", routes.route(input))?.dead_letter_topic();
        if letters.is_some_and(|letters| routes.named.iter().any(|it| it.is_within(&letters))) {
            report.error("errors/deadLetterTopic", "is an input itself. Name another topic");
        }
    }
    let (digest, settings_hash) = super::hashes(&mut strict);
    Some(SinkConnector {
        tenant: file.tenant.clone(),
        namespace: file.namespace.clone(),
        name: name?.into(),
        parallelism: file.parallelism as usize,
        guarantee: match file.processing_guarantees {
            SinkGuarantee::AtleastOnce | SinkGuarantee::Manual => Guarantee::AtLeastOnce,
            SinkGuarantee::EffectivelyOnce => Guarantee::EffectivelyOnce,
            SinkGuarantee::AtmostOnce => Guarantee::AtMostOnce,
        },
        kafka,
        producer,
        registry,
        pulsar: pulsar?,
        subscription,
        start: match file.source_subscription_position {
            SubscriptionPosition::Latest => Start::Latest,
            SubscriptionPosition::Earliest => Start::Earliest,
        },
        routes: Routes::OfFile(routes.into()),
        create_topic,
        rate_limit: rate_limit?,
        is_paused: file.paused,
        chosen: None,
        digest,
        settings_hash,
        words: "FILE".into(),
    })
}

fn subscription(file: &SinkFile, name: &str, report: &mut ProblemReport) -> String {
    let usual = || format!("{}/{}/{name}", file.tenant, file.namespace);
    let subscription = file.source_subscription_name.clone().unwrap_or_else(usual);
    if subscription == keeping::SUBSCRIPTION {
        let why = "is the subscription by which a source keeps messages, and which it moves on. \
                   Choose another name";
        report.error("sourceSubscriptionName", why);
    }
    subscription
}

fn inputs(file: &SinkFile, report: &mut ProblemReport) -> (Vec<TopicName>, Vec<InputPattern>) {
    let each = (file.inputs.iter().map(|it| ("inputs", it, false)))
        .chain(file.topics_pattern.iter().map(|it| ("topicsPattern", it, true)))
        .chain(file.input_specs.iter().map(|(it, spec)| ("inputSpecs", it, spec.regex_pattern)))
        .chain(file.topic_to_schema_type.keys().map(|it| ("topicToSchemaType", it, false)))
        .chain(
            file.topic_to_serde_class_name.keys().map(|it| ("topicToSerdeClassName", it, false)),
        );
    let (mut named, mut patterns, mut has_any) = (Vec::new(), Vec::new(), false);
    for (path, text, is_pattern) in each {
        has_any = true;
        if text.starts_with("non-persistent://") {
            report.error(
                path,
                "a non-persistent topic drops what a sink is too slow for. Use a persistent one",
            );
        } else if is_pattern {
            patterns.extend(report.check(path, pattern(text)));
        } else {
            named.extend(report.check(path, text.parse::<TopicName>()));
        }
    }
    if !has_any && !report.is_faulty("topicsPattern") && !report.is_faulty("inputSpecs") {
        report
            .error("inputs", "missing. Give the Pulsar topics to read, here or as `topicsPattern`");
    }
    (named.into_iter().unique().collect(), patterns)
}

/// As in Pulsar's clients, only the last part is an expression.
fn pattern(text: &str) -> Result<InputPattern, String> {
    let parts = Vec::from_iter(text.trim_start_matches("persistent://").splitn(3, '/'));
    let (namespace, name) = match parts[..] {
        [tenant, namespace, name] => (format!("{tenant}/{namespace}"), name),
        _ => ("public/default".into(), text),
    };
    let is_plain = format!("{namespace}/topic").parse::<TopicName>().is_ok() && parts.len() != 2;
    match is_plain {
        true => Ok(InputPattern { namespace, name: whole_name(name)? }),
        false => {
            Err("must name one namespace, as in persistent://TENANT/NAMESPACE/orders-.*".into())
        }
    }
}

fn error_policy(file: &SinkFile, name: &str, report: &mut ProblemReport) -> Option<ErrorPolicy> {
    let retries = file.max_message_retries.filter(|it| *it >= 0);
    let (path, topic) = match (file.errors.policy, &file.dead_letter_topic) {
        (Policy::Stop, Some(topic)) if retries.is_some() => ("deadLetterTopic", Some(topic)),
        (Policy::DeadLetter, Some(topic)) if file.errors.dead_letter_topic.is_none() => {
            ("deadLetterTopic", Some(topic))
        }
        (policy, unused) => {
            pulsar::warn_of_idle_keys(&file.errors, report);
            if unused.is_some() {
                report.warning(
                    "deadLetterTopic",
                    "has no effect without `maxMessageRetries`, or beside `errors`",
                );
            }
            match policy {
                Policy::Stop => return Some(ErrorPolicy::Stop),
                Policy::Pause => return Some(ErrorPolicy::Pause),
                Policy::Skip => return Some(ErrorPolicy::Skip),
                Policy::DeadLetter => {
                    ("errors/deadLetterTopic", file.errors.dead_letter_topic.as_ref())
                }
            }
        }
    };
    let usual =
        format!("{{input}}-{}-dlq", name.replace(|c: char| c == '/' || c.is_control(), "-"));
    if let Some(topic) = topic {
        let sample = report.check(path, topic.replace("{topic}", "topic").parse::<TopicName>())?;
        if !sample.persistent || sample.name.contains(['{', '}']) {
            report.error(path, "must be a persistent topic, with no placeholder but {topic}");
        }
    }
    Some(ErrorPolicy::DeadLetter(TopicTemplate::new(topic.unwrap_or(&usual), None)))
}

fn formats(
    configs: &SinkConfigs,
    keys: &mut ClientKeys,
    report: &mut ProblemReport,
) -> Option<Formats> {
    let has_registry = keys.properties.contains_key(RegistrySettings::URL);
    let mut format = |path: &str, name: &str| match Format::from_serializer(name) {
        // The Java sink never loads it.
        Err(_) if name.contains('.') => {
            report.warning(path, "is not a known serializer, so the bytes are written as they are");
            Some(Format::Bytes)
        }
        Ok(format) if format.needs_registry() && !has_registry && name.contains('.') => {
            report
                .warning(path, "has no schema.registry.url, so the bytes are written as they are");
            Some(Format::Bytes)
        }
        format => report.check(path, format),
    };
    let key = format("configs/keySerializerClass", &configs.key_serializer_class);
    let value = format("configs/valueSerializerClass", &configs.value_serializer_class);
    let encodings =
        KEY_ENCODINGS.map(|name| Some((keys.path_of(name), keys.properties.remove(name)?)));
    let key_charset = match encodings.into_iter().flatten().next() {
        Some((path, name)) => report.check(&path, Charset::from_name(&name)),
        None => Some(Charset::Utf8),
    };
    let value_charset = configs.charset.as_deref().map_or(Ok(Charset::Utf8), Charset::from_name);
    let value_charset = report.check("configs/raw.charset", value_charset)?;
    if value_charset != Charset::Utf8 && !matches!(value?, Format::String | Format::Variant) {
        report.error(
            "configs/raw.charset",
            "applies only where valueSerializerClass is `variant` or `string`",
        );
    }
    let endianness = configs.endianness;
    Some(Formats {
        key: key?,
        value: value?,
        key_charset: key_charset?,
        value_charset,
        endianness,
        ..Formats::default()
    })
}

/// The properties that are carried, and whether the topic and the message id are.
fn metadata(configs: &SinkConfigs, report: &mut ProblemReport) -> (Carried, [bool; 2]) {
    use keys::SinkMetadataEntry::{HeaderList, Headers, MessageId, MultiHeaders, Topic};
    const PATH: &str = "configs/metadata";
    if let Some(copies) = configs.copy_headers_enabled {
        if configs.metadata.is_some() {
            report.error(PATH, "cannot be combined with `copyHeadersEnabled`. Remove one");
        }
        return (if copies { Carried::Verbatim } else { Carried::Nothing }, [false; 2]);
    }
    let entries = configs.metadata.as_deref().unwrap_or(&[Topic, MessageId, HeaderList]);
    let has = |entry| entries.contains(&entry);
    let carried = match (has(HeaderList) || has(MultiHeaders), has(Headers)) {
        (true, true) => {
            report.error(PATH, "lists both `headers` and `header-list`. Keep `header-list`, which loses nothing, or `headers`");
            Carried::Nothing
        }
        (true, false) => Carried::Restored,
        (false, true) => Carried::Written(HeaderForm::Map),
        (false, false) => Carried::Nothing,
    };
    (carried, [has(Topic), has(MessageId)])
}

fn create_topic(
    keys: &keys::CreateKafkaTopic,
    report: &mut ProblemReport,
) -> Option<CreateKafkaTopic> {
    let partitions = match parse_whole(&keys.partitions) {
        Some(count) if (1..=MAX_NEW_PARTITIONS.into()).contains(&count) => Ok(Some(count as i32)),
        _ if keys.partitions.eq_ignore_ascii_case("pulsar") => Ok(None),
        _ => Err(format!(
            "{:?} is neither `pulsar` nor a number from 1 to {MAX_NEW_PARTITIONS}",
            keys.partitions
        )),
    };
    let partitions = report.check("createTopic/partitions", partitions);
    let for_ever = OrKafka::Given(Retention { minutes: -1, megabytes: -1 });
    let retention =
        keys.retention.as_ref().map_or(Some(for_ever), |it| pulsar::retention(it, report))?;
    let mut settings =
        Vec::from_iter(keys.compaction.then(|| ("cleanup.policy", "compact".into())));
    // `kafka` leaves it to the broker.
    if let OrKafka::Given(Retention { minutes, megabytes }) = retention {
        let scaled = |amount: i64, unit: i64| (amount * unit).max(-1).to_string();
        settings.extend([
            ("retention.ms", scaled(minutes, 60_000)),
            ("retention.bytes", scaled(megabytes, 1 << 20)),
        ]);
    }
    Some(CreateKafkaTopic { partitions: partitions?, settings })
}
