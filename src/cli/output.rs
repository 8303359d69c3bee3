//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use super::Failure;

/// A reader that has left, as `head` does, is no failure.
pub fn line(text: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the result: {error}").into())
        }
        _ => Ok(()),
    }
}

pub fn json(report: &impl Serialize) -> Result<(), Failure> {
    line(serde_json::to_string_pretty(report).map_err(|error| error.to_string())?)
}

pub fn note(text: impl Display) {
    // If standard error is gone, there is nowhere left to say so.
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// "1 record", "2 records".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
