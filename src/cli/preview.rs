//! `preview`

use std::path::PathBuf;

use clap::Args;
use serde_json::value::RawValue;

use super::{Common, Failure, output};
use crate::commands::Place;
use crate::commands::preview::{Bad, Previewed, Shown, preview};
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
        let records = preview(&common.connector(&self.file)?, self.from, self.count as usize)?;
        if common.json {
            return output::json(&records);
        }
        if records.is_empty() {
            output::note("There is no record to show.");
        }
        records.iter().try_for_each(print_record)
    }
}

fn print_record(
    Previewed { topic, partition, offset, messages, bad, restored }: &Previewed,
) -> Result<(), Failure> {
    let origin = format!("{topic} partition {partition} offset {offset}");
    if let Some(Bad { cause, fate }) = bad {
        output::text(format!("{origin} is a bad record, and {fate}"))?;
        field("cause", cause)?;
        output::line("")?;
    } else if messages.is_empty() {
        let why = if *restored { ": `restore --native` wrote it from the target" } else { "" };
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
