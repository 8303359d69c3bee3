//! A Pulsar message, borrowed from the record and the converter's buffers.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::format::Reuse;
use crate::schema::Schema;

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

    pub(super) fn to_bytes(self) -> Result<Option<Vec<u8>>, String> {
        match self {
            Self::Absent | Self::Null => Ok(None),
            Self::Text(text) => Ok(Some(text.into())),
            Self::Base64(text) => {
                BASE64_STANDARD.decode(text).map(Some).map_err(|_| "the key is not base64".into())
            }
        }
    }
}

/// Ordered properties in one buffer that is reused from record to record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    text: String,
    /// Where each property's name ends, and where its value ends.
    ends: Vec<(usize, usize)>,
}

impl Properties {
    pub fn clear(&mut self) {
        self.text.reset();
        self.ends.reset();
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// Keeps the first `count` properties.
    pub(super) fn truncate(&mut self, count: usize) {
        self.ends.truncate(count);
        self.text.truncate(self.ends.last().map_or(0, |&(_, value_end)| value_end));
    }

    pub fn push(&mut self, name: &str, value: &str) {
        self.push_with(name, |text| text.push_str(value));
    }

    /// Adds a property whose value `write` appends to the buffer.
    pub fn push_with(&mut self, name: &str, write: impl FnOnce(&mut String)) {
        self.text.push_str(name);
        let name_end = self.text.len();
        write(&mut self.text);
        self.ends.push((name_end, self.text.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        let mut start = 0;
        self.ends.iter().map(move |&(name_end, value_end)| {
            let property = (&self.text[start..name_end], &self.text[name_end..value_end]);
            start = value_end;
            property
        })
    }

    /// An upper bound on the bytes that these take in a message's metadata.
    pub fn size_bound(&self) -> usize {
        const TAGS_AND_LENGTHS: usize = 18;
        self.text.len() + TAGS_AND_LENGTHS * self.ends.len()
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
