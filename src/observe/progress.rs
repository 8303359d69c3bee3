//! A bar on standard error, drawn only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// With no `total`, a count.
pub fn bar(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} {human_pos}"),
    };
    let style = ProgressStyle::with_template(template).expect("a fixed template");
    bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
