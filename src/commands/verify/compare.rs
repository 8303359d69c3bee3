//! What the traces of one record say about it.

use serde::Serialize;

use super::trace::{Kind, Trace};

const EXAMPLES_OF_EACH_FAULT: u64 = 5;

/// Counts of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, derive_more::AddAssign)]
pub struct Tally {
    pub compared: u64,
    pub missing: u64,
    pub repeated: u64,
    pub reordered: u64,
    pub altered: u64,
    /// In Pulsar, but bad when converted now, so that nothing says what the copy should be.
    pub uncompared: u64,
    /// Open ones, whose records the target lacks.
    pub dead_letters: u64,
    /// Records whose dead letters were dropped.
    pub dropped: u64,
    /// Bad records, which the policy left out.
    pub skipped: u64,
    /// In Kafka, but older than all that Pulsar holds of their partition.
    pub before_pulsar: u64,
    /// In Pulsar, but compacted away or aborted in Kafka.
    pub gone_from_kafka: u64,
    /// Written by `restore --native`, and so not copied back.
    pub restored: u64,
    /// Written by the connector's mirror, and so not copied back.
    pub mirrored: u64,
    /// Of a sink: in Pulsar, but before its start, or removed from Kafka by retention or compaction.
    pub not_due: u64,
    /// Of a sink: in Kafka, but no longer in Pulsar.
    pub gone_from_pulsar: u64,
    /// Not yet committed by the connector.
    pub uncopied: u64,
    /// Those of the uncopied that are in or behind an open transaction, counted as offsets.
    pub held_back: u64,
}

impl Tally {
    pub fn differences(&self) -> u64 {
        self.missing + self.repeated + self.reordered + self.altered
    }

    /// Comparing nothing proves nothing, unless there was nothing to compare.
    pub fn is_ok(&self, strict: bool) -> bool {
        let is_vacuous = self.compared == 0 && self.before_pulsar + self.skipped > 0;
        let left_out = if strict { self.dead_letters + self.skipped } else { 0 };
        self.differences() + self.uncompared + self.uncopied + left_out == 0 && !is_vacuous
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Missing,
    Repeated,
    Reordered,
    Altered,
    Uncompared,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub kind: Fault,
    /// Of a sink's message, its entry's.
    pub offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// What was altered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<&'static str>,
}

#[derive(Default)]
struct Findings {
    missing: bool,
    repeated: bool,
    reordered: bool,
    altered: Vec<&'static str>,
    uncompared: bool,
}

/// `traces` are all those of one offset, sorted.
pub fn compare(traces: &[Trace], tally: &mut Tally, examples: &mut Vec<Difference>) {
    let of = |kind: Kind| {
        let from = traces.partition_point(|trace| trace.kind < kind);
        &traces[from..traces.partition_point(|trace| trace.kind <= kind)]
    };
    let (due, messages, dead_letters) =
        (of(Kind::DueMessage), of(Kind::Message), of(Kind::DeadLetter));
    let first = traces[0];
    let findings = if first.kind >= Kind::Message {
        // A letter needs a decision all the more once Kafka has lost its record.
        let count =
            if messages.is_empty() { &mut tally.dead_letters } else { &mut tally.gone_from_kafka };
        return *count += 1;
    } else if !messages.is_empty() {
        compare_copies(due, messages)
    } else if !of(Kind::Dropped).is_empty() {
        return tally.dropped += 1;
    } else if !dead_letters.is_empty() {
        tally.dead_letters += 1;
        compare_copies(of(Kind::DueDeadLetter), dead_letters)
    } else if !of(Kind::Restored).is_empty() {
        return tally.restored += 1;
    } else if !of(Kind::Mirrored).is_empty() {
        return tally.mirrored += 1;
    } else if !of(Kind::DueNothing).is_empty() {
        return tally.skipped += 1;
    } else if traces.iter().any(|due| due.flagged) {
        return tally.before_pulsar += 1;
    } else {
        Findings { missing: true, ..Findings::default() }
    };

    let Findings { missing, repeated, reordered, altered, uncompared } = findings;
    tally.compared += u64::from(!uncompared);
    let faults = [
        (Fault::Missing, missing, &mut tally.missing),
        (Fault::Repeated, repeated, &mut tally.repeated),
        (Fault::Reordered, reordered, &mut tally.reordered),
        (Fault::Altered, !altered.is_empty(), &mut tally.altered),
        (Fault::Uncompared, uncompared, &mut tally.uncompared),
    ];
    for (kind, _, count) in faults.into_iter().filter(|(_, is_found, _)| *is_found) {
        *count += 1;
        if *count <= EXAMPLES_OF_EACH_FAULT {
            let parts = if kind == Fault::Altered { altered.clone() } else { Vec::new() };
            examples.push(Difference { kind, offset: first.offset, message_id: None, parts });
        }
    }
}

/// `due` has a trace for each line, or none where the record went another way when it was copied
/// than it would now. Then only the copies' number and order can be checked.
fn compare_copies(due: &[Trace], copies: &[Trace]) -> Findings {
    let mut findings = Findings { uncompared: due.is_empty(), ..Findings::default() };
    let mut lines_found = 0;
    for line in copies.chunk_by(|a, b| a.line == b.line) {
        findings.repeated |= line.len() > 1;
        findings.reordered |= line.iter().all(|copy| copy.flagged);
        let mut note = |part| {
            if !findings.altered.contains(&part) {
                findings.altered.push(part);
            }
        };
        match due.get(line[0].line as usize) {
            Some(due) => {
                lines_found += usize::from(!due.flagged);
                line.iter().flat_map(|copy| due.digest.differences(copy.digest)).for_each(note);
            }
            None if due.is_empty() => {}
            None => note("value"),
        }
    }
    findings.missing = lines_found < due.iter().filter(|due| !due.flagged).count();
    findings
}

#[cfg(test)]
mod tests {
    use super::super::trace::Digest;
    use super::*;

