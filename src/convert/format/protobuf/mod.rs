//! Protobuf from a registry, as PROTOBUF_NATIVE: one Pulsar schema for each message type.

mod builtin;
mod link;
mod load;
mod strip;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use prost_reflect::prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto};
use prost_reflect::{DescriptorPool, MessageDescriptor};
use serde::{Deserialize, Serialize};

use self::link::link;
use self::load::{ROOT_FILE, load};
use super::framing::MessageIndexes;
use crate::model::{
    RegisteredSchema, Registration, Schema, SchemaFile, SchemaKind, SchemaType, varint,
};

/// The data of a PROTOBUF_NATIVE schema.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct NativeSchema {
    file_descriptor_set: String,
    root_message_type_name: String,
    root_file_descriptor_name: String,
}

/// The message types of one registered file.
#[derive(Debug)]
pub(super) struct ProtobufLayout {
    /// In the order of their indexes.
    types: Vec<MessageType>,
    /// The indexes of each message, in the order of their full names. A map's entry has none.
    by_name: Vec<Option<MessageIndexes>>,
    /// In base64.
    descriptor_set: String,
    origin: String,
}

#[derive(Debug)]
struct MessageType {
    indexes: MessageIndexes,
    name: String,
    /// Made on first use, because each holds all the descriptors.
    schema: Option<Arc<Schema>>,
}

impl ProtobufLayout {
    pub(super) fn new(registered: &RegisteredSchema, origin: &str) -> Result<Self, String> {
        let loaded = load(registered)?;
        let mut layout = Self {
            types: Vec::new(),
            by_name: Vec::new(),
            descriptor_set: base64_simd::STANDARD
                .encode_to_string(link(&loaded.files)?.encode_to_vec()),
            origin: origin.into(),
        };
        if let Some(root) = loaded.files.last() {
            let messages = counted(&root.message_type, &root.extension, loaded.is_text);
            layout.add(messages, &[], root.package(), loaded.is_text);
            let types =
                layout.types.iter().map(|it| (it.name.trim_start_matches('.'), &it.indexes));
            let (types, mut names) = (HashMap::<_, _>::from_iter(types), Vec::new());
            add_names(&root.message_type, root.package(), &mut names);
            names.sort();
            layout.by_name = names.iter().map(|it| types.get(&**it).copied().cloned()).collect();
        }
        Ok(layout)
    }

    fn add(&mut self, messages: Vec<&DescriptorProto>, path: &[u32], scope: &str, is_text: bool) {
        for (message, index) in messages.into_iter().zip(0..) {
            let indexes: MessageIndexes = path.iter().copied().chain([index]).collect();
            let name = format!("{scope}.{}", message.name());
            // With no package, a nested name keeps its leading dot. Pulsar's Java client drops the
            // first dot after the package, and would otherwise run `Outer.Inner` together.
            let root_name = if scope.is_empty() { message.name().into() } else { name.clone() };
            self.types.push(MessageType {
                indexes: indexes.clone(),
                name: root_name,
                schema: None,
            });
            let fields = message.field.iter().chain(&message.extension);
            self.add(counted(&message.nested_type, fields, is_text), &indexes, &name, is_text);
        }
    }

    #[inline]
    pub(super) fn schema_at(&mut self, indexes: &[u32]) -> Option<&Arc<Schema>> {
        let place = self.types.binary_search_by(|known| known.indexes[..].cmp(indexes)).ok()?;
        let MessageType { name, schema, .. } = &mut self.types[place];
        Some(schema.get_or_insert_with(|| {
            let native = NativeSchema {
                file_descriptor_set: self.descriptor_set.clone(),
                root_message_type_name: name.clone(),
                root_file_descriptor_name: ROOT_FILE.into(),
            };
            let short_name = name.rsplit('.').next().unwrap_or_default();
            let data = serde_json::json!(native).to_string();
            Schema::new(SchemaKind::ProtobufNative, short_name, data, &self.origin)
        }))
    }

    /// Takes from the front of a body the number by which AWS Glue names its message.
    #[inline]
    pub(super) fn read_rank(&self, body: &mut &[u8]) -> Option<MessageIndexes> {
        self.by_name.get(usize::try_from(varint::read_unsigned(body)?).ok()?)?.clone()
    }

    /// Whether one of its message types has that schema.
    pub(super) fn gives(&mut self, schema: &Schema) -> bool {
        let types = |schema: &Schema| {
            let file = descriptor_of(schema).ok()?.parent_file().file_descriptor_proto().clone();
            Some((file.message_type, file.enum_type))
        };
        let indexes = self.indexes_of(schema).map(<[u32]>::to_vec);
        let ours = indexes.and_then(|indexes| self.schema_at(&indexes));
        ours.is_some_and(|ours| {
            ours.data == schema.data || types(ours).is_some_and(|it| Some(it) == types(schema))
        })
    }

