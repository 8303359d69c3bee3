//! What a join keeps in the store.

use smallvec::SmallVec;

use crate::model::{Header, Properties};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::shape::{put_shape_id, read_shape_id};
use crate::table::store::{RowId, Stored};

pub type Headers<'a> = Vec<Header<'a>>;

#[derive(Clone, Debug)]
pub struct JoinRow<'a> {
    pub key: StoredKey<'a>,
    /// Ready to be copied into a result: canonical JSON, or with a shape Avro.
    pub value: &'a [u8],
    pub shape: Option<u64>,
    pub time_ms: Option<u64>,
    pub headers: Headers<'a>,
    /// Of a left row: for each other table, the row that its foreign key names.
    pub references: SmallVec<[Option<RowId>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredKey<'a> {
    pub bytes: &'a [u8],
    pub shape: Option<u64>,
}

impl<'a> JoinRow<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.key.bytes);
        put_shape_id(self.key.shape, out);
        out.put_bytes(self.value);
        put_shape_id(self.shape, out);
        out.put_optional_number(self.time_ms);
        put_headers(&self.headers, out);
        out.put_number(self.references.len() as u64);
        for reference in &self.references {
            out.put_optional(reference.as_ref().map(RowId::as_stored));
        }
    }

    pub fn read(entry: &'a Option<Stored>) -> Result<Option<Self>, Malformed> {
        let Some(mut reader) = entry.as_ref().map(Stored::reader) else { return Ok(None) };
        Ok(Some(Self {
            key: StoredKey { bytes: reader.bytes()?, shape: read_shape_id(&mut reader)? },
            value: reader.bytes()?,
            shape: read_shape_id(&mut reader)?,
            time_ms: reader.optional_number()?,
            headers: read_headers(&mut reader)?,
            references: reader.list(|item| Ok(item.optional()?.map(RowId::from_stored)))?,
        }))
    }
}

/// The record that caused a result.
#[derive(Clone, Copy)]
pub struct Trigger<'a> {
    pub table: usize,
    pub time_ms: Option<u64>,
    pub headers: &'a [Header<'a>],
    pub origin: &'a Properties,
}

/// A change to a row that many left rows refer to, part-way through them. It holds all that it
/// needs of the record, which compaction may remove meanwhile.
pub struct FanOut<'a> {
    pub id: RowId,
    /// The index key of the last left row that is done.
    pub after: &'a [u8],
    table: usize,
    time_ms: Option<u64>,
    headers: Headers<'a>,
    origin: Properties,
}

impl<'a> FanOut<'a> {
    pub fn write(trigger: Trigger, id: &RowId, after: &[u8], out: &mut Vec<u8>) {
        out.put_bytes(id.as_stored());
        out.put_bytes(after);
        out.put_number(trigger.table as u64);
        out.put_optional_number(trigger.time_ms);
        put_headers(trigger.headers, out);
        for (name, value) in trigger.origin.iter() {
            out.put_bytes(name.as_bytes());
            out.put_bytes(value.as_bytes());
        }
    }

    pub fn read(mut reader: Reader<'a>) -> Result<Self, Malformed> {
        let mut fan_out = Self {
            id: RowId::from_stored(reader.bytes()?),
            after: reader.bytes()?,
            table: reader.number()? as usize,
            time_ms: reader.optional_number()?,
            headers: read_headers(&mut reader)?,
            origin: Properties::default(),
        };
        while !reader.0.is_empty() {
            fan_out.origin.push(reader.text()?, reader.text()?);
        }
        Ok(fan_out)
    }

    pub fn trigger(&self) -> Trigger<'_> {
        let Self { table, time_ms, ref headers, ref origin, .. } = *self;
        Trigger { table, time_ms, headers, origin }
    }
}

fn put_headers(headers: &[Header], out: &mut Vec<u8>) {
    out.put_number(headers.len() as u64);
    for header in headers {
        out.put_bytes(header.name);
        out.put_optional(header.value);
    }
}

fn read_headers<'a>(reader: &mut Reader<'a>) -> Result<Headers<'a>, Malformed> {
    reader.list(|header| Ok(Header { name: header.bytes()?, value: header.optional()? }))
}
