//! Parsed files to the descriptors that Pulsar gets.
//!
//! Registries and Java's Protobuf library take much that `protoc` refuses: options that nothing
//! defines, enums that share a symbol, fields whose JSON names clash. None of it changes how a
//! record is read, so such files lose their options and only have their types resolved.

use std::collections::{HashMap, HashSet};

use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FieldDescriptorProto, FileDescriptorProto,
    FileDescriptorSet, MessageOptions,
};

/// The compiler's time can double with each `import public`.
const MAX_COMPILED_PUBLIC_IMPORTS: usize = 16;

/// `files` each follow their imports. Custom options are always left out: they are not always
/// encoded in the same order, and Pulsar would store each order as another version.
pub(super) fn link(files: &[FileDescriptorProto]) -> Result<FileDescriptorSet, String> {
    let file = compile(files).map_or_else(|| resolve_types(files), Ok)?;
    Ok(FileDescriptorSet { file })
}

/// By the rules of `protoc`.
fn compile(files: &[FileDescriptorProto]) -> Option<Vec<FileDescriptorProto>> {
    let public_imports: usize = files.iter().map(|file| file.public_dependency.len()).sum();
    let repeats_import = |file: &FileDescriptorProto| {
        file.dependency.iter().collect::<HashSet<_>>().len() < file.dependency.len()
    };
    if public_imports > MAX_COMPILED_PUBLIC_IMPORTS || files.iter().any(repeats_import) {
        return None;
    }
    let mut pool = DescriptorPool::new();
    for file in files {
        pool.add_file_descriptor_proto(file.clone()).ok()?;
    }
    let compiled = pool.files().map(|file| file.file_descriptor_proto().clone());
    Some(compiled.map(|file| FileDescriptorProto { source_code_info: None, ..file }).collect())
}

fn resolve_types(files: &[FileDescriptorProto]) -> Result<Vec<FileDescriptorProto>, String> {
    let numbers: HashMap<_, _> = files.iter().map(FileDescriptorProto::name).zip(0..).collect();
    let mut types = Types::new();
    // For each file, those that an import of it shows: itself, and its public imports.
    let mut exports: Vec<Vec<usize>> = Vec::new();
    let mut resolved = Vec::new();
    for (number, file) in files.iter().enumerate() {
        let shown_by = |imports: &mut dyn Iterator<Item = &String>| {
            let known = imports.filter_map(|name| exports.get(*numbers.get(name.as_str())?));
            let mut shown: Vec<_> = known.flatten().copied().chain([number]).collect();
            shown.sort_unstable();
            shown.dedup();
            shown
        };
        let visible = shown_by(&mut file.dependency.iter());
        let public = file.public_dependency.iter();
        let exported = shown_by(&mut public.filter_map(|&at| file.dependency.get(at as usize)));
        exports.push(exported);

        let scope =
            if file.package().is_empty() { "".into() } else { format!(".{}", file.package()) };
        declare(&file.message_type, &file.enum_type, &scope, number, &mut types);
        let resolver = Resolver { types: &types, visible: &visible };
        let messages = file.message_type.iter().map(|message| resolver.message(message, &scope));
        let message_type = messages.collect::<Result<_, _>>().map_err(|problem| {
            let missing = file.dependency.iter().find(|name| !numbers.contains_key(name.as_str()));
            let hint = missing.map(|name| format!(", and no reference gives the import {name:?}"));
            format!("{problem}{}", hint.unwrap_or_default())
        })?;
        let imports = visible.iter().filter(|&&other| other != number);
        resolved.push(FileDescriptorProto {
            name: file.name.clone(),
            package: file.package.clone(),
            dependency: imports.map(|&other| files[other].name().to_owned()).collect(),
            message_type,
            enum_type: file.enum_type.iter().map(bare_enum).collect(),
            syntax: file.syntax.clone(),
            ..Default::default()
        });
    }
    Ok(resolved)
}

/// For each full name, with its leading dot: the files that define it, and as what.
type Types = HashMap<String, Vec<(usize, Type)>>;

fn declare(
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    scope: &str,
    file: usize,
    types: &mut Types,
) {
    for one in enums {
        types.entry(format!("{scope}.{}", one.name())).or_default().push((file, Type::Enum));
    }
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        declare(&message.nested_type, &message.enum_type, &name, file, types);
        types.entry(name).or_default().push((file, Type::Message));
    }
}

struct Resolver<'a> {
    types: &'a Types,
    /// The numbers of the files whose types may be named, in order.
    visible: &'a [usize],
}

impl Resolver<'_> {
    fn message(&self, message: &DescriptorProto, scope: &str) -> Result<DescriptorProto, String> {
        let scope = format!("{scope}.{}", message.name());
        let fields = message.field.iter().map(|field| self.field(field, &scope));
        let nested = message.nested_type.iter().map(|nested| self.message(nested, &scope));
        let mut oneof_decl = message.oneof_decl.clone();
        oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
        let map_entry = || MessageOptions { map_entry: Some(true), ..Default::default() };
        Ok(DescriptorProto {
            name: message.name.clone(),
            field: fields.collect::<Result<_, _>>()?,
            nested_type: nested.collect::<Result<_, _>>()?,
            enum_type: message.enum_type.iter().map(bare_enum).collect(),
            oneof_decl,
            options: message.options.as_ref().filter(|it| is_map_entry(it)).map(|_| map_entry()),
            ..Default::default()
        })
    }

    fn field(
        &self,
        field: &FieldDescriptorProto,
        scope: &str,
    ) -> Result<FieldDescriptorProto, String> {
        let mut field = FieldDescriptorProto { options: None, ..field.clone() };
        if !field.type_name().is_empty() {
            let (full_name, kind) = self.find(field.type_name(), scope).ok_or_else(|| {
                format!("the type {:?} of {:?} is not defined", field.type_name(), field.name())
            })?;
            field.type_name = Some(full_name);
            if field.r#type() != Type::Group {
                field.set_type(kind);
            }
        }
        Ok(field)
    }

    /// Looks from the innermost scope outwards.
    fn find(&self, name: &str, scope: &str) -> Option<(String, Type)> {
        let defined = |full_name: String| {
            let mut definitions = self.types.get(&full_name)?.iter();
            let found = definitions.rfind(|(file, _)| self.visible.binary_search(file).is_ok())?;
            Some((full_name, found.1))
        };
        if name.starts_with('.') {
            return defined(name.to_owned());
        }
        let ends = scope.match_indices('.').map(|(end, _)| end).chain([scope.len()]);
        ends.rev().find_map(|end| defined(format!("{}.{name}", &scope[..end])))
    }
}

fn is_map_entry(options: &MessageOptions) -> bool {
    options.map_entry()
        || options.uninterpreted_option.iter().any(|option| {
            matches!(&option.name[..], [only] if only.name_part == "map_entry")
                && option.identifier_value() == "true"
        })
}

fn bare_enum(given: &EnumDescriptorProto) -> EnumDescriptorProto {
    let mut value = given.value.clone();
    value.iter_mut().for_each(|value| value.options = None);
    let has_alias = value.iter().map(|it| it.number).collect::<HashSet<_>>().len() < value.len();
    let options = has_alias.then(|| EnumOptions { allow_alias: Some(true), ..Default::default() });
    EnumDescriptorProto { name: given.name.clone(), value, options, ..Default::default() }
}
