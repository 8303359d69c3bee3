//! The properties that only tune the client. None that is passed on can lose a record.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::{Properties, login, transport};
use crate::kafka::strangers::CLIENT_ID;
use crate::model::text::near_miss;
use crate::security::Finding;

/// By librdkafka's names.
const PASSED_ON: &[&str] = &[
    "api.version.request.timeout.ms",
    "broker.address.family",
    "broker.address.ttl",
    "check.crcs",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "coordinator.query.interval.ms",
    "debug",
    "enable.metrics.push",
    "fetch.error.backoff.ms",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "isolation.level",
    "log.connection.close",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "metadata.recovery.rebootstrap.trigger.ms",
    "metadata.recovery.strategy",
    "partition.assignment.strategy",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "session.timeout.ms",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.max.fails",
    "socket.nagle.disable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "topic.metadata.propagation.max.ms",
    "topic.metadata.refresh.fast.interval.ms",
    "topic.metadata.refresh.interval.ms",
];

const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.timeout.ms", "socket.timeout.ms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];

const READ_ELSEWHERE: &[&str] =
    &["bootstrap.servers", "metadata.broker.list", "security.protocol", "group.instance.id"];

/// Java's, with nothing like them in librdkafka. A name that ends in a dot is a family.
const NO_EQUIVALENT: &[&str] = &[
    "auto.include.jmx.reporter",
    "config.providers",
    "config.providers.",
    "default.api.timeout.ms",
    "exclude.internal.topics",
    "interceptor.classes",
    "internal.",
    "max.poll.records",
    "metric.reporters",
    "metrics.",
    "sasl.kerberos.ticket.renew.",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "sasl.oauthbearer.scope.claim.name",
    "sasl.oauthbearer.sub.claim.name",
    "socket.connection.setup.timeout.max.ms",
];

/// These size what librdkafka buffers, so they may not outgrow the memory limit.
const BUFFERS: [&str; 2] = ["fetch.max.bytes", "queued.max.messages.kbytes"];

/// librdkafka refuses to start when the first is below the second, whose default is given.
const AT_LEAST: [(&str, u64, &str, u64); 3] = [
    ("fetch.max.bytes", 52_428_800, "message.max.bytes", 1_000_000),
    ("max.poll.interval.ms", 300_000, "session.timeout.ms", 45_000),
    ("reconnect.backoff.max.ms", 10_000, "reconnect.backoff.ms", 100),
];

/// librdkafka takes more than this, but overflows when it turns it into microseconds.
const LONGEST_MS: i32 = i32::MAX / 1000;
const OVERFLOWING: [(&str, i32); 8] = [
    ("broker.address.ttl", LONGEST_MS),
    ("coordinator.query.interval.ms", LONGEST_MS),
    ("heartbeat.interval.ms", LONGEST_MS),
    ("reconnect.backoff.max.ms", LONGEST_MS),
    ("reconnect.backoff.ms", LONGEST_MS),
    ("session.timeout.ms", LONGEST_MS),
    ("topic.metadata.propagation.max.ms", LONGEST_MS),
    // Metadata is kept for three intervals. Past this it expires at once, and no leader is found.
    ("topic.metadata.refresh.interval.ms", LONGEST_MS / 3),
];

#[derive(Clone, Debug, Default)]
pub struct Tuning(Properties);

impl Tuning {
    pub fn from_java(properties: &Properties, findings: &mut Vec<Finding>) -> Self {
        let mut tuning = Properties::new();
        for (given, value) in properties {
            let value = value.trim();
            if value.is_empty()
                || READ_ELSEWHERE.contains(&given.as_str())
                || transport::is_understood(given, value)
                || login::is_understood(given, value)
            {
                continue;
            }
            let renamed = RENAMED.iter().find(|(java, _)| java == given);
            let name = renamed.map_or(given.as_str(), |(_, native)| native);
            if !PASSED_ON.contains(&name) {
                findings.push(not_passed_on(given));
                continue;
            }
            let value = match (name, value) {
                ("partition.assignment.strategy", _) => assignors(given, value, findings),
                ("connections.max.idle.ms", _) if value.parse().is_ok_and(|ms: i64| ms < 0) => {
                    "0".into()
                }
                (_, "-1") if name.ends_with(".buffer.bytes") => "0".into(),
                _ => value.into(),
            };
            match fitted(name, &value) {
                Ok(_) if value.is_empty() => {}
                Ok(None) => tuning.extend([(name.into(), value)]),
                Ok(Some(nearest)) => {
                    let message = format!("acts as {nearest}, the nearest that librdkafka takes");
                    findings.push(Finding::warning(given, message));
                    tuning.insert(name.into(), nearest.to_string());
                }
                Err(message) => findings.push(Finding::error(given, message)),
            }
        }
        Self(tuning)
    }

