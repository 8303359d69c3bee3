//! `/metrics`, made afresh from the connectors' state at each scrape.

use std::collections::HashMap;
use std::fmt;
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::age::Age;
use super::lag::Lag;
use super::monitor::{Counts, Info, Instance, Monitor, State};
use super::process::Process;
use super::status::Snapshot;
use crate::model::Awaited;

type Labels = Vec<(&'static str, String)>;
type Sample = (Labels, u64);
/// A name, less a counter's `_total`; its help; its kind; and how to read it.
type Metric<Read> = (&'static str, &'static str, MetricType, Read);
/// A name, its help, and how to read it.
type Count = (&'static str, &'static str, fn(&Counts) -> u64);
type OfInstance = fn(&Snapshot, usize, &Instance) -> u64;
type OfConnector = fn(&Snapshot) -> Vec<Sample>;

const PULSAR_IO: [Metric<OfInstance>; 5] = [
    ("received", "Records or messages read", Counter, |_, _, it| it.total(|c| c.received)),
    ("written", "Those that the target confirmed", Counter, |_, _, it| it.total(|c| c.written)),
    ("SIDE_exceptions", "Bad records", Counter, |_, _, it| it.total(Counts::all_bad)),
    ("system_exceptions", "Failures of the connector", Counter, |connector, id, _| {
        if id == 0 { connector.life.failures } else { 0 }
    }),
    ("last_invocation", "When a record was last read, in Unix milliseconds", Gauge, |_, _, it| {
        let since = it.last_received.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.map_or(0, |since| since.as_millis() as u64)
    }),
];

const OURS: [Metric<OfConnector>; 13] = [
    ("connector_up", "1 while the connector runs and reaches its servers", Gauge, |it| {
        vec![(vec![], (it.why_not_ready().is_none() && !it.is_paused()).into())]
    }),
    ("connector_paused", "1 while the connector's file says `paused: true`", Gauge, |it| {
        vec![(vec![], it.is_paused().into())]
    }),
    ("connector_failed", "1 from a failure of the connector until its restart", Gauge, |it| {
        vec![(vec![], (it.life.state == State::Failed).into())]
    }),
    ("connector_info", "Its group, its target, and a hash of its settings", Gauge, |it| {
        let Info { group, target, settings, .. } = it.life.info.clone();
        vec![(vec![("group", group), ("target", target), ("settings", settings)], 1)]
    }),
    ("waiting", "1 while the connector waits for this", Gauge, |it| {
        let sample =
            |what: &Awaited| (vec![("awaits", <&str>::from(what).into())], it.awaits(*what).into());
        Awaited::VARIANTS.iter().map(sample).collect()
    }),
    ("lag_seconds", "The age of the oldest record that Pulsar has not confirmed", Gauge, |it| {
        of_topics(it.ages(|age, now| Some(age.waited(now))).into_iter().into_grouping_map().max())
    }),
    ("retention_left_seconds", "Time until Kafka may delete that record", Gauge, |it| {
        of_topics(it.ages(Age::retention_left).into_iter().into_grouping_map().min())
    }),
    ("lag_known", "1 while the lag of every partition held is freshly measured", Gauge, |it| {
        vec![(vec![], it.is_lag_known().into())]
    }),
    ("in_flight_bytes", "Bytes that wait for Pulsar's confirmation", Gauge, |it| {
        vec![(vec![], it.in_flight())]
    }),
    ("bad_records", "Records that could not be sent as configured", Counter, |it| {
        it.bad().into_iter().map(|(cause, count)| (vec![("cause", cause.into())], count)).collect()
    }),
    ("topic_bad_records", "The same, by Kafka topic", Counter, |it| {
        let each = it.topics().flat_map(|(topic, counts)| {
            let labels = |cause: &str| vec![("topic", topic.clone()), ("cause", cause.into())];
            counts.bad.iter().map(move |(cause, count)| (labels(cause), *count))
        });
        summed(each)
    }),
    ("written_bytes", "Bytes that Pulsar confirmed", Counter, |it| {
        vec![(vec![], it.instances.iter().map(|it| it.written_bytes).sum())]
    }),
    ("reconnects", "Connections opened again", Counter, |it| {
        vec![(vec![], it.instances.iter().map(|it| it.reconnects).sum())]
    }),
];

/// Served only by topic, as Pulsar IO's metrics have the totals.
const FLOWS: [Count; 2] = [
    ("received_records", "Records read from Kafka", |it| it.received),
    ("written_messages", "Messages that Pulsar confirmed", |it| it.written),
];

/// Served as a total, and by topic for the topics that have any.
const EXCEPTIONS: [Count; 6] = [
    ("skipped_records", "Bad records that errors.policy left out", |it| it.skipped),
    ("expired_records", "Records that Kafka removed before they were read", |it| {
        it.lost_to_retention
    }),
    ("dropped_messages", "Messages given up under ATMOST_ONCE", |it| it.dropped),
    ("replayed_messages", "Messages skipped because Pulsar had them", |it| it.replayed),
    ("stale_rows", "Rows ignored for a lower sequence than the stored one", |it| it.stale_rows),
    ("rowless_events", "Debezium events that change no row", |it| it.rowless_events),
];

pub fn render(monitor: &Monitor) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(monitor.clone()));
    registry.register_collector(Box::new(Process));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

