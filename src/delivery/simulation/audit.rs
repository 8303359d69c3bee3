//! Compares what Pulsar holds in the end with what Kafka does. It knows nothing of how it got there.

use std::collections::{HashMap, HashSet};

use super::kafka::Log;
use super::plot::Plot;
use super::pulsar::{Broker, DEAD_LETTERS};

pub fn audit(plot: &Plot, logs: &[Log], broker: &Broker) -> Result<(), String> {
    // By side, record and line: when the youngest instance that sent it was born.
    let mut copies = HashMap::new();
    for (index, partition) in broker.partitions.iter().enumerate() {
        let mut latest = vec![None; logs.len()];
        let mut seen_here = HashSet::new();
        for message in partition.messages() {
            let (record, line) = (message.record, message.line);
            let place = (index == DEAD_LETTERS, record, line);
            if plot.promises_no_repeats() && copies.contains_key(&place) {
                return Err(format!("line {line} of record {record} is repeated"));
            }
            let born = copies.entry(place).or_insert(0);
            *born = message.sender_born.max(*born);
            if seen_here.insert(place)
                && latest[message.kafka_partition].replace((record, line)) > Some((record, line))
                && plot.promises_order()
            {
                return Err(format!("line {line} of record {record} is out of order"));
            }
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
