//! `preview`

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Common, Failure, output};
use crate::commands::preview::{Bad, Previewed, Shown, preview};
use crate::commands::sink::preview::PreviewedMessage;
use crate::commands::{Place, sink};
use crate::config::Definition;
use crate::observe::inert_json;

/// A longer key, value or property is cut short, except under `--json`.
const SHOWN_CHARS: usize = 2000;

#[derive(Args)]
pub struct Preview {
    /// The connector's file
    file: PathBuf,
    /// How many records to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// Where to start in each partition: earliest, committed, a time or an offset
    #[arg(long, value_name = "PLACE", default_value = "earliest")]
    from: Place,
}

impl Preview {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let (from, count) = (self.from, self.count as usize);
        match common.one(&self.file)? {
            Definition::Source(it) => print_all(common, &preview(&it, from, count)?, print_record),
            Definition::Sink(it) => {
                print_all(common, &sink::preview::preview(&it, from, count)?, print_sunk)
            }
        }
    }
}

fn print_all<T: Serialize>(
    common: &Common,
    all: &Vec<T>,
    print: fn(&T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if common.json {
        return output::json(all);
    }
    if all.is_empty() {
        output::note("There is no record to show.");
    }
    all.iter().try_for_each(print)
}

fn print_sunk(
    PreviewedMessage { topic, message_id, record, bad }: &PreviewedMessage,
) -> Result<(), Failure> {
    if let Some(Bad { cause, fate }) = bad {
        output::text(format!("{topic} message {message_id} is bad, and {fate}"))?;
        field("cause", cause)?;
    }
    if let Some(record) = record {
        let partition = record.target_partition.map(|index| format!(" partition {index}"));
        output::text(format!(
            "{topic} message {message_id} -> {}{}",
            record.target,
            partition.unwrap_or_default()
        ))?;
        field("key", &inert_json(record.key.get()))?;
        field("value", &inert_json(record.value.get()))?;
        field("timestamp", &output::or_dash(record.timestamp.as_ref()))?;
        for (index, (name, value)) in record.headers.iter().enumerate() {
            field(
                if index == 0 { "headers" } else { "" },
                &format!("{name}={}", inert_json(value.get())),
            )?;
        }
    }
    output::line("")
}

fn print_record(
    Previewed { topic, partition, offset, messages, bad, restored, mirrored }: &Previewed,
) -> Result<(), Failure> {
    let origin = format!("{topic} partition {partition} offset {offset}");
    if let Some(Bad { cause, fate }) = bad {
        output::text(format!("{origin} is a bad record, and {fate}"))?;
        field("cause", cause)?;
        output::line("")?;
    } else if messages.is_empty() {
        let why = match (restored, mirrored) {
            (true, _) => ": `restore --native` wrote it from the target",
            (_, true) => ": the mirror wrote it from the target",
            _ => "",
        };
        output::text(format!("{origin} gives no message{why}"))?;
        output::line("")?;
    }
    messages.iter().try_for_each(|message| print_message(&origin, message))
}

fn print_message(origin: &str, message: &Shown) -> Result<(), Failure> {
    let partition = message.target_partition.map(|index| format!(" partition {index}"));
    output::text(format!("{origin} -> {}{}", message.target, partition.unwrap_or_default()))?;
    let json = |raw: &RawValue| inert_json(raw.get());
    field("key", &json(&message.key))?;
    field("value", &json(&message.value))?;
    let name = message.schema.name.as_deref().unwrap_or_default();
    field("schema", format!("{} {name}", message.schema.kind).trim_end())?;
    field("event time", &output::or_dash(message.event_time.as_ref()))?;
    for (index, (name, value)) in message.properties.iter().enumerate() {
        let label = if index == 0 { "properties" } else { "" };
        field(label, &format!("{name}={}", value.as_str().unwrap_or_default()))?;
    }
    output::line("")
}

fn field(label: &str, value: &str) -> Result<(), Failure> {
    output::text(match value.char_indices().nth(SHOWN_CHARS) {
        Some((cut, _)) => format!("  {label:<10}  {}… ({} bytes)", &value[..cut], value.len()),
        None => format!("  {label:<10}  {value}"),
    })
}
