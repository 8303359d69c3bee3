//! Well-typed keys to a [`Connector`]: the rules that span keys, and the meaning of each.
//!
//! Every part is built before any failure is acted on, so that all mistakes are reported at once.

mod formats;
mod kafka;
mod pulsar;
mod table;

use super::Connector;
use super::keys::File;
use super::problem::Severity;
use super::report::ProblemReport;
use crate::convert::format::Format;
use crate::model::Guarantee;
use crate::security::Finding;
use crate::table::Plan;

pub fn connector(
    file: &File,
    file_stem: Option<&str>,
    report: &mut ProblemReport,
) -> Option<Connector> {
    // A repeated retraction spoils a sum for good.
    let usual = if file.is_table() { Guarantee::EffectivelyOnce } else { Guarantee::AtLeastOnce };
    let guarantee = file.processing_guarantees.unwrap_or(usual);
    let pulsar = pulsar::settings(file, report);
    let create_topic = pulsar::create_topic(file, report);
    let configs = file.configs.as_ref();
    let configs = report.require("configs", configs, "bootstrapServers, groupId and topic");
    let topics = configs.and_then(|configs| kafka::topics(configs, report));
    let target = pulsar::target(file, topics.as_ref(), guarantee, report);
    let errors = pulsar::error_policy(file, topics.as_ref(), guarantee, report);

    let configs = configs?;
    let formats = formats::formats(file, configs, report);
    let metadata = formats::metadata(configs, report);
    let table = table::settings(file, configs, topics.as_ref(), formats.as_ref(), report);
    let mut read = formats.iter().flat_map(|formats| [formats.key, formats.value]);
    let needs_registry =
        read.any(Format::needs_registry) || table.iter().any(table::needs_registry);
    let registry = kafka::registry(configs, needs_registry, file.allow_clear_login, report);
    let source = kafka::source(configs, topics, file.allow_clear_login, report)?;
    let name = file.name.as_deref().or(file_stem).unwrap_or(&source.group_id).to_owned();
    let (formats, errors) = (formats?, errors?);
    let read = (&*source.group_id, source.topics.names());
    let table = table.map(|it| Plan::new(it, read, (&formats, metadata), errors.clone()));
    Some(Connector {
        producer: pulsar::producer(file, &name),
        tenant: file.tenant.clone(),
        namespace: file.namespace.clone(),
        name,
        parallelism: file.parallelism as usize,
        guarantee,
        source,
        formats,
        registry,
        metadata,
        target: target?,
        routing: configs.routing,
        pulsar: pulsar?,
        create_topic,
        keep_messages: file.keep_messages,
        errors,
        table,
    })
}

fn report_finding(path: &str, finding: Finding, report: &mut ProblemReport) {
    if !report.is_faulty(path) {
        let severity = if finding.is_error { Severity::Error } else { Severity::Warning };
        report.add(severity, path, finding.message);
    }
}
