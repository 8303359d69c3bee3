//! Mistakes in a configuration, and where they are.

use std::fmt;

use serde::Serialize;

use crate::model::text::printable;

/// A line of a file, or a flag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: String,
    pub line: Option<usize>,
}

impl Place {
    pub fn whole(file: impl fmt::Display) -> Self {
        Self { file: file.to_string(), line: None }
    }

    pub fn at_line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[display("{place}: {severity}: {}", printable(message))]
pub struct Problem {
    #[serde(flatten)]
    pub place: Place,
    pub severity: Severity,
    pub message: String,
}

impl Problem {
    pub fn error(place: &Place, message: impl Into<String>) -> Self {
        Self { place: place.clone(), severity: Severity::Error, message: message.into() }
    }

    pub fn warning(place: &Place, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(place, message) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// A name without what people vary: letter case and separators.
pub fn folded(name: &str) -> String {
    name.chars().filter(|c| !"-_. ".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// The known name most like `name`, and whether it is so like it that it was surely meant.
pub fn nearest<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, bool)> {
    let name: String = folded(name).chars().take(100).collect();
    let likeness = |known: &str| {
        let known = folded(known);
        let edits = strsim::normalized_damerau_levenshtein(&name, &known);
        (edits + strsim::jaro_winkler(&name, &known)) / 2.0
    };
    let scored = known.into_iter().map(|known| (known, likeness(known)));
    scored.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(known, score)| (known, score > 0.75))
}
