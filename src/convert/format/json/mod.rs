//! JSON from bytes to bytes: checking it, and writing it in canonical form.

mod canonical;
mod scanner;
#[cfg(test)]
mod tests;

pub use canonical::{Canonicaliser, write_string};
pub use scanner::{BYTE_ORDER_MARK, JsonError, is_whitespace};

/// Checks that `input` is one JSON document. Keys may repeat.
pub fn check(input: &[u8]) -> Result<(), JsonError> {
    scanner::scan(input, &mut ())
}

/// Appends `text` as a JSON string.
pub fn quote(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes any string");
}
