//! What format a topic's keys or values are in, judged by samples alone.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Result;
use super::convert::{UnlessBad, settled};
use crate::convert::format::framing::unframe;
use crate::convert::format::{ConvertError, Decoder, Format, Formats, Side, glue, json, misfit};
use crate::model::{BadRecord, Header, Record};
use crate::registry::Registry;

/// Protobuf comes last, as it reads on past the id before it asks for the schema.
const REGISTERED: [Format; 4] = [Format::Glue, Format::Avro, Format::JsonSchema, Format::Protobuf];

/// What one key or value looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Look {
    Of(Format),
    /// It starts as a registry's framing does, and is not shown to be one.
    Framed,
    Empty,
}

pub struct Evidence {
    side: Side,
    decoders: Vec<(Format, Decoder)>,
    looks: Vec<Look>,
    /// Of Avro's records and Protobuf's messages.
    pub types: BTreeSet<String>,
    /// Why the first that looked framed is not in a registry's format. No more ids are asked for
    /// after it: bytes that start with a zero can name any number of them.
    doubt: Option<String>,
}

impl Evidence {
    pub fn new(side: Side, registry: Option<&Registry>, topic: &str) -> Self {
        let decoder = |format| {
            let formats = Formats { key: format, value: format, ..Formats::default() };
            Some((format, Decoder::new(&formats, side, Some(registry?.lookups()), topic)))
        };
        let decoders = REGISTERED.into_iter().filter_map(decoder).collect();
        Self { side, decoders, looks: Vec::new(), types: BTreeSet::new(), doubt: None }
    }

    /// Fails if the registry stays away.
    pub fn see(&mut self, record: &Record) -> Result<()> {
        let bytes = if self.side == Side::Key { record.key } else { record.value };
        let Some(bytes) = bytes else { return Ok(()) };
        let is_framed = glue::is_framed(bytes)
            || unframe(self.side, Format::Avro, bytes, record.headers).is_ok();
        let mut registered = None;
        if is_framed && self.doubt.is_none() {
            match self.registered_format(bytes, record.headers)? {
                Ok(format) => registered = Some(Look::Of(format)),
                Err(why) => self.doubt = Some(why.cause),
            }
        }
        // A short Avro key has eight bytes too. Only a registry can rule that out.
        let may_be_id = is_framed && self.decoders.is_empty() && !bytes.starts_with(&[0; 5]);
        let look = registered.or(may_be_id.then_some(Look::Framed));
        let look = look.unwrap_or_else(|| plain_look(self.side, bytes, is_framed));
        if !self.looks.contains(&look) {
            self.looks.push(look);
        }
        Ok(())
    }

    /// The registry must know the id, and the body must decode by that schema.
    fn registered_format(&mut self, bytes: &[u8], headers: &[Header]) -> Result<UnlessBad<Format>> {
        let doubt = |cause| BadRecord::new("invalid_framing", cause);
        let is_glue = glue::is_framed(bytes);
        let lack = if is_glue { "no `region` of AWS Glue" } else { "no schema.registry.url" };
        let mut failure = doubt(format!("{lack} is set"));
        for (format, decoder) in
            self.decoders.iter_mut().filter(|it| (it.0 == Format::Glue) == is_glue)
        {
            let read = settled(|| match decoder.read(Some(bytes), headers) {
                Ok(part) => match part.payload.zip(part.declared.schema()) {
                    Some((payload, schema)) => match misfit(payload, schema) {
                        Some(why) => Err(doubt(format!("by {}, {why}", schema.origin)).into()),
                        None => Ok(Some(schema.name.clone())),
                    },
                    None => Ok(None),
                },
                Err(ConvertError::Fatal(cause)) => Err(doubt(cause).into()),
                Err(error) => Err(error),
            })?;
            match read {
                Ok(name) => {
                    self.types.extend(name.filter(|_| *format != Format::JsonSchema));
                    return Ok(Ok(*format));
                }
                Err(bad) if bad.kind == "wrong_schema_type" => failure = bad,
                Err(bad) => return Ok(Err(bad)),
            }
        }
        Ok(Err(failure))
    }

