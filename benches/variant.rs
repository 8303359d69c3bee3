//! `variant` against parsing to a sorted `serde_json::Value` and printing it.
//!
//! Run with `cargo bench --features internals --bench variant`. It prints two Markdown tables.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka2pulsar::internals::Canonicaliser;
use serde_json::{Value, json};

/// The binary's allocator, which speeds up the tree far more than it does `variant`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KIB: usize = 1024;
const MB: usize = 1_000_000;
const DOCUMENTS: usize = 1000;
const ROUNDS: usize = 15;

type Shape = fn(&mut Rng, usize) -> String;

fn main() {
    println!("| 1 KiB documents | `variant` | `serde_json` | Times as fast |\n|---|---|---|---|");
    let small: [(&str, Shape); 4] = [
        ("Orders, compact", |rng, size| order(rng, size, Value::to_string)),
        ("Orders, indented", |rng, size| order(rng, size, |order| format!("{order:#}"))),
        ("Flat, keys shuffled", wide),
        ("Text with escapes", prose),
    ];
    for (name, shape) in small {
        let rng = &mut Rng::with_seed(1);
        let documents: Vec<_> = (0..DOCUMENTS).map(|_| shape(rng, KIB)).collect();
        for document in &documents {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            variant()(document.as_bytes(), &mut ours);
            through_a_tree(document.as_bytes(), &mut theirs);
            assert_eq!(ours, theirs, "both must do the same job");
        }
        let (ours, theirs) = (speed(&documents, variant()), speed(&documents, through_a_tree));
        println!("| {name} | {ours:.0} MB/s | {theirs:.0} MB/s | {:.1} |", ours / theirs);
    }

    println!("\n| One document | 0.1 MB | 1 MB | 10 MB |\n|---|---|---|---|");
    for (name, shape) in [("Wide", wide as Shape), ("1,000 deep", deep), ("Text", prose)] {
        let speeds = [MB / 10, MB, 10 * MB].map(|size| {
            format!("{:.0} MB/s", speed(&[shape(&mut Rng::with_seed(1), size)], variant()))
        });
        println!("| {name} | {} |", speeds.join(" | "));
    }
}

fn variant() -> impl FnMut(&[u8], &mut Vec<u8>) {
    let mut canonicaliser = Canonicaliser::default();
    move |input, output| canonicaliser.write(input, output).expect("the input is JSON")
}

fn through_a_tree(input: &[u8], output: &mut Vec<u8>) {
    let mut tree: Value = serde_json::from_slice(input).expect("the input is JSON");
    tree.sort_all_objects();
    serde_json::to_writer(output, &tree).expect("a vector takes any bytes");
}

/// Megabytes of input a second, in the quickest round.
fn speed(documents: &[String], mut convert: impl FnMut(&[u8], &mut Vec<u8>)) -> f64 {
    let mut output = Vec::new();
    let mut quickest = Duration::MAX;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for document in documents {
            output.clear();
            convert(black_box(document.as_bytes()), &mut output);
            black_box(&output);
        }
        quickest = quickest.min(start.elapsed());
    }
    documents.iter().map(String::len).sum::<usize>() as f64 / MB as f64 / quickest.as_secs_f64()
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect()
}

/// Nested objects whose keys are not in order, with as many items as fill `size`.
fn order(rng: &mut Rng, size: usize, print: fn(&Value) -> String) -> String {
    let mut order = json!({
        "order_id": rng.u32(..),
        "status": word(rng),
        "created_at": "2026-03-01T12:00:00Z",
        "customer": {"name": word(rng), "email": format!("{}@example.com", word(rng)), "vip": false},
        "coupon": null,
    });
    let mut items = Vec::new();
    while print(&order).len() < size {
        let (price, tags) = (f64::from(rng.u16(..)) / 4.0, [word(rng), word(rng)]);
        items.push(json!({"sku": word(rng), "quantity": rng.u8(..), "price": price, "tags": tags}));
        order["items"] = items.as_slice().into();
    }
    print(&order)
}

/// One object of short members in random order, where sorting costs the most.
fn wide(rng: &mut Rng, size: usize) -> String {
    let mut text = String::from("{");
    while text.len() < size {
        text += &format!(r#""{}_{}":{},"#, word(rng), text.len(), rng.u16(..));
    }
    text + r#""end":true}"#
}

/// Every level is out of order, around one string that holds nearly all the bytes.
fn deep(_: &mut Rng, size: usize) -> String {
    let (opening, closing) = (r#"{"b":"#.repeat(1000), r#","a":0}"#.repeat(1000));
    format!(r#"{opening}"{}"{closing}"#, "x".repeat(size - opening.len() - closing.len()))
}

/// One long string, where a tree costs the least.
fn prose(rng: &mut Rng, size: usize) -> String {
    let mut text = String::new();
    while text.len() < size {
        text += &word(rng);
        text += [r"\n", r#"\""#, r"\u00e9", "ü"].get(rng.usize(..16)).unwrap_or(&" ");
    }
    format!(r#"{{"message":"{text}","level":"info"}}"#)
}
