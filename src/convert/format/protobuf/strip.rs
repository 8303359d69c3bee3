//! Confluent's parser takes options and reserved names that ours does not, such as a string with
//! an unknown escape. They change no record, so a file that does not parse is tried without them.

use std::sync::LazyLock;

use regex::Regex;

/// Keeps what says how records are read: `map_entry`, and the defaults of proto2.
pub(super) fn without_options(text: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+|\S"#)
            .expect("the pattern is valid")
    });
    let tokens = TOKEN.find_iter(text).map(|token| token.as_str());
    let tokens: Vec<_> =
        tokens.filter(|it| !it.starts_with("//") && !it.starts_with("/*")).collect();
    let is_proto3 = matches!(tokens[..], ["syntax", "=", name, ..] if name.contains("proto3"));
    let (mut kept, mut rest) = (Vec::new(), &tokens[..]);
    while let [token, after @ ..] = rest {
        let starts_statement = matches!(kept.last(), None | Some(&(";" | "{" | "}")));
        rest = after;
        match *token {
            "option" | "reserved" if starts_statement && after.first() != Some(&"map_entry") => {
                rest = split_at(after, ";").1;
            }
            "[" => {
                let mut options;
                (options, rest) = split_at(after, "]");
                while !options.is_empty() && !is_proto3 {
                    let option;
                    (option, options) = split_at(options, ",");
                    if let ["default", ..] = option {
                        kept.extend([&["["], option, &["]"]].concat());
                    }
                }
            }
            token => kept.push(token),
        }
    }
    kept.join(" ")
}

/// What comes before and after the first `end` that is in no brackets.
fn split_at<'s, 't>(tokens: &'s [&'t str], end: &str) -> (&'s [&'t str], &'s [&'t str]) {
    let mut depth = 0_usize;
    for (at, &token) in tokens.iter().enumerate() {
        match token {
            _ if token == end && depth == 0 => return (&tokens[..at], &tokens[at + 1..]),
            "[" | "{" => depth += 1,
            "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    (tokens, &[])
}
