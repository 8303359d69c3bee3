//! Collects one document's mistakes by the path of the key at fault.

use super::problem::{Place, Problem, Severity};
use super::tree::{Node, shown_key};

/// Paths are keys separated by slashes, since keys hold dots.
pub struct ProblemReport<'a> {
    document: &'a Node,
    problems: &'a mut Vec<Problem>,
    faulty: Vec<String>,
    substitutions: Vec<Substitution>,
    /// What comes before each path while an entry of `overrides` is checked.
    scope: String,
}

struct Substitution {
    path: String,
    written: String,
    value: String,
}

impl<'a> ProblemReport<'a> {
    pub fn new(document: &'a Node, problems: &'a mut Vec<Problem>) -> Self {
        Self {
            document,
            problems,
            faulty: Vec::new(),
            substitutions: Vec::new(),
            scope: String::new(),
        }
    }

    /// Runs `check` on the file as it is with the entry at `path` laid over it. What the entry
    /// inherits has been reported already.
    pub fn within<T>(&mut self, path: &str, check: impl FnOnce(&mut Self) -> T) -> T {
        self.scope = format!("{path}/");
        let outcome = check(self);
        self.scope.clear();
        outcome
    }

    fn scoped(&self, path: &str) -> String {
        format!("{}{path}", self.scope)
    }

    fn is_inherited(&self, path: &str) -> bool {
        !self.scope.is_empty() && self.document.at(&self.scoped(path)).is_none()
    }

    /// Says nothing of a key that is already at fault: the second mistake follows from the first.
    pub fn error(&mut self, path: &str, message: impl Into<String>) {
        if !self.is_faulty(path) {
            self.add(Severity::Error, path, message.into());
            self.excuse(path);
        }
    }

    pub fn warning(&mut self, path: &str, message: impl Into<String>) {
        if !self.is_inherited(path) {
            self.add(Severity::Warning, path, message.into());
        }
    }

    /// The value, or `None` with its error reported.
    pub fn check<T>(&mut self, path: &str, result: Result<T, impl Into<String>>) -> Option<T> {
        result.map_err(|message| self.error(path, message)).ok()
    }

    pub fn require<T>(&mut self, path: &str, value: Option<T>, what: &str) -> Option<T> {
        self.check(path, value.ok_or_else(|| format!("missing. Give {what}")))
    }

    pub fn error_at(&mut self, place: &Place, message: String) {
        self.problems.push(Problem::error(place, message));
    }

    /// Counts `path` as at fault, for a mistake reported elsewhere.
    pub fn excuse(&mut self, path: &str) {
        self.faulty.push(self.scoped(path));
    }

    pub fn is_faulty(&self, path: &str) -> bool {
        let is_faulty = |path: &str| self.faulty.iter().any(|faulty| is_within(path, faulty));
        is_faulty(&self.scoped(path)) || self.is_inherited(path) && is_faulty(path)
    }

    /// A value from a variable or a file may be a secret, so messages show how it was written.
    pub fn hide(&mut self, path: &str, written: &str, value: &str) {
        let (path, written, value) = (path.into(), written.into(), value.trim().into());
        self.substitutions.push(Substitution { path, written, value });
    }

    pub fn add(&mut self, severity: Severity, path: &str, mut message: String) {
        let paths @ [path, _] = [&self.scoped(path), path];
        for hidden in &self.substitutions {
            if paths.iter().any(|it| is_within(&hidden.path, it) || is_within(it, &hidden.path)) {
                message = hidden.undo(&message);
            }
        }
        let key = path.split('/').map(shown_key).collect::<Vec<_>>().join(".");
        let place = self.document.closest(path).place.clone();
        self.problems.push(Problem { place, severity, message: format!("{key}: {message}") });
    }
}

impl Substitution {
    /// Messages quote values, so a value of one letter does not blot out that letter everywhere.
    fn undo(&self, message: &str) -> String {
        let written = format!("the value of {:?}", self.written);
        let parts = self.value.split(',').map(str::trim);
        let mut message = message.to_owned();
        for value in std::iter::once(self.value.as_str()).chain(parts) {
            message = message.replace(&format!("{value:?}"), &written);
            message = message.replace(&format!("`{value}`"), &written);
            if value.len() >= 6 && !self.written.contains(value) {
                message = message.replace(value, "…");
            }
        }
        message
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
