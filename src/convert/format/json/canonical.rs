//! Canonical JSON: no whitespace, keys in order, the fewest escapes, numbers as they were spelt.
//!
//! The scan writes a draft that is canonical but for the order of members. The draft is cut into
//! pieces at each member, and an object is sorted by relinking its pieces. So a byte is copied at
//! most twice however deep it lies, where sorting in place would copy it once for each level.

use std::cmp::Ordering;
use std::ops::Range;

use super::scanner::{self, JsonError, Listener};
use crate::model::Reuse;

/// Holds the working memory, which is reused from document to document.
#[derive(Debug, Default)]
pub struct Canonicaliser {
    draft: Vec<u8>,
    pieces: Vec<Piece>,
    /// The members of the objects that are open, outermost first.
    members: Vec<Member>,
    objects: Vec<OpenObject>,
    unescaped_keys: Vec<u8>,
}

/// The draft from `start` to the start of the piece after it in `pieces`.
#[derive(Clone, Copy, Debug)]
struct Piece {
    start: u32,
    /// The piece that follows in the output.
    next: u32,
}

/// A key and its value, with the `{` or `,` before them.
#[derive(Clone, Copy, Debug)]
struct Member {
    key: Key,
    first_piece: u32,
    last_piece: u32,
    input_position: u32,
}

#[derive(Clone, Copy, Debug)]
struct Key {
    /// The first eight bytes, which settle most comparisons.
    prefix: u64,
    /// In the input continued by `unescaped_keys`.
    start: u32,
    length: u32,
}

#[derive(Clone, Copy, Debug)]
struct OpenObject {
    first_member: usize,
    sorted_before: usize,
}

impl Canonicaliser {
    /// Appends the canonical form of the document `input` to `output`.
    pub fn write(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<(), JsonError> {
        if i32::try_from(input.len()).is_err() {
            return Err(JsonError { problem: "a document over 2 GiB", position: 0 });
        }
        self.draft.reserve(input.len());
        self.cut(0);
        let mut pass = Pass { memory: self, input, drafted: 0, sorted_objects: 0 };
        let result = scanner::scan(input, &mut pass);
        if result.is_ok() {
            pass.draft_up_to(input.len());
            self.assemble(output);
        }
        self.draft.reset();
        self.pieces.reset();
        self.members.reset();
        self.objects.reset();
        self.unescaped_keys.reset();
        result
    }

    /// Starts a piece, and returns its number.
    #[inline]
    fn cut(&mut self, start: usize) -> u32 {
        let number = self.pieces.len() as u32;
        self.pieces.push(Piece { start: start as u32, next: number + 1 });
        number
    }

    fn assemble(&mut self, output: &mut Vec<u8>) {
        output.reserve(self.draft.len());
        let end = self.cut(self.draft.len()) as usize;
        let mut number = 0;
        while number != end {
            let (piece, neighbour) = (self.pieces[number], self.pieces[number + 1]);
            output.extend_from_slice(&self.draft[piece.start as usize..neighbour.start as usize]);
            number = piece.next as usize;
        }
    }

    /// Chains the members from `first_member` on, as they now stand, between two pieces.
    fn relink(&mut self, first_member: usize, before: u32, after: u32) {
        let mut previous = before;
        let mut separator = b'{';
        for member in &self.members[first_member..] {
            self.draft[self.pieces[member.first_piece as usize].start as usize] = separator;
            self.pieces[previous as usize].next = member.first_piece;
            previous = member.last_piece;
            separator = b',';
        }
        self.pieces[previous as usize].next = after;
    }
}

struct Pass<'a> {
    memory: &'a mut Canonicaliser,
    input: &'a [u8],
    /// Input from here on is copied to the draft only when it must be, and so in long runs.
    drafted: usize,
    sorted_objects: usize,
}

impl Pass<'_> {
    #[inline]
    fn draft_up_to(&mut self, position: usize) {
        self.memory.draft.extend_from_slice(&self.input[self.drafted..position]);
        self.drafted = position;
    }
}

