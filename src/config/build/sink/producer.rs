//! The keys of a sink that say how Kafka is written.

use std::time::Duration;

use super::super::client::ClientKeys;
use crate::config::KafkaProducerSettings;
use crate::config::keys::SinkConfigs;
use crate::config::report::ProblemReport;
use crate::config::units::parse_whole;

const OVERRIDDEN: [(&str, &str); 4] = [
    ("bootstrap.servers", "bootstrapServers"),
    ("key.serializer", "keySerializerClass"),
    ("value.serializer", "valueSerializerClass"),
    ("value.serializer.encoding", "raw.charset"),
];
/// A sink keeps order, never gives up on a record, and takes its buffer from `--memory-limit`.
const SETTLED: [&str; 12] = [
    "buffer.memory",
    "delivery.timeout.ms",
    "enable.idempotence",
    "max.block.ms",
    "max.in.flight.requests.per.connection",
    "metadata.max.idle.ms",
    "partitioner.adaptive.partitioning.enable",
    "partitioner.availability.timeout.ms",
    "retries",
    "transaction.timeout.ms",
    "transactional.id",
    "use.latest.version",
];
const LINGER_MS: usize = 5;
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Takes the producer's own properties out of `keys`.
pub fn settings(
    configs: &SinkConfigs,
    keys: &mut ClientKeys,
    report: &mut ProblemReport,
) -> KafkaProducerSettings {
    keys.drop_overridden(&OVERRIDDEN, report);
    let mut take =
        |name: &str| Some((keys.path_of(name), keys.properties.remove(name)?.trim().to_owned()));
    for (path, _) in SETTLED
        .into_iter()
        .filter_map(&mut take)
        .filter(|(path, value)| !(path.ends_with("idempotence") && value == "true"))
    {
        report.warning(&path, "has no effect: the sink sets it, or has no use for it");
    }
    let acks = take("acks");
    if let Some((path, acks)) = configs.acks.clone().map(|it| ("configs/acks".into(), it)).or(acks)
        && !["all", "-1"].contains(&&*acks.to_lowercase())
    {
        report.warning(
            &path,
            "acts as `all`: with less, Kafka can lose a record that it has confirmed",
        );
    }
    let class = take("partitioner.class")
        .filter(|(_, it)| !it.is_empty() && !it.ends_with(".DefaultPartitioner"));
    let ignores_keys =
        take("partitioner.ignore.keys").filter(|(_, it)| it.eq_ignore_ascii_case("true"));
    for (path, _) in class.into_iter().chain(ignores_keys) {
        report.error(&path, "is not supported. Choose with `configs.routing`");
    }

    let mut properties = Vec::new();
    if let Some((path, codec)) =
        take("compression.type").map(|(path, it)| (path, it.to_lowercase()))
    {
        let codec = Some(codec).filter(|it| CODECS.contains(&&**it));
        let codec = report
            .check(&path, codec.ok_or_else(|| format!("must be one of {}", CODECS.join(", "))));
        properties.extend(codec.map(|it| ("compression.type", it)));
    }
    let mut number = |name: &str| {
        let (path, text) = take(name)?;
        let number = parse_whole(&text).and_then(|it| usize::try_from(it).ok());
        report.check(&path, number.ok_or("must be a whole number"))
    };
    let linger = Duration::from_millis(number("linger.ms").unwrap_or(LINGER_MS).min(1000) as u64);
    let (batch_bytes, record_bytes) = (number("batch.size"), number("max.request.size"));
    KafkaProducerSettings {
        batch_bytes: configs.batch_size.map(|it| it as usize).or(batch_bytes),
        record_bytes: configs.max_request_size.map(|it| it as usize).or(record_bytes),
        linger,
        properties,
    }
}
