//! `check --connect` of a sink or a mirror.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Findings;
use crate::commands::Result;
use crate::commands::sink::SinkServers;
use crate::config::{Routes, SinkConnector};
use crate::kafka::{Admin, NewTopic, Transactional};
use crate::model::text::{count, some_of};
use crate::model::{ErrorPolicy, Guarantee, Start};
use crate::pulsar::reader::Position;
use crate::runtime::sink::{Input, positions};

const PARTITIONS_A_TOPIC: usize = 4;
const SAMPLES_A_PARTITION: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn check(sink: &SinkConnector, report: &mut Findings) -> Result<()> {
    let servers = SinkServers::of(sink)?;
    let (topics, is_mirror) = (&servers.topics, matches!(sink.routes, Routes::Mirror(_)));
    let (read, written) = (
        count(topics.inputs.len() as u64, "Pulsar partition"),
        count(topics.targets.len() as u64, "Kafka topic"),
    );
    report.ok(format!("subscription {} reads {read}, for {written}", sink.subscription));
    match topics.lack(sink) {
        // Its source makes them.
        Some(_) if is_mirror => {}
        Some(_) if topics.creates_what_is_missing(sink) => {
            let admin = Admin::new(&sink.kafka)?;
            for name in topics.missing_targets() {
                admin.create(
                    &NewTopic { name, partitions: 1, like: &[], settings: Vec::new() },
                    true,
                )?;
            }
            report.ok(format!("createTopic will make {}", some_of(topics.missing_targets())));
        }
        lack => lack.into_iter().for_each(|lack| report.error(lack)),
    }
    if sink.guarantee == Guarantee::EffectivelyOnce {
        try_transactions(sink, &servers).unwrap_or_else(|error| {
            let names = format!(
                "topic {}, and the group and transactional ids that start with {}",
                sink.positions_topic(),
                sink.transactional_id("")
            );
            let hint = format!("EFFECTIVELY_ONCE needs transactions, and all rights on {names}");
            report.fail(error.to_string(), hint);
        });
    }
    let at_latest = if sink.start == Start::Latest {
        servers.finder.new_inputs(&topics.inputs)?
    } else {
        Vec::new()
    };
    for (_, inputs) in &topics.inputs.iter().chunk_by(|it| &it.route.input) {
        for input in inputs.take(PARTITIONS_A_TOPIC) {
            let is_skipped = at_latest.iter().any(|it| it.partition == input.partition);
            sample(sink, &servers, (input, is_skipped && !is_mirror), report)
                .unwrap_or_else(|error| report.error(error));
        }
    }
    Ok(())
}

fn try_transactions(sink: &SinkConnector, servers: &SinkServers) -> Result<()> {
    let consumer = &servers.finder.kafka;
    if consumer.describe(&[sink.positions_topic()])?.is_empty() {
        positions::create(sink, &[], true)?;
    }
    consumer.members(&sink.group())?;
    // Under an id that no task has, so that a running sink is not fenced.
    let (id, began) = (sink.transactional_id("check"), Instant::now());
    Ok(Transactional::new(&sink.kafka, (&id, &[]), |_| began.elapsed() < TIMEOUT)?.fence()?)
}

/// Converts the next messages as a run would. `is_skipped`: a first run starts after them.
fn sample(
    sink: &SinkConnector,
    servers: &SinkServers,
    (input, is_skipped): (&Input, bool),
    report: &mut Findings,
) -> Result<()> {
    let (found, topic) = (servers.standing(sink, input)?, &input.route.input);
    if is_skipped && found.standing.last.entry >= 0 {
        report.warn(
            format!(
                "subscription {} is new, so the messages that {topic} holds now will not be copied",
                sink.subscription
            ),
            "To copy them, set sourceSubscriptionPosition to Earliest",
        );
    }
    if !found.exists && matches!(sink.routes, Routes::Mirror(_)) {
        return Ok(());
    }
    let (first, mut seen) = (found.standing.done.map_or(Position::EARLIEST, Position::next), 0);
    servers.each_record(sink, input, (first, found.standing.last), |id, record| {
        seen += 1;
        let Err(bad) = record else {
            return Ok(if seen < SAMPLES_A_PARTITION {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            });
        };
        let message = format!("message {} of {topic} is bad: {bad}", id.text(input.number));
        match input.route.settings.errors {
            ErrorPolicy::Stop | ErrorPolicy::Pause if !is_skipped => {
                report.fail(message, bad.hint())
            }
            _ => report.warn(message, "Check the file's formats"),
        }
        Ok(ControlFlow::Break(()))
    })
}
