use serde_json::json;

use super::*;
use crate::model::SchemaType;

fn self_contained(registered: &RegisteredSchema) -> Result<Value, String> {
    let (root, definitions) = Definitions::parse(registered)?;
    Ok(inline(&root, &definitions)?.0)
}

fn inlined(schema: &Value, references: &[Value]) -> Result<Value, String> {
    let texts: Vec<_> = references.iter().map(Value::to_string).collect();
    let references: Vec<_> = texts.iter().map(|text| ("", text.as_str())).collect();
    self_contained(&RegisteredSchema::new(SchemaType::Avro, &schema.to_string(), &references))
}

fn record(name: &str, types: &[Value]) -> Value {
    let field = |(index, of): (usize, _)| json!({"name": format!("f{index}"), "type": of});
    let fields: Vec<_> = types.iter().enumerate().map(field).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

fn in_namespace(mut schema: Value, namespace: &str) -> Value {
    schema["namespace"] = namespace.into();
    schema
}

#[test]
fn a_schema_with_nothing_to_mend_is_kept_to_the_byte() {
    let text = r#"{"type":"record","name":"R","connect.name":"r","fields":[{"name":"größe","type":{"type":"long","connect.version":1,"logicalType":"odd"},"default":9007199254740993,"x":[]},{"name":"next","type":["null","R"],"default":null}]}"#;
    let registered = RegisteredSchema::new(SchemaType::Avro, text, &[]);
    assert_eq!(self_contained(&registered).unwrap().to_string(), text);
}

#[test]
fn a_default_at_the_limit_of_a_double_keeps_its_value() {
    for number in [f64::MAX, f64::MIN_POSITIVE, 5e-324, 0.1] {
        let text = format!(
            r#"{{"type":"record","name":"R","fields":[{{"name":"x","type":"double","default":{number:E}}}]}}"#
        );
        let schema = self_contained(&RegisteredSchema::new(SchemaType::Avro, &text, &[])).unwrap();
        assert_eq!(schema["fields"][0]["default"], number);
    }
}

#[test]
fn comments_go_but_not_from_strings() {
    let text = r#"/* a "licence
        */ {"type": "string", // why
        "doc": "\" http://a/*b*/"}"#;
    let schema = self_contained(&RegisteredSchema::new(SchemaType::Avro, text, &[]));
    assert_eq!(schema, Ok(json!({"type": "string", "doc": "\" http://a/*b*/"})));
}

#[test]
fn a_diamond_defines_its_shared_type_once() {
    let shared = json!({"type": "fixed", "name": "Id", "namespace": "c", "size": 4});
    let (left, right) = (record("a.Left", &[json!("c.Id")]), record("b.Right", &[json!("c.Id")]));
    let root = record("a.Root", &[json!("Left"), json!({"type": "array", "items": "b.Right"})]);
    let expected = [
        in_namespace(record("a.Left", std::slice::from_ref(&shared)), "a"),
        json!({"type": "array", "items": in_namespace(right.clone(), "b")}),
    ];
    assert_eq!(inlined(&root, &[left, right, shared]).unwrap(), record("a.Root", &expected));
}

#[test]
fn a_type_keeps_its_namespace_wherever_it_is_moved() {
    let (inner, bare) = (record("Inner", &[]), record("Bare", &[]));
    let outer = record("x.Outer", std::slice::from_ref(&inner));
    let root = record("y.Root", &[json!("x.Inner"), json!("x.Outer"), json!({"type": "Bare"})]);
    let expected = [
        in_namespace(inner, "x"),
        in_namespace(record("x.Outer", &[json!("x.Inner")]), "x"),
        in_namespace(bare.clone(), ""),
    ];
    assert_eq!(inlined(&root, &[outer, bare]).unwrap(), record("y.Root", &expected));
}

#[test]
fn only_invalid_defaults_are_removed() {
    let point = json!({"type": "record", "name": "P", "fields": [
        {"name": "x", "type": "int"}, {"name": "y", "type": "int", "default": 0},
    ]});
    let cases = [
        (json!("string"), json!(null), false),
        (json!("int"), json!(1_u64 << 40), false),
        (json!("long"), json!("1"), false),
        (json!("double"), json!("1.5"), true),
        (json!("double"), json!("NaN"), true),
        (json!("double"), json!(""), false),
        (json!({"type": "string", "logicalType": "uuid"}), json!(""), true),
        (json!(["null", "string"]), json!(null), true),
        (json!(["string", "null"]), json!(null), false),
        (json!({"type": "map", "values": "int"}), json!({"a": "b"}), false),
        (json!({"type": "array", "items": "int"}), json!([1]), true),
        (point.clone(), json!({"x": 1}), true),
        (point, json!({"y": 1}), false),
    ];
    for (of, default, is_kept) in cases {
        let mut schema = record("R", std::slice::from_ref(&of));
        schema["fields"][0]["default"] = default.clone();
        let field = &inlined(&schema, &[]).unwrap()["fields"][0];
        assert_eq!(field.get("default").is_some(), is_kept, "{of} = {default}");
    }
}

#[test]
fn a_namespace_that_pulsar_refuses_is_mended_everywhere() {
    let schema = |namespace: &str| {
        let types = [record("Row", &[]), json!(format!("{namespace}.Row"))];
        in_namespace(record("Envelope", &types), namespace)
    };
    assert_eq!(inlined(&schema("my-db.2024"), &[]).unwrap(), schema("my_db._2024"));
}

#[test]
fn a_broken_schema_is_an_error() {
    assert!(inlined(&record("R", &[json!("Gone")]), &[]).unwrap_err().contains("\"Gone\""));
    let link = |n: usize| record(&format!("R{n}"), &[json!(format!("R{}", n + 1))]);
    let chain: Vec<_> = (1..1000).map(link).collect();
    assert!(inlined(&link(0), &chain).unwrap_err().contains("nest deeper"));
    let nameless = json!({"type": "record", "name": "R", "fields": [1]});
    for schema in [json!(1), json!({}), json!({"type": "array"}), json!({"type": "enum"}), nameless]
    {
        assert!(inlined(&schema, &[]).is_err(), "{schema}");
    }
}

fn layout(schema: &Value) -> Result<AvroLayout, String> {
    AvroLayout::new(&RegisteredSchema::new(SchemaType::Avro, &schema.to_string(), &[]), "")
}

#[test]
fn what_is_mended_is_told() {
    let mut schema = record("my-db.R", &[json!(["string", "null"]), json!("int")]);
    schema["fields"][0]["default"] = Value::Null;
    let [default, namespace] = &layout(&schema).unwrap().changes[..] else { panic!() };
    assert!(default.contains(r#"the default of "R.f0", which"#), "{default}");
    assert!(namespace.contains(r#"namespace "my-db", such as "my_db""#), "{namespace}");
    assert!(layout(&record("db.R", &[json!("int")])).unwrap().changes.is_empty());
}

#[test]
fn a_union_makes_the_schemas_of_only_the_branches_that_are_used() {
    let shared = record("Shared", &[json!("int")]);
    let union = json!([record("A", &[shared]), record("B", &[json!("Shared")]), "Shared"]);
    let union = layout(&union).unwrap();
    let schema = union.read(&[2, 0], &mut [0; 8]).unwrap().unwrap().1.unwrap().clone();
    let expected = record("B", &[in_namespace(record("Shared", &[json!("int")]), "")]);
    assert_eq!(schema.data, expected.to_string().as_bytes());
    let made: Vec<_> = union.branches.iter().map(|branch| branch.schema.get().is_some()).collect();
    assert_eq!(made, [false, true, false]);

    let schema = union.read(&[4, 0], &mut [0; 8]).unwrap().unwrap().1.unwrap().clone();
    let mut written = Vec::new();
    union.write(Some(&[0]), &Declared::Schema(schema), &mut written).unwrap();
    assert_eq!(written, [4, 0]);
}

#[test]
fn a_number_is_no_type_and_a_name_has_a_limit() {
    assert!(layout(&record("R", &[json!(0)])).unwrap_err().contains("in place of a type"));
    assert!(layout(&record(&"n".repeat(1001), &[])).unwrap_err().contains("1000 bytes"));
}
