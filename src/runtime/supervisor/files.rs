//! When the connectors' files are read again, and what comes of it.

use std::path::PathBuf;

use tracing::{error, warn};

use crate::config::{Definition, Loader, Problem};

/// How often the files are read again if they change while they are read.
const TRIES: usize = 3;

pub struct Files<'a> {
    loader: Loader<'a>,
    paths: &'a [PathBuf],
    is_watched: bool,
    /// Their stamps at the last look, and at the last load.
    seen: Option<u64>,
    loaded: Option<u64>,
    /// Of the last load.
    problems: Vec<Problem>,
}

impl<'a> Files<'a> {
    /// `problems` have been shown.
    pub fn new(
        (loader, paths): (Loader<'a>, &'a [PathBuf]),
        is_watched: bool,
        problems: Vec<Problem>,
    ) -> Self {
        Self { loader, paths, is_watched, seen: None, loaded: None, problems }
    }

    /// A change counts once it has stood from one look to the next: a file may be half written.
    /// The first look counts too, as the files may have changed since the start.
    pub(super) fn have_changed(&mut self) -> bool {
        let stamp = self.is_watched.then(|| self.loader.stamp(self.paths));
        std::mem::replace(&mut self.seen, stamp) == stamp && stamp != self.loaded
    }

    /// What the files say now, if they have no mistake. It does not count as a reload.
    pub(super) fn peek(&self) -> Vec<Definition> {
        let loaded = self.loader.load(self.paths);
        if let Some(mistake) = loaded.problems.iter().find(|it| it.is_error()) {
            warn!("restarting with the files as they were: {mistake}");
            return Vec::new();
        }
        loaded.definitions()
    }

    /// All connectors, or else each mistake. Both mistakes and new warnings are logged.
    pub(super) fn load(&mut self) -> Result<Vec<Definition>, Vec<String>> {
        // A link that is swapped meanwhile would give some old files and some new.
        let whole = (0..TRIES).find_map(|_| {
            let (stamp, loaded) = (self.loader.stamp(self.paths), self.loader.load(self.paths));
            (self.loader.stamp(self.paths) == stamp).then_some((stamp, loaded))
        });
        let Some((stamp, loaded)) = whole else {
            return Err(vec!["the files keep changing".into()]);
        };
        self.loaded = self.is_watched.then_some(stamp);
        let mut mistakes = Vec::new();
        for problem in &loaded.problems {
            if problem.is_error() {
                error!("{problem}");
                mistakes.push(problem.to_string());
            } else if !self.problems.contains(problem) {
                warn!("{problem}");
            }
        }
        self.problems.clone_from(&loaded.problems);
        if mistakes.is_empty() { Ok(loaded.definitions()) } else { Err(mistakes) }
    }
}
