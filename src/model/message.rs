//! A Pulsar message, borrowed from the record and the converter's buffers.

use std::sync::Arc;

use super::{Properties, Schema};

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub key: Key<'a>,
    /// `None` is a null value.
    pub payload: Option<&'a [u8]>,
    pub properties: &'a Properties,
    pub event_time_ms: Option<u64>,
    /// A converter hands out the same `Arc` for the same schema, so pointers can be compared.
    pub schema: Option<&'a Arc<Schema>>,
}

impl Message<'_> {
    /// Whether compaction would delete its key, though its value is only empty.
    #[inline]
    pub fn looks_like_tombstone(&self) -> bool {
        self.payload.is_some_and(<[u8]>::is_empty) && self.key.text().is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Absent,
    /// The null key of a KeyValue.
    Null,
    Text(&'a str),
    /// A binary key, already in base64.
    Base64(&'a str),
}

impl<'a> Key<'a> {
    /// The text that Pulsar stores, routes by and compacts by.
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Absent | Self::Null => None,
            Self::Text(text) | Self::Base64(text) => Some(text),
        }
    }

    pub fn to_bytes(self) -> Result<Option<Vec<u8>>, String> {
        match self {
            Self::Absent | Self::Null => Ok(None),
            Self::Text(text) => Ok(Some(text.into())),
            Self::Base64(text) => base64_simd::STANDARD
                .decode_to_vec(text)
                .map(Some)
                .map_err(|_| "the key is not base64".into()),
        }
    }
}

/// What a message carries as properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub topic: bool,
    pub partition: bool,
    pub offset: bool,
    pub schema_id: bool,
    pub timestamp_type: bool,
    pub headers: Option<HeaderForm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderForm {
    /// `header-list`
    List,
    /// `headers`
    Map,
    /// `copyHeadersEnabled: true`
    Java,
}

/// All that one record gives.
pub trait Messages {
    fn len(&self) -> usize;
    fn get(&mut self, index: usize) -> Message<'_>;
}

impl Messages for Message<'_> {
    fn len(&self) -> usize {
        1
    }

    fn get(&mut self, _: usize) -> Message<'_> {
        *self
    }
}
