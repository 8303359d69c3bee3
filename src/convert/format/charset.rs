//! Charsets by Java's names, to and from UTF-8. Nothing is ever replaced: malformed text fails.

use encoding_rs::{DecoderResult, Encoding};

use super::Endianness;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum Charset {
    #[default]
    Utf8,
    /// With no stated order, a byte order mark decides, and else it is big-endian.
    Utf16(Option<Endianness>),
    Utf32(Option<Endianness>),
    Ascii,
    Latin1,
    Latin5,
    Legacy(&'static Encoding),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not valid {} at byte {position}", charset.name())]
pub struct Malformed {
    charset: Charset,
    position: usize,
}

const BYTE_ORDER_MARK: u32 = 0xfeff;
/// The letters of ISO-8859-1 that ISO-8859-9 replaces, and with what.
const TURKISH: [(char, char); 6] =
    [('Ð', 'Ğ'), ('Ý', 'İ'), ('Þ', 'Ş'), ('ð', 'ğ'), ('ý', 'ı'), ('þ', 'ş')];

impl Charset {
    pub fn from_name(name: &str) -> Result<Self, String> {
        let bare = name.trim().to_ascii_lowercase().replace(['-', '_'], "");
        let legacy = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
        let charset = match bare.as_str() {
            "utf8" => Some(Self::Utf8),
            "utf16" | "unicode" | "unicodebig" => Some(Self::Utf16(None)),
            "utf16be" | "unicodebigunmarked" => Some(Self::Utf16(Some(Endianness::Big))),
            "utf16le" | "unicodelittleunmarked" => Some(Self::Utf16(Some(Endianness::Little))),
            "utf32" => Some(Self::Utf32(None)),
            "utf32be" => Some(Self::Utf32(Some(Endianness::Big))),
            "utf32le" => Some(Self::Utf32(Some(Endianness::Little))),
            "usascii" | "ascii" => Some(Self::Ascii),
            "iso88591" | "88591" | "latin1" | "l1" | "cp819" | "ibm819" => Some(Self::Latin1),
            "iso88599" | "88599" | "latin5" | "l5" => Some(Self::Latin5),
            "ms932" => Some(Self::Legacy(encoding_rs::SHIFT_JIS)),
            _ => legacy(name)
                .or_else(|| legacy(&name.replace('_', "-")))
                // The web's labels send some names to a charset that Java keeps apart from them.
                .filter(|found| found.output_encoding() == *found)
                .filter(|found| *found != encoding_rs::WINDOWS_1252 || bare.ends_with("1252"))
                .filter(|found| *found != encoding_rs::WINDOWS_1254 || bare.ends_with("1254"))
                .filter(|found| *found != encoding_rs::WINDOWS_874 || bare.ends_with("874"))
                .map(Self::Legacy),
        };
        charset.ok_or_else(|| {
            format!(
                "{name:?} is not a known charset. Use Java's name for one, such as UTF-8, UTF-16, \
                 UTF-16LE, ISO-8859-1, windows-1252, Shift_JIS or GBK"
            )
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Utf8 => "UTF-8",
            Self::Utf16(None) => "UTF-16",
            Self::Utf16(Some(Endianness::Big)) => "UTF-16BE",
            Self::Utf16(Some(Endianness::Little)) => "UTF-16LE",
            Self::Utf32(None) => "UTF-32",
            Self::Utf32(Some(Endianness::Big)) => "UTF-32BE",
            Self::Utf32(Some(Endianness::Little)) => "UTF-32LE",
            Self::Ascii => "US-ASCII",
            Self::Latin1 => "ISO-8859-1",
            Self::Latin5 => "ISO-8859-9",
            Self::Legacy(encoding) => encoding.name(),
        }
    }

    /// Appends `bytes` to `text`.
    pub fn decode(self, bytes: &[u8], text: &mut String) -> Result<(), Malformed> {
        let decoded = match self {
            Self::Utf8 => match str::from_utf8(bytes) {
                Ok(valid) => {
                    text.push_str(valid);
                    Ok(())
                }
                Err(error) => Err(error.valid_up_to()),
            },
            Self::Utf16(order) => {
                let (order, start) = byte_order::<2>(order, bytes);
                let encoding = match order {
                    Endianness::Big => encoding_rs::UTF_16BE,
                    Endianness::Little => encoding_rs::UTF_16LE,
                };
                decode_with(encoding, &bytes[start..], text).map_err(|position| start + position)
            }
            Self::Utf32(order) => {
                let (order, start) = byte_order::<4>(order, bytes);
                (start..bytes.len()).step_by(4).try_for_each(|position| {
                    let unit = code_unit::<4>(&bytes[position..], order);
                    text.push(unit.and_then(char::from_u32).ok_or(position)?);
                    Ok(())
                })
            }
            Self::Ascii if !bytes.is_ascii() => Err(Encoding::ascii_valid_up_to(bytes)),
            Self::Ascii | Self::Latin1 => {
                text.extend(bytes.iter().copied().map(char::from));
                Ok(())
            }
            Self::Latin5 => {
                text.extend(bytes.iter().map(|byte| swap_turkish(char::from(*byte))));
                Ok(())
            }
            Self::Legacy(encoding) => decode_with(encoding, bytes, text),
        };
        decoded.map_err(|position| Malformed { charset: self, position })
    }

    /// Writes `text` as Java does: plain `UTF-16` is big-endian, after a byte order mark.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, String> {
        let narrow = |limit: u8| {
            text.chars().map(|c| u8::try_from(c).ok().filter(|byte| *byte <= limit)).collect()
        };
        let encoded = match self {
            Self::Utf8 => Some(text.into()),
            Self::Utf16(order) => {
                let mark = (order.is_none() && !text.is_empty()).then_some(BYTE_ORDER_MARK);
                let units = mark.into_iter().chain(text.encode_utf16().map(u32::from));
                Some(write_units::<2>(units, order))
            }
            Self::Utf32(order) => Some(write_units::<4>(text.chars().map(u32::from), order)),
            Self::Ascii => narrow(0x7f),
            Self::Latin1 => narrow(0xff),
            Self::Latin5 => text.chars().map(|c| u8::try_from(swap_turkish(c)).ok()).collect(),
            Self::Legacy(encoding) => {
                let (bytes, _, replaced) = encoding.encode(text);
                (!replaced).then(|| bytes.into_owned())
            }
        };
        encoded.ok_or_else(|| format!("the text holds a character that {} lacks", self.name()))
    }
}

/// From ISO-8859-1's letter to ISO-8859-9's for the same byte, or back.
fn swap_turkish(letter: char) -> char {
    match TURKISH.iter().find(|(latin, turkish)| letter == *latin || letter == *turkish) {
        Some(&(latin, turkish)) if letter == latin => turkish,
        Some(&(latin, _)) => latin,
        None => letter,
    }
}

/// The order of `bytes`, and where the text starts.
fn byte_order<const WIDTH: usize>(stated: Option<Endianness>, bytes: &[u8]) -> (Endianness, usize) {
    let is_marked = |order: &Endianness| code_unit::<WIDTH>(bytes, *order) == Some(BYTE_ORDER_MARK);
    match (stated, [Endianness::Big, Endianness::Little].into_iter().find(is_marked)) {
        (Some(order), _) => (order, 0),
        (None, Some(order)) => (order, WIDTH),
        (None, None) => (Endianness::Big, 0),
    }
}

fn code_unit<const WIDTH: usize>(bytes: &[u8], order: Endianness) -> Option<u32> {
    let mut unit = *bytes.first_chunk::<WIDTH>()?;
    if order == Endianness::Little {
        unit.reverse();
    }
    Some(unit.into_iter().fold(0, |value, byte| value << 8 | u32::from(byte)))
}

fn write_units<const WIDTH: usize>(
    units: impl Iterator<Item = u32>,
    order: Option<Endianness>,
) -> Vec<u8> {
    let mut bytes = Vec::new();
    for unit in units {
        match order {
            Some(Endianness::Little) => bytes.extend(&unit.to_le_bytes()[..WIDTH]),
            _ => bytes.extend(&unit.to_be_bytes()[4 - WIDTH..]),
        }
    }
    bytes
}

/// Fails with the position of the malformed bytes.
fn decode_with(encoding: &'static Encoding, bytes: &[u8], text: &mut String) -> Result<(), usize> {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut position = 0;
    loop {
        let rest = &bytes[position..];
        text.reserve(rest.len() + 16);
        let (result, read) = decoder.decode_to_string_without_replacement(rest, text, true);
        position += read;
        match result {
            DecoderResult::InputEmpty => return Ok(()),
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(length, after) => {
                return Err(position.saturating_sub(usize::from(length + after)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(name: &str, bytes: &[u8]) -> Result<String, String> {
        let mut text = String::new();
        Charset::from_name(name)?.decode(bytes, &mut text).map_err(|error| error.to_string())?;
        Ok(text)
    }

    #[test]
    fn utf16_follows_its_mark_and_is_else_big_endian() {
        for bytes in [&b"\0h\0\xe9"[..], b"\xfe\xff\0h\0\xe9", b"\xff\xfeh\0\xe9\0"] {
            assert_eq!(decode("UTF-16", bytes).unwrap(), "hé");
        }
        assert_eq!(decode("UTF-32", b"\xff\xfe\0\0h\0\0\0").unwrap(), "h");
    }

    #[test]
    fn latin1_is_not_windows_1252() {
        assert_eq!(decode("ISO-8859-1", b"\x80").unwrap(), "\u{80}");
        assert_eq!(decode("Cp1252", b"\x80").unwrap(), "€");
    }

    #[test]
    fn no_iso_name_stands_for_a_windows_table() {
        let (bytes, text) = (b"\x80\xd0\xdd\xde\xf0\xfd\xfe\xe9", "\u{80}ĞİŞğışé");
        assert_eq!(decode("ISO-8859-9", bytes).unwrap(), text);
        assert_eq!(Charset::Latin5.encode(text).unwrap(), bytes);
        assert!(Charset::Latin5.encode("Ð").is_err());
        for name in ["windows-1254", "windows-874"] {
            assert_eq!(decode(name, b"\x80").unwrap(), "€");
        }
        for name in ["TIS-620", "ISO-8859-11", "iso-ir-148"] {
            assert!(Charset::from_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn malformed_text_is_refused_with_its_position() {
        assert_eq!(decode("UTF-16", b"\0h\xd8\0\0i").unwrap_err(), "not valid UTF-16 at byte 2");
        assert_eq!(decode("UTF-16LE", b"h\0i").unwrap_err(), "not valid UTF-16LE at byte 2");
        assert_eq!(decode("UTF-32", b"\0\0\0h\0").unwrap_err(), "not valid UTF-32 at byte 4");
        assert_eq!(decode("ascii", b"ab\xe9").unwrap_err(), "not valid US-ASCII at byte 2");
        assert!(decode("EBCDIC", b"").unwrap_err().contains("not a known charset"));
    }

    #[test]
    fn text_survives_each_charset_that_has_its_characters() {
        for name in ["UTF-16", "UTF-16LE", "UTF-32", "UTF-32LE", "Shift_JIS", "GBK", "EUC_JP"] {
            let text = "a日本".repeat(50);
            let bytes = Charset::from_name(name).unwrap().encode(&text).unwrap();
            assert_eq!(decode(name, &bytes).unwrap(), text, "{name}");
        }
        assert!(Charset::Latin1.encode("日").is_err());
    }
}
