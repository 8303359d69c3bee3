//! Finding connectors' files, and reading their text.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::problem::{Place, Problem};
use crate::security::is_distinctive;

const MAX_FILE_BYTES: usize = 1 << 20;

/// The files that `paths` stand for, each once. A directory never yields `defaults`.
pub fn find(
    paths: &[PathBuf],
    defaults: Option<&Path>,
    problems: &mut Vec<Problem>,
) -> Vec<PathBuf> {
    let identity = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let defaults = defaults.map(identity);
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        let trouble = match list(path) {
            Ok(found) => {
                files.extend(found.into_iter().filter(|file| Some(identity(file)) != defaults));
                (files.len() == before)
                    .then(|| "this directory has no connector in *.yaml, *.yml or *.json".into())
            }
            Err(error) => Some(format!("cannot be listed: {error}")),
        };
        problems.extend(trouble.map(|why| Problem::error(&Place::whole(path.display()), why)));
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(identity(file)));
    files
}

/// Hidden names are left out: Kubernetes keeps a second copy of each file under `..data`.
fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
        if has_connectors_ending(&entry.path()) && !is_hidden && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn has_connectors_ending(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
}

/// A word of the command line that is nothing like a path may be a secret that lost its flag.
pub fn may_show_path(path: &Path) -> bool {
    let is_in_a_directory = path.parent().is_some_and(|it| it.is_dir() && it != Path::new("/"));
    let is_plain = |part: &std::ffi::OsStr| !is_distinctive(&part.to_string_lossy());
    path.symlink_metadata().is_ok()
        || has_connectors_ending(path)
        || is_in_a_directory
        || path.iter().all(is_plain)
}

/// UTF-8, or UTF-16 where a byte order mark says so. The error completes "the file ...".
pub fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let mut text = String::with_capacity(2 * bytes.len() + 16);
    let (result, _) = encoding
        .new_decoder_without_bom_handling()
        .decode_to_string_without_replacement(&bytes[mark..], &mut text, true);
    // The YAML parser would take a NUL for the end of the file.
    let good = match text.split_once('\0') {
        Some((good, _)) => good,
        None if result == DecoderResult::InputEmpty => return Ok(text),
        None => &text,
    };
    let line = 1 + good.matches('\n').count();
    Err(format!("is not {} text at line {line}. Save it as UTF-8", encoding.name()))
}
