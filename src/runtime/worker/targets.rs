//! Makes each Pulsar topic ready to be written, and looks at it again now and then.

use std::time::{Duration, Instant};

use super::Worker;
use super::events::Event;
use super::target::Target;
use super::waits::Concern;
use crate::config::{Connector, CreateTopic, Guarantee, NewPartitions};
use crate::delivery::{Side, TargetId};
use crate::kafka::Probe;
use crate::pulsar::{self, TopicName, admin};
use crate::runtime::fault::{Fault, judge};

const COUNT_INTERVAL: Duration = Duration::from_secs(10);
const COUNT_RETRY: Duration = Duration::from_secs(1);

impl Worker<'_> {
    pub(super) fn target_for(
        &mut self,
        topic: TopicName,
        side: Side,
        kafka_topic: &str,
    ) -> TargetId {
        let targets = &mut self.batches.targets;
        if let Some(known) = targets.iter().position(|it| it.topic == topic && it.side == side) {
            return TargetId(known);
        }
        let mut target = Target::new(topic, side, kafka_topic);
        if side == Side::Target && self.crew.connector.table.is_none() {
            target.opening_schema = self.crew.connector.formats.fixed_schema().flatten();
        }
        targets.push(target);
        let id = self.batches.delivery.add_target();
        self.count_partitions(id);
        id
    }

    /// Asked again and again, which also shows whether Pulsar is up while nothing is sent.
    pub(super) fn count_partitions(&mut self, id: TargetId) {
        let target = &mut self.batches.targets[id.0];
        let (client, topic, side) = (self.pulsar.clone(), target.topic.clone(), target.side);
        let creation = (target.partitions.is_none() && self.crew.connector.create_topic.is_some())
            .then(|| {
                (self.crew.connector.clone(), self.member.probe(), target.kafka_topic.clone())
            });
        let asked = Instant::now();
        let task = self.post.spawn(async move {
            let count = async {
                if let Some((connector, probe, kafka_topic)) = creation {
                    create(&connector, &topic, side, probe, kafka_topic).await?;
                }
                client.partitions(&topic).await
            };
            Event::Counted(id, asked, count.await)
        });
        target.counting = Some((task, asked));
    }

    pub(super) fn counted(
        &mut self,
        id: TargetId,
        asked: Instant,
        count: Result<u32, pulsar::Error>,
    ) {
        let target = &mut self.batches.targets[id.0];
        if target.counting.take_if(|(_, latest)| *latest == asked).is_none() {
            return;
        }
        target.count_at = Instant::now() + if count.is_ok() { COUNT_INTERVAL } else { COUNT_RETRY };
        match count {
            Ok(count) => {
                target.partitions = Some(count);
                self.waits.clear(Concern::Target(id));
                self.batches.delivery.count_pulsar_partitions(id, count);
            }
            Err(error) => {
                let verdict = judge(Fault::Pulsar { error, topic: &target.topic, schema: None });
                self.accept(Concern::Target(id), verdict);
            }
        }
    }

    pub(super) fn watch_targets(&mut self) {
        let now = Instant::now();
        for id in (0..self.batches.targets.len()).map(TargetId) {
            let target = &mut self.batches.targets[id.0];
            if target.counting.is_some() || target.count_at > now {
                continue;
            }
            target.forget_old_refusal();
            let mut assignments = self.inputs.by_id.values().map(|input| input.assignment);
            if assignments.any(|it| it.target == id || it.dead_letters == Some(id)) {
                self.count_partitions(id);
            } else {
                // Asking about a topic that is no longer written could create it again.
                target.count_at = now + COUNT_RETRY;
                self.waits.clear(Concern::Target(id));
            }
        }
    }
}

async fn create(
    connector: &Connector,
    topic: &TopicName,
    side: Side,
    probe: Probe,
    kafka_topic: String,
) -> Result<(), pulsar::Error> {
    let Some(wanted) = &connector.create_topic else { return Ok(()) };
    let wanted = match side {
        Side::Target => wanted.clone(),
        Side::DeadLetters => CreateTopic {
            partitions: NewPartitions::Count(0),
            retention: wanted.retention,
            schema_compatibility: None,
        },
    };
    let mut kafka_partitions = 0;
    if wanted.partitions == NewPartitions::AsInKafka {
        let unknown = format!("Kafka does not say how many partitions topic {kafka_topic} has");
        let described = tokio::task::spawn_blocking(move || probe.describe(&[kafka_topic])).await;
        let found = described.ok().and_then(Result::ok).and_then(|mut topics| topics.pop());
        kafka_partitions = found.ok_or(pulsar::Error::Unreachable(unknown))?.partitions as u32;
    }
    let deduplicate = connector.guarantee == Guarantee::EffectivelyOnce;
    Ok(admin::ensure_topic(&connector.pulsar, topic, &wanted, kafka_partitions, deduplicate)
        .await?)
}
