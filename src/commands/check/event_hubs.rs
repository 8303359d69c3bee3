//! The documented limits of Azure Event Hubs. What depends on its tier, such as transactions, is
//! tried as on any Kafka.

use std::time::Duration;

use super::Findings;
use crate::config::{Connector, SinkConnector};
use crate::kafka::settings::{EVENT_HUBS_SESSION_MS, KafkaClientSettings};

const MAX_GROUP_LENGTH: usize = 256;
const SHORTEST_COMMIT_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_LIMIT_MS: u64 = 240_000;

pub fn check_source(connector: &Connector, report: &mut Findings) {
    let source = &connector.source;
    if !source.client.is_event_hubs() {
        return;
    }
    check_client(&source.client, &source.group_id, report);
    if source.commit_interval < SHORTEST_COMMIT_INTERVAL {
        let hint = "Set autoCommitIntervalMs to 250 or more";
        report.fail("Event Hubs takes four commits a second for a partition", hint);
    }
}

pub fn check_sink(sink: &SinkConnector, report: &mut Findings) {
    if !sink.kafka.is_event_hubs() {
        return;
    }
    check_client(&sink.kafka, &sink.group(), report);
    let codec = sink.producer.properties.iter().find(|(name, _)| *name == "compression.type");
    if let Some((_, codec)) = codec.filter(|(_, it)| !["none", "gzip"].contains(&&**it)) {
        let hint = "Set compression.type to none, or on the Premium and Dedicated tiers to gzip";
        report.fail(format!("Event Hubs takes no {codec}"), hint);
    }
}

fn check_client(client: &KafkaClientSettings, group: &str, report: &mut Findings) {
    if !client.is_sasl_ssl() {
        report.fail("Event Hubs takes only logins over TLS", "Set securityProtocol to SASL_SSL");
    }
    if group.chars().count() > MAX_GROUP_LENGTH {
        report.fail("Event Hubs takes group ids of up to 256 characters", "Choose a shorter one");
    }
    if client.number("session.timeout.ms").is_some_and(|it| it < EVENT_HUBS_SESSION_MS) {
        report.fail(
            "Event Hubs needs a session of 30 s or more",
            "Set the session's time-out to 30000",
        );
    }
    if client.number("topic.metadata.refresh.interval.ms").is_some_and(|it| it >= IDLE_LIMIT_MS) {
        report.fail(
            "Event Hubs cuts a link that is idle for 240 s",
            "Set metadata.max.age.ms to 180000",
        );
    }
}
