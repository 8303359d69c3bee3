//! The Avro schemas of rows and keys. They are stored with the state, so that an old row can be
//! read after the registry has lost its schema.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value as Json;

use super::codec::{Encode, Malformed, Reader};
use super::store::{StateKey, Store, StoreError};
use crate::convert::format::avro::datum::{AvroSchema, NodeId, Printer};
use crate::model::{BadRecord, Schema, SchemaKind};

const RECENT_SCHEMAS: usize = 16;

pub struct Shape {
    /// A hash of the schema, and so the same in every run.
    pub id: u64,
    pub schema: Arc<Schema>,
    avro: OnceCell<Result<AvroSchema, String>>,
    is_stored: Cell<bool>,
}

impl Shape {
    pub fn avro(&self) -> Result<&AvroSchema, BadRecord> {
        let parsed = self.avro.get_or_init(|| match self.schema.kind {
            SchemaKind::Avro => AvroSchema::parse(&self.schema.data),
            other => Err(format!("it is a {}, not a record", other.java_name())),
        });
        parsed.as_ref().map_err(|cause| {
            BadRecord::new("invalid_row", format!("cannot use {}: {cause}", self.schema.origin))
        })
    }

    /// Makes sure that `store` has this schema, and gives the id to find it by.
    pub fn keep(&self, store: &mut Store) -> u64 {
        if !self.is_stored.replace(true) {
            store.put(&StateKey::schema(self.id), |out| put_schema(&self.schema, out));
        }
        self.id
    }
}

#[derive(Default)]
pub struct Shapes {
    by_id: HashMap<u64, Rc<Shape>>,
    /// Spares hashing a schema's text for each row.
    recent: Vec<(Arc<Schema>, Rc<Shape>)>,
    parts: HashMap<(u64, NodeId), Rc<Shape>>,
}

impl Shapes {
    pub fn of(&mut self, schema: &Arc<Schema>) -> Rc<Shape> {
        if let Some((_, shape)) = self.recent.iter().find(|seen| Arc::ptr_eq(&seen.0, schema)) {
            return shape.clone();
        }
        let id = xxhash_rust::xxh3::xxh3_64_with_seed(&schema.data, schema.kind as u64);
        let shape = self.add(id, schema.clone());
        self.recent.truncate(RECENT_SCHEMAS - 1);
        self.recent.insert(0, (schema.clone(), shape.clone()));
        shape
    }

    /// The shape of one record type within `whole`.
    pub fn part(&mut self, whole: &Shape, node: NodeId) -> Result<Rc<Shape>, BadRecord> {
        if let Some(shape) = self.parts.get(&(whole.id, node)) {
            return Ok(shape.clone());
        }
        let json = Printer::default().print(whole.avro()?, node, "");
        let shape = self.of(&avro_schema(&json, format!("the row of {}", whole.schema.origin)));
        self.parts.insert((whole.id, node), shape.clone());
        Ok(shape)
    }

    pub fn load(
        &mut self,
        id: Option<u64>,
        store: &Store,
    ) -> Result<Option<Rc<Shape>>, StoreError> {
        let Some(id) = id else { return Ok(None) };
        if let Some(shape) = self.by_id.get(&id) {
            return Ok(Some(shape.clone()));
        }
        let stored = store.get(&StateKey::schema(id))?.ok_or(Malformed)?;
        let shape = self.add(id, Arc::new(read_schema(&mut stored.reader())?));
        shape.is_stored.set(true);
        Ok(Some(shape))
    }

    fn add(&mut self, id: u64, schema: Arc<Schema>) -> Rc<Shape> {
        let new = || Rc::new(Shape { id, schema, avro: OnceCell::new(), is_stored: false.into() });
        self.by_id.entry(id).or_insert_with(new).clone()
    }
}

pub fn avro_schema(json: &Json, origin: String) -> Arc<Schema> {
    Schema::new(
        SchemaKind::Avro,
        json["name"].as_str().unwrap_or_default(),
        json.to_string(),
        &origin,
    )
}

pub fn put_shape_id(id: Option<u64>, out: &mut Vec<u8>) {
    out.push(id.is_some().into());
    out.extend(id.iter().flat_map(|id| id.to_be_bytes()));
}

pub fn read_shape_id(reader: &mut Reader) -> Result<Option<u64>, Malformed> {
    (reader.byte()? != 0).then(|| reader.array().map(u64::from_be_bytes)).transpose()
}

pub fn put_schema(schema: &Schema, out: &mut Vec<u8>) {
    out.push(schema.kind as u8);
    out.put_bytes(schema.name.as_bytes());
    out.put_bytes(&schema.data);
    out.put_number(schema.properties.len() as u64);
    for (name, value) in &schema.properties {
        out.put_bytes(name.as_bytes());
        out.put_bytes(value.as_bytes());
    }
    out.put_bytes(schema.origin.as_bytes());
}

pub fn read_schema(reader: &mut Reader) -> Result<Schema, Malformed> {
    Ok(Schema {
        kind: SchemaKind::from_wire(reader.byte()?.into()).ok_or(Malformed)?,
        name: reader.text()?.to_owned(),
        data: reader.bytes()?.to_vec(),
        properties: reader.list(|pair| Ok((pair.text()?.to_owned(), pair.text()?.to_owned())))?,
        origin: reader.text()?.to_owned(),
    })
}
