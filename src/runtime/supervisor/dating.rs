//! Fetches the timestamps of records that wait, for the metrics. It goes on while the connector is
//! failed, which is when Kafka's retention matters most.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use tokio::task::spawn_blocking;
use tracing::debug;

use crate::config::Connector;
use crate::kafka::{Error, Found, OffsetRange, Reader};
use crate::model::TopicPartition;
use crate::observe::{ConnectorMonitor, Dated};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// With the next, bounds what it costs: Kafka sends a whole batch for each record.
const REST: Duration = Duration::from_secs(10);
const PARTITIONS_AT_ONCE: usize = 16;

pub async fn date_backlog(connector: Arc<Connector>, monitor: ConnectorMonitor) {
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let mut undated = monitor.undated();
        if undated.is_empty() {
            continue;
        }
        undated.truncate(PARTITIONS_AT_ONCE);
        let (connector, monitor) = (connector.clone(), monitor.clone());
        if let Ok(Err(error)) = spawn_blocking(move || date(&connector, &monitor, &undated)).await {
            debug!("cannot tell the age of the backlog: {error}");
        }
        tokio::time::sleep(REST).await;
    }
}

fn date(
    connector: &Connector,
    monitor: &ConnectorMonitor,
    undated: &[(TopicPartition, Range<i64>)],
) -> Result<(), Error> {
    let consumer = connector.source.consumer(1 << 20)?;
    let topics = Vec::from_iter(undated.iter().map(|(at, _)| &at.topic).unique());
    let settings = consumer.topic_settings(&topics).unwrap_or_default();
    let retentions = settings.into_iter().map(|it| it.ok()?.retention_time());
    let retentions: HashMap<_, _> = topics.into_iter().zip(retentions).collect();
    let ranges =
        Vec::from_iter(undated.iter().map(|(at, it)| OffsetRange::new(at, it.start, it.end)));
    let mut reader = Reader::open(&consumer, &ranges)?;
    let mut visit = |found: Found| {
        let ((at, range), now) = (&undated[found.range], SystemTime::now());
        let millis = found.record.timestamp.and_then(|it| u64::try_from(it.unix_ms).ok());
        let timestamp = millis.map_or(now, |it| UNIX_EPOCH + Duration::from_millis(it));
        let retention = retentions.get(&at.topic).copied().flatten();
        monitor.date(at, Dated { offset: range.start, timestamp, retention, at: now });
        Ok::<_, Error>(ControlFlow::Break(()))
    };
    while reader.wait(&mut visit)? {}
    Ok(())
}
