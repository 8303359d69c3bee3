//! Headers to properties, in each of the three forms.

use std::borrow::Cow;
use std::collections::HashSet;

use smallvec::SmallVec;

use crate::convert::format::json;
use crate::convert::message::property;
use crate::model::{Header, HeaderForm, Properties, Reuse};

/// Up to this many headers, comparing every pair of names is quicker than hashing them.
const FEW: usize = 16;

#[derive(Debug, Default)]
pub struct HeaderWriter {
    list: JsonList,
    nulls: JsonList,
}

/// A header whose name is text.
struct Named<'a> {
    name: Cow<'a, str>,
    value: Option<&'a [u8]>,
    is_last_of_name: bool,
}

impl HeaderWriter {
    #[inline]
    pub fn write(&mut self, form: HeaderForm, headers: &[Header<'_>], properties: &mut Properties) {
        if headers.is_empty() {
            return;
        }
        let mut named = SmallVec::<[Named<'_>; FEW]>::new();
        for header in headers {
            // Kafka's protocol calls the name a string, and its Java client reads it in this way.
            let name = str::from_utf8(header.name)
                .map_or_else(|_| String::from_utf8_lossy(header.name), Cow::Borrowed);
            named.push(Named { name, value: header.value, is_last_of_name: true });
        }
        mark_repeats(&mut named);
        let last_ones = named.iter().filter(|header| header.is_last_of_name);
        match form {
            HeaderForm::List => self.write_list(&named, properties),
            HeaderForm::Map => self.write_map(last_ones, properties),
            HeaderForm::Java => self.write_java(last_ones, properties),
        }
    }

    fn write_list(&mut self, headers: &[Named<'_>], properties: &mut Properties) {
        for Named { name, value, is_last_of_name } in headers {
            let entry = self.list.next_entry();
            if *is_last_of_name
                && !name.starts_with(property::RESERVED_PREFIX)
                && let Some(Ok(text)) = value.map(str::from_utf8)
            {
                properties.push(name, text);
                json::write_string(name, entry);
                continue;
            }
            entry.push('[');
            json::write_string(name, entry);
            match value {
                Some(bytes) => {
                    entry.push_str(",\"");
                    base64_simd::STANDARD.encode_append(bytes, entry);
                    entry.push_str("\"]");
                }
                None => entry.push_str(",null]"),
            }
        }
        self.list.finish(property::HEADERS, properties);
    }

    fn write_map<'a>(
        &mut self,
        headers: impl Iterator<Item = &'a Named<'a>>,
        properties: &mut Properties,
    ) {
        for Named { name, value, .. } in headers {
            let name = match name.starts_with(property::RESERVED_PREFIX) {
                true => &[property::HEADER_PREFIX, name].concat(),
                false => &**name,
            };
            match value.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
                Some(Ok(text)) => properties.push(name, text),
                Some(Err(bytes)) => {
                    properties.push_base64(name, bytes);
                    json::write_string(name, self.list.next_entry());
                }
                None => self.push_null(name, properties),
            }
        }
        self.nulls.finish(property::NULL_HEADERS, properties);
        self.list.finish(property::BASE64_HEADERS, properties);
    }

    fn write_java<'a>(
        &mut self,
        headers: impl Iterator<Item = &'a Named<'a>> + Clone,
        properties: &mut Properties,
    ) {
        let has_nulls = headers.clone().any(|header| header.value.is_none());
        for Named { name, value, .. } in headers {
            match value {
                _ if has_nulls && name == property::NULL_HEADERS => {}
                Some(bytes) => properties.push_base64(name, bytes),
                None => self.push_null(name, properties),
            }
        }
        self.nulls.finish(property::NULL_HEADERS, properties);
    }

    fn push_null(&mut self, name: &str, properties: &mut Properties) {
        properties.push(name, "");
        json::write_string(name, self.nulls.next_entry());
    }
}

fn mark_repeats(headers: &mut [Named<'_>]) {
    if headers.len() <= FEW {
        let mut rest = headers;
        while let [header, later @ ..] = rest {
            header.is_last_of_name = later.iter().all(|other| other.name != header.name);
            rest = later;
        }
    } else {
        let mut seen = HashSet::new();
        for Named { name, is_last_of_name, .. } in headers.iter_mut().rev() {
            *is_last_of_name = seen.insert(&**name);
        }
    }
}

/// A compact JSON array that becomes a property unless it is empty.
#[derive(Debug, Default)]
struct JsonList(String);

impl JsonList {
    fn next_entry(&mut self) -> &mut String {
        self.0.push(if self.0.is_empty() { '[' } else { ',' });
        &mut self.0
    }

    fn finish(&mut self, name: &str, properties: &mut Properties) {
        if !self.0.is_empty() {
            self.0.push(']');
            properties.push(name, &self.0);
            self.0.reset();
        }
    }
}
