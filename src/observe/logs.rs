//! The log on standard error. Every line passes here, so this is where secrets are blanked,
//! control characters escaped and repeats held back.

use std::fmt::{Debug, Write as _};
use std::io::IsTerminal;
use std::sync::{LazyLock, OnceLock};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use super::escape::{field_value, inert_json};
use super::flood::Flood;
use super::stderr::{self, Queued};
use crate::model::RunError;
use crate::model::text::printable;
use crate::security::redact;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
static FLOOD: LazyLock<Mutex<Flood>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `filter` is a level, or directives such as `info,librdkafka=debug`. Panics are logged too.
pub fn init(format: LogFormat, filter: &str) -> Result<(), String> {
    FORMAT.get_or_init(|| format);
    let filter =
        directives(filter).and_then(|it| EnvFilter::try_new(it).ok()).ok_or_else(|| {
            format!("{filter:?} is not a log level: use error, warn, info, debug or trace")
        })?;
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let subscriber = tracing_subscriber::registry().with(filter).with(Printer { format, colour });
    subscriber.try_init().map_err(|error| error.to_string())?;
    std::panic::set_hook(Box::new(|panic| {
        let trace = std::backtrace::Backtrace::capture();
        match trace.status() {
            std::backtrace::BacktraceStatus::Captured => tracing::error!(%trace, "{panic}"),
            _ => tracing::error!("{panic}"),
        }
    }));
    Ok(())
}

/// Until the result is dropped, no line waits for the reader of standard error.
pub fn never_block(format: LogFormat) -> Result<Queued, String> {
    let tell_dropped = move |count| {
        let message = format!("{count} lines were dropped, as standard error was not being read");
        Printer { format, colour: false }.line(Level::WARN, message, Fields::default())
    };
    stderr::queue(tell_dropped).map_err(|error| format!("cannot start a thread: {error}"))
}

/// A filter that names no level for all targets gets `info`, or it would hide even errors.
fn directives(filter: &str) -> Option<String> {
    let mut level = LevelFilter::INFO;
    let mut targets = Vec::new();
    for part in filter.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        if part.contains('=') {
            targets.push(part);
        } else {
            // Any other bare word would be taken for a target.
            level = part.parse().ok()?;
        }
    }
    // rdkafka logs an error whenever it drops a consumer that has left its group.
    let mut all = vec!["rdkafka::consumer::base_consumer=off"];
    // It logs commands, and replies that it cannot parse, with the credentials in them.
    all.push("reqsign=off");
    if level == LevelFilter::INFO {
        // The table cache reports its routine work at info.
        all.extend(["fjall=warn", "lsm_tree=warn"]);
    }
    all.extend(targets);
    Some(format!("{level},{}", all.join(",")))
}

/// A line of a command's own, which no filter hides. Under JSON it is an event like any other.
pub fn say(level: Level, text: &str) {
    stderr::write(match FORMAT.get() {
        Some(&format @ LogFormat::Json) => {
            Printer { format, colour: false }.line(level, text.into(), Fields::default())
        }
        _ if level == Level::ERROR => format!("error: {text}\n"),
        _ => format!("{text}\n"),
    });
}

/// At `WARN` or `ERROR`, with what the error knows as fields.
pub fn run_error(level: Level, lead: &str, error: &RunError) {
    let (record, awaits) = (error.record.as_deref(), error.awaited.map(<&str>::from));
    let (topic, cause) = (record.map(|it| &*it.topic), record.map(|it| it.kind));
    let (partition, offset) = (record.map(|it| it.partition), record.map(|it| it.offset));
    match level {
        Level::ERROR => tracing::error!(topic, partition, offset, cause, "{lead}{error}"),
        _ => tracing::warn!(awaits, topic, partition, offset, cause, "{lead}{error}"),
    }
}

/// Tells of the lines that are still held back. Call it before the process ends.
pub fn flush() {
    let held: Vec<_> = FLOOD.lock().drain().collect();
    for (line, count) in held {
        tracing::warn!("{count} lines were held back, the last being: {line}");
    }
}

struct Printer {
    format: LogFormat,
    colour: bool,
}

#[derive(Clone, Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn put(&mut self, field: &Field, value: impl Into<Value>) {
        // The bridge from the `log` crate adds file, line and the like.
        if !field.name().starts_with("log.") {
            self.0.insert(field.name().into(), value.into());
        }
    }

    fn plain(&self) -> String {
        let mut text = String::new();
        for (name, value) in &self.0 {
            let _ = match value {
                Value::String(value) => write!(text, " {name}={}", field_value(value)),
                other => write!(text, " {name}={other}"),
            };
        }
        text
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field, redact(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field, value);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Printer {
    fn on_new_span(&self, new: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        new.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            fields.0.extend(span.extensions().get::<Fields>().cloned().unwrap_or_default().0);
        }
        let source = format!("{}{}", event.metadata().name(), fields.plain());
        event.record(&mut fields);
        let message = match fields.0.shift_remove("message") {
            Some(Value::String(message)) => printable(&message).into_owned(),
            _ => String::new(),
        };
        let level = *event.metadata().level();
        if level <= Level::WARN {
            let line = format!("{message}{}", fields.plain());
            match FLOOD.lock().admit(&source, &line, Instant::now()) {
                None => return,
                Some(0) => {}
                Some(held) => fields.0.extend([("held_back".into(), held.into())]),
            }
        }
        stderr::write(self.line(level, message, fields));
    }
}

impl Printer {
    fn line(&self, level: Level, message: String, fields: Fields) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        if self.format == LogFormat::Json {
            let head =
                [("time", time.to_string()), ("level", level.to_string()), ("message", message)];
            let head = head.into_iter().map(|(name, value)| (name.to_string(), value.into()));
            return inert_json(&format!("{}\n", Value::Object(head.chain(fields.0).collect())));
        }
        let (on, off) = match level {
            Level::ERROR if self.colour => ("\x1b[31m", "\x1b[0m"),
            Level::WARN if self.colour => ("\x1b[33m", "\x1b[0m"),
            _ => ("", ""),
        };
        format!("{time} {on}{level:>5}{off} {message}{}\n", fields.plain())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_with_no_level_of_its_own_is_at_info() {
        for filter in ["", "INFO"] {
            assert_eq!(directives(filter), directives("info"));
        }
        let one_target = directives("librdkafka=debug").unwrap();
        assert!(one_target.starts_with("info,") && one_target.ends_with(",librdkafka=debug"));
        assert_eq!(directives("loud"), None);
    }
}
