//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use tracing::Level;

use super::Failure;
pub use crate::model::text::count;
use crate::model::text::printable;
use crate::observe::{inert_json, logs};
use crate::security::redact;

/// A longer list gives way to a summary.
pub const ROWS_ON_A_SCREEN: usize = 40;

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
    let json = serde_json::to_string_pretty(report).map_err(|error| error.to_string())?;
    line(inert_json(&json))
}

/// One line that holds users' text.
pub fn text(text: impl AsRef<str>) -> Result<(), Failure> {
    line(printable(text.as_ref()))
}

/// The columns after the first `names` hold numbers.
pub fn table<const N: usize>(
    header: [&str; N],
    names: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < names {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    line(table.trim_fmt())
}

/// A table of at most a screen, and a line on how many rows it left out. Nothing if it has none.
pub fn short_table<const N: usize>(
    header: [&str; N],
    names: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    table(header, names, rows.by_ref().take(ROWS_ON_A_SCREEN))?;
    match rows.count() {
        0 => line(""),
        more => line(format_args!("and {more} more, which --json lists\n")),
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn note(text: impl Display) {
    logs::say(Level::INFO, &text.to_string());
}

pub fn error(cause: &str) {
    logs::say(Level::ERROR, &printable(&redact(cause)));
}

/// A connector's errors. One outage gives one for each of hundreds of partitions.
pub fn errors<'a>(connector: &str, causes: impl IntoIterator<Item = &'a String>) {
    const SHOWN: usize = 20;
    let mut causes = causes.into_iter();
    causes.by_ref().take(SHOWN).for_each(|cause| error(&format!("{connector}: {cause}")));
    if let more @ 1.. = causes.count() {
        error(&format!("{connector}: and {more} more, which --json lists"));
    }
}

/// A line such as "2 records left out" for each number but zero.
pub fn counts<const N: usize>(items: [(u64, &str, &str); N]) -> Result<(), Failure> {
    let mut nonzero = items.into_iter().filter(|(number, ..)| *number > 0);
    nonzero
        .try_for_each(|(number, noun, what)| line(format_args!("{} {what}", count(number, noun))))
}
