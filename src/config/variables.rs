//! `${NAME}`, `${NAME:-default}` and `${file:PATH}` inside values.

use std::path::Path;

use super::files::read_text;

const MAX_VALUE_BYTES: usize = 4 << 20;

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What is substituted is not searched again, so a password may hold `${`.
pub fn substitute(text: &str, environment: Environment) -> Result<String, String> {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            result.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after
            .split_once('}')
            .ok_or("a `${` is never closed. Write `$${` for the text itself")?;
        result.extend([before, &resolve(reference, environment)?]);
        if result.len() > MAX_VALUE_BYTES {
            return Err(format!("the value grows past {} MiB", MAX_VALUE_BYTES >> 20));
        }
        rest = after;
    }
    Ok(result + rest)
}

fn resolve(reference: &str, environment: Environment) -> Result<String, String> {
    if reference.contains("${") {
        return Err("one `${...}` cannot hold another".into());
    }
    if let Some(path) = reference.strip_prefix("file:") {
        let text = read_text(Path::new(path)).map_err(|why| format!("the file {path} {why}"))?;
        return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(n, d)| (n, Some(d)));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        return Err(
            "`${` starts `${NAME}`, `${NAME:-default}` or `${file:PATH}`. Write `$${` for \
                    the text itself"
                .into(),
        );
    }
    match (environment(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.to_owned()),
        (None, None) => Err(format!("the environment variable {name} is not set")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn substituted(text: &str) -> Result<String, String> {
        substitute(text, &|name| match name {
            "A" => Some("${B}".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        })
    }

    #[test]
    fn each_form_is_replaced_once() {
        assert_eq!(substituted("x${A}y${A}").unwrap(), "x${B}y${B}");
        assert_eq!(substituted("${B:-b:-c}|${EMPTY:-e}|${EMPTY}|${B:-}").unwrap(), "b:-c|e||");
        assert_eq!(substituted("$${A} $A $$ {1}$").unwrap(), "${A} $A $$ {1}$");
    }

    #[test]
    fn a_file_loses_only_its_last_line_break() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, " a\nb \r\n").unwrap();
        let text = format!("${{file:{}}}", file.path().display());
        assert_eq!(substituted(&text).unwrap(), " a\nb ");
    }

    #[test]
    fn malformed_references_are_refused_unquoted() {
        for text in ["hunter${2", "${hunter 2}", "${}", "${A:-${hunter}}"] {
            assert!(!substituted(text).unwrap_err().contains("hunter"), "{text}");
        }
    }
}
