//! `discover`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use itertools::Itertools;

use super::{Common, Failure, output};
use crate::commands::discover::{self, Discovery, Policies, Topic};
use crate::config::{Loaded, Loader, Place};

#[derive(Args)]
pub struct Discover {
    /// Write a connector's file that copies the topics. It must not exist
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Discover {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let usage = |cause: String| Failure::Usage(Some(cause));
        let defaults = common.defaults.as_deref().ok_or_else(|| {
            usage("give --defaults FILE, with at least configs.bootstrapServers".into())
        })?;
        if let Some(out) = self.out.as_ref().filter(|out| out.symlink_metadata().is_ok()) {
            return Err(usage(format!("{} exists. Name another file for --out", out.display())));
        }
        if self.out.is_some() && !common.topics.is_empty() {
            let why = "the file would copy more than --topic names. List them under \
                       configs.topics in the defaults";
            return Err(usage(why.into()));
        }
        let (flags, mut problems) = (common.flags(), Vec::new());
        let loader = Loader { defaults: None, ..common.loader(&flags) };
        let draft = loader.draft(defaults, &mut problems);
        common.accept(Loaded { problems, ..Loaded::default() })?;
        let mut draft = draft.ok_or(Failure::Usage(None))?;
        let mut loaded =
            Loaded { connectors: vec![(Place::whole(""), draft.connector)], ..Loaded::default() };
        common.choose(&mut loaded)?;
        draft.connector = loaded.connectors.remove(0).1;
        let discovery = discover::discover(&draft.connector)?;
        if common.json { output::json(&discovery) } else { print(&discovery) }?;
        if let Some(out) = &self.out {
            write(out, &discover::compose(draft, &discovery))
                .map_err(|error| format!("cannot write {}: {error}", out.display()))?;
            output::note(format_args!("wrote {}", out.display()));
            // The defaults may not go with a format that was found.
            let mut written = loader.load(std::slice::from_ref(out));
            written.problems.retain(|problem| problem.is_error());
            common.accept(written)?;
        }
        output::errors("discover", &discovery.problems);
        if discovery.problems.is_empty() { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

/// Whole or not at all, and for its owner alone: the defaults may hold a password.
fn write(path: &Path, text: &str) -> std::io::Result<()> {
    let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
}

fn print(Discovery { topics, left_out, .. }: &Discovery) -> Result<(), Failure> {
    let row = |it: &Topic| {
        let groups = match &it.groups[..] {
            [] => "-".into(),
            [a, b, _, _, ..] => format!("{a}, {b} and {} more", it.groups.len() - 2),
            few => few.join(", "),
        };
        [
            it.topic.clone(),
            it.key.into(),
            it.value.into(),
            it.policies.as_ref().map_or_else(|| "unknown".into(), keeping),
            groups,
            it.partitions.to_string(),
            it.records.to_string(),
            ByteSize(it.estimated_bytes).to_string(),
        ]
    };
    let header = ["TOPIC", "KEY", "VALUE", "KEPT", "GROUPS", "PARTITIONS", "RECORDS", "SIZE"];
    output::table(header, 5, topics.iter().map(row))?;
    for Topic { topic, notes, record_types, .. } in topics {
        notes.iter().try_for_each(|note| output::text(format!("{topic}: {note}")))?;
        if !record_types.is_empty() {
            output::text(format!("{topic}: several record types: {}", record_types.join(", ")))?;
        }
    }
    for it in left_out {
        output::text(format!("{}: left out, as internal to {}", it.topic, it.owner))?;
    }
    let partitions = topics.iter().map(|it| u64::from(it.partitions.unsigned_abs())).sum();
    output::line(format_args!(
        "{} with {}, about {} uncompressed",
        output::count(topics.len() as u64, "topic"),
        output::count(partitions, "partition"),
        ByteSize(topics.iter().map(|it| it.estimated_bytes).fold(0, u64::saturating_add))
    ))
}

fn keeping(policies: &Policies) -> String {
    let time = policies.retention_ms.map(|ms| Duration::from_millis(ms as u64));
    let limits = [
        policies.compacted.then(|| "compacted".into()),
        time.map(|time| humantime::format_duration(time).to_string()),
        policies.retention_bytes.map(|bytes| ByteSize(bytes).to_string()),
    ];
    let text = limits.into_iter().flatten().join(", ");
    if text.is_empty() { "for ever".into() } else { text }
}