impl Listener for Pass<'_> {
    #[inline]
    fn insignificant(&mut self, bytes: Range<usize>) {
        self.draft_up_to(bytes.start);
        self.drafted = bytes.end;
    }

    fn escape(&mut self, bytes: Range<usize>, code: u32) {
        self.insignificant(bytes);
        write_code(code, |text| self.memory.draft.extend_from_slice(text.as_bytes()));
    }

    #[inline]
    fn object_start(&mut self) {
        let first_member = self.memory.members.len();
        self.memory.objects.push(OpenObject { first_member, sorted_before: self.sorted_objects });
    }

    #[inline]
    fn key_start(&mut self, quote: usize) {
        let quote_in_draft = self.memory.draft.len() + (quote - self.drafted);
        self.memory.cut(quote_in_draft - 1);
    }

    #[inline]
    fn key_end(&mut self, between_quotes: Range<usize>, has_escapes: bool) {
        let Range { start, end } = between_quotes;
        let key = if has_escapes {
            let keys = &mut self.memory.unescaped_keys;
            let offset = keys.len();
            unescape(&self.input[start..end], keys);
            Key::new(&keys[offset..], keys.len() - offset, self.input.len() + offset)
        } else {
            Key::new(&self.input[start..], end - start, start)
        };
        let piece = self.memory.pieces.len() as u32 - 1;
        let input_position = start as u32 - 1;
        let member = Member { key, first_piece: piece, last_piece: piece, input_position };
        self.memory.members.push(member);
    }

    fn object_end(&mut self, brace: usize) -> Result<(), JsonError> {
        self.draft_up_to(brace);
        let memory = &mut *self.memory;
        let Some(object) = memory.objects.pop() else { return Ok(()) };
        let closing_piece = memory.cut(memory.draft.len());
        let (input, unescaped) = (self.input, &memory.unescaped_keys[..]);
        let order = |a: &Member, b: &Member| a.key.compare(b.key, input, unescaped);
        let members = &mut memory.members[object.first_member..];
        let first_piece = members[0].first_piece;

        if !members.is_sorted_by(|a, b| order(a, b).is_lt()) {
            let mut following = closing_piece;
            for member in members.iter_mut().rev() {
                member.last_piece = following - 1;
                following = member.first_piece;
            }
            members.sort_unstable_by(order);
            if let Some(pair) = members.windows(2).find(|pair| order(&pair[0], &pair[1]).is_eq()) {
                let position = pair[0].input_position.max(pair[1].input_position) as usize;
                return Err(JsonError { problem: "repeated key", position });
            }
            memory.relink(object.first_member, first_piece - 1, closing_piece);
            self.sorted_objects += 1;
        } else if self.sorted_objects == object.sorted_before {
            // Nothing in this object moved, so it needs no pieces of its own.
            memory.pieces.truncate(first_piece as usize);
        }
        memory.members.truncate(object.first_member);
        Ok(())
    }
}

impl Key {
    /// The key is the first `length` of `bytes`.
    #[inline]
    fn new(bytes: &[u8], length: usize, start: usize) -> Self {
        let word = bytes.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        });
        let past_the_end = if length < 8 { u64::MAX >> (8 * length) } else { 0 };
        let prefix = u64::from_be_bytes(word) & !past_the_end;
        Self { prefix, start: start as u32, length: length as u32 }
    }

    #[inline]
    fn compare(self, other: Self, input: &[u8], unescaped: &[u8]) -> Ordering {
        let bytes = |key: Self| match (key.start as usize).checked_sub(input.len()) {
            Some(offset) => &unescaped[offset..][..key.length as usize],
            None => &input[key.start as usize..][..key.length as usize],
        };
        self.prefix.cmp(&other.prefix).then_with(|| bytes(self).cmp(bytes(other)))
    }
}

/// A lone surrogate takes the three bytes that UTF-8 would give it, which fixes its order.
fn unescape(mut text: &[u8], output: &mut Vec<u8>) {
    loop {
        let (plain, rest) = text.split_at(scanner::plain_length(text));
        output.extend_from_slice(plain);
        let Some((code, length)) = scanner::read_escape(rest) else { return };
        match char::from_u32(code) {
            Some(c) => output.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            None => output.extend([0xed, 0x80 | (code >> 6 & 63) as u8, 0x80 | (code & 63) as u8]),
        }
        text = &rest[length..];
    }
}

/// Writes one character, or lone surrogate, as it stands in a canonical string.
fn write_code(code: u32, mut write: impl FnMut(&str)) {
    match char::from_u32(code) {
        Some('"') => write("\\\""),
        Some('\\') => write("\\\\"),
        Some('\u{8}') => write("\\b"),
        Some('\u{c}') => write("\\f"),
        Some('\n') => write("\\n"),
        Some('\r') => write("\\r"),
        Some('\t') => write("\\t"),
        Some(c @ ' '..) => write(c.encode_utf8(&mut [0; 4])),
        _ => {
            write("\\u");
            for shift in [12, 8, 4, 0] {
                let digit = (code >> shift & 15) as usize;
                write(&"0123456789abcdef"[digit..=digit]);
            }
        }
    }
}

/// Appends `text` as a canonical JSON string, quotes included.
pub fn write_string(mut text: &str, output: &mut String) {
    output.push('"');
    loop {
        let (plain, rest) = text.split_at(scanner::plain_length(text.as_bytes()));
        output.push_str(plain);
        let Some(special) = rest.bytes().next() else { break };
        write_code(special.into(), |escape| output.push_str(escape));
        text = &rest[1..];
    }
    output.push('"');
}
