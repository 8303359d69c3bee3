use super::*;
use crate::model::SchemaType;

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
    let file = link(&load(&registered).unwrap().files).unwrap().file.remove(0);
    let layout =
        &mut layout(&base64_simd::STANDARD.encode_to_string(file.encode_to_vec()), &[]).unwrap();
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
    let importing = "syntax = 'proto3'; import 'a.proto'; message M { A a = 1; }";
    assert!(layout(importing, &[]).unwrap_err().contains("a.proto"));
    assert!(layout(importing, &[("a.proto", "message {")]).unwrap_err().contains("a.proto"));
    assert!(layout(importing, &[("a.proto", importing)]).unwrap_err().contains("cycle"));
}

fn field_types(text: &str, references: &[(&str, &str)]) -> Vec<String> {
    let message = descriptor_of(layout(text, references).unwrap().schema_at(&[0]).unwrap());
    let describe = |field: prost_reflect::FieldDescriptor| match field.is_map() {
        true => "map".into(),
        false => format!("{:?}", field.kind()),
    };
    message.unwrap().fields().map(describe).collect()
}

#[test]
fn options_and_imports_that_resolve_to_nothing_are_left_out() {
    let text = r#"syntax = "proto3"; package p;
        import "gone.proto"; import "confluent/type/decimal.proto"; import "confluent/type/decimal.proto";
        option (acme.file).owner = "x"; option java_package = 7; option no_such = true;
        message M {
            int32 qty = 1 [(confluent.field_meta) = {params: [{key: "connect.type", value: "int16"}]}];
            confluent.type.Decimal sum = 2 [deprecated = true, deprecated = true];
            map<string, E> states = 3;
            repeated TagsEntry tags = 4;
            E state = 5;
            message TagsEntry { option map_entry = true; string key = 1; string value = 2; }
            reserved 5;
        }
        enum E { X = 0 [(acme.label) = "x"]; Y = 0; }
        extend acme.Gone { int32 more = 100; }
        service S { rpc Call (Gone) returns (Gone); }"#;
    assert_eq!(field_types(text, &[]), ["int32", "confluent.type.Decimal", "map", "map", "p.E"]);
}

#[test]
fn a_package_that_protoc_refuses_is_mended_wherever_it_is_named() {
    let id = "syntax = 'proto3'; package my-db.2024; message Id {}";
    let text = "syntax = 'proto3'; package my-db.2024.t; import 'my-db.2024/id.proto';
        message M { Id a = 1; .my-db.2024.Id b = 2; my-db.2024.t.M c = 3; }";
    assert_eq!(
        field_types(text, &[("my-db.2024/id.proto", id)]),
        ["my_db._2024.Id", "my_db._2024.Id", "my_db._2024.t.M"]
    );
}

#[test]
fn a_long_chain_of_public_imports_is_followed() {
    let link = |n: usize| {
        let imports = (n + 1..1000).take(2).map(|next| format!("import public '{next}';"));
        let text = format!("syntax = 'proto3'; {} message M{n} {{}}", imports.collect::<String>());
        (n.to_string(), text)
    };
    let chain: Vec<_> = (0..1000).map(link).collect();
    let chain: Vec<_> = chain.iter().map(|(name, text)| (&**name, &**text)).collect();
    assert!(layout("syntax = 'proto3'; import '0'; message R { M999 m = 1; }", &chain).is_ok());
}

#[test]
fn editions_are_refused_by_name() {
    let descriptor = |syntax: &str| {
        let file = prost_reflect::prost_types::FileDescriptorProto {
            syntax: Some(syntax.into()),
            ..Default::default()
        };
        base64_simd::STANDARD.encode_to_string(file.encode_to_vec())
    };
    for text in [descriptor("editions"), "edition = '2023'; message M {}".into()] {
        assert!(layout(&text, &[]).unwrap_err().contains("Protobuf editions"));
    }
    assert!(layout(&descriptor("proto4"), &[]).unwrap_err().contains("proto4"));
    assert!(layout(&descriptor(""), &[]).is_ok());
}

#[test]
fn a_group_that_extends_a_message_has_no_index() {
    let text = "syntax = 'proto2'; message A { extensions 1 to 9; }
        extend A { optional group G = 1 {} } message B {}";
    assert_eq!(name_at(&mut layout(text, &[]).unwrap(), &[1]).unwrap(), "B");
}

#[test]
fn a_descriptor_with_any_one_byte_changed_is_read_or_refused() {
    let registered = RegisteredSchema::new(SchemaType::Protobuf, NESTED, &[]);
    let whole = link(&load(&registered).unwrap().files).unwrap().file[0].encode_to_vec();
    for (at, byte) in (0..whole.len()).flat_map(|at| [(at, 0), (at, 11)]) {
        let mut bytes = whole.clone();
        bytes[at] = byte;
        fuzz(&bytes);
    }
}

#[test]
fn options_that_only_confluents_parser_takes_are_left_out() {
    for (syntax, body, default) in [
        ("proto3", r#"reserved "a-b"; int32 n = 1;"#, 0),
        (
            "proto3",
            r#"int32 n = 1 [(confluent.field_meta) = {doc: "a \d ]; b", params: [{}]}];"#,
            0,
        ),
        ("proto3", "int32 n = 1 [(confluent.field_meta) = {doc: 'a\nb'}]; // it's [", 0),
        ("proto3", "option (a) = Foo.BAR; int32 n = 1 [(a) = Foo.BAR];", 0),
        ("proto3", "int32 n = 1 [default = 5];", 0),
        ("proto2", "optional int32 n = 1 [(a) = Foo.BAR, default = -5];", -5),
    ] {
        let text = format!("syntax = '{syntax}'; package p.q; message A {{ {body}\n}}");
        let mut layout = layout(&text, &[]).unwrap();
        let message = descriptor_of(layout.schema_at(&[0]).unwrap()).unwrap();
        assert_eq!(message.full_name(), "p.q.A");
        assert_eq!(message.get_field(1).unwrap().default_value().as_i32(), Some(default), "{body}");
    }
}
