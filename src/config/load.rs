//! From paths and flags to connectors, with every mistake found on the way.

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::defaults::underlay;
use super::layers::{self, Flag, FlagValue};
use super::problem::{Place, Problem};
use super::report::ProblemReport;
use super::shape::Kind;
use super::tree::Node;
use super::variables::Environment;
use super::{Connector, Definition, SinkConnector, build, clash, conform, files, keys};
use crate::model::text::{flag_word, shell_word};
use crate::security::redact;

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub defaults: Option<&'a Path>,
    pub flags: &'a [Flag],
    pub environment: Environment<'a>,
}

#[derive(Default)]
pub struct Loaded {
    /// Those with no mistake of their own.
    pub connectors: Vec<(Place, Connector)>,
    pub sinks: Vec<(Place, SinkConnector)>,
    pub problems: Vec<Problem>,
}

impl Loaded {
    /// All that `run` runs. A mirror follows its source.
    pub fn definitions(self) -> Vec<Definition> {
        let sources = self.connectors.into_iter().flat_map(|(_, connector)| {
            let mirror = connector.mirror().map(|it| Definition::Sink(it.into()));
            [Definition::Source(connector.into())].into_iter().chain(mirror)
        });
        sources.chain(self.sinks.into_iter().map(|(_, it)| Definition::Sink(it.into()))).collect()
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
    }
}

impl Loader<'_> {
    /// With no paths, the defaults and flags alone make one connector.
    pub fn load(&self, paths: &[PathBuf]) -> Loaded {
        let mut loaded = Loaded::default();
        let defaults = match self.defaults.map(|path| read(path, &[], &mut loaded.problems)) {
            Some(None) => return loaded,
            defaults => defaults.flatten(),
        };
        let files = files::find(paths, self.defaults, &mut loaded.problems);
        for path in files.iter().map(Some).chain(paths.is_empty().then_some(None)) {
            let mut problems = Vec::new();
            let connector =
                self.connector(path.map(PathBuf::as_path), defaults.as_ref(), &mut problems);
            match connector.filter(|_| !problems.iter().any(Problem::is_error)) {
                Some((place, Definition::Source(it))) => {
                    loaded.connectors.push((place, Arc::unwrap_or_clone(it)))
                }
                Some((place, Definition::Sink(it))) => {
                    loaded.sinks.push((place, Arc::unwrap_or_clone(it)))
                }
                None => {}
            }
            loaded.problems.append(&mut problems);
        }
        loaded.problems.extend(clash::find(&loaded.connectors));
        loaded.problems.extend(clash::among_sinks(&loaded.connectors, &loaded.sinks));
        // A mistake in the defaults or the flags is found once for each file.
        loaded.problems.sort();
        loaded.problems.dedup();
        loaded
    }

    /// Changes when any of the files does, or a directory's list of them.
    pub fn stamp(&self, paths: &[PathBuf]) -> u64 {
        let (mut hasher, files) = (Xxh3::new(), files::find(paths, self.defaults, &mut Vec::new()));
        for path in files.iter().map(PathBuf::as_path).chain(self.defaults) {
            (path, files::read_text(path)).hash(&mut hasher);
        }
        hasher.digest()
    }

    fn connector(
        &self,
        path: Option<&Path>,
        defaults: Option<&Node>,
        problems: &mut Vec<Problem>,
    ) -> Option<(Place, Definition)> {
        let document = self.document(path, defaults, problems)?;
        let stem = path.and_then(Path::file_stem).map(|stem| stem.to_string_lossy());
        let mut connector = self.build(&document, stem.as_deref(), problems)?;
        if let Some(path) = path {
            *match &mut connector {
                Definition::Source(it) => &mut Arc::make_mut(it).words,
                Definition::Sink(it) => &mut Arc::make_mut(it).words,
            } = self.words(&[path]);
        }
        Some((document.place.clone(), connector))
    }

    /// What a suggested command needs to mean the same files, as words of a shell.
    pub fn words(&self, paths: &[impl AsRef<Path>]) -> String {
        const OF_EVERY_COMMAND: [&str; 3] =
            ["--pulsar-url", "--pulsar-admin-url", "--destination-topic-name"];
        let flags = self.flags.iter().filter_map(|flag| match &flag.value {
            FlagValue::Text(text) if OF_EVERY_COMMAND.contains(&flag.name) => {
                Some(flag_word(flag.name, &redact(text)))
            }
            _ => None,
        });
        let defaults = self.defaults.map(|path| flag_word("--defaults", &path.to_string_lossy()));
        paths
            .iter()
            .map(|path| shell_word(path.as_ref().display()))
            .chain(defaults)
            .chain(flags)
            .join(" ")
    }

    pub(super) fn document(
        &self,
        path: Option<&Path>,
        defaults: Option<&Node>,
        problems: &mut Vec<Problem>,
    ) -> Option<Node> {
        let mut document = match path {
            Some(path) => read(path, self.flags, problems)?,
            None => layers::layer("", &Place::whole("flags"), self.flags, problems)?,
        };
        if let Some(defaults) = defaults {
            underlay(&mut document, defaults, self.environment);
        }
        Some(document)
    }

    pub(super) fn build(
        &self,
        document: &Node,
        file_stem: Option<&str>,
        problems: &mut Vec<Problem>,
    ) -> Option<Definition> {
        let mut report = ProblemReport::new(document, problems);
        let strict = conform::conform(document, self.environment, &mut report);
        let built = match Kind::of(document) {
            Kind::Source => keys::File::deserialize(&strict).map(|file| {
                build::connector((&file, strict.clone()), file_stem, &mut report)
                    .map(|it| Definition::Source(it.into()))
            }),
            Kind::Sink => keys::SinkFile::deserialize(&strict).map(|file| {
                build::sink((&file, strict.clone()), file_stem, &mut report)
                    .map(|it| Definition::Sink(it.into()))
            }),
        };
        built.map_err(|error| report.error_at(&document.place, error.to_string())).ok()?
    }
}

fn read(path: &Path, flags: &[Flag], problems: &mut Vec<Problem>) -> Option<Node> {
    if !files::may_show_path(path) {
        let message = "no such file or directory. Its name is hidden in case it is a secret that \
                       lost its flag or its quotes";
        problems.push(Problem::error(&Place::whole("***"), message));
        return None;
    }
    let file = Place::whole(path.display());
    let text = files::read_text(path)
        .map_err(|why| problems.push(Problem::error(&file, format!("the file {why}"))))
        .ok()?;
    layers::layer(&text, &file, flags, problems)
}
