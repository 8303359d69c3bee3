use std::collections::HashSet;

use super::*;
use crate::model::{Header, HeaderForm, Properties};

fn header<'a>(name: &'a str, value: impl Into<Option<&'a [u8]>>) -> Header<'a> {
    Header { name: name.as_bytes(), value: value.into() }
}

fn written(form: HeaderForm, headers: &[Header<'_>]) -> Properties {
    let mut properties = Properties::default();
    HeaderWriter::default().write(form, headers, &mut properties);
    properties
}

fn shown(form: HeaderForm) -> Vec<String> {
    let headers = [
        header("h", &b"1"[..]),
        header("trace", &b"abc"[..]),
        header("h", &b"2"[..]),
        header("n", None),
        header("b", &b"\xff\0"[..]),
        header("__kafka_x", &b"x"[..]),
    ];
    written(form, &headers).iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn the_list_keeps_everything_and_text_stays_readable() {
    let list = r#"[["h","MQ=="],"trace","h",["n",null],["b","/wA="],["__kafka_x","eA=="]]"#;
    assert_eq!(shown(HeaderForm::List), ["trace=abc", "h=2", &format!("__kafka_headers={list}")]);
}

#[test]
fn the_map_keeps_last_values_and_lists_what_is_not_text() {
    let expected = [
        "trace=abc",
        "h=2",
        "n=",
        "b=/wA=",
        "__kafka_header.__kafka_x=x",
        r#"__kafka_null_headers=["n"]"#,
        r#"__kafka_base64_headers=["b"]"#,
    ];
    assert_eq!(shown(HeaderForm::Map), expected);
}

#[test]
fn the_java_form_is_all_base64() {
    let nulls = r#"__kafka_null_headers=["n"]"#;
    let expected = ["trace=YWJj", "h=Mg==", "n=", "b=/wA=", "__kafka_x=eA==", nulls];
    assert_eq!(shown(HeaderForm::Java), expected);
}

#[test]
fn names_that_are_not_utf8_never_give_one_property_twice() {
    let headers = [b"\xfe", b"\xff"].map(|name| Header { name, value: Some(b"v") });
    let properties = written(HeaderForm::List, &headers);
    assert_eq!(properties.iter().count(), 2);
    assert_eq!(kafka_headers(properties.iter()).unwrap().len(), 2);
}

#[test]
fn random_headers_come_back_in_every_form() {
    let names = ["", "a", "b", "é\"\n", "__kafka_headers", "__kafka_header.a", "__kafka_x"];
    let values: [Option<&[u8]>; 5] = [None, Some(b""), Some(b"x"), Some(b"\xff"), Some(b"[\0")];
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let headers: Vec<_> = (0..rng.usize(..40))
            .map(|_| header(names[rng.usize(..names.len())], values[rng.usize(..values.len())]))
            .collect();
        for form in [HeaderForm::List, HeaderForm::Map, HeaderForm::Java] {
            let mut expected = headers.clone();
            if form != HeaderForm::List {
                let mut seen = HashSet::new();
                expected.reverse();
                expected.retain(|header| seen.insert(header.name));
                expected.reverse();
            }
            let properties = written(form, &headers);
            let properties: Vec<_> = properties.iter().collect();
            let distinct: HashSet<_> = properties.iter().map(|(name, _)| name).collect();
            assert_eq!(distinct.len(), properties.len(), "seed {seed}");
            let back = read(form, &properties).unwrap();
            let back: Vec<_> =
                back.iter().map(|it| header(&it.name, it.value.as_deref())).collect();
            assert_eq!(back, expected, "seed {seed}, {form:?}");
        }
    }
}

#[test]
fn a_damaged_list_is_an_error() {
    for list in ["", "{}", "[1]", r#"["gone"]"#, r#"[["a","!"]]"#, r#"[["a"]]"#, r#"["h","h"]"#] {
        assert!(kafka_headers([("h", "v"), ("__kafka_headers", list)]).is_err(), "{list}");
    }
}