    pub fn with(&self, overrides: &[(&str, &str)]) -> Self {
        let overrides = overrides.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Self(self.0.clone().into_iter().chain(overrides).collect())
    }

    pub fn without(&self, name: &str) -> Self {
        Self(self.0.clone().into_iter().filter(|(given, _)| given != name).collect())
    }

    pub fn over(&self, defaults: &[(&str, &str)]) -> Properties {
        let defaults = [("client.id", CLIENT_ID)].into_iter().chain(defaults.iter().copied());
        let mut merged =
            Properties::from_iter(defaults.map(|(name, value)| (name.into(), value.into())));
        let number = |map: &Properties, name: &str| map.get(name)?.parse::<u64>().ok();
        for (name, value) in &self.0 {
            let is_too_large = BUFFERS.contains(&name.as_str())
                && number(&merged, name).is_some_and(|most| number(&self.0, name) > Some(most));
            if !is_too_large {
                merged.insert(name.clone(), value.clone());
            }
        }
        if merged.get("group.protocol").is_some_and(|it| it.eq_ignore_ascii_case("consumer")) {
            // The broker decides these under KIP-848, and librdkafka refuses them.
            for name in
                ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"]
            {
                merged.remove(name);
            }
        }
        for (name, default, floor, floor_default) in AT_LEAST {
            let floor = number(&merged, floor).unwrap_or(floor_default);
            if number(&merged, name).unwrap_or(default) < floor {
                merged.insert(name.into(), floor.to_string());
            }
        }
        merged
    }
}

/// Java's client takes far wider ranges. Gives the number to use, if it is not `value`.
fn fitted(name: &str, value: &str) -> Result<Option<i64>, String> {
    if ![".ms", "bytes", ".messages", ".ttl"].iter().any(|end| name.ends_with(end)) {
        return check(name, value).map(|()| None);
    }
    // librdkafka would read "10s" as 10, and let a long overflow.
    let wanted: i64 = value.parse().map_err(|_| "must be a whole number")?;
    let most = OVERFLOWING.iter().find(|(known, _)| *known == name).map_or(i32::MAX, |it| it.1);
    let mut number = wanted.clamp(i32::MIN.into(), most.into());
    if let Err(why) = check(name, &number.to_string()) {
        // Only this message tells a property's range.
        let range = why.rsplit_once("allowed range ").and_then(|(_, it)| it.split_once(".."));
        let range = range.and_then(|(min, max)| min.parse().ok().zip(max.parse().ok()));
        let (min, max) = range.filter(|_| wanted >= 0).ok_or_else(|| why.clone())?;
        number = number.clamp(min, max);
    }
    Ok((number != wanted).then_some(number))
}

fn check(name: &str, value: &str) -> Result<(), String> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) => Err(why.trim().into()),
        Err(error) => Err(error.to_string()),
    }
}

fn not_passed_on(name: &str) -> Finding {
    let is_named =
        |known: &&str| name == *known || (known.ends_with('.') && name.starts_with(known));
    if NO_EQUIVALENT.iter().any(is_named) {
        return Finding::warning(name, "has no equivalent in librdkafka, and no effect");
    }
    if ["ssl.", "sasl.", "security.", "https."].iter().any(|start| name.starts_with(start)) {
        return Finding::error(
            name,
            "is not supported, and bears on security, so it cannot be ignored",
        );
    }
    let consumer = ClientConfig::new().set(name, "0").create_native_config().map(drop);
    let is_unknown = |why: &str| why.starts_with("No such configuration property");
    if !matches!(consumer, Err(KafkaError::ClientConfig(_, why, ..)) if is_unknown(&why)) {
        return Finding::warning(name, "has no effect: the bridge sets it, or has no use for it");
    }
    let known = PASSED_ON.iter().chain(RENAMED.iter().map(|(java, _)| java)).chain(READ_ELSEWHERE);
    let meant = near_miss(name, known.copied(), 3);
    let hint = meant.map(|meant| format!(". Did you mean {meant}?")).unwrap_or_default();
    Finding::warning(name, format!("is not a Kafka consumer property, and has no effect{hint}"))
}

fn assignors(property: &str, list: &str, findings: &mut Vec<Finding>) -> String {
    let mut names = Vec::new();
    for class in list.split(',').map(str::trim) {
        match class.rsplit('.').next().unwrap_or_default() {
            "RangeAssignor" | "range" => names.push("range"),
            "RoundRobinAssignor" | "roundrobin" => names.push("roundrobin"),
            "CooperativeStickyAssignor" | "cooperative-sticky" => names.push("cooperative-sticky"),
            _ => findings.push(Finding::warning(property, format!("librdkafka has no {class}"))),
        }
    }
    // Java rebalances eagerly while any eager assignor is listed. librdkafka refuses the mix.
    if names.iter().any(|name| *name != "cooperative-sticky") {
        names.retain(|name| *name != "cooperative-sticky");
    }
    names.join(",")
}
