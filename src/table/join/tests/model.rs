//! Random joins and changes, against maps that are searched in full at every step.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::{rig, settings};
use crate::convert::format::Format;
use crate::table::testing::{Input, Payload, Seen, record};
use crate::table::{HeadersFrom, JoinKind, JoinSettings};

#[derive(Clone)]
struct Row {
    value: Json,
    input: Input,
}

struct Model {
    settings: JoinSettings,
    tables: Vec<BTreeMap<String, Row>>,
}

impl Model {
    /// The key under which `table` takes part in the result of `key`.
    fn key_in(&self, table: usize, key: &str) -> Option<String> {
        let Some(field) = &self.settings.tables().nth(table)?.foreign_key else {
            return Some(key.to_owned());
        };
        Some(self.tables[0].get(key)?.value[field].as_u64()?.to_string())
    }

    fn rows(&self, key: &str) -> Vec<Option<&Row>> {
        let row = |table: usize| self.tables[table].get(&self.key_in(table, key)?);
        (0..self.tables.len()).map(row).collect()
    }

    fn result(&self, key: &str) -> Option<Json> {
        let rows = self.rows(key);
        let exists = match self.settings.kind {
            JoinKind::Inner => rows.iter().all(Option::is_some),
            JoinKind::Left => rows[0].is_some(),
            JoinKind::Right => rows[1].is_some(),
            JoinKind::Full => rows.iter().any(Option::is_some),
        };
        let fields = self.settings.tables().zip(rows);
        let fields = fields.map(|(table, row)| (&table.alias, json!(row.map(|row| &row.value))));
        exists.then(|| fields.collect())
    }

    fn inputs(&self, key: &str) -> Vec<Option<Input>> {
        self.rows(key).into_iter().map(|row| Some(row?.input.clone())).collect()
    }

    /// What the result of `key` must be like, if `trigger` emits it.
    fn output(&self, key: &str, trigger: &Input, partners: Option<&[Option<Input>]>) -> Seen {
        let mut inputs = partners.map_or_else(|| self.inputs(key), <[_]>::to_vec);
        inputs[trigger.table] = Some(trigger.clone());
        let headers_from = match (self.settings.headers_from, self.settings.kind) {
            (Some(HeadersFrom::Left), _) | (None, JoinKind::Left) => &inputs[..1],
            (Some(HeadersFrom::Right), _) | (None, JoinKind::Right) => &inputs[1..],
            (Some(HeadersFrom::All), _) => &inputs[..],
            _ => &inputs[trigger.table..][..1],
        };
        let is_foreign = self.settings.tables().nth(trigger.table).unwrap().foreign_key.is_some();
        let latest = inputs.iter().flatten().map(|input| input.time_ms).max().unwrap();
        Seen {
            key: key.to_owned(),
            kind: None,
            value: self.result(key),
            headers: headers_from.iter().flatten().flat_map(|it| it.headers.clone()).collect(),
            time_ms: if is_foreign { trigger.time_ms } else { latest },
            offset: trigger.offset,
        }
    }
}

fn random_settings(rng: &mut Rng, format: Format) -> JoinSettings {
    use {HeadersFrom as From, JoinKind as Kind};
    let kind = rng.choice([Kind::Inner, Kind::Left, Kind::Right, Kind::Full]).unwrap();
    let foreign_keys: Vec<_> = match kind {
        Kind::Right | Kind::Full => vec![None],
        _ => (0..rng.u8(1..4)).map(|_| rng.choice([None, Some("a"), Some("b")]).unwrap()).collect(),
    };
    let right = Some(From::Right).filter(|_| foreign_keys.len() == 1);
    let from =
        rng.choice([None, None, Some(From::Trigger), Some(From::Left), Some(From::All), right]);
    JoinSettings { headers_from: from.unwrap(), ..settings(kind, &foreign_keys, format) }
}

/// An Avro result has no field for a table whose type is not known yet.
fn with_every_field(mut seen: Seen, settings: &JoinSettings) -> Seen {
    if let Some(Json::Object(fields)) = &mut seen.value {
        settings.tables().for_each(|table| _ = fields.entry(&table.alias).or_insert(Json::Null));
    }
    seen
}

fn compare(format: Format, seeds: u64) {
    let nullable = json!(["null", "long"]);
    let mut fields = [("a", nullable.clone()), ("b", nullable), ("v", json!("long"))];
    let keys: Vec<_> = (0..9).map(|key| key.to_string()).collect();
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let settings = random_settings(rng, format);
        let mut rig = rig(settings.clone()).with_chaos(seed);
        let mut model = Model { tables: vec![BTreeMap::new(); settings.with.len() + 1], settings };
        for offset in 0..120 {
            let table = if rng.bool() { 0 } else { rng.usize(1..model.tables.len()) };
            let key = &keys[if rng.bool() { rng.usize(..2) } else { rng.usize(..keys.len()) }];
            let mut reference = || rng.choice([None, Some(0), Some(0), Some(0), Some(1)]).unwrap();
            let value = json!({"a": reference(), "b": reference(), "v": offset});
            rng.shuffle(&mut fields);
            let payload = (rng.u8(..4) > 0).then(|| match format {
                Format::Avro => Payload::avro(&record("Row", &fields), &value),
                _ => Payload::text(&value),
            });
            let headers =
                (0..rng.u8(..3)).map(|n| ("h".into(), (n != 1).then(|| offset.to_string())));
            let (headers, time_ms) = (headers.collect(), rng.u64(..1000));
            let input = Input { headers, time_ms, offset, ..Input::of(table, key, payload) };

            let before: Vec<_> = keys.iter().map(|key| model.result(key)).collect();
            // A left row's tombstone still meets the rows that the row had met.
            let is_left_delete = table == 0 && input.value.is_none();
            let partners = is_left_delete.then(|| model.inputs(key));
            match input.value {
                Some(_) => {
                    model.tables[table].insert(key.clone(), Row { value, input: input.clone() })
                }
                None => model.tables[table].remove(key),
            };
            let seen = rig.push(&input).unwrap().into_iter();
            let mut seen = seen.map(|it| with_every_field(it, &model.settings)).peekable();
            let context = format!("seed {seed}, offset {offset}, {:?}", model.settings);
            for (result_key, before) in keys.iter().zip(before) {
                let is_touched = model.key_in(table, result_key).as_ref() == Some(key);
                let expected = model.output(result_key, &input, partners.as_deref());
                let found = seen.next_if(|it| is_touched && it.key == *result_key);
                // Whether a result that never was gets a tombstone is checked by the table of cases.
                if !is_touched || found.is_none() && before.is_none() && expected.value.is_none() {
                    continue;
                }
                assert_eq!(found, Some(expected), "{context}");
            }
            assert_eq!(seen.next(), None, "{context}");
        }
    }
}

#[test]
fn json_joins_match_the_model() {
    compare(Format::Json, 200);
}

#[test]
fn avro_joins_match_the_model_across_schema_versions() {
    compare(Format::Avro, 24);
}
