//! Where a target's policies and limits do not fit the Kafka topics behind it.

use std::time::Duration;

use bytesize::ByteSize;

use super::Findings;
use super::sample::report_bad;
use super::source::Source;
use super::target::Target;
use crate::kafka::TopicSettings;
use crate::model::text::shell_word;
use crate::pulsar::Error;
use crate::pulsar::admin::Policy;

pub async fn check(target: &Target<'_>, report: &mut Findings<'_>) -> Result<(), Error> {
    check_size(target, report).await?;
    check_compaction(target, report).await?;
    check_brakes(target, report).await;
    Ok(())
}

async fn check_size(target: &Target<'_>, report: &mut Findings<'_>) -> Result<(), Error> {
    const HINT: &str = "set producerConfig.chunkingEnabled";
    let Target { topic, settings, sources, .. } = target;
    if settings.producer.chunking || sources.is_empty() {
        return Ok(());
    }
    let own = target.policy_if_allowed(Policy::MaxMessageSize).await.and_then(|it| it.as_u64());
    let own = own.filter(|it| *it > 0).map_or(usize::MAX, |it| it as usize);
    let limit = target.client.any_broker().await?.0.max_message_bytes().min(own);
    let in_kafka =
        |it: &&'_ Source| Some((it.in_kafka.as_ref()?.max_message_bytes()?, it.topic.clone()));
    if let Some((size, place)) = sources.iter().filter_map(|it| it.largest.as_ref()).max()
        && *size > limit
    {
        let cause = format!("it has {size} bytes, and {topic} takes at most {limit}");
        report_bad(&settings.errors, place, (&cause, HINT), report);
    } else if let Some((size, source)) = sources.iter().filter_map(in_kafka).max()
        && size > limit
    {
        let message = format!(
            "Kafka takes records of {size} bytes in {source}, and {topic} at most {limit}: a larger \
             one would be a bad record"
        );
        report.warn(message, HINT);
    }
    Ok(())
}

async fn check_compaction(target: &Target<'_>, report: &mut Findings<'_>) -> Result<(), Error> {
    let Target { connector, topic, settings, sources, .. } = target;
    let is_compacted = |it: &&Source| it.in_kafka.as_ref().is_some_and(TopicSettings::is_compacted);
    let in_kafka = !sources.is_empty() && sources.iter().all(is_compacted);
    let empty_value = sources.iter().find_map(|it| it.empty_value.as_ref());
    let Some(admin) = target.client.admin().filter(|_| in_kafka || empty_value.is_some()) else {
        return Ok(());
    };
    let in_pulsar = match target.creation().and_then(|it| it.compaction) {
        Some(choice) => choice.or(in_kafka),
        None => admin.facts(topic, target.partitions).await?.is_compacted,
    };
    let is_chosen = settings.create_topic.as_ref().and_then(|it| it.compaction);
    let is_declined = is_chosen.is_some_and(|it| !it.or(true));
    if let (true, Some(place)) = (in_pulsar, empty_value) {
        let cause = format!("compaction of {topic} would take its empty value for a tombstone");
        report_bad(&settings.errors, place, (&cause, "use a target that is not compacted"), report);
    } else if in_kafka && !in_pulsar && !is_declined && connector.table.is_none() {
        report.warn(
            format!("Kafka compacts {}, and Pulsar does not compact {topic}", sources[0].topic),
            "set createTopic.compaction to kafka, and run `kafka2pulsar apply FILE --update`. Or set \
             it to false",
        );
    }
    Ok(())
}

/// Policies that take messages away, or hold the copy up.
async fn check_brakes(target: &Target<'_>, report: &mut Findings<'_>) {
    let (topic, name) = (&target.topic, shell_word(&target.topic));
    let policy = async |policy| target.policy_if_allowed(policy).await.unwrap_or_default();
    if let Some(seconds @ 1..) = policy(Policy::MessageTtl).await.as_u64() {
        let time = humantime::format_duration(Duration::from_secs(seconds));
        report.warn(
            format!("{topic} has a message TTL: a subscription loses what it has not read in {time}"),
            format!("if consumers come later, run pulsar-admin topicPolicies set-message-ttl -t 0 {name}"),
        );
    }
    let quotas = policy(Policy::BacklogQuota).await;
    for quota in quotas.as_object().into_iter().flat_map(|it| it.values()) {
        let limit = match (quota["limitSize"].as_i64(), quota["limitTime"].as_i64()) {
            (Some(bytes @ 1..), _) => ByteSize(bytes.unsigned_abs()).to_string(),
            (_, Some(seconds @ 1..)) => format!("{seconds} s"),
            _ => continue,
        };
        let fate = match quota["policy"].as_str() {
            Some("consumer_backlog_eviction") => "Pulsar drops messages that are unread",
            _ => "the copy waits",
        };
        report.warn(
            format!("{topic} has a backlog quota of {limit}, past which {fate}"),
            "see that its subscriptions keep up with the copy, or raise the quota",
        );
    }
    let rate = policy(Policy::PublishRate).await;
    for (field, unit) in
        [("publishThrottlingRateInMsg", "messages"), ("publishThrottlingRateInByte", "bytes")]
    {
        if let Some(limit @ 1..) = rate[field].as_i64() {
            report.warn(
                format!("each partition of {topic} takes at most {limit} {unit} a second"),
                "raise its publish rate if the copy is to be faster",
            );
        }
    }
}
