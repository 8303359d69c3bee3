//! Compares what Pulsar holds in the end with what Kafka does. It knows nothing of how it got there.

use std::collections::{HashMap, HashSet};

use super::kafka::Log;
use super::plot::Plot;
use super::pulsar::{Broker, DEAD_LETTERS};

pub fn audit(plot: &Plot, logs: &[Log], broker: &Broker) -> Result<(), String> {
    // By side, record and line: when the youngest instance that sent it was born.
    let mut copies = HashMap::new();
    // By Pulsar partition and Kafka partition: the latest first copy.
    let mut latest = HashMap::new();
    // A stalled instance may be the only one to have read a record that has expired since.
    let held: HashSet<_> = logs.iter().flat_map(Log::records).map(|it| it.number).collect();
    for (partition, message) in broker.messages() {
        let (record, line) = (message.record, message.line);
        let place = (partition == DEAD_LETTERS, record, line);
        let is_repeat = copies.contains_key(&place);
        if is_repeat && plot.promises_no_repeats() {
            return Err(format!("line {line} of record {record} is repeated"));
        }
        let born = copies.entry(place).or_insert(0);
        *born = message.sender_born.max(*born);
        if !is_repeat
            && held.contains(&record)
            && latest.insert((partition, message.kafka_partition), place) > Some(place)
            && plot.promises_order()
        {
            return Err(format!("line {line} of record {record} is out of order"));
        }
    }
    for record in logs.iter().flat_map(Log::records).filter(|_| plot.promises_no_loss()) {
        let has = |is_dead, line| {
            copies
                .get(&(is_dead, record.number, line))
                .is_some_and(|born| *born >= record.due_since)
        };
        if !has(true, 0) && !(0..record.lines).all(|line| has(false, line)) {
            return Err(format!("record {} is lost", record.number));
        }
    }
    Ok(())
}
