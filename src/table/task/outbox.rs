//! The records of the outbox topic. Each is a pack of finished Pulsar messages, because a Kafka
//! record costs the producer, the broker and the bridge far more than a message does.
//!
//! A pack is a version, a byte that marks dead letters, its owner's id, and entries. An entry is
//! a message or a schema. Messages name the schemas of their own pack by number, so each pack
//! stands alone.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::START_AFRESH;
use crate::model::{Key, Message, Messages, Properties, Record, Schema};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::shape::{put_schema, read_schema};

const VERSION: u8 = 1;
const PACK_BYTES: usize = 64 << 10;

const SCHEMA: u8 = 0;
/// A message's entry starts with the form of its key.
const NO_KEY: u8 = 1;
const NULL_KEY: u8 = 2;
const TEXT_KEY: u8 = 3;
const BASE64_KEY: u8 = 4;

#[derive(Default)]
pub(super) struct Packer {
    owner: u64,
    open: Vec<u8>,
    schemas: Vec<Arc<Schema>>,
    sealed: Vec<Vec<u8>>,
}

impl Packer {
    pub fn new(owner: u64) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn push(&mut self, message: Message, is_dead_letter: bool) {
        // A large message goes alone, so that one that Pulsar cannot take holds back no earlier one.
        let is_large =
            message.payload.map_or(0, <[u8]>::len) + message.properties.size() > PACK_BYTES;
        if is_large || self.open.get(1).is_some_and(|&mark| mark != u8::from(is_dead_letter)) {
            self.seal();
        }
        let out = &mut self.open;
        if out.is_empty() {
            out.reserve(PACK_BYTES + PACK_BYTES / 8);
            out.extend([VERSION, is_dead_letter.into()]);
            out.extend(self.owner.to_be_bytes());
        }
        let schema = message.schema.map(|schema| {
            self.schemas.iter().position(|known| Arc::ptr_eq(known, schema)).unwrap_or_else(|| {
                let mut encoded = Vec::new();
                put_schema(schema, &mut encoded);
                out.push(SCHEMA);
                out.put_bytes(&encoded);
                self.schemas.push(schema.clone());
                self.schemas.len() - 1
            })
        });
        out.push(match message.key {
            Key::Absent => NO_KEY,
            Key::Null => NULL_KEY,
            Key::Text(_) => TEXT_KEY,
            Key::Base64(_) => BASE64_KEY,
        });
        out.put_bytes(message.key.text().unwrap_or_default().as_bytes());
        out.put_optional(message.payload);
        out.put_optional_number(message.event_time_ms);
        out.put_optional_number(schema.map(|number| number as u64));
        // All of the properties' text comes in one piece, so that it is checked for UTF-8 at once.
        let properties: SmallVec<[_; 16]> = message.properties.iter_bytes().collect();
        out.put_number(properties.len() as u64 * 2);
        let mut length = 0;
        for (name, value) in &properties {
            out.put_number(name.len() as u64);
            out.put_number(value.len() as u64);
            length += name.len() + value.len();
        }
        out.put_number(length as u64);
        for (name, value) in properties {
            out.extend_from_slice(name);
            out.extend_from_slice(value);
        }
        if out.len() >= PACK_BYTES {
            self.seal();
        }
    }

    pub fn seal(&mut self) {
        if !self.open.is_empty() {
            self.sealed.push(std::mem::take(&mut self.open));
            self.schemas.clear();
        }
    }

    pub fn take_sealed(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.sealed.drain(..)
    }
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(
        "{0}. If a newer version wrote it, run that version. Nothing else may write to this topic"
    )]
    Malformed(#[from] Malformed),
    #[error(
        "it was written for other topics, keys or formats. Give each connector its own groupId. \
         If this file was changed, undo that. {START_AFRESH}"
    )]
    Foreign,
}

/// Reads packs. It hands out the same `Arc` for the same schema.
#[derive(Debug, Default)]
pub struct Outbox {
    owner: u64,
    known: HashMap<Vec<u8>, Arc<Schema>>,
    schemas: Vec<Arc<Schema>>,
    properties: Properties,
}

#[derive(Debug)]
pub struct Pack<'a> {
    pub is_dead_letter: bool,
    entries: Vec<PackedMessage<'a>>,
    schemas: &'a [Arc<Schema>],
    properties: &'a mut Properties,
}

