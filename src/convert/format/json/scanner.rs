//! RFC 8259's grammar in one pass, with no recursion and no allocation.

use std::ops::Range;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{problem} at byte {position}")]
pub struct JsonError {
    pub(super) problem: &'static str,
    /// Bytes from the start of the input, counting from 0.
    pub(super) position: usize,
}

impl std::error::Error for JsonError {}

/// Told, in order, of all that canonical form may change. Positions are those of the input.
pub(super) trait Listener {
    fn insignificant(&mut self, _bytes: Range<usize>) {}
    /// `code` is a character or a lone surrogate.
    fn escape(&mut self, _bytes: Range<usize>, _code: u32) {}
    /// Not told of empty objects.
    fn object_start(&mut self) {}
    fn key_start(&mut self, _quote: usize) {}
    fn key_end(&mut self, _between_quotes: Range<usize>, _has_escapes: bool) {}
    fn object_end(&mut self, _brace: usize) -> Result<(), JsonError> {
        Ok(())
    }
}

impl Listener for () {}

pub fn is_whitespace(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

pub(super) fn scan(input: &[u8], listener: &mut impl Listener) -> Result<(), JsonError> {
    if let Err(error) = simdutf8::compat::from_utf8(input) {
        return Err(JsonError { problem: "invalid UTF-8", position: error.valid_up_to() });
    }
    let mut scanner = Scanner { input, position: 0, listener };
    if input.starts_with(BYTE_ORDER_MARK) {
        scanner.position = BYTE_ORDER_MARK.len();
        scanner.listener.insignificant(0..scanner.position);
    }
    if scanner.next_token().is_none() {
        return Err(JsonError { problem: "no document", position: scanner.position });
    }
    scanner.document()
}

/// Whether each open container is an object, one bit a level.
#[derive(Default)]
struct Nesting {
    objects: [u64; MAX_DEPTH.div_ceil(64)],
    depth: usize,
}

impl Nesting {
    fn enter(&mut self, is_object: bool) {
        let (word, bit) = (&mut self.objects[self.depth / 64], self.depth % 64);
        *word = *word & !(1 << bit) | u64::from(is_object) << bit;
        self.depth += 1;
    }

    fn innermost_is_object(&self) -> Option<bool> {
        let level = self.depth.checked_sub(1)?;
        Some(self.objects[level / 64] >> (level % 64) & 1 == 1)
    }
}

struct Scanner<'a, L> {
    input: &'a [u8],
    position: usize,
    listener: &'a mut L,
}

