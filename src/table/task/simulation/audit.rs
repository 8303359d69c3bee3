//! What has reached Pulsar, against what the inputs call for.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::kafka::{Content, Partition};
use crate::model::{Messages, Record};
use crate::table::{Outbox, Plan};

#[derive(Clone, Debug)]
pub struct Row {
    pub key: String,
    pub value: Option<Value>,
}

/// Each has a number of its own.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Good { number: usize, to: usize },
    Bad(usize),
}

impl Value {
    pub fn text(self) -> String {
        match self {
            Self::Good { number, to } => json!({"n": number, "to": to.to_string()}).to_string(),
            Self::Bad(number) => format!("bad {number}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    CaughtUp,
    /// After Kafka lost something, and with the cause.
    Stopped,
}

type Outputs = BTreeMap<String, Vec<String>>;

pub struct Delivered {
    outbox: Outbox,
    next_offset: i64,
    /// By key: each message's row kind and payload.
    results: Outputs,
    dead_letters: Vec<String>,
}

impl Delivered {
    pub fn new(plan: &Plan) -> Self {
        let outbox = Outbox::new(plan.owner_id());
        Self { outbox, next_offset: 0, results: Outputs::new(), dead_letters: Vec::new() }
    }

    /// Returns the offset that it has read up to.
    pub fn read(&mut self, outbox: &Partition) -> i64 {
        for entry in outbox.committed().filter(|entry| entry.offset >= self.next_offset) {
            let Content::Record { value, .. } = &entry.content else { continue };
            let (topic, offset, value) = ("outbox", entry.offset, value.as_deref());
            let record = Record {
                topic,
                partition: 0,
                offset,
                timestamp: None,
                key: None,
                value,
                headers: &[],
            };
            let mut pack = self.outbox.read(&record).unwrap();
            for index in 0..pack.len() {
                let (is_dead_letter, message) = (pack.is_dead_letter, pack.get(index));
                let payload = String::from_utf8_lossy(message.payload.unwrap_or(b"null"));
                let kind = message.properties.iter().find(|(name, _)| *name == "__rowkind");
                let list = match is_dead_letter {
                    true => &mut self.dead_letters,
                    false => self.results.entry(message.key.text().unwrap().into()).or_default(),
                };
                list.push(format!("{}{payload}", kind.map_or("", |(_, kind)| kind)));
            }
        }
        self.next_offset = self.next_offset.max(outbox.log().stable_end);
        self.next_offset
    }

    pub fn rewind_to(&mut self, offset: i64) {
        self.next_offset = self.next_offset.min(offset);
    }

    /// `feeds` has the rows of each partition of each feed.
    pub fn audit<const N: usize>(
        &self,
        feeds: &[[Vec<Row>; N]],
        ending: Ending,
    ) -> Result<(), String> {
        let is_right = |got: &[String], wanted: &[String]| match ending {
            Ending::CaughtUp => got == wanted,
            Ending::Stopped => wanted.starts_with(got),
        };
        let values = feeds.iter().flatten().flatten().filter_map(|row| row.value);
        let bad = Vec::from_iter(values.filter(|it| matches!(it, Value::Bad(_))).map(Value::text));
        for letter in bad {
            let count = self.dead_letters.iter().filter(|it| **it == letter).count();
            if count > 1 || count == 0 && ending == Ending::CaughtUp {
                return Err(format!("{letter} was a dead letter {count} times"));
            }
        }
        let (wanted, got) = match feeds {
            [only] => (changelog(only.iter().flatten()).0, self.results.clone()),
            [right, left] if ending == Ending::CaughtUp => {
                let tables = [left, right].map(|feed| changelog(feed.iter().flatten()).1);
                (join(&tables[0], &tables[1]), self.compacted())
            }
            _ => return Ok(()),
        };
        for key in wanted.keys().chain(got.keys()) {
            let [got, wanted] =
                [&got, &wanted].map(|all| all.get(key).map_or(&[][..], Vec::as_slice));
            if !is_right(got, wanted) {
                return Err(format!("key {key} got {got:?}, not {wanted:?}"));
            }
        }
        Ok(())
    }

    fn compacted(&self) -> Outputs {
        let last = self.results.iter().map(|(key, all)| (key, &all[all.len() - 1]));
        let live = last.map(|(key, text)| (key, serde_json::from_str::<Json>(text).unwrap()));
        live.filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key.clone(), vec![it.to_string()]))
            .collect()
    }
}

/// The changes of each key, and the rows that are left.
fn changelog<'a>(rows: impl Iterator<Item = &'a Row>) -> (Outputs, BTreeMap<String, String>) {
    let (mut changes, mut table) = (Outputs::new(), BTreeMap::new());
    for Row { key, value } in rows.filter(|row| !matches!(row.value, Some(Value::Bad(_)))) {
        let (old, new) = (table.remove(key), value.map(Value::text));
        table.extend(new.clone().map(|new| (key.clone(), new)));
        changes.entry(key.clone()).or_default().extend(match (old, new) {
            (None, None) => vec![],
            (None, Some(new)) => vec![format!("+I{new}")],
            (Some(old), None) => vec![format!("-D{old}")],
            (Some(old), Some(new)) => vec![format!("-U{old}"), format!("+U{new}")],
        });
    }
    (changes, table)
}

fn join(left: &BTreeMap<String, String>, right: &BTreeMap<String, String>) -> Outputs {
    let parse = |text: &String| serde_json::from_str::<Json>(text).unwrap();
    let result = |row: Json| {
        let partner = right.get(row["to"].as_str().unwrap()).map(parse);
        vec![json!({"left": row, "right": partner}).to_string()]
    };
    left.iter().map(|(key, row)| (key.clone(), result(parse(row)))).collect()
}
