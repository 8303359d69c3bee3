//! Where the key goes, and Pulsar's KeyValue schema and payload.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::property;
use crate::convert::format::avro::wrapper;
use crate::convert::format::{Charset, Declared, Format, Formats, KeyValueEncoding, Side};
use crate::model::{HeaderForm, Key, Metadata, Properties, Reuse, Schema, SchemaKind};

/// What `keyValueEncoding` comes to for a key format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPlace {
    /// The message key, as text where it is text.
    Text,
    /// The message key, as Kafka's bytes.
    Binary,
    Pair(Encoding),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Separated,
    Inline,
}

impl KeyPlace {
    /// `charset` is that of a key that is text. In a pair, `bytes` is the key's payload.
    #[inline(always)]
    pub fn message_key<'a>(
        self,
        bytes: Option<&'a [u8]>,
        charset: Option<Charset>,
        buffer: &'a mut String,
    ) -> Key<'a> {
        match self {
            Self::Pair(Encoding::Separated) if bytes.is_none() => Key::Null,
            Self::Binary | Self::Pair(Encoding::Separated) => binary_key(bytes, buffer),
            Self::Text => text_key(bytes, charset, buffer),
            Self::Pair(Encoding::Inline) => text_key(bytes, charset.map(|_| Charset::Utf8), buffer),
        }
    }

    /// Tells a key that turned out not to be text from the text of its base64. A file that asks for
    /// no properties, or for the Java connector's, gets none.
    #[inline]
    pub fn mark_binary(self, key: Key, metadata: Metadata, properties: &mut Properties) {
        if matches!(key, Key::Base64(_))
            && self == Self::Text
            && metadata != Metadata::default()
            && metadata.headers != Some(HeaderForm::Java)
        {
            properties.push(property::BINARY_KEY, "true");
        }
    }

    /// The payload of a message that has this key and value. A tombstone stays empty under INLINE
    /// too: compaction deletes only on an empty payload.
    #[inline(always)]
    pub fn payload<'a>(
        self,
        key: Option<&[u8]>,
        value: Option<&'a [u8]>,
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if self != Self::Pair(Encoding::Inline) || value.is_none() {
            return value;
        }
        buffer.reset();
        write_half(key, buffer);
        write_half(value, buffer);
        Some(buffer)
    }
}

/// The key as text if it is text in `charset`, and else as it is.
#[inline(always)]
fn text_key<'a>(
    key: Option<&'a [u8]>,
    charset: Option<Charset>,
    buffer: &'a mut String,
) -> Key<'a> {
    match (key, charset) {
        (Some(bytes), Some(Charset::Utf8)) => {
            str::from_utf8(bytes).map_or_else(|_| binary_key(key, buffer), Key::Text)
        }
        (Some(bytes), Some(charset)) => {
            buffer.reset();
            match charset.decode(bytes, buffer) {
                Ok(()) => Key::Text(buffer),
                Err(_) => binary_key(key, buffer),
            }
        }
        _ => binary_key(key, buffer),
    }
}

fn binary_key<'a>(key: Option<&[u8]>, buffer: &'a mut String) -> Key<'a> {
    let Some(bytes) = key else { return Key::Absent };
    buffer.reset();
    base64_simd::STANDARD.encode_append(bytes, buffer);
    Key::Base64(buffer)
}

impl Formats {
    pub fn key_place(&self) -> KeyPlace {
        match self.key_value_encoding {
            KeyValueEncoding::Auto if self.has_string_key() => KeyPlace::Text,
            KeyValueEncoding::Auto | KeyValueEncoding::Separated => {
                KeyPlace::Pair(Encoding::Separated)
            }
            KeyValueEncoding::Inline => KeyPlace::Pair(Encoding::Inline),
            KeyValueEncoding::None => KeyPlace::Binary,
        }
    }

    pub fn has_string_key(&self) -> bool {
        matches!(self.key, Format::String | Format::LossyString)
    }

    /// The schema of every message, which BYTES lacks. The outer `None`: only records tell.
    pub fn fixed_schema(&self) -> Option<Option<Arc<Schema>>> {
        let known = |side| Some(Declared::of(self, side)).filter(|it| *it != Declared::Unknown);
        let value = known(Side::Value)?;
        Some(match self.key_place() {
            KeyPlace::Text | KeyPlace::Binary => value.schema().cloned(),
            KeyPlace::Pair(encoding) => Some(pair_schema(&known(Side::Key)?, &value, encoding)),
        })
    }

    /// Whether messages of these formats may be what a topic of this schema holds.
    pub fn may_give(&self, stored: &Schema) -> bool {
        use SchemaKind::{Avro, Json, KeyValue, ProtobufNative};
        let kind = stored.kind;
        match (self.fixed_schema(), self.key_place(), self.value) {
            (Some(Some(fixed)), ..) => fixed.kind == kind,
            // Pulsar takes bytes anywhere, but what Kafka holds of these has another framing.
            (Some(None), ..) => ![Avro, KeyValue, ProtobufNative].contains(&kind),
            (_, KeyPlace::Pair(encoding), _) => kind == KeyValue && self.may_pair(stored, encoding),
            (.., Format::Protobuf) => kind == ProtobufNative,
            (.., Format::Glue) => kind != KeyValue,
            // An Avro primitive gets Pulsar's own type.
            _ => ![Json, KeyValue, ProtobufNative].contains(&kind),
        }
    }

