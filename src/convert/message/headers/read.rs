//! Properties back to headers.

use std::borrow::Cow;

use foldhash::HashSet;
use serde::Deserialize;
use smallvec::SmallVec;

use crate::convert::message::property;
use crate::model::HeaderForm;

/// One header of a Kafka record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KafkaHeader {
    pub name: String,
    /// `None` is a null value, which Kafka keeps apart from an empty one.
    pub value: Option<Vec<u8>>,
}

/// The properties that describe the headers are not as the bridge wrote them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the properties do not describe Kafka headers: {0}")]
pub struct HeadersError(String);

/// The headers of the Kafka record that a Pulsar message came from, in their order, with repeats,
/// nulls and binary values.
///
/// The message must have been bridged with `header-list` in its `metadata`, as it is by default.
/// Any other message has no headers.
///
/// ```
/// let properties = [("h", "2"), ("__kafka_headers", r#"[["h","MQ=="],"h",["n",null]]"#)];
/// let headers = kafka2pulsar::kafka_headers(properties)?;
///
/// let values: Vec<_> = headers.iter().map(|it| (it.name.as_str(), it.value.as_deref())).collect();
/// assert_eq!(values, [("h", Some(&b"1"[..])), ("h", Some(&b"2"[..])), ("n", None)]);
/// # Ok::<(), kafka2pulsar::HeadersError>(())
/// ```
pub fn kafka_headers<N: AsRef<str>, V: AsRef<str>>(
    properties: impl IntoIterator<Item = (N, V)>,
) -> Result<Vec<KafkaHeader>, HeadersError> {
    let owned: Vec<_> = properties.into_iter().collect();
    let properties: Vec<_> = owned.iter().map(|(n, v)| (n.as_ref(), v.as_ref())).collect();
    read(HeaderForm::List, &properties)
}

pub(in crate::convert::message) fn read(
    form: HeaderForm,
    properties: &[(&str, &str)],
) -> Result<Vec<KafkaHeader>, HeadersError> {
    match form {
        HeaderForm::List => read_list(properties),
        HeaderForm::Map | HeaderForm::Java => read_map(form, properties),
    }
}

/// For a message of any producer: a source's headers in either form, then the other properties.
pub(in crate::convert::message) fn read_any(
    properties: &[(&str, &str)],
) -> Result<Vec<KafkaHeader>, HeadersError> {
    let mut listed = read_list(properties)?;
    let mut others = read_map(HeaderForm::Map, properties)?;
    let names = HashSet::<&str>::from_iter(listed.iter().map(|it| it.name.as_str()));
    others.retain(|it| !names.contains(it.name.as_str()));
    listed.append(&mut others);
    Ok(listed)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an entry is neither a name nor [name, base64 or null]")]
enum ListedHeader<'a> {
    InProperty(#[serde(borrow)] Cow<'a, str>),
    Here(String, Option<String>),
}

fn read_list(properties: &[(&str, &str)]) -> Result<Vec<KafkaHeader>, HeadersError> {
    let mut headers = Vec::new();
    let properties = properties.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    each_listed(properties, |name, value| {
        headers.push(KafkaHeader { name: name.into(), value: value.map(Vec::from) });
    })?;
    Ok(headers)
}

/// Shows `visit` the headers of the form `header-list`, where they lie.
pub(in crate::convert::message) fn each_listed<'a>(
    properties: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    mut visit: impl FnMut(&str, Option<&[u8]>),
) -> Result<(), HeadersError> {
    // Most names differ in length, which is quicker to compare.
    let mut values: SmallVec<[_; 16]> =
        properties.map(|(name, value)| ((name.len(), name), Some(value))).collect();
    values.sort_by_key(|(name, _)| *name);
    // Of a repeated name the last counts, and once.
    let mut take = |name: &str| {
        let wanted = (name.len(), name.as_bytes());
        let last = values.partition_point(|(name, _)| *name <= wanted).checked_sub(1)?;
        values.get_mut(last).filter(|(name, _)| *name == wanted)?.1.take()
    };
    let Some(list) = take(property::HEADERS) else { return Ok(()) };
    let entries: Vec<ListedHeader> = serde_json::from_slice(list)
        .map_err(|error| HeadersError(format!("{}: {error}", property::HEADERS)))?;
    for entry in entries {
        match entry {
            ListedHeader::InProperty(name) => {
                let lacking = || HeadersError(format!("no property holds the value of {name:?}"));
                visit(&name, Some(take(&name).ok_or_else(lacking)?));
            }
            ListedHeader::Here(name, text) => {
                visit(&name, text.map(|text| decode(&name, &text)).transpose()?.as_deref());
            }
        }
    }
    Ok(())
}

fn read_map(
    form: HeaderForm,
    properties: &[(&str, &str)],
) -> Result<Vec<KafkaHeader>, HeadersError> {
    let names_in = |list: &str| match properties.iter().find(|(name, _)| *name == list) {
        // In the Java connector's form, base64 here is a header of that name.
        Some((_, text)) if text.starts_with('[') => serde_json::from_str::<HashSet<String>>(text)
            .map_err(|error| HeadersError(format!("{list}: {error}"))),
        _ => Ok(HashSet::default()),
    };
    let (nulls, binary) = (names_in(property::NULL_HEADERS)?, names_in(property::BASE64_HEADERS)?);
    let mut headers = Vec::new();
    for &(property_name, text) in properties {
        let name = match (form, property_name.strip_prefix(property::HEADER_PREFIX)) {
            (HeaderForm::Map, Some(name)) => name,
            (HeaderForm::Map, None) if property_name.starts_with(property::RESERVED_PREFIX) => {
                continue;
            }
            (HeaderForm::Java, _) if is_added_to_java_form(property_name, text) => continue,
            _ => property_name,
        };
        let value = if nulls.contains(property_name) {
            None
        } else if form == HeaderForm::Java || binary.contains(property_name) {
            Some(decode(name, text)?)
        } else {
            Some(text.into())
        };
        headers.push(KafkaHeader { name: name.into(), value });
    }
    Ok(headers)
}

fn is_added_to_java_form(name: &str, text: &str) -> bool {
    matches!(name, property::TOPIC | property::PARTITION | property::OFFSET | property::LINE)
        || name == property::NULL_HEADERS && text.starts_with('[')
        // Neither is base64, as a header of this name would be.
        || name == property::LATE && matches!(text, "retry" | "repair")
}

fn decode(name: &str, text: &str) -> Result<Vec<u8>, HeadersError> {
    let malformed = |_| HeadersError(format!("the value of {name:?} is not base64"));
    base64_simd::STANDARD.decode_to_vec(text).map_err(malformed)
}
