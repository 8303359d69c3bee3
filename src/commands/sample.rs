//! Some records from all over many partitions, at the cost of three fetches each.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use super::Result;
use crate::kafka::{self, Found, OffsetRange, Reader, StandaloneConsumer};
use crate::model::{Record, TopicPartition};

const RECORDS_A_PLACE: i64 = 20;

/// Shows `visit` records from the start, middle and end of each span, with that span's index. Kafka
/// is asked even for an empty one, which proves the right to read. Returns those that failed.
pub fn spread(
    consumer: &StandaloneConsumer,
    spans: &[(TopicPartition, Range<i64>)],
    mut visit: impl FnMut(usize, &Record) -> Result<()>,
) -> Result<BTreeMap<usize, kafka::Error>> {
    let mut failures = BTreeMap::new();
    for place in 0..3 {
        let sound = spans.iter().enumerate().filter(|(index, _)| !failures.contains_key(index));
        let parts = sound.filter_map(|(index, (at, span))| {
            let (range, records) = part(span, place)?;
            Some(((index, records), OffsetRange::new(at, range.start, range.end)))
        });
        let (mut wanted, ranges): (Vec<_>, Vec<_>) = parts.unzip();
        if ranges.is_empty() {
            break;
        }
        let mut reader = Reader::open(consumer, &ranges)?;
        let mut take = |Found { range, record, .. }: Found| -> Result<_> {
            let (index, left) = &mut wanted[range];
            visit(*index, &record)?;
            *left -= 1;
            Ok(if *left > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        while reader.wait(&mut take)? {}
        failures.extend(reader.failures.into_iter().map(|(range, why)| (wanted[range].0, why)));
    }
    Ok(failures)
}

/// Where to read, and how many records. A short span is read whole.
fn part(&Range { start, end }: &Range<i64>, place: usize) -> Option<(Range<i64>, i64)> {
    if end - start <= 3 * RECORDS_A_PLACE {
        return (place == 0).then_some((start..end, 3 * RECORDS_A_PLACE));
    }
    let cuts = [start, start.midpoint(end - RECORDS_A_PLACE), end - RECORDS_A_PLACE, end];
    Some((cuts[place]..cuts[place + 1], RECORDS_A_PLACE))
}
