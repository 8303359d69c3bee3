//! What `mirror: true` rules out.

use crate::config::keys::File;
use crate::config::report::ProblemReport;
use crate::config::{Connector, Echoes};
use crate::convert::format::{Format, Formats};
use crate::model::{Metadata, Topics};

pub fn echoes(
    file: &File,
    (formats, metadata): (Option<&Formats>, Metadata),
    report: &mut ProblemReport,
) -> Echoes {
    if !file.mirror {
        return if file.allow_loop { Echoes::Copy } else { Echoes::Stop };
    }
    let obstacles = [
        (file.is_table(), "a changelog or join sends no copies of records, so it has no way back"),
        (
            formats.is_some_and(|it| it.line_delimiter.is_some()),
            "`raw.line-delimiter` makes several messages of a record, which a mirror cannot undo",
        ),
        (
            formats.is_some_and(|it| it.all().any(|it| it == Format::Glue)),
            "the format glue is only read",
        ),
        (
            !metadata.topic,
            "needs `topic` in `configs.metadata`, by which it knows the messages that came from Kafka",
        ),
        (
            file.topic_name.as_ref().is_some_and(|it| it.starts_with("non-persistent://")),
            "a non-persistent topic keeps no subscription. Use a persistent one",
        ),
    ];
    if let Some((_, why)) = obstacles.into_iter().find(|(applies, _)| *applies) {
        report.error("mirror", why);
    }
    Echoes::PassOver
}

/// As far as the file shows. A run looks at the topics that exist.
pub fn check_targets(connector: &Connector, report: &mut ProblemReport) {
    let scopes = connector.overrides.iter().map(|(topics, settings)| (topics, settings));
    let scopes = Vec::from_iter(scopes.chain([(&connector.source.topics, &connector.settings)]));
    for (topics, settings) in &scopes {
        if matches!(topics, Topics::Pattern(_))
            && settings.echoes == Echoes::PassOver
            && settings.target.fixed().is_some()
        {
            let why = "all topics of the pattern share one target, so a mirror cannot tell which of \
                       them a message is for. Put {topic} in topicName";
            report.error("mirror", why);
        }
    }
    let named = scopes.iter().flat_map(|(topics, _)| topics.names());
    report.check(
        "mirror",
        connector.check_mirrors_apart(named.filter(|it| connector.source.topics.includes(it))),
    );
}