    /// Whether a KeyValue schema agrees with all that is known before any record.
    fn may_pair(&self, stored: &Schema, encoding: Encoding) -> bool {
        let Ok((stored_encoding, parts)) = split_pair_schema(stored) else { return false };
        let kind = |part: &Declared| part.schema().map(|it| it.kind);
        let fits = |(side, part)| {
            let ours = Declared::of(self, side);
            ours == Declared::Unknown || kind(&ours) == kind(part)
        };
        stored_encoding == encoding && [Side::Key, Side::Value].into_iter().zip(&parts).all(fits)
    }
}

/// The KeyValue schema of each pair of schemas that has been seen.
#[derive(Debug, Default)]
pub struct PairSchemas {
    /// The parts are held so that their addresses, which identify them, are never reused.
    pairs: Vec<(Arc<Schema>, [Declared; 2])>,
    places: HashMap<[usize; 2], usize>,
    recent: Option<([usize; 2], usize)>,
}

impl PairSchemas {
    /// `None` while a part is unknown: a guess would be stored, and could bar the true schema.
    #[inline]
    pub fn get(
        &mut self,
        key: &Declared,
        value: &Declared,
        encoding: Encoding,
    ) -> Option<&Arc<Schema>> {
        if matches!(key, Declared::Unknown) || matches!(value, Declared::Unknown) {
            return None;
        }
        let addresses =
            [key, value].map(|part| part.schema().map_or(0, |it| Arc::as_ptr(it).addr()));
        let place = match self.recent {
            Some((recent, place)) if recent == addresses => place,
            _ => *self.places.entry(addresses).or_insert_with(|| {
                self.pairs.push((pair_schema(key, value, encoding), [key.clone(), value.clone()]));
                self.pairs.len() - 1
            }),
        };
        self.recent = Some((addresses, place));
        Some(&self.pairs[place].0)
    }
}

/// Byte for byte what the Java client registers, since Pulsar tells KeyValues apart by a hash.
fn pair_schema(key: &Declared, value: &Declared, encoding: Encoding) -> Arc<Schema> {
    let encoding = match encoding {
        Encoding::Separated => "SEPARATED",
        Encoding::Inline => "INLINE",
    };
    let mut properties = BTreeMap::from([("kv.encoding.type".to_owned(), encoding.to_owned())]);
    let mut data = Vec::new();
    let mut origins = Vec::new();
    for (side, part) in [(Side::Key, key.schema()), (Side::Value, value.schema())] {
        let (name, kind) =
            part.map_or(("ByteBuffer", "BYTES"), |it| (&it.name, it.kind.java_name()));
        for (property, text) in [("name", name), ("type", kind), ("properties", "{}")] {
            properties.insert(format!("{side}.schema.{property}"), text.to_owned());
        }
        match part {
            Some(part) if part.kind == SchemaKind::Avro => {
                write_half(Some(&wrapper::wrap(&part.data)), &mut data);
            }
            _ => write_half(Some(part.map_or(&[], |part| &part.data)), &mut data),
        }
        origins.push(part.map_or(format!("the bytes {side} schema"), |part| part.origin.clone()));
    }
    let (kind, name, origin) = (SchemaKind::KeyValue, "KeyValue".into(), origins.join(" with "));
    Arc::new(Schema { kind, name, data, properties, origin })
}

/// Appends one half of an INLINE payload or of a KeyValue schema's data.
fn write_half(half: Option<&[u8]>, output: &mut Vec<u8>) {
    output.extend(half.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
    output.extend_from_slice(half.unwrap_or_default());
}

/// The two halves that [`write_half`] wrote.
pub(super) fn read_halves(mut bytes: &[u8]) -> Result<[Option<&[u8]>; 2], String> {
    let mut half = || {
        let (length, rest) = bytes.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (half, rest) = rest.split_at_checked(length.unwrap_or(0))?;
        bytes = rest;
        Some(length.map(|_| half))
    };
    match (half(), half()) {
        (Some(key), Some(value)) if bytes.is_empty() => Ok([key, value]),
        _ => Err("the bytes are not the two halves of a KeyValue".into()),
    }
}

/// The encoding of a KeyValue schema, and the schemas of its key and value.
pub(super) fn split_pair_schema(pair: &Schema) -> Result<(Encoding, [Declared; 2]), String> {
    let property = |name: &str| pair.properties.get(name).map(String::as_str);
    let part = |side: Side, data: Option<&[u8]>| {
        // A type that the bridge never writes, such as DATE, is only bytes to it.
        let named = property(&format!("{side}.schema.type"));
        let mut kinds = (0..=SchemaKind::ProtobufNative as i32).filter_map(SchemaKind::from_wire);
        let Some(kind) = kinds.find(|kind| Some(kind.java_name()) == named) else {
            return Declared::Bytes;
        };
        let name = property(&format!("{side}.schema.name")).unwrap_or_default();
        let data = wrapper::unwrap(data.unwrap_or_default());
        Declared::Schema(Schema::new(kind, name, data, &pair.origin))
    };
    let [key, value] = read_halves(&pair.data)?;
    let encoding = match property("kv.encoding.type") {
        Some("SEPARATED") => Encoding::Separated,
        _ => Encoding::Inline,
    };
    Ok((encoding, [part(Side::Key, key), part(Side::Value, value)]))
}