    /// A trace is its kind's letter, its line, `!` if flagged and `x` if its value is another.
    fn compared(traces: &str) -> Tally {
        let trace = |text: &str| Trace {
            partition: 0,
            offset: 0,
            kind: match &text[..1] {
                "D" => Kind::DueMessage,
                "B" => Kind::DueDeadLetter,
                "N" => Kind::DueNothing,
                "U" => Kind::DueUnknown,
                "R" => Kind::Restored,
                "X" => Kind::Dropped,
                "m" => Kind::Message,
                _ => Kind::DeadLetter,
            },
            line: text[1..2].parse().unwrap(),
            flagged: text.contains('!'),
            digest: Digest { value: text.contains('x').into(), ..Digest::default() },
        };
        let mut traces: Vec<_> = traces.split(' ').map(trace).collect();
        traces.sort();
        let mut tally = Tally::default();
        compare(&traces, &mut tally, &mut Vec::new());
        tally
    }

    #[test]
    fn each_fate_of_a_record_is_told_apart() {
        let none = Tally::default();
        let good = Tally { compared: 1, ..none };
        let cases = [
            ("D0 D1 m0 m1", good),
            ("D0! D1 m1", good),
            ("B0 m0", Tally { uncompared: 1, ..none }),
            ("N0 m0", Tally { uncompared: 1, ..none }),
            ("U0 m0", Tally { uncompared: 1, ..none }),
            ("U0", Tally { missing: 1, ..good }),
            ("D0", Tally { missing: 1, ..good }),
            ("B0", Tally { missing: 1, ..good }),
            ("D0 D1 m0", Tally { missing: 1, ..good }),
            ("D0 m0 m0!", Tally { repeated: 1, ..good }),
            ("D0 m0!", Tally { reordered: 1, ..good }),
            ("D0 m0x", Tally { altered: 1, ..good }),
            ("D0 m0 m1", Tally { altered: 1, ..good }),
            ("B0 d0", Tally { dead_letters: 1, ..good }),
            ("D0 B0 d0x", Tally { dead_letters: 1, altered: 1, ..good }),
            ("B0 d0x", Tally { dead_letters: 1, altered: 1, ..good }),
            ("D0 N0", Tally { skipped: 1, ..none }),
            ("D0 R0", Tally { restored: 1, ..none }),
            ("D0 R0 m0", good),
            ("B0 X0", Tally { dropped: 1, ..none }),
            ("D0 X0 m0", good),
            ("d0", Tally { dead_letters: 1, ..none }),
            ("D0!", Tally { before_pulsar: 1, ..none }),
            ("m0", Tally { gone_from_kafka: 1, ..none }),
        ];
        for (traces, expected) in cases {
            assert_eq!(compared(traces), expected, "{traces}");
        }
    }
}
