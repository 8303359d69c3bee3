//! How far a sink has come.

use std::time::{Duration, Instant};

use super::SinkServers;
use crate::commands::Result;
use crate::commands::status::{Pace, PartitionStatus, Status};
use crate::config::SinkConnector;
use crate::model::Start;

const INTERVAL: Duration = Duration::from_secs(2);

pub fn of(sink: &SinkConnector) -> Status {
    let unknown = Status::unknown(&sink.name, &sink.subscription);
    watch(sink).unwrap_or_else(|error| Status { error: Some(error.to_string()), ..unknown })
}

fn watch(sink: &SinkConnector) -> Result<Status> {
    let servers = SinkServers::of(sink)?;
    let (first, began) = (look(sink, &servers)?, Instant::now());
    let Some(before) = first.lag.filter(|lag| *lag > 0 && first.members > 0) else {
        return Ok(first);
    };
    std::thread::sleep(INTERVAL);
    let mut last = look(sink, &servers)?;
    if let Some(lag) = last.lag.filter(|lag| *lag < before) {
        last.pace.seconds_left = Some(
            (lag as f64 * began.elapsed().as_secs_f64() / (before - lag) as f64).ceil() as u64,
        );
    }
    Ok(last)
}

fn look(sink: &SinkConnector, servers: &SinkServers) -> Result<Status> {
    let (mut status, inputs) =
        (Status::unknown(&sink.name, &sink.subscription), &servers.topics.inputs);
    let at_latest =
        if sink.start == Start::Latest { servers.finder.new_inputs(inputs)? } else { Vec::new() };
    for input in inputs {
        let (found, at) = (servers.standing(sink, input), input.at());
        status.members |= usize::from(found.as_ref().is_ok_and(|it| it.is_in_use));
        // A lag of zero would say that all has been copied.
        let is_unstarted = at_latest.iter().any(|it| it.partition == input.partition);
        let unstarted = || {
            format!(
                "{} lacks subscription {}, which starts after its last message at the first run",
                input.partition, sink.subscription
            )
        };
        let standing = found.as_ref().ok().map(|it| it.standing).filter(|_| !is_unstarted);
        status.partitions.push(PartitionStatus {
            topic: at.topic,
            partition: at.partition,
            position: standing.and_then(|it| it.done).map(|it| it.to_string()),
            lag: standing.and_then(|it| it.backlog).map(u64::cast_signed),
            error: found.err().map(|it| it.to_string()).or(is_unstarted.then(unstarted)),
            ..PartitionStatus::default()
        });
    }
    if !servers.topics.missing_inputs.is_empty() || inputs.is_empty() {
        status.error = servers.topics.lack(sink).map(|lack| lack.text);
    }
    status.lag = status
        .partitions
        .iter()
        .map(|it| it.lag)
        .sum::<Option<_>>()
        .filter(|_| status.error.is_none());
    status.pace = Pace { seconds_left: (status.lag == Some(0)).then_some(0), ..Pace::default() };
    Ok(status)
}
