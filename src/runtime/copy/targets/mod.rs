//! Makes each Pulsar topic ready to be written, and looks at it again now and then.

mod context;
mod keeper;
mod setup;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::context::SetupContext;
pub use self::setup::Setup;
use super::Worker;
use super::events::Event;
use super::target::Target;
use crate::bridge::{self, Output, Settings, TargetId};
use crate::config::{Connector, CopySettings};
use crate::convert::format;
use crate::model::{RunError, TopicName};
use crate::pulsar;
use crate::runtime::waits::Operation;

const COUNT_INTERVAL: Duration = Duration::from_secs(10);
const COUNT_RETRY: Duration = Duration::from_secs(1);
/// Targets are tended this often, or one a second if there are more.
const TENDING_INTERVAL: Duration = Duration::from_secs(10);

impl Worker<'_> {
    pub(super) fn target_for(
        &mut self,
        topic: TopicName,
        output: Output,
        kafka_topic: &str,
    ) -> TargetId {
        let (connector, targets) = (&self.run.connector, &mut self.targets);
        let own = connector.settings_of(kafka_topic);
        let is_it = |it: &Target| {
            it.topic == topic && it.output == output && Arc::ptr_eq(&it.settings, own)
        };
        if let Some(known) = targets.iter().position(is_it) {
            return TargetId(known);
        }
        let setup = Setup::new(self.setups.clone(), own.clone(), (topic.clone(), output));
        let mut target = Target::new((topic, output), own.clone(), Arc::new(setup));
        if output == Output::Target && connector.table.is_none() {
            target.opening_schema = own.formats.fixed_schema().flatten();
        }
        targets.push(target);
        let id = self.bridge.add_target(settings(connector, own, output));
        self.count_partitions(id);
        id
    }

    /// Asked again and again, which also shows whether Pulsar is up while nothing is sent.
    pub(super) fn count_partitions(&mut self, id: TargetId) {
        let target = &mut self.targets[id.0];
        let (setup, asked) = (target.setup.clone(), Instant::now());
        let task =
            self.sender.spawn(async move { Event::Counted(id, asked, setup.partitions().await) });
        target.counting = Some((task, asked));
    }

    pub(super) fn counted(
        &mut self,
        id: TargetId,
        asked: Instant,
        count: Result<u32, pulsar::Error>,
    ) {
        let interval = TENDING_INTERVAL.max(Duration::from_secs(self.targets.len() as u64));
        let target = &mut self.targets[id.0];
        if target.counting.take_if(|(_, latest)| *latest == asked).is_none() {
            return;
        }
        target.count_at = Instant::now() + if count.is_ok() { COUNT_INTERVAL } else { COUNT_RETRY };
        match count {
            Ok(count) => {
                if target.partitions.replace(count).is_none() {
                    self.catch_up.see_progress();
                }
                target.owner = target.setup.owner();
                let mut traits = target.setup.traits();
                // A dead letter is never bad.
                traits.is_compacted &= target.output == Output::Target;
                if target.tending.is_none() && target.topic.persistent {
                    let setup = target.setup.clone();
                    target.tending =
                        Some(self.sender.spawn(async move { setup.tend(interval).await }));
                }
                self.waits.clear(Operation::Target(id));
                self.tell(bridge::Event::Counted(id, count, traits));
            }
            Err(error) => {
                let error = RunError::pulsar(&error, &target.topic, None);
                self.on_error(Operation::Target(id), error);
            }
        }
    }

    pub(super) fn watch_targets(&mut self) {
        let now = Instant::now();
        for id in (0..self.targets.len()).map(TargetId) {
            let target = &mut self.targets[id.0];
            if target.counting.is_some() || target.count_at > now {
                continue;
            }
            if self.inputs.writing(id).next().is_some() {
                self.count_partitions(id);
            } else {
                // Asking about a topic that is no longer written could create it again.
                (target.count_at, target.tending) = (now + COUNT_RETRY, None);
                self.waits.clear(Operation::Target(id));
            }
        }
    }
}

fn settings(connector: &Connector, own: &CopySettings, output: Output) -> Settings {
    let (Connector { guarantee, table, .. }, CopySettings { formats, producer, routing, .. }) =
        (connector, own);
    Settings {
        guarantee: *guarantee,
        splits_records: table.is_some() || formats.delimiter_of(format::Side::Value).is_some(),
        pins_partition_count: table.is_some(),
        routing: *routing,
        batching: producer.batching,
        chunking: producer.chunking || output == Output::DeadLetters,
        compression: producer.compression,
        is_compression_chosen: producer.is_compression_chosen,
    }
}
