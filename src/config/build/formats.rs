//! The keys that say what a record is, and what its message carries.

use super::kafka::{KEY_ENCODINGS, PROPERTIES, SECONDARY};
use crate::config::keys::{Configs, File, MetadataEntry, TopicConfigs};
use crate::config::report::ProblemReport;
use crate::convert::format::{Charset, Format, Formats, KeyValueEncoding};
use crate::model::{HeaderForm, Metadata};

const VALUE_CLASS: &str = "configs/valueDeserializationClass";

pub fn formats(file: &File, all: &Configs, report: &mut ProblemReport) -> Option<Formats> {
    let configs = &all.topic_configs;
    let key = Format::from_name(&configs.key_deserialization_class);
    let key = report.check("configs/keyDeserializationClass", key);
    let is_string_source = report.check("className", is_string_source(file)).unwrap_or(false);
    let value = report.check(VALUE_CLASS, value_format(configs, is_string_source));

    let key_charset = key_charset(all, report);
    let value_charset = configs.charset.as_deref().map_or(Ok(Charset::Utf8), Charset::from_name);
    let value_charset = report.check("configs/raw.charset", value_charset);
    if value.is_some_and(|value| !matches!(value, Format::String | Format::Variant))
        && !report.is_faulty(VALUE_CLASS)
    {
        let message = "applies only where valueDeserializationClass is `variant` or `string`";
        if value_charset.is_some_and(|charset| charset != Charset::Utf8) {
            report.error("configs/raw.charset", message);
        }
        if configs.line_delimiter.is_some() {
            report.error("configs/raw.line-delimiter", message);
        }
    }
    let secondary =
        all.consumer_config_properties.get(SECONDARY).map(|it| Format::from_name(it.trim()));
    let secondary = report.check(&format!("{PROPERTIES}/{SECONDARY}"), secondary.transpose());
    Some(Formats {
        key: key?,
        value: value?,
        key_value_encoding: match configs.key_value_encoding {
            // That source's schema is STRING whatever the key is.
            KeyValueEncoding::Auto if is_string_source && key != Some(Format::String) => {
                KeyValueEncoding::None
            }
            encoding => encoding,
        },
        key_charset: key_charset?,
        value_charset: value_charset?,
        line_delimiter: configs.line_delimiter.as_deref().map(unescape),
        endianness: configs.endianness,
        json_schema_type: configs.json_schema_type,
        secondary: secondary?,
    })
}

fn is_string_source(file: &File) -> Result<bool, String> {
    let Some(class) = file.class_name.as_deref() else { return Ok(false) };
    match class.strip_prefix("org.apache.pulsar.io.kafka.").unwrap_or(class) {
        "KafkaBytesSource" => Ok(false),
        "KafkaStringSource" => Ok(true),
        _ => Err(format!(
            "{class:?} is not supported. The classes are KafkaBytesSource and KafkaStringSource, \
             of org.apache.pulsar.io.kafka"
        )),
    }
}

fn value_format(configs: &TopicConfigs, is_string_source: bool) -> Result<Format, String> {
    match Format::from_name(&configs.value_deserialization_class)? {
        format if !is_string_source => Ok(format),
        Format::Bytes | Format::String => Ok(Format::LossyString),
        _ => Err("KafkaStringSource reads values only as text. Remove `className`".into()),
    }
}

fn key_charset(configs: &Configs, report: &mut ProblemReport) -> Option<Charset> {
    let properties = &configs.consumer_config_properties;
    match KEY_ENCODINGS.iter().find_map(|name| properties.get_key_value(*name)) {
        Some((name, charset)) => {
            report.check(&format!("{PROPERTIES}/{name}"), Charset::from_name(charset))
        }
        None => Some(Charset::Utf8),
    }
}

/// YAML reads `\n` as a line break only in double quotes, but nobody means anything else by it.
fn unescape(delimiter: &str) -> String {
    let unescape = |part: &str| part.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t");
    delimiter.split("\\\\").map(unescape).collect::<Vec<_>>().join("\\")
}

pub fn metadata(configs: &TopicConfigs, report: &mut ProblemReport) -> Metadata {
    use MetadataEntry::*;

    if let Some(copies) = configs.copy_headers_enabled {
        if configs.metadata.is_some() {
            report.error(
                "configs/metadata",
                "cannot be combined with `copyHeadersEnabled`. Remove one",
            );
        }
        let headers = copies.then_some(HeaderForm::Java);
        return Metadata {
            topic: copies,
            partition: copies,
            offset: copies,
            headers,
            ..Metadata::default()
        };
    }
    let entries = configs.metadata.as_deref();
    let entries = entries.unwrap_or(&[Topic, Partition, Offset, SchemaId, HeaderList]);
    let has = |entry| entries.contains(&entry);
    let has_list = has(HeaderList) || has(MultiHeaders);
    if has_list && has(Headers) {
        let message = "lists both `headers` and `header-list`, which write the same properties. \
                       Keep `header-list`, which loses nothing, or `headers`";
        report.error("configs/metadata", message);
    }
    Metadata {
        topic: has(Topic),
        partition: has(Partition),
        offset: has(Offset),
        schema_id: has(SchemaId),
        timestamp_type: has(TimestampType),
        headers: has_list.then_some(HeaderForm::List).or(has(Headers).then_some(HeaderForm::Map)),
    }
}