    /// The format that every sample is in, or else why there is none. `Ok(None)` without samples.
    pub fn format(&self) -> Result<Option<Format>, String> {
        let looks = Vec::from_iter(self.looks.iter().filter(|it| **it != Look::Empty));
        let (side, has_empty) = (self.side, looks.len() < self.looks.len());
        match looks[..] {
            [] => Ok(has_empty.then_some(Format::Bytes)),
            [Look::Of(it)] if !has_empty || matches!(it, Format::String | Format::Bytes) => {
                Ok(Some(*it))
            }
            [Look::Framed]
            | [Look::Framed, Look::Of(Format::Bytes)]
            | [Look::Of(Format::Bytes), Look::Framed] => Err(format!(
                "{side}s start like a schema id, but are not shown to be in a registry's format: {}",
                self.doubt.as_deref().unwrap_or_default()
            )),
            _ => Err(format!(
                "{side}s are mixed: {}",
                self.looks.iter().map(|it| self.name(*it)).sorted().join(", ")
            )),
        }
    }

    /// A registry's format that any sample is in.
    pub fn registered(&self) -> Option<Format> {
        REGISTERED.into_iter().find(|format| self.looks.contains(&Look::Of(*format)))
    }

    /// Whether all samples start like a schema id, with no registry to ask.
    pub fn may_be_registered(&self) -> bool {
        self.decoders.is_empty() && self.looks == [Look::Framed]
    }

    fn name(&self, look: Look) -> String {
        match (look, &self.doubt) {
            (Look::Of(format), _) => format.name().into(),
            (Look::Framed, Some(doubt)) => format!("undecodable ({doubt})"),
            (Look::Framed, None) => "undecodable".into(),
            (Look::Empty, _) => "empty".into(),
        }
    }
}

/// Only a key is taken for a number, and only a small one, as ids are. Any eight bytes would read as
/// a `long`, so a wrong guess would never show.
fn plain_look(side: Side, bytes: &[u8], is_framed: bool) -> Look {
    let is_text = |text: &str| !text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace());
    let is_document = matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]);
    Look::Of(match (side, bytes) {
        (_, []) => return Look::Empty,
        (Side::Key, [0, 0, _, _, _, _, _, _] | [255, 255, _, _, _, _, _, _]) => Format::Long,
        (Side::Key, [0 | 255, _, _, _]) => Format::Int,
        _ if is_framed => return Look::Framed,
        // As `json`, a key would make each message a KeyValue for no gain.
        (Side::Value, _) if is_document && json::check(bytes).is_ok() => Format::Json,
        _ if str::from_utf8(bytes).is_ok_and(is_text) => Format::String,
        _ => Format::Bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(side: Side, samples: &[&[u8]]) -> Result<Option<Format>, String> {
        let mut evidence = Evidence::new(side, None, "t");
        for sample in samples.iter().copied().map(Some) {
            evidence.see(&Record { key: sample, value: sample, ..Record::default() }).unwrap();
        }
        evidence.format()
    }

    #[test]
    fn a_format_must_fit_every_sample() {
        let values = |samples| judged(Side::Value, samples);
        assert_eq!(values(&[]), Ok(None));
        assert_eq!(values(&[b"{}", b" [1]\n"]), Ok(Some(Format::Json)));
        assert_eq!(values(&[b"12", b"", b"{a"]), Ok(Some(Format::String)));
        assert_eq!(values(&[b"{}", b""]), Err("values are mixed: empty, json".into()));
        assert_eq!(values(&[b"a", b"\xff"]), Err("values are mixed: bytes, string".into()));
        assert!(values(&[b"\0\0\0\0\0\0\0\x07"]).unwrap_err().contains("start like a schema id"));
    }

    #[test]
    fn only_small_numbers_are_taken_for_number_keys() {
        let keys = |samples: &[&[u8]]| judged(Side::Key, samples);
        assert_eq!(keys(&[&7_i64.to_be_bytes(), &(-7_i64).to_be_bytes()]), Ok(Some(Format::Long)));
        assert_eq!(keys(&[&7_i32.to_be_bytes()]), Ok(Some(Format::Int)));
        assert!(
            keys(&[b"\0\0\0\0\x01\xc0\x9a\x0c"]).unwrap_err().contains("start like a schema id")
        );
        assert_eq!(keys(&[&7_f64.to_be_bytes()]), Ok(Some(Format::Bytes)));
        assert_eq!(keys(&[b"{}", b"8 bytes!"]), Ok(Some(Format::String)));
    }
}
