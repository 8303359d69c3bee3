//! A registered Protobuf file and its imports, to descriptors.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::builtin;
use crate::registry::RegisteredSchema;
use crate::text::error_chain;

/// A registry keeps no name for the file itself.
pub(super) const ROOT_FILE: &str = "kafka2pulsar/root.proto";

pub(super) struct Compiled {
    /// As it was written, before its names and options were resolved.
    pub root: FileDescriptorProto,
    /// Whether it was text, and not a descriptor already.
    pub is_text: bool,
    /// The file and all its imports. Custom options are left out: they are not always encoded in
    /// the same order, and Pulsar would store each order as another version.
    pub descriptor_set: FileDescriptorSet,
}

pub(super) fn compile(registered: &RegisteredSchema) -> Result<Compiled, String> {
    let describe = |error: protox::Error| match error.file() {
        Some(file) if file != ROOT_FILE => format!("{file:?}: {}", error_chain(&error)),
        _ => error_chain(&error),
    };
    let resolver = Resolver(registered.clone());
    let root = resolver.open_file(ROOT_FILE).map_err(describe)?;
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).open_file(ROOT_FILE).map_err(describe)?;
    Ok(Compiled {
        root: root.file_descriptor_proto().clone(),
        is_text: root.source().is_some(),
        descriptor_set: compiler.file_descriptor_set(),
    })
}

/// Never looks at the file system.
struct Resolver(RegisteredSchema);

impl FileResolver for Resolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == ROOT_FILE {
            return parse(name, &self.0.text);
        }
        // Some clients register Google's own files too, in editions that only protoc reads.
        GoogleFileResolver::new().open_file(name).or_else(|not_found| {
            let referred = self.0.references.iter().find(|reference| reference.name == name);
            let text = referred.map(|it| it.text.as_str()).or_else(|| builtin::source(name));
            parse(name, text.ok_or(not_found)?)
        })
    }
}

/// Clients other than Java's register a descriptor in base64, and some registries give that back.
fn parse(name: &str, text: &str) -> Result<File, protox::Error> {
    let bytes = BASE64_STANDARD.decode(text.trim()).ok();
    match bytes.and_then(|bytes| FileDescriptorProto::decode(bytes.as_slice()).ok()) {
        Some(file) => Ok(File::from_file_descriptor_proto(FileDescriptorProto {
            name: Some(name.into()),
            ..file
        })),
        None => File::from_source(name, text),
    }
}
