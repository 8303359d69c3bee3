//! The formats that are text in some charset: `string`, `uuid` and `variant`, whole or in lines.

use memchr::memmem::Finder;

use super::json::{self, Canonicaliser};
use super::{Charset, Format, Formats, Side, primitive};
use crate::model::{BadRecord, Reuse};

#[derive(Debug)]
pub(super) struct TextReader {
    side: Side,
    format: Format,
    charset: Charset,
    delimiter: Option<Finder<'static>>,
    canonicaliser: Canonicaliser,
    transcoded: String,
    output: Vec<u8>,
    line_ends: Vec<usize>,
}

/// UTF-8 and, if it was split, where each of its lines ends.
type Text<'a> = (&'a [u8], Option<&'a [usize]>);

impl TextReader {
    pub(super) fn new(formats: &Formats, side: Side) -> Self {
        Self {
            side,
            format: formats.of(side),
            charset: formats.charset_of(side),
            delimiter: formats.delimiter_of(side).map(|text| Finder::new(text).into_owned()),
            canonicaliser: Canonicaliser::default(),
            transcoded: String::new(),
            output: Vec::new(),
            line_ends: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn read<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Text<'a>, BadRecord> {
        let Self { side, format, .. } = *self;
        self.transcoded.reset();
        self.output.reset();
        self.line_ends.reset();
        let text = if self.charset != Charset::Utf8 {
            self.charset.decode(bytes, &mut self.transcoded).map_err(|error| {
                BadRecord::new("invalid_text", format!("the {side} is {error}"))
            })?;
            self.transcoded.as_bytes()
        } else if format == Format::LossyString && simdutf8::basic::from_utf8(bytes).is_err() {
            self.transcoded.push_str(&String::from_utf8_lossy(bytes));
            self.transcoded.as_bytes()
        } else {
            bytes
        };

        let Some(delimiter) = &self.delimiter else {
            return match format {
                Format::Variant => match self.canonicaliser.write(text, &mut self.output) {
                    Ok(()) => Ok((&self.output, None)),
                    Err(error) => Err(invalid_json(format_args!("the {side}"), error)),
                },
                Format::Uuid if !primitive::is_uuid(text) => {
                    Err(BadRecord::new("invalid_uuid", format!("the {side} is not a UUID as text")))
                }
                _ => Ok((text, None)),
            };
        };
        for (line, number) in split(text, delimiter).zip(1..) {
            match format {
                Format::Variant if is_blank(line) => continue,
                Format::Variant => {
                    self.canonicaliser.write(line, &mut self.output).map_err(|error| {
                        invalid_json(format_args!("line {number} of the {side}"), error)
                    })?
                }
                _ if line.is_empty() => continue,
                _ => self.output.extend_from_slice(line),
            }
            self.line_ends.push(self.output.len());
        }
        Ok((&self.output, Some(&self.line_ends)))
    }
}

pub(super) fn invalid_json(what: std::fmt::Arguments<'_>, error: json::JsonError) -> BadRecord {
    BadRecord::new("invalid_json", format!("{what} is not valid JSON: {error}"))
}

fn split<'a>(text: &'a [u8], delimiter: &'a Finder<'_>) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    delimiter.find_iter(text).chain([text.len()]).map(move |end| {
        let line = &text[start..end];
        start = end + delimiter.needle().len();
        line
    })
}

fn is_blank(line: &[u8]) -> bool {
    let line = line.strip_prefix(json::BYTE_ORDER_MARK).unwrap_or(line);
    line.iter().copied().all(json::is_whitespace)
}