#[derive(Debug)]
struct PackedMessage<'a> {
    key: Key<'a>,
    payload: Option<&'a [u8]>,
    event_time_ms: Option<u64>,
    schema: Option<usize>,
    /// The length of each name and value in `text`.
    lengths: Reader<'a>,
    text: &'a str,
}

impl Outbox {
    /// `owner` is [`Plan::owner_id`](crate::table::Plan::owner_id).
    pub fn new(owner: u64) -> Self {
        Self { owner, ..Self::default() }
    }

    /// Checks the whole pack, so that taking its messages cannot fail.
    pub fn read<'a>(&'a mut self, record: &Record<'a>) -> Result<Pack<'a>, String> {
        let pack = self.unpack(Reader(record.value.unwrap_or_default()));
        pack.map_err(|flaw| format!("cannot read the outbox's record: {flaw}"))
    }

    fn unpack<'a>(&'a mut self, mut pack: Reader<'a>) -> Result<Pack<'a>, Flaw> {
        let [VERSION, mark @ (0 | 1)] = pack.array()? else { return Err(Malformed.into()) };
        if u64::from_be_bytes(pack.array()?) != self.owner {
            return Err(Flaw::Foreign);
        }
        self.schemas.clear();
        let mut entries = Vec::with_capacity(pack.0.len().min(PACK_BYTES) / 128);
        while let Ok(tag) = pack.byte() {
            if tag != SCHEMA {
                entries.push(PackedMessage::read(tag, &mut pack, self.schemas.len())?);
                continue;
            }
            let encoded = pack.bytes()?;
            if !self.known.contains_key(encoded) {
                self.known.insert(encoded.to_vec(), Arc::new(read_schema(&mut Reader(encoded))?));
            }
            self.schemas.push(self.known[encoded].clone());
        }
        if entries.len() > PACK_BYTES {
            return Err(Malformed.into());
        }
        let Self { schemas, properties, .. } = self;
        Ok(Pack { is_dead_letter: mark == 1, entries, schemas, properties })
    }
}

impl<'a> PackedMessage<'a> {
    fn read(key_form: u8, pack: &mut Reader<'a>, schemas: usize) -> Result<Self, Malformed> {
        let key = match (key_form, pack.text()?) {
            (NO_KEY, _) => Key::Absent,
            (NULL_KEY, _) => Key::Null,
            (TEXT_KEY, text) => Key::Text(text),
            (BASE64_KEY, text) => Key::Base64(text),
            _ => return Err(Malformed),
        };
        let (payload, event_time_ms) = (pack.optional()?, pack.optional_number()?);
        let schema = pack.optional_number()?.map(|number| number as usize);
        let count = pack.number()?;
        let mut lengths = *pack;
        for _ in 0..count {
            pack.number()?;
        }
        lengths.0 = &lengths.0[..lengths.0.len() - pack.0.len()];
        let entry = Self { key, payload, event_time_ms, schema, lengths, text: pack.text()? };
        entry.each_property(|_, _| {})?;
        if schema.is_some_and(|number| number >= schemas) { Err(Malformed) } else { Ok(entry) }
    }

    fn each_property(&self, mut each: impl FnMut(&str, &str)) -> Result<(), Malformed> {
        let (mut lengths, mut text) = (self.lengths, self.text);
        while !lengths.0.is_empty() {
            let (name, rest) =
                text.split_at_checked(lengths.number()? as usize).ok_or(Malformed)?;
            let (value, rest) =
                rest.split_at_checked(lengths.number()? as usize).ok_or(Malformed)?;
            each(name, value);
            text = rest;
        }
        Ok(())
    }
}

impl Messages for Pack<'_> {
    fn len(&self) -> usize {
        self.entries.len()
    }

    fn get(&mut self, index: usize) -> Message<'_> {
        let entry = &self.entries[index];
        self.properties.clear();
        entry
            .each_property(|name, value| self.properties.push(name, value))
            .expect("it was checked");
        Message {
            key: entry.key,
            payload: entry.payload,
            properties: self.properties,
            event_time_ms: entry.event_time_ms,
            schema: entry.schema.map(|number| &self.schemas[number]),
        }
    }
}
