//! A registered Protobuf file and its imports, parsed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};
use regex::{Captures, Regex};

use super::builtin;
use super::strip::without_options;
use crate::convert::format::avro::name::mend_namespace;
use crate::model::RegisteredSchema;
use crate::model::text::error_chain;

/// A registry keeps no name for the file itself.
pub(super) const ROOT_FILE: &str = "kafka2pulsar/root.proto";

const EDITIONS: &str = "it uses Protobuf editions, and only proto2 and proto3 are supported";

pub(super) struct Loaded {
    /// Each after those that it imports, so the root is last. Names and options are not resolved.
    /// An import that nothing supplies has no file, as in Confluent's client.
    pub files: Vec<FileDescriptorProto>,
    /// Whether the root was text, and not a descriptor already.
    pub is_text: bool,
}

/// Never looks at the file system. A loop follows the imports, since their chain may be long.
pub(super) fn load(registered: &RegisteredSchema) -> Result<Loaded, String> {
    let sources = Sources::new(registered);
    let mut files = Vec::new();
    let mut seen = HashSet::from([ROOT_FILE.to_owned()]);
    let mut open = vec![(sources.parse(ROOT_FILE, &registered.text)?, 0)];
    while let Some((file, next)) = open.last_mut() {
        let Some(import) = file.dependency.get(*next).cloned() else {
            files.extend(open.pop().map(|(file, _)| file));
            continue;
        };
        *next += 1;
        if seen.insert(import.clone()) {
            let file = sources.import(&import).map_err(|error| format!("{import:?}: {error}"))?;
            open.extend(file.map(|file| (file, 0)));
        } else if open.iter().any(|(file, _)| file.name() == import) {
            return Err(format!("its imports form a cycle through {import:?}"));
        }
    }
    Ok(Loaded { files, is_text: descriptor_in(&registered.text).is_none() })
}

struct Sources<'a> {
    references: HashMap<&'a str, &'a str>,
    /// The packages that Confluent's parser takes and `protoc` does not, such as `my-db.2024`.
    odd_packages: HashSet<&'a str>,
}

impl<'a> Sources<'a> {
    fn new(registered: &'a RegisteredSchema) -> Self {
        static PACKAGE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\bpackage\s+([\w.-]+)\s*;").expect("the pattern is valid")
        });
        let last_first = registered.references.iter().rev();
        let references: HashMap<_, _> = last_first.map(|it| (&*it.name, &*it.text)).collect();
        let texts = references.values().copied().chain([&*registered.text]);
        let packages =
            texts.flat_map(|text| PACKAGE.captures_iter(text)).filter_map(|it| it.get(1));
        let odd = packages.map(|it| it.as_str()).filter(|&name| mend_namespace(name) != name);
        Self { odd_packages: odd.collect(), references }
    }

    fn import(&self, name: &str) -> Result<Option<FileDescriptorProto>, String> {
        // Some clients register Google's own files too, in editions that only protoc reads.
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(Some(file.into()));
        }
        let text = self.references.get(name).copied().or_else(|| builtin::source(name));
        text.map(|text| self.parse(name, text)).transpose()
    }

    fn parse(&self, name: &str, text: &str) -> Result<FileDescriptorProto, String> {
        static EDITION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)\bedition\s*=\s*["']"#).expect("the pattern is valid")
        });
        let Some(file) = descriptor_in(text) else {
            let text = &self.with_packages_mended(text);
            let retry = |error| File::from_source(name, &without_options(text)).map_err(|_| error);
            return match File::from_source(name, text).or_else(retry) {
                Ok(file) => Ok(file.into()),
                Err(_) if EDITION.is_match(text) => Err(EDITIONS.into()),
                Err(error) => Err(error_chain(&error)),
            };
        };
        let syntax = match file.syntax() {
            "" => None,
            known @ ("proto2" | "proto3") => Some(known.into()),
            "editions" => return Err(EDITIONS.into()),
            other => return Err(format!("its syntax is {other:?}, not proto2 or proto3")),
        };
        Ok(FileDescriptorProto { name: Some(name.into()), syntax, ..file })
    }

    /// Mends each odd package where it is declared, and where it starts a type's name.
    fn with_packages_mended<'t>(&self, text: &'t str) -> Cow<'t, str> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r#""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[A-Za-z0-9_][A-Za-z0-9_.-]{0,999}"#,
            )
            .expect("the pattern is valid")
        });
        if self.odd_packages.is_empty() {
            return text.into();
        }
        TOKEN.replace_all(text, |found: &Captures| {
            let token = &found[0];
            let ends = token.match_indices('.').map(|(end, _)| end).chain([token.len()]);
            let is_package = |&end: &usize| self.odd_packages.contains(&token[..end]);
            match ends.filter(|_| !token.starts_with(['"', '\''])).rfind(is_package) {
                Some(end) => mend_namespace(&token[..end]) + &token[end..],
                None => token.to_owned(),
            }
        })
    }
}

/// Clients other than Java's register a descriptor in base64, and some registries give that back.
fn descriptor_in(text: &str) -> Option<FileDescriptorProto> {
    FileDescriptorProto::decode(base64_simd::STANDARD.decode_to_vec(text.trim()).ok()?.as_slice())
        .ok()
}
