//! The value of a result: a field for each table.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;
use smallvec::SmallVec;

use super::stored::JoinRow;
use crate::convert::format::avro::datum::{AvroSchema, Printer};
use crate::model::Schema;
use crate::table::codec::Malformed;
use crate::table::json::quote;
use crate::table::operator::Datum;
use crate::table::settings::JoinSettings;
use crate::table::shape::{Shapes, avro_schema, put_shape_id, read_shape_id};
use crate::table::store::{StateKey, Store, StoreError};

const NAMESPACE: &str = "kafka2pulsar";
const NAME: &str = "Joined";

/// The shape of each table's field.
type Versions = SmallVec<[Option<u64>; 4]>;

pub struct Results {
    aliases: Vec<String>,
    is_avro: bool,
    /// The tables in the order of their aliases' bytes, as canonical JSON has them.
    sorted: Vec<usize>,
    /// The type to declare for a table that has no row in a result.
    latest: Versions,
    schemas: HashMap<Versions, Arc<Schema>>,
    buffer: Vec<u8>,
}

impl Results {
    pub fn new(settings: &JoinSettings, store: &Store) -> Result<Self, StoreError> {
        let aliases: Vec<_> = settings.tables().map(|table| table.alias.clone()).collect();
        let mut sorted: Vec<_> = (0..aliases.len()).collect();
        sorted.sort_by_key(|&table| &aliases[table]);
        let mut latest = Versions::new();
        for table in 0..aliases.len() {
            latest.push(match store.get(&StateKey::latest_schema(table))? {
                Some(entry) => read_shape_id(&mut entry.reader())?,
                None => None,
            });
        }
        let is_avro = settings.is_avro();
        Ok(Self { aliases, is_avro, sorted, latest, schemas: HashMap::new(), buffer: Vec::new() })
    }

    pub fn lacks_schema(&self, table: usize) -> bool {
        self.is_avro && self.latest[table].is_none()
    }

    pub fn note_schema(&mut self, table: usize, shape: u64, store: &mut Store) {
        if self.latest[table].replace(shape) != Some(shape) {
            store.put(&StateKey::latest_schema(table), |out| put_shape_id(Some(shape), out));
        }
    }

    pub fn write(
        &mut self,
        rows: &[Option<JoinRow>],
        shapes: &mut Shapes,
        store: &Store,
    ) -> Result<Datum<'_>, StoreError> {
        self.buffer.clear();
        if !self.is_avro {
            self.write_json(rows);
            return Ok(Datum { bytes: &self.buffer, schema: None });
        }
        let mut versions = Versions::new();
        for (row, &latest) in rows.iter().zip(&self.latest) {
            const BRANCH_0: u8 = 0;
            const BRANCH_1: u8 = 2;
            versions.push(row.as_ref().map_or(latest, |row| row.shape));
            match row {
                Some(row) => self.buffer.extend([BRANCH_1].iter().chain(row.value)),
                None => self.buffer.extend(latest.map(|_| BRANCH_0)),
            }
        }
        if !self.schemas.contains_key(&versions) {
            self.schemas.insert(versions.clone(), self.schema(&versions, shapes, store)?);
        }
        Ok(Datum { bytes: &self.buffer, schema: self.schemas.get(&versions) })
    }

    fn write_json(&mut self, rows: &[Option<JoinRow>]) {
        for &table in &self.sorted {
            self.buffer.push(if self.buffer.is_empty() { b'{' } else { b',' });
            quote(&self.aliases[table], &mut self.buffer);
            self.buffer.push(b':');
            self.buffer.extend_from_slice(rows[table].as_ref().map_or(b"null", |row| row.value));
        }
        self.buffer.push(b'}');
    }

    /// A table of unknown type gets no field yet. Adding one with a default later is a change that
    /// Pulsar's default rule allows, which changing its type is not.
    fn schema(
        &self,
        versions: &Versions,
        shapes: &mut Shapes,
        store: &Store,
    ) -> Result<Arc<Schema>, StoreError> {
        let mut printer = Printer::default();
        printer.reserve(&format!("{NAMESPACE}.{NAME}"));
        let (mut fields, mut origins) = (Vec::new(), Vec::new());
        for (alias, &version) in self.aliases.iter().zip(versions) {
            let Some(shape) = shapes.load(version, store)? else { continue };
            let row = printer.print(shape.avro().map_err(|_| Malformed)?, AvroSchema::ROOT, alias);
            fields.push(json!({"name": alias, "type": ["null", row], "default": null}));
            origins.push(shape.schema.origin.clone());
        }
        let record =
            json!({"type": "record", "name": NAME, "namespace": NAMESPACE, "fields": fields});
        Ok(avro_schema(&record, format!("the join of {}", origins.join(" and "))))
    }
}