impl Collector for Monitor {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let connectors = Snapshot::of_all(self);
        for (side, is_sink) in [("source", false), ("sink", true)] {
            let of_side = || connectors.iter().filter(|it| it.life.info.is_sink == is_sink);
            for (name, help, kind, read) in PULSAR_IO.into_iter().filter(|_| of_side().count() > 0)
            {
                let samples = of_side().flat_map(|connector| {
                    connector.instances.iter().enumerate().map(move |(id, instance)| {
                        (instance_labels(connector, id), read(connector, id, instance))
                    })
                });
                let name = format!("pulsar_{side}_{}", name.replace("SIDE", side));
                family(&mut encoder, &name, help, kind, samples)?;
            }
        }
        let mut ours = |name: &str, help, kind, read: &dyn Fn(&Snapshot) -> Vec<Sample>| {
            let samples = connectors.iter().flat_map(|connector| {
                let label = move |(more, value)| ([labels(connector), more].concat(), value);
                read(connector).into_iter().map(label)
            });
            family(&mut encoder, &format!("kafka2pulsar_{name}"), help, kind, samples)
        };
        for (name, help, kind, read) in OURS {
            ours(name, help, kind, &read)?;
        }
        for (name, help, count) in FLOWS {
            ours(&format!("topic_{name}"), help, Counter, &|it| by_topic(it, count))?;
        }
        for (name, help, count) in EXCEPTIONS {
            ours(name, help, Counter, &|it| vec![(vec![], it.total(count))])?;
            ours(&format!("topic_{name}"), help, Counter, &|it| {
                by_topic(it, count).into_iter().filter(|(_, count)| *count > 0).collect()
            })?;
        }
        let help = "Records in Kafka that Pulsar has not confirmed";
        let mut lag = encoder.encode_descriptor("kafka2pulsar_lag_records", help, None, Gauge)?;
        for (labels, records) in connectors.iter().flat_map(lag_samples) {
            let mut sample = lag.encode_family(&labels)?;
            match records {
                Some(records) => sample.encode_gauge(&gauge(records))?,
                None => sample.encode_gauge(&f64::NAN)?,
            }
        }
        let (reloads, help) = (self.reloads.lock().clone(), "1 if the last reload met a mistake");
        let has_failed = [(vec![], (!reloads.mistakes.is_empty()).into())];
        family(&mut encoder, "kafka2pulsar_reload_failed", help, Gauge, has_failed)?;
        let (count, help) = ([(vec![], reloads.count)], "Reloads that took effect");
        family(&mut encoder, "kafka2pulsar_reloads", help, Counter, count)?;
        let version = [(vec![("version", env!("CARGO_PKG_VERSION").into())], 1)];
        family(&mut encoder, "kafka2pulsar_build_info", "The version", Gauge, version)?;

        let help = "Time from reading a batch to Pulsar's confirmation";
        let name = "kafka2pulsar_delivery_latency_seconds";
        let mut latency = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for connector in &connectors {
            connector.connector.latency.encode(latency.encode_family(&labels(connector))?)?;
        }
        Ok(())
    }
}

fn family(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    kind: MetricType,
    samples: impl IntoIterator<Item = Sample>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in samples {
        let mut sample = family.encode_family(&labels)?;
        match kind {
            Counter => ConstCounter::new(value).encode(sample)?,
            _ => sample.encode_gauge(&gauge(value))?,
        }
    }
    Ok(())
}

fn gauge(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

/// A sum over these is 0 only if the lag is known to be. So partitions that the connector has not
/// even seen get a series too, with no `topic` or `partition`.
fn lag_samples(connector: &Snapshot) -> Vec<(Labels, Option<u64>)> {
    let sample = |((topic, partition), lag): ((&str, i32), Lag)| {
        let place = vec![("topic", topic.into()), ("partition", partition.to_string())];
        ([labels(connector), place].concat(), lag.shown())
    };
    let mut samples: Vec<_> = connector.lag().into_iter().map(sample).collect();
    if connector.may_lack_partitions() && samples.iter().all(|(_, lag)| *lag == Some(0)) {
        samples.push((labels(connector), None));
    }
    samples
}

fn by_topic(connector: &Snapshot, count: fn(&Counts) -> u64) -> Vec<Sample> {
    summed(connector.topics().map(|(topic, it)| (vec![("topic", topic.clone())], count(it))))
}

fn of_topics(figures: HashMap<String, u64>) -> Vec<Sample> {
    figures.into_iter().map(|(topic, figure)| (vec![("topic", topic)], figure)).sorted().collect()
}

/// One sample for each set of labels, in their order.
fn summed(samples: impl Iterator<Item = Sample>) -> Vec<Sample> {
    samples.into_grouping_map().sum().into_iter().sorted().collect()
}

/// As in Pulsar IO, `namespace` includes the tenant.
fn labels(snapshot: &Snapshot) -> Labels {
    let connector = &snapshot.connector;
    vec![
        ("tenant", connector.tenant.clone()),
        ("namespace", format!("{}/{}", connector.tenant, connector.namespace)),
        ("name", connector.name.clone()),
    ]
}

fn instance_labels(snapshot: &Snapshot, id: usize) -> Labels {
    let connector = &snapshot.connector;
    let fqfn = format!("{}/{}/{}", connector.tenant, connector.namespace, connector.name);
    let more = vec![("instance_id", id.to_string()), ("cluster", "local".into()), ("fqfn", fqfn)];
    [labels(snapshot), more].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::BadPlace;

    #[test]
    fn names_stay_text_in_labels() {
        let monitor = Monitor::default();
        let worker = monitor.watch(["t", "n", "a\"\\\nb"]).worker();
        worker.bad(&BadPlace { topic: "orders".into(), partition: 0, offset: 0, kind: "json" });
        let text = render(&monitor).unwrap();
        let labels = r#"tenant="t",namespace="t/n",name="a\"\\\nb""#;
        let line = format!("kafka2pulsar_bad_records_total{{{labels},cause=\"json\"}} 1\n");
        assert!(text.contains(&line), "{text}");
        assert!(text.contains("# TYPE pulsar_source_received_total counter\n"), "{text}");
    }
}