impl<L: Listener> Scanner<'_, L> {
    #[inline(always)]
    fn document(&mut self) -> Result<(), JsonError> {
        let mut nesting = Nesting::default();
        loop {
            match self.next_token() {
                Some(b'"') => _ = self.string()?,
                Some(b'-' | b'0'..=b'9') => self.number()?,
                Some(b't') => self.literal(b"true")?,
                Some(b'f') => self.literal(b"false")?,
                Some(b'n') => self.literal(b"null")?,
                Some(b'{' | b'[') if nesting.depth == MAX_DEPTH => {
                    return Err(self.error("nesting deeper than 1,000"));
                }
                Some(b'{') => {
                    if self.open_unless_empty(b'}') {
                        nesting.enter(true);
                        self.listener.object_start();
                        self.key()?;
                        continue;
                    }
                }
                Some(b'[') => {
                    if self.open_unless_empty(b']') {
                        nesting.enter(false);
                        continue;
                    }
                }
                _ => return Err(self.error("expected a value")),
            }
            if !self.advance_to_next_value(&mut nesting)? {
                return Ok(());
            }
        }
    }

    /// Closes what ends after a value. False at the end of the document.
    #[inline(always)]
    fn advance_to_next_value(&mut self, nesting: &mut Nesting) -> Result<bool, JsonError> {
        loop {
            match (nesting.innermost_is_object(), self.next_token()) {
                (Some(is_object), Some(b',')) => {
                    self.position += 1;
                    if is_object {
                        self.key()?;
                    }
                    return Ok(true);
                }
                (Some(true), Some(b'}')) => self.listener.object_end(self.position)?,
                (Some(false), Some(b']')) => {}
                (Some(true), _) => return Err(self.error("expected , or }")),
                (Some(false), _) => return Err(self.error("expected , or ]")),
                (None, Some(_)) => return Err(self.error("text after the document")),
                (None, None) => return Ok(false),
            }
            self.position += 1;
            nesting.depth -= 1;
        }
    }

    #[inline(always)]
    fn open_unless_empty(&mut self, closer: u8) -> bool {
        self.position += 1;
        let is_empty = self.next_token() == Some(closer);
        self.position += usize::from(is_empty);
        !is_empty
    }

    #[inline(always)]
    fn key(&mut self) -> Result<(), JsonError> {
        if self.next_token() != Some(b'"') {
            return Err(self.error("expected a key in double quotes"));
        }
        let quote = self.position;
        self.listener.key_start(quote);
        let has_escapes = self.string()?;
        self.listener.key_end(quote + 1..self.position - 1, has_escapes);
        if self.next_token() != Some(b':') {
            return Err(self.error("expected :"));
        }
        self.position += 1;
        Ok(())
    }

    /// Whether the string has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, JsonError> {
        let mut has_escapes = false;
        self.position += 1;
        loop {
            self.position += plain_length(&self.input[self.position..]);
            match self.peek() {
                Some(b'"') => {
                    self.position += 1;
                    return Ok(has_escapes);
                }
                Some(b'\\') => {
                    let start = self.position;
                    let (code, length) = read_escape(&self.input[start..])
                        .ok_or_else(|| self.error("invalid escape"))?;
                    self.position += length;
                    self.listener.escape(start..self.position, code);
                    has_escapes = true;
                }
                _ => return Err(self.error("unescaped control character")),
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), JsonError> {
        self.accept(b"-");
        if !self.accept(b"0") {
            self.digits()?;
        }
        if self.accept(b".") {
            self.digits()?;
        }
        if self.accept(b"eE") {
            self.accept(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), JsonError> {
        let start = self.position;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.position += 1;
        }
        if self.position == start { Err(self.error("expected a digit")) } else { Ok(()) }
    }

    #[inline(always)]
    fn literal(&mut self, word: &[u8]) -> Result<(), JsonError> {
        if !self.input[self.position..].starts_with(word) {
            return Err(self.error("expected a value"));
        }
        self.position += word.len();
        Ok(())
    }

    #[inline(always)]
    fn accept(&mut self, any_of: &[u8]) -> bool {
        let found = self.peek().is_some_and(|byte| any_of.contains(&byte));
        self.position += usize::from(found);
        found
    }

    /// Skips whitespace, and peeks.
    #[inline(always)]
    fn next_token(&mut self) -> Option<u8> {
        let first = self.peek()?;
        if first > b' ' {
            return Some(first);
        }
        let start = self.position;
        while self.peek().is_some_and(is_whitespace) {
            self.position += 1;
        }
        self.listener.insignificant(start..self.position);
        self.peek()
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.input.get(self.position).copied()
    }

    #[inline(always)]
    fn error(&self, problem: &'static str) -> JsonError {
        let problem = if self.peek().is_none() { "unexpected end" } else { problem };
        JsonError { problem, position: self.position }
    }
}

/// How many bytes come before the first quote, backslash or control character. Eight at a time.
#[inline(always)]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the top bit of the first byte below `limit`. Later bytes may be marked falsely.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let marks = (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, 0..b' ' | b'"' | b'\\');
    words.len() * 8 + tail.iter().take_while(is_plain).count()
}

/// The code and length of the escape that `bytes` start with. A surrogate pair is one escape.
pub(super) fn read_escape(bytes: &[u8]) -> Option<(u32, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |code, &digit| Some(code << 4 | char::from(digit).to_digit(16)?))
    };
    let byte = match *bytes.get(1)? {
        itself @ (b'"' | b'\\' | b'/') => itself,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        _ => {
            let first = unit(0)?;
            if let 0xd800..0xdc00 = first
                && let Some(second @ 0xdc00..0xe000) = unit(6)
            {
                return Some((0x1_0000 + ((first - 0xd800) << 10) + (second - 0xdc00), 12));
            }
            return Some((first, 6));
        }
    };
    Some((byte.into(), 2))
}
