//! Text for messages: safe to print, on one line, and with a hint for a misspelt name.

use std::borrow::Cow;

/// Escapes control characters and direction overrides, so that `text` cannot drive a terminal or
/// forge a log line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_active(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// `text` as one word of a command that the user may paste into a shell.
pub fn shell_word(text: impl std::fmt::Display) -> String {
    let text = text.to_string();
    if let Cow::Owned(_) = printable(&text) {
        // It would be printed with escapes, which only this kind of quotes undoes.
        return format!("$'{}'", text.as_bytes().escape_ascii());
    }
    let quoted = shlex::Quoter::new().allow_nul(true).quote(&text);
    quoted.expect("only a NUL is ever refused").into_owned()
}

/// A flag with its value, for such a command. A value that starts with a dash is joined to it.
pub fn flag_word(flag: &str, value: &str) -> String {
    format!("{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
}

/// The first few, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(5).map(|it| it.to_string())).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "1 record", "2 records".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A name without what people vary: letter case and separators.
pub fn folded(name: &str) -> String {
    name.chars().filter(|c| !"-_. ".contains(*c)).flat_map(char::to_lowercase).take(200).collect()
}

/// The known name that is the fewest edits from `name`, unless that is more than `max_edits`.
pub fn near_miss<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
    max_edits: usize,
) -> Option<&'a str> {
    let (name, edits) = (folded(name), strsim::damerau_levenshtein);
    let scored = known.into_iter().map(|known| (edits(&folded(known), &name), known));
    scored.min().filter(|(edits, _)| *edits <= max_edits).map(|(_, known)| known)
}

/// An error and its sources on one line. HTTP and TLS errors keep the cause in a source.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_of_a_command() {
        assert_eq!(shell_word("persistent://a/b/c-1.d"), "persistent://a/b/c-1.d");
        assert_eq!(shell_word("a\n'\u{1b}"), r"$'a\n\'\x1b'");
        for name in ["a b", "a;$(b)", "it's", ""] {
            assert_eq!(shlex::split(&shell_word(name)), Some(vec![name.into()]));
        }
    }

    #[test]
    fn escapes_only_what_acts_on_a_terminal() {
        assert_eq!(printable("größe \"x\""), "größe \"x\"");
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}"), "a\\n\\u{1b}[2J\\u{202e}");
    }
}
