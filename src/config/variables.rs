//! `${NAME}`, `${NAME:-default}` and `${file:PATH}` inside values, and the references of Kafka's
//! own config providers.

use std::path::Path;

use java_properties::PropertiesIter;

use super::files::read_text;

const MAX_VALUE_BYTES: usize = 4 << 20;

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A reference that comes to nothing is an error: its key would fall back to a default, which may
/// be another server, or no encryption.
pub fn substitute(text: &str, environment: Environment) -> Result<String, String> {
    let result = substitute_verbatim(text, environment)?;
    let is_blank = result.chars().all(|c| c <= ' ' || c.is_whitespace());
    if is_blank && text.contains("${") && !text.contains(":-") {
        return Err(format!("{} is only white space", text.trim()));
    }
    Ok(result)
}

/// For a value whose white space counts. What is substituted is not searched again, so a password
/// may hold `${`.
pub fn substitute_verbatim(text: &str, environment: Environment) -> Result<String, String> {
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
    match reference.split_once(':') {
        Some(("file", place)) => match place.split_once(':') {
            Some((path, key)) if !Path::new(place).exists() => property(Path::new(path), key),
            _ => whole_file(Path::new(place)),
        },
        Some(("dir" | "directory", place)) if !place.starts_with('-') => {
            whole_file(Path::new(&place.replacen(':', "/", 1)))
        }
        Some(("env", name)) if !name.starts_with('-') => variable(name, environment),
        _ => variable(reference, environment),
    }
}

fn variable(reference: &str, environment: Environment) -> Result<String, String> {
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
        (Some(value), _) if !value.is_empty() => Ok(value),
        (_, Some(default)) => Ok(default.to_owned()),
        (Some(_), None) => Err(format!(
            "the environment variable {name} is empty. Write `${{{name}:-}}` if it may be"
        )),
        (None, None) => Err(format!("the environment variable {name} is not set")),
    }
}

fn whole_file(path: &Path) -> Result<String, String> {
    match read(path)?.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("the file {} is empty", path.display())),
        text => Ok(text.to_owned()),
    }
}

/// As in Java, the last line with that key counts.
fn property(path: &Path, key: &str) -> Result<String, String> {
    let (text, file, mut found) = (read(path)?, path.display(), None);
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| found = (name == key).then_some(value).or(found.take()))
        // The parser's own message may quote a secret.
        .map_err(|_| format!("the file {file} is not in the format of Java's properties"))?;
    let found = found.filter(|value| !value.is_empty());
    found.ok_or_else(|| format!("the file {file} has no value for `{key}`"))
}

fn read(path: &Path) -> Result<String, String> {
    read_text(path).map_err(|why| format!("the file {} {why}", path.display()))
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
        assert_eq!(substituted("${B:-b:-c}|${EMPTY:-e}|${EMPTY:-}|${B:-}").unwrap(), "b:-c|e||");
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
