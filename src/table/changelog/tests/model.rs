//! Random settings and changes, against a map of rows.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::convert::format::Format;
use crate::table::testing::{Input, Payload, Rig, Seen, record};
use crate::table::{ChangelogProducer, ChangelogSettings, OperatorSettings};

#[derive(Default)]
struct Model {
    settings: ChangelogSettings,
    rows: HashMap<String, Json>,
    /// The highest sequence of each key, which outlives its row.
    sequences: HashMap<String, i64>,
}

type Emitted = Vec<(Option<&'static str>, Option<Json>)>;

impl Model {
    fn apply(&mut self, key: &str, row: Option<&Json>) -> Emitted {
        let settings = &self.settings;
        let kind = match row {
            None => "-D",
            Some(_) if settings.rowkind_field.is_none() => "+I",
            Some(row) => KINDS.into_iter().find(|kind| row["op"] == *kind).unwrap(),
        };
        if kind.starts_with('-') && settings.ignore_delete
            || kind == "-U" && settings.ignore_update_before
        {
            return Vec::new();
        }
        let mut emitted = match settings.producer {
            ChangelogProducer::Input => vec![(row.map(|_| kind), row.cloned())],
            ChangelogProducer::Lookup => self.look_up(key, kind, row),
        };
        if self.settings.tombstone_on_delete == Some(true)
            && emitted.last().is_some_and(|it| it.0 == Some("-D"))
        {
            emitted.push((None, None));
        }
        emitted
    }

    fn look_up(&mut self, key: &str, kind: &str, row: Option<&Json>) -> Emitted {
        let settings = &self.settings;
        if let (Some(row), false) = (row, settings.sequence_fields.is_empty()) {
            let sequence = row["seq"].as_i64().unwrap();
            if self.sequences.get(key).is_some_and(|&highest| sequence < highest) {
                return Vec::new();
            }
            self.sequences.insert(key.into(), sequence);
        }
        let stored = self.rows.get(key).cloned();
        let mut retraction = stored.clone();
        if let (Some(retraction), Some(row)) = (&mut retraction, row) {
            for field in &settings.preserve_on_retract {
                retraction[field] = row[field].clone();
            }
        }
        if kind.starts_with('-') {
            self.rows.remove(key);
            return retraction.into_iter().map(|row| (Some("-D"), Some(row))).collect();
        }
        let content = |row: &Json| {
            let mut row = row.clone();
            settings.rowkind_field.iter().for_each(|name| row[name] = Json::Null);
            row
        };
        if settings.row_deduplicate && stored.as_ref().map(content) == row.map(content) {
            return Vec::new();
        }
        self.rows.insert(key.into(), row.unwrap().clone());
        match retraction {
            None => vec![(Some("+I"), row.cloned())],
            Some(_) => vec![(Some("-U"), retraction), (Some("+U"), row.cloned())],
        }
    }
}

const KINDS: [&str; 4] = ["+I", "-U", "+U", "-D"];

fn random_settings(rng: &mut Rng) -> ChangelogSettings {
    let is_lookup = rng.u8(..5) > 0;
    let mut maybe = |is_allowed: bool, name: &str| {
        Vec::from_iter((is_allowed && rng.bool()).then(|| name.to_owned()))
    };
    ChangelogSettings {
        producer: if is_lookup { ChangelogProducer::Lookup } else { ChangelogProducer::Input },
        primary_key: maybe(true, "id"),
        rowkind_field: maybe(true, "op").pop(),
        sequence_fields: maybe(is_lookup, "seq"),
        preserve_on_retract: [maybe(is_lookup, "at"), maybe(is_lookup, "seq")].concat(),
        row_deduplicate: is_lookup && rng.bool(),
        ignore_delete: rng.u8(..6) == 0,
        ignore_update_before: rng.u8(..4) == 0,
        tombstone_on_delete: Some(rng.bool()),
        ..ChangelogSettings::default()
    }
}

/// The same row in one of two spellings, or one of two schema versions.
fn encode(row: &Json, format: Format, rng: &mut Rng) -> Payload {
    let mut fields =
        [("id", "long"), ("op", "string"), ("seq", "long"), ("at", "int"), ("v", "string")]
            .map(|(name, kind)| (name, json!(kind)));
    match (format, rng.bool()) {
        (Format::Avro, false) => {}
        (Format::Avro, true) => {
            fields[3].1 = json!(["null", "long"]);
            fields.reverse();
        }
        (_, false) => return Payload::text(row),
        (_, true) => return Payload::text(format!(" {row:#}\n")),
    }
    Payload::avro(&record("Row", &fields), row)
}

fn compare(format: Format, seeds: u64) {
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let settings = random_settings(rng);
        let mut model = Model { settings: settings.clone(), ..Model::default() };
        let operator = OperatorSettings::Changelog(settings);
        let mut rig = Rig::new(operator, Format::String, format).with_chaos(seed);
        for offset in 0..80 {
            let (id, sequence) = (rng.u8(..4), offset as i64 / 8 + rng.i64(-2..1));
            let (op, value) = (KINDS[rng.usize(..4)], ["a", "\"b\""][rng.usize(..2)]);
            let row = json!({"id": id, "op": op, "seq": sequence, "at": rng.u8(..2), "v": value});
            let (key, row) = (id.to_string(), Some(&row).filter(|_| rng.u8(..8) > 0));
            let (headers, time_ms) = (vec![("h".into(), Some(offset.to_string()))], rng.u64(..99));
            let input = Input::of(0, &key, row.map(|row| encode(row, format, rng)));
            let seen = rig.push(&Input { headers: headers.clone(), time_ms, offset, ..input });
            let expected = model.apply(&key, row).into_iter().map(|(kind, value)| Seen {
                key: key.clone(),
                kind,
                value,
                headers: headers.clone(),
                time_ms,
                offset,
            });
            assert_eq!(seen, Ok(expected.collect()), "seed {seed}, {:?}", model.settings);
        }
    }
}

#[test]
fn json_changelogs_match_the_model() {
    compare(Format::Json, 300);
}

#[test]
fn avro_changelogs_match_the_model_across_schema_versions() {
    compare(Format::Avro, 60);
}
