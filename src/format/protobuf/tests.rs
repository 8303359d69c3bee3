use super::*;
use crate::registry::SchemaType;

fn layout(text: &str, references: &[(&str, &str)]) -> Result<ProtobufLayout, String> {
    ProtobufLayout::new(&RegisteredSchema::new(SchemaType::Protobuf, text, references), "")
}

fn name_at(layout: &mut ProtobufLayout, indexes: &[u32]) -> Option<String> {
    Some(descriptor_of(layout.schema_at(indexes)?).unwrap().full_name().into())
}

const NESTED: &str = "syntax = 'proto2'; package p;
    message A {}
    message B {
        map<string, string> tags = 1;
        optional group G = 2 {}
        enum E { X = 0; }
        message C { message D {} }
    }";

#[test]
fn indexes_count_only_the_messages_in_the_text() {
    let layout = &mut layout(NESTED, &[]).unwrap();
    assert_eq!(name_at(layout, &[0]).unwrap(), "p.A");
    assert_eq!(name_at(layout, &[1, 0]).unwrap(), "p.B.C");
    assert_eq!(name_at(layout, &[1, 0, 0]).unwrap(), "p.B.C.D");
    assert_eq!(name_at(layout, &[1, 1]), None);
    assert_eq!(name_at(layout, &[2]), None);
}

#[test]
fn a_map_entry_counts_where_it_is_spelt_out() {
    let text = "syntax = 'proto3';
        message B {
            repeated TagsEntry tags = 1;
            message TagsEntry { option map_entry = true; string key = 1; string value = 2; }
            message C {}
        }";
    assert_eq!(name_at(&mut layout(text, &[]).unwrap(), &[0, 1]).unwrap(), "B.C");
}

#[test]
fn indexes_count_every_message_of_a_descriptor() {
    let registered = RegisteredSchema::new(SchemaType::Protobuf, NESTED, &[]);
    let file = compile(&registered).unwrap().descriptor_set.file.remove(0);
    let layout = &mut layout(&BASE64_STANDARD.encode(file.encode_to_vec()), &[]).unwrap();
    assert_eq!(name_at(layout, &[1, 2]).unwrap(), "p.B.C");
}

#[test]
fn every_built_in_file_can_be_imported_and_the_schema_is_always_the_same() {
    let imports = builtin::FILES.iter().map(|(path, _)| format!("import '{path}';"));
    let text = format!(
        "syntax = 'proto3'; {} import 'confluent/types/decimal.proto';
        message M {{
            google.type.Date day = 1 [(confluent.field_meta) = {{
                params: [{{key: 'a', value: '1'}}, {{key: 'b', value: '2'}}, {{key: 'c', value: '3'}}]
            }}];
        }}",
        imports.collect::<String>()
    );
    let schema = || layout(&text, &[]).unwrap().schema_at(&[0]).unwrap().clone();
    let first = schema();
    assert!(descriptor_of(&first).unwrap().get_field_by_name("day").is_some());
    assert!((0..3).all(|_| schema() == first));
}

#[test]
fn a_file_that_does_not_compile_says_why() {
    let importing = "syntax = 'proto3'; import 'a.proto';";
    assert!(layout(importing, &[]).unwrap_err().contains("a.proto"));
    assert!(layout(importing, &[("a.proto", "message {")]).unwrap_err().contains("a.proto"));
    assert!(layout(importing, &[("a.proto", importing)]).unwrap_err().contains("cycle"));
}