    /// The indexes of the file's message type, if it has just one.
    pub(super) fn only_indexes(&self) -> Option<&[u32]> {
        match self.types.as_slice() {
            [only] => Some(&only.indexes),
            _ => None,
        }
    }

    /// The reverse of [`Self::schema_at`].
    pub(super) fn indexes_of(&self, schema: &Schema) -> Option<&[u32]> {
        let native: NativeSchema = serde_json::from_slice(&schema.data).ok()?;
        let name = native.root_message_type_name.trim_start_matches('.');
        let found = self.types.iter().find(|known| known.name.trim_start_matches('.') == name)?;
        Some(&found.indexes)
    }
}

fn add_names(messages: &[DescriptorProto], scope: &str, names: &mut Vec<String>) {
    for message in messages {
        let name = format!("{scope}.{}", message.name()).trim_start_matches('.').to_owned();
        add_names(&message.nested_type, &name, names);
        names.push(name);
    }
}

/// Indexes count the messages of a text, so not those that stand for a `map` or a `group`.
fn counted<'a>(
    messages: &'a [DescriptorProto],
    fields: impl IntoIterator<Item = &'a FieldDescriptorProto>,
    is_text: bool,
) -> Vec<&'a DescriptorProto> {
    let groups = fields.into_iter().filter(|field| field.r#type() == Type::Group);
    let groups: HashSet<_> = groups.map(FieldDescriptorProto::type_name).collect();
    let is_spelt_out = |message: &DescriptorProto| {
        let is_map = message.options.as_ref().is_some_and(|options| options.map_entry());
        !is_map && !groups.contains(message.name())
    };
    messages.iter().filter(|message| !is_text || is_spelt_out(message)).collect()
}

/// The message type that a PROTOBUF_NATIVE schema describes.
pub(super) fn descriptor_of(schema: &Schema) -> Result<MessageDescriptor, String> {
    let native: NativeSchema = serde_json::from_slice(&schema.data).map_err(|e| e.to_string())?;
    let set = base64_simd::STANDARD
        .decode_to_vec(native.file_descriptor_set)
        .map_err(|e| e.to_string())?;
    let pool = DescriptorPool::decode(set.as_slice()).map_err(|e| e.to_string())?;
    let name = native.root_message_type_name;
    pool.get_message_by_name(&name).ok_or_else(|| format!("the schema lacks the message {name:?}"))
}

/// The file of a PROTOBUF_NATIVE schema's message with all that it imports, as descriptors.
pub(super) fn registration(schema: &Schema) -> Result<Registration, String> {
    let message = descriptor_of(schema)?;
    let is_own =
        |path: &str| !path.starts_with("google/protobuf/") && builtin::source(path).is_none();
    // Java's client stores the files in any order, and each must follow those that it imports.
    let (mut files, mut done) = (Vec::new(), HashSet::new());
    let mut open = vec![message.parent_file()];
    while let Some(file) = open.pop() {
        let imports = Vec::from_iter(file.dependencies().filter(|it| is_own(it.name())));
        if let Some(import) = imports.iter().find(|it| !done.contains(it.name())) {
            if open.contains(import) || *import == file {
                return Err(format!("its imports form a cycle through {:?}", import.name()));
            }
            open.extend([file, import.clone()]);
            continue;
        }
        done.insert(file.name().to_owned());
        files.push(SchemaFile {
            path: file.name().into(),
            text: base64_simd::STANDARD.encode_to_string(file.encode_to_vec()),
            imports: imports.iter().map(|it| it.name().into()).collect(),
        });
    }
    Ok(Registration { kind: SchemaType::Protobuf, name: Some(message.full_name().into()), files })
}

/// Reads the input as a descriptor, and as a text with an import after a zero byte. The indexes of
/// whatever is taken must lead to its schema.
#[cfg(any(test, feature = "internals"))]
pub fn fuzz(input: &[u8]) {
    use crate::model::Reference;

    let text = String::from_utf8_lossy(input);
    let (root, import) = text.split_once('\0').unwrap_or((&text, ""));
    for text in [root.to_owned(), base64_simd::STANDARD.encode_to_string(input)] {
        let references = vec![Reference { name: "a.proto".into(), text: import.into() }];
        let registered =
            RegisteredSchema { kind: SchemaType::Protobuf, text, references, opaque_rule: None };
        let Ok(mut layout) = ProtobufLayout::new(&registered, "") else { continue };
        let Some(indexes) = layout.types.last().map(|it| it.indexes.clone()) else { continue };
        _ = descriptor_of(layout.schema_at(&indexes).expect("these indexes are known"));
    }
}
