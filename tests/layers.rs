//! Each folder of `src/` imports only from those below it.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the top down.
const LAYERS: &str = "cli commands runtime config registry kafka pulsar store observe security \
                      bridge table sink convert wire model";
/// These decide, and leave sockets, files, threads and clocks to their callers.
const PURE: [&str; 6] = ["bridge", "table", "sink", "convert", "wire", "model"];

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

/// The lines of code in which `pattern` matches and `is_wrong` holds for the folder and the match.
fn offences(pattern: &str, is_wrong: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let mut found = Vec::new();
    for path in files_in(Path::new("src")).into_iter().filter(|it| it.iter().count() > 2) {
        let folder = path.iter().nth(1).unwrap().to_str().unwrap();
        for line in fs::read_to_string(&path).unwrap().lines() {
            let code = line.split("//").next().unwrap();
            if pattern.captures_iter(code).any(|it| is_wrong(folder, &it[1])) {
                found.push(format!("{}: {}", path.display(), line.trim()));
            }
        }
    }
    found
}

#[test]
fn imports_go_downward() {
    let depth = |name: &str| LAYERS.split(' ').position(|layer| layer == name);
    let upward =
        offences(r"\bcrate::(\w+|\{)", |from, to| depth(from).is_none() || depth(to) < depth(from));
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn only_kafka_names_its_client() {
    let named = offences(r#"[^"\w](rdkafka)::"#, |folder, _| folder != "kafka");
    assert!(named.is_empty(), "{named:#?}");
}

#[test]
fn decisions_have_no_clock_and_no_socket() {
    let impure =
        offences(r"(Instant::now|\.elapsed\(|tokio::|std::net)", |it, _| PURE.contains(&it));
    // A test needs one reading of the clock to count from.
    let is_test = |line: &String| line.contains("/tests.rs:") || line.contains("/simulation/");
    let impure: Vec<_> = impure.into_iter().filter(|line| !is_test(line)).collect();
    assert!(impure.is_empty(), "{impure:#?}");
}
